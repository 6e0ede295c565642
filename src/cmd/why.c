/* src/cmd/why.c: measure or read, judge, explain. */
#include "src/output/why.h"
#include "base/error.h"
#include "base/units.h"
#include "base/vm-state.h"
#include "src/cmd/ticker.h"
#include "src/cmd/why-episodes.h"
#include "src/cmd/why-query.h"
#include "src/diagnose/spinning.h"
#include "src/profile/processes.h"
#include "src/profile/rows.h"
#include "src/profile/spinning.h"

#define DURATION_NS (5 * KP_NS_PER_S)
#define TICK_NS (500 * KP_NS_PER_MS)
/* With the search for names, this ends within half a second. */
#define SAMPLING_NS (300 * KP_NS_PER_MS)
#define TEXT_ROWS 8
#define RANKING_ROWS 15
#define DETAILED_EVENTS "{cycles,instructions},cache-misses:G"

static gboolean watch;

static void show(const KpWhyQuery *query, const GPtrArray *vms, const KpHostDiagnosis *host)
{
    const KpOptions *options = query->options;
    size_t limit = kp_options_limit(options, query->is_named ? TEXT_ROWS : RANKING_ROWS);

    KP_EACH_POINTER (KpDiagnosis, vm, vms)
        kp_diagnosis_explain(vm);
    if (options->format == KP_FORMAT_JSON && query->is_named && vms->len == 1) {
        json_object *document = kp_why_json(vms->pdata[0], limit);

        kp_json_put_run_notes(document, query->profile->notes);
        kp_json_write(document, stdout);
    } else if (options->format == KP_FORMAT_JSON) {
        kp_why_write_ranking_json(vms, host, query->profile->notes, limit, stdout);
    } else if (options->format == KP_FORMAT_CSV) {
        kp_why_write_csv_heading(stdout);
        KP_EACH_POINTER (KpDiagnosis, vm, vms)
            kp_why_write_csv(vm, true, stdout);
    } else if (!query->is_named) {
        kp_why_write_ranking(vms, host, limit, stdout);
    } else {
        KP_EACH_POINTER (KpDiagnosis, vm, vms) {
            fputs(vm == vms->pdata[0] ? "" : "\n", stdout);
            kp_why_write_text(vm, limit, stdout);
        }
    }
}

static bool tick(void *live, bool last, G_GNUC_UNUSED GError **error)
{
    kp_live_tick(live, last);
    return true;
}

static bool tick_samples(void *live, bool last, G_GNUC_UNUSED GError **error)
{
    kp_live_flush(live, last);
    return true;
}

static bool wants_functions(const KpWhyQuery *query, const KpDiagnosis *vm)
{
    return query->is_named && query->options->format != KP_FORMAT_CSV && vm->record->selected &&
           kp_is_unhindered(vm);
}

static bool wants_samples(const KpWhyQuery *query, const KpDiagnosis *vm)
{
    return !kp_vm_state_is_gone(vm->record->state) &&
           (wants_functions(query, vm) || (vm->vitals && kp_may_spin(vm)));
}

/* Samples come last, and only where they can tell more, since they disturb what is measured. */
static bool sample_vms(const KpWhyQuery *query, GError **error)
{
    g_autoptr(KpHostDiagnosis) host = kp_diagnose(query->profile->totals, NULL);
    bool is_needed = false;

    KP_EACH_POINTER (KpDiagnosis, vm, host->vms)
        is_needed |= wants_samples(query, vm);
    kp_live_remove(query->live, KP_COLLECT_BUDGET | KP_COLLECT_COUNTERS);
    return is_needed && kp_live_add(query->live, KP_COLLECT_PROFILE, KP_NO_VM, error) &&
           kp_ticker_run(
               &(KpTicker){SAMPLING_NS, SAMPLING_NS, .tick = tick_samples, .data = query->live},
               error);
}

/* A verdict stands without the functions, so a failure to get them is only a warning. */
static KpNamedProfile *name_functions(const KpWhyQuery *query)
{
    g_autoptr(GError) problem = NULL;
    KpNamedProfile *named = !query->live || sample_vms(query, &problem)
                                ? kp_profile_name(query->profile, &problem)
                                : NULL;

    if (problem)
        kp_warn_about("no functions", problem->message);
    return named;
}

/* `episodes` is NULL for the live host. */
static bool conclude(const KpWhyQuery *query, KpEpisodes *episodes, GError **error)
{
    if (!kp_profile_finish(query->profile, error))
        return false;

    g_autoptr(KpNamedProfile) named = query->is_named ? name_functions(query) : NULL;
    if (named)
        kp_note_spinning(named, query->profile->totals);

    g_autoptr(KpHostDiagnosis) host = kp_diagnose(query->profile->totals, NULL);
    g_autoptr(GPtrArray) vms = kp_why_select(query, host);
    if (!kp_why_check(query, vms, error))
        return false;
    if (episodes)
        kp_episodes_mark(episodes, host);
    for (guint i = 0; named && i < named->vms->len; i++) {
        const KpVmProfile *sampled = &g_array_index(named->vms, KpVmProfile, i);
        KpDiagnosis *vm = kp_host_diagnosis_find(host, sampled->record->vm);

        if (vm && wants_functions(query, vm))
            vm->functions = kp_rows(named, sampled, &(KpRowQuery){KP_SORT_DEFAULT});
    }
    show(query, vms, host);
    return true;
}

static bool run_live(KpWhyQuery *query, GError **error)
{
    KpLiveOptions options = kp_live_with_diagnosis(query->options->live);
    g_autoptr(GArray) parsed = query->is_named && !watch
                                   ? kp_events_parse(DETAILED_EVENTS, &(KpEventContext){0}, NULL)
                                   : NULL;
    g_autoptr(GArray) events = parsed ? kp_events_to_open(parsed, KP_SIDE_BOTH, NULL) : NULL;

    options.collect |= KP_COLLECT_COUNTERS;
    /* A search of every guest's memory would take seconds of CPU, so the ranking must ask for it.
     */
    if (query->is_named || options.guest_tasks || options.guest_log)
        options.collect |= KP_COLLECT_VITALS;
    options.awaits_vitals = query->is_named;
    options.counted_events = events;
    g_autoptr(KpLive) live = query->live = kp_live_start(&options, &query->profile->sink, error);
    if (!live)
        return false;
    if (kp_vms_problem(live->vms))
        kp_warn(kp_vms_problem(live->vms));
    if (watch)
        return kp_why_watch(query, error);
    return kp_ticker_run(&(KpTicker){TICK_NS, query->options->duration_ns ?: DURATION_NS,
                                     .tick = tick, .data = live},
                         error) &&
           conclude(query, NULL, error);
}

static bool run_on_file(const KpWhyQuery *query, GError **error)
{
    g_autoptr(KpEpisodes) episodes = kp_episodes_new(query->profile->totals->options, DURATION_NS);
    KpTee both = kp_tee(&query->profile->sink, kp_episodes_sink(episodes));
    bool ok = watch ? kp_why_watch(query, error)
                    : kp_why_read(query, &both.sink, error) && conclude(query, episodes, error);

    fflush(stdout);
    kp_warn_of_run(query->profile->notes, NULL);
    return ok;
}

static bool run_why(const KpOptions *options, GError **error)
{
    if (!kp_options_check_input(options, error))
        return false;
    if ((options->interval_ns || options->iterations) && !watch)
        return kp_fail(
            error, KP_ERROR_USAGE,
            "--interval and --iterations need --watch\nAdd it, or use --duration for one verdict.");

    g_autoptr(KpResolver) resolver = kp_resolver_new(&options->live.symbol_files, error);
    if (!resolver)
        return false;

    char **names = options->live.target.domains;
    bool is_named = names || options->live.target.n_pids;
    KpProfileFilter filter = kp_options_filter(options);

    filter.totals.from_incident = true;
    filter.totals.joins_restarts |= !watch;
    filter.no_samples = !is_named || watch;
    g_autoptr(KpProfile) profile = kp_profile_new(&filter, 0, filter.no_samples ? NULL : resolver);
    KpWhyQuery query = {options, names, is_named, profile};
    return options->input_path ? run_on_file(&query, error) : run_live(&query, error);
}

const KpCommand kp_cmd_why = {
    .name = "why",
    .summary = "Say why a VM is slow, and who is to blame",
    .examples = "  kvmprof why vm1\n"
                "  kvmprof why\n"
                "  kvmprof why --watch\n"
                "  kvmprof why vm1 -i kvmprof.data --time '02:10 to 02:15'\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_INPUT |
                   KP_OPT_SYMBOL_FILES | KP_OPT_GUEST_TASKS | KP_OPT_GUEST_LOG |
                   KP_OPT_GUEST_MEMORY | KP_OPT_FORMAT | KP_OPT_LIMIT,
    .entries =
        (const GOptionEntry[]){
            {"watch", 'w', 0, G_OPTION_ARG_NONE, &watch,
             "Keep going, and print a line when a verdict changes", NULL},
            {NULL},
        },
    .run = run_why,
};
