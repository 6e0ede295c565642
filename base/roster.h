/* base/roster.h: who is who in a stream of records, kept for those that come later. */
#pragma once

#include "base/record.h"

typedef struct KpRoster KpRoster;

KpRoster *kp_roster_new(void);
/* Keeps the latest run, VM, thread and context records, and ignores all others. */
void kp_roster_add(KpRoster *roster, const KpRecord *record);
/* Does that for each record. */
KpSink *kp_roster_sink(KpRoster *roster);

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

/* Whether `word` fits this VM: as its name, NAME[PID], display name, UUID or id. */
bool kp_vm_record_matches(const KpVmRecord *vm, const char *word);
/* The name that its admin knows. */
char *kp_vm_known_name(const KpVmRecord *vm);

typedef enum {
    KP_WORD_NAME, /* Any of those. */
    KP_WORD_NAME_OR_PID,
    KP_N_WORD_KINDS,
} KpWordKind;

/*
 * The KpVmRecord that `word` fits best. What root or libvirt named beats what a user did, and a
 * VM's own name beats a display name, which its tenant chooses.
 */
GPtrArray *kp_roster_matches(const KpRoster *roster, const char *word, KpWordKind kind);
/* Lists such matches. Returns false. */
bool kp_fail_for_ambiguity(const char *word, const GPtrArray *matches, GError **error);
/* Fails if there are several, unless they are runs of one VM. */
bool kp_roster_check_word(const KpRoster *roster, const char *word, KpWordKind kind,
                          GError **error);
/* Whether `vm`, which may be NULL, is the first of them or a later run of that VM. */
bool kp_roster_means(const KpRoster *roster, const char *word, KpWordKind kind,
                     const KpVmRecord *vm);
bool kp_roster_any_means(const KpRoster *roster, char *const *words, const KpVmRecord *vm);
