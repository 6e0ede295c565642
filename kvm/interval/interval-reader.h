/* kvm/interval/interval-reader.h: where each VM's time goes, measured interval by interval. */
#pragma once

#include "kvm/vms/vms.h"

typedef struct KpIntervalReader KpIntervalReader;

typedef enum {
    KP_INTERVAL_WITH_BLAME = 1 << 0, /* Who held the CPU during each wait. Needs BPF. */
    KP_INTERVAL_WITH_EVIDENCE =
        1 << 1,                      /* What a verdict weighs: pressure, placement and the like. */
    KP_INTERVAL_ONLY_CHECK = 1 << 2, /* It reads no VM, and only tells whether there is blame. */
} KpIntervalFlags;

/* Starts the first interval. What this host cannot give is marked unknown in each interval. */
KpIntervalReader *kp_interval_reader_new(const KpVms *vms, KpIntervalFlags flags);
/* Ends the interval, sends it as a KpInterval and starts the next. Call it after a refresh. */
void kp_interval_reader_read(KpIntervalReader *intervals, KpSink *sink);
/* Sends the settings that earlier intervals carried, for a sink that joins late. */
void kp_interval_reader_describe(const KpIntervalReader *intervals, KpSink *sink);
/* Why there is no blame, and the fix; an empty text if there is blame. */
const char *kp_interval_reader_no_blame(const KpIntervalReader *intervals);
void kp_interval_reader_free(KpIntervalReader *intervals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpIntervalReader, kp_interval_reader_free)
