#include "kvm/events/sampler.h"

#include <errno.h>
#include <glib-unix.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "kvm/events/cpu-probes.h"
#include "kvm/events/ring.h"
#include "kvm/exits/storms.h"

#define MANY_RINGS 256
/* Bounds how often a full host's rings are looked at. */
#define REST_MS 5
#define FIRST_STORM_CHECK_MS 50
#define STORM_CHECK_MS 1000
#define FULL_PMU_SHARE 0.98

typedef struct {
    KpSampler *sampler;
    uint32_t vm;
    uint32_t index;
    pid_t tid;
    bool encrypted;
    uint64_t generation;
    KpProbe *probe;            /* NULL if the CPUs are sampled, and if it could not be opened. */
    KpMode last_guest_modes[]; /* For each event of the plan. */
} Thread;

struct KpSampler {
    const KpVms *vms;
    KpSamplingPlan *plan;
    KpProbeContext context;
    KpCpuProbes *cpus;   /* NULL if each thread has a probe of its own. */
    KpStorms *storms;    /* NULL unless the plan uses windows. */
    GHashTable *threads; /* Thread by index */
    uint64_t generation;
    guint watch;
    guint storm_timer;
    bool has_used_windows;
    KpBatch batch;
    uint64_t n_samples;
    size_t n_callers;
    uint64_t callers[16384]; /* Of the samples in the batch. */
};

static void flush(KpSampler *sampler)
{
    KpLossRecord *loss = &sampler->context.loss;

    kp_batch_flush(&sampler->batch);
    sampler->n_callers = 0;
    if (loss->lost_samples || loss->throttles) {
        loss->time_ns = kp_now_ns();
        KP_SINK_SEND(sampler->batch.sink, LOSS, loss, loss);
        kp_loss_record__init(loss);
    }
}

static const uint64_t *keep_callers(KpSampler *sampler, const uint64_t *callers, size_t n_callers)
{
    uint64_t *kept = sampler->callers + sampler->n_callers;

    sampler->n_callers += n_callers;
    return n_callers ? memcpy(kept, callers, n_callers * sizeof(*callers)) : NULL;
}

static void read_sample(void *data, unsigned event, const struct perf_event_header *record)
{
    Thread *thread = data;
    KpSampler *sampler = thread->sampler;
    KpSampleExtras extras = {thread->vm};
    KpSample sample;

    if (!kp_planned_event_read(&g_array_index(sampler->plan->events, KpPlannedEvent, event), record,
                               &sample, &extras))
        return;
    sample.thread = thread->index;
    kp_perf_sample_settle_guest_mode(&sample, &thread->last_guest_modes[event]);
    if (thread->encrypted && kp_mode_is_guest(sample.mode)) {
        sample.mode = KP_MODE_GUEST_KERNEL;
        sample.address = 0;
    }
    KP_EACH (const KpSampleHooks, hooks, sampler->context.hooks)
        if (hooks->complete)
            hooks->complete(hooks->data, &sample, &extras);
    if (sampler->n_callers + 2 * KP_MAX_CALLERS > G_N_ELEMENTS(sampler->callers))
        flush(sampler);
    sample.kernel_callers = keep_callers(sampler, sample.kernel_callers, sample.n_kernel_callers);
    sample.user_callers = keep_callers(sampler, sample.user_callers, sample.n_user_callers);
    *kp_batch_next(&sampler->batch) = sample;
    kp_batch_commit(&sampler->batch);
    sampler->n_samples++;
}

static void drain_thread(Thread *thread)
{
    if (thread->probe)
        kp_probe_read(thread->probe, read_sample, thread);
}

static void free_thread(void *data)
{
    Thread *thread = data;

    if (thread->sampler->cpus)
        kp_cpu_probes_remove_thread(thread->sampler->cpus, thread->tid, thread);
    g_clear_pointer(&thread->probe, kp_probe_free);
    g_free(thread);
}

static void drain_ready_threads(KpSampler *sampler, const struct epoll_event *ready, int n_ready)
{
    for (int i = 0; i < n_ready; i++) {
        Thread *thread = ready[i].data.ptr;

        drain_thread(thread);
        /* The thread has exited. */
        if (ready[i].events & EPOLLHUP)
            g_clear_pointer(&thread->probe, kp_probe_free);
    }
    /* A ring is readable for one poll only, which for the first was the main loop's. */
    KP_EACH_VALUE (Thread, thread, sampler->threads)
        if (thread->probe && kp_probe_is_filling(thread->probe))
            drain_thread(thread);
}

static gboolean watch_rings(void *data);

static gboolean on_rings_ready(int epoll_fd, G_GNUC_UNUSED GIOCondition condition, void *data)
{
    KpSampler *sampler = data;
    struct epoll_event ready[256];
    int n_ready = epoll_wait(epoll_fd, ready, G_N_ELEMENTS(ready), 0);

    if (sampler->cpus)
        kp_cpu_probes_drain(sampler->cpus);
    else
        drain_ready_threads(sampler, ready, n_ready);
    flush(sampler);
    sampler->watch = g_timeout_add(REST_MS, watch_rings, sampler);
    return G_SOURCE_REMOVE;
}

static gboolean watch_rings(void *data)
{
    KpSampler *sampler = data;

    sampler->watch = g_unix_fd_add(sampler->context.epoll_fd, G_IO_IN, on_rings_ready, sampler);
    return G_SOURCE_REMOVE;
}

/* A thread that has exited is no error. */
static void open_probe(Thread *thread, const KpThread *known, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(KpProbe) probe = kp_probe_open(&thread->sampler->context, known, -1, thread, &cause);

    if (!probe && cause->code != KP_ERROR_NOT_FOUND)
        g_propagate_error(error, g_steal_pointer(&cause));
    /* The tid may have gone to another process since the VMs were read. */
    if (!probe || (tgkill(known->tgid, thread->tid, 0) != 0 && errno == ESRCH))
        return;
    kp_probe_switch(probe, true);
    thread->probe = g_steal_pointer(&probe);
}

static bool has_events(const KpSamplingPlan *plan, const KpThread *thread)
{
    KP_EACH (const KpPlannedEvent, event, plan->events)
        if (!event->only_on_vcpus || thread->record.role == KP_ROLE__VCPU)
            return true;
    return false;
}

static void follow_thread(KpSampler *sampler, const KpVm *vm, const KpThread *known, GError **error)
{
    void *key = GUINT_TO_POINTER(known->record.thread);
    Thread *thread = g_hash_table_lookup(sampler->threads, key);
    unsigned n_events = sampler->plan->events->len;

    if (thread)
        thread->generation = sampler->generation;
    if (thread || !has_events(sampler->plan, known))
        return;
    thread = g_malloc(sizeof(Thread) + n_events * sizeof(KpMode));
    *thread = (Thread){sampler,           vm->record.vm,        known->record.thread,
                       known->record.tid, vm->record.encrypted, sampler->generation};
    for (unsigned i = 0; i < n_events; i++)
        thread->last_guest_modes[i] = KP_MODE_UNKNOWN;
    g_hash_table_insert(sampler->threads, key, thread);
    if (sampler->cpus)
        kp_cpu_probes_add_thread(sampler->cpus, known->tgid, thread->tid, thread);
    else
        open_probe(thread, known, error);
}

/* One VM's failure is a note, and the others go on. `error` gets the first. */
static bool follow_vm(KpSampler *sampler, const KpVm *vm, GError **error)
{
    g_autoptr(GError) cause = NULL;
    bool has_failed = false;

    KP_EACH_POINTER (const KpThread, known, vm->threads) {
        g_autoptr(GError) failure = NULL;

        follow_thread(sampler, vm, known, &failure);
        /* The kernel threads that serve a VM are root's, so its owner does without them. */
        has_failed |= failure && (failure->code != KP_ERROR_PERMISSION ||
                                  known->tgid == (pid_t)vm->record.pid);
        if (!cause)
            cause = g_steal_pointer(&failure);
    }
    if (cause)
        KP_NOTE(sampler->batch.sink, vm->record.vm, THREADS_NOT_SAMPLED, cause->message);
    if (!has_failed)
        return true;
    if (error && !*error)
        *error = g_steal_pointer(&cause);
    return false;
}

static gboolean drain_if_gone(G_GNUC_UNUSED void *key, void *value, G_GNUC_UNUSED void *data)
{
    Thread *thread = value;
    bool gone = thread->generation != thread->sampler->generation;

    if (gone)
        drain_thread(thread);
    return gone;
}

/* Returns whether a CPU was added. */
static bool follow_cpus(KpSampler *sampler)
{
    g_autoptr(GError) error = NULL;
    bool has_added = sampler->cpus && kp_cpu_probes_follow(sampler->cpus, &error);

    if (error)
        KP_NOTE(sampler->batch.sink, KP_NO_VM, CPUS_NOT_SAMPLED, error->message);
    return has_added;
}

/* Returns whether any VM is sampled in full. */
static bool follow_vms(KpSampler *sampler, GError **error)
{
    const GPtrArray *vms = kp_vms_list(sampler->vms);
    bool any = false;

    /* The threads that have gone are still known here. */
    if (sampler->cpus)
        kp_cpu_probes_drain(sampler->cpus);
    sampler->generation = kp_vms_generation(sampler->vms);
    for (unsigned i = 0; i < vms->len; i++)
        if (kp_vm_is_sampled(vms->pdata[i]))
            any |= follow_vm(sampler, vms->pdata[i], error);
    g_hash_table_foreach_remove(sampler->threads, drain_if_gone, NULL);
    flush(sampler);
    return any;
}

static gboolean follow_storms(void *data)
{
    KpSampler *sampler = data;
    g_autoptr(GArray) cpus = kp_storms_find(sampler->storms);

    if (kp_cpu_probes_use_windows(sampler->cpus, cpus) && !sampler->has_used_windows) {
        sampler->has_used_windows = true;
        KP_NOTE(sampler->batch.sink, KP_NO_VM, SAMPLED_IN_WINDOWS);
    }
    sampler->storm_timer = g_timeout_add(STORM_CHECK_MS, follow_storms, sampler);
    return G_SOURCE_REMOVE;
}

void kp_sampler_follow(KpSampler *sampler)
{
    if (follow_cpus(sampler))
        KP_NOTE(sampler->batch.sink, KP_NO_VM, CPUS_SAMPLED_LATE);
    if (sampler->generation == kp_vms_generation(sampler->vms))
        return;
    follow_vms(sampler, NULL);
    follow_cpus(sampler);
}

static size_t count_threads(const KpVms *all)
{
    const GPtrArray *vms = kp_vms_list(all);
    size_t n_threads = 0;

    for (unsigned i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[i];

        n_threads += kp_vm_is_sampled(vm) ? vm->threads->len : 0;
    }
    return n_threads;
}

static size_t choose_ring_size(const KpSampler *sampler)
{
    size_t n_rings = kp_sampling_plan_n_rings(sampler->plan, count_threads(sampler->vms));
    /* The kernel wakes the reader at half of it. Making rings is much of attaching to a full host.
     */
    size_t seconds = n_rings > MANY_RINGS ? 1 : 2;
    size_t wanted_bytes =
        MAX(seconds * sampler->plan->bytes_per_s, 4 * sampler->plan->max_sample_bytes);
    return kp_ring_size(MIN(wanted_bytes, KP_MAX_RING_BYTES), n_rings);
}

bool kp_sampler_start(KpSampler *sampler, KpSink *sink, GError **error)
{
    g_autoptr(GError) cause = NULL;

    sampler->batch.sink = sink;
    sampler->context.ring_bytes = choose_ring_size(sampler);
    sampler->context.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (sampler->context.epoll_fd < 0)
        return kp_fail_file(error, "create", "an epoll instance");
    if (sampler->context.ring_bytes < kp_sampling_plan_min_ring_bytes(sampler->plan))
        return kp_fail(error, KP_ERROR_LIMIT,
                       "too little memory may be locked for this many threads' stacks\n"
                       "Name fewer VMs, or run with CAP_IPC_LOCK.");
    watch_rings(sampler);
    kp_notes_drain(sampler->plan->notes, sink);

    bool any = follow_vms(sampler, &cause);
    if (sampler->cpus)
        kp_cpu_probes_follow(sampler->cpus, &cause);
    if (sampler->plan->uses_windows) {
        sampler->storms = kp_storms_new(sampler->vms);
        sampler->storm_timer = g_timeout_add(FIRST_STORM_CHECK_MS, follow_storms, sampler);
    }
    if (!cause || (any && !sampler->cpus && cause->code != KP_ERROR_LIMIT))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

void kp_sampler_drain(KpSampler *sampler)
{
    if (sampler->cpus)
        kp_cpu_probes_drain(sampler->cpus);
    KP_EACH_VALUE (Thread, thread, sampler->threads)
        drain_thread(thread);
    flush(sampler);
}

static void switch_probes(const KpSampler *sampler, bool on)
{
    if (sampler->cpus)
        kp_cpu_probes_switch(sampler->cpus, on);
    KP_EACH_VALUE (const Thread, thread, sampler->threads)
        if (thread->probe)
            kp_probe_switch(thread->probe, on);
}

/* The kernel lets events take turns on too few counters, and reports no loss for that. */
static void note_shared_pmu(KpSampler *sampler)
{
    KpProbeContext *context = &sampler->context;
    double share = kp_share(context->running_ns, context->enabled_ns);

    if (!(share < FULL_PMU_SHARE))
        return;
    if (share > 0)
        context->loss.lost_samples += (uint64_t)((double)sampler->n_samples * (1 / share - 1));
    KP_NOTE(sampler->batch.sink, KP_NO_VM, PMU_SHARED, KP_DECIMAL((uint64_t)(100 * share)));
}

void kp_sampler_stop(KpSampler *sampler)
{
    g_clear_handle_id(&sampler->storm_timer, g_source_remove);
    /* What was sampled during the last drain would never be read. */
    switch_probes(sampler, false);
    kp_sampler_drain(sampler);
    /* Before Linux 6.0 the kernel says what a full ring lost only along with its next sample. */
    if (sampler->context.hides_loss) {
        switch_probes(sampler, true);
        g_usleep(20 * G_TIME_SPAN_MILLISECOND);
        switch_probes(sampler, false);
        kp_sampler_drain(sampler);
    }
    g_hash_table_remove_all(sampler->threads);
    if (sampler->cpus)
        kp_cpu_probes_close(sampler->cpus);
    note_shared_pmu(sampler);
    flush(sampler);
}

KpSampler *kp_sampler_new(const KpVms *vms, const KpSampling *sampling, GError **error)
{
    KpSamplingPlan *plan = kp_sampling_plan_new(sampling, count_threads(vms), error);

    if (!plan)
        return NULL;
    KpSampler *sampler = g_new0(KpSampler, 1);
    sampler->vms = vms;
    sampler->plan = plan;
    sampler->context = (KpProbeContext){plan, g_array_new(FALSE, FALSE, sizeof(KpSampleHooks)), -1,
                                        .loss = KP_LOSS_RECORD__INIT};
    sampler->cpus = plan->on_cpus ? kp_cpu_probes_new(&sampler->context, read_sample) : NULL;
    sampler->threads = g_hash_table_new_full(NULL, NULL, NULL, free_thread);
    return sampler;
}

char **kp_sampler_event_names(const KpSampler *sampler)
{
    return (char **)sampler->plan->names->pdata;
}

bool kp_sampler_copies_vmm_stacks(const KpSampler *sampler)
{
    return sampler->plan->copies_vmm_stacks;
}

void kp_sampler_add_hooks(KpSampler *sampler, const KpSampleHooks *hooks)
{
    g_array_append_vals(sampler->context.hooks, hooks, 1);
}

void kp_sampler_free(KpSampler *sampler)
{
    g_clear_handle_id(&sampler->watch, g_source_remove);
    g_clear_handle_id(&sampler->storm_timer, g_source_remove);
    g_hash_table_unref(sampler->threads);
    g_clear_pointer(&sampler->cpus, kp_cpu_probes_free);
    g_clear_pointer(&sampler->storms, kp_storms_free);
    if (sampler->context.epoll_fd >= 0)
        close(sampler->context.epoll_fd);
    g_array_unref(sampler->context.hooks);
    kp_sampling_plan_free(sampler->plan);
    g_free(sampler);
}
