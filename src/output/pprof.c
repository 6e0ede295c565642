#include "src/output/exports.h"

#include <zlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/units.h"
#include "src/output/pprof.pb-c.h"
#include "src/profile/paths.h"

#define GZIP_WINDOW_BITS (15 + 16)
#define MAPPING_ID 1
#define MAX_TAGS 6

/* Protobuf messages merge when they are joined, so the profile is written piece by piece. */
typedef struct {
    FILE *out;
    z_stream gzip;
    GByteArray *pending;
    GHashTable *strings; /* Maps a string to its index. */
    KpLabels *labels;
} Writer;

static void compress_pending(Writer *writer, int flush)
{
    uint8_t block[1 << 16];

    writer->gzip.next_in = writer->pending->data;
    writer->gzip.avail_in = writer->pending->len;
    do {
        writer->gzip.next_out = block;
        writer->gzip.avail_out = sizeof block;
        deflate(&writer->gzip, flush);
        fwrite(block, 1, sizeof block - writer->gzip.avail_out, writer->out);
    } while (writer->gzip.avail_out == 0);
    g_byte_array_set_size(writer->pending, 0);
}

static void write_piece(Writer *writer, const KpPprof *piece)
{
    guint at = writer->pending->len;

    g_byte_array_set_size(writer->pending, at + kp_pprof__get_packed_size(piece));
    kp_pprof__pack(piece, writer->pending->data + at);
    if (writer->pending->len > 1 << 16)
        compress_pending(writer, Z_NO_FLUSH);
}

#define WRITE_ONE(writer, field, value)                                                            \
    write_piece(writer, &(KpPprof){.base = PROTOBUF_C_MESSAGE_INIT(&kp_pprof__descriptor),         \
                                   .n_##field = 1,                                                 \
                                   .field = (typeof(value)[]){value}})

static int64_t string(Writer *writer, const char *text)
{
    void *index = NULL;

    if (!g_hash_table_lookup_extended(writer->strings, text, NULL, &index)) {
        /* pprof does not escape the names that it prints. */
        g_autofree char *shown = kp_printable(text);

        index = GUINT_TO_POINTER(g_hash_table_size(writer->strings));
        g_hash_table_insert(writer->strings, g_strdup(text), index);
        WRITE_ONE(writer, strings, (char *)shown);
    }
    return GPOINTER_TO_UINT(index);
}

static void write_head(Writer *writer, const KpNamedProfile *profile)
{
    KpPprof head = KP_PPROF__INIT;
    KpPprofType count = KP_PPROF_TYPE__INIT, weight = KP_PPROF_TYPE__INIT;
    KpPprofMapping mapping = KP_PPROF_MAPPING__INIT;
    bool is_clock = kp_event_is_clock(profile->event);

    string(writer, "");
    count.name = string(writer, "samples");
    count.unit = string(writer, "count");
    weight.name = string(writer, is_clock ? "cpu" : profile->event ?: "events");
    weight.unit = string(writer, is_clock ? "nanoseconds" : "count");
    /* Without this flag, pprof would look for a binary to take names from. */
    mapping.id = MAPPING_ID;
    mapping.has_functions = true;
    mapping.file = string(writer, "[kvm]");

    head.n_types = 2;
    head.types = (KpPprofType *[]){&count, &weight};
    head.n_mappings = 1;
    head.mappings = (KpPprofMapping *[]){&mapping};
    head.period_type = &weight;
    head.start_unix_ns = profile->record_index->run->start_unix_ns;
    head.duration_ns = profile->duration_ns == KP_UNKNOWN ? 0 : (int64_t)profile->duration_ns;
    write_piece(writer, &head);
}

typedef struct {
    KpPprofTag tags[MAX_TAGS];
    KpPprofTag *list[MAX_TAGS];
    size_t count;
} Tags;

static void add_tag(Writer *writer, Tags *tags, const char *key, const char *text)
{
    KpPprofTag *tag = &tags->tags[tags->count];

    if (!text || !*text)
        return;
    kp_pprof_tag__init(tag);
    tag->key = string(writer, key);
    tag->text = string(writer, text);
    tags->list[tags->count++] = tag;
}

static void add_tags(Writer *writer, const KpNamedProfile *profile, const KpStack *stack,
                     Tags *tags)
{
    const KpVmRecord *vm = kp_record_index_vm(profile->record_index, stack->vm);
    const KpThreadRecord *thread = kp_record_index_thread(profile->record_index, stack->thread);
    bool has_vcpu = thread && thread->role == KP_ROLE__VCPU && thread->vcpu != KP_NO_VCPU;

    add_tag(writer, tags, "vm", vm->name);
    add_tag(writer, tags, "uuid", vm->uuid);
    /* The number is written as text, since pprof drops a numeric label that is 0. */
    add_tag(writer, tags, "vcpu", has_vcpu ? KP_DECIMAL(thread->vcpu) : NULL);
    add_tag(writer, tags, "mode", kp_mode_name(stack->mode));
    add_tag(writer, tags, "task", stack->context ? stack->context->guest_comm : NULL);
    add_tag(writer, tags, "host", profile->record_index->run->host_name);
}

static void write_sample(Writer *writer, const KpNamedProfile *profile, const KpStack *stack,
                         GArray *numbers)
{
    KpPprofSample sample = KP_PPROF_SAMPLE__INIT;
    Tags tags = {0};

    g_array_set_size(numbers, 0);
    kp_labels_add_stack(writer->labels, profile, stack, numbers);
    g_autofree uint32_t *ids = g_new(uint32_t, numbers->len);
    for (guint i = 0; i < numbers->len; i++)
        ids[numbers->len - 1 - i] = g_array_index(numbers, uint32_t, i) + 1;
    add_tags(writer, profile, stack, &tags);

    sample.n_locations = numbers->len;
    sample.locations = ids;
    sample.n_values = 2;
    sample.values = (int64_t[]){(int64_t)stack->samples, (int64_t)stack->weight};
    sample.n_tags = tags.count;
    sample.tags = tags.list;
    WRITE_ONE(writer, samples, &sample);
}

static void write_function(Writer *writer, uint32_t number)
{
    const KpLabel *label = kp_labels_get(writer->labels, number);
    g_autofree char *file = g_build_path("/", kp_label_category(label) ?: "", label->module, NULL);
    /* pprof merges functions by name, and the two kernels share most of theirs. */
    g_autofree char *name = g_strconcat(
        label->text, label->symbol && label->mode == KP_MODE_HOST_KERNEL ? " [host]" : "", NULL);
    KpPprofFunction function = KP_PPROF_FUNCTION__INIT;
    KpPprofLocation location = KP_PPROF_LOCATION__INIT;
    KpPprofLine line = KP_PPROF_LINE__INIT;

    function.id = location.id = line.function = number + 1;
    function.name = string(writer, name);
    function.file = string(writer, file);
    location.mapping = MAPPING_ID;
    location.line = &line;
    WRITE_ONE(writer, functions, &function);
    WRITE_ONE(writer, locations, &location);
}

void kp_pprof_write(const KpNamedProfile *profile, FILE *out)
{
    g_autoptr(GByteArray) pending = g_byte_array_new();
    g_autoptr(GHashTable) strings = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
    g_autoptr(KpLabels) labels = kp_labels_new(false);
    g_autoptr(GArray) numbers = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    Writer writer = {.out = out, .pending = pending, .strings = strings, .labels = labels};

    if (deflateInit2(&writer.gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, 8,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        kp_out_of_memory();
    write_head(&writer, profile);
    KP_EACH (const KpVmProfile, vm, profile->vms)
        for (size_t j = 0; j < vm->n_stacks; j++)
            write_sample(&writer, profile, &vm->stacks[j], numbers);
    for (uint32_t number = 0; number < kp_labels_count(labels); number++)
        write_function(&writer, number);
    compress_pending(&writer, Z_FINISH);
    deflateEnd(&writer.gzip);
}
