/* src/names/host-kernel.h: the running kernel's own symbols. */
#pragma once

#include "symbols/symtab.h"

/* These take about 100 ms and 1 ms, nearly all in the kernel. */
KpSymtab *kp_host_kernel_symbols(GError **error);
KpSymtab *kp_host_kernel_modules(void);
/* NULL if unknown. */
GBytes *kp_host_kernel_build_id(void);
