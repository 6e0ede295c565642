/* src/profile/weight-table.h: samples and their weight, summed by a group and a key within it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint32_t key;
    uint32_t group;
    uint64_t samples; /* Never 0. */
    uint64_t weight;
} KpWeightEntry;

typedef struct {
    struct KpWeightSlot *slots;
    uint32_t capacity;
    uint32_t count;
} KpWeightShard;

typedef struct {
    KpWeightEntry *entries;
    size_t count;
} KpWeightQueue;

/*
 * All zeros is an empty one. An entry takes 16 bytes, and shards grow one at a time, so a million
 * addresses fit in 25 MB. Keys that are close share a shard, which keeps their names in the cache.
 */
typedef struct {
    KpWeightShard shards[64];
    GArray *large; /* KpWeightEntry: the sums that outgrew their slots. */
    KpWeightQueue taken;
    GThread *adder; /* While there is one, all of the above is its own. */
    KpWeightQueue queued;
    unsigned n_stalls;
    size_t size_bytes; /* It lags by up to two queues. */
} KpWeightTable;

/* Adding mostly waits for memory, so a thread does it while the caller reads on. */
void kp_weights_add(KpWeightTable *weights, const KpWeightEntry *entries, size_t n_entries);

/* Start with zeros, but for `frees`. */
typedef struct {
    bool frees; /* Each shard that it has passed. The table can then only be cleared. */
    uint32_t shard;
    uint32_t slot;
    KpWeightEntry entry;
} KpWeightCursor;
/* It lasts until the next call. NULL after the last entry. */
const KpWeightEntry *kp_weights_next(KpWeightTable *weights, KpWeightCursor *cursor);

void kp_weights_clear(KpWeightTable *weights);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpWeightTable, kp_weights_clear)
