#include "src/profile/tally.h"

#include "src/profile/interner.h"

#define N_SHARDS G_N_ELEMENTS(((KpTally *)NULL)->shards)
#define AT_ONCE 32
#define QUEUE_ENTRIES 32768
/* A queue takes under a millisecond. On a full host, waiting for a thread costs more than it saves.
 */
#define STALL_US 2500
#define MAX_STALLS 8

#define WEIGHT_BITS 44
#define WEIGHT_MASK ((UINT64_C(1) << WEIGHT_BITS) - 1)
/* In place of the samples; the weight is then an index in `large`. */
#define IS_LARGE (UINT64_MAX >> WEIGHT_BITS)

typedef struct KpTallySlot {
    uint64_t id;   /* The group and the key. */
    uint64_t sums; /* The samples and the weight; 0 in a free slot. */
} Slot;

static inline uint64_t id_of(const KpTallyEntry *entry)
{
    return (uint64_t)entry->group << 32 | entry->key;
}

static inline KpTallyShard *shard_of(KpTally *tally, uint32_t key)
{
    return &tally->shards[(uint64_t)((key >> 8) * UINT32_C(0x9e3779b1)) * N_SHARDS >> 32];
}

static inline uint32_t hash_of(uint64_t id)
{
    return kp_hash_mix(id, 0) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static inline uint32_t home_of(const KpTallyShard *shard, uint32_t hash)
{
    return (uint64_t)hash * shard->capacity >> 32;
}

static inline Slot *find_slot(const KpTallyShard *shard, uint64_t id, uint32_t hash)
{
    uint32_t at = home_of(shard, hash);

    while (shard->slots[at].id != id && shard->slots[at].sums)
        at = at + 1 < shard->capacity ? at + 1 : 0;
    return &shard->slots[at];
}

/* Shards start at different sizes, so that they do not all double at the same time. */
static void grow(KpTally *tally, KpTallyShard *shard)
{
    size_t index = shard - tally->shards;
    KpTallyShard grown = {
        .capacity = shard->capacity ? 2 * shard->capacity : (N_SHARDS + index) / 4,
        .count = shard->count,
    };

    grown.slots = g_new(Slot, grown.capacity);
    memset(grown.slots, 0, grown.capacity * sizeof(Slot));
    for (uint32_t i = 0; i < shard->capacity; i++) {
        Slot slot = shard->slots[i];

        if (slot.sums)
            *find_slot(&grown, slot.id, hash_of(slot.id)) = slot;
    }
    g_free(shard->slots);
    *shard = grown;
}

static KpTallyEntry entry_of(const KpTally *tally, const Slot *slot)
{
    if (slot->sums >> WEIGHT_BITS == IS_LARGE)
        return g_array_index(tally->large, KpTallyEntry, slot->sums & WEIGHT_MASK);
    return (KpTallyEntry){(uint32_t)slot->id, slot->id >> 32, slot->sums >> WEIGHT_BITS,
                          slot->sums & WEIGHT_MASK};
}

static void add_large(KpTally *tally, Slot *slot, const KpTallyEntry *entry)
{
    if (!tally->large)
        tally->large = g_array_new(FALSE, FALSE, sizeof(KpTallyEntry));
    if (slot->sums >> WEIGHT_BITS != IS_LARGE) {
        KpTallyEntry so_far = entry_of(tally, slot);

        slot->sums = IS_LARGE << WEIGHT_BITS | tally->large->len;
        g_array_append_val(tally->large, so_far);
    }
    KpTallyEntry *sums = &g_array_index(tally->large, KpTallyEntry, slot->sums & WEIGHT_MASK);
    sums->samples += entry->samples;
    sums->weight += entry->weight;
}

static inline void add(KpTally *tally, const KpTallyEntry *entry, uint32_t hash)
{
    KpTallyShard *shard = shard_of(tally, entry->key);

    if (G_UNLIKELY(shard->count >= shard->capacity - shard->capacity / 4))
        grow(tally, shard);

    Slot *slot = find_slot(shard, id_of(entry), hash);
    shard->count += !slot->sums;
    slot->id = id_of(entry);
    if (G_LIKELY(entry->samples < IS_LARGE - (slot->sums >> WEIGHT_BITS) &&
                 entry->weight <= WEIGHT_MASK - (slot->sums & WEIGHT_MASK)))
        slot->sums += entry->samples << WEIGHT_BITS | entry->weight;
    else
        add_large(tally, slot, entry);
}

/* Many at a time, so that their cache misses overlap. */
static void *add_taken(void *data)
{
    KpTally *tally = data;
    const KpTallyEntry *entries = tally->taken.entries;
    size_t n_entries = tally->taken.count;
    uint32_t hashes[AT_ONCE];

    for (size_t i = 0; i < n_entries + AT_ONCE; i++) {
        if (i >= AT_ONCE)
            add(tally, &entries[i - AT_ONCE], hashes[i % AT_ONCE]);
        if (i >= n_entries)
            continue;

        const KpTallyShard *shard = shard_of(tally, entries[i].key);
        hashes[i % AT_ONCE] = hash_of(id_of(&entries[i]));
        if (shard->slots)
            __builtin_prefetch(&shard->slots[home_of(shard, hashes[i % AT_ONCE])], 1);
    }
    return NULL;
}

static void wait_for_adder(KpTally *tally)
{
    int64_t start_us = g_get_monotonic_time();

    g_clear_pointer(&tally->adder, g_thread_join);
    tally->n_stalls += g_get_monotonic_time() - start_us > STALL_US;
    tally->size_bytes = 0;
    for (size_t i = 0; i < N_SHARDS; i++)
        tally->size_bytes += tally->shards[i].capacity * sizeof(Slot);
}

static void add_queued(KpTally *tally, bool in_background)
{
    KpTallyEntry *spare = tally->taken.entries;

    wait_for_adder(tally);
    tally->taken = tally->queued;
    tally->queued = (KpTallyQueue){spare};
    if (in_background)
        tally->adder = g_thread_try_new("tally", add_taken, tally, NULL);
    if (!tally->adder)
        add_taken(tally);
}

void kp_tally_add(KpTally *tally, const KpTallyEntry *entries, size_t n_entries)
{
    KpTallyQueue *queued = &tally->queued;

    for (size_t done = 0, part; done < n_entries; done += part) {
        if (!queued->entries)
            queued->entries = g_new(KpTallyEntry, QUEUE_ENTRIES);
        part = MIN(n_entries - done, QUEUE_ENTRIES - queued->count);
        memcpy(queued->entries + queued->count, entries + done, part * sizeof(*entries));
        queued->count += part;
        if (queued->count == QUEUE_ENTRIES)
            add_queued(tally, tally->n_stalls < MAX_STALLS);
    }
}

const KpTallyEntry *kp_tally_next(KpTally *tally, KpTallyCursor *cursor)
{
    if (tally->queued.count || tally->adder)
        add_queued(tally, false);
    for (; cursor->shard < N_SHARDS; cursor->shard++, cursor->slot = 0) {
        const KpTallyShard *shard = &tally->shards[cursor->shard];

        while (cursor->slot < shard->capacity) {
            const Slot *slot = &shard->slots[cursor->slot++];

            if (slot->sums) {
                cursor->entry = entry_of(tally, slot);
                return &cursor->entry;
            }
        }
    }
    return NULL;
}

void kp_tally_clear(KpTally *tally)
{
    wait_for_adder(tally);
    g_free(tally->queued.entries);
    g_free(tally->taken.entries);
    for (size_t i = 0; i < N_SHARDS; i++)
        g_free(tally->shards[i].slots);
    g_clear_pointer(&tally->large, g_array_unref);
    *tally = (KpTally){0};
}
