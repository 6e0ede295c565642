#include "symbols/guest/linux/programs/tick-stacks.h"

#include <string.h>

#include "base/units.h"

#define MAX_TICKS_PER_FUNCTION 1024
#define MAX_BYTES (8 * KP_MIB)
#define MAX_DISTANCE_NS (10 * KP_NS_PER_S)

typedef struct {
    uint64_t time_ns;
    uint32_t n_addresses;
    bool is_complete;
    uint64_t addresses[];
} Tick;

typedef struct {
    uint64_t function;
    uint64_t mm;
    int64_t pid;
} Key;

struct KpTickStacks {
    GHashTable *by_function; /* A GPtrArray of Tick for each Key, oldest first. */
    size_t size_bytes;
};

static gboolean keys_are_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(Key)) == 0;
}

KpTickStacks *kp_tick_stacks_new(void)
{
    return KP_NEW((KpTickStacks){g_hash_table_new_full(g_int64_hash, keys_are_equal, g_free,
                                                       (GDestroyNotify)g_ptr_array_unref)});
}

void kp_tick_stacks_add(KpTickStacks *ticks, const KpSnapshot *tick, uint64_t function,
                        const KpUserCallers *callers)
{
    size_t addresses_bytes = callers->n_addresses * sizeof(uint64_t);
    Key key = {function, tick->mm, tick->guest_pid};

    if (function == KP_UNKNOWN_PROGRAM_ADDRESS)
        return;
    if (ticks->size_bytes > MAX_BYTES) {
        g_hash_table_remove_all(ticks->by_function);
        ticks->size_bytes = 0;
    }

    GPtrArray *list = g_hash_table_lookup(ticks->by_function, &key);
    if (!list) {
        list = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(ticks->by_function, KP_NEW(key), list);
    }
    if (list->len == MAX_TICKS_PER_FUNCTION)
        g_ptr_array_remove_range(list, 0, MAX_TICKS_PER_FUNCTION / 2);

    Tick *kept = g_malloc(sizeof(*kept) + addresses_bytes);
    *kept = (Tick){tick->time_ns, callers->n_addresses, callers->is_complete};
    memcpy(kept->addresses, callers->addresses, addresses_bytes);
    g_ptr_array_add(list, kept);
    ticks->size_bytes += sizeof(key) + sizeof(*kept) + addresses_bytes;
}

void kp_tick_stacks_find(const KpTickStacks *ticks, const KpSnapshot *sample, uint64_t function,
                         KpUserCallers *callers)
{
    Key key = {function, sample->mm, sample->guest_pid};
    const GPtrArray *list = g_hash_table_lookup(ticks->by_function, &key);
    uint64_t least_ns = MAX_DISTANCE_NS;
    const Tick *nearest = NULL;

    KP_EACH_POINTER (const Tick, tick, list) {
        uint64_t distance_ns =
            MAX(tick->time_ns, sample->time_ns) - MIN(tick->time_ns, sample->time_ns);

        if (distance_ns < least_ns) {
            least_ns = distance_ns;
            nearest = tick;
        }
    }
    if (!nearest)
        return;
    callers->n_addresses = nearest->n_addresses;
    callers->is_complete = nearest->is_complete;
    memcpy(callers->addresses, nearest->addresses, nearest->n_addresses * sizeof(uint64_t));
}

void kp_tick_stacks_free(KpTickStacks *ticks)
{
    g_hash_table_unref(ticks->by_function);
    g_free(ticks);
}
