/* Verdicts on disks whose requests QEMU has counted. */
#include "tests/unit/directory.h"
#include "tests/unit/scene.h"
#include "tests/unit/test.h"

#define N_VMS 2

typedef struct {
    KpDiskSettings settings;
    KpDiskLimit limit;
    KpDiskActivity activity;
    uint64_t requests[KP_N_REQUEST_KINDS], bytes[KP_N_REQUEST_KINDS], time_us[KP_N_REQUEST_KINDS];
    KpDiskList list;
    KpVmDisks part;
} Disk;

static Scene *scene;
static Disk disks[N_VMS];

/* The idle VMs db and batch each have a disk in one Ceph pool, which used to take 1 ms. */
static void set_up(void)
{
    scene = scene_new(2, NULL);
    for (uint32_t i = 0; i < N_VMS; i++) {
        Disk *disk = &disks[i];

        scene_guest(scene, i ? "batch" : "db", "0-1", 2);
        *disk = (Disk){KP_DISK_SETTINGS__INIT, KP_DISK_LIMIT__INIT, KP_DISK_ACTIVITY__INIT,
                       .list = KP_DISK_LIST__INIT, .part = KP_VM_DISKS__INIT};
        disk->settings.name = "vda";
        disk->settings.storage = "rbd vms";
        disk->activity.usual_us = 1000;
        disk->part.vm = i;
        disk->part.span_us = 100 * PERCENT_US;
    }
}

static void tear_down(void)
{
    scene_free(scene);
}

TestSuite(counted_disks, .init = set_up, .fini = tear_down);

static void start_again(void)
{
    tear_down();
    set_up();
}

static void ends(Disk *disk, size_t kind, uint64_t count, uint64_t kib, uint64_t latency_us)
{
    disk->requests[kind] = count;
    disk->bytes[kind] = count * kib << 10;
    disk->time_us[kind] = count * latency_us;
}

static void play(void)
{
    scene_play(scene);
    for (Disk *disk = disks; disk < disks + N_VMS; disk++) {
        KpDisksRecord record = KP_DISKS_RECORD__INIT;
        uint64_t *used = kp_limit_counts_bytes(&disk->limit) ? disk->bytes : disk->requests;

        disk->settings.n_limits = disk->activity.n_limit_use = disk->limit.per_s != 0;
        disk->settings.limits = &(KpDiskLimit *){&disk->limit};
        disk->activity.limit_use = &used[KP_READS];
        disk->activity.n_requests = disk->activity.n_bytes = disk->activity.n_time_us =
            KP_N_REQUEST_KINDS;
        disk->activity.requests = disk->requests;
        disk->activity.bytes = disk->bytes;
        disk->activity.time_us = disk->time_us;
        disk->list.n_disks = disk->part.n_activity = record.n_vms = 1;
        disk->list.disks = &(KpDiskSettings *){&disk->settings};
        disk->part.list = &disk->list;
        disk->part.activity = &(KpDiskActivity *){&disk->activity};
        record.vms = &(KpVmDisks *){&disk->part};
        record.start_ns = scene->interval.start_ns;
        record.end_ns = scene->interval.end_ns;
        KP_SINK_SEND(&scene->totals->sink, DISKS, disks, &record);
    }
}

static const char *gap(void)
{
    const KpDiagnosis *vm = scene_judge(scene, 0);

    KP_EACH (const KpUnchecked, unchecked, vm->unchecked)
        if (g_str_equal(unchecked->resource, "disk"))
            return unchecked->reason;
    return "none";
}

static void limit(Disk *disk, KpDiskLimit__Kind kind, uint64_t per_s)
{
    disk->limit.kind = kind;
    disk->limit.per_s = per_s;
}

Test(counted_disks, heavy_load_on_fast_storage_is_no_trouble)
{
    /* Requests, KiB and microseconds: NVMe, a deep queue, a spinning disk's stream, and Ceph. */
    static const uint64_t loads[][3] = {
        {9000, 4, 100}, {2000, 1024, 64000}, {150, 1024, 6500}, {600, 4, 1500}};

    for (size_t i = 0; i < G_N_ELEMENTS(loads); i++, start_again()) {
        ends(&disks[0], KP_READS, loads[i][0], loads[i][1], loads[i][2]);
        limit(&disks[0], KP_DISK_LIMIT__KIND__TOTAL_REQUESTS, 2 * loads[i][0]);
        scene_stalls(scene->vms, 90);
        play();
        scene_expect(scene, "idle", NULL, "was idle");
        scene_expect_evidence(scene, "It kept its disk vda busy");
        cr_assert_str_eq(gap(), "none");
    }
}

Test(counted_disks, slow_flushes_are_named)
{
    ends(&disks[0], KP_WRITES, 40, 4, 500);
    ends(&disks[0], KP_FLUSHES, 40, 0, 19500);
    play();
    scene_expect(scene, "io", NULL, "db waited for its disk vda 80% of the time, at 10.0 ms");
    scene_expect_cause(scene, "disk_slow", "host");
    scene_expect_evidence(scene, "flushes: 40 a second, of 19.5 ms each");
    scene_expect_advice(scene, "ceph health detail", NULL);
}

Test(counted_disks, every_slow_storage_has_a_next_step)
{
    static char *const cases[][2] = {
        {"nfs4 filer:/vms", "nfsiostat 2 2"},
        {"ceph 10.0.0.1:/", "ceph health detail"},
        {"zfs tank", "zpool status tank"},
        {"nbd /run/a b", "ss -xp | grep -F '/run/a b'"},
        {"nbd filer:10809", "ss -tinp | grep -A1 pid=1000,"},
        {"iscsi filer", "ss -tinp"},
        {"cifs //filer/vms", "dmesg"},
        {"", "dmesg"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++, start_again()) {
        disks[0].settings.storage = cases[i][0];
        ends(&disks[0], KP_READS, 40, 4, 20000);
        play();
        scene_expect_cause(scene, "disk_slow", "host");

        const KpAdvice *advice = (const KpAdvice *)scene_judge(scene, 0)->advice->data;
        cr_assert(g_str_has_prefix(advice->command, cases[i][1]), "got: %s", advice->command);
    }
}

Test(counted_disks, a_server_that_has_stopped_is_not_idle)
{
    disks[0].activity.stuck = true;
    disks[0].activity.in_flight = 3;
    play();
    play();
    scene_expect(scene, "io", NULL, "ended no request for 2.0 s, and has 3 in flight");
    scene_expect_cause(scene, "disk_slow", "host");
}

Test(counted_disks, a_busy_vcpu_waits_for_reads_and_not_for_writes)
{
    for (size_t kind = KP_READS; kind <= KP_WRITES; kind++, start_again()) {
        scene->threads[0].time.guest_us = 98 * PERCENT_US;
        ends(&disks[0], kind, 40, 4, 20000);
        play();
        scene_expect(scene, kind == KP_READS ? "io" : "guest", NULL, "db");
        cr_assert_eq(strstr(gap(), "busy and slow") != NULL, kind == KP_WRITES);
    }
}

Test(counted_disks, a_busy_thread_of_qemu_gives_a_slow_disk_no_all_clear)
{
    scene_thread(scene, scene->vms, KP_ROLE__EMULATOR, "0", 45);
    ends(&disks[0], KP_READS, 30, 4, 20000);
    play();
    cr_assert(strstr(gap(), "busy and slow"));
}

Test(counted_disks, time_lost_in_qemu_is_not_the_storages)
{
    scene_waits_for(scene_thread(scene, scene->vms, KP_ROLE__EMULATOR, "0", 5), &scene->threads[1],
                    80);
    ends(&disks[0], KP_READS, 100, 4, 9500);
    play();
    cr_assert_str_eq(scene_judge(scene, 0)->cause_name, "cpu_neighbour");
    cr_assert_eq(scene_judge(scene, 0)->others->len, 0);
}

Test(counted_disks, a_neighbour_on_a_server_is_limited_and_its_own_limit_comes_back)
{
    ends(&disks[0], KP_READS, 40, 4, 20000);
    ends(&disks[1], KP_READS, 760, 4, 20000);
    limit(&disks[1], KP_DISK_LIMIT__KIND__READ_REQUESTS, 5000);
    play();
    scene_expect(scene, "io", "batch", "batch made 95% of that disk's load.");
    scene_expect_cause(scene, "disk_neighbour", "neighbour");
    scene_expect_advice(scene, "virsh blkdeviotune batch vda --live --read-iops-sec 380",
                        "virsh blkdeviotune batch vda --live --read-iops-sec 5000");
}

Test(counted_disks, a_heavier_vm_is_not_blamed_without_evidence)
{
    enum {
        ALWAYS_SLOW,
        OTHER_STORAGE,
        UNKNOWN_STORAGE,
        FROM_CACHE,
        N_CASES
    };

    for (int i = 0; i < N_CASES; i++, start_again()) {
        ends(&disks[0], KP_READS, 40, 4, 20000);
        ends(&disks[1], KP_READS, 50000, 4, i == FROM_CACHE ? 100 : 20000);
        disks[0].activity.usual_us = i == ALWAYS_SLOW ? 19000 : 1000;
        if (i == OTHER_STORAGE)
            disks[1].settings.storage = "rbd archive";
        if (i == UNKNOWN_STORAGE)
            disks[0].settings.storage = disks[1].settings.storage = "";
        play();
        scene_expect(scene, "io", NULL, "waited for its disk");
        scene_expect_cause(scene, "disk_slow", "host");
    }
}

Test(counted_disks, a_host_task_is_blamed_only_for_requests_that_no_vm_made)
{
    for (uint64_t foreign = 0; foreign <= 300; foreign += 300, start_again()) {
        scene_disk(scene, 0);
        scene->disk.requests = 40 + foreign;
        scene->disk.request_us = scene->disk.requests * 50000;
        disks[0].settings.device = scene->disk.device;
        ends(&disks[0], KP_READS, 40, 4, 50000);
        scene_task(scene, "rsync", "/")->read_bytes = 90 << 20;
        play();
        scene_expect(scene, "io", foreign ? "rsync" : NULL, "waited for its disk");
    }
}

/* db's reads are slow on a disk of the host, which ends 400 requests a second. */
static void share_a_full_disk(void)
{
    scene->disk.requests = 400;
    scene->disk.request_us = scene->disk.requests * 50000;
    for (Disk *disk = disks; disk < disks + N_VMS; disk++) {
        disk->settings.device = scene->disk.device;
        disk->settings.storage = "sdb";
    }
    ends(&disks[0], KP_READS, 18, 4, 50000);
}

Test(counted_disks, no_vm_is_blamed_for_requests_that_nobody_is_known_to_have_made)
{
    for (uint64_t requests = 40; requests <= 380; requests += 340, start_again()) {
        scene_disk(scene, 0);
        share_a_full_disk();
        ends(&disks[1], KP_READS, requests, 4, 50000);
        play();
        scene_expect(scene, "io", requests == 380 ? "batch" : NULL, "waited for its disk");
    }
}

Test(counted_disks, a_guest_is_not_throttled_for_what_its_backup_does)
{
    for (uint64_t own = 2; own <= 380; own += 378, start_again()) {
        scene_disk(scene, 0);
        scene_writes(scene, &scene->vms[1], 2, 380);
        share_a_full_disk();
        ends(&disks[1], KP_WRITES, own, 4, 50000);
        play();
        scene_expect(scene, "io", "batch", "waited for its disk");

        const KpAdvice *advice = (const KpAdvice *)scene_judge(scene, 0)->advice->data;
        cr_assert_eq(advice->command && strstr(advice->command, "blkdeviotune"), own == 380);
    }
}

Test(counted_disks, a_limit_that_has_changed_gets_no_command)
{
    ends(&disks[0], KP_READS, 20, 4, 47000);
    limit(&disks[0], KP_DISK_LIMIT__KIND__TOTAL_REQUESTS, 20);
    play();
    ends(&disks[0], KP_READS, 20, 4, 100);
    limit(&disks[0], KP_DISK_LIMIT__KIND__TOTAL_REQUESTS, 0);
    play();
    scene_expect_cause(scene, "disk_limit", "settings");
    scene_expect_advice(scene, NULL, NULL);
    scene_expect_words(scene, "has changed since");
}

Test(counted_disks, slow_storage_with_a_limit_says_so)
{
    ends(&disks[0], KP_READS, 12, 4, 50000);
    limit(&disks[0], KP_DISK_LIMIT__KIND__READ_REQUESTS, 20);
    play();
    scene_expect_evidence(scene, "It also has a limit");
}

Test(counted_disks, failed_requests_are_no_all_clear)
{
    disks[0].activity.failed = 30;
    play();
    cr_assert(strstr(gap(), "requests failed"));
}

Test(counted_disks, a_disk_that_fails_many_requests_is_a_verdict)
{
    static const struct {
        uint64_t succeeded, failed;
        bool is_verdict;
    } cases[] = {{0, 30, true}, {90, 10, true}, {900, 30, false}, {0, 2, false}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++, start_again()) {
        g_autofree char *words =
            g_strdup_printf("db's disk vda failed %d of its %d requests.", (int)cases[i].failed,
                            (int)(cases[i].failed + cases[i].succeeded));

        ends(&disks[0], KP_READS, cases[i].succeeded, 4, 50);
        disks[0].activity.failed = cases[i].failed;
        play();
        scene_expect(scene, cases[i].is_verdict ? "io" : "idle", NULL,
                     cases[i].is_verdict ? words : "was idle");
        if (cases[i].is_verdict) {
            scene_expect_cause(scene, "disk_failing", NULL);
            scene_expect_advice(scene, "ceph health detail", NULL);
        } else {
            scene_expect_evidence(scene, words);
        }
    }
}

Test(counted_disks, a_limit_is_the_cause_only_where_the_rate_sits_at_it)
{
    static const struct {
        uint64_t per_s, burst_per_s;
        uint32_t throttled;
        const char *cause;
    } cases[] = {
        {20, 0, 0, "disk_limit"}, {5, 20, 0, "disk_limit"}, {100, 0, 1, "disk_limit"},
        {100, 0, 0, "disk_slow"}, {5, 100, 0, "disk_slow"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++, start_again()) {
        ends(&disks[0], KP_READS, 20, 4, 47000);
        limit(&disks[0], KP_DISK_LIMIT__KIND__TOTAL_REQUESTS, cases[i].per_s);
        disks[0].limit.burst_per_s = cases[i].burst_per_s;
        disks[0].activity.throttled = cases[i].throttled;
        play();
        cr_assert_str_eq(scene_judge(scene, 0)->cause_name, cases[i].cause, "case %zu", i);
        cr_assert_eq(scene_judge(scene, 0)->others->len, 0);
    }
}

Test(counted_disks, proxmox_gets_the_whole_drive_with_other_limits)
{
    scene->vms[0].record.platform = "proxmox";
    scene->vms[0].record.platform_id = "100";
    disks[0].settings.name = "scsi0";
    ends(&disks[0], KP_READS, 24, 64, 40000);
    ends(&disks[1], KP_WRITES, 1, 4, 100);
    limit(&disks[0], KP_DISK_LIMIT__KIND__READ_BYTES, 3 << 19);
    play();
    scene_expect(scene, "io", NULL, "limited to 1.5 MiB/s of reads.");
    scene_expect_words(scene, "unless it is there to protect batch");

    const KpAdvice *advice = (const KpAdvice *)scene_judge(scene, 0)->advice->data;
    g_autofree char *script =
        g_strdup_printf("qm() { [ $1 = set ] && echo \"$*\" || "
                        "printf 'scsi0: a:d,iops=9,mbps_rd=1.5,size=8G\\nscsi01: b\\n'; }; %s; %s",
                        advice->command, advice->undo);
    g_autofree char *output = kp_test_command(script);
    cr_assert_str_eq(output, "set 100 --scsi0 a:d,iops=9,size=8G\n"
                             "set 100 --scsi0 a:d,iops=9,size=8G,mbps_rd=1.5");
}

Test(counted_disks, what_was_not_read_is_unchecked)
{
    disks[0].list.limits_unknown = true;
    ends(&disks[0], KP_READS, 20, 4, 47000);
    play();
    scene_expect_cause(scene, "disk_wait", NULL);
    cr_assert(strstr(gap(), "limits cannot be read"));
    disks[0].list.has_other_disks = true;
    play();
    cr_assert(strstr(gap(), "bypasses"));
    disks[0].part.problem = "it is stuck\nWait.";
    play();
    cr_assert_str_eq(gap(), "it is stuck");
}

static void play_with_job(KpJob__Kind kind, char *disk)
{
    KpJobsRecord record = KP_JOBS_RECORD__INIT;
    KpVmJobs jobs = KP_VM_JOBS__INIT;
    KpJob job = KP_JOB__INIT;

    play();
    job.kind = kind;
    job.disk = disk;
    job.is_managed = true;
    jobs.n_jobs = record.n_vms = 1;
    jobs.jobs = &(KpJob *){&job};
    record.vms = &(KpVmJobs *){&jobs};
    record.end_ns = scene->interval.end_ns;
    KP_SINK_SEND(&scene->totals->sink, JOBS, jobs, &record);
}

Test(counted_disks, the_busy_thread_of_a_migration_hides_no_slow_disk)
{
    scene_thread(scene, scene->vms, KP_ROLE__EMULATOR, "1", 95);
    ends(&disks[0], KP_READS, 9, 64, 100000);
    play_with_job(KP_JOB__KIND__MIGRATION_OUT, "");
    scene_expect_cause(scene, "disk_slow", "host");
}

Test(counted_disks, a_backup_explains_slow_writes_but_not_slow_reads)
{
    for (size_t kind = KP_READS; kind <= KP_WRITES; kind++, start_again()) {
        ends(&disks[0], kind, 9, 64, 100000);
        play_with_job(KP_JOB__KIND__BACKUP, "vda");
        scene_expect_cause(scene, kind == KP_WRITES ? "backup" : "disk_slow", "host");
        cr_assert_eq(scene_judge(scene, 0)->others->len, 0);
        if (kind == KP_WRITES)
            scene_expect_advice(scene, "virsh domjobabort db", NULL);
    }
}
