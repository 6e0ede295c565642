#include "symbols/guest/linux/programs/x86-step.h"

#ifdef __x86_64__

#include <capstone/capstone.h>
#include <sys/syscall.h>

#include "base/containers.h"

#define LONGEST_INSTRUCTION_BYTES 15
#define MAX_CASES 1024
#define WORD 8

enum {
    AX,
    SP = 4,
    BP,
    NO_REGISTER = KP_X86_N_REGISTERS
};

struct KpX86Decoder {
    csh handle;
    cs_insn *instruction;
    uint8_t numbers[X86_REG_ENDING]; /* Of the general register that each one is a part of. */
};

KpX86Decoder *kp_x86_decoder_new(void)
{
#define OLD(x)                                                                                     \
    {                                                                                              \
        X86_REG_R##x##X, X86_REG_E##x##X, X86_REG_##x##X, X86_REG_##x##L                           \
    }
#define POINTER(x)                                                                                 \
    {                                                                                              \
        X86_REG_R##x, X86_REG_E##x, X86_REG_##x, X86_REG_##x##L                                    \
    }
#define NEW(n)                                                                                     \
    {                                                                                              \
        X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B                            \
    }
    static const x86_reg parts[KP_X86_N_REGISTERS][4] = {
        OLD(A), OLD(C), OLD(D),  OLD(B),  POINTER(SP), POINTER(BP), POINTER(SI), POINTER(DI),
        NEW(8), NEW(9), NEW(10), NEW(11), NEW(12),     NEW(13),     NEW(14),     NEW(15)};
    KpX86Decoder *decoder = g_new0(KpX86Decoder, 1);

    if (cs_open(CS_ARCH_X86, CS_MODE_64, &decoder->handle) != CS_ERR_OK)
        g_error("Capstone was built without x86");
    cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
    decoder->instruction = cs_malloc(decoder->handle);
    memset(decoder->numbers, NO_REGISTER, sizeof(decoder->numbers));
    for (uint8_t number = 0; number < KP_X86_N_REGISTERS; number++)
        for (size_t i = 0; i < G_N_ELEMENTS(*parts); i++)
            decoder->numbers[parts[number][i]] = number;
    return decoder;
}

void kp_x86_decoder_free(KpX86Decoder *decoder)
{
    cs_free(decoder->instruction, 1);
    cs_close(&decoder->handle);
    g_free(decoder);
}

static KpRule plus(KpRule rule, int64_t offset)
{
    return rule.kind == KP_RULE_VALUE
               ? kp_rule(rule.base, (uint64_t)rule.offset + (uint64_t)offset, KP_RULE_VALUE)
               : (KpRule){0};
}

static bool is_register(const cs_x86_op *operand, x86_reg wanted)
{
    return operand->type == X86_OP_REG && operand->reg == wanted;
}

static KpRule value_of(const KpX86Path *path, x86_reg which)
{
    return which == X86_REG_RSP ? path->sp : which == X86_REG_RBP ? path->fp : (KpRule){0};
}

static KpRule address_of(const KpX86Path *path, const cs_x86_op *operand)
{
    return operand->type == X86_OP_MEM && !operand->mem.index && !operand->mem.segment
               ? plus(value_of(path, operand->mem.base), operand->mem.disp)
               : (KpRule){0};
}

static void store_fp(KpX86Path *path, KpRule place)
{
    if (path->saved_fp.kind == KP_RULE_LOST &&
        kp_rules_are_equal(path->fp, kp_rule(KP_CFI_FP, 0, KP_RULE_VALUE)))
        path->saved_fp = place;
}

static KpRule load(const KpX86Path *path, KpRule place)
{
    if (place.kind != KP_RULE_VALUE)
        return (KpRule){0};
    return kp_rules_are_equal(place, path->saved_fp)
               ? kp_rule(KP_CFI_FP, 0, KP_RULE_VALUE)
               : kp_rule(place.base, (uint64_t)place.offset, KP_RULE_LOADED);
}

/* The value that an instruction gives to RSP or RBP, which is its first operand. */
static KpRule result_of(const KpX86Path *path, const cs_insn *instruction)
{
    const cs_x86_op *to = instruction->detail->x86.operands, *from = to + 1;

    if (instruction->id == X86_INS_ADD && from->type == X86_OP_IMM)
        return plus(value_of(path, to->reg), from->imm);
    if (instruction->id == X86_INS_SUB && from->type == X86_OP_IMM)
        return plus(value_of(path, to->reg), (int64_t) - (uint64_t)from->imm);
    if (instruction->id == X86_INS_LEA && to->size == WORD)
        return address_of(path, from);
    if (instruction->id != X86_INS_MOV || to->size != WORD)
        return (KpRule){0};
    return from->type == X86_OP_REG ? value_of(path, from->reg)
                                    : load(path, address_of(path, from));
}

static void set_sp(KpX86Path *path, KpRule sp)
{
    path->has_popped = sp.base != path->sp.base || sp.offset > path->sp.offset;
    path->sp = sp;
}

static void note_switch(const KpX86Decoder *decoder, KpX86Path *path, const cs_insn *instruction)
{
    const cs_x86_op *from = &instruction->detail->x86.operands[1];

    if (instruction->id == X86_INS_CMP && from->type == X86_OP_IMM) {
        path->n_cases = (uint64_t)from->imm < MAX_CASES ? (uint32_t)from->imm + 1 : 0;
        path->table = 0;
    } else if (instruction->id == X86_INS_MOVSXD && from->type == X86_OP_MEM &&
               from->mem.scale == sizeof(int32_t) && !from->mem.disp &&
               decoder->numbers[from->mem.base] != NO_REGISTER) {
        path->table = path->constants[decoder->numbers[from->mem.base]];
        path->table_entry_bytes = sizeof(int32_t);
    }
}

static uint64_t constant_of(const cs_insn *instruction)
{
    const cs_x86_op *from = &instruction->detail->x86.operands[1];

    if (instruction->id == X86_INS_MOV && from->type == X86_OP_IMM)
        return (uint64_t)from->imm;
    return instruction->id == X86_INS_LEA && from->mem.base == X86_REG_RIP
               ? instruction->address + instruction->size + (uint64_t)from->mem.disp
               : 0;
}

static void write_registers(const KpX86Decoder *decoder, KpX86Path *path,
                            const cs_insn *instruction)
{
    const cs_x86 *x86 = &instruction->detail->x86;

    for (const cs_x86_op *to = x86->operands; to < x86->operands + x86->op_count; to++) {
        uint8_t number = to->type == X86_OP_REG && to->access & CS_AC_WRITE
                             ? decoder->numbers[to->reg]
                             : NO_REGISTER;

        if (number == SP)
            set_sp(path, result_of(path, instruction));
        else if (number == BP)
            path->fp = result_of(path, instruction);
        if (number != NO_REGISTER)
            path->constants[number] = constant_of(instruction);
    }
}

static void pop(KpX86Path *path, bool into_fp)
{
    if (into_fp)
        path->fp = load(path, path->sp);
    set_sp(path, plus(path->sp, WORD));
}

static KpX86Flow jump(KpX86Path *path, const cs_x86_op *operand)
{
    if (operand->type == X86_OP_IMM) {
        if (path->sp.kind == KP_RULE_VALUE &&
            (path->sp.base != path->sp_at_jump.base || path->sp.offset > path->sp_at_jump.offset))
            path->sp_at_jump = path->sp;
        path->address = (uint64_t)operand->imm;
        return KP_FLOW_NEXT;
    }
    if (operand->type == X86_OP_MEM && !operand->mem.base && operand->mem.scale == WORD) {
        path->table = (uint64_t)operand->mem.disp;
        path->table_entry_bytes = WORD;
    }
    if (!path->table &&
        (path->has_popped || (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP)))
        return KP_FLOW_RETURN;
    return KP_FLOW_SWITCH;
}

static KpX86Flow run(const KpX86Decoder *decoder, KpX86Path *path, const cs_insn *instruction)
{
    const cs_x86_op *operand = instruction->detail->x86.operands;

    switch (instruction->id) {
    case X86_INS_RET:
        return KP_FLOW_RETURN;
    case X86_INS_CALL:
        path->has_popped = false;
        path->constants[AX] = 0;
        return KP_FLOW_CALL;
    case X86_INS_JMP:
        return jump(path, operand);
    case X86_INS_SYSCALL:
        return path->constants[AX] == SYS_exit           ? KP_FLOW_EXIT
               : path->constants[AX] == SYS_rt_sigreturn ? KP_FLOW_LOST
                                                         : KP_FLOW_NEXT;
    case X86_INS_PUSH:
    case X86_INS_PUSHFQ:
        set_sp(path, plus(path->sp, -WORD));
        if (is_register(operand, X86_REG_RBP))
            store_fp(path, path->sp);
        return KP_FLOW_NEXT;
    case X86_INS_POP:
    case X86_INS_POPFQ:
        pop(path, is_register(operand, X86_REG_RBP));
        return is_register(operand, X86_REG_RSP) ? KP_FLOW_LOST : KP_FLOW_NEXT;
    case X86_INS_LEAVE:
        path->sp = plus(path->fp, 0);
        pop(path, true);
        return KP_FLOW_NEXT;
    case X86_INS_HLT:
    case X86_INS_INT3:
    case X86_INS_UD2:
    case X86_INS_ENTER:
        return KP_FLOW_LOST;
    case X86_INS_TEST: /* Capstone 4 takes some of these for writes. */
        return KP_FLOW_NEXT;
    default:
        break;
    }
    if (instruction->id == X86_INS_MOV && is_register(operand + 1, X86_REG_RBP))
        store_fp(path, address_of(path, operand));
    note_switch(decoder, path, instruction);
    write_registers(decoder, path, instruction);
    return cs_insn_group(decoder->handle, instruction, X86_GRP_JUMP) && operand->type == X86_OP_IMM
               ? KP_FLOW_BRANCH
               : KP_FLOW_NEXT;
}

KpX86Flow kp_x86_step(KpX86Decoder *decoder, KpSparseBytes *code, KpX86Path *path, uint64_t *target)
{
    uint8_t bytes[LONGEST_INSTRUCTION_BYTES];
    const uint8_t *next = bytes;
    size_t size_bytes = kp_sparse_read_some(code, path->address, bytes, sizeof(bytes));

    if (!cs_disasm_iter(decoder->handle, &next, &size_bytes, &path->address, decoder->instruction))
        return KP_FLOW_LOST;
    *target = (uint64_t)decoder->instruction->detail->x86.operands[0].imm;
    return run(decoder, path, decoder->instruction);
}

#endif
