#include "src/output/programs.h"

#include "base/units.h"
#include "symbols/elf/elf.h"

typedef struct {
    const char *vm;
    const char *file;
    const char *build_id;
    uint64_t samples;      /* Those that have a frame in the file. */
    uint64_t self_samples; /* Those whose innermost frame is. */
    uint64_t frames;
    uint64_t unnamed_frames;
    double named_share;
    const char *source;
    const char *problem;
    const KpStack *counted;
} Row;

static const KpColumn columns[] = {
    {"vm", "VM", KP_COLUMN_TEXT, offsetof(Row, vm)},
    {"file", "FILE", KP_COLUMN_TEXT, offsetof(Row, file)},
    {"samples", "SAMPLES", KP_COLUMN_COUNT, offsetof(Row, samples)},
    {"self_samples", "SELF", KP_COLUMN_COUNT, offsetof(Row, self_samples)},
    {"named_share", "NAMED", KP_COLUMN_SHARE, offsetof(Row, named_share)},
    {"source", "SOURCE", KP_COLUMN_TEXT, offsetof(Row, source)},
    {"build_id", "BUILD ID", KP_COLUMN_TEXT, offsetof(Row, build_id)},
    {"problem", NULL, KP_COLUMN_TEXT, offsetof(Row, problem)},
};

static const char *const problems[KP_N_NAME_GAPS] = {
    [KP_GAP_NOT_READ] = "a file without a build id was not read, since kvmprof.conf forbade it or "
                        "the worker failed\nSee the notes of kvmprof report.",
    [KP_GAP_NO_HEADER] =
        "a file without a build id is 32-bit or on DAX, or the guest had dropped its first page\n"
        "To bring that back, read the file in the guest, as with cat, and record again.",
    [KP_GAP_NO_BUILD_ID] =
        "a file was linked without a build id, so no debug file can name the rest of it\n"
        "Link it with --build-id, or run it unstripped.",
    [KP_GAP_NO_DEBUG_FILE] =
        "a file with a build id and too few names is stripped, or the guest had not read its "
        "symbols, "
        "or a name is over 4 KiB long\n"
        "Unpack its debug package and give that with --debug-dir, install it in the guest and give "
        "--guestmount, or set DEBUGINFOD_URLS.",
    [KP_GAP_NOT_MOUNTED] = "for a file with too few names, --guestmount has none with its build id "
                           "in the usual places\n"
                           "If it is elsewhere, as in /opt, give its directory with --debug-dir.",
    [KP_GAP_TOO_MANY_FILES] =
        "a file came after too many others, and was not looked for\n"
        "Narrow the list with --time, or give a .build-id tree with --debug-dir.",
};

typedef struct {
    const KpNamedProfile *named;
    const KpVmProfile *vm;
    GArray *rows;
    GHashTable *places; /* One more than each row's index, by build id and file. */
} Listing;

static Row *row_of(const Listing *listing, const KpProgramFacts *facts)
{
    g_autofree char *id = facts->build_id ? kp_build_id_text(facts->build_id) : g_strdup("");
    const char *key = kp_named_intern(listing->named, kp_format("%s/%s", id, facts->module ?: ""));

    if (!g_hash_table_contains(listing->places, key)) {
        KP_APPEND(listing->rows,
                  (Row){listing->vm->record->name, facts->module,
                        kp_named_intern(listing->named, id), .source = KP_SOURCE_GUEST_MEMORY});
        g_hash_table_insert(listing->places, (void *)key, GUINT_TO_POINTER(listing->rows->len));
    }
    return &g_array_index(listing->rows, Row,
                          GPOINTER_TO_UINT(g_hash_table_lookup(listing->places, key)) - 1);
}

static void count_frame(const Listing *listing, const KpStack *stack, uint32_t depth)
{
    const KpFrame *frame = kp_stack_frame(listing->named, stack, depth);
    KpProgramFacts facts;

    if (!kp_resolver_program(listing->named->resolver, frame->space, frame->address, &facts))
        return;

    Row *row = row_of(listing, &facts);
    row->samples += row->counted == stack ? 0 : stack->samples;
    row->self_samples += depth + 1 == stack->n_frames ? stack->samples : 0;
    row->counted = stack;
    row->frames += stack->samples;
    if (!facts.is_named) {
        row->unnamed_frames += stack->samples;
        row->problem = problems[facts.gap];
    }
    if (facts.has_debug_file)
        row->source = "debug file";
    else if (facts.is_named_by_file)
        row->source = "program file";
    row->named_share = kp_share(row->frames - row->unnamed_frames, row->frames);
}

static int most_unnamed_first(const void *left, const void *right)
{
    const Row *a = left, *b = right;

    return strcmp(a->vm, b->vm) ?: KP_COMPARE(b->unnamed_frames, a->unnamed_frames) ?: KP_COMPARE(b->samples, a->samples);
}

static void warn_of(const GArray *rows, const char *problem)
{
    KP_EACH (const Row, row, rows) {
        if (row->problem == problem) {
            kp_warn(problem);
            return;
        }
    }
}

void kp_program_table_write(const KpNamedProfile *named, KpFormat format)
{
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(Row));

    KP_EACH (const KpVmProfile, vm, named->vms) {
        g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
        Listing listing = {named, vm, rows, places};

        for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++)
            for (uint32_t i = 0; i < stack->n_frames; i++)
                count_frame(&listing, stack, i);
    }
    g_array_sort(rows, most_unnamed_first);
    kp_write_one_table(KP_TABLE(columns, rows), "files", format);
    if (!rows->len)
        kp_warn("the recording has no samples in the guests' programs\nRecord with --guest-tasks.");
    for (KpNameGap gap = 0; gap < KP_N_NAME_GAPS && format == KP_FORMAT_TEXT; gap++)
        if (problems[gap])
            warn_of(rows, problems[gap]);
}
