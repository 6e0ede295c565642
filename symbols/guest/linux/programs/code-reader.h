/*
 * symbols/guest/linux/programs/code-reader.h: a frame's rules, from the function's instructions. A
 * guest has read .eh_frame only by chance, but always has the code that runs.
 */
#pragma once

#include "symbols/elf/frame-rules.h"
#include "symbols/guest/linux/programs/elf-image.h"

typedef struct KpCodeReader KpCodeReader;

/* The instruction that a frame will run next. */
typedef struct {
    KpSparseBytes *code;
    uint64_t address;
    bool is_return_address;
    KpFunction function; /* Its size is 0 if it is unknown. */
} KpResumePoint;

KpCodeReader *kp_code_reader_new(void);
/* Renews the number of instructions that it may decode, past which it finds no rules. */
void kp_code_reader_start_batch(KpCodeReader *reader);
/* False if the code does not prove where the return address is. */
bool kp_code_reader_rules(KpCodeReader *reader, const KpResumePoint *point, KpFrameRules *rules);
/* The address after a return that the point leads to within its own function; or 0. */
uint64_t kp_code_reader_find_return(KpCodeReader *reader, const KpResumePoint *point);
/* As kp_code_reader_rules(), but only if the next few instructions return. */
bool kp_code_reader_epilogue_rules(KpCodeReader *reader, const KpResumePoint *point,
                                   KpFrameRules *rules);
/* The nearest place at or before the point, within its function if that is known, where the code
 * looks like the start of a function that saves registers; or 0. */
uint64_t kp_code_reader_find_prologue(KpCodeReader *reader, const KpResumePoint *point);
/*
 * The rules that hold if the point's function starts at `start`, for one that never returns. They
 * may be a guess, which the caller proves by finding a call to `start` where they lead.
 */
bool kp_code_reader_rules_from(KpCodeReader *reader, const KpResumePoint *point, uint64_t start,
                               KpFrameRules *rules);
void kp_code_reader_free(KpCodeReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpCodeReader, kp_code_reader_free)
