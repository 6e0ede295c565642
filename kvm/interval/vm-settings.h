/* kvm/interval/vm-settings.h: where a VM's threads may run, and what limits them. */
#pragma once

#include "kvm/interval/tracked.h"

/* Rereads the settings. Unless they are due, only the missing placements are read. True if
 * the VM's `settings` changed. */
bool kp_vm_settings_read(KpTrackedVm *vm, KpQuotas *quotas, const KpCgroupMounts *mounts,
                         bool many_nodes, uint64_t now_ns);
/* The directory of a v2 cgroup that holds this VMM and no other program, or NULL. */
char *kp_vm_cgroup_directory(const KpCgroupMounts *mounts, pid_t vmm_pid);
