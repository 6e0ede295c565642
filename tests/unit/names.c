/* Guest names from the user's files, when a report is made and while sampling. */
#include "base/units.h"
#include "src/names/guest-symbolizer.h"
#include "src/names/symbol-emitter.h"
#include "src/names/symbolizer.h"
#include "tests/unit/limit.h"
#include "tests/unit/made-up-kernel.h"

TestSuite(names, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

#define LIST(...) ((char *[]){__VA_ARGS__, NULL})
#define GUEST(vm, boot) ((KpSpace){vm, boot, KP_MODE_GUEST_KERNEL})
#define TEXT (KP_TEST_LINK + KP_TEST_KASLR)
#define OTHER_KASLR (2 * KP_TEST_KASLR)

static KpSymtab *save(const char *path, uint32_t build, uint64_t offset, const char *prefix,
                      const char *module)
{
    g_autofree char *text = kp_test_kallsyms(build, offset, prefix, module);

    kp_test_write(path, text);
    return kp_test_parse(text, NULL);
}

static void fit_to_samples(KpResolver *resolver, uint32_t vm, const KpSymtab *running,
                           size_t n_samples)
{
    g_autoptr(GArray) samples = kp_test_samples(running, n_samples);

    cr_assert(kp_resolver_needs_samples(resolver, GUEST(vm, 0)));
    kp_resolver_fit_to_samples(resolver, GUEST(vm, 0), (uint64_t *)samples->data, n_samples);
}

static void assert_problem(KpResolver *resolver, uint32_t vm, const char *cause)
{
    const char *problem = kp_test_problem(resolver, vm);

    cr_assert(problem && strstr(problem, cause) && strchr(problem, '\n'), "got: %s", problem);
}

Test(names, one_file_for_several_vms_names_only_its_own)
{
    g_autoptr(KpSymtab) first = save("first", 1, KP_TEST_KASLR, "f", "disk");
    g_autoptr(KpSymtab) second = save("second", 1, OTHER_KASLR, "f", "disk");
    g_auto(KpNameReader) reader = kp_name_reader(&(KpSymbolFiles){.kallsyms = LIST("first")});

    kp_test_send_vm(&reader.sink, 0, 100);
    kp_test_send_vm(&reader.sink, 1, 101);
    fit_to_samples(reader.resolver, 0, first, 20);
    fit_to_samples(reader.resolver, 1, second, 20);
    kp_assert_name(&reader, GUEST(0, 0), TEXT, "f0 kernel");
    kp_assert_name(&reader, GUEST(0, 0), KP_TEST_MODULE, "read_sector disk");
    cr_assert_null(kp_test_problem(reader.resolver, 0));
    kp_assert_name(&reader, GUEST(1, 0), TEXT, "- -");
    kp_assert_name(&reader, GUEST(1, 0), KP_TEST_MODULE, "- -");
    assert_problem(reader.resolver, 1, "another boot");

    /* Many samples prove where the same kernel lies, which says nothing of its modules. */
    fit_to_samples(reader.resolver, 1, second, 2000);
    kp_assert_name(&reader, GUEST(1, 0), KP_TEST_LINK + OTHER_KASLR, "f0 kernel");
    kp_assert_name(&reader, GUEST(1, 0), KP_TEST_MODULE, "- -");
}

Test(names, guests_without_kaslr_do_not_share_modules)
{
    g_autoptr(KpSymtab) table = save("all", 1, 0, "f", "disk");
    g_auto(KpNameReader) reader =
        kp_name_reader(&(KpSymbolFiles){.kallsyms = LIST("all", "101=all")});

    kp_test_send_vm(&reader.sink, 0, 100);
    kp_test_send_vm(&reader.sink, 1, 101);
    fit_to_samples(reader.resolver, 0, table, 20);
    kp_assert_name(&reader, GUEST(0, 0), KP_TEST_LINK, "f0 kernel");
    kp_assert_name(&reader, GUEST(0, 0), KP_TEST_MODULE, "- -");
    kp_assert_name(&reader, GUEST(1, 0), KP_TEST_MODULE, "read_sector disk");
}

Test(names, an_anchor_moves_a_map_of_the_same_size_only)
{
    g_autoptr(KpSymtab) same = save("same", 1, 0, "f", NULL);
    g_autoptr(KpSymtab) other = save("other", 2, 0, "f", NULL);
    g_auto(KpNameReader) reader =
        kp_name_reader(&(KpSymbolFiles){.kallsyms = LIST("vm0=same", "vm1=other")});
    KpKernelRecord kernel = KP_KERNEL_RECORD__INIT;

    kernel.anchor_symbol = "_text";
    kernel.anchor_address = TEXT;
    kernel.text_size = kp_test_address(same, "_etext") - KP_TEST_LINK;
    for (kernel.vm = 0; kernel.vm < 2; kernel.vm++) {
        kp_test_send_vm(&reader.sink, kernel.vm, 0);
        KP_SINK_SEND(&reader.sink, KERNEL, kernel, &kernel);
    }
    kp_assert_name(&reader, GUEST(0, 0), TEXT + 1, "f0 kernel");
    cr_assert_eq(kp_resolver_lookup(reader.resolver, GUEST(0, 0), TEXT + 1).start, TEXT);
    kp_assert_name(&reader, GUEST(1, 0), TEXT + 1, "- -");
    assert_problem(reader.resolver, 1, "another kernel");
}

Test(names, a_kallsyms_beside_a_map_gives_its_offset)
{
    g_autoptr(KpSymtab) map = save("map", 1, 0, "f", NULL);
    g_autoptr(KpSymtab) running = kp_symtab_slide(map, KP_TEST_KASLR);
    g_auto(KpNameReader) alone = kp_name_reader(&(KpSymbolFiles){.kallsyms = LIST("map")});

    kp_test_write("line", "ffffffff9f000000 T _text\n");
    g_auto(KpNameReader) both = kp_name_reader(&(KpSymbolFiles){.kallsyms = LIST("map", "line")});
    fit_to_samples(alone.resolver, 0, running, 20);
    fit_to_samples(both.resolver, 0, running, 20);
    kp_assert_name(&alone, GUEST(0, 0), kp_test_address(running, "f99"), "- -");
    assert_problem(alone.resolver, 0, "KASLR offset");
    kp_assert_name(&both, GUEST(0, 0), kp_test_address(running, "f99"), "f99 kernel");
}

Test(names, a_mount_has_each_guests_files_and_no_way_out)
{
    g_autoptr(KpSymtab) first = save("mount/100/proc/kallsyms", 1, KP_TEST_KASLR, "a", NULL);
    g_autoptr(KpSymtab) second = save("mount/vm1/proc/kallsyms", 2, KP_TEST_KASLR, "b", NULL);
    g_auto(KpNameReader) reader = kp_name_reader(&(KpSymbolFiles){.mount = "mount"});

    kp_test_write("mount/100/proc/modules", "disk 8192 0 - Live 0xffffffffc0100000 (OE)\n");
    kp_test_run("mkdir -p mount/vm2/proc; ln -s \"$PWD/mount/100/proc/kallsyms\" mount/vm2/proc");
    for (uint32_t vm = 0; vm < 4; vm++)
        kp_test_send_vm(&reader.sink, vm, 100 + (int)vm);
    kp_assert_name(&reader, GUEST(0, 0), TEXT, "a0 kernel");
    kp_assert_name(&reader, GUEST(0, 0), KP_TEST_MODULE + 8191, "- disk");
    kp_assert_name(&reader, GUEST(1, 0), TEXT, "b0 kernel");
    kp_assert_name(&reader, GUEST(2, 0), TEXT, "- -");
    assert_problem(reader.resolver, 2, "cannot open mount/vm2/proc/kallsyms");
    kp_assert_name(&reader, GUEST(3, 0), TEXT, "- -");
    assert_problem(reader.resolver, 3, "no directory for this VM");
}

Test(names, refuses_unclear_options)
{
    g_autoptr(KpSymtab) table = save("file", 1, KP_TEST_KASLR, "f", NULL);
    g_auto(KpNameReader) reader = kp_name_reader(&(KpSymbolFiles){.kallsyms = LIST("typo=file")});
    g_autoptr(GError) error = NULL;
    const struct {
        KpSymbolFiles files;
        KpErrorCode code;
        const char *cause;
    } cases[] = {
        {{.kallsyms = LIST("file", "file")}, KP_ERROR_USAGE, "two files"},
        {{.kallsyms = LIST("vm0=absent")}, KP_ERROR_NOT_FOUND, "cannot open absent"},
        {{.kallsyms = LIST(".")}, KP_ERROR_FAILED, "directory"},
        {{.kallsyms = LIST("/dev/zero")}, KP_ERROR_MALFORMED, "not plain text"},
        {{.modules = LIST("file")}, KP_ERROR_MALFORMED, "file: it has no line"},
        {{.vmlinux = LIST("file")}, KP_ERROR_MALFORMED, "not an ELF file"},
        {{.mount = "file"}, KP_ERROR_NOT_FOUND, "not a directory"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        cr_assert_null(kp_resolver_new(&cases[i].files, &error));
        kp_assert_error(error, cases[i].code, cases[i].cause);
        g_clear_error(&error);
    }
    kp_test_send_vm(&reader.sink, 0, 100);
    cr_assert_not(kp_resolver_check(reader.resolver, &error));
    kp_assert_error(error, KP_ERROR_NOT_FOUND, "'typo'");
}

Test(names, files_are_read_once_for_all_who_use_them)
{
    g_autoptr(KpSymtab) table = save("file", 1, KP_TEST_KASLR, "f", "disk");
    KpSymbolFiles files = {0};

    kp_symbol_files_init(&files);
    files.kallsyms = g_strdupv(LIST("file"));
    kp_symbolizer_free(kp_symbolizer_new(NULL, NULL, &files, NULL, NULL));
    cr_assert_eq(remove("file"), 0);
    g_auto(KpNameReader) reader = kp_name_reader(&files);
    kp_symbol_files_clear(&files);
    kp_test_send_vm(&reader.sink, 0, 100);
    kp_assert_name(&reader, GUEST(0, 0), TEXT, "f0 kernel");
}

static void sample_at(KpSymbolizer *symbolizer, uint64_t address)
{
    kp_sink_samples(kp_symbolizer_sink(symbolizer),
                    &(KpSample){.time_ns = kp_now_ns(), .address = address}, 1);
}

static const char *name_of_sample(KpNameReader *reader, unsigned index)
{
    const KpSample *sample = &g_array_index(reader->samples, KpSample, index);

    return kp_test_name(reader->resolver, GUEST(0, sample->boot), sample->address);
}

Test(names, a_stream_names_each_function_once_with_callers_and_exits)
{
    g_autoptr(KpSymtab) table = save("file", 1, KP_TEST_KASLR, "f", "disk");
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    g_autoptr(KpSymbolizer) symbolizer = kp_symbolizer_new(
        NULL, NULL, &(KpSymbolFiles){.kallsyms = LIST("file")}, &reader.sink, NULL);
    KpSink *sink = kp_symbolizer_sink(symbolizer);
    uint64_t after_f4 = kp_test_address(table, "f5");
    KpContextRecord context = KP_CONTEXT_RECORD__INIT;
    KpSlowExit slow = KP_SLOW_EXIT__INIT;
    KpVmExits vm_exits = KP_VM_EXITS__INIT;
    KpExitsRecord exits = KP_EXITS_RECORD__INIT;

    context.context = 1;
    context.exit_address = kp_test_address(table, "f7");
    slow.caller = kp_test_address(table, "f9");
    vm_exits.n_slow = exits.n_vms = 1;
    vm_exits.slow = (KpSlowExit *[]){&slow};
    exits.vms = (KpVmExits *[]){&vm_exits};
    kp_test_send_vm(sink, 0, 100);
    KP_SINK_SEND(sink, CONTEXT, context, &context);
    for (uint64_t round = 0; round < 3; round++) {
        KpSample samples[] = {
            {.address = KP_TEST_MODULE + round, .kernel_callers = &after_f4, .n_kernel_callers = 1},
            {.mode = KP_MODE_HOST_KERNEL, .context = 1},
        };

        kp_sink_samples(sink, samples, G_N_ELEMENTS(samples));
        KP_SINK_SEND(sink, EXITS, exits, &exits);
        kp_symbolizer_flush(symbolizer, round == 2);
    }
    cr_assert_eq(reader.samples->len, 6);
    cr_assert_eq(reader.n_symbols, 4);
    cr_assert_str_eq(name_of_sample(&reader, 0), "read_sector disk");
    kp_assert_name(&reader, GUEST(0, 0), after_f4 - 1, "f4 kernel");
    kp_assert_name(&reader, GUEST(0, 0), context.exit_address, "f7 kernel");
    kp_assert_name(&reader, GUEST(0, reader.exits_boot), slow.caller, "f9 kernel");
    cr_assert_str_empty(reader.notes->str);
}

Test(names, a_file_stops_naming_when_the_guest_reboots)
{
    g_autoptr(KpSymtab) table = save("file", 1, KP_TEST_KASLR, "f", "disk");
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    g_autoptr(KpSymbolizer) symbolizer = kp_symbolizer_new(
        NULL, NULL, &(KpSymbolFiles){.kallsyms = LIST("file")}, &reader.sink, NULL);

    kp_test_send_vm(kp_symbolizer_sink(symbolizer), 0, 100);
    for (int round = 0; round < 3; round++) {
        sample_at(symbolizer, KP_TEST_MODULE);
        sample_at(symbolizer, round == 0 ? TEXT : KP_TEST_LINK + OTHER_KASLR);
        kp_symbolizer_flush(symbolizer, round == 2);
    }
    cr_assert_str_eq(name_of_sample(&reader, 0), "read_sector disk");
    cr_assert_str_eq(name_of_sample(&reader, 2), "- -");
    cr_assert_str_eq(name_of_sample(&reader, 4), "- -");
    cr_assert(strstr(reader.notes->str, "another boot"), "%s", reader.notes->str);
}

Test(names, a_recording_without_names_takes_them_from_a_file_later)
{
    g_autoptr(KpSymtab) table = save("file", 1, KP_TEST_KASLR, "f", NULL);

    for (int given = 0; given < 2; given++) {
        g_auto(KpNameReader) reader =
            kp_name_reader(&(KpSymbolFiles){.kallsyms = given ? LIST("file") : NULL});
        g_autoptr(KpSymbolizer) symbolizer =
            kp_symbolizer_new(NULL, NULL, NULL, &reader.sink, NULL);

        kp_test_send_vm(kp_symbolizer_sink(symbolizer), 0, 100);
        sample_at(symbolizer, TEXT);
        kp_symbolizer_flush(symbolizer, true);
        cr_assert(strstr(reader.notes->str, "its memory was not read"));
        cr_assert_str_eq(name_of_sample(&reader, 0), given ? "f0 kernel" : "- -");
        g_autoptr(KpNoteRecord) note = KP_NOTE_NEW(NO_GUEST_NAMES, "its memory was not read");
        note->has_vm = true;
        cr_assert_eq(kp_resolver_is_outdated(reader.resolver, note), given);
        cr_assert_null(kp_test_problem(reader.resolver, 0));
    }
}

Test(names, another_hosts_kernel_gets_none_of_this_ones_names)
{
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    KpKernelRecord kernel = KP_KERNEL_RECORD__INIT;

    kernel.mode = KP_MODE_HOST_KERNEL;
    kernel.release = "0.1-elsewhere";
    kernel.anchor_symbol = "_text";
    kernel.anchor_address = KP_TEST_LINK;
    KP_SINK_SEND(&reader.sink, KERNEL, kernel, &kernel);
    cr_assert_null(kp_test_problem(reader.resolver, KP_NO_VM));
    kp_assert_name(&reader, (KpSpace){.mode = KP_MODE_HOST_KERNEL}, KP_TEST_LINK, "- -");
    cr_assert_not_null(kp_test_problem(reader.resolver, KP_NO_VM));
}

Test(names, host_code_in_anothers_place_takes_neither_name)
{
    static const char *const tables[] = {
        "ffffffffc0001000 t old\t[a]\nffffffffc0002000 t stays\t[b]\nffffffffc0003000 t "
        "left\t[c]\n",
        "ffffffffc0002000 t stays\t[b]\n",
        "ffffffffc0001040 t new\t[d]\nffffffffc0002000 t stays\t[b]\n"
        "ffffffffc0002800 t behind\t[bpf]\n",
    };
    const uint64_t base = UINT64_C(0xffffffffc0000000);
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    KpSymbolEmitter host = {&reader.sink, {.mode = KP_MODE_HOST_KERNEL}};

    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        g_autoptr(KpSymtab) table = kp_test_parse(tables[i], NULL);

        kp_emitter_reload(&host, table);
        for (uint64_t page = 1; page <= 3; page++)
            kp_emit_symbol(&host, base + page * 0x1000 + 0x40);
    }
    kp_emitter_set(&host, NULL, 0);
    kp_assert_name(&reader, host.space, base + 0x1040, "- -");
    kp_assert_name(&reader, host.space, base + 0x2040, "stays b");
    kp_assert_name(&reader, host.space, base + 0x2810, "behind bpf");
    kp_assert_name(&reader, host.space, base + 0x3040, "left c");
}

Limit(names, a_demangled_name_of_rust_or_c_plus_plus)
{
    g_autoptr(GString) bomb = g_string_new("_Z1fI1AIiE");
    g_auto(KpNameReader) reader = kp_name_reader(NULL);
    KpSpace vmm = {.mode = KP_MODE_HOST_USER};

    /* Each type contains the previous type twice, so the demangled name doubles with each. */
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"; *digit; digit++)
        g_string_append_printf(bomb, "S0_IS%c_S%c_E", *digit, *digit);
    g_string_append(bomb, "Evv");

    const char *const cases[][2] = {
        {"_ZN6librbd5Image8aio_readEmmRN4ceph6buffer4listE", "librbd::Image::aio_read"},
        {"_ZN3vmm6vstate4vcpu4Vcpu3run17h0123456789abcdefE", "vmm::vstate::vcpu::Vcpu::run"},
        {"_RNvNtCs1234_3vmm4vcpu3run", "vmm::vcpu::run"},
        {"_Z9short", "_Z9short"},
        {"kvm_cpu_exec", "kvm_cpu_exec"},
        {bomb->str, bomb->str},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        kp_send_symbol(&reader.sink, vmm, &(KpSymbol){i, 1, cases[i][0], "vmm"});
        cr_assert_str_eq(kp_resolver_lookup(reader.resolver, vmm, i).symbol, cases[i][1]);
    }
}

/* A guest symbolizer that the test feeds directly with what it would find in guest memory. */
typedef struct {
    KpNameReader reader;
    KpRecordIndex *record_index;
    KpGuestFiles *files;
    KpGuestSymbolizer *symbolizer;
} Guest;

static void start_guest(Guest *guest, char **while_recording, char **when_reporting)
{
    guest->reader = kp_name_reader(&(KpSymbolFiles){.kallsyms = when_reporting});
    guest->record_index = kp_record_index_new();
    guest->files = kp_guest_files_new(&(KpSymbolFiles){.kallsyms = while_recording},
                                      guest->record_index, NULL);
    guest->symbolizer = kp_guest_symbolizer_new(0, guest->files, &guest->reader.sink);
}

static void clear_guest(Guest *guest)
{
    kp_guest_symbolizer_free(guest->symbolizer);
    kp_guest_files_free(guest->files);
    kp_record_index_free(guest->record_index);
    kp_name_reader_clear(&guest->reader);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Guest, clear_guest)

/* Runs one tick with one sample, taken before memory is checked. Returns the sample's KpSpace. */
static KpSpace tick(Guest *guest, const KpGuestKernel *kernel, uint64_t address)
{
    uint64_t time_ns = kp_now_ns();

    g_usleep(1);
    kp_guest_symbolizer_check(guest->symbolizer, kernel);

    uint16_t boot = kp_guest_symbolizer_boot(guest->symbolizer, time_ns);
    kp_guest_symbolizer_add(guest->symbolizer, boot, address);
    kp_guest_symbolizer_flush(guest->symbolizer, kernel, false);
    return GUEST(0, boot);
}

Test(names, samples_around_a_reboot_get_neither_kernels_names)
{
    g_autoptr(KpSymtab) old = save("old", 1, 0, "old", NULL);
    g_autoptr(KpSymtab) new = save("new", 2, 0, "new", NULL);
    g_auto(Guest) guest;

    start_guest(&guest, NULL, NULL);
    KpSpace early = tick(&guest, &(KpGuestKernel){.searching = true}, KP_TEST_LINK);
    tick(&guest, &(KpGuestKernel){.symbols = old}, 0);
    KpSpace around = tick(&guest, &(KpGuestKernel){.boot = 1, .searching = true}, KP_TEST_LINK);
    KpSpace after = tick(&guest, &(KpGuestKernel){.boot = 1, .symbols = new}, KP_TEST_LINK);
    kp_assert_name(&guest.reader, early, KP_TEST_LINK, "old0 kernel");
    kp_assert_name(&guest.reader, around, KP_TEST_LINK, "- -");
    kp_assert_name(&guest.reader, after, KP_TEST_LINK, "new0 kernel");
}

Test(names, a_module_in_anothers_place_does_not_take_its_samples)
{
    g_autoptr(KpSymtab) disk = save("disk", 1, 0, "f", "disk");
    g_autoptr(KpSymtab) none = save("none", 1, 0, "f", NULL);
    g_autoptr(KpSymtab) tape = save("tape", 1, 0, "f", "tape");
    KpGuestKernel kernel = {.symbols = none, .module_symbols = none};
    g_auto(Guest) guest;

    start_guest(&guest, NULL, NULL);
    KpSpace first = tick(&guest, &kernel, KP_TEST_MODULE);
    kernel.module_symbols = disk;
    tick(&guest, &kernel, 0);
    kernel.module_symbols = none;
    cr_assert_eq(tick(&guest, &kernel, 0).boot, first.boot);
    kernel.module_symbols = tape;
    tick(&guest, &kernel, 0);
    KpSpace second = tick(&guest, &kernel, KP_TEST_MODULE);
    kp_assert_name(&guest.reader, first, KP_TEST_MODULE, "read_sector disk");
    kp_assert_name(&guest.reader, second, KP_TEST_MODULE, "read_sector tape");
}

Test(names, a_module_without_names_for_want_of_btf_is_explained)
{
    g_autoptr(KpSymtab) table = save("table", 1, 0, "f", NULL);
    g_auto(Guest) guest;

    start_guest(&guest, NULL, NULL);
    tick(&guest, &(KpGuestKernel){.symbols = table}, KP_TEST_LINK);
    cr_assert_str_empty(guest.reader.notes->str);
    tick(&guest, &(KpGuestKernel){.symbols = table}, KP_TEST_MODULE);
    tick(&guest, &(KpGuestKernel){.symbols = table}, KP_TEST_MODULE);
    g_autoptr(KpNoteRecord) no_btf = KP_NOTE_NEW(NO_MODULE_NAMES);
    cr_assert_str_eq(guest.reader.notes->str, no_btf->text);
}

Test(names, a_file_wins_over_memory_only_if_it_is_that_kernels)
{
    g_autoptr(KpSymtab) running = save("running", 1, KP_TEST_KASLR, "f", NULL);
    g_autoptr(KpSymtab) right = save("right", 1, 0, "right", NULL);
    g_autoptr(KpSymtab) wrong = save("wrong", 2, KP_TEST_KASLR, "wrong", NULL);
    const struct {
        char **while_recording;
        char **when_reporting;
        const char *want;
    } cases[] = {
        {LIST("right"), NULL, "right900 kernel"},
        {NULL, LIST("right"), "right900 kernel"},
        {LIST("wrong"), NULL, "f900 kernel"},
        {NULL, LIST("wrong"), "f900 kernel"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        uint64_t address = kp_test_address(running, "f900");
        g_auto(Guest) guest;

        start_guest(&guest, cases[i].while_recording, cases[i].when_reporting);
        KpSpace space = tick(&guest, &(KpGuestKernel){.symbols = running}, address);
        kp_assert_name(&guest.reader, space, address, cases[i].want);
        cr_assert_eq(guest.reader.notes->len || kp_test_problem(guest.reader.resolver, 0), i >= 2);
    }
}
