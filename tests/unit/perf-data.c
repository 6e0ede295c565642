#include "tests/unit/limit.h"

#include <zstd.h>

#include "base/perf-sample.h"
#include "src/files/input.h"
#include "src/files/perf-header.h"
#include "tests/unit/streams.h"

typedef struct {
    KpSink sink;
    uint64_t by_mode[KP_N_MODES];
    uint64_t by_event[3];
    uint64_t periods;
    uint64_t lost;
    unsigned n_cut_notes;
} Totals;

static void count_record(KpSink *sink, const KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_LOSS)
        ((Totals *)sink)->lost += record->loss->lost_samples;
    if (record->kind_case == KP_RECORD__KIND_NOTE &&
        !strstr(record->note->text, "no guest samples"))
        ((Totals *)sink)->n_cut_notes++;
}

static void count_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    Totals *totals = (Totals *)sink;

    for (size_t i = 0; i < n_samples; i++) {
        totals->by_mode[samples[i].mode]++;
        totals->by_event[MIN(samples[i].event, 2)]++;
        totals->periods += samples[i].period;
    }
}

Test(perf_data, real_files_have_perfs_counts)
{
    static const struct {
        const char *name;
        uint64_t kernel, user, first_event, periods, lost;
    } cases[] = {
        {"perf/hybrid_topology.perf.data", 7, 0, 7, 7048948},
        {"perf/lost_samples-4.4.perf.data", 117, 74, 97, 0, 2},
        {"perf/group_desc-4.14.perf.data", 11, 2, 7},
        {"perf/callgraph-3.8.perf.data", 658, 1110, 1768, 291177942},
        {"perf/piped.header_features-4.16.perf.data", 1, 1, 2, 500000},
        {"perf/zstd-arm64-6.5.perf.data", 8, 0, 8, 2201546},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = kp_test_data(cases[i].name);
        Totals got = {{count_record, count_samples}};

        cr_assert(kp_input_read(path, &got.sink, NULL), "%s", path);
        cr_assert_eq(got.by_mode[KP_MODE_HOST_KERNEL], cases[i].kernel, "%s", path);
        cr_assert_eq(got.by_mode[KP_MODE_HOST_USER], cases[i].user, "%s", path);
        cr_assert_eq(got.by_event[0], cases[i].first_event, "%s", path);
        cr_assert(!cases[i].periods || got.periods == cases[i].periods, "%s", path);
        cr_assert_eq(got.lost, cases[i].lost, "%s", path);
        cr_assert_eq(got.n_cut_notes, 0, "%s", path);
    }
}

static void add_record(GByteArray *file, uint32_t type, uint16_t misc, const void *body,
                       size_t size)
{
    struct perf_event_header head = {type, misc, sizeof(head) + size};

    g_byte_array_append(file, (const uint8_t *)&head, sizeof(head));
    g_byte_array_append(file, body, size);
}

static GByteArray *piped_file_with(uint64_t field)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .sample_period = 7,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | field,
    };
    GByteArray *file = g_byte_array_new();

    g_byte_array_append(file, (const uint8_t *)"PERFILE2\x10\0\0\0\0\0\0\0", 16);
    add_record(file, KP_PERF_RECORD_ATTR, 0, &attr, sizeof(attr));
    return file;
}

#define GUEST_IP UINT64_C(0xffffffff81000010)
#define GUEST_SAMPLE "0 7 ffffffff81000010 t0 c0 b0 e0 m0 0 kffffffff81000020"

static void add_guest_sample(GByteArray *file)
{
    uint64_t body[] = {GUEST_IP, 0x200000001, 3, PERF_CONTEXT_KERNEL, GUEST_IP, GUEST_IP + 16};

    /* As an x86 host before Linux 6.7 marks it. */
    add_record(file, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_GUEST_USER, body, sizeof(body));
}

Test(perf_data, cut_at_any_length_keeps_its_whole_samples)
{
    g_autoptr(GByteArray) file = piped_file_with(PERF_SAMPLE_CALLCHAIN);
    size_t start = file->len;

    for (int i = 0; i < 3; i++)
        add_guest_sample(file);
    size_t each = (file->len - start) / 3;
    for (size_t length = 1; length <= file->len; length++) {
        g_auto(KpCapture) read = kp_capture();
        size_t n_whole = length < start ? 0 : (length - start) / each;

        cr_assert_eq(kp_read_bytes(file->data, length, &read.sink, NULL), n_whole > 0);
        cr_assert_eq(read.samples->len, n_whole);
        if (n_whole) {
            cr_assert_str_eq(read.samples->pdata[n_whole - 1], GUEST_SAMPLE);
            cr_assert_eq(strstr(read.notes->str, "cut off") != NULL, (length - start) % each != 0);
        }
    }
}

static uint64_t end_of(const GByteArray *file)
{
    g_auto(KpCapture) read = kp_capture();
    uint64_t end_ns = 0;

    kp_read_bytes(file->data, file->len, &read.sink, NULL);
    KP_EACH_POINTER (const KpRecord, record, read.records)
        if (record->kind_case == KP_RECORD__KIND_CLOCK)
            end_ns = record->clock->time_ns;
    return end_ns;
}

Test(perf_data, a_sample_that_lost_a_byte_or_leaps_years_ahead_does_not_set_the_end)
{
    g_autoptr(GByteArray) whole = piped_file_with(PERF_SAMPLE_TIME);
    uint64_t body[] = {GUEST_IP, 0x200000001, 0};
    size_t each = sizeof(struct perf_event_header) + sizeof(body), fifth = whole->len + 4 * each;

    for (body[2] = 1001; body[2] <= 1008; body[2]++)
        add_record(whole, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_GUEST_KERNEL, body, sizeof(body));
    for (size_t at = fifth + sizeof(struct perf_event_header); at < fifth + each; at++) {
        g_autoptr(GByteArray) file = g_byte_array_new();

        g_byte_array_remove_index(g_byte_array_append(file, whole->data, whole->len), at);
        cr_assert_eq(end_of(file), 1004, "at %zu", at);
    }
    whole->data[fifth + each - 1] = 0x7f;
    cr_assert_eq(end_of(whole), 1008);
}

Test(perf_data, a_sample_takes_nothing_from_the_one_before)
{
    static const struct {
        uint16_t misc;
        uint64_t body[3]; /* The address, the tid and pid, and the time. */
        const char *want;
    } samples[] = {
        {PERF_RECORD_MISC_GUEST_KERNEL,
         {GUEST_IP, 0x200000001, 1},
         "1 7 ffffffff81000010 t0 c0 b0 e0 m0"},
        {PERF_RECORD_MISC_GUEST_KERNEL,
         {GUEST_IP + 1, 0x200000001, 2},
         "2 7 ffffffff81000011 t0 c0 b0 e0 m0"},
        {PERF_RECORD_MISC_GUEST_KERNEL,
         {GUEST_IP, 0x300000001, 3},
         "3 7 ffffffff81000010 t1 c0 b0 e0 m0"},
        {PERF_RECORD_MISC_KERNEL,
         {GUEST_IP, 0x300000001, 4},
         "4 7 ffffffff81000010 t1 c0 b0 e0 m2"},
        {PERF_RECORD_MISC_GUEST_KERNEL,
         {0xc0001000, 0x300000001, 5},
         "5 7 c0001000 t1 c0 b0 e0 m0"},
        {PERF_RECORD_MISC_GUEST_KERNEL, {0x401000, 0x300000001, 6}, "6 7 401000 t1 c0 b0 e0 m1"},
        {PERF_RECORD_MISC_GUEST_KERNEL, {0, 0x300000001, 7}, "7 7 0 t1 c0 b0 e0 m0"},
        {PERF_RECORD_MISC_GUEST_KERNEL, {0x401000, 0x300000001, 8}, "8 7 401000 t1 c0 b0 e0 m1"},
    };
    g_autoptr(GByteArray) file = piped_file_with(PERF_SAMPLE_TIME);
    g_auto(KpCapture) read = kp_capture();

    for (size_t i = 0; i < G_N_ELEMENTS(samples); i++)
        add_record(file, PERF_RECORD_SAMPLE, samples[i].misc, samples[i].body,
                   sizeof(samples[i].body));
    cr_assert(kp_read_bytes(file->data, file->len, &read.sink, NULL));
    cr_assert_eq(read.samples->len, G_N_ELEMENTS(samples));
    for (size_t i = 0; i < G_N_ELEMENTS(samples); i++)
        cr_assert(g_str_has_prefix(read.samples->pdata[i], samples[i].want), "%s",
                  (char *)read.samples->pdata[i]);
}

Test(perf_data, a_record_may_span_compressed_records)
{
    enum {
        N_SAMPLES = 20000,
        PIECE_BYTES = 13
    };
    g_autoptr(GByteArray) plain = g_byte_array_new();

    for (int i = 0; i < N_SAMPLES; i++)
        add_guest_sample(plain);
    g_autofree uint8_t *packed = g_malloc(plain->len);
    size_t packed_bytes = ZSTD_compress(packed, plain->len, plain->data, plain->len, 1);

    for (int with_length = 0; with_length <= 1; with_length++) {
        g_autoptr(GByteArray) file = piped_file_with(PERF_SAMPLE_CALLCHAIN);
        g_auto(KpCapture) read = kp_capture();

        for (size_t at = 0; at < packed_bytes; at += PIECE_BYTES) {
            uint64_t body[3] = {MIN(PIECE_BYTES, packed_bytes - at)};

            memcpy(body + 1, packed + at, body[0]);
            if (with_length)
                add_record(file, KP_PERF_RECORD_COMPRESSED2, 0, body, sizeof(body));
            else
                add_record(file, KP_PERF_RECORD_COMPRESSED, 0, body + 1, body[0]);
        }
        add_guest_sample(file);
        cr_assert(kp_read_bytes(file->data, file->len, &read.sink, NULL));
        cr_assert_eq(read.samples->len, N_SAMPLES + 1);
        cr_assert_str_eq(read.samples->pdata[N_SAMPLES], GUEST_SAMPLE);
        cr_assert_str_empty(read.notes->str);
    }
}

static void read_file(void *file)
{
    kp_read_bytes(((GByteArray *)file)->data, ((GByteArray *)file)->len, &(KpSink){0}, NULL);
}

Test(perf_data, compressed_records_that_lack_memory_are_not_called_damaged)
{
    /* The start of a zstd frame with a window of 128 MiB, as from perf record -z 22. */
    static const uint8_t frame[] = {0x28, 0xb5, 0x2f, 0xfd, 0, 0x88, 0, 0};
    g_autoptr(GByteArray) file = piped_file_with(PERF_SAMPLE_CALLCHAIN);

    add_record(file, KP_PERF_RECORD_COMPRESSED, 0, frame, sizeof(frame));
    cr_assert(kp_test_runs_out_of_memory(read_file, file, 32 << 20));
}

Test(perf_sample, the_event_decides_the_side)
{
    static const struct {
        uint32_t type;
        bool exclude_host, exclude_guest, header_tells_side;
        KpMode marked, want;
        bool keeps_address;
    } cases[] = {
        {PERF_TYPE_HARDWARE, 1, 0, true, KP_MODE_GUEST_USER, KP_MODE_GUEST_USER, true},
        {PERF_TYPE_HARDWARE, 1, 0, true, KP_MODE_HOST_KERNEL, KP_MODE_GUEST_KERNEL, false},
        {PERF_TYPE_HARDWARE, 0, 1, false, KP_MODE_GUEST_KERNEL, KP_MODE_HOST_KERNEL, false},
        {PERF_TYPE_HARDWARE, 0, 0, false, KP_MODE_GUEST_KERNEL, KP_MODE_UNKNOWN, false},
        {PERF_TYPE_SOFTWARE, 0, 1, true, KP_MODE_GUEST_KERNEL, KP_MODE_GUEST_KERNEL, true},
        {PERF_TYPE_SOFTWARE, 0, 0, false, KP_MODE_GUEST_KERNEL, KP_MODE_UNKNOWN, false},
        {PERF_TYPE_SOFTWARE, 0, 0, false, KP_MODE_HOST_USER, KP_MODE_HOST_USER, true},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct perf_event_attr attr = {.type = cases[i].type,
                                       .exclude_host = cases[i].exclude_host,
                                       .exclude_guest = cases[i].exclude_guest};
        KpSample sample = {.address = 1, .mode = cases[i].marked};

        kp_perf_sample_settle_side(&sample, &attr, cases[i].header_tells_side);
        cr_assert_eq(sample.mode, cases[i].want, "case %zu", i);
        cr_assert_eq(sample.address, cases[i].keeps_address, "case %zu", i);
    }
}

Test(perf_sample, a_skid_into_the_host_keeps_the_guests_last_mode)
{
    static const KpMode steps[][2] = {
        {KP_MODE_HOST_KERNEL, KP_MODE_GUEST_KERNEL},  {KP_MODE_GUEST_USER, KP_MODE_GUEST_USER},
        {KP_MODE_HOST_KERNEL, KP_MODE_GUEST_USER},    {KP_MODE_HOST_KERNEL, KP_MODE_GUEST_USER},
        {KP_MODE_GUEST_KERNEL, KP_MODE_GUEST_KERNEL}, {KP_MODE_HOST_KERNEL, KP_MODE_GUEST_KERNEL},
    };
    struct perf_event_attr attr = {.type = PERF_TYPE_HARDWARE, .exclude_host = 1};
    KpMode last_seen = KP_MODE_UNKNOWN;

    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        KpSample sample = {.address = 1, .mode = steps[i][0]};

        kp_perf_sample_settle_side(&sample, &attr, true);
        kp_perf_sample_settle_guest_mode(&sample, &last_seen);
        cr_assert_eq(sample.mode, steps[i][1], "step %zu", i);
    }

    KpSample first = {.address = 1, .mode = KP_MODE_HOST_KERNEL};
    attr.exclude_kernel = 1;
    kp_perf_sample_settle_side(&first, &attr, true);
    cr_assert_eq(first.mode, KP_MODE_GUEST_USER);
}

Test(perf_sample, a_hybrid_host_joins_only_events_with_the_same_modifiers)
{
    const uint64_t core = UINT64_C(4) << 32;
    const uint64_t atom = UINT64_C(10) << 32;
    const struct {
        struct perf_event_attr a, b;
        bool want;
    } cases[] = {
        {{.config = core}, {.config = atom}, true},
        {{.config = core, .exclude_user = 1}, {.config = atom, .exclude_user = 1}, true},
        {{.config = core, .exclude_host = 1}, {.config = atom, .exclude_guest = 1}, true},
        {{.config = core, .exclude_user = 1}, {.config = atom}, false},
        {{.config = core, .exclude_kernel = 1}, {.config = atom}, false},
        {{.config = core, .exclude_host = 1}, {.config = atom}, false},
        {{.config = core, .exclude_guest = 1}, {.config = atom}, false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
        KpNumberedEvent events[] = {{&cases[i].a}, {&cases[i].b}};

        kp_event_number(events, 0, names, "a");
        cr_assert_eq(kp_event_number(events, 1, names, "b") == 0, cases[i].want, "%zu", i);
    }
}

Test(perf_sample, no_side_is_counted_twice_in_one_profile)
{
    const struct perf_event_attr guest = {.exclude_host = 1}, host = {.exclude_guest = 1};
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    KpNumberedEvent events[] = {{&guest}, {&host}, {&host}};

    cr_assert_eq(kp_event_number(events, 0, names, "cycles:G"), 0);
    cr_assert_eq(kp_event_number(events, 1, names, "cycles:H"), 0);
    cr_assert_eq(kp_event_number(events, 2, names, "cycles:H"), 1);
    cr_assert_str_eq(names->pdata[0], "cycles:G + cycles:H");
}
