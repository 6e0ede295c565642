/* A VMM's command line on the first line, then its /proc/PID/maps. */
#include "kvm/guest/ram-map.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) parts = g_strsplit(text, "\n", 2);

    if (g_strv_length(parts) == 2) {
        g_auto(GStrv) argv = g_strsplit(parts[0], " ", -1);
        KpRamMap map;
        KpRamMap again = {0};

        kp_ram_map_infer(&map, argv, parts[1], NULL);
        kp_ram_map_from_slots(&again, map.slots, map.n_slots, parts[1]);
    }
    return 0;
}
