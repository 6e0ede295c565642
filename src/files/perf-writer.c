#include "src/files/perf-writer.h"

#include <linux/perf_event.h>

#include "base/error.h"
#include "base/program-address.h"
#include "base/text.h"
#include "src/files/perf-layout.h"

#define MISC_BUILD_ID_SIZE (1 << 15)
#define BUILD_ID_ENTRY 0
#define BUILD_ID_BYTES 20
/* The oldest layout that has all that is needed, since perf refuses one newer than its own. */
#define ATTR_BYTES PERF_ATTR_SIZE_VER3
#define BUFFER_BYTES (256 << 10)
#define MAX_NAME_BYTES 4095

struct KpPerfWriter {
    FILE *samples; /* A temporary file, since the other records must come before them. */
    uint64_t samples_bytes;
    GString *records;
    GString *build_ids;
    char *buffer; /* For `samples`. */
};

typedef struct {
    struct perf_event_header header;
    uint64_t address;
    int32_t pid, tid;
    uint64_t time_ns;
    uint64_t period;
    uint64_t n_chain;
    uint64_t chain[2 * KP_MAX_CALLERS + 3];
} Sample;

static const uint16_t cpumodes[KP_N_MODES] = {
    PERF_RECORD_MISC_GUEST_KERNEL, PERF_RECORD_MISC_GUEST_USER, PERF_RECORD_MISC_KERNEL,
    PERF_RECORD_MISC_USER, PERF_RECORD_MISC_CPUMODE_UNKNOWN};

KpPerfWriter *kp_perf_writer_new(GError **error)
{
    FILE *samples = tmpfile();

    if (!samples)
        return kp_fail_file_as(NULL, error, "make a temporary file in", P_tmpdir);

    char *buffer = g_malloc(BUFFER_BYTES);
    setvbuf(samples, buffer, _IOFBF, BUFFER_BYTES);
    return KP_NEW((KpPerfWriter){samples, 0, g_string_new(NULL), g_string_new(NULL), buffer});
}

static void add_to_chain(Sample *sample, uint64_t context, bool is_first, const uint64_t *callers,
                         size_t n_callers)
{
    if (!is_first && !n_callers)
        return;
    sample->chain[sample->n_chain++] = context;
    if (is_first)
        sample->chain[sample->n_chain++] = sample->address;
    for (size_t i = 0; i < n_callers; i++)
        sample->chain[sample->n_chain++] = callers[i];
}

/* perf drops a chain with a guest context, and takes the side from the sample's cpumode. */
static void set_chain(Sample *out, const KpSample *sample)
{
    bool in_user = kp_mode_is_user(sample->mode);

    if (!in_user)
        add_to_chain(out, PERF_CONTEXT_KERNEL, true, sample->kernel_callers,
                     sample->n_kernel_callers);
    if (!kp_mode_is_guest(sample->mode) || sample->n_user_callers ||
        kp_is_program_address(sample->address))
        add_to_chain(out, PERF_CONTEXT_USER, in_user, sample->user_callers, sample->n_user_callers);
}

void kp_perf_write_sample(KpPerfWriter *writer, const KpSample *sample, int32_t pid, int32_t tid,
                          bool with_stacks)
{
    size_t size_bytes = offsetof(Sample, n_chain);
    Sample out;

    out.address = sample->address;
    out.pid = pid;
    out.tid = tid;
    out.time_ns = sample->time_ns;
    out.period = sample->period;
    out.n_chain = 0;
    if (with_stacks) {
        if (sample->address || sample->n_kernel_callers || sample->mode != KP_MODE_GUEST_KERNEL)
            set_chain(&out, sample);
        size_bytes += (1 + out.n_chain) * sizeof(uint64_t);
    }
    out.header = (struct perf_event_header){PERF_RECORD_SAMPLE, cpumodes[sample->mode], size_bytes};
    writer->samples_bytes += fwrite_unlocked(&out, 1, size_bytes, writer->samples);
}

#define APPEND(bytes, value) g_string_append_len(bytes, (const char *)&(value), sizeof(value))

/* perf prints names as they are. The result is padded with NULs to a multiple of 8 bytes. */
static GString *padded(const char *name)
{
    g_autofree char *shown = kp_printable(name);
    GString *bytes = g_string_truncate(g_string_new(shown), MAX_NAME_BYTES);

    do
        g_string_append_c(bytes, '\0');
    while (bytes->len % 8);
    return bytes;
}

/* Records end with a pid and a tid, taken from `ids`, and a time. Build ids have NULL for `ids`. */
static void append_record(GString *bytes, uint32_t type, uint16_t misc, const void *body,
                          size_t body_bytes, const char *name, const void *ids)
{
    g_autoptr(GString) tail = padded(name);

    if (ids) {
        g_string_append_len(tail, ids, 2 * sizeof(int32_t));
        APPEND(tail, (uint64_t){0});
    }
    struct perf_event_header header = {type, misc, sizeof header + body_bytes + tail->len};

    APPEND(bytes, header);
    g_string_append_len(bytes, body, (gssize)body_bytes);
    g_string_append_len(bytes, tail->str, (gssize)tail->len);
}

static void append_string(GString *bytes, const char *text)
{
    g_autoptr(GString) tail = padded(text);

    APPEND(bytes, (uint32_t){tail->len});
    g_string_append_len(bytes, tail->str, (gssize)tail->len);
}

void kp_perf_write_mmap(KpPerfWriter *writer, KpMode mode, int32_t pid, const uint64_t place[3],
                        const char *name)
{
    struct {
        int32_t pid, tid;
        uint64_t start, size_bytes, offset;
    } body = {pid, MAX(pid, 0), place[0], place[1], place[2]};

    append_record(writer->records, PERF_RECORD_MMAP, cpumodes[mode], &body, sizeof body, name,
                  &body);
}

void kp_perf_write_build_id(KpPerfWriter *writer, KpMode mode, int32_t pid, ProtobufCBinaryData id,
                            const char *name)
{
    struct {
        int32_t pid;
        uint8_t id[BUILD_ID_BYTES], id_bytes, reserved[3];
    } body = {.pid = pid, .id_bytes = id.len ? MIN(id.len, BUILD_ID_BYTES) : BUILD_ID_BYTES};

    if (id.len)
        memcpy(body.id, id.data, body.id_bytes);
    append_record(writer->build_ids, BUILD_ID_ENTRY, cpumodes[mode] | MISC_BUILD_ID_SIZE, &body,
                  sizeof body, name, NULL);
}

void kp_perf_write_thread(KpPerfWriter *writer, const KpVmRecord *vm, const KpThreadRecord *thread)
{
    int32_t ids[] = {vm->pid, thread->tid};

    /* perf keeps the threads of each machine apart, so a vCPU is named in both. */
    append_record(writer->records, PERF_RECORD_COMM, 0, ids, sizeof ids, vm->name, ids);
    if (thread->role == KP_ROLE__VCPU)
        append_record(writer->records, PERF_RECORD_COMM, PERF_RECORD_MISC_GUEST_KERNEL, ids,
                      sizeof ids, vm->name, ids);
}

void kp_perf_write_guest_function(KpPerfWriter *writer, int32_t pid, uint64_t start,
                                  uint32_t size_bytes, const char *name)
{
    struct {
        uint64_t start;
        uint32_t size_bytes;
        uint16_t type, flags;
    } body = {start, size_bytes, PERF_RECORD_KSYMBOL_TYPE_UNKNOWN};

    append_record(writer->records, PERF_RECORD_KSYMBOL, PERF_RECORD_MISC_GUEST_KERNEL, &body,
                  sizeof body, name, (int32_t[]){pid, pid});
}

/* Features follow the data, which ends at `offset`: a table of sections, then what they hold. */
static void write_features(GString *const *features, size_t n_features, uint64_t offset, FILE *out)
{
    offset += n_features * sizeof(KpPerfSection);
    for (size_t i = 0; i < n_features; offset += features[i++]->len)
        fwrite(&(KpPerfSection){offset, features[i]->len}, sizeof(KpPerfSection), 1, out);
    for (size_t i = 0; i < n_features; i++)
        fwrite(features[i]->str, 1, features[i]->len, out);
}

static void copy_file(FILE *in, FILE *out)
{
    char block[1 << 16];

    rewind(in);
    for (size_t got; !ferror(out) && (got = fread(block, 1, sizeof block, in)) > 0;)
        fwrite(block, 1, got, out);
}

bool kp_perf_writer_finish(KpPerfWriter *writer, const KpRunRecord *run, const char *event_name,
                           bool is_clock, FILE *out, GError **error)
{
    struct perf_event_attr attr = {
        .type = is_clock ? PERF_TYPE_SOFTWARE : PERF_TYPE_HARDWARE,
        .size = ATTR_BYTES,
        .sample_period = 1,
        .sample_id_all = 1,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD |
                       (run->has_stacks ? PERF_SAMPLE_CALLCHAIN : 0),
    };
    const GString *records = writer->records;
    g_autoptr(GString) arch = g_string_new(NULL);
    g_autoptr(GString) event = g_string_new(NULL);

    if (fflush(writer->samples) != 0 || ferror(writer->samples))
        return kp_fail_file(error, "write a temporary file in", P_tmpdir);
    append_string(arch, run->machine);
    APPEND(event, ((uint32_t[]){1, ATTR_BYTES}));
    g_string_append_len(event, (const char *)&attr, ATTR_BYTES);
    APPEND(event, (uint32_t){0}); /* No sample ids. */
    append_string(event, event_name ?: "unknown");

    const uint64_t attr_bytes = ATTR_BYTES + sizeof(KpPerfSection);
    KpPerfFileHeader header = {
        .magic = KP_PERF_MAGIC,
        .size_bytes = sizeof header,
        .attr_bytes = attr_bytes,
        .attrs = {sizeof header, attr_bytes},
        .data = {sizeof header + attr_bytes, records->len + writer->samples_bytes},
        .features = {KP_PERF_EXPORT_FEATURES},
    };
    fwrite(&header, sizeof header, 1, out);
    fwrite(&attr, ATTR_BYTES, 1, out);
    fwrite(&(KpPerfSection){0}, sizeof(KpPerfSection), 1, out);
    fwrite(records->str, 1, records->len, out);
    copy_file(writer->samples, out);
    write_features((GString *[]){writer->build_ids, arch, event}, 3,
                   header.data.offset + header.data.size_bytes, out);
    return !ferror(writer->samples) || kp_fail_file(error, "read a temporary file in", P_tmpdir);
}

void kp_perf_writer_free(KpPerfWriter *writer)
{
    fclose(writer->samples);
    g_free(writer->buffer);
    g_string_free(writer->records, true);
    g_string_free(writer->build_ids, true);
    g_free(writer);
}
