/* src/diagnose/remedies.h: each change and its undo, in the commands of the VM's platform. */
#pragma once

#include "src/diagnose/disk-users.h"
#include "src/diagnose/wording.h"

/* Phrases of the case. `command` is NULL where the platform has no such change. */
typedef struct {
    const char *command;
    const char *undo;
} KpRemedy;

/* `threads` are KpThreadDiagnosis of `vm`, all with a placement. */
KpRemedy kp_remedy_pin(KpCase *c, const KpDiagnosis *vm, const GPtrArray *threads,
                       const GArray *cpus);
KpRemedy kp_remedy_weigh(KpCase *c, const KpDiagnosis *vm, uint32_t weight);
KpRemedy kp_remedy_migrate(KpCase *c, const KpDiagnosis *vm);
KpRemedy kp_remedy_lift_quota(KpCase *c, const KpDiagnosis *vm, const KpThreadDiagnosis *thread);
KpRemedy kp_remedy_limit_disk(KpCase *c, const KpDiagnosis *vm, const KpDiskLoad *disk,
                              uint64_t requests_per_s);
KpRemedy kp_remedy_resume(KpCase *c, const KpDiagnosis *vm);

KpRemedy kp_remedy_pin_task(KpCase *c, const KpHostTask *task, const GArray *cpus);
KpRemedy kp_remedy_weigh_task(KpCase *c, const KpHostTask *task);

/* The option that selects this VM in another kvmprof command. */
const char *kp_say_selector(KpCase *c, const KpVmRecord *vm);
