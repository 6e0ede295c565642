#include "src/files/perf-data.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "base/error.h"
#include "base/notes.h"
#include "src/files/perf-layout.h"
#include "src/files/perf-tasks.h"

#define MAX_RECORD_BYTES 65536
#define UNPACKED_BYTES (4 * MAX_RECORD_BYTES)
/* Over a year. perf.data has no checksums, and only damage takes a time this far past the rest. */
#define MAX_LEAP_NS (UINT64_C(1) << 55)
#define RECENT_THREADS 1024
#define RUN_FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define GROUP_WITH_IDS (PERF_FORMAT_GROUP | PERF_FORMAT_ID)

typedef struct perf_event_header Head;

typedef struct {
    uint64_t pid_and_tid;
    uint32_t thread;
    bool known;
    bool in_guest;
} RecentThread;

typedef struct {
    KpPerfHeader header;
    KpPerfTasks *tasks;
    KpBatch batch;
    RecentThread recent[RECENT_THREADS];
    const KpPerfAttr *first_attr; /* Set once the run has been sent. */
    bool sides_by_event;
    uint64_t n_samples;
    uint64_t n_unreadable;
    uint64_t last_time_ns;
    uint64_t throttles;
    uint64_t lost_in_rings;
    uint64_t lost_by_events;
    uint64_t skip_bytes; /* Data that follows a record, outside its stated size. */
    bool damaged;
    GHashTable *counts; /* The last value of each counter in a sampled group. */
    ZSTD_DStream *zstd;
    size_t unpacked_bytes;
    uint64_t unpacked[UNPACKED_BYTES / sizeof(uint64_t)];
    uint64_t aligned[MAX_RECORD_BYTES / sizeof(uint64_t)];
} Reader;

static char *or_empty(char *text)
{
    return text ? text : "";
}

/* Sent at the first sample, since a piped file has described its events only by then. */
static void send_run(Reader *reader, const uint64_t *body, size_t n_words)
{
    KpPerfHeader *header = &reader->header;
    g_autoptr(GPtrArray) events = kp_perf_header_number_events(header);
    KpRunRecord run = KP_RUN_RECORD__INIT;
    KpSample first = {0};

    reader->first_attr = header->attrs->pdata[0];
    reader->sides_by_event = g_strcmp0(header->machine, "aarch64") == 0;
    kp_perf_sample_read(&reader->first_attr->layout, body, n_words, &first);
    run.start_ns = header->first_sample_ns ? header->first_sample_ns : first.time_ns;
    if (header->unix_minus_run_ns)
        run.start_unix_ns = (int64_t)(run.start_ns + header->unix_minus_run_ns);
    run.host_name = or_empty(header->host_name);
    run.host_release = or_empty(header->host_release);
    run.machine = or_empty(header->machine);
    run.events = (char **)events->pdata;
    run.n_events = events->len;
    run.has_stacks = reader->first_attr->attr.sample_type & PERF_SAMPLE_CALLCHAIN;
    KP_SINK_SEND(reader->batch.sink, RUN, run, &run);
}

static inline const KpPerfAttr *attr_of(const Reader *reader, const uint64_t *body, size_t n_words)
{
    int id = reader->first_attr->layout.id;

    if (reader->header.attrs->len == 1)
        return reader->first_attr;
    if (id < 0 || (size_t)id >= n_words)
        return NULL;
    return g_hash_table_lookup(reader->header.attr_by_id, GSIZE_TO_POINTER(body[id]));
}

static inline uint32_t thread_of(Reader *reader, uint64_t pid_and_tid, bool in_guest)
{
    RecentThread *recent = &reader->recent[(pid_and_tid >> 32) % RECENT_THREADS];

    if (!recent->known || recent->pid_and_tid != pid_and_tid || in_guest > recent->in_guest)
        *recent =
            (RecentThread){pid_and_tid, kp_perf_tasks_thread(reader->tasks, pid_and_tid, in_guest),
                           true, in_guest};
    return recent->thread;
}

static inline uint64_t later_of(uint64_t last_time_ns, uint64_t time_ns)
{
    return time_ns - last_time_ns < MAX_LEAP_NS ? time_ns : last_time_ns;
}

static inline void commit_sample(Reader *reader, const KpSample *sample)
{
    reader->n_samples++;
    reader->last_time_ns = later_of(reader->last_time_ns ?: sample->time_ns, sample->time_ns);
    kp_batch_commit(&reader->batch);
}

static guint hash_counter(const void *key)
{
    return GPOINTER_TO_SIZE(key) % INT32_MAX;
}

/* With {a,b}:S only the leader has samples. Each stands for every counter that has grown since. */
static bool read_group(Reader *reader, const KpPerfAttr *leader, KpSample sample,
                       const uint64_t *words, size_t n_words)
{
    uint64_t format = leader->attr.read_format;
    size_t each = kp_perf_counter_words(format);
    size_t first = 1 + kp_perf_time_words(format);

    if (n_words < first || words[0] > (n_words - first) / each)
        return false;
    for (const uint64_t *counter = words + first; counter < words + first + words[0] * each;
         counter += each) {
        const KpPerfAttr *member =
            g_hash_table_lookup(reader->header.attr_by_id, GSIZE_TO_POINTER(counter[1]));
        /* The threads that inherit a counter share its id, and each has its own value. */
        void *key = GSIZE_TO_POINTER(counter[1] * KP_MAX_INDEX +
                                     (leader->attr.inherit ? sample.thread : 0));

        sample.period = counter[0] - GPOINTER_TO_SIZE(g_hash_table_lookup(reader->counts, key));
        if (!member || (int64_t)sample.period <= 0)
            continue;
        g_hash_table_insert(reader->counts, key, GSIZE_TO_POINTER(counter[0]));
        sample.event = member->event;
        *kp_batch_next(&reader->batch) = sample;
        commit_sample(reader, &sample);
    }
    return true;
}

/* Returns its event, or NULL if it is unreadable. */
static inline const KpPerfAttr *read_sample(Reader *reader, uint16_t misc, const uint64_t *body,
                                            size_t n_words)
{
    if (G_UNLIKELY(!reader->first_attr)) {
        if (!reader->header.attrs->len)
            return NULL;
        send_run(reader, body, n_words);
    }
    const KpPerfAttr *attr = attr_of(reader, body, n_words);
    KpSample *sample = kp_batch_next(&reader->batch);
    if (!attr || !kp_perf_sample_read(&attr->layout, body, n_words, sample))
        return NULL;

    sample->mode = kp_perf_sample_mode(misc, sample->address);
    sample->event = attr->event;
    sample->thread = thread_of(reader, attr->layout.tid < 0 ? UINT64_MAX : body[attr->layout.tid],
                               kp_mode_is_guest(sample->mode));
    if (G_UNLIKELY(reader->sides_by_event))
        kp_perf_sample_settle_side(sample, &attr->attr, false);
    if (attr->layout.sample_type & PERF_SAMPLE_CALLCHAIN &&
        kp_perf_sample_read_callers(&attr->layout, body, n_words, sample) > n_words)
        return NULL;
    if (G_UNLIKELY(attr->layout.sample_type & PERF_SAMPLE_READ) &&
        (attr->attr.read_format & GROUP_WITH_IDS) == GROUP_WITH_IDS)
        return read_group(reader, attr, *sample, body + attr->layout.n_fixed_words,
                          n_words - attr->layout.n_fixed_words)
                   ? attr
                   : NULL;
    commit_sample(reader, sample);
    return attr;
}

/* Whether the sample that was just read is still in the batch, and is all in its fixed fields. */
static inline bool may_start_run(const Reader *reader, const KpPerfAttr *attr)
{
    return (attr->layout.sample_type & (RUN_FIELDS | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_READ)) ==
               RUN_FIELDS &&
           !reader->sides_by_event && reader->batch.n_samples &&
           reader->batch.samples[reader->batch.n_samples - 1].address;
}

/*
 * A ring holds long runs of one thread's samples, which need none of the lookups above. This reads
 * those after the record `first` that are followed by another of the run, which starts by `last`.
 * Returns their bytes.
 */
static size_t read_run(Reader *reader, const KpPerfAttr *attr, const uint64_t *first,
                       size_t n_words, const uint64_t *last)
{
    const KpPerfLayout layout = attr->layout;
    size_t ip = 1 + layout.ip, tid = 1 + layout.tid, id = 1 + reader->first_attr->layout.id;
    const uint64_t head_word = *first, tid_word = first[tid], id_word = first[id];
    const uint64_t upper = first[ip] >> 31, *next = first + n_words;
    uint64_t last_time_ns = reader->last_time_ns;
    KpSample *start = kp_batch_next(&reader->batch), *sample = start;
    const KpSample *full = &reader->batch.samples[G_N_ELEMENTS(reader->batch.samples) - 1];

    if (next > last || *next != head_word)
        return 0;
    /* A guest's mode also depends on the upper bits of its address, and on whether that is 0. */
    for (; sample < full && next + n_words <= last && next[n_words] == head_word &&
           next[tid] == tid_word && next[id] == id_word && next[ip] >> 31 == upper && next[ip];
         next += n_words) {
        *sample = start[-1];
        sample->address = next[ip];
        sample->time_ns = next[1 + layout.time];
        sample->period = layout.period < 0 ? layout.fixed_period : next[1 + layout.period];
        last_time_ns = later_of(last_time_ns, sample->time_ns);
        sample++;
    }
    reader->last_time_ns = last_time_ns;
    reader->n_samples += sample - start;
    reader->batch.n_samples += sample - start;
    return (next - first - n_words) * sizeof(uint64_t);
}

static size_t read_records(Reader *reader, const uint8_t *bytes, size_t size_bytes, bool unpacked);

/* All compressed records are one zstd stream, and a record inside it may span two of them. */
static void read_compressed(Reader *reader, const uint8_t *bytes, size_t size_bytes)
{
    ZSTD_inBuffer in = {bytes, size_bytes, 0};
    uint8_t *unpacked = (uint8_t *)reader->unpacked;

    if (!reader->zstd)
        reader->zstd = kp_allocated(ZSTD_createDStream());
    for (bool more = true; more && !reader->damaged;) {
        ZSTD_outBuffer out = {unpacked, UNPACKED_BYTES, reader->unpacked_bytes};
        size_t result = ZSTD_decompressStream(reader->zstd, &out, &in);

        if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
            kp_out_of_memory();
        reader->damaged = ZSTD_isError(result);
        more = in.pos < in.size || out.pos == out.size;
        size_t used_bytes = read_records(reader, unpacked, out.pos, true);
        reader->unpacked_bytes = out.pos - used_bytes;
        memmove(unpacked, unpacked + used_bytes, reader->unpacked_bytes);
    }
}

static void read_other(Reader *reader, const Head *head, const uint8_t *body, bool unpacked)
{
    size_t size_bytes = head->size - sizeof(*head);
    uint64_t words[2] = {0};

    memcpy(words, body, MIN(size_bytes, sizeof(words)));
    if (head->type == PERF_RECORD_LOST)
        reader->lost_in_rings += words[1];
    else if (head->type == PERF_RECORD_LOST_SAMPLES)
        reader->lost_by_events += words[0];
    else if (head->type == PERF_RECORD_THROTTLE)
        reader->throttles++;
    else if (head->type < KP_PERF_RECORD_ATTR)
        kp_perf_tasks_add(reader->tasks, head, body);
    else if (unpacked)
        return;
    else if (head->type == KP_PERF_RECORD_TRACING_DATA)
        reader->skip_bytes = (uint32_t)words[0];
    else if (head->type == KP_PERF_RECORD_AUXTRACE)
        reader->skip_bytes = words[0];
    else if (head->type == KP_PERF_RECORD_COMPRESSED)
        read_compressed(reader, body, size_bytes);
    else if (head->type == KP_PERF_RECORD_COMPRESSED2 && size_bytes >= sizeof(uint64_t))
        read_compressed(reader, body + sizeof(uint64_t),
                        MIN(words[0], size_bytes - sizeof(uint64_t)));
    else if (!reader->first_attr || head->type == KP_PERF_RECORD_BUILD_ID)
        kp_perf_header_add(&reader->header, head, body);
}

/* Compressed records have odd sizes, and shift all that follows them. */
static const uint64_t *aligned_copy(Reader *reader, const uint8_t *body, size_t size_bytes)
{
    kp_batch_flush(&reader->batch);
    return memcpy(reader->aligned, body, size_bytes);
}

static inline bool is_sound(Head head)
{
    return head.size >= sizeof(head) && head.type <= UINT16_MAX;
}

/* Bytes that are lost from a sample, or added to it, show only in the record that follows. */
static inline bool is_followed_by_damage(const uint8_t *next, size_t size_bytes)
{
    Head head;

    if (size_bytes < sizeof(head))
        return false;
    memcpy(&head, next, sizeof(head));
    return !is_sound(head) && memcmp(next, KP_PERF_MAGIC, sizeof(head)) != 0;
}

/* Returns how many bytes it used: those of all whole records. */
static size_t read_records(Reader *reader, const uint8_t *bytes, size_t size_bytes, bool unpacked)
{
    size_t at = 0;
    Head head;

    for (; size_bytes - at >= sizeof(head); at += head.size) {
        memcpy(&head, bytes + at, sizeof(head));
        reader->damaged |= !is_sound(head);
        if (head.size > size_bytes - at || reader->damaged || reader->skip_bytes)
            break;

        const uint8_t *body = bytes + at + sizeof(head);
        size_t body_bytes = head.size - sizeof(head);
        if (G_UNLIKELY(head.type != PERF_RECORD_SAMPLE)) {
            read_other(reader, &head, body, unpacked);
            continue;
        }
        if (G_UNLIKELY(is_followed_by_damage(body + body_bytes, size_bytes - at - head.size))) {
            reader->damaged = true;
            break;
        }
        const uint64_t *words = G_LIKELY((uintptr_t)body % sizeof(uint64_t) == 0)
                                    ? (const uint64_t *)body
                                    : aligned_copy(reader, body, body_bytes);
        const KpPerfAttr *attr =
            read_sample(reader, head.misc, words, body_bytes / sizeof(uint64_t));
        if (!attr)
            reader->n_unreadable++;
        else if (words != reader->aligned && head.size % sizeof(uint64_t) == 0 &&
                 may_start_run(reader, attr))
            at += read_run(reader, attr, words - 1, head.size / sizeof(uint64_t),
                           words - 1 + (size_bytes - at - head.size) / sizeof(uint64_t));
    }
    kp_batch_flush(&reader->batch);
    return at;
}

/* Returns whether it reached the end of the data that the header gives. */
static bool read_data(Reader *reader, KpStream *stream)
{
    uint64_t end = reader->header.data_end;

    while (stream->offset < end && !reader->damaged) {
        size_t size_bytes = MIN(stream->size_bytes, end - stream->offset);
        size_t used_bytes = read_records(reader, stream->bytes, size_bytes, false);

        kp_stream_consume(stream, used_bytes);
        if (!kp_stream_skip(stream, reader->skip_bytes))
            return false;
        reader->skip_bytes = 0;
        if (used_bytes)
            continue;
        if (size_bytes < stream->size_bytes)
            reader->damaged = true;
        else if (!kp_stream_need(stream, size_bytes + 1))
            return end == UINT64_MAX && !size_bytes && !reader->header.unfinished;
    }
    return !reader->damaged;
}

static void send_ending(Reader *reader, bool whole, uint64_t offset)
{
    KpSink *sink = reader->batch.sink;
    KpLossRecord loss = KP_LOSS_RECORD__INIT;
    KpClockRecord clock = KP_CLOCK_RECORD__INIT;

    kp_perf_tasks_finish(reader->tasks);
    /* From 6.1, perf ends with each event's total, which counts the rings' losses again. */
    loss.lost_samples = MAX(reader->lost_in_rings, reader->lost_by_events);
    loss.has_gap = reader->damaged;
    loss.throttles = reader->throttles;
    loss.time_ns = clock.time_ns = reader->last_time_ns;
    clock.last = whole;
    KP_SINK_SEND(sink, LOSS, loss, &loss);
    KP_SINK_SEND(sink, CLOCK, clock, &clock);
    if (!whole)
        KP_NOTE(sink, KP_NO_VM, PERF_DATA_ENDS_EARLY, reader->damaged ? "damaged" : "cut off",
                KP_DECIMAL(offset));
    else if (reader->header.lacks_features)
        KP_NOTE(sink, KP_NO_VM, PERF_DATA_LACKS_FEATURES);
    if (reader->n_unreadable)
        KP_NOTE(sink, KP_NO_VM, SAMPLES_OF_NO_EVENT, KP_DECIMAL(reader->n_unreadable));
}

static bool read_file(Reader *reader, KpStream *stream, GError **error)
{
    if (!kp_perf_header_read(&reader->header, stream, error))
        return false;

    bool whole = read_data(reader, stream);
    if (!whole && kp_stream_need(stream, sizeof(Head)) &&
        memcmp(stream->bytes, KP_PERF_MAGIC, sizeof(Head)) == 0)
        return kp_fail(error, KP_ERROR_MALFORMED, KP_PERF_JOINED);
    if (!reader->n_samples)
        return kp_fail(error, KP_ERROR_MALFORMED, "%s",
                       whole && !reader->n_unreadable
                           ? "it has no samples\nRecord again while a VM is busy."
                           : "it is cut off or damaged before its first sample\n"
                             "Copy the file again, or record again.");
    send_ending(reader, whole, stream->offset);
    return true;
}

bool kp_perf_data_read(KpStream *stream, KpSink *sink, GError **error)
{
    g_autofree Reader *reader = g_new0(Reader, 1);

    reader->batch.sink = sink;
    reader->tasks = kp_perf_tasks_new(&reader->header, sink);
    reader->counts = g_hash_table_new(hash_counter, NULL);
    bool ok = read_file(reader, stream, error);
    g_hash_table_unref(reader->counts);
    ZSTD_freeDStream(reader->zstd);
    kp_perf_tasks_free(reader->tasks);
    kp_perf_header_clear(&reader->header);
    return ok;
}
