/* src/monitor/spool.h: the directory of captures, kept within a budget. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Makes the directory if it is missing, and checks that files can be made in it. */
bool kp_spool_prepare(const char *directory, GError **error);
/* Removes the oldest captures until the rest take `size_bytes` at most, and no other file. */
bool kp_spool_trim(const char *directory, uint64_t size_bytes, GError **error);
/* The path for a capture of this VM that starts now. */
char *kp_spool_path(const char *directory, const char *vm_name);
