/* kvm/guest/policy.h: what the host's operator lets kvmprof read from guests. */
#pragma once

#include "kvm/guest/guest-ram.h"

#define KP_POLICY_PATH "/etc/kvmprof.conf"

/* An absent file allows everything; one that cannot be read or understood allows nothing. */
bool kp_policy_allows(const char *path, KpReadPurpose purposes, GError **error);
/*
 * Where the file allows some of `purposes` and forbids others, returns the forbidden ones, which a
 * run can do without, and sets `refusal`. Otherwise it returns 0.
 */
KpReadPurpose kp_policy_forbidden_part(const char *path, KpReadPurpose purposes, GError **refusal);
/* Whether the operator made --guest-tasks the default. Each read must still be allowed. */
bool kp_policy_has_tasks_by_default(const char *path);
/* Such as "names, stacks". */
char *kp_purposes_text(KpReadPurpose purposes);
