#include "src/diagnose/interfaces.h"

#include <math.h>

#include "src/diagnose/wording.h"

/* vhost's threads do not say which interface they serve, so only one this dominant gets them. */
#define MOST_PACKETS 0.9
/* The shares of the time from which these could hide a verdict. */
#define TC_LATE 0.5
#define HELD_BACK 0.2
/* A problem that has ended counts from this long. Shorter ones come with the start of a VM. */
#define LASTING_PROBLEM_NS (2 * KP_NS_PER_S)
/* libvirt's unit is 1000 bytes for tc and 1024 for Open vSwitch. */
#define LIBVIRT_UNIT_BYTES 1000
#define PROXMOX_UNIT_BYTES (1 << 20)
#define SAME_RATE 0.05

static double run_share(const KpDiagnosis *vm, const KpThreadDiagnosis *thread)
{
    return thread ? kp_time_share(vm, kp_budget_run_ns(&thread->budget)) : 0;
}

static bool uses_vhost(const KpDiagnosis *vm, const KpInterfaceSettings *interface)
{
    KP_EACH_POINTER (const KpThreadTotals, thread, vm->totals->threads)
        if (thread->record->role == KP_ROLE__VHOST)
            return !interface->no_vhost;
    return false;
}

const KpThreadDiagnosis *kp_interface_thread(const KpDiagnosis *vm,
                                             const KpInterfaceTotals *interface)
{
    bool has_vhost = uses_vhost(vm, interface->settings);
    const KpThreadDiagnosis *busiest = NULL;

    KP_EACH (const KpThreadDiagnosis, thread, vm->threads) {
        const KpThreadRecord *record = thread->record;
        /* Cloud Hypervisor has a thread for each pair of queues. */
        bool serves =
            has_vhost ? record->role == KP_ROLE__VHOST
                      : record->tid == vm->record->pid || g_str_has_prefix(record->comm, "_net");

        if (serves && (!busiest || run_share(vm, thread) > run_share(vm, busiest)))
            busiest = thread;
    }
    return busiest;
}

static uint64_t packets_of(const KpInterfaceTotals *interface)
{
    return interface->flows[KP_RECEIVED].packets + interface->flows[KP_SENT].packets;
}

static double thread_busy(const KpDiagnosis *vm, const KpInterfaceTotals *interface)
{
    uint64_t all_packets = 0;

    KP_EACH (const KpInterfaceTotals, each, vm->totals->interfaces.list)
        all_packets += packets_of(each);
    if (uses_vhost(vm, interface->settings) &&
        kp_share(packets_of(interface), all_packets) < MOST_PACKETS)
        return NAN;
    return run_share(vm, kp_interface_thread(vm, interface));
}

static uint64_t limit_of(const KpInterfaceSettings *interface, KpDirection direction)
{
    const KpRateLimit *limit = kp_flow_settings(interface, direction)->limit;

    return limit ? limit->bytes_per_s : KP_UNKNOWN;
}

static bool is_same_rate(double set_bytes_per_s, uint64_t bytes_per_s)
{
    return fabs(set_bytes_per_s / (double)bytes_per_s - 1) < SAME_RATE;
}

const char *kp_limit_setter(const KpInterfaceSettings *interface, KpDirection direction,
                            uint64_t bytes_per_s)
{
    const KpFlowSettings *flow = kp_flow_settings(interface, direction);
    const char *rate = strstr(interface->proxmox_value, KP_PROXMOX_RATE);

    /* The first two numbers are the average and the peak. */
    for (size_t i = 0; flow->n_libvirt_limit == KP_LIBVIRT_LIMIT_NUMBERS && i < 2; i++)
        if (is_same_rate((double)flow->libvirt_limit[i] * LIBVIRT_UNIT_BYTES, bytes_per_s))
            return "libvirt";
    if (rate &&
        is_same_rate(g_ascii_strtod(rate + strlen(KP_PROXMOX_RATE), NULL) * PROXMOX_UNIT_BYTES,
                     bytes_per_s))
        return "proxmox";
    return "tc";
}

static double dropped_share(const KpFlowTotals *flow)
{
    return flow->offered_packets ? kp_share(kp_flow_dropped(flow), flow->offered_packets) : 0;
}

static KpInterfaceRow row_of(const KpDiagnosis *vm, const KpInterfaceTotals *interface)
{
    const KpInterfaceSettings *settings = interface->settings;
    const KpFlowTotals *in = &interface->flows[KP_RECEIVED];
    const KpFlowTotals *out = &interface->flows[KP_SENT];
    double unless_unknown = settings->is_counted ? 1 : NAN;
    double per_s = unless_unknown * kp_rate(1, vm->duration_ns);
    KpInterfaceRow row = {
        .name = settings->name,
        .kind = settings->kind,
        .bytes_per_s = per_s * (double)(in->bytes + out->bytes),
        .received_bytes_per_s = per_s * (double)in->bytes,
        .sent_bytes_per_s = per_s * (double)out->bytes,
        .packets_per_s = per_s * (double)packets_of(interface),
        .errors_per_s = per_s * (double)(in->errors + out->errors),
        .dropped_per_s = per_s * (double)(kp_flow_dropped(in) + kp_flow_dropped(out)),
        .dropped_share = unless_unknown * MAX(dropped_share(in), dropped_share(out)),
        .receive_limit = limit_of(settings, KP_RECEIVED),
        .send_limit = limit_of(settings, KP_SENT),
        .thread_busy = unless_unknown * thread_busy(vm, interface),
    };
    bool sends_nearer = row.receive_limit == KP_UNKNOWN ||
                        (row.send_limit != KP_UNKNOWN && out->limited_ns > in->limited_ns) ||
                        (!in->limited_ns && kp_share(out->bytes, row.send_limit) >
                                                kp_share(in->bytes, row.receive_limit));

    row.limit = sends_nearer ? row.send_limit : row.receive_limit;
    row.limit_kind = sends_nearer ? "sent_bytes" : "received_bytes";
    row.limit_setter = kp_limit_setter(settings, sends_nearer ? KP_SENT : KP_RECEIVED, row.limit);
    row.limited_ns = (sends_nearer ? out : in)->limited_ns;
    return row;
}

GArray *kp_interface_rows(const KpDiagnosis *vm)
{
    if (!vm->totals->interfaces.list)
        return NULL;

    GArray *rows = g_array_new(FALSE, FALSE, sizeof(KpInterfaceRow));
    KP_EACH (const KpInterfaceTotals, interface, vm->totals->interfaces.list)
        KP_APPEND(rows, row_of(vm, interface));
    return rows;
}

KpFlow kp_worst_flow(const KpDiagnosis *vm, double (*loss)(const KpDiagnosis *, const KpFlow *))
{
    KpFlow worst = {0};

    KP_EACH (const KpInterfaceTotals, interface, vm->totals->interfaces.list)
        for (KpDirection direction = 0; direction < KP_N_DIRECTIONS; direction++) {
            KpFlow flow = {interface->settings, interface, direction,
                           kp_flow_settings(interface->settings, direction),
                           &interface->flows[direction]};

            flow.loss = loss(vm, &flow);
            if (flow.loss > worst.loss)
                worst = flow;
        }
    return worst;
}

static double unexplained_queueing(const KpDiagnosis *vm, const KpFlow *flow)
{
    return flow->settings->limit || flow->totals->limited_ns
               ? 0
               : kp_time_share(vm, flow->totals->held_back_ns);
}

static const char *say_uncounted(const KpDiagnosis *vm, const KpInterfaceSettings *interface)
{
    static const char *const reasons[][2] = {
        {"tap", "is not among the host's devices"},
        {"macvtap", "is not among the host's devices"},
        {"vhost-user", "is vhost-user, whose packets only its switch counts"},
        {"pci", "is a PCI device or an SR-IOV function, whose packets bypass the host"},
        {"vdpa", "is a vDPA device, whose packets bypass the host"},
        {"user", "has user-mode networking, which the host's kernel does not count"},
    };
    const char *name = kp_say_name(vm, interface->name);

    for (size_t i = 0; i < G_N_ELEMENTS(reasons); i++)
        if (g_str_equal(interface->kind, reasons[i][0]))
            return kp_say(vm, "its interface %s %s", name, reasons[i][1]);
    return kp_say(vm, "its interface %s has a %s back end, which the host's kernel does not count",
                  name, kp_say_name(vm, interface->kind));
}

const char *kp_network_gap(const KpDiagnosis *vm)
{
    const KpVmInterfaceTotals *interfaces = &vm->totals->interfaces;

    if (!interfaces->settings)
        return "its drops and limits were not measured";
    KP_EACH (const KpInterfaceTotals, interface, interfaces->list)
        if (!interface->settings->is_counted)
            return say_uncounted(vm, interface->settings);
    if (*interfaces->settings->problem)
        return kp_say_name(vm, interfaces->settings->problem);
    if (interfaces->problem_ns >= LASTING_PROBLEM_NS)
        return kp_say(vm, "for %.0f s that have passed, %s",
                      kp_share(interfaces->problem_ns, KP_NS_PER_S),
                      kp_say_name(vm, interfaces->problem));
    if (interfaces->list->len && kp_time_share(vm, vm->host->totals->sum.tc_late_ns) >= TC_LATE)
        return "tc did not tell its limits and drops in time, as when the kernel's RTNL lock is "
               "held";

    KpFlow queued = kp_worst_flow(vm, unexplained_queueing);
    if (queued.loss >= HELD_BACK)
        return kp_say(vm, "tc's %s made packets wait on %s, for a reason that is not read",
                      kp_say_name(vm, queued.settings->qdisc),
                      kp_say_name(vm, queued.interface->name));
    return NULL;
}
