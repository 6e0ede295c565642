/* base/roster.h: who is who in a stream of records, kept for those that come later. */
#pragma once

#include "base/record.h"

typedef struct KpRoster KpRoster;

KpRoster *kp_roster_new(void);
/* Keeps the latest run, VM, thread and context records, and ignores all others. */
void kp_roster_add(KpRoster *roster, const KpRecord *record);

/* Never NULL. Like those below, it lasts until a newer record replaces it. */
const KpRunRecord *kp_roster_run(const KpRoster *roster);
/* NULL for an index that has had no record. A thread's VM is always there. */
const KpVmRecord *kp_roster_vm(const KpRoster *roster, uint32_t vm);
const KpThreadRecord *kp_roster_thread(const KpRoster *roster, uint32_t thread);
const KpContextRecord *kp_roster_context(const KpRoster *roster, uint32_t context);
/* One more than the highest index. */
uint32_t kp_roster_n_vms(const KpRoster *roster);
uint32_t kp_roster_n_threads(const KpRoster *roster);

/* Sends the run, VM and thread records again. */
void kp_roster_replay(const KpRoster *roster, KpSink *sink);

void kp_roster_free(KpRoster *roster);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpRoster, kp_roster_free)

/* Whether the user means this VM by `word`: a name, a display name, a UUID or an id. */
bool kp_vm_record_matches(const KpVmRecord *vm, const char *word);
