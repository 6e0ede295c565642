/* kvm/bpf/snapshot-maps.h: what the snapshot program and its loader share. */
#pragma once

#include "base/snapshot.h"

#define KP_SNAPSHOT_MAX_SLOTS 64

typedef struct {
    __u64 start;
    __u64 size_bytes;
    __u64 vmm_address;
} KpSnapshotSlot;

/* Whatever the layout says, nothing outside the slots is read. */
typedef struct {
    __u64 n_slots;
    KpSnapshotSlot slots[KP_SNAPSHOT_MAX_SLOTS];
    KpGuestLayout layout;
} KpSnapshotGuest;

/* The loader sets `vm`, and the program keeps the rest. */
typedef struct {
    __u32 vm;
    __u32 exit_code;
    __u64 exit_address;
    __u64 vcpu;
} KpSnapshotThread;
