/* base/interner.h: gives each distinct sequence of words a number, counting from 0. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    uint32_t hash;
    uint32_t start; /* In `words`; 0 in a free slot. */
} KpInternSlot;

/* All zeros is an empty one. GHashTable would allocate each key, of which there are millions. */
typedef struct {
    KpInternSlot *slots;
    size_t n_slots;
    uint32_t *starts; /* By id. */
    uint64_t *words;  /* Each sequence, after a word with its id and length. */
    size_t n_words;
    size_t words_capacity;
    uint32_t count;
} KpInterner;

/* A new sequence gets the number that `count` had before. */
uint32_t kp_interner_add(KpInterner *interner, const uint64_t *words, size_t n_words);

typedef struct {
    const uint64_t *words;
    size_t n_words;
    uint32_t *id; /* Where its number goes. */
} KpInternRequest;

#define KP_INTERN_AT_ONCE 16
/* Up to KP_INTERN_AT_ONCE at a time, so that their cache misses overlap. */
void kp_interner_add_all(KpInterner *interner, const KpInternRequest *requests, size_t n_requests);

/* They last until the next kp_interner_add(). */
const uint64_t *kp_interner_get(const KpInterner *interner, uint32_t id, size_t *n_words);
/* Frees the index, and the sequences from this id on. Nothing may be added afterwards. */
void kp_interner_truncate(KpInterner *interner, uint32_t id);
void kp_interner_clear(KpInterner *interner);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpInterner, kp_interner_clear)

static inline uint64_t kp_hash_mix(uint64_t a, uint64_t b)
{
    __uint128_t product =
        (__uint128_t)(a ^ UINT64_C(0x9e3779b97f4a7c15)) * (b ^ UINT64_C(0xd6e8feb86659fd93));

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}
