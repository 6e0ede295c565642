#include "symbols/elf/frame-rules.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#ifdef __aarch64__
/* Pointer authentication signs return addresses in the bits above this. */
#define USER_ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
#else
#define USER_ADDRESS_MASK UINT64_MAX
#endif

KpRule kp_rule(uint64_t base, uint64_t offset, KpRuleKind kind)
{
    if ((base >= KP_CFI_N_REGISTERS && base != KP_BASE_CFA) || (int64_t)offset != (int32_t)offset)
        return (KpRule){0};
    return (KpRule){(int32_t)offset, (uint8_t)base, (uint8_t)kind};
}

KpFrameRules kp_frame_pointer_rules(void)
{
    return (KpFrameRules){
        .cfa = kp_rule(KP_CFI_FP, 2 * sizeof(uint64_t), KP_RULE_VALUE),
        .fp = kp_rule(KP_CFI_FP, 0, KP_RULE_LOADED),
        .return_address = kp_rule(KP_CFI_FP, sizeof(uint64_t), KP_RULE_LOADED),
#ifdef __aarch64__
        .loses_sp = true, /* The two words can be anywhere in the frame. */
#endif
    };
}

KpFrameRules kp_frameless_rules(void)
{
    KpRule fp = kp_rule(KP_CFI_FP, 0, KP_RULE_VALUE);

#ifdef __aarch64__
    return (KpFrameRules){kp_rule(KP_CFI_SP, 0, KP_RULE_VALUE), fp,
                          kp_rule(KP_CFI_RETURN, 0, KP_RULE_VALUE)};
#else
    return (KpFrameRules){kp_rule(KP_CFI_SP, sizeof(uint64_t), KP_RULE_VALUE), fp,
                          kp_rule(KP_CFI_SP, 0, KP_RULE_LOADED)};
#endif
}

/* Reads "register + offset" from the start of an expression, and returns how many ops that took. */
static size_t read_sum(const Dwarf_Op *ops, size_t n_ops, KpRule *rule)
{
    if (ops[0].atom >= DW_OP_breg0 && ops[0].atom <= DW_OP_breg31) {
        *rule = kp_rule(ops[0].atom - DW_OP_breg0, ops[0].number, KP_RULE_VALUE);
    } else if (ops[0].atom == DW_OP_bregx) {
        *rule = kp_rule(ops[0].number, ops[0].number2, KP_RULE_VALUE);
    } else if (ops[0].atom == DW_OP_call_frame_cfa) {
        bool has_offset = n_ops > 1 && ops[1].atom == DW_OP_plus_uconst;

        *rule = kp_rule(KP_BASE_CFA, has_offset ? ops[1].number : 0, KP_RULE_VALUE);
        return has_offset ? 2 : 1;
    } else {
        *rule = (KpRule){0};
    }
    return 1;
}

static KpRule loaded(KpRule rule)
{
    rule.kind = rule.kind == KP_RULE_VALUE ? KP_RULE_LOADED : KP_RULE_LOST;
    return rule;
}

/* In x86-64's PLT, the stack holds one more word from a certain byte of each 16-byte entry on. */
static bool is_plt_expression(const Dwarf_Op *ops, size_t n_ops)
{
    return n_ops == 9 && ops[1].atom == DW_OP_breg16 && ops[2].atom == DW_OP_lit15 &&
           ops[4].atom >= DW_OP_lit0 && ops[4].atom <= DW_OP_lit15 && ops[5].atom == DW_OP_ge;
}

static KpRule cfa_rule(Dwarf_Frame *frame, uint64_t address)
{
    Dwarf_Op *ops = NULL;
    size_t n_ops = 0;
    KpRule rule = {0};

    if (dwarf_frame_cfa(frame, &ops, &n_ops) != 0 || n_ops == 0)
        return rule;

    size_t n_read = read_sum(ops, n_ops, &rule);
    if (rule.base == KP_BASE_CFA)
        return (KpRule){0};
    if (n_read == n_ops)
        return rule;
    if (n_read + 1 == n_ops && ops[n_read].atom == DW_OP_deref)
        return loaded(rule);
    if (!is_plt_expression(ops, n_ops))
        return (KpRule){0};

    bool has_pushed = address % 16 >= (uint64_t)(ops[4].atom - DW_OP_lit0);
    return kp_rule(rule.base, (uint64_t)rule.offset + (has_pushed ? 8 : 0), rule.kind);
}

static bool is_undefined(Dwarf_Frame *frame, int number)
{
    Dwarf_Op space[3];
    Dwarf_Op *ops = NULL;
    size_t n_ops = 0;

    return dwarf_frame_register(frame, number, space, &ops, &n_ops) == 0 && n_ops == 0 && ops;
}

static KpRule register_rule(Dwarf_Frame *frame, int number)
{
    Dwarf_Op space[3];
    Dwarf_Op *ops = NULL;
    size_t n_ops = 0;
    KpRule rule = {0};

    if (dwarf_frame_register(frame, number, space, &ops, &n_ops) != 0)
        return rule;
    if (n_ops == 0)
        return ops ? rule : kp_rule((uint64_t)number, 0, KP_RULE_VALUE);
    if (n_ops == 1 && ops[0].atom == DW_OP_regx)
        return kp_rule(ops[0].number, 0, KP_RULE_VALUE);
    /* libdw puts the frame's address before each expression, which may have no use for it. */
    if (n_ops == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom != DW_OP_plus_uconst) {
        ops++;
        n_ops--;
    }
    return read_sum(ops, n_ops, &rule) == n_ops ? loaded(rule) : (KpRule){0};
}

KpFrameRules kp_frame_rules_at(Dwarf_CFI *table, uint64_t address)
{
    KpFrameRules rules = {0};
    Dwarf_Frame *frame = NULL;

    if (dwarf_cfi_addrframe(table, address, &frame) != 0)
        return rules;

    int return_register = dwarf_frame_info(frame, NULL, NULL, &rules.is_signal);
    rules.cfa = cfa_rule(frame, address);
    rules.fp = register_rule(frame, KP_CFI_FP);
    rules.return_address = register_rule(frame, return_register);
    rules.is_outermost = is_undefined(frame, return_register);
    free(frame);
    return rules;
}

bool kp_stack_word(const KpCfiStack *stack, uint64_t address, uint64_t *word)
{
    uint64_t at = address - stack->start;

    if (stack->size_bytes < sizeof *word || at > stack->size_bytes - sizeof *word)
        return false;
    memcpy(word, stack->bytes + at, sizeof *word);
    return true;
}

static bool apply(KpRule rule, uint64_t cfa, const KpCfiFrame *frame, const KpCfiStack *stack,
                  uint64_t *value)
{
    if (rule.kind == KP_RULE_LOST || (rule.base != KP_BASE_CFA && !(frame->known >> rule.base & 1)))
        return false;
    *value = (rule.base == KP_BASE_CFA ? cfa : frame->registers[rule.base]) + (uint64_t)rule.offset;
    return rule.kind == KP_RULE_VALUE || kp_stack_word(stack, *value, value);
}

/* An epilogue pops the frame pointer, and compilers leave its rule pointing below the stack. */
static bool is_popped(KpRule rule, uint64_t cfa, const KpCfiFrame *frame)
{
    return frame->interrupted && rule.kind == KP_RULE_LOADED && rule.base == KP_BASE_CFA &&
           cfa + (uint64_t)rule.offset < frame->registers[KP_CFI_SP];
}

bool kp_frame_step(const KpFrameRules *rules, const KpCfiStack *stack, KpCfiFrame *frame)
{
    uint64_t sp = frame->registers[KP_CFI_SP];
    uint64_t cfa = 0;
    uint64_t pc = 0;
    uint64_t fp = 0;

    if (!apply(rules->cfa, 0, frame, stack, &cfa) ||
        !apply(rules->return_address, cfa, frame, stack, &pc) || pc == 0)
        return false;
    /* A caller's frame lies higher. Only an interrupted function can have an empty frame. */
    if (cfa < sp || (cfa == sp && !frame->interrupted))
        return false;

    KpRule fp_rule =
        is_popped(rules->fp, cfa, frame) ? kp_rule(KP_CFI_FP, 0, KP_RULE_VALUE) : rules->fp;
    bool has_fp = apply(fp_rule, cfa, frame, stack, &fp);
    frame->registers[KP_CFI_SP] = cfa;
    frame->registers[KP_CFI_FP] = fp;
    frame->known = (uint32_t)!rules->loses_sp << KP_CFI_SP | (uint32_t)has_fp << KP_CFI_FP;
    frame->pc = pc & USER_ADDRESS_MASK;
    frame->interrupted = rules->is_signal;
    return true;
}
