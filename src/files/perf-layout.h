/* src/files/perf-layout.h: how a perf.data file starts, for its reader and its writer. */
#pragma once

#include <stdint.h>

#define KP_PERF_MAGIC "PERFILE2"

/* Bits in KpPerfFileHeader.features. Their sections follow the data, in this order. */
enum {
    KP_PERF_FEATURE_BUILD_ID = 2,
    KP_PERF_FEATURE_HOST_NAME = 3,
    KP_PERF_FEATURE_RELEASE = 4,
    KP_PERF_FEATURE_MACHINE = 6,
    KP_PERF_FEATURE_EVENT_NAMES = 12,
    KP_PERF_FEATURE_SAMPLE_TIME = 21,
    KP_PERF_FEATURE_DIRECTORY = 24,
    KP_PERF_FEATURE_CLOCK = 29,
};

/* perf itself always writes more. */
#define KP_PERF_EXPORT_FEATURES                                                                    \
    (1 << KP_PERF_FEATURE_BUILD_ID | 1 << KP_PERF_FEATURE_MACHINE |                                \
     1 << KP_PERF_FEATURE_EVENT_NAMES)

typedef struct {
    uint64_t offset;
    uint64_t size_bytes;
} KpPerfSection;

typedef struct {
    char magic[8];
    uint64_t size_bytes;
    uint64_t attr_bytes;
    KpPerfSection attrs;
    KpPerfSection data;
    KpPerfSection unused;
    uint64_t features[4];
} KpPerfFileHeader;
