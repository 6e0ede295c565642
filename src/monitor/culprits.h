/*
 * src/monitor/culprits.h: a VM's waiting time by what held the CPU, as few counters that only grow.
 * Whoever takes much gets a counter of its own, and all else goes to one for the others.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define KP_MAX_SHOWN_CULPRITS 8

typedef struct {
    char *name;
    char *uuid; /* NULL for a host task. */
    uint64_t ns;
    bool shown;
    uint64_t pending_ns;
    double recent_share;
    uint64_t mattered_ns; /* When it last took much. */
} KpCulprit;

typedef struct {
    GPtrArray *known; /* KpCulprit. A hidden one keeps its count, in case it comes back. */
    uint64_t others_ns;
} KpCulprits;

void kp_culprits_init(KpCulprits *culprits);
/* Takes part of an interval. A NULL name is the others. */
void kp_culprits_charge(KpCulprits *culprits, const char *name, const char *uuid, uint64_t ns);
/* Ends the interval. */
void kp_culprits_settle(KpCulprits *culprits, uint64_t start_ns, uint64_t end_ns);
void kp_culprits_clear(KpCulprits *culprits);
