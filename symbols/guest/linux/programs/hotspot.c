#include "symbols/guest/linux/programs/hotspot.h"

#include <string.h>

#define FILE_NAME "[java]"
#define MAX_HEAPS 8
#define MAX_SEGMENT_HOPS 1024
#define FREE_SEGMENT 255
#define MAX_SYMBOL_BYTES 1024
#define MAX_FRAME_WORDS (1 << 20)

#define WORD(jvm, base, member) kp_sparse_word((jvm)->memory, base, (jvm)->layout.member)
#define NUMBER(jvm, base, member, type)                                                            \
    ((type)kp_sparse_number((jvm)->memory, base, (jvm)->layout.member, sizeof(type)))

KpHotSpot *kp_hotspot_new(const KpRuntime *runtime)
{
    KpHotSpot jvm = {runtime->memory, runtime->names};

    return kp_hotspot_layout_read(&jvm.layout, runtime) ? KP_NEW(jvm) : NULL;
}

static char *read_symbol(const KpHotSpot *jvm, uint64_t symbol)
{
    char text[MAX_SYMBOL_BYTES];
    size_t length = NUMBER(jvm, symbol, symbol_length, uint16_t);

    return length && length <= sizeof(text) &&
                   kp_sparse_read(jvm->memory, symbol + jvm->layout.symbol_text, text, length) &&
                   !memchr(text, '\0', length)
               ? g_strndup(text, length)
               : NULL;
}

uint64_t kp_hotspot_method(const KpHotSpot *jvm, uint64_t method)
{
    KpRuntimeObject object = {jvm->memory, method};
    uint64_t known = kp_runtime_names_recall(jvm->names, object);

    if (known)
        return known;

    uint64_t constant_part = WORD(jvm, method, method_constant_part);
    uint64_t pool = WORD(jvm, constant_part, method_pool);
    uint64_t class = WORD(jvm, pool, pool_class);
    /* Only a real method leads to a class and a pool that point at each other. */
    if (!pool || WORD(jvm, class, class_pool) != pool)
        return 0;

    uint64_t index = NUMBER(jvm, constant_part, method_name_index, uint16_t);
    g_autofree char *class_name = read_symbol(jvm, WORD(jvm, class, class_name));
    g_autofree char *method_name = read_symbol(
        jvm, kp_sparse_word(jvm->memory, pool, jvm->layout.pool_bytes + index * sizeof(uint64_t)));
    if (!class_name || !method_name)
        return 0;

    g_autofree char *name = g_strconcat(g_strdelimit(class_name, "/", '.'), ".", method_name, NULL);
    return kp_runtime_names_add(jvm->names, object, FILE_NAME, name);
}

/* A heap has a byte for each segment, which tells how far to go back towards its block's start. */
static uint64_t find_in_heap(const KpHotSpot *jvm, uint64_t heap, uint64_t address)
{
    uint64_t low = WORD(jvm, heap + jvm->layout.heap_memory, space_low);

    if (address < low || address >= WORD(jvm, heap + jvm->layout.heap_memory, space_high))
        return 0;

    uint64_t map = WORD(jvm, heap + jvm->layout.heap_segments, space_low);
    unsigned shift = NUMBER(jvm, heap, heap_segment_shift, uint32_t) % 64;
    uint64_t segment = (address - low) >> shift;
    uint8_t back = 1;
    for (int i = 0; back; i++, segment -= back)
        if (i == MAX_SEGMENT_HOPS || !kp_sparse_read(jvm->memory, map + segment, &back, 1) ||
            back == FREE_SEGMENT || back > segment)
            return 0;

    uint64_t block = low + (segment << shift);
    uint64_t blob = block + jvm->layout.block_bytes;
    return NUMBER(jvm, block, block_is_used, uint8_t) == 1 &&
                   address - blob < NUMBER(jvm, blob, blob_size, uint32_t)
               ? blob
               : 0;
}

static uint64_t find_blob(const KpHotSpot *jvm, uint64_t address)
{
    uint64_t heaps = kp_sparse_word(jvm->memory, jvm->layout.heaps, 0);

    if (jvm->layout.has_one_heap)
        return find_in_heap(jvm, heaps, address);

    uint64_t items = WORD(jvm, heaps, array_items);
    uint32_t n_heaps = MIN(NUMBER(jvm, heaps, array_length, uint32_t), MAX_HEAPS);
    uint64_t blob = 0;

    for (uint32_t i = 0; i < n_heaps && !blob; i++)
        blob = find_in_heap(jvm, kp_sparse_word(jvm->memory, items, i * sizeof(items)), address);
    return blob;
}

static KpJavaCode read_frame(const KpHotSpot *jvm, uint64_t blob)
{
    uint32_t frame_words = NUMBER(jvm, blob, blob_frame_words, uint32_t);
    /* It has 16 bits from Java 23, and is small in earlier releases too. */
    int16_t complete = NUMBER(jvm, blob, blob_frame_complete, int16_t);
    uint64_t start = jvm->layout.has_code_offset ? blob + NUMBER(jvm, blob, blob_code, uint32_t)
                                                 : WORD(jvm, blob, blob_code);

    if (!frame_words || frame_words > MAX_FRAME_WORDS)
        return (KpJavaCode){KP_JAVA_OTHER_STUB, 0, start};
    return (KpJavaCode){KP_JAVA_FIXED_FRAME, frame_words * (uint32_t)sizeof(uint64_t), start,
                        complete < 0 ? UINT64_MAX : start + (uint64_t)complete};
}

uint64_t kp_hotspot_find(const KpHotSpot *jvm, uint64_t address, KpJavaCode *code)
{
    uint64_t blob = find_blob(jvm, address);

    if (!blob)
        return 0;
    *code = read_frame(jvm, blob);
    if (address < code->start)
        return 0;

    uint64_t queue = kp_sparse_word(jvm->memory, jvm->layout.interpreter, 0);
    if (WORD(jvm, queue, queue_buffer) - blob < NUMBER(jvm, blob, blob_size, uint32_t)) {
        code->kind = KP_JAVA_INTERPRETER;
        return kp_runtime_names_add(jvm->names, (KpRuntimeObject){0}, FILE_NAME, "Interpreter");
    }

    /* Only a method's header is long enough to have that member. */
    uint64_t method = blob + jvm->layout.blob_method < code->start
                          ? kp_hotspot_method(jvm, WORD(jvm, blob, blob_method))
                          : 0;
    if (method)
        return method;

    g_autofree char *name = kp_sparse_string(jvm->memory, WORD(jvm, blob, blob_name));
    if (g_strcmp0(name, "vtable chunks") == 0)
        code->kind = KP_JAVA_DISPATCH;
    return name && *name && !g_str_has_suffix(name, "nmethod")
               ? kp_runtime_names_add(jvm->names, (KpRuntimeObject){0}, FILE_NAME, name)
               : KP_UNKNOWN_PROGRAM_ADDRESS;
}
