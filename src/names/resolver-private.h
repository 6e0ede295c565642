/* src/names/resolver-private.h: what the parts of KpResolver share. */
#pragma once

#include "src/names/guest-files.h"
#include "src/names/host-kernel.h"
#include "src/names/sandboxed-files.h"
#include "src/names/vmm-maps.h"
#include "symbols/elf/debug-files.h"
#include "symbols/table/ranges.h"

/* A program or library, found on this host by its build id. */
typedef struct {
    KpElf *elf; /* NULL if it was not found. */
    KpElf *debug;
    KpParsedFile *symbols; /* NULL until needed. */
    bool searched_lines;
    KpSourceLines *lines; /* Belongs to KpResolver.source_files. */
    /* For a guest's program without `debug`: its debug file, or else the program itself. */
    KpSandboxedFile *sandboxed;
    bool has_debug_file;
    bool is_not_mounted;  /* The guest's root was searched, and has neither. */
    bool was_passed_over; /* Too many came before it, so only .build-id trees were searched. */
} KpProgram;

typedef struct {
    const char *module; /* Interned, like the path. */
    const char *path;
    uint64_t start;
    uint64_t size_bytes;
    uint64_t file_offset;
    GBytes *build_id;
    KpProgram *program; /* NULL until needed. */
    bool has_bias;
    uint64_t bias; /* From the program's link-time addresses to the VMM's. */
} KpMapping;

typedef struct {
    KpSpace id;
    KpKernelRecord *kernel;      /* NULL if there was no record. */
    GBytes *build_id;            /* NULL if the record has none. */
    KpRangeMap *symbols;         /* KpName */
    KpRangeMap *modules;         /* KpName: ranges, or a guest program's functions, with no name. */
    KpRangeMap *withdrawn;       /* Ranges that two functions had in turn, which get no name. */
    KpRangeMap *mappings;        /* KpMapping */
    GHashTable *programs;        /* For a guest's user code: KpProgram by build id. */
    KpSandboxedFiles *sandboxed; /* NULL until needed. */
    bool programs_given_up;
    bool fitted;
    KpFileFit fit;
    KpParsedFile *found_kernel; /* A file that the user did not give; `fit` may point to it. */
    KpSymtab *host_modules;     /* Where the host's modules are now. */
    bool missed;                /* A lookup found no name. */

    /* Source lines, which belong to KpResolver.source_files. */
    bool searched_lines;
    KpSourceLines *kernel_lines;
    uint64_t lines_offset;
    GHashTable *module_lines; /* By interned name. */
    GHashTable *module_files;
    KpNoteRecord *lines_problem;
} KpSpaceNames;

struct KpResolver {
    KpRecordIndex *record_index;
    KpGuestFiles *files;
    char **debug_dirs;
    bool may_download;
    bool is_redacted;
    bool programs_forbidden;
    const char *kernel_module;
    GHashTable *spaces;
    KpSpaceNames *last;       /* Most lookups are in the same space as the one before. */
    GHashTable *programs;     /* By build id. */
    GHashTable *source_files; /* KpSourceLines by build id, or else by path. */
    bool lacks_build_id;      /* A lookup fell in a host program that has none in the stream. */
    bool lacks_program;       /* One fell in a program that is not on this host. */
};

KpSpaceNames *kp_resolver_space(KpResolver *resolver, KpSpace id);

/* resolver-host.c: names from this host's files, for a stream that brought none. */
void kp_host_fit_kernel(KpSpaceNames *space);
/* Whether the module at this address still lies where it did in the stream. */
bool kp_host_module_unmoved(KpSpaceNames *space, uint64_t address);
/* Sets the mapping's program and bias. False if no file with its build id is here. */
bool kp_host_find_program(KpResolver *resolver, KpMapping *mapping);
bool kp_host_program_name(KpResolver *resolver, KpMapping *mapping, uint64_t address, KpName *name);
void kp_program_free(void *data);

/* resolver-programs.c: a guest's user code. */
void kp_user_names_add_symbol(KpSpaceNames *space, const KpSymbolRecord *symbol);
KpName kp_user_names_lookup(KpResolver *resolver, KpSpaceNames *space, uint64_t address);
bool kp_user_names_describe(KpResolver *resolver, KpSpaceNames *space, uint64_t address,
                            KpProgramFacts *facts);
/* NULL if `mapping` is, or has no build id. */
KpProgram *kp_user_names_program(KpResolver *resolver, KpSpaceNames *space, KpMapping *mapping);
KpNameGap kp_user_names_gap(const KpResolver *resolver, const KpSpaceNames *space, KpName name);
/* Sends a note if the worker that parses its files has failed. */
void kp_user_names_explain(const KpSpaceNames *space, KpSink *sink);
