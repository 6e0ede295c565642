/* Tests the whole path from a VMM's memory to names, with this program as both VMM and worker. */
#include "src/guest/guest-kernels.h"

#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "kvm/vms/process.h"
#include "src/guest/guest-vitals.h"
#include "src/guest/unwind-client.h"
#include "src/names/symbolizer.h"
#include "src/sandbox/channel.h"
#include "src/sandbox/worker.h"
#include "tests/unit/guest-image.h"
#include "tests/unit/limit.h"
#include "tests/unit/made-up-kernel.h"
#include "tests/unit/streams.h"

#define RAM_BYTES (40 * KP_MIB)
#define PATIENCE_NS (60 * KP_NS_PER_S)
#define VMM_NAME "qemu-system-x86_64"

static const KpImageSpec first = {604, .gpa = 16 * KP_MIB, .kaslr_offset = 0x1a00000};
static const KpImageSpec second = {700, .gpa = 32 * KP_MIB, .kaslr_offset = 0x200000};

/* Acts as a VMM whose guest RAM is its standard input. The guest runs from the first SIGUSR1. */
static void be_a_vmm(void)
{
    size_t guard_bytes = (size_t)getpagesize();
    char *room =
        mmap(NULL, RAM_BYTES + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigset_t start;

    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, VMM_NAME);
    if (mmap(room + guard_bytes, RAM_BYTES, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED | MAP_POPULATE, STDIN_FILENO, 0) == MAP_FAILED)
        _exit(1);
    raise(SIGSTOP);
    for (volatile bool runs = sigwaitinfo(&start, NULL) || true; runs;)
        continue;
}

__attribute__((constructor)) static void play_other_parts(int argc, char **argv)
{
    /* This worker says that a message of that many bytes follows, and sends zeros without end. */
    if (argc > 2 && g_str_equal(argv[1], KP_WORKER_COMMAND) && g_ascii_isdigit(*argv[2])) {
        uint32_t words[16384] = {strtoul(argv[2], NULL, 10)};

        while (write(KP_WORKER_CHANNEL_FD, words, sizeof(words)) > 0)
            words[0] = 0;
        _exit(0);
    }
    if (argc > 1 && g_str_equal(argv[1], KP_WORKER_COMMAND))
        kp_worker_main(argv + 2);
    if (g_str_equal(argv[0], VMM_NAME))
        be_a_vmm();
}

static pid_t vmm;
static int ram_fd;
static KpTestRam *ram;
static KpVms *vms;
static KpGuestKernels *kernels;

static pid_t start_vmm(void)
{
    posix_spawn_file_actions_t actions;
    pid_t pid = 0;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ram_fd, STDIN_FILENO);
    cr_assert_eq(posix_spawn(&pid, "/proc/self/exe", &actions, NULL,
                             (char *[]){VMM_NAME, "-m", "40", NULL}, NULL),
                 0);
    posix_spawn_file_actions_destroy(&actions);
    waitpid(pid, NULL, WUNTRACED);
    kill(pid, SIGCONT);
    return pid;
}

static void start_vm(void)
{
    ram_fd = memfd_create("ram", 0);
    cr_assert_eq(ftruncate(ram_fd, RAM_BYTES), 0);
    ram = kp_test_ram_new(KP_MACHINE_X86_64, RAM_BYTES, ram_fd);
    vmm = start_vmm();

    g_autoptr(GError) error = NULL;
    vms = kp_vms_open(&(KpTarget){.pids = &vmm, .n_pids = 1}, &error);
    cr_assert_not_null(vms, "%s", error ? error->message : "");
}

static void stop_vm(void)
{
    kp_guest_kernels_free(kernels);
    kp_vms_free(vms);
    kp_test_ram_free(ram);
    kill(vmm, SIGKILL);
    waitpid(vmm, NULL, 0);
}

TestSuite(guest_kernels, .init = start_vm, .fini = stop_vm);

static const KpGuestKernel *look(void)
{
    if (kernels)
        kp_guest_kernels_refresh(kernels);
    else
        kernels = kp_guest_kernels_new(vms, KP_READ_NAMES);
    kp_guest_kernels_wait(kernels, PATIENCE_NS);
    return kp_guest_kernels_get(kernels, ((const KpVm *)kp_vms_list(vms)->pdata[0])->record.vm);
}

/* Waits until the guest's kernel has this release or, for NULL, until the guest has no names. */
static const KpGuestKernel *await_release(const char *release)
{
    for (uint64_t end_ns = kp_now_ns() + PATIENCE_NS; g_strcmp0(look()->release, release) != 0;) {
        cr_assert_lt(kp_now_ns(), end_ns);
        g_usleep(20000);
    }
    return look();
}

static const char *name_at(const KpSymtab *symtab, uint64_t address)
{
    KpSymbol symbol;

    return symtab && kp_symtab_lookup(symtab, address, &symbol) ? symbol.name : "";
}

Test(guest_kernels, names_follow_once_the_guest_has_booted)
{
    cr_assert(strstr(look()->problem, "no 64-bit Linux kernel"), "%s", look()->problem);
    kp_image_write(ram, &first);

    const KpGuestKernel *kernel = await_release("604.test");
    cr_assert_eq(kernel->boot, 0);
    cr_assert_str_eq(name_at(kernel->symbols, kp_image_text(&first) + 64), "function_1");
}

Test(guest_kernels, a_later_module_is_named_and_so_is_one_that_takes_its_place)
{
    uint64_t head = kp_image_text(&first) + KP_AT_MODULES;

    kp_image_write(ram, &first);
    cr_assert_eq(look()->modules->len, 0);
    kp_image_load_module(ram, &first, "disk", 0);
    cr_assert_str_eq(name_at(look()->module_symbols, KP_IMAGE_MODULE_TEXT), "disk_open");

    kp_test_ram_put(ram, first.gpa + KP_AT_MODULES, head);
    kp_test_ram_put(ram, first.gpa + KP_AT_MODULES + 8, head);
    kp_image_load_module(ram, &first, "net", 0);
    cr_assert_str_eq(name_at(look()->module_symbols, KP_IMAGE_MODULE_TEXT), "net_open");
    cr_assert_eq(look()->boot, 0);
}

Test(guest_kernels, a_kernel_whose_clock_stops_under_a_running_guest_gives_way_to_the_next)
{
    kp_image_write(ram, &first);
    look();
    kp_test_ram_put(ram, first.gpa + KP_AT_JIFFIES, 0xffff0100);
    cr_assert_str_eq(look()->release, "604.test");

    kill(vmm, SIGUSR1);
    cr_assert(await_release(NULL)->searching);
    kp_test_ram_put(ram, first.gpa + KP_AT_STATE, 6);
    kp_image_write(ram, &second);
    cr_assert_gt(await_release("700.test")->boot, 0);
}

Test(guest_kernels, a_panic_is_no_reboot_and_its_kernel_still_gives_way_to_the_next)
{
    KpTaskStat stat = {0};

    kp_image_write(ram, &first);
    look();
    kp_test_ram_put(ram, first.gpa + KP_AT_JIFFIES, 0xffff0100);
    look();
    kp_test_ram_put(ram, first.gpa + KP_AT_PANIC_CPU, 0);
    kill(vmm, SIGUSR1);
    /* Without a panic, a guest that runs with no clock counts as rebooting after 3 s. */
    for (uint64_t end_ns = kp_now_ns() + 5 * KP_NS_PER_S;
         kp_now_ns() < end_ns || stat.user_ticks < 100; g_usleep(20000)) {
        cr_assert(kp_process_stat(vmm, &stat));
        cr_assert(look()->symbols && look()->boot == 0);
    }
    kp_test_ram_put(ram, first.gpa + KP_AT_STATE, 6);
    kp_image_write(ram, &second);
    cr_assert_gt(await_release("700.test")->boot, 0);
}

Test(guest_kernels, a_torn_read_of_the_clock_is_no_reboot)
{
    kp_image_write(ram, &first);
    look();
    kp_test_ram_put(ram, first.gpa + KP_AT_JIFFIES, 0xffff01ff);
    look();
    kp_test_ram_put(ram, first.gpa + KP_AT_JIFFIES, 0xffff0101);
    cr_assert_eq(look()->boot, 0);
}

Test(guest_kernels, a_kernel_in_the_place_of_the_last_starts_a_new_boot)
{
    kp_image_write(ram, &first);
    look();
    kp_image_write(ram, &(KpImageSpec){510, .gpa = first.gpa});
    cr_assert_eq(await_release("510.test")->boot, 1);
}

/* The live pipeline's symbolizer, on a guest that runs the first kernel. */
static KpSymbolizer *start_symbolizer(KpNameReader *reader)
{
    kp_image_write(ram, &first);
    kp_image_load_module(ram, &first, "disk", 0);
    kp_image_load_module(ram, &first, "newest", 1);
    look();

    KpSymbolizer *symbolizer = kp_symbolizer_new(NULL, kernels, NULL, &reader->sink, NULL);
    kp_test_send_vm(kp_symbolizer_sink(symbolizer), 0, vmm);
    return symbolizer;
}

static void tick_clock(const KpImageSpec *spec)
{
    ++*(uint64_t *)(ram->bytes + spec->gpa + KP_AT_JIFFIES);
}

static void sample_and_flush(KpSymbolizer *symbolizer, uint64_t address, bool last)
{
    kp_sink_samples(kp_symbolizer_sink(symbolizer),
                    &(KpSample){.time_ns = kp_now_ns(), .address = address}, 1);
    kp_guest_kernels_refresh(kernels);
    kp_symbolizer_flush(symbolizer, last);
}

static const char *name_of_sample(const KpNameReader *reader, unsigned index)
{
    cr_assert_lt(index, reader->samples->len);

    const KpSample *sample = &g_array_index(reader->samples, KpSample, index);
    return kp_test_name(reader->resolver, (KpSpace){0, sample->boot}, sample->address);
}

Test(guest_kernels, samples_just_after_a_reset_do_not_get_the_old_kernels_names)
{
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    g_autoptr(KpSymbolizer) symbolizer = start_symbolizer(&reader);

    tick_clock(&first);
    sample_and_flush(symbolizer, kp_image_text(&first) + 64, false);
    cr_assert_str_eq(name_of_sample(&reader, 0), "function_1 kernel");

    g_usleep(50000);
    kp_image_write(ram, &second);
    sample_and_flush(symbolizer, kp_image_text(&first) + 64, false);
    cr_assert_eq(reader.samples->len, 1);
    kp_symbolizer_flush(symbolizer, true);
    cr_assert_str_eq(name_of_sample(&reader, 1), "- -");
    cr_assert(strstr(reader.notes->str, "as in a reboot"), "%s", reader.notes->str);
}

Test(guest_kernels, what_stays_unnamed_after_a_panic_is_not_blamed_on_a_reboot)
{
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    g_autoptr(KpSymbolizer) symbolizer = start_symbolizer(&reader);
    /* No search can prove that the kernel still ran at a time that is yet to come. */
    KpSample late = {.time_ns = kp_now_ns() + 2 * PATIENCE_NS,
                     .address = kp_image_text(&first) + 64};

    sample_and_flush(symbolizer, late.address, true);
    kp_test_ram_put(ram, first.gpa + KP_AT_PANIC_CPU, 0);
    kp_sink_samples(kp_symbolizer_sink(symbolizer), &late, 1);
    kp_symbolizer_flush(symbolizer, true);
    cr_assert_str_eq(name_of_sample(&reader, 1), "- -");
    cr_assert(strstr(reader.notes->str, "has panicked"), "%s", reader.notes->str);
    cr_assert_null(strstr(reader.notes->str, "reboot"));
}

Test(guest_kernels, samples_keep_their_names_where_the_clock_is_only_late_or_stuck)
{
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    g_autoptr(KpSymbolizer) symbolizer = start_symbolizer(&reader);

    sample_and_flush(symbolizer, kp_image_text(&first) + 64, false);
    cr_assert_eq(reader.samples->len, 0);
    tick_clock(&first);
    sample_and_flush(symbolizer, kp_image_text(&first) + 128, false);
    cr_assert_str_eq(name_of_sample(&reader, 0), "function_1 kernel");

    g_usleep(50000);
    sample_and_flush(symbolizer, kp_image_text(&first) + 192, true);
    cr_assert_str_eq(name_of_sample(&reader, 2), "function_3 kernel");
    cr_assert_str_empty(reader.notes->str);
}

Test(guest_kernels, code_that_was_replaced_loses_its_names_before_the_next_search)
{
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    g_autoptr(KpSymbolizer) symbolizer = start_symbolizer(&reader);
    const uint64_t addresses[] = {KP_IMAGE_MODULE_TEXT, KP_IMAGE_BPF_TEXT,
                                  KP_IMAGE_MODULE_TEXT + KP_PAGE_BYTES};

    for (size_t i = 0; i < 6; i++) {
        if (i == 3) {
            memcpy(memmem(ram->bytes + first.gpa + KP_AT_MODULE, KP_PAGE_BYTES, "disk", 5), "tape",
                   4);
            memset(ram->bytes + first.gpa + KP_AT_PROGRAM, 0, KP_PAGE_BYTES);
        }
        kp_sink_samples(kp_symbolizer_sink(symbolizer), &(KpSample){.address = addresses[i % 3]},
                        1);
        if (i % 3 == 2) {
            kp_guest_kernels_refresh(kernels);
            kp_symbolizer_flush(symbolizer, false);
        }
    }
    cr_assert_str_eq(name_of_sample(&reader, 0), "disk_open disk");
    cr_assert(g_str_has_suffix(name_of_sample(&reader, 1), " bpf"));
    cr_assert_str_eq(name_of_sample(&reader, 3), "- -");
    cr_assert_str_eq(name_of_sample(&reader, 4), "- -");
    cr_assert_str_eq(name_of_sample(&reader, 5), "newest_open newest");
}

Test(guest_kernels, a_first_search_that_fails_for_want_of_files_is_tried_again)
{
    struct rlimit files;

    kp_image_write(ram, &first);
    g_main_context_default();
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max});
    kernels = kp_guest_kernels_new(vms, KP_READ_NAMES);
    setrlimit(RLIMIT_NOFILE, &files);
    cr_assert(strstr(look()->problem, "open files"), "%s", look()->problem);
    await_release("604.test");
}

Test(guest_kernels, an_encrypted_guest_is_not_read)
{
    KpVm vm = *(const KpVm *)kp_vms_list(vms)->pdata[0];
    g_autoptr(GError) error = NULL;

    vm.record.encrypted = true;
    cr_assert_null(kp_guest_ram_open(&vm, KP_READ_NAMES, &error));
    kp_assert_error(error, KP_ERROR_UNSUPPORTED, "encrypted");
}

Test(guest_kernels, a_worker_that_ends_without_an_answer_is_an_error)
{
    g_autoptr(KpGuestRam) guest =
        kp_guest_ram_open(kp_vms_list(vms)->pdata[0], KP_READ_NAMES, NULL);
    g_autoptr(KpWorker) worker = kp_worker_start(guest, "nothing", 10, NULL);
    g_autoptr(GError) error = NULL;

    kp_worker_wait(worker, PATIENCE_NS);
    cr_assert_null(kp_worker_receive(worker, &error));
    kp_assert_error(error, KP_ERROR_LIMIT, "failed");
}

Limit(guest_kernels, the_answer_of_a_search)
{
    for (unsigned past = 0; past < 2; past++) {
        g_autoptr(KpWorker) worker =
            kp_worker_start(NULL, KP_DECIMAL(64 * KP_MIB + past), 10, NULL);
        g_autoptr(GError) error = NULL;

        kp_worker_wait(worker, PATIENCE_NS);
        g_autoptr(GBytes) answer = kp_worker_receive(worker, &error);
        cr_assert(past ? error && error->code == KP_ERROR_LIMIT
                       : answer && g_bytes_get_size(answer) == 64 * KP_MIB);
    }
}

Limit(guest_kernels, guests_with_processes_or_a_log)
{
    g_auto(KpCapture) capture = kp_capture();
    pid_t pids[33];
    unsigned n_refused = 0;

    kp_image_write(ram, &first);
    for (size_t i = 0; i < G_N_ELEMENTS(pids); i++)
        pids[i] = start_vmm();
    g_autoptr(KpVms) many =
        kp_vms_open(&(KpTarget){.pids = pids, .n_pids = G_N_ELEMENTS(pids)}, NULL);
    KpGuestVitals *vitals = kp_guest_vitals_new(many, KP_READ_LOG);
    kp_guest_vitals_wait(vitals, PATIENCE_NS);
    kp_guest_vitals_read(vitals, PATIENCE_NS, &capture.sink);
    kp_guest_vitals_free(vitals);

    g_autoptr(GHashTable) logs = g_hash_table_new(NULL, NULL);
    KP_EACH_POINTER (const KpRecord, record, capture.records)
        if (record->vitals->log && g_hash_table_add(logs, GUINT_TO_POINTER(record->vitals->vm)))
            n_refused += strstr(record->vitals->log->problem, "at most 32 guests") != NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(pids); i++) {
        kill(pids[i], SIGKILL);
        waitpid(pids[i], NULL, 0);
    }
    cr_assert(g_hash_table_size(logs) == 33 && n_refused == 1, "%u of %u", n_refused,
              g_hash_table_size(logs));
}

static void count_unanswered(void *count, const KpUnwoundSample *samples, size_t n_samples)
{
    for (size_t i = 0; i < n_samples; i++)
        *(unsigned *)count += !samples[i].was_answered;
}

/* The worker ends at once, since the guest has no kernel. */
Test(guest_kernels, samples_come_back_as_unanswered_from_a_worker_that_has_ended)
{
    unsigned n_unanswered = 0;
    g_autoptr(KpGuestRam) guest =
        kp_guest_ram_open(kp_vms_list(vms)->pdata[0], KP_READ_STACKS, NULL);
    KpUnwindClient *worker = kp_unwind_client_start(
        guest, &(KpStacksSetup){1},
        &(KpStacksClient){.unwound = count_unanswered, .data = &n_unanswered}, NULL);
    g_autoptr(GError) error = NULL;

    kp_unwind_client_add(worker, &(KpSample){0}, &(KpSnapshot){0});
    kp_unwind_client_send(worker);
    cr_assert_not(kp_unwind_client_wait(worker, kp_now_ns() + PATIENCE_NS, &error));
    kp_assert_error(error, KP_ERROR_LIMIT, "unwinds its stacks failed");
    cr_assert_null(strstr(error->message, "--guestkallsyms"));
    cr_assert_eq(n_unanswered, 1);
    kp_unwind_client_add(worker, &(KpSample){0}, &(KpSnapshot){0});
    kp_unwind_client_free(worker);
    cr_assert_eq(n_unanswered, 2);
}
