/* src/cmd/report.c: read a recording, sum it, name it, show it. */
#include "src/output/report.h"
#include "base/error.h"
#include "base/output-file.h"
#include "kvm/procfs.h"
#include "src/cmd/command.h"
#include "src/files/input.h"

#define TEXT_ROWS 15

static char *sort_keys;
static char *vcpu_list;
static char *symbol;

static const GOptionEntry entries[] = {
    {"sort", 's', 0, G_OPTION_ARG_FILENAME, &sort_keys,
     "Rows by vm, vcpu, task, mode, module, symbol or srcline", "KEYS"},
    {"vcpu", 0, 0, G_OPTION_ARG_FILENAME, &vcpu_list, "Only these vCPUs: 0,2-3", "LIST"},
    {"symbol", 0, 0, G_OPTION_ARG_FILENAME, &symbol, "The hot lines inside one function", "NAME"},
    {NULL},
};

static bool has_samples(const KpNamedProfile *named, GError **error)
{
    for (unsigned i = 0; i < named->vms->len; i++)
        if (g_array_index(named->vms, KpVmProfile, i).n_stacks)
            return true;
    return kp_fail(
        error, KP_ERROR_NOT_FOUND,
        "there are no samples to show\nLoosen the filters, or record while a VM is busy.");
}

static bool run(const KpOptions *options, GError **error)
{
    const KpSampling *sampling = &options->live.sampling;
    KpReportView view = {.query.symbol = symbol, .limit = kp_options_limit(options, TEXT_ROWS)};
    g_autoptr(GArray) vcpus = vcpu_list ? kp_cpu_list_parse(vcpu_list) : NULL;
    KpProfileFilter filter = {
        .domains = options->target.domains,
        .vcpus = vcpus,
        .time_range = options->time_range,
        .guest_only = sampling->guest_only,
        .host_only = sampling->host_only,
        .no_kernel_callers = sampling->user_callchains,
        .no_user_callers = sampling->kernel_callchains,
        .event = sampling->events ? sampling->events[0] : NULL,
    };

    if (vcpu_list && (!vcpus || !vcpus->len))
        return kp_fail(
            error, KP_ERROR_USAGE,
            "--vcpu is not a list of numbers\nGive them in ascending order, as in 0,2-3.");
    if (!kp_sort_keys_parse(sort_keys, &view.query.keys, error))
        return false;
    if (symbol)
        view.query.keys |= KP_SORT_DEFAULT | KP_SORT_SRCLINE | KP_SORT_OFFSET;

    g_autoptr(KpNames) names = kp_names_new(&options->live.symbol_files, error);
    if (!names)
        return false;
    g_autoptr(KpProfile) profile =
        kp_profile_new(&filter, kp_sort_keys_detail(view.query.keys), names);
    if (!kp_input_read(options->input_path ? options->input_path : KP_DEFAULT_RECORDING,
                       kp_profile_sink(profile), error))
        return false;
    g_autoptr(KpNamedProfile) named = kp_profile_name(profile, error);
    if (!named || !has_samples(named, error))
        return false;

    if (options->format == KP_FORMAT_JSON)
        kp_json_write(kp_report_json(named, &view), stdout);
    else if (options->format == KP_FORMAT_CSV)
        kp_report_write_csv(named, &view, true, stdout);
    else
        kp_report_write_text(named, &view, stdout);
    fflush(stdout);
    kp_report_warn(named, NULL);
    return true;
}

const KpCommand kp_cmd_report = {
    .name = "report",
    .summary = "Show where the time went, from a recording or a perf.data file",
    .examples = "  kvmprof report\n"
                "  kvmprof report --domain vm1 --guest-only --sort vcpu,symbol\n"
                "  kvmprof report -i perf.data.guest --guestkallsyms kallsyms --format json\n",
    .option_sets = KP_OPT_DOMAIN | KP_OPT_SIDES | KP_OPT_EVENTS | KP_OPT_CALLCHAINS |
                   KP_OPT_SYMBOL_FILES | KP_OPT_INPUT | KP_OPT_FORMAT | KP_OPT_LIMIT,
    .entries = entries,
    .run = run,
};
