#include "src/output/report.h"
#include "src/profile/complete-stacks.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "base/vm-state.h"

#define KEY(member) offsetof(KpRow, key.member)

/* A column shows if the query has any of its keys. One without keys always shows. */
static const struct {
    KpSortKeys keys;
    KpColumn column;
} row_columns[] = {
    {0, {NULL, "SHARE", KP_COLUMN_SHARE, offsetof(KpRow, share)}},
    {0, {NULL, "SAMPLES", KP_COLUMN_COUNT, offsetof(KpRow, samples)}},
    {KP_SORT_VCPU, {"role", "THREAD", KP_COLUMN_TEXT, KEY(role)}},
    {KP_SORT_VCPU, {"vcpu", "VCPU", KP_COLUMN_COUNT, KEY(vcpu)}},
    {KP_SORT_VCPU, {"tid", "TID", KP_COLUMN_COUNT, KEY(tid)}},
    {KP_SORT_TASK, {"comm", "TASK", KP_COLUMN_TEXT, KEY(comm)}},
    {KP_SORT_TASK, {"pid", "PID", KP_COLUMN_COUNT, KEY(guest_pid)}},
    {KP_SORT_SYMBOL, {"symbol", NULL, KP_COLUMN_TEXT, KEY(symbol)}},
    {KP_SORT_MODE, {NULL, "MODE", KP_COLUMN_TEXT, KEY(mode)}},
    {KP_SORT_MODULE, {"module", "MODULE", KP_COLUMN_TEXT, KEY(module)}},
    {KP_SORT_MODE, {"mode", NULL, KP_COLUMN_TEXT, KEY(mode)}},
    {KP_SORT_SYMBOL, {NULL, "SYMBOL", KP_COLUMN_TEXT, KEY(symbol)}},
    {KP_SORT_OFFSET, {"offset", "OFFSET", KP_COLUMN_TEXT, KEY(offset)}},
    {KP_SORT_SRCLINE, {"srcline", "LINE", KP_COLUMN_TEXT, KEY(srcline)}},
    {KP_SORT_SRCLINE, {"inlined", "INLINED", KP_COLUMN_TEXT, KEY(inlined)}},
    {0, {"samples", NULL, KP_COLUMN_COUNT, offsetof(KpRow, samples)}},
    {0, {"share", NULL, KP_COLUMN_SHARE, offsetof(KpRow, share)}},
    {0, {"period", NULL, KP_COLUMN_COUNT, offsetof(KpRow, weight)}},
};

/* The table lasts to the end of the caller's block. */
#define ROW_TABLE(rows, query)                                                                     \
    row_table(rows, (query)->keys, (KpColumn[G_N_ELEMENTS(row_columns)]){0})

static KpTable row_table(const GArray *rows, KpSortKeys keys, KpColumn *columns)
{
    KpTable table = {columns, 0, rows->data, rows->len, sizeof(KpRow)};

    for (size_t i = 0; i < G_N_ELEMENTS(row_columns); i++)
        if (!row_columns[i].keys || row_columns[i].keys & keys)
            columns[table.n_columns++] = row_columns[i].column;
    return table;
}

static const KpRowQuery task_query = {KP_SORT_TASK, .guest_only = true};

uint64_t kp_total_samples(const KpVmProfile *vm)
{
    uint64_t total = 0;

    for (KpMode mode = 0; mode < KP_N_MODES; mode++)
        total += vm->samples[mode];
    return total;
}

static void write_run(const KpNamedProfile *named, FILE *out)
{
    g_autofree char *event = kp_printable(named->event ? named->event : "an unknown event");
    g_autofree char *duration = kp_ns_text(named->duration_ns);
    uint64_t n_samples = 0;

    KP_EACH (const KpVmProfile, vm, named->vms)
        n_samples += kp_total_samples(vm);
    fprintf(out, "%s of %s", kp_counted(n_samples, "sample"), event);
    if (named->duration_ns != KP_UNKNOWN)
        fprintf(out, " in %s", duration);
    if (named->lost_samples != KP_UNKNOWN || named->totals->sum.lost_samples)
        fprintf(out, ", %" PRIu64 " lost", named->totals->sum.lost_samples);
    if (named->lost_samples == KP_UNKNOWN)
        fputs(", an unknown number lost to damage", out);
    if (named->totals->sum.throttles)
        fprintf(out, ", throttled %s by the kernel",
                kp_counted(named->totals->sum.throttles, "time"));
    fputc('\n', out);
}

typedef struct {
    const char *label;
    double on_cpu;
    double host;
    double parts[KP_N_PARTS];
} TimeLine;

static TimeLine time_line(const KpTimeRow *row, GStringChunk *labels)
{
    bool is_vcpu = row->role == kp_role_name(KP_ROLE__VCPU);
    uint64_t whole_ns = kp_budget_total_ns(&row->budget) / (is_vcpu ? 1 : row->threads);
    TimeLine line = {is_vcpu ? "all vCPUs" : row->role,
                     kp_share(kp_budget_run_ns(&row->budget), whole_ns),
                     kp_share(kp_budget_host_ns(&row->budget), whole_ns)};

    if (row->tid != KP_UNKNOWN)
        line.label = kp_strings_take(labels, row->vcpu == KP_UNKNOWN
                                                 ? g_strdup_printf("thread %" PRIu64, row->tid)
                                                 : g_strdup_printf("vCPU %" PRIu64, row->vcpu));
    for (KpPart part = 0; part < KP_N_PARTS; part++)
        line.parts[part] = kp_share(kp_budget_part_ns(&row->budget, part), whole_ns);
    if (!is_vcpu)
        line.parts[KP_PART_GUEST] = line.parts[KP_PART_BLOCKED] = line.parts[KP_PART_IDLE] = NAN;
    return line;
}

/* 100% is one thread's whole time, so "all vCPUs" is their mean and other threads add up. */
static void write_times(const KpNamedProfile *named, const KpVmProfile *vm, FILE *out)
{
    KpColumn columns[] = {
        {NULL, "TIME", KP_COLUMN_TEXT, offsetof(TimeLine, label)},
        {NULL, "ON CPU", KP_COLUMN_SHARE, offsetof(TimeLine, on_cpu)},
        {NULL, "GUEST", KP_COLUMN_SHARE, offsetof(TimeLine, parts[KP_PART_GUEST])},
        {NULL, "HOST", KP_COLUMN_SHARE, offsetof(TimeLine, host)},
        {NULL, "WAITING", KP_COLUMN_SHARE, offsetof(TimeLine, parts[KP_PART_WAITING])},
        {NULL, "THROTTLED", KP_COLUMN_SHARE, offsetof(TimeLine, parts[KP_PART_THROTTLED])},
        {NULL, "BLOCKED", KP_COLUMN_SHARE, offsetof(TimeLine, parts[KP_PART_BLOCKED])},
        {NULL, "IDLE", KP_COLUMN_SHARE, offsetof(TimeLine, parts[KP_PART_IDLE])},
    };
    g_autoptr(GArray) lines = g_array_new(FALSE, FALSE, sizeof(TimeLine));
    g_autoptr(GStringChunk) labels = g_string_chunk_new(256);
    g_autoptr(GArray) rows = kp_time_rows(named, vm);
    const KpTimeRow *all_vcpus = &g_array_index(rows, KpTimeRow, 0);
    bool has_undivided = all_vcpus->budget.ns[KP_PART_UNDIVIDED] > 0;

    if (!all_vcpus->threads)
        return;
    if (!has_undivided)
        columns[1].heading = NULL;
    KP_EACH (const KpTimeRow, row, rows)
        if (row != all_vcpus || row->threads > 1)
            KP_APPEND(lines, time_line(row, labels));
    kp_table_write_text(KP_TABLE(columns, lines), 0, "  ", out);
    if (has_undivided)
        fputs("  " KP_UNDIVIDED_CAUSE "\n  " KP_UNDIVIDED_FIX "\n", out);
    fputc('\n', out);
}

static void write_modes(const KpNamedProfile *named, const KpVmProfile *vm, FILE *out)
{
    static const char *const labels[] = {"guest kernel", "guest user", "host kernel", "host user"};
    const KpRunRecord *run = named->record_index->run;

    fprintf(out, "  %s", kp_counted(kp_total_samples(vm), "sample"));
    for (KpMode mode = 0; mode < KP_MODE_UNKNOWN && vm->weight && !vm->samples[KP_MODE_UNKNOWN];
         mode++) {
        bool is_left_out = mode >= KP_MODE_HOST_KERNEL ? run->guest_only : run->host_only;

        fprintf(out, "%s %s", mode ? "," : ":", labels[mode]);
        if (is_left_out)
            fputs(" -", out);
        else
            fprintf(out, " %.1f%%", 100 * kp_share(vm->weights[mode], vm->weight));
    }
    fputs(vm->samples[KP_MODE_UNKNOWN] ? ", not told apart by side\n" : "\n", out);
    for (KpMode mode = KP_MODE_GUEST_KERNEL; mode <= KP_MODE_GUEST_USER; mode++) {
        double complete = kp_complete_share(named, vm, mode);

        if (!isnan(complete))
            fprintf(out, "  %.1f%% of the guest %s stacks are complete\n", 100 * complete,
                    mode == KP_MODE_GUEST_USER ? "programs'" : "kernel's");
    }
}

static void write_vm_heading(const KpNamedProfile *named, const KpVmProfile *vm, FILE *out)
{
    const KpVmRecord *record = vm->record;
    const char *details[] = {record->display_name, record->project,
                             kp_vm_state_is_running(record->state) ? "" : record->state};
    g_autoptr(GString) title = g_string_new(record->name);

    g_string_append_printf(title, " (pid %d", record->pid);
    for (size_t i = 0; i < G_N_ELEMENTS(details); i++)
        if (*details[i])
            g_string_append_printf(title, ", %s", details[i]);
    fprintf(out, "\n%s)", kp_shown(title->str));
    if (vm->is_partial)
        fprintf(out, ": times for %s, samples for %s", kp_temporary(kp_ns_text(vm->observed_ns)),
                kp_temporary(kp_ns_text(vm->sampled_ns)));
    fputc('\n', out);
    write_times(named, vm, out);
    write_modes(named, vm, out);
}

static void write_rows(const KpNamedProfile *named, const KpVmProfile *vm, const KpRowQuery *query,
                       size_t limit, FILE *out)
{
    g_autoptr(GArray) rows = kp_rows(named, vm, query);
    KpTable table = ROW_TABLE(rows, query);

    if (!table.n_rows || !query->keys)
        return;
    fputc('\n', out);
    kp_table_write_text(table, limit, "  ", out);
    if (limit && table.n_rows > limit)
        fprintf(out, "  and %zu more; --limit 0 shows all\n", table.n_rows - limit);
}

void kp_report_write_text(const KpNamedProfile *named, const KpRowQuery *query, FILE *out)
{
    bool with_tasks = named->record_index->run->has_tasks && query->keys == KP_SORT_DEFAULT;

    write_run(named, out);
    KP_EACH (const KpVmProfile, vm, named->vms) {
        write_vm_heading(named, vm, out);
        if (with_tasks)
            write_rows(named, vm, &task_query, query->limit, out);
        write_rows(named, vm, query, query->limit, out);
    }
}

json_object *kp_json_budget(const KpBudget *budget)
{
    json_object *shares = json_object_new_object();

    for (KpPart part = 0; part < KP_N_PARTS; part++)
        kp_json_put(shares, kp_part_name(part), kp_json_number(kp_budget_share(budget, part)));
    return shares;
}

void kp_json_add_estimates(json_object *object, const KpTotals *totals)
{
    kp_json_put(object, "exits_estimated", json_object_new_boolean(totals->sum.exits.estimated));
    kp_json_put(object, "blame_estimated", json_object_new_boolean(totals->sum.blame_estimated));
}

void kp_json_add_budget(json_object *object, const KpBudget *budget)
{
    const struct {
        const char *key;
        uint64_t ns;
    } sums[] = {
        {"guest", kp_budget_part_ns(budget, KP_PART_GUEST)},
        {"host", kp_budget_host_ns(budget)},
        {"waiting", kp_budget_stalled_ns(budget)},
        {"idle", kp_budget_part_ns(budget, KP_PART_IDLE)},

    };
    json_object *times = json_object_new_object();

    for (size_t i = 0; i < G_N_ELEMENTS(sums); i++)
        kp_json_put(times, sums[i].key,
                    kp_json_seconds(kp_budget_total_ns(budget) ? sums[i].ns : KP_UNKNOWN));
    kp_json_put(object, "time_s", times);
    kp_json_put(
        object, "on_cpu_s",
        kp_json_seconds(kp_budget_total_ns(budget) ? kp_budget_run_ns(budget) : KP_UNKNOWN));
    kp_json_put(object, "budget", kp_json_budget(budget));
}

static void add_times_json(json_object *object, const KpNamedProfile *named, const KpVmProfile *vm)
{
    static const KpColumn vcpu_columns[] = {
        {"id", NULL, KP_COLUMN_COUNT, offsetof(KpTimeRow, vcpu)},
        {"tid", NULL, KP_COLUMN_COUNT, offsetof(KpTimeRow, tid)},
    };
    static const KpColumn role_columns[] = {
        {"role", NULL, KP_COLUMN_TEXT, offsetof(KpTimeRow, role)},
        {"threads", NULL, KP_COLUMN_COUNT, offsetof(KpTimeRow, threads)},
    };
    g_autoptr(GArray) rows = kp_time_rows(named, vm);
    json_object *vcpus = json_object_new_array(), *others = json_object_new_array();

    for (guint i = 1; i < rows->len; i++) {
        const KpTimeRow *row = &g_array_index(rows, KpTimeRow, i);
        bool is_vcpu = row->tid != KP_UNKNOWN;
        json_object *entry = kp_table_row_json(
            is_vcpu ? KP_TABLE(vcpu_columns, rows) : KP_TABLE(role_columns, rows), i);

        kp_json_add_budget(entry, &row->budget);
        json_object_array_add(is_vcpu ? vcpus : others, entry);
    }
    kp_json_add_budget(object, &g_array_index(rows, KpTimeRow, 0).budget);
    kp_json_put(object, "vcpus", vcpus);
    kp_json_put(object, "other_threads", others);
}

static void add_modes_json(json_object *object, const KpVmProfile *vm)
{
    json_object *samples = json_object_new_object();
    json_object *shares = json_object_new_object();
    bool known = !vm->samples[KP_MODE_UNKNOWN];

    for (KpMode mode = 0; mode < KP_MODE_UNKNOWN; mode++) {
        kp_json_put(samples, kp_mode_name(mode),
                    kp_json_count(known ? vm->samples[mode] : KP_UNKNOWN));
        kp_json_put(shares, kp_mode_name(mode),
                    kp_json_number(known ? kp_share(vm->weights[mode], vm->weight) : NAN));
    }
    kp_json_put(object, "total_samples", kp_json_count(kp_total_samples(vm)));
    kp_json_put(object, "samples", samples);
    kp_json_put(object, "shares", shares);
}

static json_object *rows_json(const KpNamedProfile *named, const KpVmProfile *vm,
                              const KpRowQuery *query, size_t limit)
{
    g_autoptr(GArray) rows = kp_rows(named, vm, query);

    return kp_table_json(ROW_TABLE(rows, query), limit);
}

static json_object *notes_json(const KpNotes *notes)
{
    json_object *array = json_object_new_array();

    for (unsigned i = 0; i < notes->count; i++)
        json_object_array_add(array, kp_json_text(notes->all[i]->text));
    return array;
}

static json_object *vm_json(const KpNamedProfile *named, const KpVmProfile *vm,
                            const KpRowQuery *query)
{
    json_object *object = kp_json_vm(vm->record);
    const KpVmRecord *record = vm->record;

    kp_json_put(object, "state", kp_json_text(record->state));
    kp_json_put(object, "display_name", kp_json_text(record->display_name));
    kp_json_put(object, "project", kp_json_text(record->project));
    kp_json_put(object, "observed_s", kp_json_seconds(vm->observed_ns));
    kp_json_put(object, "sampled_s", kp_json_seconds(vm->sampled_ns));
    add_times_json(object, named, vm);
    add_modes_json(object, vm);
    kp_json_put(object, "complete_stacks",
                kp_json_number(kp_complete_share(named, vm, KP_MODE_GUEST_KERNEL)));
    kp_json_put(object, "complete_user_stacks",
                kp_json_number(kp_complete_share(named, vm, KP_MODE_GUEST_USER)));
    kp_json_put(object, "symbols", rows_json(named, vm, query, query->limit));
    if (named->record_index->run->has_tasks)
        kp_json_put(object, "tasks", rows_json(named, vm, &task_query, query->limit));
    kp_json_put(object, "notes", notes_json(vm->notes));
    return object;
}

static json_object *events_json(const KpNamedProfile *named)
{
    const KpRunRecord *run = named->record_index->run;
    json_object *array = json_object_new_array();

    for (size_t i = 0; i < MIN(run->n_events, G_N_ELEMENTS(named->event_samples)); i++) {
        json_object *event = json_object_new_object();

        kp_json_put(event, "event", kp_json_text(run->events[i]));
        kp_json_put(event, "samples", kp_json_count(named->event_samples[i]));
        json_object_array_add(array, event);
    }
    return array;
}

void kp_report_write_json(const KpNamedProfile *named, const KpRowQuery *query,
                          json_object *document, FILE *out)
{
    kp_json_put(document, "event", kp_json_text(named->event));
    kp_json_put(document, "events", events_json(named));
    kp_json_put(document, "duration_s", kp_json_seconds(named->duration_ns));
    kp_json_put(document, "lost_samples", kp_json_count(named->lost_samples));
    kp_json_put(document, "throttles", kp_json_count(named->totals->sum.throttles));
    kp_json_put_run_notes(document, named->notes);

    KpJsonVms vms = kp_json_begin_vms(document, out);
    KP_EACH (const KpVmProfile, vm, named->vms)
        kp_json_add_vm(&vms, vm_json(named, vm, query));
    kp_json_end_vms(&vms);
}

void kp_report_write_csv(const KpNamedProfile *named, const KpRowQuery *query, bool with_heading,
                         FILE *out)
{
    for (unsigned i = 0; i < named->vms->len; i++) {
        const KpVmProfile *vm = &g_array_index(named->vms, KpVmProfile, i);
        g_autoptr(GArray) rows = kp_rows(named, vm, query);
        KpTable table = ROW_TABLE(rows, query);

        if (i == 0 && with_heading)
            kp_table_write_csv_heading(table, true, out);
        kp_table_write_csv_rows(table, query->limit, kp_totals_name(named->totals, vm->record),
                                out);
    }
}

void kp_report_warn(const KpNamedProfile *named, KpNotes *shown)
{
    kp_warn_of_notes(named->notes, NULL, shown);
    KP_EACH (const KpVmProfile, vm, named->vms)
        kp_warn_of_notes(vm->notes, kp_totals_name(named->totals, vm->record), shown);
}
