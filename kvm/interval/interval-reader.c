#include "kvm/interval/interval-reader.h"

#include "base/notes.h"
#include "base/units.h"
#include "kvm/host/busy-processes.h"
#include "kvm/interval/blame-attribution.h"
#include "kvm/interval/memory-reader.h"
#include "kvm/interval/vm-settings.h"
#include "kvm/procfs.h"

/* Settings cost tens of reads, so each interval rereads those of only a few VMs. */
#define SETTINGS_PER_READ 4
#define SETTINGS_LAST_NS (400 * KP_NS_PER_MS)
#define URGENCY_OF_WAITING 20
#define WAITING_THAT_MATTERS 0.05
/* The share of one CPU from which the host's own processes are looked for on a host with SMT. */
#define HOST_LOAD_THAT_MATTERS 0.3
#define PER_MILLE 1000
#define COPIES_THAT_MATTER 10
#define EXITS_THAT_MATTER 0.05
#define STALL_THAT_MATTERS 0.1

struct KpIntervalReader {
    const KpVms *known;
    KpIntervalFlags flags;
    uint64_t start_ns;

    GPtrArray *vms;         /* KpTrackedVm, as in `known`. */
    GHashTable *vms_by_pid; /* Owns the KpTrackedVm. */
    GHashTable *threads;    /* KpTrackedThread by tid */
    KpCgroupMounts mounts;
    KpQuotas *quotas;
    KpStatistics *statistics;
    KpHostReader *host;
    KpHostSettings host_settings;
    KpHostTasks *tasks;
    KpBusyProcesses *processes;
    KpBlamer *blamer;      /* NULL where there is no blame. */
    bool blame_is_sampled; /* In the latest interval. */
    bool has_noted_estimate;
    KpMemoryReader *memory; /* NULL without evidence. */

    /* The lists of the next interval. */
    GPtrArray *times, *loads;
    bool host_changed;
};

static KpTrackedVm *follow_vm(KpIntervalReader *intervals, const KpVm *known)
{
    void *pid = GINT_TO_POINTER(known->record.pid);
    KpTrackedVm *vm = g_hash_table_lookup(intervals->vms_by_pid, pid);

    if (!vm || vm->index != known->record.vm) {
        g_hash_table_insert(intervals->vms_by_pid, pid,
                            vm = kp_tracked_vm_new(known, intervals->threads));
        if (intervals->flags & KP_INTERVAL_WITH_EVIDENCE) {
            g_autofree char *directory = kp_vm_cgroup_directory(&intervals->mounts, vm->pid);

            vm->memory_reader = kp_vm_memory_new("", vm->pid, directory);
            vm->reader = kp_vm_reader_new(vm->pid, directory, vm->memory_reader);
        }
    }
    kp_tracked_vm_follow(vm, known);
    vm->is_listed = true;
    return vm;
}

static gboolean is_unlisted(G_GNUC_UNUSED void *pid, void *value, G_GNUC_UNUSED void *data)
{
    KpTrackedVm *vm = value;
    bool was_listed = vm->is_listed;

    vm->is_listed = false;
    return !was_listed;
}

static void follow(KpIntervalReader *intervals)
{
    g_ptr_array_set_size(intervals->vms, 0);
    KP_EACH_POINTER (const KpVm, known, kp_vms_list(intervals->known))
        g_ptr_array_add(intervals->vms, follow_vm(intervals, known));
    g_hash_table_foreach_remove(intervals->vms_by_pid, is_unlisted, NULL);
}

static void read_settings(KpIntervalReader *intervals, KpTrackedVm *vm, uint64_t now_ns)
{
    const KpHostSettings *host = &intervals->host_settings;
    bool many_nodes = false;

    for (size_t i = 0; i < host->n_nodes; i++)
        many_nodes |= host->nodes[i] != host->nodes[0];
    vm->settings_unsent |=
        kp_vm_settings_read(vm, intervals->quotas, &intervals->mounts, many_nodes, now_ns);
}

static KpTrackedVm *stalest(const KpIntervalReader *intervals, uint64_t now_ns)
{
    KpTrackedVm *found = NULL;
    uint64_t most = 0;

    for (guint i = 0; i < intervals->vms->len; i++) {
        KpTrackedVm *vm = intervals->vms->pdata[i];
        uint64_t age_ns = now_ns - vm->settings_ns;
        uint64_t urgency = age_ns * (vm->waits ? URGENCY_OF_WAITING : 1);

        if (vm->settings_ns && age_ns >= SETTINGS_LAST_NS && urgency > most) {
            found = vm;
            most = urgency;
        }
    }
    return found;
}

static void read_missing_settings(KpIntervalReader *intervals, uint64_t now_ns)
{
    KP_EACH_POINTER (KpTrackedVm, vm, intervals->vms)
        if (!vm->settings_ns || vm->has_unplaced_threads)
            read_settings(intervals, vm, now_ns);
}

static void read_due_settings(KpIntervalReader *intervals, uint64_t now_ns)
{
    KpTrackedVm *vm;

    intervals->host_changed |= kp_host_reader_topology(intervals->host, &intervals->host_settings);
    if (intervals->memory)
        kp_memory_reader_read(intervals->memory, now_ns);
    for (int i = 0; i < SETTINGS_PER_READ && (vm = stalest(intervals, now_ns)); i++) {
        vm->settings_ns = 0;
        read_settings(intervals, vm, now_ns);
    }
    read_missing_settings(intervals, now_ns);
}

static void take_sums(void *data, pid_t tid, const struct kp_watched *sums)
{
    const KpIntervalReader *intervals = data;
    KpTrackedThread *thread = g_hash_table_lookup(intervals->threads, GINT_TO_POINTER(tid));

    if (thread && thread->is_timed)
        kp_tracked_thread_take_sums(thread, sums, intervals->blame_is_sampled);
}

static void read_counters(KpIntervalReader *intervals, const KpHostHints *hints, uint64_t now_ns)
{
    for (guint i = 0; i < intervals->vms->len; i++)
        kp_tracked_vm_read_threads(intervals->vms->pdata[i], intervals->blamer,
                                   hints->some_cpu_is_full);
    if (intervals->blamer) {
        intervals->blame_is_sampled = kp_blamer_has_paused(intervals->blamer);
        kp_blamer_read_threads(intervals->blamer, take_sums, intervals);
    }
    kp_quotas_read(intervals->quotas, now_ns);
}

/* True if the VMM ran, as it must to use a disk. */
static bool split_times(KpIntervalReader *intervals, KpTrackedVm *vm, const KpVmReading *reading)
{
    bool vmm_ran = false;

    vm->waits = false;
    kp_tracked_vm_read_polling(vm, intervals->statistics);
    KP_EACH_POINTER (KpTrackedThread, thread, vm->awake) {
        const KpThreadTime *time = &thread->time;
        if (!thread->is_timed)
            continue;

        kp_tracked_thread_split(thread, reading);
        uint64_t delay_ns = (time->waiting_us + time->throttled_us) * KP_NS_PER_US;
        if (thread->clock.is_vcpu || time->vmm_us || delay_ns)
            g_ptr_array_add(intervals->times, &thread->time);
        vm->waits |= kp_share(delay_ns, reading->wall_ns) >= WAITING_THAT_MATTERS;
        vmm_ran |= time->vmm_us != 0;
    }
    return vmm_ran;
}

/* Each page that KSM merges or splits off causes further exits, so a few copies can cost much. */
static bool may_suffer_from_ksm(const KpTrackedVm *vm, const KpVmReading *reading)
{
    if (reading->host->unshared_pages < COPIES_THAT_MATTER)
        return false;
    KP_EACH_POINTER (const KpTrackedThread, thread, vm->awake)
        if (kp_share(thread->time.exits_us * KP_NS_PER_US, reading->wall_ns) >= EXITS_THAT_MATTER)
            return true;
    return false;
}

static void read_vms(KpIntervalReader *intervals, KpVmReading *reading)
{
    bool memory_matters_to_all = reading->hints.memory_matters;
    bool some_vm_stalls = false;

    for (guint i = 0; i < intervals->vms->len; i++) {
        KpTrackedVm *vm = intervals->vms->pdata[i];
        bool vmm_ran = split_times(intervals, vm, reading);

        reading->hints.memory_matters = memory_matters_to_all || may_suffer_from_ksm(vm, reading);
        KpVmLoad *load = vm->reader ? kp_vm_reader_read(vm->reader, reading, vmm_ran) : NULL;
        if (!load)
            continue;

        load->vm = vm->index;
        g_ptr_array_add(intervals->loads, load);
        some_vm_stalls |=
            kp_share(load->io_stall_us * KP_NS_PER_US, reading->wall_ns) >= STALL_THAT_MATTERS;
    }
    /* With io_uring and no io controller, the host shows nothing of a VM's wait but the disk. */
    for (size_t i = 0; i < reading->host->n_disks; i++)
        some_vm_stalls |= kp_host_disk_is_saturated(reading->host->disks[i], reading->wall_ns);
    if (some_vm_stalls)
        kp_host_tasks_add_disk_users(intervals->tasks, intervals->vms_by_pid);
}

/* Whether the host's own processes are busy enough to matter to a vCPU on the same core. */
static bool host_may_share_cores(const KpIntervalReader *intervals, const KpVmReading *reading)
{
    const KpHostSettings *host = &intervals->host_settings;
    bool has_siblings = false;
    double busy_cpus = 0;

    for (size_t i = 0; i < host->n_cpus; i++)
        has_siblings |= host->cores[i] != host->cpus[i];
    if (!has_siblings)
        return false;
    for (size_t cpu = 0; cpu < reading->host->n_busy; cpu++)
        busy_cpus += (double)reading->host->busy[cpu] / PER_MILLE;
    KP_EACH_POINTER (const KpThreadTime, time, intervals->times)
        busy_cpus -= kp_share(
            (time->guest_us + time->exits_us + time->vmm_us + time->halt_polling_us) * KP_NS_PER_US,
            reading->wall_ns);
    return busy_cpus >= HOST_LOAD_THAT_MATTERS;
}

/* Sends the interval with the settings that are unsent, or with all of them. */
static void send_interval(const KpIntervalReader *intervals, KpInterval interval, bool all,
                          KpSink *sink)
{
    g_autoptr(GPtrArray) settings = g_ptr_array_new();

    for (guint i = 0; i < intervals->vms->len; i++) {
        const KpTrackedVm *vm = intervals->vms->pdata[i];

        if (all || vm->settings_unsent)
            g_ptr_array_add(settings, vm->settings);
    }
    interval.n_vm_settings = settings->len;
    interval.vm_settings = (KpVmSettings **)settings->pdata;
    if (all || intervals->host_changed)
        interval.host_settings = (KpHostSettings *)&intervals->host_settings;
    interval.no_waiting = !kp_host_counts_delay();
    interval.has_blame = intervals->blamer != NULL;
    KP_SINK_SEND(sink, INTERVAL, interval, &interval);
    if (intervals->memory)
        kp_memory_reader_send(intervals->memory, interval.end_ns, all, sink);
}

static bool knows_polling(const KpIntervalReader *intervals)
{
    bool has_kvm = false;

    for (guint i = 0; i < intervals->vms->len; i++) {
        const KpTrackedVm *vm = intervals->vms->pdata[i];

        if (vm->polled_ns != KP_UNKNOWN)
            return true;
        has_kvm |= vm->known->uses_kvm;
    }
    return !has_kvm;
}

/* Fills in the interval, which lasts until the attribution is freed or the next is measured. */
static void measure(KpIntervalReader *intervals, KpAttribution *attribution, KpInterval *interval)
{
    follow(intervals);
    read_due_settings(intervals, kp_now_ns());
    interval->start_ns = intervals->start_ns;
    interval->end_ns = intervals->start_ns = kp_now_ns();

    KpVmReading reading = {.wall_ns = interval->end_ns - interval->start_ns};
    reading.host = interval->host =
        kp_host_reader_read(intervals->host, reading.wall_ns, &reading.hints);
    g_ptr_array_set_size(intervals->times, 0);
    g_ptr_array_set_size(intervals->loads, 0);
    kp_host_tasks_begin(intervals->tasks);
    read_counters(intervals, &reading.hints, interval->end_ns);
    read_vms(intervals, &reading);
    read_missing_settings(intervals, interval->end_ns);
    if (intervals->memory)
        kp_memory_reader_find_split_locks(intervals->memory);
    if (intervals->flags & KP_INTERVAL_WITH_EVIDENCE && host_may_share_cores(intervals, &reading))
        kp_busy_processes_add(intervals->processes, intervals->tasks, intervals->vms_by_pid,
                              interval->start_ns, interval->end_ns);
    if (intervals->blamer)
        interval->lost_blame_us =
            kp_blamer_take_charges(intervals->blamer, kp_attribution_add, attribution) /
            KP_NS_PER_US;
    kp_attribution_close(attribution);
    interval->blame_estimated = intervals->blame_is_sampled;

    interval->no_halt_polling = !knows_polling(intervals);
    interval->n_threads = intervals->times->len;
    interval->threads = (KpThreadTime **)intervals->times->pdata;
    interval->n_vms = intervals->loads->len;
    interval->vms = (KpVmLoad **)intervals->loads->pdata;
    interval->n_tasks = kp_host_tasks_list(intervals->tasks)->len;
    interval->tasks = (KpHostTask **)kp_host_tasks_list(intervals->tasks)->pdata;
}

static KpAttribution *attribution_new(KpIntervalReader *intervals)
{
    return kp_attribution_new(intervals->threads, intervals->vms_by_pid, intervals->tasks);
}

void kp_interval_reader_read(KpIntervalReader *intervals, KpSink *sink)
{
    g_autoptr(KpAttribution) attribution = attribution_new(intervals);
    KpInterval interval = KP_INTERVAL__INIT;

    measure(intervals, attribution, &interval);
    if (interval.blame_estimated && sink && !intervals->has_noted_estimate) {
        KP_NOTE(sink, KP_NO_VM, BLAME_ESTIMATED);
        intervals->has_noted_estimate = true;
    }
    send_interval(intervals, interval, false, sink);
    intervals->host_changed = false;
    for (guint i = 0; i < intervals->vms->len; i++)
        ((KpTrackedVm *)intervals->vms->pdata[i])->settings_unsent = false;
}

void kp_interval_reader_describe(const KpIntervalReader *intervals, KpSink *sink)
{
    KpInterval interval = KP_INTERVAL__INIT;

    interval.start_ns = interval.end_ns = intervals->start_ns;
    send_interval(intervals, interval, true, sink);
}

/* Returns the reason if there is no blame, and else an empty text. */
static char *start_blamer(KpIntervalReader *intervals)
{
    const GPtrArray *vms = kp_vms_list(intervals->known);
    g_autoptr(GError) error = NULL;
    size_t n_threads = 0;

    if (!(intervals->flags & KP_INTERVAL_WITH_BLAME))
        return g_strdup("it was not measured in this run\nRun kvmprof why, or kvmprof record.");
    for (guint i = 0; i < vms->len; i++)
        n_threads += ((const KpVm *)vms->pdata[i])->threads->len;
    intervals->blamer = kp_blamer_new(n_threads, &error);
    return g_strdup(error ? error->message : "");
}

KpIntervalReader *kp_interval_reader_new(const KpVms *vms, KpIntervalFlags flags)
{
    g_auto(KpCachedFd) mounts = kp_cached_fd("/proc/self/mounts");
    g_autoptr(GString) text = g_string_new(NULL);
    KpIntervalReader *intervals = g_new(KpIntervalReader, 1);

    *intervals = (KpIntervalReader){
        .known = vms,
        .flags = flags,
        .vms = g_ptr_array_new(),
        .vms_by_pid = g_hash_table_new_full(NULL, NULL, NULL, kp_tracked_vm_free),
        .threads = g_hash_table_new(NULL, NULL),
        .mounts = kp_cgroup_mounts_parse(kp_cached_fd_read_all(&mounts, text)),
        .quotas = kp_quotas_new(&intervals->mounts),
        .statistics = kp_statistics_new(vms),
        .host = kp_host_reader_new("", flags & KP_INTERVAL_WITH_EVIDENCE),
        .host_settings = KP_HOST_SETTINGS__INIT,
        .processes = kp_busy_processes_new(),
        .tasks = kp_host_tasks_new(&intervals->mounts),
        .times = g_ptr_array_new(),
        .loads = g_ptr_array_new(),
    };
    if (flags & KP_INTERVAL_WITH_EVIDENCE)
        intervals->memory = kp_memory_reader_new(intervals->vms, intervals->threads);

    int64_t halt_poll_ns = 0;
    kp_read_number(&halt_poll_ns, "/sys/module/kvm/parameters/halt_poll_ns");
    intervals->host_settings.halt_poll_ns = halt_poll_ns;
    intervals->host_settings.cgroup_v1 = intervals->mounts.cpu_is_v1;
    intervals->host_settings.no_blame = start_blamer(intervals);
    if (flags & KP_INTERVAL_ONLY_CHECK)
        return intervals;

    g_autoptr(KpAttribution) attribution = attribution_new(intervals);
    measure(intervals, attribution, &(KpInterval)KP_INTERVAL__INIT);
    return intervals;
}

const char *kp_interval_reader_no_blame(const KpIntervalReader *intervals)
{
    return intervals->host_settings.no_blame;
}

void kp_interval_reader_free(KpIntervalReader *intervals)
{
    g_hash_table_unref(intervals->vms_by_pid);
    g_hash_table_unref(intervals->threads);
    g_ptr_array_unref(intervals->vms);
    g_clear_pointer(&intervals->blamer, kp_blamer_free);
    kp_quotas_free(intervals->quotas);
    kp_statistics_free(intervals->statistics);
    kp_host_reader_free(intervals->host);
    kp_busy_processes_free(intervals->processes);
    kp_host_tasks_free(intervals->tasks);
    kp_cgroup_mounts_clear(&intervals->mounts);
    g_clear_pointer(&intervals->memory, kp_memory_reader_free);
    g_free(intervals->host_settings.no_blame);
    g_ptr_array_unref(intervals->times);
    g_ptr_array_unref(intervals->loads);
    g_free(intervals);
}
