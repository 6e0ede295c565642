/* The host drops a VM's packets, and no rate limit is the reason. */
#include "src/diagnose/cause.h"
#include "src/diagnose/interfaces.h"

/* A verdict takes both this share of the packets and this many a second. */
#define DROPPED 0.01
#define DROPS_PER_S 20
/* An interface that the guest has not brought up drops every broadcast, which harms nobody. */
#define UNUSED_DROPS_PER_S 1000
/* In packets. A tap starts with the second, and a macvtap with the first. */
#define SHORT_QUEUE 500
#define USUAL_QUEUE 1000
#define LONG_QUEUE 10000
/* A guest that has more time to spare than this, and loses less than that, only misses bursts. */
#define TIME_TO_SPARE 0.25
#define LOST_IN_BURSTS 0.5

/* What keeps the threads that empty the queue from running. Each has its own advice. */
static const struct {
    const KpCause *cause;
    const char *words;
} hindrances[] = {
    {&kp_cause_migration, "was held up by a migration"},
    {&kp_cause_backup, "was held up by a snapshot"},
    {&kp_cause_neighbour, "waited for a CPU"},
    {&kp_cause_overcommit, "waited for a CPU"},
    {&kp_cause_host_task, "waited for a CPU"},
    {&kp_cause_own_threads, "waited for a CPU"},
    {&kp_cause_unblamed_waiting, "waited for a CPU"},
    {&kp_cause_quota, "was stopped by a CPU quota"},
    {&kp_cause_interrupts, "lost its CPU to the host's interrupts"},
    {&kp_cause_paging, "waited for its memory"},
    {&kp_cause_compaction, "waited for its memory"},
    {&kp_cause_ksm, "waited for its memory"},
    {&kp_cause_numa_balancing, "waited for its memory"},
    {&kp_cause_exits, "was blocked in the host"},
    {&kp_cause_helper_saturated, "was full"},
};

typedef struct {
    const KpCause *cause; /* NULL if there is none. */
    const char *words;
    KpFinding finding;
} Hindrance;

static uint64_t tc_drops(const KpFlow *flow)
{
    return flow->totals->tc_dropped - flow->totals->limit_dropped;
}

static uint64_t drops(const KpFlow *flow)
{
    return flow->totals->dropped + tc_drops(flow);
}

static bool is_unused(const KpFlow *flow)
{
    return flow->totals->dropped >= flow->totals->offered_packets &&
           !flow->sums->flows[KP_SENT].packets;
}

static double dropped_share(const KpDiagnosis *vm, const KpFlow *flow)
{
    double share = kp_share(drops(flow), flow->totals->offered_packets);
    double least_per_s = is_unused(flow) ? UNUSED_DROPS_PER_S : DROPS_PER_S;

    return share >= DROPPED && kp_rate(drops(flow), vm->duration_ns) >= least_per_s ? MIN(share, 1)
                                                                                    : 0;
}

/* Whether the device's queue towards the guest overflowed. */
static bool overflows(const KpFlow *flow)
{
    return flow->direction == KP_RECEIVED && flow->totals->dropped >= tc_drops(flow);
}

static bool has_short_queue(const KpFlow *flow)
{
    return flow->interface->queue_packets && flow->interface->queue_packets < SHORT_QUEUE;
}

/* A finding that names no thread is about all of them. */
static bool hinders(KpFinding finding, const KpThreadDiagnosis *mover)
{
    return !finding.delays_no_thread && (!finding.thread || finding.thread == mover ||
                                         finding.thread->record->role == KP_ROLE__VCPU);
}

static Hindrance find_hindrance(const KpDiagnosis *vm, const KpFlow *flow)
{
    const KpThreadDiagnosis *mover = kp_interface_thread(vm, flow->sums);
    Hindrance worst = {0};

    for (size_t i = 0; overflows(flow) && !is_unused(flow) && i < G_N_ELEMENTS(hindrances); i++) {
        KpFinding finding = hindrances[i].cause->detect(vm);

        if (finding.rank > worst.finding.rank && hinders(finding, mover))
            worst = (Hindrance){hindrances[i].cause, hindrances[i].words, finding};
    }
    return worst;
}

static KpFinding detect(const KpDiagnosis *vm)
{
    KpFlow flow = kp_worst_flow(vm, dropped_share);
    /* A paused VM takes no packets, and the pause is a cause of its own. */
    if (flow.loss <= 2 * kp_time_share(vm, vm->totals->sum.paused_ns))
        return (KpFinding){0};

    Hindrance hindrance = find_hindrance(vm, &flow);
    KpFinding finding = {flow.loss, flow.loss, hindrance.finding.thread, hindrance.finding.culprit};
    if (hindrance.cause)
        finding.side = hindrance.finding.side ?: hindrance.cause->side;
    else if (!overflows(&flow))
        finding.side = "host";
    else if (has_short_queue(&flow) && !is_unused(&flow))
        finding.side = "settings";
    else if (!vm->budget.no_waiting)
        finding.side = "guest";
    return finding;
}

static void advise_queue(KpDiagnosis *vm, const KpFlow *flow, uint32_t packets)
{
    const char *device = kp_quote(vm, flow->interface->name);

    kp_advise(
        vm, kp_say(vm, "ip link set dev %s txqueuelen %u", device, packets),
        kp_say(vm, "ip link set dev %s txqueuelen %u", device, flow->interface->queue_packets),
        kp_say(vm, "Lengthen the queue to %u packets. That lasts until %s is next started.",
               packets, vm->name));
}

/* These return the reason for the drops, and add the advice. */

static const char *explain_hindrance(KpDiagnosis *vm, const KpFlow *flow, Hindrance hindrance)
{
    const KpThreadDiagnosis *thread = hindrance.finding.thread;
    KpDiagnosis hindered = *vm;

    if (has_short_queue(flow)) {
        kp_add_evidence(vm, "The queue holds only %u packets.", flow->interface->queue_packets);
        advise_queue(vm, flow, USUAL_QUEUE);
    }
    /* The copy shares the lists of evidence and advice. */
    hindered.cause = hindrance.cause;
    hindered.cause_name = hindrance.finding.name ?: hindrance.cause->name;
    hindered.loss = hindrance.finding.loss;
    hindrance.cause->explain(&hindered);
    return kp_say(vm, "Its %s %s.", thread ? kp_say_thread(vm, thread->record) : "guest",
                  hindrance.words);
}

static const char *explain_guest(KpDiagnosis *vm, const KpFlow *flow)
{
    uint32_t queue_packets = flow->interface->queue_packets;

    if (is_unused(flow)) {
        kp_advise_in_words(vm, "See whether the guest has a driver for it, and has brought it up.");
        return "The guest took none of them.";
    }
    if (has_short_queue(flow)) {
        advise_queue(vm, flow, USUAL_QUEUE);
        return kp_say(vm, "Its queue holds only %u packets, and the guest did not keep up.",
                      queue_packets);
    }
    if (queue_packets && queue_packets < LONG_QUEUE && flow->loss < LOST_IN_BURSTS &&
        kp_share_without_work(vm) > TIME_TO_SPARE) {
        advise_queue(vm, flow, LONG_QUEUE);
        return "The guest did not keep up with bursts, though it had time to spare.";
    }
    kp_advise_kvmprof(vm, "top", "See what its guest runs.");
    return "The guest did not keep up.";
}

static const char *explain_host(KpDiagnosis *vm, const KpFlow *flow)
{
    const char *device = kp_quote(vm, flow->interface->name);
    const char *qdisc = flow->settings->qdisc;

    if (flow->totals->dropped > tc_drops(flow)) {
        kp_advise(vm, kp_say(vm, "ip -s -d link show dev %s", device), NULL,
                  "See whether the device is up, and what it is attached to.");
        return "The device could not pass them on.";
    }
    if (g_str_equal(qdisc, "ingress") || g_str_equal(qdisc, "clsact")) {
        kp_advise(vm,
                  kp_say(vm, "tc -s filter show dev %s ingress; tc -s filter show dev %s egress",
                         device, device),
                  NULL, "See which filter it is.");
        return "A tc filter on the device dropped them.";
    }
    kp_advise(vm, kp_say(vm, "tc -s qdisc show dev %s", device), NULL, "See how tc is set up.");
    return kp_say(vm, "tc's %s dropped them.", *qdisc ? kp_say_name(vm, qdisc) : "qdisc");
}

static const char *explain(KpDiagnosis *vm)
{
    KpFlow flow = kp_worst_flow(vm, dropped_share);
    Hindrance hindrance = find_hindrance(vm, &flow);
    const char *reason = hindrance.cause    ? explain_hindrance(vm, &flow, hindrance)
                         : overflows(&flow) ? explain_guest(vm, &flow)
                                            : explain_host(vm, &flow);

    return kp_say(vm, "The host dropped %s of the packets %s %s on %s, %.0f a second. %s",
                  kp_say_share(vm, flow.loss), flow.direction == KP_RECEIVED ? "to" : "from",
                  vm->name, kp_say_name(vm, flow.interface->name),
                  kp_rate(drops(&flow), vm->duration_ns), reason);
}

static double lesser_drops(const KpDiagnosis *vm, const KpFlow *flow)
{
    return dropped_share(vm, flow) ? 0 : kp_rate(drops(flow), vm->duration_ns);
}

static void mention(KpDiagnosis *vm)
{
    KpFlow flow = kp_worst_flow(vm, lesser_drops);

    if (flow.loss >= 1)
        kp_add_evidence(vm, "The host dropped %.0f of its packets a second on %s, of %.0f.",
                        flow.loss, kp_say_name(vm, flow.interface->name),
                        kp_rate(flow.totals->offered_packets, vm->duration_ns));
}

const KpCause kp_cause_network_drops = {"network", "network_drops", NULL,   KP_HELD_UP,
                                        detect,    explain,         mention};
