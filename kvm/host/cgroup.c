#include "kvm/host/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "kvm/counter-growth.h"
#include "kvm/procfs.h"

/* The list has commas between its words, and ends at a colon. */
static bool lists_cpu(const char *list)
{
    for (size_t length;; list += length + 1) {
        length = strcspn(list, ",:\n");
        if (length == strlen("cpu") && g_str_has_prefix(list, "cpu"))
            return true;
        if (list[length] != ',')
            return false;
    }
}

KpCgroupMounts kp_cgroup_mounts_parse(const char *text)
{
    g_autofree char *copy = g_strdup(text);
    KpCgroupMounts mounts = {0};

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        if (!strstr(line, " cgroup"))
            continue;

        g_auto(GStrv) fields = g_strsplit(line, " ", 5);
        if (g_strv_length(fields) < 4)
            continue;
        if (!mounts.unified && g_str_equal(fields[2], "cgroup2"))
            mounts.unified = g_strdup(fields[1]);
        else if (!mounts.cpu && g_str_equal(fields[2], "cgroup") && lists_cpu(fields[3]))
            mounts.cpu = g_strdup(fields[1]);
    }
    mounts.cpu_is_v1 = mounts.cpu != NULL;
    if (!mounts.cpu)
        mounts.cpu = g_strdup(mounts.unified);
    return mounts;
}

void kp_cgroup_mounts_clear(KpCgroupMounts *mounts)
{
    g_free(mounts->cpu);
    g_free(mounts->unified);
}

char *kp_cgroup_parse(const char *text, bool v1)
{
    for (const char *line = text, *end; *line; line = end + (*end == '\n')) {
        end = strchrnul(line, '\n');
        const char *list = memchr(line, ':', end - line);
        const char *path = list ? memchr(list + 1, ':', end - list - 1) : NULL;

        /* A cgroup outside this process's cgroup namespace starts with "/..". */
        if (path && (v1 ? lists_cpu(list + 1) : path == list + 1) && path[1] == '/' &&
            !g_str_has_prefix(path + 1, "/.."))
            return g_strndup(path + 1, end - path - 1);
    }
    return NULL;
}

char *kp_cgroup_of(pid_t tgid, pid_t tid, bool v1)
{
    char text[8192];

    kp_read_path(text, sizeof(text), "/proc/%d/task/%d/cgroup", tgid, tid);
    return kp_cgroup_parse(text, v1);
}

char *kp_cgroup_by_id(const KpCgroupMounts *mounts, uint64_t id)
{
    enum {
        FILEID_KERNFS = 0xfe
    };
    g_autofree struct file_handle *handle = g_malloc(sizeof(*handle) + sizeof(id));
    int root = mounts->unified ? open(mounts->unified, O_RDONLY | O_CLOEXEC) : -1;

    if (root < 0)
        return NULL;
    handle->handle_bytes = sizeof(id);
    handle->handle_type = FILEID_KERNFS;
    memcpy(handle->f_handle, &id, sizeof(id));
    int fd = open_by_handle_at(root, handle, O_PATH | O_CLOEXEC);
    close(root);
    if (fd < 0)
        return NULL;

    g_autofree char *path = g_file_read_link(kp_format("/proc/self/fd/%d", fd), NULL);
    close(fd);
    if (!path || !g_str_has_prefix(path, mounts->unified))
        return NULL;
    return g_build_filename("/", path + strlen(mounts->unified), NULL);
}

char *kp_cgroup_of_vm(const char *main_thread_cgroup)
{
    static const char *const libvirt_levels[] = {"/emulator", "/libvirt"};
    char *cgroup = g_strdup(main_thread_cgroup);

    for (size_t i = 0; cgroup && i < G_N_ELEMENTS(libvirt_levels); i++)
        if (g_str_has_suffix(cgroup, libvirt_levels[i]))
            *strrchr(cgroup, '/') = '\0';
    return cgroup;
}

uint32_t kp_cgroup_weight(const KpCgroupMounts *mounts, const char *cgroup)
{
    int64_t weight = 0;

    if (mounts->cpu)
        kp_read_number(&weight, "%s%s/cpu.%s", mounts->cpu, cgroup,
                       mounts->cpu_is_v1 ? "shares" : "weight");
    return (uint32_t)weight;
}

bool kp_cgroup_quota(const KpCgroupMounts *mounts, const char *cgroup, uint64_t *quota_us,
                     uint64_t *period_us)
{
    char text[64];
    char *end = NULL;

    /* No quota is "max" on v2, and -1 on v1. */
    if (!mounts->cpu ||
        !kp_read_path(text, sizeof(text), "%s%s/cpu.%s", mounts->cpu, cgroup,
                      mounts->cpu_is_v1 ? "cfs_quota_us" : "max") ||
        !g_ascii_isdigit(text[0]))
        return false;

    *quota_us = strtoull(text, &end, 10);
    if (mounts->cpu_is_v1)
        kp_read_path(end = text, sizeof(text), "%s%s/cpu.cfs_period_us", mounts->cpu, cgroup);
    *period_us = strtoull(end, NULL, 10);
    return *period_us != 0;
}

uint64_t kp_cgroup_throttled_ns(const char *text)
{
    uint64_t us = kp_keyed_number(text, "throttled_usec");

    return us == KP_UNKNOWN ? kp_keyed_number(text, "throttled_time") : us * KP_NS_PER_US;
}

uint64_t kp_assigned_number(const char *text, const char *key_and_sign)
{
    const char *at = g_strstr_len(text, (gssize)strcspn(text, "\n"), key_and_sign);

    return at ? strtoull(at + strlen(key_and_sign), NULL, 10) : 0;
}

uint64_t kp_pressure_us(const char *text)
{
    return g_str_has_prefix(text, "some ") ? kp_assigned_number(text, " total=") : KP_UNKNOWN;
}

uint64_t kp_read_stall_us(KpCachedFd *pressure, uint64_t *total_us, uint64_t wall_ns)
{
    char text[256];

    kp_cached_fd_read(pressure, text, sizeof(text));
    uint64_t stall_us = kp_advance(total_us, kp_pressure_us(text));
    return MIN(stall_us, wall_ns / KP_NS_PER_US);
}
