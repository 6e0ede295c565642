#include "symbols/elf/source-lines.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "symbols/table/ranges.h"

#define MAX_SCOPE_DEPTH 256
#define AMBIGUOUS (-1)

typedef struct {
    Dwarf_Die die;
    KpRangeMap *functions; /* Dwarf_Die; NULL until needed. */
} Unit;

struct KpSourceLines {
    Dwfl *dwfl;
    Dwfl_Module *module;
    /* libdw's own searches need .debug_aranges, which clang omits, and walk a whole unit. */
    KpRangeMap *unit_ranges; /* Unit * */
    GPtrArray *units;
    GHashTable *symbols; /* Name to index in the module's symbols; NULL until needed. */
};

static void add_ranges(KpRangeMap *map, Dwarf_Die *die, const void *item)
{
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        if (end > start)
            kp_range_map_add(map, start, end - start, item);
}

static void free_unit(void *data)
{
    Unit *unit = data;

    kp_range_map_free(unit->functions);
    g_free(unit);
}

static void add_units(KpSourceLines *lines, Dwarf *dwarf)
{
    Dwarf_CU *cu = NULL;
    Dwarf_Die die;

    while (dwarf_get_units(dwarf, cu, &cu, NULL, NULL, &die, NULL) == 0) {
        Unit *unit = g_new0(Unit, 1);

        unit->die = die;
        g_ptr_array_add(lines->units, unit);
        add_ranges(lines->unit_ranges, &unit->die, (const void *)&unit);
    }
}

/* The caller has chosen the file. libdw still finds a dwz file that it links to. */
static int find_no_other_file(G_GNUC_UNUSED Dwfl_Module *module, G_GNUC_UNUSED void **user_data,
                              G_GNUC_UNUSED const char *name, G_GNUC_UNUSED Dwarf_Addr base,
                              G_GNUC_UNUSED const char *path, G_GNUC_UNUSED const char *link,
                              G_GNUC_UNUSED GElf_Word crc, G_GNUC_UNUSED char **found_path)
{
    return -1;
}

KpSourceLines *kp_source_lines_new(const KpElf *elf)
{
    static const Dwfl_Callbacks callbacks = {
        .find_debuginfo = find_no_other_file,
        .section_address = dwfl_offline_section_address,
    };
    g_autoptr(KpSourceLines) lines = g_new0(KpSourceLines, 1);
    int fd = fcntl(kp_elf_fd(elf), F_DUPFD_CLOEXEC, 0);
    Dwarf_Addr bias = 0;

    lines->units = g_ptr_array_new_with_free_func(free_unit);
    lines->unit_ranges = kp_range_map_new(sizeof(Unit *));
    lines->dwfl = dwfl_begin(&callbacks);
    if (fd < 0)
        return NULL;
    lseek(fd, 0, SEEK_SET); /* zlib reads from where an earlier reader stopped. */
    lines->module = dwfl_report_offline(lines->dwfl, "", "", fd);
    if (!lines->module) {
        close(fd);
        return NULL;
    }
    dwfl_report_end(lines->dwfl, NULL, NULL);

    Dwarf *dwarf = dwfl_module_getdwarf(lines->module, &bias);
    if (!dwarf)
        return NULL;
    add_units(lines, dwarf);
    return lines->units->len ? g_steal_pointer(&lines) : NULL;
}

static int add_function(Dwarf_Die *die, void *functions)
{
    add_ranges(functions, die, die);
    return DWARF_CB_OK;
}

static bool enter_child(Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die child;

    for (int status = dwarf_child(scope, &child); status == 0;
         status = dwarf_siblingof(&child, &child)) {
        if (dwarf_haspc(&child, address) == 1) {
            *scope = child;
            return true;
        }
    }
    return false;
}

/* The function that holds the address and those inlined there, outermost first. */
static size_t find_functions(Unit *unit, uint64_t address, Dwarf_Die found[KP_MAX_INLINE_DEPTH])
{
    if (!unit->functions) {
        unit->functions = kp_range_map_new(sizeof(Dwarf_Die));
        dwarf_getfuncs(&unit->die, add_function, unit->functions, 0);
    }

    const Dwarf_Die *function = kp_range_map_find(unit->functions, address);
    if (!function)
        return 0;

    Dwarf_Die scope = *function;
    size_t n_found = 0;
    found[n_found++] = scope;
    for (int depth = 0; depth < MAX_SCOPE_DEPTH && enter_child(&scope, address); depth++) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        if (n_found == KP_MAX_INLINE_DEPTH)
            return 0;
        found[n_found++] = scope;
    }
    return n_found;
}

static const char *relative_path(Unit *unit, const char *path)
{
    Dwarf_Attribute attribute;
    const char *directory = dwarf_formstring(dwarf_attr(&unit->die, DW_AT_comp_dir, &attribute));

    if (path && directory && g_str_has_prefix(path, directory) && path[strlen(directory)] == '/')
        return path + strlen(directory) + 1;
    return path;
}

static KpSourceLine call_site(Unit *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Files *files = NULL;
    Dwarf_Word file = 0;
    Dwarf_Word line = 0;

    if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) != 0 ||
        dwarf_getsrcfiles(&unit->die, &files, NULL) != 0)
        return (KpSourceLine){0};
    return (KpSourceLine){.file = relative_path(unit, dwarf_filesrc(files, file, NULL, NULL)),
                          .line = (uint32_t)line};
}

size_t kp_source_lines_find(KpSourceLines *lines, uint64_t address,
                            KpSourceLine found[KP_MAX_INLINE_DEPTH])
{
    Unit **holder = (Unit **)kp_range_map_find(lines->unit_ranges, address);
    Dwarf_Line *row = holder ? dwarf_getsrc_die(&(*holder)->die, address) : NULL;
    int line = 0;

    if (!row || dwarf_lineno(row, &line) != 0)
        return 0;

    Unit *unit = *holder;
    Dwarf_Die functions[KP_MAX_INLINE_DEPTH];
    size_t n_functions = find_functions(unit, address, functions);
    found[0] = (KpSourceLine){.file = relative_path(unit, dwarf_linesrc(row, NULL, NULL)),
                              .line = (uint32_t)line};
    for (size_t i = 0; i < n_functions; i++) {
        if (i > 0)
            found[i] = call_site(unit, &functions[n_functions - i]);
        found[i].function = dwarf_diename(&functions[n_functions - 1 - i]);
    }
    return MAX(n_functions, 1);
}

static GHashTable *index_symbols(Dwfl_Module *module)
{
    GHashTable *symbols = g_hash_table_new(kp_text_hash, g_str_equal);
    int n_symbols = dwfl_module_getsymtab(module);

    for (int i = 1; i < n_symbols; i++) {
        GElf_Sym symbol;
        GElf_Addr address = 0;
        const char *name = dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL);

        if (name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
            g_hash_table_insert(
                symbols, (void *)name,
                GINT_TO_POINTER(g_hash_table_contains(symbols, name) ? AMBIGUOUS : i));
    }
    return symbols;
}

bool kp_source_lines_address(KpSourceLines *lines, const char *function, uint64_t offset,
                             uint64_t *address)
{
    GElf_Sym symbol;
    GElf_Addr start = 0;

    if (!lines->symbols)
        lines->symbols = index_symbols(lines->module);

    int index = GPOINTER_TO_INT(g_hash_table_lookup(lines->symbols, function));
    if (index <= 0 ||
        !dwfl_module_getsym_info(lines->module, index, &symbol, &start, NULL, NULL, NULL) ||
        offset >= symbol.st_size)
        return false;
    *address = start + offset;
    return true;
}

void kp_source_lines_free(KpSourceLines *lines)
{
    if (!lines)
        return;
    g_clear_pointer(&lines->symbols, g_hash_table_unref);
    kp_range_map_free(lines->unit_ranges);
    g_ptr_array_unref(lines->units);
    dwfl_end(lines->dwfl);
    g_free(lines);
}
