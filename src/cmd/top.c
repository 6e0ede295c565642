/* src/cmd/top.c: watch the VMs, on a screen or as a stream of frames. */
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "src/cmd/top/replay-screen.h"
#include "src/cmd/top/screen.h"
#include "src/cmd/top/watch.h"
#include "src/output/overview.h"
#include "src/output/report.h"
#include "src/output/why.h"

#define TEXT_ROWS 15
#define FIRST_INTERVAL_NS (200 * KP_NS_PER_MS)
#define FIRST_SCREEN_NS (100 * KP_NS_PER_MS)

static char *view_name;
static const KpView *view; /* NULL for the list of VMs. */

typedef struct {
    const KpOptions *options;
    KpWatch *watch; /* NULL for a recording. */
    KpNotes *warned;
    uint64_t n_frames;
    bool has_undivided;
} Stream;

/* Takes the text of the time. */
static void start_text_frame(const Stream *stream, char *time)
{
    printf("%s%s  ", stream->n_frames ? "\n" : "", time ?: "-");
    g_free(time);
}

static bool write_samples(void *data, bool last, GError **error)
{
    Stream *stream = data;
    KpRowQuery query = {KP_SORT_DEFAULT, .limit = kp_options_limit(stream->options, TEXT_ROWS)};
    kp_live_tick(stream->watch->live, last);
    KpNamedProfile *named = kp_profile_name(stream->watch->profile, error);

    if (!named)
        return false;
    if (stream->options->format == KP_FORMAT_JSON) {
        json_object *frame = kp_json_document();

        kp_json_put(frame, "unix_time_s", kp_json_count(g_get_real_time() / G_USEC_PER_SEC));
        kp_report_write_json(named, &query, frame, stdout);
    } else if (stream->options->format == KP_FORMAT_CSV) {
        kp_report_write_csv(named, &query, !stream->n_frames, stdout);
    } else {
        g_autoptr(GDateTime) now = g_date_time_new_now_local();

        start_text_frame(stream, g_date_time_format(now, "%F %T"));
        kp_report_write_text(named, &query, stdout);
    }
    kp_report_warn(named, stream->warned);
    kp_named_profile_free(named);
    kp_profile_reset(stream->watch->profile);
    stream->n_frames++;
    return true;
}

static void write_view(const Stream *stream, const KpHostDiagnosis *host)
{
    g_autoptr(GArray) rows = kp_view_rows(view, host);

    if (stream->options->format == KP_FORMAT_JSON)
        kp_json_write(kp_view_json(view, host), stdout);
    else if (stream->options->format == KP_FORMAT_CSV)
        kp_view_write_csv(view, rows, !stream->n_frames, stdout);
    else
        kp_view_write_text(view, rows, stdout);
    if (!stream->n_frames && kp_view_gap(view, host))
        kp_warn(kp_view_gap(view, host));
}

static void write_vms(Stream *stream, const KpHostDiagnosis *host, GArray *rows)
{
    if (stream->options->format == KP_FORMAT_JSON) {
        kp_json_write(kp_overview_json(host, rows), stdout);
    } else if (stream->options->format == KP_FORMAT_CSV) {
        if (!stream->n_frames)
            kp_table_write_csv_heading(kp_overview_table(rows), false, stdout);
        kp_table_write_csv_rows(kp_overview_table(rows), 0, NULL, stdout);
    } else {
        kp_table_write_text(kp_overview_table(rows), 0, "", stdout);
    }
    if (host->no_blame && !stream->n_frames)
        kp_warn(host->no_blame);
    KP_EACH (const KpOverviewRow, row, rows) {
        if (!stream->has_undivided && kp_budget_has_undivided(&row->diagnosis->budget)) {
            kp_warn(KP_UNDIVIDED_CAUSE "\n" KP_UNDIVIDED_FIX);
            stream->has_undivided = true;
        }
    }
}

/* Processes of one VM that ran at once have a row each, and count as one. */
static unsigned count_vms(const GArray *rows)
{
    g_autoptr(GHashTable) originals = g_hash_table_new(NULL, NULL);

    KP_EACH (const KpOverviewRow, row, rows)
        g_hash_table_add(originals, GUINT_TO_POINTER(row->diagnosis->totals->original));
    return g_hash_table_size(originals);
}

/* Takes the diagnosis. */
static void write_frame(Stream *stream, KpHostDiagnosis *host)
{
    g_autoptr(GArray) rows = kp_overview_new(host);

    if (stream->options->format == KP_FORMAT_TEXT) {
        unsigned n_vms = count_vms(rows);

        start_text_frame(stream, kp_why_end_text(host, "%F %T"));
        printf("%u VM%s in %.2f s\n", n_vms, n_vms == 1 ? "" : "s",
               kp_share(host->duration_ns, KP_NS_PER_S));
    }
    if (view)
        write_view(stream, host);
    else
        write_vms(stream, host, rows);
    stream->n_frames++;
    kp_host_diagnosis_free(host);
}

static bool write_overview(void *data, G_GNUC_UNUSED bool last, G_GNUC_UNUSED GError **error)
{
    Stream *stream = data;

    write_frame(stream, kp_watch_diagnose(stream->watch));
    kp_warn_of_run(stream->watch->profile->notes, stream->warned);
    return true;
}

/* Naming VMs, or any option that is about samples, asks for samples. */
static bool wants_samples(const KpOptions *options)
{
    const KpSampling *sampling = &options->live.sampling;
    const KpSymbolFiles *files = &options->live.symbol_files;

    return options->live.target.domains || options->live.target.n_pids || sampling->events ||
           sampling->freq_hz || sampling->period || sampling->guest_only || sampling->host_only ||
           options->asks_for_tasks || files->kallsyms || files->modules || files->vmlinux ||
           files->mount;
}

static bool stream_samples(const KpOptions *options, KpTicker ticker, GError **error)
{
    g_autoptr(KpNotes) warned = kp_notes_new(NULL);
    KpLiveOptions live = options->live;

    live.collect = KP_COLLECT_BUDGET;
    live.exit_flags = KP_EXITS_REASONS;
    g_autoptr(KpWatch) watch = kp_watch_samples(live, 0, error);
    Stream stream = {options, watch, warned};

    ticker.first_interval_ns = 0;
    ticker.tick = write_samples;
    ticker.data = &stream;
    return watch && kp_ticker_run(&ticker, error);
}

static bool stream_overview(const KpOptions *options, KpTicker ticker, GError **error)
{
    bool with_vitals = view == &kp_vitals_view && !options->live.no_guest_memory;
    g_autoptr(KpWatch) watch = kp_watch_overview(&options->live.target, with_vitals, error);
    g_autoptr(KpNotes) warned = kp_notes_new(NULL);
    Stream stream = {options, watch, warned};

    if (watch && kp_vms_problem(watch->live->vms))
        kp_warn(kp_vms_problem(watch->live->vms));
    ticker.tick = write_overview;
    ticker.data = &stream;
    return watch && kp_ticker_run(&ticker, error);
}

/* The reader sends its notes last, and damage matters more than what the recorder had to say. */
static const char *last_run_note(const KpNotes *notes)
{
    const char *overlap = NULL;

    for (size_t i = notes->count; i-- > 0;) {
        /* This one is added after the reader's, and matters less. */
        if (KP_NOTE_IS(notes->all[i], PROCESSES_OVERLAP))
            overlap = notes->all[i]->text;
        else if (!notes->all[i]->has_vm)
            return notes->all[i]->text;
    }
    return overlap;
}

static bool replay_file(const KpOptions *options, KpTop *top, bool shown, GError **error)
{
    KpProfileFilter filter = kp_options_filter(options);
    g_autoptr(KpNotes) notes = kp_notes_new(NULL);
    Stream stream = {options};

    if (shown)
        fprintf(stderr, "Reading %s...\n", kp_shown(options->input_path));
    g_autoptr(KpReplay) replay = kp_replay_load(options->input_path, &filter,
                                                options->interval_ns ?: KP_NS_PER_S, notes, error);
    kp_warn_of_run(notes, NULL);
    kp_top_set_status(top, last_run_note(notes));

    bool ok = replay && (!shown || kp_top_replay_on_screen(options, top, replay, &shown, error));
    for (KpHostDiagnosis *host; ok && !shown && !ferror(stdout) && (host = kp_replay_next(replay));)
        write_frame(&stream, host);
    return ok;
}

static bool choose_view(GError **error)
{
    g_autoptr(GString) names = g_string_new("vms");

    for (const KpView *const *each = kp_views; view_name && *each; each++) {
        view = g_str_equal(view_name, (*each)->name) ? *each : view;
        g_string_append_printf(names, "%s%s", each[1] ? ", " : " or ", (*each)->name);
    }
    return !view_name || view || g_str_equal(view_name, "vms") ||
           kp_fail(error, KP_ERROR_USAGE, "top has no view '%s'\nGive %s.", kp_shown(view_name),
                   names->str);
}

static bool run(const KpOptions *options, GError **error)
{
    KpTicker ticker = {
        .interval_ns = options->interval_ns ?: KP_NS_PER_S,
        .first_interval_ns = options->interval_ns ? 0 : FIRST_INTERVAL_NS,
        .duration_ns = options->duration_ns,
        .iterations = options->iterations,
    };
    /* One frame needs no screen, and so is not cut to its size. */
    bool shown =
        options->format == KP_FORMAT_TEXT && isatty(STDOUT_FILENO) && options->iterations != 1;
    g_autoptr(KpTop) top = kp_top_new();

    if (!choose_view(error) || !kp_options_check_input(options, error))
        return false;
    if (options->output_path &&
        (!shown || options->input_path || g_str_equal(options->output_path, "-")))
        return kp_fail(error, KP_ERROR_USAGE,
                       "-o names the file that the screen's r key records to\n"
                       "Redirect the output, or use kvmprof record.");
    if (view)
        kp_top_show(top, KP_PAGE_VIEW, view);
    if (options->input_path)
        return replay_file(options, top, shown, error);
    if (shown) {
        KpTicker eager = ticker;

        eager.first_interval_ns = MIN(FIRST_SCREEN_NS, ticker.interval_ns);
        if (!kp_top_on_screen(options, top, eager, &shown, error))
            return false;
    }
    return shown || (!view_name && wants_samples(options) ? stream_samples : stream_overview)(
                        options, ticker, error);
}

const KpCommand kp_cmd_top = {
    .name = "top",
    .summary = "Watch who is busy and who is starved, or what one guest is running",
    .examples = "  kvmprof top\n"
                "  kvmprof top --domain vm1\n"
                "  kvmprof top --domain vm1 --guest-only -n 1 --format json\n"
                "  kvmprof top -i kvmprof.data\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_SIDES |
                   KP_OPT_EVENTS | KP_OPT_RATE | KP_OPT_CALL_GRAPH | KP_OPT_GUEST_TASKS |
                   KP_OPT_GUEST_MEMORY | KP_OPT_SYMBOL_FILES | KP_OPT_OUTPUT | KP_OPT_FORMAT |
                   KP_OPT_LIMIT | KP_OPT_INPUT,
    .entries =
        (const GOptionEntry[]){
            {"view", 0, 0, G_OPTION_ARG_FILENAME, &view_name,
             "What to list: vms, disks, network, memory or vitals", "NAME"},
            {NULL},
        },
    .run = run,
};
