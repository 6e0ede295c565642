/* kvm/observer/observed.h: what the observer keeps of each VM and thread between intervals. */
#pragma once

#include "kvm/exits/statistics.h"
#include "kvm/observer/blame.h"
#include "kvm/observer/host-tasks.h"
#include "kvm/observer/quotas.h"
#include "kvm/observer/thread-clock.h"
#include "kvm/observer/vm-load.h"
#include "kvm/vms/vms.h"

typedef struct {
    uint32_t index;
    pid_t pid;
    const KpVm *known;  /* Valid during a read. */
    GPtrArray *threads; /* KpObservedThread, as in `known`. */
    bool is_listed;
    KpVmReader *reader;      /* NULL without evidence. */
    uint64_t polled_ns;      /* KVM's count of halt polling; KP_UNKNOWN until it has been read. */
    uint64_t unpolled_ticks; /* Its vCPUs' system time since then. */
    bool has_cpu_clock;
    clockid_t cpu_clock;
    uint64_t unlisted_run_ns; /* The process's CPU time, less that of `threads`. */
    bool split_locks;
    bool waits; /* A thread waited in the last interval, so its settings matter. */

    KpVmSettings *settings;
    uint64_t settings_ns; /* When they were read; 0 if they are due. */
    bool settings_unsent;
} KpObservedVm;

typedef struct {
    uint32_t index;
    pid_t tgid;
    pid_t tid;
    KpObservedVm *vm;
    bool is_listed;
    bool is_timed; /* It has a `time` in this interval. */
    KpThreadClock clock;
    GPtrArray *quotas; /* KpQuota */
    KpThreadFacts facts;
    KpThreadTime time;

    KpBlamer *blamer; /* NULL unless it is watched. */
    struct kp_watched sums;
    uint32_t waits[KP_BLAME_BUCKETS];
} KpObservedThread;

KpObservedVm *kp_observed_vm_new(const KpVm *known);
void kp_observed_vm_free(void *vm);
KpObservedThread *kp_observed_thread_new(const KpThread *known, KpObservedVm *vm);
void kp_observed_thread_free(void *thread);

/* The steps of an interval. The second needs BPF, and the last follows kp_quotas_read(). */
void kp_observed_vm_read_threads(KpObservedVm *vm, KpBlamer *blamer, bool some_cpu_is_full);
void kp_observed_thread_take_sums(KpObservedThread *thread, const struct kp_watched *sums);
void kp_observed_vm_read_polling(KpObservedVm *vm, KpStatistics *statistics);
void kp_observed_thread_split(KpObservedThread *thread, const KpVmReading *reading);
