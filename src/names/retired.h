/* src/names/retired.h: functions that a stream has named, and that have been unloaded since. */
#pragma once

#include "src/names/announcer.h"

typedef struct KpRetired KpRetired;

KpRetired *kp_retired_new(void);
/*
 * Call it before the announcer is given the table `now`. Returns the functions, as KpSymbol, that
 * were sent and whose addresses other code has in `now`, and forgets those.
 */
GArray *kp_retired_update(KpRetired *retired, const KpAnnouncer *announcer, const KpSymtab *now);
/* Gives the announcer the table `now`, and withdraws such names from the stream. */
void kp_retired_withdraw(KpRetired *retired, KpAnnouncer *announcer, const KpSymtab *now);
void kp_retired_free(KpRetired *retired);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpRetired, kp_retired_free)
