#include "base/cpu-list.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/record-index.h"
#include "base/units.h"
#include "base/vm-state.h"
#include "src/totals/add.h"

#define SCRAP_NS (50 * KP_NS_PER_MS)

#define REPLACE(kept, message)                                                                     \
    do {                                                                                           \
        kp_message_free(kept);                                                                     \
        (kept) = kp_message_copy(message);                                                         \
    } while (0)

static void thread_reset(KpThreadTotals *thread)
{
    g_clear_pointer(&thread->sum.waited_for, g_hash_table_unref);
    g_clear_pointer(&thread->sum.on_sibling, g_hash_table_unref);
    g_clear_pointer(&thread->sum.counts, g_hash_table_unref);
    memset(&thread->sum, 0, sizeof(thread->sum));
}

static void thread_clear(void *data)
{
    KpThreadTotals *thread = data;

    thread_reset(thread);
    kp_message_free(thread->record);
}

/* Threads and VMs that were joined have several indexes, and each index holds a reference. */
static void thread_release(void *thread)
{
    g_rc_box_release_full(thread, thread_clear);
}

static void vm_reset(KpVmTotals *vm)
{
    kp_interface_totals_reset(&vm->interfaces);
    kp_job_totals_clear(&vm->sum.jobs);
    if (vm->vitals)
        kp_vitals_totals_reset(vm->vitals);
    g_free(vm->sum.pause_reason);
    kp_disk_totals_reset(&vm->disks);
    g_clear_pointer(&vm->sum.disks, g_array_unref);
    g_clear_pointer(&vm->sum.exits, kp_exit_totals_free);
    g_clear_pointer(&vm->sum.memory.cache_steps, g_array_unref);
    memset(&vm->sum, 0, sizeof(vm->sum));
}

static void vm_clear(void *data)
{
    KpVmTotals *vm = data;

    vm_reset(vm);
    kp_message_free(vm->record);
    g_free(vm->label);
    g_free(vm->name);
    kp_disk_totals_clear(&vm->disks);
    g_clear_pointer(&vm->vitals, kp_vitals_totals_free);
    kp_message_free(vm->settings);
    kp_interface_totals_clear(&vm->interfaces);
    g_ptr_array_unref(vm->threads);
    g_array_unref(vm->thread_indexes);
    g_hash_table_unref(vm->duties);
    g_ptr_array_unref(vm->last_vcpus);
}

static void vm_release(void *vm)
{
    g_rc_box_release_full(vm, vm_clear);
}

static void task_free(void *task)
{
    kp_message_free(((KpTaskTotals *)task)->record);
    g_free(task);
}

static void cpu_clear(void *cpu)
{
    g_clear_pointer(&((KpCpuTotals *)cpu)->users, g_hash_table_unref);
}

static bool goes_on(const KpTotals *totals, const KpVmRecord *ended, const KpVmRecord *next)
{
    for (char **word = totals->options.domains; word && *word; word++)
        if (kp_vm_record_matches(ended, *word) != kp_vm_record_matches(next, *word))
            return false;
    return kp_vm_state_is_gone(ended->state) && kp_vm_is_restart(ended, next) &&
           ended->user_named == next->user_named && ended->selected == next->selected;
}

/* A twin has the UUID and the name of a process that still runs, as in a migration on one host. */
static uint32_t original_of(const KpTotals *totals, const KpVmRecord *record)
{
    void *index = NULL;
    const KpVmTotals *other =
        g_hash_table_lookup_extended(totals->newest, record->uuid, NULL, &index)
            ? kp_totals_vm(totals, GPOINTER_TO_UINT(index))
            : NULL;

    return other && !kp_vm_state_is_gone(other->record->state) &&
                   kp_vm_is_twin(other->record, record)
               ? other->original
               : record->vm;
}

static KpVmTotals *add_process(KpTotals *totals, const KpVmRecord *record)
{
    KpVmTotals *vm = g_hash_table_lookup(totals->ended_vms, kp_vm_identity(record));

    if (vm && goes_on(totals, vm->record, record)) {
        g_rc_box_acquire(vm);
    } else {
        vm = g_rc_box_new0(KpVmTotals);
        vm->threads = g_ptr_array_new_with_free_func(thread_release);
        vm->thread_indexes = g_array_new(FALSE, FALSE, sizeof(uint32_t));
        vm->duties = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
        vm->last_vcpus = g_ptr_array_new();
        vm->original = original_of(totals, record);
    }
    if (*record->uuid)
        g_hash_table_insert(totals->newest, g_strdup(record->uuid), GUINT_TO_POINTER(record->vm));
    if (totals->options.joins_restarts) {
        vm->latest = KP_NEW((KpVmmTotals){.predates_run = !totals->has_intervals});
        g_hash_table_insert(totals->processes, GUINT_TO_POINTER(record->vm), vm->latest);
    }
    vm->process = record->vm;
    vm->memory = kp_unknown_memory();
    if (vm->vitals)
        vm->vitals->has_new_process = true;
    g_hash_table_insert(totals->vms, GUINT_TO_POINTER(record->vm), vm);
    return vm;
}

static void keep_vm(KpTotals *totals, const KpVmRecord *record)
{
    KpVmTotals *vm = kp_totals_vm(totals, record->vm) ?: add_process(totals, record);
    uint32_t first = vm->record ? vm->record->vm : record->vm;

    /* A file repeats its records, those of a process that has ended too. */
    if (record->vm != vm->process)
        return;
    if (!vm->is_listed)
        g_ptr_array_add(totals->list, vm);
    vm->is_listed = totals->vms_changed = true;
    REPLACE(vm->record, record);
    vm->record->vm = first;
    if (totals->options.joins_restarts && kp_vm_state_is_gone(record->state)) {
        vm->latest->has_ended = true;
        g_hash_table_insert(totals->ended_vms, g_strdup(kp_vm_identity(record)), vm);
    }
}

/* The same for a thread and the one that takes its place. vhost's names hold a pid. */
static char *duty_of(const KpThreadRecord *thread)
{
    bool is_named = thread->role == KP_ROLE__EMULATOR || thread->role == KP_ROLE__IO;

    return g_strdup_printf("%d %u %s", thread->role, thread->vcpu, is_named ? thread->comm : "");
}

/*
 * A process has one thread for a vCPU at a time, so a new one replaces the old. That is not so in
 * perf.data, which has no intervals, and where a thread may only have inherited a vCPU's name.
 */
static bool replaces(const KpTotals *totals, const KpThreadRecord *earlier,
                     const KpThreadRecord *next)
{
    return earlier->vm != next->vm || (next->role == KP_ROLE__VCPU && next->vcpu != KP_NO_VCPU &&
                                       (totals->has_intervals || earlier->tid == next->tid));
}

static void keep_thread(KpTotals *totals, const KpThreadRecord *record)
{
    void *key = GUINT_TO_POINTER(record->thread);
    KpVmTotals *vm = kp_totals_vm(totals, record->vm);

    if (!vm || record->vm != vm->process)
        return;
    g_autofree char *duty =
        totals->options.joins_restarts || record->role == KP_ROLE__VCPU ? duty_of(record) : NULL;
    KpThreadTotals *earlier = duty ? g_hash_table_lookup(vm->duties, duty) : NULL;
    KpThreadTotals *thread = g_hash_table_lookup(totals->threads, key);

    if (!thread && earlier && replaces(totals, earlier->record, record)) {
        g_hash_table_insert(totals->threads, key, g_rc_box_acquire(thread = earlier));
        g_array_append_val(vm->thread_indexes, record->thread);
    } else if (!thread) {
        g_hash_table_insert(totals->threads, key, thread = g_rc_box_new0(KpThreadTotals));
        g_array_append_val(vm->thread_indexes, record->thread);
        g_ptr_array_add(vm->threads, g_rc_box_acquire(thread));
        thread->vm = vm;
    }
    if (duty && !earlier)
        g_hash_table_insert(vm->duties, g_steal_pointer(&duty), thread);
    REPLACE(thread->record, record);
}

static void keep_vm_settings(KpTotals *totals, const KpVmSettings *settings)
{
    KpVmTotals *vm = kp_totals_vm(totals, settings->vm);

    if (!vm)
        return;
    REPLACE(vm->settings, settings);
    for (guint i = 0; i < vm->threads->len; i++)
        ((KpThreadTotals *)vm->threads->pdata[i])->placement = NULL;
    for (size_t i = 0; i < settings->n_threads; i++) {
        const KpPlacement *placement = vm->settings->threads[i];
        KpThreadTotals *thread = kp_totals_thread(totals, placement->thread);

        if (thread && thread->vm == vm)
            thread->placement = placement;
    }
}

static void keep_host_settings(KpTotals *totals, const KpHostSettings *settings)
{
    bool has_siblings = false;

    if (settings->n_cores != settings->n_cpus || settings->n_nodes != settings->n_cpus)
        return;
    for (size_t i = 0; i < settings->n_cpus; i++) {
        if (settings->cpus[i] >= KP_MAX_CPUS || (i && settings->cpus[i] <= settings->cpus[i - 1]))
            return;
        has_siblings |= settings->cores[i] != settings->cpus[i];
    }
    REPLACE(totals->settings, settings);
    g_array_set_size(totals->cores, 0);
    for (size_t i = 0; has_siblings && i < settings->n_cpus; i++) {
        g_array_set_size(totals->cores, settings->cpus[i] + 1);
        g_array_index(totals->cores, uint32_t, settings->cpus[i]) = settings->cores[i];
    }
}

static void take_run(KpTotals *totals, const KpRunRecord *run)
{
    REPLACE(totals->run, run);
    totals->clock = (KpTimeRange){run->start_ns, run->start_ns};
    totals->range.from_ns = totals->options.from_incident ? run->incident_ns : 0;
    if (totals->options.time_range)
        kp_time_range_parse(totals->options.time_range, run, &totals->range, &totals->range_error);
}

static void take_interval(KpTotals *totals, const KpInterval *interval)
{
    bool is_held = kp_time_range_holds(totals->range, interval->start_ns, interval->end_ns);

    totals->has_intervals = true;
    totals->is_past_range = !is_held && interval->end_ns >= totals->range.to_ns;
    if (totals->is_past_range)
        return;
    if (interval->host_settings)
        keep_host_settings(totals, interval->host_settings);
    for (size_t i = 0; i < interval->n_vm_settings; i++)
        keep_vm_settings(totals, interval->vm_settings[i]);
    /* An interval that a file repeats counts once. */
    if (is_held && interval->end_ns > interval->start_ns &&
        interval->end_ns != totals->last.to_ns) {
        kp_totals_divide(totals);
        kp_totals_add_interval(totals, interval);
    }
}

static void log_slow_exits(KpTotals *totals, KpVmTotals *vm, const KpVmExits *exits)
{
    for (size_t i = 0; totals->options.slow_exit_ns && i < exits->n_slow; i++) {
        const KpSlowExit *exit = exits->slow[i];

        if (!exit->site || exit->site->handling_ns < totals->options.slow_exit_ns)
            continue;
        if (totals->sum.n_logged_exits++ < KP_MAX_LOGGED_EXITS)
            KP_APPEND(vm->sum.exits->slow,
                      (KpLoggedExit){kp_message_copy(exit), exits->vm, exits->boot});
        else
            totals->sum.exits.lost_slow++;
    }
}

static void take_exits(KpTotals *totals, const KpExitsRecord *record)
{
    KpExitsRecord *all = &totals->sum.exits;

    if (!all->end_ns)
        all->start_ns = record->start_ns;
    all->end_ns = MAX(record->end_ns, all->start_ns);
    all->timed |= record->timed;
    all->estimated |= record->estimated;
    all->has_callers |= record->has_callers;
    all->has_targets |= record->has_targets;
    all->has_counters |= record->has_counters;
    all->slow_ns = MAX(all->slow_ns, record->slow_ns);
    all->lost_slow += record->lost_slow;
    for (size_t i = 0; i < record->n_vms; i++) {
        KpVmTotals *vm = kp_totals_vm(totals, record->vms[i]->vm);

        if (!vm)
            continue;
        vm->sum.exits = vm->sum.exits ?: kp_exit_totals_new();
        kp_exit_totals_add(vm->sum.exits, record->vms[i], record);
        kp_totals_keep_exits(totals, vm, record->vms[i], record);
        log_slow_exits(totals, vm, record->vms[i]);
    }
}

/* The exits and counts of an interval are in the range if the interval is, though they end later.
 */
static bool is_in_range(const KpTotals *totals, uint64_t start_ns, uint64_t end_ns)
{
    return end_ns >= start_ns && (kp_time_range_holds(totals->last, start_ns, end_ns) ||
                                  kp_time_range_holds(totals->range, start_ns, end_ns));
}

static void take_disks(KpTotals *totals, const KpDisksRecord *record)
{
    bool counts =
        record->end_ns > record->start_ns && is_in_range(totals, record->start_ns, record->end_ns);

    for (size_t i = 0; i < record->n_vms; i++) {
        KpVmTotals *vm = kp_totals_vm(totals, record->vms[i]->vm);

        if (vm) {
            kp_disk_totals_add(&vm->disks, record->vms[i], counts);
            vm->disks.listed_ns = record->end_ns;
        }
    }
    KP_EACH_POINTER (KpVmTotals, vm, totals->list)
        if (counts && vm->disks.listed_ns != record->end_ns &&
            !kp_vm_state_is_gone(vm->record->state))
            kp_disk_totals_add_idle(&vm->disks, record->end_ns - record->start_ns);
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpTotals *totals = (KpTotals *)sink;
    const KpLossRecord *loss = record->kind_case == KP_RECORD__KIND_LOSS ? record->loss : NULL;

    if (record->kind_case == KP_RECORD__KIND_CLOCK)
        totals->clock.to_ns = MAX(totals->clock.to_ns, record->clock->time_ns);
    if (loss && kp_time_range_holds(totals->range, loss->time_ns, loss->time_ns)) {
        totals->sum.lost_samples += loss->lost_samples;
        totals->sum.throttles += loss->throttles;
    }
    /* A tick sends the changes of its VMs before the interval that shows it to be too late. */
    if (record->kind_case == KP_RECORD__KIND_VM && totals->has_intervals)
        totals->is_past_range |=
            MAX(totals->clock.to_ns, totals->last.to_ns) >= totals->range.to_ns;
    if (totals->is_past_range || totals->range_error)
        return;
    switch (record->kind_case) {
    case KP_RECORD__KIND_RUN:
        take_run(totals, record->run);
        break;
    case KP_RECORD__KIND_VM:
        keep_vm(totals, record->vm);
        break;
    case KP_RECORD__KIND_THREAD:
        keep_thread(totals, record->thread);
        break;
    case KP_RECORD__KIND_INTERVAL:
        take_interval(totals, record->interval);
        break;
    case KP_RECORD__KIND_DISKS:
        take_disks(totals, record->disks);
        break;
    case KP_RECORD__KIND_EXITS:
        if (is_in_range(totals, record->exits->start_ns, record->exits->end_ns))
            take_exits(totals, record->exits);
        break;
    case KP_RECORD__KIND_COUNTS:
        if (is_in_range(totals, record->counts->start_ns, record->counts->end_ns))
            kp_totals_add_counts(totals, record->counts);
        break;
    case KP_RECORD__KIND_INTERFACES:
        kp_totals_add_interfaces(
            totals, record->interfaces,
            is_in_range(totals, record->interfaces->start_ns, record->interfaces->end_ns));
        break;
    case KP_RECORD__KIND_JOBS:
        if (is_in_range(totals, record->jobs->start_ns, record->jobs->end_ns))
            kp_totals_add_jobs(totals, record->jobs);
        break;
    case KP_RECORD__KIND_MEMORY:
        kp_totals_add_memory(totals, record->memory);
        break;
    case KP_RECORD__KIND_VITALS:
        kp_totals_add_vitals(totals, record->vitals);
        break;
    case KP_RECORD__KIND_CYCLES:
        kp_totals_keep_cycles(totals, record->cycles);
        break;
    default:
        break;
    }
}

KpTotals *kp_totals_new(KpTotalsOptions options)
{
    KpTotals *totals = KP_NEW((KpTotals){
        .sink = {take_record},
        .options = options,
        .range = {0, UINT64_MAX},
        .last_vms = g_ptr_array_new(),
        .run = kp_message_copy(&(KpRunRecord)KP_RUN_RECORD__INIT),
        .settings = kp_message_copy(&(KpHostSettings)KP_HOST_SETTINGS__INIT),
        .counters = kp_message_copy(&(KpCountsRecord)KP_COUNTS_RECORD__INIT),
        .list = g_ptr_array_new(),
        .vms = g_hash_table_new_full(NULL, NULL, NULL, vm_release),
        .threads = g_hash_table_new_full(NULL, NULL, NULL, thread_release),
        .ended_vms = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL),
        .newest = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL),
        .processes = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .tasks = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, task_free),
        .disks = g_hash_table_new_full(NULL, NULL, NULL, kp_message_free),
        .cpus = g_array_new(FALSE, TRUE, sizeof(KpCpuTotals)),
        .cores = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
    });
    g_array_set_clear_func(totals->cpus, cpu_clear);
    return totals;
}

/* Different VMs of one name get their ids added. */
static void label_vms(const GPtrArray *vms)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new(kp_text_hash, g_str_equal);
    g_autoptr(GHashTable) shared = g_hash_table_new(kp_text_hash, g_str_equal);

    KP_EACH_POINTER (KpVmTotals, each, vms) {
        KpVmRecord *vm = each->record;
        const KpVmRecord *first = g_hash_table_lookup(firsts, kp_vm_known_name(vm));

        if (!first)
            g_hash_table_insert(firsts, kp_vm_known_name(vm), vm);
        else if (!g_str_equal(vm->name, first->name) ||
                 !g_str_equal(vm->platform_id, first->platform_id))
            g_hash_table_add(shared, kp_vm_known_name(vm));
    }
    KP_EACH_POINTER (KpVmTotals, each, vms) {
        const KpVmRecord *vm = each->record;
        const char *own = *vm->display_name ? vm->name : vm->platform_id;

        g_free(each->label);
        each->label = *own && g_hash_table_contains(shared, kp_vm_known_name(vm))
                          ? g_strdup_printf("%s (%s)", kp_vm_known_name(vm), own)
                          : g_strdup(kp_vm_known_name(vm));
    }
}

/* A process that ended before these sums began is in no output, and makes no name ambiguous. */
static bool is_present(const KpVmTotals *vm)
{
    return vm->sum.duration_ns || !kp_vm_state_is_gone(vm->record->state);
}

/* Those that still have one label get their pids added, in the form that --domain takes. */
static void mark_namesakes(const GPtrArray *vms)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new(kp_text_hash, g_str_equal);

    KP_EACH_POINTER (KpVmTotals, vm, vms) {
        KpVmTotals *first = is_present(vm) ? g_hash_table_lookup(firsts, vm->label) : NULL;

        vm->has_namesake = first != NULL;
        if (first)
            first->has_namesake = true;
        else if (is_present(vm))
            g_hash_table_insert(firsts, vm->label, vm);
    }
    KP_EACH_POINTER (KpVmTotals, vm, vms) {
        g_autofree char *mark = vm->has_namesake ? g_strdup_printf("[%d]", vm->record->pid) : NULL;
        g_autofree char *label = vm->label;

        vm->label = g_strconcat(label, mark, NULL);
        g_free(vm->name);
        vm->name = g_strconcat(vm->record->name, mark, NULL);
    }
}

bool kp_totals_finish(KpTotals *totals, GError **error)
{
    if (!kp_pass_on(totals->range_error, error))
        return false;
    kp_totals_divide(totals);
    if (totals->vms_changed) {
        label_vms(totals->list);
        mark_namesakes(totals->list);
    }
    totals->vms_changed = false;
    KP_EACH_POINTER (KpVmTotals, vm, totals->list)
        if (vm->sum.exits)
            kp_exit_totals_sort(vm->sum.exits);
    return true;
}

KpBudget kp_thread_budget(const KpThreadTotals *thread)
{
    KpBudget budget = thread->sum.budget;
    uint64_t total_ns = kp_budget_total_ns(&budget);

    if (thread->record->role != KP_ROLE__VCPU && total_ns && total_ns < thread->vm->sum.duration_ns)
        budget.ns[KP_PART_IDLE] += thread->vm->sum.duration_ns - total_ns;
    return budget;
}

bool kp_vm_was_missed(const KpTotals *totals, const KpVmTotals *vm)
{
    return vm->sum.duration_ns + SCRAP_NS < totals->sum.duration_ns;
}

static void forget_vm(KpTotals *totals, const KpVmTotals *vm)
{
    if (GPOINTER_TO_UINT(g_hash_table_lookup(totals->newest, vm->record->uuid)) == vm->process)
        g_hash_table_remove(totals->newest, vm->record->uuid);
    KP_EACH (const uint32_t, thread, vm->thread_indexes)
        g_hash_table_remove(totals->threads, GUINT_TO_POINTER(*thread));
    g_hash_table_remove(totals->vms, GUINT_TO_POINTER(vm->record->vm));
}

void kp_totals_reset(KpTotals *totals)
{
    kp_totals_divide(totals);
    for (guint i = totals->list->len; i-- > 0;) {
        KpVmTotals *vm = totals->list->pdata[i];
        bool is_gone = kp_vm_state_is_gone(vm->record->state);

        KP_EACH_POINTER (KpThreadTotals, thread, vm->threads)
            thread_reset(thread);
        vm_reset(vm);
        if (is_gone) {
            g_ptr_array_remove_index(totals->list, i);
            vm->is_listed = false;
            totals->vms_changed = true;
        }
        if (is_gone && !totals->options.joins_restarts)
            forget_vm(totals, vm);
    }
    g_hash_table_remove_all(totals->tasks);
    g_hash_table_remove_all(totals->disks);
    g_array_set_size(totals->cpus, 0);
    totals->clock.from_ns = totals->clock.to_ns;
    g_clear_pointer(&totals->sum.memory.caches, g_ptr_array_unref);
    memset(&totals->sum, 0, sizeof(totals->sum));
}

void kp_totals_free(KpTotals *totals)
{
    kp_message_free(totals->run);
    kp_message_free(totals->settings);
    kp_message_free(totals->counters);
    kp_message_free(totals->memory);
    g_clear_pointer(&totals->sum.memory.caches, g_ptr_array_unref);
    g_ptr_array_unref(totals->last_vms);
    g_ptr_array_unref(totals->list);
    g_hash_table_unref(totals->vms);
    g_hash_table_unref(totals->threads);
    g_hash_table_unref(totals->ended_vms);
    g_hash_table_unref(totals->newest);
    g_hash_table_unref(totals->processes);
    g_hash_table_unref(totals->tasks);
    g_hash_table_unref(totals->disks);
    g_array_unref(totals->cpus);
    g_array_unref(totals->cores);
    g_clear_error(&totals->range_error);
    g_free(totals);
}
