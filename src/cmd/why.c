/* src/cmd/why.c: measure or read, judge, explain. */
#include "src/output/why.h"

#include <math.h>

#include "base/error.h"
#include "base/roster.h"
#include "base/text.h"
#include "base/units.h"
#include "kvm/exits/exits.h"
#include "kvm/observer/guest-ipc.h"
#include "src/cmd/ticker.h"
#include "src/files/input.h"
#include "src/profile/rows.h"

#define DURATION_NS (5 * KP_NS_PER_S)
#define WINDOW_NS (2 * KP_NS_PER_S)
#define TICK_NS (500 * KP_NS_PER_MS)
#define SAMPLING_NS KP_NS_PER_S
#define TEXT_ROWS 8
#define RANKING_ROWS 15

static gboolean watch;

typedef struct {
    KpSink sink; /* With --watch, it cuts a recording into windows. */
    const KpOptions *options;
    char **names;  /* NULL unless VMs were named. */
    bool is_named; /* By name or by pid. */
    uint64_t window_ns;
    KpDiagnoser *diagnoser;
    KpRoster *roster; /* Of a recording. */

    KpVms *vms; /* NULL for a recording, as are the next three. */
    KpObserver *observer;
    KpExits *exits;
    KpGuestIpc *ipc;

    GHashTable *verdicts; /* With --watch: the last one shown, by VM index. */
    uint64_t window_start_ns;
    bool has_judged;
} Run;

static bool is_wanted(const Run *run, const KpVmRecord *vm)
{
    if (run->vms || !run->names)
        return vm->selected;
    return kp_roster_any_means(run->roster, run->names, vm);
}

static void why_clear(void *why)
{
    g_clear_pointer(&((KpWhy *)why)->functions, g_array_unref);
}

/* KpWhy of the VMs that were asked for, worst first. */
static GArray *list_whys(const Run *run, const KpHostDiagnosis *host)
{
    GArray *whys = g_array_new(FALSE, FALSE, sizeof(KpWhy));

    g_array_set_clear_func(whys, why_clear);
    for (guint i = 0; i < host->vms->len; i++) {
        KpWhy why = {host->vms->pdata[i], NULL, NAN, NAN};

        if (run->ipc) {
            why.instructions_per_cycle = kp_guest_ipc_of(run->ipc, why.vm->record->vm);
            why.misses_per_1000_instructions =
                kp_guest_ipc_misses_per_1000(run->ipc, why.vm->record->vm);
        }
        if (is_wanted(run, why.vm->record))
            g_array_append_val(whys, why);
    }
    return whys;
}

/* Between busy and idle is news only of a VM that was named. */
static char *verdict_key(const Run *run, const KpDiagnosis *vm)
{
    if (!run->is_named && kp_verdict_is_healthy(vm->verdict))
        return NULL;
    return g_strdup_printf("%d %s", vm->verdict, vm->culprit ? vm->culprit->name : "");
}

static void show_change(const Run *run, const KpWhy *why, const KpHostDiagnosis *host)
{
    kp_diagnosis_explain(why->vm, host);
    if (run->options->format == KP_FORMAT_JSON)
        kp_json_write(kp_why_json(why, host, run->options->limit), stdout);
    else if (run->options->format == KP_FORMAT_CSV)
        kp_why_write_csv(why, host, false, stdout);
    else
        kp_why_write_change(why, host, stdout);
}

static bool show_changes(Run *run, GError **error)
{
    g_autoptr(KpHostDiagnosis) host = kp_diagnoser_judge(run->diagnoser, error);
    if (!host)
        return false;

    g_autoptr(GArray) whys = list_whys(run, host);
    g_autoptr(GHashTable) before = run->verdicts;
    run->verdicts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (!run->has_judged && whys->len && run->options->format == KP_FORMAT_CSV)
        kp_why_write_csv_heading(stdout);
    if (!run->has_judged && whys->len && host->no_blame)
        kp_why_write_no_blame(host, stderr);
    run->has_judged |= whys->len > 0;
    KP_EACH (KpWhy, why, whys) {
        void *index = GUINT_TO_POINTER(why->vm->record->vm);
        char *key = verdict_key(run, why->vm);

        if (g_strcmp0(key, before ? g_hash_table_lookup(before, index) : NULL) != 0)
            show_change(run, why, host);
        g_hash_table_insert(run->verdicts, index, key);
    }
    kp_diagnoser_reset(run->diagnoser);
    return true;
}

static void cut_into_windows(KpSink *sink, const KpRecord *record)
{
    Run *run = (Run *)sink;

    /* A wrong range is reported after the last record. */
    if (record->kind_case == KP_RECORD__KIND_INTERVAL &&
        record->interval->start_ns / 2 + record->interval->end_ns / 2 - run->window_start_ns >=
            run->window_ns) {
        show_changes(run, NULL);
        run->window_start_ns = record->interval->start_ns;
    }
    kp_sink_record(kp_diagnoser_sink(run->diagnoser), record);
}

static void show(const Run *run, const GArray *whys, const KpHostDiagnosis *host)
{
    const KpOptions *options = run->options;
    size_t limit = kp_options_limit(options, run->is_named ? TEXT_ROWS : RANKING_ROWS);
    const KpWhy *first = &g_array_index(whys, KpWhy, 0);

    KP_EACH (KpWhy, why, whys)
        kp_diagnosis_explain(why->vm, host);
    if (options->format == KP_FORMAT_JSON) {
        kp_json_write(run->is_named && whys->len == 1 ? kp_why_json(first, host, limit)
                                                      : kp_why_ranking_json(whys, host, limit),
                      stdout);
    } else if (options->format == KP_FORMAT_CSV) {
        kp_why_write_csv_heading(stdout);
        KP_EACH (KpWhy, why, whys)
            kp_why_write_csv(why, host, true, stdout);
    } else if (!run->is_named) {
        kp_why_write_ranking(whys, host, limit, stdout);
    } else {
        KP_EACH (KpWhy, why, whys) {
            fputs(why == first ? "" : "\n", stdout);
            kp_why_write_text(why, host, limit, stdout);
        }
    }
}

static bool tick_sampler(void *live, bool last, G_GNUC_UNUSED GError **error)
{
    kp_live_tick(live, last);
    return true;
}

/* Only now, and only for a healthy VM: sampling would disturb what was measured before. */
static bool sample(const Run *run, KpProfile *profile, GError **error)
{
    KpLiveOptions options = run->options->live;

    options.samples_only = true;
    g_autoptr(KpLive) live = kp_live_start(run->vms, &options, kp_profile_sink(profile), error);
    return live &&
           kp_ticker_run(&(KpTicker){SAMPLING_NS, SAMPLING_NS, .tick = tick_sampler, .data = live},
                         error);
}

static bool wants_functions(const Run *run, const KpWhy *why)
{
    return run->is_named && run->options->format != KP_FORMAT_CSV &&
           kp_verdict_is_healthy(why->vm->verdict);
}

/* The rows point into what it returns. A verdict stands without them, so a failure is a warning. */
static KpNamedProfile *add_functions(const Run *run, GArray *whys, KpProfile *profile)
{
    g_autoptr(GError) problem = NULL;
    bool is_needed = false;

    KP_EACH (KpWhy, why, whys)
        is_needed |= wants_functions(run, why) && !g_str_equal(why->vm->record->state, "gone");
    if (!is_needed && run->vms)
        return NULL;

    KpNamedProfile *named =
        !run->vms || sample(run, profile, &problem) ? kp_profile_name(profile, &problem) : NULL;
    if (!named) {
        kp_warn_about("no functions", problem->message);
        return NULL;
    }
    for (KpWhy *why = (KpWhy *)whys->data; why < (KpWhy *)whys->data + whys->len; why++)
        KP_EACH (KpVmProfile, vm, named->vms)
            if (vm->record->vm == why->vm->record->vm && wants_functions(run, why))
                why->functions = kp_rows(named, vm, &(KpRowQuery){KP_SORT_DEFAULT});
    return named;
}

static bool fail_for_nothing(const Run *run, GError **error)
{
    if (run->vms)
        return kp_fail(error, KP_ERROR_NOT_FOUND,
                       "no VM ran long enough to be measured\nCheck with: kvmprof list");
    return kp_fail(error, KP_ERROR_NOT_FOUND,
                   "the file has no time budget for that VM and time\n"
                   "Use a file from kvmprof record, and see its VMs with: kvmprof why -i FILE");
}

static bool check_names(const Run *run, const GArray *whys, GError **error)
{
    for (char **name = run->names; !run->vms && name && *name; name++) {
        g_autofree char *shown = kp_printable(*name);
        bool found = false;

        KP_EACH (KpWhy, why, whys)
            found |= kp_roster_means(run->roster, *name, KP_WORD_NAME, why->vm->record);
        if (!found && whys->len)
            return kp_fail(error, KP_ERROR_NOT_FOUND,
                           "the file has no time budget for %s\n"
                           "See its VMs with: kvmprof why -i FILE",
                           shown);
    }
    return whys->len || fail_for_nothing(run, error);
}

static bool conclude(const Run *run, KpProfile *profile, GError **error)
{
    g_autoptr(KpHostDiagnosis) host = kp_diagnoser_judge(run->diagnoser, error);
    if (!host)
        return false;

    g_autoptr(GArray) whys = list_whys(run, host);
    if (!check_names(run, whys, error))
        return false;

    g_autoptr(KpNamedProfile) named = run->is_named ? add_functions(run, whys, profile) : NULL;
    show(run, whys, host);
    return true;
}

static bool read_file(Run *run, KpProfile *profile, GError **error)
{
    KpTee both =
        kp_tee(kp_diagnoser_sink(run->diagnoser), run->is_named ? kp_profile_sink(profile) : NULL);
    KpTee all = kp_tee(kp_roster_sink(run->roster), watch ? &run->sink : &both.sink);

    if (!kp_input_read(run->options->input_path, &all.sink, error))
        return false;
    for (char **name = run->names; name && *name; name++)
        if (!kp_roster_check_word(run->roster, *name, KP_WORD_NAME, error))
            return false;
    return !watch ||
           (show_changes(run, error) && (run->has_judged || fail_for_nothing(run, error)));
}

static bool tick(void *data, bool last, GError **error)
{
    Run *run = data;
    KpSink *sink = kp_diagnoser_sink(run->diagnoser);
    bool is_cut_short = last && kp_now_ns() - run->window_start_ns < run->window_ns / 2;

    kp_vms_refresh(run->vms);
    kp_observer_read(run->observer, sink);
    kp_exits_read(run->exits, sink);
    if (run->ipc)
        kp_guest_ipc_read(run->ipc);
    run->window_start_ns = kp_now_ns();
    return !watch || is_cut_short || show_changes(run, error);
}

static bool measure(Run *run, GError **error)
{
    const KpOptions *options = run->options;
    KpSink *sink = kp_diagnoser_sink(run->diagnoser);
    bool is_detailed = run->is_named && !watch;
    g_autoptr(KpGuestIpc) ipc = is_detailed ? kp_guest_ipc_new(run->vms) : NULL;
    g_autoptr(KpExits) exits = kp_exits_new(run->vms, is_detailed ? KP_EXITS_REASONS : 0, 0);
    g_autoptr(KpObserver) observer =
        kp_observer_new(run->vms, KP_OBSERVE_BLAME | KP_OBSERVE_EVIDENCE);
    KpRunRecord record = KP_RUN_RECORD__INIT;

    kp_exits_read(exits, NULL);
    record.start_ns = run->window_start_ns = kp_now_ns();
    record.start_unix_ns = g_get_real_time() * (int64_t)KP_NS_PER_US;
    record.host_name = (char *)g_get_host_name();
    KP_SINK_SEND(sink, RUN, run, &record);
    kp_vms_set_sink(run->vms, sink);
    run->observer = observer;
    run->exits = exits;
    run->ipc = g_steal_pointer(&ipc);

    bool ok = kp_ticker_run(&(KpTicker){watch ? run->window_ns : TICK_NS,
                                        options->duration_ns ?: (watch ? 0 : DURATION_NS),
                                        options->iterations, .tick = tick, .data = run},
                            error);
    kp_vms_set_sink(run->vms, NULL);
    return ok;
}

static bool check_options(const KpOptions *options, GError **error)
{
    const KpTarget *target = &options->target;

    if (options->time_range && !options->input_path)
        return kp_fail(error, KP_ERROR_USAGE, "--time needs a recording\nGive one with -i FILE.");
    if (options->input_path &&
        (options->duration_ns || options->iterations || target->n_pids || target->connect_uri))
        return kp_fail(error, KP_ERROR_USAGE,
                       "--duration, --iterations, --pid and --connect are for the live host\n"
                       "With -i, choose by name and with --time.");
    if ((options->interval_ns || options->iterations) && !watch)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--interval and --iterations need --watch\n"
                       "Add it, or use --duration for one verdict.");
    return true;
}

static char **all_names(const KpOptions *options)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    for (char **name = options->arguments; *name; name++)
        g_ptr_array_add(names, *name);
    for (char **name = options->target.domains; name && *name; name++)
        g_ptr_array_add(names, *name);
    if (!names->len)
        return NULL;
    g_ptr_array_add(names, NULL);
    return (char **)g_ptr_array_free(g_steal_pointer(&names), FALSE);
}

static bool run_why(const KpOptions *options, GError **error)
{
    g_autofree char **names = all_names(options);
    g_autoptr(KpDiagnoser) diagnoser = kp_diagnoser_new(options->time_range);
    g_autoptr(KpNames) symbols =
        check_options(options, error) ? kp_names_new(&options->live.symbol_files, error) : NULL;
    if (!symbols)
        return false;

    KpProfileFilter filter = {.time_range = options->time_range};
    g_autoptr(KpProfile) profile = kp_profile_new(&filter, 0, symbols);
    KpTarget target = options->target;
    target.domains = names;
    target.with_neighbours = true;
    g_autoptr(KpVms) vms = options->input_path ? NULL : kp_vms_open(&target, error);
    if (!vms && !options->input_path)
        return false;
    if (vms && kp_vms_problem(vms))
        kp_warn(kp_vms_problem(vms));

    g_autoptr(KpRoster) roster = kp_roster_new();
    Run run = {.sink = {cut_into_windows},
               .options = options,
               .names = names,
               .is_named = names || target.n_pids,
               .window_ns = options->interval_ns ?: WINDOW_NS,
               .diagnoser = diagnoser,
               .roster = roster,
               .vms = vms};
    bool ok = (vms ? measure(&run, error) : read_file(&run, profile, error)) &&
              (watch || conclude(&run, profile, error));
    g_clear_pointer(&run.ipc, kp_guest_ipc_free);
    g_clear_pointer(&run.verdicts, g_hash_table_unref);
    return ok;
}

const KpCommand kp_cmd_why = {
    .name = "why",
    .summary = "Say why a VM is slow, and who is to blame",
    .arguments = "[VM...]",
    .examples = "  kvmprof why vm1\n"
                "  kvmprof why\n"
                "  kvmprof why --watch\n"
                "  kvmprof why vm1 -i kvmprof.data --time '02:10 to 02:15'\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_INPUT |
                   KP_OPT_SYMBOL_FILES | KP_OPT_GUEST_MEMORY | KP_OPT_FORMAT | KP_OPT_LIMIT,
    .entries =
        (const GOptionEntry[]){
            {"watch", 'w', 0, G_OPTION_ARG_NONE, &watch,
             "Keep going, and print a line when a verdict changes", NULL},
            {NULL},
        },
    .run = run_why,
};
