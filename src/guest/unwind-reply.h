/* src/guest/unwind-reply.h: checks the replies of the worker that unwinds a guest's samples. */
#pragma once

#include "base/record.h"
#include "src/sandbox/unwind-server.h"

/* A sample that has been unwound. Its pointers are valid only during the callback. */
typedef struct {
    KpSample sample;            /* With its callers. */
    const KpSnapshot *snapshot; /* Without its stack's bytes. */
    uint64_t program_address;   /* Of the snapshot's `ip`; 0 if it has none. */
    bool user_stack_is_complete;
    bool was_answered; /* False if the worker was too far behind, or has failed. */
} KpUnwoundSample;

typedef struct {
    void (*loaded)(void *data, const KpGuestLayout *layout);
    /* Gets a packed record, unchecked, before the samples that need it. False if it is bad. */
    bool (*described)(void *data, const uint8_t *record, size_t size_bytes);
    /* Every sample comes back once, answered or not. */
    void (*unwound)(void *data, const KpUnwoundSample *samples, size_t n_samples);
    void (*planned)(void *data, const KpListWalks *walks);
    void *data;
} KpStacksClient;

/*
 * Passes the reply to a request for these samples to the client; with none, the request was a load.
 * The message is 8-aligned. False, with no sample passed, if it does not fit the request.
 */
bool kp_unwind_reply_read(GBytes *message, const KpStacksSetup *setup,
                          const KpUnwoundSample *samples, size_t n_samples,
                          const KpStacksClient *client);
