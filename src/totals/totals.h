/* src/totals/totals.h: the one place that sums a stream's time, load, exits and counters. */
#pragma once

#include "base/time-range.h"
#include "kvm/events/count.h"
#include "src/totals/budget.h"
#include "src/totals/disk-totals.h"
#include "src/totals/exit-totals.h"
#include "src/totals/histogram.h"
#include "src/totals/interfaces.h"
#include "src/totals/jobs.h"
#include "src/totals/memory-totals.h"
#include "src/totals/vitals-totals.h"

#define KP_MAX_LOGGED_EXITS 200000

typedef struct KpVmTotals KpVmTotals;
typedef struct KpThreadTotals KpThreadTotals;

typedef struct {
    KpHostTask *record; /* The latest. Processes of one name in one cgroup are one task. */
    uint64_t read_bytes;
    uint64_t written_bytes;
} KpTaskTotals;

/* Time charged to a host task, to a VM, or to one thread of a VM. */
typedef struct {
    const KpTaskTotals *task;
    const KpVmTotals *vm;
    const KpThreadTotals *thread;
    uint64_t ns;
} KpCharge;

/* Adds to a table of KpCharge, which is made when it is first needed. */
void kp_charges_add(GHashTable **charges, KpCharge charge);

/* In each of the following types, `sum` holds what a reset clears. */
struct KpThreadTotals {
    KpThreadRecord *record;
    KpVmTotals *vm;
    const KpPlacement *placement; /* NULL if unknown. */
    uint32_t cpu;                 /* Where it was last seen. */
    struct {
        KpBudget budget; /* Read it with kp_thread_budget(). */
        KpWaits waits;
        GHashTable *waited_for; /* KpCharge */
        GHashTable *on_sibling; /* KpCharge: others that ran on its core while it did. */
        uint64_t other_vms_ns;  /* Waiting for those that took too little to be listed. */
        uint64_t other_tasks_ns;
        uint64_t interrupts_ns; /* A part of `blocked`. */
        GHashTable *counts;     /* KpCount by counter; NULL if it has none. */
        /* The intervals that ended with it asleep for a split lock, and their length. */
        uint64_t split_lock_sightings;
        uint64_t split_lock_ns;
    } sum;
    /* A vCPU's last interval, until the evidence that divides it has come. */
    struct {
        KpBudget budget;
        uint64_t interrupts_ns;
        double guest_cycles; /* The guest's share of its cycles; 0 if unknown. */
        bool is_timed;       /* The next two are known. */
        uint64_t handling_ns;
        uint64_t vmm_ns;
    } last;
};

/* One process of a VM, where restarts are joined. */
typedef struct {
    KpTimeRange timed; /* From the first to the last interval that lists it. */
    bool predates_run;
    bool has_ended;
} KpVmmTotals;

struct KpVmTotals {
    KpVmRecord *record;  /* Of its latest process, but with the index of its first. */
    uint32_t process;    /* The index of that latest process. */
    KpVmmTotals *latest; /* That process; NULL unless restarts are joined. */
    /* The index of the VM that was still running when this one started as its twin; or its own. */
    uint32_t original;
    bool is_listed;
    bool has_namesake; /* Only its pid tells it from another in the list. */
    char *name;        /* Its own, or NAME[PID] if it has a namesake. */
    char *label; /* The name that its admin knows, and more if another VM has that name too. */
    KpVmSettings *settings; /* NULL if unknown. */
    KpVmMemory memory;      /* The latest sizes. Each is KP_UNKNOWN until it is known. */
    GPtrArray *threads;     /* KpThreadTotals */
    GArray *thread_indexes; /* uint32_t: a thread that replaced another adds one to its sums. */
    GHashTable *duties;     /* The first of its threads with each duty_of() */
    KpVitalsTotals *vitals; /* NULL unless they were asked for. */
    GPtrArray *last_vcpus;  /* Those that have an interval in `last`. */
    KpVmDiskTotals disks;
    KpVmInterfaceTotals interfaces;
    struct {
        uint64_t duration_ns; /* For how long it was observed. */
        uint64_t end_ns;
        uint64_t paused_ns;
        bool ends_paused;
        char *pause_reason;
        KpVmLoad load;
        KpVmJobTotals jobs;
        uint64_t async_faults;
        KpVmMemoryTotals memory;
        GArray *disks;   /* KpDiskUse; NULL if there is none. */
        double spinning; /* The share of its vCPUs' samples that wait for another CPU, or 0. */
        KpVmExitTotals *exits; /* NULL if they were not measured. */
    } sum;
    /* Its vCPUs' time on a CPU and their exits, in the last interval. */
    struct {
        uint64_t run_ns;
        bool is_counted;
        bool may_reach_vmm;
        uint64_t count;
        uint64_t n_untraced; /* They took a path with no tracepoint, so they have no time. */
        uint64_t halted_ns;
        bool may_halt; /* Its halts were not timed. */
    } last;
};

typedef struct {
    uint64_t observed_ns;
    uint64_t busy_ns;
    uint64_t interrupts_ns;
    uint64_t steal_ns;
    GHashTable *users; /* KpCharge */
    KpSpeedTotals speed;
} KpCpuTotals;

typedef struct {
    const char *time_range; /* For kp_time_range_parse(); NULL for all of the run. */
    bool from_incident;     /* With no range, a capture is summed from when its trouble began. */
    uint64_t slow_exit_ns;  /* Exits that took this long are logged; 0 logs none. */
    /*
     * A process goes on with the sums of the same VM's earlier one, if that has ended. No VM is
     * then forgotten, so it is for a file or a single result.
     */
    bool joins_restarts;
    char **domains; /* Processes that one of these words tells apart are not joined. */
} KpTotalsOptions;

typedef struct {
    KpSink sink; /* It wants the records of neighbours too. */
    KpTotalsOptions options;

    KpTimeRange range;
    GError *range_error;
    bool is_past_range;  /* Later states and settings are not those of the range. */
    bool has_intervals;  /* In the range or not. */
    KpTimeRange last;    /* The last interval. */
    GPtrArray *last_vms; /* KpVmTotals whose vCPUs still have that interval to add. */
    KpTimeRange clock;   /* From the run's start or the last reset to the latest clock record. */
    bool vms_changed;    /* Since the last kp_totals_finish(). */

    KpRunRecord *run;
    KpHostSettings *settings;
    KpHostMemory *memory;     /* NULL if the stream has no records of memory. */
    KpCountsRecord *counters; /* The latest record, with its counters and without its counts. */
    GPtrArray *list;          /* KpVmTotals, in the order of their first records. */
    GHashTable *vms;          /* The same by index. */
    GHashTable *threads;      /* KpThreadTotals by index */
    GHashTable *ended_vms;    /* KpVmTotals that a later process may join, by kp_vm_identity() */
    GHashTable *newest;       /* The index of the last process to start, by UUID */
    GHashTable *processes;    /* KpVmmTotals by index */
    GHashTable *tasks;        /* KpTaskTotals by name and cgroup */
    GHashTable *disks;        /* KpDiskLoad by device */
    GArray *cpus;             /* KpCpuTotals by number */
    GArray *cores;            /* uint32_t by CPU number; empty where each core has one CPU. */
    struct {
        uint64_t start_ns;
        uint64_t duration_ns; /* Of the intervals. */
        uint64_t blamed_ns;   /* Of the intervals that had blame. */
        bool blame_estimated;
        uint64_t lost_blame_ns;
        uint64_t disk_users_ns; /* Of the intervals that listed tasks for their use of disks. */
        uint64_t numa_faults;
        uint64_t swapped_in_pages;
        uint64_t tc_late_ns; /* The time at the end for which tc has not told its drops. */
        bool has_jobs;       /* Jobs were looked for. */
        KpHostMemoryTotals memory;
        uint64_t lost_samples;
        uint64_t throttles;
        KpExitsRecord exits; /* All the records of exits as one, without their VMs. */
        size_t n_logged_exits;
    } sum;
} KpTotals;

/* The options' range and domains must outlast the totals. */
KpTotals *kp_totals_new(KpTotalsOptions options);
/* Call it after the records and before reading the sums. It fails only for a wrong time range. */
bool kp_totals_finish(KpTotals *totals, GError **error);
/* Forgets the sums and the VMs that are gone, and keeps the rest, as between two screens. */
void kp_totals_reset(KpTotals *totals);
void kp_totals_free(KpTotals *totals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpTotals, kp_totals_free)

/* NULL for an index that has had no record. */
static inline KpVmTotals *kp_totals_vm(const KpTotals *totals, uint32_t vm)
{
    return g_hash_table_lookup(totals->vms, GUINT_TO_POINTER(vm));
}

/* The VM's name, or NAME[PID] if only that tells it from another. The totals must be finished. */
static inline const char *kp_totals_name(const KpTotals *totals, const KpVmRecord *record)
{
    const KpVmTotals *vm = kp_totals_vm(totals, record->vm);

    return vm && vm->has_namesake ? vm->name : record->name;
}

static inline KpThreadTotals *kp_totals_thread(const KpTotals *totals, uint32_t thread)
{
    return g_hash_table_lookup(totals->threads, GUINT_TO_POINTER(thread));
}

/* The part of the range that the stream has reached. */
static inline KpTimeRange kp_totals_span(const KpTotals *totals)
{
    return (KpTimeRange){MAX(totals->clock.from_ns, totals->range.from_ns),
                         MIN(totals->clock.to_ns, totals->range.to_ns)};
}

/* Whether more than a scrap of the intervals lacks the VM: it was off, or starting or ending. */
bool kp_vm_was_missed(const KpTotals *totals, const KpVmTotals *vm);
/* Intervals leave out the threads that only slept, unless they are vCPUs. This adds that sleep. */
KpBudget kp_thread_budget(const KpThreadTotals *thread);
/* Adds the thread's count of one of the totals' counters to `sum`. */
void kp_thread_add_count(const KpThreadTotals *thread, size_t counter, KpCount *sum);
/* One side of a generic hardware event, over the VM's threads. KP_UNKNOWN if it was not counted. */
uint64_t kp_vm_event_count(const KpTotals *totals, const KpVmTotals *vm, enum perf_hw_id event,
                           KpSide side);

/* How many times a second. */
static inline double kp_rate(uint64_t count, uint64_t duration_ns)
{
    return duration_ns ? (double)count * 1e9 / (double)duration_ns : 0;
}
