#include "kvm/observer/observer.h"

#include <unistd.h>

#include "base/units.h"
#include "kvm/observer/ledger.h"
#include "kvm/observer/split-locks.h"
#include "kvm/observer/vm-settings.h"
#include "kvm/procfs.h"

/* Settings cost tens of reads a VM, so each interval looks again at only a few. */
#define SETTINGS_PER_READ 4
#define SETTINGS_LAST_NS (400 * KP_NS_PER_MS)
#define URGENCY_OF_WAITING 20
#define WAITING_THAT_MATTERS 0.05
#define STALL_THAT_MATTERS 0.1

struct KpObserver {
    const KpVms *known;
    KpObserveFlags flags;
    uint64_t generation;
    uint64_t start_ns;

    GPtrArray *vms;         /* KpObservedVm, as in `known`. */
    GHashTable *vms_by_pid; /* It owns them. */
    GHashTable *threads;    /* KpObservedThread by tid */
    KpCgroupMounts mounts;
    KpQuotas *quotas;
    KpStatistics *statistics;
    KpHostReader *host;
    KpHostSettings host_settings;
    KpHostTasks *tasks;
    KpBlamer *blamer; /* NULL where there is no blame. */
    int kernel_log;

    /* The lists of the next interval. */
    GPtrArray *times, *loads;
    bool host_changed;
};

static void follow_threads(KpObserver *observer, KpObservedVm *vm)
{
    const GPtrArray *known_threads = vm->known->threads;

    g_ptr_array_set_size(vm->threads, 0);
    for (guint i = 0; i < known_threads->len; i++) {
        const KpThread *known = known_threads->pdata[i];
        void *tid = GINT_TO_POINTER(known->record.tid);
        KpObservedThread *thread = g_hash_table_lookup(observer->threads, tid);

        if (!thread || thread->index != known->record.thread) {
            thread = kp_observed_thread_new(known, vm);
            g_hash_table_insert(observer->threads, tid, thread);
            vm->settings_ns = 0;
        }
        thread->is_listed = true;
        g_ptr_array_add(vm->threads, thread);
    }
}

static KpObservedVm *follow_vm(KpObserver *observer, const KpVm *known)
{
    void *pid = GINT_TO_POINTER(known->record.pid);
    KpObservedVm *vm = g_hash_table_lookup(observer->vms_by_pid, pid);

    if (!vm || vm->index != known->record.vm) {
        g_hash_table_insert(observer->vms_by_pid, pid, vm = kp_observed_vm_new(known));
        if (observer->flags & KP_OBSERVE_EVIDENCE) {
            g_autofree char *directory = kp_vm_cgroup_directory(&observer->mounts, vm->pid);

            vm->reader = kp_vm_reader_new(vm->pid, directory);
        }
    }
    vm->known = known;
    vm->is_listed = true;
    return vm;
}

static gboolean is_unlisted(G_GNUC_UNUSED void *key, void *value, void *flag_offset)
{
    bool *is_listed = G_STRUCT_MEMBER_P(value, GPOINTER_TO_SIZE(flag_offset));
    bool was_listed = *is_listed;

    *is_listed = false;
    return !was_listed;
}

static void follow(KpObserver *observer)
{
    const GPtrArray *known = kp_vms_list(observer->known);
    bool threads_changed = observer->generation != kp_vms_generation(observer->known);

    observer->generation = kp_vms_generation(observer->known);
    g_ptr_array_set_size(observer->vms, 0);
    for (guint i = 0; i < known->len; i++) {
        g_ptr_array_add(observer->vms, follow_vm(observer, known->pdata[i]));
        if (threads_changed)
            follow_threads(observer, observer->vms->pdata[i]);
    }
    if (threads_changed)
        g_hash_table_foreach_remove(observer->threads, is_unlisted,
                                    GSIZE_TO_POINTER(offsetof(KpObservedThread, is_listed)));
    g_hash_table_foreach_remove(observer->vms_by_pid, is_unlisted,
                                GSIZE_TO_POINTER(offsetof(KpObservedVm, is_listed)));
}

static void note_split_locks(KpObserver *observer)
{
    for (pid_t tid;
         observer->kernel_log >= 0 && (tid = kp_split_locks_next(observer->kernel_log));) {
        KpObservedThread *thread = g_hash_table_lookup(observer->threads, GINT_TO_POINTER(tid));

        if (thread && thread->clock.is_vcpu && !thread->vm->split_locks) {
            thread->vm->split_locks = true;
            thread->vm->settings_ns = 0;
        }
    }
}

static void read_settings(KpObserver *observer, KpObservedVm *vm, uint64_t now_ns)
{
    const KpHostSettings *host = &observer->host_settings;
    bool many_nodes = false;

    for (size_t i = 0; i < host->n_nodes; i++)
        many_nodes |= host->nodes[i] != host->nodes[0];
    vm->settings_unsent |=
        kp_vm_settings_read(vm, observer->quotas, &observer->mounts, many_nodes, now_ns);
}

static KpObservedVm *stalest(const KpObserver *observer, uint64_t now_ns)
{
    KpObservedVm *found = NULL;
    uint64_t most = 0;

    for (guint i = 0; i < observer->vms->len; i++) {
        KpObservedVm *vm = observer->vms->pdata[i];
        uint64_t age_ns = now_ns - vm->settings_ns;
        uint64_t urgency = age_ns * (vm->waits ? URGENCY_OF_WAITING : 1);

        if (age_ns >= SETTINGS_LAST_NS && urgency > most) {
            found = vm;
            most = urgency;
        }
    }
    return found;
}

static void read_due_settings(KpObserver *observer, uint64_t now_ns)
{
    KpObservedVm *vm;

    observer->host_changed |= kp_host_reader_topology(observer->host, &observer->host_settings);
    note_split_locks(observer);
    for (guint i = 0; i < observer->vms->len; i++)
        if (!(vm = observer->vms->pdata[i])->settings_ns)
            read_settings(observer, vm, now_ns);
    for (int i = 0; i < SETTINGS_PER_READ && (vm = stalest(observer, now_ns)); i++)
        read_settings(observer, vm, now_ns);
}

static void take_sums(void *threads, pid_t tid, const struct kp_watched *sums)
{
    KpObservedThread *thread = g_hash_table_lookup(threads, GINT_TO_POINTER(tid));

    if (thread && thread->is_timed)
        kp_observed_thread_take_sums(thread, sums);
}

static void read_counters(KpObserver *observer, const KpHostHints *hints, uint64_t now_ns)
{
    for (guint i = 0; i < observer->vms->len; i++)
        kp_observed_vm_read_threads(observer->vms->pdata[i], observer->blamer,
                                    hints->some_cpu_is_full);
    if (observer->blamer)
        kp_blamer_read_threads(observer->blamer, take_sums, observer->threads);
    kp_quotas_read(observer->quotas, now_ns);
}

/* True if the VMM ran, as it must to use a disk. */
static bool split_times(KpObserver *observer, KpObservedVm *vm, const KpVmReading *reading)
{
    bool vmm_ran = false;

    vm->waits = false;
    kp_observed_vm_read_polling(vm, observer->statistics);
    for (guint i = 0; i < vm->threads->len; i++) {
        KpObservedThread *thread = vm->threads->pdata[i];
        const KpThreadTime *time = &thread->time;
        if (!thread->is_timed)
            continue;

        kp_observed_thread_split(thread, reading);
        uint64_t delay_ns = (time->waiting_us + time->throttled_us) * KP_NS_PER_US;
        if (thread->clock.is_vcpu || time->vmm_us || delay_ns)
            g_ptr_array_add(observer->times, &thread->time);
        vm->waits |= kp_share(delay_ns, reading->wall_ns) >= WAITING_THAT_MATTERS;
        vmm_ran |= time->vmm_us != 0;
    }
    return vmm_ran;
}

static void read_vms(KpObserver *observer, KpVmReading *reading)
{
    bool some_vm_stalls = false;

    for (guint i = 0; i < observer->vms->len; i++) {
        KpObservedVm *vm = observer->vms->pdata[i];
        bool vmm_ran = split_times(observer, vm, reading);
        KpVmLoad *load = vm->reader ? kp_vm_reader_read(vm->reader, reading, vmm_ran) : NULL;
        if (!load)
            continue;

        load->vm = vm->index;
        g_ptr_array_add(observer->loads, load);
        some_vm_stalls |=
            kp_share(load->io_stall_us * KP_NS_PER_US, reading->wall_ns) >= STALL_THAT_MATTERS;
    }
    g_clear_pointer(&reading->interfaces, g_hash_table_unref);
    if (some_vm_stalls)
        kp_host_tasks_add_disk_users(observer->tasks, observer->vms_by_pid);
}

/* Sends the interval with the settings that are unsent, or with all of them. */
static void send_interval(const KpObserver *observer, KpInterval interval, bool all, KpSink *sink)
{
    g_autoptr(GPtrArray) settings = g_ptr_array_new();

    for (guint i = 0; i < observer->vms->len; i++) {
        const KpObservedVm *vm = observer->vms->pdata[i];

        if (all || vm->settings_unsent)
            g_ptr_array_add(settings, vm->settings);
    }
    interval.n_vm_settings = settings->len;
    interval.vm_settings = (KpVmSettings **)settings->pdata;
    if (all || observer->host_changed)
        interval.host_settings = (KpHostSettings *)&observer->host_settings;
    interval.no_waiting = !kp_host_counts_delay();
    interval.has_blame = observer->blamer != NULL;
    KP_SINK_SEND(sink, INTERVAL, interval, &interval);
}

static bool knows_polling(const KpObserver *observer)
{
    bool has_kvm = false;

    for (guint i = 0; i < observer->vms->len; i++) {
        const KpObservedVm *vm = observer->vms->pdata[i];

        if (vm->polled_ns != KP_UNKNOWN)
            return true;
        has_kvm |= vm->known->uses_kvm;
    }
    return !has_kvm;
}

/* Fills in the interval, which lasts until the ledger is freed or the next is measured. */
static void measure(KpObserver *observer, KpLedger *ledger, KpInterval *interval)
{
    follow(observer);
    read_due_settings(observer, kp_now_ns());
    interval->start_ns = observer->start_ns;
    interval->end_ns = observer->start_ns = kp_now_ns();

    KpVmReading reading = {.wall_ns = interval->end_ns - interval->start_ns};
    reading.host = interval->host =
        kp_host_reader_read(observer->host, reading.wall_ns, &reading.hints);
    g_ptr_array_set_size(observer->times, 0);
    g_ptr_array_set_size(observer->loads, 0);
    kp_host_tasks_begin(observer->tasks);
    read_counters(observer, &reading.hints, interval->end_ns);
    read_vms(observer, &reading);
    if (observer->blamer)
        interval->lost_blame_us =
            kp_blamer_take_charges(observer->blamer, kp_ledger_add, ledger) / KP_NS_PER_US;
    kp_ledger_close(ledger);

    interval->no_halt_polling = !knows_polling(observer);
    interval->n_threads = observer->times->len;
    interval->threads = (KpThreadTime **)observer->times->pdata;
    interval->n_vms = observer->loads->len;
    interval->vms = (KpVmLoad **)observer->loads->pdata;
    interval->n_tasks = kp_host_tasks_list(observer->tasks)->len;
    interval->tasks = (KpHostTask **)kp_host_tasks_list(observer->tasks)->pdata;
}

static KpLedger *ledger_new(KpObserver *observer)
{
    return kp_ledger_new(observer->threads, observer->vms_by_pid, observer->tasks);
}

void kp_observer_read(KpObserver *observer, KpSink *sink)
{
    g_autoptr(KpLedger) ledger = ledger_new(observer);
    KpInterval interval = KP_INTERVAL__INIT;

    measure(observer, ledger, &interval);
    send_interval(observer, interval, false, sink);
    observer->host_changed = false;
    for (guint i = 0; i < observer->vms->len; i++)
        ((KpObservedVm *)observer->vms->pdata[i])->settings_unsent = false;
}

void kp_observer_describe(const KpObserver *observer, KpSink *sink)
{
    KpInterval interval = KP_INTERVAL__INIT;

    interval.start_ns = interval.end_ns = observer->start_ns;
    send_interval(observer, interval, true, sink);
}

/* Returns the reason if there is no blame, and else an empty text. */
static char *start_blamer(KpObserver *observer)
{
    const GPtrArray *vms = kp_vms_list(observer->known);
    g_autoptr(GError) error = NULL;
    size_t n_threads = 0;

    if (!(observer->flags & KP_OBSERVE_BLAME))
        return g_strdup("it was not measured in this run\nRun kvmprof why, or kvmprof record.");
    for (guint i = 0; i < vms->len; i++)
        n_threads += ((const KpVm *)vms->pdata[i])->threads->len;
    observer->blamer = kp_blamer_new(n_threads, &error);
    return g_strdup(error ? error->message : "");
}

KpObserver *kp_observer_new(const KpVms *vms, KpObserveFlags flags)
{
    g_auto(KpKeptFile) mounts = kp_kept_file("/proc/self/mounts");
    g_autoptr(GString) text = g_string_new(NULL);
    KpObserver *observer = g_new(KpObserver, 1);

    *observer = (KpObserver){
        .known = vms,
        .flags = flags,
        .vms = g_ptr_array_new(),
        .vms_by_pid = g_hash_table_new_full(NULL, NULL, NULL, kp_observed_vm_free),
        .threads = g_hash_table_new_full(NULL, NULL, NULL, kp_observed_thread_free),
        .mounts = kp_cgroup_mounts_parse(kp_kept_file_read_all(&mounts, text)),
        .quotas = kp_quotas_new(&observer->mounts),
        .statistics = kp_statistics_new(vms),
        .host = kp_host_reader_new("", flags & KP_OBSERVE_EVIDENCE),
        .host_settings = KP_HOST_SETTINGS__INIT,
        .tasks = kp_host_tasks_new(&observer->mounts),
        .kernel_log = flags & KP_OBSERVE_EVIDENCE ? kp_split_locks_open() : -1,
        .times = g_ptr_array_new(),
        .loads = g_ptr_array_new(),
    };
    int64_t halt_poll_ns = 0;
    kp_read_number(&halt_poll_ns, "/sys/module/kvm/parameters/halt_poll_ns");
    observer->host_settings.halt_poll_ns = halt_poll_ns;
    observer->host_settings.cgroup_v1 = observer->mounts.cpu_is_v1;
    observer->host_settings.no_blame = start_blamer(observer);

    g_autoptr(KpLedger) ledger = ledger_new(observer);
    measure(observer, ledger, &(KpInterval)KP_INTERVAL__INIT);
    return observer;
}

void kp_observer_free(KpObserver *observer)
{
    g_hash_table_unref(observer->threads);
    g_hash_table_unref(observer->vms_by_pid);
    g_ptr_array_unref(observer->vms);
    g_clear_pointer(&observer->blamer, kp_blamer_free);
    kp_quotas_free(observer->quotas);
    kp_statistics_free(observer->statistics);
    kp_host_reader_free(observer->host);
    kp_host_tasks_free(observer->tasks);
    kp_cgroup_mounts_clear(&observer->mounts);
    if (observer->kernel_log >= 0)
        close(observer->kernel_log);
    g_free(observer->host_settings.no_blame);
    g_ptr_array_unref(observer->times);
    g_ptr_array_unref(observer->loads);
    g_free(observer);
}
