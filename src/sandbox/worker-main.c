/* The worker's half of worker.h. */
#include "src/sandbox/worker.h"

#include <capstone/capstone.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/units.h"
#include "kvm/vms/process.h"
#include "src/sandbox/channel.h"
#include "src/sandbox/elf-server.h"
#include "src/sandbox/kernel-answer.h"
#include "src/sandbox/sandbox.h"
#include "src/sandbox/unwind-server.h"
#include "src/sandbox/vitals-server.h"

static KpGuestRam ram = {.memory_fd = KP_WORKER_MEMORY_FD, .pagemap_fd = KP_WORKER_PAGEMAP_FD};

static void find_kernel(KpGuestMemory *memory)
{
    g_autoptr(GBytes) message = kp_kernel_answer_make(memory, &ram.n_swapped_pages);

    kp_job_send(g_bytes_get_data(message, NULL), g_bytes_get_size(message));
}

static const struct {
    const char *name;
    void (*run)(KpGuestMemory *memory);
} jobs[] = {
    {"names", find_kernel},
    {"vitals", kp_vitals_serve},
    {"stacks", kp_unwind_server},
};

static bool read_ram(G_GNUC_UNUSED KpGuestMemory *memory, KpGuestPhys start, void *buffer,
                     size_t size_bytes)
{
    return kp_guest_ram_read(&ram, start, buffer, size_bytes);
}

static void let_run(G_GNUC_UNUSED KpGuestMemory *memory, uint64_t duration_ns)
{
    if (duration_ns)
        g_usleep(duration_ns / KP_NS_PER_US);
}

static bool receive_map(void)
{
    g_autoptr(GBytes) message = kp_job_receive();

    if (!message || g_bytes_get_size(message) != sizeof(ram.map))
        return false;
    memcpy(&ram.map, g_bytes_get_data(message, NULL), sizeof(ram.map));
    return ram.map.n_slots <= KP_MAX_RAM_SLOTS;
}

/* Libraries in the parent may have opened files without close-on-exec. */
static void close_files_from(int first_fd)
{
    g_autoptr(GArray) fds = kp_numbered_entries(SIZE_MAX, "/proc/self/fd");

    for (guint i = 0; fds && i < fds->len; i++)
        if (g_array_index(fds, int, i) >= first_fd)
            close(g_array_index(fds, int, i));
}

static void run_on_ram(const char *job)
{
    static KpMemoryRange ranges[KP_MAX_RAM_SLOTS];
    KpMachine machine = ram.map.is_arm64 ? KP_MACHINE_ARM64 : KP_MACHINE_X86_64;
    KpGuestMemory memory = {read_ram, let_run, machine, ranges, ram.map.n_slots};

    for (size_t i = 0; i < memory.n_ranges; i++)
        ranges[i] = (KpMemoryRange){ram.map.slots[i].start, ram.map.slots[i].size_bytes};
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        if (g_str_equal(job, jobs[i].name))
            jobs[i].run(&memory);
}

void kp_worker_main(char **argv)
{
    guint64 cpu_s = 0;

    if (g_strv_length(argv) != 2 ||
        !g_ascii_string_to_unsigned(argv[1], 10, 1, G_MAXUINT, &cpu_s, NULL))
        _exit(EXIT_FAILURE);
    /* Any call loads Capstone, which the sandbox would not allow later. */
    if (g_str_equal(argv[0], "stacks"))
        cs_version(NULL, NULL);

    bool reads_ram = !g_str_equal(argv[0], KP_ELF_JOB);
    if (reads_ram && !receive_map())
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, "kvmprof-worker");
    close_files_from(reads_ram ? KP_WORKER_FIRST_FREE_FD : KP_WORKER_CHANNEL_FD + 1);
    if (!kp_sandbox_enter(reads_ram ? &ram : NULL, KP_WORKER_CHANNEL_FD, (unsigned)cpu_s))
        _exit(KP_WORKER_EXIT_NO_SANDBOX);
    if (reads_ram)
        run_on_ram(argv[0]);
    else
        kp_elf_server();
    _exit(EXIT_SUCCESS);
}
