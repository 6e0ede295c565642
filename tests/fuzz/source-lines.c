/* A guest's program or debug file: the lines and inlined calls in its DWARF. */
#include "symbols/elf/source-lines.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "symbols/elf/debug-files.h"

static volatile size_t text_bytes;

static void read_lines(KpSourceLines *lines, uint64_t address)
{
    KpSourceLine found[KP_MAX_INLINE_DEPTH];

    for (size_t i = 0, n = kp_source_lines_find(lines, address, found); i < n; i++)
        text_bytes = strlen(found[i].function ?: "") + strlen(found[i].file ?: "");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    bool written = write(fd, data, size) == (ssize_t)size;
    g_autoptr(KpElf) elf = kp_elf_from_fd(fd);
    g_autoptr(KpSourceLines) lines = elf ? kp_source_lines_new(elf) : NULL;
    g_autoptr(KpSymtab) table = lines ? kp_elf_program_symbols(elf, NULL) : NULL;

    g_assert(written);
    for (uint32_t i = 0; table && i < MIN(kp_symtab_n_functions(table), 16); i++) {
        KpSymbol function = kp_symtab_function(table, i);
        uint64_t address = 0;

        for (uint64_t offset = 0; offset < 32; offset += 4)
            read_lines(lines, function.address + offset);
        if (kp_source_lines_address(lines, function.name, 1, &address))
            read_lines(lines, address);
    }
    return 0;
}
