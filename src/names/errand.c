#include "src/names/errand.h"

#include "base/units.h"

#define N_THREADS 4

struct KpErrand {
    void (*run)(void *data);
    void *data;
    GDestroyNotify free_data;
    int done;
};

static GMutex lock;
static GCond finished;

static void clear_errand(void *data)
{
    KpErrand *errand = data;

    errand->free_data(errand->data);
}

void kp_errand_release(KpErrand *errand)
{
    if (errand)
        g_atomic_rc_box_release_full(errand, clear_errand);
}

static void run_errand(void *data, G_GNUC_UNUSED void *unused)
{
    KpErrand *errand = data;

    errand->run(errand->data);
    g_mutex_lock(&lock);
    g_atomic_int_set(&errand->done, true);
    g_cond_broadcast(&finished);
    g_mutex_unlock(&lock);
    kp_errand_release(errand);
}

KpErrand *kp_errand_start(void (*run)(void *data), void *data, GDestroyNotify free_data)
{
    static GThreadPool *pool;
    KpErrand *errand = g_atomic_rc_box_new(KpErrand);

    if (!pool)
        pool = g_thread_pool_new(run_errand, NULL, N_THREADS, false, NULL);
    *errand = (KpErrand){run, data, free_data, false};
    g_thread_pool_push(pool, g_atomic_rc_box_acquire(errand), NULL);
    return errand;
}

void *kp_errand_result(KpErrand *errand, uint64_t deadline_ns)
{
    if (deadline_ns) {
        g_mutex_lock(&lock);
        while (!g_atomic_int_get(&errand->done) &&
               g_cond_wait_until(&finished, &lock, (gint64)(deadline_ns / KP_NS_PER_US)))
            continue;
        g_mutex_unlock(&lock);
    }
    return g_atomic_int_get(&errand->done) ? errand->data : NULL;
}
