/* base/record.h: the stream that every source writes and every consumer reads. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/containers.h"
#include "base/records.pb-c.h"

/* Indexes of VMs, threads and contexts stay below this, so that they can index arrays. */
#define KP_MAX_INDEX (1U << 22)
#define KP_MAX_CALLERS 255
#define KP_NO_VM UINT32_MAX
/* KpThreadRecord.vcpu where a file does not say which vCPU a thread is. */
#define KP_NO_VCPU UINT32_MAX

/* The values of KpKernelRecord.source, besides the path of a user's file. */
#define KP_SOURCE_GUEST_MEMORY "guest memory"
#define KP_SOURCE_HOST_KALLSYMS "/proc/kallsyms"
#define KP_SOURCE_NONE "none" /* A note says why. */
#define KP_SOURCE_UNSURE                                                                           \
    "between boots" /* The samples around a reboot may be of either kernel.                        \
                     */

/* Recordings hold these numbers. */
typedef enum {
    KP_MODE_GUEST_KERNEL,
    KP_MODE_GUEST_USER,
    KP_MODE_HOST_KERNEL,
    KP_MODE_HOST_USER,
    KP_MODE_UNKNOWN, /* The event cannot tell the guest from the host. */
    KP_N_MODES,
} KpMode;

/* "guest_kernel" and so on; NULL for KP_MODE_UNKNOWN. */
const char *kp_mode_name(KpMode mode);

/* "vcpu", "emulator", "io" or "vhost"; NULL for one that a later release added. */
const char *kp_role_name(KpRole role);
/* It has no name either. */
#define KP_UNKNOWN_ROLE ((KpRole)INT32_MAX)

static inline bool kp_mode_is_guest(KpMode mode)
{
    return mode == KP_MODE_GUEST_KERNEL || mode == KP_MODE_GUEST_USER;
}

static inline bool kp_mode_is_user(KpMode mode)
{
    return mode == KP_MODE_GUEST_USER || mode == KP_MODE_HOST_USER;
}

/* Many x86 hosts report the guest's ring wrongly, so it is used only where the address does not
 * tell the kernel from user code. */
static inline KpMode kp_guest_mode(uint64_t address, bool reported_as_kernel)
{
    bool maybe_32_bit_kernel = address >> 31 == 1 || address == 0;
    bool in_kernel = maybe_32_bit_kernel ? reported_as_kernel : address >> 63;

    return in_kernel ? KP_MODE_GUEST_KERNEL : KP_MODE_GUEST_USER;
}

/* A return address can lie past its function's end, but the byte before it is in the call. */
static inline uint64_t kp_caller_site(uint64_t caller)
{
    return caller - 1;
}

typedef struct {
    uint64_t time_ns;
    uint64_t period;
    uint64_t address; /* 0 if unknown. */
    /* Return addresses on the sample's own side, innermost first, without `address`. */
    const uint64_t *kernel_callers;
    const uint64_t *user_callers;
    uint32_t thread;  /* KpThreadRecord.thread */
    uint32_t context; /* KpContextRecord.context, or 0. */
    uint16_t boot;    /* Which of the VM's kernels was running: KpKernelRecord.boot. */
    uint8_t event;    /* Index in KpRunRecord.events. */
    uint8_t mode;     /* KpMode */
    uint8_t n_kernel_callers;
    uint8_t n_user_callers;
    bool stack_complete; /* The callers in the sample's own mode reach an entry point. */
} KpSample;

/* A consumer of the stream. It is the first member of the consumer's own struct, which must copy
 * what it wants to keep. Either function may be NULL. Samples come in no particular order. */
typedef struct KpSink KpSink;
struct KpSink {
    void (*record)(KpSink *sink, const KpRecord *record);
    void (*samples)(KpSink *sink, const KpSample *samples, size_t n_samples);
};

/* These do nothing with a NULL sink. */
void kp_sink_record(KpSink *sink, const KpRecord *record);
void kp_sink_samples(KpSink *sink, const KpSample *samples, size_t n_samples);

/* The VM that gets the samples whose own VM a damaged recording no longer tells. */
#define KP_UNKNOWN_VM_NAME "[unknown]"

/* Wraps a message in a KpRecord and sends it: KP_SINK_SEND(sink, VM, vm, &vm_record). */
#define KP_SINK_SEND(sink, KIND, member, message)                                                  \
    kp_sink_record(sink, &(KpRecord){.base = PROTOBUF_C_MESSAGE_INIT(&kp_record__descriptor),      \
                                     .kind_case = KP_RECORD__KIND_##KIND,                          \
                                     .member = (message)})

/* Gathers samples, so that a sink gets many at a time. Their stacks must last until a flush. */
typedef struct {
    KpSink *sink;
    size_t n_samples;
    KpSample samples[256];
} KpBatch;

void kp_batch_flush(KpBatch *batch);

/* Returns the slot for the next sample, which kp_batch_commit() then adds to the batch. */
static inline KpSample *kp_batch_next(KpBatch *batch)
{
    return &batch->samples[batch->n_samples];
}

static inline void kp_batch_commit(KpBatch *batch)
{
    if (++batch->n_samples == G_N_ELEMENTS(batch->samples))
        kp_batch_flush(batch);
}

/* A sink that feeds two others, in order. */
typedef struct {
    KpSink sink;
    KpSink *first;
    KpSink *second;
} KpTee;
KpTee kp_tee(KpSink *first, KpSink *second);

/* Sets a number of vitals.proto. KP_UNKNOWN leaves it out of a recording. */
#define KP_SET(message, field, value)                                                              \
    ((message)->has_##field = ((message)->field = (value)) != UINT64_MAX)

/* A deep copy of any message, to be freed with kp_message_free(), which accepts NULL. */
void *kp_message_copy(const void *message);
void kp_message_free(void *message);
bool kp_messages_equal(const void *a, const void *b);

/* Orders a GPtrArray of KpExitSite, costliest first: by time, else by count. */
int kp_exit_sites_by_cost(const void *a, const void *b);
