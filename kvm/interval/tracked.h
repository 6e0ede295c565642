/* kvm/interval/tracked.h: what is kept of each VM and thread from one interval to the next. */
#pragma once

#include "kvm/exits/statistics.h"
#include "kvm/host/host-tasks.h"
#include "kvm/interval/vm-load.h"
#include "kvm/sched/blame.h"
#include "kvm/sched/quotas.h"
#include "kvm/sched/thread-times.h"
#include "kvm/vms/vms.h"

typedef struct {
    uint32_t index;
    pid_t pid;
    const KpVm *known;          /* Valid during a read. */
    GPtrArray *threads;         /* KpTrackedThread, as in `known`. */
    GHashTable *threads_by_tid; /* Of all VMs. */
    uint32_t threads_version;
    /* Most threads sleep for hours. Those that rest are left out of this list, and have no times.
     */
    GPtrArray *awake;
    uint64_t resting_run_ns;
    bool is_listed;
    KpVmReader *reader;      /* NULL without evidence. */
    uint64_t polled_ns;      /* KVM's count of halt polling; KP_UNKNOWN until it has been read. */
    uint64_t unpolled_ticks; /* Its vCPUs' system time since then. */
    bool has_cpu_clock;
    clockid_t cpu_clock;
    uint64_t unlisted_run_ns; /* The process's CPU time, less that of `threads`. */
    uint64_t ending_ns; /* How much of that the threads that have just ended may have added. */
    bool waits;         /* A thread waited in the last interval, so its settings matter. */

    KpVmSettings *settings;
    uint64_t settings_ns;      /* When they were read; 0 if they are due. */
    bool has_unplaced_threads; /* One of them needs its placement. */
    bool settings_unsent;

    KpVmMemoryReader *memory_reader; /* NULL without evidence, as is the next. */
    KpVmHardware *hardware;
    uint32_t xml_version; /* Of the XML that the hardware was read from. */
    KpVmMemory memory;
    uint64_t memory_ns; /* When its sizes were read; 0 if they are due. */
    uint64_t memory_sent_ns;
} KpTrackedVm;

typedef struct {
    uint32_t index;
    pid_t tgid;
    pid_t tid;
    KpTrackedVm *vm;
    bool is_listed;
    bool is_timed; /* It has a `time` in this interval. */
    KpThreadTimes clock;
    GPtrArray *quotas;    /* KpQuota */
    char *cpus;           /* Where it may run; NULL until that and its quotas have been read. */
    bool needs_placement; /* Most new workers end without running again, and never need it. */
    KpThreadFacts facts;
    KpThreadTime time;

    KpBlamer *blamer; /* NULL unless it is watched. */
    struct kp_watched sums;
    bool is_sampled; /* The scheduler program saw only some of this interval. */
    uint32_t waits[KP_BLAME_BUCKETS];
} KpTrackedThread;

/* The VM enters its threads in the table and takes them out again, so the table must outlast it. */
KpTrackedVm *kp_tracked_vm_new(const KpVm *known, GHashTable *threads_by_tid);
/* Brings its threads up to date. */
void kp_tracked_vm_follow(KpTrackedVm *vm, const KpVm *known);
/* Has the next read look at each thread again, as it must after their quotas have changed. */
void kp_tracked_vm_wake(KpTrackedVm *vm);
void kp_tracked_vm_free(void *vm);

/* The steps of an interval. The second needs BPF, and the last follows kp_quotas_read(). */
void kp_tracked_vm_read_threads(KpTrackedVm *vm, KpBlamer *blamer, bool some_cpu_is_full);
void kp_tracked_thread_take_sums(KpTrackedThread *thread, const struct kp_watched *sums,
                                 bool are_sampled);
void kp_tracked_vm_read_polling(KpTrackedVm *vm, KpStatistics *statistics);
void kp_tracked_thread_split(KpTrackedThread *thread, const KpVmReading *reading);
