/* kvm/vms/vmm-scan.h: finds the host's VMM processes, from /proc and libvirt. Private to
 * kvm/vms. */
#pragma once

#include "kvm/vms/libvirt.h"
#include "kvm/vms/status-files.h"
#include "kvm/vms/vmm.h"

typedef struct {
    GPtrArray *vmms; /* KpVmm, in the order in which they were found. */
    bool changed;    /* A VMM started, ended or changed. The caller resets this. */
    KpDriver driver;
    KpLibvirt *libvirt; /* NULL where the status files can be read. */

    KpStatusFiles *status_files;
    GHashTable *by_pid;
    GPtrArray *domains;          /* libvirt's latest answer, or NULL. */
    GHashTable *candidates;      /* Pids that may yet start a VM, each with a deadline. */
    GHashTable *unowned_helpers; /* The same for kernel threads whose VMM is not known. */
    /* By process group, the VMM that last started a thread. It is only a guess. */
    pid_t last_starters[4096];
    pid_t last_pid;
    uint64_t next_full_scan_ns;
} KpVmmScan;

/* Takes over the driver, and finds the running VMMs. It may wait briefly for libvirt. */
KpVmmScan *kp_vmm_scan_new(KpDriver *driver);
/* Returns the KpVmm that have ended, which the array owns. Never waits. */
GPtrArray *kp_vmm_scan_update(KpVmmScan *scan);
/* Finds the VMM that has this thread. A QEMU without KVM, which scans skip, is added. */
KpVmm *kp_vmm_scan_require(KpVmmScan *scan, pid_t tid, GError **error);
void kp_vmm_scan_free(KpVmmScan *scan);
