/* src/cmd/report.c: read a recording, sum it, name it, show it. */
#include <errno.h>
#include <unistd.h>

#include "base/cpu-list.h"
#include "base/error.h"
#include "base/output-file.h"
#include "src/cmd/report-output.h"
#include "src/output/exports.h"
#include "src/output/report.h"
#include "src/output/vm-tables.h"
#include "src/profile/baseline.h"
#include "src/profile/checks.h"
#include "src/report/heap.h"
#include "src/report/reading.h"

#define TEXT_ROWS 15
#define TEXT_TREES 5

static char *sort_keys;
static char *vcpu_list;
static char *symbol;
static gboolean callers;
static gboolean callees;
static double min_percent = 0.5;
static char *baseline_path;
static char *baseline_time;
static gboolean redact;

static const GOptionEntry entries[] = {
    {"sort", 's', 0, G_OPTION_ARG_FILENAME, &sort_keys,
     "Rows by vm, vcpu, task, pid, mode, module, symbol or srcline", "KEYS"},
    {"vcpu", 0, 0, G_OPTION_ARG_FILENAME, &vcpu_list, "Only these vCPUs: 0,2-3", "LIST"},
    {"symbol", 0, 0, G_OPTION_ARG_FILENAME, &symbol, "One function's hot lines, callers or callees",
     "NAME"},
    {"callers", 0, 0, G_OPTION_ARG_NONE, &callers, "Who called the hottest functions"},
    {"callees", 0, 0, G_OPTION_ARG_NONE, &callees, "The call tree, from the outside in"},
    {"min-percent", 0, 0, G_OPTION_ARG_DOUBLE, &min_percent,
     "The lightest branch of those trees (default: 0.5)", "P"},
    {"baseline", 0, 0, G_OPTION_ARG_FILENAME, &baseline_path,
     "What grew and shrank since this recording", "FILE"},
    {"baseline-time", 0, 0, G_OPTION_ARG_FILENAME, &baseline_time, "As --time, for the baseline",
     "FROM,TO"},
    {"redact", 0, 0, G_OPTION_ARG_NONE, &redact, "Replace VM, task and host names"},
    {NULL},
};

static bool is_table(KpFormat format)
{
    return format <= KP_FORMAT_CSV;
}

static bool is_flat(KpFormat format)
{
    return is_table(format) && !callers && !callees && !baseline_path;
}

static const char *wrong_combination(const KpOptions *options)
{
    KpFormat format = options->format;
    bool is_binary = format == KP_FORMAT_PPROF || format == KP_FORMAT_PERF;

    if (callers && callees)
        return "--callers and --callees are two reports\nGive one of them.";
    if ((callers || callees) && (!is_table(format) || baseline_path))
        return "--callers and --callees show one recording as text, JSON or CSV\n"
               "Leave them out: every other format has whole stacks.";
    if (baseline_path && is_binary)
        return "this format has no place for a --baseline\n"
               "Export both recordings, and compare them with pprof -diff_base or perf diff.";
    if (baseline_time && !baseline_path)
        return "--baseline-time needs a baseline\nName one with --baseline; it may be the input.";
    if (sort_keys && !is_flat(format))
        return "--sort is for the flat report\nLeave it out.";
    if (symbol && (!is_table(format) || baseline_path))
        return "--symbol is for the flat report, --callers and --callees\nLeave it out.";
    if (!(min_percent >= 0 && min_percent <= 100))
        return "--min-percent is not a percentage\nGive a number from 0 to 100.";
    if (!is_table(format) && format != KP_FORMAT_FOLDED && isatty(STDOUT_FILENO) &&
        g_str_equal(options->output_path ?: "-", "-"))
        return "this format is not for a terminal\nName a file with -o.";
    return NULL;
}

static KpDetail detail_for(KpFormat format, KpSortKeys keys)
{
    if (is_flat(format))
        return kp_sort_keys_detail(keys);
    if (format == KP_FORMAT_PERF || (baseline_path && is_table(format)))
        return 0;
    if (format == KP_FORMAT_HTML)
        return KP_DETAIL_STACKS | KP_DETAIL_STEPS;
    return KP_DETAIL_STACKS | (format == KP_FORMAT_PPROF ? KP_DETAIL_THREADS : 0);
}

static void write_flat(const KpNamedProfile *named, KpFormat format, const KpRowQuery *flat,
                       FILE *out)
{
    if (format == KP_FORMAT_JSON)
        kp_report_write_json(named, flat, kp_json_document(), out);
    else if (format == KP_FORMAT_CSV)
        kp_report_write_csv(named, flat, true, out);
    else
        kp_report_write_text(named, flat, out);
}

static bool write_paths(const KpJudged *input, const KpJudged *baseline, const KpOptions *options,
                        FILE *out, GError **error)
{
    KpFormat format = options->format;
    const KpNamedProfile *before = baseline ? baseline->reading->named : NULL;

    if (MAX(input->reading->named->vms->len, before ? before->vms->len : 0) > KP_MAX_PATH_VMS)
        return kp_fail(error, KP_ERROR_LIMIT,
                       "this report shows at most %d VMs\nChoose some with --domain.",
                       KP_MAX_PATH_VMS);
    g_autoptr(KpPaths) paths =
        kp_paths_new(input->reading->named, before, format == KP_FORMAT_FOLDED);
    g_autofree char *baseline_file =
        baseline && !redact ? g_path_get_basename(baseline_path) : NULL;
    KpCallQuery query = {
        .callers = callers,
        .symbol = symbol,
        .min_share = min_percent / 100,
        .max_roots = kp_options_limit(options, callers ? TEXT_TREES : TEXT_ROWS),
    };

    if (format == KP_FORMAT_FOLDED)
        kp_folded_write(paths, out);
    else if (format == KP_FORMAT_HTML)
        kp_html_write(&(KpHtmlReport){paths, input, baseline, baseline_file}, out);
    else if (baseline)
        kp_changes_write(paths, baseline, input, query.max_roots, format, out);
    else
        return kp_calls_write(paths, &query, format, out, error);
    return true;
}

static bool write_report(const KpJudged *input, const KpJudged *baseline, const KpOptions *options,
                         const KpRowQuery *flat, FILE *out, GError **error)
{
    if (options->format == KP_FORMAT_PERF)
        return kp_perf_export_write(input->reading->export, input->reading->named, out, error);
    if (options->format == KP_FORMAT_PPROF)
        kp_pprof_write(input->reading->named, out);
    else if (is_flat(options->format))
        write_flat(input->reading->named, options->format, flat, out);
    else
        return write_paths(input, baseline, options, out, error);
    return true;
}

static bool show(const KpJudged *input, const KpJudged *baseline, const KpOptions *options,
                 const KpRowQuery *flat, GError **error)
{
    const char *path = options->output_path;
    KpAtomicFile draft = {0};

    if (path && !kp_atomic_file_open(&draft, path, error))
        return false;
    FILE *out = path ? fdopen(dup(draft.fd), "w") : stdout;
    bool ok = write_report(input, baseline, options, flat, out, error);
    bool written = fflush(out) == 0 && !ferror(out);

    if (path && (fclose(out) != 0 || !written) && ok && errno != EPIPE)
        ok = kp_fail_file(error, "write to", path);
    if (path)
        ok = kp_atomic_file_finish(&draft, ok, error);
    if (ok && written)
        kp_report_warn(input->reading->named, NULL);
    return ok;
}

static bool read_and_show(KpReadingPlan plan, const KpOptions *options, const KpRowQuery *flat,
                          GError **error)
{
    g_autoptr(KpJudged) input = kp_judged_new(options->input_path ?: KP_DEFAULT_RECORDING, plan,
                                              options->format == KP_FORMAT_HTML, error);
    g_autoptr(KpJudged) baseline = NULL;

    if (!input)
        return false;
    /* Verdicts need no samples, and a VM that waits for its disk may have none. */
    bool has_verdicts = input->reading->diagnosis && input->reading->diagnosis->vms->len;
    if ((!has_verdicts && !kp_check_samples(input->reading->named, error)) ||
        (is_flat(options->format) && !kp_check_rows(input->reading->named, flat, error))) {
        /* A file that is cut off may be the cause. */
        kp_report_warn(input->reading->named, NULL);
        return false;
    }
    if (baseline_path) {
        KpProfileFilter given = plan.filter;

        plan.filter.domains = NULL;
        plan.symbol_files.may_lack_vms = true;
        plan.filter.totals.time_range = baseline_time;
        plan.detail &= ~KP_DETAIL_STEPS;
        baseline = kp_judged_new(baseline_path, plan, false, error);
        if (!baseline ||
            !kp_baseline_fit(baseline->reading->named, input->reading->named, &given, error)) {
            g_prefix_error(error, "the baseline: ");
            return false;
        }
    }
    return show(input, baseline, options, flat, error);
}

static bool run(const KpOptions *options, GError **error)
{
    const KpSampling *sampling = &options->live.sampling;
    const char *problem = wrong_combination(options);
    KpRowQuery flat = {.symbol = symbol, .limit = kp_options_limit(options, TEXT_ROWS)};
    g_autoptr(GArray) vcpus = vcpu_list ? kp_cpu_list_parse(vcpu_list) : NULL;
    g_autoptr(KpRedactor) redactor = redact ? kp_redactor_new() : NULL;

    if (problem)
        return kp_fail(error, KP_ERROR_USAGE, "%s", problem);
    if (!kp_check_report_output(options, baseline_path, error))
        return false;
    if (vcpu_list && (!vcpus || !vcpus->len))
        return kp_fail(
            error, KP_ERROR_USAGE,
            "--vcpu is not a list of numbers\nGive them in ascending order, as in 0,2-3.");
    if (!kp_sort_keys_parse(sort_keys, &flat.keys, error))
        return false;
    if (symbol)
        flat.keys |= KP_SORT_DEFAULT | KP_SORT_SRCLINE | KP_SORT_OFFSET;

    kp_report_prepare_heap();

    KpReadingPlan plan = {
        .filter.domains = options->live.target.domains,
        .filter.vcpus = vcpus,
        .filter.totals = {options->time_range, .joins_restarts = true},
        .filter.guest_only = sampling->guest_only,
        .filter.host_only = sampling->host_only,
        .filter.joins_overlaps = baseline_path != NULL,
        .filter.no_kernel_callers = sampling->user_callchains,
        .filter.no_user_callers = sampling->kernel_callchains,
        .filter.event = sampling->events ? sampling->events[0] : NULL,
        .detail = detail_for(options->format, flat.keys),
        .symbol_files = options->live.symbol_files,
        .redactor = redactor,
        .with_diagnosis = options->format == KP_FORMAT_HTML ||
                          (baseline_path && options->format <= KP_FORMAT_JSON),
        .with_export = options->format == KP_FORMAT_PERF,
    };
    bool ok = read_and_show(plan, options, &flat, error);

    if (redactor && error && *error)
        kp_redactor_reveal(redactor, *error);
    return ok;
}

const KpCommand kp_cmd_report = {
    .name = "report",
    .summary = "Show where the time went, from a recording or a perf.data file",
    .examples = "  kvmprof report\n"
                "  kvmprof report --domain vm1 --guest-only --sort vcpu,symbol\n"
                "  kvmprof report --callers --symbol _raw_spin_lock\n"
                "  kvmprof report --format html --redact -o report.html\n"
                "  kvmprof report --baseline kvmprof.data.old\n"
                "  kvmprof report -i perf.data.guest --guestkallsyms kallsyms --format json\n",
    .option_sets = KP_OPT_DOMAIN | KP_OPT_SIDES | KP_OPT_EVENTS | KP_OPT_CALLCHAINS |
                   KP_OPT_SYMBOL_FILES | KP_OPT_INPUT | KP_OPT_OUTPUT | KP_OPT_FORMAT |
                   KP_OPT_EXPORTS | KP_OPT_LIMIT,
    .entries = entries,
    .run = run,
};
