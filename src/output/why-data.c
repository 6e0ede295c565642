#include <math.h>

#include "base/units.h"
#include "src/diagnose/unchecked.h"
#include "src/output/report.h"
#include "src/output/why.h"

#define ROW(field) offsetof(KpWhyRow, field)
#define PART(name, part)                                                                           \
    {                                                                                              \
        name, NULL, KP_COLUMN_SHARE, ROW(parts[part])                                              \
    }

static const KpColumn csv_columns[] = {
    {"time", NULL, KP_COLUMN_TEXT, ROW(time)},
    {"verdict", NULL, KP_COLUMN_TEXT, ROW(verdict)},
    {"culprit", NULL, KP_COLUMN_TEXT, ROW(culprit)},
    {"role", NULL, KP_COLUMN_TEXT, ROW(role)},
    {"vcpu", NULL, KP_COLUMN_COUNT, ROW(vcpu)},
    {"tid", NULL, KP_COLUMN_COUNT, ROW(tid)},
    {"cpus", NULL, KP_COLUMN_TEXT, ROW(cpus)},
    PART("guest", KP_PART_GUEST),
    PART("exits", KP_PART_EXITS),
    PART("vmm", KP_PART_VMM),
    PART("halt_polling", KP_PART_HALT_POLLING),
    PART("waiting", KP_PART_WAITING),
    PART("throttled", KP_PART_THROTTLED),
    PART("blocked", KP_PART_BLOCKED),
    PART("idle", KP_PART_IDLE),
    {"waits", NULL, KP_COLUMN_COUNT, ROW(n_waits)},
    {"wait_median_s", NULL, KP_COLUMN_NS, ROW(median_ns)},
    {"wait_p99_s", NULL, KP_COLUMN_NS, ROW(p99_ns)},
    {"wait_worst_s", NULL, KP_COLUMN_NS, ROW(worst_ns)},
    {"waited_for", NULL, KP_COLUMN_TEXT, ROW(holder)},
    {"waited_for_share", NULL, KP_COLUMN_SHARE, ROW(holder_share)},
    PART("undivided", KP_PART_UNDIVIDED),
    {"cause", NULL, KP_COLUMN_TEXT, ROW(cause)},
    {"side", NULL, KP_COLUMN_TEXT, ROW(side)},
    {"other_causes", NULL, KP_COLUMN_TEXT, ROW(other_causes)},
    {"unchecked", NULL, KP_COLUMN_TEXT, ROW(unchecked)},
    {"unchecked_reasons", NULL, KP_COLUMN_TEXT, ROW(unchecked_reasons)},
};

static const KpColumn wait_columns[] = {
    {"count", NULL, KP_COLUMN_COUNT, ROW(n_waits)},
    {"median_s", NULL, KP_COLUMN_NS, ROW(median_ns)},
    {"p99_s", NULL, KP_COLUMN_NS, ROW(p99_ns)},
    {"worst_s", NULL, KP_COLUMN_NS, ROW(worst_ns)},
};

static const KpColumn exit_columns[] = {
    {"reason", NULL, KP_COLUMN_TEXT, offsetof(KpReasonTotal, reason)},
    {"count", NULL, KP_COLUMN_COUNT, offsetof(KpReasonTotal, count)},
    {"total_s", NULL, KP_COLUMN_NS, offsetof(KpReasonTotal, handling_ns)},
};

static const KpColumn advice_columns[] = {
    {"text", NULL, KP_COLUMN_TEXT, offsetof(KpAdvice, text)},
    {"command", NULL, KP_COLUMN_TEXT, offsetof(KpAdvice, command)},
    {"undo", NULL, KP_COLUMN_TEXT, offsetof(KpAdvice, undo)},
    {"fill_in", NULL, KP_COLUMN_TEXT, offsetof(KpAdvice, fill_in)},
};

static const KpColumn unchecked_columns[] = {
    {"resource", NULL, KP_COLUMN_TEXT, offsetof(KpUnchecked, resource)},
    {"reason", NULL, KP_COLUMN_TEXT, offsetof(KpUnchecked, reason)},
};

static const KpColumn other_columns[] = {
    {"verdict", NULL, KP_COLUMN_TEXT, offsetof(KpOtherCause, verdict)},
    {"cause", NULL, KP_COLUMN_TEXT, offsetof(KpOtherCause, name)},
    {"side", NULL, KP_COLUMN_TEXT, offsetof(KpOtherCause, side)},
    {"loss", NULL, KP_COLUMN_SHARE, offsetof(KpOtherCause, loss)},
    {"sentence", NULL, KP_COLUMN_TEXT, offsetof(KpOtherCause, sentence)},
};

static const KpColumn memory_columns[] = {
    {"configured_bytes", NULL, KP_COLUMN_COUNT, offsetof(KpVmMemory, configured_bytes)},
    {"resident_bytes", NULL, KP_COLUMN_COUNT, offsetof(KpVmMemory, resident_bytes)},
    {"swapped_bytes", NULL, KP_COLUMN_COUNT, offsetof(KpVmMemory, swapped_bytes)},
    {"ballooned_bytes", NULL, KP_COLUMN_COUNT, offsetof(KpVmMemory, ballooned_bytes)},
    {"huge_page_bytes", NULL, KP_COLUMN_COUNT, offsetof(KpVmMemory, huge_bytes)},
    {"merged_bytes", NULL, KP_COLUMN_COUNT, offsetof(KpVmMemory, merged_bytes)},
};

static const KpColumn function_columns[] = {
    {"symbol", NULL, KP_COLUMN_TEXT, offsetof(KpRow, key.symbol)},
    {"module", NULL, KP_COLUMN_TEXT, offsetof(KpRow, key.module)},
    {"mode", NULL, KP_COLUMN_TEXT, offsetof(KpRow, key.mode)},
    {"samples", NULL, KP_COLUMN_COUNT, offsetof(KpRow, samples)},
    {"share", NULL, KP_COLUMN_SHARE, offsetof(KpRow, share)},
};

#define ONE_ROW(columns, row) ((KpTable){columns, G_N_ELEMENTS(columns), row, 1, sizeof(*(row))})

KpWhyRow kp_why_row(const KpDiagnosis *vm, const KpThreadDiagnosis *thread)
{
    const KpThreadRecord *record = thread ? thread->record : NULL;
    const KpWaits *waits = thread ? &thread->totals->sum.waits : &vm->waits;
    const GArray *holders = thread ? thread->waited_for : vm->waited_for;
    const KpHolder *holder = holders->len ? &g_array_index(holders, KpHolder, 0) : NULL;
    bool has_waits = waits->worst_ns || kp_waits_count(waits);
    KpWhyRow row = {
        .verdict = vm->cause->verdict,
        .cause = vm->cause_name,
        .side = vm->side,
        .culprit = vm->culprit ? vm->culprit->name : NULL,
        .role = record ? kp_role_name(record->role) : NULL,
        .thread = record ? record->comm : NULL,
        .vcpu = record && record->role == KP_ROLE__VCPU ? record->vcpu : KP_UNKNOWN,
        .tid = record ? (uint64_t)record->tid : KP_UNKNOWN,
        .cpus = thread && thread->placement ? thread->placement->cpus : NULL,
        .n_waits = has_waits ? kp_waits_count(waits) : KP_UNKNOWN,
        .median_ns = kp_waits_percentile_ns(waits, 0.5),
        .p99_ns = kp_waits_percentile_ns(waits, 0.99),
        .worst_ns = has_waits ? waits->worst_ns : KP_UNKNOWN,
        .holder = holder ? holder->name : NULL,
        .holder_share = holder ? holder->share : NAN,
    };

    for (KpPart part = 0; part < KP_N_PARTS; part++)
        row.parts[part] = kp_budget_share(thread ? &thread->budget : &vm->budget, part);
    return row;
}

static uint64_t end_ns_of(const KpHostDiagnosis *host)
{
    return host->duration_ns ? host->start_ns + host->duration_ns : host->totals->clock.to_ns;
}

uint64_t kp_why_end_unix_s(const KpHostDiagnosis *host)
{
    uint64_t unix_ns = (uint64_t)host->run->start_unix_ns + (end_ns_of(host) - host->run->start_ns);

    return host->run->start_unix_ns ? unix_ns / KP_NS_PER_S : KP_UNKNOWN;
}

char *kp_why_end_text(const KpHostDiagnosis *host, const char *format)
{
    return kp_run_time_text(host->run, end_ns_of(host), format);
}

static json_object *holder_json(const KpHolder *holder)
{
    json_object *object = json_object_new_object();

    kp_json_put(object, "name", kp_json_text(holder->name));
    kp_json_put(object, "kind", kp_json_text(holder->vm ? "vm" : "task"));
    kp_json_put(object, "share", kp_json_number(holder->share));
    kp_json_put(object, "time_s", kp_json_seconds(holder->ns));
    kp_json_put(object, "pid",
                json_object_new_int(holder->vm ? holder->vm->pid : holder->task->pid));
    if (holder->vm)
        kp_json_put(object, "uuid", kp_json_text(holder->vm->uuid));
    else
        kp_json_put(object, "cgroup", kp_json_text(holder->task->cgroup));
    if (holder->own_thread)
        kp_json_put(object, "thread", kp_json_text(holder->own_thread->comm));
    return object;
}

static json_object *holders_json(const GArray *holders, const KpHostDiagnosis *host, size_t limit)
{
    json_object *array = host->no_blame ? NULL : json_object_new_array();

    for (guint i = 0; array && i < holders->len && (!limit || i < limit); i++)
        json_object_array_add(array, holder_json(&g_array_index(holders, KpHolder, i)));
    return array;
}

/* With a NULL thread, the times of the VM. */
static void put_times(json_object *object, const KpDiagnosis *vm, const KpThreadDiagnosis *thread,
                      size_t limit)
{
    KpWhyRow row = kp_why_row(vm, thread);

    kp_json_put(object, "budget", kp_json_budget(thread ? &thread->budget : &vm->budget));
    kp_json_put(object, "waited_for",
                holders_json(thread ? thread->waited_for : vm->waited_for, vm->host, limit));
    kp_json_put(object, "waits", kp_table_row_json(ONE_ROW(wait_columns, &row), 0));
}

static json_object *threads_json(const KpDiagnosis *vm, bool vcpus, size_t limit)
{
    json_object *array = json_object_new_array();

    KP_EACH (const KpThreadDiagnosis, thread, vm->threads) {
        KpWhyRow row = kp_why_row(vm, thread);
        if (vcpus != (row.vcpu != KP_UNKNOWN))
            continue;

        json_object *object = json_object_new_object();
        if (vcpus) {
            kp_json_put(object, "id", kp_json_count(row.vcpu));
        } else {
            kp_json_put(object, "role", kp_json_text(row.role));
            kp_json_put(object, "comm", kp_json_text(row.thread));
        }
        kp_json_put(object, "tid", kp_json_count(row.tid));
        kp_json_put(object, "cpus", kp_json_text(row.cpus));
        put_times(object, vm, thread, limit);
        json_object_array_add(array, object);
    }
    return array;
}

static void put_window(json_object *object, const KpHostDiagnosis *host)
{
    g_autofree char *end = kp_why_end_text(host, KP_ISO_8601);

    kp_json_put(object, "time", kp_json_text(end));
    kp_json_put(object, "duration_s", kp_json_seconds(host->duration_ns));
    kp_json_put(object, "blame_unavailable", kp_json_text(host->no_blame));
    kp_json_add_estimates(object, host->totals);
}

static json_object *exits_json(const KpDiagnosis *vm, size_t limit)
{
    json_object *array = vm->n_exits == KP_UNKNOWN ? NULL : json_object_new_array();

    for (guint i = 0; i < vm->exits->len && (!limit || i < limit); i++) {
        const KpReasonTotal *reason = vm->exits->pdata[i];
        json_object *object = kp_table_row_json(ONE_ROW(exit_columns, reason), 0);

        kp_json_put(object, "device",
                    kp_json_text(kp_reason_device(vm->totals->sum.exits, reason)));
        json_object_array_add(array, object);
    }
    return array;
}

static void put_evidence(json_object *object, const KpDiagnosis *vm, size_t limit)
{
    json_object *evidence = json_object_new_array();

    for (guint i = 0; i < vm->evidence->len; i++)
        json_object_array_add(evidence, kp_json_text(vm->evidence->pdata[i]));
    kp_json_put(object, "evidence", evidence);
    kp_json_put(object, "advice", kp_table_json(KP_TABLE(advice_columns, vm->advice), 0));
    kp_json_put(object, "exits", exits_json(vm, limit));
    kp_json_put(object, "symbols",
                vm->functions ? kp_table_json(KP_TABLE(function_columns, vm->functions), limit)
                              : NULL);
    kp_json_put(object, "observed_s", kp_json_seconds(vm->duration_ns));
    kp_json_put(object, "io_pressure", kp_json_number(kp_share(vm->io_stall_ns, vm->duration_ns)));
    kp_json_put(object, "memory_pressure",
                kp_json_number(kp_share(vm->memory_stall_ns, vm->duration_ns)));
    kp_json_put(object, "read_bytes", kp_json_count(vm->read_bytes));
    kp_json_put(object, "written_bytes", kp_json_count(vm->written_bytes));
    kp_json_put(object, "received_bytes", kp_json_count(vm->received_bytes));
    kp_json_put(object, "sent_bytes", kp_json_count(vm->sent_bytes));
    kp_json_put(object, "interfaces", kp_why_interfaces_json(vm));
    kp_why_put_jobs(object, vm);
    kp_json_put(object, "memory",
                kp_table_row_json(ONE_ROW(memory_columns, &vm->totals->memory), 0));
    kp_json_put(object, "guest_ipc", kp_json_number(vm->instructions_per_cycle));
    kp_json_put(object, "guest_cache_mpki", kp_json_number(vm->misses_per_1000_instructions));
}

json_object *kp_why_unchecked_json(const KpDiagnosis *vm)
{
    g_autoptr(GArray) rows = kp_unchecked_rows(vm);

    return kp_table_json(KP_TABLE(unchecked_columns, rows), 0);
}

static json_object *put_vm(json_object *object, const KpDiagnosis *vm, size_t limit)
{
    kp_json_put(object, "vm", kp_json_text(vm->record->name));
    kp_json_put(object, "uuid", kp_json_text(vm->record->uuid));
    kp_json_put(object, "pid", json_object_new_int(vm->record->pid));
    kp_json_put(object, "display_name", kp_json_text(vm->record->display_name));
    kp_json_put(object, "project", kp_json_text(vm->record->project));
    kp_json_put(object, "verdict", kp_json_text(vm->cause->verdict));
    kp_json_put(object, "cause", kp_json_text(vm->cause_name));
    kp_json_put(object, "side", kp_json_text(vm->side));
    kp_json_put(object, "other_causes", kp_table_json(KP_TABLE(other_columns, vm->others), 0));
    kp_json_put(object, "unchecked", kp_why_unchecked_json(vm));
    kp_json_put(object, "sentence", kp_json_text(vm->sentence));
    kp_json_put(object, "loss",
                kp_json_number(vm->cause->condition == KP_UNJUDGED ? NAN : vm->loss));
    kp_json_put(object, "culprit", vm->culprit ? holder_json(vm->culprit) : NULL);
    kp_json_put(object, "worst_tid",
                vm->worst ? json_object_new_int(vm->worst->record->tid) : NULL);
    put_times(object, vm, NULL, limit);
    kp_json_put(object, "vcpus", threads_json(vm, true, limit));
    kp_json_put(object, "threads", threads_json(vm, false, limit));
    kp_json_put(object, "disks", kp_why_disks_json(vm));
    put_evidence(object, vm, limit);
    return object;
}

json_object *kp_why_json(const KpDiagnosis *vm, size_t limit)
{
    json_object *document = kp_json_document();

    put_window(document, vm->host);
    return put_vm(document, vm, limit);
}

void kp_why_write_ranking_json(const GPtrArray *vms, const KpHostDiagnosis *host,
                               const KpNotes *notes, size_t limit, FILE *out)
{
    g_autoptr(GArray) culprits = kp_host_culprits(host);
    json_object *document = kp_json_document();

    put_window(document, host);
    kp_json_put_run_notes(document, notes);
    kp_json_put(document, "culprits", holders_json(culprits, host, limit));

    KpJsonVms list = kp_json_begin_vms(document, out);
    KP_EACH_POINTER (const KpDiagnosis, vm, vms)
        kp_json_add_vm(&list, put_vm(json_object_new_object(), vm, limit));
    kp_json_end_vms(&list);
}

void kp_why_write_csv_heading(FILE *out)
{
    kp_table_write_csv_heading(ONE_ROW(csv_columns, (KpWhyRow *)NULL), true, out);
}

void kp_why_write_csv(const KpDiagnosis *vm, bool with_threads, FILE *out)
{
    g_autofree char *end = kp_why_end_text(vm->host, KP_ISO_8601);
    g_autoptr(GString) others = g_string_new(NULL);
    g_autoptr(GString) reasons = g_string_new(NULL);
    g_autoptr(GArray) rows = kp_unchecked_rows(vm);

    KP_EACH (const KpOtherCause, other, vm->others)
        g_string_append_printf(others, "%s%s", others->len ? " " : "", other->name);
    KP_EACH (const KpUnchecked, unchecked, rows)
        g_string_append_printf(reasons, "%s%s", reasons->len ? "; " : "", unchecked->reason);
    for (guint i = 0; i <= (with_threads ? vm->threads->len : 0); i++) {
        KpWhyRow row =
            kp_why_row(vm, i ? &g_array_index(vm->threads, KpThreadDiagnosis, i - 1) : NULL);

        row.time = end;
        row.other_causes = others->str;
        row.unchecked = kp_say_unchecked(vm, " ");
        row.unchecked_reasons = i ? NULL : reasons->str;
        kp_table_write_csv_rows(ONE_ROW(csv_columns, &row), 0, vm->totals->name, out);
    }
}
