/* src/names/resolver.h: the name of each address, from records and from the user's files. */
#pragma once

#include "base/notes.h"
#include "base/text.h"
#include "symbols/elf/source-lines.h"

/* Each list holds FILE or VM=FILE, and is NULL-terminated or NULL. */
typedef struct {
    char **kallsyms;
    char **modules;
    char **vmlinux;
    char *mount;
    char **debug_dirs;  /* Plain paths; NULL for /usr/lib/debug. */
    bool may_download;  /* Names too may come from debuginfod, and not only source lines. */
    GHashTable *parsed; /* What has been read, which all copies share. NULL shares nothing. */
    bool may_lack_vms;  /* A VM=FILE for a VM that is not there is no error, as in a baseline. */
    bool is_redacted;   /* The records have lost the build ids of the guests' programs. */
    bool mounts_only_programs; /* The kernels' files under `mount` are left to the live source. */
} KpSymbolFiles;

/* Makes `parsed`, so that each file is read once however many users it has. */
void kp_symbol_files_init(KpSymbolFiles *files);
void kp_symbol_files_clear(KpSymbolFiles *files);

/* An address space. Only a guest kernel's has a `boot`, and the host kernel's also ignores `vm`. */
typedef struct {
    uint32_t vm;
    uint16_t boot;
    uint8_t mode; /* KpMode */
} KpSpace;

/* The module of a kernel's own functions. */
#define KP_KERNEL_MODULE "kernel"

/* Both strings are from kp_intern(). NULL is unknown. */
typedef struct {
    const char *symbol;
    const char *module;
    uint64_t start; /* The symbol's run-time address; else, in a guest's program, its mapping's. */
} KpName;

/* The module name for the code in a mapping, from kp_intern(). */
const char *kp_mapping_module(const KpMappingRecord *mapping);

typedef struct KpResolver KpResolver;

/*
 * Reads the files now, and fails on one that can name nothing. Names from files win over records.
 * `files` may be NULL.
 */
KpResolver *kp_resolver_new(const KpSymbolFiles *files, GError **error);
/* Give it every record. It keeps what bears on names. */
void kp_resolver_add(KpResolver *resolver, const KpRecord *record);
/* After the last record: fails if a file was given as VM=FILE for a VM that never appeared. */
bool kp_resolver_check(const KpResolver *resolver, GError **error);
/* Whether the user gave a file for this guest kernel, which its samples must then check. */
bool kp_resolver_needs_samples(KpResolver *resolver, KpSpace space);
/*
 * Takes distinct sampled addresses of such a kernel, before any is looked up. They give the KASLR
 * offset, or show that the file is of another boot.
 */
void kp_resolver_fit_to_samples(KpResolver *resolver, KpSpace space, const uint64_t *addresses,
                                size_t n_addresses);
/* Called once for each distinct address, which can be millions of times. */
KpName kp_resolver_lookup(KpResolver *resolver, KpSpace space, uint64_t address);

/* Why a guest's user code has no name. */
typedef enum {
    KP_GAP_NONE, /* It has one, or nothing could give it one. */
    KP_GAP_NO_FILE,
    KP_GAP_NOT_READ, /* Programs were not read, and the stream has a note that says why. */
    KP_GAP_NO_HEADER,
    KP_GAP_NO_BUILD_ID,
    KP_GAP_REDACTED,
    KP_GAP_NO_DEBUG_FILE,
    KP_GAP_NOT_MOUNTED,
    KP_GAP_TOO_MANY_FILES,
    KP_N_NAME_GAPS,
} KpNameGap;

/* The file of a guest's user code. Its members last as long as the resolver. */
typedef struct {
    const char *module;
    GBytes *build_id; /* NULL if unknown. */
    bool has_debug_file;
    bool is_named; /* The address has a symbol, and not just a place such as "file+0x1230". */
    bool is_named_by_file; /* That symbol is from a file on this host, and not from the stream. */
    KpNameGap gap;
} KpProgramFacts;

/* False unless the address is in a guest's program. */
bool kp_resolver_program(KpResolver *resolver, KpSpace id, uint64_t address, KpProgramFacts *facts);

/* Takes what a lookup in a guest's user code gave. */
KpNameGap kp_resolver_name_gap(KpResolver *resolver, KpSpace id, KpName name);
/* Its cause and fix; NULL for KP_GAP_NONE and KP_GAP_NOT_READ. */
KpNoteRecord *kp_name_gap_note(KpNameGap gap);

/*
 * After the lookups: sends a note on why a VM's file was refused or its kernel has no names, unless
 * the stream has a note of its own for that. KP_NO_VM stands for the host.
 */
void kp_resolver_explain(KpResolver *resolver, uint32_t vm, KpSink *sink);
/* After the lookups: whether the note says that a guest has no names, and they have come since. */
bool kp_resolver_is_outdated(KpResolver *resolver, const KpNoteRecord *note);

/*
 * Where an address is in the source: first its own line, in the innermost inlined function, then
 * the line of each call outwards, ending in the function that kp_resolver_lookup() gives. Strings
 * are from kp_intern(). Returns how many there are, at most KP_MAX_INLINE_DEPTH, and 0 if unknown.
 * The first call for a file finds its debug information, which may mean a download.
 */
size_t kp_resolver_source(KpResolver *resolver, KpSpace space, uint64_t address,
                          KpSourceLine lines[KP_MAX_INLINE_DEPTH]);
/* After those calls: why a space's kernel or one of its files has no source lines; or NULL. */
const KpNoteRecord *kp_resolver_source_problem(KpResolver *resolver, KpSpace space);
void kp_resolver_free(KpResolver *resolver);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpResolver, kp_resolver_free)
