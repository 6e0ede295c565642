/* src/output/pprof.h: a profile in pprof's format. */
#pragma once

#include <stdio.h>

#include "src/profile/profile.h"

/* Writes it gzipped. The profile needs KP_DETAIL_THREADS for its vcpu labels. */
void kp_pprof_write(const KpNamedProfile *profile, FILE *out);
