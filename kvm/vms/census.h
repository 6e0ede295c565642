/* kvm/vms/census.h: all VMM processes of this host, from /proc and libvirt. Private, like vmm.h. */
#pragma once

#include "kvm/vms/libvirt.h"
#include "kvm/vms/status-files.h"
#include "kvm/vms/vmm.h"

typedef struct {
    GPtrArray *vmms; /* KpVmm, in the order in which they were found. */
    bool changed;    /* One is new, gone, or described anew. Its user resets this. */
    KpDriver driver;
    KpLibvirt *libvirt; /* NULL where the status files can be read. */

    KpStatusFiles *status_files;
    GHashTable *by_pid;
    GPtrArray *domains;   /* libvirt's latest answer, or NULL. */
    GHashTable *suspects; /* Processes that may yet start a VM, and until which second. */
    GHashTable *strays;   /* Kernel threads whose VMM is not known yet, likewise. */
    pid_t last_pid;
    uint64_t next_sweep_ns;
} KpCensus;

/* Takes the driver and finds what runs now. Waits briefly for libvirt, where it needs it. */
KpCensus *kp_census_new(KpDriver *driver);
/* Returns the KpVmm that have ended, which the array owns. Never waits. */
GPtrArray *kp_census_update(KpCensus *census);
/* Finds the VMM that has this thread. A QEMU that only emulates is added for the asking. */
KpVmm *kp_census_require(KpCensus *census, pid_t tid, GError **error);
void kp_census_free(KpCensus *census);
