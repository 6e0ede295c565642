/* base/record-index.h: finds the VMs, threads and contexts that later records refer to. */
#pragma once

#include "base/record.h"

typedef enum {
    KP_WORD_NAME, /* Whatever kp_vm_record_matches() accepts. */
    KP_WORD_NAME_OR_PID,
    KP_N_WORD_KINDS,
} KpWordKind;

/* Each of its records is valid until a newer one replaces it. */
typedef struct {
    KpSink sink;      /* It passes each record to kp_record_index_add(). */
    KpRunRecord *run; /* Never NULL. */
    /* By index, with NULL for an index that has had no record. */
    GPtrArray *vms;
    GPtrArray *threads;
    GPtrArray *contexts;
    /* Cached by word, since some ask for each sample. */
    GHashTable *first_matches[KP_N_WORD_KINDS];
} KpRecordIndex;

KpRecordIndex *kp_record_index_new(void);
/* Keeps the latest run, VM, thread and context records, and ignores all others. */
void kp_record_index_add(KpRecordIndex *index, const KpRecord *record);

/* NULL for an index that has had no record. A thread's VM is always there. */
const KpVmRecord *kp_record_index_vm(const KpRecordIndex *index, uint32_t vm);
const KpThreadRecord *kp_record_index_thread(const KpRecordIndex *index, uint32_t thread);
const KpContextRecord *kp_record_index_context(const KpRecordIndex *index, uint32_t context);

/* Sends the run, VM and thread records again. */
void kp_record_index_replay(const KpRecordIndex *index, KpSink *sink);

void kp_record_index_free(KpRecordIndex *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpRecordIndex, kp_record_index_free)

/* Whether the user's `word` is this VM's name, NAME[PID], display name, UUID or id. */
bool kp_vm_record_matches(const KpVmRecord *vm, const char *word);
/* What all processes of one VM have in common: its UUID, or else its name. */
char *kp_vm_identity(const KpVmRecord *vm);
/* Whether two VMM processes are one VM, as before and after a restart, a restore or a migration. */
bool kp_vm_is_restart(const KpVmRecord *earlier, const KpVmRecord *later);
/* The same for processes that may run at once. With two names they are clones that share a UUID. */
bool kp_vm_is_twin(const KpVmRecord *earlier, const KpVmRecord *later);
/* The name that the VM's admin knows: its display name, if it has one. */
char *kp_vm_known_name(const KpVmRecord *vm);

/* Returns the KpVmRecord that match `word` best. A name given by root or libvirt beats one given by
 * a user, and a VM's own name beats a display name, which its tenant chooses. */
GPtrArray *kp_record_index_matches(const KpRecordIndex *index, const char *word, KpWordKind kind);
/* The name of a VM that `word` nearly spells, or NULL. */
const char *kp_record_index_suggest(const KpRecordIndex *index, const char *word);
/* Sets an error that lists the matches, and returns false. */
bool kp_fail_for_ambiguity(const char *word, const GPtrArray *matches, GError **error);
/* Fails if several VMs match `word`, unless they are restarts of one VM. */
bool kp_record_index_check_word(const KpRecordIndex *index, const char *word, KpWordKind kind,
                                GError **error);
/* Whether `vm`, which may be NULL, is the first match of `word` or a restart of that VM. */
bool kp_record_index_means(const KpRecordIndex *index, const char *word, KpWordKind kind,
                           const KpVmRecord *vm);
bool kp_record_index_any_means(const KpRecordIndex *index, char *const *words,
                               const KpVmRecord *vm);
