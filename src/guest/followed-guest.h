/* src/guest/followed-guest.h: which kernel one guest runs, and when that changes. */
#pragma once

#include "src/guest/guest-kernels.h"
#include "src/guest/search-pace.h"
#include "src/sandbox/worker.h"

typedef struct {
    KpGuestKernels *owner;
    KpGuestKernel shown;
    KpGuestRam *ram;
    KpKernelAnswer *answer;
    KpSymbolValidity *validity; /* With `answer`. */
    GError *problem;

    KpWorker *worker;
    GBytes *message; /* The worker's answer, kept until the next refresh. */
    GError *failure; /* Why the worker gave no answer. */
    bool wants_search;
    bool code_changed;
    bool awaits_start;    /* The last search began before the VM had ever run. */
    uint64_t search_ns;   /* When the last search started. */
    uint64_t searched_ns; /* How long it took. */
    uint64_t pause_ns;    /* From its start to the earliest start of the next. */

    uint64_t reboot_until_ns; /* Until then a reboot is suspected, and `answer` is not shown. */
    uint64_t guest_ticks;     /* The guest's CPU time when its clock last moved. */
    uint64_t stall_ns;        /* When the clock was first seen to stand still; or 0. */
    bool clock_has_moved;
} KpFollowedGuest;

static inline bool kp_guest_has_result(const KpFollowedGuest *guest)
{
    return guest->message || guest->failure;
}

/* Takes over what the last search found, which may be NULL. */
void kp_guest_replace_answer(KpFollowedGuest *guest, KpKernelAnswer *new);
/* Notices a reboot, a stalled clock and new code. The guest must have an answer. */
void kp_guest_check_watched_words(KpFollowedGuest *guest, const KpVm *vm);
/* Brings `shown` up to date. */
void kp_guest_show(KpFollowedGuest *guest);
