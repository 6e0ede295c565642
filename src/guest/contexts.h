/* src/guest/contexts.h: a number for each distinct thing that samples run on behalf of. */
#pragma once

#include "base/record.h"

typedef struct KpContexts KpContexts;

KpContexts *kp_contexts_new(KpSink *sink);
/*
 * The number of the context with these fields, whose record the sink has got by then. It is 0 for
 * an empty one. Past a limit, new ones lose their exit's address, and then are all 0.
 */
uint32_t kp_contexts_number(KpContexts *contexts, const KpContextRecord *fields);
void kp_contexts_free(KpContexts *contexts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpContexts, kp_contexts_free)
