/* This process and its children stand in for QEMUs, and a directory for libvirt's. */
#include <glib/gstdio.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/record-index.h"
#include "base/units.h"
#include "kvm/events/event.h"
#include "kvm/events/perf-open.h"
#include "kvm/events/sampler.h"
#include "kvm/exits/site-namer.h"
#include "kvm/interval/interval-reader.h"
#include "kvm/qemu/readers.h"
#include "kvm/vms/process.h"
#include "kvm/vms/vmm.h"
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"

static char *uri;
static KpRecordIndex *record_index;

static void set_up(void)
{
    kp_test_enter_directory();
    uri = g_strconcat("qemu:///embed?root=", kp_test_directory, NULL);
    record_index = kp_record_index_new();
}

static void tear_down(void)
{
    kp_test_leave_directory();
    g_free(uri);
    kp_record_index_free(record_index);
}

TestSuite(vms, .init = set_up, .fini = tear_down);

static void write_status(const char *name, pid_t pid, pid_t vcpu_tid, const char *state)
{
    g_autofree char *directory = g_build_filename(kp_test_directory, "run/qemu", NULL);
    g_autofree char *path = g_strdup_printf("%s/%s.xml", directory, name);
    g_autofree char *xml = g_strdup_printf(
        "<domstatus state='%s' reason='user' pid='%d'><vcpus><vcpu id='0' pid='%d'/></vcpus>"
        "<qemuCaps><flag name='kvm'/></qemuCaps>"
        "<domain type='kvm' id='%d'><name>%s</name><uuid>uuid-%s</uuid></domain></domstatus>",
        state, pid, vcpu_tid, pid, name, name);

    g_mkdir_with_parents(directory, 0700);
    cr_assert(g_file_set_contents_full(path, xml, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, NULL));
}

static pid_t start_vm(const char *name)
{
    int ready[2];

    cr_assert_eq(pipe(ready), 0);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ready[1]);
        pause();
        _exit(0);
    }
    /* A child that is stopped before its prctl() would outlive the test, and hold its output. */
    close(ready[1]);
    cr_assert_eq(read(ready[0], &(char){0}, 1), 0);
    close(ready[0]);
    write_status(name, pid, pid, "running");
    return pid;
}

/* It stays a zombie, as under a libvirtd that hangs. */
static void signal_vm(pid_t pid, int number)
{
    kill(pid, number);
    waitid(P_PID, pid, &(siginfo_t){0}, WEXITED | WSTOPPED | WNOWAIT);
}

static KpVms *open_vms(KpTarget target)
{
    g_autoptr(GError) error = NULL;

    target.connect_uri = uri;
    KpVms *vms = kp_vms_open(&target, &error);
    cr_assert_not_null(vms, "%s", error ? error->message : "");
    kp_vms_describe(vms, &record_index->sink);
    kp_vms_set_sink(vms, &record_index->sink);
    return vms;
}

static const KpVm *vm_at(const KpVms *vms, size_t index)
{
    cr_assert_lt(index, kp_vms_list(vms)->len);
    return kp_vms_list(vms)->pdata[index];
}

Test(vms, follows_a_domain_through_a_restart)
{
    pid_t first = start_vm("a");
    g_autoptr(KpVms) vms = open_vms((KpTarget){(char *[]){"a", NULL}});
    uint64_t generation = kp_vms_generation(vms);

    start_vm("unwanted");
    write_status("a", first, first, "paused");
    kp_vms_refresh(vms);
    cr_assert_str_eq(kp_record_index_vm(record_index, 0)->state, "paused");
    cr_assert_str_eq(kp_record_index_vm(record_index, 0)->state_reason, "user");
    cr_assert_eq(kp_vms_generation(vms), generation);

    signal_vm(first, SIGKILL);
    kp_vms_refresh(vms);
    cr_assert_str_eq(kp_record_index_vm(record_index, 0)->state, "gone");
    cr_assert_eq(kp_vms_list(vms)->len, 0);

    pid_t second = start_vm("a");
    kp_vms_refresh(vms);
    cr_assert_eq(vm_at(vms, 0)->record.vm, 1);
    cr_assert_eq(kp_record_index_vm(record_index, 1)->pid, second);
    cr_assert_eq(kp_record_index_thread(record_index, 1)->tid, second);
    cr_assert_neq(kp_vms_generation(vms), generation);
}

Test(vms, a_pid_means_only_that_process)
{
    pid_t pid = start_vm("a");
    g_autoptr(KpVms) vms = open_vms((KpTarget){.pids = &pid, .n_pids = 1, .with_neighbours = true});

    cr_assert(kp_record_index_vm(record_index, 0)->selected);
    signal_vm(pid, SIGKILL);
    start_vm("a");
    kp_vms_refresh(vms);
    for (size_t i = 0; i < kp_vms_list(vms)->len; i++)
        cr_assert_not(vm_at(vms, i)->record.selected);
    cr_assert_gt(kp_vms_list(vms)->len, 0);
}

Test(vms, a_reused_pid_is_not_the_vm)
{
    KpTaskStat stat;
    KpTaskIds ids;

    cr_assert(kp_task_ids(getpid(), &ids) && kp_process_stat(getpid(), &stat));
    for (int age = 0; age <= 1; age++, stat.start_ticks--) {
        KpVmm *vmm = kp_vmm_new(&ids, &stat, NULL);

        cr_assert_eq(kp_vmm_check(vmm), age == 0);
        kp_vmm_free(vmm);
    }
    /* The file of a QEMU that died while libvirtd was down. */
    write_status("stale", getpid(), getppid(), "running");
    g_autoptr(KpVms) vms = open_vms((KpTarget){.may_be_empty = true});
    cr_assert_eq(kp_vms_list(vms)->len, 0);
}

Test(vms, a_stopped_process_is_paused)
{
    pid_t pid = start_vm("a");
    g_autoptr(KpVms) vms = open_vms((KpTarget){0});

    signal_vm(pid, SIGSTOP);
    kp_vms_refresh(vms);
    cr_assert_str_eq(vm_at(vms, 0)->record.state, "paused");
    cr_assert_str_eq(vm_at(vms, 0)->record.state_reason, "stopped by a signal");
    kill(pid, SIGCONT);
    kp_vms_refresh(vms);
    cr_assert_str_eq(vm_at(vms, 0)->record.state, "running");
}

static void *rename_on_request(void *data)
{
    GAsyncQueue **queues = data;

    for (char *name; *(name = g_async_queue_pop(queues[0]));) {
        prctl(PR_SET_NAME, name);
        g_async_queue_push(queues[1], name);
    }
    return NULL;
}

static const KpThreadRecord *thread_named(const KpVms *vms, const char *comm)
{
    const GPtrArray *threads = vm_at(vms, 0)->threads;

    KP_EACH_POINTER (KpThread, thread, threads)
        if (g_str_equal(thread->record.comm, comm))
            return &thread->record;
    return NULL;
}

static GThread *start_thread(GAsyncQueue **queues, char *name)
{
    GThread *thread = g_thread_new(NULL, rename_on_request, queues);

    g_async_queue_push(queues[0], name);
    g_async_queue_pop(queues[1]);
    return thread;
}

static void end_thread(GAsyncQueue **queues, GThread *thread)
{
    g_async_queue_push(queues[0], "");
    g_thread_join(thread);
}

Test(vms, a_renamed_vcpu_keeps_its_index)
{
    GAsyncQueue *queues[] = {g_async_queue_new(), g_async_queue_new()};

    write_status("a", getpid(), getpid(), "running");
    g_autoptr(KpVms) vms = open_vms((KpTarget){0});
    GThread *thread = start_thread(queues, "vcpu1");
    kp_vms_refresh(vms);
    uint32_t index = thread_named(vms, "vcpu1")->thread;

    g_async_queue_push(queues[0], "CPU 1/KVM");
    g_async_queue_pop(queues[1]);
    kp_vms_refresh(vms);
    cr_expect_eq(thread_named(vms, "CPU 1/KVM")->thread, index);
    cr_expect_str_eq(kp_record_index_thread(record_index, index)->comm, "CPU 1/KVM");
    end_thread(queues, thread);
    g_async_queue_unref(queues[0]);
    g_async_queue_unref(queues[1]);
}

Test(vms, notices_threads_that_come_go_and_name_themselves_late)
{
    GAsyncQueue *queues[] = {g_async_queue_new(), g_async_queue_new()};

    write_status("a", getpid(), getpid(), "running");
    g_autoptr(KpVms) vms = open_vms((KpTarget){0});
    GThread *thread = start_thread(queues, "not yet named");
    kp_vms_refresh(vms);
    cr_assert_eq(thread_named(vms, "not yet named")->role, KP_ROLE__EMULATOR);

    g_async_queue_push(queues[0], "CPU 1/KVM");
    g_async_queue_pop(queues[1]);
    g_usleep(250000);
    kp_vms_refresh(vms);
    cr_assert_eq(thread_named(vms, "CPU 1/KVM"), vm_at(vms, 0)->threads->pdata[1]);
    cr_assert_eq(kp_record_index_thread(record_index, thread_named(vms, "CPU 1/KVM")->thread)->vcpu,
                 1);
    g_usleep(250000);
    kp_vms_refresh(vms);

    /* The number of threads stays the same. */
    end_thread(queues, thread);
    thread = start_thread(queues, "IO disk");
    kp_vms_refresh(vms);
    cr_assert_eq(thread_named(vms, "IO disk")->role, KP_ROLE__IO);
    end_thread(queues, thread);
    g_async_queue_unref(queues[0]);
    g_async_queue_unref(queues[1]);
}

typedef struct {
    KpSink sink;
    uint32_t thread;
    bool has_time;
    bool is_placed;
} ThreadWatch;

static void watch_thread(KpSink *sink, const KpRecord *record)
{
    ThreadWatch *watch = (ThreadWatch *)sink;
    const KpInterval *interval = record->interval;

    for (size_t i = 0; i < interval->n_threads; i++)
        watch->has_time |= interval->threads[i]->thread == watch->thread;
    for (size_t i = 0; interval->n_vm_settings && i < interval->vm_settings[0]->n_threads; i++)
        watch->is_placed |= interval->vm_settings[0]->threads[i]->thread == watch->thread &&
                            *interval->vm_settings[0]->threads[i]->cpus;
}

Test(vms, a_new_worker_has_a_placement_as_soon_as_it_has_a_time)
{
    GAsyncQueue *queues[] = {g_async_queue_new(), g_async_queue_new()};

    write_status("a", getpid(), getpid(), "running");
    g_autoptr(KpVms) vms = open_vms((KpTarget){0});
    g_autoptr(KpIntervalReader) intervals = kp_interval_reader_new(vms, 0);
    GThread *thread = start_thread(queues, "worker");
    kp_vms_refresh(vms);

    ThreadWatch watch = {{watch_thread}, thread_named(vms, "worker")->thread};
    for (int i = 0; i < 10000 && !watch.has_time; i++) {
        g_async_queue_push(queues[0], "worker");
        g_async_queue_pop(queues[1]);
        kp_interval_reader_read(intervals, &watch.sink);
    }
    cr_assert(watch.has_time && watch.is_placed);
    end_thread(queues, thread);
    g_async_queue_unref(queues[0]);
    g_async_queue_unref(queues[1]);
}

static size_t n_open_files(void)
{
    g_autoptr(GArray) fds = kp_numbered_entries(SIZE_MAX, "/proc/self/fd");

    return fds->len;
}

static void churn(KpVms *vms, int n_vms)
{
    for (int i = 0; i < n_vms; i++) {
        g_autofree char *name = g_strdup_printf("vm%u", g_random_int());
        pid_t pid = start_vm(name);

        kp_vms_refresh(vms);
        cr_assert_eq(kp_vms_list(vms)->len, 1);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        g_unlink(kp_format("%s/run/qemu/%s.xml", kp_test_directory, name));
        kp_vms_refresh(vms);
    }
}

Test(vms, memory_and_files_stay_flat)
{
    g_autoptr(KpVms) vms = open_vms((KpTarget){.may_be_empty = true});

    kp_vms_set_sink(vms, NULL);
    churn(vms, 50);
    size_t files = n_open_files();
    size_t heap_bytes = mallinfo2().uordblks;
    churn(vms, 400);
    cr_assert_eq(n_open_files(), files);
    /* A leaked VM would take over a kilobyte. */
    cr_assert_lt(mallinfo2().uordblks, heap_bytes + 100000);
}

Test(vms, indexes_start_again_without_a_clash)
{
    g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
    KpIndexes indexes = {0, used};

    cr_assert_eq(kp_indexes_take(&indexes), 0);
    indexes.next = KP_MAX_INDEX - 1;
    cr_assert_eq(kp_indexes_take(&indexes), KP_MAX_INDEX - 1);
    cr_assert_eq(kp_indexes_take(&indexes), 1);
}

static size_t n_sampled;

static void count_samples(G_GNUC_UNUSED KpSink *counter, G_GNUC_UNUSED const KpSample *samples,
                          size_t n_samples)
{
    n_sampled += n_samples;
}

Test(vms, a_ring_that_fills_is_emptied_between_drains)
{
    KpSink counter = {NULL, count_samples};
    /* Copies of the stack fill a ring in half a second. */
    KpSampling sampling = {(char *[]){"cpu-clock", NULL}, .call_graph = KP_CALL_GRAPH_DWARF};

    kp_need_perf_events();
    write_status("a", getpid(), gettid(), "running");
    g_autoptr(KpVms) vms = open_vms((KpTarget){0});
    g_autoptr(KpSampler) sampler = kp_sampler_new(vms, &sampling, NULL);
    cr_assert(sampler && kp_sampler_start(sampler, &counter, NULL));

    uint64_t deadline_ns = kp_now_ns() + 60 * KP_NS_PER_S;
    /* More than the largest ring holds. */
    while (n_sampled < 300 && kp_now_ns() < deadline_ns)
        g_main_context_iteration(NULL, FALSE);
    cr_assert_geq(n_sampled, 300);
}

static unsigned n_cpu_events;

static int open_cycles_as_clock(const struct perf_event_attr *attr, pid_t tid, int cpu,
                                int group_fd)
{
    struct perf_event_attr clock = *attr;

    n_cpu_events += cpu >= 0 && attr->sample_period && !attr->freq;
    clock.size = sizeof(clock);
    clock.type = PERF_TYPE_SOFTWARE;
    clock.config = PERF_COUNT_SW_CPU_CLOCK;
    return (int)syscall(SYS_perf_event_open, &clock, tid, cpu, group_fd, 0);
}

static void count_ordered_samples(G_GNUC_UNUSED KpSink *counter, const KpSample *samples,
                                  size_t n_samples)
{
    static uint64_t last_ns;

    for (size_t i = 0; i < n_samples; i++, n_sampled++) {
        cr_assert_geq(samples[i].time_ns, last_ns);
        last_ns = samples[i].time_ns;
    }
}

/* Samples VM "a" while this thread runs on each of its CPUs in turn. */
static void sample_while_moving(size_t n_wanted, uint64_t least_ns)
{
    KpSink counter = {NULL, count_ordered_samples};
    g_autoptr(KpVms) vms = open_vms((KpTarget){0});
    g_autoptr(KpSampler) sampler =
        kp_sampler_new(vms, &(KpSampling){(char *[]){"cycles:GH", NULL}}, NULL);
    uint64_t start_ns = kp_now_ns();
    cpu_set_t allowed;

    sched_getaffinity(0, sizeof(allowed), &allowed);
    cr_assert(sampler && kp_sampler_start(sampler, &counter, NULL));
    while (n_sampled < n_wanted || kp_now_ns() - start_ns < least_ns) {
        for (int turn = 0; turn < 4 * CPU_SETSIZE; turn++) {
            cpu_set_t one = {0};

            CPU_SET(turn % CPU_SETSIZE, &one);
            if (CPU_ISSET(turn % CPU_SETSIZE, &allowed) && !sched_setaffinity(0, sizeof(one), &one))
                for (uint64_t end_ns = kp_now_ns() + 2 * KP_NS_PER_MS; kp_now_ns() < end_ns;)
                    continue;
        }
        kp_sampler_drain(sampler);
        cr_assert_lt(kp_now_ns() - start_ns, 60 * KP_NS_PER_S);
    }
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

Test(vms, events_on_cpus_give_only_a_vms_samples_and_in_order)
{
    int fd = open_cycles_as_clock(&(struct perf_event_attr){0}, -1, sched_getcpu(), -1);

    if (fd < 0)
        cr_skip_test("this user may not sample CPUs");
    close(fd);
    kp_perf_substitute((KpPerfKernel){open_cycles_as_clock, read, kp_host_has_mediated_pmu});

    pid_t stopped = start_vm("a");
    signal_vm(stopped, SIGSTOP);
    sample_while_moving(0, 50 * KP_NS_PER_MS);
    cr_assert_gt(n_cpu_events, 0);
    cr_assert_eq(n_sampled, 0);

    write_status("a", getpid(), gettid(), "running");
    sample_while_moving(50, 0);
}

Test(vms, only_a_cgroup_that_root_made_is_libvirts)
{
    static const struct {
        const char *text;
        bool want;
    } cases[] = {
        {"0::/machine.slice/machine-qemu\\x2d1\\x2da.scope/libvirt/emulator\n", true},
        {"0::/../../machine.slice/machine-prod.slice/machine-qemu\\x2d1\\x2da.scope\n", true},
        {"0::/machine/qemu-1-vm1.libvirt-qemu/emulator\n", true},
        {"5:pids:/\n3:cpu,cpuacct:/machine/a.partition/qemu-1-a.libvirt-qemu\n0::/\n", true},
        {"0::/user.slice/user-1.slice/user@1.service/machine.slice/machine-qemu.scope\n", false},
        {"0::/user.slice/user@1.service/a\r0::/machine/qemu-1-a.libvirt-qemu\n", false},
        {"0::/machine.slice/libpod-1.scope/machine/qemu-1-a.libvirt-qemu\n", false},
        {"0::/user.slice/user-1.slice/session-2.scope\n", false},
        {"0::/\n", false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        cr_assert_eq(kp_cgroups_are_libvirts(cases[i].text), cases[i].want, "%s", cases[i].text);
}

Test(vms, tools_are_not_vmms)
{
    for (char **name = (char *[]){"qemu-system-x86", "qemu-kvm", "qemu:a", "kvm", NULL}; *name;
         name++)
        cr_assert(kp_is_vmm_name(*name), "%s", *name);
    for (char **name = (char *[]){"kvmprof", "kvm_stat", "qemu-img", "qemu-ga", NULL}; *name;
         name++)
        cr_assert_not(kp_is_vmm_name(*name), "%s", *name);
}

static void enrol(char *name, char *display_name, char *uuid, char *state, bool user_named)
{
    KpVmRecord vm = KP_VM_RECORD__INIT;

    vm.vm = record_index->vms->len;
    vm.pid = 100 + (int)vm.vm;
    vm.name = name;
    vm.display_name = display_name;
    vm.uuid = uuid;
    vm.state = state;
    vm.user_named = user_named;
    KP_SINK_SEND(&record_index->sink, VM, vm, &vm);
}

/* `want` lists the indexes of the VMs that the word selects, after a "?" if it is ambiguous. */
static void expect_meaning(const char *word, KpWordKind kind, const char *want)
{
    g_autoptr(GString) got =
        g_string_new(kp_record_index_check_word(record_index, word, kind, NULL) ? "" : "?");

    for (uint32_t vm = 0; vm < record_index->vms->len; vm++)
        if (kp_record_index_means(record_index, word, kind, kp_record_index_vm(record_index, vm)))
            g_string_append_printf(got, "%u", vm);
    cr_assert_str_eq(got->str, want, "%s gave %s", word, got->str);
}

Test(vms, a_word_means_one_vm_and_its_restarts)
{
    enrol("instance-1", "db", "u1", "running", false);
    expect_meaning("db", KP_WORD_NAME, "0");
    enrol("db", "", "u2", "gone", false);
    enrol("db", "", "u2", "running", false);
    expect_meaning("db", KP_WORD_NAME, "12");
    enrol("u1", "", "", "running", true);
    expect_meaning("u1", KP_WORD_NAME, "0");
    enrol("bare", "100", "", "gone", false);
    enrol("bare", "", "", "running", false);
    expect_meaning("bare", KP_WORD_NAME, "45");
    expect_meaning("100", KP_WORD_NAME, "4");
    expect_meaning("100", KP_WORD_NAME_OR_PID, "0");
    enrol("instance-2", "web", "u3", "running", false);
    enrol("instance-3", "web", "u4", "running", false);
    expect_meaning("web", KP_WORD_NAME, "?6");
    expect_meaning("db[102]", KP_WORD_NAME, "2");
}

static GAsyncQueue *release;

static void *name_of_vm(const KpVm *vm)
{
    return g_strdup(vm->record.name);
}

static bool always(G_GNUC_UNUSED void *name, G_GNUC_UNUSED const KpVm *vm)
{
    return true;
}

static bool read_or_hang(void *name, G_GNUC_UNUSED KpQemu *qemu, G_GNUC_UNUSED GError **error)
{
    if (g_str_has_prefix(name, "stuck"))
        g_async_queue_pop(release);
    return true;
}

static void count_read(void *count, const KpVm *vm, void *name, const GError *error)
{
    cr_assert(!name == !!error, "%s", vm->record.name);
    *(int *)count += name != NULL;
}

/* Runs until that many VMs are read, which the time limit of a run does not promise. */
static void expect_reads(KpQemuReaders *readers, int wanted)
{
    int count = 0;

    for (int i = 0; i < 1000 && count < wanted; i++) {
        count = 0;
        kp_qemu_readers_run(readers, count_read, &count);
        g_usleep(10000);
    }
    cr_assert_eq(count, wanted);
}

Test(vms, a_read_that_hangs_keeps_no_other_vm_from_being_read)
{
    release = g_async_queue_new();
    start_vm("stuck1");
    start_vm("stuck2");
    start_vm("well");

    g_autoptr(KpVms) vms =
        open_vms((KpTarget){.domains = (char *[]){"stuck1", "stuck2", "well", NULL}});
    g_autoptr(KpQemuReaders) readers =
        kp_qemu_readers_new(vms, &(KpQemuReader){name_of_vm, always, read_or_hang, g_free});
    expect_reads(readers, 1);
    for (int i = 0; i < 2000; i++)
        g_async_queue_push(release, release);
    expect_reads(readers, 3);
}

/* A stand-in for QEMU, with one device that covers all of its memory. */
static const char qemu_code[] =
    "#include <unistd.h>\n"
    "void *region[] = {0, \"nvme\"}, *range[8] = {region, [4] = (void *)-1};\n"
    "void *view[] = {[3] = range, (void *)1}, *address_space_memory[] = {[2] = \"memory\", [4] = "
    "view};\n"
    "void *memory_region_name(void **own) { return own[1]; }\n"
    "int main(void) { return read(0, range, 1); }\n";

Limit(vms, addresses_that_get_the_name_of_a_device)
{
    KpExitSite sites[1000], *list[G_N_ELEMENTS(sites)];
    KpVmExits vm = {.n_sites = G_N_ELEMENTS(sites), .sites = list};
    KpExitsRecord record = {.n_vms = 1, .vms = (KpVmExits *[]){&vm}};
    unsigned n_named = 0;
    int input = -1;
    GPid pid = 0;

    kp_test_write("qemu.c", qemu_code);
    kp_test_run("cc -O2 -rdynamic qemu.c -o qemu");
    cr_assert(g_spawn_async_with_pipes(NULL, (char *[]){"./qemu", NULL}, NULL,
                                       G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid, &input, NULL,
                                       NULL, NULL));
    write_status("a", pid, pid, "running");
    g_autoptr(KpVms) vms = kp_vms_open(&(KpTarget){.connect_uri = uri}, NULL);
    KpSiteNamer *namer = kp_site_namer_new(vms);

    vm.vm = ((KpVm *)kp_vms_list(vms)->pdata[0])->record.vm;
    for (size_t i = 0; i < G_N_ELEMENTS(sites); i++) {
        kp_exit_site__init(list[i] = &sites[i]);
        sites[i].kind = KP_EXIT_SITE_KIND__MMIO_READ;
        sites[i].address = i;
    }
    /* On a busy host a read can miss its deadline, and a later record then has the names. */
    for (; !*sites[0].device; g_usleep(10000))
        KP_SINK_SEND(kp_site_namer_sink(namer, &record_index->sink), EXITS, exits, &record);
    for (size_t i = 0; i < G_N_ELEMENTS(sites); i++)
        n_named += g_str_equal(sites[i].device, "NVMe");
    cr_expect_eq(n_named, 256);
    kp_site_namer_free(namer);
    close(input);
    waitpid(pid, NULL, 0);
}
