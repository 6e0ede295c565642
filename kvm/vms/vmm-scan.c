#include "kvm/vms/vmm-scan.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

/* Past this many new tasks, listing /proc is cheaper than trying each id. */
#define MAX_NEW_TASKS 8192
#define RECHECK_S 5
/* A periodic scan of all processes finds one that became a VMM without starting a thread. */
#define FULL_SCAN_NS (60 * KP_NS_PER_S)

static KpVmm *vmm_of(const KpVmmScan *scan, pid_t pid)
{
    return g_hash_table_lookup(scan->by_pid, GINT_TO_POINTER(pid));
}

static void describe(KpVmmScan *scan, KpVmm *vmm, KpDescription *domain)
{
    kp_description_ref(domain);
    kp_description_unref(vmm->description);
    vmm->description = domain;
    vmm->vm.xml_version++;
    vmm->runs_kvm = domain->uses_kvm;
    vmm->stale = scan->changed = true;
}

static KpVmm *add(KpVmmScan *scan, const KpTaskIds *ids, const KpTaskStat *stat,
                  KpDescription *description, bool runs_kvm)
{
    KpVmm *vmm = kp_vmm_new(ids, stat, kp_description_ref(description));

    vmm->runs_kvm = runs_kvm;
    g_ptr_array_add(scan->vmms, vmm);
    g_hash_table_insert(scan->by_pid, GINT_TO_POINTER(ids->tgid), vmm);
    scan->changed = true;
    return vmm;
}

/* A status file outlives its QEMU while libvirtd is down, and the pid may have been reused. */
static bool status_fits(const KpDescription *status, const KpTaskIds *ids, const char *comm)
{
    KpTaskStat stat;

    if (status->vcpus->len > 0)
        return kp_task_stat(ids->tgid, g_array_index(status->vcpus, KpVcpuThread, 0).tid, &stat);
    g_autoptr(KpDescription) own = kp_process_describe(ids->tgid, comm, ids->uid);
    return *own->record->uuid && g_str_equal(own->record->uuid, status->record->uuid);
}

static void take_status(KpVmmScan *scan, KpDescription *status)
{
    pid_t pid = status->record->pid;
    KpVmm *vmm = vmm_of(scan, pid);
    KpTaskStat stat;
    KpTaskIds ids;

    if (!kp_task_ids(pid, &ids) || ids.tgid != pid || !kp_process_stat(pid, &stat) ||
        !status_fits(status, &ids, stat.comm))
        return;
    if (vmm)
        describe(scan, vmm, status);
    else
        add(scan, &ids, &stat, status, status->uses_kvm);
}

static void read_status_files(KpVmmScan *scan)
{
    g_autoptr(GPtrArray) statuses = kp_status_files_read(scan->status_files);

    for (size_t i = 0; i < statuses->len; i++)
        take_status(scan, statuses->pdata[i]);
    if (!scan->libvirt && scan->driver.has_daemon && scan->status_files->denied)
        scan->libvirt = kp_libvirt_start(&scan->driver, true);
}

static KpVmm *vmm_of_domain(const KpVmmScan *scan, const char *uuid)
{
    KP_EACH_POINTER (KpVmm, vmm, scan->vmms)
        if (kp_vmm_is_domain(vmm) && g_str_equal(vmm->description->record->uuid, uuid))
            return vmm;
    return NULL;
}

/* libvirt's API gives no pid, so a process is matched to a domain by its UUID. Anyone can put a
 * UUID on a command line, so the process must also be in one of libvirt's cgroups. */
static KpDescription *unclaimed_domain(const KpVmmScan *scan, pid_t pid, const char *uuid)
{
    KP_EACH_POINTER (KpDescription, domain, scan->domains)
        if (domain->xml && g_str_equal(domain->record->uuid, uuid))
            return vmm_of_domain(scan, uuid) || !kp_process_is_libvirts(pid) ? NULL : domain;
    return NULL;
}

static void read_libvirt(KpVmmScan *scan)
{
    GPtrArray *domains = scan->libvirt ? kp_libvirt_take(scan->libvirt) : NULL;

    if (!domains)
        return;
    g_clear_pointer(&scan->domains, g_ptr_array_unref);
    scan->domains = domains;
    KP_EACH_POINTER (KpDescription, domain, domains) {
        KpVmm *vmm = domain->xml ? vmm_of_domain(scan, domain->record->uuid) : NULL;

        if (vmm && vmm->description != domain)
            describe(scan, vmm, domain);
    }
    KP_EACH_POINTER (KpVmm, vmm, scan->vmms) {
        KpDescription *domain =
            unclaimed_domain(scan, vmm->ids.tgid, vmm->description->record->uuid);

        if (domain)
            describe(scan, vmm, domain);
    }
    scan->next_full_scan_ns = 0;
}

static void watch(GHashTable *tasks, pid_t pid)
{
    g_hash_table_insert(tasks, GINT_TO_POINTER(pid),
                        GSIZE_TO_POINTER(kp_now_ns() / KP_NS_PER_S + RECHECK_S));
}

static bool has_expired(const void *until_s)
{
    return kp_now_ns() / KP_NS_PER_S > GPOINTER_TO_SIZE(until_s);
}

/* Returns the VMM's pid from the name of a kernel thread that works for it, or 0. */
static pid_t owner_in_name(const char *comm)
{
    static const char *const prefixes[] = {"vhost-", "kvm-pit/", "kvm-nx-lpage-recovery-"};

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(comm, prefixes[i]))
            return (pid_t)strtol(comm + strlen(prefixes[i]), NULL, 10);
    return 0;
}

/* Adds the process if it is a VMM. Returns false if it may still become one. */
static bool add_if_vmm(KpVmmScan *scan, pid_t pid, bool is_new)
{
    KpTaskStat stat;
    KpTaskIds ids;

    if (vmm_of(scan, pid) || !kp_process_stat(pid, &stat))
        return true;
    if (stat.flags & KP_PF_KTHREAD) {
        if (owner_in_name(stat.comm) > 0)
            watch(scan->unowned_helpers, pid);
        return true;
    }
    if (!kp_is_vmm_name(stat.comm) && stat.guest_ticks == 0)
        return !is_new;

    bool runs_kvm = kp_process_runs_kvm(pid, &stat);
    if ((!runs_kvm && !scan->domains) || !kp_task_ids(pid, &ids))
        return false;
    g_autoptr(KpDescription) own = kp_process_describe(pid, stat.comm, ids.uid);
    KpDescription *domain = unclaimed_domain(scan, pid, own->record->uuid);
    if (domain || runs_kvm)
        add(scan, &ids, &stat, domain ? domain : own, domain ? domain->uses_kvm : true);
    return domain || runs_kvm;
}

static gboolean recheck_candidate(void *pid, void *until_s, void *scan)
{
    return add_if_vmm(scan, GPOINTER_TO_INT(pid), true) || has_expired(until_s);
}

/* kvm-pit is named after the pid inside the VMM's container, which other VMMs can share. */
static KpVmm *owner_of(const KpVmmScan *scan, const KpTaskStat *helper)
{
    pid_t owner = owner_in_name(helper->comm);
    bool is_timer = g_str_has_prefix(helper->comm, "kvm-pit/");
    KpVmm *latest = NULL;
    KpTaskIds ids;

    if (!is_timer)
        return kp_task_ids(owner, &ids) ? vmm_of(scan, ids.tgid) : NULL;
    KP_EACH_POINTER (KpVmm, vmm, scan->vmms)
        if (vmm->ids.inner_pid == owner && vmm->start_ticks <= helper->start_ticks &&
            (!latest || vmm->start_ticks > latest->start_ticks))
            latest = vmm;
    return latest;
}

static bool has_helper(const KpVmmScan *scan, pid_t tid)
{
    KP_EACH_POINTER (const KpVmm, vmm, scan->vmms)
        KP_EACH (const KpThreadRole, helper, vmm->helpers)
            if (helper->tid == tid)
                return true;
    return false;
}

static gboolean recheck_helper(void *tid, void *until_s, void *scan)
{
    KpThreadRole helper = {.tid = GPOINTER_TO_INT(tid), .tgid = GPOINTER_TO_INT(tid)};
    KpTaskStat stat;

    if (has_helper(scan, helper.tid) || !kp_process_stat(helper.tid, &stat) ||
        !(stat.flags & KP_PF_KTHREAD))
        return TRUE;
    KpVmm *vmm = owner_of(scan, &stat);
    if (!vmm)
        return has_expired(until_s);
    g_strlcpy(helper.comm, stat.comm, sizeof(helper.comm));
    helper.role = g_str_has_prefix(helper.comm, "vhost-") ? KP_ROLE__VHOST : KP_ROLE__EMULATOR;
    g_array_append_val(vmm->helpers, helper);
    vmm->stale = true;
    return TRUE;
}

static void scan_all_processes(KpVmmScan *scan)
{
    g_autoptr(GArray) pids = kp_numbered_entries(SIZE_MAX, "/proc");

    for (size_t i = 0; pids && i < pids->len; i++)
        if (!add_if_vmm(scan, g_array_index(pids, pid_t, i), false))
            watch(scan->candidates, g_array_index(pids, pid_t, i));
    scan->next_full_scan_ns = pids ? kp_now_ns() + FULL_SCAN_NS : 0;
}

static void note_new_task(KpVmmScan *scan, pid_t tid)
{
    /* Most new tasks have already ended, which getpgid() shows at a tenth of the cost of /proc. */
    pid_t group = getpgid(tid);
    if (group < 0)
        return;

    /* Trying a guess costs far less than reading the task's status. */
    pid_t *guess = &scan->last_starters[group % G_N_ELEMENTS(scan->last_starters)];
    KpTaskIds ids = {.tgid = *guess};
    bool is_guessed = *guess && access(kp_format("/proc/%d/task/%d", *guess, tid), F_OK) == 0;
    if (!is_guessed && !kp_task_ids(tid, &ids))
        return;

    KpVmm *vmm = vmm_of(scan, ids.tgid);
    if (vmm) {
        vmm->stale = true;
        *guess = ids.tgid;
    } else {
        watch(scan->candidates, ids.tgid);
    }
}

/* The kernel hands out task ids in order, so new tasks lie between the last id then and now. */
static void find_new_tasks(KpVmmScan *scan)
{
    char text[128];
    const char *last_field =
        kp_read_path(text, sizeof(text), "/proc/loadavg") ? strrchr(text, ' ') : NULL;
    pid_t last_pid = last_field ? (pid_t)strtol(last_field, NULL, 10) : 0;
    bool in_reach = last_pid >= scan->last_pid && last_pid - scan->last_pid <= MAX_NEW_TASKS;

    if (in_reach && scan->last_pid > 0) {
        for (pid_t tid = scan->last_pid + 1; tid <= last_pid; tid++)
            note_new_task(scan, tid);
    } else {
        scan->next_full_scan_ns = 0;
        KP_EACH_POINTER (KpVmm, vmm, scan->vmms)
            vmm->stale = true;
    }
    scan->last_pid = last_pid;
    if (kp_now_ns() >= scan->next_full_scan_ns)
        scan_all_processes(scan);
}

static void find_new(KpVmmScan *scan)
{
    read_libvirt(scan);
    find_new_tasks(scan);
    g_hash_table_foreach_remove(scan->candidates, recheck_candidate, scan);
    g_hash_table_foreach_remove(scan->unowned_helpers, recheck_helper, scan);
}

KpVmmScan *kp_vmm_scan_new(KpDriver *driver)
{
    KpVmmScan *scan = g_new0(KpVmmScan, 1);

    scan->vmms = g_ptr_array_new_with_free_func((GDestroyNotify)kp_vmm_free);
    scan->driver = *driver;
    scan->status_files = kp_status_files_new(driver->status_directory);
    scan->by_pid = g_hash_table_new(NULL, NULL);
    scan->candidates = g_hash_table_new(NULL, NULL);
    scan->unowned_helpers = g_hash_table_new(NULL, NULL);
    read_status_files(scan);
    if (scan->libvirt)
        kp_libvirt_wait(scan->libvirt, NULL);
    find_new(scan);
    return scan;
}

GPtrArray *kp_vmm_scan_update(KpVmmScan *scan)
{
    GPtrArray *ended = g_ptr_array_new_with_free_func((GDestroyNotify)kp_vmm_free);

    for (size_t i = scan->vmms->len; i-- > 0;) {
        KpVmm *vmm = scan->vmms->pdata[i];

        if (!kp_vmm_check(vmm)) {
            g_hash_table_remove(scan->by_pid, GINT_TO_POINTER(vmm->ids.tgid));
            g_ptr_array_add(ended, g_ptr_array_steal_index(scan->vmms, i));
            scan->changed = true;
        }
    }
    read_status_files(scan);
    find_new(scan);
    return ended;
}

static bool fail_for_no_process(pid_t pid, GError **error)
{
    if (kill(pid, 0) != 0 && errno == EPERM)
        return kp_fail(error, KP_ERROR_PERMISSION,
                       "no permission to see process %d\nRun as root, or with CAP_SYS_PTRACE.",
                       pid);
    return kp_fail(error, KP_ERROR_NOT_FOUND,
                   "there is no process %d\nkvmprof list shows the pid of each VM.", pid);
}

KpVmm *kp_vmm_scan_require(KpVmmScan *scan, pid_t tid, GError **error)
{
    KpTaskStat stat;
    KpTaskIds ids;

    if (!kp_task_ids(tid, &ids) || !kp_process_stat(ids.tgid, &stat)) {
        fail_for_no_process(tid, error);
        return NULL;
    }
    if (vmm_of(scan, ids.tgid))
        return vmm_of(scan, ids.tgid);

    bool runs_kvm = kp_process_runs_kvm(ids.tgid, &stat);
    if (stat.flags & KP_PF_KTHREAD || (!runs_kvm && !kp_is_vmm_name(stat.comm))) {
        g_autofree char *shown = kp_printable(stat.comm);
        g_autoptr(GArray) files = kp_process_vcpu_files(ids.tgid, "kvm-vcpu", 1);

        if (!files && !(stat.flags & KP_PF_KTHREAD))
            kp_fail(error, KP_ERROR_PERMISSION,
                    "no permission to see whether process %d (%s) runs a VM\n"
                    "Run as root, or with CAP_SYS_PTRACE.",
                    tid, shown);
        else
            kp_fail(error, KP_ERROR_NOT_FOUND,
                    "process %d (%s) runs no VM\nkvmprof list shows the pid of each VM.", tid,
                    shown);
        return NULL;
    }
    g_autoptr(KpDescription) own = kp_process_describe(ids.tgid, stat.comm, ids.uid);
    return add(scan, &ids, &stat, own, runs_kvm);
}

void kp_vmm_scan_free(KpVmmScan *scan)
{
    g_ptr_array_unref(scan->vmms);
    kp_driver_clear(&scan->driver);
    g_clear_pointer(&scan->libvirt, kp_libvirt_stop);
    kp_status_files_free(scan->status_files);
    g_hash_table_unref(scan->by_pid);
    g_clear_pointer(&scan->domains, g_ptr_array_unref);
    g_hash_table_unref(scan->candidates);
    g_hash_table_unref(scan->unowned_helpers);
    g_free(scan);
}
