/* src/cmd/vitals.c: read the guests' own counters or a recording of them, sum, show. */
#include "src/output/vitals.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "src/cmd/ticker.h"
#include "src/files/input.h"
#include "src/profile/processes.h"

#define TICK_NS KP_NS_PER_S
/* Without a time from the user, it goes on for this long while a guest may be hung. */
#define LONGEST_NS (4 * KP_NS_PER_S)
#define TEXT_ROWS 15

static char *table_name;

typedef struct {
    KpSink sink; /* It cuts a recording into results. */
    const KpOptions *options;
    KpProfile *profile;
    KpVitalsOutput output;
    KpLive *live;
    uint64_t result_ns; /* The time between results; 0 for one result at the end. */
    uint64_t result_start_ns;
    bool has_figures;
} Run;

static GPtrArray *chosen_vms(const Run *run)
{
    GPtrArray *vms = g_ptr_array_new();

    KP_EACH_POINTER (KpVmTotals, vm, run->profile->totals->list)
        if (vm->vitals && (vm->vitals->sum.has_reading || vm->vitals->problem) &&
            kp_profile_wants_vm(run->profile, vm->record))
            g_ptr_array_add(vms, vm);
    return vms;
}

static bool show(Run *run, GError **error)
{
    if (!kp_profile_finish(run->profile, error))
        return false;

    g_autoptr(GPtrArray) vms = chosen_vms(run);
    KP_EACH_POINTER (const KpVmTotals, vm, vms)
        run->has_figures |= vm->vitals->sum.has_reading;
    if (vms->len)
        kp_vitals_write(&run->output, run->profile->totals, run->profile->notes, vms);
    kp_profile_reset(run->profile);
    return true;
}

static bool may_be_hung(const Run *run)
{
    bool is_open = false;

    KP_EACH_POINTER (const KpVmTotals, vm, run->profile->totals->list) {
        g_autoptr(KpVitals) vitals = kp_vitals_new(vm);

        is_open |= vitals && !vitals->state && !vm->sum.ends_paused && kp_has_still_cpu(vitals);
    }
    return is_open;
}

static bool tick(void *data, bool last, GError **error)
{
    Run *run = data;
    uint64_t elapsed_ns = kp_now_ns() - run->result_start_ns;

    /* An interrupt can leave a last result that is too short to mean anything. */
    if (run->result_ns && run->output.n_results && last && elapsed_ns < run->result_ns / 2)
        return true;
    kp_live_tick(run->live, last);
    run->result_start_ns += elapsed_ns;
    if (last || run->result_ns)
        return show(run, error);
    if (!run->options->duration_ns && !may_be_hung(run))
        kp_ticker_stop();
    return true;
}

static bool run_live(Run *run, char **names, GError **error)
{
    const KpOptions *options = run->options;
    KpLiveOptions live = options->live;

    live.target.domains = names;
    /* The host's view of the vCPUs tells a guest that is hung from one that is not allowed to run.
     */
    live.collect = KP_COLLECT_TIME | KP_COLLECT_VITALS;
    live.awaits_vitals = true;
    g_autoptr(KpLive) source = run->live = kp_live_start(&live, &run->profile->sink, error);
    if (!source)
        return false;
    run->result_start_ns = kp_now_ns();
    return kp_ticker_run(&(KpTicker){run->result_ns ?: TICK_NS,
                                     options->duration_ns ?: (run->result_ns ? 0 : LONGEST_NS),
                                     options->iterations, .tick = tick, .data = run},
                         error);
}

static void cut_into_results(KpSink *sink, const KpRecord *record)
{
    Run *run = (Run *)sink;

    kp_sink_record(&run->profile->sink, record);
    if (record->kind_case == KP_RECORD__KIND_RUN)
        run->result_start_ns = record->run->start_ns;
    /* Ticks come a little early or late. A wrong range is reported after the last record. */
    if (run->result_ns && record->kind_case == KP_RECORD__KIND_CLOCK &&
        record->clock->time_ns - run->result_start_ns >= run->result_ns - run->result_ns / 10) {
        run->result_start_ns = record->clock->time_ns;
        show(run, NULL);
    }
}

static bool run_on_file(Run *run, GError **error)
{
    bool ok = kp_input_read(run->options->input_path, &run->sink, error) &&
              kp_profile_check_domains(run->profile, error) && show(run, error);

    kp_warn_of_run(run->profile->notes, NULL);
    return ok && (run->output.n_results ||
                  kp_fail(error, KP_ERROR_NOT_FOUND,
                          "the file has no vitals for that VM and time\n"
                          "Widen any --time, or record again without --no-guest-memory."));
}

static bool choose_table(const KpOptions *options, KpVitalsOutput *output, GError **error)
{
    KpVitalsTable *table = &output->csv_table;

    *table = options->live.guest_log   ? KP_VITALS_LOG
             : options->asks_for_tasks ? KP_VITALS_PROCESSES
                                       : KP_N_VITALS_TABLES;
    if (!table_name)
        return true;
    for (*table = 0; *table < KP_N_VITALS_TABLES; (*table)++)
        if (g_ascii_strcasecmp(table_name, kp_vitals_table_name(*table)) == 0)
            break;
    if (*table == KP_N_VITALS_TABLES)
        return kp_fail(
            error, KP_ERROR_USAGE,
            "--table cannot be '%s'\nGive disks, cgroups, processes, stuck_tasks or log.",
            kp_shown(table_name));
    if (options->format != KP_FORMAT_CSV)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--table is for CSV\nAdd --format csv. The other formats have all tables.");
    if (*table >= KP_VITALS_PROCESSES &&
        !(output->parts & (*table == KP_VITALS_LOG ? KP_SHEET_LOG : KP_SHEET_TASKS)))
        return kp_fail(error, KP_ERROR_USAGE, "that table is not read by default\nAdd %s.",
                       *table == KP_VITALS_LOG ? "--log" : "--guest-tasks");
    return true;
}

static bool run_vitals(const KpOptions *options, GError **error)
{
    char **names = options->live.target.domains;
    g_autoptr(GHashTable) warned = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
    KpProfileFilter filter = kp_options_filter(options);

    filter.no_samples = true;
    g_autoptr(KpProfile) profile = kp_profile_new(&filter, 0, NULL);
    Run run = {
        .sink = {cut_into_results},
        .options = options,
        .profile = profile,
        .output = {options->format,
                   (options->live.guest_tasks ? KP_SHEET_TASKS : 0) |
                       (options->live.guest_log ? KP_SHEET_LOG : 0),
                   kp_options_limit(options, TEXT_ROWS), options->limit, .warned = warned},
        .result_ns = options->interval_ns ?: (options->iterations ? TICK_NS : 0),
    };

    if (!kp_options_check_input(options, error) || !choose_table(options, &run.output, error) ||
        !(options->input_path ? run_on_file(&run, error) : run_live(&run, names, error)))
        return false;
    return run.has_figures ||
           kp_fail(error, KP_ERROR_NOT_FOUND,
                   "no guest's vitals could be read\n"
                   "They need a running Linux guest; kvmprof doctor checks the rest.");
}

const KpCommand kp_cmd_vitals = {
    .name = "vitals",
    .summary = "Show a Linux guest's own load, memory, disks, processes and log",
    .examples = "  kvmprof vitals\n"
                "  kvmprof vitals vm1 --guest-tasks -n 3\n"
                "  kvmprof vitals vm1 --log\n"
                "  kvmprof vitals -i kvmprof.data --interval 1 --format csv\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_GUEST_TASKS |
                   KP_OPT_GUEST_LOG | KP_OPT_INPUT | KP_OPT_FORMAT | KP_OPT_LIMIT,
    .entries =
        (const GOptionEntry[]){{"table", 0, 0, G_OPTION_ARG_FILENAME, &table_name,
                                "For CSV: disks, cgroups, processes, stuck_tasks or log", "NAME"},
                               {NULL}},
    .run = run_vitals,
};
