/* symbols/calls.h: what a guest kernel's instructions say about who may have called whom. */
#pragma once

#include "symbols/guest-code.h"

typedef enum {
    KP_LINK_IMPOSSIBLE,
    KP_LINK_INDIRECT, /* The call goes through a pointer, so it may lead anywhere. */
    KP_LINK_DIRECT,   /* It names the function, or one that ends in a jump to it. */
} KpLink;

typedef struct KpCalls KpCalls;

KpCalls *kp_calls_new(KpGuestCode *code);
/* Whether the address is in a function, right after a call. */
bool kp_calls_is_return_address(KpCalls *calls, uint64_t address);

/* Those below are for x86-64. */

/* The function that the call before this address names, if it names one. */
bool kp_calls_target(KpCalls *calls, uint64_t return_address, KpSymbol *target);
/* Whether the call before this address can have led to the function. */
KpLink kp_calls_link(KpCalls *calls, uint64_t return_address, const KpSymbol *callee);
/*
 * False if the kernel's text and data point neither at the function nor at one that jumps to it.
 * The first use reads all of them. Pointers that only the boot code held are missed.
 */
bool kp_calls_may_be_indirect(KpCalls *calls, const KpSymbol *callee);
/* Forgets what the guest may have patched. */
void kp_calls_forget(KpCalls *calls);
void kp_calls_free(KpCalls *calls);
