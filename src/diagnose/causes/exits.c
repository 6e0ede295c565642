/* A vCPU spends its time on exits: in KVM, in the VMM, or blocked in one of them. */
#include "src/diagnose/cause.h"
#include "src/diagnose/memory-signs.h"

/* Shares of a vCPU's time. The second is for one that spends less than that in the guest. */
#define EXITS 0.20
#define EXITS_IF_LIGHT 0.10
/* So many exits for each busy CPU are a verdict even where their cost passes for guest time. */
#define EXITS_PER_S 100000
/* No exit costs less than this. It ranks a storm whose time could not be divided. */
#define LEAST_EXIT_NS 1000

static double exit_loss(const KpDiagnosis *vm, const KpThreadDiagnosis *thread)
{
    uint64_t busy_ns = MAX(kp_budget_run_ns(&vm->budget), vm->duration_ns);
    bool is_storm = vm->n_exits != KP_UNKNOWN && kp_rate(vm->n_exits, busy_ns) >= EXITS_PER_S;
    double undivided = kp_time_share(vm, thread->budget.ns[KP_PART_UNDIVIDED]);
    double guest = kp_time_share(vm, thread->budget.ns[KP_PART_GUEST]) + undivided;
    double exits = kp_exit_share(vm, thread);

    if (thread->record->role != KP_ROLE__VCPU || kp_polling_loss(vm, thread))
        return 0;
    if (is_storm)
        return exits +
               undivided * MIN(kp_rate(vm->n_exits, busy_ns) * LEAST_EXIT_NS / KP_NS_PER_S, 1);
    return exits >= EXITS || (exits >= EXITS_IF_LIGHT && exits >= guest) ? exits : 0;
}

static const KpReasonTotal *costliest_of(const KpDiagnosis *vm)
{
    return vm->exits->len ? vm->exits->pdata[0] : NULL;
}

bool kp_has_costly_sampling(const KpDiagnosis *vm)
{
    static const char *const nmis[] = {"EXCEPTION_NMI", "nmi", NULL};
    const KpReasonTotal *exit = costliest_of(vm);

    return exit && g_strv_contains(nmis, exit->reason) && vm->host->run &&
           vm->host->run->n_events && kp_worst_thread(vm, 1, exit_loss).rank;
}

static const char *device_of(const KpDiagnosis *vm, const KpReasonTotal *exit)
{
    return exit ? kp_reason_device(vm->totals->sum.exits, exit) : NULL;
}

static bool is_timer(const char *device)
{
    static const char *const timers[] = {"HPET timer", "ACPI PM timer", "RTC timer", "PIT timer",
                                         NULL};

    return device && g_strv_contains(timers, device);
}

static bool is_mostly_blocked(const KpDiagnosis *vm, const KpThreadDiagnosis *vcpu, double loss)
{
    uint64_t asleep_ns = kp_asleep_in_host_ns(vm, vcpu);

    return asleep_ns > vcpu->budget.ns[KP_PART_EXITS] + vcpu->budget.ns[KP_PART_VMM] &&
           kp_time_share(vm, asleep_ns) >= loss / 2;
}

static KpFinding detect(const KpDiagnosis *vm)
{
    /* The host causes these too, as by a balloon or a migration, unless a device is behind them. */
    static const char *const of_either_side[] = {
        "EPT_VIOLATION", "npf", "DABT_LOW", "EXTERNAL_INTERRUPT", "interrupt", "IRQ", NULL};
    KpFinding finding = kp_worst_thread(vm, KP_OVERHEAD_WEIGHT, exit_loss);
    const KpReasonTotal *exit = costliest_of(vm);

    if (!finding.rank || kp_has_costly_sampling(vm))
        return (KpFinding){0};
    if (is_mostly_blocked(vm, finding.thread, finding.loss)) {
        finding.name = "vcpu_blocked";
        finding.side = "host";
    } else if (is_timer(device_of(vm, exit))) {
        finding.name = "emulated_timer";
        finding.side = "settings";
    } else if (exit && (device_of(vm, exit) || !g_strv_contains(of_either_side, exit->reason))) {
        finding.side = "guest";
    }
    /* The exits that a guest asks for are its own work. */
    finding.delays_no_thread = g_strcmp0(finding.side, "host") != 0;
    return finding;
}

KpFinding kp_costly_faults(const KpDiagnosis *vm)
{
    KpFinding exits = detect(vm);

    return exits.rank && kp_exits_are_faults(vm) ? (KpFinding){exits.loss, exits.loss, exits.thread}
                                                 : (KpFinding){0};
}

static void advise(KpDiagnosis *vm, const char *device)
{
    if (is_timer(device))
        kp_advise_in_words(vm,
                           "The guest keeps time with the emulated %s. For Windows, turn on the "
                           "Hyper-V timers (%s) and restart it; for Linux, use kvm-clock.",
                           device,
                           vm->platform->hyperv_timers ?: "hv-time, hv-synic and hv-stimer");
    kp_advise_kvmprof(vm, "exits", "See which devices and guest functions cause the exits.");
}

static const char *say_costliest(const KpDiagnosis *vm, const KpReasonTotal *exit,
                                 const char *device)
{
    if (vm->n_exits == KP_UNKNOWN)
        return "";
    if (!exit || exit->handling_ns == KP_UNKNOWN)
        return kp_say(vm, " It exits %.0f times a second.", kp_rate(vm->n_exits, vm->duration_ns));
    return kp_say(vm, " The costliest is %s%s, %.0f times a second.", kp_say_name(vm, exit->reason),
                  device ? kp_say(vm, " (%s)", kp_say_name(vm, device)) : "",
                  kp_rate(exit->count, vm->duration_ns));
}

static const char *explain(KpDiagnosis *vm)
{
    const KpReasonTotal *costliest = costliest_of(vm);
    const char *device = device_of(vm, costliest);
    const char *of_exits = say_costliest(vm, costliest, device);
    const uint64_t *ns = vm->worst->budget.ns;
    bool is_blocked = is_mostly_blocked(vm, vm->worst, vm->loss);
    KpPart part = ns[KP_PART_VMM] > ns[KP_PART_EXITS] ? KP_PART_VMM : KP_PART_EXITS;
    KpSubject subject = kp_subject(vm, is_blocked ? KP_PART_BLOCKED : part);

    if (vm->budget.no_halt_polling)
        kp_add_evidence(vm, "Halt polling is within that, since KVM's counters cannot be read.");
    advise(vm, device);
    if (!is_blocked && kp_budget_is_undivided(subject.budget))
        return kp_say(vm, "%s spent at least %s of the time on exits to the host.%s", subject.name,
                      kp_say_share(vm, vm->loss), of_exits);
    if (is_blocked)
        return kp_say(vm, "%s was blocked in the host or its VMM %s of the time.%s", subject.name,
                      subject.share, of_exits);
    return kp_say(vm, "%s spent %s of the time on exits to the host%s.%s", subject.name,
                  kp_say_share(vm, kp_budget_share(subject.budget, KP_PART_EXITS) +
                                       kp_budget_share(subject.budget, KP_PART_VMM)),
                  part == KP_PART_VMM ? ", mostly in its VMM" : "", of_exits);
}

const KpCause kp_cause_exits = {"exits", "costly_exits", NULL, KP_HELD_UP, detect, explain};
