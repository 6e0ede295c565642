/* src/guest/unwind-client.h: holds a guest's samples while a sandboxed worker unwinds them. */
#pragma once

#include "kvm/guest/guest-ram.h"
#include "src/guest/unwind-reply.h"

typedef struct KpUnwindClient KpUnwindClient;

/* The callbacks run within these functions, and from GLib's default main context. */
KpUnwindClient *kp_unwind_client_start(const KpGuestRam *ram, const KpStacksSetup *setup,
                                       const KpStacksClient *client, GError **error);
/* Asks for the guest's modules and CPUs to be read again. */
void kp_unwind_client_reload(KpUnwindClient *worker);
/* Adds a sample to the next batch. A host sample keeps its own callers. */
void kp_unwind_client_add(KpUnwindClient *worker, const KpSample *sample,
                          const KpSnapshot *snapshot);
/* Adds the snapshot of a guest's tick, which gives later samples their user stacks. */
void kp_unwind_client_add_tick(KpUnwindClient *worker, const KpSnapshot *tick);
void kp_unwind_client_send(KpUnwindClient *worker);
/* Waits until every request is answered or the deadline passes. False if the worker has failed. */
bool kp_unwind_client_wait(KpUnwindClient *worker, uint64_t deadline_ns, GError **error);
/* First passes the samples that it still holds to the callback, without callers. */
void kp_unwind_client_free(KpUnwindClient *worker);
