/* kvm/exits/exit-draft.h: one interval's exits, gathered in any order and then sent as a record. */
#pragma once

#include "base/record.h"
#include "kvm/bpf/exits-maps.h"

typedef struct KpExitDraft KpExitDraft;

/* The messages that it hands out are its own, and their strings must outlast it. */
KpExitDraft *kp_exit_draft_new(void);
/* Each of these lists the VM as measured. */
KpVmExits *kp_exit_draft_vm(KpExitDraft *draft, uint32_t vm);
/* The same one for the same name, with all KP_EXIT_BUCKETS. */
KpExitReason *kp_exit_draft_reason(KpExitDraft *draft, uint32_t vm, const char *name);
KpExitSite *kp_exit_draft_site(KpExitDraft *draft, uint32_t vm);
/* With its site. */
KpSlowExit *kp_exit_draft_slow(KpExitDraft *draft, uint32_t vm);
KpKvmCounter *kp_exit_draft_counter(KpExitDraft *draft, uint32_t vm);
/* Sends `record` with the VMs filled in. */
void kp_exit_draft_send(KpExitDraft *draft, KpExitsRecord record, KpSink *sink);
void kp_exit_draft_free(KpExitDraft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpExitDraft, kp_exit_draft_free)
