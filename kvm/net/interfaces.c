#include "kvm/net/interfaces.h"

#include <unistd.h>

#include "base/units.h"
#include "kvm/background-read.h"
#include "kvm/net/taps.h"
#include "kvm/net/vm-network.h"

#define WAIT_NS (50 * KP_NS_PER_MS)
#define PATIENT_WAIT_NS (150 * KP_NS_PER_MS)
/* What rarely changes is read again for only this many VMs at a time. */
#define VMS_IN_TURN 4

typedef struct {
    uint32_t vm;
    pid_t pid;
    GArray *taps;
} Search;

/* All that needs the RTNL lock. */
typedef struct {
    GArray *searches;
    GArray *devices; /* KpTcDevice */
    GArray *owners;  /* The index of each device's VM. */
    bool has_tc;
} LockedRead;

struct KpInterfaces {
    const KpVms *vms;
    uint64_t generation;
    GHashTable *networks; /* KpVmNetwork by the VM's index */
    KpBackgroundRead *read;
    bool has_tc; /* It has answered once, so the growth of its counters is known from then on. */
    bool has_sent;
    size_t turn;
    size_t link_turn; /* It goes on while a locked read hangs. */
    uint64_t start_ns;
};

static KpVmNetwork *network_of(const KpInterfaces *interfaces, uint32_t vm)
{
    return g_hash_table_lookup(interfaces->networks, GUINT_TO_POINTER(vm));
}

static void search_clear(void *search)
{
    g_clear_pointer(&((Search *)search)->taps, g_array_unref);
}

static void locked_read_free(void *data)
{
    LockedRead *read = data;

    g_array_unref(read->searches);
    g_array_unref(read->devices);
    g_array_unref(read->owners);
    g_free(read);
}

static void read_with_lock(void *data)
{
    LockedRead *read = data;

    read->has_tc = read->devices->len && kp_tc_read(read->devices);
    KP_EACH (Search, search, read->searches)
        search->taps = kp_taps_find(search->pid);
}

static void plan_vm(LockedRead *read, const KpVmNetwork *network, bool is_its_turn)
{
    if (network->needs_search && (is_its_turn || !network->is_searched))
        KP_APPEND(read->searches, (Search){network->index, network->pid});
    KP_EACH_POINTER (const KpInterface, interface, network->interfaces) {
        KpTcDevice device = interface->tc;

        device.is_due |= is_its_turn;
        if (*device.name && !network->own_namespace) {
            g_array_append_val(read->devices, device);
            g_array_append_val(read->owners, network->index);
        }
    }
}

/* Returns whether there is a device for tc to tell of. */
static bool start_locked_read(KpInterfaces *interfaces)
{
    const GPtrArray *vms = kp_vms_list(interfaces->vms);
    LockedRead *read = KP_NEW((LockedRead){kp_array_new(sizeof(Search), search_clear),
                                           g_array_new(FALSE, FALSE, sizeof(KpTcDevice)),
                                           g_array_new(FALSE, FALSE, sizeof(uint32_t))});

    for (size_t i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[(interfaces->turn + i) % vms->len];

        plan_vm(read, network_of(interfaces, vm->record.vm), i < VMS_IN_TURN);
    }
    interfaces->turn += VMS_IN_TURN;

    bool has_devices = read->devices->len > 0;
    if (has_devices || read->searches->len)
        interfaces->read = kp_background_read_start(read_with_lock, read, locked_read_free);
    else
        locked_read_free(read);
    return has_devices;
}

/* Returns whether tc has answered. */
static bool take_locked_read(KpInterfaces *interfaces, uint64_t wait_ns)
{
    LockedRead *read = kp_background_read_take(&interfaces->read, wait_ns);
    KpVmNetwork *network;

    if (!read)
        return false;
    KP_EACH (Search, search, read->searches)
        if ((network = network_of(interfaces, search->vm)))
            kp_vm_network_take_taps(network, g_steal_pointer(&search->taps));
    for (guint i = 0; read->has_tc && i < read->devices->len; i++)
        if ((network = network_of(interfaces, g_array_index(read->owners, uint32_t, i))))
            kp_vm_network_take_tc(network, &g_array_index(read->devices, KpTcDevice, i));

    bool has_tc = read->has_tc;
    interfaces->has_tc |= has_tc;
    locked_read_free(read);
    return has_tc;
}

static void follow(KpInterfaces *interfaces)
{
    if (interfaces->generation != kp_vms_generation(interfaces->vms))
        kp_vms_fill_table(interfaces->vms, interfaces->networks, NULL, kp_vm_network_new, NULL);
    interfaces->generation = kp_vms_generation(interfaces->vms);
    KP_EACH_POINTER (const KpVm, vm, kp_vms_list(interfaces->vms))
        kp_vm_network_follow(network_of(interfaces, vm->record.vm), vm);
}

/* Returns whether tc has told of this interval or, as on a busy host, of the one before it. */
static bool read_tc(KpInterfaces *interfaces, uint64_t wait_ns)
{
    bool may_lag = interfaces->has_tc && interfaces->has_sent;
    bool has_earlier = take_locked_read(interfaces, 0) && may_lag;

    follow(interfaces);
    if (interfaces->read)
        return false;

    bool has_start = interfaces->has_tc;
    bool has_devices = start_locked_read(interfaces);
    bool has_answered = take_locked_read(interfaces, wait_ns);
    follow(interfaces);
    return !has_devices || has_earlier || (has_start && has_answered);
}

/* A VM that is cut off does not wait for its turn, since it may only have been starting. */
static void check_links(KpInterfaces *interfaces)
{
    const GPtrArray *vms = kp_vms_list(interfaces->vms);

    for (size_t i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[(interfaces->link_turn + i) % vms->len];
        KpVmNetwork *network = network_of(interfaces, vm->record.vm);

        if (i < VMS_IN_TURN || network->link_problem)
            kp_vm_network_check_links(network, vm);
    }
    interfaces->link_turn += VMS_IN_TURN;
}

static void read_counts(const KpInterfaces *interfaces)
{
    g_autoptr(GHashTable) namespaces =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);

    KP_EACH_VALUE (KpVmNetwork, network, interfaces->networks) {
        void *key = GSIZE_TO_POINTER(network->own_namespace);

        if (!network->interfaces->len)
            continue;
        if (!g_hash_table_contains(namespaces, key))
            g_hash_table_insert(namespaces, key,
                                kp_device_counts_read(key ? network->pid : getpid()));
        kp_vm_network_take_counts(network, g_hash_table_lookup(namespaces, key));
    }
}

static void send_record(const KpInterfaces *interfaces, KpInterfacesRecord record,
                        bool all_settings, KpSink *sink)
{
    g_autoptr(GPtrArray) settings = g_ptr_array_new_with_free_func(kp_message_free);

    KP_EACH_VALUE (const KpVmNetwork, network, interfaces->networks)
        if (all_settings || network->is_unsent)
            g_ptr_array_add(settings, kp_vm_network_settings(network));
    record.n_settings = settings->len;
    record.settings = (KpVmInterfaces **)settings->pdata;
    KP_SINK_SEND(sink, INTERFACES, interfaces, &record);
}

void kp_interfaces_read(KpInterfaces *interfaces, KpSink *sink, bool is_patient)
{
    g_autoptr(GPtrArray) loads = g_ptr_array_new();
    KpInterfacesRecord record = KP_INTERFACES_RECORD__INIT;

    record.tc_is_late = !read_tc(interfaces, is_patient ? PATIENT_WAIT_NS : WAIT_NS);
    record.start_ns = interfaces->start_ns;
    record.end_ns = interfaces->start_ns = kp_now_ns();
    read_counts(interfaces);
    check_links(interfaces);
    KP_EACH_VALUE (KpVmNetwork, network, interfaces->networks)
        kp_vm_network_list_loads(network, loads);
    record.n_loads = loads->len;
    record.loads = (KpInterfaceLoad **)loads->pdata;
    interfaces->has_sent |= sink != NULL;
    if (sink)
        send_record(interfaces, record, false, sink);
    KP_EACH_VALUE (KpVmNetwork, network, interfaces->networks) {
        kp_vm_network_clear_loads(network);
        network->is_unsent &= !sink;
    }
}

void kp_interfaces_describe(const KpInterfaces *interfaces, KpSink *sink)
{
    KpInterfacesRecord record = KP_INTERFACES_RECORD__INIT;

    record.start_ns = record.end_ns = interfaces->start_ns;
    send_record(interfaces, record, true, sink);
}

KpInterfaces *kp_interfaces_new(const KpVms *vms)
{
    KpInterfaces *interfaces = KP_NEW((KpInterfaces){
        .vms = vms, .networks = g_hash_table_new_full(NULL, NULL, NULL, kp_vm_network_free)});

    /* The first read needs the taps' names. */
    read_tc(interfaces, PATIENT_WAIT_NS);
    return interfaces;
}

void kp_interfaces_free(KpInterfaces *interfaces)
{
    g_clear_pointer(&interfaces->read, kp_background_read_abandon);
    g_hash_table_unref(interfaces->networks);
    g_free(interfaces);
}
