#include "src/diagnose/timed-exits.h"

#include "kvm/counter-growth.h"

#define LEAST_COVERAGE 0.9

static uint64_t host_ns_of(const KpBudget *budget)
{
    return budget->ns[KP_PART_EXITS] + budget->ns[KP_PART_VMM];
}

static uint64_t part_of(uint64_t ns, double share)
{
    return share > 0 ? (uint64_t)((double)MIN(ns, INT64_MAX) * MIN(share, 1)) : 0;
}

static void apply(KpBudget *budget, uint64_t handling_ns, uint64_t vmm_ns)
{
    uint64_t *ns = budget->ns;
    uint64_t run_ns = ns[KP_PART_GUEST] + host_ns_of(budget);
    uint64_t host_ns = CLAMP(handling_ns, ns[KP_PART_EXITS], run_ns);

    ns[KP_PART_GUEST] = run_ns - host_ns;
    ns[KP_PART_VMM] = MIN(vmm_ns, host_ns);
    ns[KP_PART_EXITS] = host_ns - ns[KP_PART_VMM];
}

void kp_apply_timed_exits(KpDiagnosis *vm, const KpVmExitTotals *totals)
{
    const KpBudget by_ticks = vm->budget;
    uint64_t handling_ns = 0;
    uint64_t vmm_ns = 0;

    if (!totals || !totals->reasons->len ||
        kp_share(totals->duration_ns, vm->duration_ns) < LEAST_COVERAGE)
        return;
    for (guint i = 0; i < totals->reasons->len; i++) {
        const KpReasonTotal *reason = totals->reasons->pdata[i];

        /* Exits that the tracepoint misses have a row with no time. */
        handling_ns += kp_growth(0, reason->handling_ns);
        vmm_ns += kp_growth(0, reason->vmm_ns);
    }
    /* An exit's time includes sleep in the VMM, even from a pause before the range. */
    handling_ns = kp_growth(by_ticks.ns[KP_PART_BLOCKED], handling_ns);
    vmm_ns = kp_growth(by_ticks.ns[KP_PART_BLOCKED], vmm_ns);
    if (!handling_ns || handling_ns > kp_budget_run_ns(&by_ticks))
        return;

    /* The times are the VM's, and its vCPUs share them as they do the ticks in the host. */
    vm->budget = (KpBudget){0};
    for (guint i = 0; i < vm->n_vcpus; i++) {
        KpBudget *budget = &g_array_index(vm->threads, KpThreadDiagnosis, i).budget;
        double share = host_ns_of(&by_ticks)
                           ? kp_share(host_ns_of(budget), host_ns_of(&by_ticks))
                           : kp_share(budget->ns[KP_PART_GUEST], by_ticks.ns[KP_PART_GUEST]);

        apply(budget, part_of(handling_ns, share), part_of(vmm_ns, share));
        kp_budget_add(&vm->budget, budget);
    }
}
