/* src/profile/names.h: the name of each address, from records and from the user's files. */
#pragma once

#include "base/record.h"

/* Each list holds FILE or VM=FILE, and is NULL-terminated or NULL. */
typedef struct {
    char **kallsyms;
    char **modules;
    char **vmlinux;
    char *mount;
} KpSymbolFiles;

/* An address space. Host addresses ignore `boot`, and the host kernel's also ignore `vm`. */
typedef struct {
    uint32_t vm;
    uint16_t boot;
    uint8_t mode; /* KpMode */
} KpSpace;

/* Both strings are interned, so equal names are equal pointers. NULL is unknown. */
typedef struct {
    const char *symbol;
    const char *module;
    uint64_t start; /* The symbol's run-time address. */
} KpName;

typedef struct KpNames KpNames;

/* Reads the files now, and fails on one that can name nothing. Files win over records. */
KpNames *kp_names_new(const KpSymbolFiles *files, GError **error);
/* Give it every record. It keeps those about VMs, kernels, mappings and symbols. */
void kp_names_add(KpNames *names, const KpRecord *record);
/* Whether the user gave a file for this guest kernel whose fit only its samples can show. */
bool kp_names_wants_evidence(KpNames *names, KpSpace space);
/*
 * Shows it distinct sampled addresses of such a kernel, before any is looked up, to find the KASLR
 * offset or to reject a file from another boot.
 */
void kp_names_weigh(KpNames *names, KpSpace space, const uint64_t *addresses, size_t n_addresses);
/* Called once for each distinct address, which can be millions of times. */
KpName kp_names_lookup(KpNames *names, KpSpace space, uint64_t address);
/* Why a VM's guest kernel addresses have no names: a cause and a fix. NULL if they have. */
const char *kp_names_problem(KpNames *names, uint32_t vm);
void kp_names_free(KpNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpNames, kp_names_free)
