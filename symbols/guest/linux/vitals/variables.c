#include "symbols/guest/linux/vitals/variables.h"

#include "base/containers.h"
#include "base/hash.h"
#include "symbols/guest/linux/vitals/references.h"
#include "symbols/guest/vitals-plan.h"

#define KNOWN_EXPORT "schedule"
#define MAX_EXPORTS 65536
#define MAX_FALSE_MATCHES 64

typedef struct {
    const char *function;
    KpReferenceKind kind;
} Use;

/* A variable is found if it is the only one that both functions, or the one, use in that way. */
static const struct {
    const char *name;
    Use uses[2];
} used_variables[] = {
    {"cpu_idle_force_poll", {{"cpu_idle_poll_ctrl", KP_LOADS_32_BITS}}},
    {"oops_count", {{"oops_count_show", KP_LOADS_32_BITS}}},
    {"panic_cpu", {{"nmi_panic", KP_EXCHANGES}}},
    {"prb", {{"kmsg_dump_rewind", KP_LOADS_64_BITS}, {"devkmsg_poll", KP_LOADS_64_BITS}}},
    {"psi_system", {{"psi_io_show", KP_TAKES_ADDRESS}}},
    {"runqueues", {{"nr_iowait_cpu", KP_TAKES_PER_CPU_ADDRESS}}},
    {"tainted_mask", {{"get_taint", KP_LOADS_64_BITS}}},
    {"tick_cpu_sched", {{"tick_get_tick_sched", KP_TAKES_PER_CPU_ADDRESS}}},
    {"total_swap_pages",
     {{"si_swapinfo", KP_LOADS_64_BITS}, {"vm_commit_limit", KP_LOADS_64_BITS}}},
    {"totalreserve_pages",
     {{"si_mem_available", KP_LOADS_64_BITS}, {"calculate_totalreserve_pages", KP_STORES_64_BITS}}},
};

static uint64_t find_by_use(const KpLinux *kernel, Use use, Use other_use)
{
    g_autoptr(GArray) first = kp_references_find(kernel, use.function, use.kind);
    g_autoptr(GArray) second = other_use.function
                                   ? kp_references_find(kernel, other_use.function, other_use.kind)
                                   : g_array_ref(first);
    uint64_t found = 0;
    unsigned n_found = 0;

    KP_EACH (const uint64_t, address, first) {
        KP_EACH (const uint64_t, other, second) {
            found = *address == *other ? *address : found;
            n_found += *address == *other;
        }
    }
    return n_found == 1 ? found : 0;
}

/* An export starts with two distances, each from its own place: to the symbol and to its name. */
static uint64_t read_export(KpKernelData *data, uint64_t entry, char name[KP_MAX_SYMBOL_NAME + 1])
{
    const KpLinux *kernel = data->kernel;
    int32_t distances[2] = {0};

    kp_linux_read(kernel, (KpGuestVirt){entry}, distances, sizeof(distances));
    uint64_t text = entry + sizeof(*distances) + distances[1];
    if (text <= entry || text >= kernel->data_start.gpa + kernel->image_offset)
        return 0;
    kp_text_read(data, text, name, KP_MAX_SYMBOL_NAME + 1);
    return kp_is_kernel_name(name, strlen(name)) ? entry + distances[0] : 0;
}

/* The table has no symbol, but one of its entries points at a function whose address is known. */
static uint64_t find_known_export(KpKernelData *data)
{
    const KpLinux *kernel = data->kernel;
    char name[KP_MAX_SYMBOL_NAME + 1];
    uint64_t function = 0;
    uint64_t word = 0;
    KpWordScan scan;

    if (!kp_symtab_find(kernel->symbols, KNOWN_EXPORT, &function))
        return 0;
    kp_word_scan_start(&scan, kernel->memory, kernel->text_end.gva - kernel->image_offset,
                       kernel->data_start.gpa);
    for (unsigned n = 0; n < MAX_FALSE_MATCHES && kp_word_scan_next(&scan, &word);) {
        for (uint64_t half = 0; half < 2; half++) {
            uint64_t entry = scan.gpa + 4 * half + kernel->image_offset;

            if (entry + (int32_t)(word >> 32 * half) != function)
                continue;
            if (read_export(data, entry, name) && g_str_equal(name, KNOWN_EXPORT))
                return entry;
            n++;
        }
    }
    return 0;
}

/* Only variables are kept, which lie beyond the kernel's text, or at 0 if they are per-CPU. */
static GHashTable *read_exports(KpKernelData *data)
{
    GHashTable *exports = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
    const KpLinux *kernel = data->kernel;
    int64_t stride = kp_field_size(data, "kernel_symbol");
    uint64_t known = stride ? find_known_export(data) : 0;
    char name[KP_MAX_SYMBOL_NAME + 1];

    for (int direction = -1; known && direction <= 1; direction += 2) {
        uint64_t address = 0;

        for (int64_t i = 1;
             i < MAX_EXPORTS && (address = read_export(data, known + direction * i * stride, name));
             i++)
            if (address < kernel->text_start.gva || address >= kernel->text_end.gva)
                g_hash_table_insert(exports, g_strdup(name), GSIZE_TO_POINTER(address));
    }
    return exports;
}

uint64_t kp_variable(KpKernelData *data, const char *name)
{
    uint64_t address = 0;

    if (kp_symtab_find(data->kernel->symbols, name, &address))
        return address;
    if (kp_symtab_find(data->kernel->symbols, "_sdata", &address))
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(used_variables); i++)
        if (g_str_equal(name, used_variables[i].name))
            return find_by_use(data->kernel, used_variables[i].uses[0], used_variables[i].uses[1]);
    if (!data->exports)
        data->exports = read_exports(data);
    return GPOINTER_TO_SIZE(g_hash_table_lookup(data->exports, name));
}

uint64_t kp_timekeeper(KpKernelData *data)
{
    const KpLinux *kernel = data->kernel;
    uint64_t core = 0;

    if (!kp_symtab_find(kernel->symbols, "tk_core", &core) &&
        !kp_symtab_find(kernel->symbols, "timekeeper_data", &core))
        return kp_field_owner(
            data, find_by_use(kernel, (Use){"ktime_get_real_seconds", KP_LOADS_64_BITS}, (Use){0}),
            "timekeeper.xtime_sec");
    /* Where the variable's type has no name, the timekeeper follows a sequence count. */
    return kp_field(data, core, "tk_data.timekeeper").address
               ?: core + (kp_field_size(data, "seqcount_raw_spinlock|seqcount") + 7U) / 8 * 8;
}

GArray *kp_per_cpu_bases(KpKernelData *data)
{
    GArray *bases = kp_addresses_new();
    uint64_t n_cpus = kp_field_read(data, (KpField){kp_variable(data, "nr_cpu_ids"), 4});
    uint64_t table = kp_variable(data, "__per_cpu_offset");

    for (uint64_t cpu = 0; table && n_cpus <= KP_MAX_GUEST_CPUS && cpu < n_cpus; cpu++)
        KP_APPEND(bases, kp_pointer_read(data, table + 8 * cpu));
    return bases;
}
