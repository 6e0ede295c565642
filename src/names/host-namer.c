#include "src/names/host-namer.h"

#include <string.h>
#include <sys/utsname.h>

#include "base/units.h"
#include "src/names/errand.h"
#include "src/names/host-kernel.h"
#include "src/names/retired.h"
#include "src/names/vmm-code.h"
#include "symbols/debug-files.h"
#include "symbols/kaslr.h"

/* An unknown address may be in a new module or BPF program, or in code that never has a name. */
#define FIRST_REREAD_NS (2 * KP_NS_PER_S)
#define LAST_REREAD_NS (600 * KP_NS_PER_S)
/* The same on a host that keeps loading code. */
#define LAST_CHANGE_REREAD_NS (10 * KP_NS_PER_S)

typedef struct {
    KpSymtab *symtab;
    GBytes *build_id;
    GError *error;
} KernelErrand;

struct KpHostNamer {
    KpSink *sink;
    KpAnnouncer kernel;
    GHashTable *kernel_pending;
    KpErrand *reading;
    KpRetired *retired;
    KpLoadedStamp stamp;
    bool code_changed; /* Since the last read began. */
    uint64_t read_ns;
    uint64_t pause_ns;
    KpVmmCode *code;
    GHashTable *user_pending; /* A set of addresses, by the VM's index. */
    bool told_hidden;
};

static void read_kernel(void *data)
{
    KernelErrand *errand = data;

    errand->symtab = kp_host_kernel_symbols(&errand->error);
    errand->build_id = kp_host_kernel_build_id();
}

static void free_kernel_errand(void *data)
{
    KernelErrand *errand = data;

    kp_symtab_free(errand->symtab);
    g_clear_pointer(&errand->build_id, g_bytes_unref);
    g_clear_error(&errand->error);
    g_free(errand);
}

static void start_reading(KpHostNamer *namer)
{
    kp_host_kernel_restamp(&namer->stamp);
    namer->code_changed = false;
    namer->reading = kp_errand_start(read_kernel, g_new0(KernelErrand, 1), free_kernel_errand);
}

static void reread_kernel_if_due(KpHostNamer *namer, bool last)
{
    uint64_t since_ns = kp_now_ns() - namer->read_ns;

    if (namer->reading || !namer->kernel.symtab)
        return;
    namer->code_changed |= kp_host_kernel_restamp(&namer->stamp);
    if (namer->code_changed
            ? last || since_ns >= MIN(namer->pause_ns, LAST_CHANGE_REREAD_NS)
            : g_hash_table_size(namer->kernel_pending) && since_ns >= namer->pause_ns)
        start_reading(namer);
}

void kp_host_namer_kernel(KpHostNamer *namer, uint64_t address)
{
    if (kp_announce(&namer->kernel, address))
        return;
    kp_pending_add(namer->kernel_pending, address);
    if (!namer->pause_ns && !namer->reading)
        start_reading(namer);
}

static void introduce_kernel(const KpHostNamer *namer, const KernelErrand *done)
{
    struct utsname host = {0};
    KpSymbol anchor = done->symtab ? kp_kaslr_anchor(done->symtab) : (KpSymbol){0};

    uname(&host);
    kp_send_kernel(namer->sink, namer->kernel.space, KP_SOURCE_HOST_KALLSYMS, host.release,
                   done->build_id, &anchor);
    if (!done->symtab)
        kp_sink_note(namer->sink, KP_NO_VM,
                     "the host kernel's functions have no names: /proc/kallsyms hides them\n"
                     "Run kvmprof as root, with kernel.kptr_restrict below 2.");
}

static void flush_kernel(KpHostNamer *namer, uint64_t deadline_ns)
{
    GHashTableIter pending;
    void *address = NULL;

    reread_kernel_if_due(namer, deadline_ns != 0);

    const KernelErrand *done =
        namer->reading ? kp_errand_result(namer->reading, deadline_ns) : NULL;
    if (!done)
        return;
    if (!namer->pause_ns)
        introduce_kernel(namer, done);
    if (done->symtab)
        kp_retired_withdraw(namer->retired, &namer->kernel, done->symtab);
    namer->pause_ns = CLAMP(2 * namer->pause_ns, FIRST_REREAD_NS, LAST_REREAD_NS);
    namer->read_ns = kp_now_ns();
    g_clear_pointer(&namer->reading, kp_errand_release);
    g_hash_table_iter_init(&pending, namer->kernel_pending);
    while (g_hash_table_iter_next(&pending, &address, NULL))
        kp_announce(&namer->kernel, GPOINTER_TO_SIZE(address));
    g_hash_table_remove_all(namer->kernel_pending);
}

static void *load_symbols(KpElf *file, int root_fd, const char *path, char *const *debug_dirs)
{
    g_autoptr(KpElf) elf = file;
    g_autoptr(KpElf) debug = kp_debug_file_of(debug_dirs, elf, root_fd, path);

    return kp_elf_program_symbols(elf, debug);
}

static void free_announcer(void *announcer)
{
    kp_announcer_set(announcer, NULL, 0);
    g_free(announcer);
}

/* The nameless symbol over all of it tells a reader that there is no file to open. */
static KpAnnouncer *introduce_region(KpSink *sink, uint32_t vm, const KpVmmRegion *region)
{
    const KpVmmMapping *mapping = &region->mapping;
    KpMappingRecord record = KP_MAPPING_RECORD__INIT;
    KpAnnouncer *announcer = g_new0(KpAnnouncer, 1);

    record.vm = vm;
    record.mode = KP_MODE_HOST_USER;
    record.start = mapping->start;
    record.size = mapping->size_bytes;
    record.file_offset = mapping->file_offset;
    record.path = mapping->path;
    if (region->build_id)
        record.build_id.data = (uint8_t *)g_bytes_get_data(region->build_id, &record.build_id.len);
    KP_SINK_SEND(sink, MAPPING, mapping, &record);

    announcer->sink = sink;
    announcer->space = (KpSpace){.vm = vm, .mode = KP_MODE_HOST_USER};
    announcer->module = kp_mapping_module(&record);
    kp_announcer_set(announcer, region->contents, region->bias);
    kp_send_symbol(sink, announcer->space,
                   &(KpSymbol){mapping->start, mapping->size_bytes, NULL, announcer->module});
    return announcer;
}

/* False if it is worth another try. */
static bool settle_user(KpHostNamer *namer, uint32_t vm, uint64_t address, uint64_t deadline_ns)
{
    bool later = false;
    KpVmmRegion *region = kp_vmm_code_find(namer->code, vm, address, deadline_ns, &later);

    if (region) {
        if (!region->state)
            region->state = introduce_region(namer->sink, vm, region);
        kp_announce(region->state, address);
    } else if (!namer->told_hidden && kp_vmm_code_is_hidden(namer->code, vm)) {
        namer->told_hidden = true;
        kp_sink_note(namer->sink, KP_NO_VM,
                     "a VMM's functions have no names: its /proc/PID/maps cannot be read\n"
                     "Run kvmprof as root, or with CAP_SYS_PTRACE.");
    }
    return region || !later;
}

void kp_host_namer_user(KpHostNamer *namer, const KpVmRecord *vm, uint64_t address)
{
    GHashTable *pending = g_hash_table_lookup(namer->user_pending, GUINT_TO_POINTER(vm->vm));

    if (!pending) {
        if (g_str_equal(vm->state, "gone"))
            return;
        pending = g_hash_table_new(NULL, NULL);
        g_hash_table_insert(namer->user_pending, GUINT_TO_POINTER(vm->vm), pending);
        kp_vmm_code_follow(namer->code, vm->vm, vm->pid);
    }
    if (!settle_user(namer, vm->vm, address, 0))
        kp_pending_add(pending, address);
}

static void flush_users(KpHostNamer *namer, uint64_t deadline_ns)
{
    GHashTableIter vms;
    GHashTableIter addresses;
    void *vm = NULL;
    void *pending = NULL;
    void *address = NULL;

    g_hash_table_iter_init(&vms, namer->user_pending);
    while (g_hash_table_iter_next(&vms, &vm, &pending)) {
        g_hash_table_iter_init(&addresses, pending);
        while (g_hash_table_iter_next(&addresses, &address, NULL))
            if (settle_user(namer, GPOINTER_TO_UINT(vm), GPOINTER_TO_SIZE(address), deadline_ns))
                g_hash_table_iter_remove(&addresses);
    }
}

void kp_host_namer_flush(KpHostNamer *namer, uint64_t deadline_ns)
{
    flush_users(namer, 0);
    flush_kernel(namer, deadline_ns);
    if (deadline_ns)
        flush_users(namer, deadline_ns);
}

void kp_host_namer_forget(KpHostNamer *namer, uint32_t vm)
{
    g_hash_table_remove(namer->user_pending, GUINT_TO_POINTER(vm));
    kp_vmm_code_forget(namer->code, vm);
}

KpHostNamer *kp_host_namer_new(KpSink *sink, char *const *debug_dirs)
{
    KpHostNamer *namer = g_new0(KpHostNamer, 1);

    namer->sink = sink;
    namer->kernel = (KpAnnouncer){.sink = sink, .space.mode = KP_MODE_HOST_KERNEL};
    namer->kernel_pending = g_hash_table_new(NULL, NULL);
    namer->retired = kp_retired_new();
    namer->code = kp_vmm_code_new(
        &(KpVmmLoader){load_symbols, (GDestroyNotify)kp_symtab_free, free_announcer, debug_dirs});
    namer->user_pending =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    return namer;
}

void kp_host_namer_free(KpHostNamer *namer)
{
    kp_errand_release(namer->reading);
    kp_announcer_set(&namer->kernel, NULL, 0);
    kp_retired_free(namer->retired);
    g_hash_table_unref(namer->kernel_pending);
    g_hash_table_unref(namer->user_pending);
    kp_vmm_code_free(namer->code);
    g_free(namer);
}
