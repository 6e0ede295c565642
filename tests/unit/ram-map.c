#include "kvm/guest/ram-map.h"

#include <inttypes.h>

#include "tests/unit/limit.h"

#define MIB (UINT64_C(1) << 20)

/* Makes /proc/PID/maps from words "SIZE_MIB[:PATH]". The first mapping ends at 1 TiB, and each
 * further one lies below the last. */
static char *maps_of(const char *mappings)
{
    g_auto(GStrv) words = g_strsplit(mappings, " ", -1);
    GString *maps = g_string_new(NULL);
    uint64_t end = MIB << 20;

    for (char **word = words; *word; word++) {
        char *path = NULL;
        uint64_t start = end - g_ascii_strtoull(*word, &path, 10) * MIB;
        g_autofree char *line =
            g_strdup_printf("%" PRIx64 "-%" PRIx64 " rw-p 00000000 00:00 0      %s\n%" PRIx64
                            "-%" PRIx64 " ---p 00000000 00:00 0 \n",
                            start, end, path + (*path == ':'), end, end + 4096);

        g_string_prepend(maps, line);
        end = start - 2 * MIB;
    }
    return g_string_free(maps, false);
}

/* Slots as "START+SIZE@DEPTH" in MiB, where the depth is how far below 1 TiB it starts. */
static char *text_of(const KpRamMap *map)
{
    GString *text = g_string_new(NULL);

    for (const KpRamSlot *slot = map->slots; slot < map->slots + map->n_slots; slot++)
        g_string_append_printf(text, "%" PRIu64 "+%" PRIu64 "@%" PRIu64 " ", slot->start.gpa / MIB,
                               slot->size_bytes / MIB, MIB - slot->vmm_address / MIB);
    return g_strchomp(g_string_free(text, false));
}

#define X86 "qemu-system-x86_64 "
#define NODE(id, size) "-object memory-backend-ram,id=" id ",size=" size " "

Test(ram_map, follows_the_command_line)
{
    static const char *const cases[][3] = {
        {X86, "128", "0+128@128"},
        {X86 "-m 3583", "3583", "0+3583@3583"},
        {X86 "-m 3.5G -machine pc-i440fx-7.2,usb=off", "3584", "0+3072@3584 4096+512@512"},
        {X86 "-m 2815 -M q35", "2815", "0+2815@2815"},
        {X86 "-m size=4194304k -machine type=pc-q35-7.2+pve0", "4096",
         "0+2048@4096 4096+2048@2048"},
        {X86 "-m 2g -M q35,max-ram-below-4g=1G", "2048", "0+1024@2048 4096+1024@1024"},
        {X86 "-m 4096 -M microvm", "4096", "0+3072@4096 4096+1024@1024"},
        {"qemu-system-aarch64 -M virt -m 8G", "64 8192", "1024+8192@8258"},
        {X86 "-m 512 -machine q35,memory-backend=pc.ram -object "
             "{\"qom-type\":\"memory-backend-memfd\",\"id\":\"pc.ram\",\"size\":536870912}",
         "512:/memfd:memory-backend-memfd 512", "0+512@512"},
        {X86 "-m 1G -mem-path /dev/hugepages", "1024:/dev/hugepages/qemu_back_mem.x",
         "0+1024@1024"},
        {X86 "-m 6G -M q35 " NODE("a", "3G") NODE("b", "3G") "-numa node,nodeid=1,memdev=a "
                                                             "-numa node,nodeid=0,memdev=b",
         "3072 3072", "0+2048@6146 4096+1024@4098 5120+3072@3072"},
        {X86 "-m 1G,slots=2,maxmem=4G " NODE("d", "1G") "-device pc-dimm,memdev=d,addr=4294967296",
         "1024 1024", "0+1024@2050 4096+1024@1024"},
        /* Shared with another VM, and not this guest's RAM. */
        {X86 "-m 1G " NODE("s", "1G") "-device ivshmem-plain,memdev=s", "1024:/dev/shm/s 1024",
         "0+1024@2050"},
        /* A passed-through device, as large as the RAM and larger. */
        {X86 "-m 1G", "16384:anon_inode:[vfio-device] 1024:/dev/vfio/devices/vfio0 1024",
         "0+1024@18436"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(GStrv) argv = g_strsplit(cases[i][0], " ", -1);
        g_autofree char *maps = maps_of(cases[i][1]);
        KpRamMap map;

        cr_assert(kp_ram_map_infer(&map, argv, maps, NULL), "%s", cases[i][0]);
        g_autofree char *got = text_of(&map);
        cr_assert_str_eq(got, cases[i][2], "%s: %s", cases[i][0], got);
    }
}

Test(ram_map, never_takes_a_device_for_ram)
{
    g_autofree char *maps =
        maps_of("128:anon_inode:[vfio-device] 128:/sys/devices/pci0000:00/resource0 128:/dev/mem");

    for (int i = 0; i < 2; i++) {
        g_autoptr(GError) error = NULL;
        KpRamMap map;

        cr_assert_not(
            kp_ram_map_infer(&map, (char *[]){i ? "kvm" : "firecracker", NULL}, maps, &error));
        kp_assert_error(error, KP_ERROR_NOT_FOUND, "looks like the guest's RAM");
    }
}

Test(ram_map, joins_a_block_that_the_kernel_split)
{
    KpRamMap map;

    cr_assert(kp_ram_map_infer(&map, (char *[]){"qemu-system-x86_64", NULL},
                               "10000000-14000000 rw-p 00000000 00:00 0 \n"
                               "14000000-18000000 rw-p 00000000 00:00 0 \n",
                               NULL));
    cr_assert_eq(map.slots[0].vmm_address, 0x10000000);
    cr_assert_eq(map.slots[0].size_bytes, 128 * MIB);
}

Test(ram_map, keeps_the_slots_of_kvm_that_are_ram)
{
    g_autofree char *maps = maps_of("1024 16 4096:anon_inode:[vfio-device]");
    uint64_t top = MIB << 20;
    const KpRamSlot slots[] = {
        {{8192 * MIB}, 4096 * MIB, top - 5140 * MIB}, {{4096 * MIB}, 512 * MIB, top - 512 * MIB},
        {{MIB}, 511 * MIB, top - 1023 * MIB},         {{0}, MIB, top - 1024 * MIB},
        {{4000 * MIB}, 16 * MIB, top - 1042 * MIB},
    };
    KpRamMap map = {0};

    kp_ram_map_from_slots(&map, slots, G_N_ELEMENTS(slots), maps);
    g_autofree char *got = text_of(&map);
    cr_assert_str_eq(got, "0+512@1024 4096+512@512");
}

/* Proxmox plugs memory in as up to 255 DIMMs. */
Limit(ram_map, ranges_of_ram)
{
    KpRamSlot slots[KP_MAX_RAM_SLOTS + 1];
    g_autoptr(GString) sizes = g_string_new("512");
    KpRamMap map = {0};

    for (uint64_t i = 0; i < G_N_ELEMENTS(slots); i++) {
        slots[i] = (KpRamSlot){{i * 512 * MIB}, 512 * MIB, (MIB - 512 - 514 * i) * MIB};
        g_string_append(sizes, " 512");
    }
    g_autofree char *maps = maps_of(sizes->str);
    kp_ram_map_from_slots(&map, slots, G_N_ELEMENTS(slots), maps);
    cr_assert(map.is_cut);
    kp_ram_map_from_slots(&map, slots, 257, maps);
    cr_assert_not(map.is_cut);
    cr_assert_eq(map.n_slots, 257);
}
