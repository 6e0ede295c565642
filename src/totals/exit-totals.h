/* src/totals/exit-totals.h: the sum of one VM's exits. */
#pragma once

#include "base/exit-buckets.h"
#include "base/record.h"

typedef struct {
    const char *reason;
    uint64_t count;
    /* As in KpExitReason; KP_UNKNOWN where exits were not timed. */
    uint64_t handling_ns;
    uint64_t vmm_ns;
    uint64_t halted_ns;
    uint64_t waiting_ns;
    uint64_t buckets[KP_EXIT_BUCKETS];
} KpReasonTotal;

typedef struct {
    KpExitSite site; /* Its count and time are the sums. */
    uint32_t vm;     /* This and the next tell the kernel of a CALLER. */
    uint32_t boot;
} KpSiteTotal;

typedef struct {
    KpSlowExit *exit;
    uint32_t vm;
    uint32_t boot;
} KpLoggedExit;

/* All its strings are interned. Once sorted, each list of sums has the costliest first: by time,
 * else by count. */
typedef struct {
    uint64_t duration_ns; /* Of the intervals in which the VM was measured. */
    uint64_t count;
    GPtrArray *reasons;  /* KpReasonTotal */
    GPtrArray *targets;  /* KpSiteTotal: MSRs, ports and MMIO addresses. */
    GPtrArray *callers;  /* KpSiteTotal */
    GPtrArray *counters; /* KpKvmCounter; a gauge is the last one seen. */
    GArray *slow;        /* KpLoggedExit */

    GHashTable *reasons_by_name;
    GHashTable *counters_by_name;
    GHashTable *sites; /* The set of targets and callers. */
} KpVmExitTotals;

KpVmExitTotals *kp_exit_totals_new(void);
/* Adds all but the slow exits. */
void kp_exit_totals_add(KpVmExitTotals *totals, const KpVmExits *exits,
                        const KpExitsRecord *record);
void kp_exit_totals_sort(KpVmExitTotals *totals);
void kp_exit_totals_free(KpVmExitTotals *totals);

/* Of the handling time of the exits that have ended; KP_UNKNOWN if none has. */
uint64_t kp_reason_mean_ns(const KpReasonTotal *reason);
/* Estimated within a bucket, so off by half at most. */
uint64_t kp_reason_quantile_ns(const KpReasonTotal *reason, double quantile);
/* The device or register behind a large part of these exits, or NULL. */
const char *kp_reason_device(const KpVmExitTotals *totals, const KpReasonTotal *reason);
/* Orders a GPtrArray of KpReasonTotal as the lists above. */
int kp_reasons_by_cost(const void *a, const void *b);
