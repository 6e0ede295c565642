#include "src/profile/complete-stacks.h"

#include <math.h>

#include "base/units.h"

#define FEW_COMPLETE 0.8
/* An idle guest's few user samples are not worth a note. */
#define LEAST_SAMPLES 20

double kp_complete_share(const KpNamedProfile *named, const KpVmProfile *vm, KpMode mode)
{
    const KpRunRecord *run = named->record_index->run;
    uint64_t n_stacks = vm->samples[mode], n_complete = 0;

    if (!(mode == KP_MODE_GUEST_USER ? run->has_user_stacks : run->has_guest_stacks))
        return NAN;
    for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++) {
        if (stack->mode == mode) {
            n_complete += stack->complete ? stack->samples : 0;
        } else if (stack->mode == KP_MODE_GUEST_KERNEL && stack->context &&
                   stack->context->has_user_stack) {
            n_stacks += stack->samples;
            n_complete +=
                stack->complete && !stack->context->user_stack_is_short ? stack->samples : 0;
        }
    }
    return kp_share(n_complete, n_stacks);
}

void kp_note_short_user_stacks(const KpNamedProfile *named)
{
    KP_EACH (const KpVmProfile, vm, named->vms)
        if (vm->samples[KP_MODE_GUEST_USER] >= LEAST_SAMPLES &&
            kp_complete_share(named, vm, KP_MODE_GUEST_USER) < FEW_COMPLETE)
            KP_NOTE(&vm->notes->sink, vm->record->vm, SHORT_USER_STACKS);
}
