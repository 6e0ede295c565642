#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "src/diagnose/wording.h"
#include "src/output/lines.h"
#include "src/output/why.h"
#include "src/profile/rows.h"

#define BAR_CELLS 20
#define LEAST_NOTE_COLUMN 15
#define NAMED_IN_NOTE 3
#define LEAST_NOTED_SHARE 0.02
/* A thread other than a vCPU is shown if it ran or waited for this share of the time. */
#define NOTABLE_THREAD 0.02
#define ROW(field) offsetof(KpWhyRow, field)

typedef struct {
    KpPart part;
    double share;
    int percent;
    GString *note;
} Line;

static const KpColumn thread_columns[] = {
    {NULL, "THREAD", KP_COLUMN_TEXT, ROW(thread)},
    {NULL, "CPUS", KP_COLUMN_TEXT, ROW(cpus)},
    {NULL, "GUEST", KP_COLUMN_SHARE, ROW(parts[KP_PART_GUEST])},
    {NULL, "EXITS", KP_COLUMN_SHARE, ROW(parts[KP_PART_EXITS])},
    {NULL, "VMM", KP_COLUMN_SHARE, ROW(parts[KP_PART_VMM])},
    {NULL, "UNDIVIDED", KP_COLUMN_SHARE, ROW(parts[KP_PART_UNDIVIDED])},
    {NULL, "POLLING", KP_COLUMN_SHARE, ROW(parts[KP_PART_HALT_POLLING])},
    {NULL, "WAITING", KP_COLUMN_SHARE, ROW(parts[KP_PART_WAITING])},
    {NULL, "THROTTLED", KP_COLUMN_SHARE, ROW(parts[KP_PART_THROTTLED])},
    {NULL, "BLOCKED", KP_COLUMN_SHARE, ROW(parts[KP_PART_BLOCKED])},
    {NULL, "IDLE", KP_COLUMN_SHARE, ROW(parts[KP_PART_IDLE])},
    {NULL, "WORST WAIT", KP_COLUMN_NS, ROW(worst_ns)},
};

static const KpColumn function_columns[] = {
    {NULL, "SHARE", KP_COLUMN_SHARE, offsetof(KpRow, share)},
    {NULL, "MODE", KP_COLUMN_TEXT, offsetof(KpRow, key.mode)},
    {NULL, "FUNCTION", KP_COLUMN_TEXT, offsetof(KpRow, key.symbol)},
};

static void add_to_note(GString *note, const char *name, double share)
{
    if (share >= LEAST_NOTED_SHARE)
        g_string_append_printf(note, "%s%s %.0f%%", note->len ? ", " : "", kp_shown(name),
                               100 * share);
}

/* The time of these exits in KP_PART_VMM or KP_PART_EXITS; 0 if they were not timed. */
static uint64_t ns_in(const KpReasonTotal *exit, KpPart part)
{
    uint64_t vmm_ns = MIN(exit->vmm_ns, exit->handling_ns);

    return exit->handling_ns == KP_UNKNOWN ? 0
           : part == KP_PART_VMM           ? vmm_ns
                                           : exit->handling_ns - vmm_ns;
}

static int longest_in_part_first(const void *a, const void *b, void *part)
{
    return KP_COMPARE(ns_in(*(void *const *)b, *(KpPart *)part),
                      ns_in(*(void *const *)a, *(KpPart *)part));
}

static void note_exits(GString *note, GPtrArray *all, KpPart part)
{
    g_autoptr(GPtrArray) exits = g_ptr_array_copy(all, NULL, NULL);
    uint64_t total_ns = 0;

    /* The copy must not free the totals. */
    g_ptr_array_set_free_func(exits, NULL);
    g_ptr_array_sort_with_data(exits, longest_in_part_first, &part);
    KP_EACH_POINTER (const KpReasonTotal, exit, exits)
        total_ns += ns_in(exit, part);
    for (guint i = 0; i < MIN(exits->len, NAMED_IN_NOTE); i++) {
        const KpReasonTotal *exit = exits->pdata[i];

        add_to_note(note, exit->reason, kp_share(ns_in(exit, part), total_ns));
    }
}

static GString *note_of(KpPart part, const KpDiagnosis *vm)
{
    GString *note = g_string_new(NULL);

    if (part == KP_PART_WAITING && vm->host->no_blame)
        g_string_append(note, "blame unavailable");
    for (guint i = 0; part == KP_PART_WAITING && i < MIN(vm->waited_for->len, NAMED_IN_NOTE); i++) {
        const KpHolder *holder = &g_array_index(vm->waited_for, KpHolder, i);

        add_to_note(note, holder->vm == vm->record ? "its own threads" : holder->label,
                    holder->share);
    }
    if (part == KP_PART_EXITS || part == KP_PART_VMM)
        note_exits(note, vm->exits, part);
    if (part == KP_PART_IDLE && vm->budget.no_waiting)
        g_string_append(note, "or waiting");
    return note;
}

static int largest_first(const void *left, const void *right)
{
    const Line *a = left;
    const Line *b = right;

    return KP_COMPARE(b->share, a->share) ?: (int)a->part - (int)b->part;
}

/* The parts that lost most in rounding down get the points that are left, so they sum to 100. */
static void round_to_percent(Line *lines)
{
    int left = 100;

    for (size_t i = 0; i < KP_N_PARTS; i++)
        left -= lines[i].percent = (int)(100 * lines[i].share);
    for (; left > 0; left--) {
        Line *most = lines;

        for (Line *line = lines; line < lines + KP_N_PARTS; line++)
            if (100 * line->share - line->percent > 100 * most->share - most->percent)
                most = line;
        most->percent++;
    }
}

/* Returns the width of the bar, in cells. */
static int write_bar(int percent, FILE *out)
{
    static const char *const ends[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
    bool is_utf8 = g_get_charset(NULL);
    int eighths = percent * BAR_CELLS * 8 / 100;

    for (int cell = 0; cell < eighths / 8; cell++)
        fputs(is_utf8 ? "█" : "#", out);
    if (eighths % 8)
        fputs(is_utf8 ? ends[eighths % 8] : ".", out);
    return (eighths + 7) / 8;
}

static void write_budget(const KpDiagnosis *vm, FILE *out)
{
    uint64_t total_ns = kp_budget_total_ns(&vm->budget);
    int note_column = LEAST_NOTE_COLUMN;
    Line lines[KP_N_PARTS];

    if (!total_ns)
        return;
    for (KpPart part = 0; part < KP_N_PARTS; part++) {
        uint64_t ns =
            part > KP_PART_UNDIVIDED ? vm->budget.ns[part] : kp_budget_part_ns(&vm->budget, part);

        lines[part] = (Line){part, ns == KP_UNKNOWN ? 0 : MIN((double)ns / (double)total_ns, 1), 0,
                             note_of(part, vm)};
        if (lines[part].note->len)
            note_column = MAX(note_column, (int)(lines[part].share * BAR_CELLS) + 3);
    }
    qsort(lines, KP_N_PARTS, sizeof(*lines), largest_first);
    round_to_percent(lines);
    fputc('\n', out);
    for (const Line *line = lines; line < lines + KP_N_PARTS; line++) {
        if (line->percent) {
            fprintf(out, "  %-13s%3d%%  ", kp_part_name(line->part), line->percent);
            int width = write_bar(line->percent, out);
            fprintf(out, "%*s%s\n", line->note->len ? note_column - width : 0, "", line->note->str);
        }
        g_string_free(line->note, TRUE);
    }
}

static double busy_share(const KpWhyRow *row)
{
    return 1 - row->parts[KP_PART_IDLE];
}

static int busiest_first(const void *a, const void *b)
{
    return KP_COMPARE(busy_share(b), busy_share(a));
}

/* A column in which every row has nothing would only push the others off the screen. */
static GArray *columns_for(const GArray *rows)
{
    GArray *columns = g_array_new(FALSE, FALSE, sizeof(KpColumn));

    for (size_t i = 0; i < G_N_ELEMENTS(thread_columns); i++) {
        const KpColumn *column = &thread_columns[i];
        bool has_something = column->kind != KP_COLUMN_SHARE;

        KP_EACH (const KpWhyRow, row, rows)
            has_something = has_something || G_STRUCT_MEMBER(double, row, column->offset) >= 0.005;
        if (has_something)
            g_array_append_vals(columns, column, 1);
    }
    return columns;
}

static void write_threads(const KpDiagnosis *vm, size_t limit, FILE *out)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(KpWhyRow));
    g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);

    KP_EACH (const KpThreadDiagnosis, thread, vm->threads) {
        KpWhyRow row = kp_why_row(vm, thread);
        bool is_vcpu = row.vcpu != KP_UNKNOWN;

        if (!is_vcpu && !(busy_share(&row) >= NOTABLE_THREAD))
            continue;
        g_ptr_array_add(labels, is_vcpu ? g_strdup_printf("vCPU %u", thread->record->vcpu)
                                        : g_strdup(row.thread));
        row.thread = labels->pdata[labels->len - 1];
        g_array_append_val(rows, row);
    }
    if (rows->len < 2)
        return;
    if (limit && rows->len > limit)
        g_array_sort(rows, busiest_first);

    g_autoptr(GArray) columns = columns_for(rows);
    fputc('\n', out);
    kp_table_write_text(
        (KpTable){(KpColumn *)columns->data, columns->len, rows->data, rows->len, sizeof(KpWhyRow)},
        limit, "  ", out);
    if (limit && rows->len > limit)
        fprintf(out, "  and %s\n", kp_counted(rows->len - limit, "idler thread"));
}

static void write_waits(const KpDiagnosis *vm, FILE *out)
{
    bool is_about_vcpus = !vm->worst || vm->worst->record->role == KP_ROLE__VCPU;
    KpWhyRow row = kp_why_row(vm, is_about_vcpus ? NULL : vm->worst);
    g_autofree char *worst = kp_ns_text(row.worst_ns);

    if (row.median_ns != KP_UNKNOWN)
        fprintf(out, "Single waits: median %s, p99 %s, worst %s.\n",
                kp_temporary(kp_ns_text(row.median_ns)), kp_temporary(kp_ns_text(row.p99_ns)),
                worst);
    else if (row.worst_ns != KP_UNKNOWN)
        fprintf(out, "One wait has lasted %s.\n", worst);
}

static void write_memory(const KpDiagnosis *vm, FILE *out)
{
    const KpVmMemory *sizes = &vm->totals->memory;
    const struct {
        uint64_t bytes;
        const char *words;
    } parts[] = {
        {sizes->configured_bytes, "configured"}, {sizes->ballooned_bytes, "ballooned"},
        {sizes->resident_bytes, "resident"},     {sizes->huge_bytes, "on huge pages"},
        {sizes->merged_bytes, "merged"},         {sizes->swapped_bytes, "swapped"},
    };
    bool has_begun = false;

    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        if (!parts[i].bytes || parts[i].bytes == KP_UNKNOWN)
            continue;
        fprintf(out, "%s%s %s", has_begun ? ", " : "Memory: ", kp_say_bytes(vm, parts[i].bytes),
                parts[i].words);
        has_begun = true;
    }
    fputs(has_begun ? ".\n" : "", out);
}

static void write_evidence(const KpDiagnosis *vm, FILE *out)
{
    write_waits(vm, out);
    write_memory(vm, out);
    if (isfinite(vm->instructions_per_cycle))
        fprintf(out, "The guest ran %.2f instructions a cycle.\n", vm->instructions_per_cycle);
    if (isfinite(vm->misses_per_1000_instructions))
        fprintf(out, "It missed the cache %.1f times in 1000 instructions.\n",
                vm->misses_per_1000_instructions);
    for (guint i = 0; i < vm->evidence->len; i++)
        kp_write_paragraph(vm->evidence->pdata[i], out);
    kp_why_write_no_blame(vm->host, out);
}

void kp_why_write_no_blame(const KpHostDiagnosis *host, FILE *out)
{
    g_auto(GStrv) lines = g_strsplit(host->no_blame ?: "", "\n", 2);

    for (char **line = lines; *line; line++)
        fprintf(out, line == lines ? "Blame is unavailable: %s." : " %s", kp_shown(*line));
    if (*lines)
        fputc('\n', out);
}

void kp_why_write_advice(const KpDiagnosis *vm, FILE *out)
{
    KP_EACH (const KpAdvice, advice, vm->advice) {
        kp_write_paragraph(advice->text, out);
        /* Only what can be pasted as it is follows "Next:". */
        if (advice->command)
            fprintf(out, "%s: %s\n", advice->fill_in ? "Template" : "Next", advice->command);
        if (advice->undo)
            fprintf(out, "Undo: %s\n", advice->undo);
    }
}

void kp_why_write_text(const KpDiagnosis *vm, size_t limit, FILE *out)
{
    kp_write_paragraph(vm->sentence, out);
    write_budget(vm, out);
    write_threads(vm, limit, out);
    kp_why_write_disks(vm, out);
    kp_why_write_interfaces(vm, out);
    if (vm->functions && vm->functions->len) {
        fputc('\n', out);
        kp_table_write_text(KP_TABLE(function_columns, vm->functions), limit, "  ", out);
    }
    fputc('\n', out);
    write_evidence(vm, out);
    kp_why_write_advice(vm, out);
}

void kp_why_write_change(const KpDiagnosis *vm, FILE *out)
{
    g_autofree char *time = kp_why_end_text(vm->host, "%F %T");

    fprintf(out, "%s  %-12s  %s\n", time ?: "-", vm->cause->verdict ?: "unknown", vm->sentence);
}
