#include "symbols/elf/elf.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/error.h"
#include "base/text.h"
#include "symbols/elf/unpack.h"

#define MAX_SECTIONS 500000
#define MAX_NOTES_BYTES 65536
#define MAX_BUILD_ID_BYTES 64
#define MAX_NAME_BYTES 4096

struct KpElf {
    int fd;
    Elf *handle;
    GBytes *build_id;
};

GBytes *kp_build_id_from_notes(const void *notes, size_t size_bytes)
{
    const char *bytes = notes;

    for (size_t at = 0; at + sizeof(Elf32_Nhdr) <= size_bytes;) {
        Elf32_Nhdr note;

        memcpy(&note, bytes + at, sizeof note);
        size_t name = at + sizeof note;
        size_t value = name + ((size_t)note.n_namesz + 3) / 4 * 4;
        if (value + note.n_descsz > size_bytes)
            break;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" &&
            memcmp(bytes + name, "GNU", sizeof "GNU") == 0 && note.n_descsz > 1 &&
            note.n_descsz <= MAX_BUILD_ID_BYTES)
            return g_bytes_new(bytes + value, note.n_descsz);
        at = value + ((size_t)note.n_descsz + 3) / 4 * 4;
    }
    return NULL;
}

char *kp_build_id_text(GBytes *build_id)
{
    size_t size_bytes = 0;
    const uint8_t *bytes = build_id ? g_bytes_get_data(build_id, &size_bytes) : NULL;
    GString *text = g_string_new(bytes ? "" : "none");

    for (size_t i = 0; bytes && i < size_bytes; i++)
        g_string_append_printf(text, "%02x", bytes[i]);
    return g_string_free(text, false);
}

static Elf_Data *section_data(Elf_Scn *section, size_t max_bytes)
{
    GElf_Shdr header;

    if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS || header.sh_size == 0 ||
        header.sh_size > max_bytes || (header.sh_flags & SHF_COMPRESSED))
        return NULL;

    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf ? data : NULL;
}

static Elf_Scn *next_of_type(Elf *handle, Elf_Scn *section, GElf_Word type)
{
    GElf_Shdr header;

    while ((section = elf_nextscn(handle, section)))
        if (gelf_getshdr(section, &header) && header.sh_type == type)
            break;
    return section;
}

static GBytes *read_build_id(Elf *handle)
{
    GBytes *build_id = NULL;
    Elf_Scn *section = NULL;

    for (int i = 0; i < 64 && !build_id && (section = next_of_type(handle, section, SHT_NOTE));
         i++) {
        const Elf_Data *data = section_data(section, MAX_NOTES_BYTES);

        if (data)
            build_id = kp_build_id_from_notes(data->d_buf, data->d_size);
    }
    return build_id;
}

static KpElf *wrap(int fd, Elf *handle)
{
    g_autoptr(KpElf) elf = g_new0(KpElf, 1);
    size_t n_sections = 0;

    elf->fd = fd;
    elf->handle = handle;
    if (elf_kind(handle) != ELF_K_ELF || elf_getshdrnum(handle, &n_sections) != 0 ||
        n_sections > MAX_SECTIONS)
        return NULL;
    elf->build_id = read_build_id(handle);
    return g_steal_pointer(&elf);
}

/* libelf allocates memory for all sections at once. A count too large for the ELF header is stored
 * as the first section's size. */
static bool claims_too_many_sections(int fd)
{
    union {
        Elf32_Ehdr narrow;
        Elf64_Ehdr wide;
    } header;
    union {
        Elf32_Shdr narrow;
        Elf64_Shdr wide;
    } first;

    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(&header, ELFMAG, SELFMAG) != 0)
        return false;
    bool is_wide = header.wide.e_ident[EI_CLASS] == ELFCLASS64;
    uint64_t offset = is_wide ? header.wide.e_shoff : header.narrow.e_shoff;

    return offset && !(is_wide ? header.wide.e_shnum : header.narrow.e_shnum) &&
           pread(fd, &first, sizeof first, (off_t)offset) == sizeof first &&
           (is_wide ? first.wide.sh_size : first.narrow.sh_size) > MAX_SECTIONS;
}

KpElf *kp_elf_open(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        return kp_fail_file_as(NULL, error, "open", path);
    elf_version(EV_CURRENT);
    fd = kp_unpack_elf(fd);
    if (fd < 0) {
        const char *cause = g_strerror(errno);

        return kp_fail_as(
            NULL, error, KP_ERROR_LIMIT,
            "cannot unpack %s into at most %zu GiB of memory: %s\nUnpack it to a file first.",
            kp_shown(path), KP_MAX_UNPACKED_BYTES >> 30, cause);
    }

    bool is_too_large = claims_too_many_sections(fd);
    KpElf *elf = wrap(fd, is_too_large ? NULL : dwelf_elf_begin(fd));
    if (!elf)
        kp_fail(error, is_too_large ? KP_ERROR_LIMIT : KP_ERROR_MALFORMED,
                "%s %s\nGive the vmlinux of the kernel's debug package, or give "
                "kallsyms or System.map with --guestkallsyms.",
                kp_shown(path),
                is_too_large ? "has over " G_STRINGIFY(MAX_SECTIONS) " sections"
                             : "is not an ELF file, or is cut off");
    return elf;
}

/* libelf allocates for every section at once, and a sparse file can claim billions of them. */
static bool has_plain_header(const void *bytes, size_t size_bytes)
{
    Elf64_Ehdr header;

    if (size_bytes < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    return memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64 &&
           header.e_phnum != PN_XNUM && (header.e_shnum || !header.e_shoff);
}

KpElf *kp_elf_from_fd(int fd)
{
    Elf64_Ehdr header;
    bool plain = pread(fd, &header, sizeof header, 0) == sizeof header &&
                 has_plain_header(&header, sizeof header);

    elf_version(EV_CURRENT);
    return wrap(fd, plain ? elf_begin(fd, ELF_C_READ, NULL) : NULL);
}

Elf *kp_elf_handle(const KpElf *elf)
{
    return elf->handle;
}

int kp_elf_fd(const KpElf *elf)
{
    return elf->fd;
}

void kp_elf_close_file(KpElf *elf)
{
    elf_cntl(elf->handle, ELF_C_FDDONE);
    close(elf->fd);
    elf->fd = -1;
}

GBytes *kp_elf_build_id(const KpElf *elf)
{
    return elf->build_id;
}

/* Returns NULL unless the string ends within the table and within MAX_NAME_BYTES. */
static const char *string_at(const Elf_Data *strings, size_t offset)
{
    if (!strings || offset >= strings->d_size)
        return NULL;

    const char *text = (const char *)strings->d_buf + offset;
    return memchr(text, '\0', MIN(strings->d_size - offset, MAX_NAME_BYTES)) ? text : NULL;
}

/* A C++ template's name can be longer, and its start is better than none. It may have no NUL. */
static const char *long_string_at(const Elf_Data *strings, size_t offset)
{
    return strings && offset < strings->d_size && strings->d_size - offset > MAX_NAME_BYTES
               ? (const char *)strings->d_buf + offset
               : NULL;
}

const Elf_Data *kp_elf_section(const KpElf *elf, const char *name)
{
    size_t names_index = 0;

    if (elf_getshdrstrndx(elf->handle, &names_index) != 0)
        return NULL;

    const Elf_Data *names =
        section_data(elf_getscn(elf->handle, names_index), KP_MAX_ELF_SECTION_BYTES);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf->handle, section));) {
        GElf_Shdr header;

        if (gelf_getshdr(section, &header) && !g_strcmp0(string_at(names, header.sh_name), name))
            return section_data(section, KP_MAX_ELF_SECTION_BYTES);
    }
    return NULL;
}

bool kp_elf_code_shift(const KpElf *elf, uint64_t file_offset, uint64_t size_bytes, uint64_t *shift)
{
    GElf_Phdr segment;

    for (int i = 0; gelf_getphdr(elf->handle, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
            segment.p_offset < file_offset + size_bytes &&
            file_offset < segment.p_offset + segment.p_memsz) {
            *shift = segment.p_vaddr - segment.p_offset;
            return true;
        }
    }
    return false;
}

bool kp_elf_debug_code_shift(const KpElf *debug, uint64_t file_offset, uint64_t size_bytes,
                             uint64_t *shift)
{
    static const uint64_t page_sizes[] = {4096, 16384, 65536};
    GElf_Phdr segment;

    for (int i = 0; gelf_getphdr(debug->handle, i, &segment); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(page_sizes); j++) {
            uint64_t mask = ~(page_sizes[j] - 1);
            uint64_t start = segment.p_vaddr & mask;

            if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
                ((segment.p_vaddr + segment.p_memsz + ~mask) & mask) - start == size_bytes) {
                *shift = start - file_offset;
                return true;
            }
        }
    }
    return false;
}

char kp_elf_code_type(const GElf_Sym *symbol)
{
    int binding = GELF_ST_BIND(symbol->st_info);

    if (binding == STB_WEAK)
        return 'W';
    return binding == STB_LOCAL ? 't' : 'T';
}

/* The flags of each section that a symbol can name. */
static GArray *section_flags(Elf *handle)
{
    GArray *flags = g_array_new(false, false, sizeof(GElf_Xword));
    GElf_Shdr header;

    for (Elf_Scn *section; flags->len <= UINT16_MAX && (section = elf_getscn(handle, flags->len));)
        KP_APPEND(flags, (GElf_Xword){gelf_getshdr(section, &header) ? header.sh_flags : 0});
    return flags;
}

/* The letter that nm would print, as far as it matters here; 0 for what has no address. */
static char symbol_type(const GArray *sections, const GElf_Sym *symbol)
{
    int kind = GELF_ST_TYPE(symbol->st_info);
    GElf_Xword flags = symbol->st_shndx < sections->len
                           ? g_array_index(sections, GElf_Xword, symbol->st_shndx)
                           : 0;

    if (kind == STT_FILE || kind == STT_SECTION || kind == STT_TLS || symbol->st_shndx == SHN_UNDEF)
        return 0;
    if (symbol->st_shndx == SHN_ABS)
        return 'A';
    if (!(flags & SHF_ALLOC))
        return 0;
    if (!(flags & SHF_EXECINSTR))
        return 'd';
    return kp_elf_code_type(symbol);
}

/* `sized` skips symbols without a size. Stripped programs have unnamed code between their symbols,
 * so a symbol cannot be taken to reach to the next. */
static void add_symbols(KpSymtab *symtab, Elf *handle, GElf_Word table_type, bool sized)
{
    Elf_Scn *section = next_of_type(handle, NULL, table_type);
    Elf_Data *symbols = section_data(section, KP_MAX_ELF_SECTION_BYTES);
    GElf_Shdr header;
    GElf_Sym entry;

    if (!symbols || !gelf_getshdr(section, &header))
        return;

    Elf_Data *strings = section_data(elf_getscn(handle, header.sh_link), KP_MAX_ELF_SECTION_BYTES);
    g_autoptr(GArray) sections = section_flags(handle);
    size_t name_bytes = 0;
    for (int i = 0; name_bytes < KP_MAX_ELF_SECTION_BYTES && gelf_getsym(symbols, i, &entry); i++) {
        KpSymbol symbol = {
            .address = entry.st_value,
            .size_bytes = sized ? entry.st_size : 0,
            .name = string_at(strings, entry.st_name)
                        ?: (sized ? long_string_at(strings, entry.st_name) : NULL),
            .type = symbol_type(sections, &entry),
        };

        if (!symbol.type || !symbol.name || (sized && (!entry.st_size || symbol.type == 'd')))
            continue;
        size_t length = strnlen(symbol.name, MAX_NAME_BYTES - 1);
        const char *version = memchr(symbol.name, '@', length);
        if (version)
            length = (size_t)(version - symbol.name);
        if (length)
            kp_symtab_add_counted(symtab, &symbol, length);
        name_bytes += length;
    }
}

KpSymtab *kp_elf_kernel_symbols(const KpElf *elf, GError **error)
{
    g_autoptr(KpSymtab) symtab = kp_symtab_new();
    GElf_Ehdr header;

    if (gelf_getehdr(elf->handle, &header) && header.e_type == ET_REL)
        return kp_fail_as(NULL, error, KP_ERROR_MALFORMED,
                          "it is a module, not a kernel\nGive its directory with --debug-dir.");
    add_symbols(symtab, elf->handle, SHT_SYMTAB, false);
    kp_symtab_finish(symtab);
    if (kp_symtab_n_functions(symtab) == 0)
        return kp_fail_as(
            NULL, error, KP_ERROR_MALFORMED,
            "it has no symbols: it is stripped or cut short\n"
            "Give the vmlinux of the kernel's debug package, not the vmlinuz that boots.");
    return g_steal_pointer(&symtab);
}

char *kp_elf_kernel_release(const KpElf *elf)
{
    static const char banner[] = "Linux version ";
    const Elf_Data *data = kp_elf_section(elf, ".rodata");
    const char *found = data ? memmem(data->d_buf, data->d_size, banner, strlen(banner)) : NULL;

    if (!found)
        return NULL;

    const char *release = string_at(data, (size_t)(found - (char *)data->d_buf) + strlen(banner));
    return release ? g_strndup(release, strcspn(release, " ")) : NULL;
}

/* MiniDebugInfo is an xz-compressed ELF file with the functions that .dynsym lacks. */
static void add_mini_debug_info(KpSymtab *symtab, const KpElf *elf)
{
    const Elf_Data *packed = kp_elf_section(elf, ".gnu_debugdata");
    size_t size_bytes = 0;
    g_autofree uint8_t *image =
        packed ? kp_unpack_mini_debug_info(packed->d_buf, packed->d_size, &size_bytes) : NULL;

    if (!image || !has_plain_header(image, size_bytes))
        return;

    Elf *inner = elf_memory((char *)image, size_bytes);
    add_symbols(symtab, inner, SHT_SYMTAB, true);
    elf_end(inner);
}

KpSymtab *kp_elf_program_symbols(const KpElf *elf, const KpElf *debug)
{
    KpSymtab *symtab = kp_symtab_new();

    add_symbols(symtab, elf->handle, SHT_SYMTAB, true);
    if (kp_symtab_count(symtab) == 0 && debug)
        add_symbols(symtab, debug->handle, SHT_SYMTAB, true);
    if (kp_symtab_count(symtab) == 0) {
        add_symbols(symtab, elf->handle, SHT_DYNSYM, true);
        add_mini_debug_info(symtab, elf);
    }
    kp_symtab_finish(symtab);
    return symtab;
}

void kp_elf_free(KpElf *elf)
{
    if (!elf)
        return;
    elf_end(elf->handle);
    if (elf->fd >= 0)
        close(elf->fd);
    g_bytes_unref(elf->build_id);
    g_free(elf);
}
