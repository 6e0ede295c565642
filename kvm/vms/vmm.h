/* kvm/vms/vmm.h: one VMM process and its threads, kept up to date. Private to the finding of VMs.
 */
#pragma once

#include "kvm/vms/process.h"
#include "kvm/vms/vms.h"

/* Hands out indexes in order. At KP_MAX_INDEX it starts again with those given back. */
typedef struct {
    uint32_t next;
    GHashTable *used;
} KpIndexes;

uint32_t kp_indexes_take(KpIndexes *indexes);

/* A kernel thread that works for one VMM: vhost before Linux 6.4, and KVM's timer. */
typedef struct {
    pid_t tid;
    char comm[32];
} KpHelper;

typedef struct {
    KpVm vm; /* Filled in only while it is followed. */
    KpVmRecord *published;

    KpTaskIds ids;
    uint64_t start_ticks;
    KpDescription *description; /* libvirt's if there is one, else its own. */
    bool runs_kvm;
    const char *pause_reason; /* Why it stands still, as far as /proc shows; or NULL. */
    GArray *helpers;          /* KpHelper */

    bool stale;         /* Its threads must be listed again. */
    bool is_old;        /* It ran before kvmprof did, so the next listing can trust all names. */
    bool vcpus_missing; /* It has vCPUs whose threads are not known yet. */
    ino_t task_inode;   /* Of /proc/PID/task, as is the next. */
    nlink_t task_links;
    uint64_t parked_ns; /* Its vCPUs' run time, if they all sleep outside KVM; else 0. */
    KpIndexes *indexes; /* Of its threads. */
    GPtrArray *retired; /* Threads that ended, whose indexes it can use again. */
} KpVmm;

/* Takes the description. */
KpVmm *kp_vmm_new(const KpTaskIds *ids, const KpTaskStat *stat, KpDescription *description);
/* Whether libvirt describes it. */
bool kp_vmm_is_domain(const KpVmm *vmm);
/* The user who chose its name: root for libvirt's. */
uid_t kp_vmm_author(const KpVmm *vmm);
/* Its description's record, with what its process adds. The strings are the description's. */
KpVmRecord kp_vmm_record(const KpVmm *vmm);
/* Marks it stale if its threads changed. False once the process has ended. One system call. */
bool kp_vmm_check(KpVmm *vmm);
/* Looks whether it stands still. True if `pause_reason` changed. */
bool kp_vmm_check_pause(KpVmm *vmm);
/* Lists its threads again and sends a record for each new one. True if there was a change. */
bool kp_vmm_scan_threads(KpVmm *vmm, KpIndexes *indexes, KpSink *sink);
void kp_vmm_free(KpVmm *vmm);
