#include "kvm/guest/snapshots.h"

#include <bpf/libbpf.h>
#include <glib-unix.h>
#include <linux/perf_event.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/error.h"
#include "base/units.h"
#include "kvm/bpf-load.h"
#include "kvm/bpf/snapshot-maps.h"
#include "kvm/bpf/snapshot.skel.h"

#define PURPOSE "guest stacks, tasks and exits"
#define RING_BYTES_PER_VCPU (UINT64_C(1) << 20)
#define MIN_RING_BYTES (UINT64_C(8) << 20)
#define MAX_RING_BYTES (UINT64_C(64) << 20)
#define SPARE_THREADS 2048
#define SPARE_GUESTS 128
/* Before Linux 6.3 a sample gets its time after its snapshot does, but by much less than this. */
#define MAX_LAG_NS (500 * KP_NS_PER_US)

G_STATIC_ASSERT(KP_SNAPSHOT_MAX_SLOTS == KP_MAX_RAM_SLOTS);

typedef struct {
    uint32_t index;
    uint32_t tid;
    uint32_t vm;
    uint64_t generation;
    GQueue waiting; /* KpSnapshot, oldest first. */
} Thread;

struct KpSnapshots {
    const KpVms *vms;
    KpSnapshotOptions options;
    struct kp_snapshot_bpf *bpf;
    struct ring_buffer *ring;
    struct perf_buffer *ip_events; /* Without them, an older Intel host copies more. */
    int epoll_fd;
    guint watch;
    GHashTable *threads; /* Thread by index. */
    GHashTable *threads_by_tid;
    uint64_t generation;
    uint64_t followed_ns;
};

static void free_thread(void *data)
{
    Thread *thread = data;

    g_queue_clear_full(&thread->waiting, g_free);
    g_free(thread);
}

static int keep_snapshot(void *data, void *bytes, size_t size_bytes)
{
    const KpSnapshots *snapshots = data;
    const KpSnapshot *snapshot = bytes;
    Thread *thread =
        g_hash_table_lookup(snapshots->threads_by_tid, GUINT_TO_POINTER(snapshot->tid));

    if (thread && snapshot->flags & KP_SNAPSHOT_AT_TICK)
        snapshots->options.ticked(snapshots->options.data, thread->vm, snapshot);
    else if (thread)
        g_queue_push_tail(&thread->waiting, memcpy(g_malloc(size_bytes), bytes, size_bytes));
    return 0;
}

void kp_snapshots_collect(KpSnapshots *snapshots)
{
    ring_buffer__consume(snapshots->ring);
}

static gboolean on_ring_filling(int epoll_fd, G_GNUC_UNUSED GIOCondition condition, void *data)
{
    KpSnapshots *snapshots = data;
    struct epoll_event event;

    if (epoll_wait(epoll_fd, &event, 1, 0) == 1) {
        kp_snapshots_collect(snapshots);
        snapshots->options.filling(snapshots->options.data);
    }
    return G_SOURCE_CONTINUE;
}

/* The ring is readable as soon as it holds a byte. Edge triggering waits for the wake-up. */
static bool watch_ring(KpSnapshots *snapshots)
{
    int ring_fd = bpf_map__fd(snapshots->bpf->maps.ring);
    struct epoll_event edge = {EPOLLIN | EPOLLET};

    snapshots->ring = ring_buffer__new(ring_fd, keep_snapshot, snapshots, NULL);
    snapshots->epoll_fd = snapshots->ring ? epoll_create1(EPOLL_CLOEXEC) : -1;
    if (snapshots->epoll_fd < 0 || epoll_ctl(snapshots->epoll_fd, EPOLL_CTL_ADD, ring_fd, &edge))
        return false;
    snapshots->watch = g_unix_fd_add(snapshots->epoll_fd, G_IO_IN, on_ring_filling, snapshots);
    return true;
}

static bool has_snapshots(const KpVm *vm, const KpThread *thread)
{
    return kp_vm_is_sampled(vm) && !vm->record.encrypted && thread->record.role == KP_ROLE__VCPU;
}

static void size_maps(KpSnapshots *snapshots)
{
    const GPtrArray *vms = kp_vms_list(snapshots->vms);
    uint32_t n_guests = MIN(vms->len + SPARE_GUESTS, snapshots->options.max_guests);
    uint32_t n_vcpus = 0;

    for (unsigned i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[i];

        for (unsigned j = 0; j < vm->threads->len; j++)
            n_vcpus += has_snapshots(vm, vm->threads->pdata[j]);
    }
    uint64_t ring_bytes =
        CLAMP(RING_BYTES_PER_VCPU << g_bit_storage(n_vcpus), MIN_RING_BYTES, MAX_RING_BYTES);
    bpf_map__set_max_entries(snapshots->bpf->maps.ring, (uint32_t)ring_bytes);
    bpf_map__set_max_entries(snapshots->bpf->maps.threads, n_vcpus + SPARE_THREADS);
    bpf_map__set_max_entries(snapshots->bpf->maps.guests, n_guests);
    bpf_map__set_max_entries(snapshots->bpf->maps.walks,
                             snapshots->options.user_stacks ? n_guests : 1);
    snapshots->bpf->rodata->wakeup_bytes = ring_bytes / 4;
}

static bool has_svm(void)
{
#ifdef __x86_64__
    unsigned unused;
    unsigned features = 0;

    __get_cpuid(0x80000001, &unused, &unused, &features, &unused);
    return features & 1 << 2;
#else
    return false;
#endif
}

bool kp_snapshots_reads_take_a_lock(const char *release, const char *version)
{
    /* Debian's release is always like 6.1.0-N, and its version string has the real number. */
    const char *debian = strstr(version, "Debian ");
    const char *real = debian ? debian + strlen("Debian ") : release;

    return (strverscmp(real, "5.19") >= 0 && strverscmp(real, "6.1.36") < 0) ||
           (strverscmp(real, "6.2") >= 0 && strverscmp(real, "6.3.10") < 0);
}

static void set_constants(KpSnapshots *snapshots)
{
    const KpSnapshotOptions *options = &snapshots->options;
    struct kp_snapshot_bpf *bpf = snapshots->bpf;
    bool is_svm = has_svm();
    struct utsname host;

    uname(&host);
    bpf->rodata->reads_take_a_lock = kp_snapshots_reads_take_a_lock(host.release, host.version);
    bpf->rodata->want_stacks = options->stacks;
    bpf->rodata->want_tasks = options->tasks;
    bpf->rodata->want_programs = options->programs;
    bpf->rodata->want_user_stacks = options->user_stacks;
    bpf->rodata->want_exits = options->exits;
    bpf->rodata->is_svm = is_svm;
    bpf->rodata->has_sp = is_svm && !options->hide_sp;
#ifdef __aarch64__
    bpf_program__set_autoload(bpf->progs.on_exit, options->exits);
#else
    bpf_program__set_autoload(bpf->progs.on_msr, options->ticked);
    bpf_program__set_autoload(bpf->progs.on_apic, options->ticked);
#endif
}

/* See fetch_ip() in the BPF program. */
static struct perf_buffer *open_ip_events(const KpSnapshots *snapshots)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .size = sizeof(attr),
                                   .config = PERF_COUNT_SW_BPF_OUTPUT,
                                   .sample_period = 1,
                                   .sample_type = PERF_SAMPLE_IP};

    return perf_buffer__new_raw(bpf_map__fd(snapshots->bpf->maps.ip_events), 1, &attr, NULL, NULL,
                                NULL);
}

static bool check_host(GError **error)
{
    if (!kp_bpf_prepare(error) || !kp_bpf_require_host_pids(error))
        return false;
    if (access("/sys/module/kvm/initstate", F_OK) == 0 && access("/sys/kernel/btf/kvm", F_OK) != 0)
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "the host's kvm module has no BTF\n"
                       "Use Linux 5.11 or later, built with CONFIG_DEBUG_INFO_BTF_MODULES.");
    return true;
}

KpSnapshots *kp_snapshots_new(const KpVms *vms, const KpSnapshotOptions *options, GError **error)
{
    if (!check_host(error))
        return NULL;

    g_autoptr(KpSnapshots) snapshots = g_new(KpSnapshots, 1);
    *snapshots = (KpSnapshots){
        .vms = vms,
        .options = *options,
        .epoll_fd = -1,
        .threads = g_hash_table_new_full(NULL, NULL, NULL, free_thread),
        .threads_by_tid = g_hash_table_new(NULL, NULL),
    };
    snapshots->bpf = kp_snapshot_bpf__open();
    if (snapshots->bpf) {
        set_constants(snapshots);
        size_maps(snapshots);
    }
    if (!snapshots->bpf || kp_snapshot_bpf__load(snapshots->bpf) ||
        kp_snapshot_bpf__attach(snapshots->bpf) || !watch_ring(snapshots)) {
        kp_bpf_fail(PURPOSE, error);
        return NULL;
    }
    if (kp_snapshots_lack_sp() && (options->stacks || options->programs))
        snapshots->ip_events = open_ip_events(snapshots);
    kp_snapshots_follow(snapshots);
    return g_steal_pointer(&snapshots);
}

void kp_snapshots_free(KpSnapshots *snapshots)
{
    if (!snapshots)
        return;
    g_clear_handle_id(&snapshots->watch, g_source_remove);
    if (snapshots->epoll_fd >= 0)
        close(snapshots->epoll_fd);
    ring_buffer__free(snapshots->ring);
    perf_buffer__free(snapshots->ip_events);
    kp_snapshot_bpf__destroy(snapshots->bpf);
    g_hash_table_unref(snapshots->threads_by_tid);
    g_hash_table_unref(snapshots->threads);
    g_free(snapshots);
}

bool kp_snapshots_attach(KpSnapshots *snapshots, int event_fd, GError **error)
{
    int program_fd = bpf_program__fd(snapshots->bpf->progs.on_sample);

    return ioctl(event_fd, PERF_EVENT_IOC_SET_BPF, program_fd) == 0 || kp_bpf_fail(PURPOSE, error);
}

bool kp_snapshots_lack_sp(void)
{
#ifdef __x86_64__
    return !has_svm();
#else
    return false;
#endif
}

static void follow_thread(KpSnapshots *snapshots, const KpThreadRecord *record)
{
    Thread *thread = g_hash_table_lookup(snapshots->threads, GUINT_TO_POINTER(record->thread));

    if (!thread) {
        KpSnapshotThread value = {record->vm};

        thread = g_new(Thread, 1);
        *thread = (Thread){record->thread, (uint32_t)record->tid, record->vm};
        g_hash_table_insert(snapshots->threads, GUINT_TO_POINTER(thread->index), thread);
        g_hash_table_insert(snapshots->threads_by_tid, GUINT_TO_POINTER(thread->tid), thread);
        bpf_map__update_elem(snapshots->bpf->maps.threads, &thread->tid, sizeof(thread->tid),
                             &value, sizeof(value), BPF_ANY);
    }
    thread->generation = snapshots->generation;
}

static uint64_t oldest_ns(Thread *thread)
{
    const KpSnapshot *oldest = g_queue_peek_head(&thread->waiting);

    return oldest ? oldest->time_ns : UINT64_MAX;
}

static gboolean expire_thread(G_GNUC_UNUSED void *key, void *value, void *data)
{
    KpSnapshots *snapshots = data;
    Thread *thread = value;
    void *tid = GUINT_TO_POINTER(thread->tid);

    while (oldest_ns(thread) < snapshots->followed_ns)
        g_free(g_queue_pop_head(&thread->waiting));
    if (thread->generation == snapshots->generation)
        return false;
    /* A newer thread may have been given the same tid. */
    if (g_hash_table_lookup(snapshots->threads_by_tid, tid) == thread) {
        g_hash_table_remove(snapshots->threads_by_tid, tid);
        bpf_map__delete_elem(snapshots->bpf->maps.threads, &thread->tid, sizeof(thread->tid), 0);
    }
    return true;
}

void kp_snapshots_follow(KpSnapshots *snapshots)
{
    const GPtrArray *vms = kp_vms_list(snapshots->vms);

    snapshots->generation = kp_vms_generation(snapshots->vms);
    for (unsigned i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[i];

        for (unsigned j = 0; j < vm->threads->len; j++) {
            const KpThread *thread = vm->threads->pdata[j];

            if (has_snapshots(vm, thread))
                follow_thread(snapshots, &thread->record);
        }
    }
    g_hash_table_foreach_remove(snapshots->threads, expire_thread, snapshots);
    snapshots->followed_ns = kp_now_ns();
}

bool kp_snapshots_set_guest(KpSnapshots *snapshots, uint32_t vm, const KpRamMap *map,
                            const KpGuestLayout *layout, GError **error)
{
    KpSnapshotGuest guest = {map->n_slots, .layout = *layout};

    for (uint32_t i = 0; i < map->n_slots; i++)
        guest.slots[i] = (KpSnapshotSlot){map->slots[i].start.gpa, map->slots[i].size_bytes,
                                          map->slots[i].vmm_address};
    return bpf_map__update_elem(snapshots->bpf->maps.guests, &vm, sizeof(vm), &guest, sizeof(guest),
                                BPF_ANY) == 0 ||
           kp_bpf_fail(PURPOSE, error);
}

void kp_snapshots_set_walks(KpSnapshots *snapshots, uint32_t vm, const KpListWalks *walks)
{
    bpf_map__update_elem(snapshots->bpf->maps.walks, &vm, sizeof(vm), walks, sizeof(*walks),
                         BPF_ANY);
}

void kp_snapshots_remove_guest(KpSnapshots *snapshots, uint32_t vm)
{
    bpf_map__delete_elem(snapshots->bpf->maps.walks, &vm, sizeof(vm), 0);
    bpf_map__delete_elem(snapshots->bpf->maps.guests, &vm, sizeof(vm), 0);
}

static bool belongs_to(const KpSnapshot *snapshot, const KpSample *sample)
{
    if (sample->time_ns - snapshot->time_ns > MAX_LAG_NS || sample->mode == KP_MODE_UNKNOWN)
        return false;
    if (!kp_mode_is_guest(sample->mode))
        return snapshot->flags & KP_SNAPSHOT_HAS_EXIT;
    return snapshot->flags & KP_SNAPSHOT_IN_GUEST &&
           (!snapshot->ip || snapshot->ip == sample->address);
}

KpSnapshot *kp_snapshots_take(KpSnapshots *snapshots, const KpSample *sample, uint32_t *vm)
{
    Thread *thread = g_hash_table_lookup(snapshots->threads, GUINT_TO_POINTER(sample->thread));
    g_autofree KpSnapshot *latest = NULL;

    while (thread && oldest_ns(thread) <= sample->time_ns) {
        g_free(latest);
        latest = g_queue_pop_head(&thread->waiting);
    }
    if (!latest || !belongs_to(latest, sample))
        return NULL;
    if (kp_mode_is_guest(sample->mode))
        latest->ip = sample->address;
    *vm = thread->vm;
    return g_steal_pointer(&latest);
}

uint64_t kp_snapshots_n_dropped(const KpSnapshots *snapshots)
{
    return snapshots->bpf->bss->n_dropped;
}

uint64_t kp_snapshots_n_discarded(const KpSnapshots *snapshots)
{
    return snapshots->bpf->bss->n_discarded;
}
