#include "src/profile/weight-table.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/interner.h"

#define N_SHARDS G_N_ELEMENTS(((KpWeightTable *)NULL)->shards)
#define AT_ONCE 64
#define LINE_SLOTS 4 /* They fill one line of the CPU's cache. */
#define DOUBLED_SLOTS 32768
#define QUEUE_ENTRIES 32768
/* A queue takes under a millisecond. On a full host, waiting for a thread costs more than it saves.
 */
#define STALL_US 2500
#define MAX_STALLS 8

#define WEIGHT_BITS 44
#define WEIGHT_MASK ((UINT64_C(1) << WEIGHT_BITS) - 1)
/* In place of the samples; the weight is then an index in `large`. */
#define IS_LARGE (UINT64_MAX >> WEIGHT_BITS)

typedef struct KpWeightSlot {
    uint64_t id;   /* The group and the key. */
    uint64_t sums; /* The samples and the weight; 0 in a free slot. */
} Slot;

static inline uint64_t id_of(const KpWeightEntry *entry)
{
    return (uint64_t)entry->group << 32 | entry->key;
}

static inline KpWeightShard *shard_of(KpWeightTable *weights, uint32_t key)
{
    return &weights->shards[(uint64_t)((key >> 8) * UINT32_C(0x9e3779b1)) * N_SHARDS >> 32];
}

static inline uint32_t hash_of(uint64_t id)
{
    return kp_hash_mix(id, 0) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static inline uint32_t home_of(const KpWeightShard *shard, uint32_t hash)
{
    return ((uint64_t)hash * shard->capacity >> 32) & -LINE_SLOTS;
}

static inline Slot *find_slot(const KpWeightShard *shard, uint64_t id, uint32_t hash)
{
    uint32_t at = home_of(shard, hash);

    while (shard->slots[at].id != id && shard->slots[at].sums)
        at = at + 1 < shard->capacity ? at + 1 : 0;
    return &shard->slots[at];
}

/* These two look only at one line. They have no branch, since none could be predicted. */
static inline Slot *likeliest_slot(Slot *line, uint64_t id)
{
    size_t second = line[1].id == id, third = line[2].id == id, fourth = line[3].id == id;

    return line + (second | fourth) + 2 * (third | fourth);
}

static inline Slot *first_free_or_last(Slot *line)
{
    return line + (line[0].sums != 0) + (line[1].sums != 0) + (line[2].sums != 0);
}

/* Shards start at different sizes, so that they do not all grow at once. Large ones grow by less.
 */
static uint32_t next_capacity(uint32_t capacity, size_t index)
{
    if (!capacity)
        return (N_SHARDS + index) / 8 * LINE_SLOTS;
    return capacity < DOUBLED_SLOTS ? 2 * capacity : (capacity + capacity / 3) & -LINE_SLOTS;
}

G_GNUC_NO_INLINE static void grow(KpWeightTable *weights, KpWeightShard *shard)
{
    KpWeightShard grown = {
        .capacity = next_capacity(shard->capacity, shard - weights->shards),
        .count = shard->count,
    };

    grown.slots = aligned_alloc(LINE_SLOTS * sizeof(Slot), grown.capacity * sizeof(Slot));
    if (!grown.slots)
        kp_out_of_memory();
    memset(grown.slots, 0, grown.capacity * sizeof(Slot));
    for (uint32_t i = 0; i < shard->capacity; i++) {
        Slot slot = shard->slots[i];

        if (!slot.sums)
            continue;
        uint32_t hash = hash_of(slot.id);
        Slot *place = first_free_or_last(&grown.slots[home_of(&grown, hash)]);
        *(place->sums ? find_slot(&grown, slot.id, hash) : place) = slot;
    }
    free(shard->slots);
    *shard = grown;
}

static KpWeightEntry entry_of(const KpWeightTable *weights, const Slot *slot)
{
    if (slot->sums >> WEIGHT_BITS == IS_LARGE)
        return g_array_index(weights->large, KpWeightEntry, slot->sums & WEIGHT_MASK);
    return (KpWeightEntry){(uint32_t)slot->id, slot->id >> 32, slot->sums >> WEIGHT_BITS,
                           slot->sums & WEIGHT_MASK};
}

G_GNUC_NO_INLINE static void add_large(KpWeightTable *weights, Slot *slot,
                                       const KpWeightEntry *entry)
{
    if (!weights->large)
        weights->large = g_array_new(FALSE, FALSE, sizeof(KpWeightEntry));
    if (slot->sums >> WEIGHT_BITS != IS_LARGE) {
        KpWeightEntry so_far = entry_of(weights, slot);

        slot->sums = IS_LARGE << WEIGHT_BITS | weights->large->len;
        g_array_append_val(weights->large, so_far);
    }
    KpWeightEntry *sums = &g_array_index(weights->large, KpWeightEntry, slot->sums & WEIGHT_MASK);
    sums->samples += entry->samples;
    sums->weight += entry->weight;
}

static Slot *claim_slot(KpWeightTable *weights, KpWeightShard *shard, uint64_t id, uint32_t hash)
{
    if (G_UNLIKELY(shard->count >= shard->capacity - shard->capacity / 4))
        grow(weights, shard);

    Slot *line = &shard->slots[home_of(shard, hash)];
    Slot *slot = first_free_or_last(line);
    if (slot->sums || likeliest_slot(line, id)->id == id)
        slot = find_slot(shard, id, hash);
    shard->count += !slot->sums;
    slot->id = id;
    return slot;
}

static inline void add(KpWeightTable *weights, const KpWeightEntry *entry, KpWeightShard *shard,
                       uint32_t hash)
{
    uint64_t id = id_of(entry);
    Slot *slot = shard->slots ? likeliest_slot(&shard->slots[home_of(shard, hash)], id) : NULL;

    if (!slot || slot->id != id || !slot->sums)
        slot = claim_slot(weights, shard, id, hash);
    if (G_LIKELY(entry->samples < IS_LARGE - (slot->sums >> WEIGHT_BITS) &&
                 entry->weight <= WEIGHT_MASK - (slot->sums & WEIGHT_MASK)))
        slot->sums += entry->samples << WEIGHT_BITS | entry->weight;
    else
        add_large(weights, slot, entry);
}

/* Many at a time, so that their cache misses overlap. */
static void *add_taken(void *data)
{
    KpWeightTable *weights = data;
    const KpWeightEntry *entries = weights->taken.entries;
    size_t n_entries = weights->taken.count;
    KpWeightShard *shards[AT_ONCE];
    uint32_t hashes[AT_ONCE];

    for (size_t i = 0; i < n_entries + AT_ONCE; i++) {
        size_t at = i % AT_ONCE;

        if (i >= AT_ONCE)
            add(weights, &entries[i - AT_ONCE], shards[at], hashes[at]);
        if (i >= n_entries)
            continue;
        shards[at] = shard_of(weights, entries[i].key);
        hashes[at] = hash_of(id_of(&entries[i]));
        if (!shards[at]->slots)
            continue;

        /* What does not fit into its line goes into the next. */
        const Slot *line = &shards[at]->slots[home_of(shards[at], hashes[at])];
        __builtin_prefetch(line, 1);
        __builtin_prefetch(line + LINE_SLOTS, 1);
    }
    return NULL;
}

static void wait_for_adder(KpWeightTable *weights)
{
    int64_t start_us = g_get_monotonic_time();

    g_clear_pointer(&weights->adder, g_thread_join);
    weights->n_stalls += g_get_monotonic_time() - start_us > STALL_US;
    weights->size_bytes = 0;
    for (size_t i = 0; i < N_SHARDS; i++)
        weights->size_bytes += weights->shards[i].capacity * sizeof(Slot);
}

static void add_queued(KpWeightTable *weights, bool in_background)
{
    KpWeightEntry *spare = weights->taken.entries;

    wait_for_adder(weights);
    weights->taken = weights->queued;
    weights->queued = (KpWeightQueue){spare};
    if (in_background)
        weights->adder = g_thread_try_new("kvmprof-weights", add_taken, weights, NULL);
    if (!weights->adder)
        add_taken(weights);
}

void kp_weights_add(KpWeightTable *weights, const KpWeightEntry *entries, size_t n_entries)
{
    KpWeightQueue *queued = &weights->queued;

    for (size_t done = 0, part; done < n_entries; done += part) {
        if (!queued->entries)
            queued->entries = g_new(KpWeightEntry, QUEUE_ENTRIES);
        part = MIN(n_entries - done, QUEUE_ENTRIES - queued->count);
        memcpy(queued->entries + queued->count, entries + done, part * sizeof(*entries));
        queued->count += part;
        if (queued->count == QUEUE_ENTRIES)
            add_queued(weights, weights->n_stalls < MAX_STALLS);
    }
}

const KpWeightEntry *kp_weights_next(KpWeightTable *weights, KpWeightCursor *cursor)
{
    if (weights->queued.count || weights->adder)
        add_queued(weights, false);
    for (; cursor->shard < N_SHARDS; cursor->shard++, cursor->slot = 0) {
        KpWeightShard *shard = &weights->shards[cursor->shard];

        while (cursor->slot < shard->capacity) {
            const Slot *slot = &shard->slots[cursor->slot++];

            if (slot->sums) {
                cursor->entry = entry_of(weights, slot);
                return &cursor->entry;
            }
        }
        if (cursor->frees) {
            free(shard->slots);
            *shard = (KpWeightShard){0};
        }
    }
    return NULL;
}

void kp_weights_clear(KpWeightTable *weights)
{
    wait_for_adder(weights);
    g_free(weights->queued.entries);
    g_free(weights->taken.entries);
    for (size_t i = 0; i < N_SHARDS; i++)
        free(weights->shards[i].slots);
    g_clear_pointer(&weights->large, g_array_unref);
    *weights = (KpWeightTable){0};
}
