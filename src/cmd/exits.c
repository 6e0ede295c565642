/* kvmprof exits: measure or read, sum, show. */
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "src/cmd/ticker.h"
#include "src/files/input.h"
#include "src/output/exits-report.h"
#include "src/profile/processes.h"

#define TEXT_ROWS 12
#define DEFAULT_INTERVAL_NS (2 * KP_NS_PER_S)

static char *view_name;
static char *slower_than;

typedef struct {
    const KpOptions *options;
    KpProfile *profile;
    KpExitsReport report;
    uint64_t n_shown;
    KpNotes *warned;

    /* Live only. */
    KpLive *live;
    bool has_measured;
    uint64_t n_ticks;          /* Since the last result. */
    uint64_t ticks_per_result; /* 0 for one result at the end. */
} Run;

static bool parse_view(KpExitsView *view, GError **error)
{
    static const char *const names[] = {"reason", "target", "function", "counter"};

    for (*view = 0; *view < G_N_ELEMENTS(names); (*view)++)
        if (!view_name || g_ascii_strcasecmp(view_name, names[*view]) == 0)
            return true;
    return kp_fail(error, KP_ERROR_USAGE,
                   "--by cannot be '%s'\nGive reason, target, function or counter.",
                   kp_shown(view_name));
}

static bool check_options(const KpOptions *options, uint64_t *slow_ns, GError **error)
{
    if (slower_than && !kp_duration_parse(slower_than, slow_ns, error))
        return false;
    if (slower_than && *slow_ns == 0)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--slower-than 0 would log every exit\nGive a time such as 1ms.");
    if (options->input_path && options->interval_ns)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--interval is for the live host\nWith -i, use --time.");
    return kp_options_check_input(options, error);
}

static bool names_functions(const Run *run)
{
    return run->report.view == KP_EXITS_BY_FUNCTION || run->report.totals->options.slow_exit_ns;
}

static void warn(Run *run)
{
    const KpTotals *totals = run->report.totals;
    g_autoptr(GPtrArray) vms = kp_exits_report_vms(&run->report);

    kp_warn_of_run(run->profile->notes, run->warned);
    for (size_t i = 0; names_functions(run) && i < vms->len; i++) {
        const KpVmRecord *vm = vms->pdata[i];
        g_autoptr(KpNotes) notes = kp_notes_new(NULL);
        const KpVmTotals *own = kp_totals_vm(totals, vm->vm);

        if (own->sum.exits->callers->len || totals->sum.n_logged_exits)
            kp_resolver_explain(run->report.resolver, own->process, &notes->sink);
        kp_warn_of_notes(notes, vm->name, run->warned);
    }
    if (totals->options.slow_exit_ns && totals->sum.exits.lost_slow)
        kp_warn(kp_format("%s came too fast to be logged\nRaise --slower-than.",
                          kp_counted(totals->sum.exits.lost_slow, "slow exit")));
}

static void show(Run *run)
{
    if (run->options->format == KP_FORMAT_JSON) {
        kp_exits_report_write_json(&run->report, stdout);
    } else if (run->options->format == KP_FORMAT_CSV) {
        kp_exits_report_write_csv(&run->report, run->n_shown == 0, stdout);
    } else {
        fputs(run->n_shown ? "\n" : "", stdout);
        kp_exits_report_write_text(&run->report, stdout);
    }
    fflush(stdout);
    warn(run);
    run->n_shown++;
}

static void warn_of_emulated(Run *run)
{
    const GPtrArray *vms = kp_vms_list(run->live->vms);

    KP_EACH_POINTER (const KpVm, vm, vms) {
        g_autoptr(KpNotes) notes = kp_notes_new(NULL);

        if (!vm->uses_kvm)
            KP_NOTE(&notes->sink, vm->record.vm, NO_KVM_EXITS);
        kp_warn_of_notes(notes, vm->record.name, run->warned);
    }
}

static bool tick(void *data, bool last, GError **error)
{
    Run *run = data;

    kp_live_tick(run->live, last);
    kp_profile_finish(run->profile, NULL);
    g_autoptr(GPtrArray) measured = kp_exits_report_vms(&run->report);
    run->has_measured |= measured->len > 0;
    if (last && !run->has_measured)
        return kp_fail(error, KP_ERROR_NOT_FOUND,
                       "no vCPU was there for long enough to be measured\n"
                       "Try again while a VM runs.");
    if (last || ++run->n_ticks == run->ticks_per_result) {
        run->n_ticks = 0;
        show(run);
        warn_of_emulated(run);
        kp_profile_reset(run->profile);
    }
    return true;
}

/* Reasons can do without BPF, and nothing else can. */
static bool check_sources(Run *run, GError **error)
{
    const GError *timing = run->live->problems[KP_LACK_EXIT_TIMES];
    const GError *counting = run->live->problems[KP_LACK_KVM_STATISTICS];

    if (run->report.view == KP_EXITS_BY_COUNTER && !run->report.totals->options.slow_exit_ns)
        return kp_pass_on(counting, error);
    if (!timing)
        return kp_pass_on(counting, error);
    if (counting || run->report.view != KP_EXITS_BY_REASON ||
        run->report.totals->options.slow_exit_ns)
        return kp_fail(error, timing->code, "exits cannot be traced: %s", timing->message);
    kp_warn(kp_temporary(g_strconcat("only KVM's own counts are shown: ", timing->message, NULL)));
    return true;
}

static KpExitsFlags flags_for(const Run *run)
{
    KpExitsFlags timing = KP_EXITS_REASONS | KP_EXITS_EVERY | KP_EXITS_TARGETS;

    if (run->report.view == KP_EXITS_BY_COUNTER)
        return KP_EXITS_COUNTERS | (run->report.totals->options.slow_exit_ns ? timing : 0);
    return timing | (run->report.view == KP_EXITS_BY_FUNCTION ? KP_EXITS_CALLERS : 0);
}

/* Ticks come at least each second, so that new vCPUs are followed and the kernel's tables emptied.
 */
static KpTicker ticker_for(Run *run)
{
    const KpOptions *options = run->options;
    uint64_t result_ns = options->interval_ns ? options->interval_ns : DEFAULT_INTERVAL_NS;
    uint64_t ticks = (result_ns + KP_NS_PER_S - 1) / KP_NS_PER_S;

    if (!options->duration_ns || options->interval_ns || options->iterations)
        run->ticks_per_result = ticks;
    return (KpTicker){.interval_ns = result_ns / ticks,
                      .duration_ns = options->duration_ns,
                      .iterations = options->iterations * ticks,
                      .tick = tick,
                      .data = run};
}

static bool run_live(Run *run, GError **error)
{
    KpLiveOptions options = run->options->live;
    KpTicker ticker = ticker_for(run);

    options.collect = KP_COLLECT_EXITS | (names_functions(run) ? KP_COLLECT_NAMES : 0);
    options.exit_flags = flags_for(run);
    options.slow_exit_ns = run->report.totals->options.slow_exit_ns;
    g_autoptr(KpLive) live = run->live = kp_live_start(&options, &run->profile->sink, error);
    return live && kp_vms_require_kvm(live->vms, error) && check_sources(run, error) &&
           kp_ticker_run(&ticker, error);
}

static bool run_on_file(Run *run, GError **error)
{
    run->report.domains = run->options->live.target.domains;
    if (!kp_input_read(run->options->input_path, &run->profile->sink, error) ||
        !kp_profile_finish(run->profile, error) || !kp_exits_report_check(&run->report, error)) {
        kp_warn_of_run(run->profile->notes, run->warned);
        return false;
    }
    show(run);
    return true;
}

static bool run_exits(const KpOptions *options, GError **error)
{
    Run run = {options};
    KpProfileFilter filter = kp_options_filter(options);

    if (!parse_view(&run.report.view, error) ||
        !check_options(options, &filter.totals.slow_exit_ns, error))
        return false;
    g_autoptr(KpResolver) resolver = kp_resolver_new(&options->live.symbol_files, error);
    if (!resolver)
        return false;

    filter.no_samples = true;
    g_autoptr(KpProfile) profile = run.profile = kp_profile_new(&filter, 0, resolver);
    run.report.profile = profile;
    run.report.totals = profile->totals;
    run.report.resolver = resolver;
    g_autoptr(KpNotes) warned = run.warned = kp_notes_new(NULL);
    run.report.limit =
        kp_options_limit(options, run.report.view == KP_EXITS_BY_COUNTER ? 0 : TEXT_ROWS);
    run.report.log_limit = options->limit;
    return options->input_path ? run_on_file(&run, error) : run_live(&run, error);
}

const KpCommand kp_cmd_exits = {
    .name = "exits",
    .summary = "Show what makes VMs exit to the host, and what that costs",
    .examples = "  kvmprof exits --duration 5\n"
                "  kvmprof exits --domain vm1 --by target -n 3\n"
                "  kvmprof exits --domain vm1 --by function --slower-than 1ms --duration 5\n"
                "  kvmprof exits -i kvmprof.data --time 1,4\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_SYMBOL_FILES |
                   KP_OPT_GUEST_MEMORY | KP_OPT_INPUT | KP_OPT_FORMAT | KP_OPT_LIMIT,
    .entries =
        (const GOptionEntry[]){{"by", 0, 0, G_OPTION_ARG_FILENAME, &view_name,
                                "Rows by reason, target (MSR, port, MMIO), function or counter",
                                "WHAT"},
                               {"slower-than", 0, 0, G_OPTION_ARG_FILENAME, &slower_than,
                                "Also log each exit that takes this long: 1ms", "TIME"},
                               {NULL}},
    .run = run_exits,
};
