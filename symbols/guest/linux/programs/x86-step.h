/* symbols/guest/linux/programs/x86-step.h: what one instruction does to the stack and to the flow.
 */
#pragma once

#include "symbols/elf/frame-rules.h"
#include "symbols/guest/linux/programs/sparse-bytes.h"

#define KP_X86_N_REGISTERS 16

/* One way through a function. Its rules are in terms of RSP and RBP at the start of the way. */
typedef struct {
    uint64_t address;
    KpRule sp;
    KpRule fp;
    KpRule saved_fp; /* Where the way has stored the first value of RBP. */
    KpRule sp_at_call;
    KpRule sp_at_jump; /* The highest at a direct jump. */
    bool has_popped;   /* The latest change of RSP was an epilogue's. */
    bool has_branched;
    /* What a `switch` compiles to: a check of the index, and a table of distances or addresses. */
    uint32_t n_cases;
    uint64_t table;
    uint8_t table_entry_bytes;
    uint64_t constants[KP_X86_N_REGISTERS]; /* What each register was last loaded with; or 0. */
} KpX86Path;

typedef enum {
    KP_FLOW_NEXT, /* Also after a direct jump. */
    KP_FLOW_CALL,
    KP_FLOW_BRANCH, /* It may go to `target` too. */
    KP_FLOW_SWITCH, /* It jumps through the path's table, which is 0 if unknown. */
    KP_FLOW_RETURN, /* Also by a tail call through a pointer. */
    KP_FLOW_EXIT,   /* It ends the thread. */
    KP_FLOW_LOST,
} KpX86Flow;

typedef struct KpX86Decoder KpX86Decoder;

KpX86Decoder *kp_x86_decoder_new(void);
/* Moves the path past its next instruction. */
KpX86Flow kp_x86_step(KpX86Decoder *decoder, KpSparseBytes *code, KpX86Path *path,
                      uint64_t *target);
void kp_x86_decoder_free(KpX86Decoder *decoder);

static inline bool kp_rules_are_equal(KpRule a, KpRule b)
{
    return a.kind == b.kind && a.base == b.base && a.offset == b.offset;
}
