/* symbols/elf/frame-rules.h: the rules that lead from a program's frame to its caller's. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>
#include <stdint.h>

/* Registers go by their DWARF numbers on the architecture that kvmprof was built for. */
#ifdef __aarch64__
enum {
    KP_CFI_FP = 29,
    KP_CFI_RETURN = 30,
    KP_CFI_SP = 31,
    KP_CFI_N_REGISTERS = 32
};
#else
enum {
    KP_CFI_FP = 6,
    KP_CFI_SP = 7,
    KP_CFI_RETURN = 16,
    KP_CFI_N_REGISTERS = 17
};
#endif

typedef struct {
    uint64_t registers[KP_CFI_N_REGISTERS];
    uint32_t known; /* A bit for each register. */
    uint64_t pc;
    bool interrupted; /* `pc` is an instruction that was about to run, not a return address. */
} KpCfiFrame;

/* A copy of the top of a stack. */
typedef struct {
    uint64_t start;
    const uint8_t *bytes;
    size_t size_bytes;
} KpCfiStack;

/* As a rule's base: the frame's address, which is the stack pointer before the call. */
#define KP_BASE_CFA UINT8_MAX

typedef enum {
    KP_RULE_LOST,
    KP_RULE_VALUE,
    KP_RULE_LOADED
} KpRuleKind;

/* A value is a register or the frame's address, plus an offset; or it is in memory there. */
typedef struct {
    int32_t offset;
    uint8_t base;
    uint8_t kind;
} KpRule;

typedef struct {
    KpRule cfa;
    KpRule fp;
    KpRule return_address;
    bool is_signal;
    bool loses_sp;     /* `cfa` is only a lower bound of the caller's stack pointer. */
    bool is_outermost; /* The function starts a thread, and has no caller. */
} KpFrameRules;

/* The rule is lost if the base or the offset is out of range. */
KpRule kp_rule(uint64_t base, uint64_t offset, KpRuleKind kind);
/* For a function whose frame pointer points to its caller's, with the return address above it. */
KpFrameRules kp_frame_pointer_rules(void);
/* For a function that has neither moved the stack pointer nor made a call. */
KpFrameRules kp_frameless_rules(void);
/* Runs the function's call frame information up to the address. Without any, all rules are lost. */
KpFrameRules kp_frame_rules_at(Dwarf_CFI *table, uint64_t address);
/* False unless the word at that address was copied. */
bool kp_stack_word(const KpCfiStack *stack, uint64_t address, uint64_t *word);
/* Turns a frame into its caller's. False if a rule is lost, or needs what was not copied. */
bool kp_frame_step(const KpFrameRules *rules, const KpCfiStack *stack, KpCfiFrame *frame);
