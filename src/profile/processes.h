/* src/profile/processes.h: when each VM's processes ran, and the notes that follow from that. */
#pragma once

#include "src/profile/profile.h"

/* Finishes its totals, and notes each VM whose processes they keep apart. */
bool kp_profile_finish(KpProfile *profile, GError **error);

/*
 * Sets each VM's `observed_ns` and `sampled_ns`, and notes what it is made of and what it lacks.
 * `places` has each wanted process's place in the list of VMs, by its index.
 */
void kp_sum_processes(const KpProfile *profile, KpNamedProfile *named, const uint32_t *places);
