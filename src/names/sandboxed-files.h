/*
 * src/names/sandboxed-files.h: programs and debug files that one guest has written or chosen. They
 * are parsed by a worker, which starts with the first of them.
 */
#pragma once

#include "src/names/resolver.h"

typedef struct KpSandboxedFiles KpSandboxedFiles;
typedef struct KpSandboxedFile KpSandboxedFile;

KpSandboxedFiles *kp_sandboxed_files_new(void);
/* Takes over `fd`, which is read-only or -1. NULL unless it is an ELF file with this build id. */
KpSandboxedFile *kp_sandboxed_files_open(KpSandboxedFiles *files, int fd, GBytes *build_id);
/* Whether the worker has ended, misbehaved or given too many names. Then nothing more is found. */
bool kp_sandboxed_files_failed(const KpSandboxedFiles *files);
/* It frees its files too. */
void kp_sandboxed_files_free(KpSandboxedFiles *files);

/* Both take a link-time address, and give strings from kp_intern(). */
bool kp_sandboxed_file_function(KpSandboxedFile *file, uint64_t address, KpName *name);
/* False if the file has no DWARF. */
bool kp_sandboxed_file_lines(KpSandboxedFile *file, uint64_t address,
                             KpSourceLine lines[KP_MAX_INLINE_DEPTH], size_t *n_lines);
