/* kvm/events/counters.h: perf events counted on the threads of the selected VMs, side by side. */
#pragma once

#include "kvm/events/count.h"
#include "kvm/vms/vms.h"

typedef struct {
    const KpEvent *event;
    const char *core_pmu; /* Set if it is one kind of core's part of the counter before it. */
    const char *problem;  /* Why a side of it cannot be counted, and the fix; or NULL. */
} KpCounter;

typedef enum {
    KP_COUNT_OTHER_THREADS = 1 << 0, /* Also the emulator, I/O and vhost threads. */
} KpCountFlags;

typedef struct KpCounters KpCounters;

/* Takes what kp_events_to_open() gave, and keeps a reference to it. Nothing is opened yet. */
KpCounters *kp_counters_new(GArray *events, KpCountFlags flags);
/* A KpCounter for each written event, in order, each followed by its parts on a hybrid host. */
const GArray *kp_counters_list(const KpCounters *counters);
/*
 * Starts counting on the new threads of kp_vms_list(), and drops those that have gone. An event
 * that the host lacks becomes a counter's problem. After an error, what did open goes on counting,
 * and the next call tries the rest again. Call it right after a read.
 */
bool kp_counters_follow(KpCounters *counters, const GPtrArray *vms, GError **error);

/* `counts` has an element for each of the list. The record has no name. */
typedef void (*KpCountFunc)(void *data, const KpThreadRecord *thread, const KpCount *counts);
/* Gives each thread's counts since the last read. Threads that have ended give their last. */
void kp_counters_read(KpCounters *counters, KpCountFunc func, void *data);
void kp_counters_free(KpCounters *counters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpCounters, kp_counters_free)
