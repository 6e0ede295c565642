/*
 * symbols/guest/linux/programs/tick-stacks.h: user stacks for a host that cannot read the stack
 * pointer. The guest's timer ticks have exact stacks, and a sample borrows one of the same
 * function.
 */
#pragma once

#include "symbols/guest/linux/programs/user-unwind.h"

typedef struct KpTickStacks KpTickStacks;

KpTickStacks *kp_tick_stacks_new(void);
/* `function` is from kp_frame_finder_identify(). */
void kp_tick_stacks_add(KpTickStacks *ticks, const KpSnapshot *tick, uint64_t function,
                        const KpUserCallers *callers);
/* Gets the callers of the nearest tick that found this process in this function, if there is one.
 */
void kp_tick_stacks_find(const KpTickStacks *ticks, const KpSnapshot *sample, uint64_t function,
                         KpUserCallers *callers);
void kp_tick_stacks_free(KpTickStacks *ticks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpTickStacks, kp_tick_stacks_free)
