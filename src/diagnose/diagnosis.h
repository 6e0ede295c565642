/* src/diagnose/diagnosis.h: the totals of each VM, judged. */
#pragma once

#include "base/platform.h"
#include "base/units.h"
#include "src/totals/vitals.h"

/* Something that held a CPU or filled a disk. Names are raw: escape them. */
typedef struct {
    const char *name;                 /* A VM's, or a host task's. */
    const char *label;                /* The same, as people know it. */
    const KpVmRecord *vm;             /* NULL for a host task. It may be the victim itself. */
    const KpThreadRecord *own_thread; /* In a thread's list, which thread of its own VM. */
    const KpHostTask *task;           /* NULL for a VM. Equal names in one cgroup are one task. */
    uint64_t ns;  /* KP_UNKNOWN for the user of a disk, whose share is of that disk's load. */
    double share; /* Of the waiting time, unless its list says otherwise. */
} KpHolder;

/* Who holders are to the VM that waits for them. These are bits, and may be combined. */
typedef enum {
    KP_NOBODY = 0,
    KP_OTHER_VMS = 1,
    KP_HOST_TASKS = 2,
    KP_OWN_THREADS = 4,
    KP_KVMPROF = 8, /* It is a host task too, but it is never blamed for the cost of looking. */
    KP_ANYBODY = 15,
} KpHolderKind;

typedef struct {
    const KpThreadRecord *record;
    const KpPlacement *placement; /* NULL if unknown. */
    uint32_t cpu;                 /* Where it was last seen. */
    KpBudget budget;
    GArray *waited_for; /* KpHolder, largest first. */
    const KpThreadTotals *totals;
} KpThreadDiagnosis;

/* A next step. Its texts are printable, and its commands are quoted for a shell. */
typedef struct {
    const char *text;
    const char *command; /* NULL if there is none to give. The same goes for `undo`. */
    const char *undo;
    const char *fill_in; /* A word of the commands that the admin must replace, or NULL. */
} KpAdvice;

/* A resource that could hold the VM up unseen. */
typedef struct {
    const char *resource;
    const char *reason;
} KpUnchecked;

/* A cause that holds beside the one that gave the verdict. */
typedef struct {
    const char *verdict;
    const char *name;
    const char *side;
    double loss;
    const char *sentence;
} KpOtherCause;

typedef struct KpDiagnosis KpDiagnosis;
typedef struct KpHostDiagnosis KpHostDiagnosis;

/* What one cause finds in one VM. */
typedef struct {
    double rank; /* The highest becomes the verdict. It is usually the loss, and 0 if not found. */
    double loss; /* This and the next two are as in KpDiagnosis. */
    const KpThreadDiagnosis *thread;
    const KpHolder *culprit;
    const char *name; /* This and the next replace those of the cause, unless they are NULL. */
    const char *side;
    bool delays_no_thread; /* The loss is the guest's own work, a disk's wait or a pause. */
} KpFinding;

/* One reason for a VM to be slow, or to be well. Each is a file in causes/. */
typedef struct KpCause {
    const char *verdict; /* Several causes may share one. NULL if none can be given. */
    const char *name;    /* A stable word for scripts, or NULL. */
    const char *side;    /* "neighbour", "host", "settings", "guest", or NULL if it is unknown. */
    enum {
        KP_HELD_UP,
        KP_STOPPED,
        KP_BUSY,
        KP_IDLE,
        KP_UNJUDGED
    } condition;
    /* The VM holds the best finding of the causes that come earlier in the table. */
    KpFinding (*detect)(const KpDiagnosis *vm);
    /* For the cause that won: adds evidence and advice, and returns the sentence. */
    const char *(*explain)(KpDiagnosis *vm);
    /* For a cause that lost: adds what evidence there is of it. May be NULL. */
    void (*mention)(KpDiagnosis *vm);
    /* The causes that see the same lost time, and so are not listed beside this one. */
    const struct KpCause *symptoms[6];
} KpCause;

struct KpDiagnosis {
    const KpHostDiagnosis *host;
    const char *name; /* As people know it, and printable. */
    const KpPlatform *platform;
    const KpVmRecord *record;
    const KpVmSettings *settings; /* NULL if unknown. */
    uint64_t duration_ns;         /* For how long it was observed. */

    /* Of its vCPUs together. */
    KpBudget budget;
    KpWaits waits;
    GArray *waited_for; /* KpHolder, largest first. Empty where there is no blame. */

    GArray *threads; /* KpThreadDiagnosis: vCPUs by number, then the others that ran or waited. */
    uint32_t n_vcpus;
    uint64_t run_ns;  /* Of all its threads. */
    GPtrArray *exits; /* KpReasonTotal, costliest first. Empty unless the stream has exits. */

    /* KP_UNKNOWN where the host could not tell. */
    uint64_t n_exits;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t received_bytes;
    uint64_t sent_bytes;
    uint64_t io_stall_ns;
    uint64_t memory_stall_ns;
    /* Of the guest's own code. NAN where they were not counted. */
    double instructions_per_cycle;
    double misses_per_1000_instructions;
    KpVitals *vitals;  /* What its guest counts itself; NULL if that was not read. */
    GArray *functions; /* KpRow, which a caller that has samples may add; else NULL. */

    GArray *unchecked; /* KpUnchecked */
    /* Which part of a recording has a verdict that its whole time has not; or NULL. */
    const char *held_up_in_part;
    const KpCause *cause;
    const char *cause_name; /* This and the next are as in KpCause. */
    const char *side;
    double loss; /* The share of time that the verdict's cause cost; 0 if it is unhindered. */
    const KpThreadDiagnosis *worst; /* The thread that the verdict is about, or NULL. */
    const KpHolder *culprit;        /* NULL unless the verdict names one. */

    /* Printable. NULL until kp_diagnosis_explain(). */
    const char *sentence;
    GPtrArray *evidence; /* Sentences. */
    GArray *advice;      /* KpAdvice */
    GArray *others;      /* KpOtherCause, highest rank first. */

    const struct KpVerdict *steady; /* Read it with kp_verdict_of(). */
    const KpVmTotals *totals;
};

typedef struct {
    uint32_t cpu;
    uint32_t core; /* The lowest CPU of its core. */
    uint32_t node;
    bool isolated; /* Set aside, as by isolcpus. */
    double busy;   /* Shares of the time. It includes the next two. */
    double interrupts;
    double steal;
    GArray *users; /* KpHolder, from kp_cpu_users(). */
} KpCpuDiagnosis;

/* It points into its totals, and lasts until those take another record or are reset. */
struct KpHostDiagnosis {
    const KpRunRecord *run;
    uint64_t start_ns;
    uint64_t duration_ns; /* 0 if the stream had no interval in the range. */
    const char *no_blame; /* A line with the cause and one with the fix; NULL if there is blame. */
    GPtrArray *vms;       /* KpDiagnosis of every VM observed, selected or not, worst first. */
    GArray *cpus;         /* KpCpuDiagnosis, by number. */
    GPtrArray *phrases;   /* It owns the texts of all its VMs, and their disks' culprits. */
    const KpTotals *totals;
};

/* Finishes the totals and judges them. It fails only for a wrong time range. */
KpHostDiagnosis *kp_diagnose(KpTotals *totals, GError **error);

/* A table of KpCharge, which may be NULL, as KpHolder with shares of `whole_ns`, largest first. */
GArray *kp_charges_list(GHashTable *charges, uint64_t whole_ns);
/* NULL if that VM was not observed. */
KpDiagnosis *kp_host_diagnosis_find(const KpHostDiagnosis *host, uint32_t vm);
/* KpHolder: those that a verdict names, by the CPU time that they took from other selected VMs. */
GArray *kp_host_culprits(const KpHostDiagnosis *host);
/* The same for all that held a CPU, culprits or not. Shares are of all the time so taken. */
GArray *kp_host_holders(const KpHostDiagnosis *host);
/* The time that one of those took from this VM's threads. */
uint64_t kp_taken_from(const KpDiagnosis *vm, const KpHolder *holder);
/* The part of a thread's waiting in which holders of these kinds had its CPU. */
uint64_t kp_held_ns(const KpDiagnosis *vm, const KpThreadDiagnosis *thread, KpHolderKind kinds);
bool kp_is_kvmprof(const KpHostTask *task);
KpHolderKind kp_holder_kind(const KpDiagnosis *vm, const KpHolder *holder);
/* Whether both are the same VM or the same host task. `a` may be NULL. */
bool kp_same_holder(const KpHolder *a, const KpHolder *b);
/*
 * KpHolder: the VMs that were seen on one CPU, with shares of its time, largest first. A share is
 * only what the VM's threads ran while pinned to that CPU alone, and 0 where none is known.
 */
GArray *kp_cpu_users(GHashTable *charges, uint64_t observed_ns);

/* Finds the cause of a VM whose figures, and those of all other VMs, are filled in. */
void kp_judge(KpDiagnosis *vm);
/* Fills in the sentence, evidence and advice. That costs more than judging, so it is on demand. */
void kp_diagnosis_explain(KpDiagnosis *vm);
void kp_host_diagnosis_free(KpHostDiagnosis *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpHostDiagnosis, kp_host_diagnosis_free)

/* No cause was found, though one may hide in what was not checked. */
static inline bool kp_is_unhindered(const KpDiagnosis *vm)
{
    return vm->cause->condition == KP_BUSY || vm->cause->condition == KP_IDLE;
}

static inline bool kp_is_healthy(const KpDiagnosis *vm)
{
    return kp_is_unhindered(vm) && !vm->unchecked->len && !vm->held_up_in_part;
}

/* `ns` as a share of the time for which the VM was observed. An unknown time gives 0. */
static inline double kp_time_share(const KpDiagnosis *vm, uint64_t ns)
{
    return ns == KP_UNKNOWN ? 0 : MIN(kp_share(ns, vm->duration_ns), 1);
}
