#include "src/profile/checks.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

static const char *advice_on_no_samples(const KpNamedProfile *named)
{
    if (named->had_samples)
        return "Loosen the filters, or record while a VM is busy.";
    if (named->lost_samples == KP_UNKNOWN)
        return "The damage left none. Copy the file again, or record again.";
    return "The file has none. Record for longer, while a VM is busy.";
}

bool kp_check_samples(const KpNamedProfile *named, GError **error)
{
    KP_EACH (const KpVmProfile, vm, named->vms)
        if (vm->n_stacks)
            return true;
    return kp_fail(error, KP_ERROR_NOT_FOUND, "there are no samples to show\n%s",
                   advice_on_no_samples(named));
}

static bool has_function(const KpNamedProfile *named, const char *name)
{
    KP_EACH (const KpVmProfile, vm, named->vms) {
        g_autoptr(GArray) rows = kp_rows(named, vm, &(KpRowQuery){KP_SORT_SYMBOL, name});

        if (rows->len)
            return true;
    }
    return false;
}

bool kp_check_rows(const KpNamedProfile *named, const KpRowQuery *query, GError **error)
{
    if (query->keys & KP_SORT_TASK && !named->record_index->run->has_tasks)
        return kp_fail(error, KP_ERROR_NOT_FOUND,
                       "the guests' tasks were not recorded\nRecord with --guest-tasks.");
    if (query->symbol && !has_function(named, query->symbol))
        return kp_fail(error, KP_ERROR_NOT_FOUND,
                       "no sample fell in '%s'\nGive a whole name, as kvmprof report shows it.",
                       kp_shown(query->symbol));
    return true;
}
