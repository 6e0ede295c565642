/* A snapshot copies the VM's memory, or its disk is slow while a block job copies that. */
#include "src/diagnose/disk-users.h"
#include "src/diagnose/jobs.h"

/* It explains the waiting that the disk's own cause sees, so it must outrank that. */
#define ABOVE_DISK 1.01
/* The VMM must move this many times the guest's own bytes for a job to be loading the disk. */
#define JOB_MOVES_MORE 2

static bool is_paused_by(const KpDiagnosis *vm, const KpJobTotals *job)
{
    static const char *const reasons[] = {"save", "dump", "snapshot", NULL};

    return job && g_strv_contains(reasons, vm->totals->sum.pause_reason ?: "");
}

static KpFinding find_snapshot(const KpDiagnosis *vm)
{
    const KpJobTotals *job = kp_longest_job(vm, KP_MEMORY_BACKUPS);
    KpFinding pause = is_paused_by(vm, job) ? kp_cause_pause.detect(vm) : (KpFinding){0};

    return pause.rank ? (KpFinding){pause.rank, pause.loss} : kp_find_memory_job(vm, job);
}

/* A backup copies each block before the guest may overwrite it, and a mirror can write both. */
static bool delays_writes(const KpJobTotals *job, const KpDiskTotals *disk)
{
    uint64_t writes_ns = disk->sum.requests[KP_WRITES].time_ns + disk->sum.stalled_ns;

    return kp_job_is_among(job, KP_JOB_BIT(BACKUP) | KP_JOB_BIT(BLOCK_COPY)) && writes_ns &&
           writes_ns >= kp_disk_requests(disk).time_ns / 2;
}

static bool loads_storage(const KpDiagnosis *vm)
{
    uint64_t vmm_bytes = kp_sum(vm->read_bytes, vm->written_bytes);

    return vmm_bytes != KP_UNKNOWN &&
           vmm_bytes / JOB_MOVES_MORE > kp_vm_disk_requests(&vm->totals->disks).bytes;
}

static const KpDiskTotals *busiest_disk(const KpDiagnosis *vm)
{
    const KpDiskTotals *busiest = NULL;

    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list)
        if (!busiest || disk->sum.busy_ns > busiest->sum.busy_ns)
            busiest = disk;
    return busiest;
}

/* QEMU runs a block job on the thread that also serves the guest's requests. */
static bool fills_thread(const KpDiagnosis *vm)
{
    KP_EACH (const KpThreadDiagnosis, thread, vm->threads)
        if ((thread->record->role == KP_ROLE__IO || thread->record->tid == vm->record->pid) &&
            kp_time_share(vm, kp_budget_run_ns(&thread->budget)) >= KP_SATURATED)
            return true;
    return false;
}

/* The block job that can explain why the VM's busiest disk is slow, or NULL. */
static const KpJobTotals *hindering_job(const KpDiagnosis *vm)
{
    const KpDiskTotals *busiest = busiest_disk(vm);

    KP_EACH (const KpJobTotals, job, vm->totals->sum.jobs.list) {
        const char *name = job->record->disk;

        if (busiest && kp_job_is_among(job, KP_BLOCK_JOBS) && job->ns >= busiest->sum.busy_ns / 2 &&
            (loads_storage(vm) || fills_thread(vm) ||
             ((!*name || g_str_equal(name, busiest->settings->name)) &&
              delays_writes(job, busiest))))
            return job;
    }
    return NULL;
}

static KpFinding find_block_job(const KpDiagnosis *vm)
{
    if (!hindering_job(vm))
        return (KpFinding){0};

    KpFinding disk = kp_cause_disk.detect(vm);
    double busy = kp_time_share(vm, busiest_disk(vm)->sum.busy_ns);
    if (!disk.rank && fills_thread(vm) && busy >= KP_DISK_WAIT)
        return (KpFinding){KP_OVERHEAD_WEIGHT * busy, busy};
    /* Whoever else fills the disk explains it better. */
    if (disk.culprit && disk.culprit->vm != vm->record)
        return (KpFinding){0};
    return (KpFinding){disk.rank * ABOVE_DISK, disk.loss};
}

static KpFinding detect(const KpDiagnosis *vm)
{
    KpFinding snapshot = find_snapshot(vm);
    KpFinding block_job = find_block_job(vm);
    KpFinding finding = snapshot.rank >= block_job.rank ? snapshot : block_job;

    finding.delays_no_thread = !finding.thread;
    return finding;
}

static const char *explain_block_job(KpDiagnosis *vm)
{
    const KpJobTotals *job = hindering_job(vm);

    if (job->record->kind == KP_JOB__KIND__BACKUP)
        kp_add_evidence(vm, "A write to a block that is not backed up yet waits for the target.");
    kp_add_evidence(vm, "Whether its disk is slow without the job shows only once that has ended.");
    kp_advise_cancelling(vm, job, "Run it with a faster target, or when the disk is used less.");
    return kp_say(vm, "%s waited for its disk %s of the time, during %s.", vm->name,
                  kp_say_share(vm, vm->loss), kp_say_job(vm, job));
}

static const char *explain(KpDiagnosis *vm)
{
    const KpJobTotals *job = kp_longest_job(vm, KP_MEMORY_BACKUPS);

    if (find_block_job(vm).rank > find_snapshot(vm).rank)
        return explain_block_job(vm);
    kp_advise_cancelling(vm, job, "A snapshot of its disks alone copies no memory.");
    if (vm->worst)
        return kp_explain_memory_job(vm, job);
    return kp_say(vm, "%s was paused %s of the time for %s.", vm->name, kp_say_share(vm, vm->loss),
                  kp_say_job(vm, job));
}

static bool waits_for_qemus_threads(const KpDiagnosis *vm)
{
    const KpHolder *holder = kp_cause_own_threads.detect(vm).culprit;

    return holder && (!holder->own_thread || holder->own_thread->role == KP_ROLE__EMULATOR ||
                      holder->own_thread->role == KP_ROLE__IO);
}

static void mention(KpDiagnosis *vm)
{
    const KpJobTotals *block_job = kp_longest_job(vm, KP_BLOCK_JOBS);

    if (detect(vm).rank)
        return;
    /* The host cannot tell a block job's work from the guest's requests on the same thread. */
    if (block_job && waits_for_qemus_threads(vm))
        kp_add_evidence(vm, "QEMU's threads also ran %s, which may be why they were busy.",
                        kp_say_job(vm, block_job));
    else
        kp_mention_job(vm, KP_MEMORY_BACKUPS | KP_BLOCK_JOBS);
}

const KpCause kp_cause_backup = {
    "migration",
    "backup",
    "host",
    KP_HELD_UP,
    detect,
    explain,
    mention,
    .symptoms = {&kp_cause_exits, &kp_cause_disk, &kp_cause_own_threads, &kp_cause_pause}};
