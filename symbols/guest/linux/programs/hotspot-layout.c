#include "symbols/guest/linux/programs/hotspot-layout.h"

#include <string.h>

#define MAX_ENTRIES 4096

typedef struct {
    uint64_t type, name, declared_as;
    uint32_t is_static, unused;
    uint64_t offset, address;
} Field;

typedef struct {
    uint64_t name, unused[3], size_bytes;
} Type;

#define MEMBER(member) offsetof(KpHotSpotLayout, member)

/* Rows with the same member are the names that different releases have. A type has no field. */
static const struct {
    const char *type, *field;
    size_t member;
} wanted[] = {
    {"CodeCache", "_heaps", MEMBER(heaps)},
    {"CodeCache", "_heap", MEMBER(heaps)},
    {"GrowableArrayBase", "_len", MEMBER(array_length)},
    {"GenericGrowableArray", "_len", MEMBER(array_length)},
    {"GrowableArray<int>", "_data", MEMBER(array_items)},
    {"CodeHeap", "_memory", MEMBER(heap_memory)},
    {"CodeHeap", "_segmap", MEMBER(heap_segments)},
    {"CodeHeap", "_log2_segment_size", MEMBER(heap_segment_shift)},
    {"VirtualSpace", "_low", MEMBER(space_low)},
    {"VirtualSpace", "_high", MEMBER(space_high)},
    {"HeapBlock", NULL, MEMBER(block_bytes)},
    {"HeapBlock::Header", "_used", MEMBER(block_is_used)},
    {"CodeBlob", "_name", MEMBER(blob_name)},
    {"CodeBlob", "_size", MEMBER(blob_size)},
    {"CodeBlob", "_frame_size", MEMBER(blob_frame_words)},
    {"CodeBlob", "_frame_complete_offset", MEMBER(blob_frame_complete)},
    {"CodeBlob", "_code_begin", MEMBER(blob_code)},
    {"CodeBlob", "_code_offset", MEMBER(blob_code)},
    {"CompiledMethod", "_method", MEMBER(blob_method)},
    {"nmethod", "_method", MEMBER(blob_method)},
    {"AbstractInterpreter", "_code", MEMBER(interpreter)},
    {"StubQueue", "_stub_buffer", MEMBER(queue_buffer)},
    {"Method", "_constMethod", MEMBER(method_constant_part)},
    {"ConstMethod", "_constants", MEMBER(method_pool)},
    {"ConstMethod", "_name_index", MEMBER(method_name_index)},
    {"ConstantPool", NULL, MEMBER(pool_bytes)},
    {"ConstantPool", "_pool_holder", MEMBER(pool_class)},
    {"InstanceKlass", "_constants", MEMBER(class_pool)},
    {"Klass", "_name", MEMBER(class_name)},
    {"Symbol", "_length", MEMBER(symbol_length)},
    {"Symbol", "_body", MEMBER(symbol_text)},
};

static uint64_t *member_of(KpHotSpotLayout *layout, size_t row)
{
    return (uint64_t *)((char *)layout + wanted[row].member);
}

static void take(KpHotSpotLayout *layout, const char *type, const char *field, uint64_t value)
{
    for (size_t row = 0; type && row < G_N_ELEMENTS(wanted); row++) {
        if (!g_str_equal(type, wanted[row].type) || g_strcmp0(field, wanted[row].field) != 0)
            continue;
        *member_of(layout, row) = value;
        if (wanted[row].member == MEMBER(heaps))
            layout->has_one_heap = g_strcmp0(field, "_heap") == 0;
        if (wanted[row].member == MEMBER(blob_code))
            layout->has_code_offset = g_strcmp0(field, "_code_offset") == 0;
    }
}

static void read_fields(KpHotSpotLayout *layout, KpSparseBytes *memory, uint64_t table)
{
    Field field;

    for (size_t i = 0;
         i < MAX_ENTRIES &&
         kp_sparse_read(memory, table + i * sizeof(field), &field, sizeof(field)) && field.type;
         i++) {
        g_autofree char *type = kp_sparse_string(memory, field.type);
        g_autofree char *name = kp_sparse_string(memory, field.name);

        if (name)
            take(layout, type, name, field.is_static ? field.address : field.offset);
    }
}

static void read_types(KpHotSpotLayout *layout, KpSparseBytes *memory, uint64_t table)
{
    Type type;

    for (size_t i = 0;
         i < MAX_ENTRIES && kp_sparse_read(memory, table + i * sizeof(type), &type, sizeof(type)) &&
         type.name;
         i++) {
        g_autofree char *name = kp_sparse_string(memory, type.name);

        take(layout, name, NULL, type.size_bytes);
    }
}

bool kp_hotspot_layout_read(KpHotSpotLayout *layout, const KpRuntime *runtime)
{
    KpSparseBytes *memory = runtime->memory;

    for (size_t row = 0; row < G_N_ELEMENTS(wanted); row++)
        *member_of(layout, row) = UINT64_MAX;
    read_fields(layout, memory,
                kp_sparse_word(memory, kp_runtime_symbol(runtime, "gHotSpotVMStructs"), 0));
    read_types(layout, memory,
               kp_sparse_word(memory, kp_runtime_symbol(runtime, "gHotSpotVMTypes"), 0));
    for (size_t row = 0; row < G_N_ELEMENTS(wanted); row++)
        if (*member_of(layout, row) == UINT64_MAX)
            return false;
    return true;
}
