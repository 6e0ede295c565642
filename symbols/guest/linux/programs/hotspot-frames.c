#include "symbols/guest/linux/programs/hotspot-frames.h"

#define FRAME_ALIGNMENT 16
/* The interpreter's words below the frame pointer. */
#define CALLERS_SP ((uint64_t)-8)
#define SP_AT_CALL ((uint64_t)-16)
#define METHOD ((uint64_t)-24)

static bool find_fixed_frame(const KpJavaCode *code, KpCodeReader *reader,
                             const KpResumePoint *point, uint64_t sp, KpFrameRules *rules)
{
    if (!point->is_return_address && kp_code_reader_epilogue_rules(reader, point, rules))
        return true;
    if (!point->is_return_address && point->address < code->body)
        return kp_code_reader_rules_from(reader, point, code->start, rules);
    /* A frame is aligned, so a word that an intrinsic has pushed shows in the stack pointer. */
    uint64_t pushed_bytes = point->is_return_address ? 0 : sp % FRAME_ALIGNMENT;
    *rules = (KpFrameRules){kp_rule(KP_CFI_SP, code->frame_bytes + pushed_bytes, KP_RULE_VALUE),
                            kp_rule(KP_BASE_CFA, (uint64_t)-16, KP_RULE_LOADED),
                            kp_rule(KP_BASE_CFA, (uint64_t)-8, KP_RULE_LOADED)};
    return true;
}

bool kp_java_rules(const KpJavaCode *code, KpCodeReader *reader, const KpResumePoint *point,
                   uint64_t sp, KpFrameRules *rules)
{
    switch (code->kind) {
    case KP_JAVA_INTERPRETER:
        /* It grows its caller's frame, so a compiled caller needs the stack pointer from before. */
        *rules = kp_frame_pointer_rules();
        rules->cfa = kp_rule(KP_CFI_FP, CALLERS_SP, KP_RULE_LOADED);
        rules->loses_sp = false;
        return true;
    case KP_JAVA_FIXED_FRAME:
        return find_fixed_frame(code, reader, point, sp, rules);
    case KP_JAVA_DISPATCH:
        *rules = kp_frameless_rules();
        return true;
    default:
        return kp_code_reader_rules(reader, point, rules);
    }
}

uint64_t kp_java_interpreted_method(const KpCfiFrame *frame, const KpCfiStack *stack)
{
    uint64_t fp = frame->registers[KP_CFI_FP];
    uint64_t sp_at_call = 0, method = 0;

    if (!(frame->known >> KP_CFI_FP & 1) || !kp_stack_word(stack, fp + METHOD, &method) ||
        !kp_stack_word(stack, fp + SP_AT_CALL, &sp_at_call))
        return 0;
    /* A frame that is in a call is not the innermost, and compiled frames may lie in between. */
    return frame->interrupted && sp_at_call ? 0 : method;
}
