/* kvm/net/vm-network.h: what is kept of one VM's interfaces between reads. Private to kvm/net. */
#pragma once

#include "kvm/net/tc.h"
#include "kvm/vms/vms.h"

typedef struct {
    KpInterfaceSettings *described; /* Its `is_counted` says whether `counts` is known. */
    KpDeviceCounts counts;
    KpTcDevice tc;
    bool has_tc;
    /* Since the last record. They are by KpWay, and `load` points to them. */
    KpFlowLoad flows[KP_N_WAYS];
    KpInterfaceLoad load;
} KpInterface;

typedef struct {
    uint32_t index;
    pid_t pid;
    ino_t own_namespace;   /* 0 if it shares our network namespace. */
    uint32_t xml_version;  /* That of `interfaces`; 0 if they must be listed again. */
    GPtrArray *interfaces; /* KpInterface */
    const char *problem;
    char *link_problem; /* Of the first interface that is cut off, or NULL. */
    bool is_unsent;

    /* Where libvirt does not name its taps, they are searched for among its open files. */
    bool needs_search;
    bool is_searched;
    GArray *taps; /* KpTap; NULL if the search failed. */
} KpVmNetwork;

/* It fits kp_vms_fill_table(). */
void *kp_vm_network_new(const KpVm *vm, void *unused);
/* Lists its interfaces again if they may have changed. */
void kp_vm_network_follow(KpVmNetwork *network, const KpVm *vm);
/* Looks whether its taps are up and in their bridges. */
void kp_vm_network_check_links(KpVmNetwork *network, const KpVm *vm);
/* Takes over the result of kp_taps_find(). */
void kp_vm_network_take_taps(KpVmNetwork *network, GArray *taps);
void kp_vm_network_take_tc(KpVmNetwork *network, const KpTcDevice *device);
/* `devices` are those of its namespace, from kp_device_counts_read(). */
void kp_vm_network_take_counts(KpVmNetwork *network, GHashTable *devices);
/* Adds a KpInterfaceLoad for each interface that has one. They last until the next clearing. */
void kp_vm_network_list_loads(KpVmNetwork *network, GPtrArray *loads);
void kp_vm_network_clear_loads(KpVmNetwork *network);
/* To be freed with kp_message_free(). */
KpVmInterfaces *kp_vm_network_settings(const KpVmNetwork *network);
void kp_vm_network_free(void *network);
