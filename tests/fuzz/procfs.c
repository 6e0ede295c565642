/* The text of /proc and /sys, and lengths and ranges of time. */
#include "kvm/procfs.h"
#include "base/cpu-list.h"
#include "base/text.h"
#include "base/time-range.h"
#include "base/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    G_GNUC_UNUSED g_autoptr(GArray) cpus = kp_cpu_list_parse(text);
    g_autofree char *shown = kp_printable(text);
    KpRunRecord run = KP_RUN_RECORD__INIT;
    KpTimeRange range;
    KpTaskStat stat;

    kp_task_stat_parse(text, &stat);
    kp_keyed_number(text, "usec");
    run.start_unix_ns = 1800000000 * (int64_t)KP_NS_PER_S;
    g_assert(!kp_time_range_parse(text, &run, &range, NULL) || range.from_ns < range.to_ns);
    g_assert(g_utf8_validate(shown, -1, NULL) && !strpbrk(shown, "\n\r\033"));
    return 0;
}
