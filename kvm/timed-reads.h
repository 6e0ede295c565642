/*
 * kvm/timed-reads.h: reads of many processes' memory, of which none can hold up a tick.
 *
 * Such a read takes the process's mmap_lock, which a thread that faults on a dead NFS server can
 * keep for ever, and it waits for pages that are swapped out.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct KpTimedRead KpTimedRead;

/* `read` and `free_data` run on other threads, which may outlast the caller. */
KpTimedRead *kp_timed_read_new(void (*read)(void *data), void *data, GDestroyNotify free_data);
/* NULL while the read is stuck, since its thread then still uses the data. */
void *kp_timed_read_data(KpTimedRead *read);
/* Runs these KpTimedRead, of which none may be stuck. It waits until none has ended for 250 ms,
 * and at most for that and 1 ms for each. */
void kp_timed_reads_run(const GPtrArray *reads);
/* Never waits: a read that is stuck is left behind. */
void kp_timed_read_free(void *read);
/* Why a read that is stuck has no result. */
GError *kp_timed_read_error(void);
