#include "symbols/guest/linux/programs/dynamic.h"

#include <string.h>

#include "symbols/elf/demangle.h"

#define MAX_ENTRIES 512
#define STUB_BYTES 16
#define MAX_STUBS 65536

static bool is_table(int64_t tag)
{
    return tag == DT_STRTAB || tag == DT_HASH || tag == DT_GNU_HASH || tag == DT_VERSYM ||
           tag == DT_VERDEF || tag == DT_VERNEED || tag == DT_RELA || tag == DT_JMPREL;
}

/* glibc adds the bias to some of the addresses in a process's copy, and musl to none. */
static uint64_t address_of(const Elf64_Dyn *entry, uint64_t bias)
{
    return entry->d_un.d_ptr >= bias ? entry->d_un.d_ptr - bias : entry->d_un.d_ptr;
}

static void take_entries(KpDynamic *dynamic, const Elf64_Dyn *entries, size_t n, uint64_t bias)
{
    uint64_t end = UINT64_MAX;

    for (const Elf64_Dyn *entry = entries; entry < entries + n && entry->d_tag; entry++) {
        if (entry->d_tag == DT_SYMTAB)
            dynamic->symbols = address_of(entry, bias);
        else if (entry->d_tag == DT_STRTAB)
            dynamic->strings = address_of(entry, bias);
        else if (entry->d_tag == DT_STRSZ)
            dynamic->strings_bytes = entry->d_un.d_val;
        else if (entry->d_tag == DT_JMPREL)
            dynamic->plt_relocations = address_of(entry, bias);
        else if (entry->d_tag == DT_PLTRELSZ)
            dynamic->plt_relocations_bytes = entry->d_un.d_val;
    }
    /* No entry gives the size of the symbols, but every linker puts another table right after. */
    for (const Elf64_Dyn *entry = entries; entry < entries + n && entry->d_tag; entry++)
        if (is_table(entry->d_tag) && address_of(entry, bias) > dynamic->symbols)
            end = MIN(end, address_of(entry, bias));
    dynamic->symbols_bytes = dynamic->symbols && end != UINT64_MAX ? end - dynamic->symbols : 0;
}

bool kp_dynamic_read(KpDynamic *dynamic, KpElfImage *image, const KpLoadedCopy *copy)
{
    const Elf64_Phdr *segment = kp_elf_image_segment(image, PT_DYNAMIC);
    Elf64_Dyn entries[MAX_ENTRIES];
    size_t n = segment ? MIN(segment->p_filesz / sizeof(*entries), MAX_ENTRIES) : 0;

    *dynamic = (KpDynamic){0};
    if (!segment)
        return true;
    if (kp_sparse_read(&image->loaded, segment->p_vaddr, entries, n * sizeof(*entries)))
        take_entries(dynamic, entries, n, 0);
    else if (copy && kp_sparse_read(copy->memory, copy->bias + segment->p_vaddr, entries,
                                    n * sizeof(*entries)))
        take_entries(dynamic, entries, n, copy->bias);
    else
        return false;
    return true;
}

/* An entry is `jmp *SLOT(%rip)`, then `push $INDEX`; or `endbr64`, then the jump and padding. */
static bool find_x86_slot(KpElfImage *image, uint64_t start, uint64_t *slot)
{
    uint8_t code[STUB_BYTES];
    int32_t distance;

    if (!kp_sparse_read(&image->loaded, start, code, sizeof(code)))
        return false;

    size_t at = memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0 ? 4 + (code[4] == 0xf2) : 0;
    if (memcmp(code + at, "\xff\x25", 2) != 0 || (at == 0 && code[6] != 0x68))
        return false;
    memcpy(&distance, code + at + 2, sizeof(distance));
    *slot = start + at + 6 + (uint64_t)distance;
    return true;
}

/* An entry is `adrp x16, PAGE`, `ldr x17, [x16, OFFSET]`, `add x16, x16, OFFSET` and `br x17`. */
static bool find_arm64_slot(KpElfImage *image, uint64_t start, uint64_t *slot)
{
    uint32_t code[STUB_BYTES / sizeof(uint32_t)];

    if (!kp_sparse_read(&image->loaded, start, code, sizeof(code)) ||
        (code[0] & 0x9f00001f) != 0x90000010 || (code[1] & 0xffc003ff) != 0xf9400211 ||
        code[3] != 0xd61f0220)
        return false;

    int64_t n_pages = (int64_t)((int32_t)(code[0] << 8) >> 13) * 4 + (code[0] >> 29 & 3);
    *slot = (start & ~UINT64_C(0xfff)) + ((uint64_t)n_pages << 12) +
            (code[1] >> 10 & 0xfff) * sizeof(*slot);
    return true;
}

static bool find_slot(KpElfImage *image, uint64_t start, uint64_t *slot)
{
    return image->header.e_machine == EM_AARCH64 ? find_arm64_slot(image, start, slot)
                                                 : find_x86_slot(image, start, slot);
}

static bool find_relocation(const KpDynamic *dynamic, KpElfImage *image, uint64_t slot,
                            Elf64_Rela *relocation)
{
    size_t n = MIN(dynamic->plt_relocations_bytes / sizeof(*relocation), MAX_STUBS);

    for (size_t i = 0; i < n; i++)
        if (kp_sparse_read(&image->loaded, dynamic->plt_relocations + i * sizeof(*relocation),
                           relocation, sizeof(*relocation)) &&
            relocation->r_offset == slot)
            return ELF64_R_TYPE(relocation->r_info) == R_X86_64_JUMP_SLOT ||
                   ELF64_R_TYPE(relocation->r_info) == R_AARCH64_JUMP_SLOT;
    return false;
}

bool kp_dynamic_find_stub(const KpDynamic *dynamic, KpElfImage *image, uint64_t address,
                          KpFunction *stub)
{
    uint64_t start = address - address % STUB_BYTES;
    uint64_t slot = 0;
    Elf64_Rela relocation;
    Elf64_Sym symbol;

    if (!find_slot(image, start, &slot) || !find_relocation(dynamic, image, slot, &relocation) ||
        !kp_sparse_read(&image->loaded,
                        dynamic->symbols + ELF64_R_SYM(relocation.r_info) * sizeof(symbol), &symbol,
                        sizeof(symbol)))
        return false;

    g_autofree char *target = kp_sparse_string(&image->loaded, dynamic->strings + symbol.st_name);
    if (!target || !*target)
        return false;

    g_autofree char *demangled = kp_demangle(target);
    *stub = (KpFunction){start, STUB_BYTES, g_strconcat(demangled ?: target, "@plt", NULL)};
    return true;
}
