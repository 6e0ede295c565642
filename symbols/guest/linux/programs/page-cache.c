#include "symbols/guest/linux/programs/page-cache.h"

#include "base/units.h"

#define MAX_XARRAY_DEPTH 16
#define MAX_FOLIO_ORDER 13
#define MAX_ANCESTORS 16
/* Both architectures align the array of struct page to far more than this. */
#define PAGE_STRUCTS_ALIGNMENT (UINT64_C(64) << 10)

/* Folios came with Linux 5.16. Before it, the first struct page of a large page has these. */
#define FOLIO_CACHE "folio.mapping|page.mapping"
#define FOLIO_INDEX "folio.index|page.index"
#define FOLIO_FLAGS "page.flags"

uint64_t kp_file_cache(KpKernelData *data, uint64_t file)
{
    return kp_member_follow(data, file, "file.f_mapping");
}

bool kp_file_identify(KpKernelData *data, uint64_t cache, KpFileIdentity *identity)
{
    uint64_t inode = kp_member_follow(data, cache, "address_space.host");

    *identity = (KpFileIdentity){
        cache,
        kp_member_read(data, inode, "inode.i_ino"),
        kp_member_read(data, inode, "inode.i_generation"),
        kp_member_read(data, inode, "inode.i_size"),
        kp_member_read(data, inode,
                       "inode.i_mtime_sec|inode.__i_mtime.tv_sec|inode.i_mtime.tv_sec"),
        kp_member_read(data, inode,
                       "inode.i_mtime_nsec|inode.__i_mtime.tv_nsec|inode.i_mtime.tv_nsec"),
    };
    return identity->size_bytes != KP_UNKNOWN;
}

bool kp_cached_file_name(KpKernelData *data, uint64_t cache, char name[KP_GUEST_FILE_BYTES])
{
    uint64_t inode = kp_member_follow(data, cache, "address_space.host");
    uint64_t dentry = kp_field_owner(data, kp_member_follow(data, inode, "inode.i_dentry.first"),
                                     "dentry.d_u.d_alias|dentry.d_alias");

    return kp_member_follow(data, dentry, "dentry.d_inode") == inode &&
           kp_dentry_name(data, dentry, name);
}

/* An xarray's entry is a pointer to the item, or has a tag in its two low bits. */
static bool is_internal(uint64_t entry)
{
    return entry % 4 == 2;
}

/* Returns the folio that holds the page with this index; or 0. */
static uint64_t find_folio(KpKernelData *data, uint64_t cache, uint64_t index)
{
    uint64_t entry = kp_member_follow(data, cache, "address_space.i_pages.xa_head");
    uint64_t rest = index;

    /* Without a node, the head is the entry for index 0. */
    if (!is_internal(entry) && index)
        return 0;
    for (int depth = 0; is_internal(entry) && depth < MAX_XARRAY_DEPTH; depth++) {
        uint64_t shift = kp_member_read(data, entry - 2, "xa_node.shift");
        KpField slots = kp_field(data, entry - 2, "xa_node.slots");
        uint64_t n_slots = slots.size_bytes / sizeof(entry);

        if (shift >= 64 || rest >> shift >= n_slots)
            return 0;
        entry = kp_pointer_read(data, slots.address + (rest >> shift) * sizeof(entry));
        rest %= UINT64_C(1) << shift;
        /* A large folio is in its first slot, and the other slots have the number of that one. */
        if (is_internal(entry) && entry / 4 < n_slots)
            entry = kp_pointer_read(data, slots.address + entry / 4 * sizeof(entry));
    }
    return entry % 4 == 0 && kp_member_follow(data, entry, FOLIO_CACHE) == cache ? entry : 0;
}

/* Returns the struct page of the byte at an offset in a file; or 0. */
static uint64_t find_page(KpKernelData *data, uint64_t cache, uint64_t offset, uint64_t *folio)
{
    uint64_t index = offset >> data->kernel->paging.page_shift;

    *folio = find_folio(data, cache, index);

    uint64_t within = index - kp_member_read(data, *folio, FOLIO_INDEX);
    return *folio && within >> MAX_FOLIO_ORDER == 0 ? *folio + within * kp_field_size(data, "page")
                                                    : 0;
}

void kp_page_cache_learn(KpPageCache *pages, const KpPaging *process, const KpArea *area,
                         uint64_t address)
{
    KpKernelData *data = pages->data;
    KpTranslation before, after;
    uint64_t folio;

    if (pages->page_structs || !area->file || area->has_private_pages ||
        !kp_paging_translate(data->kernel->memory, process, (KpGuestVirt){address}, &before))
        return;

    uint64_t page = find_page(data, kp_file_cache(data, area->file),
                              area->file_offset + (address - area->start), &folio);
    uint64_t first =
        page - (before.address.gpa >> process->page_shift) * kp_field_size(data, "page");
    if (page && first % PAGE_STRUCTS_ALIGNMENT == 0 && kp_field_size(data, "page") &&
        kp_paging_translate(pages->uncached, process, (KpGuestVirt){address}, &after) &&
        after.address.gpa == before.address.gpa &&
        kp_btf_constant(data->kernel->btf, "PG_uptodate", &pages->uptodate_bit))
        pages->page_structs = first;
}

void kp_page_cache_learn_from_ancestors(KpPageCache *pages, uint64_t task)
{
    KpKernelData *data = pages->data;

    for (int i = 0; task && !pages->page_structs && i <= MAX_ANCESTORS; i++) {
        uint64_t mm = kp_member_follow(data, task, "task_struct.mm");
        uint64_t code = kp_member_follow(data, mm, "mm_struct.start_code");
        KpPaging paging;
        KpArea area;

        if (kp_process_find_area(data, mm, code, &area) && kp_process_paging(data, mm, &paging))
            kp_page_cache_learn(pages, &paging, &area, code);
        task = kp_member_follow(data, task, "task_struct.real_parent");
    }
}

static uint64_t read_now(const KpPageCache *pages, uint64_t folio, const char *member)
{
    const KpLinux *kernel = pages->data->kernel;
    KpGuestVirt address = {kp_field(pages->data, folio, member).address};
    KpTranslation word;

    return kp_paging_translate(kernel->memory, &kernel->paging, address, &word)
               ? kp_memory_u64(pages->uncached, word.address.gpa)
               : 0;
}

static bool still_holds(const KpPageCache *pages, uint64_t folio, uint64_t cache)
{
    return read_now(pages, folio, FOLIO_CACHE) == cache &&
           read_now(pages, folio, FOLIO_INDEX) == kp_member_read(pages->data, folio, FOLIO_INDEX);
}

bool kp_page_cache_read(const KpPageCache *pages, uint64_t cache, uint64_t offset, void *buffer)
{
    unsigned page_shift = pages->data->kernel->paging.page_shift;
    uint64_t folio = 0;
    uint64_t page = pages->page_structs ? find_page(pages->data, cache, offset, &folio) : 0;

    if (!page || !(read_now(pages, folio, FOLIO_FLAGS) >> pages->uptodate_bit % 64 & 1))
        return false;

    uint64_t number = (page - pages->page_structs) / kp_field_size(pages->data, "page");
    /* The guest can give the page to another file while it is copied. */
    return kp_memory_read(pages->uncached, (number << page_shift) + offset % (1U << page_shift),
                          buffer, KP_PAGE_BYTES) &&
           still_holds(pages, folio, cache);
}

bool kp_page_cache_find_owner(const KpPageCache *pages, KpGuestPhys address, uint64_t *cache,
                              uint64_t *offset)
{
    KpKernelData *data = pages->data;
    unsigned page_shift = data->kernel->paging.page_shift;
    uint64_t struct_bytes = kp_field_size(data, "page");
    uint64_t number = address.gpa >> page_shift;
    uint64_t found;

    /* A folio is aligned to its size. Each possible start is tried, and the file must confirm it.
     */
    for (uint64_t first = number; pages->page_structs && (number - first) >> MAX_FOLIO_ORDER == 0;
         first &= first - 1) {
        uint64_t folio = pages->page_structs + first * struct_bytes;

        *cache = kp_member_follow(data, folio, FOLIO_CACHE);
        *offset = (kp_member_read(data, folio, FOLIO_INDEX) << page_shift) +
                  (address.gpa - (first << page_shift));
        if (*cache % 4 == 0 &&
            find_page(data, *cache, *offset, &found) == pages->page_structs + number * struct_bytes)
            return true;
        if (!first)
            break;
    }
    return false;
}
