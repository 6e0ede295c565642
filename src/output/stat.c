#include "src/output/stat.h"

#include <math.h>

#include "base/notes.h"
#include "base/text.h"
#include "base/units.h"

typedef struct {
    uint64_t elapsed_ns;
    const char *threads;
    const char *name;
    const char *core_type;
    const char *status;
    const char *note;
    double running_share;
    uint64_t counts[KP_N_SIDES]; /* Only for a counter, as is the next member. */
    uint64_t off_vcpu_count;
    double numbers[KP_N_SIDES]; /* Only for a metric, as is the next member. */
    double off_vcpu_number;
    const char *label;
} Row;

#define SIDE(values, side) (offsetof(Row, values) + KP_SIDE_##side * sizeof(*((Row *)0)->values))
#define COLUMNS(key, heading, note_heading, kind, values, off_vcpu)                                \
    {                                                                                              \
        {"elapsed_s", NULL, KP_COLUMN_NS, offsetof(Row, elapsed_ns)},                              \
            {"threads", NULL, KP_COLUMN_TEXT, offsetof(Row, threads)},                             \
            {key, NULL, KP_COLUMN_TEXT, offsetof(Row, name)},                                      \
            {"core_type", NULL, KP_COLUMN_TEXT, offsetof(Row, core_type)},                         \
            {NULL, heading, KP_COLUMN_TEXT, offsetof(Row, label)},                                 \
            {"guest", "GUEST", kind, SIDE(values, GUEST)},                                         \
            {"host", "HOST", kind, SIDE(values, HOST)},                                            \
            {"total", "TOTAL", kind, SIDE(values, BOTH)},                                          \
            {"off_vcpu", "OFF-VCPU", kind, offsetof(Row, off_vcpu)},                               \
            {"status", NULL, KP_COLUMN_TEXT, offsetof(Row, status)},                               \
            {"running_share", NULL, KP_COLUMN_SHARE, offsetof(Row, running_share)},                \
            {NULL, note_heading, KP_COLUMN_TEXT, offsetof(Row, note)},                             \
    }
/* Only CSV has the first two columns. The other formats give those values once for all rows. */
#define N_CSV_COLUMNS 2

static const KpColumn counter_columns[] =
    COLUMNS("event", "EVENT", "NOTE", KP_COLUMN_COUNT, counts, off_vcpu_count);
static const KpColumn metric_columns[] =
    COLUMNS("metric", "METRIC", NULL, KP_COLUMN_NUMBER, numbers, off_vcpu_number);

/* The two tables of a whole VM or of one vCPU. */
typedef struct {
    const KpStat *stat;
    const KpVmTotals *vm;
    const KpThreadTotals *vcpu; /* NULL for the whole VM. */
    const char *threads;
    GArray *counters;
    GArray *metrics;
    GStringChunk *strings;
} Sheet;

static Row new_row(Sheet *sheet, const char *name, const char *core_type)
{
    return (Row){
        .elapsed_ns = sheet->stat->elapsed_ns,
        .threads = sheet->threads,
        .name = name,
        .core_type = core_type,
        .label = *core_type
                     ? kp_strings_take(sheet->strings, g_strdup_printf("%s (%s)", name, core_type))
                     : name,
        .running_share = NAN,
        .off_vcpu_count = KP_UNKNOWN,
        .off_vcpu_number = NAN,
    };
}

static const KpCounter *counter_at(const Sheet *sheet, guint index)
{
    return sheet->stat->totals->counters->counters[index];
}

/* With `off_vcpu`, only the threads that are not vCPUs belong to a whole VM's sheet. */
static bool holds(const Sheet *sheet, const KpThreadTotals *thread, bool off_vcpu)
{
    if (sheet->vcpu)
        return thread == sheet->vcpu && !off_vcpu;
    return !off_vcpu || thread->record->role != KP_ROLE__VCPU;
}

static KpCount count_of(const Sheet *sheet, guint index, bool off_vcpu)
{
    KpCount count = {0};

    for (guint i = 0; i < (sheet->vcpu ? 1 : sheet->vm->threads->len); i++) {
        const KpThreadTotals *thread = sheet->vcpu ?: sheet->vm->threads->pdata[i];

        if (holds(sheet, thread, off_vcpu))
            kp_thread_add_count(thread, index, &count);
    }
    return count;
}

/* Threads that are not vCPUs run only host code. */
static uint64_t off_vcpu_value(const Sheet *sheet, guint index)
{
    KpCount count = count_of(sheet, index, true);

    return kp_count_value(&count, count.sides[KP_SIDE_HOST].opened ? KP_SIDE_HOST : KP_SIDE_BOTH);
}

static void set_status(Sheet *sheet, Row *row, const KpCounter *counter, const KpCount *count)
{
    bool opened = false;
    bool missed = false;
    bool partial = false;

    for (KpSide side = 0; side < KP_N_SIDES; side++) {
        const KpSideCount *side_count = &count->sides[side];

        opened |= side_count->opened;
        partial |= side_count->partial;
        missed |= side_count->opened && kp_count_value(count, side) == KP_UNKNOWN;
        row->running_share =
            fmin(row->running_share, kp_share(side_count->running_ns, side_count->enabled_ns));
    }
    if (!opened || missed) {
        bool lacking = !opened && *counter->problem;

        row->status = lacking ? "not_supported" : "not_counted";
        row->note = lacking ? "not supported" : "not counted";
    } else if (row->running_share < 1) {
        row->status = partial ? "partial" : "scaled";
        row->note = kp_strings_take(sheet->strings,
                                    g_strdup_printf(partial ? "ran %.1f%% of the time; not scaled"
                                                            : "scaled from %.1f%% of the time",
                                                    floor(1000 * row->running_share) / 10));
    } else {
        row->status = "counted";
        row->note = count->sides[KP_SIDE_BOTH].opened ? "both sides together" : " ";
    }
}

static void add_counter(Sheet *sheet, guint index)
{
    const KpCounter *counter = counter_at(sheet, index);
    KpCount count = count_of(sheet, index, false);
    Row row = new_row(sheet, counter->name, counter->core_type);

    for (KpSide side = 0; side < KP_N_SIDES; side++)
        row.counts[side] = kp_count_value(&count, side);
    row.off_vcpu_count = off_vcpu_value(sheet, index);
    set_status(sheet, &row, counter, &count);
    g_array_append_val(sheet->counters, row);
}

static void add_cpu_time(Sheet *sheet)
{
    const KpRunRecord *run = sheet->stat->totals->run;
    KpSide only = kp_side_only(run->guest_only, run->host_only);
    KpBudget vcpus = {0};
    uint64_t others_ns = 0;
    Row row = new_row(sheet, "cpu_time_s", "");

    KP_EACH_POINTER (KpThreadTotals, thread, sheet->vm->threads) {
        if (holds(sheet, thread, true))
            others_ns += kp_budget_run_ns(&thread->sum.budget);
        else if (holds(sheet, thread, false))
            kp_budget_add(&vcpus, &thread->sum.budget);
    }

    uint64_t times_ns[KP_N_SIDES] = {kp_budget_run_ns(&vcpus) + others_ns,
                                     kp_budget_part_ns(&vcpus, KP_PART_GUEST),
                                     kp_sum(kp_budget_host_ns(&vcpus), others_ns)};
    row.label = "CPU seconds";
    for (KpSide side = 0; side < KP_N_SIDES; side++)
        row.numbers[side] =
            only == KP_SIDE_BOTH || side == only ? kp_share(times_ns[side], KP_NS_PER_S) : NAN;
    if (!sheet->vcpu && only != KP_SIDE_GUEST)
        row.off_vcpu_number = kp_share(others_ns, KP_NS_PER_S);
    g_array_append_val(sheet->metrics, row);
}

static bool is_hardware(const KpCounter *counter, uint64_t config)
{
    return counter->is_generic && counter->generic == config;
}

static bool count_alike(const KpCounter *a, const KpCounter *b)
{
    return g_str_equal(a->core_type, b->core_type) && g_str_equal(a->pmu, b->pmu) &&
           a->excluded == b->excluded;
}

typedef struct {
    const char *name;
    const char *label;
    uint64_t config;
} Ratio;

static double ratio_of(const Ratio *ratio, uint64_t instructions, uint64_t other)
{
    return ratio->config == PERF_COUNT_HW_CPU_CYCLES ? kp_share(instructions, other)
                                                     : 1000 * kp_share(other, instructions);
}

static void add_ratio(Sheet *sheet, const Ratio *ratio, guint instructions)
{
    const KpCounter *base = counter_at(sheet, instructions);
    KpCount base_count = count_of(sheet, instructions, false);
    const char *modifiers = strchrnul(base->name, ':');
    Row row =
        new_row(sheet, kp_strings_take(sheet->strings, g_strconcat(ratio->label, modifiers, NULL)),
                base->core_type);
    bool found = false;

    row.name = kp_strings_take(sheet->strings, g_strconcat(ratio->name, modifiers, NULL));
    row.numbers[KP_SIDE_BOTH] = row.numbers[KP_SIDE_GUEST] = row.numbers[KP_SIDE_HOST] = NAN;
    for (guint i = 0; i < sheet->stat->totals->counters->n_counters; i++) {
        if (!is_hardware(counter_at(sheet, i), ratio->config) ||
            !count_alike(base, counter_at(sheet, i)))
            continue;
        KpCount count = count_of(sheet, i, false);
        found = true;
        for (KpSide side = 0; side < KP_N_SIDES; side++)
            if (isnan(row.numbers[side]))
                row.numbers[side] = ratio_of(ratio, kp_count_value(&base_count, side),
                                             kp_count_value(&count, side));
        if (isnan(row.off_vcpu_number))
            row.off_vcpu_number =
                ratio_of(ratio, off_vcpu_value(sheet, instructions), off_vcpu_value(sheet, i));
    }
    if (found)
        g_array_append_val(sheet->metrics, row);
}

static void clear_sheet(void *data)
{
    Sheet *sheet = data;

    g_array_unref(sheet->counters);
    g_array_unref(sheet->metrics);
    g_string_chunk_free(sheet->strings);
}

static void add_sheet(GArray *sheets, Sheet sheet)
{
    static const Ratio ratios[] = {
        {"ipc", "IPC", PERF_COUNT_HW_CPU_CYCLES},
        {"cache_mpki", "cache MPKI", PERF_COUNT_HW_CACHE_MISSES},
        {"branch_mpki", "branch MPKI", PERF_COUNT_HW_BRANCH_MISSES},
    };

    sheet.counters = g_array_new(FALSE, FALSE, sizeof(Row));
    sheet.metrics = g_array_new(FALSE, FALSE, sizeof(Row));
    sheet.strings = g_string_chunk_new(256);
    sheet.threads = g_string_chunk_insert(sheet.strings, sheet.threads);
    add_cpu_time(&sheet);
    for (guint i = 0; i < sheet.stat->totals->counters->n_counters; i++) {
        if (*counter_at(&sheet, i)->core_type && !sheet.stat->per_core_type)
            continue;
        add_counter(&sheet, i);
        if (is_hardware(counter_at(&sheet, i), PERF_COUNT_HW_INSTRUCTIONS))
            for (size_t ratio = 0; ratio < G_N_ELEMENTS(ratios); ratio++)
                add_ratio(&sheet, &ratios[ratio], i);
    }
    g_array_append_val(sheets, sheet);
}

static int by_vcpu(const void *left, const void *right)
{
    const Sheet *a = left, *b = right;

    return a->vcpu && b->vcpu ? KP_COMPARE(a->vcpu->record->vcpu, b->vcpu->record->vcpu)
                              : !b->vcpu - !a->vcpu;
}

/* The whole VM, then each vCPU if that was asked for. */
static GArray *sheets_of(const KpStat *stat, const KpVmTotals *vm)
{
    GArray *sheets = kp_array_new(sizeof(Sheet), clear_sheet);

    add_sheet(sheets, (Sheet){stat, vm, NULL, "all"});
    KP_EACH_POINTER (KpThreadTotals, thread, vm->threads)
        if (stat->per_vcpu && thread->record->role == KP_ROLE__VCPU &&
            (thread->sum.counts || kp_budget_total_ns(&thread->sum.budget)))
            add_sheet(sheets, (Sheet){stat, vm, thread, KP_DECIMAL(thread->record->vcpu)});
    g_array_sort(sheets, by_vcpu);
    return sheets;
}

static KpTable without_csv_columns(KpTable table)
{
    table.columns += N_CSV_COLUMNS;
    table.n_columns -= N_CSV_COLUMNS;
    return table;
}

void kp_stat_write_text(const KpStat *stat, FILE *out)
{
    g_autofree char *duration = kp_ns_text(stat->totals->sum.duration_ns);
    g_autofree char *elapsed = kp_ns_text(stat->elapsed_ns);

    KP_EACH_POINTER (const KpVmTotals, vm, stat->vms) {
        g_autoptr(GArray) sheets = sheets_of(stat, vm);
        g_autofree char *name = kp_printable(vm->name);
        g_autofree char *observed = kp_ns_text(vm->sum.duration_ns);

        for (guint j = 0; j < sheets->len; j++) {
            const Sheet *sheet = &g_array_index(sheets, Sheet, j);

            fprintf(out, "%s%s%s: ", name, j ? ", vCPU " : "", j ? sheet->threads : "");
            if (kp_vm_was_missed(stat->totals, vm))
                fprintf(out, "observed for %s of ", observed);
            fputs(duration, out);
            if (stat->elapsed_ns != stat->totals->sum.duration_ns)
                fprintf(out, ", up to %s", elapsed);
            fputc('\n', out);
            kp_table_write_text(KP_TABLE(counter_columns, sheet->counters), 0, "  ", out);
            fputc('\n', out);
            kp_table_write_text(KP_TABLE(metric_columns, sheet->metrics), 0, "  ", out);
            fputc('\n', out);
        }
    }
}

static void add_tables(json_object *object, const Sheet *sheet)
{
    kp_json_put(object, "counters",
                kp_table_json(without_csv_columns(KP_TABLE(counter_columns, sheet->counters)), 0));
    kp_json_put(object, "metrics",
                kp_table_json(without_csv_columns(KP_TABLE(metric_columns, sheet->metrics)), 0));
}

static json_object *vm_json(const KpStat *stat, const KpVmTotals *vm)
{
    g_autoptr(GArray) sheets = sheets_of(stat, vm);
    json_object *object = kp_json_vm(vm->record);

    kp_json_put(object, "observed_s", kp_json_seconds(vm->sum.duration_ns));
    add_tables(object, &g_array_index(sheets, Sheet, 0));
    if (!stat->per_vcpu)
        return object;

    json_object *vcpus = json_object_new_array();
    for (guint i = 1; i < sheets->len; i++) {
        const Sheet *sheet = &g_array_index(sheets, Sheet, i);
        json_object *vcpu = json_object_new_object();

        kp_json_put(vcpu, "id", kp_json_count(sheet->vcpu->record->vcpu));
        add_tables(vcpu, sheet);
        json_object_array_add(vcpus, vcpu);
    }
    kp_json_put(object, "vcpus", vcpus);
    return object;
}

void kp_stat_write_json(const KpStat *stat, FILE *out)
{
    json_object *document = kp_json_document();

    kp_json_put(document, "elapsed_s", kp_json_seconds(stat->elapsed_ns));
    kp_json_put(document, "duration_s", kp_json_seconds(stat->totals->sum.duration_ns));
    kp_json_put_run_notes(document, stat->notes);

    KpJsonVms vms = kp_json_begin_vms(document, out);
    for (guint i = 0; i < stat->vms->len; i++)
        kp_json_add_vm(&vms, vm_json(stat, stat->vms->pdata[i]));
    kp_json_end_vms(&vms);
}

void kp_stat_write_csv(const KpStat *stat, bool with_heading, FILE *out)
{
    if (with_heading)
        kp_table_write_csv_heading((KpTable){counter_columns, G_N_ELEMENTS(counter_columns)}, true,
                                   out);
    KP_EACH_POINTER (const KpVmTotals, vm, stat->vms) {
        g_autoptr(GArray) sheets = sheets_of(stat, vm);

        KP_EACH (const Sheet, sheet, sheets) {
            kp_table_write_csv_rows(KP_TABLE(counter_columns, sheet->counters), 0, vm->name, out);
            kp_table_write_csv_rows(KP_TABLE(metric_columns, sheet->metrics), 0, vm->name, out);
        }
    }
}
