/* src/names/resolver-programs.c: the names of a guest's user code, by its program address. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/program-address.h"
#include "src/names/resolver-private.h"

/* A guest can make up build ids without end, and each would cost a request over the network. */
#define MAX_FETCHED_FILES 256
/* It joins a file and an address, to stand for a function that has no name. */
#define PLACE_MARK "+0x"

void kp_user_names_add_symbol(KpSpaceNames *space, const KpSymbolRecord *symbol)
{
    /* The worker has demangled the name, so that no guest's bytes reach the demangler here. */
    KpName name = {kp_intern(symbol->name), NULL, symbol->start};

    kp_range_map_add(name.symbol ? space->symbols : space->modules, symbol->start, symbol->size,
                     &name);
}

static KpSandboxedFile *open_sandboxed(KpSpaceNames *space, const KpMapping *mapping, int fd)
{
    space->sandboxed = space->sandboxed ?: kp_sandboxed_files_new();
    return kp_sandboxed_files_open(space->sandboxed, fd, mapping->build_id);
}

/* Looks for a file of this name in the debug directories, and then in the guest's root. */
static KpSandboxedFile *find_by_name(const KpResolver *resolver, KpSpaceNames *space,
                                     const KpMapping *mapping, int root_fd, const char *suffix)
{
    static const char *const prefixes[] = {"usr", "usr/local", "."};
    static const char *const places[] = {
        "bin", "sbin", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "lib64", "libexec", "lib"};
    g_autofree char *name = g_strconcat(mapping->module, suffix, NULL);
    KpSandboxedFile *file = NULL;

    for (char **dir = resolver->debug_dirs; dir && *dir && !file; dir++) {
        g_autofree char *path = g_build_filename(*dir, name, NULL);

        file = open_sandboxed(space, mapping, kp_open_regular(open(path, O_PATH | O_CLOEXEC)));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes) && root_fd >= 0; i++) {
        for (size_t k = 0; k < G_N_ELEMENTS(places) && !file; k++) {
            g_autofree char *path = g_build_filename(prefixes[i], places[k], name, NULL);

            file = open_sandboxed(space, mapping, kp_open_within(root_fd, path));
        }
    }
    return file;
}

static void find_sandboxed(const KpResolver *resolver, KpSpaceNames *space,
                           const KpMapping *mapping, KpProgram *program)
{
    int root_fd = kp_guest_files_open_root(resolver->files, space->id.vm);

    if (root_fd >= 0)
        program->sandboxed =
            open_sandboxed(space, mapping, kp_debug_file_open_within(root_fd, mapping->build_id));
    if (!program->sandboxed && mapping->module)
        program->sandboxed = find_by_name(resolver, space, mapping, root_fd, ".debug");
    if (!program->sandboxed && resolver->may_download)
        program->sandboxed = open_sandboxed(space, mapping, kp_debug_file_fetch(mapping->build_id));
    program->has_debug_file = program->sandboxed != NULL;
    /* A stripped program still has all of its .dynsym, of which the guest may have read a part. */
    if (!program->sandboxed && mapping->module)
        program->sandboxed = find_by_name(resolver, space, mapping, root_fd, "");
    program->is_not_mounted = root_fd >= 0 && !program->sandboxed;
    if (root_fd >= 0)
        close(root_fd);
}

/* Only the operator's own .build-id trees are parsed in this process. */
static KpProgram *find_program(const KpResolver *resolver, KpSpaceNames *space,
                               const KpMapping *mapping)
{
    KpElf *debug = kp_debug_file_by_id(resolver->debug_dirs, mapping->build_id);
    KpProgram *program = KP_NEW((KpProgram){.debug = debug, .has_debug_file = debug != NULL});

    if (debug)
        program->symbols = kp_parsed_file_new(kp_elf_program_symbols(debug, NULL), NULL);
    else if (g_hash_table_size(space->programs) < MAX_FETCHED_FILES)
        find_sandboxed(resolver, space, mapping, program);
    else
        program->was_passed_over = true;
    return program;
}

/* A guest's mount can have any file under any build id, so no other VM shares what is found. */
KpProgram *kp_user_names_program(KpResolver *resolver, KpSpaceNames *space, KpMapping *mapping)
{
    if (!mapping || !mapping->build_id)
        return NULL;
    if (!mapping->program)
        mapping->program = g_hash_table_lookup(space->programs, mapping->build_id);
    if (!mapping->program) {
        mapping->program = find_program(resolver, space, mapping);
        g_hash_table_insert(space->programs, g_bytes_ref(mapping->build_id), mapping->program);
    }
    return mapping->program;
}

static bool find_name(KpResolver *resolver, KpSpaceNames *space, KpMapping *mapping,
                      uint64_t address, KpName *name)
{
    const KpName *recorded = kp_range_map_find(space->symbols, address);

    if (recorded) {
        *name = *recorded;
        return true;
    }

    const KpProgram *program = kp_user_names_program(resolver, space, mapping);
    uint64_t file_start = address - kp_address_in_file(address);
    if (!program || !program->sandboxed)
        return program && kp_parsed_file_lookup(program->symbols, file_start, address, name);
    if (!kp_sandboxed_file_function(program->sandboxed, address - file_start, name))
        return false;
    name->start += file_start;
    return true;
}

KpName kp_user_names_lookup(KpResolver *resolver, KpSpaceNames *space, uint64_t address)
{
    KpMapping *mapping = kp_range_map_find(space->mappings, address);
    KpName name = {0};

    if (!mapping)
        return name;
    if (!find_name(resolver, space, mapping, address, &name)) {
        const KpName *bounds = kp_range_map_find(space->modules, address);

        name.start = bounds && mapping->module ? bounds->start : mapping->start;
        if (bounds && mapping->module)
            name.symbol = kp_intern(kp_format("%s" PLACE_MARK "%" PRIx64, mapping->module,
                                              kp_address_in_file(bounds->start)));
    }
    name.module = mapping->module;
    return name;
}

/* It follows a lookup that found no name in the mapping. */
static KpNameGap gap_in(const KpResolver *resolver, const KpSpaceNames *space,
                        const KpMapping *mapping)
{
    const KpProgram *program = mapping->program;

    if (!program && mapping->size_bytes == KP_UNREAD_FILE_BYTES)
        return resolver->programs_forbidden || space->programs_given_up ? KP_GAP_NOT_READ
                                                                        : KP_GAP_NO_HEADER;
    if (!program)
        return resolver->is_redacted ? KP_GAP_REDACTED : KP_GAP_NO_BUILD_ID;
    if (program->was_passed_over)
        return KP_GAP_TOO_MANY_FILES;
    if (program->is_not_mounted)
        return KP_GAP_NOT_MOUNTED;
    return program->has_debug_file ? KP_GAP_NONE : KP_GAP_NO_DEBUG_FILE;
}

bool kp_user_names_describe(KpResolver *resolver, KpSpaceNames *space, uint64_t address,
                            KpProgramFacts *facts)
{
    KpMapping *mapping = kp_range_map_find(space->mappings, address);
    KpName name;

    if (!mapping)
        return false;
    facts->is_named = find_name(resolver, space, mapping, address, &name);
    facts->is_named_by_file = facts->is_named && !kp_range_map_find(space->symbols, address);
    facts->gap = facts->is_named ? KP_GAP_NONE : gap_in(resolver, space, mapping);
    facts->module = mapping->module;
    facts->build_id = mapping->build_id;
    facts->has_debug_file = mapping->program && mapping->program->has_debug_file;
    return true;
}

static bool is_place(KpName name)
{
    return name.module && g_str_has_prefix(name.symbol, name.module) &&
           g_str_has_prefix(name.symbol + strlen(name.module), PLACE_MARK);
}

KpNameGap kp_user_names_gap(const KpResolver *resolver, const KpSpaceNames *space, KpName name)
{
    if (name.symbol && !is_place(name))
        return KP_GAP_NONE;
    if (!name.module)
        return KP_GAP_NO_FILE;

    const KpMapping *mapping = kp_range_map_find(space->mappings, name.start);
    return mapping ? gap_in(resolver, space, mapping) : KP_GAP_NONE;
}

KpNoteRecord *kp_name_gap_note(KpNameGap gap)
{
    switch (gap) {
    case KP_GAP_NO_FILE:
        return KP_NOTE_NEW(GUEST_CODE_WITHOUT_FILE);
    case KP_GAP_NO_HEADER:
        return KP_NOTE_NEW(GUEST_CODE_WITHOUT_ID);
    case KP_GAP_NO_BUILD_ID:
        return KP_NOTE_NEW(GUEST_CODE_LINKED_WITHOUT_ID);
    case KP_GAP_REDACTED:
        return KP_NOTE_NEW(GUEST_CODE_REDACTED);
    case KP_GAP_NOT_MOUNTED:
        return KP_NOTE_NEW(GUEST_CODE_NOT_MOUNTED);
    case KP_GAP_NO_DEBUG_FILE:
        return KP_NOTE_NEW(UNNAMED_GUEST_CODE);
    case KP_GAP_TOO_MANY_FILES:
        return KP_NOTE_NEW(TOO_MANY_BUILD_IDS, KP_DECIMAL(MAX_FETCHED_FILES));
    default:
        return NULL;
    }
}

void kp_user_names_explain(const KpSpaceNames *space, KpSink *sink)
{
    if (kp_sandboxed_files_failed(space->sandboxed))
        KP_NOTE(sink, space->id.vm, PRIVATE_ERROR,
                "the sandbox that parses its programs' debug files failed, or ran out of time, "
                "memory or room for names, so names or source lines are missing\n"
                "If you trust those files, give their usr/lib/debug with --debug-dir.");
}
