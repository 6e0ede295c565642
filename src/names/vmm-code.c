#include "src/names/vmm-code.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/units.h"
#include "src/names/background-task.h"
#include "symbols/table/ranges.h"

/* An address in no mapping may be in a new library, but reading the maps holds up page faults. */
#define FIRST_REREAD_NS KP_NS_PER_S
#define LAST_REREAD_NS (60 * KP_NS_PER_S)

typedef struct {
    int proc_fd;
    GArray *mappings; /* NULL if they could not be read. */
    bool denied;
} MapsTask;

typedef struct {
    int *proc_fd; /* A counted reference. */
    KpVmmMapping mapping;
    KpVmmLoader loader;
    GBytes *build_id;
    void *contents;
    uint64_t shift;
} FileTask;

typedef struct {
    KpVmmCode *code;
    char *key;
    KpBackgroundTask *task;
} File;

typedef struct {
    KpVmmRegion public;
    File *file;
    bool ready;
    GDestroyNotify free_state;
} Region;

typedef struct {
    int *proc_fd; /* A counted reference to /proc/PID, which a reused pid cannot take over. */
    KpBackgroundTask *reading;
    uint64_t reread_ns;
    uint64_t pause_ns;
    bool hidden;
    GPtrArray *regions;
    KpRangeMap *index; /* Region * */
} Process;

struct KpVmmCode {
    KpVmmLoader loader;
    GHashTable *processes; /* By the VM's index. */
    GHashTable *files;     /* File by its key. The regions own them. */
};

static void close_fd(void *fd)
{
    if (*(int *)fd >= 0)
        close(*(int *)fd);
}

static void release_fd(int *fd)
{
    g_atomic_rc_box_release_full(fd, close_fd);
}

static void read_maps(void *data)
{
    MapsTask *task = data;
    int fd = openat(task->proc_fd, "maps", O_RDONLY | O_CLOEXEC);
    FILE *maps = fd < 0 ? NULL : fdopen(fd, "r");

    task->denied = !maps && (errno == EACCES || errno == EPERM);
    if (maps) {
        task->mappings = kp_vmm_maps_read(maps);
        (void)fclose(maps);
    }
}

static void free_maps_task(void *data)
{
    MapsTask *task = data;

    close_fd(&task->proc_fd);
    g_clear_pointer(&task->mappings, g_array_unref);
    g_free(task);
}

static void read_file(void *data)
{
    FileTask *task = data;
    const KpVmmMapping *mapping = &task->mapping;
    g_autoptr(KpElf) elf = kp_vmm_mapping_open(*task->proc_fd, mapping);

    if (elf && kp_elf_code_shift(elf, mapping->file_offset, mapping->size_bytes, &task->shift)) {
        int root_fd = openat(*task->proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);

        task->build_id = kp_elf_build_id(elf) ? g_bytes_ref(kp_elf_build_id(elf)) : NULL;
        task->contents = task->loader.load(g_steal_pointer(&elf), root_fd, mapping->path,
                                           task->loader.debug_dirs);
        close_fd(&root_fd);
    }
    g_clear_pointer(&task->proc_fd, release_fd);
}

static void free_file_task(void *data)
{
    FileTask *task = data;

    g_free(task->mapping.path);
    g_strfreev((char **)task->loader.debug_dirs);
    g_clear_pointer(&task->build_id, g_bytes_unref);
    if (task->contents)
        task->loader.free_contents(task->contents);
    g_free(task);
}

static void clear_file(void *data)
{
    File *file = data;

    if (g_hash_table_lookup(file->code->files, file->key) == file)
        g_hash_table_remove(file->code->files, file->key);
    g_free(file->key);
    kp_background_task_release(file->task);
}

static File *acquire_file(KpVmmCode *code, const Process *process, const KpVmmMapping *mapping)
{
    g_autofree char *key =
        g_strdup_printf("%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %s", mapping->device,
                        mapping->inode, mapping->file_offset, mapping->size_bytes, mapping->path);
    File *file = g_hash_table_lookup(code->files, key);
    const FileTask *earlier = file ? kp_background_task_result(file->task, 0) : NULL;

    /* A read that failed is tried again, since the VMM that it went through may have ended. */
    if (file && (!earlier || earlier->contents))
        return g_rc_box_acquire(file);

    FileTask *task =
        KP_NEW((FileTask){g_atomic_rc_box_acquire(process->proc_fd), *mapping, code->loader});
    task->mapping.path = g_strdup(mapping->path);
    task->loader.debug_dirs = g_strdupv((char **)code->loader.debug_dirs);
    file = g_rc_box_new(File);
    *file = (File){code, g_steal_pointer(&key),
                   kp_background_task_start(read_file, task, free_file_task)};
    g_hash_table_replace(code->files, file->key, file);
    return file;
}

static void clear_region(void *data)
{
    Region *region = data;

    if (region->public.state)
        region->free_state(region->public.state);
    if (region->file)
        g_rc_box_release_full(region->file, clear_file);
    g_free(region->public.mapping.path);
}

static void release_region(void *region)
{
    g_rc_box_release_full(region, clear_region);
}

static Region *region_at(const Process *process, uint64_t address)
{
    Region **region = (Region **)kp_range_map_find(process->index, address);

    return region ? *region : NULL;
}

static Region *keep_or_make_region(const KpVmmCode *code, const Process *process,
                                   const KpVmmMapping *mapping)
{
    Region *region = region_at(process, mapping->start);
    const KpVmmMapping *old = region ? &region->public.mapping : NULL;

    if (old && old->start == mapping->start && old->size_bytes == mapping->size_bytes &&
        old->inode == mapping->inode && old->file_offset == mapping->file_offset)
        return g_rc_box_acquire(region);
    region = g_rc_box_new0(Region);
    region->public.mapping = *mapping;
    region->public.mapping.path = g_strdup(mapping->path);
    region->free_state = code->loader.free_state;
    return region;
}

static void set_regions(const KpVmmCode *code, Process *process, const GArray *mappings)
{
    GPtrArray *regions = g_ptr_array_new_with_free_func(release_region);
    KpRangeMap *index = kp_range_map_new(sizeof(Region *));

    KP_EACH (const KpVmmMapping, mapping, mappings) {
        Region *region = keep_or_make_region(code, process, mapping);

        g_ptr_array_add(regions, region);
        kp_range_map_add(index, mapping->start, mapping->size_bytes, (const void *)&region);
    }
    g_clear_pointer(&process->regions, g_ptr_array_unref);
    kp_range_map_free(process->index);
    process->regions = regions;
    process->index = index;
}

/* False while the maps are being read. */
static bool refresh_maps(const KpVmmCode *code, Process *process, uint64_t deadline_ns)
{
    if (!process->reading && kp_now_ns() >= process->reread_ns) {
        MapsTask *task = KP_NEW((MapsTask){fcntl(*process->proc_fd, F_DUPFD_CLOEXEC, 0)});

        process->reading = kp_background_task_start(read_maps, task, free_maps_task);
    }

    const MapsTask *done =
        process->reading ? kp_background_task_result(process->reading, deadline_ns) : NULL;
    if (done) {
        if (done->mappings && done->mappings->len)
            set_regions(code, process, done->mappings);
        process->hidden = done->denied;
        process->pause_ns = CLAMP(2 * process->pause_ns, FIRST_REREAD_NS, LAST_REREAD_NS);
        process->reread_ns = kp_now_ns() + process->pause_ns;
        g_clear_pointer(&process->reading, kp_background_task_release);
    }
    return !process->reading;
}

static bool make_ready(KpVmmCode *code, const Process *process, Region *region,
                       uint64_t deadline_ns)
{
    KpVmmRegion *public = &region->public;

    if (region->ready)
        return true;
    if (!region->file)
        region->file = acquire_file(code, process, &public->mapping);

    const FileTask *done = kp_background_task_result(region->file->task, deadline_ns);
    if (done) {
        public->build_id = done->build_id;
        public->contents = done->contents;
        public->bias = public->mapping.start - public->mapping.file_offset - done->shift;
        region->ready = true;
    }
    return region->ready;
}

static Process *process_of(const KpVmmCode *code, uint32_t vm)
{
    return g_hash_table_lookup(code->processes, GUINT_TO_POINTER(vm));
}

KpVmmRegion *kp_vmm_code_find(KpVmmCode *code, uint32_t vm, uint64_t address, uint64_t deadline_ns,
                              bool *later)
{
    Process *process = process_of(code, vm);
    Region *region = process ? region_at(process, address) : NULL;

    if (process && !region && refresh_maps(code, process, deadline_ns))
        region = region_at(process, address);
    *later = process && !process->hidden;
    return region && make_ready(code, process, region, deadline_ns) ? &region->public : NULL;
}

void kp_vmm_code_preload(KpVmmCode *code, uint64_t deadline_ns)
{
    KP_EACH_VALUE (Process, process, code->processes) {
        /* A pause means that the maps have been read before. */
        if (process->pause_ns || !refresh_maps(code, process, deadline_ns))
            continue;
        for (unsigned i = 0; i < process->regions->len; i++)
            make_ready(code, process, process->regions->pdata[i], 0);
        for (unsigned i = 0; i < process->regions->len; i++)
            make_ready(code, process, process->regions->pdata[i], deadline_ns);
    }
}

bool kp_vmm_code_is_hidden(const KpVmmCode *code, uint32_t vm)
{
    const Process *process = process_of(code, vm);

    return process && process->hidden;
}

static void *new_process(const KpVm *vm, void *code)
{
    Process *process = g_new0(Process, 1);

    process->proc_fd = g_atomic_rc_box_new(int);
    *process->proc_fd =
        open(kp_format("/proc/%d", vm->record.pid), O_PATH | O_DIRECTORY | O_CLOEXEC);
    set_regions(code, process, NULL);
    return process;
}

void kp_vmm_code_follow(KpVmmCode *code, uint32_t vm, pid_t pid)
{
    if (!process_of(code, vm))
        g_hash_table_insert(code->processes, GUINT_TO_POINTER(vm),
                            new_process(&(KpVm){.record.pid = pid}, code));
}

void kp_vmm_code_follow_sampled(KpVmmCode *code, const KpVms *vms)
{
    kp_vms_fill_table(vms, code->processes, kp_vm_is_sampled, new_process, code);
}

void kp_vmm_code_forget(KpVmmCode *code, uint32_t vm)
{
    g_hash_table_remove(code->processes, GUINT_TO_POINTER(vm));
}

static void free_process(void *data)
{
    Process *process = data;

    kp_background_task_release(process->reading);
    g_ptr_array_unref(process->regions);
    kp_range_map_free(process->index);
    release_fd(process->proc_fd);
    g_free(process);
}

KpVmmCode *kp_vmm_code_new(const KpVmmLoader *loader)
{
    KpVmmCode *code = g_new0(KpVmmCode, 1);

    code->loader = *loader;
    code->loader.debug_dirs = g_strdupv((char **)loader->debug_dirs);
    code->processes = g_hash_table_new_full(NULL, NULL, NULL, free_process);
    code->files = g_hash_table_new(kp_text_hash, g_str_equal);
    return code;
}

void kp_vmm_code_free(KpVmmCode *code)
{
    g_hash_table_unref(code->processes);
    g_hash_table_unref(code->files);
    g_strfreev((char **)code->loader.debug_dirs);
    g_free(code);
}
