#include "symbols/guest/linux/programs/program-files.h"

#include <string.h>

#include "symbols/guest/linux/programs/eh-frame.h"

#define MAX_BLOCKS 2048
#define MAX_BACKOFF_SHIFT 6
#define N_KNOWN_BITS 14
/* About what a file takes without its symbols. */
#define FILE_BYTES (sizeof(KpProgramFile) + sizeof(KpElfImage) + KP_PAGE_BYTES)

/* A copy of 4 KiB of a file. */
typedef struct {
    const KpProgramFile *file;
    uint64_t offset;
    uint64_t missed_in_batch; /* 0 once it has been read. */
    uint8_t bytes[KP_PAGE_BYTES];
} Block;

/* The function at an address that was looked up lately. */
typedef struct {
    uint64_t program_address;
    uint64_t batch; /* What has no name is looked up again in the next batch. 0 with a name. */
    uint64_t start;
    uint64_t size_bytes;
} Known;

struct KpProgramFiles {
    KpKernelData *data;
    const KpPageCache *pages;
    KpProgramRecords *records;
    GHashTable *files; /* KpProgramFile by its identity. */
    GHashTable *blocks;
    uint64_t batch;
    size_t size_bytes;
    Known known[1 << N_KNOWN_BITS];
};

static guint hash_block(const void *key)
{
    const Block *block = key;

    return g_direct_hash(block->file) + (guint)(block->offset / KP_PAGE_BYTES) * 8191;
}

static gboolean blocks_are_equal(const void *left, const void *right)
{
    const Block *a = left, *b = right;

    return a->file == b->file && a->offset == b->offset;
}

static bool fill_block(const KpProgramFile *file, Block *block)
{
    if (file->identity.cache)
        return kp_page_cache_read(file->files->pages, file->identity.cache, block->offset,
                                  block->bytes);
    return file->mapped_memory &&
           kp_sparse_read(file->mapped_memory, file->mapped_at + block->offset, block->bytes,
                          KP_PAGE_BYTES);
}

static const Block *get_block(const KpProgramFile *file, uint64_t offset)
{
    KpProgramFiles *files = file->files;
    struct {
        const KpProgramFile *file;
        uint64_t offset;
    } key = {file, offset};
    Block *block = g_hash_table_lookup(files->blocks, &key);

    if (block && (!block->missed_in_batch || block->missed_in_batch == files->batch))
        return block;
    if (!block) {
        if (g_hash_table_size(files->blocks) == MAX_BLOCKS)
            g_hash_table_remove_all(files->blocks);
        block = g_new(Block, 1);
        block->file = file;
        block->offset = offset;
        g_hash_table_add(files->blocks, block);
    }
    block->missed_in_batch = fill_block(file, block) ? 0 : files->batch;
    return block;
}

static bool read_file(KpSparseBytes *bytes, uint64_t at, void *buffer, size_t size_bytes)
{
    const KpProgramFile *file = (KpProgramFile *)bytes;

    if (at > file->identity.size_bytes || size_bytes > file->identity.size_bytes - at)
        return false;
    for (size_t done = 0, part = 0; done < size_bytes; done += part) {
        size_t skipped = (at + done) % KP_PAGE_BYTES;
        const Block *block = get_block(file, at + done - skipped);

        if (block->missed_in_batch)
            return false;
        part = MIN(size_bytes - done, KP_PAGE_BYTES - skipped);
        memcpy((uint8_t *)buffer + done, block->bytes + skipped, part);
    }
    return true;
}

static guint hash_identity(const void *identity)
{
    return g_int64_hash(&((const KpFileIdentity *)identity)->cache);
}

static gboolean identities_are_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(KpFileIdentity)) == 0;
}

static void free_file(void *data)
{
    KpProgramFile *file = data;

    kp_elf_symbols_free(file->symbols);
    kp_elf_image_free(file->image);
    g_free(file->name);
    g_free(file);
}

KpProgramFiles *kp_program_files_new(KpKernelData *data, const KpPageCache *pages,
                                     KpProgramRecords *records)
{
    KpProgramFiles *files = g_new0(KpProgramFiles, 1);

    files->data = data;
    files->pages = pages;
    files->records = records;
    files->files = g_hash_table_new_full(hash_identity, identities_are_equal, NULL, free_file);
    files->blocks = g_hash_table_new_full(hash_block, blocks_are_equal, g_free, NULL);
    files->batch = 1;
    return files;
}

void kp_program_files_start_batch(KpProgramFiles *files)
{
    files->batch++;
    KP_EACH_VALUE (KpProgramFile, file, files->files)
        file->mapped_memory = NULL;
}

size_t kp_program_files_size_bytes(const KpProgramFiles *files)
{
    return files->size_bytes;
}

static KpProgramFile *add_file(KpProgramFiles *files, const KpFileIdentity *identity,
                               const char *name)
{
    KpProgramFile *file = KP_NEW((KpProgramFile){{read_file}, files, *identity, g_strdup(name)});

    g_hash_table_insert(files->files, &file->identity, file);
    files->size_bytes += FILE_BYTES;
    return file;
}

KpProgramFile *kp_program_files_get(KpProgramFiles *files, uint64_t cache, uint64_t file)
{
    KpFileIdentity identity;
    char name[KP_GUEST_FILE_BYTES];

    if (!kp_file_identify(files->data, cache, &identity))
        return NULL;

    KpProgramFile *known = g_hash_table_lookup(files->files, &identity);
    if (known)
        return known;
    return (file ? kp_file_name(files->data, file, name)
                 : kp_cached_file_name(files->data, cache, name))
               ? add_file(files, &identity, name)
               : NULL;
}

KpProgramFile *kp_program_files_vdso(KpProgramFiles *files, const KpArea *area)
{
    /* A 32-bit process has another one. */
    KpFileIdentity identity = {.generation = area->start >> 32 != 0,
                               .size_bytes = area->end - area->start};

    return g_hash_table_lookup(files->files, &identity) ?: add_file(files, &identity, "[vdso]");
}

void kp_program_files_free(KpProgramFiles *files)
{
    g_hash_table_unref(files->blocks);
    g_hash_table_unref(files->files);
    g_free(files);
}

static size_t symbols_bytes(const KpProgramFile *file)
{
    return file->symbols ? kp_elf_symbols_size_bytes(file->symbols) : 0;
}

/* Returns whether nothing was missing. `offset` is that of some of its code. */
static bool read_tables(KpProgramFile *file, uint64_t offset)
{
    uint64_t address = 0;
    bool is_mapped =
        file->mapped_memory && kp_elf_image_code_address(file->image, offset, &address);
    KpLoadedCopy copy = {file->mapped_memory, file->mapped_at + offset - address};
    g_autoptr(KpElfSymbols) symbols = kp_elf_symbols_new(file->image, is_mapped ? &copy : NULL);
    bool is_whole = kp_elf_symbols_are_whole(symbols);

    /* The guest may have dropped pages since the read before. */
    if (!file->symbols || kp_elf_symbols_count(symbols) >= kp_elf_symbols_count(file->symbols)) {
        file->files->size_bytes -= symbols_bytes(file);
        kp_elf_symbols_free(file->symbols);
        file->symbols = g_steal_pointer(&symbols);
        file->files->size_bytes += symbols_bytes(file);
    }
    return (file->go.n_functions || kp_go_table_read(&file->go, file->image)) && is_whole;
}

bool kp_backoff_try(KpBackoff *backoff, uint64_t batch)
{
    if (batch < backoff->next_batch)
        return false;
    backoff->next_batch = batch + (1U << MIN(backoff->n_tries, MAX_BACKOFF_SHIFT));
    backoff->n_tries++;
    return true;
}

static void read_what_is_missing(KpProgramFile *file, uint64_t offset)
{
    if (!file->files->pages || !kp_backoff_try(&file->tries, file->files->batch))
        return;
    if (!file->image && (file->image = kp_elf_image_new(&file->bytes)))
        file->number = 0;
    if (file->image && file->files->size_bytes <= KP_MAX_TABLES_BYTES && read_tables(file, offset))
        file->tries.next_batch = UINT64_MAX;
}

bool kp_program_file_locate(KpProgramFile *file, uint64_t offset, uint64_t *address)
{
    read_what_is_missing(file, offset);
    if (!file->number)
        file->number = kp_program_records_add_file(file->files->records, file->name, file->image);
    *address = offset;
    return file->image ? kp_elf_image_code_address(file->image, offset, address)
                       : offset < UINT32_MAX;
}

/* Returns whether it has a name. Its size stays 0 if not even its bounds are known. */
static bool find_function(KpProgramFile *file, uint64_t address, KpFunction *function)
{
    KpFunction found;

    *function = (KpFunction){0};
    if (file->symbols && kp_elf_symbols_find(file->symbols, address, &found))
        *function = found;
    /* A symbol can be in the cache without its name. */
    if (!function->name && kp_go_table_find(&file->go, file->image, address, &found))
        *function = found;
    if (!function->size_bytes && kp_eh_frame_find(file->image, address, &found))
        *function = found;
    if (function->size_bytes)
        kp_program_records_add_function(file->files->records, file->number, function);

    g_autofree char *name = g_steal_pointer(&function->name);
    return name != NULL;
}

bool kp_program_file_function(KpProgramFile *file, uint64_t address, KpFunction *function)
{
    KpProgramFiles *files = file->files;
    uint64_t key = kp_program_address(file->number, address);
    Known *known = &files->known[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - N_KNOWN_BITS)];

    if (!file->image)
        return false;
    if (known->program_address != key || (known->batch && known->batch != files->batch)) {
        bool has_name = find_function(file, address, function);

        *known = (Known){key, has_name ? 0 : files->batch, function->start, function->size_bytes};
    }
    *function = (KpFunction){known->start, known->size_bytes};
    return !known->batch;
}
