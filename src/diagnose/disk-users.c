#include "src/diagnose/disk-users.h"

#include "src/diagnose/cause.h"
#include "src/diagnose/wording.h"

#define LISTED_USERS 4
/* The ratio of a culprit's load on the disk to its victim's. */
#define HEAVIER 1.25
/* Reads that are this many times faster than the victim's requests came from the host's cache. */
#define CACHED_READ_SPEED 10

const KpDiskLoad *kp_host_disk(const KpHostDiagnosis *host, uint32_t device)
{
    return g_hash_table_lookup(host->totals->disks, GUINT_TO_POINTER(device));
}

const KpDiskLoad *kp_disk_of(const KpDiagnosis *vm)
{
    const KpDiskLoad *slowest = NULL;
    double most_us = 0;

    KP_EACH (const KpDiskUse, use, vm->totals->sum.disks) {
        const KpDiskLoad *disk = kp_host_disk(vm->host, use->device);
        double us = disk ? (double)use->requests * kp_share(disk->request_us, disk->requests) : 0;

        if (us > most_us) {
            slowest = disk;
            most_us = us;
        }
    }
    return slowest;
}

/* A VM's bytes are known by direction or by disk, so one disk's are split as all of them are. */
static KpDiskUser vm_as_user(const KpDiagnosis *vm, const KpDiskLoad *disk)
{
    const KpVmLoad *load = &vm->totals->sum.load;
    KpDiskUser user = {vm, NULL, load->read_bytes, load->written_bytes, 0, vm->duration_ns};
    uint64_t bytes = 0;

    if (!disk)
        return user;
    /* Its cgroup lists no disk, so its bytes went elsewhere, as to NFS. */
    if (!vm->totals->sum.disks)
        return vm->settings && vm->settings->has_pressure ? (KpDiskUser){0} : user;
    KP_EACH (const KpDiskUse, use, vm->totals->sum.disks)
        if (use->device == disk->device) {
            bytes = use->bytes;
            user.requests = use->requests;
        }

    double read_share =
        (double)load->read_bytes / ((double)load->read_bytes + (double)load->written_bytes);
    user.written_bytes =
        read_share > 0 ? (uint64_t)((double)MIN(bytes, INT64_MAX) * (1 - read_share)) : bytes;
    user.read_bytes = bytes - MIN(user.written_bytes, bytes);
    return user;
}

static bool may_use(const KpHostTask *task, const KpDiskLoad *disk)
{
    for (size_t i = 0; disk && i < task->n_devices; i++)
        if (task->devices[i] == disk->device)
            return true;
    return !disk || !task->n_devices;
}

double kp_disk_user_load(const KpDiskUser *user)
{
    return kp_rate(user->read_bytes + user->written_bytes, user->duration_ns) +
           KP_REQUEST_COST_BYTES * kp_rate(user->requests, user->duration_ns);
}

/* Tasks come from a hash table, so their names settle a tie. */
static int heaviest_first(const void *a, const void *b)
{
    const KpHostTask *first = ((const KpDiskUser *)a)->task,
                     *second = ((const KpDiskUser *)b)->task;
    int by_load = KP_COMPARE(kp_disk_user_load(b), kp_disk_user_load(a));

    if (by_load || !first || !second)
        return by_load ?: !second - !first;
    return strcmp(first->comm, second->comm) ?: strcmp(first->cgroup, second->cgroup);
}

static void add(GArray *users, KpDiskUser user)
{
    if (user.read_bytes || user.written_bytes)
        g_array_append_val(users, user);
}

static void add_tasks(GArray *users, const KpHostDiagnosis *host, const KpDiskLoad *disk)
{
    KP_EACH_VALUE (const KpTaskTotals, task, host->totals->tasks)
        if (may_use(task->record, disk))
            add(users, (KpDiskUser){NULL, task->record, task->read_bytes, task->written_bytes, 0,
                                    host->totals->sum.disk_users_ns});
}

GArray *kp_disk_users(const KpHostDiagnosis *host, const KpDiskLoad *disk)
{
    GArray *users = g_array_new(FALSE, FALSE, sizeof(KpDiskUser));

    for (guint i = 0; i < host->vms->len; i++)
        add(users, vm_as_user(host->vms->pdata[i], disk));
    add_tasks(users, host, disk);
    g_array_sort(users, heaviest_first);
    return users;
}

static KpDiskUser counted_user(const KpDiagnosis *vm, const KpDiskTotals *shared)
{
    const char *storage = shared->settings->storage;
    double shared_latency_s = kp_latency_s(kp_disk_requests(shared));
    KpDiskUser user = {vm, .duration_ns = vm->totals->disks.duration_ns};

    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list) {
        KpRequests reads = disk->sum.requests[KP_READS];
        KpRequests writes = disk->sum.requests[KP_WRITES];
        if (!*storage || !g_str_equal(disk->settings->storage, storage))
            continue;

        if (CACHED_READ_SPEED * kp_latency_s(reads) < shared_latency_s)
            reads = (KpRequests){0};
        user.read_bytes += reads.bytes;
        user.written_bytes += writes.bytes;
        user.requests += reads.count + writes.count;
        user.in_flight += kp_share(kp_disk_requests(disk).time_ns, user.duration_ns);
        if (!user.disk || kp_disk_requests(disk).time_ns > kp_disk_requests(user.disk).time_ns)
            user.disk = disk;
    }
    return user;
}

GArray *kp_storage_users(const KpHostDiagnosis *host, const KpDiskTotals *disk)
{
    const KpDiskLoad *host_disk = kp_host_disk(host, disk->settings->device);
    GArray *users = g_array_new(FALSE, FALSE, sizeof(KpDiskUser));
    uint64_t n_requests = 0;

    KP_EACH_POINTER (const KpDiagnosis, vm, host->vms) {
        KpDiskUser user = counted_user(vm, disk);
        KpDiskUser seen = host_disk ? vm_as_user(vm, host_disk) : (KpDiskUser){0};

        /*
         * Its cgroup counts what reached the disk, after the host's cache and with any backup.
         * QEMU's throttle slows only the guest's own requests, so it is no cure for the rest.
         */
        if (seen.requests) {
            bool is_guests = kp_disk_user_load(&user) >= kp_disk_user_load(&seen) / 2;

            seen.disk = is_guests ? user.disk : NULL;
            user = seen;
        }
        n_requests += user.requests;
        add(users, user);
    }
    /* Which disk a task uses is often not known, so the VMs must leave requests unexplained. */
    if (host_disk && (double)host_disk->requests > HEAVIER * (double)n_requests)
        add_tasks(users, host, host_disk);
    g_array_sort(users, heaviest_first);
    return users;
}

const KpHolder *kp_disk_culprit(const KpDiagnosis *vm, const GArray *users)
{
    const KpDiskUser *first = users->len ? &g_array_index(users, KpDiskUser, 0) : NULL;
    double own = 0;
    double all = 0;

    KP_EACH (const KpDiskUser, user, users) {
        own += user->vm && user->vm->record == vm->record ? kp_disk_user_load(user) : 0;
        all += kp_disk_user_load(user);
    }
    if (!first || !(kp_disk_user_load(first) > HEAVIER * own) ||
        kp_disk_user_load(first) < KP_CULPRIT_SHARE * all ||
        (!first->vm && kp_is_kvmprof(first->task)))
        return NULL;

    KpHolder *culprit = g_new(KpHolder, 1);
    *culprit = (KpHolder){.name = first->vm ? first->vm->record->name : first->task->comm,
                          .label = first->vm ? first->vm->totals->label : first->task->comm,
                          .vm = first->vm ? first->vm->record : NULL,
                          .task = first->task,
                          .ns = KP_UNKNOWN,
                          .share = kp_disk_user_load(first) / all};
    g_ptr_array_add(vm->host->phrases, culprit);
    return culprit;
}

KpFinding kp_storage_finding(double loss, const KpHolder *culprit)
{
    return (KpFinding){loss, loss, .culprit = culprit,
                       .name = culprit ? "disk_neighbour" : "disk_slow",
                       .side = culprit && culprit->vm ? "neighbour" : "host"};
}

static const char *say_rate(const KpDiagnosis *vm, const char *verb, uint64_t bytes, uint64_t ns)
{
    uint64_t bytes_per_s = (uint64_t)MIN(kp_rate(bytes, ns), 1e18);

    return bytes ? kp_say(vm, " %s %s/s", verb, kp_say_bytes(vm, bytes_per_s)) : "";
}

const char *kp_say_disk_user(const KpDiagnosis *vm, const KpDiskUser *user)
{
    return user->vm ? user->vm->name : kp_say_name(vm, user->task->comm);
}

const char *kp_say_disk_culprit(const KpDiagnosis *vm)
{
    return vm->culprit
               ? kp_say(vm, " %s made %s of that disk's load.", kp_say_name(vm, vm->culprit->label),
                        kp_say_share(vm, vm->culprit->share))
               : "";
}

uint64_t kp_disk_ended(const KpDiskTotals *disk)
{
    return kp_disk_requests(disk).count + disk->sum.requests[KP_DISCARDS].count + disk->sum.failed;
}

const char *kp_say_storage(const KpDiagnosis *vm, const KpDiskSettings *disk)
{
    if (!*disk->storage)
        return "its storage";
    return kp_say(vm, "%s%s", disk->device ? "the host's disk " : "",
                  kp_say_name(vm, disk->storage));
}

const char *kp_say_latency(const KpDiagnosis *vm, KpRequests requests)
{
    return requests.count ? kp_say(vm, "%.1f ms", 1000 * kp_latency_s(requests))
                          : "an unknown time";
}

void kp_add_disk_users(KpDiagnosis *vm, const KpDiskLoad *disk, const char *what,
                       const GArray *users)
{
    g_autoptr(GString) heaviest = g_string_new(NULL);

    if (disk)
        kp_add_evidence(
            vm,
            "The host's disk %s was %s busy, with %.0f requests a second that took %.1f ms each.",
            kp_say_name(vm, disk->name),
            kp_say_share(vm, kp_share(disk->busy_us * KP_NS_PER_US, vm->host->duration_ns)),
            kp_rate(disk->requests, vm->host->duration_ns),
            kp_share(disk->request_us, disk->requests) / 1000);
    for (guint i = 0; i < MIN(users->len, LISTED_USERS); i++) {
        const KpDiskUser *user = &g_array_index(users, KpDiskUser, i);

        g_string_append_printf(heaviest, "%s%s%s%s%s%s", i ? "; " : "",
                               user->vm ? "" : "the host's ", kp_say_disk_user(vm, user),
                               say_rate(vm, "read", user->read_bytes, user->duration_ns),
                               user->read_bytes && user->written_bytes ? " and" : "",
                               say_rate(vm, "wrote", user->written_bytes, user->duration_ns));
        if (user->requests > (user->read_bytes + user->written_bytes) / KP_REQUEST_COST_BYTES)
            g_string_append_printf(heaviest, " in %.0f requests a second",
                                   kp_rate(user->requests, user->duration_ns));
    }
    if (users->len)
        kp_add_evidence(vm, "Heaviest on %s: %s.", what, heaviest->str);
}
