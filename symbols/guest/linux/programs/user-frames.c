#include "symbols/guest/linux/programs/user-frames.h"

#include <string.h>

#include "symbols/guest/call-instructions.h"
#include "symbols/guest/linux/programs/code-reader.h"
#include "symbols/guest/linux/programs/eh-frame.h"
#include "symbols/guest/linux/programs/hotspot-frames.h"

#define N_KNOWN_BITS 14
/* The code at a program's entry point calls the C library within this many bytes. */
#define ENTRY_CODE_BYTES 64
/* A function whose start is unknown is taken to be no longer than this. */
#define MAX_FUNCTION_BYTES 65536
#define MAX_TRIED_STARTS 8
#define STACK_ALIGNMENT 16
/* A search can fail for its stack's sake, so an address gets a few in each batch. */
#define MAX_FAILURES 4

/* How to leave the frame at an address. */
typedef struct {
    uint64_t key;
    const KpSparseBytes *jvm_memory; /* A JVM's code goes by its address in this process. */
    uint64_t batch; /* What was not found, and a JVM's code, hold only for this batch. */
    KpFrameRules rules;
    bool has_rules;
    uint8_t n_failures;
    /* Rules that assume where their function starts are checked against each stack. */
    bool is_likely_start;
    uint64_t start;
} Known;

struct KpFrameFinder {
    KpCodeReader *reader;
    uint64_t batch;
    Known known[1 << N_KNOWN_BITS];
    struct {
        uint64_t program_address, function;
    } identities[1 << N_KNOWN_BITS];
};

KpFrameFinder *kp_frame_finder_new(void)
{
    KpFrameFinder *finder = g_new0(KpFrameFinder, 1);

    finder->reader = kp_code_reader_new();
    return finder;
}

void kp_frame_finder_start_batch(KpFrameFinder *finder)
{
    finder->batch++;
    kp_code_reader_start_batch(finder->reader);
}

static size_t place_of(uint64_t key)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - N_KNOWN_BITS);
}

/* A function without bounds goes by the last byte of a return, and failing that by the address. */
uint64_t kp_frame_finder_identify(KpFrameFinder *finder, const KpCode *code)
{
    uint64_t base = code->program_address - code->address;
    size_t place = place_of(code->program_address);

    if (code->function.size_bytes)
        return base + code->function.start;
    if (!code->file || !code->bytes)
        return code->program_address;
    if (finder->identities[place].program_address != code->program_address) {
        uint64_t end = kp_code_reader_find_return(finder->reader,
                                                  &(KpResumePoint){code->bytes, code->address});

        finder->identities[place].program_address = code->program_address;
        finder->identities[place].function = end ? base + end - 1 : code->program_address;
    }
    return finder->identities[place].function;
}

bool kp_code_ends_call(const KpCode *code, uint64_t *target)
{
    uint64_t next = code->address + 1;

    *target = 0;
#ifdef __aarch64__
    uint32_t instruction;

    return code->bytes && next % sizeof(instruction) == 0 &&
           kp_sparse_read(code->bytes, next - sizeof(instruction), &instruction,
                          sizeof(instruction)) &&
           kp_arm64_is_call(instruction);
#else
    uint8_t before[KP_LONGEST_X86_CALL_BYTES];

    if (!code->bytes || !kp_sparse_read(code->bytes, next - sizeof(before), before, sizeof(before)))
        return false;
    if (kp_x86_follows_direct_call(before, next, target) &&
        (!code->file || kp_elf_image_code_left(code->file->image, *target)))
        return true;
    *target = 0;
    return kp_x86_follows_indirect_call(before);
#endif
}

/* A signal's handler returns to this call of rt_sigreturn, which every C library writes alike. */
static bool is_x86_sigreturn(KpSparseBytes *bytes, uint64_t address)
{
    static const uint8_t sigreturn[] = {0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05};
    uint8_t code[sizeof(sigreturn)];

    return bytes && kp_sparse_read(bytes, address, code, sizeof(code)) &&
           memcmp(code, sigreturn, sizeof(code)) == 0;
}

static bool find_call(const KpUserWalk *walk, uint64_t return_address, KpCode *call,
                      uint64_t *target)
{
    return kp_address_space_find(walk->space, kp_caller_site(return_address), call) &&
           kp_code_ends_call(call, target);
}

static KpResumePoint resume_point(const KpUserWalk *walk)
{
    bool is_return_address = !walk->frame.interrupted;

    return (KpResumePoint){walk->code.bytes, walk->code.address + is_return_address,
                           is_return_address, walk->code.function};
}

/* Whether the function can start there: its frame then ends in the return address of a call to it.
 * With `is_likely_start`, that call can also go through a pointer or another function. */
static bool start_fits(const KpUserWalk *walk, const Known *known)
{
    KpCfiFrame caller = walk->frame;
    uint64_t target;
    KpCode call;

    if (!kp_frame_step(&known->rules, &walk->stack, &caller) ||
        !kp_address_space_find(walk->space, kp_caller_site(caller.pc), &call))
        return false;
    if (!kp_code_ends_call(&call, &target))
        return is_x86_sigreturn(call.bytes, call.address + 1);
    if (call.file == walk->code.file && target == known->start)
        return true;
    /* A compiler moves a function's unlikely parts away, and the tables take each for a function.
     * Those make calls without first aligning the stack, which a real function must do. */
    return known->is_likely_start &&
           (caller.registers[KP_CFI_SP] - walk->frame.registers[KP_CFI_SP]) % STACK_ALIGNMENT == 0;
}

static bool try_start(const KpUserWalk *walk, uint64_t start, bool is_likely_start, Known *known)
{
    KpResumePoint point = resume_point(walk);

    known->start = start;
    known->is_likely_start = is_likely_start;
    return kp_code_reader_rules_from(walk->finder->reader, &point, start, &known->rules) &&
           start_fits(walk, known);
}

/* For a function that never returns, or does so only through tables that were not understood. */
static bool find_rules_from_start(const KpUserWalk *walk, Known *known)
{
    const KpCfiStack *stack = &walk->stack;
    uint64_t at = walk->frame.registers[KP_CFI_SP] - stack->start;
    unsigned n_tried = 0;

    if (walk->code.function.size_bytes)
        return try_start(walk, walk->code.function.start, !walk->frame.interrupted, known);
    for (; at < stack->size_bytes && stack->size_bytes - at >= sizeof(uint64_t) &&
           n_tried < MAX_TRIED_STARTS;
         at += sizeof(uint64_t)) {
        uint64_t word, target;
        KpCode call;

        memcpy(&word, stack->bytes + at, sizeof(word));
        /* A direct call is in the same file, so its return address is not far away. */
        if (word - walk->frame.pc + INT32_MAX > UINT32_MAX ||
            !find_call(walk, word, &call, &target) || call.file != walk->code.file ||
            walk->code.address - target > MAX_FUNCTION_BYTES)
            continue;
        if (try_start(walk, target, false, known))
            return true;
        n_tried++;
    }
    return false;
}

/* For a function that is called through a pointer, and leaves by jumps through pointers. */
static bool find_rules_from_prologue(const KpUserWalk *walk, Known *known)
{
    KpResumePoint point = resume_point(walk);
    uint64_t start = kp_code_reader_find_prologue(walk->finder->reader, &point);

    return start && try_start(walk, start, true, known);
}

static bool is_entry_code(const KpUserWalk *walk)
{
    return !walk->frame.interrupted &&
           walk->code.address - walk->code.file->image->header.e_entry < ENTRY_CODE_BYTES &&
           walk->code.file->image->header.e_entry;
}

/* The kernel has put the interrupted registers on the handler's stack. */
static bool find_signal_rules(const KpUserWalk *walk, KpFrameRules *rules)
{
    enum {
        SAVED_FP = 120,
        SAVED_SP = 160,
        SAVED_IP = 168
    };

    if (!is_x86_sigreturn(walk->code.bytes, resume_point(walk).address))
        return false;
    *rules = (KpFrameRules){kp_rule(KP_CFI_SP, SAVED_SP, KP_RULE_LOADED),
                            kp_rule(KP_CFI_SP, SAVED_FP, KP_RULE_LOADED),
                            kp_rule(KP_CFI_SP, SAVED_IP, KP_RULE_LOADED), .is_signal = true};
    return true;
}

static bool find_rules_in_file(const KpUserWalk *walk, Known *known)
{
    KpFrameRules *rules = &known->rules;
    KpProgramFile *file = walk->code.file;
    KpResumePoint point = resume_point(walk);

    if (!file->image)
        return false;
    if (kp_go_table_rules(&file->go, file->image, walk->code.address, rules) ||
        find_signal_rules(walk, rules) || kp_eh_frame_rules(file->image, walk->code.address, rules))
        return true;
    if (is_entry_code(walk)) {
        *rules = (KpFrameRules){.is_outermost = true};
        return true;
    }
    return kp_code_reader_rules(walk->finder->reader, &point, rules) ||
           find_rules_from_start(walk, known) || find_rules_from_prologue(walk, known);
}

static bool leads_to_call(const KpUserWalk *walk, const KpFrameRules *rules)
{
    KpCfiFrame caller = walk->frame;
    uint64_t target;
    KpCode call;

    return kp_frame_step(rules, &walk->stack, &caller) &&
           find_call(walk, caller.pc, &call, &target);
}

static bool find_rules_in_jit(const KpUserWalk *walk, KpFrameRules *rules)
{
    KpResumePoint point = resume_point(walk);

    if (walk->code.java.kind)
        return kp_java_rules(&walk->code.java, walk->finder->reader, &point,
                             walk->frame.registers[KP_CFI_SP], rules);
    if (!walk->code.function.size_bytes)
        return false;

    /* Such code often ends in a jump, so what its end suggests is checked against the stack. */
    bool has_end = kp_code_reader_rules(walk->finder->reader, &point, rules);
    if ((has_end && leads_to_call(walk, rules)) ||
        (kp_code_reader_rules_from(walk->finder->reader, &point, point.function.start, rules) &&
         leads_to_call(walk, rules)))
        return true;
    /* Most runtimes that write a perf map keep frame pointers, so that perf can unwind them. */
    *rules = kp_frame_pointer_rules();
    return point.is_return_address && !has_end;
}

static const Known *find_rules(const KpUserWalk *walk)
{
    KpFrameFinder *finder = walk->finder;
    const KpSparseBytes *jvm_memory = walk->code.java.kind ? walk->code.bytes : NULL;
    uint64_t key = (jvm_memory ? walk->code.address : walk->code.program_address) << 1 |
                   walk->frame.interrupted;
    Known *known = &finder->known[place_of(key)];
    bool is_same = known->key == key && known->jvm_memory == jvm_memory;
    bool is_fresh = is_same && known->batch == finder->batch;

    if (known->has_rules
            ? (jvm_memory ? is_fresh : is_same) && (!known->start || start_fits(walk, known))
            : is_fresh && known->n_failures == MAX_FAILURES)
        return known;
    *known =
        (Known){key, jvm_memory, finder->batch, .n_failures = is_fresh ? known->n_failures : 0};
    known->has_rules =
        walk->code.file ? find_rules_in_file(walk, known) : find_rules_in_jit(walk, &known->rules);
    known->n_failures += !known->has_rules;
    return known;
}

/* A signal's handler, Go's threads and Java's methods return to code that never called them. */
static bool is_returned_to_without_call(const KpUserWalk *walk)
{
    const KpCode *code = &walk->code;
    KpFrameRules unused;

    if (code->java.kind == KP_JAVA_INTERPRETER)
        return true;
    return code->file && code->file->image &&
           (kp_go_table_rules(&code->file->go, code->file->image, code->address, &unused) ||
            find_rules(walk)->rules.is_signal);
}

bool kp_user_walk_rules(const KpUserWalk *walk, KpFrameRules *rules)
{
    const Known *known = find_rules(walk);

    *rules = known->rules;
    return known->has_rules;
}

/* Only arm64 loses the stack pointer. A frame that has stored x29 and x30 side by side points x29
 * at them, which gives its address again. Compiled Java methods use x29 for other things. */
static bool go_by_frame_pointer(const KpCode *code, KpFrameRules *rules)
{
    if (code->file && code->file->go.n_functions)
        *rules = kp_frame_pointer_rules();
    if (rules->cfa.base == KP_CFI_FP)
        return true;
    rules->cfa = kp_rule(KP_CFI_FP, -(uint64_t)rules->fp.offset, KP_RULE_VALUE);
    return !code->java.kind && rules->fp.kind == KP_RULE_LOADED && rules->fp.base == KP_BASE_CFA &&
           rules->return_address.offset - (int64_t)rules->fp.offset == sizeof(uint64_t);
}

bool kp_user_walk_step(KpUserWalk *walk, KpFrameRules rules)
{
    uint64_t target;

    if (!(walk->frame.known >> KP_CFI_SP & 1) && !go_by_frame_pointer(&walk->code, &rules))
        return false;
    if (!kp_frame_step(&rules, &walk->stack, &walk->frame))
        return false;
    walk->is_refuted = !kp_address_space_find(
                           walk->space, walk->frame.pc - !walk->frame.interrupted, &walk->code) ||
                       !(walk->frame.interrupted || kp_code_ends_call(&walk->code, &target) ||
                         is_returned_to_without_call(walk));
    return !walk->is_refuted;
}

void kp_frame_finder_free(KpFrameFinder *finder)
{
    if (!finder)
        return;
    kp_code_reader_free(finder->reader);
    g_free(finder);
}
