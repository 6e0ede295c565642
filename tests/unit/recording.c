#include "tests/unit/limit.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/output-file.h"
#include "src/files/chunk.h"
#include "src/files/message.h"
#include "src/files/recorder.h"
#include "src/files/recording.h"
#include "tests/unit/directory.h"
#include "tests/unit/streams.h"

#define N_CHUNKS 4

typedef struct {
    KpCapture sent;
    uint8_t *bytes;
    size_t size_bytes;
    size_t chunk_ends[N_CHUNKS + 1];
} Written;

static void written_clear(Written *written)
{
    kp_capture_clear(&written->sent);
    g_free(written->bytes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Written, written_clear)

static size_t chunk_end(const uint8_t *bytes, size_t start)
{
    KpChunkHeader header;

    memcpy(&header, bytes + start, sizeof(header));
    return start + sizeof(header) + header.stored_bytes;
}

static void write_recording(Written *written, guint32 seed, size_t samples_per_flush)
{
    const char *path = "r";
    g_autoptr(KpRecorder) recorder = kp_recorder_new(path);
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);

    written->sent = kp_capture();
    KpTee both = kp_tee(&recorder->sink, &written->sent.sink);
    kp_send_test_run(&both.sink);
    for (size_t i = 0; i < N_CHUNKS; i++) {
        kp_send_random_samples(&both.sink, random, samples_per_flush);
        kp_send_clock(&both.sink, i, i + 1 == N_CHUNKS);
        cr_assert(kp_recorder_flush(recorder, NULL));
    }
    cr_assert(g_file_get_contents(path, (char **)&written->bytes, &written->size_bytes, NULL));
    for (size_t i = 0, at = sizeof(KpRecordingHeader); i < N_CHUNKS; i++) {
        while (written->bytes[at + offsetof(KpChunkHeader, kind)] == KP_CHUNK_OF_COPIES)
            at = chunk_end(written->bytes, at);
        written->chunk_ends[i] = at = chunk_end(written->bytes, at);
    }
}

TestSuite(recording, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

Test(recording, gives_back_every_sample_and_record)
{
    for (guint32 seed = 1; seed <= 4; seed++) {
        g_auto(Written) written = {0};
        g_auto(KpCapture) read = kp_capture();

        write_recording(&written, seed, seed == 1 ? 20000 : 300);
        cr_assert(kp_read_bytes(written.bytes, written.size_bytes, &read.sink, NULL));
        cr_assert_eq(read.records->len, written.sent.records->len);
        cr_assert_eq(read.samples->len, written.sent.samples->len);
        cr_assert_str_empty(read.notes->str);
        for (unsigned i = 0; i < read.samples->len; i++)
            if (!g_str_equal(read.samples->pdata[i], written.sent.samples->pdata[i]))
                cr_assert_str_eq(read.samples->pdata[i], written.sent.samples->pdata[i]);
    }
}

Test(recording, cut_at_any_length_keeps_its_whole_chunks)
{
    g_auto(Written) written = {0};

    write_recording(&written, 5, 3);
    for (size_t length = 1, n_whole = 0; length < written.size_bytes; length++) {
        g_auto(KpCapture) read = kp_capture();
        g_autoptr(GError) error = NULL;

        n_whole += length == written.chunk_ends[n_whole];
        kp_read_bytes(written.bytes, length, &read.sink, &error);
        cr_assert_eq(read.samples->len, 3 * n_whole, "at %zu", length);
        /* Only copies follow the last chunk. */
        if (n_whole == N_CHUNKS)
            cr_assert(!error && !*read.notes->str, "at %zu", length);
        else if (n_whole)
            cr_assert(!error && strstr(read.notes->str, "cut off"), "at %zu", length);
        else
            kp_assert_error(error, KP_ERROR_MALFORMED, "cut off");
    }
}

Test(recording, a_second_one_is_refused_wherever_the_first_was_cut)
{
    g_auto(Written) written = {0};

    write_recording(&written, 7, 3);
    for (size_t length = sizeof(KpRecordingHeader); length <= written.size_bytes; length++) {
        g_autoptr(GByteArray) both = g_byte_array_new();
        g_autofree char *cause = g_strdup_printf("starts after its first %zu bytes", length);
        g_autoptr(GError) error = NULL;

        g_byte_array_append(both, written.bytes, length);
        g_byte_array_append(both, written.bytes, written.size_bytes);
        cr_assert_not(kp_read_bytes(both->data, both->len, NULL, &error), "at %zu", length);
        kp_assert_error(error, KP_ERROR_MALFORMED, cause);
    }
}

Test(recording, a_flipped_byte_costs_one_chunk_at_most)
{
    g_auto(Written) written = {0};

    write_recording(&written, 6, 3);
    for (size_t at = 0; at < written.size_bytes; at++) {
        g_auto(KpCapture) read = kp_capture();

        written.bytes[at] ^= 0x55;
        cr_assert(kp_read_bytes(written.bytes, written.size_bytes, &read.sink, NULL), "at %zu", at);
        written.bytes[at] ^= 0x55;
        cr_assert_geq(read.samples->len, 3 * (N_CHUNKS - 1), "at %zu", at);
        cr_assert(read.samples->len == 3 * N_CHUNKS || strstr(read.notes->str, "damaged"));
        cr_assert_null(strstr(read.notes->str, "cut off"), "at %zu", at);
        cr_assert_eq(((KpRecord *)read.records->pdata[0])->kind_case, KP_RECORD__KIND_RUN);
        for (unsigned i = 0; i < read.samples->len; i++)
            cr_assert(g_ptr_array_find_with_equal_func(written.sent.samples, read.samples->pdata[i],
                                                       g_str_equal, NULL));
    }
}

static bool reads_back(const KpRecord *record)
{
    g_auto(KpCapture) read = kp_capture();
    g_autoptr(GByteArray) contents = g_byte_array_new();
    g_autoptr(GByteArray) copies = g_byte_array_new();
    KpChunkWriter writer;
    KpStackReader stacks;

    kp_chunk_writer_init(&writer);
    kp_chunk_add_record(&writer, record, false);
    kp_chunk_finish(&writer, contents, copies);
    kp_chunk_writer_clear(&writer);
    kp_stack_reader_init(&stacks);
    bool ok = kp_chunk_read((KpCursor){contents->data + 1, contents->data + contents->len}, &stacks,
                            NULL, &read.sink);
    kp_stack_reader_clear(&stacks);
    return ok;
}

Limit(recording, indexes_of_vms_threads_and_contexts)
{
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpRecord record = KP_RECORD__INIT;

    record.kind_case = KP_RECORD__KIND_VM;
    record.vm = &vm;
    vm.vm = 4194303;
    cr_assert(reads_back(&record));
    vm.vm++;
    cr_assert_not(reads_back(&record));

    KpThreadRecord thread = KP_THREAD_RECORD__INIT;
    KpContextRecord context = KP_CONTEXT_RECORD__INIT;
    for (uint32_t past = 0; past < 2; past++) {
        thread.thread = context.context = 4194303 + past;
        record.kind_case = KP_RECORD__KIND_THREAD;
        record.thread = &thread;
        cr_assert_eq(reads_back(&record), !past);
        record.kind_case = KP_RECORD__KIND_CONTEXT;
        record.context = &context;
        cr_assert_eq(reads_back(&record), !past);
    }
}

Limit(recording, one_record_in_memory)
{
    KpInterval interval = KP_INTERVAL__INIT;
    KpThreadTime nothing = KP_THREAD_TIME__INIT;
    KpRecord record = KP_RECORD__INIT;
    size_t n_threads = ((size_t)256 << 20) / sizeof nothing;
    g_autofree KpThreadTime **threads = g_new(KpThreadTime *, n_threads);

    for (size_t i = 0; i < n_threads; i++)
        threads[i] = &nothing;
    record.kind_case = KP_RECORD__KIND_INTERVAL;
    record.interval = &interval;
    interval.threads = threads;
    interval.n_threads = 1000;
    cr_assert(reads_back(&record));
    interval.n_threads = n_threads;
    cr_assert_not(reads_back(&record));
}

Test(recording, a_record_with_a_field_numbered_zero_can_be_copied)
{
    static const uint8_t vm_with_field_zero[] = {0x12, 6, 0x12, 1, 'a', 0x80, 0, 0};
    KpRecord *record = kp_record_read(vm_with_field_zero, sizeof vm_with_field_zero);
    KpVmRecord *copy = kp_message_copy(record->vm);

    cr_assert_not_null(copy);
    cr_assert_str_eq(copy->name, "a");
    kp_message_free(copy);
    kp_message_free(record);
}

Test(recording, a_later_version_is_refused)
{
    KpRecordingHeader header = {KP_RECORDING_MAGIC, KP_RECORDING_VERSION + 1};
    g_autoptr(GError) error = NULL;

    header.crc = kp_header_crc(&header);
    cr_assert_not(kp_read_bytes(&header, sizeof(header), NULL, &error));
    kp_assert_error(error, KP_ERROR_UNSUPPORTED, "format version 3");
}

static bool record_to(const char *path, GError **error)
{
    g_autoptr(KpRecorder) recorder = kp_recorder_new(path);

    return kp_recorder_flush(recorder, error);
}

static void assert_holds(const char *path, const char *want)
{
    g_autofree char *got = NULL;

    cr_assert(g_file_get_contents(path, &got, NULL, NULL), "no %s", path);
    cr_assert_str_eq(got, want);
}

Test(recording, never_overwrites_an_earlier_file)
{
    const char *path = "r";
    struct stat file;

    for (const char *const *text = (const char *[]){"first", "second", NULL}; *text; text++) {
        cr_assert(g_file_set_contents(path, *text, -1, NULL));
        cr_assert(record_to(path, NULL));
    }
    assert_holds("r.old", "first");
    assert_holds("r.old.2", "second");
    cr_assert_eq(stat(path, &file), 0);
    cr_assert_eq(file.st_mode & 0777, 0600);
}

Test(recording, writes_through_no_planted_link)
{
    g_autoptr(GError) error = NULL;

    cr_assert(g_file_set_contents("victim", "mine", -1, NULL));
    cr_assert(symlink("victim", "soft") == 0 && link("victim", "hard") == 0);
    cr_assert_not(record_to("soft", &error));
    kp_assert_error(error, KP_ERROR_FAILED, "is a link");
    cr_assert(record_to("hard", NULL));
    assert_holds("victim", "mine");
}

/* A file in memory stands for a file system that has no unnamed files. */
Test(recording, an_atomic_file_has_no_name_until_it_is_complete)
{
    for (int in_memory = 0; in_memory <= 1; in_memory++) {
        KpAtomicFile file;
        struct stat status;

        kp_test_write("page", "old");
        cr_assert(kp_atomic_file_open(&file, "page", NULL));
        if (in_memory)
            dup2(memfd_create("draft", 0), file.fd);
        cr_assert(kp_write_all(file.fd, "new", 3) && fchmod(file.fd, 0640) == 0);
        kp_test_run("test \"$(ls -A)\" = page");
        assert_holds("page", "old");
        cr_assert(kp_atomic_file_finish(&file, true, NULL));
        kp_test_run("test \"$(ls -A)\" = page");
        assert_holds("page", "new");
        cr_assert(stat("page", &status) == 0 && (status.st_mode & 0777) == 0640);
    }
}

Test(recording, a_full_disk_is_named)
{
    g_autoptr(GError) error = NULL;

    cr_assert_not(record_to("/dev/full", &error));
    kp_assert_error(error, KP_ERROR_FAILED, "No space left");
}

static void read_record(void *packed)
{
    kp_record_read(((GByteArray *)packed)->data, ((GByteArray *)packed)->len);
}

Test(recording, a_record_that_does_not_fit_in_memory_is_not_called_damaged)
{
    g_autofree char *name = g_strnfill(40 << 20, 'a');
    g_autoptr(GByteArray) packed = g_byte_array_new();
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;
    KpRecord record = KP_RECORD__INIT;

    symbol.name = name;
    record.kind_case = KP_RECORD__KIND_SYMBOL;
    record.symbol = &symbol;
    g_byte_array_set_size(packed, kp_record__get_packed_size(&record));
    kp_record__pack(&record, packed->data);
    cr_assert(kp_test_runs_out_of_memory(read_record, packed, 1 << 20));
}

static void flush(void *recorder)
{
    kp_recorder_flush(recorder, NULL);
}

Test(recording, no_chunk_is_written_if_its_compression_lacks_memory)
{
    g_autoptr(KpRecorder) recorder = kp_recorder_new("r");
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    GByteArray *buffers[] = {recorder->contents, recorder->unwritten, recorder->copies[0]};

    /* With room in these, only zstd asks for much. */
    for (size_t i = 0; i < G_N_ELEMENTS(buffers); i++) {
        guint length = buffers[i]->len;

        g_byte_array_set_size(g_byte_array_set_size(buffers[i], 1 << 20), length);
    }
    ZSTD_CCtx_setParameter(recorder->zstd, ZSTD_c_compressionLevel, 19);
    kp_send_test_run(&recorder->sink);
    while (recorder->chunk.entries->len + recorder->chunk.stacks.added->len < 200000)
        kp_send_random_samples(&recorder->sink, random, 1);
    cr_assert(kp_test_runs_out_of_memory(flush, recorder, 64 << 10));
}
