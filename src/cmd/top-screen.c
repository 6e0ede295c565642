#include "src/cmd/top-screen.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "src/files/recorder.h"
#include "src/output/terminal.h"
#include "src/output/top.h"
#include "src/profile/watch.h"

#define RECORDING_TICK_MS 1000
#define STATUS_S 10

typedef struct {
    KpVms *vms;
    KpRecorder *recorder;
    KpLive *live;
    uint64_t start_ns;
    guint timer;
} Recording;

typedef struct {
    const KpOptions *options;
    KpTop *top;
    KpWatch *watch;
    KpProbe *probe;
    uint32_t probed_vm; /* KP_NO_VM while none is open. */
    bool probed_tasks;
    Recording recording;
    uint64_t status_ns;
    char *parting_word;
} Session;

/* Takes the text. */
static void set_status(Session *session, char *text)
{
    g_free(session->top->status);
    session->top->status = text;
    session->status_ns = kp_now_ns();
}

static KpLiveOptions live_options(const Session *session)
{
    KpLiveOptions live = session->options->live;

    live.guest_tasks = session->top->guest_tasks;
    return live;
}

static KpTarget target_of(const Session *session, const pid_t *pids, size_t n_pids)
{
    return (KpTarget){
        .pids = pids, .n_pids = n_pids, .connect_uri = session->options->target.connect_uri};
}

static const char *recording_path(const Session *session)
{
    return session->options->output_path ?: KP_DEFAULT_RECORDING;
}

static void clear_recording(Session *session)
{
    Recording *recording = &session->recording;

    g_clear_handle_id(&recording->timer, g_source_remove);
    g_clear_pointer(&recording->live, kp_live_free);
    g_clear_pointer(&recording->recorder, kp_recorder_free);
    g_clear_pointer(&recording->vms, kp_vms_free);
    session->top->recording = false;
}

static void flush_recording(Session *session, bool last)
{
    Recording *recording = &session->recording;
    const KpRecorderTotals *totals = kp_recorder_totals(recording->recorder);
    g_autoptr(GError) error = NULL;
    bool ok = kp_recorder_flush(recording->recorder, &error);

    set_status(session,
               !ok ? g_strdup(error->message)
                   : g_strdup_printf("%s %s: %" PRIu64 " samples in %.0f s.%s%s",
                                     last ? "Wrote" : "Recording to", recording_path(session),
                                     totals->samples,
                                     kp_share(kp_now_ns() - recording->start_ns, KP_NS_PER_S),
                                     totals->moved_aside ? " The earlier file is now " : "",
                                     totals->moved_aside ?: ""));
    if (last || !ok) {
        g_free(session->parting_word);
        session->parting_word = g_strdup(session->top->status);
        clear_recording(session);
    }
}

static gboolean on_recording_tick(void *data)
{
    Session *session = data;

    kp_live_tick(session->recording.live, false);
    flush_recording(session, false);
    kp_top_draw(session->top);
    return G_SOURCE_CONTINUE;
}

static void stop_recording(Session *session)
{
    if (!session->recording.live)
        return;
    kp_live_tick(session->recording.live, true);
    flush_recording(session, true);
}

static void start_recording(Session *session)
{
    Recording *recording = &session->recording;
    g_autoptr(GArray) pids = kp_top_pids_on_screen(session->top);
    KpTarget target = target_of(session, (pid_t *)pids->data, pids->len);
    KpLiveOptions live = live_options(session);
    g_autoptr(GError) error = NULL;

    live.with_diagnosis = target.with_neighbours = true;
    recording->recorder = kp_recorder_new(recording_path(session));
    recording->vms = pids->len ? kp_vms_open(&target, &error) : NULL;
    if (recording->vms)
        recording->live =
            kp_live_start(recording->vms, &live, kp_recorder_sink(recording->recorder), &error);
    if (!recording->live) {
        set_status(session, g_strdup(error ? error->message : "There is no VM to record."));
        clear_recording(session);
        return;
    }
    recording->start_ns = kp_now_ns();
    recording->timer = g_timeout_add(RECORDING_TICK_MS, on_recording_tick, session);
    flush_recording(session, false);
}

static bool open_probe(Session *session, pid_t pid, GError **error)
{
    KpLiveOptions live = live_options(session);
    KpTarget target = target_of(session, &pid, 1);

    live.samples_only = true;
    /* A VM=FILE is refused unless its VM is known, and it may be for one that is not open. */
    target.with_neighbours =
        live.symbol_files.kallsyms || live.symbol_files.modules || live.symbol_files.vmlinux;
    session->probed_vm = session->top->vm;
    session->probed_tasks = live.guest_tasks;
    session->probe = kp_probe_new(&target, &live, true, error);
    return session->probe != NULL;
}

/* Only the VM that is open is sampled. */
static void follow_view(Session *session)
{
    KpTop *top = session->top;
    bool is_open = top->view == KP_VIEW_VM;
    g_autoptr(GError) error = NULL;

    if (is_open && session->probed_vm == top->vm && session->probed_tasks == top->guest_tasks)
        return;
    g_clear_pointer(&session->probe, kp_probe_free);
    session->probed_vm = KP_NO_VM;
    if (is_open && !open_probe(session, top->vm_pid, &error))
        kp_top_detail_fail(&top->detail, error);
}

static void on_key(gunichar key, void *data)
{
    Session *session = data;
    KpTop *top = session->top;

    kp_top_press(top, key);
    if (top->quitting) {
        kp_ticker_stop();
        return;
    }
    if (top->guest_tasks && session->options->live.no_guest_memory) {
        top->guest_tasks = false;
        set_status(session,
                   g_strdup("Tasks are in guest memory, which --no-guest-memory forbids."));
    }
    kp_top_draw(top);
    follow_view(session);
    if (top->recording && !session->recording.live)
        start_recording(session);
    else if (!top->recording)
        stop_recording(session);
    kp_top_draw(top);
}

static void read_probe(Session *session)
{
    KpNamedProfile *named = kp_probe_read(session->probe, false, NULL);

    if (named && named->vms->len && !session->top->paused) {
        const KpVmProfile *vm = &g_array_index(named->vms, KpVmProfile, 0);

        kp_top_detail_take(&session->top->detail, named, vm,
                           kp_probe_exits(session->probe, vm->record->vm));
    }
    g_clear_pointer(&named, kp_named_profile_free);
    kp_probe_reset(session->probe);
}

static bool tick(void *data, bool last, G_GNUC_UNUSED GError **error)
{
    Session *session = data;

    if (last)
        return true;
    if (!session->top->paused)
        kp_top_update(session->top, kp_watch_read(session->watch));
    if (session->probe)
        read_probe(session);
    if (kp_now_ns() - session->status_ns > STATUS_S * KP_NS_PER_S)
        set_status(session, NULL);
    kp_top_draw(session->top);
    return true;
}

/* One VM that was asked for is opened at once, and what stops that is an error like any other. */
static bool open_only_vm(Session *session, GError **error)
{
    const KpTarget *target = &session->options->target;
    const GPtrArray *vms = kp_vms_list(kp_watch_vms(session->watch));
    const KpVmRecord *only = NULL;

    for (guint i = 0; i < vms->len && (target->domains || target->n_pids); i++) {
        const KpVm *vm = vms->pdata[i];

        if (vm->record.selected && only)
            return true;
        only = vm->record.selected ? &vm->record : only;
    }
    if (only)
        kp_top_open_vm(session->top, only);
    return !only || open_probe(session, only->pid, error);
}

static bool run_session(Session *session, KpTicker ticker, bool *shown, GError **error)
{
    g_autoptr(KpTerminal) terminal = NULL;

    session->watch = kp_watch_new(session->options->target, error);
    if (!session->watch || !open_only_vm(session, error))
        return false;
    terminal = kp_terminal_open(on_key, session);
    *shown = terminal != NULL;
    if (!terminal)
        return true;
    set_status(session, g_strdup(kp_vms_problem(kp_watch_vms(session->watch))));
    kp_top_draw(session->top);
    ticker.tick = tick;
    ticker.data = session;
    return kp_ticker_run(&ticker, error);
}

bool kp_top_on_screen(const KpOptions *options, KpTicker ticker, bool *shown, GError **error)
{
    g_autoptr(KpTop) top = kp_top_new();
    Session session = {options, top, .probed_vm = KP_NO_VM};

    top->guest_tasks = options->live.guest_tasks;
    bool ok = run_session(&session, ticker, shown, error);
    stop_recording(&session);
    if (session.parting_word)
        kp_warn(session.parting_word);
    g_free(session.parting_word);
    g_clear_pointer(&session.probe, kp_probe_free);
    g_clear_pointer(&top->host, kp_host_diagnosis_free);
    g_clear_pointer(&session.watch, kp_watch_free);
    return ok;
}
