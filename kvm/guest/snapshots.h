/* kvm/guest/snapshots.h: the BPF program that takes a snapshot of a vCPU with each of its samples.
 */
#pragma once

#include "base/snapshot.h"
#include "kvm/guest/ram-map.h"

typedef enum {
    KP_SP_AS_SAVED, /* Used where KVM keeps it fresh, which is on AMD. */
    KP_SP_HIDDEN,   /* As on Intel. */
    KP_SP_COMPARED, /* Stacks are copied as on Intel, and the snapshot still has it. */
} KpSpUse;

typedef struct {
    bool stacks;
    bool tasks;
    bool exits;
    uint32_t max_guests; /* Whose RAM is read at once. */
    KpSpUse sp_use;
    /* Called from GLib's default main context when it is time to take the waiting snapshots. */
    void (*filling)(void *data);
    void *data;
} KpSnapshotOptions;

typedef struct KpSnapshots KpSnapshots;

/*
 * Whether bpf_probe_read_user() can take vmap_area_lock on this kernel, as it does with hardened
 * user copies from Linux 5.19 until 6.1.36 and 6.3.10. No feature tells, so the version must.
 */
bool kp_snapshots_reads_take_a_lock(const char *release, const char *version);

KpSnapshots *kp_snapshots_new(const KpVms *vms, const KpSnapshotOptions *options, GError **error);
/* Puts the program on a vCPU's sampling event. It lasts as long as the event. */
bool kp_snapshots_attach(KpSnapshots *snapshots, int event_fd, GError **error);
/* Follows a refresh of the VMs, and forgets snapshots that have waited since the last call. */
void kp_snapshots_follow(KpSnapshots *snapshots);

/* Lets the program read this VM's RAM. Without it, snapshots have only registers and exits. */
bool kp_snapshots_set_guest(KpSnapshots *snapshots, uint32_t vm, const KpRamMap *map,
                            const KpGuestLayout *layout, GError **error);
void kp_snapshots_remove_guest(KpSnapshots *snapshots, uint32_t vm);

/* Reads what the program has written. Call it after reading samples, and before taking theirs. */
void kp_snapshots_collect(KpSnapshots *snapshots);
/* The sample's snapshot, for g_free(), and its VM; or NULL. Ask for a thread's samples in order. */
KpSnapshot *kp_snapshots_take(KpSnapshots *snapshots, const KpSample *sample, uint32_t *vm);
/* How many found no room on their way out of the kernel. */
uint64_t kp_snapshots_n_dropped(const KpSnapshots *snapshots);

void kp_snapshots_free(KpSnapshots *snapshots);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpSnapshots, kp_snapshots_free)
