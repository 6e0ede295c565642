#include "src/diagnose/unchecked.h"

#include <math.h>

#include "src/diagnose/guest.h"
#include "src/diagnose/interfaces.h"
#include "src/diagnose/jobs.h"
#include "src/diagnose/memory-signs.h"
#include "src/diagnose/placement.h"
#include "src/diagnose/waiting.h"

/* The shares of a thread's time that could hide a wait, or a cost of exits, worth a verdict. */
#define UNEXPLAINED_WAITING 0.05
#define UNDIVIDED 0.10
/* A share of one of the guest's CPUs. */
#define UNEXPLAINED_IOWAIT 0.5

#define NO_VCPUS "none of its vCPUs was found"

static const char *cpu_gap(const KpDiagnosis *vm)
{
    if (!vm->n_vcpus)
        return NO_VCPUS;
    if (vm->budget.no_waiting)
        return "this host does not tell waiting from idling";
    KP_EACH (const KpThreadDiagnosis, thread, vm->threads) {
        const KpCpuDiagnosis *cpu = kp_host_cpu(vm->host, thread->cpu);

        if (vm->host->no_blame &&
            kp_time_share(vm, thread->budget.ns[KP_PART_WAITING]) >= UNEXPLAINED_WAITING)
            return "it waited, and who held its CPU was not measured";
        if (kp_time_share(vm, kp_held_ns(vm, thread, KP_KVMPROF)) >= UNEXPLAINED_WAITING)
            return "it waited for kvmprof itself, which taskset can keep to other CPUs";
        if (kp_time_share(vm, kp_unheld_ns(vm, thread)) >= KP_WAITING)
            return "it waited, and no task was seen to hold its CPU";
        if (thread->record->role == KP_ROLE__VCPU && cpu && cpu->steal >= KP_WAITING)
            return "this host is a VM itself, and its own hypervisor takes its CPUs";
    }
    return NULL;
}

static const char *exits_gap(const KpDiagnosis *vm)
{
    KP_EACH (const KpThreadDiagnosis, thread, vm->threads)
        if (kp_budget_is_undivided(&thread->budget) &&
            kp_time_share(vm, kp_budget_run_ns(&thread->budget)) >= UNDIVIDED)
            return "nothing tells its guest's time on a CPU from the host's";
    return vm->n_vcpus ? NULL : NO_VCPUS;
}

static const char *disk_gap(const KpDiagnosis *vm)
{
    const KpVmDiskTotals *disks = &vm->totals->disks;

    if (disks->problem)
        return kp_say_name(vm,
                           kp_keep(vm, g_strndup(disks->problem, strcspn(disks->problem, "\n"))));
    KP_EACH_POINTER (const KpDiskTotals, disk, disks->list)
        if (disk->sum.failed)
            return "some of its requests failed, and only the logs of QEMU and the host say why";
    if (kp_has_slow_disk_at_unknown_cost(vm))
        return "a disk of its is busy and slow, and the host cannot tell whether the guest waits "
               "for it";
    if (disks->duration_ns && disks->has_other_disks)
        return "some of its storage bypasses QEMU's counters";
    if (disks->duration_ns)
        return disks->limits_unknown ? "its I/O limits cannot be read, as on cgroup v1" : NULL;
    return vm->io_stall_ns == KP_UNKNOWN
               ? "its I/O pressure needs a v2 cgroup of its own, and a host booted with psi=1"
               : "I/O limits and storage on the network were not measured";
}

/* It is no verdict, since a task that idles in io_uring looks the same. */
static bool waits_without_requests(const KpVitals *vitals)
{
    double iowait = kp_guest_iowait(vitals);
    double queue = 0;

    KP_EACH (const KpDiskVitals, disk, vitals->disks)
        queue = fmax(queue, disk->queue);
    return iowait >= UNEXPLAINED_IOWAIT && queue < iowait / 4;
}

static const char *guest_gap(const KpDiagnosis *vm)
{
    const KpVitals *vitals = vm->vitals;
    const char *problem = kp_vitals_problem(vm->totals);

    if (problem)
        return kp_say_first_line(vm, problem);
    if (!vitals->duration_ns)
        return "its guest's own counters were read only once";
    if (vitals->panicked == 1 || vitals->hung == 1)
        return "its guest's kernel has stopped";
    if (kp_has_still_cpu(vitals) && !vitals->state)
        return "a CPU of its guest has work and has not ticked, for too short a time to call it "
               "hung";
    if (kp_sum(vitals->panicked, vitals->hung) == KP_UNKNOWN)
        return "its guest's kernel does not show whether it has crashed";
    if (kp_has_still_clock(vitals))
        return "its guest's clock stood still";
    if (isnan(vitals->cpu[KP_CPU_IDLE]) || vitals->runnable_tasks == KP_UNKNOWN || !vitals->quotas)
        return "its guest's CPU time, run queues or quotas were not found";
    if (waits_without_requests(vitals))
        return "a task of its guest waits for I/O that keeps no disk busy, as under an io.max "
               "there; kvmprof vitals --guest-tasks shows which";
    if (kp_sum(vitals->new_oom_kills, vitals->swapped_in_bytes_per_s) == KP_UNKNOWN)
        return "its guest's counts of paging and OOM kills were not found";
    return NULL;
}

/* Each function says what the VM's records lack, and returns NULL once they lack nothing. */
static const struct {
    const char *name;
    const char *trouble;
    const char *(*gap)(const KpDiagnosis *vm);
} resources[] = {
    {"cpu", "a shortage of CPU", cpu_gap},
    {"exits", "costly exits", exits_gap},
    {"disk", "slow disks", disk_gap},
    {"network", "a slow network", kp_network_gap},
    {"memory", "a shortage of memory", kp_memory_gap},
    {"migration", "a migration or backup", kp_jobs_gap},
    {"guest", "a crash or a shortage inside its guest", guest_gap},
};

GArray *kp_list_unchecked(const KpDiagnosis *vm)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(KpUnchecked));

    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++) {
        KpUnchecked unchecked = {resources[i].name, resources[i].gap(vm)};

        if (unchecked.reason)
            g_array_append_val(list, unchecked);
    }
    return list;
}

GArray *kp_unchecked_rows(const KpDiagnosis *vm)
{
    GArray *rows = g_array_copy(vm->unchecked);

    if (vm->held_up_in_part)
        KP_APPEND(rows, (KpUnchecked){"time", vm->held_up_in_part});
    return rows;
}

const char *kp_say_unchecked(const KpDiagnosis *vm, const char *separator)
{
    g_autoptr(GArray) rows = kp_unchecked_rows(vm);
    GString *text = g_string_new(NULL);

    KP_EACH (const KpUnchecked, unchecked, rows)
        g_string_append_printf(text, "%s%s", text->len ? separator : "", unchecked->resource);
    return kp_keep(vm, g_string_free(text, FALSE));
}

void kp_mark_held_up_in_part(KpDiagnosis *vm, const char *verdict, KpTimeRange part)
{
    uint64_t start_ns = vm->host->run ? vm->host->run->start_ns : 0;
    double from_s = round(kp_share(part.from_ns - MIN(start_ns, part.from_ns), KP_NS_PER_S));
    double to_s = round(kp_share(part.to_ns - MIN(start_ns, part.to_ns), KP_NS_PER_S));

    vm->held_up_in_part =
        kp_say(vm, "with --time %.0f,%.0f its verdict is %s", from_s, to_s, verdict);
    vm->cause_name = vm->side = NULL;
}

const char *kp_say_ruled_out(const KpDiagnosis *vm)
{
    g_autoptr(GPtrArray) troubles = g_ptr_array_new();

    if (kp_is_healthy(vm))
        return "It is healthy.";
    if (vm->held_up_in_part)
        return "But it was held up in a part of that time.";
    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++)
        if (!resources[i].gap(vm))
            g_ptr_array_add(troubles, (char *)resources[i].trouble);
    return troubles->len ? kp_say(vm, "Ruled out: %s.", kp_say_list(vm, troubles))
                         : "Nothing is ruled out.";
}

void kp_add_unchecked(KpDiagnosis *vm)
{
    g_autoptr(GArray) rows = kp_unchecked_rows(vm);

    /* Where a cause was found, the reasons would only bury its evidence. */
    if (vm->loss > 0 && rows->len) {
        kp_add_evidence(vm, "Not fully checked: %s.", kp_say_unchecked(vm, ", "));
        return;
    }
    KP_EACH (const KpUnchecked, unchecked, rows)
        kp_add_evidence(vm, "Not fully checked: %s, since %s.", unchecked->resource,
                        unchecked->reason);
}
