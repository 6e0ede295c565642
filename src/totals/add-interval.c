#include "src/totals/add.h"

#include "base/cpu-list.h"
#include "base/notes.h"
#include "base/units.h"
#include "base/vm-state.h"

#define PER_MILLE 1000
/* Beyond these, tasks are "other tasks" and disks are left out. */
#define MAX_TASKS 16384
#define MAX_DISKS_OF_A_VM 256
/* A thread's CPU is read only if it runs for this share of an interval, and is stale otherwise. */
#define PLACED_RUN_SHARE 0.04
#define MAX_RUNNERS_OF_A_CORE 64

/* A VM's thread or a host task that ran in this interval. */
typedef struct {
    uint32_t core;
    uint32_t cpu;
    uint64_t run_ns;
    KpThreadTotals *thread;
    const KpTaskTotals *task;
} Runner;

typedef struct {
    KpTotals *totals;
    const KpInterval *interval;
    uint64_t wall_ns;
    GPtrArray *tasks; /* KpTaskTotals or NULL, as in the interval. */
    GArray *runners;
} Adding;

void kp_charges_add(GHashTable **charges, KpCharge charge)
{
    const void *key = (const void *)charge.task ?: (const void *)charge.thread ?: charge.vm;

    if (!*charges)
        *charges = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    KpCharge *sum = g_hash_table_lookup(*charges, key);
    if (sum)
        sum->ns += charge.ns;
    else
        g_hash_table_insert(*charges, (void *)key, KP_NEW(charge));
}

static KpTaskTotals *add_task(KpTotals *totals, const KpHostTask *record)
{
    g_autofree char *key = g_strconcat(record->comm, "\n", record->cgroup, NULL);
    KpTaskTotals *task = g_hash_table_lookup(totals->tasks, key);

    if (!task && g_hash_table_size(totals->tasks) >= MAX_TASKS)
        return NULL;
    if (!task)
        g_hash_table_insert(totals->tasks, g_steal_pointer(&key), task = g_new0(KpTaskTotals, 1));
    kp_message_free(task->record);
    task->record = kp_message_copy(record);
    task->read_bytes += record->read_bytes;
    task->written_bytes += record->written_bytes;
    return task;
}

static void add_blame(const Adding *adding, KpThreadTotals *victim, const KpBlame *blame,
                      uint64_t ns)
{
    KpCharge charge = {.ns = ns};

    switch (blame->holder_case) {
    case KP_BLAME__HOLDER_VM:
        charge.vm = kp_totals_vm(adding->totals, blame->vm);
        break;
    case KP_BLAME__HOLDER_TASK:
        charge.task = blame->task < adding->tasks->len ? adding->tasks->pdata[blame->task] : NULL;
        break;
    case KP_BLAME__HOLDER_OWN_THREAD:
        charge.thread = kp_totals_thread(adding->totals, blame->own_thread);
        charge.vm = victim->vm;
        break;
    case KP_BLAME__HOLDER_OWN_WORKER:
        charge.vm = victim->vm;
        break;
    default:
        break;
    }
    if (charge.vm || charge.task)
        kp_charges_add(&victim->sum.waited_for, charge);
    else if (blame->holder_case == KP_BLAME__HOLDER_VM ||
             blame->holder_case == KP_BLAME__HOLDER_OTHER_VMS)
        victim->sum.other_vms_ns += ns;
    else
        victim->sum.other_tasks_ns += ns;
}

/* A file may claim anything, and a part is never more than its whole. */
static uint64_t ns_within(uint64_t us, uint64_t whole_ns)
{
    return MIN(us, whole_ns / KP_NS_PER_US) * KP_NS_PER_US;
}

static void add_waits(const Adding *adding, KpThreadTotals *thread, const KpThreadTime *time,
                      uint64_t waiting_ns)
{
    KpWaits *waits = &thread->sum.waits;

    for (size_t i = 0; i < time->n_waits; i++)
        waits->counts[MIN(time->first_wait_bucket + i, KP_WAIT_BUCKETS - 1)] += time->waits[i];
    waits->worst_ns = MAX(waits->worst_ns, ns_within(time->worst_wait_us, KP_UNKNOWN));
    for (size_t i = 0; i < time->n_blame; i++) {
        uint64_t ns = ns_within(time->blame[i]->time_us, waiting_ns);

        waiting_ns -= ns;
        if (ns)
            add_blame(adding, thread, time->blame[i], ns);
    }
}

/* Any other thread was only last seen on its CPU, and may have run on others too. */
static bool is_pinned_to_its_cpu(const KpThreadTotals *thread)
{
    return thread->placement && g_str_equal(thread->placement->cpus, KP_DECIMAL(thread->cpu));
}

static void add_runner(const Adding *adding, KpThreadTotals *thread, uint64_t run_ns)
{
    const KpTotals *totals = adding->totals;

    if (thread->cpu >= totals->cpus->len || kp_share(run_ns, adding->wall_ns) < PLACED_RUN_SHARE)
        return;
    kp_charges_add(&g_array_index(totals->cpus, KpCpuTotals, thread->cpu).users,
                   (KpCharge){.vm = thread->vm, .ns = is_pinned_to_its_cpu(thread) ? run_ns : 0});
    if (thread->cpu < totals->cores->len)
        KP_APPEND(adding->runners, (Runner){g_array_index(totals->cores, uint32_t, thread->cpu),
                                            thread->cpu, run_ns, thread});
}

static void add_task_runners(const Adding *adding, const KpHostTask *record,
                             const KpTaskTotals *task)
{
    const GArray *cores = adding->totals->cores;

    for (size_t i = 0; task && i < MIN(record->n_run_cpus, record->n_run_us); i++)
        if (record->run_cpus[i] < cores->len)
            KP_APPEND(adding->runners,
                      (Runner){g_array_index(cores, uint32_t, record->run_cpus[i]),
                               record->run_cpus[i], ns_within(record->run_us[i], adding->wall_ns),
                               .task = task});
}

static void count_vm(const Adding *adding, KpVmTotals *vm)
{
    const KpVmRecord *record = vm->record;

    if (vm->sum.end_ns == adding->interval->end_ns)
        return;
    vm->sum.end_ns = adding->interval->end_ns;
    if (vm->latest)
        kp_time_range_widen(&vm->latest->timed, adding->totals->last);

    vm->sum.duration_ns += adding->wall_ns;
    vm->sum.ends_paused = kp_vm_state_is_stopped(record->state);
    if (vm->sum.ends_paused) {
        vm->sum.paused_ns += adding->wall_ns;
        g_free(vm->sum.pause_reason);
        vm->sum.pause_reason =
            g_strdup(kp_vm_state_is_paused(record->state) ? record->state_reason : record->state);
    }
}

static void add_thread(const Adding *adding, const KpThreadTime *time)
{
    KpThreadTotals *thread = kp_totals_thread(adding->totals, time->thread);
    /* A file may list a thread twice. */
    if (!thread || kp_budget_total_ns(&thread->last.budget))
        return;

    KpBudget budget = kp_budget_of(time, adding->interval);
    count_vm(adding, thread->vm);
    uint64_t interrupts_ns = ns_within(time->interrupts_us, budget.ns[KP_PART_BLOCKED]);
    if (thread->record->role == KP_ROLE__VCPU) {
        if (!thread->vm->last_vcpus->len)
            g_ptr_array_add(adding->totals->last_vms, thread->vm);
        g_ptr_array_add(thread->vm->last_vcpus, thread);
        thread->last.budget = budget;
        thread->last.interrupts_ns = interrupts_ns;
        thread->vm->last.run_ns += kp_budget_run_ns(&budget);
    } else {
        kp_budget_add(&thread->sum.budget, &budget);
    }
    thread->cpu = time->cpu;
    thread->sum.interrupts_ns += interrupts_ns;
    thread->sum.split_lock_sightings += time->in_split_lock != 0;
    thread->sum.split_lock_ns += time->in_split_lock ? adding->wall_ns : 0;
    thread->vm->sum.memory.has_split_locks |= time->in_split_lock || time->logged_split_lock;
    thread->vm->sum.async_faults += time->async_faults;
    add_waits(adding, thread, time, budget.ns[KP_PART_WAITING]);
    add_runner(adding, thread, kp_budget_run_ns(&budget));
}

static int by_core(const void *left, const void *right)
{
    const Runner *a = left;
    const Runner *b = right;

    return KP_COMPARE(a->core, b->core);
}

/* The overlap of two threads is estimated, as if they ran independently of each other. */
static void add_overlap(const Runner *own, const Runner *other, uint64_t wall_ns)
{
    const KpVmTotals *other_vm = other->thread ? other->thread->vm : NULL;

    if (own->thread && own->cpu != other->cpu && own->thread->vm != other_vm)
        kp_charges_add(
            &own->thread->sum.on_sibling,
            (KpCharge){other->task, other_vm,
                       .ns = (uint64_t)((double)own->run_ns * kp_share(other->run_ns, wall_ns))});
}

static void add_siblings(const Adding *adding)
{
    const Runner *runners = (const Runner *)adding->runners->data;

    g_array_sort(adding->runners, by_core);
    for (guint i = 0; i < adding->runners->len; i++)
        for (guint j = i + 1; j < MIN(adding->runners->len, i + MAX_RUNNERS_OF_A_CORE) &&
                              runners[j].core == runners[i].core;
             j++) {
            add_overlap(&runners[i], &runners[j], adding->wall_ns);
            add_overlap(&runners[j], &runners[i], adding->wall_ns);
        }
}

static void add_disk_use(KpVmTotals *vm, const KpDiskUse *use)
{
    if (!vm->sum.disks)
        vm->sum.disks = g_array_new(FALSE, FALSE, sizeof(KpDiskUse));
    KP_EACH (KpDiskUse, sum, vm->sum.disks) {
        if (sum->device == use->device) {
            sum->bytes += use->bytes;
            sum->requests += use->requests;
            return;
        }
    }
    if (vm->sum.disks->len < MAX_DISKS_OF_A_VM)
        g_array_append_vals(vm->sum.disks, use, 1);
}

static void add_vm_load(const Adding *adding, const KpVmLoad *load)
{
    KpVmTotals *vm = kp_totals_vm(adding->totals, load->vm);
    if (!vm)
        return;

    KpVmLoad *sum = &vm->sum.load;
    sum->read_bytes += load->read_bytes;
    sum->written_bytes += load->written_bytes;
    sum->received_bytes += load->received_bytes;
    sum->sent_bytes += load->sent_bytes;
    sum->io_stall_us += MIN(load->io_stall_us, adding->wall_ns / KP_NS_PER_US);
    sum->memory_stall_us += MIN(load->memory_stall_us, adding->wall_ns / KP_NS_PER_US);
    sum->major_faults += load->major_faults;
    sum->faults += load->faults;
    sum->numa_faults += load->numa_faults;
    sum->reclaim_scans += load->reclaim_scans;
    if (load->swapped_bytes)
        vm->memory.swapped_bytes = load->swapped_bytes;
    for (size_t i = 0; i < load->n_disks; i++)
        add_disk_use(vm, load->disks[i]);
}

static void add_disk(KpTotals *totals, const KpDiskLoad *disk)
{
    KpDiskLoad *sum = g_hash_table_lookup(totals->disks, GUINT_TO_POINTER(disk->device));

    if (!sum) {
        g_hash_table_insert(totals->disks, GUINT_TO_POINTER(disk->device), kp_message_copy(disk));
        return;
    }
    sum->busy_us += disk->busy_us;
    sum->requests += disk->requests;
    sum->request_us += disk->request_us;
}

static uint64_t per_mille_of(const uint32_t *list, size_t length, size_t cpu, uint64_t wall_ns)
{
    return cpu < length ? wall_ns / PER_MILLE * MIN(list[cpu], PER_MILLE) : 0;
}

static void add_host_load(KpTotals *totals, const KpHostLoad *load, uint64_t wall_ns)
{
    size_t n_cpus = MIN(load->n_busy, KP_MAX_CPUS);

    g_array_set_size(totals->cpus, MAX(totals->cpus->len, n_cpus));
    for (size_t cpu = 0; cpu < n_cpus; cpu++) {
        KpCpuTotals *sum = &g_array_index(totals->cpus, KpCpuTotals, cpu);

        sum->observed_ns += wall_ns;
        sum->busy_ns += per_mille_of(load->busy, n_cpus, cpu, wall_ns);
        sum->interrupts_ns += per_mille_of(load->interrupts, load->n_interrupts, cpu, wall_ns);
        sum->steal_ns += per_mille_of(load->steal, load->n_steal, cpu, wall_ns);
    }
    totals->sum.numa_faults += load->numa_faults;
    totals->sum.swapped_in_pages += load->swapped_in_pages;
    kp_totals_add_host_memory(totals, load);
    for (size_t i = 0; i < load->n_disks; i++)
        add_disk(totals, load->disks[i]);
}

void kp_totals_add_interval(KpTotals *totals, const KpInterval *interval)
{
    g_autoptr(GPtrArray) tasks = g_ptr_array_new();
    g_autoptr(GArray) runners = g_array_new(FALSE, FALSE, sizeof(Runner));
    Adding adding = {totals, interval, interval->end_ns - interval->start_ns, tasks, runners};
    bool has_disk_users = false;

    for (size_t i = 0; i < interval->n_tasks; i++) {
        g_ptr_array_add(tasks, add_task(totals, interval->tasks[i]));
        add_task_runners(&adding, interval->tasks[i], tasks->pdata[i]);
        has_disk_users |= interval->tasks[i]->read_bytes || interval->tasks[i]->written_bytes;
    }
    totals->last = (KpTimeRange){interval->start_ns, interval->end_ns};
    if (!totals->sum.duration_ns)
        totals->sum.start_ns = interval->start_ns;
    totals->sum.duration_ns += adding.wall_ns;
    totals->sum.blame_estimated |= interval->blame_estimated;
    totals->sum.blamed_ns += interval->has_blame ? adding.wall_ns : 0;
    totals->sum.disk_users_ns += has_disk_users ? adding.wall_ns : 0;
    totals->sum.lost_blame_ns += interval->lost_blame_us * KP_NS_PER_US;
    if (interval->host)
        add_host_load(totals, interval->host, adding.wall_ns);
    for (size_t i = 0; i < interval->n_threads; i++)
        add_thread(&adding, interval->threads[i]);
    for (size_t i = 0; i < interval->n_vms; i++)
        add_vm_load(&adding, interval->vms[i]);
    add_siblings(&adding);
}
