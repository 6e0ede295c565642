#include "base/hash.h"

#include "base/containers.h"
#include "base/interner.h"

struct KpTextSet {
    GHashTable *table;
    GStringChunk *texts;
};

static uint64_t seeds[2];

/* It runs first of all, since a worker cannot get random bytes in its sandbox. */
__attribute__((constructor(101))) static void choose_seeds(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(seeds); i++)
        seeds[i] = (uint64_t)g_random_int() << 32 | g_random_int();
}

/* Both factors of each product are secret, so no key can make one of them 0. */
guint kp_hash_bytes(guint earlier, const void *bytes, size_t size_bytes)
{
    const uint8_t *at = bytes, *end = at + size_bytes;
    uint64_t hash = kp_hash_mix(seeds[0] ^ earlier, seeds[1] ^ size_bytes);
    uint64_t word;

    for (; end - at >= (ptrdiff_t)sizeof(word); at += sizeof(word)) {
        memcpy(&word, at, sizeof(word));
        hash = kp_hash_mix(hash ^ word, seeds[1]);
    }
    for (word = 0; at < end; at++)
        word = word << 8 | *at;
    return (guint)(kp_hash_mix(hash ^ word, seeds[1]) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

guint kp_text_hash(const void *text)
{
    return kp_hash_bytes(0, text, strlen(text));
}

guint kp_bytes_hash(const void *bytes)
{
    size_t size_bytes;
    const void *data = g_bytes_get_data((GBytes *)bytes, &size_bytes);

    return kp_hash_bytes(0, data ?: "", size_bytes);
}

KpTextSet *kp_text_set_new(void)
{
    return KP_NEW(
        (KpTextSet){g_hash_table_new(kp_text_hash, g_str_equal), g_string_chunk_new(16384)});
}

const char *kp_text_set_add(KpTextSet *set, const char *text)
{
    char *kept = g_hash_table_lookup(set->table, text);

    if (!kept)
        g_hash_table_add(set->table, kept = g_string_chunk_insert(set->texts, text));
    return kept;
}

void kp_text_set_free(KpTextSet *set)
{
    g_hash_table_unref(set->table);
    g_string_chunk_free(set->texts);
    g_free(set);
}
