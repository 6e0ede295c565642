/* One thread does the reads in turn, and more threads join it only when it makes no progress. */
#include "kvm/timed-reads.h"

#include "base/error.h"

#define PATIENCE_US (250 * G_TIME_SPAN_MILLISECOND)
/* The first reads of a thousand VMs take longer than that together, though none is stuck. */
#define PATIENCE_FOR_EACH_US G_TIME_SPAN_MILLISECOND
#define NO_PROGRESS_US (25 * G_TIME_SPAN_MILLISECOND)

/* It is reference-counted, as is the next. */
struct KpTimedRead {
    void (*read)(void *data);
    void *data;
    GDestroyNotify free_data;
    int is_busy; /* It is atomic. */
};

typedef struct {
    GMutex lock;
    GCond finished;
    GPtrArray *reads;
    guint n_started;
    guint n_finished;
} Batch;

KpTimedRead *kp_timed_read_new(void (*read)(void *data), void *data, GDestroyNotify free_data)
{
    KpTimedRead *made = g_atomic_rc_box_new(KpTimedRead);

    *made = (KpTimedRead){read, data, free_data};
    return made;
}

void *kp_timed_read_data(KpTimedRead *read)
{
    return g_atomic_int_get(&read->is_busy) ? NULL : read->data;
}

static void clear_read(void *data)
{
    KpTimedRead *read = data;

    read->free_data(read->data);
}

void kp_timed_read_free(void *read)
{
    g_atomic_rc_box_release_full(read, clear_read);
}

GError *kp_timed_read_error(void)
{
    return g_error_new_literal(KP_ERROR, KP_ERROR_LIMIT,
                               "a read of QEMU's memory did not return in time\n"
                               "See whether QEMU is swapped out, or faults on a dead file server.");
}

static void clear_batch(void *data)
{
    Batch *batch = data;

    g_ptr_array_unref(batch->reads);
    g_mutex_clear(&batch->lock);
    g_cond_clear(&batch->finished);
}

static void work(void *data, G_GNUC_UNUSED void *unused)
{
    Batch *batch = data;

    g_mutex_lock(&batch->lock);
    while (batch->n_started < batch->reads->len) {
        KpTimedRead *read = batch->reads->pdata[batch->n_started++];

        g_mutex_unlock(&batch->lock);
        read->read(read->data);
        g_atomic_int_set(&read->is_busy, false);
        g_mutex_lock(&batch->lock);
        if (++batch->n_finished == batch->reads->len)
            g_cond_signal(&batch->finished);
    }
    g_mutex_unlock(&batch->lock);
    g_atomic_rc_box_release_full(batch, clear_batch);
}

static void add_workers(Batch *batch, guint count)
{
    static GThreadPool *pool;

    if (g_once_init_enter(&pool))
        g_once_init_leave(&pool, g_thread_pool_new(work, NULL, -1, false, NULL));
    for (guint i = 0; i < MIN(count, batch->reads->len - batch->n_started); i++)
        g_thread_pool_push(pool, g_atomic_rc_box_acquire(batch), NULL);
}

static void run_batch(Batch *batch)
{
    int64_t deadline_us = g_get_monotonic_time() + PATIENCE_US;
    int64_t latest_us = deadline_us + batch->reads->len * PATIENCE_FOR_EACH_US;

    g_mutex_lock(&batch->lock);
    add_workers(batch, 1);
    for (int64_t now_us; batch->n_finished < batch->reads->len &&
                         (now_us = g_get_monotonic_time()) < deadline_us;) {
        guint n_before = batch->n_finished;

        if (!g_cond_wait_until(&batch->finished, &batch->lock,
                               MIN(now_us + NO_PROGRESS_US, deadline_us)) &&
            batch->n_finished == n_before)
            add_workers(batch, batch->n_started - batch->n_finished);
        if (batch->n_finished != n_before)
            deadline_us = MIN(now_us + PATIENCE_US, latest_us);
    }
    g_mutex_unlock(&batch->lock);
}

void kp_timed_reads_run(const GPtrArray *reads)
{
    Batch *batch = g_atomic_rc_box_new0(Batch);

    g_mutex_init(&batch->lock);
    g_cond_init(&batch->finished);
    batch->reads = g_ptr_array_new_with_free_func(kp_timed_read_free);
    for (guint i = 0; i < reads->len; i++) {
        KpTimedRead *read = reads->pdata[i];

        g_atomic_int_set(&read->is_busy, true);
        g_ptr_array_add(batch->reads, g_atomic_rc_box_acquire(read));
    }
    run_batch(batch);
    g_atomic_rc_box_release_full(batch, clear_batch);
}
