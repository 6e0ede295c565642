#include "src/profile/tally.h"

#include "src/profile/interner.h"

#define N_SHARDS G_N_ELEMENTS(((KpTally *)NULL)->shards)
#define AT_ONCE 32

static inline uint64_t hash_of(const KpTallyEntry *entry)
{
    return kp_hash_mix(kp_hash_mix(entry->key, entry->group), 0);
}

static inline uint32_t home_of(const KpTallyShard *shard, uint64_t hash)
{
    return (hash >> 32) * shard->capacity >> 32;
}

static inline KpTallyEntry *find_slot(const KpTallyShard *shard, const KpTallyEntry *entry,
                                      uint64_t hash)
{
    for (uint32_t at = home_of(shard, hash);; at = at + 1 < shard->capacity ? at + 1 : 0) {
        KpTallyEntry *slot = &shard->entries[at];

        if ((slot->key == entry->key && slot->group == entry->group) || !slot->samples)
            return slot;
    }
}

/* Shards start at different sizes, so that they do not all double at the same time. */
static void grow(KpTallyShard *shard, size_t index)
{
    KpTallyShard grown = {
        .capacity = shard->capacity ? 2 * shard->capacity : N_SHARDS / 4 + index / 4,
        .count = shard->count,
    };

    grown.entries = g_new(KpTallyEntry, grown.capacity);
    memset(grown.entries, 0, grown.capacity * sizeof(KpTallyEntry));
    for (uint32_t i = 0; i < shard->capacity; i++)
        if (shard->entries[i].samples)
            *find_slot(&grown, &shard->entries[i], hash_of(&shard->entries[i])) = shard->entries[i];
    g_free(shard->entries);
    *shard = grown;
}

static inline void add(KpTally *tally, const KpTallyEntry *entry, uint64_t hash)
{
    KpTallyShard *shard = &tally->shards[hash % N_SHARDS];

    if (G_UNLIKELY(shard->count >= shard->capacity - shard->capacity / 5))
        grow(shard, hash % N_SHARDS);

    KpTallyEntry *slot = find_slot(shard, entry, hash);
    shard->count += !slot->samples;
    *slot = (KpTallyEntry){entry->key, entry->group,
                           (uint32_t)MIN((uint64_t)slot->samples + entry->samples, UINT32_MAX),
                           slot->weight + entry->weight};
}

void kp_tally_add(KpTally *tally, const KpTallyEntry *entries, size_t n_entries)
{
    uint64_t hashes[AT_ONCE];

    for (size_t first = 0; first < n_entries; first += AT_ONCE) {
        size_t count = MIN(AT_ONCE, n_entries - first);

        for (size_t i = 0; i < count; i++) {
            hashes[i] = hash_of(&entries[first + i]);
            const KpTallyShard *shard = &tally->shards[hashes[i] % N_SHARDS];
            if (shard->entries)
                __builtin_prefetch(&shard->entries[home_of(shard, hashes[i])], 1);
        }
        for (size_t i = 0; i < count; i++)
            add(tally, &entries[first + i], hashes[i]);
    }
}

const KpTallyEntry *kp_tally_next(const KpTally *tally, KpTallyCursor *cursor)
{
    for (; cursor->shard < N_SHARDS; cursor->shard++, cursor->slot = 0) {
        const KpTallyShard *shard = &tally->shards[cursor->shard];

        while (cursor->slot < shard->capacity)
            if (shard->entries[cursor->slot++].samples)
                return &shard->entries[cursor->slot - 1];
    }
    return NULL;
}

void kp_tally_clear(KpTally *tally)
{
    for (size_t i = 0; i < N_SHARDS; i++)
        g_free(tally->shards[i].entries);
    *tally = (KpTally){0};
}
