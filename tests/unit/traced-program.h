/*
 * tests/unit/traced-program.h: a program that really runs, seen as a made-up guest's process. Its
 * files are in that guest's page cache, and its other pages are read through /proc/PID/mem.
 */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/program-reader.h"

/* The process's address A is at the guest's physical address TRACED_MEMORY + A. */
#define TRACED_MEMORY (UINT64_C(1) << 48)
#define TRACED_MAX_AREA_BYTES (256 * KP_MIB)

typedef struct {
    GPid pid;
    Guest *guest;
    GuestProcess process;
    GuestFile files[GUEST_MAX_AREAS]; /* Those that it maps as code, the program first. */
    size_t n_files;
    ProgramReader *reader;
    GHashTable *tasks; /* The made-up task of each thread. */
    KpListWalks walks;
} Traced;

static int traced_memory_fd;

static inline bool traced_read(KpGuestMemory *memory, KpGuestPhys start, void *buffer, size_t size)
{
    return start.gpa < TRACED_MEMORY ? guest_read(memory, start, buffer, size)
                                     : pread(traced_memory_fd, buffer, size,
                                             (off_t)(start.gpa - TRACED_MEMORY)) == (ssize_t)size;
}

static inline char *traced_file(const Traced *traced, const char *name)
{
    char *text = NULL;

    g_file_get_contents(kp_format("/proc/%d/%s", traced->pid, name), &text, NULL, NULL);
    return text;
}

/* The constants that follow a file's code are left out of the page tables, as if never used. */
static inline void traced_map(Traced *traced)
{
    g_autofree char *maps = traced_file(traced, "maps");
    g_auto(GStrv) lines = g_strsplit(maps, "\n", -1);
    Guest *guest = traced->guest;
    GuestFile before = {0};

    for (char **line = lines; **line; line++) {
        char *rights, *path = strchr(*line, '/');
        uint64_t start = g_ascii_strtoull(*line, &rights, 16);
        uint64_t size_bytes = g_ascii_strtoull(rights + 1, &rights, 16) - start;
        uint64_t offset = g_ascii_strtoull(rights + strlen(" r-xp"), NULL, 16);
        bool is_code = rights[3] == 'x';
        GuestFile file = {.contents = GUEST_DIRECT_MAP + TRACED_MEMORY + start};

        if (rights[1] != 'r' || size_bytes > TRACED_MAX_AREA_BYTES || (int64_t)start < 0)
            continue;
        if (is_code && path)
            file = traced->files[traced->n_files++] = guest_load_file(guest, path, 1);
        if (strstr(*line, "[vdso]"))
            *guest_member(guest, traced->process.snapshot.mm, "mm_struct.context.vdso") = start;
        if (is_code)
            guest_map(guest, &traced->process, &file, start, offset, size_bytes);
        else if (before.file && path && rights[2] == '-')
            *guest_member(
                guest, guest_add_area(guest, &traced->process, &before, start, offset, size_bytes),
                "vm_area_struct.vm_flags") = 1;
        else
            guest_map_pages(guest, &traced->process, file.contents, start, size_bytes);
        before = file;
    }
}

static inline void traced_end_with_parent(G_GNUC_UNUSED void *data)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Starts the command, and waits until it has printed something. */
static inline Traced *traced_start(const char *command)
{
    Traced *traced = g_new0(Traced, 1);
    g_autofree char *script = g_strconcat("exec ", command, NULL);
    int output_fd = -1;

    if (!g_spawn_async_with_pipes(NULL, (char *[]){"/bin/sh", "-c", script, NULL}, NULL,
                                  G_SPAWN_DO_NOT_REAP_CHILD, traced_end_with_parent, NULL,
                                  &traced->pid, NULL, &output_fd, NULL, NULL) ||
        read(output_fd, (char[64]){0}, 64) <= 0)
        g_error("%s did not start", command);
    close(output_fd);
    traced_memory_fd = open(kp_format("/proc/%d/mem", traced->pid), O_RDONLY | O_CLOEXEC);
    traced->guest = guest_new(256 * KP_MIB, true);
    traced->guest->memory.read = traced_read;
    traced->process = guest_add_process(traced->guest, 77);
    traced->reader = program_reader_new(traced->guest, true);
    traced->tasks = g_hash_table_new(NULL, NULL);
    traced_map(traced);
    return traced;
}

static inline void traced_free(Traced *traced)
{
    kill(traced->pid, SIGKILL);
    waitpid(traced->pid, NULL, 0);
    close(traced_memory_fd);
    g_hash_table_unref(traced->tasks);
    program_reader_free(traced->reader);
    guest_free(traced->guest);
    g_free(traced);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Traced, traced_free)

static inline uint64_t traced_task(Traced *traced, pid_t tid)
{
    uint64_t task = GPOINTER_TO_SIZE(g_hash_table_lookup(traced->tasks, GINT_TO_POINTER(tid)));

    if (!task) {
        task = guest_allocate(traced->guest, 64);
        memcpy(guest_word(traced->guest, task),
               guest_word(traced->guest, traced->process.snapshot.task), 64);
        g_hash_table_insert(traced->tasks, GINT_TO_POINTER(tid), GSIZE_TO_POINTER(task));
    }
    return task;
}

static inline uint64_t traced_word(uint64_t base, int16_t offset)
{
    uint64_t word = 0;

    return base && offset >= 0 &&
                   pread(traced_memory_fd, &word, 8, (off_t)(base + (uint64_t)offset)) == 8
               ? word
               : 0;
}

static inline void traced_follow(const KpListWalk *walk, KpUserState *user, KpListNode *links)
{
    user->list_head = traced_word(walk->root, 0);

    uint64_t node = walk->root ? user->list_head : user->fp;
    for (node = walk->first >= 0 ? traced_word(node, walk->first) : node;
         (int64_t)node > 0 && user->n_links < KP_MAX_LINKS; node = traced_word(node, walk->next)) {
        uint64_t item = traced_word(node, walk->item);
        KpListNode *link = &links[user->n_links++];

        *link = (KpListNode){node, item, traced_word(node, walk->tag)};
        for (size_t i = 0; i < KP_WALK_CHECKS; i++) {
            uint64_t pointer = traced_word(item, walk->checks[i][0]);

            link->check += pointer + traced_word(pointer, walk->checks[i][1]);
        }
    }
}

/* Stops a thread, and takes what the BPF program would. NULL if the thread has ended. */
static inline KpSnapshot *traced_sample(Traced *traced, pid_t tid)
{
    struct user_regs_struct registers;
    int status = 0;

    if (ptrace(PTRACE_SEIZE, tid, 0, 0) || ptrace(PTRACE_INTERRUPT, tid, 0, 0) ||
        waitpid(tid, &status, __WALL) != tid || ptrace(PTRACE_GETREGS, tid, 0, &registers))
        return NULL;

    KpSnapshot *snapshot = g_malloc(sizeof(*snapshot) + KP_SNAPSHOT_STACK_BYTES);
    KpUserState *user = &snapshot->user;
    KpListNode *links = (KpListNode *)(snapshot + 1);
    *snapshot = guest_sample(traced->guest, &traced->process, registers.rip);
    snapshot->task = traced_task(traced, tid);
    user->sp = registers.rsp;
    user->fp = registers.rbp;
    for (size_t i = 0; i < KP_WALKS_PER_SET; i++) {
        const KpListWalk *walk = &traced->walks.sets[kp_list_walk_set(snapshot->task)][i];

        if (walk->task == snapshot->task)
            traced_follow(walk, user, links);
    }

    /* A guard page can be read through /proc, so the page tables tell where the stack ends. */
    uint64_t end = user->sp & -KP_PAGE_BYTES;
    while (end + KP_PAGE_BYTES <=
               user->sp + KP_SNAPSHOT_STACK_BYTES - user->n_links * sizeof(*links) &&
           *guest_page_entry(traced->guest, &traced->process, end))
        end += KP_PAGE_BYTES;

    ssize_t copied = end > user->sp ? pread(traced_memory_fd, links + user->n_links, end - user->sp,
                                            (off_t)user->sp)
                                    : 0;
    user->stack = (KpStackWindow){user->sp, (uint64_t)MAX(copied, 0)};
    ptrace(PTRACE_DETACH, tid, 0, (long)(status >> 16 ? 0 : WSTOPSIG(status)));
    return snapshot;
}

/* The functions from the outermost in, each followed by a space. "... " leads an incomplete one. */
static inline char *traced_stack(const Traced *traced, const KpSnapshot *snapshot)
{
    KpUserCallers callers;
    uint64_t address = kp_programs_name(traced->reader->programs, snapshot, &callers);
    GString *text = g_string_new(callers.is_complete ? "" : "... ");

    for (uint32_t i = callers.n_addresses + 1; i-- > 0;) {
        KpName name = kp_resolver_lookup(traced->reader->resolver, PROGRAM_SPACE,
                                         i ? kp_caller_site(callers.addresses[i - 1]) : address);

        g_string_append_printf(text, "%s ", name.symbol ?: name.module ?: "?");
    }
    return g_string_free(text, false);
}

/* Takes ten samples of each thread that has the process's name, and only then names them. */
static inline GPtrArray *traced_batch(Traced *traced)
{
    g_autoptr(GPtrArray) snapshots = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) threads = g_dir_open(kp_format("/proc/%d/task", traced->pid), 0, NULL);
    g_autofree char *process_name = traced_file(traced, "comm");
    GPtrArray *stacks = g_ptr_array_new_with_free_func(g_free);

    for (const char *tid; (tid = g_dir_read_name(threads));) {
        g_autofree char *comm = g_strdup_printf("task/%s/comm", tid);
        g_autofree char *name = traced_file(traced, comm);

        for (int i = 0; i < 10 && g_strcmp0(name, process_name) == 0; i++) {
            KpSnapshot *snapshot = traced_sample(traced, (pid_t)g_ascii_strtoll(tid, NULL, 10));

            if (snapshot)
                g_ptr_array_add(snapshots, snapshot);
            g_usleep(200);
        }
    }
    kp_programs_start_batch(traced->reader->programs);
    KP_EACH_POINTER (const KpSnapshot, snapshot, snapshots)
        g_ptr_array_add(stacks, traced_stack(traced, snapshot));

    const KpListWalks *walks = kp_programs_take_walks(traced->reader->programs);
    if (walks)
        traced->walks = *walks;
    return stacks;
}
