#include "src/names/resolver.h"

#include <string.h>

#include "base/hash.h"
#include "src/names/resolver-private.h"
#include "symbols/elf/demangle.h"

static void free_space(void *data)
{
    KpSpaceNames *space = data;
    const GArray *mappings = kp_range_map_items(space->mappings);

    for (unsigned i = 0; i < mappings->len; i++)
        g_clear_pointer(&g_array_index(mappings, KpMapping, i).build_id, g_bytes_unref);
    kp_message_free(space->kernel);
    kp_range_map_free(space->symbols);
    kp_range_map_free(space->modules);
    kp_range_map_free(space->withdrawn);
    kp_range_map_free(space->mappings);
    g_hash_table_unref(space->programs);
    kp_sandboxed_files_free(space->sandboxed);
    kp_message_free(space->fit.problem);
    kp_parsed_file_unref(space->found_kernel);
    kp_symtab_free(space->host_modules);
    g_bytes_unref(space->build_id);
    g_clear_pointer(&space->module_lines, g_hash_table_unref);
    g_clear_pointer(&space->module_files, g_hash_table_unref);
    kp_message_free(space->lines_problem);
    g_free(space);
}

static GHashTable *new_programs(void)
{
    return g_hash_table_new_full(kp_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref,
                                 kp_program_free);
}

KpResolver *kp_resolver_new(const KpSymbolFiles *files, GError **error)
{
    g_autoptr(KpResolver) resolver = g_new0(KpResolver, 1);

    resolver->debug_dirs = files ? g_strdupv(files->debug_dirs) : NULL;
    resolver->may_download = files && files->may_download;
    resolver->is_redacted = files && files->is_redacted;
    resolver->kernel_module = kp_intern(KP_KERNEL_MODULE);
    resolver->record_index = kp_record_index_new();
    resolver->spaces = g_hash_table_new_full(NULL, NULL, NULL, free_space);
    resolver->programs = new_programs();
    resolver->source_files = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free,
                                                   (GDestroyNotify)kp_source_lines_free);
    resolver->files = kp_guest_files_new(files, resolver->record_index, error);
    return resolver->files ? g_steal_pointer(&resolver) : NULL;
}

static void *key_of(KpSpace id)
{
    uint64_t vm = id.mode == KP_MODE_HOST_KERNEL ? 0 : id.vm;
    uint64_t boot = id.mode == KP_MODE_GUEST_KERNEL ? id.boot : 0;

    return GSIZE_TO_POINTER(vm << 24 | boot << 8 | id.mode);
}

KpSpaceNames *kp_resolver_space(KpResolver *resolver, KpSpace id)
{
    if (resolver->last && key_of(resolver->last->id) == key_of(id))
        return resolver->last;

    KpSpaceNames *space = g_hash_table_lookup(resolver->spaces, key_of(id));
    if (!space) {
        space = g_new0(KpSpaceNames, 1);
        space->id = id;
        space->symbols = kp_range_map_new(sizeof(KpName));
        space->modules = kp_range_map_new(sizeof(KpName));
        space->withdrawn = kp_range_map_new(sizeof(KpName));
        space->mappings = kp_range_map_new(sizeof(KpMapping));
        space->programs = new_programs();
        g_hash_table_insert(resolver->spaces, key_of(id), space);
    }
    resolver->last = space;
    return space;
}

static KpSpaceNames *space_of(KpResolver *resolver, uint32_t vm, uint32_t boot, uint32_t mode)
{
    if (boot > UINT16_MAX || mode >= KP_N_MODES)
        return NULL;
    return kp_resolver_space(resolver, (KpSpace){vm, (uint16_t)boot, (uint8_t)mode});
}

static GBytes *bytes_of(ProtobufCBinaryData data)
{
    return data.len ? g_bytes_new(data.data, data.len) : NULL;
}

static void add_kernel(KpResolver *resolver, const KpKernelRecord *kernel)
{
    KpSpaceNames *space = space_of(resolver, kernel->vm, kernel->boot, kernel->mode);

    if (!space)
        return;
    kp_message_free(space->kernel);
    space->kernel = kp_message_copy(kernel);
    g_bytes_unref(space->build_id);
    space->build_id = bytes_of(kernel->build_id);
    space->fitted = false;
}

static void add_symbol(KpResolver *resolver, const KpSymbolRecord *symbol)
{
    KpSpaceNames *space = space_of(resolver, symbol->vm, symbol->boot, symbol->mode);

    if (space && symbol->mode == KP_MODE_GUEST_USER)
        kp_user_names_add_symbol(space, symbol);
    if (!space || symbol->mode == KP_MODE_GUEST_USER)
        return;

    KpName name = {kp_intern_demangled(symbol->name), kp_intern(symbol->module), symbol->start};
    if (symbol->mode == KP_MODE_HOST_KERNEL && !name.symbol && !name.module) {
        kp_range_map_add(space->withdrawn, symbol->start, symbol->size, &name);
        return;
    }
    if (!name.module && symbol->mode != KP_MODE_HOST_USER)
        name.module = resolver->kernel_module;
    if (!name.symbol)
        name.start = 0;
    kp_range_map_add(name.symbol ? space->symbols : space->modules, symbol->start, symbol->size,
                     &name);
}

/* perf calls a module "[kvm]" or by its file's path. */
const char *kp_mapping_module(const KpMappingRecord *mapping)
{
    const char *path = mapping->path;
    bool is_module = !kp_mode_is_user(mapping->mode);
    g_autofree char *name = NULL;

    if (is_module && *path == '[' && g_str_has_suffix(path, "]"))
        name = g_strndup(path + 1, strlen(path) - 2);
    else if (is_module)
        name = kp_module_name_of(path);
    if (!name && *path)
        name = g_path_get_basename(path);
    if (name && g_str_has_suffix(name, KP_DELETED_SUFFIX))
        name[strlen(name) - strlen(KP_DELETED_SUFFIX)] = '\0';
    return kp_intern(name);
}

static void add_mapping(KpResolver *resolver, const KpMappingRecord *record)
{
    KpSpaceNames *space = space_of(resolver, record->vm, record->boot, record->mode);
    if (!space)
        return;

    KpMapping mapping = {
        .module = kp_mapping_module(record),
        .path = kp_intern(record->path),
        .start = record->start,
        .size_bytes = record->size,
        .file_offset = record->file_offset,
        .build_id = bytes_of(record->build_id),
    };
    kp_range_map_add(space->mappings, record->start, record->size, &mapping);
}

/* Where the stream says why programs were not read, no other cause must be guessed. */
static void add_note(KpResolver *resolver, const KpNoteRecord *note)
{
    if (KP_NOTE_IS(note, NO_SNAPSHOTS) && note->n_args &&
        g_str_equal(note->args[0], KP_PROGRAM_FUNCTIONS))
        resolver->programs_forbidden = true;
    if (KP_NOTE_IS(note, PROGRAMS_GIVEN_UP))
        space_of(resolver, note->vm, 0, KP_MODE_GUEST_USER)->programs_given_up = true;
}

void kp_resolver_add(KpResolver *resolver, const KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_VM)
        kp_record_index_add(resolver->record_index, record);
    else if (record->kind_case == KP_RECORD__KIND_KERNEL)
        add_kernel(resolver, record->kernel);
    else if (record->kind_case == KP_RECORD__KIND_SYMBOL)
        add_symbol(resolver, record->symbol);
    else if (record->kind_case == KP_RECORD__KIND_MAPPING)
        add_mapping(resolver, record->mapping);
    else if (record->kind_case == KP_RECORD__KIND_NOTE)
        add_note(resolver, record->note);
}

bool kp_resolver_check(const KpResolver *resolver, GError **error)
{
    return kp_guest_files_check(resolver->files, error);
}

static void collect_starts(const KpSpaceNames *space, GArray *kernel, GArray *modules)
{
    const GArray *symbols = kp_range_map_items(space->symbols);
    const char *kernel_module = kp_intern(KP_KERNEL_MODULE);
    const char *bpf = kp_intern("bpf");

    KP_EACH (const KpName, name, symbols)
        if (name->module != bpf)
            g_array_append_val(name->module == kernel_module ? kernel : modules, name->start);
}

/* A perf.data has no names, but its build id may lead to a vmlinux in a debug directory. */
static void fit_found_vmlinux(KpResolver *resolver, KpSpaceNames *space, const KpBootFacts *facts)
{
    g_autoptr(KpNoteRecord) refused = NULL;

    if (!space->found_kernel && space->kernel && !*space->kernel->source)
        space->found_kernel =
            kp_parsed_file_from_elf(kp_debug_vmlinux(resolver->debug_dirs, facts->build_id,
                                                     space->kernel->release, &refused),
                                    "the vmlinux in the debug directory", NULL);
    kp_file_choice_fit((KpFileChoice){.vmlinux = space->found_kernel}, facts, &space->fit);
}

static void fit_guest(KpResolver *resolver, KpSpaceNames *space, const uint64_t *samples,
                      size_t n_samples)
{
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) module_starts = g_array_new(false, false, sizeof(uint64_t));
    const KpKernelRecord *kernel = space->kernel;

    space->fitted = true;
    if (kernel && g_str_equal(kernel->source, KP_SOURCE_UNSURE))
        return;
    collect_starts(space, starts, module_starts);
    KpBootFacts facts = {
        .kernel = {kernel ? kernel->anchor_symbol : NULL, kernel ? kernel->anchor_address : 0,
                   kernel ? kernel->text_size : 0, (uint64_t *)starts->data, starts->len, samples,
                   n_samples},
        .build_id = space->build_id,
        .module_starts = (uint64_t *)module_starts->data,
        .n_module_starts = module_starts->len,
    };
    if (!kp_guest_files_fit(resolver->files, space->id.vm, &facts, &space->fit))
        fit_found_vmlinux(resolver, space, &facts);
}

static KpSpaceNames *fitted_space(KpResolver *resolver, KpSpace id)
{
    KpSpaceNames *space = kp_resolver_space(resolver, id);

    if (space->fitted)
        return space;
    if (id.mode == KP_MODE_GUEST_KERNEL)
        fit_guest(resolver, space, NULL, 0);
    else if (id.mode == KP_MODE_HOST_KERNEL)
        kp_host_fit_kernel(space);
    space->fitted = true;
    return space;
}

bool kp_resolver_needs_samples(KpResolver *resolver, KpSpace space)
{
    return space.mode == KP_MODE_GUEST_KERNEL && kp_guest_files_has(resolver->files, space.vm);
}

void kp_resolver_fit_to_samples(KpResolver *resolver, KpSpace space, const uint64_t *addresses,
                                size_t n_addresses)
{
    if (space.mode == KP_MODE_GUEST_KERNEL)
        fit_guest(resolver, kp_resolver_space(resolver, space), addresses, n_addresses);
}

static bool name_from_files(const KpResolver *resolver, KpSpaceNames *space, uint64_t address,
                            KpName *name)
{
    const KpFileFit *fit = &space->fit;

    if (kp_parsed_file_lookup(fit->kernel, fit->offset, address, name) &&
        name->module == resolver->kernel_module)
        return true;
    return kp_parsed_file_lookup(fit->module_symbols, 0, address, name) &&
           name->module != resolver->kernel_module &&
           (space->id.mode != KP_MODE_HOST_KERNEL || kp_host_module_unmoved(space, address));
}

/* A stream that has names of its own needs no file. perf's "//anon" and "[vdso]" are not files. */
static void note_unnamed_program(KpResolver *resolver, KpSpaceNames *space,
                                 const KpMapping *mapping)
{
    if (mapping->has_bias || kp_range_map_items(space->symbols)->len || !mapping->path ||
        mapping->path[0] != '/' || mapping->path[1] == '/')
        return;
    resolver->lacks_build_id |= !mapping->build_id;
    resolver->lacks_program |= mapping->build_id != NULL;
}

KpName kp_resolver_lookup(KpResolver *resolver, KpSpace id, uint64_t address)
{
    KpSpaceNames *space = fitted_space(resolver, id);
    KpName name;
    KpSymbol module;

    if (id.mode == KP_MODE_GUEST_USER)
        return kp_user_names_lookup(resolver, space, address);
    if (id.mode == KP_MODE_HOST_KERNEL && kp_range_map_find(space->withdrawn, address))
        return (KpName){0};
    if (name_from_files(resolver, space, address, &name))
        return name;

    const KpName *recorded = kp_range_map_find(space->symbols, address);
    if (recorded || (recorded = kp_range_map_find(space->modules, address)))
        return *recorded;

    KpMapping *mapping = kp_range_map_find(space->mappings, address);
    if (mapping && id.mode == KP_MODE_HOST_USER) {
        if (kp_host_program_name(resolver, mapping, address, &name))
            return name;
        note_unnamed_program(resolver, space, mapping);
    }
    space->missed = true;
    if (space->fit.module_ranges &&
        kp_symtab_lookup_module(space->fit.module_ranges->symtab, address, &module))
        return (KpName){.module = kp_intern(module.module)};
    return (KpName){.module = mapping ? mapping->module : NULL};
}

bool kp_resolver_program(KpResolver *resolver, KpSpace id, uint64_t address, KpProgramFacts *facts)
{
    return id.mode == KP_MODE_GUEST_USER &&
           kp_user_names_describe(resolver, kp_resolver_space(resolver, id), address, facts);
}

KpNameGap kp_resolver_name_gap(KpResolver *resolver, KpSpace id, KpName name)
{
    return kp_user_names_gap(resolver, kp_resolver_space(resolver, id), name);
}

void kp_resolver_free(KpResolver *resolver)
{
    if (!resolver)
        return;
    g_hash_table_unref(resolver->spaces);
    g_hash_table_unref(resolver->programs);
    g_hash_table_unref(resolver->source_files);
    kp_guest_files_free(resolver->files);
    kp_record_index_free(resolver->record_index);
    g_strfreev(resolver->debug_dirs);
    g_free(resolver);
}
