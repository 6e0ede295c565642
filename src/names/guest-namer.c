#include "src/names/guest-namer.h"

#include "base/units.h"
#include "src/names/retired.h"

/* A guest that is still booting has no names for a moment, which is not worth a note. */
#define PATIENCE_NS (3 * KP_NS_PER_S)
#define MAX_PREVIEWED 4096

/* In the order that they are asked. */
enum {
    TABLE_KERNEL,
    TABLE_FILE_MODULES,
    TABLE_MEMORY_MODULES,
    N_TABLES
};

typedef struct {
    KpAnnouncer tables[N_TABLES];
    KpSymtab *module_ranges;
    GHashTable *sent_ranges; /* Their starts. */
    KpRetired *retired;
    GHashTable *pending;
    uint64_t wanted_ns; /* When a name was first needed; 0 until then. */
    bool from_memory;
    unsigned n_weighed; /* How many addresses the files were last tried on. */
    char *problem;
    bool introduced;
    bool has_unsure; /* The number after this boot's is in use. */
} Boot;

struct KpGuestNamer {
    uint32_t vm;
    KpGuestFiles *files;
    const KpRoster *roster;
    KpSink *sink;
    /* Even numbers are boots. The samples that may be of either of two get the one between. */
    uint16_t number;
    uint64_t since_ns;
    Boot boot;
    GArray *previewed;
    bool has_seen_memory;
    uint16_t memory_boot;
    GHashTable *told; /* The notes that were sent. */
};

static KpSpace space_of(const KpGuestNamer *namer)
{
    return (KpSpace){namer->vm, namer->number, KP_MODE_GUEST_KERNEL};
}

static void init_boot(KpGuestNamer *namer)
{
    Boot *boot = &namer->boot;

    *boot = (Boot){
        .sent_ranges = g_hash_table_new(NULL, NULL),
        .retired = kp_retired_new(),
        .pending = g_hash_table_new(NULL, NULL),
    };
    for (int i = 0; i < N_TABLES; i++)
        boot->tables[i] =
            (KpAnnouncer){namer->sink, space_of(namer),
                          i == TABLE_KERNEL ? KP_ANNOUNCE_KERNEL : KP_ANNOUNCE_MODULES};
}

static void clear_boot(Boot *boot)
{
    for (int i = 0; i < N_TABLES; i++)
        kp_announcer_set(&boot->tables[i], NULL, 0);
    kp_symtab_free(boot->module_ranges);
    g_hash_table_unref(boot->sent_ranges);
    kp_retired_free(boot->retired);
    g_hash_table_unref(boot->pending);
    g_free(boot->problem);
}

KpGuestNamer *kp_guest_namer_new(uint32_t vm, KpGuestFiles *files, const KpRoster *roster,
                                 KpSink *sink)
{
    KpGuestNamer *namer = g_new(KpGuestNamer, 1);

    *namer = (KpGuestNamer){.vm = vm, .files = files, .roster = roster, .sink = sink};
    namer->previewed = g_array_new(false, false, sizeof(uint64_t));
    namer->told = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    init_boot(namer);
    return namer;
}

static void tell(KpGuestNamer *namer, const char *text)
{
    if (text && g_hash_table_add(namer->told, g_strdup(text)))
        kp_sink_note(namer->sink, namer->vm, text);
}

static const KpSymtab *kernel_table(const KpGuestNamer *namer)
{
    return namer->boot.tables[TABLE_KERNEL].symtab;
}

uint16_t kp_guest_namer_unsure_boot(KpGuestNamer *namer)
{
    KpSpace after = {namer->vm, namer->number + 1, KP_MODE_GUEST_KERNEL};

    if (namer->boot.has_unsure)
        return after.boot;
    namer->boot.has_unsure = true;
    if (kernel_table(namer))
        tell(namer, "the guest's kernel code changed, as in a reboot, and the samples from that "
                    "moment have no names\nUse --time to look before or after it.");
    kp_send_kernel(namer->sink, after, KP_SOURCE_UNSURE, NULL, NULL, NULL);
    return after.boot;
}

static void start_next_boot(KpGuestNamer *namer)
{
    bool has_numbers_left = namer->number < UINT16_MAX - 3;

    if (namer->since_ns == UINT64_MAX)
        return;
    namer->number = kp_guest_namer_unsure_boot(namer) + 1;
    namer->since_ns = has_numbers_left ? kp_now_ns() : UINT64_MAX;
    clear_boot(&namer->boot);
    init_boot(namer);
    kp_guest_files_forget_mount(namer->files, namer->vm);
}

void kp_guest_namer_preview(KpGuestNamer *namer, uint64_t address)
{
    if (!kernel_table(namer) || namer->boot.from_memory || !address)
        return;
    /* The latest ones show a reboot. */
    if (namer->previewed->len == MAX_PREVIEWED)
        g_array_remove_range(namer->previewed, 0, MAX_PREVIEWED / 2);
    g_array_append_val(namer->previewed, address);
}

/* Whether new code lies where a function lay that the stream has already named. */
static bool reuses_addresses(Boot *boot, const KpSymtab *modules)
{
    g_autoptr(GArray) replaced =
        kp_retired_update(boot->retired, &boot->tables[TABLE_MEMORY_MODULES], modules);

    return replaced->len > 0;
}

static bool has_new_modules(const Boot *boot, const KpGuestKernel *kernel)
{
    return boot->from_memory && kernel->module_symbols &&
           !kp_symtab_same(kernel->module_symbols, boot->tables[TABLE_MEMORY_MODULES].symtab);
}

static bool has_changed(KpGuestNamer *namer, const KpGuestKernel *kernel)
{
    Boot *boot = &namer->boot;
    const GArray *previewed = namer->previewed;

    if (kernel && namer->has_seen_memory && kernel->boot != namer->memory_boot)
        return true;
    if (boot->from_memory)
        return kernel && has_new_modules(boot, kernel) &&
               reuses_addresses(boot, kernel->module_symbols);
    if (!kernel_table(namer))
        return false;
    /* Files are fitted anew once the guest's memory can vouch for them. */
    return (kernel && kernel->symbols) ||
           (previewed->len && !kp_kaslr_samples_agree(kernel_table(namer), 0,
                                                      (uint64_t *)previewed->data, previewed->len));
}

void kp_guest_namer_check(KpGuestNamer *namer, const KpGuestKernel *kernel)
{
    if (has_changed(namer, kernel))
        start_next_boot(namer);
    g_array_set_size(namer->previewed, 0);
    if (kernel) {
        namer->has_seen_memory = true;
        namer->memory_boot = kernel->boot;
    }
}

uint16_t kp_guest_namer_boot(KpGuestNamer *namer, uint64_t time_ns)
{
    return time_ns < namer->since_ns ? namer->number - 1 : namer->number;
}

static bool announce(KpGuestNamer *namer, uint64_t address)
{
    Boot *boot = &namer->boot;
    KpSymbol module;

    for (int i = 0; i < N_TABLES; i++)
        if (kp_announce(&boot->tables[i], address))
            return true;
    if (boot->module_ranges && kp_symtab_lookup_module(boot->module_ranges, address, &module) &&
        g_hash_table_add(boot->sent_ranges, GSIZE_TO_POINTER(module.address)))
        kp_send_symbol(namer->sink, space_of(namer), &module);
    return false;
}

void kp_guest_namer_add(KpGuestNamer *namer, uint16_t boot, uint64_t address)
{
    if (boot != namer->number || announce(namer, address))
        return;
    kp_pending_add(namer->boot.pending, address);
    if (!namer->boot.wanted_ns)
        namer->boot.wanted_ns = kp_now_ns();
}

static void retry_pending(KpGuestNamer *namer)
{
    GHashTableIter pending;
    void *address = NULL;

    g_hash_table_iter_init(&pending, namer->boot.pending);
    while (g_hash_table_iter_next(&pending, &address, NULL))
        if (announce(namer, GPOINTER_TO_SIZE(address)))
            g_hash_table_iter_remove(&pending);
}

static KpFileFit fit_files(KpGuestNamer *namer, const KpBootFacts *facts)
{
    Boot *boot = &namer->boot;
    KpFileFit fit = kp_guest_files_fit(namer->files, namer->roster, namer->vm, facts);

    g_free(boot->problem);
    boot->problem = fit.problem;
    if (fit.kernel)
        kp_announcer_set(&boot->tables[TABLE_KERNEL], fit.kernel->symtab, fit.offset);
    if (fit.module_symbols)
        kp_announcer_set(&boot->tables[TABLE_FILE_MODULES], fit.module_symbols->symtab, 0);
    g_clear_pointer(&boot->module_ranges, kp_symtab_free);
    if (fit.module_ranges)
        boot->module_ranges = kp_symtab_slide(fit.module_ranges->symtab, 0);
    return fit;
}

static void adopt_memory(KpGuestNamer *namer, const KpGuestKernel *kernel)
{
    Boot *boot = &namer->boot;
    KpSymbol anchor = kp_kaslr_anchor(kernel->symbols);

    if (kp_guest_files_has(namer->files, namer->roster, namer->vm)) {
        uint64_t starts[KP_KASLR_STARTS];

        fit_files(namer, &(KpBootFacts){kp_kaslr_facts(kernel->symbols, starts), kernel->build_id});
        tell(namer, boot->problem);
    }
    if (!kernel_table(namer))
        kp_announcer_set(&boot->tables[TABLE_KERNEL], kernel->symbols, 0);
    boot->from_memory = true;
    kp_send_kernel(namer->sink, space_of(namer), KP_SOURCE_GUEST_MEMORY, kernel->release,
                   kernel->build_id, &anchor);
}

static void try_files(KpGuestNamer *namer, const KpGuestKernel *kernel)
{
    Boot *boot = &namer->boot;
    g_autofree void **addresses = g_hash_table_get_keys_as_array(boot->pending, &boot->n_weighed);
    g_autofree uint64_t *samples = g_new(uint64_t, boot->n_weighed);

    for (unsigned i = 0; i < boot->n_weighed; i++)
        samples[i] = GPOINTER_TO_SIZE(addresses[i]);

    KpBootFacts facts = {.kernel = {.samples = samples, .n_samples = boot->n_weighed},
                         .build_id = kernel ? kernel->build_id : NULL};
    KpFileFit fit = fit_files(namer, &facts);
    if (!fit.kernel)
        return;

    /* An anchor binds whoever renames the recording, so a mere assumption gives none. */
    KpSymbol anchor = kp_kaslr_anchor(kernel_table(namer));
    bool is_sure = fit.proven || kp_kaslr_is_randomized(kernel_table(namer));
    kp_send_kernel(namer->sink, space_of(namer), fit.kernel->path, kernel ? kernel->release : NULL,
                   facts.build_id, is_sure ? &anchor : NULL);
    tell(namer, boot->problem);
}

static void explain(KpGuestNamer *namer, const KpGuestKernel *kernel)
{
    Boot *boot = &namer->boot;

    tell(namer, boot->problem);

    const char *reason = kernel ? kernel->problem : NULL;
    if (kernel && kernel->searching)
        reason = "the run ended before they were found\nRun for longer, or give --guestkallsyms.";
    else if (!kernel && !boot->problem)
        reason = "its memory was not read\nRun without --no-guest-memory and --host-only, or "
                 "give its /proc/kallsyms, copied as root, with --guestkallsyms.";

    g_autofree char *note = reason ? g_strconcat(KP_NO_GUEST_NAMES, reason, NULL) : NULL;
    tell(namer, note);
}

static void seek_names(KpGuestNamer *namer, const KpGuestKernel *kernel, bool last)
{
    Boot *boot = &namer->boot;
    unsigned n_pending = g_hash_table_size(boot->pending);

    if (kernel && kernel->symbols) {
        adopt_memory(namer, kernel);
        return;
    }
    if (!boot->wanted_ns)
        return;
    /* Tells a reader that the stream will bring names or a reason. */
    if (!boot->introduced)
        kp_send_kernel(namer->sink, space_of(namer), KP_SOURCE_NONE, NULL, NULL, NULL);
    boot->introduced = true;
    if (kernel && kernel->searching && !last)
        return;
    if (n_pending > boot->n_weighed + (last ? 0 : boot->n_weighed / 4) &&
        kp_guest_files_has(namer->files, namer->roster, namer->vm))
        try_files(namer, kernel);
    if (!kernel_table(namer) &&
        (last || (!kernel && !boot->problem) || kp_now_ns() - boot->wanted_ns >= PATIENCE_NS))
        explain(namer, kernel);
}

void kp_guest_namer_settle(KpGuestNamer *namer, const KpGuestKernel *kernel, bool last)
{
    Boot *boot = &namer->boot;
    bool has_news = false;

    if (!kernel_table(namer)) {
        unsigned n_weighed = boot->n_weighed;

        seek_names(namer, kernel, last);
        has_news = kernel_table(namer) || boot->n_weighed != n_weighed;
    }
    if (kernel && has_new_modules(boot, kernel)) {
        kp_announcer_set(&boot->tables[TABLE_MEMORY_MODULES], kernel->module_symbols, 0);
        /* Memory follows modules as they come and go, which a file cannot. */
        if (kp_symtab_n_functions(kernel->module_symbols))
            kp_announcer_set(&boot->tables[TABLE_FILE_MODULES], NULL, 0);
        has_news = true;
    }
    if (has_news)
        retry_pending(namer);
    if (kernel && kernel->symbols && !kernel->has_btf && g_hash_table_size(boot->pending) &&
        !boot->tables[TABLE_FILE_MODULES].symtab)
        tell(namer, KP_NO_BTF_PROBLEM);
}

void kp_guest_namer_free(KpGuestNamer *namer)
{
    clear_boot(&namer->boot);
    g_array_unref(namer->previewed);
    g_hash_table_unref(namer->told);
    g_free(namer);
}
