/* src/guest/guest-stacks.h: the live stage that gives samples their guest stack, task and exit. */
#pragma once

#include "kvm/events/sampler.h"
#include "src/guest/guest-kernels.h"

typedef struct KpGuestStacks KpGuestStacks;

/*
 * Call it before the sampler starts. It waits briefly for the guests' kernels to be found, since a
 * stack cannot be taken afterwards. Whatever it cannot give becomes a note, at the next tick.
 * `guests` is NULL where guest memory is not read.
 */
KpGuestStacks *kp_guest_stacks_new(const KpVms *vms, KpGuestKernels *guests, KpSampler *sampler,
                                   const KpSampling *sampling, bool want_tasks, KpSink *next);
KpSink *kp_guest_stacks_sink(KpGuestStacks *stacks);
bool kp_guest_stacks_has_kernel_stacks(const KpGuestStacks *stacks);
bool kp_guest_stacks_has_tasks(const KpGuestStacks *stacks);
bool kp_guest_stacks_has_user_stacks(const KpGuestStacks *stacks);
/* Whether the kernel has discarded samples since the last tick. */
bool kp_guest_stacks_saw_discards(const KpGuestStacks *stacks);
/*
 * Follows a drain of the sampler and a refresh of the VMs and their kernels. Samples that are still
 * being unwound come later, except at the last tick.
 */
void kp_guest_stacks_tick(KpGuestStacks *stacks, bool last);
/* Samples that are still being unwound are dropped. */
void kp_guest_stacks_free(KpGuestStacks *stacks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpGuestStacks, kp_guest_stacks_free)
