#include "src/cmd/top-background.h"

#include "src/cmd/top-recording.h"
#include "src/files/recorder.h"
#include "src/profile/watch.h"

#define RECORDING_TICK_MS 1000

/* Each number counts requests, so that an answer to an earlier one is told apart. */
typedef struct {
    unsigned opening;
    pid_t pid; /* 0 while no VM is open. */
    bool guest_tasks;
    unsigned tick;
    unsigned recording;
    GArray *recorded; /* pid_t; NULL for no recording. */
    bool ending;
} Orders;

struct KpTopBackground {
    const KpOptions *options;
    GMainContext *screen;
    GSourceFunc on_news;
    void *data;
    GThread *thread;

    /* The thread's. */
    Orders done;
    KpProbe *probe;
    KpTopRecording *recording;
    guint recording_timer;
    char *parting_word;

    GMutex lock; /* Over all that follows. */
    Orders orders;
    KpTopDetail detail; /* It has notes unless it was taken. */
    unsigned detail_opening;
    char *status;
    unsigned ended_recording;
};

static KpLiveOptions live_options(const KpTopBackground *background, const Orders *orders)
{
    KpLiveOptions live = background->options->live;

    live.guest_tasks = orders->guest_tasks;
    return live;
}

static KpTarget target_of(const KpTopBackground *background, const pid_t *pids, size_t n_pids)
{
    return (KpTarget){
        .pids = pids, .n_pids = n_pids, .connect_uri = background->options->target.connect_uri};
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

static bool open_probe(KpTopBackground *background, const Orders *orders, GError **error)
{
    KpLiveOptions live = live_options(background, orders);
    KpTarget target = target_of(background, &orders->pid, 1);

    background->done.opening = orders->opening;
    g_clear_pointer(&background->probe, kp_probe_free);
    if (!orders->pid)
        return true;
    live.samples_only = true;
    /* A VM=FILE is refused unless its VM is known, and it may be for one that is not open. */
    target.with_neighbours =
        live.symbol_files.kallsyms || live.symbol_files.modules || live.symbol_files.vmlinux;
    background->probe = kp_probe_new(&target, &live, true, error);
    return background->probe != NULL;
}

static void read_probe(KpTopBackground *background)
{
    KpNamedProfile *named = kp_probe_read(background->probe, false, NULL);

    if (named && named->vms->len) {
        const KpVmProfile *vm = &g_array_index(named->vms, KpVmProfile, 0);
        KpTopDetail detail = {0};

        kp_top_detail_take(&detail, named, vm, kp_probe_exits(background->probe, vm->record->vm));
        post_detail(background, detail);
    }
    g_clear_pointer(&named, kp_named_profile_free);
    kp_probe_reset(background->probe);
}

static void post_status(KpTopBackground *background, const char *text, bool has_ended)
{
    if (has_ended) {
        g_clear_handle_id(&background->recording_timer, g_source_remove);
        g_clear_pointer(&background->recording, kp_top_recording_free);
        g_free(background->parting_word);
        background->parting_word = g_strdup(text);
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
    g_autoptr(GError) error = NULL;
    g_autofree char *progress = kp_top_recording_tick(background->recording, last, &error);

    post_status(background, progress ?: error->message, last || !progress);
}

static gboolean on_recording_timer(void *background)
{
    tick_recording(background, false);
    return G_SOURCE_CONTINUE;
}

static void follow_recording(KpTopBackground *background, const Orders *orders)
{
    g_autoptr(GError) error = NULL;

    if (background->recording)
        tick_recording(background, true);
    background->done.recording = orders->recording;
    if (!orders->recorded)
        return;
    background->recording = kp_top_recording_start(
        background->options->output_path ?: KP_DEFAULT_RECORDING,
        target_of(background, (pid_t *)orders->recorded->data, orders->recorded->len),
        live_options(background, orders), &error);
    if (background->recording)
        background->recording_timer =
            g_timeout_add(RECORDING_TICK_MS, on_recording_timer, background);
    else
        post_status(background, error->message, true);
}

/* False at the end. */
static bool obey(KpTopBackground *background)
{
    g_autoptr(GError) error = NULL;
    KpTopDetail failure = {0};

    g_mutex_lock(&background->lock);
    Orders orders = background->orders;
    g_autoptr(GArray) held = orders.recorded ? g_array_ref(orders.recorded) : NULL;
    g_mutex_unlock(&background->lock);

    orders.recorded = held;
    if (orders.opening == background->done.opening) {
        if (background->probe && orders.tick != background->done.tick)
            read_probe(background);
    } else if (!orders.ending && !open_probe(background, &orders, &error)) {
        kp_top_detail_fail(&failure, error);
        post_detail(background, failure);
    }
    background->done.tick = orders.tick;
    if (orders.recording != background->done.recording)
        follow_recording(background, &orders);
    return !orders.ending;
}

static void *work(void *data)
{
    KpTopBackground *background = data;

    while (obey(background))
        g_main_context_iteration(NULL, TRUE);
    if (background->recording)
        tick_recording(background, true);
    g_clear_pointer(&background->probe, kp_probe_free);
    return NULL;
}

KpTopBackground *kp_top_background_new(const KpOptions *options, GSourceFunc on_news, void *data)
{
    KpTopBackground *background = g_new(KpTopBackground, 1);

    *background = (KpTopBackground){options, g_main_context_get_thread_default(), on_news, data};
    g_mutex_init(&background->lock);
    return background;
}

/* Only the VM that is open is sampled. */
static void order_sampling(Orders *orders, const KpTop *top)
{
    pid_t pid = top->view == KP_VIEW_VM ? top->vm_pid : 0;

    orders->opening += pid != orders->pid || top->guest_tasks != orders->guest_tasks;
    orders->pid = pid;
    orders->guest_tasks = top->guest_tasks;
}

bool kp_top_background_start(KpTopBackground *background, const KpTop *top, GError **error)
{
    order_sampling(&background->orders, top);
    if (!open_probe(background, &background->orders, error))
        return false;
    background->thread = g_thread_try_new("sampling", work, background, error);
    return background->thread != NULL;
}

static void order_recording(Orders *orders, KpTop *top)
{
    g_autoptr(GArray) pids = top->recording ? kp_top_pids_on_screen(top) : NULL;

    if (pids && !pids->len) {
        top->recording = false;
        kp_top_set_status(top, "There is no VM to record.");
        return;
    }
    kp_top_set_status(top, pids ? "Starting to record..." : NULL);
    g_clear_pointer(&orders->recorded, g_array_unref);
    orders->recorded = g_steal_pointer(&pids);
    orders->recording++;
}

void kp_top_background_follow(KpTopBackground *background, KpTop *top)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&background->lock);

    order_sampling(&background->orders, top);
    if (top->recording != (background->orders.recorded != NULL))
        order_recording(&background->orders, top);
    g_main_context_wakeup(NULL);
}

void kp_top_background_tick(KpTopBackground *background)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&background->lock);

    background->orders.tick++;
    g_main_context_wakeup(NULL);
}

void kp_top_background_take(KpTopBackground *background, KpTop *top)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&background->lock);
    bool is_wanted = background->detail_opening == background->orders.opening &&
                     !(top->paused && background->detail.functions);

    if (background->detail.notes && is_wanted) {
        kp_top_detail_clear(&top->detail);
        top->detail = background->detail;
        background->detail = (KpTopDetail){0};
    }
    kp_top_detail_clear(&background->detail);
    if (background->status)
        kp_top_set_status(top, background->status);
    g_clear_pointer(&background->status, g_free);
    if (background->ended_recording == background->orders.recording) {
        g_clear_pointer(&background->orders.recorded, g_array_unref);
        top->recording = false;
    }
}

const char *kp_top_background_finish(KpTopBackground *background)
{
    g_mutex_lock(&background->lock);
    background->orders.ending = true;
    g_mutex_unlock(&background->lock);
    g_main_context_wakeup(NULL);
    if (background->thread)
        g_thread_join(g_steal_pointer(&background->thread));
    return background->parting_word;
}

void kp_top_background_free(KpTopBackground *background)
{
    kp_top_background_finish(background);
    g_clear_pointer(&background->probe, kp_probe_free);
    g_clear_pointer(&background->orders.recorded, g_array_unref);
    kp_top_detail_clear(&background->detail);
    g_free(background->status);
    g_free(background->parting_word);
    g_mutex_clear(&background->lock);
    g_free(background);
}
