/* src/files/salvage.h: finds a run and a VM for samples whose own records were lost to damage. */
#pragma once

#include "base/record-index.h"

/* A sink that passes on exactly one run record, before all else, as consumers may rely on that. */
typedef struct {
    KpSink sink;
    KpSink *next;
    bool has_run;
    bool has_ended;     /* In good order. */
    bool lacks_records; /* Once it is set, samples of unknown threads go to KP_UNKNOWN_VM_NAME. */

    /* The rest is private. */
    GArray *known_vms; /* bool by index. */
    GArray *known_threads;
    uint32_t stand_in; /* The index of the unknown VM and of its thread; 0 until they are sent. */
    uint64_t n_without_vm;
    uint64_t n_dropped;
} KpSalvage;

void kp_salvage_init(KpSalvage *salvage, KpSink *next);
/* Sends notes that count the samples that found no VM. */
void kp_salvage_note(const KpSalvage *salvage);
void kp_salvage_clear(KpSalvage *salvage);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpSalvage, kp_salvage_clear)

/* What the chunks after the damage tell, up to the first that has repeated records. */
typedef struct {
    KpSink sink;    /* Takes their samples and plain records. */
    KpSink repeats; /* Takes their repeated records. */
    bool has_repeats;
    bool has_stacks;

    /* The rest is private. */
    KpRecordIndex *repeated;
    GHashTable *changed_vms; /* The indexes that had a plain record. */
    GHashTable *changed_threads;
    bool has_run;
    bool has_entries;
    bool has_tasks;
    uint64_t start_ns;
    unsigned n_events;
} KpPreview;

void kp_preview_init(KpPreview *preview);
void kp_preview_clear(KpPreview *preview);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpPreview, kp_preview_clear)

/* Sends the run, the VMs and the threads that the salvage lacks and that the preview vouches for.
 */
void kp_salvage_take(KpSalvage *salvage, const KpPreview *preview);
