#include "kvm/disks/vm-disks.h"

#include "kvm/counter-growth.h"
#include "kvm/disks/activity.h"
#include "kvm/disks/disk-config.h"
#include "kvm/disks/io-max.h"
#include "kvm/host/cgroup.h"
#include "kvm/vms/process.h"

/* Proxmox names each drive so, and QEMU's own examples do too. */
#define DRIVE_PREFIX "drive-"

typedef struct {
    KpDiskSettings *settings;
    KpNodes nodes;
    KpStorage storage;
    KpDiskReading now, taken;
    KpActivity activity;
} Disk;

struct KpVmDiskReader {
    KpBlockLayout layout;
    KpBackendEnds ends;
    uint32_t xml_version;
    char *new_xml; /* Not yet parsed. */
    KpDomainDisks *domain;
    GPtrArray *disks; /* Disk. NULL until a scan has worked. */
    uint32_t n_numbered;
    bool needs_scan;
    bool list_changed;
    uint64_t read_ns, taken_ns;
    uint64_t taken_interval;
    KpDiskList list;
    GPtrArray *settings, *activity; /* The arrays of the messages. */
};

typedef struct {
    KpVmDiskReader *reader;
    KpQemu *qemu;
    GArray *cgroup_limits; /* KpDiskLimit */
    bool limits_unknown;
} Scan;

static const char *cgroup_mount(void)
{
    static KpCgroupMounts mounts;
    static size_t is_read;

    if (g_once_init_enter(&is_read)) {
        g_auto(KpCachedFd) file = kp_cached_fd("/proc/self/mounts");
        g_autoptr(GString) text = g_string_new(NULL);

        mounts = kp_cgroup_mounts_parse(kp_cached_fd_read_all(&file, text));
        g_once_init_leave(&is_read, true);
    }
    return mounts.unified;
}

static void disk_free(void *data)
{
    Disk *disk = data;

    kp_message_free(disk->settings);
    kp_nodes_clear(&disk->nodes);
    kp_storage_clear(&disk->storage);
    g_free(disk);
}

static uint64_t limit_use(const KpBackend *backend, const KpDiskLimit *limit)
{
    const uint64_t *counts = kp_limit_counts_bytes(limit) ? backend->bytes : backend->requests;
    KpLimitDirection direction = kp_limit_direction(limit);

    if (*limit->cgroup) {
        g_auto(KpCachedFd) file = kp_cached_fd("%s%s/io.stat", cgroup_mount(), limit->cgroup);
        g_autoptr(GString) text = g_string_new(NULL);

        return kp_io_stat_use(kp_cached_fd_read_all(&file, text), limit);
    }
    return (direction == KP_LIMITS_WRITES ? 0 : counts[KP_READS]) +
           (direction == KP_LIMITS_READS ? 0 : counts[KP_WRITES]);
}

/* Completes a reading whose backend has just been read. */
static void read_rest(const KpVmDiskReader *reader, KpQemu *qemu, Disk *disk)
{
    KpDiskReading *now = &disk->now;

    if (now->backend.in_flight)
        now->progress = kp_nodes_progress(qemu, &reader->layout, &disk->nodes);
    if (now->backend.in_flight && disk->nodes.throttle_member && !now->backend.throttle_state) {
        KpBackend filtered = now->backend;

        kp_backend_read_filter(qemu, &reader->layout, disk->nodes.throttle_member, &filtered);
        now->backend.throttled = filtered.throttled;
    }
    for (size_t i = 0; i < disk->settings->n_limits; i++)
        now->limit_use[i] = limit_use(&now->backend, disk->settings->limits[i]);
}

static bool passes_through(const Disk *disk, uint32_t device)
{
    KP_EACH (const uint32_t, each, disk->storage.devices)
        if (*each == device)
            return true;
    return false;
}

static GArray *find_limits(Scan *scan, const Disk *disk)
{
    GArray *limits = g_array_new(FALSE, FALSE, sizeof(KpDiskLimit));
    KpBackend throttled = disk->now.backend;

    if (!throttled.throttle_state && disk->nodes.throttle_member)
        kp_backend_read_filter(scan->qemu, &scan->reader->layout, disk->nodes.throttle_member,
                               &throttled);
    scan->limits_unknown |= !kp_backend_add_limits(scan->qemu, &throttled, limits);
    KP_EACH (KpDiskLimit, limit, scan->cgroup_limits) {
        limit->libvirt_path = g_hash_table_lookup(scan->reader->domain->limited_paths,
                                                  GUINT_TO_POINTER(limit->device))
                                  ?: "";
        if (passes_through(disk, limit->device) && limits->len < KP_MAX_DISK_LIMITS)
            g_array_append_vals(limits, limit, 1);
    }
    return limits;
}

/* A limit that is new or has moved has no earlier reading, unless QEMU's counters give one. */
static void keep_settings(KpVmDiskReader *reader, Disk *disk, const KpDiskSettings *settings)
{
    const KpDiskSettings *old = disk->settings;

    if (old && kp_messages_equal(old, settings))
        return;
    for (size_t i = 0; i < settings->n_limits; i++)
        if (!old || i >= old->n_limits || !kp_messages_equal(old->limits[i], settings->limits[i]))
            disk->taken.limit_use[i] = *settings->limits[i]->cgroup
                                           ? KP_UNKNOWN
                                           : limit_use(&disk->taken.backend, settings->limits[i]);
    kp_message_free(disk->settings);
    disk->settings = kp_message_copy(settings);
    reader->list_changed = true;
}

static void find_storage(const Scan *scan, Disk *disk, const KpOpenFile *file,
                         const KpDomainDisk *known, const char *drive_id)
{
    pid_t pid = kp_qemu_pid(scan->qemu);

    kp_storage_clear(&disk->storage);
    if (file->path) {
        disk->storage = kp_storage_of_file("", pid, disk->nodes.fd, file);
    } else if (known) {
        disk->storage.name = g_strdup(known->storage);
    } else if (disk->nodes.driver) {
        g_auto(GStrv) arguments = kp_process_read_arguments(pid);

        disk->storage.name =
            kp_arguments_storage(arguments, disk->nodes.driver, disk->nodes.name, drive_id);
    }
}

static const char *name_of(const Disk *disk, const char *device_id, const char *drive_id)
{
    const char *drive = drive_id && g_str_has_prefix(drive_id, DRIVE_PREFIX)
                            ? drive_id + strlen(DRIVE_PREFIX)
                            : drive_id;

    return *device_id ? device_id : drive ?: disk->nodes.name ?: "disk";
}

static void describe_disk(Scan *scan, Disk *disk, const char *device_id)
{
    KpVmDiskReader *reader = scan->reader;
    const KpDomainDisk *known = g_hash_table_lookup(reader->domain->disks, device_id);
    g_autofree char *drive_id = kp_backend_drive_id(scan->qemu, &disk->now.backend);
    g_auto(KpNodes) earlier = disk->nodes;
    KpDiskSettings settings = KP_DISK_SETTINGS__INIT;

    disk->nodes = kp_nodes_read(scan->qemu, &reader->layout, &disk->now.backend);
    KpOpenFile file = kp_open_file_of(kp_qemu_pid(scan->qemu), disk->nodes.fd);
    settings.source = file.path ?: known ? known->source : "";
    if (!disk->settings || g_strcmp0(earlier.name, disk->nodes.name) || (known && !file.path))
        find_storage(scan, disk, &file, known, drive_id);

    g_autoptr(GArray) limits = find_limits(scan, disk);
    KpDiskLimit *limit_list[KP_MAX_DISK_LIMITS];
    KP_EACH (KpDiskLimit, limit, limits)
        limit_list[settings.n_limits++] = limit;
    settings.limits = limit_list;
    settings.disk = disk->settings ? disk->settings->disk : reader->n_numbered++;
    settings.name = known ? known->name : (char *)name_of(disk, device_id, drive_id);
    settings.limit_group = known ? known->limit_group : "";
    settings.limit_request_bytes = known ? known->limit_request_bytes : 0;
    settings.driver = disk->nodes.driver ?: "";
    settings.storage = disk->storage.name ?: "";
    settings.device = disk->storage.device;
    settings.capacity_bytes = disk->nodes.capacity_bytes;
    settings.physical_bytes = disk->nodes.physical_bytes;
    settings.allocation_bytes = file.is_regular ? file.allocation_bytes : disk->nodes.highest_write;
    settings.error = (char *)disk->now.backend.error;
    keep_settings(reader, disk, &settings);
    g_free(file.path);
}

/* An address can be used again, but then the counters have started again too. */
static bool is_same_backend(const KpBackend *before, const KpBackend *now)
{
    for (size_t kind = 0; kind < KP_N_REQUEST_KINDS; kind++)
        if (now->requests[kind] < before->requests[kind])
            return false;
    return now->address == before->address && now->device == before->device;
}

static Disk *take_or_make_disk(GPtrArray *earlier, const KpBackend *backend)
{
    for (guint i = 0; earlier && i < earlier->len; i++)
        if (is_same_backend(&((Disk *)earlier->pdata[i])->now.backend, backend))
            return g_ptr_array_steal_index(earlier, i);
    return KP_NEW((Disk){.taken.backend = *backend});
}

static void add_disk(Scan *scan, GPtrArray *earlier, const KpBackend *backend)
{
    g_autofree char *device_id = kp_backend_device_id(scan->qemu, backend);

    if (!device_id || scan->reader->disks->len == KP_MAX_DISKS)
        return;

    Disk *disk = take_or_make_disk(earlier, backend);
    bool is_new = !disk->settings;
    disk->now.backend = *backend;
    describe_disk(scan, disk, device_id);
    read_rest(scan->reader, scan->qemu, disk);
    if (is_new)
        disk->taken = disk->now;
    g_ptr_array_add(scan->reader->disks, disk);
}

static bool scan_disks(KpVmDiskReader *reader, KpQemu *qemu, GError **error)
{
    /* The list can change while it is read, but hardly twice. */
    g_autoptr(GArray) backends = kp_backends_list(qemu, &reader->layout, &reader->ends)
                                     ?: kp_backends_list(qemu, &reader->layout, &reader->ends);
    g_autoptr(GArray) cgroup_limits = g_array_new(FALSE, FALSE, sizeof(KpDiskLimit));
    g_autoptr(GStringChunk) cgroups = g_string_chunk_new(256);
    Scan scan = {reader, qemu, cgroup_limits};

    reader->needs_scan = !backends;
    if (!backends)
        return kp_block_layout_doubt(error);

    g_autoptr(GPtrArray) earlier = reader->disks;
    if (!earlier) {
        g_auto(GStrv) arguments = kp_process_read_arguments(kp_qemu_pid(qemu));

        reader->list.has_other_disks = kp_arguments_bypass_qemu(arguments);
    }
    if (backends->len && (reader->new_xml || !reader->domain)) {
        g_clear_pointer(&reader->domain, kp_domain_disks_free);
        reader->domain = kp_domain_disks_parse(reader->new_xml);
        g_clear_pointer(&reader->new_xml, g_free);
    }
    scan.limits_unknown =
        backends->len && !kp_io_max_read(cgroup_mount(), kp_qemu_pid(qemu), cgroups, cgroup_limits);
    reader->disks = g_ptr_array_new_with_free_func(disk_free);
    KP_EACH (const KpBackend, backend, backends)
        add_disk(&scan, earlier, backend);
    reader->list_changed |=
        !earlier || earlier->len || scan.limits_unknown != reader->list.limits_unknown;
    reader->list.limits_unknown = scan.limits_unknown;
    return true;
}

/* False if anything but the counters has changed. */
static bool read_counters(KpVmDiskReader *reader, KpQemu *qemu)
{
    if (kp_backends_have_changed(qemu, &reader->layout, reader->ends))
        return false;
    KP_EACH_POINTER (Disk, disk, reader->disks) {
        const KpBackend *before = &disk->now.backend;
        KpBackend now;

        if (!kp_backend_read(qemu, &reader->layout, before->address, &now) ||
            !is_same_backend(before, &now) || now.root != before->root ||
            now.throttle_state != before->throttle_state || now.error != before->error)
            return false;
        disk->now.backend = now;
        read_rest(reader, qemu, disk);
    }
    return true;
}

static bool read_disks(void *state, KpQemu *qemu, GError **error)
{
    KpVmDiskReader *reader = state;
    uint64_t now_ns = kp_now_ns();

    if (!reader->layout.backends && !kp_block_layout_find(qemu, &reader->layout, error))
        return false;
    if ((reader->needs_scan || !read_counters(reader, qemu)) && !scan_disks(reader, qemu, error))
        return false;
    reader->read_ns = now_ns;
    reader->taken_ns = reader->taken_ns ?: now_ns;
    return true;
}

KpDiskList *kp_vm_disks_list(KpVmDiskReader *reader)
{
    g_ptr_array_set_size(reader->settings, 0);
    KP_EACH_POINTER (const Disk, disk, reader->disks)
        g_ptr_array_add(reader->settings, disk->settings);
    reader->list.n_disks = reader->settings->len;
    reader->list.disks = (KpDiskSettings **)reader->settings->pdata;
    return reader->disks ? &reader->list : NULL;
}

bool kp_vm_disks_take(KpVmDiskReader *reader, uint64_t interval, KpVmDisks *record)
{
    g_ptr_array_set_size(reader->activity, 0);
    KP_EACH_POINTER (Disk, disk, reader->disks) {
        if (kp_activity_between(disk->settings, &disk->taken, &disk->now, &disk->activity))
            g_ptr_array_add(reader->activity, &disk->activity.message);
        disk->taken = disk->now;
    }
    record->n_activity = reader->activity->len;
    record->activity = (KpDiskActivity **)reader->activity->pdata;
    record->span_us = kp_advance(&reader->taken_ns, reader->read_ns) / KP_NS_PER_US;
    record->list = reader->list_changed ? kp_vm_disks_list(reader) : NULL;
    reader->list_changed = false;
    return kp_advance(&reader->taken_interval, interval) > 1 || record->list || record->n_activity;
}

void kp_vm_disks_rescan(KpVmDiskReader *reader)
{
    reader->needs_scan = true;
}

static void *create(G_GNUC_UNUSED const KpVm *vm)
{
    return KP_NEW((KpVmDiskReader){.needs_scan = true,
                                   .list = KP_DISK_LIST__INIT,
                                   .settings = g_ptr_array_new(),
                                   .activity = g_ptr_array_new()});
}

static bool prepare(void *state, const KpVm *vm)
{
    KpVmDiskReader *reader = state;

    if (reader->xml_version != vm->xml_version) {
        reader->xml_version = vm->xml_version;
        reader->needs_scan = true;
        g_free(reader->new_xml);
        reader->new_xml = g_strdup(vm->domain_xml);
    }
    return true;
}

static void reader_free(void *state)
{
    KpVmDiskReader *reader = state;

    g_free(reader->new_xml);
    g_clear_pointer(&reader->domain, kp_domain_disks_free);
    g_clear_pointer(&reader->disks, g_ptr_array_unref);
    g_ptr_array_unref(reader->settings);
    g_ptr_array_unref(reader->activity);
    g_free(reader);
}

const KpQemuReader kp_vm_disk_reader = {create, prepare, read_disks, reader_free};
