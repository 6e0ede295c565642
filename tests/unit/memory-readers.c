/* The readers of memory and hardware, on made-up /proc, /sys and cgroup trees. */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/units.h"
#include "kvm/host/busy-processes.h"
#include "kvm/host/cpu-speeds.h"
#include "kvm/host/split-locks.h"
#include "kvm/memory/cache-groups.h"
#include "kvm/memory/host-memory.h"
#include "kvm/memory/vm-memory.h"
#include "kvm/qemu/regions.h"
#include "kvm/vms/hardware.h"
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"

#define MIB (UINT64_C(1) << 20)
#define CPU_DIRECTORY "sys/devices/system/cpu/"

TestSuite(memory_readers, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

static KpVmMemory sizes_of(KpVmMemoryReader *reader)
{
    KpHostMemory host = KP_HOST_MEMORY__INIT;
    KpVmMemory sizes = KP_VM_MEMORY__INIT;

    kp_host_memory_read(kp_test_directory, &host);
    kp_vm_memory_read_sizes(reader, &host, &sizes);
    return sizes;
}

Test(memory_readers, sizes_are_the_kernels_sums)
{
    g_autoptr(KpVmMemoryReader) reader = kp_vm_memory_new(".", 7, "cgroup");
    g_autoptr(KpVmMemoryReader) in_shared_cgroup = kp_vm_memory_new(".", 7, NULL);

    cr_assert_eq(sizes_of(reader).resident_bytes, KP_UNKNOWN);
    kp_test_write("proc/7/status", "VmRSS:\t  409600 kB\nVmSwap:\t1024 kB\nHugetlbPages:\t0 kB\n");
    kp_test_write("cgroup/memory.stat", "shmem 4096\nswapcached 1048576\nanon_thp 2097152\n"
                                        "shmem_thp 4194304\n");
    kp_test_write("cgroup/memory.swap.current", "10485760\n");
    kp_test_write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n");
    KpVmMemory sizes = sizes_of(reader);
    cr_assert(sizes.resident_bytes == 400 * MIB && sizes.huge_bytes == 6 * MIB);
    cr_assert(sizes.swapped_bytes == 9 * MIB && sizes.merged_bytes == 0);
    sizes = sizes_of(in_shared_cgroup);
    cr_assert(sizes.swapped_bytes == MIB && sizes.huge_bytes == KP_UNKNOWN);

    kp_test_write("sys/kernel/mm/ksm/pages_shared", "1\n");
    cr_assert_eq(sizes_of(reader).merged_bytes, KP_UNKNOWN);
    kp_test_write("proc/7/ksm_merging_pages", "300\n");
    cr_assert_eq(sizes_of(reader).merged_bytes, 300 * (uint64_t)sysconf(_SC_PAGESIZE));
}

Test(memory_readers, the_nodes_of_a_huge_page_vm_are_not_those_of_qemus_heap)
{
    g_autoptr(KpVmMemoryReader) reader = kp_vm_memory_new(".", 7, "cgroup");
    KpVmSettings settings = KP_VM_SETTINGS__INIT;

    kp_test_write("cgroup/memory.numa_stat", "anon N0=134217728 N1=0\nshmem N0=0 N1=67108864\n");
    kp_vm_memory_settings(reader, true, &settings);
    cr_assert(settings.n_node_mib == 2 && settings.node_mib[0] == 128 &&
              settings.node_mib[1] == 64);

    kp_test_write("proc/7/status", "VmRSS:\t131072 kB\nHugetlbPages:\t3145728 kB\n");
    cr_assert_eq(sizes_of(reader).resident_bytes, 3200 * MIB);
    kp_vm_memory_settings(reader, true, &settings);
    cr_assert_eq(settings.n_node_mib, 0);

    kp_test_write("cgroup/hugetlb.2MB.numa_stat", "total=1073741824 N0=0 N1=1073741824\n");
    kp_test_write("cgroup/hugetlb.1GB.numa_stat", "total=2147483648 N0=0 N1=2147483648\n");
    kp_vm_memory_settings(reader, true, &settings);
    cr_assert(settings.n_node_mib == 2 && !settings.node_mib[0] && settings.node_mib[1] == 3072);
}

Test(memory_readers, numa_faults_are_the_cgroups_where_it_counts_them)
{
    KpVmSettings settings = KP_VM_SETTINGS__INIT;
    KpVmLoad load = KP_VM_LOAD__INIT;

    kp_test_write("cgroup/memory.stat", "pgfault 100\nnuma_hint_faults 40\n");
    g_autoptr(KpVmMemoryReader) reader = kp_vm_memory_new(".", 7, "cgroup");
    kp_test_run("printf 'pgfault 900\\nnuma_hint_faults 640\\n' >cgroup/memory.stat");
    kp_vm_memory_read_faults(reader, &(KpHostHints){.memory_matters = true}, KP_NS_PER_S, &load);
    kp_vm_memory_settings(reader, false, &settings);
    cr_assert(load.faults == 800 && load.numa_faults == 600 && settings.has_numa_faults);
}

static char *describe(KpVmHardware *hardware, const KpVmMemory *sizes)
{
    char *text = g_strdup_printf(
        "%s%s%s|%s|%s|%s|%d|%d", hardware->cpu_model, hardware->hides_aes ? " -aes" : "",
        hardware->hides_avx ? " -avx" : "", hardware->emulated_disk, hardware->emulated_interface,
        hardware->flushing_cache, (int)((int64_t)sizes->configured_bytes >> 20),
        (int)((int64_t)sizes->ballooned_bytes >> 20));

    kp_message_free(hardware);
    return text;
}

#define SIZES "<memory>4194304</memory><currentMemory>1048576</currentMemory>"
#define HOST_CPU "<cpu mode='host-passthrough'/>"
#define DISK(kind, bus, rest)                                                                      \
    "<disk device='" kind "'><target bus='" bus "'/><address controller='1'/>" rest "</disk>"

Test(memory_readers, hardware_comes_from_libvirts_xml)
{
    static const char *const cases[][2] = {
        {SIZES HOST_CPU "<devices><memballoon model='virtio'/></devices>", "||||4096|3072"},
        {SIZES HOST_CPU "<devices><memballoon model='none'/></devices>", "||||4096|0"},
        {SIZES HOST_CPU
         "<devices><memballoon model='virtio'/><memory model='virtio-mem'><target>"
         "<size>4194304</size><current>1048576</current></target></memory></devices>",
         "||||1024|0"},
        {"", "qemu64 -aes -avx||||-1|0"},
        {"<cpu mode='custom'><model>kvm64</model><feature policy='require' name='aes'/></cpu>",
         "kvm64 -avx||||-1|0"},
        {"<cpu mode='custom'><model>EPYC</model></cpu>", "||||-1|0"},
        {"<cpu><model>EPYC</model><feature policy='disable' name='aes'/></cpu>",
         "EPYC -aes||||-1|0"},
        {HOST_CPU "<devices>" DISK("cdrom", "sata", "")
             DISK("disk", "virtio", "") "<interface><model type='virtio'/></interface></devices>",
         "||||-1|0"},
        {HOST_CPU
         "<devices>" DISK("disk", "sata",
                          "<driver cache='directsync'/>") "<interface><model "
                                                          "type='e1000e'/></interface></devices>",
         "|sata|e1000e|directsync|-1|0"},
        {HOST_CPU "<devices><controller type='scsi' index='0' model='lsilogic'/>"
                  "<controller type='scsi' index='1' model='virtio-scsi'/>" DISK("disk", "scsi",
                                                                                 "") "</devices>",
         "||||-1|0"},
    };

    kp_test_write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu aes avx avx2\nbugs\t:\n");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        KpVmMemory sizes = KP_VM_MEMORY__INIT;
        g_autofree char *xml = g_strconcat("<domain>", cases[i][0], "</domain>", NULL);
        g_autofree char *got =
            describe(kp_hardware_from_xml(kp_test_directory, xml, &sizes), &sizes);

        cr_assert_str_eq(got, cases[i][1], "case %zu gave %s", i, got);
    }
}

Test(memory_readers, hardware_comes_from_qemus_arguments)
{
    static const char *const cases[][2] = {
        {"kvm -m 2048 -cpu host,+kvm_pv_eoi -device virtio-balloon-pci", "||||2048|-1"},
        {"kvm -m 2G -cpu qemu64,+aes,enforce,+sse4.2", "qemu64 -avx||||2048|0"},
        {"kvm -cpu qemu64,+aes,+avx,+avx2", "||||-1|0"},
        {"kvm -cpu Westmere-IBRS", "Westmere-IBRS -avx||||-1|0"},
        {"kvm -cpu max,aes=off -m size=1024,maxmem=8G", "max -aes||||-1|0"},
        {"kvm -cpu host -device ide-hd,bus=ahci0.0 -device e1000,netdev=n "
         "-drive file=a,if=none,cache=writethrough",
         "|sata|e1000|writethrough|-1|0"},
        {"kvm -cpu host -device ide-cd -drive if=ide,media=cdrom -device virtio-net", "||||-1|0"},
        {"kvm -cpu , -device , -m x", "||||-1|0"},
    };

    kp_test_write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu aes avx\n");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        KpVmMemory sizes = KP_VM_MEMORY__INIT;
        g_auto(GStrv) words = g_strsplit(cases[i][0], " ", -1);
        g_autofree char *got =
            describe(kp_hardware_from_arguments(kp_test_directory, words, &sizes), &sizes);

        cr_assert_str_eq(got, cases[i][1], "%s gave %s", cases[i][0], got);
    }
}

Test(memory_readers, no_model_hides_what_the_host_lacks)
{
    KpVmMemory sizes = KP_VM_MEMORY__INIT;

    kp_test_write("proc/cpuinfo", "processor\t: 0\nFeatures\t: fp asimd aes\n");
    g_autofree char *got =
        describe(kp_hardware_from_xml(kp_test_directory, "<domain/>", &sizes), &sizes);
    cr_assert_str_eq(got, "||||-1|0");
}

Test(memory_readers, only_busy_cpus_are_asked_for_their_speed)
{
    static const char *const releases[] = {"6.1.0-9-amd64\n", "5.10.0\n"};

    for (int cpu = 0; cpu < 2; cpu++) {
        kp_test_write(kp_format(CPU_DIRECTORY "cpu%d/cpufreq/scaling_governor", cpu),
                      "powersave\n");
        kp_test_write(kp_format(CPU_DIRECTORY "cpu%d/cpufreq/cpuinfo_max_freq", cpu), "3900000\n");
        kp_test_write(kp_format(CPU_DIRECTORY "cpu%d/cpufreq/scaling_cur_freq", cpu), "800000\n");
        kp_test_write(kp_format(CPU_DIRECTORY "cpu%d/acpi_cppc/nominal_freq", cpu), "2400\n");
    }
    for (size_t is_old = 0; is_old < 2; is_old++) {
        KpHostLoad load = {.n_busy = 2, .busy = (uint32_t[]){100, 950}};

        kp_test_write("proc/sys/kernel/osrelease", releases[is_old]);
        g_autoptr(KpCpuSpeeds) speeds = kp_cpu_speeds_new(".");
        kp_cpu_speeds_read(speeds, &load);
        cr_assert(load.n_speeds == 1 && load.speeds[0]->cpu == 1);
        cr_assert(load.speeds[0]->top_khz == 3900000 && load.speeds[0]->base_khz == 2400000);
        cr_assert_eq(load.speeds[0]->khz, is_old ? 0 : 800000);
        cr_assert_str_eq(load.speeds[0]->governor, "powersave");
    }
}

static uint32_t vm_of_tens(G_GNUC_UNUSED void *data, pid_t tid)
{
    return tid >= 10 && tid < 30 ? (uint32_t)tid / 10 : KP_NO_VM;
}

static void write_group(const char *path, const char *tasks, const char *traffic)
{
    kp_test_write(kp_format("sys/fs/resctrl/%s/tasks", path), tasks);
    kp_test_write(kp_format("sys/fs/resctrl/%s/mon_data/mon_L3_01/llc_occupancy", path), "4096\n");
    kp_test_write(kp_format("sys/fs/resctrl/%s/mon_data/mon_L3_01/mbm_total_bytes", path), traffic);
}

Test(memory_readers, a_resctrl_group_is_a_vms_only_if_all_its_tasks_are)
{
    g_autoptr(KpCacheGroups) groups = kp_cache_groups_new(".", vm_of_tens, NULL);

    for (uint64_t second = 1; second <= 2; second++) {
        write_group("gold", "10\n11\n20\n", "0\n");
        write_group("gold/mon_groups/db", "10\n11\n", second == 1 ? "100\n" : "700\n");
        write_group("mixed", "20\n99\n", second == 1 ? "0\n" : "50\n");
        write_group("mon_groups/lost", "21\n", second == 1 ? "Unavailable\n" : "9000\n");

        const GPtrArray *uses = kp_cache_groups_read(groups, second * KP_NS_PER_S);
        cr_assert_eq(uses->len, 3);
        KP_EACH_POINTER (const KpCacheUse, use, uses) {
            cr_assert(use->cache == 1 && use->occupied_bytes == 4096);
            if (second == 1 || g_str_equal(use->group, "mon_groups/lost"))
                cr_assert(!use->span_us && !use->traffic_bytes);
            else if (g_str_equal(use->group, "mixed"))
                cr_assert(!use->has_vm && use->traffic_bytes == 50);
            else
                cr_assert(use->vm == 1 && use->traffic_bytes == 600 && use->span_us == 1000000);
        }
    }
}

Test(memory_readers, split_locks_are_delayed_only_with_detection_and_mitigation)
{
    kp_test_write("amd/proc/cpuinfo", "processor\t: 0\nflags\t: fpu bus_lock_detect\n");
    kp_test_write("amd/proc/sys/kernel/split_lock_mitigate", "1\n");
    cr_assert(!kp_split_locks_are_delayed("amd"));
    kp_test_write("intel/proc/cpuinfo", "processor\t: 0\nflags\t: fpu split_lock_detect\n");
    kp_test_write("intel/proc/sys/kernel/split_lock_mitigate", "1\n");
    cr_assert(kp_split_locks_are_delayed("intel"));
    kp_test_write("intel/proc/sys/kernel/split_lock_mitigate", "0\n");
    cr_assert(!kp_split_locks_are_delayed("intel"));
    cr_assert(kp_is_split_lock_sleep("msleep_interruptible"));
    cr_assert(!kp_is_split_lock_sleep("kvm_vcpu_block") && !kp_is_split_lock_sleep("0"));
}

Test(memory_readers, a_device_is_named_only_in_known_words)
{
    static const char *const cases[][3] = {
        {"virtio-pci-notify-virtio-blk", "virtio-disk1", "virtio disk doorbell of virtio-disk1"},
        {"virtio-pci-notify-virtio-net", "ua-customer", "virtio network doorbell"},
        {"virtio-pci-notify-secret", NULL, "virtio doorbell"},
        {"e1000e-mmio", "net0", "e1000 network of net0"},
        {"secret", "net0", ""},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        cr_assert_str_eq(kp_region_device(cases[i][0], cases[i][1]), cases[i][2]);
}

static uint64_t run_ns_of(pid_t pid)
{
    struct timespec time;
    clockid_t clock;

    cr_assert(!clock_getcpuclockid(pid, &clock) && !clock_gettime(clock, &time));
    return time.tv_sec * KP_NS_PER_S + time.tv_nsec;
}

/* The interval is made up, and so short that the child is busy in it on any machine. */
Test(memory_readers, a_busy_process_is_found_with_its_cpu)
{
    g_autoptr(KpBusyProcesses) processes = kp_busy_processes_new();
    g_autoptr(GHashTable) others = g_hash_table_new(NULL, NULL);
    KpHostTasks *tasks = kp_host_tasks_new(&(KpCgroupMounts){0});
    int cpu = sched_getcpu();
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    cr_assert_eq(sched_setaffinity(0, sizeof(only), &only), 0);
    pid_t child = fork();
    if (!child)
        for (prctl(PR_SET_PDEATHSIG, SIGKILL);;)
            continue;

    g_autoptr(GDir) all = g_dir_open("/proc", 0, NULL);
    for (const char *name; (name = g_dir_read_name(all));)
        g_hash_table_add(others, GINT_TO_POINTER(strtol(name, NULL, 10)));
    g_hash_table_remove(others, GINT_TO_POINTER(child));
    kp_busy_processes_add(processes, tasks, others, 1, 2);
    for (uint64_t from_ns = run_ns_of(child); run_ns_of(child) < from_ns + 20 * KP_NS_PER_MS;)
        g_usleep(1000);
    kp_busy_processes_add(processes, tasks, others, 2, 20 * KP_NS_PER_MS);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);

    bool is_found = false;
    KP_EACH_POINTER (const KpHostTask, task, kp_host_tasks_list(tasks))
        is_found |= task->pid == child && task->n_run_cpus == 1 &&
                    task->run_cpus[0] == (uint32_t)cpu && task->run_us[0] >= 20000;
    kp_host_tasks_free(tasks);
    cr_assert(is_found);
}

Limit(memory_readers, resctrl_groups)
{
    g_autoptr(KpCacheGroups) groups = kp_cache_groups_new(".", vm_of_tens, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

    write_group("0", "10\n", "0\n");
    for (int i = 1; i < 1100; i++)
        cr_assert_eq(symlink("0", kp_format("sys/fs/resctrl/%d", i)), 0);
    for (int turn = 0; turn < 100; turn++) {
        const GPtrArray *uses = kp_cache_groups_read(groups, KP_NS_PER_S);

        KP_EACH_POINTER (const KpCacheUse, use, uses)
            g_hash_table_add(seen, use->group);
    }
    cr_assert_eq(g_hash_table_size(seen), 1024);
}
