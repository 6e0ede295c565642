/* The text of the /proc and cgroup files that are read each interval, and of the kernel's log. */
#include "kvm/host/split-locks.h"
#include "kvm/interval/vm-load.h"
#include "kvm/net/device-counts.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_autofree char *cgroup = kp_cgroup_parse(text, size % 2);
    KpCgroupMounts mounts = kp_cgroup_mounts_parse(text);

    g_free(kp_cgroup_of_vm(cgroup));
    g_array_unref(kp_io_stat_parse(text));
    kp_cgroup_mounts_clear(&mounts);
    kp_cgroup_throttled_ns(text);
    kp_pressure_us(text);
    kp_split_lock_parse(text);
    g_hash_table_unref(kp_device_counts_parse(text));
    return 0;
}
