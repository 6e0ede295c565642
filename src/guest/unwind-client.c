#include "src/guest/unwind-client.h"

#include <string.h>

#include "src/guest/search-pace.h"
#include "src/sandbox/worker.h"

/* Ticks wait for the next batch of samples, and there may be none. */
#define MAX_WAITING_TICK_BYTES (16U << 20)

typedef struct {
    KpSample sample;
    KpSnapshot snapshot;
} Held;

typedef struct {
    GArray *held;         /* Empty for a load. */
    GArray *host_callers; /* Of each host sample in turn: the kernel's, then the VMM's. */
} Batch;

struct KpUnwindClient {
    KpStacksClient client;
    KpStacksSetup setup;
    KpWorker *process; /* NULL after `failure`. */
    GError *failure;
    GQueue unanswered; /* A Batch for each request. */
    uint64_t heard_ns;
    Batch *batch;
    GByteArray *request;
};

static Batch *new_batch(void)
{
    return KP_NEW((Batch){g_array_new(false, false, sizeof(Held)),
                          g_array_sized_new(false, false, sizeof(uint64_t), 1)});
}

static void free_batch(Batch *batch)
{
    g_array_unref(batch->held);
    g_array_unref(batch->host_callers);
    g_free(batch);
}

/* Passes the batch to the callbacks and frees it. False if there is no reply that fits it. */
static bool give_back(const KpUnwindClient *worker, Batch *batch, GBytes *reply)
{
    size_t n_samples = batch->held->len;
    g_autofree KpUnwoundSample *samples = g_new(KpUnwoundSample, n_samples);
    const uint64_t *callers = (const uint64_t *)batch->host_callers->data;

    for (size_t i = 0; i < n_samples; i++) {
        Held *held = &g_array_index(batch->held, Held, i);

        held->sample.kernel_callers = callers;
        held->sample.user_callers = callers += held->sample.n_kernel_callers;
        callers += held->sample.n_user_callers;
        samples[i] = (KpUnwoundSample){held->sample, &held->snapshot};
    }

    bool fits =
        reply && kp_unwind_reply_read(reply, &worker->setup, samples, n_samples, &worker->client);
    if (!fits)
        worker->client.unwound(worker->client.data, samples, n_samples);
    free_batch(batch);
    return fits;
}

static void stop(KpUnwindClient *worker)
{
    g_clear_pointer(&worker->process, kp_worker_free);
    while (worker->unanswered.length)
        give_back(worker, g_queue_pop_head(&worker->unanswered), NULL);
}

/* The advice of worker.c is about the kernel's names, and does not help here. */
static void explain_end(KpUnwindClient *worker, const GError *end)
{
    if (end->code == KP_ERROR_LIMIT)
        kp_fail(&worker->failure, KP_ERROR_LIMIT,
                "the worker that unwinds its stacks failed, or ran out of memory\n"
                "Report this as a bug if the guest is an ordinary one.");
    else
        worker->failure = g_error_copy(end);
}

static void receive(void *data)
{
    KpUnwindClient *worker = data;

    while (!worker->failure) {
        g_autoptr(GError) end = NULL;
        g_autoptr(GBytes) message = kp_worker_receive(worker->process, &end);

        if (end)
            explain_end(worker, end);
        if (!message)
            break;
        worker->heard_ns = kp_now_ns();
        if (!worker->unanswered.length ||
            !give_back(worker, g_queue_pop_head(&worker->unanswered), message))
            kp_fail(&worker->failure, KP_ERROR_MALFORMED,
                    "the worker that unwinds its stacks gave a malformed answer\n"
                    "Report this as a bug, with the guest's kernel release.");
    }
    if (!worker->failure && worker->unanswered.length &&
        kp_now_ns() - worker->heard_ns > KP_MAX_SILENCE_NS)
        kp_fail(&worker->failure, KP_ERROR_LIMIT,
                "the worker that unwinds its stacks stopped answering\n"
                "Try again when the host is less busy.");
    if (worker->failure)
        stop(worker);
}

static void start_batch(KpUnwindClient *worker)
{
    uint64_t kind = KP_STACKS_UNWIND;

    worker->batch = new_batch();
    worker->request = g_byte_array_append(g_byte_array_new(), (uint8_t *)&kind, sizeof(kind));
}

/* If the worker is too far behind to take the request, its samples go on without callers. */
static void ask(KpUnwindClient *worker, Batch *batch, const void *request, size_t size_bytes)
{
    if (!worker->process || !kp_worker_send(worker->process, request, size_bytes)) {
        give_back(worker, batch, NULL);
        return;
    }
    if (!worker->unanswered.length)
        worker->heard_ns = kp_now_ns();
    g_queue_push_tail(&worker->unanswered, batch);
}

void kp_unwind_client_reload(KpUnwindClient *worker)
{
    struct {
        uint64_t kind;
        KpStacksSetup setup;
    } request = {KP_STACKS_LOAD, worker->setup};

    ask(worker, new_batch(), &request, sizeof(request));
}

KpUnwindClient *kp_unwind_client_start(const KpGuestRam *ram, const KpStacksSetup *setup,
                                       const KpStacksClient *client, GError **error)
{
    KpWorker *process = kp_worker_start(ram, "stacks", KP_LASTING_CPU_S, error);

    if (!process)
        return NULL;

    KpUnwindClient *worker = g_new(KpUnwindClient, 1);
    *worker = (KpUnwindClient){*client, *setup, process};
    kp_worker_set_notify(process, receive, worker);
    start_batch(worker);
    kp_unwind_client_reload(worker);
    return worker;
}

static void add_snapshot(KpUnwindClient *worker, const KpSnapshot *snapshot)
{
    g_byte_array_append(worker->request, (const uint8_t *)snapshot,
                        (guint)kp_snapshot_bytes(snapshot));
}

void kp_unwind_client_add(KpUnwindClient *worker, const KpSample *sample,
                          const KpSnapshot *snapshot)
{
    Held held = {*sample, *snapshot};

    if (kp_mode_is_guest(sample->mode))
        held.sample.n_kernel_callers = held.sample.n_user_callers = 0;
    g_array_append_vals(worker->batch->host_callers, sample->kernel_callers,
                        held.sample.n_kernel_callers);
    g_array_append_vals(worker->batch->host_callers, sample->user_callers,
                        held.sample.n_user_callers);
    g_array_append_val(worker->batch->held, held);
    add_snapshot(worker, snapshot);
}

void kp_unwind_client_add_tick(KpUnwindClient *worker, const KpSnapshot *tick)
{
    if (worker->request->len < MAX_WAITING_TICK_BYTES)
        add_snapshot(worker, tick);
}

void kp_unwind_client_send(KpUnwindClient *worker)
{
    if (!worker->batch->held->len)
        return;
    ask(worker, worker->batch, worker->request->data, worker->request->len);
    g_byte_array_unref(worker->request);
    start_batch(worker);
}

bool kp_unwind_client_wait(KpUnwindClient *worker, uint64_t deadline_ns, GError **error)
{
    receive(worker);
    for (uint64_t now_ns = kp_now_ns(); worker->unanswered.length && now_ns < deadline_ns;
         now_ns = kp_now_ns()) {
        kp_worker_wait(worker->process, deadline_ns - now_ns);
        receive(worker);
    }
    if (worker->failure)
        g_propagate_error(error, g_error_copy(worker->failure));
    return !worker->failure;
}

void kp_unwind_client_free(KpUnwindClient *worker)
{
    if (!worker)
        return;
    stop(worker);
    give_back(worker, worker->batch, NULL);
    g_byte_array_unref(worker->request);
    g_clear_error(&worker->failure);
    g_free(worker);
}
