/* Follows the ways through a function, and sums what they do to RSP and RBP. */
#include "symbols/guest/linux/programs/code-reader.h"

#ifdef __x86_64__

#include "base/containers.h"
#include "symbols/guest/linux/programs/x86-step.h"

#define MAX_INSTRUCTIONS 20000
#define MAX_INSTRUCTIONS_PER_BATCH 4000000
#define MAX_EPILOGUE_INSTRUCTIONS 8
#define MAX_INSTRUCTIONS_BEFORE_PUSH 5
#define MAX_PROLOGUE_DISTANCE 65536
#define FUNCTION_ALIGNMENT 16
#define CALL_ALIGNMENT 16
#define WORD 8

struct KpCodeReader {
    KpX86Decoder *decoder;
    GArray *waiting;     /* KpX86Path: the branches that are still to be followed. */
    GHashTable *visited; /* Addresses. */
    uint64_t n_decoded;  /* In this batch. */
};

typedef struct {
    KpCodeReader *reader;
    const KpResumePoint *point;
    bool seeks_point; /* Else it seeks a return. */
    KpX86Path path;
    KpX86Path at_switch; /* At the first jump whose targets are unknown; else its address is 0. */
} Search;

KpCodeReader *kp_code_reader_new(void)
{
    return KP_NEW((KpCodeReader){kp_x86_decoder_new(), g_array_new(false, false, sizeof(KpX86Path)),
                                 g_hash_table_new(NULL, NULL)});
}

void kp_code_reader_start_batch(KpCodeReader *reader)
{
    reader->n_decoded = 0;
}

static KpX86Flow step(KpCodeReader *reader, KpSparseBytes *code, KpX86Path *path, uint64_t *target)
{
    return reader->n_decoded++ < MAX_INSTRUCTIONS_PER_BATCH
               ? kp_x86_step(reader->decoder, code, path, target)
               : KP_FLOW_LOST;
}

static KpX86Path path_from(uint64_t address)
{
    return (KpX86Path){address, kp_rule(KP_CFI_SP, 0, KP_RULE_VALUE),
                       kp_rule(KP_CFI_FP, 0, KP_RULE_VALUE)};
}

static void start_search(Search *search, KpX86Path path)
{
    g_array_set_size(search->reader->waiting, 0);
    g_hash_table_remove_all(search->reader->visited);
    g_array_append_val(search->reader->waiting, path);
}

static void add_branch(Search *search, uint64_t target)
{
    KpX86Path branch = search->path;

    branch.address = target;
    if (search->reader->waiting->len < MAX_INSTRUCTIONS)
        g_array_append_val(search->reader->waiting, branch);
}

static void add_cases(Search *search)
{
    KpX86Path *path = &search->path;
    uint64_t table = path->table;
    uint32_t n_cases = table ? path->n_cases : 0;

    path->table = 0;
    path->n_cases = 0;
    if (!n_cases && !search->at_switch.address)
        search->at_switch = *path;
    for (uint64_t i = 0, entry = 0; i < n_cases; i++)
        if (kp_sparse_read(search->point->code, table + i * path->table_entry_bytes, &entry,
                           path->table_entry_bytes))
            add_branch(search,
                       path->table_entry_bytes == WORD ? entry : table + (uint64_t)(int32_t)entry);
}

/*
 * A call that never returns is followed by unrelated code, often the next function. RSP is aligned
 * at each call and before it is called, so such code gives itself away by being off by one word.
 */
static bool is_aligned(const KpX86Path *path, int32_t offset)
{
    return path->sp_at_call.kind == KP_RULE_LOST || path->sp.kind == KP_RULE_LOST ||
           path->sp_at_call.base != path->sp.base ||
           ((int64_t)path->sp.offset + offset - path->sp_at_call.offset) % CALL_ALIGNMENT == 0;
}

/* A call that is the last instruction of its function never returns. */
static bool may_have_returned(const Search *search, uint64_t address)
{
    const KpFunction *function = &search->point->function;

    return !function->size_bytes || address != function->start + function->size_bytes;
}

static bool pass_call(Search *search)
{
    KpX86Path *path = &search->path;
    bool is_possible = search->seeks_point || is_aligned(path, 0);

    if (path->sp.kind != KP_RULE_LOST)
        path->sp_at_call = path->sp;
    path->has_branched = true;
    return is_possible && (may_have_returned(search, path->address) ||
                           (search->seeks_point && path->address == search->point->address));
}

/* Follows one path, taking no branch. Returns KP_FLOW_NEXT if it has come to the point. */
static KpX86Flow follow(Search *search)
{
    KpCodeReader *reader = search->reader;
    KpX86Path *path = &search->path;
    KpX86Flow flow = KP_FLOW_NEXT;

    for (;;) {
        uint64_t target;

        /* A return address can also be reached from elsewhere, if its call never returns. */
        if (search->seeks_point && path->address == search->point->address &&
            (flow == KP_FLOW_CALL || !search->point->is_return_address))
            return KP_FLOW_NEXT;
        if (g_hash_table_size(reader->visited) == MAX_INSTRUCTIONS ||
            !g_hash_table_add(reader->visited, GSIZE_TO_POINTER(path->address)))
            return KP_FLOW_LOST;
        flow = step(reader, search->point->code, path, &target);
        if (flow == KP_FLOW_CALL && !pass_call(search))
            return KP_FLOW_LOST;
        path->has_branched |= flow == KP_FLOW_BRANCH || flow == KP_FLOW_SWITCH;
        if (flow == KP_FLOW_BRANCH)
            add_branch(search, target);
        else if (flow == KP_FLOW_SWITCH)
            add_cases(search);
        if (flow != KP_FLOW_NEXT && flow != KP_FLOW_CALL && flow != KP_FLOW_BRANCH)
            return flow;
    }
}

/* The earliest branch comes first. False if there is none left. */
static bool take_path(Search *search, guint *n_taken)
{
    if (*n_taken == search->reader->waiting->len)
        return false;
    search->path = g_array_index(search->reader->waiting, KpX86Path, (*n_taken)++);
    return true;
}

static KpFrameRules rules_of(KpRule cfa, KpRule fp)
{
    return (KpFrameRules){cfa, fp, kp_rule(KP_BASE_CFA, (uint64_t)-WORD, KP_RULE_LOADED)};
}

static bool rules_at_return(const KpX86Path *path, KpFrameRules *rules)
{
    *rules =
        rules_of(kp_rule(path->sp.base, (uint64_t)path->sp.offset + WORD, KP_RULE_VALUE), path->fp);
    return path->sp.kind == KP_RULE_VALUE && is_aligned(path, WORD) &&
           (path->sp.base != KP_CFI_SP || path->sp.offset >= 0);
}

bool kp_code_reader_rules(KpCodeReader *reader, const KpResumePoint *point, KpFrameRules *rules)
{
    Search search = {reader, point};
    KpX86Path first = path_from(point->address);
    const KpX86Path *path = &search.path;

    if (point->is_return_address && !may_have_returned(&search, point->address))
        return false;
    if (point->is_return_address)
        first.sp_at_call = first.sp;
    start_search(&search, first);
    for (guint n_taken = 0; take_path(&search, &n_taken);) {
        KpX86Flow flow = follow(&search);

        /* Only the code that starts a thread ends it as soon as its one call returns. */
        if (flow == KP_FLOW_EXIT && point->is_return_address && !path->has_branched) {
            *rules = (KpFrameRules){.is_outermost = true};
            return true;
        }
        if (flow == KP_FLOW_RETURN && rules_at_return(path, rules))
            return true;
    }
    return false;
}

uint64_t kp_code_reader_find_return(KpCodeReader *reader, const KpResumePoint *point)
{
    Search search = {reader, point};
    const KpX86Path *path = &search.path;
    KpFrameRules rules;

    start_search(&search, path_from(point->address));
    /* A jump with no frame left may be a tail call. */
    for (guint n_taken = 0; take_path(&search, &n_taken);)
        if (follow(&search) == KP_FLOW_RETURN && rules_at_return(path, &rules) &&
            !kp_rules_are_equal(path->sp, path->sp_at_jump))
            return path->address;
    return 0;
}

/* `path` has come from the function's start, where RSP pointed to the return address. */
static bool rules_after(const KpX86Path *path, KpFrameRules *rules)
{
    KpRule first_word = kp_rule(KP_CFI_SP, (uint64_t)-WORD, KP_RULE_VALUE);
    KpRule fp = {0};

    if (kp_rules_are_equal(path->fp, first_word) &&
        kp_rules_are_equal(path->saved_fp, first_word)) {
        *rules = kp_frame_pointer_rules();
        return true;
    }
    /* Another way to the same place may have changed RBP, so its stored copy is preferred. */
    if (path->saved_fp.kind == KP_RULE_VALUE && path->saved_fp.offset >= path->sp.offset)
        fp = kp_rule(KP_BASE_CFA, (uint64_t)path->saved_fp.offset - WORD, KP_RULE_LOADED);
    else if (kp_rules_are_equal(path->fp, kp_rule(KP_CFI_FP, 0, KP_RULE_VALUE)))
        fp = path->fp;
    *rules = rules_of(kp_rule(KP_CFI_SP, WORD - (uint64_t)path->sp.offset, KP_RULE_VALUE), fp);
    return path->sp.kind == KP_RULE_VALUE && path->sp.base == KP_CFI_SP && path->sp.offset <= 0;
}

static bool reach_point(Search *search, uint64_t start)
{
    start_search(search, path_from(start));
    for (guint n_taken = 0; take_path(search, &n_taken);)
        if (follow(search) == KP_FLOW_NEXT)
            return true;
    return false;
}

bool kp_code_reader_epilogue_rules(KpCodeReader *reader, const KpResumePoint *point,
                                   KpFrameRules *rules)
{
    KpX86Path path = path_from(point->address);
    KpX86Flow flow = KP_FLOW_NEXT;
    uint64_t target;

    for (int i = 0;
         i < MAX_EPILOGUE_INSTRUCTIONS && (flow == KP_FLOW_NEXT || flow == KP_FLOW_BRANCH); i++)
        flow = step(reader, point->code, &path, &target);
    return flow == KP_FLOW_RETURN && rules_at_return(&path, rules);
}

/* Whether one of the first instructions is a push of RBX, RBP or one of R12 to R15. */
static bool is_prologue(KpCodeReader *reader, KpSparseBytes *code, uint64_t start)
{
    KpX86Path path = path_from(start);
    uint8_t push[2];
    uint64_t target;

    for (int i = 0; i < MAX_INSTRUCTIONS_BEFORE_PUSH && !path.sp.offset &&
                    kp_sparse_read(code, path.address, push, sizeof(push));
         i++) {
        if (push[0] == 0x53 || push[0] == 0x55 || (push[0] == 0x41 && (push[1] | 3) == 0x57))
            return true;
        if (step(reader, code, &path, &target) != KP_FLOW_NEXT)
            break;
    }
    return false;
}

/* Whether these bytes end in a return, a jump, a call or a compiler's padding. */
static bool ends_function(const uint8_t code[WORD])
{
    uint8_t last = code[WORD - 1];

    return last == 0xc3 || last == 0xcc || last == 0x90 || code[WORD - 2] == 0xeb ||
           (code[WORD - 5] | 1) == 0xe9 || (last == 0 && memmem(code, WORD, "\x0f\x1f", 2));
}

uint64_t kp_code_reader_find_prologue(KpCodeReader *reader, const KpResumePoint *point)
{
    uint64_t start = (point->address - point->is_return_address) & -(uint64_t)FUNCTION_ALIGNMENT;
    uint8_t before[WORD];

    if (point->function.size_bytes)
        return is_prologue(reader, point->code, point->function.start) ? point->function.start : 0;
    for (; point->address - start < MAX_PROLOGUE_DISTANCE &&
           kp_sparse_read(point->code, start - WORD, before, sizeof(before));
         start -= FUNCTION_ALIGNMENT)
        if (ends_function(before) && is_prologue(reader, point->code, start))
            return start;
    return 0;
}

bool kp_code_reader_rules_from(KpCodeReader *reader, const KpResumePoint *point, uint64_t start,
                               KpFrameRules *rules)
{
    Search search = {reader, point, true};

    if (reach_point(&search, start))
        return rules_after(&search.path, rules);
    /* The cases of a switch have the frame that its jump has. */
    return search.at_switch.address && rules_after(&search.at_switch, rules);
}

void kp_code_reader_free(KpCodeReader *reader)
{
    if (!reader)
        return;
    kp_x86_decoder_free(reader->decoder);
    g_array_unref(reader->waiting);
    g_hash_table_unref(reader->visited);
    g_free(reader);
}

#endif
