/* src/profile/complete-stacks.h: how many of the guests' stacks reach the start of their task. */
#pragma once

#include "src/profile/profile.h"

/* The share of a guest mode's samples whose stack is complete. NAN if no such stacks were taken. */
double kp_complete_share(const KpNamedProfile *named, const KpVmProfile *vm, KpMode mode);
/* Gives a note to each VM of whose user stacks over a fifth stop short. */
void kp_note_short_user_stacks(const KpNamedProfile *named);
