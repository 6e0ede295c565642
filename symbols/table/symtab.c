#include "symbols/table/symtab.h"

#include <string.h>

#include "base/containers.h"
#include "base/hash.h"
#include "base/units.h"
#include "symbols/table/ranges.h"

#define PAGE_BYTES UINT64_C(4096)
/* A longer distance to the next symbol is a hole, and not one function. */
#define MAX_GUESSED_BYTES (UINT64_C(1) << 20)
/* From Linux 6.4 a module's code and data are allocated separately. A gap between them of up to
 * this size is too small to hold another module's code. */
#define MAX_UNSHARED_BYTES (3 * PAGE_BYTES)
#define DIGIT_BITS 11
#define N_DIGITS (1U << DIGIT_BITS)
#define MAX_MODULES ((1U << 22) - 1)

typedef struct {
    uint64_t address;
    uint32_t name; /* Offset in Table.strings. */
    uint32_t module : 22;
    uint32_t is_label : 1;
    uint32_t ends_text : 1;
    uint32_t type : 8;
} Entry;

typedef struct {
    Entry *entries;
    uint32_t *sizes; /* Beside `entries`; NULL until a symbol has one. */
    size_t n_entries;
    size_t capacity;
    char *strings;
    size_t strings_bytes;
    size_t strings_capacity;
    GPtrArray *modules; /* Names by number; the kernel's is 0 and NULL. */
    GHashTable *module_numbers;
    uint32_t last_module;
    GArray *extents; /* KpRange; the value is a module's number. */
    KpRanges *extent_index;
    KpRange *functions; /* The value is an entry's index. */
    uint32_t n_functions;
    KpRanges *function_index;
} Table;

struct KpSymtab {
    Table *table;
    uint64_t offset;
};

KpSymtab *kp_symtab_new(void)
{
    KpSymtab *symtab = g_new0(KpSymtab, 1);
    Table *table = g_atomic_rc_box_new0(Table);

    table->modules = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(table->modules, NULL);
    table->module_numbers = g_hash_table_new(kp_text_hash, g_str_equal);
    table->extents = g_array_new(false, false, sizeof(KpRange));
    symtab->table = table;
    return symtab;
}

static uint32_t module_number(Table *table, const char *name)
{
    if (!name)
        return 0;
    if (table->last_module && strcmp(name, table->modules->pdata[table->last_module]) == 0)
        return table->last_module;

    table->last_module = GPOINTER_TO_UINT(g_hash_table_lookup(table->module_numbers, name));
    if (!table->last_module && table->modules->len <= MAX_MODULES) {
        char *copy = g_strdup(name);

        table->last_module = table->modules->len;
        g_ptr_array_add(table->modules, copy);
        g_hash_table_insert(table->module_numbers, copy, GUINT_TO_POINTER(table->last_module));
    }
    return table->last_module;
}

/* Arm's mapping symbols and the assembler's local labels lie inside functions. */
static bool is_label(const char *name)
{
    return name[0] == '$' || (name[0] == '.' && name[1] == 'L');
}

static bool ends_text(const char *name)
{
    return name[0] == '_' && name[1] == 'e' &&
           (strcmp(name, "_etext") == 0 || strcmp(name, "_einittext") == 0);
}

/* A kernel has 100,000 symbols or more, and each move of its table takes fresh pages. */
static size_t grown(size_t size_bytes)
{
    return size_bytes * (size_bytes >= 32 << 10 && size_bytes < 512 << 10 ? 8 : 2);
}

void kp_symtab_add_counted(KpSymtab *symtab, const KpSymbol *symbol, size_t name_length)
{
    Table *table = symtab->table;
    size_t name = table->strings_bytes;

    if (name + name_length >= UINT32_MAX)
        return;
    if (table->n_entries == table->capacity) {
        table->capacity = MAX(grown(table->capacity * sizeof(Entry)) / sizeof(Entry), 256);
        table->entries = g_renew(Entry, table->entries, table->capacity);
        if (table->sizes)
            table->sizes = g_renew(uint32_t, table->sizes, table->capacity);
    }
    if (symbol->size_bytes && !table->sizes)
        table->sizes = g_new0(uint32_t, table->capacity);
    if (table->sizes)
        table->sizes[table->n_entries] = (uint32_t)MIN(symbol->size_bytes, UINT32_MAX);
    table->strings_bytes += name_length + 1;
    if (table->strings_bytes > table->strings_capacity) {
        table->strings_capacity = grown(table->strings_bytes);
        table->strings = g_realloc(table->strings, table->strings_capacity);
    }

    char *copy = memcpy(table->strings + name, symbol->name, name_length);
    copy[name_length] = '\0';
    table->entries[table->n_entries++] = (Entry){
        .address = symbol->address,
        .name = (uint32_t)name,
        .module = module_number(table, symbol->module),
        .is_label = is_label(copy),
        .ends_text = ends_text(copy),
        .type = (uint8_t)symbol->type,
    };
}

void kp_symtab_add(KpSymtab *symtab, const KpSymbol *symbol)
{
    kp_symtab_add_counted(symtab, symbol, strlen(symbol->name));
}

void kp_symtab_add_module(KpSymtab *symtab, const char *name, uint64_t start, uint64_t size_bytes)
{
    KP_APPEND(symtab->table->extents, (KpRange){start, (uint32_t)MIN(size_bytes, UINT32_MAX),
                                                module_number(symtab->table, name)});
}

static const char *name_of(const Table *table, const Entry *entry)
{
    return table->strings + entry->name;
}

static bool is_absolute(const Entry *entry)
{
    return entry->type == 'A' || entry->type == 'a';
}

static bool is_code(const Entry *entry)
{
    return entry->type == 't' || entry->type == 'T' || entry->type == 'w' || entry->type == 'W';
}

/* Whether the name is a linker's marker, padding, or an alias of a better-known function. */
static bool is_secondary_name(const char *name)
{
    static const char *const prefixes[] = {"__pfx_",  "__cfi_",      "__efistub_",    "__pi_",
                                           "__ia32_", "init_module", "cleanup_module"};

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(name, prefixes[i]))
            return true;
    return name[0] == '_' && (g_str_has_suffix(name, "text") || g_str_has_suffix(name, "_start") ||
                              g_str_has_suffix(name, "_begin") || g_str_has_suffix(name, "_end"));
}

static uint32_t size_of(const Table *table, uint32_t entry)
{
    return table->sizes ? table->sizes[entry] : 0;
}

/* Of several names at one address, the one with the highest rank is shown. */
static unsigned name_rank(const Table *table, uint32_t index)
{
    const Entry *entry = &table->entries[index];
    const char *name = name_of(table, entry);
    unsigned underscores = (unsigned)MIN(strspn(name, "_"), 3);

    return (unsigned)!is_secondary_name(name) << 5 | (unsigned)(size_of(table, index) != 0) << 4 |
           (unsigned)(entry->type == 'T' || entry->type == 't') << 3 |
           (unsigned)(entry->type == 'T') << 2 | (3 - underscores);
}

/* How many at the start are in order. */
static size_t count_sorted(const Entry *entries, const uint32_t *order, size_t n)
{
    size_t n_sorted = MIN(n, 1);

    while (n_sorted < n && entries[order[n_sorted - 1]].address <= entries[order[n_sorted]].address)
        n_sorted++;
    return n_sorted;
}

/* The lower half of the addresses usually settles their order. */
static void radix_sort(const Entry *entries, uint32_t *order, size_t n)
{
    g_autofree uint32_t *scratch = g_new(uint32_t, n);

    for (unsigned shift = 0; count_sorted(entries, order, n) < n; shift += DIGIT_BITS) {
        uint32_t next[N_DIGITS + 1] = {0};

        for (size_t i = 0; i < n; i++)
            next[(entries[order[i]].address >> shift) % N_DIGITS + 1]++;
        for (size_t digit = 1; digit < N_DIGITS; digit++)
            next[digit] += next[digit - 1];
        for (size_t i = 0; i < n; i++)
            scratch[next[(entries[order[i]].address >> shift) % N_DIGITS]++] = order[i];
        memcpy(order, scratch, n * sizeof *order);
    }
}

/* A kernel lists its own symbols in order and then its modules', so usually only the tail needs
 * sorting. */
static void sort_by_address(const Entry *entries, uint32_t *order, size_t n)
{
    size_t n_sorted = count_sorted(entries, order, n);
    uint64_t lowest_left = UINT64_MAX;

    for (size_t i = n_sorted; i < n; i++)
        lowest_left = MIN(lowest_left, entries[order[i]].address);
    while (n_sorted > 0 && entries[order[n_sorted - 1]].address > lowest_left)
        n_sorted--;
    if (n_sorted < n)
        radix_sort(entries, order + n_sorted, n - n_sorted);
}

/* Chooses the function's name among the symbols at one address. */
static uint32_t choose_name(const Table *table, const uint32_t *aliases, size_t n_aliases)
{
    uint32_t best = KP_NO_FUNCTION;

    for (size_t i = 0; i < n_aliases; i++) {
        const Entry *entry = &table->entries[aliases[i]];

        if (entry->ends_text)
            return KP_NO_FUNCTION;
        if (is_code(entry) &&
            (best == KP_NO_FUNCTION || name_rank(table, aliases[i]) > name_rank(table, best)))
            best = aliases[i];
    }
    return best;
}

/* If the function's end is unknown it is cut at the end of its page, since the next page may be
 * another module's. */
static uint32_t guess_size(const Table *table, const Entry *entry, const Entry *next)
{
    uint64_t to_next = next ? next->address - entry->address : UINT64_MAX;
    const KpRange *extent =
        entry->module ? kp_ranges_find(table->extent_index, entry->address) : NULL;

    if (extent && extent->value == entry->module)
        return (uint32_t)MIN(to_next, extent->start + extent->size_bytes - entry->address);
    if (next && next->module == entry->module && to_next <= MAX_GUESSED_BYTES &&
        (!entry->module || is_code(next) || to_next <= MAX_UNSHARED_BYTES))
        return (uint32_t)to_next;
    return (uint32_t)MIN(to_next, PAGE_BYTES - entry->address % PAGE_BYTES);
}

/* An assembly routine has a size, and the labels in it have none. */
static bool is_inside_sized_function(const Table *table, uint32_t index)
{
    if (!table->sizes || table->sizes[index] || table->n_functions == 0)
        return false;

    const KpRange *last = &table->functions[table->n_functions - 1];
    return table->sizes[last->value] &&
           table->entries[index].address - last->start < last->size_bytes;
}

static void add_functions(Table *table, const uint32_t *order, size_t n)
{
    const Entry *entries = table->entries;

    table->functions = g_new(KpRange, n);
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && entries[order[end]].address == entries[order[first]].address)
            end++;

        uint32_t best = choose_name(table, order + first, end - first);
        if (best == KP_NO_FUNCTION || is_inside_sized_function(table, best))
            continue;
        uint32_t size_bytes = size_of(table, best);
        if (!size_bytes)
            size_bytes = guess_size(table, &entries[best], end < n ? &entries[order[end]] : NULL);
        table->functions[table->n_functions++] = (KpRange){entries[best].address, size_bytes, best};
    }
}

void kp_symtab_finish(KpSymtab *symtab)
{
    Table *table = symtab->table;
    g_autofree uint32_t *order = g_new(uint32_t, table->n_entries);
    size_t n = 0;

    g_array_sort(table->extents, kp_compare_u64);
    table->extent_index = kp_ranges_new((KpRange *)table->extents->data, table->extents->len);
    for (uint32_t i = 0; i < table->n_entries; i++)
        if (!is_absolute(&table->entries[i]) && !table->entries[i].is_label)
            order[n++] = i;
    sort_by_address(table->entries, order, n);
    add_functions(table, order, n);
    table->function_index = kp_ranges_new(table->functions, table->n_functions);
}

KpSymtab *kp_symtab_slide(const KpSymtab *symtab, int64_t offset)
{
    KpSymtab *moved = g_new(KpSymtab, 1);

    moved->table = g_atomic_rc_box_acquire(symtab->table);
    moved->offset = symtab->offset + (uint64_t)offset;
    return moved;
}

bool kp_symtab_same(const KpSymtab *a, const KpSymtab *b)
{
    return a && b ? a->table == b->table && a->offset == b->offset : a == b;
}

size_t kp_symtab_count(const KpSymtab *symtab)
{
    return symtab->table->n_entries;
}

KpSymbol kp_symtab_get(const KpSymtab *symtab, size_t index)
{
    const Table *table = symtab->table;
    const Entry *entry = &table->entries[index];

    return (KpSymbol){
        .address = entry->address + (is_absolute(entry) ? 0 : symtab->offset),
        .size_bytes = size_of(table, (uint32_t)index),
        .name = name_of(table, entry),
        .module = table->modules->pdata[entry->module],
        .type = (char)entry->type,
    };
}

/* Callers look for names such as _etext, and two bytes rule out nearly all others. */
static unsigned first_two(const char *name)
{
    return (unsigned)(uint8_t)name[0] << 8 | (uint8_t)name[name[0] != '\0'];
}

bool kp_symtab_find(const KpSymtab *symtab, const char *name, uint64_t *address)
{
    const Table *table = symtab->table;

    for (size_t i = 0; i < table->n_entries; i++) {
        const char *each = name_of(table, &table->entries[i]);

        if (first_two(each) == first_two(name) && strcmp(each, name) == 0) {
            *address = kp_symtab_get(symtab, i).address;
            return true;
        }
    }
    return false;
}

uint32_t kp_symtab_n_functions(const KpSymtab *symtab)
{
    return symtab->table->n_functions;
}

uint32_t kp_symtab_locate(const KpSymtab *symtab, uint64_t address)
{
    const KpRange *range = kp_ranges_find(symtab->table->function_index, address - symtab->offset);

    return range ? (uint32_t)(range - symtab->table->functions) : KP_NO_FUNCTION;
}

KpSymbol kp_symtab_function(const KpSymtab *symtab, uint32_t function)
{
    const KpRange *range = &symtab->table->functions[function];
    KpSymbol symbol = kp_symtab_get(symtab, range->value);

    symbol.size_bytes = range->size_bytes;
    return symbol;
}

bool kp_symtab_lookup(const KpSymtab *symtab, uint64_t address, KpSymbol *symbol)
{
    uint32_t function = kp_symtab_locate(symtab, address);

    if (function == KP_NO_FUNCTION)
        return false;
    *symbol = kp_symtab_function(symtab, function);
    return true;
}

bool kp_symtab_lookup_module(const KpSymtab *symtab, uint64_t address, KpSymbol *module)
{
    const KpRange *extent = kp_ranges_find(symtab->table->extent_index, address - symtab->offset);

    if (!extent)
        return false;
    *module = (KpSymbol){
        .address = extent->start + symtab->offset,
        .size_bytes = extent->size_bytes,
        .module = symtab->table->modules->pdata[extent->value],
    };
    return true;
}

static void clear_table(void *data)
{
    Table *table = data;

    g_free(table->entries);
    g_free(table->sizes);
    g_free(table->strings);
    g_hash_table_unref(table->module_numbers);
    g_ptr_array_unref(table->modules);
    g_array_unref(table->extents);
    kp_ranges_free(table->extent_index);
    g_free(table->functions);
    kp_ranges_free(table->function_index);
}

void kp_symtab_free(KpSymtab *symtab)
{
    if (!symtab)
        return;
    g_atomic_rc_box_release_full(symtab->table, clear_table);
    g_free(symtab);
}

bool kp_is_kernel_name(const char *text, size_t length)
{
    /* The assembler's numbered labels have a byte 1 or 2 in them, which no terminal acts on. */
    bool is_label = length > 2 && text[0] == '.' && text[1] == 'L';

    for (size_t i = 0; i < length; i++)
        if ((text[i] <= ' ' || text[i] > '~') && !(is_label && (text[i] == 1 || text[i] == 2)))
            return false;
    return length > 0 && length <= KP_MAX_SYMBOL_NAME;
}
