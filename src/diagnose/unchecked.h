/* src/diagnose/unchecked.h: what a VM's records rule out, and what they cannot show. */
#pragma once

#include "src/diagnose/wording.h"

/* KpUnchecked, for a VM whose figures are filled in. */
GArray *kp_list_unchecked(const KpDiagnosis *vm);
/* KpUnchecked, as output lists them: its resources, then "time" if it was held up in a part. */
GArray *kp_unchecked_rows(const KpDiagnosis *vm);
/* The names in those rows, with `separator` between them. */
const char *kp_say_unchecked(const KpDiagnosis *vm, const char *separator);
/* The sentence that follows what an unhindered VM did. Only this one may call it healthy. */
const char *kp_say_ruled_out(const KpDiagnosis *vm);
/* For a VM that is unhindered over the whole time, and had this verdict in a part of it. */
void kp_mark_held_up_in_part(KpDiagnosis *vm, const char *verdict, KpTimeRange part);
/* Adds the unchecked resources to the evidence. */
void kp_add_unchecked(KpDiagnosis *vm);
