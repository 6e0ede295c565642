/* src/files/chunk.h: the contents of one chunk of a recording, as kvmprof.data(5) gives them. */
#pragma once

#include "src/files/stack-table.h"

/* Each sample is written as a change from this state, which is all 0 at the start of a chunk. */
typedef struct {
    uint64_t time_us;
    uint64_t time_step_us;
    uint64_t addresses[KP_N_MODES];
    uint64_t periods[2]; /* The host's and the guest's, which the kernel tunes apart. */
    uint32_t thread;
    uint32_t context;
    uint16_t boot;
    uint8_t event;
} KpChunkState;

typedef struct {
    uint64_t number; /* Of the current chunk, from 0. */
    GByteArray *entries;
    GByteArray *lasting; /* The entries that later chunks may need, once more. */
    KpStackWriter stacks;
    KpChunkState state;
} KpChunkWriter;

void kp_chunk_writer_init(KpChunkWriter *writer);
/* A reader needs a `repeated` record only if an earlier chunk and its copy were both damaged. */
void kp_chunk_add_record(KpChunkWriter *writer, const KpRecord *record, bool repeated);
void kp_chunk_add_sample(KpChunkWriter *writer, const KpSample *sample);
bool kp_chunk_is_full(const KpChunkWriter *writer);
/*
 * Appends the contents to `out`, and starts the next chunk. `copies` gets a length and a chunk that
 * has only the stacks and the lasting records.
 */
void kp_chunk_finish(KpChunkWriter *writer, GByteArray *out, GByteArray *copies);
void kp_chunk_writer_clear(KpChunkWriter *writer);

/*
 * Sends the contents that follow a chunk's number to the sink. False if they are malformed, after
 * sending what came before. Repeated records go to `repeats`, which may be NULL.
 */
bool kp_chunk_read(KpCursor contents, KpStackReader *stacks, KpSink *repeats, KpSink *sink);
/* The same out of turn, so the samples lack their stacks. Returns whether the recording has any. */
bool kp_chunk_preview(KpCursor contents, KpSink *repeats, KpSink *sink);
/* The same for all of a chunk of format version 1, which has each sample's callers in full. */
bool kp_chunk_read_version_1(const uint64_t *contents, size_t size_bytes, KpSink *repeats,
                             KpSink *sink);
