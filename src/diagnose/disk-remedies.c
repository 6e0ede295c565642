#include "src/diagnose/disk-remedies.h"

#include <inttypes.h>

#include "base/vm-state.h"
#include "src/diagnose/remedies.h"

#define KERNEL_LOG "dmesg -T -l crit,err,warn,notice | tail"
#define MIB (1024.0 * 1024.0)

/* QEMU's limits on one disk's bytes, or on its requests, by direction. */
typedef struct {
    bool counts_bytes;
    KpDiskLimit limits[KP_N_LIMIT_DIRECTIONS];
} Throttle;

static Throttle throttle_of(const KpDiskSettings *disk, bool counts_bytes)
{
    Throttle throttle = {counts_bytes};

    for (size_t i = 0; i < disk->n_limits; i++)
        if (!*disk->limits[i]->cgroup && kp_limit_counts_bytes(disk->limits[i]) == counts_bytes)
            throttle.limits[kp_limit_direction(disk->limits[i])] = *disk->limits[i];
    return throttle;
}

static const char *virsh_kind(bool counts_bytes, KpLimitDirection direction)
{
    static const char *const kinds[][KP_N_LIMIT_DIRECTIONS] = {
        {"total-iops", "read-iops", "write-iops"}, {"total-bytes", "read-bytes", "write-bytes"}};

    return kinds[counts_bytes][direction];
}

/* virsh keeps what it is not given, so what only `from` has is set to 0. */
static void add_virsh_options(GString *options, const Throttle *from, const Throttle *to,
                              KpLimitDirection direction)
{
    const char *kind = virsh_kind(to->counts_bytes, direction);
    const KpDiskLimit *old = &from->limits[direction];
    const KpDiskLimit *new = &to->limits[direction];

    if (old->per_s || new->per_s)
        g_string_append_printf(options, " --%s-sec %" PRIu64, kind, new->per_s);
    if (old->burst_per_s || new->burst_per_s)
        g_string_append_printf(options, " --%s-sec-max %" PRIu64 " --%s-sec-max-length %" PRIu64,
                               kind, new->burst_per_s, kind, new->burst_s);
}

static void add_proxmox_rate(GString *options, bool counts_bytes, const char *suffix, uint64_t rate)
{
    char number[G_ASCII_DTOSTR_BUF_SIZE];

    g_ascii_dtostr(number, sizeof(number), (double)rate / (counts_bytes ? MIB : 1));
    if (rate)
        g_string_append_printf(options, ",%s%s=%s", counts_bytes ? "mbps" : "iops", suffix, number);
}

static void add_proxmox_options(GString *options, const Throttle *to, KpLimitDirection direction)
{
    static const char *const suffixes[][2] = {{"", "_max"}, {"_rd", "_rd_max"}, {"_wr", "_wr_max"}};
    const KpDiskLimit *new = &to->limits[direction];

    add_proxmox_rate(options, to->counts_bytes, suffixes[direction][0], new->per_s);
    add_proxmox_rate(options, to->counts_bytes, suffixes[direction][1], new->burst_per_s);
    if (new->burst_s > 1)
        g_string_append_printf(options, ",%s%s_length=%" PRIu64, to->counts_bytes ? "bps" : "iops",
                               suffixes[direction][1], new->burst_s);
}

/* NULL if the VM's platform has no command for it. */
static const char *set_throttle(const KpDiagnosis *vm, const KpDiskSettings *disk,
                                const Throttle *from, const Throttle *to)
{
    g_autoptr(GString) options = g_string_new(NULL);

    /* Proxmox's command has the name within quotes, so it must need none of its own. */
    if (!*disk->name || disk->name[strspn(disk->name, G_CSET_a_2_z G_CSET_DIGITS)] ||
        kp_vm_state_is_gone(vm->record->state))
        return NULL;
    for (KpLimitDirection direction = 0; direction < KP_N_LIMIT_DIRECTIONS; direction++)
        if (vm->platform->throttle_is_in_drive)
            add_proxmox_options(options, to, direction);
        else
            add_virsh_options(options, from, to, direction);
    return kp_command(vm, vm->platform->throttle_disk, "disk", disk->name, "options", options->str,
                      "unit", to->counts_bytes ? "m?bps" : "iops");
}

static bool advise_throttle(KpDiagnosis *vm, const KpDiagnosis *owner, const KpDiskSettings *disk,
                            Throttle wanted, const char *text)
{
    Throttle now = throttle_of(disk, wanted.counts_bytes);
    const char *command = set_throttle(owner, disk, &now, &wanted);
    const char *undo = set_throttle(owner, disk, &wanted, &now);
    bool lifts = !wanted.limits[KP_LIMITS_BOTH].per_s && !wanted.limits[KP_LIMITS_READS].per_s &&
                 !wanted.limits[KP_LIMITS_WRITES].per_s;

    /* QEMU refuses a size of requests without a limit on their number. */
    if (command && lifts && !wanted.counts_bytes && disk->limit_request_bytes) {
        command = kp_say(vm, "%s --size-iops-sec 0", command);
        undo = kp_say(vm, "%s --size-iops-sec %" PRIu64, undo, disk->limit_request_bytes);
    }
    /* A disk leaves its group when its last limit is lifted. */
    if (undo && lifts && *disk->limit_group)
        undo = kp_say(vm, "%s --group-name %s", undo, kp_quote(vm, disk->limit_group));
    if (command)
        kp_advise(vm, command, undo, text);
    return command != NULL;
}

bool kp_is_own_limit(const KpDiagnosis *vm, const KpDiskLimit *limit)
{
    return !*limit->cgroup || (vm->settings && strlen(vm->settings->cgroup) > 1 &&
                               g_str_has_prefix(limit->cgroup, vm->settings->cgroup));
}

/* A rate of 0 is no limit. */
static const char *set_io_max(const KpDiagnosis *vm, const KpDiskLimit *limit, uint64_t per_s)
{
    KpLimitDirection direction = kp_limit_direction(limit);
    bool counts_bytes = kp_limit_counts_bytes(limit);

    if (*limit->libvirt_path && kp_is_own_limit(vm, limit) && vm->platform->limit_device)
        return kp_command(vm, vm->platform->limit_device, "kind",
                          virsh_kind(counts_bytes, direction), "limit",
                          kp_quote(vm, kp_say(vm, "%s,%" PRIu64, limit->libvirt_path, per_s)));
    return kp_say(vm, "echo %u:%u %c%s=%s >%s", KP_DEVICE_PARTS(limit->device),
                  direction == KP_LIMITS_READS ? 'r' : 'w', counts_bytes ? "bps" : "iops",
                  per_s ? kp_say(vm, "%" PRIu64, per_s) : "max",
                  kp_quote(vm, kp_say(vm, "/sys/fs/cgroup%s/io.max", limit->cgroup)));
}

static bool still_has(const KpDiskTotals *disk, const KpDiskLimit *limit)
{
    for (size_t i = 0; i < disk->settings->n_limits; i++)
        if (kp_messages_equal(disk->settings->limits[i], limit))
            return !disk->is_gone;
    return false;
}

void kp_advise_lifting_disk_limit(KpDiagnosis *vm, const KpDiskTotals *disk, const char *text)
{
    const KpDiskLimit *limit = disk->sum.limit;

    if (!still_has(disk, limit))
        kp_advise_in_words(vm, "That limit has changed since, so measure %s again.", vm->name);
    else if (vm->platform->owns_limits)
        kp_advise_in_words(vm, "%s Change it in %s, which would undo a change made on this host.",
                           text, vm->platform->name);
    else if (*limit->cgroup)
        kp_advise(vm, set_io_max(vm, limit, 0), set_io_max(vm, limit, limit->per_s), text);
    else if (!advise_throttle(vm, vm, disk->settings, (Throttle){kp_limit_counts_bytes(limit)},
                              text))
        kp_advise_in_words(vm, "%s QEMU's monitor does that with block_set_io_throttle.", text);
}

/* It lowers a limit, and never raises or lifts one. */
static void halve(KpDiskLimit *limit, const KpDiskUser *user, uint64_t amount)
{
    uint64_t half =
        (uint64_t)CLAMP(kp_rate(amount, user->vm->totals->disks.duration_ns) / 2, 1, 1e15);

    if (amount)
        *limit = (KpDiskLimit){.per_s = limit->per_s ? MIN(limit->per_s, half) : half};
}

static bool throttle_to_half(KpDiagnosis *vm, const KpDiskUser *user)
{
    const KpDiskSettings *disk = user->disk->settings;
    KpRequests all = kp_disk_requests(user->disk);
    uint64_t count = all.count - user->disk->sum.requests[KP_FLUSHES].count;
    Throttle half = throttle_of(disk, all.bytes / KP_REQUEST_COST_BYTES > count);
    KpRequests reads = user->disk->sum.requests[KP_READS];
    KpRequests writes = user->disk->sum.requests[KP_WRITES];

    /* QEMU refuses a limit on both directions beside a limit on one. */
    if (half.limits[KP_LIMITS_READS].per_s || half.limits[KP_LIMITS_WRITES].per_s) {
        halve(&half.limits[KP_LIMITS_READS], user, half.counts_bytes ? reads.bytes : reads.count);
        halve(&half.limits[KP_LIMITS_WRITES], user,
              half.counts_bytes ? writes.bytes : writes.count);
    } else {
        halve(&half.limits[KP_LIMITS_BOTH], user, half.counts_bytes ? all.bytes : count);
    }
    return advise_throttle(vm, user->vm, disk, half,
                           kp_say(vm, "Limit %s to half of its %s on %s.", user->vm->name,
                                  half.counts_bytes ? "bytes" : "requests",
                                  kp_say_name(vm, disk->name)));
}

/* A limit of 0 is none. */
static const char *limit_requests(const KpDiagnosis *vm, const KpDiskLoad *disk, uint64_t limit)
{
    const char *number = limit ? kp_say(vm, "%" PRIu64, limit) : "max";

    return kp_command(vm, vm->platform->limit_disk, "limit",
                      kp_quote(vm, kp_say(vm, "/dev/%s,%" PRIu64, disk->name, limit)))
               ?: kp_say(vm, "echo %u:%u riops=%s wiops=%s >%s", KP_DEVICE_PARTS(disk->device),
                         number, number,
                         kp_quote(vm, kp_say(vm, "/sys/fs/cgroup%s/io.max", vm->settings->cgroup)));
}

void kp_advise_against_disk_user(KpDiagnosis *vm, const KpDiskLoad *host_disk,
                                 const KpDiskUser *user)
{
    const char *name = kp_say_disk_user(vm, user);
    uint64_t half = (uint64_t)MIN(kp_rate(user->requests, user->duration_ns) / 2, 1e9);

    /* QEMU's throttle comes first, since it works on any storage and needs no io controller. */
    if (user->disk && !user->disk->is_gone && throttle_to_half(vm, user))
        return;
    if (!user->vm)
        kp_advise_in_words(vm, "Slow down %s (process %d), or run it later.", name,
                           user->task->pid);
    else if (half && host_disk && user->vm->totals->sum.disks && kp_can_be_limited(user->vm))
        kp_advise(vm, limit_requests(user->vm, host_disk, half),
                  limit_requests(user->vm, host_disk, 0),
                  kp_say(vm,
                         "Limit %s to half of its requests. The undo assumes that it has no limit "
                         "on that disk now.",
                         name));
    else
        kp_advise_in_words(vm, "Limit the I/O of %s, or move its disk.", name);
}

void kp_advise_on_storage(KpDiagnosis *vm, const char *storage, bool is_host_disk, const char *text)
{
    const char *command = KERNEL_LOG;
    const char *hint = "The host's kernel may have logged errors or timeouts.";

    if (is_host_disk) {
        command = kp_say(vm,
                         "lsblk -s -o NAME,MODEL,ROTA,SCHED,STATE %s; grep -s -B2 finish= "
                         "/proc/mdstat; " KERNEL_LOG,
                         kp_quote(vm, kp_say(vm, "/dev/%s", storage)));
        hint = "Look for a rotating disk, a RAID check or rebuild, and errors or resets.";
    } else if (g_str_has_prefix(storage, "rbd ") || g_str_has_prefix(storage, "ceph ")) {
        command = "ceph health detail";
        hint = "Look for slow operations, a recovery, or OSDs that are down or full.";
    } else if (g_str_has_prefix(storage, "zfs ")) {
        command = kp_say(vm, "zpool status %s", kp_quote(vm, storage + strlen("zfs ")));
        hint = "Look for a scrub, a resilver, or a device with errors.";
    } else if (g_str_has_prefix(storage, "nfs ") || g_str_has_prefix(storage, "nfs4 ")) {
        command = "nfsiostat 2 2; " KERNEL_LOG;
        hint = "A long RTT is the server's or the network's, and a long queue time is this host's.";
    } else if (g_str_has_prefix(storage, "nbd /")) {
        command = kp_say(vm, "ss -xp | grep -F %s", kp_quote(vm, storage + strlen("nbd ")));
        hint = "This names the process that serves it.";
    } else if (g_str_has_prefix(storage, "nbd ") || g_str_has_prefix(storage, "iscsi ")) {
        command = kp_say(vm, "ss -tinp | grep -A1 pid=%d,", vm->record->pid);
        hint = "If QEMU's connection has a short rtt and no retransmissions, look at the server.";
    }
    kp_advise(vm, command, NULL, kp_say(vm, "%s %s", text, hint));
}
