/* src/totals/interfaces.h: the sums of a VM's network interfaces. */
#pragma once

#include "base/record.h"

/* As the guest sees it. */
typedef enum {
    KP_RECEIVED,
    KP_SENT,
    KP_N_DIRECTIONS,
} KpDirection;

typedef struct {
    /* As in KpFlowLoad. They are also what libvirt's domifstat shows. */
    uint64_t bytes;
    uint64_t packets;
    uint64_t errors;
    uint64_t dropped;
    uint64_t tc_dropped;

    uint64_t offered_packets; /* Those that got through, and those that were dropped. */
    uint64_t passed_bytes;    /* Those that got through. It is an estimate behind a policer. */
    uint64_t limit_dropped;   /* The part of `tc_dropped` that a limit explains. */
    uint64_t held_back_ns;    /* The intervals in which its qdisc made packets wait. */
    uint64_t limited_ns;      /* The intervals in which it sat at its limit. */
    uint64_t reached_limit;   /* The latest such limit, in bytes a second. */
} KpFlowTotals;

typedef struct {
    const KpInterfaceSettings *settings; /* Unless its `is_counted` is set, the sums are unknown. */
    KpFlowTotals flows[KP_N_DIRECTIONS];
} KpInterfaceTotals;

/* Zeroed, it stands for a VM whose interfaces were not measured. */
typedef struct {
    KpVmInterfaces *settings;
    GArray *list; /* KpInterfaceTotals, as in the settings. */
    /* The last problem that its settings had within the sums, and for how long they had any. */
    char *problem;
    uint64_t problem_ns;
} KpVmInterfaceTotals;

/* Never NULL. */
const KpFlowSettings *kp_flow_settings(const KpInterfaceSettings *settings, KpDirection direction);

/* By the device and by tc. */
static inline uint64_t kp_flow_dropped(const KpFlowTotals *flow)
{
    return flow->dropped + flow->tc_dropped;
}

bool kp_interface_totals_count_some(const KpVmInterfaceTotals *interfaces);
/* An interface that was there before keeps its sums. */
void kp_interface_totals_describe(KpVmInterfaceTotals *interfaces, const KpVmInterfaces *settings);
void kp_interface_totals_add(KpVmInterfaceTotals *interfaces, const KpInterfaceLoad *load,
                             const KpInterfacesRecord *record);
void kp_interface_totals_add_time(KpVmInterfaceTotals *interfaces, uint64_t duration_ns);
void kp_interface_totals_reset(KpVmInterfaceTotals *interfaces);
void kp_interface_totals_clear(KpVmInterfaceTotals *interfaces);
