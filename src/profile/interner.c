#include "src/profile/interner.h"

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

        if (!interner->slots[i].id_plus_one)
            continue;
        while (slots[at].id_plus_one)
            at = (at + 1) & (n_slots - 1);
        slots[at] = interner->slots[i];
    }
    g_free(interner->slots);
    interner->slots = slots;
    interner->n_slots = n_slots;
    interner->starts = g_renew(size_t, interner->starts, n_slots / 2 + 1);
    interner->starts[0] = 0;
}

static void append(KpInterner *interner, const uint64_t *words, size_t n_words)
{
    size_t start = interner->starts[interner->count];

    if (start + n_words >= interner->words_capacity) {
        interner->words_capacity = 2 * (start + n_words + 1);
        interner->words = g_renew(uint64_t, interner->words, interner->words_capacity);
    }
    memcpy(interner->words + start, words, n_words * sizeof(*words));
    interner->starts[++interner->count] = start + n_words;
}

static inline bool holds(const KpInterner *interner, uint32_t id, const uint64_t *words,
                         size_t n_words)
{
    const uint64_t *kept = interner->words + interner->starts[id];
    uint64_t difference = 0;

    if (interner->starts[id + 1] - interner->starts[id] != n_words)
        return false;
    /* Most keys are a few words, for which a call to memcmp costs more than this. */
    for (size_t i = 0; i < n_words; i++)
        difference |= kept[i] ^ words[i];
    return !difference;
}

uint32_t kp_interner_add(KpInterner *interner, const uint64_t *words, size_t n_words)
{
    uint32_t hash = hash_words(words, n_words);

    if (interner->count >= interner->n_slots / 2)
        grow_slots(interner);
    for (size_t at = hash;; at++) {
        KpInternSlot *slot = &interner->slots[at & (interner->n_slots - 1)];

        if (!slot->id_plus_one) {
            append(interner, words, n_words);
            *slot = (KpInternSlot){hash, interner->count};
        } else if (slot->hash != hash || !holds(interner, slot->id_plus_one - 1, words, n_words)) {
            continue;
        }
        return slot->id_plus_one - 1;
    }
}

const uint64_t *kp_interner_get(const KpInterner *interner, uint32_t id, size_t *n_words)
{
    *n_words = interner->starts[id + 1] - interner->starts[id];
    return interner->words + interner->starts[id];
}

void kp_interner_clear(KpInterner *interner)
{
    g_free(interner->slots);
    g_free(interner->starts);
    g_free(interner->words);
    *interner = (KpInterner){0};
}
