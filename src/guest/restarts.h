/* src/guest/restarts.h: when and how a guest's worker for stacks starts again after it fails. */
#pragma once

#include "base/units.h"

/* All zeros is a worker that has not failed. */
typedef struct {
    unsigned n_failures;
    uint64_t next_start_ns;
} KpRestarts;

/* The pause doubles from 1 s to 64 s, since a guest may be able to end each of its workers. */
static inline void kp_restarts_add_failure(KpRestarts *restarts, uint64_t now_ns)
{
    restarts->next_start_ns = now_ns + (KP_NS_PER_S << MIN(restarts->n_failures, 6));
    restarts->n_failures++;
}

/* Any process of a guest chooses the programs, and must not cost it its kernel's stacks too. */
static inline bool kp_restarts_allow_programs(const KpRestarts *restarts)
{
    return restarts->n_failures < 2;
}
