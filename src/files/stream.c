#include "src/files/stream.h"

#include <errno.h>
#include <unistd.h>

#define WINDOW_BYTES (256 * 1024)

bool kp_stream_need(KpStream *stream, size_t size_bytes)
{
    if (stream->size_bytes >= size_bytes)
        return true;
    if (stream->has_ended)
        return false;
    if (stream->size_bytes)
        memmove(stream->buffer, stream->bytes, stream->size_bytes);
    if (stream->capacity_bytes < size_bytes) {
        stream->capacity_bytes = size_bytes + WINDOW_BYTES;
        stream->buffer = g_realloc(stream->buffer, stream->capacity_bytes);
    }
    stream->bytes = stream->buffer;

    while (stream->size_bytes < size_bytes) {
        ssize_t got = read(stream->fd, stream->buffer + stream->size_bytes,
                           stream->capacity_bytes - stream->size_bytes);

        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            stream->read_errno = errno;
        stream->has_ended = got <= 0;
        if (stream->has_ended)
            return false;
        if (stream->copy)
            fwrite(stream->buffer + stream->size_bytes, 1, got, stream->copy);
        stream->size_bytes += got;
    }
    return true;
}

bool kp_stream_skip(KpStream *stream, uint64_t size_bytes)
{
    while (size_bytes && kp_stream_need(stream, 1)) {
        size_t part = MIN(size_bytes, stream->size_bytes);

        kp_stream_consume(stream, part);
        size_bytes -= part;
    }
    return size_bytes == 0;
}

void kp_stream_clear(KpStream *stream)
{
    g_free(stream->buffer);
}
