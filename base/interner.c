#include "base/interner.h"

#include <stdbool.h>

static uint32_t hash_words(const uint64_t *words, size_t n_words)
{
    uint64_t hash = n_words;
    size_t i = 0;

    for (; i + 1 < n_words; i += 2)
        hash = kp_hash_mix(hash + words[i], words[i + 1]);
    return (uint32_t)(kp_hash_mix(hash, i < n_words ? words[i] : 0) >> 32);
}

static void grow_slots(KpInterner *interner)
{
    size_t n_slots = MAX(64, 2 * interner->n_slots);
    KpInternSlot *slots = g_new0(KpInternSlot, n_slots);

    for (size_t i = 0; i < interner->n_slots; i++) {
        size_t at = interner->slots[i].hash & (n_slots - 1);

        if (!interner->slots[i].start)
            continue;
        while (slots[at].start)
            at = (at + 1) & (n_slots - 1);
        slots[at] = interner->slots[i];
    }
    g_free(interner->slots);
    interner->slots = slots;
    interner->n_slots = n_slots;
    interner->starts = g_renew(uint32_t, interner->starts, n_slots / 4 * 3);
}

static uint32_t append(KpInterner *interner, const uint64_t *words, size_t n_words)
{
    size_t start = interner->n_words + 1;

    interner->n_words = start + n_words;
    if (interner->n_words > UINT32_MAX)
        g_error("over 32 GiB of distinct stacks");
    if (interner->n_words > interner->words_capacity) {
        interner->words_capacity = 2 * interner->n_words;
        interner->words = g_renew(uint64_t, interner->words, interner->words_capacity);
    }
    interner->words[start - 1] = (uint64_t)interner->count << 32 | n_words;
    memcpy(interner->words + start, words, n_words * sizeof(*words));
    return interner->starts[interner->count++] = start;
}

static inline bool holds(const uint64_t *kept, const uint64_t *words, size_t n_words)
{
    uint64_t difference = 0;

    if ((uint32_t)kept[-1] != n_words)
        return false;
    /* Most keys are a few words, for which a call to memcmp costs more than this. */
    for (size_t i = 0; i < n_words; i++)
        difference |= kept[i] ^ words[i];
    return !difference;
}

static inline uint32_t add(KpInterner *interner, const uint64_t *words, size_t n_words,
                           uint32_t hash)
{
    if (interner->count >= interner->n_slots / 4 * 3)
        grow_slots(interner);
    for (size_t at = hash;; at++) {
        KpInternSlot *slot = &interner->slots[at & (interner->n_slots - 1)];

        if (!slot->start)
            *slot = (KpInternSlot){hash, append(interner, words, n_words)};
        else if (slot->hash != hash || !holds(interner->words + slot->start, words, n_words))
            continue;
        return interner->words[slot->start - 1] >> 32;
    }
}

uint32_t kp_interner_add(KpInterner *interner, const uint64_t *words, size_t n_words)
{
    return add(interner, words, n_words, hash_words(words, n_words));
}

void kp_interner_add_all(KpInterner *interner, const KpInternRequest *requests, size_t n_requests)
{
    uint32_t hashes[KP_INTERN_AT_ONCE];

    if (!interner->n_slots)
        grow_slots(interner);
    for (size_t i = 0; i < n_requests; i++) {
        hashes[i] = hash_words(requests[i].words, requests[i].n_words);
        __builtin_prefetch(&interner->slots[hashes[i] & (interner->n_slots - 1)]);
    }
    for (size_t i = 0; i < n_requests; i++) {
        size_t start = interner->slots[hashes[i] & (interner->n_slots - 1)].start;

        for (size_t word = 0; start && word < MIN(requests[i].n_words + 8, 32); word += 8)
            __builtin_prefetch(interner->words + start - 1 + word);
    }
    for (size_t i = 0; i < n_requests; i++)
        *requests[i].id = add(interner, requests[i].words, requests[i].n_words, hashes[i]);
}

const uint64_t *kp_interner_get(const KpInterner *interner, uint32_t id, size_t *n_words)
{
    const uint64_t *words = interner->words + interner->starts[id];

    *n_words = (uint32_t)words[-1];
    return words;
}

void kp_interner_truncate(KpInterner *interner, uint32_t id)
{
    g_clear_pointer(&interner->slots, g_free);
    if (id == interner->count)
        return;
    interner->count = id;
    interner->n_words = interner->words_capacity = interner->starts[id] - 1;
    interner->words = g_renew(uint64_t, interner->words, interner->n_words);
}

void kp_interner_clear(KpInterner *interner)
{
    g_free(interner->slots);
    g_free(interner->starts);
    g_free(interner->words);
    *interner = (KpInterner){0};
}
