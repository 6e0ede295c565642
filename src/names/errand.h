/* src/names/errand.h: slow reads done on another thread, so that sampling goes on. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct KpErrand KpErrand;

/* `data` is the errand's until it is done. Whoever lets go of the errand last frees it. */
KpErrand *kp_errand_start(void (*run)(void *data), void *data, GDestroyNotify free_data);
/* The errand's data once it is done, else NULL. Waits until the deadline, which may be 0. */
void *kp_errand_result(KpErrand *errand, uint64_t deadline_ns);
/* Never waits: an errand that hangs on a dead file system is left behind. */
void kp_errand_release(KpErrand *errand);
