#include "src/totals/vitals.h"

#include <math.h>

#include "base/hash.h"

/* A guest's counter over the whole time, in a function that has `first` and `last`. */
#define GROWTH(field) kp_guest_growth(first->field, last->field)
/* An absent message reads as one in which every number is unknown. */
#define OR_UNKNOWN(message, TYPE) ((message) ?: &(typeof(*(message)))TYPE##__INIT)

static double rate(const KpVitals *vitals, uint64_t count)
{
    return kp_share(count, vitals->duration_ns) * KP_NS_PER_S;
}

static uint64_t whole(double number)
{
    return number >= 0 ? (uint64_t)MIN(round(number), 0x1p63) : KP_UNKNOWN;
}

static double at_most_1(double share)
{
    return share > 1 ? 1 : share;
}

static double time_share(const KpVitals *vitals, uint64_t ns)
{
    return at_most_1(kp_share(ns, vitals->duration_ns));
}

static uint64_t flag(uint64_t value)
{
    return value == KP_UNKNOWN ? KP_UNKNOWN : value != 0;
}

/* For sorting with the largest first, and what is unknown last. */
static int descending(double a, double b)
{
    return KP_COMPARE(isnan(b) ? -1 : b, isnan(a) ? -1 : a);
}

static double mode_share(const uint64_t time_ns[KP_N_CPU_MODES], KpCpuMode mode)
{
    uint64_t all_ns = 0;

    for (KpCpuMode each = 0; each < KP_N_CPU_MODES; each++)
        all_ns = kp_sum(all_ns, time_ns[each]);
    return at_most_1(kp_share(time_ns[mode], all_ns));
}

double kp_guest_cpu_share(const KpGuestCpuTotals *cpu, KpCpuMode mode)
{
    return mode_share(cpu->sum.time_ns, mode);
}

static void set_cpus(KpVitals *vitals, const KpVitalsRecord *first, const KpVitalsRecord *last)
{
    uint64_t time_ns[KP_N_CPU_MODES] = {0};

    KP_EACH (const KpGuestCpuTotals, cpu, vitals->totals->cpus)
        for (KpCpuMode mode = 0; mode < KP_N_CPU_MODES; mode++)
            time_ns[mode] = kp_sum(time_ns[mode], cpu->sum.time_ns[mode]);
    for (KpCpuMode mode = 0; mode < KP_N_CPU_MODES; mode++)
        vitals->cpu[mode] = mode_share(time_ns, mode);
    vitals->n_cpus = last->n_cpus ?: KP_UNKNOWN;
    vitals->load_1 = kp_share(last->load_1, 100);
    vitals->load_5 = kp_share(last->load_5, 100);
    vitals->load_15 = kp_share(last->load_15, 100);
    vitals->runnable_tasks = last->runnable_tasks;
    vitals->blocked_tasks = last->blocked_tasks;
    vitals->context_switches_per_s = rate(vitals, GROWTH(context_switches));
}

bool kp_has_still_clock(const KpVitals *vitals)
{
    KP_EACH (const KpGuestCpuTotals, cpu, vitals->totals->cpus)
        for (KpCpuMode mode = 0; mode < KP_N_CPU_MODES; mode++)
            if (cpu->sum.time_ns[mode])
                return false;
    return vitals->n_cpus != KP_UNKNOWN;
}

bool kp_has_still_cpu(const KpVitals *vitals)
{
    KP_EACH (const KpGuestCpuTotals, cpu, vitals->totals->cpus)
        if (cpu->still_ns && cpu->still_ns >= MIN(vitals->duration_ns, KP_HUNG_NS))
            return true;
    return false;
}

/* It is unknown until every CPU has been seen to idle or to tick. */
static uint64_t is_hung(const KpVitals *vitals, const KpVitalsRecord *last)
{
    bool is_known = vitals->duration_ns && last->n_cpus && !kp_has_still_cpu(vitals);

    /* The kernel of a guest that was reset stands still too, until the next one is searched for. */
    if (vitals->totals->problem)
        return KP_UNKNOWN;
    KP_EACH (const KpGuestCpuTotals, cpu, vitals->totals->cpus)
        if (cpu->locked_ns >= KP_HUNG_NS)
            return 1;
    for (size_t i = 0; i < last->n_cpus; i++)
        is_known &=
            last->cpus[i]->is_idle != KP_UNKNOWN && last->cpus[i]->scheduler_clock_ns != KP_UNKNOWN;
    return is_known ? 0 : KP_UNKNOWN;
}

static void set_state(KpVitals *vitals, const KpVitalsRecord *first, const KpVitalsRecord *last)
{
    vitals->release = last->release;
    vitals->clock_source = last->clock_source;
    vitals->uptime_ns = last->uptime_ns;
    vitals->panicked = flag(last->panicked);
    vitals->hung = is_hung(vitals, last);
    vitals->soft_locked_up = flag(last->soft_locked_up);
    vitals->oopsed = flag(last->oopsed);
    vitals->polls_when_idle = flag(last->polls_when_idle);
    vitals->has_new_fault =
        rate(vitals, GROWTH(oopses)) > 0 || GROWTH(oopsed) == 1 || GROWTH(soft_locked_up) == 1;
    if (vitals->panicked == 1)
        vitals->state = "panicked";
    else if (vitals->hung == 1)
        vitals->state = "hung";
    else if (vitals->soft_locked_up == 1)
        vitals->state = "soft_lockup";
    else if (vitals->oopsed == 1)
        vitals->state = "oopsed";
    else if (vitals->panicked == 0 && vitals->hung == 0)
        vitals->state = "running";
}

static void set_memory(KpVitals *vitals, const KpGuestMemoryUse *first,
                       const KpGuestMemoryUse *last)
{
    vitals->total_bytes = last->total_bytes;
    vitals->available_bytes = last->available_bytes;
    vitals->free_bytes = last->free_bytes;
    vitals->cache_bytes = last->cache_bytes;
    vitals->swap_total_bytes = last->swap_total_bytes;
    vitals->swap_used_bytes = kp_guest_growth(last->swap_free_bytes, last->swap_total_bytes);
    vitals->balloon_bytes = last->balloon_bytes;
    vitals->swapped_in_bytes_per_s = whole(rate(vitals, GROWTH(swapped_in_bytes)));
    vitals->swapped_out_bytes_per_s = whole(rate(vitals, GROWTH(swapped_out_bytes)));
    vitals->major_faults_per_s = rate(vitals, GROWTH(major_faults));
    vitals->refaults_per_s = rate(vitals, GROWTH(file_refaults));
    vitals->oom_kills = last->oom_kills;
    vitals->new_oom_kills = vitals->duration_ns ? GROWTH(oom_kills) : KP_UNKNOWN;
}

static double pressure(const KpVitals *vitals, const KpGuestPressure *first,
                       const KpGuestPressure *last, bool is_full)
{
    return first && last ? time_share(vitals, is_full ? GROWTH(full_ns) : GROWTH(some_ns)) : NAN;
}

static void set_pressures(KpVitals *vitals, const KpVitalsRecord *first, const KpVitalsRecord *last)
{
    vitals->cpu_pressure = pressure(vitals, first->cpu_pressure, last->cpu_pressure, false);
    vitals->memory_pressure =
        pressure(vitals, first->memory_pressure, last->memory_pressure, false);
    vitals->memory_full_pressure =
        pressure(vitals, first->memory_pressure, last->memory_pressure, true);
    vitals->io_pressure = pressure(vitals, first->io_pressure, last->io_pressure, false);
    vitals->io_full_pressure = pressure(vitals, first->io_pressure, last->io_pressure, true);
}

static void set_network(KpVitals *vitals, const KpGuestNetwork *first, const KpGuestNetwork *last)
{
    vitals->receive_drops_per_s = rate(vitals, GROWTH(receive_drops));
    vitals->transmit_drops_per_s = rate(vitals, GROWTH(transmit_drops));
    vitals->udp_drops_per_s = rate(vitals, GROWTH(udp_buffer_drops));
    vitals->listen_drops_per_s = rate(vitals, GROWTH(tcp_listen_drops));
    vitals->retransmissions_per_s = rate(vitals, GROWTH(tcp_retransmissions));
    vitals->retransmitted =
        at_most_1(kp_share(GROWTH(tcp_retransmissions), GROWTH(tcp_sent_segments)));
}

static KpDiskVitals disk_vitals(const KpVitals *vitals, const KpGuestDisk *first,
                                const KpGuestDisk *last)
{
    uint64_t requests = kp_sum(GROWTH(reads), GROWTH(writes));
    uint64_t request_ns = kp_sum(GROWTH(read_ns), GROWTH(write_ns));

    if (GROWTH(flushes) != KP_UNKNOWN && GROWTH(flush_ns) != KP_UNKNOWN) {
        requests = kp_sum(requests, GROWTH(flushes));
        request_ns = kp_sum(request_ns, GROWTH(flush_ns));
    }
    return (KpDiskVitals){
        .name = last->name,
        .reads_per_s = rate(vitals, GROWTH(reads)),
        .writes_per_s = rate(vitals, GROWTH(writes)),
        .requests_per_s = rate(vitals, requests),
        .read_bytes_per_s = whole(rate(vitals, GROWTH(read_bytes))),
        .written_bytes_per_s = whole(rate(vitals, GROWTH(written_bytes))),
        .latency_ns = whole(kp_share(request_ns, requests)),
        .in_flight = last->in_flight,
        .queue = kp_share(request_ns, vitals->duration_ns),
    };
}

static int busiest_disk_first(const void *left, const void *right)
{
    const KpDiskVitals *a = left;
    const KpDiskVitals *b = right;

    return descending(a->queue, b->queue)
               ?: descending(kp_share(a->in_flight, 1), kp_share(b->in_flight, 1));
}

static GArray *list_disks(const KpVitals *vitals, const KpVitalsRecord *first,
                          const KpVitalsRecord *last)
{
    g_autoptr(GHashTable) earlier = g_hash_table_new(kp_text_hash, g_str_equal);
    GArray *disks = g_array_new(FALSE, FALSE, sizeof(KpDiskVitals));
    const KpGuestDisk unknown = KP_GUEST_DISK__INIT;

    for (size_t i = 0; i < first->n_disks; i++)
        g_hash_table_insert(earlier, first->disks[i]->name, first->disks[i]);
    for (size_t i = 0; i < last->n_disks; i++) {
        const KpGuestDisk *before = g_hash_table_lookup(earlier, last->disks[i]->name);

        if (kp_guest_disk_is_used(last->disks[i]))
            KP_APPEND(disks, disk_vitals(vitals, before ?: &unknown, last->disks[i]));
    }
    g_array_sort(disks, busiest_disk_first);
    return disks;
}

static KpQuotaVitals quota_vitals(const KpVitals *vitals, const KpGuestCgroup *first,
                                  const KpGuestCgroup *last, const KpGuestCgroup *named)
{
    /* The kernel sums the time over the group's CPUs, so the periods are the other bound. */
    double of_cpus = time_share(vitals, GROWTH(throttled_ns));
    double of_periods =
        rate(vitals, GROWTH(throttled_periods)) * kp_share(last->period_ns, KP_NS_PER_S);

    return (KpQuotaVitals){
        .path = named ? named->path : NULL,
        .cpus = kp_share(last->quota_ns, last->period_ns),
        .throttled = of_periods < of_cpus ? of_periods : of_cpus,
        .throttled_periods = at_most_1(kp_share(GROWTH(throttled_periods), GROWTH(periods))),
    };
}

static GHashTable *cgroups_by_id(KpGuestCgroup **cgroups, size_t n_cgroups)
{
    GHashTable *table = g_hash_table_new(g_int64_hash, g_int64_equal);

    for (size_t i = 0; i < n_cgroups; i++)
        g_hash_table_insert(table, &cgroups[i]->id, cgroups[i]);
    return table;
}

static int most_throttled_first(const void *a, const void *b)
{
    return descending(((const KpQuotaVitals *)a)->throttled, ((const KpQuotaVitals *)b)->throttled);
}

static GArray *list_quotas(const KpVitals *vitals, const KpVitalsRecord *first,
                           const KpVitalsRecord *last)
{
    const KpGuestTasks *tasks = OR_UNKNOWN(vitals->totals->tasks, KP_GUEST_TASKS);
    g_autoptr(GHashTable) earlier = cgroups_by_id(first->quotas, first->n_quotas);
    g_autoptr(GHashTable) named = cgroups_by_id(tasks->cgroups, tasks->n_cgroups);
    GArray *quotas = g_array_new(FALSE, FALSE, sizeof(KpQuotaVitals));
    const KpGuestCgroup unknown = KP_GUEST_CGROUP__INIT;

    for (size_t i = 0; i < last->n_quotas; i++) {
        const KpGuestCgroup *cgroup = last->quotas[i];
        const KpGuestCgroup *before = g_hash_table_lookup(earlier, &cgroup->id);

        KP_APPEND(quotas, quota_vitals(vitals, before ?: &unknown, cgroup,
                                       g_hash_table_lookup(named, &cgroup->id)));
    }
    g_array_sort(quotas, most_throttled_first);
    return quotas;
}

static int busiest_process_first(const void *left, const void *right)
{
    const KpProcessVitals *a = left;
    const KpProcessVitals *b = right;

    return descending(a->cpu, b->cpu)
               ?: descending(kp_share(a->resident_bytes, 1), kp_share(b->resident_bytes, 1))
                      ?: KP_COMPARE(a->pid, b->pid);
}

static GArray *list_processes(const KpVitalsTotals *totals)
{
    GArray *processes = g_array_new(FALSE, FALSE, sizeof(KpProcessVitals));

    KP_EACH_VALUE (const KpProcessTotals, process, totals->processes) {
        const KpGuestProcess *record = process->record;
        KpProcessVitals row = {
            .pid = record->pid,
            .parent_pid = record->parent_pid,
            .uid = record->uid,
            .name = record->name,
            .state = process->has_ended ? "X" : record->state,
            .nice = record->has_nice ? (double)record->nice : NAN,
            .threads = process->has_ended ? 0 : record->threads,
            .runnable_threads = process->has_ended ? 0 : record->runnable_threads,
            .cpu = kp_share(process->sum.cpu_ns, totals->sum.tasks_ns),
            .cpu_ns = record->cpu_ns,
            .resident_bytes = process->has_ended ? 0 : record->resident_bytes,
            .virtual_bytes = process->has_ended ? 0 : record->virtual_bytes,
            .major_faults_per_s =
                kp_share(process->sum.major_faults, totals->sum.tasks_ns) * KP_NS_PER_S,
            .cgroup = record->cgroup,
        };

        g_array_append_val(processes, row);
    }
    g_array_sort(processes, busiest_process_first);
    return processes;
}

static KpVitals figures(const KpVitalsTotals *totals, const KpVitalsRecord *first,
                        const KpVitalsRecord *last)
{
    KpVitals vitals = {totals, last->time_ns - first->time_ns, .reboots = totals->sum.reboots};

    set_state(&vitals, first, last);
    set_cpus(&vitals, first, last);
    set_memory(&vitals, OR_UNKNOWN(first->memory, KP_GUEST_MEMORY_USE),
               OR_UNKNOWN(last->memory, KP_GUEST_MEMORY_USE));
    set_pressures(&vitals, first, last);
    set_network(&vitals, OR_UNKNOWN(first->network, KP_GUEST_NETWORK),
                OR_UNKNOWN(last->network, KP_GUEST_NETWORK));
    vitals.disks = last->knows_disks ? list_disks(&vitals, first, last) : NULL;
    vitals.quotas = last->knows_quotas ? list_quotas(&vitals, first, last) : NULL;
    return vitals;
}

KpVitals kp_vitals_unknown(void)
{
    static const KpVitalsTotals no_totals;
    static const KpVitalsRecord nothing = KP_VITALS_RECORD__INIT;
    KpVitals vitals = figures(&no_totals, &nothing, &nothing);

    vitals.duration_ns = vitals.reboots = KP_UNKNOWN;
    return vitals;
}

bool kp_vitals_init(KpVitals *vitals, const KpVmTotals *vm)
{
    const KpVitalsTotals *totals = vm->vitals;

    if (!totals || !totals->sum.has_reading) {
        *vitals = kp_vitals_unknown();
        return false;
    }
    *vitals = figures(totals, totals->first, totals->last);
    if (g_hash_table_size(totals->processes))
        vitals->processes = list_processes(totals);
    return true;
}

void kp_vitals_clear(KpVitals *vitals)
{
    g_clear_pointer(&vitals->disks, g_array_unref);
    g_clear_pointer(&vitals->quotas, g_array_unref);
    g_clear_pointer(&vitals->processes, g_array_unref);
}

KpVitals *kp_vitals_new(const KpVmTotals *vm)
{
    KpVitals vitals;

    return vm->vitals && kp_vitals_init(&vitals, vm) ? KP_NEW(vitals) : NULL;
}

void kp_vitals_free(KpVitals *vitals)
{
    kp_vitals_clear(vitals);
    g_free(vitals);
}

const char *kp_vitals_problem(const KpVmTotals *vm)
{
    if (vm->vitals && vm->vitals->problem)
        return vm->vitals->problem;
    if (vm->vitals && vm->vitals->sum.has_reading)
        return NULL;
    return "its guest's own counters were not read\n"
           "Run kvmprof vitals on its host, without --no-guest-memory.";
}
