/* src/profile/unnamed-programs.h: why the guests' user samples have no function. */
#pragma once

#include "src/profile/profile.h"

/* Gives each VM a note for each cause that leaves at least 1% of it without a name. */
void kp_note_unnamed_programs(const KpNamedProfile *named);
