#include "kvm/guest/ram-map.h"

#include "base/error.h"
#include "base/units.h"
#include "kvm/guest/memory-slots.h"
#include "kvm/maps.h"
#include "kvm/vms/arguments.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define QEMU_DEFAULT_BYTES (128 * MIB)
/* Anything smaller is firmware or a display's memory. */
#define MIN_BLOCK_BYTES (32 * MIB)

typedef struct {
    uint64_t start;
    uint64_t end;
    bool taken;
} Mapping;

/* One of QEMU's memory backends. */
typedef struct {
    char *id; /* NULL for the one that -m makes. */
    uint64_t size_bytes;
    uint64_t vmm_address; /* 0 if it was not found. */
} Block;

/* Reading a device's memory can change its state, so only what is known to be RAM passes. */
static bool can_back_ram(const char *path)
{
    static const char *const ram_in_dev[] = {"/dev/zero", "/dev/shm/", "/dev/hugepages"};

    for (size_t i = 0; i < G_N_ELEMENTS(ram_in_dev); i++)
        if (g_str_has_prefix(path, ram_in_dev[i]))
            return true;
    if (*path == '/')
        return !g_str_has_prefix(path, "/dev/") && !g_str_has_prefix(path, "/sys/") &&
               !g_str_has_prefix(path, "/proc/") && !g_str_has_prefix(path, "/dmabuf");
    return !*path || g_str_has_prefix(path, "[anon");
}

static GArray *parse_mappings(const char *maps)
{
    GArray *mappings = g_array_new(false, false, sizeof(Mapping));
    g_auto(GStrv) lines = g_strsplit(maps, "\n", -1);

    for (char **line = lines; *line; line++) {
        KpMapsLine found;

        if (kp_maps_line_parse(*line, &found) && g_str_has_prefix(found.access, "rw-") &&
            can_back_ram(found.path))
            KP_APPEND(mappings, (Mapping){found.start, found.end});
    }
    return mappings;
}

/* The kernel places large mappings from the top down, so among those of one size the highest was
 * made first. A guard page keeps blocks apart, but one block may have been split into adjacent
 * mappings, which `joined` allows for. */
static uint64_t take_mapping(GArray *mappings, uint64_t size_bytes, bool joined)
{
    Mapping *all = (Mapping *)mappings->data;

    for (size_t last = mappings->len; last-- > 0;) {
        size_t first = last;

        while (joined && first > 0 && all[first - 1].end == all[first].start &&
               all[last].end - all[first].start < size_bytes)
            first--;
        if (!all[last].taken && all[last].end - all[first].start == size_bytes) {
            for (size_t i = first; i <= last; i++)
                all[i].taken = true;
            return all[first].start;
        }
    }
    return joined ? 0 : take_mapping(mappings, size_bytes, true);
}

static char *machine_value(char **argv, const char *key)
{
    bool is_type = g_str_equal(key, "type");
    char *value = kp_option_value(argv, "machine", key, is_type);

    return value ? value : kp_option_value(argv, "M", key, is_type);
}

static void clear_block(void *block)
{
    g_free(((Block *)block)->id);
}

/* In the order that QEMU makes them. */
static GArray *parse_blocks(char **argv)
{
    GArray *blocks = kp_array_new(sizeof(Block), clear_block);
    g_autofree char *size = kp_option_value(argv, "m", "size", true);
    Block plain = {NULL, size ? kp_option_size(size, MIB) : QEMU_DEFAULT_BYTES};

    for (const char *object; (object = kp_next_option(&argv, "object"));) {
        g_autofree char *type = kp_list_value(object, "qom-type", true);
        g_autofree char *bytes = kp_list_value(object, "size", false);

        if (type && g_str_has_prefix(type, "memory-backend-") && blocks->len <= KP_MAX_RAM_SLOTS)
            KP_APPEND(blocks,
                      (Block){kp_list_value(object, "id", false), kp_option_size(bytes, 1)});
    }
    return g_array_append_val(blocks, plain);
}

static const Block *block_named(const GArray *blocks, const char *id)
{
    for (guint i = 0; i < blocks->len; i++)
        if (g_strcmp0(g_array_index(blocks, Block, i).id, id) == 0)
            return &g_array_index(blocks, Block, i);
    return NULL;
}

/* The blocks of main memory in the guest's order. An entry is NULL for one that is missing. */
static GPtrArray *main_blocks(char **argv, const GArray *blocks)
{
    GPtrArray *chosen = g_ptr_array_new();
    g_autofree char *backend = machine_value(argv, "memory-backend");

    for (const char *node; (node = kp_next_option(&argv, "numa"));) {
        g_autofree char *id = kp_list_value(node, "memdev", false);
        g_autofree char *number = kp_list_value(node, "nodeid", false);
        guint64 place = chosen->len;

        if (number)
            g_ascii_string_to_unsigned(number, 10, 0, G_MAXINT16, &place, NULL);
        if (id)
            g_ptr_array_insert(chosen, (gint)MIN(place, chosen->len),
                               (void *)block_named(blocks, id));
    }
    if (chosen->len == 0)
        g_ptr_array_add(chosen, (void *)block_named(blocks, backend));
    return chosen;
}

/* How much RAM an x86 machine puts at address 0. The rest is at 4 GiB. */
static uint64_t low_ram_bytes(char **argv, uint64_t total_bytes)
{
    g_autofree char *type = machine_value(argv, "type");
    g_autofree char *text = machine_value(argv, "max-ram-below-4g");
    uint64_t limit = kp_option_size(text, 1);

    if (type && strstr(type, "q35"))
        return MIN(total_bytes >= 11 * GIB / 4 ? 2 * GIB : total_bytes, limit ? limit : 4 * GIB);
    if (type && strstr(type, "microvm"))
        return 3 * GIB;
    limit = limit ? limit : 7 * GIB / 2;
    return total_bytes >= limit ? MIN(limit, 3 * GIB) : total_bytes;
}

static void add_slot(KpRamMap *map, uint64_t gpa, uint64_t size_bytes, uint64_t vmm_address)
{
    if (!size_bytes || !vmm_address)
        return;
    map->is_cut = map->n_slots == KP_MAX_RAM_SLOTS;
    if (!map->is_cut)
        map->slots[map->n_slots++] = (KpRamSlot){{gpa}, size_bytes, vmm_address};
}

static void add_main_memory(KpRamMap *map, char **argv, const GPtrArray *blocks)
{
    uint64_t total_bytes = 0;

    for (guint i = 0; i < blocks->len; i++) {
        if (!blocks->pdata[i])
            return;
        total_bytes += ((const Block *)blocks->pdata[i])->size_bytes;
    }

    uint64_t low_bytes = map->is_arm64 ? 0 : low_ram_bytes(argv, total_bytes);
    uint64_t high_start = map->is_arm64 ? GIB : 4 * GIB;
    uint64_t offset = 0;
    KP_EACH_POINTER (const Block, block, blocks) {
        uint64_t low_part = MIN(block->size_bytes, low_bytes - MIN(low_bytes, offset));

        if (block->vmm_address) {
            add_slot(map, offset, low_part, block->vmm_address);
            add_slot(map, high_start + offset + low_part - low_bytes, block->size_bytes - low_part,
                     block->vmm_address + low_part);
        }
        offset += block->size_bytes;
    }
    /* With an AMD CPU, RAM that would reach near 1 TiB is moved above it. */
    map->is_complete = blocks->len == 1 && total_bytes < 768 * GIB;
}

static void add_plugged_memory(KpRamMap *map, char **argv, const GArray *blocks)
{
    for (const char *device; (device = kp_next_option(&argv, "device"));) {
        g_autofree char *driver = kp_list_value(device, "driver", true);
        g_autofree char *id = kp_list_value(device, "memdev", false);
        const Block *block = driver && id ? block_named(blocks, id) : NULL;
        bool is_dimm = block && g_str_equal(driver, "pc-dimm");

        if (!is_dimm && !(block && g_str_has_prefix(driver, "virtio-mem")))
            continue;

        g_autofree char *address = kp_list_value(device, is_dimm ? "addr" : "memaddr", false);
        if (kp_option_size(address, 1))
            add_slot(map, kp_option_size(address, 1), block->size_bytes, block->vmm_address);
    }
}

static void infer_for_qemu(KpRamMap *map, char **argv, GArray *mappings)
{
    g_autoptr(GArray) blocks = parse_blocks(argv);
    g_autoptr(GPtrArray) chosen = main_blocks(argv, blocks);
    g_autofree char *room_to_grow = kp_option_value(argv, "m", "maxmem", false);

    KP_EACH (Block, block, blocks)
        block->vmm_address = take_mapping(mappings, block->size_bytes, false);
    add_main_memory(map, argv, chosen);
    add_plugged_memory(map, argv, blocks);
    map->is_complete &= !room_to_grow && map->n_slots > 0;
    qsort(map->slots, map->n_slots, sizeof(KpRamSlot), kp_compare_u64);
}

/* Takes the largest mapping for the RAM, and maps only the part that all VMMs put at the same
 * address. If that is wrong, no kernel is found there, so no name can be wrong. */
static void infer_for_other(KpRamMap *map, const char *program, const GArray *mappings)
{
    Mapping largest = {0};

    KP_EACH (const Mapping, mapping, mappings)
        if (mapping->end - mapping->start >= MAX(largest.end - largest.start, MIN_BLOCK_BYTES))
            largest = *mapping;
    if (map->is_arm64)
        add_slot(map, g_str_has_prefix(program, "cloud-hypervisor") ? GIB : 2 * GIB,
                 largest.end - largest.start, largest.start);
    else
        add_slot(map, 0, MIN(largest.end - largest.start, 3 * GIB), largest.start);
}

static bool runs_arm64(const char *program)
{
#ifdef __aarch64__
    return !strstr(program, "x86_64");
#else
    return strstr(program, "aarch64");
#endif
}

bool kp_ram_map_infer(KpRamMap *map, char **argv, const char *maps, GError **error)
{
    g_autofree char *program = g_path_get_basename(argv[0] ? argv[0] : "");
    g_autoptr(GArray) mappings = parse_mappings(maps);

    *map = (KpRamMap){.is_arm64 = runs_arm64(program)};
    if (g_str_has_prefix(program, "qemu") || g_str_has_prefix(program, "kvm"))
        infer_for_qemu(map, argv, mappings);
    else
        infer_for_other(map, program, mappings);
    return map->n_slots > 0 ||
           kp_fail(error, KP_ERROR_NOT_FOUND,
                   "none of the VMM's mappings looks like the guest's RAM\n"
                   "Run as root on Linux 5.11 or later, so that KVM can be asked, or give "
                   "--guestkallsyms.");
}

/* Whether mappings of RAM cover the slot, and together are large enough to be main memory. */
static bool is_ram(const KpRamSlot *slot, const GArray *mappings)
{
    const Mapping *all = (const Mapping *)mappings->data;

    for (guint first = 0, last = 0; first < mappings->len; first = ++last) {
        while (last + 1 < mappings->len && all[last].end == all[last + 1].start)
            last++;
        if (slot->vmm_address >= all[first].start && slot->vmm_address < all[last].end)
            return slot->size_bytes <= all[last].end - slot->vmm_address &&
                   all[last].end - all[first].start >= MIN_BLOCK_BYTES;
    }
    return false;
}

void kp_ram_map_from_slots(KpRamMap *map, const KpRamSlot *slots, size_t n_slots, const char *maps)
{
    g_autoptr(GArray) mappings = parse_mappings(maps);
    g_autoptr(GArray) sorted = g_array_new(false, false, sizeof(KpRamSlot));

    g_array_sort(g_array_append_vals(sorted, slots, n_slots), kp_compare_u64);
    map->n_slots = 0;
    map->is_cut = false;
    map->is_complete = true;
    KP_EACH (const KpRamSlot, slot, sorted) {
        KpRamSlot *last = map->n_slots ? &map->slots[map->n_slots - 1] : NULL;
        uint64_t last_end = last ? last->start.gpa + last->size_bytes : 0;

        if (slot->start.gpa < last_end || !is_ram(slot, mappings))
            continue;
        if (last && slot->start.gpa == last_end &&
            slot->vmm_address == last->vmm_address + last->size_bytes)
            last->size_bytes += slot->size_bytes;
        else
            add_slot(map, slot->start.gpa, slot->size_bytes, slot->vmm_address);
    }
}

bool kp_ram_map_find(KpRamMap *map, const KpVm *vm, char **argv, GError **error)
{
    /* Never read smaps, which walks all the VMM's page tables while holding its memory lock. */
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", vm->record.pid);
    g_autofree char *maps = NULL;

    if (!g_file_get_contents(path, &maps, NULL, NULL))
        return kp_fail_file(error, "read", path);

    g_autofree char *protection = machine_value(argv, "confidential-guest-support");
    g_autofree char *encryption = machine_value(argv, "memory-encryption");
    if (vm->record.encrypted || protection || encryption)
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "the guest's memory is encrypted, so it cannot be read\n"
                       "Use kvmprof why and kvmprof stat, which need no names.");

    g_autoptr(GError) cause = NULL;
    kp_ram_map_infer(map, argv, maps, &cause);
    g_autoptr(GArray) slots =
        vm->uses_kvm && !map->is_complete ? kp_memory_slots_read(vm->record.pid) : NULL;
    if (slots && slots->len > 0)
        kp_ram_map_from_slots(map, (KpRamSlot *)slots->data, slots->len, maps);
    if (map->is_cut)
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "the guest's RAM is in over %d separate ranges\n"
                       "Give it fewer and larger DIMMs, or give --guestkallsyms.",
                       KP_MAX_RAM_SLOTS);
    return map->n_slots > 0 ||
           kp_fail(error, KP_ERROR_NOT_FOUND, "%s",
                   cause && !slots ? cause->message
                                   : "KVM has no RAM for the guest\nLet the VM start.");
}
