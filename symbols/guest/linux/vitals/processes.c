#include "symbols/guest/linux/vitals/processes.h"

#include "base/containers.h"
#include "base/units.h"
#include "symbols/guest/linux/vitals/cgroups.h"
#include "symbols/guest/linux/vitals/variables.h"
#include "symbols/guest/linux/vitals/wait-place.h"

/* A task's state has had these bits since Linux 4.14. The letters are those of its lowest seven. */
#define STATE_LETTERS "SDTtXZP"
#define STATE_IDLE 0x402
#define STATE_FROZEN_OR_ON_RT_LOCK 0x9000
#define MAX_TRIES 3

struct KpProcessReader {
    KpKernelData *data;
    KpTaskList list;
    uint64_t first_task;
    uint64_t run_queues;
    GArray *cpu_bases;
    uint32_t cpu_controller;
    uint32_t resident_kinds[3];
    bool knows_resident_kinds;
    KpWaitPlaces *places; /* Made for the first blocked task. */

    /* These are of the reading under way. */
    GHashTable *cgroup_indexes; /* By address, plus one. */
    uint64_t now_ns;
    size_t n_threads;
};

KpProcessReader *kp_process_reader_new(KpKernelData *data)
{
    const KpBtf *btf = data->kernel->btf;
    KpProcessReader *reader = KP_NEW((KpProcessReader){
        .data = data,
        .list = {g_array_new(false, false, sizeof(KpFoundProcess)),
                 g_array_new(false, false, sizeof(KpFoundBlockedTask)),
                 g_array_new(false, false, sizeof(KpFoundCgroup))},
        .first_task = kp_variable(data, "init_task"),
        .run_queues = kp_variable(data, "runqueues"),
        .cpu_bases = kp_per_cpu_bases(data),
        .cgroup_indexes = g_hash_table_new(NULL, NULL),
    });

    kp_btf_constant(btf, "cpu_cgrp_id", &reader->cpu_controller);
    reader->knows_resident_kinds =
        kp_btf_constant(btf, "MM_FILEPAGES", &reader->resident_kinds[0]) &&
        kp_btf_constant(btf, "MM_ANONPAGES", &reader->resident_kinds[1]) &&
        kp_btf_constant(btf, "MM_SHMEMPAGES", &reader->resident_kinds[2]);
    return reader;
}

static uint32_t state_letter(KpKernelData *data, uint64_t task)
{
    uint64_t state = kp_member_read(data, task, "task_struct.__state|task_struct.state");
    uint64_t exit_state = kp_member_read(data, task, "task_struct.exit_state");

    if (state == KP_UNKNOWN || exit_state == KP_UNKNOWN)
        return '?';
    if ((state & STATE_IDLE) == STATE_IDLE)
        return 'I';
    for (size_t bit = strlen(STATE_LETTERS); bit-- > 0;)
        if ((state | exit_state) >> bit & 1)
            return STATE_LETTERS[bit];
    return state & STATE_FROZEN_OR_ON_RT_LOCK ? 'D' : 'R';
}

static uint64_t run_queue(const KpProcessReader *reader, uint64_t cpu)
{
    return cpu < reader->cpu_bases->len
               ? kp_address_add(reader->run_queues, g_array_index(reader->cpu_bases, uint64_t, cpu))
               : 0;
}

/* A task's times are on its CPU's task clock, which leaves out steal time and so runs behind. */
static uint64_t time_since_run(const KpProcessReader *reader, uint64_t task)
{
    KpKernelData *data = reader->data;
    uint64_t queue = run_queue(
        reader, kp_member_read(data, task, "task_struct.thread_info.cpu|task_struct.cpu"));
    uint64_t clock_ns = kp_member_read(data, queue, "rq.clock");
    uint64_t task_clock_ns = kp_member_read(data, queue, "rq.clock_task");
    uint64_t ran_ns = kp_member_read(data, task, "task_struct.se.exec_start");

    if (clock_ns == KP_UNKNOWN || task_clock_ns == KP_UNKNOWN || ran_ns == KP_UNKNOWN)
        return KP_UNKNOWN;
    return MAX((int64_t)(reader->now_ns - (clock_ns - task_clock_ns) - ran_ns), 0);
}

static void read_name(KpKernelData *data, uint64_t task, char name[16])
{
    kp_text_read(data, kp_field(data, task, "task_struct.comm").address, name, 16);
}

static void add_blocked(KpProcessReader *reader, uint64_t task, uint32_t pid)
{
    KpFoundBlockedTask blocked = {time_since_run(reader, task),
                                  kp_member_read(reader->data, task, "task_struct.pid"), pid};

    if (reader->list.blocked->len == KP_MAX_BLOCKED_TASKS)
        return;
    read_name(reader->data, task, blocked.name);
    if (!reader->places)
        reader->places = kp_wait_places_new(reader->data);
    /* A task sets its state before it leaves its CPU, and only then is its saved stack current. */
    if (kp_member_read(reader->data, task, "task_struct.on_cpu") != 1)
        kp_wait_places_find(reader->places, task, &blocked);
    g_array_append_val(reader->list.blocked, blocked);
}

static void add_threads(KpProcessReader *reader, uint64_t task, KpFoundProcess *process)
{
    KpKernelData *data = reader->data;
    uint64_t shared = kp_member_follow(data, task, "task_struct.signal");
    g_autoptr(GArray) threads = kp_addresses_new();
    bool is_whole =
        kp_list_read(data, kp_field(data, shared, "signal_struct.thread_head").address,
                     "task_struct.thread_node", KP_MAX_GUEST_THREADS - reader->n_threads, threads);

    reader->n_threads += threads->len;
    if (!is_whole) {
        reader->list.is_whole &= reader->n_threads < KP_MAX_GUEST_THREADS;
        process->threads = process->runnable_threads = KP_UNKNOWN;
        process->cpu_ns = process->major_faults = KP_UNKNOWN;
        return;
    }
    /* The threads that have ended left their sums here. */
    process->cpu_ns = kp_member_read(data, shared, "signal_struct.sum_sched_runtime");
    process->major_faults = kp_member_read(data, shared, "signal_struct.maj_flt");
    process->threads = threads->len;
    KP_EACH (const uint64_t, thread, threads) {
        uint32_t state = state_letter(data, *thread);

        process->cpu_ns = kp_sum(process->cpu_ns,
                                 kp_member_read(data, *thread, "task_struct.se.sum_exec_runtime"));
        process->major_faults =
            kp_sum(process->major_faults, kp_member_read(data, *thread, "task_struct.maj_flt"));
        process->runnable_threads += state == 'R';
        if (state == 'R' || (state == 'D' && !process->runnable_threads))
            process->state = state;
        if (state == 'D')
            add_blocked(reader, *thread, process->pid);
    }
}

/* The counts are an array of atomic words or, in later kernels, of per-CPU counters. */
static uint64_t resident_pages(const KpProcessReader *reader, uint64_t mm)
{
    KpKernelData *data = reader->data;
    uint64_t first = kp_field(data, mm, "mm_struct.rss_stat.count").address;
    uint64_t stride = kp_field_size(data, "mm_struct.rss_stat.counters")
                          ? kp_field_size(data, "percpu_counter")
                          : sizeof(uint64_t);
    uint64_t pages = 0;

    if (!first || !reader->knows_resident_kinds)
        return KP_UNKNOWN;
    for (size_t i = 0; i < G_N_ELEMENTS(reader->resident_kinds); i++) {
        int64_t count = 0;

        if (!kp_linux_read(data->kernel, (KpGuestVirt){first + stride * reader->resident_kinds[i]},
                           &count, sizeof(count)))
            return KP_UNKNOWN;
        pages += MAX(count, 0);
    }
    return pages;
}

static uint64_t bytes_of(const KpProcessReader *reader, uint64_t pages)
{
    return pages == KP_UNKNOWN ? pages : pages << reader->data->kernel->paging.page_shift;
}

static uint64_t add_cgroup(KpProcessReader *reader, uint64_t cgroup, uint64_t id)
{
    GArray *cgroups = reader->list.cgroups;
    gsize known =
        GPOINTER_TO_SIZE(g_hash_table_lookup(reader->cgroup_indexes, GSIZE_TO_POINTER(cgroup)));
    KpFoundCgroup found = {id};

    if (known)
        return known - 1;
    if (!cgroup || cgroups->len == KP_MAX_CGROUP_PATHS)
        return KP_UNKNOWN;
    kp_cgroup_path(reader->data, cgroup, found.path, sizeof(found.path));
    g_array_append_val(cgroups, found);
    g_hash_table_insert(reader->cgroup_indexes, GSIZE_TO_POINTER(cgroup),
                        GSIZE_TO_POINTER(cgroups->len));
    return cgroups->len - 1;
}

static void add_process(KpProcessReader *reader, uint64_t task)
{
    KpKernelData *data = reader->data;
    uint64_t mm = kp_member_read(data, task, "task_struct.mm");
    KpFoundProcess process = {
        .pid = kp_member_read(data, task, "task_struct.tgid"),
        .parent_pid = kp_member_read(data, kp_member_follow(data, task, "task_struct.real_parent"),
                                     "task_struct.tgid"),
        .uid = kp_member_read(data, kp_member_follow(data, task, "task_struct.real_cred"),
                              "cred.euid"),
        .start_ns =
            kp_member_read(data, task, "task_struct.start_boottime|task_struct.real_start_time"),
        .resident_bytes = mm ? bytes_of(reader, resident_pages(reader, mm)) : 0,
        .virtual_bytes = mm ? bytes_of(reader, kp_member_read(data, mm, "mm_struct.total_vm")) : 0,
        .priority = kp_member_read(data, task, "task_struct.static_prio"),
        .cgroup =
            add_cgroup(reader, kp_task_cgroup(data, task, reader->cpu_controller), KP_UNKNOWN),
        .state = state_letter(data, task),
    };

    read_name(data, task, process.name);
    add_threads(reader, task, &process);
    g_array_append_val(reader->list.processes, process);
}

/* The list can be found broken where a process ends during the walk. */
static bool list_processes(KpProcessReader *reader, GArray *tasks)
{
    KpGuestMemory *memory = reader->data->kernel->memory;
    uint64_t head = kp_field(reader->data, reader->first_task, "task_struct.tasks").address;

    for (int tries = 1;; tries++) {
        if (kp_list_read(reader->data, head, "task_struct.tasks", KP_MAX_GUEST_PROCESSES, tasks))
            return true;
        if (tries == MAX_TRIES || !memory->wait)
            return false;
        memory->wait(memory, 0);
        g_array_set_size(tasks, 0);
    }
}

const KpTaskList *kp_process_reader_read(KpProcessReader *reader)
{
    KpKernelData *data = reader->data;
    g_autoptr(GArray) groups = kp_addresses_new();
    g_autoptr(GArray) tasks = kp_addresses_new();

    g_array_set_size(reader->list.processes, 0);
    g_array_set_size(reader->list.blocked, 0);
    g_array_set_size(reader->list.cgroups, 0);
    g_hash_table_remove_all(reader->cgroup_indexes);
    reader->n_threads = reader->now_ns = 0;
    if (reader->places && kp_wait_places_are_outdated(reader->places))
        g_clear_pointer(&reader->places, kp_wait_places_free);

    for (guint cpu = 0; cpu < reader->cpu_bases->len; cpu++)
        reader->now_ns =
            MAX(reader->now_ns, kp_member_follow(data, run_queue(reader, cpu), "rq.clock"));
    kp_cpu_groups_read(data, reader->first_task, groups);
    KP_EACH (const uint64_t, group, groups)
        add_cgroup(reader, kp_cpu_group_cgroup(data, *group),
                   kp_field_read(data, kp_cpu_group_id(data, *group)));
    reader->list.is_whole = list_processes(reader, tasks);
    KP_EACH (const uint64_t, task, tasks)
        add_process(reader, *task);
    return &reader->list;
}

void kp_process_reader_free(KpProcessReader *reader)
{
    if (!reader)
        return;
    g_array_unref(reader->list.processes);
    g_array_unref(reader->list.blocked);
    g_array_unref(reader->list.cgroups);
    g_array_unref(reader->cpu_bases);
    g_hash_table_unref(reader->cgroup_indexes);
    kp_wait_places_free(reader->places);
    g_free(reader);
}
