#include "kvm/observer.h"

#include "base/units.h"
#include "kvm/thread-clock.h"

struct KpObserver {
    const KpVms *vms;
    GHashTable *threads; /* Thread by index. */
    uint64_t start_ns;
};

typedef struct {
    KpThreadClock clock;
    KpThreadTime time;
    uint64_t seen_ns;
} Thread;

static void thread_free(void *data)
{
    kp_thread_clock_clear(&((Thread *)data)->clock);
    g_free(data);
}

static gboolean is_gone(G_GNUC_UNUSED void *key, void *thread, void *now_ns)
{
    return ((Thread *)thread)->seen_ns != *(uint64_t *)now_ns;
}

void kp_observer_read(KpObserver *observer, KpSink *sink)
{
    const GPtrArray *vms = kp_vms_list(observer->vms);
    g_autoptr(GPtrArray) times = g_ptr_array_new();
    KpInterval interval = KP_INTERVAL__INIT;

    interval.start_ns = observer->start_ns;
    interval.end_ns = observer->start_ns = kp_now_ns();
    for (guint v = 0; v < vms->len; v++) {
        const KpVm *vm = vms->pdata[v];
        KpThreadFacts facts = {.wall_ns = interval.end_ns - interval.start_ns,
                               .blocked_ns = KP_UNKNOWN,
                               .paused = g_str_equal(vm->record.state, "paused")};

        for (guint t = 0; t < vm->threads->len; t++) {
            const KpThread *known = vm->threads->pdata[t];
            void *key = GUINT_TO_POINTER(known->record.thread);
            Thread *thread = g_hash_table_lookup(observer->threads, key);

            if (!thread) {
                g_hash_table_insert(observer->threads, key, thread = g_new0(Thread, 1));
                kp_thread_clock_start(&thread->clock, known->tgid, known->record.tid,
                                      known->record.role == KP_ROLE__VCPU);
            } else if (kp_thread_clock_read(&thread->clock, false)) {
                kp_thread_time__init(&thread->time);
                thread->time.thread = known->record.thread;
                kp_thread_clock_split(&thread->clock, &facts, &thread->time);
                g_ptr_array_add(times, &thread->time);
            }
            thread->seen_ns = interval.end_ns;
        }
    }
    g_hash_table_foreach_remove(observer->threads, is_gone, &interval.end_ns);
    interval.n_threads = times->len;
    interval.threads = (KpThreadTime **)times->pdata;
    interval.no_waiting = !kp_host_counts_delay();
    interval.no_halt_polling = true;
    KP_SINK_SEND(sink, INTERVAL, interval, &interval);
}

KpObserver *kp_observer_new(const KpVms *vms, G_GNUC_UNUSED KpObserveFlags flags)
{
    KpObserver *observer = g_new0(KpObserver, 1);

    observer->vms = vms;
    observer->threads = g_hash_table_new_full(NULL, NULL, NULL, thread_free);
    kp_observer_read(observer, NULL);
    return observer;
}

void kp_observer_describe(const KpObserver *observer, KpSink *sink)
{
    KpInterval interval = KP_INTERVAL__INIT;

    interval.start_ns = interval.end_ns = observer->start_ns;
    KP_SINK_SEND(sink, INTERVAL, interval, &interval);
}

void kp_observer_free(KpObserver *observer)
{
    g_hash_table_unref(observer->threads);
    g_free(observer);
}
