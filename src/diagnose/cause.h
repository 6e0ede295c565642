/* src/diagnose/cause.h: what the files of causes/ share, and the table that lists them. */
#pragma once

#include <float.h>

#include "src/diagnose/remedies.h"

/* Each NAME is the kp_cause_NAME of a file in causes/. Of equal ranks, the upper row wins. */
#define KP_CAUSES(ROW)                                                                             \
    ROW(guest_panic)                                                                               \
    ROW(guest_hung)                                                                                \
    ROW(migration)                                                                                 \
    ROW(backup)                                                                                    \
    ROW(neighbour)                                                                                 \
    ROW(overcommit)                                                                                \
    ROW(host_task)                                                                                 \
    ROW(own_threads)                                                                               \
    ROW(unblamed_waiting)                                                                          \
    ROW(quota)                                                                                     \
    ROW(interrupts)                                                                                \
    ROW(compaction)                                                                                \
    ROW(paging)                                                                                    \
    ROW(balloon)                                                                                   \
    ROW(ksm)                                                                                       \
    ROW(numa_balancing)                                                                            \
    ROW(guest_memory)                                                                              \
    ROW(disk_failing)                                                                              \
    ROW(disk_limit)                                                                                \
    ROW(disk)                                                                                      \
    ROW(network_limit)                                                                             \
    ROW(network_drops)                                                                             \
    ROW(helper_saturated)                                                                          \
    ROW(pause)                                                                                     \
    ROW(halt_polling)                                                                              \
    ROW(guest_idle_poll)                                                                           \
    ROW(split_lock)                                                                                \
    ROW(nested)                                                                                    \
    ROW(exits)                                                                                     \
    ROW(guest_quota)                                                                               \
    ROW(guest_run_queue)                                                                           \
    ROW(guest_disk)                                                                                \
    ROW(profiler)                                                                                  \
    ROW(undivided)                                                                                 \
    ROW(busy)                                                                                      \
    ROW(idle)                                                                                      \
    ROW(unmeasured)

#define KP_DECLARE_CAUSE(name) extern const KpCause kp_cause_##name;
KP_CAUSES(KP_DECLARE_CAUSE)
/* It has no row: kp_cause_disk turns to it for a VM whose disks were not counted. */
extern const KpCause kp_cause_disk_pressure;

/* The rank of a cause that wins only if no other cause found a loss. */
#define KP_RANK_LAST DBL_MIN
/* Exits, polling and busy helpers are partly work that the guest asked for, so they rank lower. */
#define KP_OVERHEAD_WEIGHT 0.5
/* The share of what all others of its kind took of a CPU or a disk that a culprit must have taken.
 */
#define KP_CULPRIT_SHARE 0.25
/* A thread that runs for this share of the time is full. */
#define KP_SATURATED 0.90

/* The first of the threads with the largest `loss`, ranked by that loss times `weight`. */
static inline KpFinding kp_worst_thread(const KpDiagnosis *vm, double weight,
                                        double (*loss)(const KpDiagnosis *,
                                                       const KpThreadDiagnosis *))
{
    KpFinding worst = {0};

    KP_EACH (const KpThreadDiagnosis, thread, vm->threads) {
        double lost = loss(vm, thread);

        if (!worst.thread || lost > worst.loss)
            worst = (KpFinding){weight * lost, lost, thread};
    }
    return worst;
}

/* The most that one of the cause's symptoms loses. */
static inline double kp_loss_to_symptoms(const KpDiagnosis *vm, const KpCause *cause)
{
    double loss = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(cause->symptoms) && cause->symptoms[i]; i++) {
        KpFinding finding = cause->symptoms[i]->detect(vm);

        loss = MAX(loss, finding.loss);
    }
    return loss;
}

/* The share of time for which even the busiest vCPU was idle or blocked. */
static inline double kp_share_without_work(const KpDiagnosis *vm)
{
    double share = vm->n_vcpus ? 1 : 0;

    for (guint i = 0; i < vm->n_vcpus; i++) {
        const KpBudget *budget = &g_array_index(vm->threads, KpThreadDiagnosis, i).budget;

        share = MIN(share, kp_share(budget->ns[KP_PART_IDLE] + budget->ns[KP_PART_BLOCKED],
                                    kp_budget_total_ns(budget)));
    }
    return share;
}

/* The time that a vCPU was blocked, other than by a pause or by interrupts. */
static inline uint64_t kp_asleep_in_host_ns(const KpDiagnosis *vm, const KpThreadDiagnosis *vcpu)
{
    uint64_t blocked_ns = vcpu->budget.ns[KP_PART_BLOCKED] - vcpu->totals->sum.interrupts_ns;

    return blocked_ns - MIN(blocked_ns, vm->totals->sum.paused_ns);
}

/* The share of time that the host spent on a vCPU's exits. */
static inline double kp_exit_share(const KpDiagnosis *vm, const KpThreadDiagnosis *vcpu)
{
    return kp_time_share(vm, vcpu->budget.ns[KP_PART_EXITS] + vcpu->budget.ns[KP_PART_VMM] +
                                 kp_asleep_in_host_ns(vm, vcpu));
}

/* From causes/exits.c. Whether exits would be a verdict, but the costliest are those of sampling.
 */
bool kp_has_costly_sampling(const KpDiagnosis *vm);
/* From causes/disk.c. */
bool kp_has_slow_disk_at_unknown_cost(const KpDiagnosis *vm);
/* From causes/halt-polling.c. It is 0 unless polling explains this thread's exits. */
double kp_polling_loss(const KpDiagnosis *vm, const KpThreadDiagnosis *thread);
/* From causes/paging.c. Whether the host often fetches the VM's pages from swap or a file. */
bool kp_fetches_pages(const KpDiagnosis *vm);
/* From causes/ksm.c. */
void kp_advise_stopping_ksm(KpDiagnosis *vm);
/* From causes/exits.c. What it finds if the exits are page faults, which count in full. */
KpFinding kp_costly_faults(const KpDiagnosis *vm);
