/* src/files/recorder.h: writes records as a recording, described in kvmprof.data(5). */
#pragma once

#include <zstd.h>

#include "base/output-file.h"
#include "base/record-index.h"
#include "base/sudden-end.h"
#include "src/files/chunk.h"

typedef struct {
    KpSink sink;
    char *path;
    KpOutputFile file;
    uint64_t samples;
    uint64_t lost_samples;
    uint64_t throttles;
    uint64_t size_bytes;
    KpRecordIndex *record_index;

    /* The rest is private. */
    KpSink repeats;         /* Takes the records that are written again. */
    GHashTable *just_ended; /* The indexes of the VMs that ended since the last of those. */
    KpLastStep last_step;
    bool has_measured;     /* It has taken a sample or an interval. */
    uint64_t useful_bytes; /* The file's size with the first chunk that has one; or 0. */
    char *kept_line;       /* Made early, since there may be no memory when it is needed. */
    ZSTD_CCtx *zstd;
    KpChunkWriter chunk;
    GByteArray *copies[2];    /* Of the latest chunks, and of as many before them. */
    GByteArray *first_copies; /* Of the first flush, until the second writes them. */
    bool has_ended;
    GByteArray *contents;
    GByteArray *unwritten;
} KpRecorder;

/* The file is made at the first flush, with mode 0600. An earlier file is then moved aside. */
KpRecorder *kp_recorder_new(const char *path);
/* Appends all that the sink has taken. A failure is final, as for kp_recorder_give_up(). */
bool kp_recorder_flush(KpRecorder *recorder, GError **error);
/*
 * For a run that has failed. A file with no measurement yet is removed, and the earlier one is put
 * back. Otherwise this returns a line that says what is kept. kp_end_suddenly() does the same.
 */
const char *kp_recorder_give_up(const KpRecorder *recorder);

void kp_recorder_free(KpRecorder *recorder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpRecorder, kp_recorder_free)
