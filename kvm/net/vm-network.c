#include "kvm/net/vm-network.h"

#include <sys/stat.h>

#include "base/platform.h"
#include "base/text.h"
#include "kvm/counter-growth.h"
#include "kvm/net/interface-list.h"
#include "kvm/net/links.h"
#include "kvm/net/taps.h"
#include "kvm/vms/process.h"

static void interface_free(void *interface)
{
    kp_message_free(((KpInterface *)interface)->described);
    g_free(interface);
}

void *kp_vm_network_new(const KpVm *vm, G_GNUC_UNUSED void *unused)
{
    struct stat ours;
    struct stat theirs;
    bool is_apart = stat("/proc/self/ns/net", &ours) == 0 &&
                    stat(kp_format("/proc/%d/ns/net", vm->record.pid), &theirs) == 0 &&
                    ours.st_ino != theirs.st_ino;

    return KP_NEW((KpVmNetwork){
        .index = vm->record.vm,
        .pid = vm->record.pid,
        .own_namespace = is_apart ? theirs.st_ino : 0,
        .interfaces = g_ptr_array_new_with_free_func(interface_free),
    });
}

static KpInterface *find(const GPtrArray *interfaces, const char *device)
{
    KP_EACH_POINTER (KpInterface, interface, interfaces)
        if (*device && g_str_equal(interface->tc.name, device))
            return interface;
    return NULL;
}

static void clear_load(KpInterface *interface)
{
    for (KpWay way = 0; way < KP_N_WAYS; way++)
        kp_flow_load__init(&interface->flows[way]);
}

/* Takes over `described`. A device that was listed before keeps its counters. */
static KpInterface *interface_new(KpInterfaceSettings *described, const GPtrArray *before)
{
    KpInterface *interface = g_new0(KpInterface, 1);

    clear_load(interface);
    if (kp_interface_has_device(described)) {
        const KpInterface *earlier = find(before, described->name);

        if (earlier)
            *interface = *earlier;
        described->is_counted = earlier && earlier->described->is_counted;
        g_strlcpy(interface->tc.name, described->name, sizeof(interface->tc.name));
    }
    interface->described = described;
    interface->tc.is_due = true;
    return interface;
}

static const char *problem_of(const KpVmNetwork *network, const KpVm *vm)
{
    /* These VMMs can have a network that neither a tap nor their command line shows. */
    static const char *const secretive[] = {"other", "gvisor", "kvmtool", NULL};

    if (network->needs_search && !network->is_searched)
        return "the search for its taps has not ended, as when the kernel's RTNL lock is held";
    if (network->needs_search && !network->taps)
        return "its open files may not be read, which takes root or CAP_SYS_PTRACE";
    if (vm->domain_xml && kp_domain_has_link_down(vm->domain_xml))
        return "the link of an interface is set down, which virsh domif-setlink undoes";
    if (network->own_namespace && network->interfaces->len)
        return "it is in a network namespace of its own, where limits are not read";
    if (!network->interfaces->len && g_strv_contains(secretive, vm->record.platform))
        return "no tap device of it was found";
    return "";
}

static GPtrArray *list_interfaces(const KpVmNetwork *network, const KpVm *vm)
{
    if (vm->domain_xml)
        return kp_interfaces_of_domain(vm->domain_xml);

    g_auto(GStrv) words = kp_process_arguments(network->pid);
    return kp_interfaces_of_process(network->taps, words,
                                    kp_platform_named(vm->record.platform)->runs_qemu,
                                    vm->proxmox_config);
}

void kp_vm_network_check_links(KpVmNetwork *network, const KpVm *vm)
{
    g_autofree char *before = g_steal_pointer(&network->link_problem);

    /* With another problem, a link may be down on purpose, or in another namespace. */
    KP_EACH_POINTER (const KpInterface, interface, network->interfaces)
        if (!*network->problem && !network->link_problem)
            network->link_problem = kp_link_problem("", interface->described, vm->domain_xml);
    network->is_unsent |= g_strcmp0(before, network->link_problem) != 0;
}

void kp_vm_network_follow(KpVmNetwork *network, const KpVm *vm)
{
    if (network->xml_version == vm->xml_version)
        return;

    g_autoptr(GPtrArray) before = network->interfaces;
    g_autoptr(GPtrArray) described = list_interfaces(network, vm);
    network->interfaces = g_ptr_array_new_with_free_func(interface_free);
    while (described->len)
        g_ptr_array_add(network->interfaces,
                        interface_new(g_ptr_array_steal_index(described, 0), before));
    network->xml_version = vm->xml_version;
    network->needs_search = !vm->domain_xml;
    network->problem = problem_of(network, vm);
    network->is_unsent = true;
    kp_vm_network_check_links(network, vm);
}

static bool are_same_taps(const GArray *a, const GArray *b)
{
    if (!a || !b)
        return a == b;
    return a->len == b->len && (!a->len || memcmp(a->data, b->data, a->len * sizeof(KpTap)) == 0);
}

void kp_vm_network_take_taps(KpVmNetwork *network, GArray *taps)
{
    if (!network->is_searched || !are_same_taps(network->taps, taps))
        network->xml_version = 0;
    g_clear_pointer(&network->taps, g_array_unref);
    network->taps = taps;
    network->is_searched = true;
}

static bool have_same_settings(const KpTcWay *a, const KpTcWay *b)
{
    return g_str_equal(a->qdisc, b->qdisc) && a->limit.bytes_per_s == b->limit.bytes_per_s &&
           a->limit.assured_bytes_per_s == b->limit.assured_bytes_per_s &&
           a->limit.burst_bytes == b->limit.burst_bytes && a->limit.id == b->limit.id &&
           a->limit.size_bytes == b->limit.size_bytes;
}

void kp_vm_network_take_tc(KpVmNetwork *network, const KpTcDevice *device)
{
    KpInterface *interface = find(network->interfaces, device->name);
    if (!interface)
        return;

    network->is_unsent |= device->queue_packets != interface->tc.queue_packets;
    for (KpWay way = 0; way < KP_N_WAYS; way++) {
        const KpTcWay *before = &interface->tc.ways[way];
        const KpTcWay *now = &device->ways[way];
        KpFlowLoad *flow = &interface->flows[way];

        network->is_unsent |= !have_same_settings(before, now);
        if (!interface->has_tc)
            continue;
        flow->tc_dropped += kp_growth(before->drops, now->drops);
        flow->has_backlog = now->backlog_bytes > 0;
        flow->held_back |= flow->has_backlog || now->overlimits > before->overlimits;
    }
    interface->tc = *device;
    interface->tc.is_due = false;
    interface->has_tc = true;
}

void kp_vm_network_take_counts(KpVmNetwork *network, GHashTable *devices)
{
    KP_EACH_POINTER (KpInterface, interface, network->interfaces) {
        const KpDeviceCounts *now = g_hash_table_lookup(devices, interface->tc.name);
        bool was_counted = interface->described->is_counted;

        network->is_unsent |= was_counted != (now != NULL);
        interface->described->is_counted = now != NULL;
        for (KpWay way = 0; now && was_counted && way < KP_N_WAYS; way++) {
            const KpDeviceCounts *before = &interface->counts;
            KpFlowLoad *flow = &interface->flows[way];

            flow->bytes = kp_growth(before->ways[way].bytes, now->ways[way].bytes);
            flow->packets = kp_growth(before->ways[way].packets, now->ways[way].packets);
            flow->errors = kp_growth(before->ways[way].errors, now->ways[way].errors);
            flow->dropped = kp_growth(before->ways[way].dropped, now->ways[way].dropped);
            /* The length of its queue matters now. */
            interface->tc.is_due |= flow->dropped > 0;
        }
        if (now)
            interface->counts = *now;
    }
}

/* The way through its device of what the guest receives. */
static KpWay inward(const KpInterface *interface)
{
    return g_str_equal(interface->described->kind, "macvtap") ? KP_INGRESS : KP_EGRESS;
}

static KpFlowLoad *unless_empty(KpFlowLoad *flow)
{
    return flow->packets || flow->errors || flow->dropped || flow->tc_dropped || flow->held_back
               ? flow
               : NULL;
}

void kp_vm_network_list_loads(KpVmNetwork *network, GPtrArray *loads)
{
    for (guint i = 0; i < network->interfaces->len; i++) {
        KpInterface *interface = network->interfaces->pdata[i];
        KpInterfaceLoad *load = &interface->load;

        kp_interface_load__init(load);
        load->vm = network->index;
        load->interface = i;
        load->received = unless_empty(&interface->flows[inward(interface)]);
        load->sent = unless_empty(&interface->flows[!inward(interface)]);
        if (load->received || load->sent)
            g_ptr_array_add(loads, load);
    }
}

void kp_vm_network_clear_loads(KpVmNetwork *network)
{
    KP_EACH_POINTER (KpInterface, interface, network->interfaces)
        clear_load(interface);
}

static KpFlowSettings flow_settings(const KpFlowSettings *described, KpTcWay *way)
{
    KpFlowSettings flow = described ? *described : (KpFlowSettings)KP_FLOW_SETTINGS__INIT;

    flow.qdisc = way->qdisc;
    flow.limit = way->limit.bytes_per_s ? &way->limit : NULL;
    return flow;
}

KpVmInterfaces *kp_vm_network_settings(const KpVmNetwork *network)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func(kp_message_free);
    KpVmInterfaces all = KP_VM_INTERFACES__INIT;

    KP_EACH_POINTER (KpInterface, interface, network->interfaces) {
        KpInterfaceSettings settings = *interface->described;
        KpTcWay *ways = interface->tc.ways;
        KpFlowSettings received = flow_settings(settings.received, &ways[inward(interface)]);
        KpFlowSettings sent = flow_settings(settings.sent, &ways[!inward(interface)]);

        settings.queue_packets = interface->tc.queue_packets;
        settings.received = &received;
        settings.sent = &sent;
        g_ptr_array_add(list, kp_message_copy(&settings));
    }
    all.vm = network->index;
    all.problem = network->link_problem ?: (char *)network->problem;
    all.n_interfaces = list->len;
    all.interfaces = (KpInterfaceSettings **)list->pdata;
    return kp_message_copy(&all);
}

void kp_vm_network_free(void *data)
{
    KpVmNetwork *network = data;

    g_ptr_array_unref(network->interfaces);
    g_clear_pointer(&network->taps, g_array_unref);
    g_free(network->link_problem);
    g_free(network);
}
