/* The collector of samples, with their stacks, tasks and exits. */
#include "base/notes.h"
#include "kvm/events/count.h"
#include "kvm/guest/snapshots.h"
#include "src/guest/guest-stacks.h"
#include "src/live/collector.h"
#include "src/names/vmm-unwinder.h"

/* The periods of fewer samples say too little about a thread's cycles. */
#define MIN_CYCLE_SAMPLES 100

typedef struct {
    uint64_t guest;
    uint64_t host;
    uint64_t n_samples;
} Periods;

typedef struct {
    KpSink sink; /* It sums the periods of the samples that pass through it. */
    KpSink *next;
    KpSampler *sampler;
    KpVmmUnwinder *unwinder;
    KpGuestStacks *stacks;
    bool samples_cycles; /* The first event is cycles, on both sides. */
    GHashTable *periods; /* Periods by thread, in this interval. */
    bool has_gaps;       /* Samples of this interval were lost or throttled. */
    char *first_note;
    uint32_t n_noted_vms;
} Sampling;

static void pass_record(KpSink *sink, const KpRecord *record)
{
    Sampling *sampling = (Sampling *)sink;

    sampling->has_gaps |= record->kind_case == KP_RECORD__KIND_LOSS;
    if (record->kind_case == KP_RECORD__KIND_NOTE && !sampling->first_note)
        sampling->first_note = g_strdup(record->note->text);
    kp_sink_record(sampling->next, record);
}

static void pass_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    Sampling *sampling = (Sampling *)sink;

    for (const KpSample *sample = samples; sampling->samples_cycles && sample < samples + n_samples;
         sample++) {
        void *thread = GUINT_TO_POINTER(sample->thread);
        Periods *periods = g_hash_table_lookup(sampling->periods, thread);

        if (sample->event != 0)
            continue;
        if (!periods)
            g_hash_table_insert(sampling->periods, thread, periods = g_new0(Periods, 1));
        *(kp_mode_is_guest(sample->mode) ? &periods->guest : &periods->host) += sample->period;
        periods->n_samples++;
    }
    kp_sink_samples(sampling->next, samples, n_samples);
}

static void send_cycles(Sampling *sampling, KpSink *sink)
{
    KpCycles cycles = {0};
    GHashTableIter each;
    void *thread = NULL;

    g_hash_table_iter_init(&each, sampling->periods);
    for (const Periods *periods; g_hash_table_iter_next(&each, &thread, (void **)&periods);)
        if (!sampling->has_gaps && periods->n_samples >= MIN_CYCLE_SAMPLES)
            kp_cycles_add(&cycles, GPOINTER_TO_UINT(thread), periods->guest, periods->host);
    kp_cycles_send(&cycles, sink);
    g_hash_table_remove_all(sampling->periods);
    sampling->has_gaps = false;
}

static void *start(KpLive *live, GError **error)
{
    const KpLiveOptions *options = &live->options;
    const KpSampling *wanted = &options->sampling;

    if (kp_vms_list(live->vms)->len && !options->awaits_vms && !wanted->host_only &&
        !kp_vms_require_kvm(live->vms, error))
        return NULL;
    KpSampler *sampler = kp_sampler_new(live->vms, wanted, error);
    if (!sampler)
        return NULL;

    char **events = kp_sampler_event_names(sampler);
    Sampling *sampling = KP_NEW((Sampling){
        .sink = {pass_record, pass_samples},
        .sampler = sampler,
        .samples_cycles =
            g_str_equal(events[0], "cycles") && !wanted->guest_only && !wanted->host_only,
        .periods = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    });
    if (kp_sampler_copies_vmm_stacks(sampler)) {
        sampling->unwinder = kp_vmm_unwinder_new(live->vms);
        KpSampleHooks hooks = kp_vmm_unwinder_hooks(sampling->unwinder);
        kp_sampler_add_hooks(sampler, &hooks);
    }
    sampling->stacks = kp_guest_stacks_new(live->vms, live->guests, sampler, wanted,
                                           options->guest_tasks, live->naming ?: live->sink);
    live->unwinding = sampling->next = kp_guest_stacks_sink(sampling->stacks);
    live->run.events = events;
    live->run.n_events = g_strv_length(events);
    live->run.has_stacks = wanted->call_graph != KP_CALL_GRAPH_NONE;
    live->run.has_guest_stacks = kp_guest_stacks_has_kernel_stacks(sampling->stacks);
    live->run.has_user_stacks = kp_guest_stacks_has_user_stacks(sampling->stacks);
    live->run.has_tasks = kp_guest_stacks_has_tasks(sampling->stacks);
    return sampling;
}

static void note_emulated_vms(KpLive *live, Sampling *sampling)
{
    const GPtrArray *vms = kp_vms_list(live->vms);

    KP_EACH_POINTER (const KpVm, vm, vms) {
        if (vm->record.vm < sampling->n_noted_vms)
            continue;
        sampling->n_noted_vms = vm->record.vm + 1;
        if (kp_vm_is_sampled(vm) && !vm->uses_kvm)
            KP_NOTE(live->sink, vm->record.vm, NO_KVM);
    }
}

static bool begin(KpLive *live, void *state, GError **error)
{
    Sampling *sampling = state;

    if (!kp_sampler_start(sampling->sampler, &sampling->sink, error))
        return false;
    if (kp_vms_problem(live->vms))
        KP_NOTE(live->sink, KP_NO_VM, PRIVATE_ERROR, kp_vms_problem(live->vms));
    note_emulated_vms(live, sampling);
    return true;
}

static void drain(void *sampling, bool last)
{
    (last ? kp_sampler_stop : kp_sampler_drain)(((Sampling *)sampling)->sampler);
}

static void read_samples(KpLive *live, void *state, bool last)
{
    Sampling *sampling = state;

    sampling->has_gaps |= kp_guest_stacks_saw_discards(sampling->stacks);
    if (live->ends_interval)
        send_cycles(sampling, live->running & KP_COLLECT_TIME ? live->sink : NULL);
    note_emulated_vms(live, sampling);
    /* The samples were drained first, so a kernel that still runs now is the one they were in. */
    if (live->guests)
        kp_guest_kernels_refresh(live->guests);
    kp_guest_stacks_tick(sampling->stacks, last);
    if (!last)
        kp_sampler_follow(sampling->sampler);
}

static void check(KpLive *live, void *state, const GError *error, GArray *checks)
{
    const Sampling *sampling = state;
    g_autoptr(GError) no_stacks = NULL;
    g_autoptr(KpSnapshots) snapshots = kp_snapshots_new(live->vms,
                                                        &(KpSnapshotOptions){.stacks = true,
                                                                             .tasks = true,
                                                                             .programs = true,
                                                                             .user_stacks = true,
                                                                             .exits = true,
                                                                             .max_guests = 1},
                                                        &no_stacks);

    if (error)
        kp_check_add(checks, "sampling", KP_CHECK_FAILED, "%s", error->message);
    else if (sampling->first_note)
        kp_check_add(checks, "sampling", KP_CHECK_LIMITED, "%s", sampling->first_note);
    else
        kp_check_add(checks, "sampling", KP_CHECK_OK, "samples %s", live->run.events[0]);
    kp_check_outcome(checks, "bpf_stacks", no_stacks, "guest stacks and tasks can be taken");
}

static void stop(KpLive *live, void *state)
{
    g_autofree Sampling *sampling = state;

    live->unwinding = NULL;
    live->run.n_events = 0;
    kp_sampler_free(sampling->sampler);
    g_clear_pointer(&sampling->unwinder, kp_vmm_unwinder_free);
    kp_guest_stacks_free(sampling->stacks);
    g_hash_table_unref(sampling->periods);
    g_free(sampling->first_note);
}

const KpCollector kp_samples_collector = {.start = start,
                                          .begin = begin,
                                          .drain = drain,
                                          .read = read_samples,
                                          .check = check,
                                          .stop = stop};
