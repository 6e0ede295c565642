#include "src/guest/guest-stacks.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/notes.h"
#include "base/units.h"
#include "kvm/exits/exit-names.h"
#include "kvm/guest/policy.h"
#include "kvm/guest/snapshots.h"
#include "src/guest/contexts.h"
#include "src/guest/program-names.h"
#include "src/guest/restarts.h"
#include "src/guest/search-pace.h"
#include "src/guest/unwind-client.h"

/* A worker needs about this much, and all workers may take a sixteenth of the host's memory. */
#define WORKER_BYTES (UINT64_C(32) << 20)
#define PARTS_OF_MEMORY 16
/* This many workers may run on any host. It is also the most that may be starting at once. */
#define FEW_WORKERS 64
#define START_WAIT_NS (10 * KP_NS_PER_S)
#define TICK_WAIT_NS (100 * KP_NS_PER_MS)
#define LAST_WAIT_NS (20 * KP_NS_PER_S)
/* The host gets no sign when a guest patches its code or adds a CPU, so both are read again. */
#define RELOAD_NS (30 * KP_NS_PER_S)

typedef struct {
    KpGuestStacks *stacks;
    uint32_t vm;
    bool is_running; /* It has had a sample in guest mode. */
    bool was_tried;  /* A worker runs, or cannot be had in this boot of the guest. */
    bool is_loaded;
    bool was_turned_away;
    bool lacked_kernel; /* A note has said so. */
    uint16_t boot;
    uint32_t kernel_generation;
    uint64_t loaded_ns;
    uint64_t n_unanswered; /* Samples that no note has told of yet. */
    KpRestarts restarts;
    KpRamMap map;
    KpUnwindClient *worker;
    KpProgramNames names;
} Guest;

struct KpGuestStacks {
    KpSink sink;
    KpBatch batch; /* Its sink is the next stage. */
    const KpVms *vms;
    KpGuestKernels *kernels;
    KpSampler *sampler;
    KpSnapshotOptions options;
    KpSnapshots *snapshots; /* NULL where BPF cannot run. */
    KpContexts *contexts;
    KpNotes *notes;     /* They wait for a tick, so that they follow the records of their VMs. */
    GHashTable *guests; /* Guest by VM index. */
    unsigned n_workers;
    unsigned n_loaded;
    bool has_started;
    bool failed_to_attach;
    uint64_t n_discarded; /* The discarded samples that have been reported as lost so far. */
};

static const char *what_was_asked(const KpGuestStacks *stacks)
{
    static const char *const asked[2][2] = {{"exit reasons", "guest tasks"},
                                            {"guest stacks", "guest stacks or tasks"}};

    return asked[stacks->options.stacks][stacks->options.tasks];
}

static void note_missing(KpGuestStacks *stacks, uint32_t vm, const char *problem)
{
    KP_NOTE(&stacks->notes->sink, vm, NO_SNAPSHOTS, what_was_asked(stacks), problem);
}

static void pass_on(KpGuestStacks *stacks, uint32_t vm, const KpUnwoundSample *unwound)
{
    const KpSample *sample = &unwound->sample;
    const KpSnapshot *snapshot = unwound->snapshot;
    uint64_t program_address = unwound->program_address;
    KpContextRecord context = KP_CONTEXT_RECORD__INIT;
    char comm[KP_GUEST_COMM_BYTES + 1] = "";

    if (snapshot && snapshot->flags & KP_SNAPSHOT_HAS_TASK) {
        context.guest_comm = memcpy(comm, snapshot->guest_comm, KP_GUEST_COMM_BYTES);
        context.guest_pid = snapshot->guest_pid;
    }
    if (snapshot && snapshot->flags & KP_SNAPSHOT_HAS_EXIT) {
        context.exit_reason = (char *)kp_exit_name(snapshot->exit_code);
        context.exit_address = program_address ?: snapshot->ip;
    }
    if (snapshot && stacks->options.user_stacks) {
        bool has_entered =
            sample->mode == KP_MODE_GUEST_KERNEL && snapshot->flags & KP_SNAPSHOT_USER_IS_SAVED;

        context.has_user_stack = has_entered || sample->mode == KP_MODE_GUEST_USER;
        context.user_stack_is_short = has_entered && !unwound->user_stack_is_complete;
    }
    uint32_t number = kp_contexts_number(stacks->contexts, vm, &context);
    KpSample *copy = kp_batch_next(&stacks->batch);
    *copy = *sample;
    copy->context = number;
    if (program_address && sample->mode == KP_MODE_GUEST_USER)
        copy->address = program_address;
    kp_batch_commit(&stacks->batch);
}

static bool on_described(void *data, const uint8_t *record, size_t size_bytes)
{
    Guest *guest = data;

    return kp_program_names_pass_on(&guest->names, record, size_bytes, guest->stacks->batch.sink);
}

static void on_unwound(void *data, const KpUnwoundSample *samples, size_t n_samples)
{
    Guest *guest = data;
    KpGuestStacks *stacks = guest->stacks;

    for (size_t i = 0; i < n_samples && stacks->batch.sink; i++) {
        guest->n_unanswered += !samples[i].was_answered;
        pass_on(stacks, guest->vm, &samples[i]);
    }
    kp_batch_flush(&stacks->batch);
}

static void on_planned(void *data, const KpListWalks *walks)
{
    const Guest *guest = data;

    kp_snapshots_set_walks(guest->stacks->snapshots, guest->vm, walks);
}

static void note_limits(const Guest *guest, const KpGuestLayout *layout)
{
    const KpSnapshotOptions *options = &guest->stacks->options;
    if (options->tasks && !kp_guest_layout_has_tasks(layout))
        KP_NOTE(&guest->stacks->notes->sink, guest->vm, NO_TASK_LAYOUT);
    else if (!kp_guest_layout_has_cpus(layout))
        KP_NOTE(&guest->stacks->notes->sink, guest->vm, NO_KERNEL_VARIABLES);
}

static void on_loaded(void *data, const KpGuestLayout *layout)
{
    Guest *guest = data;
    g_autoptr(GError) error = NULL;

    if (!kp_snapshots_set_guest(guest->stacks->snapshots, guest->vm, &guest->map, layout, &error))
        note_missing(guest->stacks, guest->vm, error->message);
    else if (!guest->is_loaded)
        note_limits(guest, layout);
    guest->stacks->n_loaded += !guest->is_loaded;
    guest->is_loaded = true;
}

static void stop_worker(Guest *guest)
{
    if (!guest->worker)
        return;
    kp_snapshots_remove_guest(guest->stacks->snapshots, guest->vm);
    g_clear_pointer(&guest->worker, kp_unwind_client_free);
    guest->stacks->n_loaded -= guest->is_loaded;
    guest->is_loaded = false;
    guest->stacks->n_workers--;
}

static void finish_guest(Guest *guest)
{
    stop_worker(guest);
    if (guest->n_unanswered)
        KP_NOTE(&guest->stacks->notes->sink, guest->vm, SAMPLES_NOT_UNWOUND,
                KP_DECIMAL(guest->n_unanswered));
    guest->n_unanswered = 0;
}

static void free_guest(void *guest)
{
    finish_guest(guest);
    g_free(guest);
}

static bool has_room_for(Guest *guest)
{
    KpGuestStacks *stacks = guest->stacks;

    if (stacks->n_workers < stacks->options.max_guests)
        return stacks->n_workers - stacks->n_loaded < FEW_WORKERS;

    g_autofree char *problem =
        g_strdup_printf("with this host's memory they are read from at most %s at once\n"
                        "Name fewer with --domain.",
                        kp_counted(stacks->options.max_guests, "VM"));
    if (!guest->was_turned_away)
        note_missing(stacks, guest->vm, problem);
    guest->was_turned_away = true;
    return false;
}

static void start_worker(Guest *guest, const KpVm *vm)
{
    KpGuestStacks *stacks = guest->stacks;
    KpStacksClient client = {on_loaded, on_described, on_unwound, on_planned, guest};
    const KpSnapshotOptions *options = &stacks->options;
    bool programs = options->programs && kp_restarts_allow_programs(&guest->restarts);
    KpStacksSetup setup = {guest->names.last_file + 1, programs, programs && options->user_stacks};
    KpReadPurpose purposes = (options->stacks ? KP_READ_STACKS : 0) |
                             (options->tasks ? KP_READ_TASKS : 0) |
                             (options->programs ? KP_READ_PROGRAMS : 0);
    g_autoptr(GError) error = NULL;

    guest->was_tried = true;
    g_autoptr(KpGuestRam) ram = kp_guest_ram_open(vm, purposes, &error);
    guest->worker = ram ? kp_unwind_client_start(ram, &setup, &client, &error) : NULL;
    if (!guest->worker) {
        note_missing(stacks, guest->vm, error->message);
        return;
    }
    guest->map = ram->map;
    stacks->n_workers++;
}

static void follow_guest(Guest *guest, const KpVm *vm, const KpGuestKernel *kernel)
{
    KpGuestStacks *stacks = guest->stacks;
    /*
     * On a crowded host the workers go to the VMs that run. A VM that is restored or migrates in
     * has only a part of its memory until it runs.
     */
    bool is_wanted = guest->is_running ||
                     (!stacks->has_started && g_hash_table_size(stacks->guests) <= FEW_WORKERS);

    if (kernel->boot != guest->boot) {
        stop_worker(guest);
        guest->was_tried = false;
        guest->restarts = (KpRestarts){0};
        guest->boot = kernel->boot;
    }
    if (!guest->was_tried && kernel->symbols && is_wanted &&
        kp_now_ns() >= guest->restarts.next_start_ns && has_room_for(guest)) {
        start_worker(guest, vm);
    } else if (!guest->lacked_kernel && !kernel->symbols && kernel->problem && is_wanted) {
        KP_NOTE(&stacks->notes->sink, guest->vm, NO_SNAPSHOTS_YET, what_was_asked(stacks),
                kernel->problem);
        guest->lacked_kernel = true;
    } else if (guest->worker && (kernel->generation != guest->kernel_generation ||
                                 kp_now_ns() - guest->loaded_ns > RELOAD_NS)) {
        kp_unwind_client_reload(guest->worker);
    } else {
        return;
    }
    guest->kernel_generation = kernel->generation;
    guest->loaded_ns = kp_now_ns();
}

static Guest *find_guest(const KpGuestStacks *stacks, uint32_t vm)
{
    return g_hash_table_lookup(stacks->guests, GUINT_TO_POINTER(vm));
}

static void *new_guest(const KpVm *vm, void *stacks)
{
    Guest *guest = g_new(Guest, 1);

    *guest = (Guest){stacks, vm->record.vm, .names.vm = vm->record.vm};
    return guest;
}

static void follow_guests(KpGuestStacks *stacks)
{
    const GPtrArray *vms = kp_vms_list(stacks->vms);

    kp_vms_fill_table(stacks->vms, stacks->guests, kp_vm_is_sampled, new_guest, stacks);
    for (unsigned i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[i];
        const KpGuestKernel *kernel = kp_guest_kernels_get(stacks->kernels, vm->record.vm);
        Guest *guest = find_guest(stacks, vm->record.vm);

        if (kernel && guest)
            follow_guest(guest, vm, kernel);
    }
}

static void plan_restart(Guest *guest, const GError *failure)
{
    KpGuestStacks *stacks = guest->stacks;

    stop_worker(guest);
    if (!kp_search_may_help(failure)) {
        note_missing(stacks, guest->vm, failure->message);
        return;
    }
    guest->was_tried = false;
    kp_restarts_add_failure(&guest->restarts, kp_now_ns());
    KP_NOTE(&stacks->notes->sink, guest->vm, WORKER_RESTARTED, what_was_asked(stacks),
            failure->message);
    if (stacks->options.programs && !kp_restarts_allow_programs(&guest->restarts))
        KP_NOTE(&stacks->notes->sink, guest->vm, PROGRAMS_GIVEN_UP);
}

static void wait_for_workers(KpGuestStacks *stacks, uint64_t wait_ns, bool then_stop)
{
    uint64_t deadline_ns = kp_now_ns() + wait_ns;
    GHashTableIter iterator;
    void *value;

    g_hash_table_iter_init(&iterator, stacks->guests);
    while (g_hash_table_iter_next(&iterator, NULL, &value)) {
        Guest *guest = value;
        g_autoptr(GError) error = NULL;

        if (guest->worker && !kp_unwind_client_wait(guest->worker, deadline_ns, &error))
            plan_restart(guest, error);
        if (then_stop)
            finish_guest(guest);
    }
}

static bool needs_worker(const KpSample *sample, const KpSnapshot *snapshot, bool want_stacks)
{
    if (sample->mode == KP_MODE_GUEST_KERNEL)
        return want_stacks && (int64_t)sample->address < 0;
    /* A host sample's `ip` is that of the guest's instruction that caused the exit. */
    return snapshot->flags & KP_SNAPSHOT_HAS_TASK && snapshot->mm && (int64_t)snapshot->ip > 0;
}

static void on_tick(void *data, uint32_t vm, const KpSnapshot *tick)
{
    Guest *guest = find_guest(data, vm);

    if (guest && guest->is_loaded && tick->flags & KP_SNAPSHOT_HAS_TASK && (int64_t)tick->ip > 0)
        kp_unwind_client_add_tick(guest->worker, tick);
}

static void send_batch(G_GNUC_UNUSED void *vm, void *value, G_GNUC_UNUSED void *data)
{
    Guest *guest = value;

    if (guest->worker)
        kp_unwind_client_send(guest->worker);
}

static void on_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    KpGuestStacks *stacks = (KpGuestStacks *)sink;

    if (!stacks->snapshots) {
        kp_sink_samples(stacks->batch.sink, samples, n_samples);
        return;
    }
    kp_snapshots_collect(stacks->snapshots);
    for (size_t i = 0; i < n_samples; i++) {
        uint32_t vm = KP_NO_VM;
        g_autofree KpSnapshot *snapshot = kp_snapshots_take(stacks->snapshots, &samples[i], &vm);
        Guest *guest = snapshot ? find_guest(stacks, vm) : NULL;

        if (guest)
            guest->is_running |= kp_mode_is_guest(samples[i].mode);
        if (guest && guest->is_loaded &&
            needs_worker(&samples[i], snapshot, stacks->options.stacks))
            kp_unwind_client_add(guest->worker, &samples[i], snapshot);
        else
            pass_on(stacks, vm, &(KpUnwoundSample){samples[i], snapshot});
    }
    kp_batch_flush(&stacks->batch);
    g_hash_table_foreach(stacks->guests, send_batch, NULL);
}

static void on_record(KpSink *sink, const KpRecord *record)
{
    kp_sink_record(((KpGuestStacks *)sink)->batch.sink, record);
}

static void on_event_opened(void *data, int event_fd, const struct perf_event_attr *attr)
{
    KpGuestStacks *stacks = data;
    g_autoptr(GError) error = NULL;

    /* A tracepoint is never hit in a guest, and the kernel puts no such program on one. */
    if (attr->type == PERF_TYPE_TRACEPOINT || (attr->exclude_guest && !stacks->options.exits) ||
        kp_snapshots_attach(stacks->snapshots, event_fd, &error) || stacks->failed_to_attach)
        return;
    note_missing(stacks, KP_NO_VM, error->message);
    stacks->failed_to_attach = true;
}

static void on_snapshots_filling(void *data)
{
    kp_sampler_drain(((KpGuestStacks *)data)->sampler);
}

static uint32_t max_workers(void)
{
    uint64_t memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    return (uint32_t)MAX(memory_bytes / PARTS_OF_MEMORY / WORKER_BYTES, FEW_WORKERS);
}

/* An operator who allows only one of stacks and tasks still gets that one. */
static void drop_forbidden(KpGuestStacks *stacks)
{
    g_autoptr(GError) refusal = NULL;
    KpReadPurpose forbidden =
        kp_policy_forbidden_part(KP_POLICY_PATH, KP_READ_STACKS | KP_READ_TASKS, &refusal);

    stacks->options.stacks = !(forbidden & KP_READ_STACKS);
    stacks->options.tasks = !(forbidden & KP_READ_TASKS);
    if (forbidden)
        KP_NOTE(&stacks->notes->sink, KP_NO_VM, NO_SNAPSHOTS,
                stacks->options.tasks ? "guest stacks" : "guest tasks", refusal->message);
}

/* An operator who allows tasks and not programs still gets the names of the mapped files. */
static void choose_programs(KpGuestStacks *stacks, const KpSampling *sampling)
{
    KpSnapshotOptions *options = &stacks->options;
    g_autoptr(GError) refusal = NULL;

    options->programs = kp_policy_allows(KP_POLICY_PATH, KP_READ_PROGRAMS, &refusal);
    if (refusal && kp_policy_allows(KP_POLICY_PATH, KP_READ_TASKS, NULL))
        KP_NOTE(&stacks->notes->sink, KP_NO_VM, NO_SNAPSHOTS, KP_PROGRAM_FUNCTIONS,
                refusal->message);
    /* User stacks are dropped along with the kernel's, unless they alone were asked for. */
    options->user_stacks = options->programs && sampling->call_graph != KP_CALL_GRAPH_NONE &&
                           (options->stacks || sampling->user_callchains) &&
                           !sampling->kernel_callchains && !sampling->host_only;
    if (options->user_stacks && kp_snapshots_lack_sp())
        options->ticked = on_tick;
}

static void start(KpGuestStacks *stacks, const KpSampling *sampling)
{
    KpSnapshotOptions *options = &stacks->options;
    bool reads_guests = options->stacks || options->tasks;
    g_autoptr(GError) error = NULL;

    if (reads_guests && !stacks->kernels)
        note_missing(stacks, KP_NO_VM, "they are in the guests' memory\nDrop --no-guest-memory.");
    if (!reads_guests)
        stacks->kernels = NULL;
    if (!stacks->kernels && !options->exits)
        return;
    if (stacks->kernels && options->stacks && options->tasks)
        drop_forbidden(stacks);
    if (stacks->kernels && options->tasks)
        choose_programs(stacks, sampling);
    stacks->snapshots = kp_snapshots_new(stacks->vms, options, &error);
    if (!stacks->snapshots) {
        note_missing(stacks, KP_NO_VM, error->message);
        return;
    }
    kp_sampler_add_hooks(stacks->sampler, &(KpSampleHooks){on_event_opened, .data = stacks});
    if (stacks->kernels && options->stacks && kp_snapshots_lack_sp())
        KP_NOTE(&stacks->notes->sink, KP_NO_VM, STACKS_INFERRED);
    if (options->ticked)
        KP_NOTE(&stacks->notes->sink, KP_NO_VM, USER_STACKS_FROM_TICKS);
    if (stacks->kernels) {
        kp_guest_kernels_wait(stacks->kernels, START_WAIT_NS);
        follow_guests(stacks);
        wait_for_workers(stacks, START_WAIT_NS, false);
    }
}

KpGuestStacks *kp_guest_stacks_new(const KpVms *vms, KpGuestKernels *guests, KpSampler *sampler,
                                   const KpSampling *sampling, bool want_tasks, KpSink *next)
{
    KpGuestStacks *stacks = g_new0(KpGuestStacks, 1);
    bool has_call_graph = sampling->call_graph != KP_CALL_GRAPH_NONE;

    stacks->sink = (KpSink){on_record, on_samples};
    stacks->batch.sink = next;
    stacks->vms = vms;
    stacks->kernels = guests;
    stacks->sampler = sampler;
    stacks->options = (KpSnapshotOptions){
        .stacks = kp_sampling_has_guest_stacks(sampling),
        .tasks = want_tasks,
        .exits = has_call_graph && !sampling->guest_only,
        .max_guests = max_workers(),
        .filling = on_snapshots_filling,
        .data = stacks,
    };
    stacks->contexts = kp_contexts_new(next);
    stacks->notes = kp_notes_new(NULL);
    stacks->guests = g_hash_table_new_full(NULL, NULL, NULL, free_guest);
    start(stacks, sampling);
    stacks->has_started = true;
    return stacks;
}

KpSink *kp_guest_stacks_sink(KpGuestStacks *stacks)
{
    return &stacks->sink;
}

bool kp_guest_stacks_has_tasks(const KpGuestStacks *stacks)
{
    return stacks->options.tasks;
}

bool kp_guest_stacks_has_kernel_stacks(const KpGuestStacks *stacks)
{
    return stacks->options.stacks;
}

bool kp_guest_stacks_has_user_stacks(const KpGuestStacks *stacks)
{
    return stacks->options.user_stacks;
}

static void note_totals(KpGuestStacks *stacks)
{
    uint64_t n_dropped = kp_snapshots_n_dropped(stacks->snapshots);

    if (n_dropped)
        KP_NOTE(&stacks->notes->sink, KP_NO_VM, SNAPSHOTS_DROPPED, KP_DECIMAL(n_dropped));
}

bool kp_guest_stacks_saw_discards(const KpGuestStacks *stacks)
{
    return stacks->snapshots && kp_snapshots_n_discarded(stacks->snapshots) != stacks->n_discarded;
}

static void send_discarded(KpGuestStacks *stacks)
{
    KpLossRecord loss = KP_LOSS_RECORD__INIT;

    loss.time_ns = kp_now_ns();
    loss.lost_samples = kp_snapshots_n_discarded(stacks->snapshots) - stacks->n_discarded;
    stacks->n_discarded += loss.lost_samples;
    if (loss.lost_samples)
        KP_SINK_SEND(stacks->batch.sink, LOSS, loss, &loss);
}

void kp_guest_stacks_tick(KpGuestStacks *stacks, bool last)
{
    if (stacks->snapshots) {
        kp_snapshots_follow(stacks->snapshots);
        send_discarded(stacks);
        /* The worker of a VM that has ended gets this wait for its last samples. */
        wait_for_workers(stacks, last ? LAST_WAIT_NS : TICK_WAIT_NS, last);
        if (stacks->kernels && !last)
            follow_guests(stacks);
        if (last)
            note_totals(stacks);
    }
    kp_notes_drain(stacks->notes, stacks->batch.sink);
}

void kp_guest_stacks_free(KpGuestStacks *stacks)
{
    if (!stacks)
        return;
    stacks->batch.sink = NULL;
    g_hash_table_unref(stacks->guests);
    kp_snapshots_free(stacks->snapshots);
    kp_contexts_free(stacks->contexts);
    kp_notes_free(stacks->notes);
    g_free(stacks);
}
