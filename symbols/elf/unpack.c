/* libdw unpacks too, but without a limit, and distributions build it without zstd. */
#include "symbols/elf/unpack.h"

#include <elf.h>
#include <errno.h>
#include <glib.h>
#include <lzma.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/error.h"

#define CHUNK_BYTES ((size_t)128 << 10)
#define MAX_XZ_MEMORY_BYTES (UINT64_C(256) << 20)
#define MAX_MINI_DEBUG_BYTES ((size_t)64 << 20)
/* xz -9 needs a little over 64 MiB to unpack. */
#define MAX_MINI_DEBUG_MEMORY_BYTES (UINT64_C(80) << 20)

typedef struct {
    int fd;
    int cause; /* errno; or 0. */
    size_t total_bytes;
    uint8_t chunk[CHUNK_BYTES];
} Output;

/* Writes the chunk out. Returns false if unpacking should stop. */
static bool put(Output *output, size_t size_bytes)
{
    bool is_elf = output->total_bytes || memcmp(output->chunk, ELFMAG, SELFMAG) == 0;

    output->total_bytes += size_bytes;
    errno = ENOSPC; /* For a short write. */
    if (output->total_bytes > KP_MAX_UNPACKED_BYTES)
        output->cause = EFBIG;
    else if (is_elf && write(output->fd, output->chunk, size_bytes) != (ssize_t)size_bytes)
        output->cause = errno;
    return is_elf && size_bytes && !output->cause;
}

static void unpack_gzip(const void *bytes, size_t size_bytes, Output *output)
{
    z_stream stream = {.next_in = (Bytef *)bytes, .avail_in = (uInt)MIN(size_bytes, UINT_MAX)};
    int status = inflateInit2(&stream, MAX_WBITS + 16);

    while (status == Z_OK) {
        stream.next_out = output->chunk;
        stream.avail_out = CHUNK_BYTES;
        status = inflate(&stream, Z_NO_FLUSH);
        if (!put(output, CHUNK_BYTES - stream.avail_out))
            break;
    }
    if (status == Z_MEM_ERROR)
        kp_out_of_memory();
    inflateEnd(&stream);
}

static void unpack_xz(const void *bytes, size_t size_bytes, Output *output)
{
    lzma_stream stream = {.next_in = bytes, .avail_in = size_bytes};
    lzma_ret status = lzma_stream_decoder(&stream, MAX_XZ_MEMORY_BYTES, 0);

    while (status == LZMA_OK) {
        stream.next_out = output->chunk;
        stream.avail_out = CHUNK_BYTES;
        status = lzma_code(&stream, LZMA_FINISH);
        if (!put(output, CHUNK_BYTES - stream.avail_out))
            break;
    }
    if (status == LZMA_MEM_ERROR)
        kp_out_of_memory();
    lzma_end(&stream);
}

static void unpack_zstd(const void *bytes, size_t size_bytes, Output *output)
{
    ZSTD_DStream *stream = kp_allocated(ZSTD_createDStream());
    ZSTD_inBuffer in = {bytes, size_bytes, 0};
    ZSTD_outBuffer out = {output->chunk, CHUNK_BYTES, 0};
    size_t result = 0;

    /* A skippable frame consumes input and gives no output. */
    while (!ZSTD_isError(result = ZSTD_decompressStream(stream, &out, &in)) &&
           (out.pos ? put(output, out.pos) : in.pos < in.size))
        out.pos = 0;
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        kp_out_of_memory();
    ZSTD_freeDStream(stream);
}

static const struct {
    char magic[4];
    size_t magic_bytes;
    void (*unpack)(const void *bytes, size_t size_bytes, Output *output);
} formats[] = {
    {{'\x1f', '\x8b'}, 2, unpack_gzip},
    {{'\xfd', '7', 'z', 'X'}, 4, unpack_xz},
    {{'\x28', '\xb5', '\x2f', '\xfd'}, 4, unpack_zstd},
};

int kp_unpack_elf(int fd)
{
    char magic[4] = "";
    size_t format = 0;

    if (pread(fd, magic, sizeof(magic), 0) != sizeof(magic))
        return fd;
    while (memcmp(magic, formats[format].magic, formats[format].magic_bytes) != 0)
        if (++format == G_N_ELEMENTS(formats))
            return fd;

    g_autoptr(GMappedFile) packed = g_mapped_file_new_from_fd(fd, false, NULL);
    g_autofree Output *output = g_new0(Output, 1);
    close(fd);
    output->fd = memfd_create("unpacked", MFD_CLOEXEC);
    if (output->fd < 0)
        return -1;
    if (packed)
        formats[format].unpack(g_mapped_file_get_contents(packed), g_mapped_file_get_length(packed),
                               output);
    if (!output->cause)
        return output->fd;
    close(output->fd);
    errno = output->cause;
    return -1;
}

void *kp_unpack_mini_debug_info(const void *packed, size_t packed_bytes, size_t *size_bytes)
{
    g_autofree uint8_t *image = g_malloc(MAX_MINI_DEBUG_BYTES);
    uint64_t memory_limit = MAX_MINI_DEBUG_MEMORY_BYTES;
    size_t n_read = 0;

    *size_bytes = 0;
    if (lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed, &n_read, packed_bytes, image,
                                  size_bytes, MAX_MINI_DEBUG_BYTES) != LZMA_OK)
        return NULL;
    return g_realloc(g_steal_pointer(&image), *size_bytes);
}
