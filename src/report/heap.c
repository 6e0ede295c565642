#include "src/report/heap.h"

#include <glib.h>
#include <malloc.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_BYTES (48 << 20)
#define MAPPED_BYTES (256 << 10)
#define DEFAULT_MMAP_MAX 65536
#define SMALL_PAGE_BYTES 4096
#define HUGE_ORDER 9

/* A line has the number of free blocks of each order. */
bool kp_has_spare_huge_pages(const char *buddyinfo)
{
    const char *zone = strstr(buddyinfo, "Normal");
    bool has_spare = zone != NULL;

    for (char *rest; zone; zone = strstr(rest, "Normal")) {
        uint64_t free_bytes = 0;

        rest = (char *)zone + strlen("Normal");
        for (unsigned order = 0; order <= HUGE_ORDER + 1; order++) {
            uint64_t n_blocks = g_ascii_strtoull(rest, &rest, 10);

            free_bytes += order >= HUGE_ORDER ? n_blocks * SMALL_PAGE_BYTES << order : 0;
        }
        has_spare &= free_bytes >= UINT64_C(4) * HUGE_BYTES;
    }
    return has_spare;
}

/*
 * Page faults would take a third of a small report's time, so the heap starts with huge pages.
 * Once those are full, each large block is mapped by itself, and leaves no hole when it is freed.
 */
void kp_report_prepare_heap(void)
{
    char *start = (char *)((uintptr_t)sbrk(0) & -(uintptr_t)getpagesize());
    g_autofree char *buddyinfo = NULL;

    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * HUGE_BYTES);
    mallopt(M_MMAP_MAX, 0);
    g_free(g_try_malloc(HUGE_BYTES));
    mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX);
    /* Without spare ones the kernel would compact memory, which moves the pages of running VMs. */
    if (getpagesize() == SMALL_PAGE_BYTES &&
        g_file_get_contents("/proc/buddyinfo", &buddyinfo, NULL, NULL) &&
        kp_has_spare_huge_pages(buddyinfo))
        madvise(start, (char *)sbrk(0) - start, MADV_HUGEPAGE);
}
