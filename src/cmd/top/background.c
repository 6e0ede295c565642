#include "src/cmd/top/background.h"

#include "base/units.h"
#include "src/cmd/top/watch.h"
#include "src/files/recorder.h"

#define RECORDING_TICK_MS 1000

/* Each number counts requests, so that an answer to an earlier one is told apart. */
typedef struct {
    unsigned opening;
    pid_t pid; /* 0 while no VM is open. */
    bool guest_tasks;
    KpTopFocus focus;
    unsigned tick;
    unsigned recording;
    GArray *recorded; /* pid_t; NULL for no recording. */
    bool ending;
} Request;

struct KpTopBackground {
    const KpOptions *options;
    GMainContext *screen;
    GSourceFunc on_news;
    void *data;
    GThread *thread;

    /* The thread's. */
    Request done;
    KpWatch *watch;
    KpLive *recording;
    KpRecorder *recorder;
    guint recording_timer;
    char *final_status;

    GMutex lock; /* Over all that follows. */
    Request request;
    KpTopDetail detail; /* It has notes unless it was taken. */
    unsigned detail_opening;
    char *status;
    unsigned ended_recording;
};

static KpLiveOptions live_options(const KpTopBackground *background, const Request *request,
                                  const pid_t *pids, size_t n_pids)
{
    KpLiveOptions live = background->options->live;

    live.target =
        (KpTarget){.pids = pids, .n_pids = n_pids, .connect_uri = live.target.connect_uri};
    live.guest_tasks = request->guest_tasks;
    return live;
}

/* Takes the detail. */
static void post_detail(KpTopBackground *background, KpTopDetail detail)
{
    g_mutex_lock(&background->lock);
    kp_top_detail_clear(&background->detail);
    background->detail = detail;
    background->detail_opening = background->done.opening;
    g_mutex_unlock(&background->lock);
    g_main_context_invoke(background->screen, background->on_news, background->data);
}

static bool open_vm(KpTopBackground *background, const Request *request, GError **error)
{
    KpLiveOptions live = live_options(background, request, &request->pid, 1);

    background->done.opening = request->opening;
    g_clear_pointer(&background->watch, kp_watch_free);
    if (!request->pid)
        return true;

    /* A VM=FILE is refused unless its VM is known, and it may be for one that is not open. */
    live.target.with_neighbours =
        live.symbol_files.kallsyms || live.symbol_files.modules || live.symbol_files.vmlinux;
    background->watch = kp_watch_samples(live, request->focus.symbol ? KP_DETAIL_STACKS : 0, error);
    return background->watch != NULL;
}

static void read_samples(KpTopBackground *background, KpTopFocus focus)
{
    kp_live_tick(background->watch->live, false);
    KpNamedProfile *named = kp_profile_name(background->watch->profile, NULL);

    if (named && named->vms->len) {
        const KpVmProfile *vm = &g_array_index(named->vms, KpVmProfile, 0);
        KpTopDetail detail = {0};

        kp_top_detail_take(&detail, named, vm, focus);
        post_detail(background, detail);
    }
    g_clear_pointer(&named, kp_named_profile_free);
    kp_profile_reset(background->watch->profile);
}

static void post_status(KpTopBackground *background, const char *text, bool has_ended)
{
    if (has_ended) {
        g_clear_handle_id(&background->recording_timer, g_source_remove);
        g_clear_pointer(&background->recording, kp_live_free);
        g_clear_pointer(&background->recorder, kp_recorder_free);
        g_free(background->final_status);
        background->final_status = g_strdup(text);
    }
    g_mutex_lock(&background->lock);
    g_free(background->status);
    background->status = g_strdup(text);
    if (has_ended)
        background->ended_recording = background->done.recording;
    g_mutex_unlock(&background->lock);
    g_main_context_invoke(background->screen, background->on_news, background->data);
}

static void tick_recording(KpTopBackground *background, bool last)
{
    KpRecorder *recorder = background->recorder;
    g_autoptr(GError) error = NULL;

    kp_live_tick(background->recording, last);
    kp_recorder_flush(recorder, &error);

    g_autofree char *progress =
        g_strdup_printf("%s %s: %s in %.0f s.%s%s", last ? "Wrote" : "Recording to", recorder->path,
                        kp_counted(recorder->samples, "sample"),
                        kp_share(kp_now_ns() - background->recording->run.start_ns, KP_NS_PER_S),
                        recorder->file.moved_aside ? " The earlier file is now " : "",
                        recorder->file.moved_aside ?: "");
    post_status(background, error ? error->message : progress, last || error);
}

static gboolean on_recording_timer(void *background)
{
    tick_recording(background, false);
    return G_SOURCE_CONTINUE;
}

static void follow_recording(KpTopBackground *background, const Request *request)
{
    g_autoptr(GError) error = NULL;

    if (background->recording)
        tick_recording(background, true);
    background->done.recording = request->recording;
    if (!request->recorded)
        return;
    KpLiveOptions live = kp_live_for_recording(live_options(
        background, request, (pid_t *)request->recorded->data, request->recorded->len));
    background->recorder =
        kp_recorder_new(background->options->output_path ?: KP_DEFAULT_RECORDING);
    background->recording = kp_live_start(&live, &background->recorder->sink, &error);
    if (background->recording && kp_recorder_flush(background->recorder, &error))
        background->recording_timer =
            g_timeout_add(RECORDING_TICK_MS, on_recording_timer, background);
    else
        post_status(background, error->message, true);
}

/* False at the end. */
static bool handle_request(KpTopBackground *background)
{
    g_autoptr(GError) error = NULL;
    KpTopDetail failure = {0};

    g_mutex_lock(&background->lock);
    Request request = background->request;
    g_autoptr(GArray) held = request.recorded ? g_array_ref(request.recorded) : NULL;
    g_mutex_unlock(&background->lock);

    request.recorded = held;
    if (request.opening == background->done.opening) {
        if (background->watch && request.tick != background->done.tick)
            read_samples(background, request.focus);
    } else if (!request.ending && !open_vm(background, &request, &error)) {
        kp_top_detail_fail(&failure, error);
        post_detail(background, failure);
    }
    background->done.tick = request.tick;
    if (request.recording != background->done.recording)
        follow_recording(background, &request);
    return !request.ending;
}

static void *work(void *data)
{
    KpTopBackground *background = data;

    while (handle_request(background))
        g_main_context_iteration(NULL, TRUE);
    if (background->recording)
        tick_recording(background, true);
    g_clear_pointer(&background->watch, kp_watch_free);
    return NULL;
}

KpTopBackground *kp_top_background_new(const KpOptions *options, GSourceFunc on_news, void *data)
{
    KpTopBackground *background =
        KP_NEW((KpTopBackground){options, g_main_context_get_thread_default(), on_news, data});

    g_mutex_init(&background->lock);
    return background;
}

/* Only the VM that is open is sampled, and its stacks only while callers are shown. */
static void request_sampling(Request *request, const KpTop *top)
{
    pid_t pid = top->page == KP_PAGE_VM ? top->vm_pid : 0;

    request->opening += pid != request->pid || top->guest_tasks != request->guest_tasks ||
                        !top->focus.symbol != !request->focus.symbol;
    request->focus = top->focus;
    request->pid = pid;
    request->guest_tasks = top->guest_tasks;
}

bool kp_top_background_start(KpTopBackground *background, const KpTop *top, GError **error)
{
    request_sampling(&background->request, top);
    if (!open_vm(background, &background->request, error))
        return false;
    background->thread = g_thread_try_new("kvmprof-sample", work, background, error);
    return background->thread != NULL;
}

static void request_recording(Request *request, KpTop *top)
{
    g_autoptr(GArray) pids = top->recording ? kp_top_pids_on_screen(top) : NULL;

    if (pids && !pids->len) {
        top->recording = false;
        kp_top_set_status(top, "There is no VM to record.");
        return;
    }
    kp_top_set_status(top, pids ? "Starting to record..." : NULL);
    g_clear_pointer(&request->recorded, g_array_unref);
    request->recorded = g_steal_pointer(&pids);
    request->recording++;
}

void kp_top_background_follow(KpTopBackground *background, KpTop *top)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&background->lock);

    request_sampling(&background->request, top);
    if (top->recording != (background->request.recorded != NULL))
        request_recording(&background->request, top);
    g_main_context_wakeup(NULL);
}

void kp_top_background_tick(KpTopBackground *background)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&background->lock);

    background->request.tick++;
    g_main_context_wakeup(NULL);
}

void kp_top_background_take(KpTopBackground *background, KpTop *top)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&background->lock);
    bool is_wanted = background->detail_opening == background->request.opening &&
                     (!background->detail.functions ||
                      (kp_top_focus_equal(background->detail.focus, top->focus) &&
                       !(top->paused && top->detail.functions)));

    if (background->detail.notes && is_wanted) {
        kp_top_detail_clear(&top->detail);
        top->detail = background->detail;
        background->detail = (KpTopDetail){0};
    }
    kp_top_detail_clear(&background->detail);
    if (background->status)
        kp_top_set_status(top, background->status);
    g_clear_pointer(&background->status, g_free);
    if (background->ended_recording == background->request.recording) {
        g_clear_pointer(&background->request.recorded, g_array_unref);
        top->recording = false;
    }
}

const char *kp_top_background_finish(KpTopBackground *background)
{
    g_mutex_lock(&background->lock);
    background->request.ending = true;
    g_mutex_unlock(&background->lock);
    g_main_context_wakeup(NULL);
    if (background->thread)
        g_thread_join(g_steal_pointer(&background->thread));
    return background->final_status;
}

void kp_top_background_free(KpTopBackground *background)
{
    kp_top_background_finish(background);
    g_clear_pointer(&background->watch, kp_watch_free);
    g_clear_pointer(&background->request.recorded, g_array_unref);
    kp_top_detail_clear(&background->detail);
    g_free(background->status);
    g_free(background->final_status);
    g_mutex_clear(&background->lock);
    g_free(background);
}
