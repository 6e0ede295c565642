/* The names of a guest's user code, from libraries that the tests build and put in its page cache.
 */
#include <inttypes.h>

#include "src/files/redactor.h"
#include "src/guest/program-names.h"
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"
#include "tests/unit/program-reader.h"
#include "tests/unit/streams.h"

TestSuite(guest_programs, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

#define RAM_BYTES (32 * KP_MIB)
#define BASE UINT64_C(0x7f0000000000)
#define ID "0123456789abcdef"
#define DEBUG_FILE ".build-id/01/23456789abcdef.debug"

/* The filler gives the tables, the data and the section headers pages of their own. */
static const char code[] = "const char filler[9000] = {1};\n"
                           "char data[9000] = {1};\n"
                           "int elsewhere(int);\n"
                           "int NAME(int n) { return elsewhere(n) + 1; }\n"
                           "__attribute__((used)) static int hidden(int n) { return n * 3; }\n"
                           "int _ZN5store3getEi(int n) { return n + 2; }\n";

/* `full.so` keeps all symbols, and `path` is stripped. */
static void build(const char *path, const char *name)
{
    kp_test_write("code.c", code);
    kp_test_run("cc -g -O1 -fno-toplevel-reorder -shared -fpic -DNAME=%s code.c -o full.so "
                "-Wl,-z,separate-code,--build-id=0x" ID " && strip -o %s full.so",
                name, path);
}

static uint64_t address_of(const char *symbol)
{
    g_autofree char *line = kp_test_shell("nm full.so | grep ' %s$'", symbol);

    return g_ascii_strtoull(line, NULL, 16);
}

static GuestFile map_library(Guest *guest, GuestProcess *process, const char *path,
                             uint64_t folio_pages)
{
    GuestFile file = guest_load_file(guest, path, folio_pages);

    guest_map(guest, process, &file, BASE, 0,
              (file.size_bytes + KP_PAGE_BYTES - 1) & -KP_PAGE_BYTES);
    return file;
}

static const char *name_at(KpResolver *resolver, KpSpace space, uint64_t address)
{
    KpName name = kp_resolver_lookup(resolver, space, address);

    return kp_format("%s %s", name.symbol ?: "-", name.module ?: "-");
}

/* The snapshot is a batch of its own. */
static void assert_name(const ProgramReader *reader, KpSnapshot snapshot, const char *want)
{
    KpUserCallers callers;

    kp_programs_start_batch(reader->programs);

    const char *got = name_at(reader->resolver, PROGRAM_SPACE,
                              kp_programs_name(reader->programs, &snapshot, &callers));
    cr_assert_str_eq(got, want, "got \"%s\" for \"%s\"", got, want);
}

#define SETUP(is_old)                                                                              \
    g_autoptr(Guest) guest = guest_new(RAM_BYTES, is_old);                                         \
    g_autoptr(ProgramReader) reader = program_reader_new(guest, true);                             \
    GuestProcess process = guest_add_process(guest, 77)
#define SAMPLE(symbol) guest_sample(guest, &process, BASE + address_of(symbol) + 1)

Test(guest_programs, a_symbol_covers_its_own_size_on_old_and_new_kernels)
{
    build("lib.so", "lookup");
    for (int is_old = 0; is_old < 2; is_old++) {
        SETUP(is_old);
        g_autofree char *unnamed =
            g_strdup_printf("lib.so+0x%" PRIx64 " lib.so", address_of("hidden"));

        map_library(guest, &process, "lib.so", is_old ? 1 : 4);
        assert_name(reader, SAMPLE("lookup"), "lookup lib.so");
        assert_name(reader, SAMPLE("hidden"), unnamed);
        assert_name(reader, SAMPLE("_ZN5store3getEi"), "store::get lib.so");
        assert_name(reader, guest_sample(guest, &process, BASE - 1), "- -");
        assert_name(reader, guest_sample(guest, &process, BASE + KP_MIB), "- -");
    }
}

Test(guest_programs, static_functions_come_from_the_symtab_or_mini_debug_info)
{
    build("lib.so", "lookup");
    kp_test_run("objcopy --only-keep-debug full.so mini && xz mini &&"
                "objcopy --add-section .gnu_debugdata=mini.xz lib.so");
    for (int is_full = 0; is_full < 2; is_full++) {
        SETUP(false);

        map_library(guest, &process, is_full ? "full.so" : "lib.so", 1);
        assert_name(reader, SAMPLE("hidden"), is_full ? "hidden full.so" : "hidden lib.so");
    }
}

Test(guest_programs, a_stub_is_named_after_its_target)
{
    SETUP(false);

    build("lib.so", "lookup");
    map_library(guest, &process, "lib.so", 1);

    g_autofree char *line = kp_test_shell("objdump -d lib.so | grep '<elsewhere@plt>:'");
    assert_name(reader, guest_sample(guest, &process, BASE + g_ascii_strtoull(line, NULL, 16)),
                "elsewhere@plt lib.so");
}

Test(guest_programs, the_process_has_the_dynamic_section_that_the_cache_has_dropped)
{
    SETUP(false);

    build("lib.so", "lookup");

    GuestFile file = map_library(guest, &process, "lib.so", 1);
    KpWholeBytes bytes = kp_whole_bytes(guest_word(guest, file.contents), file.size_bytes);
    g_autoptr(KpElfImage) image = kp_elf_image_new(&bytes.bytes);
    const Elf64_Phdr *dynamic = kp_elf_image_segment(image, PT_DYNAMIC);

    guest_evict(guest, &file, dynamic->p_offset, file.size_bytes - dynamic->p_offset);
    *guest_page_entry(guest, &process, BASE + dynamic->p_vaddr) =
        ((file.contents + dynamic->p_offset - GUEST_DIRECT_MAP) & -KP_PAGE_BYTES) | 3;
    for (Elf64_Dyn *entry = (Elf64_Dyn *)guest_word(guest, file.contents + dynamic->p_offset);
         entry->d_tag; entry++)
        entry->d_un.d_ptr += entry->d_tag == DT_SYMTAB || entry->d_tag == DT_STRTAB ? BASE : 0;
    assert_name(reader, SAMPLE("lookup"), "lookup lib.so");
}

Test(guest_programs, pages_that_are_missing_or_still_being_read_give_no_names_until_they_come)
{
    for (int is_evicted = 0; is_evicted < 2; is_evicted++) {
        SETUP(false);

        build("lib.so", "lookup");

        GuestFile file = map_library(guest, &process, "lib.so", 1);
        if (is_evicted)
            guest_evict(guest, &file, 0, 1);
        else
            *guest_word(guest, guest_page_struct(file.contents)) = 0;
        assert_name(reader, SAMPLE("lookup"), "- lib.so");
        guest_cache(guest, &file, 1);
        assert_name(reader, SAMPLE("lookup"), "lookup lib.so");
    }
}

Test(guest_programs, a_file_with_only_its_first_page_cached_has_no_other)
{
    SETUP(false);
    KpPageCache pages = {&guest->data, &guest->memory, GUEST_PAGE_STRUCTS, GUEST_UPTODATE};
    uint8_t page[KP_PAGE_BYTES];

    build("lib.so", "lookup");

    GuestFile file = map_library(guest, &process, "lib.so", 1);
    *guest_member(guest, file.cache, "address_space.i_pages.xa_head") =
        guest_page_struct(file.contents);
    cr_assert(kp_page_cache_read(&pages, file.cache, 0, page));
    cr_assert_not(kp_page_cache_read(&pages, file.cache, KP_PAGE_BYTES, page));
}

Test(guest_programs, without_leave_to_read_programs_there_is_only_the_file)
{
    g_autoptr(Guest) guest = guest_new(RAM_BYTES, false);
    g_autoptr(ProgramReader) reader = program_reader_new(guest, false);
    GuestProcess process = guest_add_process(guest, 77);

    build("lib.so", "lookup");
    map_library(guest, &process, "lib.so", 1);
    assert_name(reader, SAMPLE("lookup"), "- lib.so");
}

/* The two libraries differ only in the name of one function. */
Test(guest_programs, a_sample_has_the_code_of_its_moment_after_dlclose_exec_or_exit)
{
    SETUP(false);

    build("two.so", "second");
    build("one.so", "first_");

    GuestFile one = map_library(guest, &process, "one.so", 1);
    KpSnapshot early = SAMPLE("first_");
    KpSnapshot blind = early; /* As on a host whose BPF program cannot see the address. */
    blind.user = (KpUserState){0};
    assert_name(reader, blind, "first_ one.so");

    map_library(guest, &process, "two.so", 1);
    assert_name(reader, early, "first_ one.so");
    assert_name(reader, SAMPLE("first_"), "second two.so");
    assert_name(reader, blind, "- -");

    /* Another process gets the same pid, task and mm. */
    memcpy(guest_member(guest, early.task, "task_struct.comm"), "sh", sizeof("sh"));
    assert_name(reader, early, "first_ one.so");
    *guest_member(guest, early.task, "task_struct.mm") = 0;
    assert_name(reader, early, "first_ one.so");
    assert_name(reader, blind, "- -");

    *guest_word(guest, GUEST_DIRECT_MAP + (early.user.physical_ip & ~7ULL)) ^= 1;
    assert_name(reader, early, "- -");
    *guest_word(guest, GUEST_DIRECT_MAP + (early.user.physical_ip & ~7ULL)) ^= 1;
    guest_evict(guest, &one, 0, one.size_bytes);
    assert_name(reader, early, "- -");
}

Test(guest_programs, the_first_sample_of_a_run_is_named_after_its_process_has_ended)
{
    build("brief", "second");
    build("shell", "lookup");
    for (int is_old = 0; is_old < 2; is_old++) {
        SETUP(is_old);
        GuestProcess parent = guest_add_process(guest, 76);
        GuestProcess shell = guest_add_process(guest, 75);

        map_library(guest, &process, "brief", 1);
        map_library(guest, &shell, "shell", 1);
        *guest_member(guest, shell.snapshot.mm, "mm_struct.start_code") = BASE + KP_PAGE_BYTES;

        KpSnapshot early = SAMPLE("lookup");
        uint64_t *grandparent =
            guest_member(guest, parent.snapshot.task, "task_struct.real_parent");
        *guest_member(guest, early.task, "task_struct.mm") = 0;
        *guest_member(guest, early.task, "task_struct.real_parent") = parent.snapshot.task;
        *guest_member(guest, parent.snapshot.task, "task_struct.mm") = 0;

        /* A guest can make its tasks each other's parents. */
        *grandparent = early.task;
        assert_name(reader, early, "- -");
        *grandparent = shell.snapshot.task;
        assert_name(reader, early, "second brief");
    }
}

Test(guest_programs, a_program_that_was_never_seen_running_is_found_by_its_page)
{
    SETUP(false);
    GuestProcess brief = guest_add_process(guest, 78);

    build("brief", "second");
    build("one.so", "first_");
    map_library(guest, &process, "one.so", 1);
    map_library(guest, &brief, "brief", 4);

    KpSnapshot ended = guest_sample(guest, &brief, BASE + address_of("first_"));
    *guest_member(guest, ended.task, "task_struct.mm") = 0;
    assert_name(reader, SAMPLE("first_"), "first_ one.so");
    assert_name(reader, ended, "second brief");
}

Test(guest_programs, a_file_that_is_written_again_is_read_again)
{
    SETUP(false);

    build("two.so", "second");
    build("lib.so", "first_");

    GuestFile file = map_library(guest, &process, "lib.so", 1);
    GuestFile other = guest_load_file(guest, "two.so", 1);
    assert_name(reader, SAMPLE("first_"), "first_ lib.so");
    memcpy(guest_word(guest, file.contents), guest_word(guest, other.contents), other.size_bytes);
    ++*guest_member(guest, file.inode, "inode.i_mtime_nsec");
    assert_name(reader, SAMPLE("first_"), "second lib.so");
}

Test(guest_programs, the_vdso_is_read_from_the_process)
{
    SETUP(false);

    build("lib.so", "__vdso_time");

    GuestFile image = guest_load_file(guest, "lib.so", 1);
    guest_evict(guest, &image, 0, image.size_bytes);
    image.file = 0;
    guest_map(guest, &process, &image, BASE, 0, 8 * KP_PAGE_BYTES);
    assert_name(reader, SAMPLE("__vdso_time"), "- -");
    *guest_member(guest, process.snapshot.mm, "mm_struct.context.vdso") = BASE;

    g_autoptr(ProgramReader) later = program_reader_new(guest, true);
    assert_name(later, SAMPLE("__vdso_time"), "__vdso_time [vdso]");
}

Test(guest_programs, go_has_a_table_of_its_own)
{
    SETUP(false);

    kp_need_program("go");
    kp_test_write("main.go", "package main\n"
                             "//go:noinline\n"
                             "func work() { println(1) }\n"
                             "func main() { work() }\n");
    kp_test_run("HOME=$PWD go build -o full.so main.go && strip -o server full.so");

    GuestFile file = guest_load_file(guest, "server", 1);
    uint64_t work = address_of("main.work");
    KpWholeBytes bytes = kp_whole_bytes(guest_word(guest, file.contents), file.size_bytes);
    g_autoptr(KpElfImage) image = kp_elf_image_new(&bytes.bytes);
    const Elf64_Phdr *text = kp_elf_image_segment(image, PT_LOAD);

    guest_map(guest, &process, &file, text->p_vaddr, 0, file.size_bytes & -KP_PAGE_BYTES);
    assert_name(reader, guest_sample(guest, &process, work + 1), "main.work server");

    g_autoptr(ProgramReader) later = program_reader_new(guest, true);
    file = guest_load_file(guest, "full.so", 1);
    guest_evict_section(guest, &file, ".strtab");
    guest_map(guest, &process, &file, text->p_vaddr, 0, file.size_bytes & -KP_PAGE_BYTES);
    assert_name(later, guest_sample(guest, &process, work + 1), "main.work full.so");
}

/* From Go 1.26 the fourth word of the table's header is zero. */
Test(guest_programs, go_tells_in_its_module_data_where_its_code_starts)
{
    kp_need_program("go");
    kp_test_write("main.go", "package main\nfunc main() { println(1) }\n");
    for (int is_pie = 0; is_pie < 2; is_pie++) {
        g_autofree char *contents = NULL;
        size_t size_bytes = 0;
        KpGoTable table = {0};
        KpFunction function;

        kp_test_run("HOME=$PWD go build -buildmode=%s -o full.so main.go", is_pie ? "pie" : "exe");
        cr_assert(g_file_get_contents("full.so", &contents, &size_bytes, NULL));

        KpWholeBytes bytes = kp_whole_bytes(contents, size_bytes);
        g_autoptr(KpElfImage) image = kp_elf_image_new(&bytes.bytes);
        uint64_t header[4];
        cr_assert(
            kp_sparse_read(&image->loaded, address_of("runtime.pclntab"), header, sizeof(header)));
        memset((char *)memmem(contents, size_bytes, header, sizeof(header)) + 24, 0, 8);
        cr_assert(kp_go_table_read(&table, image));
        cr_assert(kp_go_table_find(&table, image, address_of("main.main"), &function));
        cr_assert_str_eq(function.name, "main.main");
        g_free(function.name);
    }
}

static void append_line(Guest *guest, GuestFile *file, const char *line)
{
    memcpy((char *)guest_word(guest, file->contents) + file->size_bytes, line, strlen(line));
    *guest_member(guest, file->inode, "inode.i_size") = file->size_bytes += strlen(line);
}

Test(guest_programs, compiled_code_is_named_by_the_perf_map_unless_it_has_just_been_replaced)
{
    static const char lines[] = "7f1000000000 40 old\n"
                                "7f1000000000 20 LazyCompile:*fib job.js:1\n"
                                "no line\n"
                                "0x7f1000000100 10 py::f";
    const uint64_t heap = 0x7f1000000000;
    SETUP(false);

    build("lib.so", "lookup");
    map_library(guest, &process, "lib.so", 1);

    GuestFile map = guest_add_file(guest, "perf-1.map", lines, strlen(lines), 1);
    guest_map(guest, &process, &(GuestFile){.contents = guest_allocate(guest, KP_PAGE_BYTES)}, heap,
              0, KP_PAGE_BYTES);
    guest_open(guest, &process, &map);
    assert_name(reader, SAMPLE("lookup"), "lookup lib.so");
    assert_name(reader, guest_sample(guest, &process, heap + 0x1f),
                "LazyCompile:*fib job.js:1 [jit]");
    assert_name(reader, guest_sample(guest, &process, heap + 0x20), "- -");
    assert_name(reader, guest_sample(guest, &process, heap + 0x100), "- -");

    append_line(guest, &map, "ib\n7f1000000010 20 new\n");
    assert_name(reader, guest_sample(guest, &process, heap + 0x10), "- -");
    assert_name(reader, guest_sample(guest, &process, heap + 0x10), "new [jit]");
    assert_name(reader, guest_sample(guest, &process, heap), "- -");
    assert_name(reader, guest_sample(guest, &process, heap + 0x100), "py::fib [jit]");

    KpSnapshot overwritten = guest_sample(guest, &process, heap + 0x100);
    overwritten.user.code_word++;
    assert_name(reader, overwritten, "- -");
}

Test(guest_programs, a_perf_map_is_found_under_a_containers_overlay)
{
    static const char line[] = "7f1000000000 40 fib\n";
    const uint64_t heap = 0x7f1000000000;

    for (int is_wrapped = 0; is_wrapped < 2; is_wrapped++) {
        SETUP(false);
        GuestFile real = guest_add_file(guest, "perf-1.map", line, strlen(line), 1);
        GuestFile overlay = guest_add_file(guest, "perf-1.map", "", 0, 1);
        uint64_t wrapper = guest_allocate(guest, 16);

        build("lib.so", "lookup");
        map_library(guest, &process, "lib.so", 1);
        *guest_word(guest, wrapper) = real.file;
        *guest_member(guest, overlay.file, "file.private_data") = is_wrapped ? wrapper : real.file;
        guest_map(guest, &process, &(GuestFile){.contents = guest_allocate(guest, KP_PAGE_BYTES)},
                  heap, 0, KP_PAGE_BYTES);
        guest_open(guest, &process, &overlay);
        assert_name(reader, SAMPLE("lookup"), "lookup lib.so");
        assert_name(reader, guest_sample(guest, &process, heap), "fib [jit]");
    }
}

static void describe(KpSink *sink, uint32_t vm, uint64_t function)
{
    KpVmRecord record = KP_VM_RECORD__INIT;
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;

    record.vm = mapping.vm = symbol.vm = vm;
    record.name = vm ? "vm1" : "vm0";
    mapping.mode = symbol.mode = KP_MODE_GUEST_USER;
    mapping.start = kp_program_address(1, 0);
    mapping.size = KP_MIB;
    mapping.path = "lib.so";
    mapping.build_id = (ProtobufCBinaryData){8, (uint8_t *)"\x01\x23\x45\x67\x89\xab\xcd\xef"};
    symbol.start = kp_program_address(1, function);
    symbol.size = 1;
    symbol.name = "lookup";
    KP_SINK_SEND(sink, VM, vm, &record);
    KP_SINK_SEND(sink, MAPPING, mapping, &mapping);
    KP_SINK_SEND(sink, SYMBOL, symbol, &symbol);
}

static KpNameGap gap_at(KpResolver *resolver, uint64_t address)
{
    return kp_resolver_name_gap(resolver, PROGRAM_SPACE,
                                kp_resolver_lookup(resolver, PROGRAM_SPACE, address));
}

Test(guest_programs, code_without_a_name_has_its_cause)
{
    ProgramReader reader = {{program_reader_add}, kp_resolver_new(NULL, NULL)};
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;

    cr_assert_eq(gap_at(reader.resolver, KP_UNKNOWN_PROGRAM_ADDRESS), KP_GAP_NO_FILE);
    mapping.mode = KP_MODE_GUEST_USER;
    mapping.size = KP_MIB;
    mapping.path = "lib.so";
    for (uint32_t file = 1; file <= 258; file++) {
        mapping.start = kp_program_address(file, 0);
        mapping.build_id = (ProtobufCBinaryData){file > 1 ? sizeof(file) : 0, (uint8_t *)&file};
        KP_SINK_SEND(&reader.sink, MAPPING, mapping, &mapping);
        cr_assert_eq(gap_at(reader.resolver, mapping.start + 9), file == 1 ? KP_GAP_NO_BUILD_ID
                                                                 : file <= 257
                                                                     ? KP_GAP_NO_DEBUG_FILE
                                                                     : KP_GAP_TOO_MANY_FILES);
    }
    kp_resolver_free(reader.resolver);
}

Test(guest_programs, a_debug_file_names_the_rest_and_gives_lines)
{
    KpSourceLine lines[KP_MAX_INLINE_DEPTH];

    build("lib.so", "lookup");
    for (int has_file = 0; has_file < 2; has_file++) {
        g_autoptr(Guest) guest = guest_new(RAM_BYTES, false);
        g_autoptr(ProgramReader) reader = program_reader_new(guest, true);
        uint64_t hidden = kp_program_address(1, address_of("hidden"));

        describe(&reader->sink, 0, address_of("lookup"));
        cr_assert_str_eq(name_at(reader->resolver, PROGRAM_SPACE, hidden),
                         has_file ? "hidden lib.so" : "- lib.so");
        cr_assert_eq(kp_resolver_source(reader->resolver, PROGRAM_SPACE, hidden, lines), has_file);
        cr_assert(!has_file || lines[0].line == 5);
        cr_assert_eq(gap_at(reader->resolver, hidden),
                     has_file ? KP_GAP_NONE : KP_GAP_NO_DEBUG_FILE);
        kp_test_run(
            "mkdir -p debug/.build-id/01; objcopy --only-keep-debug full.so debug/" DEBUG_FILE);
    }
}

Test(guest_programs, a_file_in_one_guests_mount_names_no_other_guests_code)
{
    build("lib.so", "lookup");
    kp_test_run("mkdir -p mounts/vm1; install -D full.so mounts/vm0/usr/lib/debug/" DEBUG_FILE);

    ProgramReader reader = {{program_reader_add},
                            kp_resolver_new(&(KpSymbolFiles){.mount = "mounts"}, NULL)};
    for (uint32_t vm = 0; vm < 2; vm++) {
        describe(&reader.sink, vm, address_of("lookup"));
        cr_assert_str_eq(name_at(reader.resolver, (KpSpace){vm, 0, KP_MODE_GUEST_USER},
                                 kp_program_address(1, address_of("hidden"))),
                         vm ? "- lib.so" : "hidden lib.so");
    }
    kp_resolver_free(reader.resolver);
}

Test(guest_programs, a_live_run_takes_only_programs_from_a_mount)
{
    g_auto(KpCapture) notes = kp_capture();
    KpSpace kernel = {.mode = KP_MODE_GUEST_KERNEL};

    build("lib.so", "lookup");
    kp_test_run("install -D full.so mounts/vm0/usr/lib/lib.so");

    KpSymbolFiles files = {.mount = "mounts", .mounts_only_programs = true};
    ProgramReader reader = {{program_reader_add}, kp_resolver_new(&files, NULL)};
    describe(&reader.sink, 0, address_of("lookup"));
    cr_assert_str_eq(
        name_at(reader.resolver, PROGRAM_SPACE, kp_program_address(1, address_of("hidden"))),
        "hidden lib.so");
    kp_resolver_lookup(reader.resolver, kernel, UINT64_MAX);
    kp_resolver_explain(reader.resolver, 0, &notes.sink);
    cr_assert_not(strstr(notes.notes->str, "mounts/"), "%s", notes.notes->str);
    kp_resolver_free(reader.resolver);
}

static void describe_mounted(ProgramReader *reader)
{
    reader->resolver = kp_resolver_new(
        &(KpSymbolFiles){.mount = "mounts", .debug_dirs = (char *[]){"debug", NULL}}, NULL);
    describe(&reader->sink, 0, address_of("lookup"));
}

static const char *name_of(const ProgramReader *reader, const char *symbol)
{
    return name_at(reader->resolver, PROGRAM_SPACE, kp_program_address(1, address_of(symbol)));
}

Test(guest_programs, a_mounts_files_are_parsed_by_a_worker_whose_failure_is_told)
{
    ProgramReader reader = {{program_reader_add}};
    KpSourceLine lines[KP_MAX_INLINE_DEPTH];
    g_auto(KpCapture) notes = kp_capture();

    build("lib.so", "lookup");
    kp_test_run("objcopy --only-keep-debug --compress-debug-sections full.so only.debug &&"
                "install -D only.debug mounts/vm0/usr/lib/debug/" DEBUG_FILE);
    describe_mounted(&reader);
    cr_assert_eq(kp_resolver_source(reader.resolver, PROGRAM_SPACE,
                                    kp_program_address(1, address_of("hidden")), lines),
                 1);
    cr_assert_str_eq(kp_format("%s %s:%u", lines[0].function, lines[0].file, lines[0].line),
                     "hidden code.c:5");

    kp_test_run(
        "worker=$(grep -ls '^PPid:.%d$' /proc/[0-9]*/status | xargs grep -ls kvmprof-worker |"
        "cut -d/ -f3) && grep -q '^Seccomp:.2' /proc/$worker/status && kill -KILL $worker",
        getpid());
    cr_assert_str_eq(name_of(&reader, "_ZN5store3getEi"), "- lib.so");
    cr_assert_str_eq(name_of(&reader, "hidden"), "hidden lib.so");
    kp_resolver_explain(reader.resolver, 0, &notes.sink);
    cr_assert(strstr(notes.notes->str, "the sandbox that parses"));
    kp_resolver_free(reader.resolver);
}

/* Each function is one byte long, and its name takes 4,000 with its NUL. */
Limit(guest_programs, names_from_the_files_of_a_mount)
{
    ProgramReader reader = {{program_reader_add}};
    g_auto(KpCapture) notes = kp_capture();
    g_autoptr(GString) source = g_string_new(".text\nlookup: .byte 0\n");
    unsigned n_named = 0;

    for (unsigned i = 0; i < 4200; i++) {
        g_autofree char *name = g_strdup_printf("f%03998u", i);

        g_string_append_printf(source, ".type %s, %%function\n%s: .byte 0\n.size %s, 1\n", name,
                               name, name);
    }
    kp_test_write("code.s", source->str);
    kp_test_run("cc -shared -nostdlib code.s -o full.so -Wl,--build-id=0x" ID " &&"
                "install -D full.so mounts/vm0/usr/lib/debug/" DEBUG_FILE);
    describe_mounted(&reader);

    uint64_t first = kp_program_address(1, address_of("lookup") + 1);
    for (unsigned i = 0; i < 4200; i++)
        n_named += kp_resolver_lookup(reader.resolver, PROGRAM_SPACE, first + i).symbol != NULL;
    cr_assert_eq(n_named, 16 * KP_MIB / 4000, "%u", n_named);
    kp_resolver_explain(reader.resolver, 0, &notes.sink);
    cr_assert(strstr(notes.notes->str, "room for names"));
    kp_resolver_free(reader.resolver);
}

Test(guest_programs, the_stripped_program_itself_names_what_it_exports_if_it_has_the_build_id)
{
    static const char *const cases[][2] = {
        {"install -D lib.so mounts/vm0/usr/lib64/lib.so", "store::get lib.so"},
        {"install -D lib.so debug/lib.so", "store::get lib.so"},
        {"cc -shared -fpic -DNAME=lookup code.c -o debug/lib.so", "- lib.so"},
        {"head -c 700 lib.so >debug/lib.so", "- lib.so"},
        {"mkfifo debug/lib.so", "- lib.so"},
    };

    build("lib.so", "lookup");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ProgramReader reader = {{program_reader_add}};

        kp_test_run("rm -rf mounts debug; mkdir mounts debug; %s", cases[i][0]);
        describe_mounted(&reader);
        cr_assert_str_eq(name_of(&reader, "_ZN5store3getEi"), cases[i][1], "%s", cases[i][0]);
        cr_assert_eq(gap_at(reader.resolver, kp_program_address(1, address_of("_ZN5store3getEi"))),
                     *cases[i][1] == '-' ? KP_GAP_NO_DEBUG_FILE : KP_GAP_NONE);
        cr_assert_str_eq(name_of(&reader, "hidden"), "- lib.so");
        kp_resolver_free(reader.resolver);
    }
}

Test(guest_programs, redaction_hides_the_file_its_functions_and_its_build_id)
{
    g_auto(KpCapture) capture = kp_capture();
    g_autoptr(KpRedactor) redactor = kp_redactor_new();

    describe(kp_redactor_sink(redactor, &capture.sink), 0, 0x1000);

    KpRecord **records = (KpRecord **)capture.records->pdata;
    cr_assert_str_eq(records[1]->mapping->path, "file-1");
    cr_assert_eq(records[1]->mapping->build_id.len, 0);
    cr_assert_str_eq(records[2]->symbol->name, "function-1");
}

static bool pass_on(KpProgramNames *names, KpRecord record, KpSink *sink)
{
    uint8_t packed[16384];

    record.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&kp_record__descriptor);
    return kp_program_names_pass_on(names, packed, kp_record__pack(&record, packed), sink);
}

Limit(guest_programs, names_from_a_worker_which_are_only_its_guests)
{
    g_auto(KpCapture) capture = kp_capture();
    g_autofree char *long_name = g_strnfill(9000, 'x');
    KpProgramNames names = {.vm = 3};
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpRecord record = {.kind_case = KP_RECORD__KIND_SYMBOL, .symbol = &symbol};

    symbol.vm = 4;
    symbol.mode = KP_MODE_HOST_KERNEL;
    symbol.start = 0xffffffff81000000;
    cr_assert_not(pass_on(&names, record, &capture.sink));
    cr_assert_not(
        pass_on(&names, (KpRecord){.kind_case = KP_RECORD__KIND_VM, .vm = &vm}, &capture.sink));
    symbol.start = kp_program_address(1, 0);
    symbol.name = long_name;
    cr_assert_not(pass_on(&names, record, &capture.sink));
    cr_assert_eq(capture.records->len, 0);

    long_name[4000] = '\0';
    for (int i = 0; i < 5000; i++)
        cr_assert(pass_on(&names, record, &capture.sink));

    const KpSymbolRecord *sent = ((KpRecord *)capture.records->pdata[0])->symbol;
    cr_assert(sent->vm == 3 && sent->mode == KP_MODE_GUEST_USER);
    cr_assert_lt(capture.records->len, 4200);
    cr_assert(strstr(capture.notes->str, "too many functions"));
}

Test(guest_programs, a_guest_cannot_name_a_path_on_the_host)
{
    g_auto(KpCapture) capture = kp_capture();
    KpProgramNames names = {.vm = 3};
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;
    KpRecord record = {.kind_case = KP_RECORD__KIND_MAPPING, .mapping = &mapping};

    mapping.start = kp_program_address(1, 0);
    mapping.path = "/usr/bin/qemu";
    cr_assert(pass_on(&names, record, &capture.sink));
    cr_assert_str_eq(((KpRecord *)capture.records->pdata[0])->mapping->path, "_usr_bin_qemu");
}
