#include "base/cpu-list.h"

char *kp_cpu_list_text(const GArray *cpus)
{
    const uint32_t *cpu = (const uint32_t *)cpus->data;
    GString *text = g_string_new(NULL);

    for (guint first = 0, last = 0; first < cpus->len; first = ++last) {
        while (last + 1 < cpus->len && cpu[last + 1] == cpu[last] + 1)
            last++;
        g_string_append_printf(text, first ? ",%u" : "%u", cpu[first]);
        if (last > first)
            g_string_append_printf(text, "-%u", cpu[last]);
    }
    return g_string_free(text, FALSE);
}
