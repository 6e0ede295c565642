/* symbols/guest/linux/programs/page-cache.h: the pages of files that a guest has in memory. */
#pragma once

#include "symbols/guest/linux/programs/process.h"

/* A file is known by its struct address_space, here called its `cache`, which containers share. */
typedef struct {
    KpKernelData *data;
    KpGuestMemory *uncached; /* The guest's memory as it is at the moment of each read. */
    uint64_t page_structs;   /* Where that of physical page 0 is; 0 until it has been learnt. */
    uint32_t uptodate_bit;
} KpPageCache;

/* Two files with the same identity have the same contents. */
typedef struct {
    uint64_t cache;
    uint64_t inode_number;
    uint64_t generation;
    uint64_t size_bytes;
    uint64_t modified_s;
    uint64_t modified_ns;
} KpFileIdentity;

uint64_t kp_file_cache(KpKernelData *data, uint64_t file);
/* False if `cache` is not a file's. */
bool kp_file_identify(KpKernelData *data, uint64_t cache, KpFileIdentity *identity);
/* Gets one of the file's base names, for a file that no process is known to have open. */
bool kp_cached_file_name(KpKernelData *data, uint64_t cache, char name[KP_GUEST_FILE_BYTES]);

/* Nothing can be read before this has learnt, from one mapped page, where the kernel keeps its
 * struct page. No variable tells that on every architecture. */
void kp_page_cache_learn(KpPageCache *pages, const KpPaging *process, const KpArea *area,
                         uint64_t address);
/* Learns the same from the program of a task or of an ancestor. Any process will do, so it does
 * not matter if `task` has ended or its memory now holds another task. */
void kp_page_cache_learn_from_ancestors(KpPageCache *pages, uint64_t task);
/* Copies the 4 KiB at a multiple of that size in a file. False if the guest does not have them. */
bool kp_page_cache_read(const KpPageCache *pages, uint64_t cache, uint64_t offset, void *buffer);
/* Gets the file, and the offset in it, of which this physical address is a byte. */
bool kp_page_cache_find_owner(const KpPageCache *pages, KpGuestPhys address, uint64_t *cache,
                              uint64_t *offset);
