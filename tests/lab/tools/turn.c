/*
 * turn MS [exec|map FILE ITS-MS]: spins for that many milliseconds, and ends. With a copy of this
 * program as FILE, the two take turns forever: by exec, or by mapping its code over this one's.
 * Tests rename the functions in such a copy, so that only the right file gives the right name.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE_BYTES 4096

/* The linker defines it. */
extern char __executable_start[]; /* NOLINT(bugprone-reserved-identifier,cert-dcl*) */

static __attribute__((noinline)) void inner_first(void)
{
    for (volatile int i = 0; i < 100000; i++) {
    }
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static __attribute__((noinline)) void outer_first(const char *ms)
{
    for (int64_t end_ms = now_ms() + strtol(ms, NULL, 10); now_ms() < end_ms;)
        inner_first();
}

static void map_code_of(const char *path)
{
    off_t offset = (off_t)((uintptr_t)inner_first - (uintptr_t)__executable_start) & -PAGE_BYTES;
    int fd = open(path, O_RDONLY);

    if (mmap(__executable_start + offset, (size_t)2 * PAGE_BYTES, PROT_READ | PROT_EXEC,
             MAP_PRIVATE | MAP_FIXED, fd, offset) == MAP_FAILED)
        exit(1);
    close(fd);
}

int main(int argc, char **argv)
{
    outer_first(argv[1]);
    if (argc < 5)
        return 0;
    if (strcmp(argv[2], "exec") == 0)
        return execl(argv[3], argv[3], argv[4], "exec", argv[0], argv[1], NULL);
    for (;;) {
        map_code_of(argv[3]);
        outer_first(argv[4]);
        map_code_of(argv[0]);
        outer_first(argv[1]);
    }
}
