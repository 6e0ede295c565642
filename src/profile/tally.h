/* src/profile/tally.h: samples and their weight, summed by a group and a key within it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint32_t key;
    uint32_t group;
    uint64_t samples; /* Never 0. */
    uint64_t weight;
} KpTallyEntry;

typedef struct {
    struct KpTallySlot *slots;
    uint32_t capacity;
    uint32_t count;
} KpTallyShard;

typedef struct {
    KpTallyEntry *entries;
    size_t count;
} KpTallyQueue;

/*
 * All zeros is an empty one. An entry takes 16 bytes, and shards grow one at a time, so a million
 * addresses fit in 25 MB. Keys that are close share a shard, which keeps their names in the cache.
 */
typedef struct {
    KpTallyShard shards[64];
    GArray *large; /* KpTallyEntry: the sums that outgrew their slots. */
    KpTallyQueue taken;
    GThread *adder; /* While there is one, all of the above is its own. */
    KpTallyQueue queued;
    unsigned n_stalls;
    size_t size_bytes; /* It lags by up to two queues. */
} KpTally;

/* Adding mostly waits for memory, so a thread does it while the caller reads on. */
void kp_tally_add(KpTally *tally, const KpTallyEntry *entries, size_t n_entries);

/* Start with zeros. */
typedef struct {
    uint32_t shard;
    uint32_t slot;
    KpTallyEntry entry;
} KpTallyCursor;
/* It lasts until the next call. NULL after the last entry. */
const KpTallyEntry *kp_tally_next(KpTally *tally, KpTallyCursor *cursor);

void kp_tally_clear(KpTally *tally);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpTally, kp_tally_clear)
