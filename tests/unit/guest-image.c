#include "tests/unit/guest-image.h"

#include <bpf/btf.h>
#include <elf.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#define HEAP_GVA UINT64_C(0xffffffffc0000000)
#define HEAP_BYTES 0x10000

typedef struct {
    uint64_t next, previous;
} Link;

typedef struct {
    uint64_t state;
    Link list;
    char name[56];
    uint64_t self, text, text_bytes, kallsyms, exports, n_exports;
    uint64_t symtab, n_symbols, strtab, typetab;
    int32_t export[3];
    Elf64_Sym symbols[3];
    char types[4];
    char strings[256];
} Module;

typedef struct {
    uint64_t start, end;
    char name[128];
    Link list;
} Program;

typedef struct {
    uint64_t address;
    char text[320]; /* The type, then the name. */
} Symbol;

static bool read_ram(KpGuestMemory *memory, KpGuestPhys start, void *buffer, size_t size_bytes)
{
    KpTestRam *ram = (KpTestRam *)memory;
    uint64_t skip = start.gpa > -(uint64_t)size_bytes ? -start.gpa : 0;
    uint64_t from = MIN(start.gpa + skip, ram->range.size_bytes);
    size_t n = MIN(size_bytes - skip, ram->range.size_bytes - from);

    if (size_bytes == 0)
        return true;
    memset(buffer, 0, size_bytes);
    memcpy((uint8_t *)buffer + skip, ram->bytes + from, n);
    ram->n_read_bytes += size_bytes;
    return n == size_bytes;
}

static void tick(KpGuestMemory *memory, G_GNUC_UNUSED uint64_t duration_ns)
{
    KpTestRam *ram = (KpTestRam *)memory;

    if (ram->ticking_gpa)
        kp_test_ram_put(ram, ram->ticking_gpa, kp_memory_u64(memory, ram->ticking_gpa) + 1);
}

KpTestRam *kp_test_ram_new(KpMachine machine, uint64_t size_bytes, int fd)
{
    KpTestRam *ram = g_new0(KpTestRam, 1);
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;

    ram->memory = (KpGuestMemory){read_ram, tick, machine, &ram->range, 1};
    ram->range.size_bytes = size_bytes;
    ram->bytes = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
    g_assert(ram->bytes != MAP_FAILED);
    return ram;
}

void kp_test_ram_free(KpTestRam *ram)
{
    munmap(ram->bytes, ram->range.size_bytes);
    g_free(ram);
}

void kp_test_ram_put(KpTestRam *ram, uint64_t gpa, uint64_t word)
{
    memcpy(ram->bytes + gpa, &word, sizeof(word));
}

static bool is_x86(const KpImageSpec *spec)
{
    return spec->machine == KP_MACHINE_X86_64;
}

uint64_t kp_image_text(const KpImageSpec *spec)
{
    return (is_x86(spec) ? 0xffffffff81000000 : 0xffffffc008000000) + spec->kaslr_offset;
}

static void add_symbol(GArray *symbols, uint64_t address, const char *text)
{
    Symbol symbol = {address};

    g_strlcpy(symbol.text, text, sizeof(symbol.text));
    g_array_append_val(symbols, symbol);
}

static GArray *make_symbols(const KpImageSpec *spec)
{
    GArray *symbols = g_array_new(false, false, sizeof(Symbol));
    uint64_t text = kp_image_text(spec);
    const struct {
        uint64_t at;
        const char *text;
    } data[] = {
        {KP_AT_BANNER, "Dlinux_banner"},
        {KP_AT_BTF, spec->no_btf ? "Rnothing" : "R__start_BTF"},
        {KP_AT_DATA, "D_sdata"},
        {KP_AT_JIFFIES, "Djiffies_64"},
        {KP_AT_MODULES, "dmodules"},
        {KP_AT_PROGRAMS, "dbpf_kallsyms"},
        {KP_AT_STATE, "Dsystem_state"},
        {KP_AT_INFO_POINTER, "Bvmcoreinfo_data"},
        {KP_AT_PANIC_CPU, "Dpanic_cpu"},
        {KP_AT_ROOT, is_x86(spec) ? "Dinit_top_pgt" : "Dswapper_pg_dir"},
        {KP_AT_END, "B_end"},
    };

    if (is_x86(spec) && spec->version < 615)
        add_symbol(symbols, 0x1000, "Acpu_number");
    add_symbol(symbols, text, "T_stext");
    for (unsigned i = 0; i < KP_IMAGE_N_FUNCTIONS; i++) {
        /* One name is long enough for a length of two bytes. */
        g_autofree char *name =
            g_strdup_printf("tfunction_%.*u", i == 300 && spec->version > 600 ? 300 : 1, i);

        add_symbol(symbols, text + 64 * (uint64_t)i, name);
    }
    add_symbol(symbols, text + KP_AT_TEXT_END, "T_etext");
    for (size_t i = 0; i < G_N_ELEMENTS(data) && !spec->no_data_symbols; i++)
        add_symbol(symbols, text + data[i].at, data[i].text);
    return symbols;
}

typedef struct {
    const KpImageSpec *spec;
    uint8_t *start;
    size_t length;
} Writer;

static void put(Writer *writer, uint64_t value, size_t width)
{
    memcpy(writer->start + writer->length, &value, width);
    writer->length += width;
}

static void start_table(Writer *writer)
{
    const KpImageSpec *spec = writer->spec;
    size_t alignment = spec->version >= 700 ? 4 : spec->version < 420 && !is_x86(spec) ? 256 : 8;

    writer->length = (writer->length + alignment - 1) / alignment * alignment;
}

static void put_addresses(Writer *writer, const GArray *symbols)
{
    const KpImageSpec *spec = writer->spec;
    uint64_t base = kp_image_text(spec);

    start_table(writer);
    for (guint i = 0; i < symbols->len; i++) {
        uint64_t address = g_array_index(symbols, Symbol, i).address;

        if (spec->version >= 700)
            put(writer, address - (base + KP_AT_TABLES + writer->length), 4);
        else if (is_x86(spec) && spec->version < 615)
            put(writer, address < base ? address : base - 1 - address, 4);
        else
            put(writer, address - base, 4);
    }
    start_table(writer);
    if (spec->version < 700)
        put(writer, base, 8);
}

/* Token 1 is "func". Each printable character stands for itself. */
static void put_names(Writer *writer, const GArray *symbols)
{
    size_t width = writer->spec->version < 420 ? 8 : 4;
    uint64_t markers[8] = {0};

    start_table(writer);
    put(writer, symbols->len, width);
    start_table(writer);
    for (size_t i = 0, first = writer->length; i < symbols->len; i++) {
        g_auto(GStrv) parts = g_strsplit(g_array_index(symbols, Symbol, i).text, "func", -1);
        g_autofree char *tokens = g_strjoinv("\1", parts);
        size_t length = strlen(tokens);

        if (i % 256 == 0)
            markers[i / 256] = writer->length - first;
        put(writer, length < 128 ? length : (length & 0x7f) | 0x80 | length >> 7 << 8,
            length < 128 ? 1 : 2);
        for (size_t k = 0; k < length; k++)
            put(writer, (uint8_t)tokens[k], 1);
    }
    start_table(writer);
    for (size_t i = 0; i * 256 < symbols->len; i++)
        put(writer, markers[i], width);
}

static void put_tokens(Writer *writer)
{
    uint16_t index[256];

    start_table(writer);
    for (size_t i = 0, first = writer->length; i < 256; i++) {
        index[i] = (uint16_t)(writer->length - first);
        if (i == 1)
            put(writer, 0x636e7566, 5);
        else
            put(writer, g_ascii_isgraph(i) ? i : '?', 2);
    }
    start_table(writer);
    for (size_t i = 0; i < 256; i++)
        put(writer, index[i], 2);
}

static void put_sequence(Writer *writer, size_t n_symbols)
{
    start_table(writer);
    for (uint32_t i = 0; i < n_symbols; i++)
        put(writer, GUINT32_SWAP_LE_BE(i * 7 % n_symbols) >> 8, 3);
}

static void write_tables(uint8_t *image, const KpImageSpec *spec)
{
    g_autoptr(GArray) symbols = make_symbols(spec);
    Writer writer = {spec, image + KP_AT_TABLES};

    if (spec->version < 604)
        put_addresses(&writer, symbols);
    put_names(&writer, symbols);
    if (spec->version == 602)
        put_sequence(&writer, symbols->len);
    put_tokens(&writer);
    if (spec->version >= 604) {
        put_addresses(&writer, symbols);
        put_sequence(&writer, symbols->len);
    }
}

static void add_field(struct btf *btf, const char *name, int type, size_t offset_bytes)
{
    btf__add_field(btf, name, type, (uint32_t)offset_bytes * 8, 0);
}

static void write_btf(uint8_t *image, const KpImageSpec *spec)
{
    struct btf *btf = btf__new_empty();
    int word = btf__add_typedef(btf, "u64", btf__add_int(btf, "long", 8, 0));
    int half = btf__add_int(btf, "int", 4, 0);
    bool has_regions = spec->version >= 604;
    uint32_t size_bytes = 0;

    btf__add_struct(btf, "task_struct", 8);
    add_field(btf, "comm", word, 0);
    int kobject = btf__add_struct(btf, "module_kobject", 8);
    add_field(btf, "mod", word, 0);
    int region = btf__add_struct(btf, "region", 16);
    add_field(btf, "base", btf__type_cnt(btf), 0);
    add_field(btf, has_regions ? "size" : "text_size", word, 8);
    btf__add_ptr(btf, 0);
    int regions = btf__add_array(btf, half, region, 7);
    int nameless = btf__add_union(btf, NULL, 8);
    add_field(btf, "kallsyms", word, 0);
    btf__add_struct(btf, "module", sizeof(Module));
    add_field(btf, "state", half, offsetof(Module, state));
    add_field(btf, "list", word, offsetof(Module, list));
    add_field(btf, "name", word, offsetof(Module, name));
    add_field(btf, "mkobj", kobject, offsetof(Module, self));
    add_field(btf, has_regions ? "mem" : "core_layout", has_regions ? regions : region,
              offsetof(Module, text));
    add_field(btf, NULL, nameless, offsetof(Module, kallsyms));
    add_field(btf, "syms", word, offsetof(Module, exports));
    add_field(btf, "num_syms", half, offsetof(Module, n_exports));
    btf__add_struct(btf, "mod_kallsyms", 32);
    add_field(btf, "symtab", word, 0);
    add_field(btf, "num_symtab", half, 8);
    add_field(btf, "strtab", word, 16);
    if (spec->version >= 502)
        add_field(btf, "typetab", word, 24);
    btf__add_struct(btf, "kernel_symbol", 12);
    add_field(btf, "value_offset", half, 0);
    btf__add_struct(btf, "bpf_ksym", sizeof(Program));
    add_field(btf, "start", word, offsetof(Program, start));
    add_field(btf, "end", word, offsetof(Program, end));
    add_field(btf, "name", word, offsetof(Program, name));
    add_field(btf, "lnode", word, offsetof(Program, list));

    const void *bytes = btf__raw_data(btf, &size_bytes);
    memcpy(image + KP_AT_BTF, bytes, size_bytes);
    btf__free(btf);
}

static void map_pages(KpTestRam *ram, const KpImageSpec *spec, uint64_t gva, uint64_t gpa,
                      uint64_t size_bytes, uint64_t *free_table)
{
    unsigned page_shift = spec->page_shift ? spec->page_shift : 12;
    unsigned va_bits = spec->va_bits ? spec->va_bits : 48;
    unsigned index_bits = page_shift - 3;
    /* x86-64 maps its image with pages of 2 MiB. */
    unsigned leaf_shift = is_x86(spec) && size_bytes > HEAP_BYTES ? 21 : page_shift;

    for (uint64_t done = 0; done < size_bytes; done += UINT64_C(1) << leaf_shift) {
        uint64_t address = (gva + done) & ((UINT64_C(1) << va_bits) - 1);
        uint64_t table = spec->gpa + KP_AT_ROOT;

        for (unsigned shift = page_shift + (va_bits - 1 - page_shift) / index_bits * index_bits;;
             shift -= index_bits) {
            uint64_t entry = table + 8 * ((address >> shift) % (1U << index_bits));

            if (shift == leaf_shift) {
                kp_test_ram_put(ram, entry, (gpa + done) | (shift == 21 ? 0x83 : 3));
                break;
            }
            if (!kp_memory_u64(&ram->memory, entry))
                kp_test_ram_put(ram, entry, (*free_table += UINT64_C(1) << page_shift) | 3);
            table = kp_memory_u64(&ram->memory, entry) & ~UINT64_C(3);
        }
    }
}

static uint64_t heap_gva(uint64_t at)
{
    return HEAP_GVA + at - KP_AT_INFO;
}

static void write_data(KpTestRam *ram, const KpImageSpec *spec)
{
    uint8_t *image = ram->bytes + spec->gpa;
    uint64_t text = kp_image_text(spec);
    uint64_t program = heap_gva(KP_AT_PROGRAM + offsetof(Program, list));

    kp_test_ram_put(ram, spec->gpa + KP_AT_DATA, 0x57ac6e9d);
    kp_test_ram_put(ram, spec->gpa + KP_AT_JIFFIES, 0xffff0000);
    kp_test_ram_put(ram, spec->gpa + KP_AT_STATE, 3);
    kp_test_ram_put(ram, spec->gpa + KP_AT_PANIC_CPU, UINT32_MAX);
    *(Link *)(image + KP_AT_EMPTY_LIST) = (Link){text + KP_AT_EMPTY_LIST, text + KP_AT_EMPTY_LIST};
    *(Link *)(image + KP_AT_MODULES) = (Link){text + KP_AT_MODULES, text + KP_AT_MODULES};
    *(Link *)(image + KP_AT_PROGRAMS) = (Link){program, program};
    *(Program *)(image + KP_AT_PROGRAM) = (Program){KP_IMAGE_BPF_TEXT,
                                                    KP_IMAGE_BPF_TEXT + 100,
                                                    "bpf_prog_0123456789abcdef_filter",
                                                    {text + KP_AT_PROGRAMS, text + KP_AT_PROGRAMS}};
    if (spec->no_vmcoreinfo)
        return;
    kp_test_ram_put(ram, spec->gpa + KP_AT_INFO_POINTER, heap_gva(KP_AT_INFO));
    sprintf((char *)image + KP_AT_INFO,
            "OSRELEASE=%d.test\nSYMBOL(_stext)=%" PRIx64 "\nKERNELOFFSET=%" PRIx64
            "\nNUMBER(%s)=%" PRId64 "\n",
            spec->version, text, spec->kaslr_offset, is_x86(spec) ? "phys_base" : "kimage_voffset",
            is_x86(spec) ? spec->gpa - (text - 0xffffffff80000000) : text - spec->gpa);
}

void kp_image_write(KpTestRam *ram, const KpImageSpec *spec)
{
    static const char note[] = "\4\0\0\0\x14\0\0\0\3\0\0\0GNU\0the kernel's own id.";
    uint8_t *image = ram->bytes + spec->gpa;
    uint64_t free_table = spec->gpa + KP_AT_ROOT;

    memset(image + KP_AT_TABLES, 0, 0x8000);
    memset(image + KP_AT_ROOT, 0, (size_t)12 << MAX(spec->page_shift, 12));
    for (size_t at = 0; at < KP_AT_TEXT_END && !is_x86(spec); at += KP_PAGE_BYTES)
        kp_test_ram_put(ram, spec->gpa + at + 64, 0xd5384101);
    sprintf((char *)image + KP_AT_BANNER, "Linux version %d.test (a@b) #1", spec->version);
    /* A vDSO comes first, with a build id of its own. */
    memcpy(image + KP_AT_BANNER + 0x1000, ELFMAG, sizeof(ELFMAG));
    memcpy(image + KP_AT_BANNER + 0x1200, note, 20);
    memcpy(image + KP_AT_BANNER + 0x4000, note, sizeof(note));
    write_tables(image, spec);
    if (!spec->no_btf)
        write_btf(image, spec);
    write_data(ram, spec);
    map_pages(ram, spec, kp_image_text(spec), spec->gpa, KP_AT_END, &free_table);
    map_pages(ram, spec, HEAP_GVA, spec->gpa + KP_AT_INFO, spec->heap_bytes ?: HEAP_BYTES,
              &free_table);
}

void kp_image_load_module(KpTestRam *ram, const KpImageSpec *spec, const char *name, unsigned place)
{
    uint8_t *image = ram->bytes + spec->gpa;
    Module *module = (Module *)(image + KP_AT_MODULE + place * KP_PAGE_BYTES);
    Link *head = (Link *)(image + KP_AT_MODULES);
    uint64_t head_gva = kp_image_text(spec) + KP_AT_MODULES;
    uint64_t gva = heap_gva(KP_AT_MODULE + place * KP_PAGE_BYTES);
    uint64_t text = KP_IMAGE_MODULE_TEXT + place * KP_PAGE_BYTES;
    uint64_t export = gva + offsetof(Module, export);
    uint64_t strings = gva + offsetof(Module, strings);

    *module = (Module){
        .list = {head->next, head_gva},
        .self = gva,
        .text = text,
        .text_bytes = KP_PAGE_BYTES,
        .kallsyms = gva + offsetof(Module, symtab),
        .exports = export,
        .n_exports = 1,
        .symtab = gva + offsetof(Module, symbols),
        .n_symbols = 3,
        .strtab = strings,
        .typetab = gva + offsetof(Module, types),
        .export = {(int32_t)(text - export), (int32_t)(strings + 1 - (export + 4))},
        .symbols = {{0},
                    {.st_name = 1, .st_info = 't', .st_value = text},
                    {.st_name = 128, .st_info = 'T', .st_value = text + 64}},
        .types = "UtT",
    };
    g_strlcpy(module->name, name, sizeof(module->name));
    sprintf(module->strings + 1, "%s_open", name);
    sprintf(module->strings + 128, "%s_close", name);

    Link *next =
        head->next == head_gva ? head : (Link *)(image + KP_AT_INFO + (head->next - HEAP_GVA));
    next->previous = head->next = gva + offsetof(Module, list);
}

void kp_image_fill_module(KpTestRam *ram, const KpImageSpec *spec, unsigned place, uint64_t at,
                          uint32_t n_symbols)
{
    uint8_t *image = ram->bytes + spec->gpa;
    Module *module = (Module *)(image + KP_AT_MODULE + place * KP_PAGE_BYTES);
    uint64_t types_at = at + n_symbols * sizeof(Elf64_Sym);

    for (uint32_t i = 0; i < n_symbols; i++)
        ((Elf64_Sym *)(image + at))[i] = module->symbols[2];
    memset(image + types_at, 't', n_symbols);
    module->symtab = heap_gva(at);
    module->typetab = heap_gva(types_at);
    module->n_symbols = n_symbols;
}

void kp_image_load_programs(KpTestRam *ram, const KpImageSpec *spec, unsigned count)
{
    uint8_t *image = ram->bytes + spec->gpa;
    Link *head = (Link *)(image + KP_AT_PROGRAMS);
    Program *last = (Program *)(image + KP_AT_PROGRAM);

    for (uint64_t i = 0; i < count; i++) {
        uint64_t at = KP_AT_MODULE + i * sizeof(Program);
        Program *next = memcpy(image + at, last, sizeof(*last));

        next->start += 128;
        next->end += 128;
        next->list.previous = head->previous;
        head->previous = last->list.next = heap_gva(at + offsetof(Program, list));
        last = next;
    }
}
