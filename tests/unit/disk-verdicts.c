#include "tests/unit/scene.h"
#include "tests/unit/test.h"

/* db waits 70% of the time for a disk that it shares with a and b. */
static Scene *shared_disk(uint64_t request_us)
{
    Scene *scene = scene_new(2, NULL);

    scene_guest(scene, "db", "0-1", 2);
    scene_guest(scene, "a", "0-1", 2);
    scene_guest(scene, "b", "0-1", 2);
    scene_disk(scene, request_us);
    scene->vms[0].load.io_stall_us = 70 * PERCENT_US;
    return scene;
}

Test(disk_verdicts, a_halted_vm_may_wait_for_its_disk)
{
    g_autoptr(Scene) scene = shared_disk(20000);

    scene_writes(scene, &scene->vms[0], 1, 4);
    scene_writes(scene, &scene->vms[1], 80, 320);
    scene_writes(scene, &scene->vms[2], 900, 76);
    scene->vms[2].disk.device++;
    scene_guest(scene, "on-nfs", "0-1", 2);
    scene->vms[3].load.written_bytes = 500 << 20;
    scene_task(scene, "rsync", "/")->read_bytes = 20 << 20;
    scene_expect(scene, "io", "a",
                 "db waited for its disk 70% of the time. a made 82% of that disk's load.");
    scene_expect_cause(scene, "disk_neighbour", "neighbour");
    scene_expect_evidence(scene, "sdb was 99% busy, with 400 requests a second that took 20.0 ms");
    scene_expect_evidence(
        scene, "it: a wrote 80.0 MiB/s; the host's rsync read 20.0 MiB/s; db wrote 1.0 MiB/s.");
    scene_expect_advice(scene,
                        "virsh blkiotune a --live --device-read-iops-sec /dev/sdb,160 "
                        "--device-write-iops-sec /dev/sdb,160",
                        "virsh blkiotune a --live --device-read-iops-sec /dev/sdb,0 "
                        "--device-write-iops-sec /dev/sdb,0");
}

Test(disk_verdicts, many_small_requests_outweigh_a_stream)
{
    g_autoptr(Scene) scene = shared_disk(3000);

    scene_writes(scene, &scene->vms[0], 1, 10);
    scene_writes(scene, &scene->vms[1], 100, 100);
    scene_writes(scene, &scene->vms[2], 20, 5120);
    scene_expect_evidence(scene, "it: b wrote 20.0 MiB/s in 5120 requests a second; a wrote");
    scene_expect_words(scene, "Limit b to half of its requests. "
                              "The undo assumes that it has no limit on that disk now.");
}

Test(disk_verdicts, a_busy_disk_is_not_saturated_unless_requests_queue_and_are_slow)
{
    /* NVMe with eight requests in flight, and an array with one. */
    static const uint64_t cases[][2] = {{100, 80000}, {5000, 180}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Scene) scene = shared_disk(cases[i][0]);

        scene_writes(scene, &scene->vms[0], 1, 20);
        scene_writes(scene, &scene->vms[1], 300, cases[i][1]);
        scene_expect(scene, "io", NULL, "waited for its disk");
        scene_expect_cause(scene, "disk_wait", NULL);
        scene_expect_advice(scene, NULL, NULL);
    }
}

Test(disk_verdicts, an_equal_user_is_no_culprit)
{
    g_autoptr(Scene) scene = shared_disk(20000);

    scene_writes(scene, &scene->vms[0], 50, 200);
    scene_writes(scene, &scene->vms[1], 55, 220);
    scene_expect(scene, "io", NULL, "waited for its disk");
    scene_expect_cause(scene, "disk_slow", "host");
    scene_expect_advice(scene,
                        "lsblk -s -o NAME,MODEL,ROTA,SCHED,STATE /dev/sdb; grep -s -B2 finish= "
                        "/proc/mdstat; dmesg -T -l crit,err,warn,notice | tail",
                        NULL);
}

Test(disk_verdicts, one_of_many_equal_users_is_no_culprit)
{
    g_autoptr(Scene) scene = shared_disk(20000);

    scene_writes(scene, &scene->vms[0], 1, 4);
    for (int i = 0; i < 5; i++)
        scene_guest(scene, "more", "0-1", 2);
    for (size_t i = 1; i < scene->n_vms; i++)
        scene_writes(scene, &scene->vms[i], 10, 56);
    scene_expect(scene, "io", NULL, "waited for its disk");
    scene_expect_cause(scene, "disk_slow", "host");
}

Test(disk_verdicts, a_host_task_is_a_culprit_unless_it_is_kvmprof)
{
    for (int is_kvmprof = 0; is_kvmprof < 2; is_kvmprof++) {
        g_autoptr(Scene) scene = shared_disk(20000);

        scene_writes(scene, &scene->vms[0], 1, 100);
        scene_task(scene, is_kvmprof ? "kvmprof" : "rsync", "/")->read_bytes = 90 << 20;
        scene_expect(scene, "io", is_kvmprof ? NULL : "rsync", "waited for its disk");
        scene_expect_cause(scene, is_kvmprof ? "disk_slow" : "disk_neighbour", "host");
    }
}

Test(disk_verdicts, pressure_is_believed_only_with_requests)
{
    for (uint64_t requests = 0; requests <= 2; requests += 2) {
        g_autoptr(Scene) scene = shared_disk(100);

        if (requests)
            scene_writes(scene, &scene->vms[0], 1, requests);
        scene_expect(scene, "idle", NULL, "was idle");
        scene_expect_evidence(scene, "Its I/O pressure is 70%, with too few requests");
    }
}

Test(disk_verdicts, a_few_very_slow_requests_explain_pressure)
{
    g_autoptr(Scene) scene = shared_disk(900000);

    scene_writes(scene, &scene->vms[0], 1, 1);
    scene_expect(scene, "io", NULL, "waited for its disk 70%");
}

Test(disk_verdicts, nobody_is_limited_for_an_unknown_disk)
{
    g_autoptr(Scene) scene = scene_new(2, NULL);

    scene_guest(scene, "db", "0-1", 2);
    scene_guest(scene, "batch", "0-1", 2);
    scene_stalls(scene->vms, 70);
    scene->vms[1].load.written_bytes = 80 << 20;
    scene_expect(scene, "io", NULL, "waited for its disk");
    scene_expect_advice(scene, NULL, NULL);
    scene_expect_words(scene, "is not known. See whether it has an I/O limit, or shares its "
                              "storage with batch.");
}

Test(disk_verdicts, a_busy_vcpu_does_not_wait_for_background_writes)
{
    for (int n_idle = 0; n_idle <= 2; n_idle += 2) {
        g_autoptr(Scene) scene = scene_new(4, NULL);
        SceneVm *db = scene_vm(scene, "db");

        for (int i = 0; i <= n_idle; i++)
            scene_thread(scene, db, KP_ROLE__VCPU, "0-3", i == n_idle / 2 ? 97 : 0);
        scene_stalls(db, 60);
        scene_expect(scene, "guest", NULL, n_idle ? "db's vCPU 1 ran" : "db ran");
        scene_expect_evidence(scene, "It waited for its disk 60% of the time.");
    }
}
