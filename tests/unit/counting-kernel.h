/* tests/unit/counting-kernel.h: a made-up kernel with counters, processes and a log. */
#pragma once

#include "src/sandbox/vitals-server.h"
#include "tests/unit/guest-image.h"

#define KP_COUNTING_RAM_BYTES (256U << 10)

typedef struct {
    bool is_old;          /* It has the structures of Linux 5.10, and else those of 7.2. */
    bool no_data_symbols; /* It is for arm64, and has only exports and code. */
    unsigned padding;     /* Words at the start of each structure. */
    const char *lacks;    /* A variable, a member or a constant that it does not have; or NULL. */
    bool is_roomy;        /* It has a long log, and RAM for kp_counting_add(). */
} KpCountingSpec;

/* The addresses are virtual ones. */
typedef struct {
    KpTestRam *ram;
    KpLinux *linux_kernel;
    KpCountingSpec spec;
    uint64_t used_bytes;
    GHashTable *variables;
    GHashTable *members;   /* KpMember by path */
    uint64_t cpu_bases[3]; /* The last CPU has never been online. */
    uint64_t disk_device;
    uint64_t web_group; /* It has a quota. */
    uint64_t tasks[3];  /* Two processes, and a second thread of the last. */
    uint8_t *btf;       /* The bytes behind its types. */
    size_t btf_bytes;
} KpCountingKernel;

KpCountingKernel *kp_counting_kernel_new(KpCountingSpec spec);
void kp_counting_kernel_free(KpCountingKernel *kernel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpCountingKernel, kp_counting_kernel_free)

uint64_t kp_counting_variable(const KpCountingKernel *kernel, const char *name);
/* Writes a member, such as "rq.clock", if the kernel has it. With no path it writes 8 bytes. */
void kp_counting_put(KpCountingKernel *kernel, uint64_t base, const char *path, uint64_t value);
void kp_counting_log(KpCountingKernel *kernel, const char *text);
/* A KpRamReader, whose `ram` is the kernel. */
bool kp_counting_read(void *kernel, KpGuestPhys start, void *buffer, size_t size_bytes);

typedef enum {
    KP_COUNTING_DISKS,
    KP_COUNTING_INTERFACES,
    KP_COUNTING_OTHER_DEVICES,
    KP_COUNTING_CPU_CGROUPS,
    KP_COUNTING_PROCESSES, /* Each has a cgroup of its own, whose name has 300 bytes. */
    KP_COUNTING_STUCK_THREADS,
} KpCountingKind;

void kp_counting_add(KpCountingKernel *kernel, KpCountingKind kind, unsigned count);
