#include "symbols/calls.h"

#include <string.h>

#define LONGEST_CALL_BYTES 7
#define CALL_BYTES 5
#define ENDBR_BYTES 4
#define FUNCTION_ALIGNMENT 16
#define MAX_FUNCTION_BYTES 65536
#define MAX_REACHED_FUNCTIONS 2048
#define MAX_CACHED_FUNCTIONS (1U << 20)
#define MAX_IMAGE_BYTES (UINT64_C(128) << 20)
#define SCAN_BYTES 65536
#define MAX_TAIL_CALLS_IN_A_ROW 4
/* Thunks and trampolines that have no name are allocated from here up. */
#define MODULES_START UINT64_C(0xffffffffa0000000)

/* Where a call to a function can be when it next calls or returns: it may end in a jump. */
typedef struct {
    GHashTable *functions; /* Their addresses. */
    bool anywhere;
} Reach;

struct KpCalls {
    KpGuestCode *code;
    GHashTable *reaches; /* Reach by a function's address. */
    size_t n_cached_functions;
    uint8_t *pointed_at; /* A bit for each byte of the kernel's text. */
};

typedef enum {
    NO_CALL,
    DIRECT_CALL,
    INDIRECT_CALL
} CallKind;

static void reach_free(void *data)
{
    Reach *reach = data;

    g_hash_table_unref(reach->functions);
    g_free(reach);
}

KpCalls *kp_calls_new(KpGuestCode *code)
{
    KpCalls *calls = g_new0(KpCalls, 1);

    calls->code = code;
    calls->reaches = g_hash_table_new_full(NULL, NULL, NULL, reach_free);
    return calls;
}

void kp_calls_forget(KpCalls *calls)
{
    g_hash_table_remove_all(calls->reaches);
    calls->n_cached_functions = 0;
}

void kp_calls_free(KpCalls *calls)
{
    if (!calls)
        return;
    g_hash_table_unref(calls->reaches);
    g_free(calls->pointed_at);
    g_free(calls);
}

static uint64_t sign_extend(const uint8_t bytes[4])
{
    int32_t value;

    memcpy(&value, bytes, sizeof(value));
    return (uint64_t)(int64_t)value;
}

/* Where the guest counts call depth, calls aim at the padding before a function. */
static bool function_at_target(const KpGuestCode *code, uint64_t target, KpSymbol *function)
{
    if (!kp_guest_code_function(code, target, function))
        return false;
    return !g_str_has_prefix(function->name, "__pfx_") ||
           kp_guest_code_function(code, function->address + function->size_bytes, function);
}

/* The length of `call *operand` from its opcode on, or 0. */
static size_t indirect_call_length(const uint8_t *bytes, size_t size_bytes)
{
    static const size_t displacement_bytes[] = {0, 1, 4, 0};
    unsigned mode = bytes[1] >> 6;
    bool has_index = mode != 3 && (bytes[1] & 7) == 4;

    if (bytes[0] != 0xff || (bytes[1] >> 3 & 7) != 2 || (has_index && size_bytes < 3))
        return 0;
    bool has_no_base = mode == 0 && (bytes[1 + has_index] & 7) == 5;
    return 2 + has_index + (has_no_base ? 4 : displacement_bytes[mode]);
}

static CallKind decode_x86_call(KpGuestCode *code, uint64_t return_address, KpSymbol *target)
{
    uint8_t bytes[LONGEST_CALL_BYTES];
    const uint8_t *end = bytes + sizeof(bytes);

    if (!kp_guest_code_read(code, return_address - sizeof(bytes), bytes, sizeof(bytes)))
        return NO_CALL;
    if (end[-CALL_BYTES] == 0xe8) {
        uint64_t address = return_address + sign_extend(end - 4);

        if (function_at_target(code, address, target))
            return DIRECT_CALL;
        if (address >= MODULES_START)
            return INDIRECT_CALL;
    }
    for (size_t length = 2; length <= sizeof(bytes); length++)
        if (indirect_call_length(end - length, length) == length)
            return INDIRECT_CALL;
    return NO_CALL;
}

static bool follows_arm64_call(KpGuestCode *code, uint64_t address)
{
    uint32_t instruction;

    if (address % sizeof(instruction) ||
        !kp_guest_code_read(code, address - sizeof(instruction), &instruction, sizeof(instruction)))
        return false;
    bool is_bl = instruction >> 26 == 0x25;
    bool is_blr = (instruction & 0xfffffc1f) == 0xd63f0000;
    bool is_signed_blr = (instruction & 0xfefff800) == 0xd63f0800;
    return is_bl || is_blr || is_signed_blr;
}

bool kp_calls_is_return_address(KpCalls *calls, uint64_t address)
{
    KpSymbol caller;
    KpSymbol target;

    if (!kp_guest_code_function(calls->code, address - 1, &caller))
        return false;
    if (calls->code->kernel->memory->machine == KP_MACHINE_ARM64)
        return follows_arm64_call(calls->code, address);
    /* Before Linux 6.9 a CPU's start-up code pushes its return address itself. */
    return decode_x86_call(calls->code, address, &target) != NO_CALL ||
           g_str_has_prefix(caller.name, "secondary_startup_64");
}

bool kp_calls_target(KpCalls *calls, uint64_t return_address, KpSymbol *target)
{
    return kp_guest_code_function(calls->code, return_address - 1, target) &&
           decode_x86_call(calls->code, return_address, target) == DIRECT_CALL;
}

static void add_jump(KpCalls *calls, Reach *reach, GArray *unread, uint64_t target, bool is_near)
{
    KpSymbol function;

    if (!function_at_target(calls->code, target, &function)) {
        reach->anywhere |= !is_near && target >= MODULES_START;
        return;
    }
    bool enters = target <= function.address + ENDBR_BYTES || strstr(function.name, ".cold");
    if ((enters || !is_near) &&
        g_hash_table_add(reach->functions, GSIZE_TO_POINTER(function.address)) && enters)
        g_array_append_val(unread, function);
}

static bool is_indirect_jump(const uint8_t *bytes)
{
    return bytes[0] == 0xff &&
           ((bytes[1] & 0xf8) == 0xe0 || bytes[1] == 0x24 || bytes[1] == 0x25 || bytes[1] == 0x60);
}

/* Takes every byte for an opcode. A jump too many only keeps a chain that could have been ruled
 * out. */
static void add_jumps(KpCalls *calls, Reach *reach, GArray *unread, const KpSymbol *function)
{
    size_t size_bytes = MIN(function->size_bytes, MAX_FUNCTION_BYTES);
    g_autofree uint8_t *bytes = g_malloc0(size_bytes + LONGEST_CALL_BYTES);

    if (g_str_has_prefix(function->name, "__x86_indirect") ||
        !kp_guest_code_read(calls->code, function->address, bytes, size_bytes)) {
        reach->anywhere = true;
        return;
    }
    for (size_t i = 0; i < size_bytes; i++) {
        const uint8_t *at = bytes + i;
        uint64_t address = function->address + i;

        if (at[0] == 0xe9)
            add_jump(calls, reach, unread, address + 5 + sign_extend(at + 1), false);
        else if (at[0] == 0x0f && (at[1] & 0xf0) == 0x80)
            add_jump(calls, reach, unread, address + 6 + sign_extend(at + 2), false);
        else if (at[0] == 0xeb)
            add_jump(calls, reach, unread, address + 2 + (uint64_t)(int8_t)at[1], true);
        else
            reach->anywhere |= is_indirect_jump(at);
    }
    /* An assembly routine runs on into a label within it, which no padding aligns. */
    uint64_t end = function->address + size_bytes;
    if (end % FUNCTION_ALIGNMENT && bytes[size_bytes - 1] != 0xcc &&
        (size_bytes < CALL_BYTES || bytes[size_bytes - CALL_BYTES] != 0xe9))
        add_jump(calls, reach, unread, end, true);
}

static const Reach *get_reach(KpCalls *calls, const KpSymbol *function)
{
    void *key = GSIZE_TO_POINTER(function->address);
    Reach *reach = g_hash_table_lookup(calls->reaches, key);

    if (reach)
        return reach;
    if (calls->n_cached_functions > MAX_CACHED_FUNCTIONS)
        kp_calls_forget(calls);

    g_autoptr(GArray) unread = g_array_new(false, false, sizeof(KpSymbol));
    reach = g_new0(Reach, 1);
    reach->functions = g_hash_table_new(NULL, NULL);
    g_hash_table_add(reach->functions, key);
    g_array_append_vals(unread, function, 1);
    for (unsigned i = 0; i < MIN(unread->len, MAX_REACHED_FUNCTIONS); i++) {
        KpSymbol next = g_array_index(unread, KpSymbol, i);

        add_jumps(calls, reach, unread, &next);
    }
    reach->anywhere |= unread->len > MAX_REACHED_FUNCTIONS;
    calls->n_cached_functions += g_hash_table_size(reach->functions);
    g_hash_table_insert(calls->reaches, key, reach);
    return reach;
}

KpLink kp_calls_link(KpCalls *calls, uint64_t return_address, const KpSymbol *callee)
{
    KpSymbol target;

    if (!kp_calls_is_return_address(calls, return_address))
        return KP_LINK_IMPOSSIBLE;
    CallKind kind = decode_x86_call(calls->code, return_address, &target);
    if (kind == NO_CALL)
        return strcmp(callee->name, "start_secondary") == 0 ? KP_LINK_DIRECT : KP_LINK_IMPOSSIBLE;
    if (kind == INDIRECT_CALL)
        return KP_LINK_INDIRECT;
    if (target.address == callee->address)
        return KP_LINK_DIRECT;

    const Reach *reach = get_reach(calls, &target);
    if (g_hash_table_contains(reach->functions, GSIZE_TO_POINTER(callee->address)))
        return KP_LINK_DIRECT;
    return reach->anywhere ? KP_LINK_INDIRECT : KP_LINK_IMPOSSIBLE;
}

typedef struct {
    uint32_t from; /* Both are functions, as offsets in the text. */
    uint32_t to;
} TailCall;

static bool is_marked(const uint8_t *marks, uint64_t offset)
{
    return marks[offset / 8] >> offset % 8 & 1;
}

static void mark(uint8_t *marks, uint64_t offset)
{
    marks[offset / 8] |= 1U << offset % 8;
}

static void note_tail_call(const KpLinux *kernel, uint64_t text_bytes, uint64_t jump,
                           uint64_t target, GArray *tail_calls)
{
    uint64_t start = kernel->text_start.gva;
    KpSymbol from;
    KpSymbol to;

    if (target - start < text_bytes && kp_symtab_lookup(kernel->symbols, target, &to) &&
        target - to.address <= ENDBR_BYTES && kp_symtab_lookup(kernel->symbols, jump, &from) &&
        from.address - start < text_bytes && to.address - start < text_bytes)
        g_array_append_vals(tail_calls, &(TailCall){from.address - start, to.address - start}, 1);
}

/* Instructions hold a kernel address as its low half, at any alignment, and so does data. */
static uint8_t *find_pointers(const KpLinux *kernel, uint64_t text_bytes)
{
    uint8_t *marks = g_malloc0(text_bytes / 8 + 1);
    g_autofree uint8_t *bytes = g_malloc(SCAN_BYTES + CALL_BYTES);
    g_autoptr(GArray) tail_calls = g_array_new(false, false, sizeof(TailCall));
    uint64_t start = kernel->text_start.gva;
    uint64_t end = kernel->text_end.gva;

    kp_symtab_find(kernel->symbols, "_edata", &end);
    for (uint64_t done = 0; done < MIN(end - start, MAX_IMAGE_BYTES); done += SCAN_BYTES) {
        kp_memory_read(kernel->memory, start - kernel->image_offset + done, bytes,
                       SCAN_BYTES + CALL_BYTES);
        for (size_t i = 0; i < SCAN_BYTES; i++) {
            uint32_t offset = (uint32_t)(sign_extend(bytes + i) - start);
            uint64_t here = start + done + i;

            if (offset < text_bytes)
                mark(marks, offset);
            if (bytes[i] == 0xe9 && done + i < text_bytes)
                note_tail_call(kernel, text_bytes, here,
                               here + CALL_BYTES + sign_extend(bytes + i + 1), tail_calls);
        }
    }
    for (unsigned i = 0; i < MAX_TAIL_CALLS_IN_A_ROW * tail_calls->len; i++) {
        const TailCall *call = &g_array_index(tail_calls, TailCall, i % tail_calls->len);

        if (is_marked(marks, call->from))
            mark(marks, call->to);
    }
    return marks;
}

bool kp_calls_may_be_indirect(KpCalls *calls, const KpSymbol *callee)
{
    const KpLinux *kernel = calls->code->kernel;
    uint64_t text_bytes = MIN(kernel->text_end.gva - kernel->text_start.gva, MAX_IMAGE_BYTES);
    uint64_t offset = callee->address - kernel->text_start.gva;

    if (offset >= text_bytes || strstr(callee->name, ".cold"))
        return true;
    if (!calls->pointed_at)
        calls->pointed_at = find_pointers(kernel, text_bytes);
    return is_marked(calls->pointed_at, offset);
}
