/* kvm/observer/observer.h: where each VM's time goes, measured interval by interval. */
#pragma once

#include "kvm/vms/vms.h"

typedef struct KpObserver KpObserver;

typedef enum {
    KP_OBSERVE_BLAME = 1 << 0,    /* Who held the CPU during each wait. Needs BPF. */
    KP_OBSERVE_EVIDENCE = 1 << 1, /* What a verdict weighs: pressure, placement and the like. */
} KpObserveFlags;

/* Starts the first interval. What this host cannot give is marked unknown in each interval. */
KpObserver *kp_observer_new(const KpVms *vms, KpObserveFlags flags);
/* Ends the interval, sends it as a KpInterval and starts the next. Call it after a refresh. */
void kp_observer_read(KpObserver *observer, KpSink *sink);
/* Sends the settings that earlier intervals carried, for a sink that joins late. */
void kp_observer_describe(const KpObserver *observer, KpSink *sink);
void kp_observer_free(KpObserver *observer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpObserver, kp_observer_free)
