/* kvm/events/event-resolve.h: what one written event means on one host. */
#pragma once

#include "kvm/events/event-syntax.h"
#include "kvm/events/event.h"

typedef struct {
    const char *sysroot;
    GPtrArray *pmus;    /* KpPmu */
    unsigned n_written; /* The next KpEvent.written. */
} KpEventHost;

/* Appends a KpEvent for each PMU or tracepoint that it stands for, with no modifiers or leader. */
bool kp_event_resolve(KpEventHost *host, const KpWrittenEvent *written, GArray *events,
                      GError **error);
