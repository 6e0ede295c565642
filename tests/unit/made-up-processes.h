/* tests/unit/made-up-processes.h: a guest kernel's processes, and the files in its page cache. */
#pragma once

#include "symbols/guest/linux/programs/programs.h"
#include "tests/unit/made-up-btf.h"

#define GUEST_DIRECT_MAP UINT64_C(0xffff888000000000)
#define GUEST_PAGE_STRUCTS (GUEST_DIRECT_MAP + 0x10000)
#define GUEST_PAGE_STRUCT_BYTES 32
#define GUEST_UPTODATE 3
#define GUEST_MAX_AREAS 60
#define GUEST_MAX_MAPLE_AREAS 7
#define GUEST_SLOTS 64

#ifdef __aarch64__
#define GUEST_MACHINE KP_MACHINE_ARM64
#define GUEST_HUGE_PAGE 1
#else
#define GUEST_MACHINE KP_MACHINE_X86_64
#define GUEST_HUGE_PAGE 0x81
#endif

typedef struct {
    KpGuestMemory memory;
    uint8_t *ram;
    uint64_t ram_bytes;
    uint64_t used_bytes;
    bool is_old; /* As Linux 5.10: a red-black tree of areas, and no folios. */
    KpLinux kernel;
    KpKernelData data;
} Guest;

typedef struct {
    uint64_t file; /* Its struct file. */
    uint64_t cache;
    uint64_t inode;
    uint64_t contents; /* Its pages lie one after the other. */
    uint64_t size_bytes;
} GuestFile;

typedef struct {
    KpSnapshot snapshot;
    uint64_t tables;
    uint64_t areas[GUEST_MAX_AREAS]; /* Ascending. */
    size_t n_areas;
} GuestProcess;

static inline bool guest_read(KpGuestMemory *memory, KpGuestPhys start, void *buffer, size_t size)
{
    const Guest *guest = (Guest *)memory;
    bool is_ram = start.gpa <= guest->ram_bytes && size <= guest->ram_bytes - start.gpa;

    if (is_ram)
        memcpy(buffer, guest->ram + start.gpa, size);
    else
        memset(buffer, 0, size);
    return is_ram;
}

static inline uint64_t *guest_word(const Guest *guest, uint64_t address)
{
    return (uint64_t *)(guest->ram + (address - GUEST_DIRECT_MAP));
}

static inline uint64_t *guest_member(Guest *guest, uint64_t base, const char *path)
{
    return guest_word(guest, kp_field(&guest->data, base, path).address);
}

/* It is aligned to its size, which is a power of two. */
static inline uint64_t guest_allocate(Guest *guest, uint64_t size_bytes)
{
    uint64_t start = (guest->used_bytes + size_bytes - 1) & -size_bytes;

    guest->used_bytes = start + size_bytes;
    g_assert(guest->used_bytes <= guest->ram_bytes);
    return GUEST_DIRECT_MAP + start;
}

static inline KpBtf *guest_types(bool is_old)
{
    const char *const structs[][2] = {
        {"task_struct", "mm tgid group_leader files comm:2 real_parent"},
        {"files_struct", "fdt"},
        {"fdtable", "max_fds fd"},
        {"rb_node", "rb_left rb_right"},
        {"root", is_old ? "rb_node" : "ma_root"},
        {"context", "vdso"},
        {"mm_struct", is_old ? "mm_rb:root pgd owner context:context start_code"
                             : "mm_mt:root pgd owner context:context start_code"},
        {"vm_area_struct",
         "vm_start vm_end vm_mm vm_file vm_pgoff vm_flags anon_vma vm_rb:rb_node"},
        {"path", "dentry"},
        {"file", "f_path:path f_mapping private_data"},
        {"qstr", "len name"},
        {"links", "d_alias"},
        {"dentry", "d_name:qstr d_inode d_u:links"},
        {"hlist_head", "first"},
        {"inode", "i_ino i_generation i_size i_mtime_sec i_mtime_nsec i_dentry:hlist_head"},
        {"xarray", "xa_head"},
        {"address_space", "host i_pages:xarray"},
        {"xa_node", "shift slots:64"},
        {"page", is_old ? "flags lru mapping index" : "flags lru others:2"},
        {is_old ? "other" : "folio", "flags lru mapping index"},
    };
    struct btf *types = made_up_btf_new();

    for (size_t i = 0; i < G_N_ELEMENTS(structs); i++)
        made_up_struct(types, structs[i][0], structs[i][1]);
    btf__add_enum(types, "pageflags", 4);
    btf__add_enum_value(types, "PG_uptodate", GUEST_UPTODATE);

    KpBtf *btf = made_up_btf_finish(types);
    btf__free(types);
    return btf;
}

static inline Guest *guest_new(uint64_t ram_bytes, bool is_old)
{
    Guest *guest = g_new0(Guest, 1);

    *guest = (Guest){{.read = guest_read, .machine = GUEST_MACHINE},
                     g_malloc0(ram_bytes),
                     ram_bytes,
                     GUEST_PAGE_STRUCTS - GUEST_DIRECT_MAP +
                         ram_bytes / KP_PAGE_BYTES * GUEST_PAGE_STRUCT_BYTES,
                     is_old};
    guest->kernel = (KpLinux){&guest->memory, {{0x1000}, 4, 12, 48}, .btf = guest_types(is_old)};
    guest->data = kp_kernel_data(&guest->kernel);
    guest_word(guest, GUEST_DIRECT_MAP + 0x1000)[GUEST_DIRECT_MAP >> 39 & 511] = 0x2000 | 3;
    guest_word(guest, GUEST_DIRECT_MAP + 0x2000)[0] = GUEST_HUGE_PAGE;
    return guest;
}

static inline void guest_free(Guest *guest)
{
    kp_kernel_data_clear(&guest->data);
    kp_btf_free(guest->kernel.btf);
    g_free(guest->ram);
    g_free(guest);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guest, guest_free)

/* A file's xarray has two levels, or three if it is large. Returns the slot for a page. */
static inline uint64_t *guest_slot(Guest *guest, const GuestFile *file, uint64_t index)
{
    uint64_t *entry = guest_member(guest, file->cache, "address_space.i_pages.xa_head");

    for (int shift = file->size_bytes > 16 * KP_MIB ? 12 : 6; shift >= 0; shift -= 6) {
        if (!*entry)
            *entry = guest_allocate(guest, 1024) + 2;
        *guest_member(guest, *entry - 2, "xa_node.shift") = (uint64_t)shift;
        entry = guest_member(guest, *entry - 2, "xa_node.slots") + (index >> shift) % GUEST_SLOTS;
    }
    return entry;
}

static inline uint64_t guest_page_struct(uint64_t address)
{
    return GUEST_PAGE_STRUCTS +
           (address - GUEST_DIRECT_MAP) / KP_PAGE_BYTES * GUEST_PAGE_STRUCT_BYTES;
}

/* Puts all of a file in the page cache, in folios of that many pages. */
static inline void guest_cache(Guest *guest, const GuestFile *file, uint64_t folio_pages)
{
    for (uint64_t index = 0; index * KP_PAGE_BYTES < file->size_bytes; index++) {
        uint64_t folio = guest_page_struct(file->contents + index * KP_PAGE_BYTES);
        uint64_t first = index - index % folio_pages;

        *guest_slot(guest, file, index) = index == first ? folio : first % GUEST_SLOTS * 4 + 2;
        if (index == first)
            memcpy(guest_word(guest, folio),
                   (uint64_t[]){1 << GUEST_UPTODATE, 0, file->cache, index},
                   GUEST_PAGE_STRUCT_BYTES);
    }
}

/* Evicts the pages that hold any of these bytes. Each leaves a shadow entry, which is odd. */
static inline void guest_evict(Guest *guest, const GuestFile *file, uint64_t offset,
                               uint64_t size_bytes)
{
    for (uint64_t index = offset / KP_PAGE_BYTES; index * KP_PAGE_BYTES < offset + size_bytes;
         index++) {
        *guest_slot(guest, file, index) = 0x12345;
        memset(guest_word(guest, guest_page_struct(file->contents + index * KP_PAGE_BYTES)), 0,
               GUEST_PAGE_STRUCT_BYTES);
    }
}

static inline GuestFile guest_add_file(Guest *guest, const char *name, const void *contents,
                                       size_t size_bytes, uint64_t folio_pages)
{
    uint64_t room_bytes =
        MAX(UINT64_C(1) << g_bit_storage(size_bytes), folio_pages * KP_PAGE_BYTES);
    uint64_t dentry = guest_allocate(guest, 64), text = guest_allocate(guest, 64);
    GuestFile file = {guest_allocate(guest, 64), guest_allocate(guest, 64),
                      guest_allocate(guest, 64), guest_allocate(guest, room_bytes), size_bytes};

    g_strlcpy((char *)guest_word(guest, text), name, 64);
    memcpy(guest_word(guest, file.contents), contents, size_bytes);
    *guest_member(guest, dentry, "dentry.d_name.len") = strlen(name);
    *guest_member(guest, dentry, "dentry.d_name.name") = text;
    *guest_member(guest, dentry, "dentry.d_inode") = file.inode;
    *guest_member(guest, file.file, "file.f_path.dentry") = dentry;
    *guest_member(guest, file.file, "file.f_mapping") = file.cache;
    *guest_member(guest, file.cache, "address_space.host") = file.inode;
    *guest_member(guest, file.inode, "inode.i_size") = size_bytes;
    *guest_member(guest, file.inode, "inode.i_dentry.first") =
        kp_field(&guest->data, dentry, "dentry.d_u.d_alias").address;
    guest_cache(guest, &file, folio_pages);
    return file;
}

static inline GuestProcess guest_add_process(Guest *guest, int32_t pid)
{
    GuestProcess process = {{.flags = KP_SNAPSHOT_IN_GUEST | KP_SNAPSHOT_HAS_TASK,
                             .task = guest_allocate(guest, 64),
                             .mm = guest_allocate(guest, 64),
                             .guest_pid = pid,
                             .guest_comm = "server"},
                            guest_allocate(guest, KP_PAGE_BYTES)};
    uint64_t task = process.snapshot.task;

    *guest_member(guest, task, "task_struct.mm") = process.snapshot.mm;
    *guest_member(guest, task, "task_struct.tgid") = (uint64_t)pid;
    *guest_member(guest, task, "task_struct.group_leader") = task;
    memcpy(guest_member(guest, task, "task_struct.comm"), "server", strlen("server"));
    *guest_member(guest, process.snapshot.mm, "mm_struct.pgd") = process.tables;
    return process;
}

static inline void guest_open(Guest *guest, const GuestProcess *process, const GuestFile *file)
{
    uint64_t files = guest_allocate(guest, 8), table = guest_allocate(guest, 16);
    uint64_t fds = guest_allocate(guest, 64);

    *guest_member(guest, process->snapshot.task, "task_struct.files") = files;
    *guest_member(guest, files, "files_struct.fdt") = table;
    *guest_member(guest, table, "fdtable.max_fds") = 8;
    *guest_member(guest, table, "fdtable.fd") = fds;
    guest_word(guest, fds)[3] = file->file;
}

static inline uint64_t *guest_page_entry(Guest *guest, const GuestProcess *process,
                                         uint64_t address)
{
    uint64_t *table = guest_word(guest, process->tables);

    for (int shift = 39; shift > 12; shift -= 9) {
        uint64_t *entry = &table[address >> shift & 511];

        if (!*entry)
            *entry = (guest_allocate(guest, KP_PAGE_BYTES) - GUEST_DIRECT_MAP) | 3;
        table = guest_word(guest, GUEST_DIRECT_MAP + (*entry & -KP_PAGE_BYTES));
    }
    return &table[address >> 12 & 511];
}

static inline void guest_link_areas(Guest *guest, const GuestProcess *process)
{
    uint64_t *link = guest_word(guest, process->snapshot.mm);
    uint64_t root = guest_allocate(guest, 256), leaf = guest_allocate(guest, 256);

    if (!guest->is_old) {
        *link = root | 3 << 3 | 2;
        guest_word(guest, root)[1] = 0xfff;
        guest_word(guest, root)[11] = leaf | 1 << 3;
    }
    for (size_t i = 0; i < process->n_areas; i++) {
        uint64_t area = process->areas[i];

        if (guest->is_old) {
            *link = kp_field(&guest->data, area, "vm_area_struct.vm_rb").address;
            link = guest_member(guest, *link, "rb_node.rb_right");
            continue;
        }
        guest_word(guest, leaf)[1 + 2 * i] =
            *guest_member(guest, area, "vm_area_struct.vm_start") - 1;
        guest_word(guest, leaf)[2 + 2 * i] =
            *guest_member(guest, area, "vm_area_struct.vm_end") - 1;
        guest_word(guest, leaf)[17 + 2 * i] = area;
    }
}

/* Adds an area of code, above all earlier ones or in place of the last one, and returns it. With a
 * `file` that has no struct file, the area is anonymous. */
static inline uint64_t guest_add_area(Guest *guest, GuestProcess *process, const GuestFile *file,
                                      uint64_t start, uint64_t offset, uint64_t size_bytes)
{
    uint64_t area = guest_allocate(guest, 128);

    memcpy(guest_word(guest, area),
           (uint64_t[]){start, start + size_bytes, process->snapshot.mm, file->file,
                        offset / KP_PAGE_BYTES, 5},
           6 * sizeof(uint64_t));
    if (process->n_areas && *guest_word(guest, process->areas[process->n_areas - 1]) == start)
        process->n_areas--;
    g_assert(process->n_areas < (guest->is_old ? GUEST_MAX_AREAS : GUEST_MAX_MAPLE_AREAS));
    process->areas[process->n_areas++] = area;
    guest_link_areas(guest, process);
    return area;
}

static inline void guest_map_pages(Guest *guest, const GuestProcess *process, uint64_t contents,
                                   uint64_t start, uint64_t size_bytes)
{
    for (uint64_t done = 0; done < size_bytes; done += KP_PAGE_BYTES)
        *guest_page_entry(guest, process, start + done) = (contents + done - GUEST_DIRECT_MAP) | 3;
}

/* The same as guest_add_area(), and the area has all of its pages. */
static inline uint64_t guest_map(Guest *guest, GuestProcess *process, const GuestFile *file,
                                 uint64_t start, uint64_t offset, uint64_t size_bytes)
{
    guest_map_pages(guest, process, file->contents + offset, start, size_bytes);
    return guest_add_area(guest, process, file, start, offset, size_bytes);
}

/* What the BPF program would take at this address now, but for the stack. */
static inline KpSnapshot guest_sample(Guest *guest, const GuestProcess *process, uint64_t ip)
{
    KpSnapshot snapshot = process->snapshot;
    uint64_t page = *guest_page_entry(guest, process, ip) & -KP_PAGE_BYTES;

    snapshot.ip = snapshot.user.ip = ip;
    if (page) {
        snapshot.user.physical_ip = page + ip % KP_PAGE_BYTES;
        snapshot.user.code_word = kp_memory_u64(&guest->memory, snapshot.user.physical_ip & ~7ULL);
    }
    return snapshot;
}
