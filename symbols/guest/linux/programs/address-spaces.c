#include "symbols/guest/linux/programs/address-spaces.h"

#include <string.h>

/* A process that has had no sample for this many batches is forgotten. So is the fact that one of
 * its ranges had other code. */
#define KEPT_BATCHES 64
/* A range that has changed once is trusted again after this many batches. */
#define SETTLING_BATCHES 4
#define MAX_REMEMBERED_AREAS 1024
#define MAX_SPACES 16384
/* This bounds the work of each batch in a guest whose page cache can never be read. */
#define MAX_ANCESTOR_WALKS 32

typedef struct {
    uint64_t batch; /* The last one in which a range was seen with other code; or 0. */
    bool recurs;
} Change;

typedef struct {
    KpArea area;
    KpProgramFile *file; /* NULL for memory that maps none. */
    uint64_t batch;      /* The last one in which the process was seen to have this. */
    Change change;
} Mapped;

struct KpAddressSpace {
    KpSparseBytes memory;
    KpSparseBytes memory_or_files;
    KpAddressSpaces *spaces;
    uint64_t mm;
    int32_t pid;
    char comm[KP_GUEST_COMM_BYTES];
    uint64_t task; /* One of its threads. */
    KpPaging paging;
    uint64_t batch;
    GArray *mapped;
    KpPerfMap *perf_map; /* NULL unless it has one open. */
    uint64_t perf_map_cache;
    uint64_t perf_map_batch;
    KpHotSpot *jvm;
    KpPython *python;
    KpBackoff jvm_tries, python_tries;
};

struct KpAddressSpaces {
    KpKernelData *data;
    KpPageCache *pages;
    KpProgramRecords *records;
    KpProgramFiles *files;
    KpRuntimeNames *names;
    GHashTable *spaces; /* By mm. */
    uint64_t batch;
    unsigned n_ancestor_walks; /* In this batch. */
};

static void forget_runtimes(KpAddressSpace *space)
{
    g_clear_pointer(&space->perf_map, kp_perf_map_free);
    g_clear_pointer(&space->jvm, g_free);
    g_clear_pointer(&space->python, g_free);
    space->jvm_tries = space->python_tries = (KpBackoff){0};
}

static void free_space(void *data)
{
    KpAddressSpace *space = data;

    g_array_unref(space->mapped);
    forget_runtimes(space);
    g_free(space);
}

KpAddressSpaces *kp_address_spaces_new(KpKernelData *data, KpPageCache *pages,
                                       KpProgramRecords *records)
{
    return KP_NEW((KpAddressSpaces){
        data, pages, records, kp_program_files_new(data, pages, records),
        kp_runtime_names_new(records), g_hash_table_new_full(NULL, NULL, NULL, free_space), 1});
}

static gboolean is_forgotten(G_GNUC_UNUSED void *mm, void *value, void *data)
{
    const KpAddressSpace *space = value;

    return space->spaces->batch - space->batch > GPOINTER_TO_UINT(data);
}

void kp_address_spaces_start_batch(KpAddressSpaces *spaces)
{
    unsigned kept_batches = g_hash_table_size(spaces->spaces) < MAX_SPACES ? KEPT_BATCHES : 1;

    spaces->batch++;
    spaces->n_ancestor_walks = 0;
    kp_program_files_start_batch(spaces->files);
    kp_runtime_names_start_batch(spaces->names);
    g_hash_table_foreach_remove(spaces->spaces, is_forgotten, GUINT_TO_POINTER(kept_batches));
}

size_t kp_address_spaces_size_bytes(const KpAddressSpaces *spaces)
{
    size_t size_bytes = kp_program_files_size_bytes(spaces->files);

    KP_EACH_VALUE (const KpAddressSpace, space, spaces->spaces)
        size_bytes += space->mapped->len * sizeof(Mapped) +
                      (space->perf_map ? kp_perf_map_size_bytes(space->perf_map) : 0);
    return size_bytes;
}

void kp_address_spaces_free(KpAddressSpaces *spaces)
{
    g_hash_table_unref(spaces->spaces);
    kp_program_files_free(spaces->files);
    kp_runtime_names_free(spaces->names);
    g_free(spaces);
}

static bool read_memory(KpSparseBytes *bytes, uint64_t at, void *buffer, size_t size_bytes)
{
    const KpAddressSpace *space = (KpAddressSpace *)bytes;

    return (int64_t)at > 0 && kp_paging_read(space->spaces->data->kernel->memory, &space->paging,
                                             (KpGuestVirt){at}, buffer, size_bytes);
}

/* A process maps a file's page only once it has used it, but read-ahead may have cached it. */
static bool read_memory_or_files(KpSparseBytes *bytes, uint64_t at, void *buffer, size_t size_bytes)
{
    KpAddressSpace *space =
        (KpAddressSpace *)((char *)bytes - offsetof(KpAddressSpace, memory_or_files));
    KpKernelData *data = space->spaces->data;
    KpArea area;

    if (read_memory(&space->memory, at, buffer, size_bytes))
        return true;
    if (!kp_process_find_area(data, space->mm, at, &area) || !area.file || area.has_private_pages ||
        size_bytes > area.end - at)
        return false;

    KpProgramFile *file =
        kp_program_files_get(space->spaces->files, kp_file_cache(data, area.file), area.file);
    return file &&
           kp_sparse_read(&file->bytes, area.file_offset + (at - area.start), buffer, size_bytes);
}

/* NULL if the snapshot's process is gone. */
static KpAddressSpace *get_space(KpAddressSpaces *spaces, const KpSnapshot *snapshot)
{
    void *key = GSIZE_TO_POINTER(snapshot->mm);
    KpAddressSpace *space = g_hash_table_lookup(spaces->spaces, key);
    uint64_t task = kp_process_find_thread(spaces->data, snapshot);

    if (!task)
        return NULL;
    if (!space) {
        space =
            KP_NEW((KpAddressSpace){{read_memory}, {read_memory_or_files}, spaces, snapshot->mm});
        space->mapped = g_array_new(false, false, sizeof(Mapped));
        g_hash_table_insert(spaces->spaces, key, space);
    }
    /* The kernel gives the mm of a process that has ended to another. */
    if (space->pid != snapshot->guest_pid ||
        memcmp(space->comm, snapshot->guest_comm, sizeof(space->comm)) != 0) {
        g_array_set_size(space->mapped, 0);
        forget_runtimes(space);
        space->pid = snapshot->guest_pid;
        memcpy(space->comm, snapshot->guest_comm, sizeof(space->comm));
        space->batch = space->perf_map_batch = 0;
    }
    if (space->batch != spaces->batch &&
        !kp_process_paging(spaces->data, space->mm, &space->paging))
        return NULL;
    space->batch = spaces->batch;
    space->task = task;
    return space;
}

static uint64_t offset_in_file(const Mapped *mapped, uint64_t address)
{
    return (mapped->area.is_vdso ? 0 : mapped->area.file_offset) + (address - mapped->area.start);
}

static bool has_same_code(const Mapped *a, const Mapped *b)
{
    return a->file == b->file && (!a->file || offset_in_file(a, 0) == offset_in_file(b, 0));
}

/* The samples from before one change can lie in two batches. */
static Change change_in(uint64_t batch, Change last)
{
    return (Change){batch, last.batch && batch - last.batch <= KEPT_BATCHES &&
                               (last.recurs || batch - last.batch > 1)};
}

/* Takes the place of what was in its range before. */
static Mapped *remember(KpAddressSpace *space, Mapped mapped)
{
    for (guint i = space->mapped->len; i-- > 0;) {
        const Mapped *old = &g_array_index(space->mapped, Mapped, i);

        if (old->area.end <= mapped.area.start || old->area.start >= mapped.area.end)
            continue;

        Change change =
            has_same_code(old, &mapped) ? old->change : change_in(mapped.batch, old->change);
        mapped.change =
            (Change){MAX(mapped.change.batch, change.batch), mapped.change.recurs || change.recurs};
        g_array_remove_index_fast(space->mapped, i);
    }
    if (space->mapped->len == MAX_REMEMBERED_AREAS)
        g_array_remove_index_fast(space->mapped, 0);
    g_array_append_val(space->mapped, mapped);
    return &g_array_index(space->mapped, Mapped, space->mapped->len - 1);
}

/* The result lasts until the next call. */
static Mapped *find_mapped(KpAddressSpace *space, uint64_t address)
{
    KpAddressSpaces *spaces = space->spaces;
    Mapped found = {.batch = spaces->batch};
    const KpArea *area = &found.area;

    KP_EACH (Mapped, mapped, space->mapped)
        if (mapped->batch == spaces->batch && address >= mapped->area.start &&
            address < mapped->area.end)
            return mapped;
    if (!kp_process_find_area(spaces->data, space->mm, address, &found.area) || !area->is_code)
        return NULL;
    if (area->is_vdso)
        found.file = kp_program_files_vdso(spaces->files, area);
    else if (area->file)
        found.file = kp_program_files_get(spaces->files, kp_file_cache(spaces->data, area->file),
                                          area->file);
    if (area->file && !found.file)
        return NULL;
    if (found.file) {
        found.file->mapped_memory = &space->memory;
        found.file->mapped_at = -offset_in_file(&found, 0);
    }
    return remember(space, found);
}

typedef struct {
    KpSparseBytes bytes;
    const KpPageCache *pages;
    uint64_t cache;
} GrowingFile;

/* Its last page changes, so no copy of it is kept. No read crosses the end of a page. */
static bool read_growing_file(KpSparseBytes *bytes, uint64_t at, void *buffer, size_t size_bytes)
{
    const GrowingFile *file = (GrowingFile *)bytes;
    uint8_t page[KP_PAGE_BYTES];
    size_t skipped = at % KP_PAGE_BYTES;

    if (size_bytes > sizeof(page) - skipped ||
        !kp_page_cache_read(file->pages, file->cache, at - skipped, page))
        return false;
    memcpy(buffer, page + skipped, size_bytes);
    return true;
}

/* The name has the pid that the process sees in its container, so any pid will do. */
static void update_perf_map(KpAddressSpace *space)
{
    KpAddressSpaces *spaces = space->spaces;
    KpFileIdentity identity;

    if (!spaces->pages || !spaces->pages->page_structs || space->perf_map_batch == spaces->batch)
        return;
    space->perf_map_batch = spaces->batch;

    uint64_t file = kp_process_find_open_file(spaces->data, space->task, "perf-*.map");
    GrowingFile growing = {{read_growing_file}, spaces->pages, kp_file_cache(spaces->data, file)};
    bool is_open = kp_file_identify(spaces->data, growing.cache, &identity);
    if (!is_open || growing.cache != space->perf_map_cache)
        g_clear_pointer(&space->perf_map, kp_perf_map_free);
    if (!is_open)
        return;
    if (kp_address_spaces_size_bytes(spaces) > KP_MAX_TABLES_BYTES) {
        g_clear_pointer(&space->perf_map, kp_perf_map_free);
        return;
    }
    space->perf_map = space->perf_map ?: kp_perf_map_new(spaces->records);
    space->perf_map_cache = growing.cache;
    kp_perf_map_update(space->perf_map, &growing.bytes, identity.size_bytes);
}

static bool find_in_perf_map(KpAddressSpace *space, uint64_t address, KpCode *code)
{
    KpJitFunction function;

    update_perf_map(space);
    if (!space->perf_map || !kp_perf_map_find(space->perf_map, address, &function))
        return false;
    *code = (KpCode){function.program_address + (address - function.start),
                     NULL,
                     &space->memory,
                     address,
                     {function.start, function.size_bytes},
                     true};
    return true;
}

static bool find_in_file(KpProgramFile *file, uint64_t offset, KpCode *code)
{
    *code = (KpCode){.file = file};
    if (!kp_program_file_locate(file, offset, &code->address))
        return false;
    code->program_address = kp_program_address(file->number, code->address);
    code->bytes = file->image ? &file->image->loaded : NULL;
    code->is_named = kp_program_file_function(file, code->address, &code->function);
    return true;
}

/* `code` is in a file with an image, and the process has it at `address`. */
static KpRuntime runtime_in(KpAddressSpace *space, const KpCode *code, uint64_t address)
{
    return (KpRuntime){&space->memory_or_files, code->file->name, code->file->symbols,
                       address - code->address, space->spaces->names};
}

static void look_for_jvm(KpAddressSpace *space)
{
    KpAddressSpaces *spaces = space->spaces;
    KpCode code;

    if (space->jvm || !spaces->pages || !spaces->pages->page_structs ||
        !kp_backoff_try(&space->jvm_tries, spaces->batch))
        return;

    uint64_t address = kp_process_find_library(spaces->data, space->mm, "libjvm.so");
    const Mapped *mapped = address ? find_mapped(space, address) : NULL;
    if (!mapped || !mapped->file ||
        !find_in_file(mapped->file, offset_in_file(mapped, address), &code) || !code.file->symbols)
        return;

    KpRuntime runtime = runtime_in(space, &code, address);
    space->jvm = kp_hotspot_new(&runtime);
}

static bool find_in_jvm(KpAddressSpace *space, uint64_t address, KpCode *code)
{
    KpJavaCode java;

    look_for_jvm(space);

    uint64_t program_address = space->jvm ? kp_hotspot_find(space->jvm, address, &java) : 0;
    if (program_address)
        *code = (KpCode){program_address, NULL, &space->memory, address, .is_named = true, java};
    return program_address != 0;
}

static void look_for_python(KpAddressSpace *space, const KpCode *code, uint64_t address)
{
    const char *name = code->file->name;

    if (space->python || !code->file->symbols ||
        !(g_str_has_prefix(name, "python") || g_str_has_prefix(name, "libpython")) ||
        !kp_backoff_try(&space->python_tries, space->spaces->batch))
        return;

    KpRuntime runtime = runtime_in(space, code, address);
    space->python = kp_python_new(&runtime);
}

const KpHotSpot *kp_address_space_jvm(const KpAddressSpace *space)
{
    return space->jvm;
}

const KpPython *kp_address_space_python(const KpAddressSpace *space)
{
    return space->python;
}

static bool find_in_mapped(KpAddressSpace *space, const Mapped *mapped, uint64_t address,
                           KpCode *code)
{
    *code = (KpCode){KP_UNKNOWN_PROGRAM_ADDRESS, NULL, &space->memory, address};
    if (mapped->file && !find_in_file(mapped->file, offset_in_file(mapped, address), code))
        return false;
    if (code->file)
        look_for_python(space, code, address);
    else if (find_in_jvm(space, address, code))
        return true;
    /* V8 also lists the parts of its own library that have no symbols. The open files of a process
     * that runs only code from files are searched once. */
    if (!code->is_named && (!code->file || space->perf_map || !space->perf_map_batch))
        find_in_perf_map(space, address, code);
    return true;
}

static bool is_steady(const KpAddressSpace *space, const Mapped *mapped)
{
    return mapped &&
           (!mapped->change.batch || space->spaces->batch - mapped->change.batch >
                                         (mapped->change.recurs ? KEPT_BATCHES : SETTLING_BATCHES));
}

bool kp_address_space_find(KpAddressSpace *space, uint64_t address, KpCode *code)
{
    const Mapped *mapped = find_mapped(space, address);

    return is_steady(space, mapped) && find_in_mapped(space, mapped, address, code);
}

static bool has_same_word(const KpAddressSpaces *spaces, const KpUserState *user)
{
    return kp_memory_u64(spaces->data->kernel->memory, user->physical_ip & ~UINT64_C(7)) ==
           user->code_word;
}

/* The file of which the sampled page is a part, unless the page has had other contents since. */
static KpProgramFile *find_sampled_file(const KpAddressSpaces *spaces, const KpUserState *user,
                                        uint64_t *offset)
{
    uint64_t cache;

    if (!spaces->pages || !user->physical_ip ||
        !kp_page_cache_find_owner(spaces->pages, (KpGuestPhys){user->physical_ip}, &cache,
                                  offset) ||
        !has_same_word(spaces, user))
        return NULL;
    return kp_program_files_get(spaces->files, cache, 0);
}

static bool maps_sampled_page(const KpAddressSpace *space, const KpUserState *user)
{
    KpTranslation now;

    return !user->physical_ip ||
           (kp_paging_translate(space->spaces->data->kernel->memory, &space->paging,
                                (KpGuestVirt){user->ip}, &now) &&
            now.address.gpa == user->physical_ip && has_same_word(space->spaces, user));
}

bool kp_address_spaces_find(KpAddressSpaces *spaces, const KpSnapshot *snapshot,
                            const KpUserState *user, KpCode *code, KpAddressSpace **space)
{
    KpAddressSpace *process = get_space(spaces, snapshot);
    Mapped *mapped = process ? find_mapped(process, user->ip) : NULL;
    uint64_t offset = 0;

    if (mapped && spaces->pages)
        kp_page_cache_learn(spaces->pages, &process->paging, &mapped->area, user->ip);
    else if (spaces->pages && spaces->n_ancestor_walks++ < MAX_ANCESTOR_WALKS)
        kp_page_cache_learn_from_ancestors(spaces->pages, snapshot->task);

    KpProgramFile *sampled = find_sampled_file(spaces, user, &offset);
    bool is_still_there =
        sampled ? mapped && mapped->file == sampled && offset_in_file(mapped, user->ip) == offset
                : is_steady(process, mapped) && maps_sampled_page(process, user);
    if (sampled && mapped && !is_still_there)
        mapped->change = change_in(spaces->batch, mapped->change);
    *space = is_still_there ? process : NULL;
    if (is_still_there)
        return find_in_mapped(process, mapped, user->ip, code);
    return sampled && find_in_file(sampled, offset, code);
}
