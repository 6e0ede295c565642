/* src/profile/rows.h: a VM's profile as flat rows: where samples fell, and where time went. */
#pragma once

#include "src/profile/profile.h"

/* What rows are told apart by. They are always apart by VM. */
typedef enum {
    KP_SORT_VCPU = 1 << 0,
    KP_SORT_TASK = 1 << 1,
    KP_SORT_MODE = 1 << 2,
    KP_SORT_MODULE = 1 << 3,
    KP_SORT_SYMBOL = 1 << 4,
    KP_SORT_SRCLINE = 1 << 5,
    KP_SORT_OFFSET = 1 << 6,
    KP_SORT_ANY_PID =
        1 << 7, /* Tasks of one name are one row, whose pid is unknown if they differ. */
    KP_SORT_DEFAULT = KP_SORT_MODE | KP_SORT_MODULE | KP_SORT_SYMBOL,
} KpSortKeys;

/* Reads a list such as "vcpu,symbol". NULL is the default. */
bool kp_sort_keys_parse(const char *text, KpSortKeys *keys, GError **error);
/* What a profile must keep apart for these keys. */
KpDetail kp_sort_keys_detail(KpSortKeys keys);

/* What is unknown, or is not among the keys, is NULL or KP_UNKNOWN. Strings are interned. */
typedef struct {
    const char *role;
    uint64_t vcpu;
    uint64_t tid;
    const char *comm;
    uint64_t guest_pid;
    const char *mode;
    const char *module;
    const char *symbol;
    const char *offset;  /* Within the function, as "+0x1c"; among namesakes, "+0x1c #2". */
    const char *srcline; /* "file:line" */
    const char *inlined; /* The functions inlined there, innermost first. */
} KpRowKey;

typedef struct {
    KpRowKey key;
    uint64_t samples;
    uint64_t weight;
    double share; /* Of the VM's weight. */
} KpRow;

typedef struct {
    KpSortKeys keys;
    const char *symbol; /* Only samples in this function; NULL for all. */
    bool guest_only;
    size_t limit; /* How many of the rows a report shows; 0 for all. */
} KpRowQuery;

/* KpRow, largest share first. Where source lines are missing, it adds the reason to the VM's notes.
 */
GArray *kp_rows(const KpNamedProfile *named, const KpVmProfile *vm, const KpRowQuery *query);

typedef struct {
    const char *role; /* "vcpu", "emulator", "io" or "vhost" */
    uint64_t vcpu;    /* KP_UNKNOWN but for one vCPU. */
    uint64_t tid;
    uint64_t threads;
    KpBudget budget;
} KpTimeRow;

/*
 * KpTimeRow: all vCPUs together, then each of them by number, then one row for each other role.
 * The first has no threads if no time was accounted, as in a perf.data file.
 */
GArray *kp_time_rows(const KpNamedProfile *named, const KpVmProfile *vm);
