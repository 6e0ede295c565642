/* src/names/host-namer.h: the namer's part for the host's kernel and the VMMs. */
#pragma once

#include "base/record.h"

typedef struct KpHostNamer KpHostNamer;

KpHostNamer *kp_host_namer_new(KpSink *sink, char *const *debug_dirs);
void kp_host_namer_kernel(KpHostNamer *namer, uint64_t address);
void kp_host_namer_user(KpHostNamer *namer, const KpVmRecord *vm, uint64_t address);
/* Sends what has been read meanwhile, and waits for more until the deadline, which may be 0. */
void kp_host_namer_flush(KpHostNamer *namer, uint64_t deadline_ns);
void kp_host_namer_forget(KpHostNamer *namer, uint32_t vm);
void kp_host_namer_free(KpHostNamer *namer);
