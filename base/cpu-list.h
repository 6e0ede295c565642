/* base/cpu-list.h: sets of CPUs or vCPUs as text, as in "0-3,8". */
#pragma once

#include <glib.h>
#include <stdint.h>

/* The text of ascending uint32_t. kp_cpu_list_parse() reads it. */
char *kp_cpu_list_text(const GArray *cpus);
