#include "kvm/events/count.h"

#include <math.h>

#include "base/units.h"

void kp_count_add(KpCount *sum, const KpCount *count)
{
    for (KpSide side = 0; side < KP_N_SIDES; side++) {
        KpSideCount *to = &sum->sides[side];
        const KpSideCount *from = &count->sides[side];

        to->value += from->value;
        to->enabled_ns += from->enabled_ns;
        to->covered_ns += from->covered_ns;
        to->running_ns += from->running_ns;
        to->opened |= from->opened;
        to->lost |= from->lost;
        to->partial |= from->partial;
    }
}

uint64_t kp_count_value(const KpCount *count, KpSide side)
{
    const KpSideCount *tally = &count->sides[side];

    if (side == KP_SIDE_BOTH && !tally->opened)
        return kp_sum(kp_count_value(count, KP_SIDE_GUEST), kp_count_value(count, KP_SIDE_HOST));
    if (!tally->opened || tally->lost || (tally->enabled_ns && !tally->covered_ns))
        return KP_UNKNOWN;
    /* A thread that runs briefly may never get its turn on the PMU. It is taken to be like the
     * rest. */
    if (!tally->partial && tally->covered_ns)
        return (uint64_t)round(tally->value * ((double)tally->enabled_ns / tally->covered_ns));
    return (uint64_t)round(tally->value);
}
