/* kvm/event.h: perf's event strings, read into what the kernel takes. */
#pragma once

#include <glib.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *name; /* The same for all that one written event became on a hybrid host. */
    char *pmu;  /* NULL on a host with no core PMU. */
    struct perf_event_attr attr;
    unsigned leader;  /* Index of its group's leader in the list. */
    unsigned written; /* Which written event it comes from, counted from 0. */
    bool on_core_pmu; /* It can count the guest apart from the host. */
    bool both_sides;  /* Written with G and H: it stays one event. */
} KpEvent;

typedef struct {
    const char *sysroot; /* NULL for this host. */
    bool exclude_callchain_kernel;
    bool exclude_callchain_user;
} KpEventContext;

/* An array of KpEvent that owns their strings. A wrong string is a KP_ERROR_USAGE. */
GArray *kp_events_parse(const char *text, const KpEventContext *context, GError **error);
/* Whether an open guest counter would stop VMs from starting. */
bool kp_host_has_mediated_pmu(void);
