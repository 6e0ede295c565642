/*
 * symbols/guest/linux/programs/hotspot-layout.h: where a HotSpot JVM keeps what describes its code.
 * It exports tables of its own fields and types for debuggers.
 */
#pragma once

#include "symbols/guest/linux/programs/runtime-names.h"

/* Addresses of variables, offsets of members, and sizes of types. */
typedef struct {
    bool has_one_heap; /* In Java 8 `heaps` leads to a heap, and not to an array of them. */
    uint64_t heaps, array_length, array_items;
    uint64_t heap_memory, heap_segments, heap_segment_shift, space_low, space_high;
    uint64_t block_bytes, block_is_used;
    uint64_t blob_name, blob_size, blob_frame_words, blob_frame_complete, blob_method;
    uint64_t blob_code; /* A pointer, or in Java 8 and from Java 23 an offset. */
    bool has_code_offset;
    uint64_t interpreter, queue_buffer;
    uint64_t method_constant_part, method_pool, method_name_index;
    uint64_t pool_bytes, pool_class, class_pool, class_name, symbol_length, symbol_text;
} KpHotSpotLayout;

/* False unless all of it was found. */
bool kp_hotspot_layout_read(KpHotSpotLayout *layout, const KpRuntime *runtime);
