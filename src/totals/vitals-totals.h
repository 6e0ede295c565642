/* src/totals/vitals-totals.h: what is kept of one guest's readings of its own counters. */
#pragma once

#include "base/record.h"
#include "base/units.h"

#define KP_MAX_LOG_LINES 1000
#define KP_MAX_GUEST_PROCESSES 65536
/* A guest chooses its disks' names, and each name becomes several series of metrics. */
#define KP_MAX_GUEST_DISK_NAMES 32

/* The columns of /proc/stat. */
typedef enum {
    KP_CPU_USER,
    KP_CPU_NICE,
    KP_CPU_SYSTEM,
    KP_CPU_IDLE,
    KP_CPU_IOWAIT,
    KP_CPU_IRQ,
    KP_CPU_SOFTIRQ,
    KP_CPU_STEAL,
    KP_N_CPU_MODES,
} KpCpuMode;

/* In each of the following types, `sum` holds what a reset clears. */
typedef struct {
    uint32_t cpu;
    uint64_t highest_ns[KP_N_CPU_MODES]; /* Idle and iowait can go back, and sums must not. */
    /* Since its scheduler's clock last moved, while it was not idle: all the time, and the part of
     * that time in which the host let the VM run and this CPU's vCPU did. */
    uint64_t still_ns;
    uint64_t locked_ns;
    struct {
        uint64_t time_ns[KP_N_CPU_MODES]; /* KP_UNKNOWN for a mode that a reading lacked. */
        double queue_ns; /* The tasks that stayed runnable, times how long. NAN if unknown. */
    } sum;
} KpGuestCpuTotals;

typedef struct {
    KpGuestProcess *record; /* The latest. */
    bool has_ended;
    struct {
        uint64_t cpu_ns;
        uint64_t major_faults;
    } sum;
} KpProcessTotals;

typedef struct {
    char *problem; /* The cause and the fix, if the latest record had no figures; else NULL. */
    /* The ends of the time that is summed, which is within one boot. Both are NULL or neither is,
     * and they hold no tasks and no log. */
    KpVitalsRecord *first;
    KpVitalsRecord *last;
    bool has_new_process; /* Since `last`. Each process of a VM numbers its boots anew. */
    GArray *cpus;         /* KpGuestCpuTotals, in the order of `last`. */
    /* Of all CPUs since the guest booted. These only grow, even if a CPU goes offline. */
    uint64_t cpu_ns[KP_N_CPU_MODES];
    GPtrArray *disk_names; /* The first that were seen, each once. */

    KpGuestTasks *tasks;   /* The latest, without its processes. NULL unless they are read. */
    GHashTable *processes; /* KpProcessTotals by pid */
    char *log_problem;     /* NULL unless the log is read, and empty if that succeeds. */
    GQueue log;            /* KpGuestLogLine, oldest first. A reset clears it. */
    struct {
        bool has_reading;
        uint64_t tasks_ns;    /* The time over which processes are summed. */
        uint64_t panicked_ns; /* This and the next include earlier boots. */
        uint32_t reboots;
    } sum;
} KpVitalsTotals;

void kp_vitals_totals_reset(KpVitalsTotals *vitals);
void kp_vitals_totals_free(KpVitalsTotals *vitals);

/* "user", "iowait" and so on. */
const char *kp_cpu_mode_name(KpCpuMode mode);

/* Guests have many RAM disks and loop devices that never get a request. */
static inline bool kp_guest_disk_is_used(const KpGuestDisk *disk)
{
    return disk->reads || disk->writes || disk->in_flight;
}

/* How far a guest's counter has grown: KP_UNKNOWN if either value is, and 0 if it went back. */
static inline uint64_t kp_guest_growth(uint64_t before, uint64_t after)
{
    return before == KP_UNKNOWN || after == KP_UNKNOWN ? KP_UNKNOWN : after - MIN(before, after);
}
