/* Recordings and perf.data files, through to a report. The first byte says which format follows. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/output-file.h"
#include "src/files/chunk.h"
#include "src/files/input.h"
#include "src/output/report.h"

static void read_file(const char *magic, const uint8_t *data, size_t size, KpSink *sink)
{
    int fd = memfd_create("input", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

    if (kp_write_all(fd, magic, strlen(magic)) && kp_write_all(fd, data, size))
        kp_input_read(path, sink, NULL);
    close(fd);
}

/* Decodes a chunk's contents directly, since the fuzzer could not get past the checksums. */
static void read_chunk(const uint8_t *data, size_t size, KpSink *sink)
{
    g_autofree uint64_t *contents = g_malloc(size + 1);

    kp_chunk_read_version_1(memcpy(contents, data, size), size, sink, sink);
}

/* The same for version 2, whose chunks build on each other: each is a length and its contents. */
static void read_chunks(KpCursor chunks, KpSink *sink)
{
    KpStackReader stacks;

    kp_stack_reader_init(&stacks);
    while (!chunks.malformed && chunks.at < chunks.end) {
        KpCursor chunk = kp_take_part(&chunks);

        kp_chunk_preview(chunk, NULL, NULL);
        kp_chunk_read(chunk, &stacks, sink, sink);
    }
    kp_stack_reader_clear(&stacks);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(KpResolver) names = kp_resolver_new(&(KpSymbolFiles){0}, NULL);
    g_autoptr(KpProfile) profile = kp_profile_new(&(KpProfileFilter){0}, KP_DETAIL_STACKS, names);
    KpRowQuery query = {KP_SORT_DEFAULT | KP_SORT_VCPU | KP_SORT_TASK};
    KpSink *sink = &profile->sink;

    if (size && data[0] == 'c')
        read_chunk(data + 1, size - 1, sink);
    else if (size && data[0] == '2')
        read_chunks((KpCursor){data + 1, data + size}, sink);
    else if (size)
        read_file(data[0] == 'P' ? "P" : "K", data + 1, size - 1, sink);

    g_autoptr(KpNamedProfile) named = kp_profile_name(profile, NULL);
    FILE *out = fopen("/dev/null", "w");
    kp_report_write_text(named, &query, out);
    kp_report_write_csv(named, &query, true, out);
    kp_report_write_json(named, &query, kp_json_document(), out);
    fclose(out);
    return 0;
}
