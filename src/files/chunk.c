#include "src/files/chunk.h"

#include "base/units.h"
#include "src/files/message.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

enum {
    TAG_MODE_MASK = 0x07,
    TAG_ORIGIN = 0x08,
    TAG_PERIOD = 0x10,
    TAG_CALLERS = 0x20,
    TAG_COMPLETE = 0x40,
    TAG_RECORD = 0x80,
    TAG_REPEATED_RECORD = 0x81,
};

#define MAX_SAMPLE_BYTES 80
/* A chunk is closed at this size, so that damage costs little and readers need little memory. */
#define CHUNK_BYTES (256 * 1024)

void kp_chunk_writer_init(KpChunkWriter *writer)
{
    *writer = (KpChunkWriter){0, g_byte_array_new(), g_byte_array_new()};
    kp_stack_writer_init(&writer->stacks);
}

static bool has_disk_settings(const KpDisksRecord *disks)
{
    for (size_t i = 0; i < disks->n_vms; i++)
        if (disks->vms[i]->list || *disks->vms[i]->problem)
            return true;
    return false;
}

/* Whether it says something that holds beyond its own moment, and that is not sent again. */
static bool is_lasting(const KpRecord *record)
{
    switch (record->kind_case) {
    case KP_RECORD__KIND_CLOCK:
        return record->clock->last;
    case KP_RECORD__KIND_INTERVAL:
        return record->interval->host_settings || record->interval->n_vm_settings;
    case KP_RECORD__KIND_DISKS:
        return has_disk_settings(record->disks);
    case KP_RECORD__KIND_INTERFACES:
        return record->interfaces->n_settings;
    case KP_RECORD__KIND_EXITS:
    case KP_RECORD__KIND_COUNTS:
    case KP_RECORD__KIND_CYCLES:
    case KP_RECORD__KIND_JOBS:
    case KP_RECORD__KIND_MEMORY:
    case KP_RECORD__KIND_VITALS:
        return false;
    default:
        return true;
    }
}

void kp_chunk_add_record(KpChunkWriter *writer, const KpRecord *record, bool repeated)
{
    size_t size_bytes = kp_record__get_packed_size(record);
    GByteArray *entries = writer->entries;
    guint start = entries->len;

    g_byte_array_append(entries, &(uint8_t){repeated ? TAG_REPEATED_RECORD : TAG_RECORD}, 1);
    kp_append_number(entries, size_bytes);
    g_byte_array_set_size(entries, entries->len + size_bytes);
    kp_record__pack(record, entries->data + entries->len - size_bytes);
    if (!repeated && is_lasting(record))
        g_byte_array_append(writer->lasting, entries->data + start, entries->len - start);
}

static uint8_t *put_origin(uint8_t *at, KpChunkState *state, const KpSample *sample)
{
    at = kp_put_number(at, state->thread = sample->thread);
    at = kp_put_number(at, state->context = sample->context);
    at = kp_put_number(at, state->boot = sample->boot);
    return kp_put_number(at, state->event = sample->event);
}

void kp_chunk_add_sample(KpChunkWriter *writer, const KpSample *sample)
{
    KpChunkState *state = &writer->state;
    uint64_t *period = &state->periods[kp_mode_is_guest(sample->mode)];
    uint64_t time_us = sample->time_ns / KP_NS_PER_US;
    uint8_t entry[MAX_SAMPLE_BYTES];
    uint8_t tag = sample->mode | (sample->stack_complete ? TAG_COMPLETE : 0);
    uint8_t *at = kp_put_change(entry + 1, &state->time_step_us, time_us - state->time_us);

    state->time_us = time_us;
    if (sample->n_kernel_callers || sample->n_user_callers) {
        uint64_t leaf = 0;

        tag |= TAG_CALLERS;
        at = kp_put_number(at, kp_stack_writer_add(&writer->stacks, sample, &leaf));
        at = kp_put_change(at, &leaf, sample->address);
    } else {
        at = kp_put_change(at, &state->addresses[sample->mode], sample->address);
    }
    if (sample->thread != state->thread || sample->context != state->context ||
        sample->boot != state->boot || sample->event != state->event) {
        tag |= TAG_ORIGIN;
        at = put_origin(at, state, sample);
    }
    if (sample->period != *period) {
        tag |= TAG_PERIOD;
        at = kp_put_change(at, period, sample->period);
    }
    entry[0] = tag;
    g_byte_array_append(writer->entries, entry, at - entry);
}

bool kp_chunk_is_full(const KpChunkWriter *writer)
{
    return writer->entries->len + writer->stacks.added->len >= CHUNK_BYTES ||
           kp_stack_writer_is_full(&writer->stacks);
}

void kp_chunk_finish(KpChunkWriter *writer, GByteArray *out, GByteArray *copies)
{
    guint start = out->len;

    kp_append_number(out, writer->number++);
    kp_stack_writer_end_chunk(&writer->stacks, out);
    kp_append_number(copies, out->len - start + writer->lasting->len);
    g_byte_array_append(copies, out->data + start, out->len - start);
    g_byte_array_append(copies, writer->lasting->data, writer->lasting->len);
    g_byte_array_append(out, writer->entries->data, writer->entries->len);
    g_byte_array_set_size(writer->lasting, 0);
    g_byte_array_set_size(writer->entries, 0);
    writer->state = (KpChunkState){0};
}

void kp_chunk_writer_clear(KpChunkWriter *writer)
{
    g_byte_array_unref(writer->entries);
    g_byte_array_unref(writer->lasting);
    kp_stack_writer_clear(&writer->stacks);
}

typedef struct {
    KpCursor cursor;
    const KpStackReader *stacks; /* NULL in version 1, which has the next two instead. */
    const uint64_t *callers;
    size_t n_callers;
    KpChunkState state;
} Reader;

static inline uint8_t take_callers(Reader *reader, const uint64_t **callers)
{
    uint8_t n_callers = kp_take_up_to(&reader->cursor, MIN(KP_MAX_CALLERS, reader->n_callers));

    *callers = reader->callers;
    reader->callers += n_callers;
    reader->n_callers -= n_callers;
    return n_callers;
}

/* A sample whose stack was lost to damage still counts, with no address. */
static inline void take_stack(Reader *reader, KpSample *sample)
{
    const GArray *stacks = reader->stacks->stacks;
    uint64_t number = kp_take_number(&reader->cursor);
    KpStoredStack stack =
        number < stacks->len ? g_array_index(stacks, KpStoredStack, number) : (KpStoredStack){0};

    kp_take_change(&reader->cursor, &stack.leaf);
    sample->stack_complete &= stack.is_known;
    if (!stack.is_known || !(stack.n_kernel_callers | stack.n_user_callers))
        return;
    sample->address = stack.leaf;
    sample->kernel_callers = &g_array_index(reader->stacks->callers, uint64_t, stack.first_caller);
    sample->user_callers = sample->kernel_callers + stack.n_kernel_callers;
    sample->n_kernel_callers = stack.n_kernel_callers;
    sample->n_user_callers = stack.n_user_callers;
}

static inline bool take_sample(Reader *reader, uint8_t tag, KpSample *sample)
{
    KpChunkState *state = &reader->state;
    KpCursor *cursor = &reader->cursor;
    KpMode mode = tag & TAG_MODE_MASK;

    if (mode >= KP_N_MODES)
        return false;
    state->time_us += kp_take_change(cursor, &state->time_step_us);
    *sample = (KpSample){
        .time_ns = state->time_us * KP_NS_PER_US,
        .mode = mode,
        .stack_complete = tag & TAG_COMPLETE,
    };
    if (tag & TAG_CALLERS && reader->stacks)
        take_stack(reader, sample);
    else
        sample->address = kp_take_change(cursor, &state->addresses[mode]);
    if (tag & TAG_ORIGIN) {
        state->thread = kp_take_up_to(cursor, KP_MAX_INDEX - 1);
        state->context = kp_take_up_to(cursor, KP_MAX_INDEX - 1);
        state->boot = kp_take_up_to(cursor, UINT16_MAX);
        state->event = kp_take_up_to(cursor, UINT8_MAX);
    }
    if (tag & TAG_PERIOD)
        kp_take_change(cursor, &state->periods[kp_mode_is_guest(mode)]);
    sample->period = state->periods[kp_mode_is_guest(mode)];
    sample->thread = state->thread;
    sample->context = state->context;
    sample->boot = state->boot;
    sample->event = state->event;
    if (tag & TAG_CALLERS && !reader->stacks) {
        sample->n_kernel_callers = take_callers(reader, &sample->kernel_callers);
        sample->n_user_callers = take_callers(reader, &sample->user_callers);
    }
    return !cursor->malformed;
}

static bool send_record(KpCursor packed, KpSink *sink)
{
    KpRecord *record = kp_record_read(packed.at, packed.end - packed.at);

    if (!record)
        return false;
    /* A kind that a later release added is passed over. */
    if (record->kind_case != KP_RECORD__KIND__NOT_SET)
        kp_sink_record(sink, record);
    kp_message_free(record);
    return true;
}

static bool send_entries(Reader reader, KpSink *repeats, KpSink *sink)
{
    KpBatch batch;
    bool ok = !reader.cursor.malformed;

    batch.sink = sink;
    batch.n_samples = 0;
    while (ok && reader.cursor.at < reader.cursor.end) {
        uint8_t tag = *reader.cursor.at++;

        if (tag < TAG_RECORD) {
            ok = take_sample(&reader, tag, kp_batch_next(&batch));
            if (ok)
                kp_batch_commit(&batch);
            continue;
        }
        KpCursor packed = kp_take_part(&reader.cursor);
        ok = !packed.malformed;
        if (ok && (tag == TAG_RECORD || (tag == TAG_REPEATED_RECORD && repeats))) {
            kp_batch_flush(&batch);
            ok = send_record(packed, tag == TAG_RECORD ? sink : repeats);
        }
    }
    kp_batch_flush(&batch);
    return ok;
}

bool kp_chunk_read(KpCursor contents, KpStackReader *stacks, KpSink *repeats, KpSink *sink)
{
    kp_stack_reader_take(stacks, &contents);
    return send_entries((Reader){contents, stacks}, repeats, sink);
}

bool kp_chunk_preview(KpCursor contents, KpSink *repeats, KpSink *sink)
{
    bool has_stacks = kp_stacks_pass_over(&contents);
    KpStackReader none;

    kp_stack_reader_init(&none);
    send_entries((Reader){contents, &none}, repeats, sink);
    kp_stack_reader_clear(&none);
    return has_stacks;
}

bool kp_chunk_read_version_1(const uint64_t *contents, size_t size_bytes, KpSink *repeats,
                             KpSink *sink)
{
    if (size_bytes < sizeof(uint64_t) || contents[0] >= size_bytes / sizeof(uint64_t))
        return false;
    KpCursor entries = {(const uint8_t *)(contents + 1 + contents[0]),
                        (const uint8_t *)contents + size_bytes};
    return send_entries((Reader){entries, NULL, contents + 1, contents[0]}, repeats, sink);
}
