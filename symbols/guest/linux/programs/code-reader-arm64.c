/* arm64's functions keep a frame pointer, so the code only has to tell whether it is set up yet. */
#include "symbols/guest/linux/programs/code-reader.h"

#include "symbols/guest/call-instructions.h"

#ifdef __aarch64__

#define MAX_INSTRUCTIONS 2000
#define MAX_EPILOGUE_INSTRUCTIONS 8
#define MAX_PROLOGUE_BYTES 256
/* The first adds a constant to sp itself, or subtracts one. The last two start from any register.
 */
#define ADD_TO_SP 0x910003ff
#define PAIR_THAT_MOVES_SP 0xa88003e0
#define SET_SP 0x9100001f
#define SET_SP_BY_SUM 0x8b20001f
#define CHOOSE_EXIT 0xd2800ba8
#define SYSTEM_CALL 0xd4000001
/* The registers x29 and x30 in a load or store of a pair, whatever its addressing by sp. */
#define PAIR_MASK 0xfe407fff
#define STORE_FRAME_RECORD 0xa8007bfd
#define LOAD_FRAME_RECORD 0xa8407bfd

typedef enum {
    RECORD_UNKNOWN,
    RECORD_IS_OWN,
    RECORD_IS_CALLERS, /* The return address is then still in x30. */
} Record;

struct KpCodeReader {
    bool unused;
};

KpCodeReader *kp_code_reader_new(void)
{
    return g_new0(KpCodeReader, 1);
}

void kp_code_reader_start_batch(G_GNUC_UNUSED KpCodeReader *reader)
{
}

static bool sets_frame_pointer(uint32_t instruction)
{
    return (instruction & 0xffc003ff) == 0x910003fd;
}

static bool is_return(uint32_t instruction)
{
    return (instruction & 0xfffff3ff) == 0xd65f03c0 || (instruction | 0x400) == 0xd65f0fff;
}

static bool is_jump(uint32_t instruction)
{
    return instruction >> 26 == 5;
}

static bool is_jump_by_register(uint32_t instruction)
{
    return (instruction & 0xfffffc1f) == 0xd61f0000;
}

static Record record_before(uint32_t instruction)
{
    bool jumps_from_stub = (instruction | 0x20) == 0xd61f0220; /* br x16, br x17 */

    if ((instruction & PAIR_MASK) == STORE_FRAME_RECORD || sets_frame_pointer(instruction) ||
        is_return(instruction) || jumps_from_stub)
        return RECORD_IS_CALLERS;
    return (instruction & PAIR_MASK) == LOAD_FRAME_RECORD || kp_arm64_is_call(instruction)
               ? RECORD_IS_OWN
               : RECORD_UNKNOWN;
}

/* Follows the code on which no condition holds, until it shows whose record x29 points to. */
static Record find_record(const KpResumePoint *point)
{
    uint64_t address = point->address;
    uint32_t instruction;

    for (int i = 0; i < MAX_INSTRUCTIONS && kp_sparse_read(point->code, address, &instruction, 4);
         i++) {
        Record record = record_before(instruction);

        /* The cases of a switch follow its jump, and have the same frame. */
        if (record != RECORD_UNKNOWN ||
            (is_jump_by_register(instruction) &&
             address + 4 - point->function.start >= point->function.size_bytes))
            return record;
        address += is_jump(instruction) ? (uint64_t)((int64_t)(int32_t)(instruction << 6) >> 4) : 4;
    }
    return RECORD_UNKNOWN;
}

/* Only the code that starts a thread ends it as soon as its one call returns. */
static bool ends_thread(const KpResumePoint *point)
{
    uint32_t next[2];

    return kp_sparse_read(point->code, point->address, next, sizeof(next)) &&
           next[0] == CHOOSE_EXIT && next[1] == SYSTEM_CALL;
}

bool kp_code_reader_rules(G_GNUC_UNUSED KpCodeReader *reader, const KpResumePoint *point,
                          KpFrameRules *rules)
{
    Record record = point->is_return_address ? RECORD_IS_OWN : find_record(point);

    *rules = record == RECORD_IS_OWN ? kp_frame_pointer_rules() : kp_frameless_rules();
    rules->loses_sp = true;
    rules->is_outermost = point->is_return_address && ends_thread(point);
    return record != RECORD_UNKNOWN;
}

/* The offset in a load or store of a pair of registers. */
static int64_t pair_offset(uint32_t instruction)
{
    return (int64_t)((int32_t)(instruction << 10) >> 25) * (int64_t)sizeof(uint64_t);
}

/* Adds what an instruction does to sp. False if that is unknown, or if it makes a call. */
static bool move_sp(uint32_t instruction, int64_t *moved_bytes)
{
    int64_t constant = (int64_t)(instruction >> 10 & 0xfff) << (instruction & 1 << 22 ? 12 : 0);

    if ((instruction & 0xbf8003ff) == ADD_TO_SP)
        *moved_bytes += instruction & 1 << 30 ? -constant : constant;
    else if ((instruction & 0xfe8003e0) == PAIR_THAT_MOVES_SP)
        *moved_bytes += pair_offset(instruction);
    else if ((instruction & 0xbf80001f) == SET_SP || (instruction & 0xbfe0001f) == SET_SP_BY_SUM)
        return false;
    return !kp_arm64_is_call(instruction);
}

bool kp_code_reader_epilogue_rules(G_GNUC_UNUSED KpCodeReader *reader, const KpResumePoint *point,
                                   KpFrameRules *rules)
{
    int64_t moved_bytes = 0;
    uint32_t instruction;

    *rules = kp_frameless_rules();
    for (uint64_t i = 0; i < MAX_EPILOGUE_INSTRUCTIONS &&
                         kp_sparse_read(point->code, point->address + 4 * i, &instruction, 4);
         i++) {
        if (is_return(instruction)) {
            rules->cfa = kp_rule(KP_CFI_SP, (uint64_t)moved_bytes, KP_RULE_VALUE);
            return true;
        }
        if ((instruction & PAIR_MASK) == LOAD_FRAME_RECORD) {
            bool moves_afterwards = (instruction >> 23 & 3) == 1;
            uint64_t at =
                (uint64_t)(moved_bytes + (moves_afterwards ? 0 : pair_offset(instruction)));

            rules->fp = kp_rule(KP_CFI_SP, at, KP_RULE_LOADED);
            rules->return_address = kp_rule(KP_CFI_SP, at + sizeof(uint64_t), KP_RULE_LOADED);
        }
        if (is_jump(instruction) || is_jump_by_register(instruction) ||
            !move_sp(instruction, &moved_bytes))
            break;
    }
    return false;
}

uint64_t kp_code_reader_find_return(G_GNUC_UNUSED KpCodeReader *reader,
                                    G_GNUC_UNUSED const KpResumePoint *point)
{
    return 0;
}

uint64_t kp_code_reader_find_prologue(G_GNUC_UNUSED KpCodeReader *reader,
                                      G_GNUC_UNUSED const KpResumePoint *point)
{
    return 0;
}

/* This reads only a prologue, in which x30 still has the return address. */
bool kp_code_reader_rules_from(G_GNUC_UNUSED KpCodeReader *reader, const KpResumePoint *point,
                               uint64_t start, KpFrameRules *rules)
{
    int64_t moved_bytes = 0;
    uint32_t instruction;

    if (point->is_return_address || point->address - start > MAX_PROLOGUE_BYTES)
        return false;
    *rules = kp_frameless_rules();
    for (uint64_t at = start; at < point->address; at += 4) {
        if (!kp_sparse_read(point->code, at, &instruction, 4) || is_return(instruction) ||
            !move_sp(instruction, &moved_bytes))
            return false;
        if (sets_frame_pointer(instruction))
            rules->fp = kp_rule(KP_CFI_FP, 0, KP_RULE_LOADED);
    }
    rules->cfa = kp_rule(KP_CFI_SP, (uint64_t)-moved_bytes, KP_RULE_VALUE);
    return true;
}

void kp_code_reader_free(KpCodeReader *reader)
{
    g_free(reader);
}

#endif
