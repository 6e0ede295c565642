/* A guest's counters, tasks and log, from a made-up kernel's memory to a record. */
#include "base/units.h"
#include "src/guest/counted-kernel.h"
#include "src/guest/vitals-details.h"
#include "tests/unit/counting-kernel.h"
#include "tests/unit/limit.h"

#define PAGE UINT64_C(4096)

static KpCountingKernel *kernel;
static KpVitalsServer *server;
static KpCountedKernel counted;
static KpDetailsRequest request = {true, true};
static KpVitalsRecord *record;
static uint64_t now_ns = KP_NS_PER_S;

static void clean_up(void)
{
    g_clear_pointer(&record, kp_message_free);
    g_clear_pointer(&server, kp_vitals_server_free);
    g_clear_pointer(&kernel, kp_counting_kernel_free);
    kp_counted_kernel_lose(&counted);
}

TestSuite(guest_counters, .fini = clean_up);

static void search(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) message = kp_vitals_server_plan(server);
    KpVitalsPlan *plan = kp_vitals_plan_new(message, 2, &error);

    cr_assert_not_null(plan, "%s", error ? error->message : "");
    kp_counted_kernel_follow(&counted, plan);
}

/* Reads the counters one second after the last time. */
static const KpVitalsRecord *look(void)
{
    kp_message_free(record);
    now_ns += KP_NS_PER_S;
    return record = kp_counted_kernel_read(&counted, kp_counting_read, kernel, now_ns, true);
}

static void look_closely(void)
{
    g_autoptr(GBytes) message = kp_vitals_server_details(server, &request);

    cr_assert_not_null(look());
    cr_assert(kp_vitals_add_details(record, message, now_ns, &request));
}

static void boot(KpCountingSpec spec)
{
    clean_up();
    request.first_sequence = 0;
    kernel = kp_counting_kernel_new(spec);
    server = kp_vitals_server_new(kernel->linux_kernel);
    search();
    look();
}

static void put(const char *variable, const char *path, uint64_t value)
{
    kp_counting_put(kernel, kp_counting_variable(kernel, variable), path, value);
}

static void put_on_cpu(unsigned cpu, const char *variable, const char *path, uint64_t value)
{
    kp_counting_put(kernel, kp_counting_variable(kernel, variable) + kernel->cpu_bases[cpu], path,
                    value);
}

#define EXPECT(got, want) cr_expect_eq(got, want, #got " is %" G_GUINT64_FORMAT, (uint64_t)(got))

static void expect_cpus(void)
{
    EXPECT(record->uptime_ns, 105 * KP_NS_PER_S);
    EXPECT(record->runnable_tasks, 3);
    EXPECT(record->blocked_tasks, 1);
    EXPECT(record->context_switches, 1000);
    cr_assert_eq(record->n_cpus, 2);
    for (unsigned i = 0; i < 2; i++) {
        EXPECT(record->cpus[i]->system_ns, 3 * KP_NS_PER_S);
        EXPECT(record->cpus[i]->irq_ns, 5 * KP_NS_PER_S);
        EXPECT(record->cpus[i]->steal_ns, 8 * KP_NS_PER_S);
        EXPECT(record->cpus[i]->idle_ns, 60 * KP_NS_PER_S);
        EXPECT(record->cpus[i]->iowait_ns, (7 + 2 * i) * KP_NS_PER_S);
        EXPECT(record->cpus[i]->is_idle, i);
    }
    EXPECT(record->io_pressure->some_ns, 11 * KP_NS_PER_S);
    EXPECT(record->io_pressure->full_ns, 4 * KP_NS_PER_S);
    EXPECT(record->io_pressure->some_average, 2500);
    EXPECT(record->cpu_pressure->some_ns, 6 * KP_NS_PER_S);
}

static void expect_memory(const KpGuestMemoryUse *memory)
{
    EXPECT(memory->total_bytes, 10000 * PAGE);
    EXPECT(memory->available_bytes, (1000 - 300 + (2000 - 120) + (100 - 50)) * PAGE);
    EXPECT(memory->cache_bytes, 2200 * PAGE);
    EXPECT(memory->swap_total_bytes, 800 * PAGE);
    EXPECT(memory->swap_free_bytes, 700 * PAGE);
    EXPECT(memory->swapped_out_bytes, 40 * PAGE);
    EXPECT(memory->balloon_bytes, 5 * PAGE);
    EXPECT(memory->oom_kills, 1);
    EXPECT(memory->file_refaults, 77);
    EXPECT(memory->major_faults, KP_UNKNOWN);
}

static void expect_devices(void)
{
    cr_assert(record->knows_disks && record->n_disks == 1);
    cr_expect_str_eq(record->disks[0]->name, "vda");
    EXPECT(record->disks[0]->reads, 2);
    EXPECT(record->disks[0]->written_bytes, 32 * UINT64_C(512));
    EXPECT(record->disks[0]->flushes, 6);
    EXPECT(record->disks[0]->flush_ns, 6000);
    EXPECT(record->disks[0]->in_flight, 2);
    EXPECT(record->network->receive_drops, 41);
    EXPECT(record->network->transmit_drops, 0);
    EXPECT(record->network->tcp_retransmissions, 6);
}

static void expect_tasks(const KpGuestTasks *tasks)
{
    cr_assert_str_empty(tasks->problem);
    cr_assert(tasks->n_processes == 2 && tasks->n_blocked == 1 && tasks->n_cgroups == 1);
    cr_expect_str_eq(tasks->processes[0]->state, "R");
    EXPECT(tasks->processes[0]->resident_bytes, 0);

    const KpGuestProcess *process = tasks->processes[1];
    cr_expect_str_eq(process->name, "server\\x1b[2J");
    cr_expect_str_eq(process->state, "D");
    cr_expect_str_eq(process->cgroup, "/pods/web");
    cr_expect_eq(process->nice, -5);
    EXPECT(process->parent_pid, 1);
    EXPECT(process->threads, 2);
    EXPECT(process->cpu_ns, 5 * KP_NS_PER_S);
    EXPECT(process->resident_bytes, 10 * PAGE);
    EXPECT(process->uid, KP_UNKNOWN);
    EXPECT(tasks->blocked[0]->tid, 21);
    EXPECT(tasks->blocked[0]->pid, 20);
    EXPECT(tasks->blocked[0]->blocked_ns, 9 * KP_NS_PER_S);
    cr_expect_str_eq(tasks->cgroups[0]->path, "/pods/web");
    EXPECT(tasks->cgroups[0]->throttled_periods, 12);
}

static void expect_everything(KpCountingSpec spec)
{
    boot(spec);
    look_closely();
    cr_expect_str_eq(record->release, "1.test");
    cr_expect_str_eq(record->clock_source, "kvm-clock");
    cr_expect(record->load_1 == 150 && record->load_5 == 50 && record->load_15 == 100);
    cr_expect(record->panicked == 0 && record->oopsed == 0 && record->soft_locked_up == 1);
    EXPECT(record->polls_when_idle, 0);
    expect_cpus();
    expect_memory(record->memory);
    expect_devices();
    expect_tasks(record->tasks);
    cr_assert_eq(record->log->n_lines, 1);
    cr_expect_str_eq(record->log->lines[0]->text, "booted");
    EXPECT(record->log->lines[0]->level, 6);
}

Test(guest_counters, every_layout_gives_the_same_figures)
{
    for (unsigned i = 0; i < 8; i++)
        expect_everything((KpCountingSpec){i & 1, i & 2, .padding = i / 4 * 3});
}

Test(guest_counters, what_a_kernel_lacks_is_unknown_and_spoils_nothing_else)
{
    boot((KpCountingSpec){.lacks = "totalreserve_pages"});
    cr_expect(record->memory->available_bytes == KP_UNKNOWN && record->memory->has_free_bytes);
    boot((KpCountingSpec){.lacks = "WMARK_LOW"});
    EXPECT(record->memory->available_bytes, KP_UNKNOWN);
    boot((KpCountingSpec){.lacks = "nr_iowait"});
    cr_expect(record->blocked_tasks == KP_UNKNOWN && record->cpus[1]->idle_ns == KP_UNKNOWN);
    boot((KpCountingSpec){true, true, .lacks = "tick_get_tick_sched"});
    cr_expect(record->cpus[1]->idle_ns == KP_UNKNOWN && record->cpus[1]->has_user_ns);
    boot((KpCountingSpec){.no_data_symbols = true, .lacks = "vm_commit_limit"});
    EXPECT(record->memory->swap_total_bytes, KP_UNKNOWN);
    boot((KpCountingSpec){.lacks = "panic_cpu"});
    EXPECT(record->panicked, KP_UNKNOWN);
    boot((KpCountingSpec){.lacks = "platform_bus"});
    cr_expect(!record->knows_disks && record->network->receive_drops == KP_UNKNOWN);
    boot((KpCountingSpec){.lacks = "class"});
    cr_expect(!record->knows_disks);
    boot((KpCountingSpec){.lacks = "quota"});
    cr_expect(!record->knows_quotas && record->knows_disks);
    boot((KpCountingSpec){.lacks = "prb"});
    look_closely();
    cr_expect(strstr(record->log->problem, "not found") && record->tasks->n_processes == 2);
}

Test(guest_counters, pressure_is_unknown_if_the_kernel_was_booted_without_it)
{
    boot((KpCountingSpec){0});
    put("psi_system", "psi_group.avg_next_update", 0);
    search();
    EXPECT(look()->io_pressure->some_ns, KP_UNKNOWN);
}

Test(guest_counters, a_sum_with_a_page_that_cannot_be_read_is_unknown)
{
    boot((KpCountingSpec){0});
    kernel->ram->range.size_bytes = kernel->cpu_bases[1];
    cr_expect(look()->context_switches == KP_UNKNOWN && record->memory->oom_kills == KP_UNKNOWN);
    cr_expect(record->memory->has_total_bytes && record->boot == counted.boot);
    kernel->ram->range.size_bytes = KP_COUNTING_RAM_BYTES;
}

Test(guest_counters, time_passes_in_a_guest_whose_cpus_all_sleep)
{
    boot((KpCountingSpec){0});
    EXPECT(look()->uptime_ns, 105 * KP_NS_PER_S);
    put_on_cpu(0, "kernel_cpustat", "kernel_cpustat.idle_elapse", true);
    EXPECT(look()->uptime_ns, 106 * KP_NS_PER_S);
    EXPECT(record->cpus[0]->idle_ns, 63 * KP_NS_PER_S);
    put("timekeeper", "timekeeper.tkr_mono.base", 102 * KP_NS_PER_S);
    EXPECT(look()->uptime_ns, 108 * KP_NS_PER_S);
}

Test(guest_counters, what_is_removed_has_no_figures_and_asks_for_a_new_plan)
{
    boot((KpCountingSpec){0});
    cr_assert(!counted.wants_plan && record->n_quotas == 1);
    put("jiffies_64", NULL, record->jiffies + 1);
    kp_counting_put(kernel, kernel->disk_device, "device.kobj.sd", 0);
    kp_counting_put(kernel, kernel->web_group, "task_group.css.serial_nr", 5);
    cr_expect(look()->n_disks == 0 && record->n_quotas == 0 && counted.wants_plan);

    uint32_t first_boot = record->boot;
    put("__cpu_online_mask", NULL, 1);
    search();
    cr_expect(look()->boot == first_boot && record->n_cpus == 1 &&
              record->context_switches == 1000);
}

Test(guest_counters, a_panic_keeps_the_boot_and_a_reboot_does_not)
{
    boot((KpCountingSpec){0});
    uint32_t first_boot = record->boot;
    put("panic_cpu", NULL, 0);
    cr_expect(look()->panicked == 1 && record->boot == first_boot && counted.wants_plan);

    put("jiffies_64", NULL, 0xffff0000);
    cr_assert_null(look());
    put("panic_cpu", NULL, UINT32_MAX);
    search();
    EXPECT(look()->boot, first_boot + 1);

    put("system_state", NULL, 2);
    cr_assert_null(look());
}

Test(guest_counters, the_remains_of_an_earlier_boot_get_no_plan)
{
    g_autoptr(GError) error = NULL;

    boot((KpCountingSpec){0});
    put_on_cpu(0, "runqueues", "rq.idle", 12345);
    cr_assert_null(look());

    g_autoptr(GBytes) message = kp_vitals_server_plan(server);
    cr_assert_null(kp_vitals_plan_new(message, 2, &error));
    kp_assert_error(error, KP_ERROR_NOT_FOUND, "not running");
}

Test(guest_counters, each_line_of_the_log_comes_once_also_where_the_ring_wraps)
{
    boot((KpCountingSpec){0});
    look_closely();
    for (unsigned i = 1; i < 100; i++) {
        g_autofree char *text = g_strdup_printf("%0*u\nsecond\r", (int)(i * 7 % 60), i);

        kp_counting_log(kernel, text);
        look_closely();
        cr_assert_eq(record->log->n_lines, 2, "at line %u", i);
        cr_assert(g_str_has_prefix(text, record->log->lines[0]->text));
        cr_assert_str_eq(record->log->lines[1]->text, "second\\x0d");
        cr_assert_eq(record->log->lines[0]->sequence, i);
    }
}

Test(guest_counters, a_list_of_processes_that_loops_is_cut_off_and_said_to_be)
{
    KpMember link;

    boot((KpCountingSpec){0});
    kp_btf_member(kernel->linux_kernel->btf, "task_struct.tasks", &link);
    kp_counting_put(kernel, kernel->tasks[1], "task_struct.tasks.next",
                    kernel->tasks[0] + link.offset_bytes);
    look_closely();
    cr_expect(record->tasks->n_processes == 2 && strstr(record->tasks->problem, "too long"));
}

/* A plan of the kernel alone, with this many copies of a term, each `step_bytes` above the last. */
static KpVitalsPlan *plan_of(KpPlanTerm term, uint32_t n_terms, uint64_t step_bytes, GError **error)
{
    GByteArray *bytes = g_byte_array_new();
    KpPlanHeader header = {.release = "1", .n_objects = 1, .n_terms = n_terms};

    g_byte_array_append(bytes, (uint8_t *)&header, sizeof(header));
    g_byte_array_append(bytes, (uint8_t *)&(KpPlanObject){0}, sizeof(KpPlanObject));
    for (uint32_t i = 0; i < n_terms; i++, term.address.gpa += step_bytes)
        g_byte_array_append(bytes, (uint8_t *)&term, sizeof(term));

    g_autoptr(GBytes) message = g_byte_array_free_to_bytes(bytes);
    return kp_vitals_plan_new(message, 1, error);
}

Test(guest_counters, a_plan_that_is_out_of_bounds_is_refused)
{
    static const KpPlanTerm bad_terms[] = {
        {.object = 1},
        {.figure = KP_MAX_FIGURES},
        {.size_bytes = 9, .n_bits = 8},
        {.size_bytes = 1, .first_bit = 1, .n_bits = 8},
        {.size_bytes = 8},
        {{UINT64_MAX}, .size_bytes = 8, .n_bits = 64},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(bad_terms); i++) {
        g_autoptr(GError) error = NULL;

        cr_assert_null(plan_of(bad_terms[i], 1, 0, &error), "term %zu", i);
        kp_assert_error(error, KP_ERROR_MALFORMED, "no sense");
    }
}

Limit(guest_counters, words_and_reads_in_a_refresh)
{
    static const uint32_t cases[][2] = {{131072, 8}, {1024 + 64, KP_MIB}};
    KpPlanTerm word = {.size_bytes = 8, .n_bits = 64};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(KpVitalsPlan) plan = plan_of(word, cases[i][0], cases[i][1], NULL);
        g_autoptr(GError) error = NULL;

        cr_assert_not_null(plan);
        cr_assert_null(plan_of(word, cases[i][0] + 1, cases[i][1], &error));
        kp_assert_error(error, KP_ERROR_LIMIT, "too many");
    }
}

Limit(guest_counters, possible_cpus)
{
    for (unsigned past = 0; past < 2; past++) {
        boot((KpCountingSpec){0});
        put("nr_cpu_ids", NULL, 1024 + past);
        search();
        cr_expect(look()->memory->has_total_bytes && (record->n_cpus == 0) == past);
    }
    cr_expect(record->context_switches == KP_UNKNOWN && record->memory->oom_kills == KP_UNKNOWN);
    cr_expect(!record->knows_disks || record->disks[0]->reads == KP_UNKNOWN);
}

/* The kernel starts with a disk, an interface, three cgroups, two processes and three threads. */
static void add(KpCountingKind kind, unsigned count)
{
    if (!kernel)
        boot((KpCountingSpec){.is_roomy = true});
    kp_counting_add(kernel, kind, count);
    search();
    look_closely();
}

Limit(guest_counters, disks_interfaces_and_devices)
{
    add(KP_COUNTING_DISKS, 99);
    add(KP_COUNTING_INTERFACES, 99);
    add(KP_COUNTING_OTHER_DEVICES, 65536 - 200);
    cr_expect(record->knows_disks && record->n_disks == 64);
    EXPECT(record->network->receive_drops, UINT64_C(64) * 41);
    add(KP_COUNTING_OTHER_DEVICES, 1);
    cr_expect(!record->knows_disks && record->network->receive_drops == KP_UNKNOWN);
}

Limit(guest_counters, cgroups_of_the_cpu_controller)
{
    add(KP_COUNTING_CPU_CGROUPS, 512 - 3);
    cr_expect(record->knows_quotas && record->n_quotas == 1);
    add(KP_COUNTING_CPU_CGROUPS, 1);
    cr_expect(!record->knows_quotas);
}

Limit(guest_counters, processes_and_the_paths_of_their_cgroups)
{
    add(KP_COUNTING_PROCESSES, 16384 - 2);
    cr_assert(record->tasks->n_processes == 16384 && !*record->tasks->problem);
    EXPECT(strlen(record->tasks->processes[4096 - 2]->cgroup), 255);
    cr_expect_str_empty(record->tasks->processes[4096 - 1]->cgroup);
    add(KP_COUNTING_PROCESSES, 1);
    cr_expect(record->tasks->n_processes == 16384 && strstr(record->tasks->problem, "too long"));
}

Limit(guest_counters, threads_and_stuck_tasks)
{
    add(KP_COUNTING_STUCK_THREADS, 65536 - 3);
    cr_expect(record->tasks->processes[1]->threads == 65535 && !*record->tasks->problem);
    EXPECT(record->tasks->n_blocked, 256);
    add(KP_COUNTING_STUCK_THREADS, 1);
    cr_expect(record->tasks->processes[1]->threads == KP_UNKNOWN &&
              strstr(record->tasks->problem, "too long"));
}

Limit(guest_counters, the_log_at_each_reading)
{
    boot((KpCountingSpec){.is_roomy = true});
    for (int is_long = 0; is_long < 2; is_long++) {
        for (int i = 0; i < 300; i++)
            kp_counting_log(kernel, is_long ? "1\n2\n3\n4\n5\n6" : "1");
        look_closely();
        cr_assert_eq(record->log->n_lines, is_long ? 1000 : 200);
        EXPECT(record->log->lines[record->log->n_lines - 1]->sequence, is_long ? 600 : 300);
    }
}
