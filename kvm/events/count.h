/* kvm/events/count.h: what an event counted, summed and scaled for the time that it missed. */
#pragma once

#include "kvm/events/event.h"

/* One side of one counter, summed over threads and intervals. All zero is "nothing yet". */
typedef struct {
    double value;        /* Scaled, for the time that is covered. */
    uint64_t enabled_ns; /* The threads were on a CPU. */
    uint64_t covered_ns; /* The same, in the intervals where the counter ran at all. */
    uint64_t running_ns; /* The PMU was counting it. */
    bool opened;
    bool lost;    /* A pinned event lost its counter, or a thread got none. */
    bool partial; /* It counts on some kinds of core only, so it is never scaled. */
} KpSideCount;

/* By KpSide. KP_SIDE_BOTH is used by an event that does not tell the sides apart. */
typedef struct {
    KpSideCount sides[KP_N_SIDES];
} KpCount;

void kp_count_add(KpCount *sum, const KpCount *count);
/* KP_UNKNOWN if that side was not counted. KP_SIDE_BOTH is the total. */
uint64_t kp_count_value(const KpCount *count, KpSide side);
