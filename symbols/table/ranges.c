#include "symbols/table/ranges.h"

#include <string.h>

#include "base/containers.h"
#include "base/units.h"

/* Code lies in clusters, such as a kernel and its modules, which are much further apart than
 * this. */
#define CLUSTER_GAP_BYTES (UINT64_C(4) << 20)
#define BUCKETS_PER_RANGE 2
/* Nearly every bucket has no more ranges than this, and they are compared without a branch. */
#define SCANNED 4

/* A cluster is cut into equal buckets. Each holds the last range that starts at or before it. */
typedef struct {
    uint64_t start;
    uint32_t first_bucket;
    uint32_t n_buckets;
    unsigned shift;
} Cluster;

struct KpRanges {
    const KpRange *sorted;
    GArray *clusters;
    uint32_t *buckets;
    uint32_t n_buckets;
    /* Each range's start within its cluster. 32 bits keep this in the CPU's cache. */
    uint32_t *offsets;
};

static void add_cluster(KpRanges *ranges, uint32_t first, uint32_t last)
{
    const KpRange *sorted = ranges->sorted;
    Cluster cluster = {.start = sorted[first].start, .first_bucket = ranges->n_buckets};
    uint64_t span = sorted[last].start - cluster.start;

    while (span >> cluster.shift >= (uint64_t)(last - first + 1) * BUCKETS_PER_RANGE)
        cluster.shift++;
    cluster.n_buckets = (uint32_t)(span >> cluster.shift) + 1;

    uint32_t *buckets = ranges->buckets + cluster.first_bucket;
    memset(buckets, 0, cluster.n_buckets * sizeof(*buckets));
    /* Each range marks the first bucket that does not start before it, and the gaps are filled. */
    for (uint32_t i = first; i <= last; i++) {
        uint64_t offset = ranges->offsets[i] = (uint32_t)(sorted[i].start - cluster.start);

        buckets[(offset + (UINT64_C(1) << cluster.shift) - 1) >> cluster.shift] = i;
    }
    for (uint32_t bucket = 0, at = first; bucket < cluster.n_buckets; bucket++)
        buckets[bucket] = at = MAX(at, buckets[bucket]);
    buckets[cluster.n_buckets] = last;
    ranges->n_buckets += cluster.n_buckets + 1;
    g_array_append_val(ranges->clusters, cluster);
}

KpRanges *kp_ranges_new(const KpRange *sorted, size_t n_ranges)
{
    KpRanges *ranges = g_new0(KpRanges, 1);
    uint32_t first = 0;

    ranges->sorted = sorted;
    ranges->clusters = g_array_new(false, false, sizeof(Cluster));
    ranges->buckets = g_new(uint32_t, n_ranges * (BUCKETS_PER_RANGE + 1));
    ranges->offsets = g_new0(uint32_t, n_ranges + SCANNED);
    for (uint32_t i = 0; i < n_ranges; i++) {
        if (i + 1 == n_ranges || sorted[i + 1].start - sorted[i].start > CLUSTER_GAP_BYTES ||
            sorted[i + 1].start - sorted[first].start > UINT32_MAX) {
            add_cluster(ranges, first, i);
            first = i + 1;
        }
    }
    return ranges;
}

static const Cluster *find_cluster(const KpRanges *ranges, uint64_t address)
{
    const Cluster *cluster = (const Cluster *)ranges->clusters->data;
    size_t n_left = ranges->clusters->len;

    if (n_left == 0 || address < cluster->start)
        return NULL;
    for (; n_left > 1; n_left -= n_left / 2)
        cluster += cluster[n_left / 2].start <= address ? n_left / 2 : 0;
    return cluster;
}

const KpRange *kp_ranges_find(const KpRanges *ranges, uint64_t address)
{
    const Cluster *cluster = find_cluster(ranges, address);
    if (!cluster)
        return NULL;

    uint64_t offset = address - cluster->start;
    const uint32_t *bucket = ranges->buckets + cluster->first_bucket +
                             MIN(offset >> cluster->shift, cluster->n_buckets - 1);
    size_t first = bucket[0];
    size_t n_left = bucket[1] - first + 1;

    for (; n_left > SCANNED; n_left -= n_left / 2)
        first += ranges->offsets[first + n_left / 2] <= offset ? n_left / 2 : 0;

    const KpRange *range = ranges->sorted + first;
    for (size_t i = 1; i < SCANNED; i++)
        range += (i < n_left) & (ranges->offsets[first + i] <= offset);
    return address - range->start < range->size_bytes ? range : NULL;
}

void kp_ranges_free(KpRanges *ranges)
{
    if (!ranges)
        return;
    g_array_unref(ranges->clusters);
    g_free(ranges->buckets);
    g_free(ranges->offsets);
    g_free(ranges);
}

struct KpRangeMap {
    GArray *ranges;
    GArray *items;
    KpRanges *index; /* NULL while out of date. */
};

KpRangeMap *kp_range_map_new(size_t item_bytes)
{
    return KP_NEW((KpRangeMap){.ranges = g_array_new(false, false, sizeof(KpRange)),
                               .items = g_array_new(false, false, (unsigned)item_bytes)});
}

void kp_range_map_add(KpRangeMap *map, uint64_t start, uint64_t size_bytes, const void *item)
{
    KpRange range = {start, (uint32_t)MIN(size_bytes, UINT32_MAX), map->items->len};

    g_clear_pointer(&map->index, kp_ranges_free);
    g_array_append_val(map->ranges, range);
    g_array_append_vals(map->items, item, 1);
}

void *kp_range_map_find(KpRangeMap *map, uint64_t address)
{
    if (!map->index) {
        g_array_sort(map->ranges, kp_compare_u64);
        map->index = kp_ranges_new((KpRange *)map->ranges->data, map->ranges->len);
    }

    const KpRange *range = kp_ranges_find(map->index, address);
    return range ? map->items->data + (size_t)range->value * g_array_get_element_size(map->items)
                 : NULL;
}

const GArray *kp_range_map_items(const KpRangeMap *map)
{
    return map->items;
}

void kp_range_map_free(KpRangeMap *map)
{
    if (!map)
        return;
    kp_ranges_free(map->index);
    g_array_unref(map->ranges);
    g_array_unref(map->items);
    g_free(map);
}
