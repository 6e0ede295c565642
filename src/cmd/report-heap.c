#include "src/cmd/report-heap.h"

#include <glib.h>
#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_BYTES (48 << 20)
#define MAPPED_BYTES (256 << 10)
#define DEFAULT_MMAP_MAX 65536

/*
 * Page faults would take a third of a small report's time, so the heap starts with huge pages.
 * Once those are full, each large block is mapped by itself, and leaves no hole when it is freed.
 */
void kp_report_prepare_heap(void)
{
    char *start = (char *)((uintptr_t)sbrk(0) & -(uintptr_t)getpagesize());

    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * HUGE_BYTES);
    mallopt(M_MMAP_MAX, 0);
    g_free(g_try_malloc(HUGE_BYTES));
    mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX);
    madvise(start, (char *)sbrk(0) - start, MADV_HUGEPAGE);
}
