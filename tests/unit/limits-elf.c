/* The limits on ELF files: the user's, the host's, and those of a guest's programs. */
#include <fcntl.h>
#include <lzma.h>

#include "base/units.h"
#include "kvm/qemu/program.h"
#include "symbols/elf/elf.h"
#include "symbols/elf/source-lines.h"
#include "symbols/elf/unpack.h"
#include "symbols/guest/linux/programs/elf-symbols.h"
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"

TestSuite(elf_limits, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

#define FUNCTION 0x1000

/* The start of a file with one function. Its symbols come last, so that zeros can follow them. */
typedef struct {
    Elf64_Ehdr header;
    Elf64_Phdr segments[65];
    Elf64_Shdr sections[257];
    char names[8192];
    Elf64_Sym symbols[2];
} File;

/* The function is the second of the symbols, whose table is that section. */
static File *file_with(uint32_t type, size_t section, uint64_t n_symbols)
{
    File *file = g_new0(File, 1);

    file->header =
        (Elf64_Ehdr){{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                     ET_DYN,
                     EM_X86_64,
                     EV_CURRENT,
                     .e_phoff = offsetof(File, segments),
                     .e_shoff = offsetof(File, sections),
                     .e_phentsize = sizeof(Elf64_Phdr),
                     .e_phnum = 1,
                     .e_shentsize = sizeof(Elf64_Shdr),
                     .e_shnum = section + 1};
    file->segments[0] = (Elf64_Phdr){PT_LOAD, PF_X, .p_filesz = sizeof(*file)};
    file->sections[1] =
        (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR};
    file->sections[2] = (Elf64_Shdr){
        .sh_type = SHT_STRTAB, .sh_offset = offsetof(File, names), .sh_size = sizeof(file->names)};
    file->sections[section] = (Elf64_Shdr){.sh_type = type,
                                           .sh_offset = offsetof(File, symbols),
                                           .sh_size = n_symbols * sizeof(Elf64_Sym),
                                           .sh_link = 2};
    file->names[1] = 'f';
    file->symbols[1] = (Elf64_Sym){1, STT_FUNC, .st_shndx = 1, .st_value = FUNCTION, .st_size = 16};
    return file;
}

static const char *saved(const File *file, const char *path)
{
    cr_assert(g_file_set_contents_full(path, (const char *)file, sizeof(*file), 0, 0600, NULL));
    cr_assert_eq(truncate(path, 300 * KP_MIB), 0);
    return path;
}

static bool host_names(const File *file)
{
    g_autoptr(KpElf) elf = kp_elf_from_fd(open(saved(file, "vmm"), O_RDONLY | O_CLOEXEC));
    g_autoptr(KpSymtab) symbols = kp_elf_program_symbols(elf, NULL);

    return kp_symtab_lookup(symbols, FUNCTION, &(KpSymbol){0});
}

Limit(elf_limits, a_section_of_symbols)
{
    for (size_t past = 0; past < 2; past++) {
        g_autofree File *file = file_with(SHT_SYMTAB, 3, 256 * KP_MIB / sizeof(Elf64_Sym) + past);

        cr_assert_eq(host_names(file), !past);
    }
}

/* The test of the command has a 64-bit file. */
Limit(elf_limits, sections_of_a_32_bit_file)
{
    struct {
        Elf32_Ehdr header;
        Elf32_Shdr first;
    } file = {{{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB, EV_CURRENT},
               .e_shoff = sizeof(Elf32_Ehdr),
               .e_shentsize = sizeof(Elf32_Shdr)},
              {.sh_size = 7000000}};
    g_autoptr(GError) error = NULL;

    cr_assert(g_file_set_contents("vmlinux", (char *)&file, sizeof(file), NULL));
    cr_assert_eq(truncate("vmlinux", 300 * KP_MIB), 0);
    cr_assert_null(kp_elf_open("vmlinux", &error));
    kp_assert_error(error, KP_ERROR_LIMIT, "over 500000 sections");
}

Limit(elf_limits, a_symbols_name)
{
    for (size_t past = 0; past < 2; past++) {
        g_autofree File *file = file_with(SHT_SYMTAB, 3, 2);
        KpSymbol symbol;

        memset(file->names + 1, 'f', 4095 + past);
        g_autoptr(KpElf) elf = kp_elf_from_fd(open(saved(file, "vmm"), O_RDONLY | O_CLOEXEC));
        g_autoptr(KpSymtab) symbols = kp_elf_program_symbols(elf, NULL);
        cr_assert(kp_symtab_lookup(symbols, FUNCTION, &symbol));
        cr_assert_eq(strlen(symbol.name), 4095);
    }
}

Limit(elf_limits, symbols_that_qemu_exports)
{
    for (size_t past = 0; past < 2; past++) {
        g_autofree File *file = file_with(SHT_DYNSYM, 3, 16 * KP_MIB / sizeof(Elf64_Sym) + past);
        g_autoptr(KpQemuProgram) qemu = kp_qemu_program_new(saved(file, past ? "past" : "at"));

        cr_assert_eq(kp_qemu_program_export(qemu, "f").address, past ? 0 : FUNCTION);
    }
}

Limit(elf_limits, mini_debug_info)
{
    g_autofree uint8_t *zeros = g_malloc0(64 * KP_MIB + 1);
    g_autofree uint8_t *packed = g_malloc(KP_MIB);

    for (size_t past = 0; past < 2; past++) {
        size_t packed_bytes = 0, size_bytes = 0;

        cr_assert_eq(lzma_easy_buffer_encode(0, LZMA_CHECK_NONE, NULL, zeros, 64 * KP_MIB + past,
                                             packed, &packed_bytes, KP_MIB),
                     LZMA_OK);
        g_autofree void *image = kp_unpack_mini_debug_info(packed, packed_bytes, &size_bytes);
        cr_assert(past ? !image : size_bytes == 64 * KP_MIB);
    }
}

Limit(elf_limits, functions_inlined_at_one_address)
{
    for (size_t past = 0; past < 2; past++) {
        g_autoptr(GString) code =
            g_string_new("#define INLINE static inline __attribute__((always_inline))\n"
                         "INLINE void f1(void) { __asm__ volatile(\"nop; spot: nop\"); }\n");
        KpSourceLine found[KP_MAX_INLINE_DEPTH];

        for (size_t i = 2; i <= 32 + past; i++)
            g_string_append_printf(code, "%s void f%zu(void) { f%zu(); }\n",
                                   i < 32 + past ? "INLINE" : "", i, i - 1);
        kp_test_write("code.c", code->str);
        g_autofree char *spot = kp_test_shell(
            "cc -g -O1 -nostdlib -static -Wl,-e0 code.c -o program; nm program | grep ' spot$'");
        g_autoptr(KpElf) elf = kp_elf_open("program", NULL);
        g_autoptr(KpSourceLines) lines = kp_source_lines_new(elf);
        cr_assert_eq(kp_source_lines_find(lines, g_ascii_strtoull(spot, NULL, 16), found),
                     past ? 1 : 32);
        cr_assert(found[0].line == 2 && !g_strcmp0(found[0].function, past ? NULL : "f1"));
    }
}

static bool guest_names(const File *file, size_t size_bytes)
{
    KpWholeBytes bytes = kp_whole_bytes(file, size_bytes);
    g_autoptr(KpElfImage) image = kp_elf_image_new(&bytes.bytes);
    g_autoptr(KpElfSymbols) symbols = image ? kp_elf_symbols_new(image, &(KpLoadedCopy){0}) : NULL;

    return symbols && kp_elf_symbols_count(symbols) == 1;
}

Limit(elf_limits, symbols_segments_and_sections_of_a_guests_program)
{
    for (size_t past = 0; past < 2; past++) {
        size_t n_symbols = 2097152 + past,
               size_bytes = sizeof(File) + n_symbols * sizeof(Elf64_Sym);
        g_autofree File *sections = file_with(SHT_SYMTAB, 255 + past, 2);
        g_autofree File *segments = file_with(SHT_SYMTAB, 3, 2);
        g_autofree File *start = file_with(SHT_SYMTAB, 3, n_symbols);
        g_autofree File *large = memcpy(g_malloc0(size_bytes), start, offsetof(File, symbols));

        segments->header.e_phnum = 64 + past;
        ((Elf64_Sym *)((char *)large + offsetof(File, symbols)))[n_symbols - 1] = start->symbols[1];
        cr_assert_eq(guest_names(sections, sizeof(File)), !past);
        cr_assert_eq(guest_names(segments, sizeof(File)), !past);
        cr_assert_eq(guest_names(large, size_bytes), !past);
    }
}
