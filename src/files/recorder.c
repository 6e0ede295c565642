#include "src/files/recorder.h"

#include <unistd.h>

#include "base/error.h"
#include "base/vm-state.h"
#include "src/files/recording.h"

/* A chunk's copy is written at least this many chunks later, so that one fault seldom hits both. */
#define CHUNKS_BETWEEN_COPIES 8
#define CHUNKS_BETWEEN_INDEXES 120

/* An ended VM is repeated once, or else a file would grow with the square of its length. */
static bool is_repeated(const KpRecorder *recorder, uint32_t vm)
{
    return !kp_vm_state_is_gone(kp_record_index_vm(recorder->record_index, vm)->state) ||
           g_hash_table_contains(recorder->just_ended, GUINT_TO_POINTER(vm));
}

static void on_repeated_record(KpSink *sink, const KpRecord *record)
{
    KpRecorder *recorder = (KpRecorder *)((char *)sink - offsetof(KpRecorder, repeats));

    if ((record->kind_case == KP_RECORD__KIND_VM && !is_repeated(recorder, record->vm->vm)) ||
        (record->kind_case == KP_RECORD__KIND_THREAD && !is_repeated(recorder, record->thread->vm)))
        return;
    kp_chunk_add_record(&recorder->chunk, record, true);
}

static void add_chunk(KpRecorder *recorder, KpChunkKind kind, GByteArray *contents)
{
    GByteArray *out = recorder->unwritten;
    KpChunkHeader header = {KP_CHUNK_MAGIC, (char)kind, .content_bytes = contents->len};
    size_t start = out->len;

    if (!contents->len)
        return;
    size_t room_bytes = ZSTD_compressBound(header.content_bytes);
    g_byte_array_set_size(out, start + sizeof(header) + room_bytes);
    size_t stored_bytes = ZSTD_compress2(recorder->zstd, out->data + start + sizeof(header),
                                         room_bytes, contents->data, header.content_bytes);
    /* With that much room, it can lack only memory. */
    if (ZSTD_isError(stored_bytes))
        kp_out_of_memory();
    header.stored_bytes = stored_bytes;
    header.crc = kp_header_crc(&header);
    memcpy(out->data + start, &header, sizeof(header));
    g_byte_array_set_size(out, start + sizeof(header) + header.stored_bytes);
    g_byte_array_set_size(contents, 0);
}

static void write_older_copies(KpRecorder *recorder)
{
    GByteArray *older = recorder->copies[1];

    add_chunk(recorder, KP_CHUNK_OF_COPIES, older);
    recorder->copies[1] = recorder->copies[0];
    recorder->copies[0] = older;
}

/* Without this, damage to a VM's record and its copy would leave its samples with no VM. */
static void repeat_records(KpRecorder *recorder)
{
    kp_record_index_replay(recorder->record_index, &recorder->repeats);
    g_hash_table_remove_all(recorder->just_ended);
}

static void close_chunk(KpRecorder *recorder)
{
    kp_chunk_finish(&recorder->chunk, recorder->contents, recorder->copies[0]);
    add_chunk(recorder, KP_CHUNK_OF_ENTRIES, recorder->contents);
    if (recorder->has_measured && !recorder->useful_bytes)
        recorder->useful_bytes = recorder->size_bytes + recorder->unwritten->len;
    if (recorder->chunk.number % CHUNKS_BETWEEN_COPIES == 0)
        write_older_copies(recorder);
    if (recorder->chunk.number % CHUNKS_BETWEEN_INDEXES == 0 && !recorder->has_ended)
        repeat_records(recorder);
}

static void close_chunk_if_full(KpRecorder *recorder)
{
    if (kp_chunk_is_full(&recorder->chunk))
        close_chunk(recorder);
}

static void on_record(KpSink *sink, const KpRecord *record)
{
    KpRecorder *recorder = (KpRecorder *)sink;

    recorder->has_measured |= record->kind_case == KP_RECORD__KIND_INTERVAL;
    if (record->kind_case == KP_RECORD__KIND_LOSS) {
        recorder->lost_samples += record->loss->lost_samples;
        recorder->throttles += record->loss->throttles;
    }
    if (record->kind_case == KP_RECORD__KIND_CLOCK)
        recorder->has_ended = record->clock->last;
    /* A shorter recording ends with the copies of all its chunks. */
    if (record->kind_case == KP_RECORD__KIND_CLOCK && recorder->has_ended &&
        recorder->chunk.number >= CHUNKS_BETWEEN_COPIES)
        repeat_records(recorder);
    if (record->kind_case == KP_RECORD__KIND_VM && kp_vm_state_is_gone(record->vm->state))
        g_hash_table_add(recorder->just_ended, GUINT_TO_POINTER(record->vm->vm));
    if (record->kind_case != KP_RECORD__KIND_CONTEXT)
        kp_record_index_add(recorder->record_index, record);
    kp_chunk_add_record(&recorder->chunk, record, false);
    close_chunk_if_full(recorder);
}

static void on_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    KpRecorder *recorder = (KpRecorder *)sink;

    recorder->samples += n_samples;
    recorder->has_measured = true;
    for (size_t i = 0; i < n_samples; i++) {
        kp_chunk_add_sample(&recorder->chunk, &samples[i]);
        close_chunk_if_full(recorder);
    }
}

const char *kp_recorder_give_up(const KpRecorder *recorder)
{
    /* A write that failed may still have added whole chunks. */
    if (recorder->useful_bytes &&
        lseek(recorder->file.fd, 0, SEEK_CUR) >= (off_t)recorder->useful_bytes)
        return recorder->kept_line;
    kp_output_file_undo(&recorder->file);
    return NULL;
}

static const char *on_sudden_end(KpLastStep *step)
{
    return kp_recorder_give_up((KpRecorder *)((char *)step - offsetof(KpRecorder, last_step)));
}

static bool create_file(KpRecorder *recorder, GError **error)
{
    const KpOutputFile *file = &recorder->file;

    if (!kp_output_file_create(&recorder->file, recorder->path, error))
        return false;
    kp_last_step_add(&recorder->last_step);
    if (file->directory >= 0)
        recorder->kept_line =
            g_strdup_printf("What was recorded until then is in %s.%s", kp_shown(file->path),
                            file->moved_aside ? kp_format(" The earlier file is now %s.",
                                                          kp_shown(file->moved_aside))
                                              : "");
    return true;
}

KpRecorder *kp_recorder_new(const char *path)
{
    KpRecordingHeader header = {KP_RECORDING_MAGIC, KP_RECORDING_VERSION};
    KpRecorder *recorder = KP_NEW((KpRecorder){
        .sink = {on_record, on_samples},
        .repeats = {on_repeated_record},
        .path = g_strdup(path),
        .file = {.fd = -1, .directory = -1},
        .last_step = {on_sudden_end},
        .zstd = kp_allocated(ZSTD_createCCtx()),
        .record_index = kp_record_index_new(),
        .just_ended = g_hash_table_new(NULL, NULL),
        .copies = {g_byte_array_new(), g_byte_array_new()},
        .first_copies = g_byte_array_new(),
        .contents = g_byte_array_new(),
        .unwritten = g_byte_array_new(),
    });

    ZSTD_CCtx_setParameter(recorder->zstd, ZSTD_c_checksumFlag, 1);
    kp_chunk_writer_init(&recorder->chunk);
    header.crc = kp_header_crc(&header);
    g_byte_array_append(recorder->unwritten, (const uint8_t *)&header, sizeof(header));
    return recorder;
}

/* All else needs the first flush, so its copy cannot wait: the recorder may be killed by then. */
static void copy_first_flush(KpRecorder *recorder)
{
    const GByteArray *latest = recorder->copies[0];

    if (recorder->size_bytes)
        add_chunk(recorder, KP_CHUNK_OF_COPIES, recorder->first_copies);
    else if (recorder->chunk.number < CHUNKS_BETWEEN_COPIES)
        g_byte_array_append(recorder->first_copies, latest->data, latest->len);
}

bool kp_recorder_flush(KpRecorder *recorder, GError **error)
{
    if (recorder->file.fd < 0 && !create_file(recorder, error))
        return false;
    if (recorder->chunk.entries->len)
        close_chunk(recorder);
    if (!recorder->has_ended)
        copy_first_flush(recorder);
    for (size_t i = 0; recorder->has_ended && i < G_N_ELEMENTS(recorder->copies); i++)
        write_older_copies(recorder);

    size_t size_bytes = recorder->unwritten->len;
    bool ok = kp_write_all(recorder->file.fd, recorder->unwritten->data, size_bytes) ||
              kp_fail_file(error, "write to", recorder->path);
    recorder->size_bytes += ok ? size_bytes : 0;
    g_byte_array_set_size(recorder->unwritten, 0);
    if (!ok)
        kp_recorder_give_up(recorder);
    return ok;
}

void kp_recorder_free(KpRecorder *recorder)
{
    kp_last_step_remove(&recorder->last_step);
    kp_output_file_close(&recorder->file);
    ZSTD_freeCCtx(recorder->zstd);
    kp_chunk_writer_clear(&recorder->chunk);
    kp_record_index_free(recorder->record_index);
    g_hash_table_unref(recorder->just_ended);
    g_byte_array_unref(recorder->copies[0]);
    g_byte_array_unref(recorder->copies[1]);
    g_byte_array_unref(recorder->first_copies);
    g_byte_array_unref(recorder->contents);
    g_byte_array_unref(recorder->unwritten);
    g_free(recorder->kept_line);
    g_free(recorder->path);
    g_free(recorder);
}
