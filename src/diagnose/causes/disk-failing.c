/* A disk's requests fail, and QEMU passes the errors on to the guest instead of pausing it. */
#include <inttypes.h>

#include "base/text.h"
#include "src/diagnose/cause.h"
#include "src/diagnose/disk-remedies.h"

/* A verdict takes both this share of a disk's requests and this many. */
#define FAILED 0.10
#define LEAST_FAILURES 3

static double loss_of(const KpDiskTotals *disk)
{
    double share = kp_share(disk->sum.failed, kp_disk_ended(disk));

    return share >= FAILED && disk->sum.failed >= LEAST_FAILURES ? MIN(share, 1) : 0;
}

static const KpDiskTotals *worst_disk(const KpDiagnosis *vm)
{
    const KpDiskTotals *worst = NULL;

    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list)
        if (loss_of(disk) > (worst ? loss_of(worst) : 0))
            worst = disk;
    return worst;
}

static KpFinding detect(const KpDiagnosis *vm)
{
    const KpDiskTotals *disk = worst_disk(vm);
    double loss = disk ? loss_of(disk) : 0;

    return (KpFinding){loss, loss};
}

static const char *say_failures(const KpDiagnosis *vm, const KpDiskTotals *disk)
{
    return kp_say(vm, "%s's disk %s failed %" PRIu64 " of its %s.", vm->name,
                  kp_say_name(vm, disk->settings->name), disk->sum.failed,
                  kp_counted(kp_disk_ended(disk), "request"));
}

static void mention(KpDiagnosis *vm)
{
    const KpDiskTotals *worst = worst_disk(vm);

    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list)
        if (disk->sum.failed && disk != worst)
            kp_add_evidence(vm, "%s", say_failures(vm, disk));
}

static const char *explain(KpDiagnosis *vm)
{
    const KpDiskTotals *disk = worst_disk(vm);
    const KpDiskSettings *settings = disk->settings;

    mention(vm);
    kp_add_evidence(vm, "QEMU does not count why. Writes to a read-only disk fail too.");
    kp_advise_on_storage(vm, settings->storage, settings->device,
                         kp_say(vm, "See whether %s is broken, full or out of reach.",
                                kp_say_storage(vm, settings)));
    return say_failures(vm, disk);
}

/* It has no side, since a guest can make its own requests fail. */
const KpCause kp_cause_disk_failing = {"io",   "disk_failing", NULL,   KP_HELD_UP,
                                       detect, explain,        mention};
