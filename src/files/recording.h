/* src/files/recording.h: the headers of a recording, as in kvmprof.data(5), and its reader. */
#pragma once

#include "base/record.h"
#include "src/files/stream.h"

#define KP_RECORDING_MAGIC "KVMPROF\n"
#define KP_RECORDING_VERSION 2
#define KP_CHUNK_MAGIC "KPc"
#define KP_MAX_CHUNK_BYTES (64 * 1024 * 1024)

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t crc; /* Of the fields above. */
} KpRecordingHeader;

typedef enum {
    KP_CHUNK_OF_VERSION_1 = 'k',
    KP_CHUNK_OF_ENTRIES = '2',
    KP_CHUNK_OF_COPIES = 'c',
} KpChunkKind;

typedef struct {
    char magic[3];
    char kind;             /* KpChunkKind */
    uint32_t stored_bytes; /* Of the zstd frame that follows. */
    uint32_t content_bytes;
    uint32_t crc; /* Of the fields above. */
} KpChunkHeader;

/* Both headers have 12 bytes before their checksum. */
uint32_t kp_header_crc(const void *header);

/* For a file that starts like no known kind: whether a chunk starts in its first few MiB. */
bool kp_recording_has_chunk(KpStream *stream);
/* See kp_input_read(). */
bool kp_recording_read(KpStream *stream, KpSink *sink, GError **error);
