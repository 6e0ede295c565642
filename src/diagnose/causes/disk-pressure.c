/* The VM waits for a disk. Without QEMU's counters, this shows only in its I/O pressure. */
#include "src/diagnose/cause.h"
#include "src/diagnose/disk-remedies.h"

#define NOTABLE_STALL 0.10
/* Pressure is believed if the VM's requests, at the longer of these two times each, cover it. */
#define SLOW_REQUEST_US 200000
#define SLOWER_THAN_MEAN 4
/* Where only a VM's bytes are known, they count as requests of this size. */
#define SMALL_REQUEST_BYTES 4096

/* From QEMU 10.2 an idle I/O thread sleeps in io_uring, which the kernel counts as pressure. */
static bool requests_explain_stall(const KpDiagnosis *vm)
{
    const KpVmLoad *load = &vm->totals->sum.load;
    const KpDiskLoad *disk = kp_disk_of(vm);
    double mean_us = disk ? kp_share(disk->request_us, disk->requests) : 0;
    double requests =
        ((double)load->read_bytes + (double)load->written_bytes) / SMALL_REQUEST_BYTES;

    if (vm->totals->sum.disks) {
        requests = 0;
        KP_EACH (const KpDiskUse, use, vm->totals->sum.disks)
            requests += (double)use->requests;
    }
    return requests * MAX(SLOW_REQUEST_US, SLOWER_THAN_MEAN * mean_us) >= (double)load->io_stall_us;
}

static KpFinding detect(const KpDiagnosis *vm)
{
    /* Writes in the background hold up nothing while some vCPU has work. */
    double loss = MIN(kp_time_share(vm, vm->io_stall_ns), kp_share_without_work(vm));

    if (!(loss >= KP_DISK_WAIT) || !requests_explain_stall(vm))
        return (KpFinding){0};

    const KpDiskLoad *disk = kp_disk_of(vm);
    if (!kp_host_disk_is_saturated(disk, vm->host->duration_ns))
        return (KpFinding){loss, loss};

    g_autoptr(GArray) users = kp_disk_users(vm->host, disk);
    return kp_storage_finding(loss, kp_disk_culprit(vm, users));
}

static const char *explain(KpDiagnosis *vm)
{
    const KpDiskLoad *disk = kp_disk_of(vm);
    g_autoptr(GArray) users = kp_disk_users(vm->host, disk);
    const KpDiskUser *first = users->len ? &g_array_index(users, KpDiskUser, 0) : NULL;

    kp_add_disk_users(vm, disk, disk ? "it" : "the host's disks", users);
    if (vm->culprit && first)
        kp_advise_against_disk_user(vm, disk, first);
    else if (disk && kp_host_disk_is_saturated(disk, vm->host->duration_ns))
        kp_advise_on_storage(vm, disk->name, true,
                             kp_say(vm, "Give %s a faster disk, or less to do.", vm->name));
    else if (disk)
        kp_advise_in_words(vm,
                           "That disk is not saturated, so its other users are not to blame. See "
                           "whether %s has an I/O limit.",
                           vm->name);
    else
        kp_advise_in_words(
            vm, "Which disk %s waits for is not known. See whether it has an I/O limit%s.",
            vm->name,
            first && first->vm != vm
                ? kp_say(vm, ", or shares its storage with %s", kp_say_disk_user(vm, first))
                : "");
    return kp_say(vm, "%s waited for its disk %s of the time.%s", vm->name,
                  kp_say_time(vm, vm->io_stall_ns), kp_say_disk_culprit(vm));
}

static void mention(KpDiagnosis *vm)
{
    const char *share = kp_say_time(vm, vm->io_stall_ns);

    if (kp_time_share(vm, vm->io_stall_ns) < NOTABLE_STALL)
        return;
    if (!requests_explain_stall(vm))
        kp_add_evidence(vm,
                        "Its I/O pressure is %s, with too few requests to explain it. Either its "
                        "storage has stopped, or an idle I/O thread sleeps in io_uring.",
                        share);
    else if (!detect(vm).rank)
        kp_add_evidence(vm, "It waited for its disk %s of the time.", share);
}

const KpCause kp_cause_disk_pressure = {.detect = detect, .explain = explain, .mention = mention};
