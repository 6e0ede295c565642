/* kvm/events/probe.h: the events of a sampling plan on one thread or one CPU, and their ring. */
#pragma once

#include "kvm/events/sampling-plan.h"

/* What all probes of a sampler share. */
typedef struct {
    const KpSamplingPlan *plan;
    GArray *hooks;     /* KpSampleHooks */
    int epoll_fd;      /* Reports the `owner` of each probe whose ring is half full. */
    size_t ring_bytes; /* It shrinks if the kernel refuses rings of this size. */
    KpLossRecord loss; /* Reading a probe adds to it. */
    bool hides_loss;   /* Some ring has been full, on a kernel that does not count what it lost. */
    /* For how long the events of the probes that were freed were on, and had a counter. */
    uint64_t enabled_ns;
    uint64_t running_ns;
} KpProbeContext;

typedef struct KpProbe KpProbe;

/* Opens the events on `thread`, or on `cpu` if that is NULL. They are not yet enabled. */
KpProbe *kp_probe_open(KpProbeContext *context, const KpThread *thread, int cpu, void *owner,
                       GError **error);
void kp_probe_switch(const KpProbe *probe, bool on);
/* Divides the planned periods by `factor`. */
void kp_probe_set_rate(const KpProbe *probe, unsigned factor);
bool kp_probe_is_filling(const KpProbe *probe);

/* `event` is an index into the plan's events. */
typedef void (*KpProbeFunc)(void *data, unsigned event, const struct perf_event_header *sample);
void kp_probe_read(KpProbe *probe, KpProbeFunc each, void *data);

void kp_probe_free(KpProbe *probe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpProbe, kp_probe_free)
