#include "kvm/vms/vmm.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "base/vm-state.h"
#include "kvm/host/cgroup.h"

#define MAX_THREADS (2 * KP_MAX_VCPUS)
#define MAX_ENDED_THREADS 1024
/* A thread names itself after it starts. */
#define NAMING_NS (200 * KP_NS_PER_MS)
/* By this time after a thread's end, every reader of the list has seen it go. */
#define INDEX_REUSE_NS (10 * KP_NS_PER_S)

typedef struct {
    KpThread thread;
    char comm[32];
    uint64_t since_ns; /* When it was first seen, or ended. */
    bool named;
} Thread;

uint32_t kp_indexes_take(KpIndexes *indexes)
{
    uint32_t index = 0;

    do
        index = indexes->next++ % KP_MAX_INDEX;
    while (!g_hash_table_add(indexes->used, GUINT_TO_POINTER(index)));
    return index;
}

KpVmm *kp_vmm_new(const KpTaskIds *ids, const KpTaskStat *stat, KpDescription *description)
{
    struct stat directory = {0};
    KpVmm *vmm = KP_NEW((KpVmm){
        .vm.threads = g_ptr_array_new(),
        .vm.xml_version = 1,
        .ids = *ids,
        .tasks = kp_cached_fd("/proc/%d/task", ids->tgid),
        .start_ticks = stat->start_ticks,
        .description = description,
        .helpers = g_array_new(FALSE, FALSE, sizeof(KpThreadRole)),
        .ended_threads = g_ptr_array_new(),
        .stale = true,
    });

    kp_cached_fd_stat(&vmm->tasks, &directory);
    vmm->task_links = directory.st_nlink;
    return vmm;
}

bool kp_vmm_is_domain(const KpVmm *vmm)
{
    return vmm->description->xml != NULL;
}

uid_t kp_vmm_named_by(const KpVmm *vmm)
{
    return kp_vmm_is_domain(vmm) ? 0 : vmm->ids.uid;
}

KpVmRecord kp_vmm_record(const KpVmm *vmm)
{
    KpVmRecord record = *vmm->description->record;

    record.pid = vmm->ids.tgid;
    record.user_named = kp_vmm_named_by(vmm) != 0;
    return record;
}

static void drop_ended_helpers(KpVmm *vmm)
{
    for (size_t i = vmm->helpers->len; i-- > 0;) {
        if (getpgid(g_array_index(vmm->helpers, KpThreadRole, i).tid) < 0) {
            g_array_remove_index(vmm->helpers, i);
            vmm->stale = true;
        }
    }
}

/*
 * /proc/PID/task has a link for each thread. Once the process has ended it has none if it was kept
 * open, and otherwise it gets a new inode when the pid is reused.
 */
bool kp_vmm_check(KpVmm *vmm)
{
    struct stat directory = {0};
    KpTaskStat stat;

    kp_cached_fd_stat(&vmm->tasks, &directory);
    drop_ended_helpers(vmm);
    /* A process of one thread looks the same when it has ended and is not yet reaped. */
    bool same = directory.st_ino == vmm->task_inode && directory.st_nlink == vmm->task_links;
    if (same && directory.st_nlink > 3)
        return true;

    errno = 0;
    if (!kp_process_stat(vmm->ids.tgid, &stat))
        return errno == EMFILE || errno == ENFILE;
    vmm->stale |= directory.st_nlink != vmm->task_links;
    vmm->task_inode = directory.st_ino;
    vmm->task_links = directory.st_nlink;
    return stat.start_ticks == vmm->start_ticks;
}

/* A VMM that pauses parks every vCPU on a futex, whereas an idle one sleeps inside KVM. */
static uint64_t run_time_if_parked(const KpVmm *vmm)
{
    uint64_t sum_ns = 0;

    for (size_t i = 0; i < vmm->vm.threads->len; i++) {
        const KpThreadRecord *thread = &((const KpThread *)vmm->vm.threads->pdata[i])->record;
        KpSystemCall call;
        int64_t run_ns = 0;

        if (thread->role != KP_ROLE__VCPU)
            break;
        if (!kp_task_system_call(vmm->ids.tgid, thread->tid, &call) || call.number != SYS_futex ||
            !kp_read_number(&run_ns, "/proc/%d/task/%d/schedstat", vmm->ids.tgid, thread->tid))
            return 0;
        sum_ns += run_ns;
    }
    return sum_ns;
}

/*
 * The threads of a frozen v2 cgroup look as if they slept. Its cgroup.events is no help, since
 * KVM's own kernel thread in it never freezes.
 */
static bool is_frozen(pid_t pid)
{
    g_autofree char *path = kp_cgroup_of(pid, pid, false);
    int64_t frozen = 0;

    for (char *slash; path && !frozen && (slash = strrchr(path, '/')); *slash = '\0')
        kp_read_number(&frozen, "/sys/fs/cgroup%s/cgroup.freeze", path);
    return frozen == 1;
}

bool kp_vmm_check_pause(KpVmm *vmm)
{
    const char *before = vmm->pause_reason;
    uint64_t parked_ns = vmm->runs_kvm && !kp_vmm_is_domain(vmm) ? run_time_if_parked(vmm) : 0;
    KpTaskStat stat;

    if (kp_task_stat(vmm->ids.tgid, vmm->ids.tgid, &stat) && stat.state == 'T')
        vmm->pause_reason = KP_PAUSED_BY_SIGNAL;
    else if (is_frozen(vmm->ids.tgid))
        vmm->pause_reason = KP_PAUSED_BY_FREEZER;
    else if (parked_ns && parked_ns == vmm->parked_ns)
        vmm->pause_reason = KP_PAUSED_BY_VMM;
    else
        vmm->pause_reason = NULL;
    vmm->parked_ns = parked_ns;
    vmm->stale |= vmm->vcpus_missing;
    return vmm->pause_reason != before;
}

static Thread *thread_in(GHashTable *threads, pid_t tid)
{
    return g_hash_table_lookup(threads, GINT_TO_POINTER(tid));
}

static bool read_comm(KpThreadRole *role)
{
    if (!kp_read_path(role->comm, sizeof(role->comm), "/proc/%d/task/%d/comm", role->tgid,
                      role->tid))
        return false;
    if (g_str_has_suffix(role->comm, "\n"))
        role->comm[strlen(role->comm) - 1] = '\0';
    return true;
}

static void find_unnamed_vcpus(KpVmm *vmm, GArray *roles, GHashTable *known)
{
    KP_EACH (KpThreadRole, role, roles) {
        const Thread *thread = thread_in(known, role->tid);

        if (thread) {
            role->role = thread->thread.record.role;
            role->vcpu = thread->thread.record.vcpu;
        }
    }
    vmm->vcpus_missing =
        !kp_roles_from_behaviour(vmm->ids.tgid, (KpThreadRole *)roles->data, roles->len);
}

/* Returns a KpThreadRole for each thread, or NULL if the threads cannot be listed just now. */
static GArray *read_roles(KpVmm *vmm, GHashTable *known)
{
    g_autoptr(GArray) tids =
        kp_numbered_entries(MAX_THREADS, kp_format("/proc/%d/task", vmm->ids.tgid));
    if (!tids)
        return NULL;

    GArray *roles = g_array_new(FALSE, FALSE, sizeof(KpThreadRole));
    for (size_t i = 0; i < tids->len; i++) {
        KpThreadRole role = {.tid = g_array_index(tids, pid_t, i), .tgid = vmm->ids.tgid};
        const Thread *thread = thread_in(known, role.tid);

        if (thread && thread->named)
            g_strlcpy(role.comm, thread->comm, sizeof(role.comm));
        else if (!read_comm(&role))
            continue;
        g_array_append_val(roles, role);
    }
    vmm->vcpus_missing = false;
    if (!kp_roles_from_names((KpThreadRole *)roles->data, roles->len, vmm->description->vcpus) &&
        vmm->runs_kvm)
        find_unnamed_vcpus(vmm, roles, known);

    return g_array_append_vals(roles, vmm->helpers->data, vmm->helpers->len);
}

static bool has_same_role(const Thread *thread, const KpThreadRole *role)
{
    return thread->thread.record.role == role->role && thread->thread.record.vcpu == role->vcpu &&
           g_str_equal(thread->comm, role->comm);
}

/* It stays the same thread, since a new one would have no times in its first interval. */
static void rename_vcpu(Thread *thread, const KpThreadRole *role, KpSink *sink)
{
    const KpThreadRecord *record = &thread->thread.record;

    if (role->role != KP_ROLE__VCPU || record->role != KP_ROLE__VCPU ||
        record->vcpu != role->vcpu || g_str_equal(thread->comm, role->comm))
        return;
    g_strlcpy(thread->comm, role->comm, sizeof(thread->comm));
    KP_SINK_SEND(sink, THREAD, thread, &thread->thread.record);
}

static void thread_free(Thread *thread, KpIndexes *indexes)
{
    g_hash_table_remove(indexes->used, GUINT_TO_POINTER(thread->thread.record.thread));
    g_free(thread);
}

/* QEMU's worker threads come and go all day. If each got a new index, the indexes would run out and
 * every table by index would grow. */
static Thread *reuse_ended_thread(KpVmm *vmm, const KpThreadRole *role, uint64_t now_ns)
{
    for (size_t i = 0; i < vmm->ended_threads->len; i++) {
        const Thread *thread = vmm->ended_threads->pdata[i];

        if (now_ns - thread->since_ns > INDEX_REUSE_NS && has_same_role(thread, role))
            return g_ptr_array_remove_index(vmm->ended_threads, i);
    }
    return NULL;
}

static Thread *thread_new(KpVmm *vmm, const KpThreadRole *role, uint64_t now_ns)
{
    Thread *thread = reuse_ended_thread(vmm, role, now_ns);

    if (!thread) {
        thread = g_new0(Thread, 1);
        KpThreadRecord *record = &thread->thread.record;

        kp_thread_record__init(record);
        g_strlcpy(thread->comm, role->comm, sizeof(thread->comm));
        record->thread = kp_indexes_take(vmm->indexes);
        record->vm = vmm->vm.record.vm;
        record->role = role->role;
        record->vcpu = role->vcpu;
        record->comm = thread->comm;
    }
    thread->thread.record.tid = role->tid;
    thread->thread.tgid = role->tgid;
    thread->since_ns = now_ns;
    thread->named = vmm->predates_run;
    return thread;
}

static void add_ended_threads(KpVmm *vmm, GHashTable *threads, uint64_t now_ns)
{
    KP_EACH_VALUE (Thread, thread, threads) {
        thread->since_ns = now_ns;
        g_ptr_array_add(vmm->ended_threads, thread);
        if (vmm->ended_threads->len > MAX_ENDED_THREADS)
            thread_free(g_ptr_array_remove_index(vmm->ended_threads, 0), vmm->indexes);
    }
}

static int vcpus_first(const void *a, const void *b)
{
    const KpThreadRole *first = a;
    const KpThreadRole *second = b;

    if (first->role == KP_ROLE__VCPU && second->role == KP_ROLE__VCPU)
        return (int)first->vcpu - (int)second->vcpu;
    return (second->role == KP_ROLE__VCPU) - (first->role == KP_ROLE__VCPU);
}

static void check_new_names(KpVmm *vmm)
{
    vmm->has_new_threads = false;
    KP_EACH_POINTER (Thread, thread, vmm->vm.threads) {
        KpThreadRole role = {.tid = thread->thread.record.tid, .tgid = thread->thread.tgid};

        if (thread->named)
            continue;
        bool is_final = kp_now_ns() - thread->since_ns > NAMING_NS;
        vmm->stale |= !read_comm(&role) || !g_str_equal(role.comm, thread->comm);
        thread->named = is_final && !vmm->stale;
        vmm->has_new_threads |= !thread->named;
    }
}

static bool list_threads(KpVmm *vmm, KpIndexes *indexes, KpSink *sink)
{
    g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
    GPtrArray *threads = vmm->vm.threads;
    uint64_t now_ns = kp_now_ns();
    bool changed = false;

    for (size_t i = 0; i < threads->len; i++)
        g_hash_table_insert(known, GINT_TO_POINTER(((KpThread *)threads->pdata[i])->record.tid),
                            threads->pdata[i]);
    g_autoptr(GArray) roles = read_roles(vmm, known);
    if (!roles)
        return false;

    vmm->indexes = indexes;
    vmm->stale = vmm->has_new_threads = false;
    g_array_sort(roles, vcpus_first);
    g_ptr_array_set_size(threads, 0);
    KP_EACH (const KpThreadRole, role, roles) {
        Thread *thread = thread_in(known, role->tid);

        if (thread)
            rename_vcpu(thread, role, sink);
        if (thread && has_same_role(thread, role)) {
            g_hash_table_remove(known, GINT_TO_POINTER(role->tid));
            thread->named = now_ns - thread->since_ns > NAMING_NS;
        } else {
            thread = thread_new(vmm, role, now_ns);
            KP_SINK_SEND(sink, THREAD, thread, &thread->thread.record);
            changed = true;
        }
        vmm->has_new_threads |= !thread->named;
        g_ptr_array_add(threads, thread);
    }
    vmm->predates_run = false;
    add_ended_threads(vmm, known, now_ns);
    return changed || g_hash_table_size(known) > 0;
}

bool kp_vmm_scan_threads(KpVmm *vmm, KpIndexes *indexes, KpSink *sink)
{
    /* A vCPU that has no name is found by what it does, which only a full listing looks at. */
    vmm->stale |= vmm->has_new_threads && vmm->vcpus_missing;
    if (vmm->has_new_threads && !vmm->stale)
        check_new_names(vmm);
    return vmm->stale && list_threads(vmm, indexes, sink);
}

void kp_vmm_free(KpVmm *vmm)
{
    g_ptr_array_extend_and_steal(vmm->ended_threads, vmm->vm.threads);
    for (size_t i = 0; i < vmm->ended_threads->len; i++)
        thread_free(vmm->ended_threads->pdata[i], vmm->indexes);
    g_ptr_array_unref(vmm->ended_threads);
    g_array_unref(vmm->helpers);
    kp_cached_fd_clear(&vmm->tasks);
    kp_description_unref(vmm->description);
    kp_message_free(vmm->published);
    g_free(vmm->vm.proxmox_config);
    g_free(vmm);
}
