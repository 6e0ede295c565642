#include "base/cpu-list.h"

#include <stdlib.h>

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

GArray *kp_cpu_list_parse(const char *text)
{
    g_autoptr(GArray) cpus = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    char *at = (char *)text;

    for (uint64_t lowest = 0; g_ascii_isdigit(*at); at += *at == ',') {
        uint64_t first = strtoull(at, &at, 10);
        uint64_t last = *at == '-' ? strtoull(at + 1, &at, 10) : first;

        if (first < lowest || last < first || last >= KP_MAX_CPUS)
            return NULL;
        for (uint32_t cpu = first; cpu <= last; cpu++)
            g_array_append_val(cpus, cpu);
        lowest = last + 1;
    }
    return *at && *at != '\n' ? NULL : g_steal_pointer(&cpus);
}
