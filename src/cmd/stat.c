/* src/cmd/stat.c: counters for each VM, guest against host. */
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"
#include "src/cmd/counted-events.h"
#include "src/cmd/ticker.h"
#include "src/files/input.h"
#include "src/output/stat.h"
#include "src/profile/processes.h"

#define FOLLOW_INTERVAL_NS (500 * KP_NS_PER_MS)

static gboolean per_vcpu;
static gboolean per_core_type;

typedef struct {
    const KpOptions *options;
    KpProfile *profile;
    KpLive *live;
    uint64_t elapsed_ns;
} Run;

/* The rows say "not supported". This says why, once for each fix. */
static void warn_of_problems(const KpCountsRecord *record)
{
    g_autoptr(GHashTable) fixes = g_hash_table_new(kp_text_hash, g_str_equal);

    for (size_t i = 0; i < record->n_counters; i++) {
        char *problem = record->counters[i]->problem;

        if (*problem && g_hash_table_add(fixes, strchrnul(problem, '\n')))
            kp_warn(problem);
    }
}

static void show(Run *run)
{
    KpTotals *totals = run->profile->totals;
    g_autoptr(GPtrArray) vms = g_ptr_array_new();
    bool is_first = !run->elapsed_ns;
    KpStat stat = {totals,   vms,           run->elapsed_ns += totals->sum.duration_ns,
                   per_vcpu, per_core_type, run->profile->notes};
    bool is_undivided = false;

    kp_totals_finish(totals, NULL);
    KP_EACH_POINTER (KpVmTotals, vm, totals->list) {
        if (!kp_profile_wants_vm(run->profile, vm->record) || !vm->sum.duration_ns)
            continue;
        g_ptr_array_add(vms, vm);
        KP_EACH_POINTER (KpThreadTotals, thread, vm->threads)
            is_undivided |= kp_budget_has_undivided(&thread->sum.budget);
    }
    if (is_first)
        warn_of_problems(totals->counters);
    if (is_first && is_undivided)
        kp_warn(KP_UNDIVIDED_CAUSE "\n" KP_UNDIVIDED_FIX);
    if (run->options->format == KP_FORMAT_JSON)
        kp_stat_write_json(&stat, stdout);
    else if (run->options->format == KP_FORMAT_CSV)
        kp_stat_write_csv(&stat, is_first, stdout);
    else
        kp_stat_write_text(&stat, stdout);
    kp_profile_reset(run->profile);
}

static bool repeats(const KpOptions *options)
{
    return options->interval_ns || options->iterations;
}

static bool check_counted(const KpCountsRecord *record, GError **error)
{
    for (size_t i = 0; i < record->n_counters; i++)
        if (!*record->counters[i]->problem)
            return true;
    return kp_fail(
        error, KP_ERROR_UNSUPPORTED,
        "none of the events could be counted\nkvmprof events lists those that this host has.");
}

static bool tick(void *data, bool last, GError **error)
{
    Run *run = data;

    kp_live_tick(run->live, last);
    bool ok = kp_pass_on(run->live->problems[KP_LACK_COUNTERS], error);
    if (last || !ok || repeats(run->options))
        show(run);
    return ok;
}

static GArray *events_to_count(const KpSampling *sampling, GError **error)
{
    if (!sampling->events)
        return kp_default_counters(sampling, error);

    g_autoptr(GArray) parsed =
        kp_events_parse_all((const char **)sampling->events, &(KpEventContext){0}, error);
    return parsed ? kp_events_to_open(
                        parsed, kp_side_only(sampling->guest_only, sampling->host_only), error)
                  : NULL;
}

static bool run_live(Run *run, GError **error)
{
    const KpOptions *options = run->options;
    KpLiveOptions wanted = options->live;
    g_autoptr(GArray) events = wanted.counted_events = events_to_count(&wanted.sampling, error);
    KpTicker ticker = {repeats(options) ? options->interval_ns ?: KP_NS_PER_S : FOLLOW_INTERVAL_NS,
                       options->duration_ns,
                       options->iterations,
                       options->arguments,
                       tick,
                       run};

    if (!events)
        return false;
    wanted.collect = KP_COLLECT_BUDGET | KP_COLLECT_COUNTERS;
    wanted.counts_in_full = true;
    /* Timing exits adds to the host's counts, so it is left out where cycles divide the time. */
    wanted.exit_flags = KP_EXITS_REASONS;
    KP_EACH (const KpEvent, event, events)
        if (event->pmu && event->side == KP_SIDE_HOST && !wanted.sampling.host_only &&
            g_str_equal(event->name, "cycles"))
            wanted.exit_flags = 0;

    g_autoptr(KpLive) live = run->live = kp_live_start(&wanted, &run->profile->sink, error);
    if (!live || !kp_vms_require_kvm(live->vms, error) ||
        !kp_pass_on(live->problems[KP_LACK_COUNTERS], error))
        return false;
    if (!repeats(options) && !options->duration_ns && !options->arguments[0] &&
        isatty(STDERR_FILENO))
        kp_warn("counting until Ctrl-C");
    return kp_ticker_run(&ticker, error) &&
           (!wanted.sampling.events || check_counted(run->profile->totals->counters, error));
}

static bool run_on_file(Run *run, GError **error)
{
    const KpSampling *sampling = &run->options->live.sampling;
    KpTotals *totals = run->profile->totals;

    if (repeats(run->options) || run->options->arguments[0] || sampling->events ||
        sampling->guest_only || sampling->host_only)
        return kp_fail(error, KP_ERROR_USAGE,
                       "a recording is shown once, with the events and sides that it has\nWith -i, "
                       "choose with --time and --domain.");
    if (!kp_input_read(run->options->input_path, &run->profile->sink, error))
        return false;

    bool is_finished = kp_profile_finish(run->profile, error);
    kp_warn_of_run(run->profile->notes, NULL);
    if (!is_finished || !kp_profile_check_domains(run->profile, error))
        return false;
    if (!totals->counters->n_counters)
        return kp_fail(
            error, KP_ERROR_NOT_FOUND,
            "the file has no counters%s\nMake one with kvmprof record --counters.",
            run->options->time_range
                ? " in that time\nCounters cover whole intervals: widen --time, or leave it out."
                : "");
    show(run);
    return true;
}

static bool run_stat(const KpOptions *options, GError **error)
{
    KpProfileFilter filter = kp_options_filter(options);

    filter.no_samples = true;
    filter.totals.joins_restarts |= !repeats(options);
    g_autoptr(KpProfile) profile = kp_profile_new(&filter, 0, NULL);
    Run run = {options, profile};
    return kp_options_check_input(options, error) &&
           (options->input_path ? run_on_file : run_live)(&run, error);
}

const KpCommand kp_cmd_stat = {
    .name = "stat",
    .summary = "Count cycles, IPC and misses, guest against host",
    .arguments = "[VM... [FILE] | -- COMMAND...]",
    .examples = "  kvmprof stat --duration 5\n"
                "  kvmprof stat --domain vm1 --per-vcpu --interval 1\n"
                "  kvmprof stat -e cycles,LLC-load-misses -- sleep 10\n"
                "  kvmprof stat -i kvmprof.data\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_SIDES |
                   KP_OPT_EVENTS | KP_OPT_INPUT | KP_OPT_FORMAT,
    .entries =
        (const GOptionEntry[]){
            {"per-vcpu", 0, 0, G_OPTION_ARG_NONE, &per_vcpu, "Also show each vCPU", NULL},
            {"per-core-type", 0, 0, G_OPTION_ARG_NONE, &per_core_type,
             "Also show each kind of core of a hybrid host", NULL},
            {NULL},
        },
    .run = run_stat,
};
