/* kvm/vms/vms.h: the host's VMs and their threads, followed as they come and go. */
#pragma once

#include <sys/types.h>

#include "base/record.h"

/* Which VMs the user asked for. With neither domains nor pids, all of them. */
typedef struct {
    char **domains; /* Names, UUIDs or ids; NULL-terminated, or NULL. */
    const pid_t *pids;
    size_t n_pids;
    const char *connect_uri; /* NULL for the default. If given, "all" is that driver's VMs. */
    bool with_neighbours;    /* Also follow the other VMs, with `selected` false. */
    bool may_be_empty;       /* Having no VM is not an error. */
} KpTarget;

typedef struct {
    KpThreadRecord record;
    pid_t tgid; /* Differs from the VMM's pid for a kernel thread that serves the VM. */
} KpThread;

typedef struct {
    KpVmRecord record;
    GPtrArray *threads;       /* KpThread: vCPUs by number, then the others. */
    uint32_t threads_version; /* It changes whenever that list does. */
    bool uses_kvm;            /* False under an emulator: it has threads, and no guest mode. */
    /* Where libvirt describes the VM, its whole <domain> element; else NULL. */
    char *domain_xml;
    char *block_jobs_xml; /* This and the next are as in KpDescription. */
    char *libvirt_job;
    char *proxmox_config; /* For kp_proxmox_value(); NULL unless Proxmox's file was read. */
    uint32_t xml_version; /* Never 0. It changes whenever those four may have. */
    bool not_sampled;     /* Sampling has been limited to other VMs. */
} KpVm;

/* Whether the VM is sampled, and so whether its memory may be read for names and stacks. */
static inline bool kp_vm_is_sampled(const KpVm *vm)
{
    return vm->record.selected && !vm->not_sampled;
}

typedef struct KpVms KpVms;

/* Fails, with the cause and the fix, if something that was asked for is not running here. */
KpVms *kp_vms_open(const KpTarget *target, GError **error);
/* Sends a record for each VM and thread. */
void kp_vms_describe(const KpVms *vms, KpSink *sink);
/* Sends a record for each change from now on. */
void kp_vms_set_sink(KpVms *vms, KpSink *sink);
/* Limits sampling to the VM with this index, or with KP_NO_VM lifts the limit. */
void kp_vms_sample_only(KpVms *vms, uint32_t vm);
/* Limits sampling to the first VMs of the list, until kp_vms_sample_only() is called. */
void kp_vms_sample_first(KpVms *vms, size_t n_vms);
/* Notices what started, stopped or changed. Cheap, and never waits for libvirt or a VMM. */
void kp_vms_refresh(KpVms *vms);
/* The KpVm that are alive, in index order. They and their threads last until the next refresh. */
const GPtrArray *kp_vms_list(const KpVms *vms);
/* Changes whenever a refresh adds or removes a VM or a thread, and is never 0. A thread whose role
 * or name changes is replaced by a new one, but a renamed vCPU only gets a new record. The index of
 * a thread that ended over 10 s ago can be reused, with a new record, for a thread of the same VM,
 * role and name. */
uint64_t kp_vms_generation(const KpVms *vms);
/* Says what a missing permission hid at the start, with a cause and a fix. NULL if nothing. */
const char *kp_vms_problem(const KpVms *vms);
/* Fails, with the cause and the fix, unless a selected VM runs under KVM. */
bool kp_vms_require_kvm(const KpVms *vms, GError **error);
/*
 * Makes a table, keyed by VM index, hold one value for each VM that is alive and that `wants`
 * accepts; NULL accepts all. `create` makes the missing values, and the table frees the others.
 */
void kp_vms_fill_table(const KpVms *vms, GHashTable *table, bool (*wants)(const KpVm *vm),
                       void *(*create)(const KpVm *vm, void *data), void *data);
void kp_vms_free(KpVms *vms);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpVms, kp_vms_free)
