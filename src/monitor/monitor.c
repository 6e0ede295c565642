#include "src/monitor/monitor.h"

#include <malloc.h>

#include "base/hash.h"
#include "base/notes.h"
#include "base/record-kinds.h"
#include "base/text.h"
#include "base/units.h"
#include "kvm/guest/memory-slots.h"
#include "src/monitor/capture.h"
#include "src/monitor/spool.h"
#include "src/monitor/trigger.h"

/* A capture may take this part of the budget, so that the directory holds several. */
#define CAPTURES_IN_BUDGET 4
#define MAX_LOGGED_PROBLEMS 100
/* These and vitals start lasting threads, which would keep the capabilities that the monitor then
 * drops. */
#define LATE_COLLECTORS (KP_COLLECT_DISKS | KP_COLLECT_JOBS)

struct KpMonitor {
    KpSink sink;
    KpMonitorOptions options;
    KpMonitorStatus status;
    KpLive *live;
    KpAccounts *accounts;
    KpHistory *history; /* NULL unless captures were asked for. */
    KpCapture *capture; /* NULL between captures. */
    uint64_t capture_end_ns;
    bool is_feeding_capture;
    GHashTable *logged;
};

static void log_once(KpMonitor *monitor, const char *problem)
{
    if (problem && *problem && g_hash_table_size(monitor->logged) < MAX_LOGGED_PROBLEMS &&
        g_hash_table_add(monitor->logged, g_strdup(problem)))
        monitor->options.log(problem);
}

static bool is_for_history(const KpRecord *record)
{
    return record->kind_case != KP_RECORD__KIND_RUN && record->kind_case != KP_RECORD__KIND_CLOCK &&
           !kp_record_is_for_samples(record);
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpMonitor *monitor = (KpMonitor *)sink;

    kp_sink_record(kp_capture_sink(monitor->capture), record);
    /* A capture has the VMs sent again, which would free records that the diagnoses point to. */
    if (monitor->is_feeding_capture)
        return;
    /* A capture reads its guest's counters, and those must not reach the metrics unasked. */
    if (record->kind_case == KP_RECORD__KIND_VITALS && !monitor->options.guest_vitals)
        return;
    kp_sink_record(&monitor->accounts->totals->sink, record);
    if (monitor->history && is_for_history(record))
        kp_sink_record(&monitor->history->sink, record);
}

static void take_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    kp_sink_samples(kp_capture_sink(((KpMonitor *)sink)->capture), samples, n_samples);
}

static void describe(void *live, KpSink *sink)
{
    kp_live_describe(live, sink);
}

static void log_problems(KpMonitor *monitor)
{
    const KpTotals *totals = monitor->accounts->totals;

    log_once(monitor, kp_vms_problem(monitor->live->vms));
    log_once(monitor, totals->settings->no_blame);
    for (KpLack lack = 0; lack < KP_N_LACKS; lack++)
        if (monitor->live->problems[lack])
            log_once(monitor, monitor->live->problems[lack]->message);
    for (size_t i = 0; i < totals->counters->n_counters; i++)
        log_once(monitor, totals->counters->counters[i]->problem);
}

KpMonitor *kp_monitor_new(const KpMonitorOptions *options, GError **error)
{
    KpLiveOptions live = kp_live_with_diagnosis(options->live);
    bool capturing = options->capture_directory != NULL;
    KpAccounts *accounts = kp_accounts_new();
    g_autoptr(KpMonitor) monitor = KP_NEW((KpMonitor){
        .sink = {take_record, take_samples},
        .options = *options,
        .status = {accounts, capturing, options->guest_vitals},
        .accounts = accounts,
        .logged = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL),
    });

    live.target.may_be_empty = true;
    live.collect |= live.counted_events ? KP_COLLECT_COUNTERS : 0;
    live.collect &= ~LATE_COLLECTORS;
    /* No metric has the targets of exits, and finding them costs the guests. */
    live.exit_flags = options->live.exit_flags;
    if (capturing && !kp_spool_prepare(options->capture_directory, error))
        return NULL;
    monitor->live = kp_live_start(&live, &monitor->sink, error);
    if (!monitor->live)
        return NULL;
    if (capturing)
        monitor->history = kp_history_new(describe, monitor->live, kp_now_ns());
    /* The monitor drops the privilege to load this program before it needs it. */
    if ((capturing || options->guest_vitals) && !live.no_guest_memory)
        kp_memory_slots_prepare();
    return g_steal_pointer(&monitor);
}

static KpCollect capture_collectors(const KpMonitor *monitor)
{
    return KP_COLLECT_PROFILE | (monitor->options.guest_vitals ? 0 : KP_COLLECT_VITALS);
}

static void fail_capture(KpMonitor *monitor, const GError *problem)
{
    monitor->status.failed_captures++;
    monitor->options.log(problem->message);
}

static void feed_capture(KpMonitor *monitor, bool last)
{
    g_autoptr(GError) problem = NULL;

    last |= kp_now_ns() >= monitor->capture_end_ns || kp_capture_is_full(monitor->capture);
    if (last)
        kp_live_flush(monitor->live, true);
    if (!kp_capture_write(monitor->capture, &problem))
        fail_capture(monitor, problem);
    else if (last)
        monitor->status.captures++;
    else
        return;
    kp_live_remove(monitor->live, capture_collectors(monitor));
    g_clear_pointer(&monitor->capture, kp_capture_free);
    malloc_trim(0);
}

static void start_capture(KpMonitor *monitor, const KpAccount *account)
{
    const KpMonitorOptions *options = &monitor->options;
    uint32_t vm = account->vm->record->vm;
    uint64_t max_bytes = options->capture_budget_bytes / CAPTURES_IN_BUDGET;
    g_autofree char *path = kp_spool_path(options->capture_directory, account->vm->record->name);
    KpVerdict verdict = kp_verdict_of(account->diagnosis);
    g_autofree char *news = g_strdup_printf(
        "%s is held up (%s): recording %s", kp_shown(account->vm->record->name),
        kp_verdict_is_bad(verdict) && verdict.cause_name ? verdict.cause_name : "cpu_wait", path);
    g_autoptr(GError) problem = NULL;

    options->log(news);
    if (!kp_spool_trim(options->capture_directory, options->capture_budget_bytes - max_bytes,
                       &problem)) {
        fail_capture(monitor, problem);
        return;
    }
    monitor->capture = kp_capture_new(
        path, max_bytes, vm, account->vm->sum.end_ns - account->troubled_ns, monitor->history);
    /* If the VM cannot be sampled, the recording says why, and holds all the rest. */
    if (!kp_live_add(monitor->live, capture_collectors(monitor), vm, &problem)) {
        KP_SINK_SEND(kp_capture_sink(monitor->capture), RUN, run, &monitor->live->run);
        KP_NOTE(kp_capture_sink(monitor->capture), vm, PRIVATE_ERROR, problem->message);
    }
    monitor->capture_end_ns = kp_now_ns() + options->capture_duration_ns;
}

static void update_captures(KpMonitor *monitor, bool last)
{
    const KpAccount *troubled = kp_trigger_check(
        monitor->accounts, monitor->options.capture_threshold, last || monitor->capture);

    monitor->is_feeding_capture = true;
    if (troubled)
        start_capture(monitor, troubled);
    if (monitor->capture)
        feed_capture(monitor, last);
    monitor->is_feeding_capture = false;
    kp_history_age(monitor->history, monitor->accounts->totals->clock.to_ns);
}

void kp_monitor_refresh(KpMonitor *monitor, bool last)
{
    g_autoptr(GError) problem = NULL;
    KpCollect late = LATE_COLLECTORS | (monitor->options.guest_vitals ? KP_COLLECT_VITALS : 0);

    if (!monitor->status.unix_us && !kp_live_add(monitor->live, late, KP_NO_VM, &problem))
        log_once(monitor, problem->message);
    monitor->status.unix_us = g_get_real_time();
    kp_totals_reset(monitor->accounts->totals);
    kp_live_tick(monitor->live, false);
    kp_accounts_add(monitor->accounts);
    if (monitor->history)
        update_captures(monitor, last);
    log_problems(monitor);
}

const KpMonitorStatus *kp_monitor_status(const KpMonitor *monitor)
{
    return &monitor->status;
}

void kp_monitor_free(KpMonitor *monitor)
{
    g_clear_pointer(&monitor->live, kp_live_free);
    g_clear_pointer(&monitor->capture, kp_capture_free);
    g_clear_pointer(&monitor->history, kp_history_free);
    kp_accounts_free(monitor->accounts);
    g_hash_table_unref(monitor->logged);
    g_free(monitor);
}
