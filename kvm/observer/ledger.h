/* kvm/observer/ledger.h: one interval's charges, from the kernel's tasks to the VMs and tasks of
 * records. */
#pragma once

#include "kvm/observer/observed.h"

typedef struct KpLedger KpLedger;

/* The tables hold KpObservedThread by tid and KpObservedVm by pid. All three must outlive it. */
KpLedger *kp_ledger_new(GHashTable *threads, GHashTable *vms, KpHostTasks *tasks);
/* A KpChargeFunc. */
void kp_ledger_add(void *ledger, pid_t victim_tid, const struct kp_charge *charge);
/* Gives each victim's `time` its blame, which lasts until the ledger is freed. */
void kp_ledger_close(KpLedger *ledger);
void kp_ledger_free(KpLedger *ledger);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpLedger, kp_ledger_free)
