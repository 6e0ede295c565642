/* The causes in memory, and the evidence of hardware, on made-up hosts with known answers. */
#include "base/units.h"
#include "src/diagnose/memory-signs.h"
#include "tests/unit/made-up-vitals.h"
#include "tests/unit/scene.h"
#include "tests/unit/test.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* A VM of 4 GiB that has used all of it, on huge pages. */
static KpVmMemory sizes_of(uint32_t vm)
{
    KpVmMemory sizes = KP_VM_MEMORY__INIT;

    sizes.vm = vm;
    sizes.configured_bytes = sizes.resident_bytes = sizes.huge_bytes = 4 * GIB;
    return sizes;
}

static KpVmMemory ballooned(void)
{
    KpVmMemory sizes = sizes_of(0);

    sizes.ballooned_bytes = sizes.resident_bytes = sizes.huge_bytes = 2 * GIB;
    return sizes;
}

static KpHostMemory usual_host(void)
{
    KpHostMemory host = KP_HOST_MEMORY__INIT;

    host.available_bytes = 64 * GIB;
    host.huge_pages = "always";
    host.huge_page_defrag = "defer+madvise";
    host.counts_unsharing = host.is_merging = host.delays_split_locks = true;
    return host;
}

static void send_memory(Scene *scene, KpHostMemory host, KpVmMemory sizes)
{
    KpMemoryRecord record = KP_MEMORY_RECORD__INIT;

    if (!scene->interval.end_ns)
        scene_play(scene);
    record.host = &host;
    record.n_vms = 1;
    record.vms = &(KpVmMemory *){&sizes};
    KP_SINK_SEND(&scene->totals->sink, MEMORY, memory, &record);
}

/* The first VM's disk in the last second. Its requests are too quick to make it wait. */
static void send_requests(Scene *scene, uint64_t reads, uint64_t read_kib, uint64_t written_kib)
{
    KpDisksRecord record = KP_DISKS_RECORD__INIT;
    KpVmDisks vm = KP_VM_DISKS__INIT;
    KpDiskList list = KP_DISK_LIST__INIT;
    KpDiskSettings disk = KP_DISK_SETTINGS__INIT;
    KpDiskActivity activity = KP_DISK_ACTIVITY__INIT;

    disk.name = "vda";
    record.n_vms = list.n_disks = vm.n_activity = 1;
    activity.n_requests = activity.n_bytes = activity.n_time_us = 2;
    activity.requests = (uint64_t[]){reads, written_kib / 128};
    activity.bytes = (uint64_t[]){read_kib << 10, written_kib << 10};
    activity.time_us = (uint64_t[]){1000, 1000};
    list.disks = &(KpDiskSettings *){&disk};
    vm.list = &list;
    vm.activity = &(KpDiskActivity *){&activity};
    vm.span_us = 100 * PERCENT_US;
    record.vms = &(KpVmDisks *){&vm};
    record.start_ns = scene->interval.start_ns;
    record.end_ns = scene->interval.end_ns;
    KP_SINK_SEND(&scene->totals->sink, DISKS, disks, &record);
}

static const char *cause_of(Scene *scene)
{
    return scene_judge(scene, 0)->cause_name ?: "";
}

static bool has_evidence(Scene *scene, const char *part)
{
    const KpDiagnosis *vm = scene_judge(scene, 0);

    KP_EACH_POINTER (const char, line, vm->evidence)
        if (strstr(line, part))
            return true;
    return false;
}

Test(memory_verdicts, a_balloon_is_the_cause_only_if_the_guest_seems_to_swap)
{
    static const struct {
        uint64_t ballooned_mib, resident_mib, reads, read_kib, written_kib;
        bool is_cause, is_unchecked;
    } cases[] = {
        {2048, 2048, 1000, 16000, 20000, true, true},
        {2048, 2048, 0, 0, 0, false, false},          /* It uses no disk. */
        {2048, 2048, 1000, 4000, 0, false, true},     /* It only reads. */
        {2048, 2048, 100, 51200, 51200, false, true}, /* It copies a file. */
        {2048, 1024, 1000, 16000, 20000, false, false},
        {64, 4032, 1000, 16000, 20000, false, false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Scene) scene = scene_new(2, NULL);
        KpVmMemory sizes = sizes_of(0);

        scene_guest(scene, "db", "0-1", 60);
        sizes.ballooned_bytes = cases[i].ballooned_mib * MIB;
        sizes.resident_bytes = cases[i].resident_mib * MIB;
        send_memory(scene, usual_host(), sizes);
        send_requests(scene, cases[i].reads, cases[i].read_kib, cases[i].written_kib);
        cr_assert_eq(g_str_equal(cause_of(scene), "balloon"), cases[i].is_cause, "case %zu", i);
        cr_assert_eq(kp_memory_gap(scene_judge(scene, 0)) != NULL, cases[i].is_unchecked, "%zu", i);
    }
}

Test(memory_verdicts, a_balloon_is_emptied_only_if_the_host_has_the_memory)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);
    KpHostMemory host = usual_host();

    scene_guest(scene, "db", "0-1", 60);
    send_memory(scene, host, ballooned());
    send_requests(scene, 1000, 16000, 20000);
    scene_expect(scene, "memory", NULL, "its balloon holds 2.0 GiB of its 4.0 GiB");
    scene_expect_cause(scene, "balloon", "settings");
    scene_expect_advice(scene, "virsh setmem db 4194304KiB --live",
                        "virsh setmem db 2097152KiB --live");
    host.available_bytes = GIB;
    send_memory(scene, host, ballooned());
    scene_expect_words(scene, "The host has only 1.0 GiB available, so move db");
}

Test(memory_verdicts, a_guests_own_counters_decide_on_its_balloon)
{
    for (int is_short = 0; is_short < 2; is_short++) {
        g_autoptr(Scene) scene = scene_new(2, NULL);
        g_autofree MadeUpVitals *guest = made_up_vitals_new(0, 1, 0);

        scene_guest(scene, "db", "0-1", 60);
        guest->user_percent[0] = 60;
        KP_SINK_SEND(&scene->totals->sink, VM, vm, &scene->vms[0].record);
        made_up_vitals_send(guest, &scene->totals->sink);
        send_memory(scene, usual_host(), ballooned());
        /* The disks suggest the opposite of what the guest says. */
        send_requests(scene, is_short ? 0 : 1000, is_short ? 0 : 16000, 20000);
        guest->memory.available_bytes = 10 * MIB;
        guest->memory_pressure.some_ns = is_short ? KP_NS_PER_S / 2 : 0;
        made_up_vitals_run(guest);
        made_up_vitals_send(guest, &scene->totals->sink);
        cr_assert_eq(g_str_equal(cause_of(scene), "balloon"), is_short);
        cr_assert_eq(scene_judge(scene, 0)->others->len, 0);
        cr_assert_null(kp_memory_gap(scene_judge(scene, 0)));
    }
}

Test(memory_verdicts, without_libvirt_the_guest_tells_its_balloon)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);
    g_autofree MadeUpVitals *guest = made_up_vitals_new(0, 1, 0);
    KpVmMemory sizes = ballooned();

    scene_guest(scene, "db", "0-1", 60);
    guest->user_percent[0] = 60;
    guest->memory.balloon_bytes = sizes.ballooned_bytes;
    sizes.ballooned_bytes = KP_UNKNOWN;
    KP_SINK_SEND(&scene->totals->sink, VM, vm, &scene->vms[0].record);
    made_up_vitals_send(guest, &scene->totals->sink);
    send_memory(scene, usual_host(), sizes);
    scene_play(scene);
    guest->memory.available_bytes = 10 * MIB;
    guest->memory_pressure.some_ns = KP_NS_PER_S / 2;
    made_up_vitals_run(guest);
    made_up_vitals_send(guest, &scene->totals->sink);
    scene_expect(scene, "memory", NULL, "by its guest's count, its balloon holds");
    scene_expect_cause(scene, "balloon", "settings");
}

Test(memory_verdicts, a_vm_that_pages_on_a_host_with_room_is_not_moved)
{
    for (int has_room = 0; has_room < 2; has_room++) {
        g_autoptr(Scene) scene = scene_new(2, NULL);
        KpHostMemory host = usual_host();

        scene_guest(scene, "db", "0-1", 30);
        scene->vms[0].settings.cgroup = "/vms/a b/db";
        scene->vms[0].load.major_faults = 500;
        host.available_bytes = has_room ? 64 * GIB : GIB;
        scene_play(scene);
        send_memory(scene, host, sizes_of(0));
        scene_expect_cause(scene, "host_paging", "host");
        scene_expect_words(scene, has_room ? "has a memory limit" : "or move it");
        cr_assert_str_eq(g_array_index(scene_judge(scene, 0)->advice, KpAdvice, 0).command,
                         has_room ? "grep -rsvx max --include=memory.max --include=memory.high "
                                    "'/sys/fs/cgroup/vms/a b/db' '/sys/fs/cgroup/vms/a b'/memory.* "
                                    "/sys/fs/cgroup/vms/memory.*"
                                  : "free -h; ps -eo pid,rss,comm --sort=-rss | head");
    }
}

Test(memory_verdicts, an_unknown_balloon_is_unchecked_unless_the_ram_is_resident)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);
    KpVmMemory sizes = sizes_of(0);

    scene_guest(scene, "db", "0-1", 60);
    cr_assert(strstr(kp_memory_gap(scene_judge(scene, 0)), "not measured") != NULL);
    sizes.ballooned_bytes = KP_UNKNOWN;
    send_memory(scene, usual_host(), sizes);
    cr_assert_null(kp_memory_gap(scene_judge(scene, 0)));
    sizes.resident_bytes = 2 * GIB;
    send_memory(scene, usual_host(), sizes);
    cr_assert(strstr(kp_memory_gap(scene_judge(scene, 0)), "without libvirt") != NULL);
}

/* A VM that spends 40% of its time on 20,000 page faults. */
static Scene *faulting_scene(void)
{
    Scene *scene = scene_new(4, NULL);

    scene_guest(scene, "db", "0", 60)->time.exits_us = 40 * PERCENT_US;
    scene->vms[0].load.faults = 20000;
    return scene;
}

Test(memory_verdicts, faults_while_a_balloon_moves_are_the_hosts)
{
    g_autoptr(Scene) scene = faulting_scene();

    send_memory(scene, usual_host(), ballooned());
    scene_expect_cause(scene, "costly_exits", NULL);
    send_memory(scene, usual_host(), sizes_of(0));
    scene_expect(scene, "memory", NULL, "while its balloon moved by 2.0 GiB");
    scene_expect_cause(scene, "balloon", "host");
}

Test(memory_verdicts, ksm_is_the_cause_only_if_its_copies_are_this_vms_faults)
{
    static const struct {
        uint64_t unshared, merged_mib, others_faults;
        bool is_cause;
    } cases[] = {
        {19000, 100, 0, true}, {39000, 100, 20000, true},  {19000, 0, 0, false},
        {2000, 100, 0, false}, {30000, 100, 60000, false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Scene) scene = faulting_scene();
        KpVmMemory own = sizes_of(0);
        KpVmMemory other = sizes_of(1);

        scene_guest(scene, "web", "1", 50);
        scene->vms[1].load.faults = cases[i].others_faults;
        scene->load.unshared_pages = cases[i].unshared;
        own.merged_bytes = cases[i].merged_mib * MIB;
        other.merged_bytes = GIB;
        send_memory(scene, usual_host(), own);
        send_memory(scene, usual_host(), other);
        scene_expect_cause(scene, cases[i].is_cause ? "ksm" : "costly_exits",
                           cases[i].is_cause ? "host" : NULL);
    }
}

Test(memory_verdicts, a_few_new_huge_pages_do_not_explain_away_ksms_faults)
{
    g_autoptr(Scene) scene = faulting_scene();
    KpVmMemory sizes = sizes_of(0);

    scene->load.unshared_pages = scene->vms[0].load.faults = 800;
    sizes.merged_bytes = GIB;
    send_memory(scene, usual_host(), sizes);
    sizes.resident_bytes += 14 * MIB;
    send_memory(scene, usual_host(), sizes);
    scene_expect_cause(scene, "ksm", "host");
}

Test(memory_verdicts, ksm_that_costs_little_is_no_cause)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);
    KpVmMemory sizes = sizes_of(0);

    scene_guest(scene, "db", "0", 97)->time.exits_us = 3 * PERCENT_US;
    scene->load.unshared_pages = scene->vms[0].load.faults = 3000;
    sizes.merged_bytes = GIB;
    send_memory(scene, usual_host(), sizes);
    cr_assert_null(kp_memory_gap(scene_expect(scene, "guest", NULL, "ran its guest's code")));
}

Test(memory_verdicts, a_stall_is_compaction_unless_reclaim_or_swap_explains_it)
{
    for (int variant = 0; variant < 4; variant++) {
        g_autoptr(Scene) scene = faulting_scene();

        scene->vms[0].load.memory_stall_us = 35 * PERCENT_US;
        scene->load.compactions = 80;
        scene->load.compaction_scans = 90000;
        scene->load.reclaim_scans = variant == 1 ? 40000 : 100;
        scene->vms[0].load.reclaim_scans = variant == 2 ? 40000 : 0;
        scene->vms[0].load.major_faults = variant == 3 ? 900 : 0;
        send_memory(scene, usual_host(), sizes_of(0));
        scene_expect_cause(scene, variant ? "host_paging" : "host_compaction", "host");
        cr_assert_eq(scene_judge(scene, 0)->others->len, 0);
        if (!variant)
            scene_expect_advice(scene, "echo defer >/sys/kernel/mm/transparent_hugepage/defrag",
                                "echo defer+madvise >/sys/kernel/mm/transparent_hugepage/defrag");
    }
}

Test(memory_verdicts, numa_balancing_is_not_blamed_for_another_vms_faults)
{
    enum {
        HOST_WIDE,
        HUGE_PAGES,
        OWN_COUNT,
        OTHERS_COUNT,
        N_VARIANTS
    };

    for (int variant = 0; variant < N_VARIANTS; variant++) {
        g_autoptr(Scene) scene = faulting_scene();
        KpVmMemory sizes = sizes_of(0);
        bool is_cause = variant == HOST_WIDE || variant == OWN_COUNT;

        scene->load.numa_faults = 90000;
        scene->vms[0].settings.has_numa_faults = variant >= OWN_COUNT;
        scene->vms[0].load.numa_faults = variant == OWN_COUNT ? 18000 : 0;
        sizes.hugetlb_bytes = variant == HUGE_PAGES ? 4 * GIB : 0;
        send_memory(scene, usual_host(), sizes);
        cr_assert_str_eq(cause_of(scene), is_cause ? "numa_balancing" : "costly_exits");
        cr_assert_eq(has_evidence(scene, "NUMA balancing"), is_cause);
    }
}

/* Plays a second in which the first VM has two kinds of exit, the second of which is `cpuid`. */
static void play_exits(Scene *scene, char *name, uint64_t count, uint64_t each_us,
                       uint64_t cpuid_ms)
{
    KpExitReason reasons[] = {KP_EXIT_REASON__INIT, KP_EXIT_REASON__INIT};
    KpVmExits vm = KP_VM_EXITS__INIT;
    KpExitsRecord exits = KP_EXITS_RECORD__INIT;

    reasons[0].name = name;
    reasons[0].handling_ns = count * each_us * KP_NS_PER_US;
    while (kp_exit_bucket_start_ns(reasons[0].first_bucket + 1) <= each_us * KP_NS_PER_US)
        reasons[0].first_bucket++;
    reasons[0].buckets = &count;
    reasons[1].name = "cpuid";
    reasons[1].handling_ns = cpuid_ms * KP_NS_PER_MS;
    reasons[0].count = reasons[1].count = count;
    vm.count = 2 * count;
    vm.n_reasons = 2;
    exits.timed = exits.n_vms = reasons[0].n_buckets = 1;
    vm.reasons = (KpExitReason *[]){&reasons[0], &reasons[1]};
    exits.vms = &(KpVmExits *){&vm};
    scene->exits = &exits;
    scene_play(scene);
    scene->exits = NULL;
}

Test(memory_verdicts, exits_are_nested_if_a_hypervisors_instructions_cost_much)
{
    static const struct {
        char *reason;
        uint64_t each_us, cpuid_ms;
        const char *cause;
    } cases[] = {
        {"VMRESUME", 20, 250, "nested"},
        {"vmrun", 20, 250, "nested"},
        {"VMRESUME", 1, 440, "costly_exits"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Scene) scene = scene_new(2, NULL);

        scene_guest(scene, "db", "0", 55)->time.exits_us = 45 * PERCENT_US;
        play_exits(scene, cases[i].reason, 10000, cases[i].each_us, cases[i].cpuid_ms);
        scene_expect_cause(scene, cases[i].cause, "guest");
        scene_expect_evidence(scene, "entered a guest of its own 10000 times a second");
    }
}

Test(memory_verdicts, long_exceptions_are_split_locks_on_a_host_that_delays_them)
{
    for (int variant = 0; variant < 3; variant++) {
        g_autoptr(Scene) scene = scene_new(2, NULL);
        KpHostMemory host = usual_host();

        scene_guest(scene, "db", "0", 35);
        play_exits(scene, "EXCEPTION_NMI", 50, variant == 1 ? 5 : 12000, 0);
        host.delays_split_locks = variant != 2;
        send_memory(scene, host, sizes_of(0));
        cr_assert_eq(g_str_equal(cause_of(scene), "split_lock"), !variant);
        if (variant)
            continue;
        scene_expect(scene, "exits", NULL, "db slept for about 60% of the time");
        scene_expect_advice(scene, "sysctl kernel.split_lock_mitigate=0",
                            "sysctl kernel.split_lock_mitigate=1");
    }
}

Test(memory_verdicts, without_timed_exits_a_split_lock_must_be_seen_twice)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);
    SceneThread *vcpu = scene_guest(scene, "db", "0", 35);

    vcpu->time.in_split_lock = vcpu->time.logged_split_lock = true;
    send_memory(scene, usual_host(), sizes_of(0));
    scene_expect(scene, "guest", NULL, "");
    for (int i = 0; i < 3; i++) {
        vcpu->time.in_split_lock = i == 1;
        scene_play(scene);
    }
    scene_expect(scene, "exits", NULL, "about 50% of the time");
    scene_expect_cause(scene, "split_lock", "guest");
}

Test(memory_verdicts, slow_hardware_is_evidence_and_no_verdict)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);
    KpVmHardware hardware = KP_VM_HARDWARE__INIT;
    KpVmMemory sizes = sizes_of(0);

    hardware.cpu_model = "kvm64";
    hardware.hides_aes = hardware.hides_avx = true;
    hardware.emulated_disk = "ide";
    hardware.emulated_interface = "e1000";
    hardware.flushing_cache = "directsync";
    scene_guest(scene, "db", "0", 100);
    scene->vms[0].settings.hardware = &hardware;
    sizes.huge_bytes = GIB / 2;
    send_memory(scene, usual_host(), sizes);
    scene_expect(scene, "guest", NULL, "ran its guest's code");
    scene_expect_evidence(scene, "Its CPU model (kvm64) hides the host's AES and AVX");
    scene_expect_evidence(scene, "emulated disk (ide)");
    scene_expect_evidence(scene, "emulated network card (e1000)");
    scene_expect_evidence(scene, "cache mode (directsync)");
    scene_expect_evidence(scene, "88% of its memory is on small pages");
    send_requests(scene, 0, 0, 0);
    cr_assert(!has_evidence(scene, "emulated disk"));
}

Test(memory_verdicts, a_cpu_is_slow_well_below_its_base_frequency)
{
    static const struct {
        uint64_t mhz, base_mhz, limit_mhz;
        const char *words;
    } cases[] = {
        {800, 2400, 3900,
         "CPU 1 ran at 0.8 GHz while busy, and can reach 3.9 GHz. Its governor is"},
        {1200, 0, 1200, "Its scaling_max_freq holds it there"},
        {0, 0, 1200, "ran at no more than 1.2 GHz"},
        {2300, 2400, 3900, NULL},
        {0, 0, 3900, NULL},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Scene) scene = scene_new(2, NULL);
        KpCpuSpeed speed = KP_CPU_SPEED__INIT;

        speed.cpu = scene->load.n_speeds = 1;
        speed.khz = 1000 * cases[i].mhz;
        speed.base_khz = 1000 * cases[i].base_mhz;
        speed.limit_khz = 1000 * cases[i].limit_mhz;
        speed.top_khz = 3900000;
        speed.governor = "powersave";
        scene->load.speeds = &(KpCpuSpeed *){&speed};
        scene_guest(scene, "db", "1", 100);
        cr_assert_eq(has_evidence(scene, cases[i].words ?: "GHz"), cases[i].words != NULL, "%zu",
                     i);
    }
}

Test(memory_verdicts, a_host_process_on_the_sibling_is_named)
{
    g_autoptr(Scene) scene = scene_new(4, NULL);
    KpHostTask *task = scene_task(scene, "ceph-osd", "/system.slice/osd.service");

    for (uint32_t cpu = 0; cpu < 4; cpu++)
        scene->cores[cpu] = cpu % 2;
    scene_guest(scene, "db", "0", 100);
    task->n_run_cpus = task->n_run_us = 1;
    task->run_cpus = &(uint32_t){2};
    task->run_us = &(uint64_t){70 * PERCENT_US};
    scene->busy[2] = 700;
    scene_expect(scene, "guest", NULL, "ran its guest's code");
    scene_expect_evidence(scene,
                          "ceph-osd (pid 3000) ran on the SMT sibling of vCPU 0 for about 70%");
    scene_expect_advice(scene, "virsh vcpupin db 0 1,3 --live", "virsh vcpupin db 0 0 --live");
}

/* db, steady and bursty share cache 0, and far is in cache 1. Each has one vCPU. */
static Scene *cache_scene(void)
{
    static const char *const vms[][2] = {
        {"db", "0"}, {"steady", "1"}, {"bursty", "2"}, {"far", "3"}};
    static uint32_t caches[] = {0, 0, 0, 1};
    Scene *scene = scene_new(4, NULL);

    scene->settings.n_caches = 4;
    scene->settings.caches = caches;
    for (size_t i = 0; i < G_N_ELEMENTS(vms); i++)
        scene_guest(scene, vms[i][0], vms[i][1], 100);
    return scene;
}

/* The values are db's cycles and instructions, then each VM's misses. */
static void play_counts(Scene *scene, const double values[6])
{
    static const uint32_t events[] = {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS,
                                      PERF_COUNT_HW_CACHE_MISSES};
    KpCountsRecord record = KP_COUNTS_RECORD__INIT;
    KpCounter counters[3], *counter_list[3];
    KpSideCount counts[6], *count_list[6];

    scene_play(scene);
    for (uint32_t i = 0; i < 3; i++) {
        kp_counter__init(counter_list[i] = &counters[i]);
        counters[i].is_generic = true;
        counters[i].generic = events[i];
    }
    for (uint32_t i = 0; i < 6; i++) {
        kp_side_count__init(count_list[i] = &counts[i]);
        counts[i].counter = MIN(i, 2);
        counts[i].thread = i - counts[i].counter;
        counts[i].side = KP_SIDE_GUEST;
        counts[i].value = values[i];
        counts[i].enabled_ns = counts[i].covered_ns = counts[i].running_ns = KP_NS_PER_S;
        counts[i].opened = true;
    }
    record.start_ns = scene->interval.start_ns;
    record.end_ns = scene->interval.end_ns;
    record.n_counters = 3;
    record.counters = counter_list;
    record.n_counts = 6;
    record.counts = count_list;
    KP_SINK_SEND(&scene->totals->sink, COUNTS, counts, &record);
}

Test(memory_verdicts, cache_suspects_are_ranked_and_bursts_are_matched_with_ipc)
{
    for (int is_hurt = 0; is_hurt < 2; is_hurt++) {
        g_autoptr(Scene) scene = cache_scene();

        for (int i = 0; i < 10; i++) {
            double burst = i % 2 ? 6e7 : 0;
            bool is_slow = is_hurt ? i % 2 : i >= 6;

            play_counts(scene, (double[]){3e9, is_slow ? 3e9 : 6e9, 1e6, 9e7, burst, 9 * burst});
        }
        scene_expect(scene, "guest", NULL, "ran its guest's code");
        scene_expect_evidence(scene, "misses a second: steady 90 million and bursty 30 million.");
        cr_assert_eq(has_evidence(scene, "fell during the bursts of bursty."), is_hurt);
        cr_assert_eq(has_evidence(scene, "fell during"), is_hurt);
    }
}

Test(memory_verdicts, resctrl_groups_in_its_cache_are_suspects)
{
    g_autoptr(Scene) scene = cache_scene();
    KpMemoryRecord record = KP_MEMORY_RECORD__INIT;
    KpCacheUse uses[5], *list[5];
    char *groups[] = {"a", "b", "c", "d", "backup"};
    uint64_t traffic_mib[] = {9000, 1, 2048, 9000, 4096};

    scene_play(scene);
    for (uint32_t i = 0; i < 5; i++) {
        kp_cache_use__init(list[i] = &uses[i]);
        uses[i].has_vm = i < 4;
        uses[i].vm = i;
        uses[i].group = groups[i];
        uses[i].cache = i == 3;
        uses[i].occupied_bytes = i < 4 ? 20 * MIB : KP_UNKNOWN;
        uses[i].traffic_bytes = traffic_mib[i] * MIB;
        uses[i].span_us = 100 * PERCENT_US;
    }
    record.n_caches = 5;
    record.caches = list;
    KP_SINK_SEND(&scene->totals->sink, MEMORY, memory, &record);
    scene_expect_evidence(scene, "by resctrl: group backup (moves 4.0 GiB a second) and bursty "
                                 "(moves 2.0 GiB a second and holds 20.0 MiB).");
}
