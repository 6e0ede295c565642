/* Reading RAM, and the sandbox around it, tried on the test's own memory. */
#include "src/sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/limit.h"

#define N_PAGES 200
#define START 0x100000

static size_t page_bytes;
static uint8_t *pages;

/* The first and the last page lie outside the RAM. */
static KpGuestRam own_ram(int sharing)
{
    page_bytes = (size_t)getpagesize();
    pages =
        mmap(NULL, N_PAGES * page_bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    madvise(pages, N_PAGES * page_bytes, MADV_NOHUGEPAGE);
    return (KpGuestRam){
        .map = {.n_slots = 1,
                .slots = {{{START}, (N_PAGES - 2) * page_bytes, (uintptr_t)pages + page_bytes}}},
        .memory_fd = open("/proc/self/mem", O_RDONLY),
        .pagemap_fd = open("/proc/self/pagemap", O_RDONLY),
    };
}

Test(guest_ram, reads_resident_pages_and_faults_none_in)
{
    KpGuestRam ram = own_ram(MAP_SHARED);
    g_autofree uint8_t *copy = g_malloc(N_PAGES * page_bytes);
    uint8_t resident[N_PAGES];

    for (size_t i = 0; i < N_PAGES; i++)
        if (i % 5 < 2 || i == N_PAGES - 1)
            memset(pages + i * page_bytes, 7, page_bytes);
    cr_assert(kp_guest_ram_read(&ram, (KpGuestPhys){START + 5 * page_bytes - 3}, copy, 6));
    cr_assert_not(
        kp_guest_ram_read(&ram, (KpGuestPhys){START - page_bytes}, copy, N_PAGES * page_bytes));
    cr_assert_eq(mincore(pages, N_PAGES * page_bytes, resident), 0);
    for (size_t i = 0; i < N_PAGES; i++) {
        bool is_ram = i > 0 && i < N_PAGES - 1;

        cr_assert_eq(copy[i * page_bytes + 9], is_ram && i % 5 < 2 ? 7 : 0, "page %zu", i);
        cr_assert(!is_ram || (resident[i] & 1) == (i % 5 < 2), "page %zu", i);
    }
}

static bool is_denied(long result)
{
    return result == -1 && errno == EPERM;
}

/* Returns the number of the first check that failed, or 0. */
static int try_forbidden_calls(void)
{
    KpGuestRam ram = own_ram(MAP_PRIVATE);
    off_t start = (off_t)ram.map.slots[0].vmm_address;
    off_t end = start + (off_t)ram.map.slots[0].size_bytes;
    char bytes[8];

    /* The filters are at their longest, and the range that counts is their last. */
    ram.map.n_slots = KP_MAX_RAM_SLOTS;
    ram.map.slots[KP_MAX_RAM_SLOTS - 1] = ram.map.slots[0];
    for (uint64_t i = 0; i < KP_MAX_RAM_SLOTS - 1; i++)
        ram.map.slots[i] = (KpRamSlot){{0}, page_bytes, (1 + i) * page_bytes};
    if (!kp_sandbox_enter(&ram, 100, 10))
        return 100;

    const bool held[] = {
        pread(ram.memory_fd, bytes, 8, start) == 8,
        pread(ram.memory_fd, bytes, 8, end - 8) == 8,
        pread(ram.pagemap_fd, bytes, 8, end / (off_t)page_bytes * 8 - 8) == 8,
        is_denied(pread(ram.memory_fd, bytes, 8, start - 1)),
        is_denied(pread(ram.memory_fd, bytes, 8, end - 7)),
        is_denied(pread(ram.memory_fd, bytes, 8, start + ((off_t)1 << 32))),
        is_denied(pread(ram.memory_fd, bytes, 8, start - ((off_t)1 << 32))),
        is_denied(pread(ram.memory_fd, bytes, 8, start | UINT32_MAX)),
        is_denied(pread(ram.pagemap_fd, bytes, 8, end / (off_t)page_bytes * 8)),
        is_denied(read(ram.memory_fd, bytes, 8)),
        is_denied(pwrite(ram.memory_fd, "", 1, start)),
        is_denied(write(STDERR_FILENO, "", 0)),
        is_denied(open("/dev/null", O_RDONLY)),
        is_denied(socket(AF_UNIX, SOCK_STREAM, 0)),
        is_denied(kill(0, 0)),
        is_denied((long)mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(held); i++)
        if (!held[i])
            return (int)i + 1;
    return 0;
}

static int try_forbidden_calls_with_files(void)
{
    int fd = open("/proc/self/exe", O_RDONLY);
    struct stat status;
    char bytes[8];

    if (!kp_sandbox_enter(NULL, 100, 10))
        return 100;
    return !(pread(fd, bytes, 8, 0) == 8 && is_denied(open("/dev/null", O_RDONLY)) &&
             is_denied(stat("/dev/null", &status)) && is_denied(pwrite(fd, "", 1, 0)) &&
             is_denied(fcntl(fd, F_SETOWN, 0)) && is_denied(socket(AF_UNIX, SOCK_STREAM, 0)) &&
             is_denied((long)mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0)));
}

static int spin(void)
{
    KpGuestRam ram = own_ram(MAP_PRIVATE);

    for (volatile bool entered = kp_sandbox_enter(&ram, 100, 1); entered;)
        continue;
    return 100;
}

static int status_of(int (*run)(void))
{
    int status = 0;
    pid_t child = fork();

    if (child == 0)
        _exit(run());
    cr_assert_eq(waitpid(child, &status, 0), child);
    return status;
}

Test(sandbox, allows_reading_the_ram_and_nothing_else)
{
    int status = status_of(try_forbidden_calls);

    cr_assert_eq(status, 0, "check %d failed, status %x", WEXITSTATUS(status), status);
}

Test(sandbox, allows_reading_the_files_that_are_open_and_nothing_else)
{
    cr_assert_eq(status_of(try_forbidden_calls_with_files), 0);
}

Limit(sandbox, cpu_time_of_a_search)
{
    cr_assert(WIFSIGNALED(status_of(spin)));
}

static bool can_reserve(uint64_t size_bytes)
{
    void *room = mmap(NULL, size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return room != MAP_FAILED && munmap(room, size_bytes) == 0;
}

static int reserve_for_a_search(void)
{
    KpGuestRam ram = own_ram(MAP_PRIVATE);

    return !(kp_sandbox_enter(&ram, 100, 10) && can_reserve(1 << 28) && !can_reserve(1 << 30));
}

static int reserve_for_files(void)
{
    return !(kp_sandbox_enter(NULL, 100, 10) && can_reserve(1 << 30) && !can_reserve(1U << 31));
}

Limit(sandbox, memory_of_a_search_and_for_debug_files)
{
    if (kp_test_is_sanitized())
        cr_skip_test("AddressSanitizer needs more address space");
    cr_assert_eq(status_of(reserve_for_a_search), 0);
    cr_assert_eq(status_of(reserve_for_files), 0);
}
