/* symbols/symtab.h: addresses and their names. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t address;
    uint64_t size_bytes; /* 0 when adding: up to the next symbol, within its text or module. */
    const char *name;
    const char *module; /* NULL for the kernel itself. */
    char type;          /* As in kallsyms. */
} KpSymbol;

typedef struct KpSymtab KpSymtab;

/* Add symbols in any order, then finish the table. It copies their strings. */
KpSymtab *kp_symtab_new(void);
void kp_symtab_add(KpSymtab *symtab, const KpSymbol *symbol);
/* Where a module lies, so that its last symbol ends and its unnamed code is still its own. */
void kp_symtab_add_module(KpSymtab *symtab, const char *name, uint64_t start, uint64_t size_bytes);
void kp_symtab_finish(KpSymtab *symtab);

/* The same table moved by `offset`, except for absolute symbols. The two share their memory. */
KpSymtab *kp_symtab_slide(const KpSymtab *symtab, int64_t offset);

/* The function that covers the address. Its strings belong to the table. */
bool kp_symtab_lookup(const KpSymtab *symtab, uint64_t address, KpSymbol *symbol);
/* The address of the first symbol with this name, data included. */
bool kp_symtab_find(const KpSymtab *symtab, const char *name, uint64_t *address);
/* Every symbol, in the order added. */
size_t kp_symtab_count(const KpSymtab *symtab);
KpSymbol kp_symtab_get(const KpSymtab *symtab, size_t index);

void kp_symtab_free(KpSymtab *symtab);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpSymtab, kp_symtab_free)
