#include "kvm/guest/guest-ram.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/capability.h>
#include <syslog.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "kvm/guest/policy.h"
#include "kvm/procfs.h"
#include "kvm/timed-reads.h"
#include "kvm/vms/command-line.h"

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
/* This is small, so that little time passes between checking a page and reading it. */
#define PAGES_PER_CHECK 64

static void log_once(const KpVm *vm, KpReadPurpose purposes)
{
    static GHashTable *logged; /* The purposes, by VMM and UUID. */
    char *key = g_strdup_printf("%d %s", vm->record.pid, vm->record.uuid);
    int64_t login_uid = UINT32_MAX;

    if (!logged)
        logged = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    unsigned before = GPOINTER_TO_UINT(g_hash_table_lookup(logged, key));
    g_hash_table_insert(logged, key, GUINT_TO_POINTER(before | purposes));
    if (!(purposes & ~before))
        return;

    g_autofree char *name = kp_printable(vm->record.name);
    g_autofree char *what = kp_purposes_text(purposes);
    /* The login uid survives sudo. */
    kp_read_number(&login_uid, "/proc/self/loginuid");
    openlog("kvmprof", LOG_PID, LOG_AUTHPRIV);
    syslog(LOG_NOTICE, "uid %u (login uid %d) reads guest memory for %s: pid %d, uuid %s, VM %s",
           getuid(), (int)login_uid, what, vm->record.pid,
           *vm->record.uuid ? vm->record.uuid : "unknown", name);
    closelog();
}

static int open_proc_file(pid_t pid, const char *name, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 && (errno == EACCES || errno == EPERM))
        kp_fail(error, KP_ERROR_PERMISSION,
                "no permission to read the guest's memory\n"
                "Run as root, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.");
    else if (fd < 0)
        kp_fail_file(error, "open", path);
    return fd;
}

/* If opened with CAP_SYS_ADMIN, pagemap would show the worker the host's physical addresses. */
static int open_pagemap(pid_t pid, GError **error)
{
    cap_t all = cap_get_proc();
    cap_t fewer = cap_dup(all);

    cap_set_flag(fewer, CAP_EFFECTIVE, 1, (cap_value_t[]){CAP_SYS_ADMIN}, CAP_CLEAR);
    cap_set_proc(fewer);
    int fd = open_proc_file(pid, "pagemap", error);
    cap_set_proc(all);
    cap_free(fewer);
    cap_free(all);
    return fd;
}

KpGuestRam *kp_guest_ram_open(const KpVm *vm, KpReadPurpose purposes, GError **error)
{
    g_autoptr(KpGuestRam) ram = KP_NEW((KpGuestRam){.memory_fd = -1, .pagemap_fd = -1});

    if (!kp_policy_allows(KP_POLICY_PATH, purposes, error))
        return NULL;
    g_auto(GStrv) words = kp_process_arguments_unless_stuck(vm->record.pid);
    if (!words) {
        g_propagate_error(error, kp_timed_read_error());
        return NULL;
    }
    /* process_vm_readv() is avoided: from Linux 5.19 it unshares each page that KSM has merged. */
    ram->memory_fd = open_proc_file(vm->record.pid, "mem", error);
    if (ram->memory_fd >= 0)
        ram->pagemap_fd = open_pagemap(vm->record.pid, error);
    if (ram->pagemap_fd < 0 || !kp_ram_map_find(&ram->map, vm, words, error))
        return NULL;
    log_once(vm, purposes);
    return g_steal_pointer(&ram);
}

static bool read_exactly(int fd, void *buffer, size_t size_bytes, uint64_t offset)
{
    return pread(fd, buffer, size_bytes, (off_t)offset) == (ssize_t)size_bytes;
}

/* Reads each run of resident pages, among at most PAGES_PER_CHECK. */
static bool read_resident(KpGuestRam *ram, uint64_t start, uint8_t *buffer, size_t size_bytes)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    uint64_t first_page = start / page_bytes;
    size_t n_pages = (start + size_bytes - 1) / page_bytes - first_page + 1;
    uint64_t entries[PAGES_PER_CHECK];
    bool whole = true;

    if (!read_exactly(ram->pagemap_fd, entries, n_pages * 8, first_page * 8))
        memset(entries, 0, sizeof(entries));
    for (size_t first = 0, end = 0; first < n_pages; first = end) {
        uint64_t present = entries[first] & PAGE_PRESENT;

        for (; end < n_pages && (entries[end] & PAGE_PRESENT) == present; end++)
            ram->n_swapped_pages += (entries[end] & PAGE_SWAPPED) != 0;

        uint64_t from = MAX(start, (first_page + first) * page_bytes);
        size_t run_bytes = MIN(start + size_bytes, (first_page + end) * page_bytes) - from;
        if (!present || !read_exactly(ram->memory_fd, buffer + (from - start), run_bytes, from)) {
            memset(buffer + (from - start), 0, run_bytes);
            whole = false;
        }
    }
    return whole;
}

bool kp_guest_ram_read(KpGuestRam *ram, KpGuestPhys start, void *buffer, size_t size_bytes)
{
    size_t max_part = (PAGES_PER_CHECK - 1) * (size_t)getpagesize();
    bool whole = true;

    for (size_t done = 0, part = 0; done < size_bytes; done += part) {
        uint64_t gpa = start.gpa + done;
        const KpRamSlot *holder = NULL;

        part = MIN(size_bytes - done, max_part);
        for (uint32_t i = 0; i < ram->map.n_slots && !holder; i++) {
            const KpRamSlot *slot = &ram->map.slots[i];

            if (gpa - slot->start.gpa < slot->size_bytes)
                holder = slot;
            part = MIN(part, slot->start.gpa + (holder ? slot->size_bytes : 0) - gpa);
        }
        if (holder) {
            whole &= read_resident(ram, holder->vmm_address + (gpa - holder->start.gpa),
                                   (uint8_t *)buffer + done, part);
        } else {
            memset((uint8_t *)buffer + done, 0, part);
            whole = false;
        }
    }
    return whole;
}

void kp_guest_ram_free(KpGuestRam *ram)
{
    if (!ram)
        return;
    if (ram->memory_fd >= 0)
        close(ram->memory_fd);
    if (ram->pagemap_fd >= 0)
        close(ram->pagemap_fd);
    g_free(ram);
}
