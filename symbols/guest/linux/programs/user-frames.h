/* symbols/guest/linux/programs/user-frames.h: finds how to leave a frame of a guest's user code. */
#pragma once

#include "symbols/guest/linux/programs/address-spaces.h"

/* It remembers the rules of the addresses that it has seen. */
typedef struct KpFrameFinder KpFrameFinder;

/* A frame in a copy of a process's stack. */
typedef struct {
    KpFrameFinder *finder;
    KpAddressSpace *space;
    KpCfiStack stack;
    KpCfiFrame frame;
    KpCode code;     /* The frame's own instruction, which is the call if it was not interrupted. */
    bool is_refuted; /* The last step led to a word that is no return address. */
} KpUserWalk;

KpFrameFinder *kp_frame_finder_new(void);
/* Frames that could not be unwound are tried again, since the guest may have more pages now. */
void kp_frame_finder_start_batch(KpFrameFinder *finder);
void kp_frame_finder_free(KpFrameFinder *finder);

/* A program address that stands for the function of `code`, and for no other function. */
uint64_t kp_frame_finder_identify(KpFrameFinder *finder, const KpCode *code);

/* False if nothing tells the frame's rules. */
bool kp_user_walk_rules(const KpUserWalk *walk, KpFrameRules *rules);
/* Moves to the caller. False where that is not proved. */
bool kp_user_walk_step(KpUserWalk *walk, KpFrameRules rules);
/* Whether `code` is the last byte of a call. `target` is 0 unless the call can be a direct one. */
bool kp_code_ends_call(const KpCode *code, uint64_t *target);
