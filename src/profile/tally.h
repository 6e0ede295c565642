/* src/profile/tally.h: samples and their weight, summed by a group and a key within it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t key;
    uint32_t group;
    uint32_t samples; /* 0 only in a free slot. */
    uint64_t weight;
} KpTallyEntry;

typedef struct {
    KpTallyEntry *entries;
    uint32_t capacity;
    uint32_t count;
} KpTallyShard;

/* All zeros is an empty one. Shards grow one at a time, so it never needs twice its memory. */
typedef struct {
    KpTallyShard shards[64];
} KpTally;

/* Many at a time, so that their cache misses overlap. */
void kp_tally_add(KpTally *tally, const KpTallyEntry *entries, size_t n_entries);

/* Start with a cursor of zeros. NULL after the last entry. */
typedef struct {
    uint32_t shard;
    uint32_t slot;
} KpTallyCursor;
const KpTallyEntry *kp_tally_next(const KpTally *tally, KpTallyCursor *cursor);

void kp_tally_clear(KpTally *tally);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpTally, kp_tally_clear)
