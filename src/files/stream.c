#include "src/files/stream.h"

#include <errno.h>
#include <unistd.h>

#define WINDOW_BYTES (256 * 1024)

/* Each move leaves spare room in proportion to its cost, so no file can make the moves add up. */
static void make_room(KpStream *stream, size_t size_bytes)
{
    if (stream->size_bytes && size_bytes + WINDOW_BYTES / 2 <=
                                  stream->capacity_bytes - (size_t)(stream->bytes - stream->buffer))
        return;
    if (stream->size_bytes)
        memmove(stream->buffer, stream->bytes, stream->size_bytes);
    if (stream->capacity_bytes < size_bytes + size_bytes / 4 + WINDOW_BYTES / 2) {
        stream->capacity_bytes = size_bytes + size_bytes / 2 + WINDOW_BYTES;
        stream->buffer = g_realloc(stream->buffer, stream->capacity_bytes);
    }
    stream->bytes = stream->buffer;
}

bool kp_stream_need(KpStream *stream, size_t size_bytes)
{
    if (stream->size_bytes >= size_bytes)
        return true;
    if (stream->has_ended)
        return false;
    make_room(stream, size_bytes);

    uint8_t *start = stream->buffer + (stream->bytes - stream->buffer);
    size_t room_bytes = stream->capacity_bytes - (size_t)(start - stream->buffer);
    while (stream->size_bytes < size_bytes) {
        ssize_t got = read(stream->fd, start + stream->size_bytes, room_bytes - stream->size_bytes);

        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            stream->read_errno = errno;
        stream->has_ended = got <= 0;
        if (stream->has_ended)
            return false;
        if (stream->copy)
            fwrite(start + stream->size_bytes, 1, got, stream->copy);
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
