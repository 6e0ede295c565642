/* src/output/exits.h: the tables of `exits`. */
#pragma once

#include "src/names/resolver.h"
#include "src/output/table.h"
#include "src/totals/exit-totals.h"

typedef enum {
    KP_EXITS_BY_REASON,
    KP_EXITS_BY_TARGET,
    KP_EXITS_BY_FUNCTION,
    KP_EXITS_BY_COUNTER,
} KpExitsView;

/* A table that owns its rows. */
typedef struct {
    KpTable table;
    const char *key; /* The name of its array in JSON. */
    GArray *rows;
    GStringChunk *texts;
} KpExitsTable;

/* Only the view by function needs `names`. With NULL `totals` the table has no rows. */
KpExitsTable kp_exits_table(KpExitsView view, const KpVmExitTotals *totals, KpResolver *resolver);

/* Sorts `log`, an array of KpLoggedExit or NULL, by time, and returns it as a table. */
KpExitsTable kp_slow_exits_table(GArray *log, const KpRunRecord *run, KpResolver *resolver);
void kp_exits_table_clear(KpExitsTable *table);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KpExitsTable, kp_exits_table_clear)

/* The sum over all reasons. Its times are KP_UNKNOWN if none was timed. */
KpReasonTotal kp_exits_sum(const KpVmExitTotals *totals);
/* Returns the count per second, or NAN if no time has passed. */
double kp_exits_rate(uint64_t count, const KpVmExitTotals *totals);
/* Returns the device, or else the address, that causes most exits for this reason, or NULL. */
const char *kp_exits_main_target(const KpVmExitTotals *totals, const KpReasonTotal *reason,
                                 GStringChunk *texts);
