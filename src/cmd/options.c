#include "src/cmd/command.h"

#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "kvm/guest/policy.h"
#include "src/cmd/arguments.h"

#define MIN_INTERVAL_NS (10 * KP_NS_PER_MS)

int kp_exit_status;

typedef struct {
    KpOptions *options;
    KpOptionSets sets;
    bool declines_tasks;
} Parser;

static bool parse_number(const char *option, const char *text, uint64_t min, uint64_t max,
                         uint64_t *number, GError **error)
{
    if (g_ascii_string_to_unsigned(text, 10, min, max, number, NULL))
        return true;
    return kp_fail(error, KP_ERROR_USAGE,
                   "%s cannot be '%s'\nGive a whole number from %" G_GUINT64_FORMAT
                   " to %" G_GUINT64_FORMAT ".",
                   option, kp_shown(text), min, max);
}

static bool parse_length(const char *option, const char *text, uint64_t *length_ns, GError **error)
{
    if (!kp_duration_parse(text, length_ns, error))
        return false;
    if (*length_ns < MIN_INTERVAL_NS)
        return kp_fail(error, KP_ERROR_USAGE, "%s is too short\nGive 10ms or more.", option);
    return true;
}

static gboolean on_pid(const char *option, const char *text, Parser *parser, GError **error)
{
    KpTarget *target = &parser->options->live.target;
    g_auto(GStrv) words = g_strsplit(*text ? text : ",", ",", -1);

    for (char **word = words; *word; word++) {
        uint64_t pid = 0;

        if (!parse_number(option, *word, 1, G_MAXINT32, &pid, error))
            return FALSE;
        pid_t *pids = g_renew(pid_t, (pid_t *)target->pids, target->n_pids + 1);
        pids[target->n_pids++] = (pid_t)pid;
        target->pids = pids;
    }
    return TRUE;
}

static gboolean on_duration(const char *option, const char *text, Parser *parser, GError **error)
{
    return parse_length(option, text, &parser->options->duration_ns, error);
}

static gboolean on_interval(const char *option, const char *text, Parser *parser, GError **error)
{
    return parse_length(option, text, &parser->options->interval_ns, error);
}

static gboolean on_iterations(const char *option, const char *text, Parser *parser, GError **error)
{
    return parse_number(option, text, 1, G_MAXINT32, &parser->options->iterations, error);
}

static gboolean on_freq(const char *option, const char *text, Parser *parser, GError **error)
{
    return parse_number(option, text, 1, 1000000, &parser->options->live.sampling.freq_hz, error);
}

static gboolean on_count(const char *option, const char *text, Parser *parser, GError **error)
{
    return parse_number(option, text, 1, G_MAXINT64, &parser->options->live.sampling.period, error);
}

static gboolean on_limit(const char *option, const char *text, Parser *parser, GError **error)
{
    parser->options->has_limit = true;
    return parse_number(option, text, 0, G_MAXINT32, &parser->options->limit, error);
}

/* GLib sets a flag through a gboolean, which is wider than a bool. */
static gboolean on_flag(const char *option, G_GNUC_UNUSED const char *text, Parser *parser,
                        G_GNUC_UNUSED GError **error)
{
    KpLiveOptions *live = &parser->options->live;

    live->sampling.guest_only |= g_str_equal(option, "--guest-only");
    live->sampling.host_only |= g_str_equal(option, "--host-only");
    live->sampling.kernel_callchains |= g_str_equal(option, "--kernel-callchains");
    live->sampling.user_callchains |= g_str_equal(option, "--user-callchains");
    live->no_guest_memory |= g_str_equal(option, "--no-guest-memory");
    live->guest_log |= g_str_equal(option, "--log");
    parser->options->asks_for_tasks |= g_str_equal(option, "--guest-tasks");
    parser->declines_tasks |= g_str_equal(option, "--no-guest-tasks");
    return TRUE;
}

static gboolean on_call_graph(const char *option, const char *text, Parser *parser, GError **error)
{
    KpCallGraph *method = &parser->options->live.sampling.call_graph;

    if (!text)
        *method = MAX(*method, KP_CALL_GRAPH_DEFAULT);
    else if (g_ascii_strcasecmp(text, "fp") == 0)
        *method = KP_CALL_GRAPH_FRAME_POINTERS;
    else if (g_ascii_strcasecmp(text, "dwarf") == 0)
        *method = KP_CALL_GRAPH_DWARF;
    else
        return kp_fail(error, KP_ERROR_USAGE, "%s has no such method\nGive fp or dwarf.", option);
    return TRUE;
}

static const char *const format_names[] = {"text", "json",  "csv", "folded",
                                           "html", "pprof", "perf"};

/* The format of that name, or -1 if the command has none. */
static int format_named(const char *name, KpOptionSets sets)
{
    int last = sets & KP_OPT_EXPORTS ? KP_FORMAT_PERF : KP_FORMAT_CSV;

    for (int format = KP_FORMAT_TEXT; sets & KP_OPT_FORMAT && format <= last; format++)
        if (g_ascii_strcasecmp(name, format_names[format]) == 0)
            return format;
    return -1;
}

static const char *format_list(KpOptionSets sets)
{
    return sets & KP_OPT_EXPORTS ? "text, json, csv, folded, html, pprof or perf"
                                 : "text, json or csv";
}

static gboolean on_format(G_GNUC_UNUSED const char *option, const char *text, Parser *parser,
                          GError **error)
{
    int format = format_named(text, parser->sets);

    if (format < 0)
        return kp_fail(error, KP_ERROR_USAGE, "this command has no format '%s'\nGive %s.",
                       kp_shown(text), format_list(parser->sets));
    parser->options->format = format;
    return TRUE;
}

/* Values are taken as file names are: as bytes, whatever the locale. */
#define VALUE(name, letter, callback, value, help)                                                 \
    {                                                                                              \
        name, letter, G_OPTION_FLAG_FILENAME, G_OPTION_ARG_CALLBACK, callback, help, value         \
    }
#define FLAG(name, letter, callback, help)                                                         \
    {                                                                                              \
        name, letter, G_OPTION_FLAG_NO_ARG, G_OPTION_ARG_CALLBACK, callback, help, NULL            \
    }
#define TEXT(name, letter, field, value, help)                                                     \
    {                                                                                              \
        name, letter, 0, G_OPTION_ARG_FILENAME, &(field), help, value                              \
    }
#define LIST(name, letter, field, value, help)                                                     \
    {                                                                                              \
        name, letter, 0, G_OPTION_ARG_FILENAME_ARRAY, &(field), help, value                        \
    }

static void add_shared_entries(GArray *entries, KpOptions *options, KpOptionSets sets)
{
    KpSymbolFiles *files = &options->live.symbol_files;
    const struct {
        KpOptionSets set;
        GOptionEntry entry;
    } rows[] = {
        {KP_OPT_DOMAIN, LIST("domain", 'd', options->live.target.domains, "NAME",
                             "A VM's name, UUID or id; repeatable (default: all)")},
        {KP_OPT_HOST, VALUE("pid", 'p', on_pid, "PID", "A VMM process; repeatable")},
        {KP_OPT_HOST,
         TEXT("connect", 0, options->live.target.connect_uri, "URI", "A local libvirt URI")},
        {KP_OPT_DURATION,
         VALUE("duration", 0, on_duration, "TIME", "How long to run: 10, 500ms, 5m")},
        {KP_OPT_INTERVAL, VALUE("interval", 0, on_interval, "TIME", "Time between results")},
        {KP_OPT_INTERVAL, VALUE("iterations", 'n', on_iterations, "N", "Stop after N results")},
        {KP_OPT_SIDES, FLAG("guest-only", 0, on_flag, "Only what runs in the guest")},
        {KP_OPT_SIDES, FLAG("host-only", 0, on_flag, "Only what the host runs for it")},
        {KP_OPT_EVENTS, LIST("event", 'e', options->live.sampling.events, "EVENTS",
                             "Events, written as for perf; repeatable")},
        {KP_OPT_RATE, VALUE("freq", 'F', on_freq, "HZ", "Samples a second for each busy thread")},
        {KP_OPT_RATE, VALUE("count", 'c', on_count, "N", "A sample every N events")},
        {KP_OPT_CALL_GRAPH, FLAG("stacks", 'g', on_call_graph, "Take guest and host stacks")},
        {KP_OPT_CALL_GRAPH,
         VALUE("call-graph", 0, on_call_graph, "fp|dwarf", "As -g, and how to unwind the VMM")},
        {KP_OPT_CALLCHAINS, FLAG("kernel-callchains", 0, on_flag, "Keep only kernel callers")},
        {KP_OPT_CALLCHAINS, FLAG("user-callchains", 0, on_flag, "Keep only user callers")},
        {KP_OPT_GUEST_TASKS, FLAG("guest-tasks", 0, on_flag, "Name the guest's processes")},
        {KP_OPT_GUEST_TASKS,
         FLAG("no-guest-tasks", 0, on_flag, "Do not, even if kvmprof.conf says to")},
        {KP_OPT_GUEST_LOG, FLAG("log", 0, on_flag, "Read the end of the guest kernel's log")},
        {KP_OPT_GUEST_MEMORY, FLAG("no-guest-memory", 0, on_flag, "Never read a guest's RAM")},
        {KP_OPT_SYMBOL_FILES, LIST("guestkallsyms", 0, files->kallsyms, "[VM=]FILE",
                                   "A guest's /proc/kallsyms or System.map")},
        {KP_OPT_SYMBOL_FILES,
         LIST("guestmodules", 0, files->modules, "[VM=]FILE", "A guest's /proc/modules")},
        {KP_OPT_SYMBOL_FILES,
         LIST("guestvmlinux", 0, files->vmlinux, "[VM=]FILE", "A guest's vmlinux")},
        {KP_OPT_SYMBOL_FILES,
         TEXT("guestmount", 0, files->mount, "DIR", "Guests' root file systems, as DIR/PID")},
        {KP_OPT_SYMBOL_FILES, LIST("debug-dir", 0, files->debug_dirs, "DIR",
                                   "Where debug files are; repeatable (default: /usr/lib/debug)")},
        {KP_OPT_INPUT, TEXT("input", 'i', options->input_path, "FILE", "A recording to read")},
        {KP_OPT_INPUT, TEXT("time", 0, options->time_range, "FROM,TO",
                            "Part of it: offsets (10,1m) or clock times (02:10,02:15)")},
        {KP_OPT_OUTPUT, TEXT("output", 'o', options->output_path, "FILE", "Where to write")},
        {KP_OPT_FORMAT, VALUE("format", 0, on_format, "FORMAT", format_list(sets))},
        {KP_OPT_LIMIT, VALUE("limit", 0, on_limit, "N", "Rows for each VM; 0 for all")},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (sets & rows[i].set)
            g_array_append_val(entries, rows[i].entry);
}

static bool check_combination(const KpOptions *options, const KpCommand *command, GError **error)
{
    const KpSampling *sampling = &options->live.sampling;

    if (options->arguments[0] && !command->arguments)
        return kp_fail(error, KP_ERROR_USAGE, "%s takes no argument '%s'\nSee kvmprof %s --help.",
                       command->name, kp_shown(options->arguments[0]), command->name);
    if (sampling->guest_only && sampling->host_only)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--guest-only and --host-only leave nothing\nGive neither for both sides.");
    if (sampling->freq_hz && sampling->period)
        return kp_fail(error, KP_ERROR_USAGE, "-F and -c both set the rate\nGive one of them.");
    if (options->live.guest_log && options->live.no_guest_memory)
        return kp_fail(
            error, KP_ERROR_USAGE,
            "--log reads guest memory, which --no-guest-memory forbids\nGive one of them.");
    return true;
}

static bool choose_guest_tasks(const Parser *parser, GError **error)
{
    KpOptions *options = parser->options;
    bool is_declined = parser->declines_tasks || options->live.no_guest_memory;

    if (options->asks_for_tasks && is_declined)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--guest-tasks reads guest memory, which %s forbids\nGive one of them.",
                       parser->declines_tasks ? "--no-guest-tasks" : "--no-guest-memory");
    options->live.guest_tasks =
        options->asks_for_tasks ||
        (parser->sets & KP_OPT_GUEST_TASKS && !is_declined && !options->live.sampling.host_only &&
         kp_policy_has_tasks_by_default(KP_POLICY_PATH));
    return true;
}

/* GLib leaves "--" in place if an option follows it. */
static char **arguments_of(char **argv)
{
    GPtrArray *arguments = g_ptr_array_new();
    bool separated = false;

    for (char **word = argv + 1; *word; word++) {
        if (!separated && g_str_equal(*word, "--"))
            separated = true;
        else
            g_ptr_array_add(arguments, g_strdup(*word));
    }
    g_ptr_array_add(arguments, NULL);
    return (char **)g_ptr_array_free(arguments, FALSE);
}

static const char *meant_option(char **argv, const GOptionEntry *entries, KpOptionSets sets)
{
    for (char **word = argv; *word && !g_str_equal(*word, "--"); word++)
        if (g_str_has_prefix(*word, "--") && format_named(*word + 2, sets) >= 0)
            return kp_format("format %s", *word + 2);
    return kp_nearest_option(argv, entries);
}

/* The name of -o never chooses the format, but "-o report.html" in text is surely a slip. */
static void warn_of_suffix(const KpOptions *options, KpOptionSets sets)
{
    const char *dot = options->output_path ? strrchr(options->output_path, '.') : NULL;

    if (dot && sets & KP_OPT_EXPORTS && options->format == KP_FORMAT_TEXT &&
        format_named(dot + 1, sets) > KP_FORMAT_TEXT)
        kp_warn(kp_format("%s gets plain text\nFor what its name says, add --format %s.",
                          kp_shown(options->output_path), dot + 1));
}

/* It is no error, since a script may give the same directories on every host. */
static void warn_of_debug_dirs(const KpOptions *options)
{
    for (char **dir = options->live.symbol_files.debug_dirs; dir && *dir; dir++) {
        g_autofree char *inside = g_strconcat(*dir, **dir ? "/." : "", NULL);

        if (access(inside, F_OK) == 0)
            continue;

        const char *cause = g_strerror(errno);
        g_autofree char *warning = g_strdup_printf(
            "cannot search --debug-dir %s: %s\nGive the directory that holds the debug files.",
            kp_shown(*dir), cause);
        kp_warn(warning);
    }
}

bool kp_options_parse(KpOptions *options, const KpCommand *command, char **argv, GError **error)
{
    Parser parser = {options, command->option_sets};
    g_autofree char *program = g_strconcat("kvmprof ", command->name, NULL);
    g_autofree char *footer = g_strdup_printf("Examples:\n%s\nSee kvmprof-%s(1) for more.",
                                              command->examples, command->name);
    g_autoptr(GOptionContext) context = g_option_context_new(kp_arguments_help(command));
    g_autoptr(GArray) list = g_array_new(TRUE, FALSE, sizeof(GOptionEntry));
    GOptionGroup *group = g_option_group_new(NULL, NULL, NULL, &parser, NULL);
    g_autoptr(GError) cause = NULL;

    g_set_prgname(program);
    g_option_context_set_summary(context, command->summary);
    g_option_context_set_description(context, footer);
    for (const GOptionEntry *entry = command->entries; entry && entry->long_name; entry++)
        g_array_append_val(list, *entry);
    kp_symbol_files_init(&options->live.symbol_files);
    add_shared_entries(list, options, command->option_sets);

    const GOptionEntry *entries = (const GOptionEntry *)list->data;
    g_option_group_add_entries(group, entries);
    g_option_context_set_main_group(context, group);

    g_auto(GStrv) words = kp_detach_values(argv, entries, error);
    if (!words)
        return false;
    if (g_option_context_parse_strv(context, &words, &cause)) {
        options->arguments = arguments_of(words);
        warn_of_suffix(options, parser.sets);
        warn_of_debug_dirs(options);
        return kp_arguments_assign(options, command, g_strv_contains((const char **)argv, "--"),
                                   error) &&
               check_combination(options, command, error) && choose_guest_tasks(&parser, error);
    }
    if (cause->domain == KP_ERROR)
        return kp_fail(error, KP_ERROR_USAGE, "%s", cause->message);

    const char *nearest = cause->code == G_OPTION_ERROR_UNKNOWN_OPTION
                              ? meant_option(argv, entries, parser.sets)
                              : NULL;
    if (nearest)
        return kp_fail(error, KP_ERROR_USAGE, "%s\nDid you mean --%s?", kp_shown(cause->message),
                       nearest);
    return kp_fail(error, KP_ERROR_USAGE, "%s\nSee %s --help.", kp_shown(cause->message), program);
}

size_t kp_options_limit(const KpOptions *options, size_t text_default)
{
    return options->has_limit || options->format != KP_FORMAT_TEXT ? options->limit : text_default;
}

bool kp_options_check_input(const KpOptions *options, GError **error)
{
    const KpTarget *target = &options->live.target;

    if (options->time_range && !options->input_path)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--time needs a recording\nGive one with -i FILE, or use --duration.");
    if (options->input_path &&
        (options->duration_ns || options->iterations || target->n_pids || target->connect_uri))
        return kp_fail(error, KP_ERROR_USAGE,
                       "--duration, --iterations, --pid and --connect are for the live host\nWith "
                       "-i, choose by name and with --time.");
    return true;
}

KpProfileFilter kp_options_filter(const KpOptions *options)
{
    return (KpProfileFilter){
        .domains = options->input_path ? options->live.target.domains : NULL,
        .totals = {options->time_range, .joins_restarts = options->input_path != NULL}};
}

void kp_options_clear(KpOptions *options)
{
    g_strfreev(options->live.target.domains);
    g_free((void *)options->live.target.pids);
    g_free((void *)options->live.target.connect_uri);
    g_strfreev(options->live.sampling.events);
    kp_symbol_files_clear(&options->live.symbol_files);
    g_free(options->input_path);
    g_free(options->time_range);
    g_free(options->output_path);
    g_strfreev(options->arguments);
}
