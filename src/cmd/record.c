/* src/cmd/record.c: sample the VMs into a recording. */
#include <inttypes.h>
#include <unistd.h>

#include "base/error.h"
#include "base/record-index.h"
#include "base/text.h"
#include "base/units.h"
#include "src/cmd/counted-events.h"
#include "src/cmd/ticker.h"
#include "src/files/recorder.h"
#include "src/output/table.h"

#define FLUSHES_PER_S 2

static gboolean with_counters;

typedef struct {
    KpSink sink; /* Shows notes as they come. */
    KpRecorder *recorder;
    KpLive *live;
    uint64_t start_ns;
    uint64_t n_ticks;
    bool shows_progress;
} Recording;

static void erase_progress(const Recording *recording)
{
    if (recording->shows_progress)
        fputs("\r\033[K", stderr);
}

static void on_record(KpSink *sink, const KpRecord *record)
{
    Recording *recording = (Recording *)sink;

    if (record->kind_case != KP_RECORD__KIND_NOTE)
        return;
    const KpVmRecord *vm =
        kp_record_index_vm(recording->recorder->record_index, kp_note_vm(record->note));
    erase_progress(recording);
    kp_warn_about(vm ? vm->name : NULL, record->note->text);
}

static void print_totals(const Recording *recording)
{
    const KpRecorder *recorder = recording->recorder;
    g_autofree char *size = g_format_size_full(recorder->size_bytes, G_FORMAT_SIZE_IEC_UNITS);

    fprintf(stderr, "%s in %.1f s, %s", kp_counted(recorder->samples, "sample"),
            kp_share(kp_now_ns() - recording->start_ns, KP_NS_PER_S), size);
    if (recorder->lost_samples)
        fprintf(stderr, ", %" PRIu64 " lost", recorder->lost_samples);
    if (recorder->throttles)
        fprintf(stderr, ", throttled %s", kp_counted(recorder->throttles, "time"));
}

static bool tick(void *data, bool last, GError **error)
{
    Recording *recording = data;

    if (last || ++recording->n_ticks % FLUSHES_PER_S == 0)
        kp_live_tick(recording->live, last);
    else
        kp_live_flush(recording->live, false);
    bool ok = kp_recorder_flush(recording->recorder, error);

    erase_progress(recording);
    if (ok && !last && recording->shows_progress) {
        fputs("Recording: ", stderr);
        print_totals(recording);
        fputs(". Ctrl-C stops.", stderr);
    }
    return ok;
}

static void print_summary(const Recording *recording, const char *path)
{
    const char *moved_aside = recording->recorder->file.moved_aside;

    fprintf(stderr, "Wrote %s: ", g_str_equal(path, "-") ? "to standard output" : kp_shown(path));
    print_totals(recording);
    fputs(".\n", stderr);
    if (moved_aside)
        fprintf(stderr, "The earlier file is now %s.\n", kp_shown(moved_aside));
}

static bool give_up(const KpRecorder *recorder, GError **error)
{
    const char *kept = kp_recorder_give_up(recorder);

    if (kept && error) {
        g_autofree char *message = (*error)->message;

        (*error)->message = g_strconcat(message, "\n", kept, NULL);
    }
    return false;
}

static bool run(const KpOptions *options, GError **error)
{
    const char *path = options->output_path ? options->output_path : KP_DEFAULT_RECORDING;
    KpLiveOptions live_options = kp_live_for_recording(options->live);
    KpTarget *target = &live_options.target;
    g_autoptr(GArray) counted =
        with_counters ? kp_default_counters(&options->live.sampling, error) : NULL;

    if (g_str_equal(path, "-") && (isatty(STDOUT_FILENO) || options->arguments[0]))
        return kp_fail(error, KP_ERROR_USAGE,
                       "a recording cannot share standard output with a terminal or a command\n"
                       "Name a file with -o.");
    if (with_counters && !counted)
        return false;
    if (with_counters) {
        live_options.collect |= KP_COLLECT_COUNTERS;
        live_options.exit_flags |= KP_EXITS_COUNTERS;
        live_options.counted_events = counted;
        live_options.counts_in_full = true;
    }
    /* The command may be what starts the first VM. */
    target->may_be_empty = options->arguments[0] != NULL;
    live_options.awaits_vms = target->may_be_empty && !target->domains && !target->n_pids;

    g_autoptr(KpRecorder) recorder = kp_recorder_new(path);
    Recording recording = {
        {on_record}, recorder, .shows_progress = isatty(STDERR_FILENO) && !options->arguments[0]};
    KpTee both = kp_tee(&recorder->sink, &recording.sink);
    g_autoptr(KpLive) live = kp_live_start(&live_options, &both.sink, error);
    KpTicker ticker = {
        KP_NS_PER_S / FLUSHES_PER_S, options->duration_ns, 0, options->arguments, tick, &recording};

    recording.live = live;
    recording.start_ns = kp_now_ns();
    if (!live || !kp_recorder_flush(recorder, error) || !kp_ticker_run(&ticker, error))
        return give_up(recorder, error);
    print_summary(&recording, path);
    return true;
}

const KpCommand kp_cmd_record = {
    .name = "record",
    .summary = "Keep what VMs are doing, for later",
    .arguments = "[VM... | -- COMMAND...]",
    .examples = "  kvmprof record --duration 10\n"
                "  kvmprof record --domain vm1 --guest-only\n"
                "  kvmprof record -g --guest-tasks -o stacks.data -- sleep 10\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_SIDES | KP_OPT_EVENTS | KP_OPT_RATE |
                   KP_OPT_CALL_GRAPH | KP_OPT_CALLCHAINS | KP_OPT_GUEST_TASKS | KP_OPT_GUEST_LOG |
                   KP_OPT_GUEST_MEMORY | KP_OPT_SYMBOL_FILES | KP_OPT_OUTPUT,
    .entries = (const GOptionEntry[]){{"counters", 0, 0, G_OPTION_ARG_NONE, &with_counters,
                                       "Also count what stat does, and KVM's statistics", NULL},
                                      {NULL}},
    .run = run,
};
