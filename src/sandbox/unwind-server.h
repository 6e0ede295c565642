/* src/sandbox/unwind-server.h: the sandboxed job that unwinds snapshots, and its messages. */
#pragma once

#include <stdint.h>

#include "base/snapshot.h"

struct KpGuestMemory;

/* Every message starts with one of these, as a uint64_t. Each request gets one reply, in order. */
typedef enum {
    /* A KpStacksSetup follows. Read the modules and CPUs, for the first time or again. The reply
     * has a KpGuestLayout. */
    KP_STACKS_LOAD,
    /* Snapshots follow. For each but those of ticks, the reply has a KpUnwound and its callers.
     * The rest of it is KpRecord: each is its size as a uint64_t, then its bytes, padded. */
    KP_STACKS_UNWIND,
    /* Only a reply: the guest's new KpListWalks, and then what KP_STACKS_UNWIND has. */
    KP_STACKS_UNWIND_WITH_WALKS,
} KpStacksMessage;

/* Only the first one counts. */
typedef struct {
    uint32_t first_file; /* The number of the first file in program addresses. */
    bool reads_programs;
    bool unwinds;
    uint8_t unused[2];
} KpStacksSetup;

typedef struct {
    uint64_t program_address; /* 0 unless the snapshot's `ip` is in user code that is known. */
    uint8_t n_kernel_callers;
    uint8_t n_user_callers;
    uint8_t kernel_is_complete;
    uint8_t user_is_complete;
    uint8_t unused[4];
} KpUnwound;

void kp_unwind_server(struct KpGuestMemory *memory);
