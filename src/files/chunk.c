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

static uint8_t *put_number(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = number | 0x80;
    *at++ = number;
    return at;
}

static uint8_t *put_change(uint8_t *at, uint64_t *previous, uint64_t value)
{
    uint64_t change = value - *previous;

    *previous = value;
    return put_number(at, change << 1 ^ -(change >> 63));
}

void kp_chunk_writer_init(KpChunkWriter *writer)
{
    *writer = (KpChunkWriter){g_byte_array_new(), g_byte_array_new()};
}

void kp_chunk_add_record(KpChunkWriter *writer, const KpRecord *record, bool repeated)
{
    uint8_t head[16] = {repeated ? TAG_REPEATED_RECORD : TAG_RECORD};
    size_t size_bytes = kp_record__get_packed_size(record);
    GByteArray *entries = writer->entries;

    g_byte_array_append(entries, head, put_number(head + 1, size_bytes) - head);
    g_byte_array_set_size(entries, entries->len + size_bytes);
    kp_record__pack(record, entries->data + entries->len - size_bytes);
}

static uint8_t *put_origin(uint8_t *at, KpChunkState *state, const KpSample *sample)
{
    at = put_number(at, state->thread = sample->thread);
    at = put_number(at, state->context = sample->context);
    at = put_number(at, state->boot = sample->boot);
    return put_number(at, state->event = sample->event);
}

void kp_chunk_add_sample(KpChunkWriter *writer, const KpSample *sample)
{
    KpChunkState *state = &writer->state;
    uint64_t *period = &state->periods[kp_mode_is_guest(sample->mode)];
    uint64_t time_us = sample->time_ns / KP_NS_PER_US;
    uint8_t entry[MAX_SAMPLE_BYTES];
    uint8_t tag = sample->mode | (sample->stack_complete ? TAG_COMPLETE : 0);
    uint8_t *at = put_change(entry + 1, &state->time_step_us, time_us - state->time_us);

    state->time_us = time_us;
    at = put_change(at, &state->addresses[sample->mode], sample->address);
    if (sample->thread != state->thread || sample->context != state->context ||
        sample->boot != state->boot || sample->event != state->event) {
        tag |= TAG_ORIGIN;
        at = put_origin(at, state, sample);
    }
    if (sample->period != *period) {
        tag |= TAG_PERIOD;
        at = put_change(at, period, sample->period);
    }
    if (sample->n_kernel_callers || sample->n_user_callers) {
        tag |= TAG_CALLERS;
        at = put_number(put_number(at, sample->n_kernel_callers), sample->n_user_callers);
        g_byte_array_append(writer->callers, (const uint8_t *)sample->kernel_callers,
                            sample->n_kernel_callers * sizeof(uint64_t));
        g_byte_array_append(writer->callers, (const uint8_t *)sample->user_callers,
                            sample->n_user_callers * sizeof(uint64_t));
    }
    entry[0] = tag;
    g_byte_array_append(writer->entries, entry, at - entry);
}

size_t kp_chunk_size_bytes(const KpChunkWriter *writer)
{
    return writer->entries->len + writer->callers->len;
}

void kp_chunk_finish(KpChunkWriter *writer, GByteArray *out)
{
    uint64_t n_callers = writer->callers->len / sizeof(uint64_t);

    g_byte_array_append(out, (const uint8_t *)&n_callers, sizeof(n_callers));
    g_byte_array_append(out, writer->callers->data, writer->callers->len);
    g_byte_array_append(out, writer->entries->data, writer->entries->len);
    g_byte_array_set_size(writer->callers, 0);
    g_byte_array_set_size(writer->entries, 0);
    writer->state = (KpChunkState){0};
}

void kp_chunk_writer_clear(KpChunkWriter *writer)
{
    g_byte_array_unref(writer->entries);
    g_byte_array_unref(writer->callers);
}

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
    const uint64_t *callers;
    size_t n_callers;
    KpChunkState state;
    bool malformed;
} Reader;

static inline uint64_t take_number(Reader *reader)
{
    uint64_t number = 0;

    for (unsigned shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
        uint8_t byte = *reader->at++;

        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    reader->malformed = true;
    return 0;
}

static inline uint64_t take_up_to(Reader *reader, uint64_t max)
{
    uint64_t number = take_number(reader);

    reader->malformed |= number > max;
    return number > max ? 0 : number;
}

static inline uint64_t take_change(Reader *reader, uint64_t *previous)
{
    uint64_t number = take_number(reader);

    return *previous += number >> 1 ^ -(number & 1);
}

static inline uint8_t take_callers(Reader *reader, const uint64_t **callers)
{
    uint8_t n_callers = take_up_to(reader, MIN(KP_MAX_CALLERS, reader->n_callers));

    *callers = reader->callers;
    reader->callers += n_callers;
    reader->n_callers -= n_callers;
    return n_callers;
}

static inline bool take_sample(Reader *reader, uint8_t tag, KpSample *sample)
{
    KpChunkState *state = &reader->state;
    KpMode mode = tag & TAG_MODE_MASK;

    if (mode >= KP_N_MODES)
        return false;
    state->time_us += take_change(reader, &state->time_step_us);
    take_change(reader, &state->addresses[mode]);
    if (tag & TAG_ORIGIN) {
        state->thread = take_up_to(reader, KP_MAX_INDEX - 1);
        state->context = take_up_to(reader, KP_MAX_INDEX - 1);
        state->boot = take_up_to(reader, UINT16_MAX);
        state->event = take_up_to(reader, UINT8_MAX);
    }
    if (tag & TAG_PERIOD)
        take_change(reader, &state->periods[kp_mode_is_guest(mode)]);
    *sample = (KpSample){
        .time_ns = state->time_us * KP_NS_PER_US,
        .period = state->periods[kp_mode_is_guest(mode)],
        .address = state->addresses[mode],
        .thread = state->thread,
        .context = state->context,
        .boot = state->boot,
        .event = state->event,
        .mode = mode,
        .stack_complete = tag & TAG_COMPLETE,
    };
    if (tag & TAG_CALLERS) {
        sample->n_kernel_callers = take_callers(reader, &sample->kernel_callers);
        sample->n_user_callers = take_callers(reader, &sample->user_callers);
    }
    return !reader->malformed;
}

static bool send_record(const uint8_t *packed, size_t size_bytes, KpSink *sink)
{
    KpRecord *record = kp_record_read(packed, size_bytes);

    if (!record)
        return false;
    /* A kind that a later release added is passed over. */
    if (record->kind_case != KP_RECORD__KIND__NOT_SET)
        kp_sink_record(sink, record);
    kp_message_free(record);
    return true;
}

bool kp_chunk_read(const uint64_t *contents, size_t size_bytes, bool with_repeated, KpSink *sink)
{
    if (size_bytes < sizeof(uint64_t) || contents[0] >= size_bytes / sizeof(uint64_t))
        return false;

    KpBatch batch;
    Reader reader = {
        .at = (const uint8_t *)(contents + 1 + contents[0]),
        .end = (const uint8_t *)contents + size_bytes,
        .callers = contents + 1,
        .n_callers = contents[0],
    };
    bool ok = true;

    batch.sink = sink;
    batch.n_samples = 0;
    while (ok && reader.at < reader.end) {
        uint8_t tag = *reader.at++;

        if (tag < TAG_RECORD) {
            ok = take_sample(&reader, tag, kp_batch_next(&batch));
            if (ok)
                kp_batch_commit(&batch);
            continue;
        }
        uint64_t record_bytes = take_number(&reader);
        ok = !reader.malformed && record_bytes <= (size_t)(reader.end - reader.at);
        if (ok && (tag == TAG_RECORD || (tag == TAG_REPEATED_RECORD && with_repeated))) {
            kp_batch_flush(&batch);
            ok = send_record(reader.at, record_bytes, sink);
        }
        reader.at += ok ? record_bytes : 0;
    }
    kp_batch_flush(&batch);
    return ok;
}
