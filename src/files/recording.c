#include "src/files/recording.h"

#include <inttypes.h>
#include <zlib.h>
#include <zstd.h>

#include "base/error.h"
#include "base/notes.h"
#include "src/files/chunk.h"
#include "src/files/salvage.h"

/* How far past damage the reader looks ahead, and how much a file may make that cost in all. */
#define REACH_BYTES ((size_t)32 << 20)
#define SEARCH_BYTES ((uint64_t)1 << 30)
/* How much of a file's start may be damaged before it no longer passes for a recording. */
#define FIRST_CHUNK_REACH_BYTES ((size_t)4 << 20)

typedef struct {
    KpSalvage salvage;
    KpStream *stream;
    ZSTD_DCtx *zstd;
    GByteArray *contents;
    uint64_t damaged_bytes;
    uint64_t first_damage_offset;
    KpStackReader stacks;
    uint64_t next_chunk; /* The number that is due. */
    uint64_t n_missing;  /* Chunks that were damaged, or are not in the file. */
    uint64_t searched_bytes;
    uint64_t previewed_bytes;
    uint64_t preview_end; /* The offset at which the last preview stopped. */
    bool has_begun;       /* The file's header or a chunk has come. */
    bool ends_in_damage;
    bool follows_damage; /* No chunk of entries has come since. */
    bool has_gap;        /* Version 1 numbers no chunks, so this stands for `n_missing`. */
} Reader;

uint32_t kp_header_crc(const void *header)
{
    return crc32(0, header, offsetof(KpChunkHeader, crc));
}

static void skip_damage(Reader *reader, size_t size_bytes)
{
    if (!reader->damaged_bytes)
        reader->first_damage_offset = reader->stream->offset;
    reader->damaged_bytes += size_bytes;
    reader->ends_in_damage = reader->follows_damage = true;
    kp_stream_consume(reader->stream, size_bytes);
}

/* The stream holds a header's worth at `at`, for this function and the next. */
static bool is_chunk(const KpStream *stream, size_t at, KpChunkHeader *header)
{
    memcpy(header, stream->bytes + at, sizeof(*header));
    return memcmp(header->magic, KP_CHUNK_MAGIC, sizeof(header->magic)) == 0 &&
           header->crc == kp_header_crc(header) && header->stored_bytes <= KP_MAX_CHUNK_BYTES &&
           header->content_bytes <= KP_MAX_CHUNK_BYTES;
}

static bool is_recording(const KpStream *stream, size_t at)
{
    KpRecordingHeader header;

    memcpy(&header, stream->bytes + at, sizeof(header));
    return memcmp(header.magic, KP_RECORDING_MAGIC, sizeof(header.magic)) == 0 &&
           header.crc == kp_header_crc(&header);
}

/* The first header of either kind that starts from `at` and before `end`; or else `end`. */
static size_t find_header(KpStream *stream, size_t at, size_t end)
{
    KpChunkHeader header;

    while (at < end && kp_stream_need(stream, at + sizeof(header))) {
        if (is_chunk(stream, at, &header) || is_recording(stream, at))
            return at;
        /* A chunk and a recording start with the same letter. */
        size_t stop = MIN(end, stream->size_bytes);
        const uint8_t *next = memchr(stream->bytes + at + 1, KP_CHUNK_MAGIC[0], stop - at - 1);
        at = next ? (size_t)(next - stream->bytes) : stop;
    }
    return end;
}

/*
 * A chunk that has lost bytes claims the start of the next one, and so is less than it says. The
 * caller passes over all that this searches, so no byte is searched twice.
 */
static size_t true_size(KpStream *stream, size_t at, const KpChunkHeader *header)
{
    size_t end = at + sizeof(*header) + header->stored_bytes;
    KpChunkHeader next;

    if (kp_stream_need(stream, end + sizeof(next)) && is_chunk(stream, end, &next))
        return end - at;
    return find_header(stream, at + sizeof(*header), end) - at;
}

/* Moves `at` to the next chunk within reach that is all in the stream, and adds to `cost`. */
static bool find_chunk_ahead(KpStream *stream, size_t *at, KpChunkHeader *header, uint64_t *cost)
{
    while (*at < REACH_BYTES && *cost < SEARCH_BYTES) {
        size_t start = find_header(stream, *at, REACH_BYTES);

        *cost += MIN(start, stream->size_bytes) - *at;
        *at = start;
        if (start == REACH_BYTES || !is_chunk(stream, start, header))
            return false;
        size_t size_bytes = true_size(stream, start, header);
        *cost += size_bytes;
        if (size_bytes == sizeof(*header) + header->stored_bytes)
            return kp_stream_need(stream, start + size_bytes);
        *at += size_bytes;
    }
    return false;
}

bool kp_recording_has_chunk(KpStream *stream)
{
    return find_header(stream, 0, FIRST_CHUNK_REACH_BYTES) < FIRST_CHUNK_REACH_BYTES;
}

/* The chunk is whole in the stream, at that offset. */
static KpCursor unpack(Reader *reader, const KpChunkHeader *header, size_t offset, GByteArray *out)
{
    g_byte_array_set_size(out, header->content_bytes);
    size_t size_bytes =
        ZSTD_decompressDCtx(reader->zstd, out->data, out->len,
                            reader->stream->bytes + offset + sizeof(*header), header->stored_bytes);

    return (KpCursor){out->data, out->data + out->len, size_bytes != out->len};
}

static void preview_chunk(KpPreview *preview, const KpChunkHeader *header, KpCursor contents)
{
    if (contents.malformed)
        return;
    if (header->kind == KP_CHUNK_OF_VERSION_1) {
        kp_chunk_read_version_1((const uint64_t *)contents.at, header->content_bytes,
                                &preview->repeats, &preview->sink);
    } else {
        kp_take_number(&contents);
        preview->has_stacks |= kp_chunk_preview(contents, &preview->repeats, &preview->sink);
    }
}

/* Records are lost for good, so the next repeated ones must tell whose the samples until then are.
 */
static void make_up_for_records(Reader *reader)
{
    reader->salvage.lacks_records = true;
    if (reader->stream->offset < reader->preview_end)
        return;

    g_autoptr(GByteArray) contents = g_byte_array_sized_new(4096);
    g_auto(KpPreview) preview = {0};
    KpChunkHeader header;
    size_t at = 0;

    kp_preview_init(&preview);
    for (; !preview.has_repeats &&
           find_chunk_ahead(reader->stream, &at, &header, &reader->previewed_bytes);
         at += sizeof(header) + header.stored_bytes) {
        if (header.kind != KP_CHUNK_OF_ENTRIES && header.kind != KP_CHUNK_OF_VERSION_1)
            continue;
        reader->previewed_bytes += header.content_bytes;
        preview_chunk(&preview, &header, unpack(reader, &header, at, contents));
    }
    reader->preview_end = reader->stream->offset + at;
    kp_salvage_take(&reader->salvage, &preview);
}

static void pass_over_chunks(Reader *reader, uint64_t number)
{
    if (number > reader->next_chunk)
        make_up_for_records(reader);
    reader->n_missing += number - reader->next_chunk;
    reader->next_chunk = number;
}

/* Sends the copies of the chunks that are due before chunk `end`. False once it has seen that
 * one's. */
static bool send_copies(Reader *reader, KpCursor copies, uint64_t end)
{
    while (!copies.malformed && copies.at < copies.end) {
        KpCursor copy = kp_take_part(&copies);
        uint64_t number = kp_take_number(&copy);

        if (number >= end)
            return false;
        if (copy.malformed || number < reader->next_chunk)
            continue;
        pass_over_chunks(reader, number);
        reader->next_chunk++;
        reader->n_missing++;
        if (!kp_chunk_read(copy, &reader->stacks, NULL, &reader->salvage.sink))
            make_up_for_records(reader);
    }
    return true;
}

/* Chunk `end` may need what the missing ones before it defined, so their copies are sent first. */
static void find_copies(Reader *reader, uint64_t end)
{
    g_autoptr(GByteArray) contents = g_byte_array_sized_new(4096);
    KpChunkHeader header;

    for (size_t at = 0; reader->next_chunk < end &&
                        find_chunk_ahead(reader->stream, &at, &header, &reader->searched_bytes);
         at += sizeof(header) + header.stored_bytes) {
        if (header.kind != KP_CHUNK_OF_COPIES)
            continue;
        reader->searched_bytes += header.content_bytes;
        if (!send_copies(reader, unpack(reader, &header, at, contents), end))
            break;
    }
    pass_over_chunks(reader, end);
}

/* A chunk that was cut off can reach into a recording that was appended to it. NULL if not. */
static const uint8_t *recording_within(KpStream *stream, size_t size_bytes)
{
    size_bytes += strlen(KP_RECORDING_MAGIC) - 1;
    kp_stream_need(stream, size_bytes);
    return memmem(stream->bytes, MIN(size_bytes, stream->size_bytes), KP_RECORDING_MAGIC,
                  strlen(KP_RECORDING_MAGIC));
}

static KpSink *sink_for_repeats(Reader *reader)
{
    return reader->salvage.lacks_records ? &reader->salvage.sink : NULL;
}

static bool read_version_1(Reader *reader)
{
    /* Damage before the first chunk's place took only the file's header. */
    if (reader->follows_damage && reader->stream->offset > sizeof(KpRecordingHeader)) {
        reader->has_gap = true;
        make_up_for_records(reader);
    }
    reader->follows_damage = false;
    return kp_chunk_read_version_1((const uint64_t *)reader->contents->data, reader->contents->len,
                                   sink_for_repeats(reader), &reader->salvage.sink);
}

static bool read_chunk(Reader *reader, const KpChunkHeader *header)
{
    /* Copies that come by themselves matter only where the last chunks were lost. */
    if (header->kind == KP_CHUNK_OF_COPIES && !reader->follows_damage &&
        !recording_within(reader->stream, sizeof(*header) + header->stored_bytes))
        return true;
    KpCursor contents = unpack(reader, header, 0, reader->contents);
    if (contents.malformed)
        return false;
    if (header->kind == KP_CHUNK_OF_COPIES) {
        send_copies(reader, contents, UINT64_MAX);
        return true;
    }
    if (header->kind == KP_CHUNK_OF_VERSION_1)
        return read_version_1(reader);

    uint64_t number = kp_take_up_to(&contents, INT64_MAX);
    if (header->kind != KP_CHUNK_OF_ENTRIES || contents.malformed || number < reader->next_chunk)
        return false;
    if (number > reader->next_chunk)
        find_copies(reader, number);
    reader->next_chunk++;
    reader->follows_damage = false;
    if (kp_chunk_read(contents, &reader->stacks, sink_for_repeats(reader), &reader->salvage.sink))
        return true;
    reader->n_missing++;
    reader->salvage.lacks_records = true;
    return false;
}

static bool read_header(Reader *reader, GError **error)
{
    KpRecordingHeader header;

    /* Each recording numbers its VMs and threads from 0, so two cannot be read as one. */
    if (reader->has_begun)
        return kp_fail(error, KP_ERROR_MALFORMED,
                       "a second recording starts after its first %" PRIu64 " bytes\n"
                       "Read each recording by itself. To compare two, use report --baseline.",
                       reader->stream->offset);
    memcpy(&header, reader->stream->bytes, sizeof(header));
    if (header.version < 1 || header.version > KP_RECORDING_VERSION)
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "it has format version %u, and this kvmprof reads up to version %d\n"
                       "Use a newer kvmprof.",
                       header.version, KP_RECORDING_VERSION);
    reader->has_begun = true;
    reader->follows_damage = false;
    kp_stream_consume(reader->stream, sizeof(header));
    return true;
}

/* False if the file ends within the chunk. */
static bool take_chunk(Reader *reader, const KpChunkHeader *header)
{
    KpStream *stream = reader->stream;
    size_t size_bytes = true_size(stream, 0, header);

    reader->has_begun = true;
    reader->ends_in_damage = false;
    if (size_bytes > stream->size_bytes)
        return false;
    if (size_bytes == sizeof(*header) + header->stored_bytes && read_chunk(reader, header)) {
        kp_stream_consume(stream, size_bytes);
        return true;
    }
    const uint8_t *next = recording_within(stream, size_bytes);
    skip_damage(reader, next ? (size_t)(next - stream->bytes) : size_bytes);
    return true;
}

static bool read_chunks(Reader *reader, GError **error)
{
    KpStream *stream = reader->stream;
    KpChunkHeader header;

    while (kp_stream_need(stream, sizeof(header))) {
        if (is_recording(stream, 0)) {
            if (!read_header(reader, error))
                return false;
        } else if (!is_chunk(stream, 0, &header)) {
            const uint8_t *next =
                memchr(stream->bytes + 1, KP_CHUNK_MAGIC[0], stream->size_bytes - 1);

            skip_damage(reader, next ? (size_t)(next - stream->bytes) : stream->size_bytes);
        } else if (!take_chunk(reader, &header)) {
            break;
        }
    }
    return true;
}

static bool note_what_is_missing(Reader *reader, GError **error)
{
    const KpSalvage *salvage = &reader->salvage;
    KpLossRecord loss = KP_LOSS_RECORD__INIT;

    if (!salvage->has_run)
        return kp_fail(error, KP_ERROR_MALFORMED,
                       "it is %s before anything whole was recorded\n"
                       "Copy the file again, or record again.",
                       reader->damaged_bytes ? "damaged" : "cut off");
    loss.has_gap =
        reader->n_missing || reader->has_gap || (reader->follows_damage && !salvage->has_ended);
    if (loss.has_gap)
        KP_SINK_SEND(salvage->next, LOSS, loss, &loss);
    if (reader->damaged_bytes)
        KP_NOTE(salvage->next, KP_NO_VM, RECORDING_DAMAGED, KP_DECIMAL(reader->damaged_bytes),
                KP_DECIMAL(reader->first_damage_offset));
    else if (reader->n_missing)
        KP_NOTE(salvage->next, KP_NO_VM, RECORDING_LACKS_CHUNKS, KP_DECIMAL(reader->n_missing));
    if (!salvage->has_ended && !reader->ends_in_damage)
        KP_NOTE(salvage->next, KP_NO_VM, RECORDING_CUT_OFF);
    kp_salvage_note(salvage);
    return true;
}

bool kp_recording_read(KpStream *stream, KpSink *sink, GError **error)
{
    g_autoptr(GByteArray) contents = g_byte_array_sized_new(4096);
    Reader reader = {
        .stream = stream, .zstd = kp_allocated(ZSTD_createDCtx()), .contents = contents};

    kp_salvage_init(&reader.salvage, sink);
    kp_stack_reader_init(&reader.stacks);
    bool ok = read_chunks(&reader, error) && note_what_is_missing(&reader, error);
    kp_stack_reader_clear(&reader.stacks);
    kp_salvage_clear(&reader.salvage);
    ZSTD_freeDCtx(reader.zstd);
    return ok;
}
