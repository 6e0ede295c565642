/* base/time-range.h: the part of a recording that the user asks for. */
#pragma once

#include "base/record.h"

/* Times on the run's clock. `to_ns` is not part of the range. */
typedef struct {
    uint64_t from_ns;
    uint64_t to_ns;
} KpTimeRange;

/*
 * Reads "FROM,TO" or "FROM to TO", where either may be empty. Each is an offset from the run's
 * start ("90", "5m") or a local time ("02:10", "02:10:30", "2027-01-31 02:10"). NULL is all of it.
 */
bool kp_time_range_parse(const char *text, const KpRunRecord *run, KpTimeRange *range,
                         GError **error);

/* Step numbers stay below this. */
#define KP_MAX_STEPS 256

/* `bounds` (uint64_t) has each step's start, then the end. A time outside is in the nearest step.
 */
size_t kp_step_at(const GArray *bounds, uint64_t time_ns);

#define KP_ISO_8601 "%Y-%m-%dT%H:%M:%S%:z"
/* A moment of the run as a local time, in a format of strftime(3). NULL if that is not known. */
char *kp_run_time_text(const KpRunRecord *run, uint64_t time_ns, const char *format);

/* An interval belongs to the range that holds its middle, so adjacent ranges share none. */
static inline bool kp_time_range_holds(KpTimeRange range, uint64_t start_ns, uint64_t end_ns)
{
    uint64_t middle_ns = start_ns / 2 + end_ns / 2;

    return middle_ns >= range.from_ns && middle_ns < range.to_ns;
}

/* Makes a range take in another. One that ends at 0 is empty. */
static inline void kp_time_range_widen(KpTimeRange *range, KpTimeRange other)
{
    if (!range->to_ns)
        *range = other;
    else if (other.to_ns)
        *range = (KpTimeRange){MIN(range->from_ns, other.from_ns), MAX(range->to_ns, other.to_ns)};
}
