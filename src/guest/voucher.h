/* src/guest/voucher.h: whether a guest's names, as last found, are true of a given sample. */
#pragma once

#include "kvm/guest/guest-ram.h"
#include "src/guest/kernel-answer.h"

typedef enum {
    KP_NAMES_TRUE,
    KP_NAMES_UNPROVEN, /* The kernel has not been seen to run since. A reset leaves it in RAM. */
    KP_NAMES_STALE,    /* Other code may have taken the place of a module or BPF program. */
} KpNameTrust;

/* What a witness holds now. A word that is swapped out has not changed. */
uint64_t kp_witness_read(KpGuestRam *ram, const KpWitness *witness);
/* Whether a kernel's clock can grow by this much, or seem to, without a reboot. */
bool kp_clock_step_is_plausible(uint64_t step);

typedef struct KpVoucher KpVoucher;

/* For the answer of a search that started at `search_ns`. The answer must outlive it. */
KpVoucher *kp_voucher_new(const KpKernelAnswer *answer, uint64_t search_ns);
/* Looks at the guest's clock, and forgets which code was seen in place. */
void kp_voucher_glance(KpVoucher *voucher, KpGuestRam *ram);
/* For the guest kernel addresses of a sample. */
KpNameTrust kp_voucher_judge(KpVoucher *voucher, KpGuestRam *ram, uint64_t time_ns,
                             const uint64_t *addresses, size_t n_addresses);
/* Whether a sample that was judged still waits for proof. */
bool kp_voucher_owes_proof(const KpVoucher *voucher);
void kp_voucher_free(KpVoucher *voucher);
