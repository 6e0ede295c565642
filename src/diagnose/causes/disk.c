/* The VM waits for storage that is slow, has stopped, or is filled by somebody else. */
#include <math.h>

#include "src/diagnose/disk-remedies.h"
#include "src/diagnose/guest.h"
#include "src/diagnose/jobs.h"

#define NOTABLE_WAIT 0.10
/*
 * A VM that keeps any disk busy waits for it, so the disk must also be slow. It is if it ends only
 * one request in the first time, or if each takes the second. Large requests count as several.
 */
#define SLOW_SERVICE_NS (5 * KP_NS_PER_MS)
#define SLOW_LATENCY_NS (50 * KP_NS_PER_MS)
#define LARGE_REQUEST_BYTES (256 << 10)
/* The host cannot see that a server is full. It sees that requests have become this slow. */
#define CROWDED_LATENCY_NS (2 * KP_NS_PER_MS)
#define SLOWER_THAN_USUAL 2
#define CROWDING_REQUESTS 2

typedef struct {
    const KpDiskTotals *disk;
    double loss;
    const KpHolder *culprit;
} Wait;

/* A request's time includes what it waits for QEMU's own threads, which have other causes. */
static double share_in_qemu(const KpDiagnosis *vm)
{
    uint64_t longest_ns = vm->totals->sum.paused_ns;

    KP_EACH (const KpThreadDiagnosis, thread, vm->threads)
        if ((thread->record->role == KP_ROLE__EMULATOR || thread->record->role == KP_ROLE__IO) &&
            !kp_copies_memory(vm, thread))
            longest_ns = MAX(longest_ns, kp_budget_run_ns(&thread->budget) +
                                             thread->budget.ns[KP_PART_WAITING] +
                                             thread->budget.ns[KP_PART_THROTTLED]);
    return kp_time_share(vm, longest_ns);
}

static bool is_slow(const KpDiskTotals *disk, double in_qemu_ns)
{
    KpRequests all = kp_disk_requests(disk);
    double count = (double)MAX(kp_disk_ended(disk), all.bytes / LARGE_REQUEST_BYTES);

    return (double)disk->sum.busy_ns - in_qemu_ns >= count * SLOW_SERVICE_NS ||
           (double)all.time_ns - in_qemu_ns >= count * SLOW_LATENCY_NS;
}

static bool has_become_slow(const KpDiskTotals *disk)
{
    KpRequests all = kp_disk_requests(disk);
    double latency_ns = kp_share(all.time_ns, all.count);

    return disk->sum.usual_ns && latency_ns >= CROWDED_LATENCY_NS &&
           latency_ns >= SLOWER_THAN_USUAL * (double)disk->sum.usual_ns;
}

/* The kernel's own requests, as for a RAID check or for swap, have no user that could be listed. */
static bool explain_load(const KpDiagnosis *vm, const GArray *users, const KpDiskLoad *host_disk)
{
    double load = 0;

    KP_EACH (const KpDiskUser, user, users)
        load += kp_disk_user_load(user);
    return load / KP_REQUEST_COST_BYTES >= kp_rate(host_disk->requests, vm->host->duration_ns) / 2;
}

static const KpHolder *find_culprit(const KpDiagnosis *vm, const KpDiskTotals *disk)
{
    const KpDiskLoad *host_disk = kp_host_disk(vm->host, disk->settings->device);

    if (disk->settings->device ? !kp_host_disk_is_saturated(host_disk, vm->host->duration_ns)
                               : !has_become_slow(disk))
        return NULL;

    g_autoptr(GArray) users = kp_storage_users(vm->host, disk);
    const KpDiskUser *first = (const KpDiskUser *)users->data;
    if (!users->len)
        return NULL;
    if (host_disk ? first->vm && !explain_load(vm, users, host_disk)
                  : !(first->in_flight >= CROWDING_REQUESTS))
        return NULL;
    return kp_disk_culprit(vm, users);
}

static double busy_share(const KpDiagnosis *vm, const KpDiskTotals *disk)
{
    return kp_share(disk->sum.busy_ns - disk->sum.limited_ns, vm->totals->disks.duration_ns);
}

static bool has_stalled(const KpDiagnosis *vm, const KpDiskTotals *disk)
{
    return kp_share(disk->sum.stalled_ns, vm->totals->disks.duration_ns) >= KP_DISK_WAIT;
}

/* What the VM loses to a disk that is slow, whoever makes it so. */
static double loss_to_slowness(const KpDiagnosis *vm, const KpDiskTotals *disk)
{
    uint64_t duration_ns = vm->totals->disks.duration_ns;
    double in_qemu = share_in_qemu(vm);
    /* Writes in the background hold up nothing while some vCPU has work, unless the guest waits. */
    double waited =
        fmax(MAX(kp_share(disk->sum.awaited_ns, duration_ns), kp_share_without_work(vm)),
             vm->vitals ? kp_guest_iowait(vm->vitals) : 0);
    double loss = MIN(MIN(busy_share(vm, disk), 1) - in_qemu, waited);

    return loss >= KP_DISK_WAIT &&
                   (has_stalled(vm, disk) || is_slow(disk, in_qemu * (double)duration_ns))
               ? loss
               : 0;
}

bool kp_has_slow_disk_at_unknown_cost(const KpDiagnosis *vm)
{
    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list)
        if (busy_share(vm, disk) >= KP_DISK_WAIT && (has_stalled(vm, disk) || is_slow(disk, 0)) &&
            !loss_to_slowness(vm, disk))
            return true;
    return false;
}

static Wait wait_for(const KpDiagnosis *vm, const KpDiskTotals *disk)
{
    if (!(busy_share(vm, disk) >= KP_DISK_WAIT))
        return (Wait){0};

    Wait wait = {disk, MIN(busy_share(vm, disk), 1) - share_in_qemu(vm)};
    if (wait.loss >= KP_DISK_WAIT && (wait.culprit = find_culprit(vm, disk)))
        return wait;
    wait.loss = loss_to_slowness(vm, disk);
    return wait.loss ? wait : (Wait){0};
}

static Wait longest_wait(const KpDiagnosis *vm)
{
    Wait longest = {0};

    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list) {
        Wait wait = wait_for(vm, disk);

        if (wait.loss > longest.loss)
            longest = wait;
    }
    return longest;
}

static KpFinding detect(const KpDiagnosis *vm)
{
    if (!vm->totals->disks.duration_ns)
        return kp_cause_disk_pressure.detect(vm);

    Wait wait = longest_wait(vm);
    /* A limit that cannot be seen would look just like slow storage. */
    if (!wait.culprit && vm->totals->disks.limits_unknown)
        return (KpFinding){wait.loss, wait.loss};
    return kp_storage_finding(wait.loss, wait.culprit);
}

static void add_evidence(KpDiagnosis *vm, const KpDiskTotals *disk, const GArray *users)
{
    const KpDiskSettings *settings = disk->settings;
    const char *name = kp_say_name(vm, settings->name);
    const KpRequests *flushes = &disk->sum.requests[KP_FLUSHES];

    if (*settings->storage)
        kp_add_evidence(vm, "%s is on %s.", name, kp_say_storage(vm, settings));
    if (has_become_slow(disk))
        kp_add_evidence(vm, "Its requests took %s on average before this.",
                        kp_say_latency(vm, (KpRequests){1, 0, disk->sum.usual_ns}));
    if (flushes->count && flushes->time_ns >= kp_disk_requests(disk).time_ns / 2)
        kp_add_evidence(vm, "Most of that time went on flushes: %.0f a second, of %s each.",
                        kp_rate(flushes->count, vm->totals->disks.duration_ns),
                        kp_say_latency(vm, *flushes));
    if (settings->n_limits && !vm->culprit)
        kp_add_evidence(
            vm, "It also has a limit, which bursts shorter than an interval can reach unseen.");
    kp_add_disk_users(vm, kp_host_disk(vm->host, settings->device), "it", users);
    if (*settings->storage && !settings->device && vm->culprit)
        kp_add_evidence(vm, "What other hosts do on that storage cannot be seen from here.");
}

static const char *explain(KpDiagnosis *vm)
{
    if (!vm->totals->disks.duration_ns)
        return kp_cause_disk_pressure.explain(vm);

    const KpDiskTotals *disk = longest_wait(vm).disk;
    g_autoptr(GArray) users = kp_storage_users(vm->host, disk);
    const char *sentence =
        kp_say(vm, "%s waited for its disk %s %s of the time", vm->name,
               kp_say_name(vm, disk->settings->name), kp_say_share(vm, vm->loss));
    bool has_stopped = !vm->culprit && disk->in_flight && disk->sum.stalled_ns &&
                       disk->sum.stalled_ns >= disk->sum.busy_ns / 2;

    add_evidence(vm, disk, users);
    if (vm->culprit)
        kp_advise_against_disk_user(vm, kp_host_disk(vm->host, disk->settings->device),
                                    (const KpDiskUser *)users->data);
    else
        kp_advise_on_storage(
            vm, disk->settings->storage, disk->settings->device,
            has_stopped
                ? kp_say(vm, "See why %s does not answer.", kp_say_storage(vm, disk->settings))
                : kp_say(vm, "See why %s is slow, or give %s a faster disk.",
                         kp_say_storage(vm, disk->settings), vm->name));
    if (has_stopped)
        return kp_say(vm, "%s. Its storage ended no request for %.1f s, and has %u in flight.",
                      sentence, (double)disk->sum.stalled_ns / KP_NS_PER_S, disk->in_flight);
    return kp_say(vm, "%s, at %s a request.%s", sentence,
                  kp_say_latency(vm, kp_disk_requests(disk)), kp_say_disk_culprit(vm));
}

static void mention(KpDiagnosis *vm)
{
    if (!vm->totals->disks.duration_ns)
        kp_cause_disk_pressure.mention(vm);
    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list) {
        double busy = busy_share(vm, disk);

        if (busy >= NOTABLE_WAIT && !wait_for(vm, disk).loss)
            kp_add_evidence(vm, "It kept its disk %s busy up to %s of the time, at %s a request.",
                            kp_say_name(vm, disk->settings->name), kp_say_share(vm, busy),
                            kp_say_latency(vm, kp_disk_requests(disk)));
    }
}

const KpCause kp_cause_disk = {"io", "disk_wait", NULL, KP_HELD_UP, detect, explain, mention};
