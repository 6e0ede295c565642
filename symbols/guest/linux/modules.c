#include "symbols/guest/linux/modules.h"

#include <elf.h>
#include <string.h>

#include "base/containers.h"
#include "base/hash.h"
#include "symbols/guest/linux/kallsyms-tables.h"
#include "symbols/guest/linux/kernel-list.h"

#define MAX_TEXT_BYTES (256 * KP_MIB)
#define MAX_READ_BYTES (48 * KP_MIB) /* Of all symbol tables and names together. */
#define MAX_EXPORTS 65536
/* At this offset, a BPF program's name holds part of the hash of its code. */
#define NAME_HASH_OFFSET 16

enum {
    STATE_LIVE,
    STATE_COMING,
    STATE_GOING,
    STATE_UNFORMED,
};

typedef struct {
    KpMember list, state, name, self, text_start, text_bytes, kallsyms, exports, n_exports;
    KpMember symbols, n_symbols, strings, types;
    KpMember export, export_value; /* A value of 4 bytes is relative to its own address. */
} ModuleLayout;

typedef struct {
    KpMember list, start, end, name;
} ProgramLayout;

typedef struct {
    const KpLinux *kernel;
    KpLoadedCode *code;
    ModuleLayout layout;
    uint64_t left_bytes;
} Reader;

static bool find_module_layout(const KpBtf *btf, ModuleLayout *layout)
{
    *layout = (ModuleLayout){0};
    /* Before 5.2 the type letter is in each symbol's st_info. */
    kp_btf_member(btf, "mod_kallsyms.typetab", &layout->types);
    if (!kp_btf_member(btf, "kernel_symbol.value_offset", &layout->export_value))
        kp_btf_member(btf, "kernel_symbol.value", &layout->export_value);
    kp_btf_member(btf, "kernel_symbol", &layout->export);
    kp_btf_member(btf, "module.syms", &layout->exports);
    kp_btf_member(btf, "module.num_syms", &layout->n_exports);

    /* From 6.4 the text is the first of an array of regions. */
    return ((kp_btf_member(btf, "module.mem.base", &layout->text_start) &&
             kp_btf_member(btf, "module.mem.size", &layout->text_bytes)) ||
            (kp_btf_member(btf, "module.core_layout.base", &layout->text_start) &&
             kp_btf_member(btf, "module.core_layout.text_size", &layout->text_bytes))) &&
           kp_btf_member(btf, "module.list", &layout->list) &&
           kp_btf_member(btf, "module.state", &layout->state) &&
           kp_btf_member(btf, "module.name", &layout->name) &&
           kp_btf_member(btf, "module.mkobj.mod", &layout->self) &&
           kp_btf_member(btf, "module.kallsyms", &layout->kallsyms) &&
           kp_btf_member(btf, "mod_kallsyms.symtab", &layout->symbols) &&
           kp_btf_member(btf, "mod_kallsyms.num_symtab", &layout->n_symbols) &&
           kp_btf_member(btf, "mod_kallsyms.strtab", &layout->strings);
}

static bool take_from_limit(Reader *reader, uint64_t size_bytes)
{
    bool fits = size_bytes <= reader->left_bytes;

    reader->left_bytes = fits ? reader->left_bytes - size_bytes : 0;
    return fits;
}

/* NULL unless all of it could be read. */
static void *read_array(Reader *reader, uint64_t gva, uint32_t n, uint32_t element_bytes)
{
    uint64_t size_bytes = (uint64_t)n * element_bytes;
    g_autofree void *array = take_from_limit(reader, size_bytes) ? g_malloc(size_bytes) : NULL;

    return array && kp_linux_read(reader->kernel, (KpGuestVirt){gva}, array, size_bytes)
               ? g_steal_pointer(&array)
               : NULL;
}

/* The name may end just before a page that is not mapped. */
static bool read_name(const KpLinux *kernel, uint64_t gva, char *name, size_t size_bytes)
{
    size_t first = MIN(size_bytes, KP_PAGE_BYTES - gva % KP_PAGE_BYTES);

    if (!kp_linux_read(kernel, (KpGuestVirt){gva}, name, first) ||
        (!memchr(name, 0, first) &&
         !kp_linux_read(kernel, (KpGuestVirt){gva + first}, name + first, size_bytes - first)))
        return false;

    size_t length = strnlen(name, size_bytes);
    return length < size_bytes && kp_is_kernel_name(name, length);
}

/* Its address is 0 if the word is not mapped. */
static KpWatchedWord watched_word_at(const KpLinux *kernel, uint64_t gva)
{
    KpTranslation page;

    if (!kp_paging_translate(kernel->memory, &kernel->paging, (KpGuestVirt){gva & ~UINT64_C(7)},
                             &page))
        return (KpWatchedWord){0};
    return (KpWatchedWord){page.address, kp_memory_u64(kernel->memory, page.address.gpa)};
}

static void add_watched_word(Reader *reader, uint64_t gva)
{
    KP_APPEND(reader->code->watched_words, watched_word_at(reader->kernel, gva));
}

static void add_span(Reader *reader, uint64_t start, uint64_t size_bytes, KpGuestVirt entry,
                     const uint64_t offsets[KP_SPAN_WATCHED_WORDS])
{
    KpCodeSpan span = {{start}, size_bytes};

    for (size_t i = 0; i < KP_SPAN_WATCHED_WORDS; i++)
        span.watched_words[i] = watched_word_at(reader->kernel, entry.gva + offsets[i]);
    g_array_append_val(reader->code->spans, span);
}

static GArray *watch_list(Reader *reader, const KpListShape *shape)
{
    KpGuestVirt head;

    if (!kp_list_find(reader->kernel, shape, &head))
        return NULL;
    add_watched_word(reader, head.gva);
    add_watched_word(reader, head.gva + 8);
    return kp_list_entries(reader->kernel, shape, head);
}

static bool is_module(const KpLinux *kernel, KpGuestVirt entry, const void *data)
{
    const ModuleLayout *layout = data;

    return kp_linux_read_member(kernel, entry, layout->self) == entry.gva;
}

static void read_module(Reader *reader, KpGuestVirt entry, bool is_newest)
{
    const ModuleLayout *layout = &reader->layout;
    const KpLinux *kernel = reader->kernel;
    uint64_t state = kp_linux_read_member(kernel, entry, layout->state);
    KpModule module = {
        .address = entry,
        .text_start = {kp_linux_read_member(kernel, entry, layout->text_start)},
        .text_bytes = kp_linux_read_member(kernel, entry, layout->text_bytes),
    };

    /* Another module can take the place of the newest, and leave the list's head as it was. */
    if (is_newest)
        add_watched_word(reader, entry.gva + layout->name.offset_bytes);
    if (is_newest || state != STATE_LIVE) {
        add_watched_word(reader, entry.gva + layout->state.offset_bytes);
        add_watched_word(reader, entry.gva + layout->kallsyms.offset_bytes);
    }
    if (state < STATE_UNFORMED && module.text_bytes <= MAX_TEXT_BYTES &&
        read_name(kernel, entry.gva + layout->name.offset_bytes, module.name, sizeof(module.name)))
        g_array_append_val(reader->code->modules, module);
}

static void read_module_list(Reader *reader)
{
    if (!find_module_layout(reader->kernel->btf, &reader->layout)) {
        reader->code->watched = true; /* Looking again would find no more. */
        return;
    }

    KpListShape shape = {"modules", reader->layout.list.offset_bytes, KP_MAX_MODULES, is_module,
                         &reader->layout};
    g_autoptr(GArray) entries = watch_list(reader, &shape);
    reader->code->watched = entries != NULL;
    for (guint i = 0; entries && i < entries->len; i++)
        read_module(reader, g_array_index(entries, KpGuestVirt, i), i == 0);
}

/* The set of "ADDRESS NAME" that a module exports. */
static GHashTable *read_exports(Reader *reader, const KpModule *module)
{
    const ModuleLayout *layout = &reader->layout;
    const KpLinux *kernel = reader->kernel;
    GHashTable *exports = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
    uint64_t first = kp_linux_read_member(kernel, module->address, layout->exports);
    uint64_t n = kp_linux_read_member(kernel, module->address, layout->n_exports);
    uint32_t width = layout->export_value.size_bytes;

    for (uint64_t i = 0; i < MIN(n, MAX_EXPORTS) && take_from_limit(reader, 64); i++) {
        uint64_t fields[2]; /* The value, then the name. */
        char name[KP_MAX_SYMBOL_NAME + 1];

        for (uint64_t k = 0; k < G_N_ELEMENTS(fields); k++) {
            KpGuestVirt at = {first + i * layout->export.size_bytes + k * width};

            fields[k] = kp_linux_read_member(kernel, at, layout->export_value);
            if (width == 4)
                fields[k] = at.gva + (uint64_t)(int32_t)fields[k];
        }
        if (read_name(kernel, fields[1], name, sizeof(name)) &&
            take_from_limit(reader, strlen(name)))
            g_hash_table_add(exports,
                             g_strdup_printf("%" G_GINT64_MODIFIER "x %s", fields[0], name));
    }
    return exports;
}

static bool is_exported(GHashTable *exports, const KpSymbol *symbol)
{
    char key[KP_MAX_SYMBOL_NAME + 32];

    if (g_hash_table_size(exports) == 0)
        return false;
    g_snprintf(key, sizeof(key), "%" G_GINT64_MODIFIER "x %s", symbol->address, symbol->name);
    return g_hash_table_contains(exports, key);
}

static void read_module_symbols(Reader *reader, const KpModule *module)
{
    const ModuleLayout *layout = &reader->layout;
    const KpLinux *kernel = reader->kernel;
    KpGuestVirt table = {kp_linux_read_member(kernel, module->address, layout->kallsyms)};
    uint32_t n = (uint32_t)kp_linux_read_member(kernel, table, layout->n_symbols);
    uint64_t strings = kp_linux_read_member(kernel, table, layout->strings);

    if (n > KP_MAX_KERNEL_SYMBOLS - kp_symtab_count(reader->code->symbols))
        return;

    g_autofree Elf64_Sym *symbols = read_array(
        reader, kp_linux_read_member(kernel, table, layout->symbols), n, sizeof(Elf64_Sym));
    g_autofree char *types =
        read_array(reader, kp_linux_read_member(kernel, table, layout->types), n, 1);
    if (!symbols || (!types && layout->types.size_bytes))
        return;

    g_autoptr(GHashTable) exports = read_exports(reader, module);
    for (uint32_t i = 0; i < n; i++) {
        char name[KP_MAX_SYMBOL_NAME + 1];
        char type = types ? types[i] : (char)symbols[i].st_info;
        KpSymbol symbol = {.address = symbols[i].st_value, .name = name, .module = module->name};

        if (!g_ascii_isgraph(type) ||
            !read_name(kernel, strings + symbols[i].st_name, name, sizeof(name)) ||
            !take_from_limit(reader, strlen(name)))
            continue;
        /* As in /proc/kallsyms, where a module's capital letters mean exported. */
        symbol.type = is_exported(exports, &symbol) ? g_ascii_toupper(type) : g_ascii_tolower(type);
        kp_symtab_add(reader->code->symbols, &symbol);
    }
}

static bool read_program(const KpLinux *kernel, KpGuestVirt entry, const ProgramLayout *layout,
                         KpSymbol *symbol, char name[KP_MAX_SYMBOL_NAME + 1])
{
    uint64_t start = kp_linux_read_member(kernel, entry, layout->start);
    uint64_t size_bytes = kp_linux_read_member(kernel, entry, layout->end) - start;

    *symbol = (KpSymbol){start, size_bytes, name, "bpf", 't'};
    return kp_is_kernel_address(start) && size_bytes > 0 && size_bytes <= MAX_TEXT_BYTES &&
           read_name(kernel, entry.gva + layout->name.offset_bytes, name, KP_MAX_SYMBOL_NAME + 1);
}

static bool is_program(const KpLinux *kernel, KpGuestVirt entry, const void *layout)
{
    char name[KP_MAX_SYMBOL_NAME + 1];
    KpSymbol symbol;

    return read_program(kernel, entry, layout, &symbol, name) && g_str_has_prefix(name, "bpf_");
}

/* Linux has this list of BPF programs' names from 5.7. */
static void read_programs(Reader *reader)
{
    const KpBtf *btf = reader->kernel->btf;
    ProgramLayout layout;

    if (!kp_btf_member(btf, "bpf_ksym.lnode", &layout.list) ||
        !kp_btf_member(btf, "bpf_ksym.start", &layout.start) ||
        !kp_btf_member(btf, "bpf_ksym.end", &layout.end) ||
        !kp_btf_member(btf, "bpf_ksym.name", &layout.name))
        return;

    KpListShape shape = {"bpf_kallsyms", layout.list.offset_bytes, KP_MAX_BPF_PROGRAMS, is_program,
                         &layout};
    g_autoptr(GArray) entries = watch_list(reader, &shape);
    for (guint i = 0; entries && i < entries->len; i++) {
        KpGuestVirt entry = g_array_index(entries, KpGuestVirt, i);
        char name[KP_MAX_SYMBOL_NAME + 1];
        KpSymbol symbol;

        if (read_program(reader->kernel, entry, &layout, &symbol, name) &&
            take_from_limit(reader, strlen(name))) {
            kp_symtab_add(reader->code->symbols, &symbol);
            /* Unloading a program overwrites its link to the previous entry. */
            add_span(reader, symbol.address, symbol.size_bytes, entry,
                     (uint64_t[]){layout.list.offset_bytes + 8, layout.start.offset_bytes,
                                  layout.name.offset_bytes + NAME_HASH_OFFSET});
        }
        /* The next program may reuse the newest entry. */
        if (i == entries->len - 1)
            add_watched_word(reader, entry.gva + layout.name.offset_bytes + NAME_HASH_OFFSET);
    }
}

void kp_loaded_code_read(KpLoadedCode *code, const KpLinux *kernel)
{
    Reader reader = {kernel, code, .left_bytes = MAX_READ_BYTES};
    const ModuleLayout *layout = &reader.layout;

    code->modules = g_array_new(false, false, sizeof(KpModule));
    code->watched_words = g_array_new(false, false, sizeof(KpWatchedWord));
    code->spans = g_array_new(false, false, sizeof(KpCodeSpan));
    code->symbols = kp_symtab_new();
    read_module_list(&reader);
    KP_EACH (const KpModule, module, code->modules) {
        kp_symtab_add_module(code->symbols, module->name, module->text_start.gva,
                             module->text_bytes);
        read_module_symbols(&reader, module);
        add_span(&reader, module->text_start.gva, module->text_bytes, module->address,
                 (uint64_t[]){layout->state.offset_bytes, layout->text_start.offset_bytes,
                              layout->name.offset_bytes});
    }
    read_programs(&reader);
    kp_symtab_finish(code->symbols);
}

void kp_loaded_code_clear(KpLoadedCode *code)
{
    g_clear_pointer(&code->modules, g_array_unref);
    g_clear_pointer(&code->watched_words, g_array_unref);
    g_clear_pointer(&code->spans, g_array_unref);
    g_clear_pointer(&code->symbols, kp_symtab_free);
}
