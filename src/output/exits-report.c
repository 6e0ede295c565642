#include "src/output/exits-report.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "base/vm-state.h"

static const KpVmExitTotals *totals_of(const KpExitsReport *report, const KpVmRecord *vm)
{
    const KpVmTotals *totals = kp_totals_vm(report->totals, vm->vm);

    return totals ? totals->sum.exits : NULL;
}

static bool is_wanted(const KpExitsReport *report, const KpVmRecord *vm)
{
    return !report->domains ||
           kp_record_index_any_means(report->profile->record_index, report->domains, vm);
}

static int by_cost(const void *a, const void *b, void *report)
{
    KpReasonTotal first = kp_exits_sum(totals_of(report, *(void *const *)a));
    KpReasonTotal second = kp_exits_sum(totals_of(report, *(void *const *)b));

    return kp_reasons_by_cost(&(void *){&first}, &(void *){&second});
}

GPtrArray *kp_exits_report_vms(const KpExitsReport *report)
{
    GPtrArray *vms = g_ptr_array_new();

    KP_EACH_POINTER (const KpVmTotals, vm, report->totals->list)
        if (vm->sum.exits && is_wanted(report, vm->record))
            g_ptr_array_add(vms, vm->record);
    g_ptr_array_sort_with_data(vms, by_cost, (void *)report);
    return vms;
}

/* With a NULL `vm`, this table and the next have no rows. */
static KpExitsTable view_table(const KpExitsReport *report, KpExitsView view, const KpVmRecord *vm)
{
    return kp_exits_table(view, vm ? totals_of(report, vm) : NULL, report->resolver);
}

static KpExitsTable slow_table(const KpExitsReport *report, const KpVmRecord *vm)
{
    return kp_slow_exits_table(vm ? totals_of(report, vm)->slow : NULL,
                               report->profile->record_index->run, report->resolver);
}

static void write_heading(const KpVmRecord *vm, const char *name, const KpVmExitTotals *totals,
                          const KpExitsRecord *span, FILE *out)
{
    KpReasonTotal sum = kp_exits_sum(totals);
    g_autofree char *instance = kp_printable(vm->display_name);
    g_autofree char *state = kp_printable(vm->state);

    fputs(kp_shown(name), out);
    if (*instance)
        fprintf(out, " (%s)", instance);
    if (!kp_vm_state_is_running(state))
        fprintf(out, ", now %s", state);
    fprintf(out, ": %s in %s, %.0f a second", kp_counted(sum.count, "exit"),
            kp_temporary(kp_ns_text(totals->duration_ns)),
            totals->duration_ns ? kp_exits_rate(sum.count, totals) : 0);
    if (span->timed && sum.handling_ns != KP_UNKNOWN && totals->duration_ns)
        fprintf(out,
                "; handling took %s, %.1f%% of one CPU, besides leaving and entering the guest",
                kp_temporary(kp_ns_text(sum.handling_ns)),
                100 * kp_share(sum.handling_ns, totals->duration_ns));
    fputs(span->estimated ? " (reasons and times are estimates)\n" : "\n", out);
}

static void write_table(KpTable table, size_t limit, const char *if_empty, FILE *out)
{
    if (table.n_rows == 0)
        fputs(if_empty, out);
    else
        kp_table_write_text(table, limit, "  ", out);
    if (limit && table.n_rows > limit)
        fprintf(out, "  and %zu more (--limit 0 shows all)\n", table.n_rows - limit);
}

void kp_exits_report_write_text(const KpExitsReport *report, FILE *out)
{
    const char *no_targets = report->totals->sum.exits.has_targets
                                 ? "  none for an MSR, a port or MMIO\n"
                                 : "  unknown: the file has no targets; run kvmprof exits live\n";
    g_autoptr(GPtrArray) vms = kp_exits_report_vms(report);

    for (size_t i = 0; i < vms->len; i++) {
        g_auto(KpExitsTable) table = view_table(report, report->view, vms->pdata[i]);
        g_auto(KpExitsTable) slow = slow_table(report, vms->pdata[i]);

        fputs(i ? "\n" : "", out);
        write_heading(vms->pdata[i], kp_totals_name(report->totals, vms->pdata[i]),
                      totals_of(report, vms->pdata[i]), &report->totals->sum.exits, out);
        write_table(table.table, report->limit,
                    report->view == KP_EXITS_BY_TARGET ? no_targets : "", out);
        if (report->totals->options.slow_exit_ns) {
            fputs(slow.table.n_rows ? "\n" : "", out);
            write_table(slow.table, report->log_limit, "  no slow exit\n", out);
        }
    }
}

static json_object *vm_json(const KpExitsReport *report, const KpVmRecord *vm)
{
    const KpVmExitTotals *totals = totals_of(report, vm);
    json_object *object = kp_json_vm(vm);
    g_auto(KpExitsTable) reasons = view_table(report, KP_EXITS_BY_REASON, vm);

    kp_json_put(object, "state", kp_json_text(vm->state));
    kp_json_put(object, "duration_s", kp_json_seconds(totals->duration_ns));
    kp_json_put(object, "count", kp_json_count(totals->count));
    kp_json_put(object, reasons.key, kp_table_json(reasons.table, report->limit));
    if (report->view != KP_EXITS_BY_REASON) {
        g_auto(KpExitsTable) table = view_table(report, report->view, vm);

        kp_json_put(object, table.key, kp_table_json(table.table, report->limit));
    }
    if (report->totals->options.slow_exit_ns) {
        g_auto(KpExitsTable) slow = slow_table(report, vm);

        kp_json_put(object, slow.key, kp_table_json(slow.table, report->log_limit));
    }
    return object;
}

void kp_exits_report_write_json(const KpExitsReport *report, FILE *out)
{
    const KpExitsRecord *span = &report->totals->sum.exits;
    g_autoptr(GPtrArray) vms = kp_exits_report_vms(report);
    json_object *document = kp_json_document();

    kp_json_put(document, "duration_s", kp_json_seconds(span->end_ns - span->start_ns));
    kp_json_put(document, "timed", json_object_new_boolean(span->timed));
    kp_json_put(document, "estimated", json_object_new_boolean(span->estimated));
    if (report->totals->options.slow_exit_ns)
        kp_json_put(document, "lost_slow_exits", kp_json_count(span->lost_slow));
    kp_json_put_run_notes(document, report->profile->notes);

    KpJsonVms list = kp_json_begin_vms(document, out);
    for (size_t i = 0; i < vms->len; i++)
        kp_json_add_vm(&list, vm_json(report, vms->pdata[i]));
    kp_json_end_vms(&list);
}

static KpExitsTable csv_table(const KpExitsReport *report, const KpVmRecord *vm)
{
    return report->totals->options.slow_exit_ns ? slow_table(report, vm)
                                                : view_table(report, report->view, vm);
}

void kp_exits_report_write_csv(const KpExitsReport *report, bool with_heading, FILE *out)
{
    g_autoptr(GPtrArray) vms = kp_exits_report_vms(report);
    g_auto(KpExitsTable) columns = csv_table(report, NULL);

    if (with_heading)
        kp_table_write_csv_heading(columns.table, true, out);
    KP_EACH_POINTER (const KpVmRecord, vm, vms) {
        g_auto(KpExitsTable) table = csv_table(report, vm);

        kp_table_write_csv_rows(table.table, report->limit, kp_totals_name(report->totals, vm),
                                out);
    }
}
