#include <linux/btf.h>

#include "base/text.h"
#include "base/units.h"
#include "src/sandbox/kernel-answer.h"
#include "symbols/guest/linux/btf.h"
#include "symbols/guest/linux/kallsyms-tables.h"
#include "tests/unit/guest-image.h"
#include "tests/unit/limit.h"

#define RAM_BYTES (64 * KP_MIB)
#define FIRST (16 * KP_MIB)
#define SECOND (32 * KP_MIB)

static const KpImageSpec usual = {604, .gpa = FIRST, .kaslr_offset = 0x1a00000};
static const KpImageSpec later = {700, .gpa = SECOND, .kaslr_offset = 0x200000};

static KpTestRam *ram_with(const KpImageSpec *spec)
{
    KpTestRam *ram = kp_test_ram_new(spec->machine, RAM_BYTES, -1);

    kp_image_write(ram, spec);
    return ram;
}

/* Passes the result through the worker's message, so that it is what the parent would get. */
static KpKernelAnswer *search(KpTestRam *ram, const GPtrArray *known, GError **error)
{
    g_autoptr(GBytes) message = kp_kernel_answer_make(&ram->memory, NULL);

    return kp_kernel_answer_read(message, known, error);
}

static void assert_named(const KpSymtab *symtab, uint64_t address, char type, const char *name,
                         const char *module)
{
    KpSymbol symbol = {0};

    cr_assert(kp_symtab_lookup(symtab, address, &symbol), "no %s", name);
    cr_assert_str_eq(symbol.name, name);
    cr_assert_eq(symbol.type, type, "%s is %c", name, symbol.type);
    cr_assert_eq(g_strcmp0(symbol.module, module), 0);
}

static void assert_finds(KpTestRam *ram, const KpImageSpec *spec)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(KpKernelAnswer) answer = search(ram, NULL, &error);

    cr_assert_not_null(answer, "%d: %s", spec->version, error ? error->message : "");
    assert_named(answer->symbols, kp_image_text(spec) + 64 * 699 + 1, 't', "function_699", NULL);
}

static void assert_refused(KpTestRam *ram, KpErrorCode code, const char *cause)
{
    g_autoptr(GError) error = NULL;

    cr_assert_null(search(ram, NULL, &error));
    kp_assert_error(error, code, cause);
}

static void assert_reads_whole(const KpImageSpec *spec)
{
    g_autoptr(KpTestRam) ram = ram_with(spec);
    g_autoptr(GError) error = NULL;
    g_autofree char *release = g_strdup_printf("%d.test", spec->version);
    bool offset_is_known = spec->machine == KP_MACHINE_X86_64 || !spec->no_vmcoreinfo;

    kp_image_load_module(ram, spec, "disk", 0);
    kp_image_load_module(ram, spec, "net", 1);
    g_autoptr(KpKernelAnswer) answer = search(ram, NULL, &error);
    cr_assert_not_null(answer, "%d on %d: %s", spec->version, spec->machine,
                       error ? error->message : "");
    cr_assert_str_eq(answer->release, release);
    cr_assert_arr_eq(g_bytes_get_data(answer->build_id, NULL), "the kernel's own id.", 20);
    cr_assert_eq(answer->kaslr_offset, offset_is_known ? spec->kaslr_offset : KP_UNKNOWN);
    assert_named(answer->symbols, kp_image_text(spec) + 64 * 699, 't', "function_699", NULL);
    assert_named(answer->code.symbols, KP_IMAGE_MODULE_TEXT, 'T', "disk_open", "disk");
    assert_named(answer->code.symbols, KP_IMAGE_MODULE_TEXT + 8191, 't', "net_close", "net");
    assert_named(answer->code.symbols, KP_IMAGE_BPF_TEXT + 99, 't',
                 "bpf_prog_0123456789abcdef_filter", "bpf");
    cr_assert_eq(kp_symtab_count(answer->code.symbols), 5);
}

Test(kernel_search, reads_every_layout_with_and_without_help)
{
    static const int versions[] = {418, 510, 602, 604, 615, 700};

    for (size_t i = 0; i < 8 * G_N_ELEMENTS(versions); i++)
        assert_reads_whole(&(KpImageSpec){versions[i / 8], i & 1, .no_data_symbols = i & 2,
                                          .no_vmcoreinfo = i & 4, .gpa = FIRST,
                                          .kaslr_offset = 0x2600000});
}

Test(kernel_search, walks_every_shape_of_page_table)
{
    static const unsigned arm64[][2] = {{12, 39}, {12, 52}, {14, 47}, {14, 48},
                                        {14, 52}, {16, 42}, {16, 48}, {16, 52}};

    assert_reads_whole(&(KpImageSpec){604, .va_bits = 57, .gpa = FIRST});
    assert_reads_whole(&(KpImageSpec){700, .va_bits = 57, .no_data_symbols = true, .gpa = FIRST});
    for (size_t i = 0; i < G_N_ELEMENTS(arm64); i++)
        assert_reads_whole(
            &(KpImageSpec){604, KP_MACHINE_ARM64, arm64[i][0], arm64[i][1], .gpa = FIRST});
}

Test(kernel_search, finds_an_arm64_image_that_efi_put_off_a_boundary)
{
    assert_reads_whole(
        &(KpImageSpec){604, KP_MACHINE_ARM64, .no_vmcoreinfo = true, .gpa = FIRST - 0x10000});
}

Test(kernel_search, follows_vmcoreinfo_to_an_image_that_the_probes_miss)
{
    g_autoptr(KpTestRam) ram = ram_with(&usual);

    kp_test_ram_put(ram, FIRST + KP_AT_DATA, 0);
    assert_finds(ram, &usual);
}

Test(kernel_search, reads_a_page_for_each_two_megabytes_of_a_large_guest)
{
    KpImageSpec spec = {604, .gpa = 4000 * KP_MIB};
    g_autoptr(KpTestRam) ram = kp_test_ram_new(spec.machine, 4096 * KP_MIB, -1);

    kp_image_write(ram, &spec);
    assert_finds(ram, &spec);
    cr_assert_lt(ram->n_read_bytes, 16 * KP_MIB);
}

Test(kernel_search, has_only_the_kernels_own_names_without_btf)
{
    KpImageSpec spec = {418, .no_btf = true, .gpa = FIRST};
    g_autoptr(KpTestRam) ram = ram_with(&spec);

    kp_image_load_module(ram, &spec, "disk", 0);
    g_autoptr(KpKernelAnswer) answer = search(ram, NULL, NULL);
    cr_assert(answer && !answer->has_btf);
    cr_assert_eq(kp_symtab_count(answer->code.symbols), 0);
}

Test(kernel_search, says_why_memory_without_linux_has_no_names)
{
    g_autoptr(KpTestRam) ram = kp_test_ram_new(KP_MACHINE_X86_64, RAM_BYTES, -1);

    assert_refused(ram, KP_ERROR_NOT_FOUND, "Windows, BSD and firmware");
}

Test(kernel_search, takes_the_kernel_whose_clock_moves_after_a_reset)
{
    for (int i = 0; i < 4; i++) {
        KpImageSpec specs[] = {usual, later};

        specs[0].no_data_symbols = specs[1].no_data_symbols = i & 2;
        g_autoptr(KpTestRam) ram = ram_with(&specs[0]);
        kp_image_write(ram, &specs[1]);
        assert_refused(ram, KP_ERROR_NOT_FOUND, "2 kernels");
        ram->ticking_gpa = specs[i & 1].gpa + KP_AT_JIFFIES;
        assert_finds(ram, &specs[i & 1]);
    }
}

Test(kernel_search, passes_over_a_kernel_that_shut_down)
{
    g_autoptr(KpTestRam) ram = ram_with(&usual);

    kp_test_ram_put(ram, FIRST + KP_AT_STATE, 6);
    assert_refused(ram, KP_ERROR_NOT_FOUND, "shut down");
    kp_image_write(ram, &later);
    assert_finds(ram, &later);
}

Test(kernel_search, finds_the_kernel_behind_those_of_many_reboots)
{
    for (int by_reset = 0; by_reset < 2; by_reset++) {
        g_autoptr(KpTestRam) ram = kp_test_ram_new(usual.machine, 2 * RAM_BYTES, -1);
        KpImageSpec spec = usual;

        for (int i = 0; i < 12; i++) {
            kp_image_write(ram, &spec);
            if (!by_reset)
                kp_test_ram_put(ram, spec.gpa + KP_AT_STATE, 6);
            spec.gpa += KP_IMAGE_BYTES;
            spec.kaslr_offset += 2 * KP_MIB;
        }
        kp_image_write(ram, &spec);
        ram->ticking_gpa = by_reset ? spec.gpa + KP_AT_JIFFIES : 0;
        assert_finds(ram, &spec);
    }
}

Test(kernel_search, takes_the_kdump_kernel_and_not_the_one_that_crashed)
{
    g_autoptr(KpTestRam) ram = ram_with(&usual);

    g_strlcat((char *)ram->bytes + FIRST + KP_AT_INFO, "CRASHTIME=1700000000\n", KP_PAGE_BYTES);
    kp_image_write(ram, &later);
    assert_finds(ram, &later);
}

Test(kernel_search, passes_over_a_nested_guest_or_a_cached_copy_even_if_it_runs)
{
    g_autoptr(KpTestRam) inner = ram_with(&(KpImageSpec){700, .gpa = 2 * KP_MIB});
    g_autoptr(KpTestRam) ram = kp_test_ram_new(KP_MACHINE_X86_64, RAM_BYTES, -1);

    memcpy(ram->bytes + SECOND, inner->bytes + 2 * KP_MIB, KP_IMAGE_BYTES);
    ram->ticking_gpa = SECOND + KP_AT_JIFFIES;
    assert_refused(ram, KP_ERROR_NOT_FOUND, "no 64-bit Linux kernel");
    kp_image_write(ram, &usual);
    assert_finds(ram, &usual);
}

Test(kernel_search, gives_no_names_if_a_known_address_disagrees)
{
    static const uint64_t spoiled[] = {KP_AT_BANNER, KP_AT_INFO + 36, KP_AT_ROOT + 511 * 8};

    for (size_t i = 0; i < G_N_ELEMENTS(spoiled); i++) {
        g_autoptr(KpTestRam) ram = ram_with(&usual);

        ram->bytes[FIRST + spoiled[i]] = '0';
        assert_refused(ram, KP_ERROR_NOT_FOUND, "no 64-bit Linux kernel");
    }
}

Test(kernel_search, gives_no_names_from_truncated_or_oversized_tables)
{
    static const uint32_t counts[] = {0, 1, 700, 768, 1U << 20, UINT32_MAX};

    for (uint64_t cut = 0; cut < 11500; cut += 997) {
        g_autoptr(KpTestRam) ram = ram_with(&usual);

        memset(ram->bytes + FIRST + KP_AT_TABLES + cut, 0, 0x8000);
        assert_refused(ram, KP_ERROR_NOT_FOUND, "no 64-bit Linux kernel");
    }
    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
        g_autoptr(KpTestRam) ram = ram_with(&usual);

        kp_test_ram_put(ram, FIRST + KP_AT_TABLES, counts[i]);
        assert_refused(ram, KP_ERROR_NOT_FOUND, "no 64-bit Linux kernel");
    }
}

Test(kernel_search, gives_no_names_that_hold_control_characters)
{
    g_autoptr(KpTestRam) ram = ram_with(&usual);

    *(char *)memmem(ram->bytes + FIRST + KP_AT_TABLES, 0x8000, "func", 5) = '\033';
    assert_refused(ram, KP_ERROR_NOT_FOUND, "no 64-bit Linux kernel");
}

Test(kernel_search, stops_in_memory_that_is_full_of_decoys)
{
    g_autoptr(KpTestRam) ram = ram_with(&usual);

    for (uint64_t at = FIRST; at < FIRST + KP_AT_BANNER; at += 32)
        memcpy(ram->bytes + at, "0\0001\0002\0003\0004\0005\0006\0007\0008\0009", 20);
    assert_refused(ram, KP_ERROR_NOT_FOUND, "too much");
}

Test(kernel_search, gives_no_module_names_from_a_looping_list_or_an_oversized_table)
{
    enum {
        NEXT = 8,
        N_SYMBOLS = 136
    };
    static const uint64_t patches[][2] = {{NEXT, 0xffffffffc0002008}, {N_SYMBOLS, UINT32_MAX}};

    for (size_t i = 0; i < G_N_ELEMENTS(patches); i++) {
        g_autoptr(KpTestRam) ram = ram_with(&usual);

        kp_image_load_module(ram, &usual, "disk", 0);
        kp_test_ram_put(ram, FIRST + KP_AT_MODULE + patches[i][0], patches[i][1]);
        g_autoptr(KpKernelAnswer) answer = search(ram, NULL, NULL);
        cr_assert_not_null(answer);
        cr_assert_not(kp_symtab_find(answer->code.symbols, "disk_open", &(uint64_t){0}));
    }
}

Test(kernel_search, shares_one_table_only_between_equal_kernels)
{
    KpImageSpec moved = {604, .gpa = SECOND, .kaslr_offset = 0x400000};
    g_autoptr(KpTestRam) first_ram = ram_with(&usual);
    g_autoptr(KpTestRam) ram = ram_with(&moved);
    g_autoptr(KpKernelAnswer) first = search(first_ram, NULL, NULL);
    g_autoptr(GPtrArray) known = g_ptr_array_new();

    g_ptr_array_add(known, first);
    g_autoptr(KpKernelAnswer) same = search(ram, known, NULL);
    cr_assert_eq(kp_symtab_get(same->symbols, 9).name, kp_symtab_get(first->symbols, 9).name);
    assert_named(same->symbols, kp_image_text(&moved) + 64, 't', "function_1", NULL);

    /* The same release and build id, with other names. */
    *(char *)memmem(ram->bytes + SECOND + KP_AT_TABLES, 0x8000, "func", 5) = 'j';
    g_autoptr(KpKernelAnswer) impostor = search(ram, known, NULL);
    assert_named(impostor->symbols, kp_image_text(&moved) + 64, 't', "junction_1", NULL);
}

Test(kernel_search, refuses_an_answer_that_is_cut_short)
{
    g_autoptr(KpTestRam) ram = ram_with(&usual);
    g_autoptr(GBytes) whole = kp_kernel_answer_make(&ram->memory, NULL);

    for (size_t cut = 1; cut <= g_bytes_get_size(whole); cut += 101) {
        g_autoptr(GBytes) part =
            g_bytes_new(g_bytes_get_data(whole, NULL), g_bytes_get_size(whole) - cut);
        g_autoptr(GError) error = NULL;

        cr_assert_null(kp_kernel_answer_read(part, NULL, &error));
        kp_assert_error(error, KP_ERROR_MALFORMED, "makes no sense");
    }
}

static const KpImageSpec roomy = {604, .gpa = FIRST, .heap_bytes = 32 * KP_MIB};

/* Whatever else is past a limit, the kernel keeps its own names. */
static size_t count_loaded_symbols(KpTestRam *ram)
{
    g_autoptr(KpKernelAnswer) answer = search(ram, NULL, NULL);

    cr_assert_not_null(answer);
    assert_named(answer->symbols, kp_image_text(&roomy) + 64, 't', "function_1", NULL);
    return kp_symtab_count(answer->code.symbols);
}

Limit(kernel_search, modules_and_bpf_programs)
{
    for (unsigned past = 0; past < 2; past++) {
        g_autoptr(KpTestRam) modules = ram_with(&roomy);
        g_autoptr(KpTestRam) programs = ram_with(&roomy);

        for (unsigned i = 0; i < 4096 + past; i++)
            kp_image_load_module(modules, &roomy, kp_format("m%u", i), i);
        kp_image_load_programs(programs, &roomy, 65535 + past);
        cr_assert_eq(count_loaded_symbols(modules), past ? 1 : 1 + 2 * 4096);
        cr_assert_eq(count_loaded_symbols(programs), past ? 0 : 65536);
    }
}

Limit(kernel_search, symbols_in_modules)
{
    for (unsigned past = 0; past < 2; past++) {
        g_autoptr(KpTestRam) ram = ram_with(&roomy);

        kp_image_load_module(ram, &roomy, "m", 0);
        kp_image_fill_module(ram, &roomy, 0, KP_AT_MODULE + KP_PAGE_BYTES, 1048576 + past);
        cr_assert_eq(count_loaded_symbols(ram), past ? 1 : 1 + 1048576);
    }
}

static uint8_t *put_padded(uint8_t *at, const void *bytes, size_t size_bytes)
{
    return (uint8_t *)memcpy(at, bytes, size_bytes) + (size_bytes + 7) / 8 * 8;
}

/* The tables of Linux 6.4, where each token is one character. Returns where its digits are. */
static KpGuestPhys write_kallsyms(KpTestRam *ram, uint32_t n_symbols)
{
    g_autoptr(GString) names = g_string_new(NULL);
    g_autofree uint32_t *markers = g_new(uint32_t, n_symbols / 256 + 1);
    g_autofree uint32_t *offsets = g_new(uint32_t, n_symbols);
    uint16_t tokens[256], index[256];

    for (uint32_t i = 0; i < n_symbols; i++) {
        if (i % 256 == 0)
            markers[i / 256] = names->len;
        g_string_append(names, !i ? "\7T_stext" : i + 1 == n_symbols ? "\7T_etext" : "\2tf");
        offsets[i] = 16 * i;
    }
    for (uint16_t i = 0; i < 256; i++) {
        tokens[i] = g_ascii_isgraph(i) ? i : '?';
        index[i] = 2 * i;
    }
    uint8_t *at = put_padded(ram->bytes + FIRST, &n_symbols, sizeof(n_symbols));
    at = put_padded(at, names->str, names->len);
    uint8_t *first_token = put_padded(at, markers, (n_symbols + 255) / 256 * sizeof(*markers));
    at = put_padded(first_token, tokens, sizeof(tokens));
    at = put_padded(at, index, sizeof(index));
    at = put_padded(at, offsets, n_symbols * sizeof(*offsets));
    put_padded(at, &(uint64_t){kp_image_text(&usual)}, sizeof(uint64_t));
    return (KpGuestPhys){first_token + index['0'] - ram->bytes};
}

Limit(kernel_search, symbols_in_the_kernel)
{
    for (unsigned past = 0; past < 2; past++) {
        g_autoptr(KpTestRam) ram = kp_test_ram_new(KP_MACHINE_X86_64, RAM_BYTES, -1);
        g_autoptr(KpSymtab) symbols =
            kp_kallsyms_decode(&ram->memory, write_kallsyms(ram, 1048576 + past), &(bool){0});

        cr_assert(past ? !symbols : symbols && kp_symtab_count(symbols) == 1048576);
    }
}

Limit(kernel_search, btf)
{
    for (unsigned past = 0; past < 2; past++) {
        struct btf_header header = {BTF_MAGIC, BTF_VERSION, .hdr_len = sizeof(header),
                                    .str_len = 32 * KP_MIB - sizeof(header) + past};

        cr_assert_eq(kp_btf_size((uint8_t *)&header), past ? 0 : 32 * KP_MIB);
    }
}

Limit(kernel_search, places_that_look_like_a_kernel)
{
    g_autoptr(KpTestRam) ram = kp_test_ram_new(usual.machine, FIRST + 65 * KP_IMAGE_BYTES, -1);
    KpImageSpec spec = usual;

    for (int n_kernels = 1; n_kernels <= 65; n_kernels++) {
        kp_image_write(ram, &spec);
        ram->ticking_gpa = spec.gpa + KP_AT_JIFFIES;
        if (n_kernels == 64)
            assert_finds(ram, &spec);
        spec.gpa += KP_IMAGE_BYTES;
        spec.kaslr_offset += 2 * KP_MIB;
    }
    assert_refused(ram, KP_ERROR_NOT_FOUND, "too much");
}
