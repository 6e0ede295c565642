/* This process stands in for QEMU, with a block layer of two disks in its own memory. */
#include <fcntl.h>

#include "kvm/disks/activity.h"
#include "kvm/disks/disk-config.h"
#include "kvm/disks/io-max.h"
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"

#define N_TYPES 6
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

typedef struct {
    const void *node;
    uint64_t unused[2];
    uint32_t role;
    const void *parent;
    uint64_t more_unused[3];
    const void *next;
} Child;

typedef struct {
    const char *const *driver;
    const void *state;
    char name[32];
    const Child *children;
    uint64_t sectors, highest_write, progress[5];
} Node;

typedef struct {
    const uint64_t *state;
    uint64_t timers[6];
    uint32_t n_waiting[2];
} Member;

typedef struct Backend {
    const char *name;
    const Child *root;
    struct Backend *next, **previous;
    Member member;
    const char *const *device;
    uint64_t counters[6][N_TYPES];
    uint32_t status, in_flight;
} Backend;

static struct {
    Backend *first, **last;
} list;
static Backend backends[2];
static Child root;
static const char *device[7] = {[6] = "/machine/peripheral/virtio-disk0/virtio-backend"};
static KpQemu *qemu;
static KpBlockLayout layout;

static void set_up(void)
{
    kp_test_enter_directory();
    list.first = backends;
    list.last = &backends[1].next;
    backends[0] = (Backend){.next = &backends[1], .previous = &list.first};
    backends[1] = (Backend){.root = &root, .previous = &backends[0].next, .device = device};
    layout = (KpBlockLayout){
        ADDRESS(&list),
        {offsetof(Backend, next), offsetof(Backend, root), offsetof(Backend, device),
         offsetof(Backend, member), offsetof(Backend, status), offsetof(Backend, in_flight),
         offsetof(Backend, counters)},
        N_TYPES,
        .node = {offsetof(Node, driver), offsetof(Node, name), offsetof(Node, children),
                 offsetof(Node, sectors), offsetof(Node, highest_write)},
    };
    qemu = kp_qemu_open(getpid(), NULL);
    cr_assert_not_null(qemu);
}

static void tear_down(void)
{
    kp_qemu_free(qemu);
    kp_test_leave_directory();
}

TestSuite(disk_counters, .init = set_up, .fini = tear_down);

static KpBackend only_disk(void)
{
    g_autoptr(GArray) found = kp_backends_list(qemu, &layout, &(KpBackendEnds){0});

    cr_assert(found && found->len == 1);
    return g_array_index(found, KpBackend, 0);
}

Test(disk_counters, a_program_that_is_not_qemu_has_no_layout)
{
    g_autoptr(GError) error = NULL;

    cr_assert_not(kp_block_layout_find(qemu, &layout, &error));
    kp_assert_error(error, KP_ERROR_UNSUPPORTED, "does not export");
}

Test(disk_counters, reads_the_backends_that_a_guest_uses)
{
    memcpy(backends[1].counters[1], (uint64_t[N_TYPES]){0, 10, 20, 30, 40, 50},
           sizeof(backends[1].counters[1]));
    backends[1].status = 2;

    KpBackend disk = only_disk();
    g_autofree char *id = kp_backend_device_id(qemu, &disk);
    cr_assert_arr_eq(disk.requests, ((uint64_t[]){10, 20, 30, 50}), sizeof(disk.requests));
    cr_assert_str_eq(id, "virtio-disk0");
    cr_assert_str_eq(disk.error, "nospace");
}

Test(disk_counters, refuses_memory_that_is_not_a_sound_list)
{
    void *words[] = {&backends[1].previous,   &backends[1].next,           &list.last,
                     backends[0].counters[4], &backends[1].counters[0][3], &backends[1].status};

    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        uint64_t sound = 0;

        memcpy(&sound, words[i], sizeof(sound));
        memcpy(words[i], &(uint64_t){ADDRESS(backends) | (i == 5 ? 4 : 0)}, sizeof(sound));
        cr_assert_null(kp_backends_list(qemu, &layout, &(KpBackendEnds){0}), "word %zu", i);
        memcpy(words[i], &sound, sizeof(sound));
        only_disk();
    }
}

Test(disk_counters, finds_a_throttle_filter_and_the_file_below_it)
{
    static const char *const drivers[] = {"throttle", "file"};
    uint64_t buckets[KP_N_LIMIT_KINDS][5] = {0};
    Member member = {buckets[0], .n_waiting = {1, 2}};
    int fd = 42;
    Node file = {&drivers[1], &fd, "storage", .sectors = 2, .highest_write = 512};
    Node filter = {&drivers[0], &member, "top", .sectors = 8};
    Child primary = {&file, .role = 0x14, .parent = &filter};
    Child backing = {&filter, .role = 0x08, .parent = &filter, .next = &primary};
    g_autoptr(GArray) limits = g_array_new(FALSE, FALSE, sizeof(KpDiskLimit));

    filter.children = &backing;
    root = (Child){&filter, .parent = &backends[1]};
    KpBackend disk = only_disk();
    g_auto(KpNodes) nodes = kp_nodes_read(qemu, &layout, &disk);
    cr_assert(nodes.fd == 42 && nodes.capacity_bytes == 4096 && nodes.physical_bytes == 1024);
    cr_assert_str_eq(nodes.name, "storage");

    kp_backend_read_filter(qemu, &layout, nodes.throttle_member, &disk);
    cr_assert_eq(disk.throttled, 3);
    cr_assert_not(kp_backend_add_limits(qemu, &disk, limits), "no bucket has a burst of 0 s");
    for (size_t kind = 0; kind < KP_N_LIMIT_KINDS; kind++)
        buckets[kind][4] = 1;
    buckets[KP_DISK_LIMIT__KIND__READ_REQUESTS][0] = 20;
    cr_assert(kp_backend_add_limits(qemu, &disk, limits) && limits->len == 1);
    cr_assert_str_eq(kp_limit_kind_name((KpDiskLimit *)limits->data), "read_requests");
}

Test(disk_counters, a_request_is_stuck_only_if_it_cannot_have_ended)
{
    static const struct {
        uint32_t before, now, reads;
        bool node_changed, is_stuck;
    } cases[] = {
        {1, 1, 0, false, true},  {1, 5, 0, true, true},  {8, 8, 3, false, true},
        {8, 8, 8, false, false}, {0, 1, 0, true, false}, {1, 0, 0, true, false},
        {4, 4, 0, true, false}, /* As with fstrim, whose discards QEMU does not count. */
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        KpDiskReading before = {.backend.in_flight = cases[i].before};
        KpDiskReading now = {{.in_flight = cases[i].now, .requests = {cases[i].reads}},
                             {{cases[i].node_changed}}};
        KpActivity activity;

        kp_activity_between(&(KpDiskSettings){0}, &before, &now, &activity);
        cr_assert_eq(activity.message.stuck, cases[i].is_stuck, "case %zu", i);
    }
}

static void add_device(const char *path, const char *number, const char *slaves)
{
    kp_test_run("mkdir -p sys/dev/block sys/devices/%1$s/slaves && echo %2$s >sys/devices/%1$s/dev "
                "&& ln -sr sys/devices/%1$s sys/dev/block/%2$s && "
                "for slave in %3$s; do ln -sr sys/devices/$slave sys/devices/%1$s/slaves; done",
                path, number, slaves);
}

static void expect_storage(uint32_t device_number, const char *name, guint n_devices)
{
    KpStorage storage = kp_storage_of_file(".", 7, 9, &(KpOpenFile){.device = device_number});

    cr_assert_str_eq(storage.name ?: "none", name);
    cr_assert_eq(storage.devices ? storage.devices->len : 0, n_devices, "%s", name);
    kp_storage_clear(&storage);
}

Test(disk_counters, volumes_share_what_lies_below_them)
{
    add_device("sda", "8:0", "");
    add_device("sda/sda3", "8:3", "");
    add_device("sdb", "8:16", "");
    add_device("md0", "9:0", "sda/sda3 sdb");
    add_device("dm-0", "253:0", "sda/sda3");
    add_device("dm-1", "253:1", "md0");
    add_device("zd16", "230:16", "");
    kp_test_run("touch sys/devices/sda/sda3/partition; mkdir -p run/udev/data proc/7/fdinfo");
    kp_test_write("run/udev/data/b230:16", "S:zvol/tank/data/vm-100-disk-0\nI:1\n");
    expect_storage(kp_device_number(253, 0), "sda", 2);
    expect_storage(kp_device_number(253, 1), "md0", 4);
    expect_storage(kp_device_number(230, 16), "zfs tank", 1);

    kp_test_write("proc/7/mountinfo", "3 1 0:9 / /run rw - tmpfs tmpfs rw\n"
                                      "31 1 0:50 / /mnt rw shared:1 - nfs4 nas:/vms rw\n");
    kp_test_write("proc/7/fdinfo/9", "pos:\t0\nmnt_id:\t31\n");
    expect_storage(50, "nfs4 nas:/vms", 0);
    kp_test_write("proc/7/fdinfo/9", "pos:\t0\nmnt_id:\t3\n");
    expect_storage(9, "none", 0);
}

Test(disk_counters, a_command_line_names_the_server_and_never_a_password)
{
    static const char *const cases[][3] = {
        {"rbd", "file=rbd:vms/vm-1-disk-0:conf=/c:id=admin,if=none,id=drive-scsi0", "rbd vms"},
        {"rbd", "{\"file\":{\"node-name\":\"e1\",\"pool\":\"ssd\",\"image\":\"x\"}}", "rbd ssd"},
        {"iscsi", "file=iscsi://me%secret@san:3260/iqn/1,id=drive-scsi0", "iscsi san:3260"},
        {"iscsi", "file=iscsi://me%s@cr/t@san/iqn/1,id=drive-scsi0", "iscsi san"},
        {"nbd", "file=nbd://nas/vm@monday,id=drive-scsi0", "nbd nas"},
        {"nbd", "driver=nbd,server.host=nas,server.port=9,node-name=e1", "nbd nas:9"},
        {"nbd", "file=nbd+unix:///?socket=/run/a,id=drive-scsi0", "nbd /run/a"},
        {"rbd", "file=rbd:vms/vm-1-disk-0,id=drive-scsi01", "none"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        char *arguments[] = {"scsi-hd,drive=drive-scsi0,id=scsi0", (char *)cases[i][1], NULL};
        g_autofree char *storage =
            kp_arguments_storage(arguments, cases[i][0], "e1", "drive-scsi0");

        cr_assert_str_eq(storage ?: "none", cases[i][2]);
    }
}

Test(disk_counters, reads_io_max_and_what_counts_against_it)
{
    g_autoptr(GArray) limits = g_array_new(FALSE, FALSE, sizeof(KpDiskLimit));

    kp_io_max_parse("8:0 rbps=max wbps=max riops=max wiops=max\n"
                    "8:16 rbps=max wbps=4096 riops=max wiops=max\n",
                    "/vms", limits);

    const KpDiskLimit *limit = (const KpDiskLimit *)limits->data;
    cr_assert(limits->len == 1 && limit->per_s == 4096 && limit->device == kp_device_number(8, 16));
    cr_assert_eq(kp_io_stat_use("68:16 rbytes=1 wbytes=2\n8:0 8:16 rbytes=3 wbytes=4\n", limit), 4);
}

Limit(disk_counters, block_back_ends_of_qemu)
{
    g_autofree Backend *many = g_new0(Backend, 4097);

    list.last = &list.first;
    for (size_t i = 0; i < 4097; i++) {
        many[i] = (Backend){.root = &root, .previous = list.last, .device = device};
        *list.last = &many[i];
        list.last = &many[i].next;
        if (i < 4095)
            continue;
        g_autoptr(GArray) found = kp_backends_list(qemu, &layout, &(KpBackendEnds){0});
        cr_assert(i < 4096 ? found && found->len == 4096 : !found);
    }
}
