#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cpu-list.h"
#include "base/units.h"
#include "kvm/host/split-locks.h"
#include "kvm/interval/blame-attribution.h"
#include "kvm/interval/vm-load.h"
#include "kvm/net/device-counts.h"
#include "tests/unit/directory.h"
#include "tests/unit/test.h"

#define MS KP_NS_PER_MS

/* The next second of a vCPU, whose counters grow by `growth`. */
static KpThreadTime second(KpThreadTimes *clock, KpThreadCounters growth, KpThreadFacts facts)
{
    const KpThreadCounters *was = &clock->before;
    KpThreadTime time = KP_THREAD_TIME__INIT;

    clock->is_vcpu = true;
    clock->before = clock->now;
    clock->now = (KpThreadCounters){was->run_ns + growth.run_ns,
                                    was->delay_ns + growth.delay_ns,
                                    was->runs + growth.runs,
                                    was->user_ticks + growth.user_ticks,
                                    was->system_ticks + growth.system_ticks,
                                    was->guest_ticks + growth.guest_ticks,
                                    .state = growth.state};
    facts.wall_ns = KP_NS_PER_S;
    kp_thread_times_split(clock, &facts, &time);
    return time;
}

Test(thread_times, counts_guest_time_once_and_takes_polling_from_system_time)
{
    KpThreadTime time =
        second(&(KpThreadTimes){0}, (KpThreadCounters){800 * MS, 100 * MS, 9, 50, 30, 40},
               (KpThreadFacts){.halt_polling_ns = 200 * MS, .throttled_ns = 900 * MS});

    cr_assert(time.guest_us == 400000 && time.vmm_us == 100000);
    cr_assert(time.halt_polling_us == 200000 && time.exits_us == 100000);
    cr_assert(time.throttled_us == 100000 && time.waiting_us == 0);
}

Test(thread_times, user_time_below_guest_time_gives_the_vmm_nothing)
{
    KpThreadTime time = second(&(KpThreadTimes){0}, (KpThreadCounters){1000 * MS, 0, 1, 90, 4, 96},
                               (KpThreadFacts){0});

    cr_assert(time.guest_us == 960000 && time.vmm_us == 0 && time.exits_us == 40000);
}

Test(thread_times, run_time_that_lags_on_a_tickless_cpu_is_not_waiting)
{
    static const uint64_t counted_ms[] = {0, 2600, 0, 2000, 0};
    KpThreadFacts tickless = {.is_tickless = true};
    KpThreadTimes clock = {.uses_kvm = true, .now.state = 'R'};

    for (size_t i = 0; i < G_N_ELEMENTS(counted_ms); i++) {
        KpThreadCounters growth = {counted_ms[i] * MS, .guest_ticks = 100, .state = 'R'};
        KpThreadTime time = second(&clock, growth, tickless);

        cr_assert(time.guest_us == 1000000 && !time.waiting_us, "second %zu", i);
    }
    /* It halts, and the kernel counts the rest. */
    cr_assert_eq(
        second(&clock, (KpThreadCounters){1100 * MS, .guest_ticks = 10, .state = 'S'}, tickless)
            .guest_us,
        100000);

    clock = (KpThreadTimes){.uses_kvm = true, .now.state = 'R'};
    cr_assert_eq(second(&clock, (KpThreadCounters){.state = 'R'}, tickless).waiting_us, 1000000);
}

Test(thread_times, a_starved_vcpu_waits_and_is_counted_once)
{
    KpThreadTimes clock = {.now.state = 'R'};
    KpThreadCounters still = {.state = 'R'};

    cr_assert_eq(second(&clock, still, (KpThreadFacts){0}).waiting_us, 1000000);
    cr_assert_eq(second(&clock, still, (KpThreadFacts){0}).waiting_us, 1000000);
    cr_assert_eq(clock.starving_ns, 2000 * MS);
    cr_assert_eq(
        second(&clock, (KpThreadCounters){100 * MS, 2300 * MS, 1}, (KpThreadFacts){0}).waiting_us,
        300000);
    cr_assert_eq(second(&clock, (KpThreadCounters){0}, (KpThreadFacts){0}).waiting_us, 0);
}

Test(thread_times, delay_from_before_the_first_interval_is_dropped)
{
    KpThreadTimes clock = {0};

    second(&clock, (KpThreadCounters){100 * MS, 5000 * MS, 1}, (KpThreadFacts){0});
    cr_assert_eq(second(&clock, (KpThreadCounters){0, 0, 1}, (KpThreadFacts){0}).waiting_us, 0);
}

Test(thread_times, delay_that_was_called_idle_is_carried)
{
    KpThreadTimes clock = {0};

    second(&clock, (KpThreadCounters){100 * MS, 0, 1}, (KpThreadFacts){0});
    cr_assert_eq(
        second(&clock, (KpThreadCounters){100 * MS, 1200 * MS, 1}, (KpThreadFacts){0}).waiting_us,
        900000);
    cr_assert_eq(second(&clock, (KpThreadCounters){0, 0, 1}, (KpThreadFacts){0}).waiting_us,
                 300000);
}

Test(thread_times, a_sleep_that_the_kernel_took_for_delay_is_idle)
{
    cr_assert_eq(second(&(KpThreadTimes){0}, (KpThreadCounters){10 * MS, 700 * MS, 5},
                        (KpThreadFacts){.false_delay_ns = 690 * MS})
                     .waiting_us,
                 10000);
}

Test(thread_times, interrupts_leave_exits_or_else_idle_time)
{
    KpThreadTime within =
        second(&(KpThreadTimes){0}, (KpThreadCounters){1000 * MS, 0, 1, 50, 50, 50},
               (KpThreadFacts){.interrupt_share = 0.25});
    KpThreadTime apart = second(&(KpThreadTimes){0}, (KpThreadCounters){750 * MS, 0, 1, 50, 25, 50},
                                (KpThreadFacts){.interrupt_share = 0.25, .interrupts_apart = true});

    cr_assert(within.exits_us == 250000 && within.blocked_us == 250000);
    cr_assert(apart.exits_us == 250000 && apart.interrupts_us == 250000);
}

Test(thread_times, an_idle_vcpu_loses_little_to_its_cpus_interrupts)
{
    g_autoptr(GPtrArray) quotas = g_ptr_array_new();
    KpHostLoad host = KP_HOST_LOAD__INIT;
    KpTrackedThread thread = {
        .vm = &(KpTrackedVm){.known = &(KpVm){.record = KP_VM_RECORD__INIT}},
        .quotas = quotas,
        .clock = {.is_vcpu = true, .now = {.run_ns = 20 * MS, .runs = 1}},
    };

    host.n_busy = host.n_interrupts = 1;
    host.busy = (uint32_t[]){220};
    host.interrupts = (uint32_t[]){200};
    kp_tracked_thread_split(
        &thread,
        &(KpVmReading){.wall_ns = KP_NS_PER_S, .host = &host, .hints.interrupts_apart = true});
    cr_assert_float_eq((double)thread.time.interrupts_us, 5000, 1);
}

Test(thread_times, a_pause_is_blocked_once)
{
    KpThreadTimes clock = {0};

    cr_assert_eq(second(&clock, (KpThreadCounters){0}, (KpThreadFacts){.paused = true}).blocked_us,
                 1000000);
    cr_assert_eq(
        second(&clock, (KpThreadCounters){.runs = 1}, (KpThreadFacts){.blocked_ns = 1200 * MS})
            .blocked_us,
        200000);
}

Test(thread_times, reads_a_real_thread_with_a_hostile_name)
{
    KpThreadTime time = KP_THREAD_TIME__INIT;
    uint64_t start_ns = kp_now_ns();
    KpThreadTimes clock;

    prctl(PR_SET_NAME, "a) R 1 (\n2");
    kp_thread_times_init(&clock, getpid(), gettid(), true, false);
    cr_assert(kp_thread_times_read(&clock, false));
    KpThreadCounters first = clock.now;
    while (clock.now.run_ns < first.run_ns + 100 * MS)
        kp_thread_times_read(&clock, false);
    clock.before = first;
    kp_thread_times_split(&clock, &(KpThreadFacts){kp_now_ns() - start_ns + 20 * MS}, &time);
    kp_thread_times_clear(&clock);
    cr_assert_eq(time.guest_us, 0);
    cr_assert_geq(time.exits_us + time.vmm_us, 98000);
}

typedef struct {
    KpTrackedVm vms[2];
    KpTrackedThread threads[3]; /* The victim, a thread of its VM, and the other VM's vhost. */
    GHashTable *by_tid, *by_pid;
    KpCgroupMounts mounts;
    KpHostTasks *tasks;
    KpAttribution *attribution;
} Books;

static Books books;

static void open_books(void)
{
    books.by_tid = g_hash_table_new(NULL, NULL);
    books.by_pid = g_hash_table_new(NULL, NULL);
    for (int i = 0; i < 3; i++) {
        books.vms[i / 2].index = i / 2;
        books.threads[i] = (KpTrackedThread){.index = i, .vm = &books.vms[i / 2], .is_timed = true};
        g_hash_table_insert(books.by_tid, GINT_TO_POINTER(11 + i), &books.threads[i]);
        g_hash_table_insert(books.by_pid, GINT_TO_POINTER(10 + i / 2 * 10), &books.vms[i / 2]);
    }
    books.tasks = kp_host_tasks_new(&books.mounts);
    books.attribution = kp_attribution_new(books.by_tid, books.by_pid, books.tasks);
}

static void close_books(void)
{
    kp_attribution_free(books.attribution);
    kp_host_tasks_free(books.tasks);
    g_hash_table_unref(books.by_tid);
    g_hash_table_unref(books.by_pid);
}

static void charge(uint32_t tgid, uint32_t tid, uint64_t ms)
{
    kp_attribution_add(books.attribution, 11, &(struct kp_charge){ms * MS, {tgid, tid, {'c'}}});
}

Test(attribution, gives_each_holder_its_own_part, .init = open_books, .fini = close_books)
{
    const KpThreadTime *time = &books.threads[0].time;

    books.threads[0].time.waiting_us = 1000000;
    charge(20, 21, 300);
    charge(13, 13, 100);
    charge(10, 12, 250);
    charge(9000001, 9000001, 120);
    charge(9000002, 9000002, 80);
    charge(0, 0, 150);
    kp_attribution_close(books.attribution);
    cr_assert_eq(time->n_blame, 3);
    cr_assert(time->blame[0]->holder_case == KP_BLAME__HOLDER_VM &&
              time->blame[0]->time_us == 400000);
    cr_assert(time->blame[1]->holder_case == KP_BLAME__HOLDER_OWN_THREAD &&
              time->blame[1]->own_thread == 1);
    cr_assert(time->blame[2]->holder_case == KP_BLAME__HOLDER_TASK &&
              time->blame[2]->time_us == 200000);
}

Test(attribution, never_takes_an_own_thread_for_another_vm, .init = open_books, .fini = close_books)
{
    const KpThreadTime *time = &books.threads[0].time;

    books.threads[0].time.waiting_us = 1000000;
    charge(20, 21, 995);
    charge(10, 12, 5);
    kp_attribution_close(books.attribution);
    cr_assert_eq(time->n_blame, 2);
    cr_assert(time->blame[1]->holder_case == KP_BLAME__HOLDER_OWN_WORKER &&
              time->blame[1]->time_us == 5000);
}

Test(attribution, charges_no_throttled_time, .init = open_books, .fini = close_books)
{
    books.threads[0].time.waiting_us = 50000;
    charge(20, 21, 800);
    kp_attribution_close(books.attribution);
    cr_assert_eq(books.threads[0].time.blame[0]->time_us, 50000);
}

/* Rewrites the file in place, since the reader may keep it open. */
static void put(const char *path, const char *text)
{
    g_autofree char *directory = g_path_get_dirname(path);

    g_mkdir_with_parents(directory, 0700);
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

Test(quotas, are_found_above_a_thread_and_shared_by_delay, .init = kp_test_enter_directory,
     .fini = kp_test_leave_directory)
{
    KpCgroupMounts mounts = {kp_test_directory, NULL, .cpu_is_v1 = true};
    g_autoptr(KpQuotas) quotas = kp_quotas_new(&mounts);
    g_autoptr(GPtrArray) over = g_ptr_array_new();

    put("m/vm/vcpu0/cpu.cfs_quota_us", "-1\n");
    put("m/cpu.cfs_quota_us", "50000\n");
    put("m/cpu.cfs_period_us", "100000\n");
    put("m/cpu.stat", "nr_throttled 3\nthrottled_time 7000000000\n");
    kp_quotas_find(quotas, "/m/vm/vcpu0", 1, over);
    put("m/cpu.stat", "nr_throttled 9\nthrottled_time 7400000000\n");
    kp_quotas_claim(over, 600 * MS);
    kp_quotas_claim(over, 200 * MS);
    kp_quotas_read(quotas, 2);
    cr_assert_eq(kp_quotas_throttled_ns(over, 600 * MS), 300 * MS);
    cr_assert_str_eq(kp_quotas_binding(over)->cgroup, "/m");
    cr_assert(kp_quotas_binding(over)->is_throttling);
}

Test(vm_load, io_stat_has_nameless_disks_and_unended_lines)
{
    g_autoptr(GArray) disks = kp_io_stat_parse("(unknown) rbytes=0 wbytes=0 rios=6 wios=0\n"
                                               "259:3 rbytes=10 wbytes=20 rios=1 wios=2\n"
                                               "7:7 7:6 8:16 rbytes=40 wbytes=0 rios=4 wios=0\n"
                                               "7:1 \n");
    const KpDiskUse *use = (const KpDiskUse *)disks->data;

    cr_assert_eq(disks->len, 3);
    cr_assert(use[0].device == kp_device_number(259, 3) && use[0].bytes == 30);
    cr_assert(use[1].device == kp_device_number(8, 16) && use[1].bytes == 40);
    cr_assert(use[0].requests == 3 && use[1].requests == 4 && use[2].requests == 0);
}

Test(host_load, idle_nvme_paths_are_not_one_busy_disk, .init = kp_test_enter_directory,
     .fini = kp_test_leave_directory)
{
    g_autoptr(KpHostReader) reader = kp_host_reader_new(kp_test_directory, true);
    KpHostHints hints;

    put("proc/diskstats", "   0   0 nvme0c0n1 10 0 0 10 10 0 0 10 0 100 0\n"
                          "   0   0 nvme1c1n1 90 0 0 90 90 0 0 90 0 9000 0\n");
    kp_host_reader_read(reader, KP_NS_PER_S, &hints);
    cr_assert_eq(kp_host_reader_read(reader, KP_NS_PER_S, &hints)->n_disks, 0);
    cr_assert_not(hints.disks_matter);
}

Test(host_load, reads_cpus_disks_and_topology, .init = kp_test_enter_directory,
     .fini = kp_test_leave_directory)
{
    g_autoptr(KpHostReader) reader = kp_host_reader_new(kp_test_directory, true);
    KpHostSettings settings = KP_HOST_SETTINGS__INIT;
    KpHostHints hints;

    put("proc/stat", "cpu  9 9 9 9\ncpu0 5 0 5 50 0 0 0 0 0 0\ncpu2 0 0 0 0 0 0 0 0 0 0\nintr 5\n");
    put("proc/diskstats", "   8  16 sdb 10 0 0 10 10 0 0 10 0 100 0\n");
    put("proc/vmstat", "pgmajfault 5\nnuma_hint_faults_local 1\nnuma_hint_faults 10\n");
    kp_host_reader_read(reader, KP_NS_PER_S, &hints);
    put("proc/stat", "cpu  9 9 9 9\ncpu0 5 0 5 140 10 0 0 0 0 0\ncpu2 60 0 0 0 0 0 30 10 60 0\n");
    put("proc/diskstats", "   8  16 sdb 30 0 0 510 20 0 0 110 0 1000 0\n");
    put("proc/vmstat", "pgmajfault 6\nnuma_hint_faults_local 1\nnuma_hint_faults 5010\n");

    const KpHostLoad *load = kp_host_reader_read(reader, KP_NS_PER_S, &hints);
    cr_assert(load->n_busy == 3 && load->busy[0] == 0 && load->busy[2] == 1000);
    cr_assert(load->interrupts[2] == 300 && load->steal[2] == 100 && load->numa_faults == 5000);
    cr_assert(load->n_disks == 1 && load->disks[0]->requests == 30);
    cr_assert(load->disks[0]->request_us == 600000 && load->disks[0]->busy_us == 900000);
    cr_assert(hints.some_cpu_is_full && hints.disks_matter && hints.memory_matters);

    put("sys/devices/system/cpu/online", "0,2\n");
    put("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2\n");
    put("sys/devices/system/node/has_cpu", "1\n");
    put("sys/devices/system/node/node1/cpulist", "0,2\n");
    put("sys/devices/system/cpu/isolated", "2\n");
    put("proc/sys/kernel/numa_balancing", "3\n");
    cr_assert(kp_host_reader_topology(reader, &settings));
    cr_assert(settings.n_isolated == 1 && settings.isolated[0] == 2);
    cr_assert_eq(settings.numa_balancing, 3);
    cr_assert(settings.n_cpus == 2 && settings.cores[1] == 0 && settings.nodes[1] == 1);
    cr_assert_not(kp_host_reader_topology(reader, &settings));
}

Test(vm_load, sees_a_queue_that_pressure_misses, .init = kp_test_enter_directory,
     .fini = kp_test_leave_directory)
{
    KpDiskLoad disk = {.device = kp_device_number(8, 16),
                       .busy_us = 990000,
                       .requests = 100,
                       .request_us = 2000000};
    KpHostLoad host = {.n_disks = 1, .disks = &(KpDiskLoad *){&disk}};
    KpVmReading reading = {KP_NS_PER_S, &host, {.disks_matter = true}};

    put("io.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=7\nfull total=1\n");
    put("io.stat", "8:0 \n8:16 rbytes=10 wbytes=0 rios=5 wios=0 dbytes=0 dios=0\n");
    g_autoptr(KpVmMemoryReader) memory = kp_vm_memory_new("", getpid(), kp_test_directory);
    g_autoptr(KpVmReader) reader = kp_vm_reader_new(getpid(), kp_test_directory, memory);
    put("io.stat", "8:0 \n8:16 rbytes=4106 wbytes=0 rios=25 wios=10 dbytes=0 dios=0\n");

    const KpVmLoad *load = kp_vm_reader_read(reader, &reading, false);
    cr_assert(load->n_disks == 1 && load->disks[0]->bytes == 4096);
    cr_assert_eq(load->io_stall_us, 600000);
}

Test(host_text, finds_cgroups_of_both_versions)
{
    static const char hybrid[] =
        "4:cpuset:/a\n3:cpu,cpuacct:/m.slice/x:y.scope/libvirt/emulator\n0::/u\n";
    KpCgroupMounts mounts =
        kp_cgroup_mounts_parse("cgroup2 /c/unified cgroup2 rw 0 0\n"
                               "cgroup /c/cpuset cgroup rw,cpuset 0 0\n"
                               "cgroup /c/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n");
    g_autofree char *v1 = kp_cgroup_parse(hybrid, true);
    g_autofree char *v2 = kp_cgroup_parse(hybrid, false);
    g_autofree char *vm = kp_cgroup_of_vm(v1);

    cr_assert(mounts.cpu_is_v1 && g_str_equal(mounts.cpu, "/c/cpu,cpuacct"));
    cr_assert(g_str_equal(vm, "/m.slice/x:y.scope") && g_str_equal(v2, "/u"));
    cr_assert_null(kp_cgroup_parse("0::/../outside\n", false));
    cr_assert_null(kp_cgroup_parse("2:cpuacct:/a\n1:cpu\n:/b\n0:", true));
    kp_cgroup_mounts_clear(&mounts);
}

Test(host_text, believes_only_the_kernel_about_split_locks)
{
#define TRAP                                                                                       \
    ",90,17,-;x86/split lock detection: #AC: CPU 0/KVM/4321 took a split_lock trap at 0x1\n"
    cr_assert_eq(kp_split_lock_parse("4" TRAP), 4321);
    cr_assert_eq(kp_split_lock_parse("12" TRAP), 0);
    cr_assert_eq(kp_split_lock_parse("6,1,2,-;eth0/1 took a nap\n"), 0);
}

Test(host_text, reads_interfaces_and_writes_cpu_lists)
{
    char text[] =
        "Inter-|   Receive\n face |bytes\n vnet0:123456789012 2 0 0 0 0 0 0 77 3 0 5 0 0 0 0\n";
    g_autoptr(GHashTable) interfaces = kp_device_counts_parse(text);
    const KpDeviceCounts *tap = g_hash_table_lookup(interfaces, "vnet0");
    g_autoptr(GArray) cpus = kp_cpu_list_parse("0,1,2,5,7-8");
    g_autofree char *list = kp_cpu_list_text(cpus);

    cr_assert(tap->ways[KP_INGRESS].bytes == 123456789012 && tap->ways[KP_EGRESS].bytes == 77);
    cr_assert(tap->ways[KP_EGRESS].packets == 3 && tap->ways[KP_EGRESS].dropped == 5);
    cr_assert_str_eq(list, "0-2,5,7-8");
}

/* 0 if it cannot be read. It decides on a skip, so it uses none of kvmprof's code. */
static uint64_t written_by(pid_t pid)
{
    static const char key[] = "\nwrite_bytes:";
    g_autofree char *path = g_strdup_printf("/proc/%d/io", pid);
    g_autofree char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, NULL))
        return 0;
    return g_ascii_strtoull(strstr(text, key) + strlen(key), NULL, 10);
}

Test(host_tasks, a_parent_is_not_blamed_for_the_life_of_a_child, .init = kp_test_enter_directory,
     .fini = kp_test_leave_directory)
{
    enum {
        SIZE_BYTES = 4 << 20
    };
    g_autoptr(GHashTable) vmms = g_hash_table_new(NULL, NULL);
    g_autofree char *path = g_build_filename(kp_test_directory, "written", NULL);
    g_autofree char *zeros = g_malloc0(SIZE_BYTES);
    KpCgroupMounts mounts = {0};
    pid_t child = fork();

    if (child == 0)
        _exit(!g_file_set_contents(path, zeros, SIZE_BYTES, NULL));
    cr_assert_eq(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
    if (written_by(child) < SIZE_BYTES)
        cr_skip_test("the child's writes are not counted, or cannot be read");

    KpHostTasks *tasks = kp_host_tasks_new(&mounts);
    kp_host_tasks_add_disk_users(tasks, vmms);
    cr_assert_eq(waitpid(child, NULL, 0), child);
    cr_assert_geq(written_by(getpid()), SIZE_BYTES);
    kp_host_tasks_begin(tasks);
    kp_host_tasks_add_disk_users(tasks, vmms);
    for (guint i = 0; i < kp_host_tasks_list(tasks)->len; i++) {
        const KpHostTask *task = kp_host_tasks_list(tasks)->pdata[i];

        cr_assert(task->pid != getpid() || task->written_bytes < SIZE_BYTES);
    }
    kp_host_tasks_free(tasks);
}
