/* src/guest/contexts.h: a number for each distinct guest task and exit of the samples. */
#pragma once

#include "base/record.h"

typedef struct KpContexts KpContexts;

KpContexts *kp_contexts_new(KpSink *sink);
/*
 * The number of the context with these fields, whose record the sink has got by then. It is 0 for
 * an empty one. Past half of a VM's quota its new contexts lose their exit's address, and past all
 * of it their task.
 */
uint32_t kp_contexts_number(KpContexts *contexts, uint32_t vm, const KpContextRecord *fields);
void kp_contexts_free(KpContexts *contexts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpContexts, kp_contexts_free)
