#include "symbols/guest/linux/programs/process.h"

#include <string.h>

#define MAX_TREE_DEPTH 64
#define MAX_SEARCHED_FDS 256
#define MAX_SEARCHED_RANGES 4096
#define LAST_USER_ADDRESS ((UINT64_C(1) << 56) - 1)
#define VM_EXEC 4

/* A maple tree's node is its parent, its pivots, and one slot more than it has pivots. */
#define MAPLE_NODE_BYTES 256
enum {
    MAPLE_LEAF = 1,
    MAPLE_RANGE = 2,
    MAPLE_RANGE_WITH_GAPS = 3
};

/* Both searches raise `start` to where the area, or the gap, that has the address starts. */

static uint64_t search_maple_tree(const KpLinux *kernel, uint64_t entry, uint64_t address,
                                  uint64_t *start)
{
    for (unsigned depth = 0; entry && depth < MAX_TREE_DEPTH; depth++) {
        uint64_t node[MAPLE_NODE_BYTES / sizeof(uint64_t)];
        unsigned type = entry >> 3 & 0xf;
        size_t n_pivots = type == MAPLE_RANGE_WITH_GAPS ? 9 : 15;
        const uint64_t *pivots = node + 1;
        size_t slot = 0;

        if (type < MAPLE_LEAF || type > MAPLE_RANGE_WITH_GAPS ||
            !kp_linux_read(kernel, (KpGuestVirt){entry - entry % MAPLE_NODE_BYTES}, node,
                           sizeof(node)))
            return 0;
        /* A pivot is the last address of its slot. 0 stands for the last one of the node. */
        while (slot < n_pivots && pivots[slot] < address && (pivots[slot] || slot == 0))
            slot++;
        *start = slot ? pivots[slot - 1] + 1 : *start;
        entry = pivots[n_pivots + slot];
        if (type == MAPLE_LEAF)
            return entry;
    }
    return 0;
}

static uint64_t search_red_black_tree(KpKernelData *data, uint64_t node, uint64_t address,
                                      uint64_t *start)
{
    for (unsigned depth = 0; node && depth < MAX_TREE_DEPTH; depth++) {
        uint64_t area = kp_field_owner(data, node, "vm_area_struct.vm_rb");
        uint64_t first = kp_member_follow(data, area, "vm_area_struct.vm_start");
        uint64_t end = kp_member_follow(data, area, "vm_area_struct.vm_end");

        if (address >= first)
            *start = address < end ? first : end;
        if (address >= first && address < end)
            return area;
        node =
            kp_member_follow(data, node, address < first ? "rb_node.rb_left" : "rb_node.rb_right");
    }
    return 0;
}

static bool find_area(KpKernelData *data, uint64_t mm, uint64_t address, KpArea *area,
                      uint64_t *start)
{
    /* Linux 6.1 replaced the red-black tree with a maple tree. */
    uint64_t maple_root = kp_member_follow(data, mm, "mm_struct.mm_mt.ma_root");
    uint64_t found =
        maple_root
            ? search_maple_tree(data->kernel, maple_root, address, start)
            : search_red_black_tree(data, kp_member_follow(data, mm, "mm_struct.mm_rb.rb_node"),
                                    address, start);

    *area = (KpArea){
        .start = kp_member_follow(data, found, "vm_area_struct.vm_start"),
        .end = kp_member_follow(data, found, "vm_area_struct.vm_end"),
        .file = kp_member_follow(data, found, "vm_area_struct.vm_file"),
        .file_offset = kp_member_follow(data, found, "vm_area_struct.vm_pgoff")
                       << data->kernel->paging.page_shift,
        .is_code = kp_member_follow(data, found, "vm_area_struct.vm_flags") & VM_EXEC,
        .has_private_pages = kp_member_follow(data, found, "vm_area_struct.anon_vma") != 0,
    };
    area->is_vdso =
        !area->file && area->start == kp_member_follow(data, mm, "mm_struct.context.vdso");
    /* The guest changes its trees while they are read, so the area that was found is checked. */
    return kp_member_follow(data, found, "vm_area_struct.vm_mm") == mm && address >= area->start &&
           address < area->end;
}

bool kp_process_find_area(KpKernelData *data, uint64_t mm, uint64_t address, KpArea *area)
{
    return find_area(data, mm, address, area, &(uint64_t){0});
}

/* The search goes down, since what is mapped first lies highest. */
uint64_t kp_process_find_library(KpKernelData *data, uint64_t mm, const char *name)
{
    char found[KP_GUEST_FILE_BYTES];
    uint64_t end = LAST_USER_ADDRESS;

    for (int i = 0; end && i < MAX_SEARCHED_RANGES; i++) {
        uint64_t start = 0;
        KpArea area;

        if (find_area(data, mm, end - 1, &area, &start) && area.is_code &&
            kp_file_name(data, area.file, found) && g_str_equal(found, name))
            return area.start + (area.end - area.start) / 2;
        end = start;
    }
    return 0;
}

static bool is_in_process(KpKernelData *data, uint64_t task, const KpSnapshot *snapshot)
{
    uint64_t leader = kp_member_follow(data, task, "task_struct.group_leader");
    char comm[KP_GUEST_COMM_BYTES + 1];

    kp_text_read(data, kp_field(data, leader, "task_struct.comm").address, comm, sizeof(comm));
    return kp_member_follow(data, task, "task_struct.mm") == snapshot->mm &&
           kp_member_read(data, task, "task_struct.tgid") == (uint32_t)snapshot->guest_pid &&
           strncmp(comm, snapshot->guest_comm, KP_GUEST_COMM_BYTES) == 0;
}

uint64_t kp_process_find_thread(KpKernelData *data, const KpSnapshot *snapshot)
{
    if (is_in_process(data, snapshot->task, snapshot))
        return snapshot->task;

    /* The sampled thread may have ended while its process runs on. */
    uint64_t owner = kp_member_follow(data, snapshot->mm, "mm_struct.owner");
    return is_in_process(data, owner, snapshot) ? owner : 0;
}

bool kp_process_paging(KpKernelData *data, uint64_t mm, KpPaging *paging)
{
    KpGuestVirt tables = {kp_member_follow(data, mm, "mm_struct.pgd")};
    KpTranslation root;

    *paging = data->kernel->paging;
    if (!kp_paging_translate(data->kernel->memory, paging, tables, &root))
        return false;
    paging->root = root.address;
    return true;
}

/* An overlay's file has no pages. Its private data is the real file or, from Linux 6.13, starts
 * with a pointer to that. */
static uint64_t find_real_file(KpKernelData *data, uint64_t file, const char *name)
{
    uint64_t private_data = kp_member_follow(data, file, "file.private_data");
    const uint64_t candidates[] = {private_data, kp_pointer_read(data, private_data)};
    char found[KP_GUEST_FILE_BYTES];

    for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++)
        if (kp_file_name(data, candidates[i], found) && g_str_equal(found, name))
            return candidates[i];
    return file;
}

uint64_t kp_process_find_open_file(KpKernelData *data, uint64_t task, const char *pattern)
{
    uint64_t table = kp_member_follow(data, kp_member_follow(data, task, "task_struct.files"),
                                      "files_struct.fdt");
    uint64_t files = kp_member_follow(data, table, "fdtable.fd");
    uint64_t n_fds = MIN(kp_member_read(data, table, "fdtable.max_fds"), MAX_SEARCHED_FDS);
    char name[KP_GUEST_FILE_BYTES];

    for (uint64_t fd = 0; files && fd < n_fds; fd++) {
        uint64_t file = kp_pointer_read(data, files + fd * sizeof(file));

        if (kp_file_name(data, file, name) && g_pattern_match_simple(pattern, name))
            return find_real_file(data, file, name);
    }
    return 0;
}

bool kp_dentry_name(KpKernelData *data, uint64_t dentry, char name[KP_GUEST_FILE_BYTES])
{
    kp_text_read(data, kp_member_follow(data, dentry, "dentry.d_name.name"), name,
                 KP_GUEST_FILE_BYTES);
    return *name && strlen(name) == kp_member_read(data, dentry, "dentry.d_name.len");
}

bool kp_file_name(KpKernelData *data, uint64_t file, char name[KP_GUEST_FILE_BYTES])
{
    return kp_dentry_name(data, kp_member_follow(data, file, "file.f_path.dentry"), name);
}
