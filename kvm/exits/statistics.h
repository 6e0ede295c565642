/* kvm/exits/statistics.h: KVM's own counters, from debugfs or from the files that QEMU keeps open.
 */
#pragma once

#include "kvm/vms/vms.h"

typedef struct {
    const char *name; /* Interned. */
    uint64_t value;   /* Since the VM started. Root can reset it, so it may fall. */
    bool gauge;
} KpStatistic;

typedef struct KpStatistics KpStatistics;

/* It keeps no file open between calls, since one would keep a dead VM's memory in the kernel. */
KpStatistics *kp_statistics_new(const KpVms *vms);
/* Those of the NULL-terminated `names` that this kernel has, or all with NULL, summed over vCPUs.
 */
GArray *kp_statistics_read(KpStatistics *statistics, const KpVm *vm, const char *const *names,
                           GError **error);
void kp_statistics_free(KpStatistics *statistics);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpStatistics, kp_statistics_free)
