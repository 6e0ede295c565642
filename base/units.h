/* base/units.h: time in integer nanoseconds, and numbers that are not known. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define KP_NS_PER_US UINT64_C(1000)
#define KP_NS_PER_MS UINT64_C(1000000)
#define KP_NS_PER_S UINT64_C(1000000000)

/* A count or a time that could not be measured. An unknown double is NAN. */
#define KP_UNKNOWN UINT64_MAX

/* -1, 0 or 1, for sorting. */
#define KP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* For sorting uint64_t, or structs by a first member of that type, in ascending order. */
static inline int kp_compare_u64(const void *a, const void *b)
{
    return KP_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* A sum with an unknown part is unknown. */
static inline uint64_t kp_sum(uint64_t a, uint64_t b)
{
    return a == KP_UNKNOWN || b == KP_UNKNOWN ? KP_UNKNOWN : a + b;
}

/* NAN if either is unknown or the whole is 0. */
double kp_share(uint64_t part, uint64_t whole);

/* "12.0 MiB" */
char *kp_bytes_text(uint64_t bytes);
/* "3.0 ms", or "-" if unknown. */
char *kp_ns_text(uint64_t ns);

/* CLOCK_MONOTONIC, the clock of every live record. */
uint64_t kp_now_ns(void);

/* Reads "10" (seconds), "1.5s", "500ms", "200us", "5m" or "2h". */
bool kp_duration_parse(const char *text, uint64_t *duration_ns, GError **error);
