/* The sums of a guest's own counters. */
#include <math.h>

#include "base/cpu-list.h"
#include "src/totals/add.h"

const char *kp_cpu_mode_name(KpCpuMode mode)
{
    static const char *const names[KP_N_CPU_MODES] = {"user",   "nice", "system",  "idle",
                                                      "iowait", "irq",  "softirq", "steal"};

    return names[mode];
}

static void process_free(void *process)
{
    kp_message_free(((KpProcessTotals *)process)->record);
    g_free(process);
}

static KpVitalsTotals *vitals_new(void)
{
    return KP_NEW((KpVitalsTotals){
        .cpus = g_array_new(FALSE, TRUE, sizeof(KpGuestCpuTotals)),
        .disk_names = g_ptr_array_new_with_free_func(g_free),
        .processes = g_hash_table_new_full(NULL, NULL, NULL, process_free),
    });
}

static void forget_boot(KpVitalsTotals *vitals)
{
    g_clear_pointer(&vitals->first, kp_message_free);
    g_clear_pointer(&vitals->last, kp_message_free);
    g_clear_pointer(&vitals->tasks, kp_message_free);
    g_array_set_size(vitals->cpus, 0);
    g_hash_table_remove_all(vitals->processes);
    memset(vitals->cpu_ns, 0, sizeof(vitals->cpu_ns));
    vitals->sum.tasks_ns = 0;
}

static gboolean reset_process(G_GNUC_UNUSED void *pid, void *data, G_GNUC_UNUSED void *unused)
{
    KpProcessTotals *process = data;

    memset(&process->sum, 0, sizeof(process->sum));
    return process->has_ended;
}

/* Later sums start at the latest reading. */
static void restart_sums(KpVitalsTotals *vitals)
{
    kp_message_free(vitals->first);
    vitals->first = vitals->last ? kp_message_copy(vitals->last) : NULL;
    KP_EACH (KpGuestCpuTotals, cpu, vitals->cpus)
        memset(&cpu->sum, 0, sizeof(cpu->sum));
    g_hash_table_foreach_remove(vitals->processes, reset_process, NULL);
    memset(&vitals->sum, 0, sizeof(vitals->sum));
}

void kp_vitals_totals_reset(KpVitalsTotals *vitals)
{
    if (vitals->problem)
        forget_boot(vitals);
    restart_sums(vitals);
    g_queue_clear_full(&vitals->log, kp_message_free);
}

void kp_vitals_totals_free(KpVitalsTotals *vitals)
{
    forget_boot(vitals);
    g_queue_clear_full(&vitals->log, kp_message_free);
    g_array_unref(vitals->cpus);
    g_ptr_array_unref(vitals->disk_names);
    g_hash_table_unref(vitals->processes);
    g_free(vitals->problem);
    g_free(vitals->log_problem);
    g_free(vitals);
}

/*
 * For how long this CPU's vCPU ran in the last interval, less what the host kept from any vCPU: the
 * tick of a CPU in nohz_full mode is another CPU's job.
 */
static uint64_t free_run_ns(const KpVmTotals *vm, uint32_t cpu)
{
    uint64_t run_ns = 0;
    uint64_t free_ns = UINT64_MAX;

    /* That interval says nothing of this reading if it ended before the previous one. */
    if (vm->sum.end_ns <= vm->vitals->last->time_ns)
        return 0;
    KP_EACH_POINTER (const KpThreadTotals, vcpu, vm->last_vcpus) {
        const KpBudget *budget = &vcpu->last.budget;

        free_ns = MIN(free_ns, kp_budget_run_ns(budget) + budget->ns[KP_PART_IDLE]);
        if (vcpu->record->vcpu == cpu)
            run_ns = kp_budget_run_ns(budget);
    }
    return MIN(run_ns, free_ns);
}

static void add_cpu_times(KpVitalsTotals *vitals, KpGuestCpuTotals *totals, const KpGuestCpu *cpu,
                          bool is_new)
{
    const uint64_t now_ns[KP_N_CPU_MODES] = {cpu->user_ns,    cpu->nice_ns,   cpu->system_ns,
                                             cpu->idle_ns,    cpu->iowait_ns, cpu->irq_ns,
                                             cpu->softirq_ns, cpu->steal_ns};

    for (KpCpuMode mode = 0; mode < KP_N_CPU_MODES; mode++) {
        uint64_t *highest_ns = &totals->highest_ns[mode];
        uint64_t growth_ns = is_new ? 0 : kp_guest_growth(*highest_ns, now_ns[mode]);

        totals->sum.time_ns[mode] = kp_sum(totals->sum.time_ns[mode], growth_ns);
        if (!vitals->last)
            vitals->cpu_ns[mode] = kp_sum(vitals->cpu_ns[mode], now_ns[mode]);
        else if (growth_ns != KP_UNKNOWN)
            vitals->cpu_ns[mode] = kp_sum(vitals->cpu_ns[mode], growth_ns);
        *highest_ns = is_new || growth_ns == KP_UNKNOWN ? now_ns[mode] : *highest_ns + growth_ns;
    }
}

static void add_cpus(const KpVmTotals *vm, const KpVitalsRecord *record, uint64_t elapsed_ns)
{
    KpVitalsTotals *vitals = vm->vitals;
    guint n_earlier = vitals->cpus->len;

    g_array_set_size(vitals->cpus, MIN(record->n_cpus, KP_MAX_CPUS));
    for (guint i = 0; i < vitals->cpus->len; i++) {
        KpGuestCpuTotals *totals = &g_array_index(vitals->cpus, KpGuestCpuTotals, i);
        const KpGuestCpu *cpu = record->cpus[i];
        bool is_new = i >= n_earlier || totals->cpu != cpu->cpu;

        if (is_new)
            *totals = (KpGuestCpuTotals){cpu->cpu};
        add_cpu_times(vitals, totals, cpu, is_new);
        if (is_new)
            continue;

        const KpGuestCpu *before = vitals->last->cpus[i];
        bool is_still = cpu->is_idle == 0 && before->is_idle == 0 &&
                        cpu->scheduler_clock_ns != KP_UNKNOWN &&
                        cpu->scheduler_clock_ns == before->scheduler_clock_ns;

        totals->still_ns = is_still ? totals->still_ns + elapsed_ns : 0;
        totals->locked_ns =
            is_still ? totals->locked_ns + MIN(free_run_ns(vm, cpu->cpu), elapsed_ns) : 0;
        /* A burst that only one reading saw is not a queue. */
        totals->sum.queue_ns +=
            kp_sum(cpu->runnable_tasks, before->runnable_tasks) == KP_UNKNOWN
                ? NAN
                : (double)MIN(cpu->runnable_tasks, before->runnable_tasks) * (double)elapsed_ns;
    }
}

static void add_process(KpVitalsTotals *vitals, const KpGuestProcess *record)
{
    KpProcessTotals *process =
        g_hash_table_lookup(vitals->processes, GUINT_TO_POINTER(record->pid));

    if (process && process->record->start_ns == record->start_ns) {
        process->sum.cpu_ns =
            kp_sum(process->sum.cpu_ns, kp_guest_growth(process->record->cpu_ns, record->cpu_ns));
        process->sum.major_faults =
            kp_sum(process->sum.major_faults,
                   kp_guest_growth(process->record->major_faults, record->major_faults));
        kp_message_free(process->record);
    } else if (g_hash_table_size(vitals->processes) < KP_MAX_GUEST_PROCESSES) {
        bool has_just_started = vitals->tasks && record->start_ns != KP_UNKNOWN &&
                                record->start_ns >= vitals->last->uptime_ns;

        process = g_new0(KpProcessTotals, 1);
        process->sum.cpu_ns = has_just_started ? record->cpu_ns : 0;
        process->sum.major_faults = has_just_started ? record->major_faults : 0;
        g_hash_table_insert(vitals->processes, GUINT_TO_POINTER(record->pid), process);
    } else {
        return;
    }
    process->record = kp_message_copy(record);
    process->has_ended = false;
}

static gboolean has_left_no_trace(G_GNUC_UNUSED void *pid, void *data, G_GNUC_UNUSED void *unused)
{
    const KpProcessTotals *process = data;

    return process->has_ended && !process->sum.cpu_ns;
}

static void add_tasks(KpVitalsTotals *vitals, const KpVitalsRecord *record)
{
    KpGuestTasks rest = *record->tasks;

    KP_EACH_VALUE (KpProcessTotals, process, vitals->processes)
        process->has_ended = true;
    for (size_t i = 0; i < rest.n_processes; i++)
        add_process(vitals, rest.processes[i]);
    g_hash_table_foreach_remove(vitals->processes, has_left_no_trace, NULL);

    rest.n_processes = 0;
    rest.has_time_ns = true;
    rest.time_ns = rest.time_ns == KP_UNKNOWN ? record->time_ns : rest.time_ns;
    if (vitals->tasks)
        vitals->sum.tasks_ns += kp_guest_growth(vitals->tasks->time_ns, rest.time_ns);
    kp_message_free(vitals->tasks);
    vitals->tasks = kp_message_copy(&rest);
}

static void add_log(KpVitalsTotals *vitals, const KpGuestLog *log)
{
    g_free(vitals->log_problem);
    vitals->log_problem = g_strdup(log->problem);
    for (size_t i = 0; i < log->n_lines; i++) {
        g_queue_push_tail(&vitals->log, kp_message_copy(log->lines[i]));
        if (vitals->log.length > KP_MAX_LOG_LINES)
            kp_message_free(g_queue_pop_head(&vitals->log));
    }
}

static void keep_reading(KpVitalsTotals *vitals, KpVitalsRecord reading)
{
    for (size_t i = 0; i < reading.n_disks && vitals->disk_names->len < KP_MAX_GUEST_DISK_NAMES;
         i++)
        if (kp_guest_disk_is_used(reading.disks[i]) &&
            !g_ptr_array_find_with_equal_func(vitals->disk_names, reading.disks[i]->name,
                                              g_str_equal, NULL))
            g_ptr_array_add(vitals->disk_names, g_strdup(reading.disks[i]->name));
    reading.tasks = NULL;
    reading.log = NULL;
    kp_message_free(vitals->last);
    vitals->last = kp_message_copy(&reading);
    vitals->first = vitals->first ?: kp_message_copy(&reading);
}

static void add_reading(const KpVmTotals *vm, const KpVitalsRecord *record)
{
    KpVitalsTotals *vitals = vm->vitals;

    if (vitals->last && (vitals->has_new_process || vitals->last->boot != record->boot)) {
        /* A guest that was restored, or has migrated back, is still in the same boot. */
        vitals->sum.reboots +=
            !vitals->has_new_process || record->uptime_ns < vitals->last->uptime_ns;
        forget_boot(vitals);
    }
    vitals->has_new_process = false;

    uint64_t elapsed_ns = vitals->last ? record->time_ns - vitals->last->time_ns : 0;
    if (record->panicked == 1)
        vitals->sum.panicked_ns += MAX(elapsed_ns, 1);
    add_cpus(vm, record, elapsed_ns);
    if (record->tasks)
        add_tasks(vitals, record);
    keep_reading(vitals, *record);
    vitals->sum.has_reading = true;
}

void kp_totals_add_vitals(KpTotals *totals, const KpVitalsRecord *record)
{
    KpVmTotals *vm = kp_totals_vm(totals, record->vm);

    if (!vm)
        return;

    KpVitalsTotals *vitals = vm->vitals = vm->vitals ?: vitals_new();
    uint64_t since_ns = vitals->last ? vitals->last->time_ns : record->time_ns;
    bool is_held = kp_time_range_holds(totals->range, since_ns, record->time_ns);
    if (record->time_ns < since_ns || (!is_held && record->time_ns >= totals->range.to_ns))
        return;

    g_free(vitals->problem);
    vitals->problem = *record->problem ? g_strdup(record->problem) : NULL;
    if (record->log)
        add_log(vitals, record->log);
    if (!vitals->problem)
        add_reading(vm, record);
    if (!is_held)
        restart_sums(vitals);
}
