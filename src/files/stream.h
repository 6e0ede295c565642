/* src/files/stream.h: a file or a pipe, read once through a window that stays in the cache. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    int fd;
    FILE *copy;           /* Gets all that is read, unless it is NULL. */
    const uint8_t *bytes; /* What has been read and not yet consumed. */
    size_t size_bytes;
    uint64_t offset; /* Of `bytes` in the file. */
    int read_errno;
    bool has_ended; /* Nothing more is read, even if the file grows. */
    uint8_t *buffer;
    size_t capacity_bytes;
} KpStream;

/*
 * Reads until `bytes` holds at least this much; false at the file's end. It moves `bytes` only if
 * it must read, and then to an address that is aligned for any type.
 */
bool kp_stream_need(KpStream *stream, size_t size_bytes);

static inline void kp_stream_consume(KpStream *stream, size_t size_bytes)
{
    stream->bytes += size_bytes;
    stream->size_bytes -= size_bytes;
    stream->offset += size_bytes;
}

/* Consumes any amount, read or not; false at the file's end. */
bool kp_stream_skip(KpStream *stream, uint64_t size_bytes);
/* Leaves the descriptor open. */
void kp_stream_clear(KpStream *stream);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpStream, kp_stream_clear)
