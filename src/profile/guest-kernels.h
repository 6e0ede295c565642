/* src/profile/guest-kernels.h: each VM's running kernel, found in its memory by a sandboxed worker.
 */
#pragma once

#include "kvm/vms.h"
#include "symbols/symtab.h"

typedef enum {
    KP_READ_NAMES = 1 << 0,
    KP_READ_STACKS = 1 << 1,
    KP_READ_TASKS = 1 << 2,
} KpReadPurpose;

typedef struct {
    uint16_t boot; /* Changes when the guest boots another kernel, or may have. */
    bool searching;
    const char *problem; /* With no `symbols` and not searching: the cause and the fix. */
    const char *release;
    GBytes *build_id; /* NULL if unknown. */
    uint64_t kaslr_offset;
    const KpSymtab *symbols;        /* The kernel's own, at run-time addresses. */
    const KpSymtab *module_symbols; /* Modules and BPF programs; may be NULL. */
} KpGuestKernel;

typedef struct KpGuestKernels KpGuestKernels;

/* Starts to search the selected VMs, and returns at once. */
KpGuestKernels *kp_guest_kernels_new(const KpVms *vms, KpReadPurpose purposes);
/* Follows a refresh of the VMs, takes in what workers found, and notices reboots. Never waits. */
void kp_guest_kernels_refresh(KpGuestKernels *kernels);
/* Waits until no search is under way, or for the timeout. */
void kp_guest_kernels_wait(KpGuestKernels *kernels, uint64_t timeout_ns);
/* NULL for a VM that is not followed. It lasts until the next refresh or wait. */
const KpGuestKernel *kp_guest_kernels_get(const KpGuestKernels *kernels, uint32_t vm);
void kp_guest_kernels_free(KpGuestKernels *kernels);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpGuestKernels, kp_guest_kernels_free)
