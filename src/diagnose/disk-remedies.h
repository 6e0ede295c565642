/* src/diagnose/disk-remedies.h: the next steps for a VM that waits for a disk. */
#pragma once

#include "src/diagnose/disk-users.h"

/* False for the limit of a cgroup that holds more than this VM. */
bool kp_is_own_limit(const KpDiagnosis *vm, const KpDiskLimit *limit);
/* Lifts the limit at which the disk sat. */
void kp_advise_lifting_disk_limit(KpDiagnosis *vm, const KpDiskTotals *disk, const char *text);
/* Limits the user to half of its load. `host_disk` is NULL for storage of another kind. */
void kp_advise_against_disk_user(KpDiagnosis *vm, const KpDiskLoad *host_disk,
                                 const KpDiskUser *user);
/* Adds the command that shows the state of `storage`, which is as in KpDiskSettings. */
void kp_advise_on_storage(KpDiagnosis *vm, const char *storage, bool is_host_disk,
                          const char *text);
