/* src/files/recorder.h: writes records as a recording, described in kvmprof.data(5). */
#pragma once

#include <zstd.h>

#include "base/record-index.h"
#include "src/files/chunk.h"

typedef struct {
    KpSink sink;
    char *path;
    char *moved_aside; /* The earlier file's new path, or NULL. */
    uint64_t samples;
    uint64_t lost_samples;
    uint64_t throttles;
    uint64_t size_bytes;
    KpRecordIndex *record_index;

    /* The rest is private. */
    KpSink repeats;         /* Takes the records that are written again. */
    GHashTable *just_ended; /* The indexes of the VMs that ended since the last of those. */
    int fd;
    ZSTD_CCtx *zstd;
    KpChunkWriter chunk;
    GByteArray *copies[2]; /* Of the latest chunks, and of as many before them. */
    bool has_ended;
    GByteArray *contents;
    GByteArray *unwritten;
} KpRecorder;

/* The file is made at the first flush, with mode 0600. An earlier file is then moved aside. */
KpRecorder *kp_recorder_new(const char *path);
/* Appends all that the sink has taken. After a failure, the file holds what was flushed before. */
bool kp_recorder_flush(KpRecorder *recorder, GError **error);

void kp_recorder_free(KpRecorder *recorder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpRecorder, kp_recorder_free)
