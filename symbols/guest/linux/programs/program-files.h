/* symbols/guest/linux/programs/program-files.h: the files whose code one guest has been seen to
 * run. */
#pragma once

#include "symbols/guest/linux/programs/elf-symbols.h"
#include "symbols/guest/linux/programs/go-table.h"
#include "symbols/guest/linux/programs/page-cache.h"
#include "symbols/guest/linux/programs/program-records.h"

/* Past this no more tables are read. The next batch forgets all files and processes, and reads
 * those again that still run. */
#define KP_MAX_TABLES_BYTES (192 * KP_MIB)

typedef struct KpProgramFiles KpProgramFiles;

/* What was missing is read again after ever more batches. */
typedef struct {
    uint32_t n_tries;
    uint64_t next_batch;
} KpBackoff;

/* Whether it is time for another try, which it then counts. */
bool kp_backoff_try(KpBackoff *backoff, uint64_t batch);

typedef struct {
    KpSparseBytes bytes;
    KpProgramFiles *files;
    KpFileIdentity identity; /* The vDSO has no cache, and is read from `copy`. */
    char *name;
    uint32_t number;   /* 0 until its first address is asked for. */
    KpElfImage *image; /* NULL if it is no 64-bit ELF file, or the guest lacks its first page. */
    KpElfSymbols *symbols;
    KpGoTable go;
    /* A process that maps it: its memory, and the address of the file's offset 0 as seen from the
     * code. They hold only in the batch in which they were set. */
    KpSparseBytes *mapped_memory;
    uint64_t mapped_at;
    KpBackoff tries;
} KpProgramFile;

/* With `pages` NULL, files get only their names. All arguments must outlive it. */
KpProgramFiles *kp_program_files_new(KpKernelData *data, const KpPageCache *pages,
                                     KpProgramRecords *records);
/* The guest has run since the last call, and may have pages now that were missing then. */
void kp_program_files_start_batch(KpProgramFiles *files);
size_t kp_program_files_size_bytes(const KpProgramFiles *files);
/* `file` is a struct file with this cache, or 0. NULL if the file has no name. */
KpProgramFile *kp_program_files_get(KpProgramFiles *files, uint64_t cache, uint64_t file);
KpProgramFile *kp_program_files_vdso(KpProgramFiles *files, const KpArea *area);
void kp_program_files_free(KpProgramFiles *files);

/* Gets the address that an offset has in the file's records. False unless there is code at it. */
bool kp_program_file_locate(KpProgramFile *file, uint64_t offset, uint64_t *address);
/* Gets the bounds of the function at such an address, if they are known, and puts the function in
 * the records. Returns whether it has a name there. */
bool kp_program_file_function(KpProgramFile *file, uint64_t address, KpFunction *function);
