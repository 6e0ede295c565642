/* What a recording still gives after a part of it is lost. */
#include "tests/unit/limit.h"

#include <inttypes.h>

#include "src/files/recorder.h"
#include "src/files/recording.h"
#include "tests/unit/directory.h"
#include "tests/unit/streams.h"

#define N_CHUNKS 20
#define SAMPLES_IN_CHUNK 6

typedef struct {
    KpCapture sent;
    GByteArray *file;
    size_t starts[N_CHUNKS + 1]; /* Each is followed by a chunk of entries, and perhaps copies. */
} Written;

static void written_clear(Written *written)
{
    kp_capture_clear(&written->sent);
    g_byte_array_unref(written->file);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Written, written_clear)

static GByteArray *contents_of(const char *path)
{
    char *bytes = NULL;
    size_t size_bytes = 0;

    cr_assert(g_file_get_contents(path, &bytes, &size_bytes, NULL));
    return g_byte_array_new_take((uint8_t *)bytes, size_bytes);
}

/* Its few callers make stacks repeat, and share their outer parts. */
static void send_sample(KpSink *sink, GRand *random, uint32_t number, int depth)
{
    uint64_t callers[2 * KP_MAX_CALLERS];
    int n_kernel = g_rand_int_range(random, depth / 2, depth + 1);

    for (int i = 0; i < 2 * depth; i++)
        callers[i] = 0x1000 + 8 * g_rand_int_range(random, 0, 3);
    KpSample sample = {number * UINT64_C(1000),
                       1,
                       0x2000 + number,
                       callers,
                       callers + n_kernel,
                       .n_kernel_callers = n_kernel,
                       .n_user_callers = depth - 1,
                       .stack_complete = true};
    kp_sink_samples(sink, &sample, 1);
}

/* Each chunk defines a task and a name that no other does. */
static void write_recording(Written *written)
{
    g_autoptr(KpRecorder) recorder = kp_recorder_new("r");
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    written->sent = kp_capture();
    written->starts[0] = sizeof(KpRecordingHeader);
    KpTee both = kp_tee(&recorder->sink, &written->sent.sink);
    kp_send_test_run(&both.sink);
    for (uint32_t i = 0; i < N_CHUNKS; i++) {
        KpContextRecord context = KP_CONTEXT_RECORD__INIT;
        KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;

        symbol.start = context.context = i + 1;
        KP_SINK_SEND(&both.sink, CONTEXT, context, &context);
        KP_SINK_SEND(&both.sink, SYMBOL, symbol, &symbol);
        for (uint32_t j = 0; j < SAMPLES_IN_CHUNK; j++)
            send_sample(&both.sink, random, i * SAMPLES_IN_CHUNK + j, 2);
        if (i + 1 == N_CHUNKS)
            kp_send_clock(&both.sink, i, true);
        cr_assert(kp_recorder_flush(recorder, NULL));
        written->starts[i + 1] = recorder->size_bytes;
    }
    written->file = contents_of("r");
}

static size_t count_right_samples(const Written *written, const KpCapture *read)
{
    size_t n_right = 0;
    guint sent = 0;

    KP_EACH_POINTER (const char, sample, read->samples) {
        guint at = sent;

        while (at < written->sent.samples->len &&
               !g_str_equal(sample, written->sent.samples->pdata[at]))
            at++;
        if (at < written->sent.samples->len) {
            n_right++;
            sent = at + 1;
        }
    }
    return n_right;
}

static void expect_all_records(const Written *written, const KpCapture *read, size_t at)
{
    const GPtrArray *sent = written->sent.records;

    cr_assert_geq(read->records->len, sent->len, "at %zu", at);
    for (guint i = 0; i < sent->len; i++)
        if (((KpRecord *)read->records->pdata[i])->kind_case !=
            ((KpRecord *)sent->pdata[i])->kind_case)
            cr_assert_fail("record %u is missing, at %zu", i, at);
}

TestSuite(damage, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

Test(damage, any_flipped_byte_costs_only_the_samples_of_its_chunk)
{
    g_auto(Written) written = {0};

    write_recording(&written);
    for (size_t at = 0; at < written.file->len; at++) {
        g_auto(KpCapture) read = kp_capture();

        written.file->data[at] ^= 1 << at % 8;
        cr_assert(kp_read_bytes(written.file->data, written.file->len, &read.sink, NULL));
        written.file->data[at] ^= 1 << at % 8;
        cr_assert_geq(read.samples->len, (N_CHUNKS - 1) * SAMPLES_IN_CHUNK, "at %zu", at);
        cr_assert_eq(count_right_samples(&written, &read), read.samples->len, "at %zu", at);
        expect_all_records(&written, &read, at);
    }
}

static uint64_t hash_stack(uint64_t hash, const KpSample *sample)
{
    hash = kp_hash_mix(hash, sample->address);
    for (size_t i = 0; i < sample->n_kernel_callers; i++)
        hash = kp_hash_mix(hash, sample->kernel_callers[i]);
    for (size_t i = 0; i < sample->n_user_callers; i++)
        hash = kp_hash_mix(hash + 1, sample->user_callers[i]);
    return hash;
}

typedef struct {
    KpSink sink;
    GArray *hashes; /* uint64_t: one for each sample, in order. */
    size_t n_records[64];
} Digest;

static void digest_record(KpSink *sink, const KpRecord *record)
{
    Digest *digest = (Digest *)sink;

    digest->n_records[record->kind_case % G_N_ELEMENTS(digest->n_records)]++;
}

static void digest_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    for (const KpSample *sample = samples; sample < samples + n_samples; sample++)
        KP_APPEND(
            ((Digest *)sink)->hashes,
            hash_stack(kp_hash_mix(sample->time_ns + sample->context, sample->thread), sample));
}

/* Its hashes last until the next call. */
static Digest digest_of(const GByteArray *file, size_t size_bytes, GArray *hashes)
{
    Digest digest = {{digest_record, digest_samples}, g_array_set_size(hashes, 0)};

    kp_read_bytes(file->data, size_bytes, &digest.sink, NULL);
    return digest;
}

static void flip_chunk(GByteArray *file, size_t start, size_t end, const Digest *whole)
{
    static const int lasting[] = {KP_RECORD__KIND_VM, KP_RECORD__KIND_THREAD,
                                  KP_RECORD__KIND_CONTEXT, KP_RECORD__KIND_SYMBOL};
    const uint64_t *all = (const uint64_t *)whole->hashes->data;
    g_autoptr(GArray) hashes = g_array_sized_new(FALSE, FALSE, sizeof(uint64_t), 1);
    size_t n_before = digest_of(file, start, hashes).hashes->len;
    size_t n_after = whole->hashes->len - digest_of(file, end, hashes).hashes->len;

    for (size_t at = start; at < end; at++) {
        file->data[at] ^= 1 << at % 8;
        Digest read = digest_of(file, file->len, hashes);
        file->data[at] ^= 1 << at % 8;

        bool is_right = hashes->len >= n_before + n_after &&
                        memcmp(hashes->data, all, n_before * sizeof(*all)) == 0 &&
                        memcmp((uint64_t *)hashes->data + hashes->len - n_after,
                               all + whole->hashes->len - n_after, n_after * sizeof(*all)) == 0;
        for (size_t i = 0; i < G_N_ELEMENTS(lasting); i++)
            is_right &= read.n_records[lasting[i]] >= whole->n_records[lasting[i]];
        if (!is_right)
            cr_assert_fail("the byte at %zu cost more than its chunk's samples", at);
    }
}

Test(damage, any_flipped_byte_of_a_real_recording_costs_only_the_samples_of_its_chunk)
{
    g_autoptr(GByteArray) file = contents_of(KP_SOURCE_DIR "/tests/cli/recordings/version-2.data");
    g_autoptr(GArray) hashes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    Digest whole = digest_of(file, file->len, hashes);
    KpChunkHeader header;

    cr_assert(hashes->len > 100 && whole.n_records[KP_RECORD__KIND_SYMBOL] > 10);
    flip_chunk(file, 0, sizeof(KpRecordingHeader), &whole);
    for (size_t start = sizeof(KpRecordingHeader), end = 0; start < file->len; start = end) {
        memcpy(&header, file->data + start, sizeof(header));
        end = start + sizeof(header) + header.stored_bytes;
        flip_chunk(file, start, end, &whole);
    }
}

Test(damage, several_chunks_in_a_row_cost_only_their_samples)
{
    g_auto(Written) written = {0};

    write_recording(&written);
    for (size_t first = 0; first + 5 < N_CHUNKS; first++) {
        g_auto(KpCapture) read = kp_capture();
        g_autoptr(GByteArray) file = contents_of("r");

        /* The chunks are cut out, so not even a checksum fails. */
        g_byte_array_remove_range(file, written.starts[first],
                                  written.starts[first + 5] - written.starts[first]);
        cr_assert(kp_read_bytes(file->data, file->len, &read.sink, NULL));
        cr_assert_eq(count_right_samples(&written, &read), (N_CHUNKS - 5) * SAMPLES_IN_CHUNK);
        cr_assert_not_null(strstr(read.notes->str, "5 chunks are missing"));
        expect_all_records(&written, &read, first);
    }
}

static void count_stacks(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    size_t *n_unknown = (size_t *)(sink + 1);

    for (size_t i = 0; i < n_samples; i++)
        *n_unknown += !samples[i].address && !samples[i].n_kernel_callers &&
                      !samples[i].n_user_callers && !samples[i].stack_complete;
}

Test(damage, a_stack_that_is_lost_with_its_copy_is_unknown_and_never_another)
{
    g_auto(Written) written = {0};
    g_auto(KpCapture) read = kp_capture();
    struct {
        KpSink sink;
        size_t n_unknown;
    } counter = {{NULL, count_stacks}};

    write_recording(&written);
    memset(written.file->data + written.starts[1], 0, written.starts[2] - written.starts[1]);
    /* The first copies follow chunk 16. */
    KpTee both = kp_tee(&read.sink, &counter.sink);
    cr_assert(kp_read_bytes(written.file->data, written.starts[15], &both.sink, NULL));
    cr_assert_eq(read.samples->len, 14 * SAMPLES_IN_CHUNK);
    cr_assert_gt(counter.n_unknown, 0);
    cr_assert_eq(count_right_samples(&written, &read) + counter.n_unknown, read.samples->len);
}

static void sum_callers(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    uint64_t *hash = (uint64_t *)(sink + 1);

    for (const KpSample *sample = samples; sample < samples + n_samples; sample++)
        *hash = hash_stack(*hash, sample);
}

Test(damage, more_stacks_than_the_table_holds_lose_nothing)
{
    g_autoptr(KpRecorder) recorder = kp_recorder_new("r");
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    struct {
        KpSink sink;
        uint64_t hash;
    } sent = {{NULL, sum_callers}}, read = sent;
    KpTee both = kp_tee(&recorder->sink, &sent.sink);

    kp_send_test_run(&both.sink);
    for (uint32_t i = 0; i < 11000; i++)
        send_sample(&both.sink, random, i, KP_MAX_CALLERS);
    cr_assert(kp_recorder_flush(recorder, NULL));
    cr_assert_eq(recorder->chunk.stacks.generation, 1);

    g_autoptr(GByteArray) file = contents_of("r");
    cr_assert(kp_read_bytes(file->data, file->len, &read.sink, NULL));
    cr_assert_eq(read.hash, sent.hash);
}

static void send_vm(KpSink *sink, uint32_t index, char *state)
{
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpThreadRecord thread = KP_THREAD_RECORD__INIT;

    vm.vm = thread.vm = index;
    vm.state = state;
    thread.thread = 100 + index;
    KP_SINK_SEND(sink, VM, vm, &vm);
    KP_SINK_SEND(sink, THREAD, thread, &thread);
}

/* Repeating every VM that ever ran would make a file grow with the square of its length. */
Test(damage, a_running_vm_is_repeated_each_time_and_an_ended_one_once)
{
    g_autoptr(KpRecorder) recorder = kp_recorder_new("r");
    g_auto(KpCapture) read = kp_capture();
    size_t n_vms[4] = {0}, n_threads[4] = {0}, lost_bytes = 0;

    kp_send_test_run(&recorder->sink);
    send_vm(&recorder->sink, 2, "running");
    send_vm(&recorder->sink, 3, "gone");
    for (uint32_t i = 0; i < 3 * 120 + 1; i++) {
        kp_send_clock(&recorder->sink, i, false);
        cr_assert(kp_recorder_flush(recorder, NULL));
        lost_bytes = i < 20 ? recorder->size_bytes : lost_bytes;
    }
    g_autoptr(GByteArray) file = contents_of("r");
    memset(file->data + sizeof(KpRecordingHeader), 0, lost_bytes - sizeof(KpRecordingHeader));
    cr_assert(kp_read_bytes(file->data, file->len, &read.sink, NULL));
    KP_EACH_POINTER (const KpRecord, record, read.records) {
        if (record->kind_case == KP_RECORD__KIND_VM)
            n_vms[record->vm->vm]++;
        if (record->kind_case == KP_RECORD__KIND_THREAD)
            n_threads[record->thread->vm]++;
    }
    /* The reader also sends the first repeat early, for the chunks before it. */
    cr_assert(n_vms[2] == 1 + 3 && n_threads[2] == 1 + 3);
    cr_assert(n_vms[3] == 1 + 1 && n_threads[3] == 1 + 1);
}

/* The lost bytes may be anywhere in the chunk, so its header can claim a part of the next. */
Test(damage, a_deleted_or_added_byte_costs_only_the_samples_of_its_chunk)
{
    g_auto(Written) written = {0};

    write_recording(&written);
    for (size_t at = 0; at < 2 * (size_t)written.file->len; at++) {
        g_auto(KpCapture) read = kp_capture();
        g_autoptr(GByteArray) file = g_byte_array_new();
        size_t before = at / 2, after = before + at % 2;

        g_byte_array_append(file, written.file->data, before);
        g_byte_array_append(file, (const uint8_t *)"x", before == after);
        g_byte_array_append(file, written.file->data + after, written.file->len - after);
        cr_assert(kp_read_bytes(file->data, file->len, &read.sink, NULL), "at %zu", at);
        cr_assert_geq(read.samples->len, (N_CHUNKS - 1) * SAMPLES_IN_CHUNK, "at %zu", at);
        cr_assert_eq(count_right_samples(&written, &read), read.samples->len, "at %zu", at);
        expect_all_records(&written, &read, at);
    }
}

Limit(damage, time_for_headers_that_overlap)
{
    KpChunkHeader header = {KP_CHUNK_MAGIC, KP_CHUNK_OF_ENTRIES, (4 << 20) + 1, 1 << 20};
    g_autoptr(GByteArray) file = g_byte_array_new();

    header.crc = kp_header_crc(&header);
    while (file->len < 16 << 20)
        g_byte_array_append(file, (const uint8_t *)&header, sizeof(header));
    cr_assert_not(kp_read_bytes(file->data, file->len, NULL, NULL));
}

/* Each header asks for as many bytes as the reader's buffer has. */
Limit(damage, time_for_headers_that_fill_the_buffer)
{
    for (uint32_t more = 0; more < 2; more++) {
        KpChunkHeader header = {KP_CHUNK_MAGIC, KP_CHUNK_OF_ENTRIES, 4 << 20};
        g_autoptr(GByteArray) file = g_byte_array_new();

        while (file->len < 16 << 20) {
            header.crc = kp_header_crc(&header);
            g_byte_array_append(file, (const uint8_t *)&header, sizeof(header));
            header.stored_bytes = (4 << 20) + (256 << 10) + more * (2 << 20);
        }
        cr_assert_not(kp_read_bytes(file->data, file->len, NULL, NULL));
    }
}

Limit(damage, damage_at_the_start)
{
    g_auto(Written) written = {0};

    write_recording(&written);
    for (size_t past = 0; past < 2; past++) {
        g_auto(KpCapture) read = kp_capture();
        g_autoptr(GError) error = NULL;
        size_t n_zeros = (4 << 20) - 1 + past;
        g_autoptr(GByteArray) file = g_byte_array_new_take(g_malloc0(n_zeros), n_zeros);

        g_byte_array_append(file, written.file->data + written.starts[0],
                            written.file->len - written.starts[0]);
        kp_read_bytes(file->data, file->len, &read.sink, &error);
        if (past)
            kp_assert_error(error, KP_ERROR_MALFORMED, "neither a recording nor");
        else
            cr_assert_eq(count_right_samples(&written, &read), N_CHUNKS * SAMPLES_IN_CHUNK);
    }
}

/* A sample's period is the index of its VM, so each can be checked against where it counts. */
typedef struct {
    KpSink sink;
    KpRecordIndex *index;
    size_t n_right, n_unknown;
    bool has_gap;
} Owners;

static void owners_record(KpSink *sink, const KpRecord *record)
{
    Owners *owners = (Owners *)sink;

    kp_record_index_add(owners->index, record);
    owners->has_gap |= record->kind_case == KP_RECORD__KIND_LOSS && record->loss->has_gap;
}

static void owners_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    Owners *owners = (Owners *)sink;

    for (const KpSample *sample = samples; sample < samples + n_samples; sample++) {
        const KpThreadRecord *thread = kp_record_index_thread(owners->index, sample->thread);

        cr_assert_not_null(thread);
        if (g_str_equal(kp_record_index_vm(owners->index, thread->vm)->name, KP_UNKNOWN_VM_NAME))
            owners->n_unknown++;
        else if (thread->vm == sample->period)
            owners->n_right++;
        else
            cr_assert_fail("a sample of VM %" PRIu64 " went to VM %u", sample->period, thread->vm);
    }
}

/* Each chunk has a sample of thread 0, and one of thread 3, which goes to VM 0 in chunk 30. */
static Owners read_without_start(size_t n_chunks, bool ends, size_t n_lost)
{
    g_autoptr(KpRecorder) recorder = kp_recorder_new("r");
    Owners owners = {{owners_record, owners_samples}, kp_record_index_new()};
    KpThreadRecord moved = KP_THREAD_RECORD__INIT;
    size_t lost_bytes = 0;

    moved.thread = 3;
    kp_send_test_run(&recorder->sink);
    for (size_t i = 0; i < n_chunks; i++) {
        if (i == 30)
            KP_SINK_SEND(&recorder->sink, THREAD, thread, &moved);
        kp_sink_samples(&recorder->sink,
                        (KpSample[]){{.thread = 0}, {.thread = 3, .period = i < 30}}, 2);
        kp_send_clock(&recorder->sink, i, ends && i + 1 == n_chunks);
        cr_assert(kp_recorder_flush(recorder, NULL));
        lost_bytes = i < n_lost ? recorder->size_bytes : lost_bytes;
    }
    g_autoptr(GByteArray) file = contents_of("r");
    memset(file->data, 0, lost_bytes);
    cr_assert(kp_read_bytes(file->data, file->len, &owners.sink, NULL));
    cr_assert(owners.has_gap);
    g_clear_pointer(&owners.index, kp_record_index_free);
    return owners;
}

Test(damage, samples_that_lost_their_records_go_to_the_right_vm_or_to_the_unknown_one)
{
    static const struct {
        size_t n_chunks;
        bool ends;
        size_t n_lost, n_right, n_unknown;
    } cases[] = {
        {2, false, 1, 2, 0},       /* The early copy tells all. */
        {28, true, 20, 16, 0},     /* So do the records that are repeated at the end. */
        {28, false, 20, 0, 16},    /* Nothing does. */
        {130, false, 20, 210, 10}, /* The repeat says nothing of thread 3 before it moved. */
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Owners owners = read_without_start(cases[i].n_chunks, cases[i].ends, cases[i].n_lost);

        cr_assert_eq(owners.n_right, cases[i].n_right, "case %zu: %zu", i, owners.n_right);
        cr_assert_eq(owners.n_unknown, cases[i].n_unknown, "case %zu: %zu", i, owners.n_unknown);
    }
}
