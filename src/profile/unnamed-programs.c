#include "src/profile/unnamed-programs.h"

#include "base/units.h"

#define LEAST_SHARE 0.01

static void note_vm(const KpNamedProfile *named, const KpVmProfile *vm)
{
    uint64_t weights[KP_N_NAME_GAPS] = {0};

    /* Without its task, a sample's program was not asked for, or another note says why. */
    for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++) {
        if (stack->mode != KP_MODE_GUEST_USER || !stack->context || !*stack->context->guest_comm)
            continue;

        const KpFrame *leaf = kp_stack_leaf(named, stack);
        weights[kp_resolver_name_gap(named->resolver, leaf->space, leaf->name)] += stack->weight;
    }
    for (KpNameGap gap = 0; gap < KP_N_NAME_GAPS; gap++)
        if (kp_share(weights[gap], vm->weight) >= LEAST_SHARE)
            kp_sink_note_take(&vm->notes->sink, vm->record->vm, kp_name_gap_note(gap));
}

void kp_note_unnamed_programs(const KpNamedProfile *named)
{
    KP_EACH (const KpVmProfile, vm, named->vms)
        if (vm->samples[KP_MODE_GUEST_USER])
            note_vm(named, vm);
}
