/* kvm/bpf/snapshot-maps.h: what the snapshot program and its loader share. */
#pragma once

#include "base/snapshot.h"

#define KP_SNAPSHOT_MAX_SLOTS 320

typedef struct {
    __u64 start;
    __u64 size_bytes;
    __u64 vmm_address;
} KpSnapshotSlot;

/* The slots are the guest's RAM. Whatever the layout says, nothing outside them is read. */
typedef struct {
    __u64 n_slots;
    KpSnapshotSlot slots[KP_SNAPSHOT_MAX_SLOTS];
    KpGuestLayout layout;
} KpSnapshotGuest;

/* A thread's or CPU's events have consecutive ids, so the first few get a schedule each. */
#define KP_SNAPSHOT_EVENTS 8

typedef struct {
    __u64 event_id;
    __u64 next_due; /* The event's count at which its next sample is due. */
} KpSampleSchedule;

/* The loader sets `vm`, and the program keeps the rest. */
typedef struct {
    __u32 vm;
    __u32 exit_code;
    __u64 exit_address;
    __u64 vcpu;
    __u64 last_tick;
    __u64 last_tick_ns;
    KpSampleSchedule schedules[KP_SNAPSHOT_EVENTS];
} KpSnapshotThread;
