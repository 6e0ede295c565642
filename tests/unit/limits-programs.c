/* The limits on the names and stacks of a guest's user code. */
#include "symbols/guest/linux/programs/code-reader.h"
#include "symbols/guest/linux/programs/hotspot.h"
#include "symbols/guest/linux/programs/perf-map.h"
#include "symbols/guest/linux/programs/process.h"
#include "symbols/guest/linux/programs/walk-plan.h"
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"
#include "tests/unit/program-reader.h"
#include "tests/unit/streams.h"

#define BASE UINT64_C(0x7f0000000000)

static KpCapture capture;
static KpProgramRecords records;

static void set_up(void)
{
    kp_test_enter_directory();
    capture = kp_capture();
    kp_program_records_init(&records, &capture.sink, 1);
}

static void tear_down(void)
{
    kp_program_records_clear(&records);
    kp_capture_clear(&capture);
    kp_test_leave_directory();
}

TestSuite(program_limits, .init = set_up, .fini = tear_down);

Limit(program_limits, the_size_of_a_perf_map)
{
    static const char first[] = "1000 10 first\n", last[] = "\n2000 10 last\n";

    for (size_t past = 0; past < 2; past++) {
        size_t size_bytes = 16 * KP_MIB + past;
        g_autofree char *text = g_strnfill(size_bytes, 'x');
        g_autoptr(KpPerfMap) map = kp_perf_map_new(&records);
        KpWholeBytes file = kp_whole_bytes(text, size_bytes);

        memcpy(text, first, sizeof(first) - 1);
        memcpy(text + size_bytes - strlen(last), last, sizeof(last));
        kp_perf_map_update(map, &file.bytes, size_bytes);
        cr_assert_eq(kp_perf_map_find(map, 0x1000, &(KpJitFunction){0}), !past);
        cr_assert(kp_perf_map_find(map, 0x2000, &(KpJitFunction){0}));
    }
}

Limit(program_limits, the_descriptor_of_a_perf_map)
{
    g_autoptr(Guest) guest = guest_new(KP_MIB, false);
    GuestProcess process = guest_add_process(guest, 77);
    GuestFile map = guest_add_file(guest, "perf-77.map", "\n", 1, 1);
    uint64_t task = process.snapshot.task, fds = guest_allocate(guest, KP_PAGE_BYTES);

    guest_open(guest, &process, &map);
    uint64_t table =
        *guest_member(guest, *guest_member(guest, task, "task_struct.files"), "files_struct.fdt");
    *guest_member(guest, table, "fdtable.max_fds") = UINT32_MAX;
    *guest_member(guest, table, "fdtable.fd") = fds;
    for (size_t fd = 256; fd >= 255; fd--) {
        guest_word(guest, fds)[fd] = map.file;
        cr_assert_eq(kp_process_find_open_file(&guest->data, task, "perf-*"),
                     fd < 256 ? map.file : 0);
    }
}

/* Each copy of the library has 50 MiB of MiniDebugInfo. A file that is read anew gets a new number.
 */
Limit(program_limits, tables_in_the_worker)
{
    g_autoptr(Guest) guest = guest_new(32 * KP_MIB, false);
    g_autoptr(ProgramReader) reader = program_reader_new(guest, true);
    GuestProcess process = guest_add_process(guest, 77);
    KpUserCallers callers;
    uint64_t first = 0;

    g_autofree char *symbol =
        kp_test_shell("echo 'int f(int n) { return n; }' | cc -shared -fpic -xc - -o lib.so; head "
                      "-c 50M /dev/zero | xz -0 -T1 >mini;"
                      "objcopy --add-section .gnu_debugdata=mini lib.so; nm lib.so | grep ' f$'");
    uint64_t offset = g_ascii_strtoull(symbol, NULL, 16);
    for (uint64_t i = 0; i < 4; i++) {
        GuestFile file = guest_load_file(guest, "lib.so", 1);

        guest_map(guest, &process, &file, BASE + i * KP_MIB, 0, file.size_bytes & -KP_PAGE_BYTES);
    }
    for (uint64_t i = 0; i < 4; i++) {
        KpSnapshot next = guest_sample(guest, &process, BASE + i * KP_MIB + offset);
        KpSnapshot again = guest_sample(guest, &process, BASE + offset);

        kp_programs_start_batch(reader->programs);
        uint64_t address = kp_programs_name(reader->programs, &next, &callers);
        first = first ?: address;
        kp_programs_start_batch(reader->programs);
        address = kp_programs_name(reader->programs, &again, &callers);
        cr_assert_eq(address == first, i < 3);
        cr_assert_str_eq(kp_resolver_lookup(reader->resolver, PROGRAM_SPACE, address).symbol, "f");
    }
}

Limit(program_limits, build_ids_that_are_looked_up)
{
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;
    ProgramReader reader = {{program_reader_add}};
    uint8_t id[] = {0xab, 0, 0};

    g_autofree char *symbol =
        kp_test_shell("d=mounts/vm/usr/lib/debug/.build-id/ab; mkdir -p $d; for id in 0100 0101; "
                      "do echo 'int f(int n) { return n; }' |"
                      "cc -shared -fpic -xc - -o $d/$id.debug -Wl,--build-id=0xab$id; done; nm "
                      "$d/$id.debug | grep ' f$'");
    reader.resolver = kp_resolver_new(&(KpSymbolFiles){.mount = "mounts"}, NULL);
    vm.name = "vm";
    KP_SINK_SEND(&reader.sink, VM, vm, &vm);
    mapping.mode = KP_MODE_GUEST_USER;
    mapping.size = KP_MIB;
    mapping.path = "lib.so";
    mapping.build_id = (ProtobufCBinaryData){sizeof(id), id};
    for (uint32_t file = 1; file <= 1000; file++) {
        id[1] = file >> 8;
        id[2] = (uint8_t)file;
        mapping.start = kp_program_address(file, 0);
        KP_SINK_SEND(&reader.sink, MAPPING, mapping, &mapping);
        KpName name = kp_resolver_lookup(reader.resolver, PROGRAM_SPACE,
                                         mapping.start + g_ascii_strtoull(symbol, NULL, 16));
        cr_assert_eq(name.symbol != NULL, file == 256, "file %u", file);
    }
    kp_resolver_free(reader.resolver);
}

#ifdef __x86_64__
Limit(program_limits, instructions_for_one_frame)
{
    g_autoptr(KpCodeReader) reader = kp_code_reader_new();

    for (size_t past = 0; past < 2; past++) {
        g_autofree char *nops = g_strnfill(30000, '\x90');
        KpWholeBytes code = kp_whole_bytes(nops, 30000);

        nops[0x1000 + 19999 + past] = '\xc3';
        cr_assert_eq(
            kp_code_reader_rules(reader, &(KpResumePoint){&code.bytes, 0x1000}, &(KpFrameRules){0}),
            !past);
    }
}
#endif

Limit(program_limits, threads_whose_frames_are_followed)
{
    KpWalkPlan plan;
    unsigned n_followed = 0;

    kp_walk_plan_init(&plan);
    for (uint64_t task = 1; task <= 100000; task++)
        kp_walk_plan_add_frame_chain(&plan, &(KpSnapshot){.task = GUEST_DIRECT_MAP + task * 64});
    for (size_t set = 0; set < G_N_ELEMENTS(plan.table.sets); set++)
        for (size_t i = 0; i < KP_WALKS_PER_SET; i++)
            n_followed += plan.table.sets[set][i].task != 0;
    cr_assert_eq(n_followed, 256);
    kp_walk_plan_clear(&plan);
}

Limit(program_limits, the_name_of_a_python_function)
{
    /* A code object, and two strings whose state says: compact, ASCII, one byte a character. */
    enum {
        CODE = 1,
        FILE_NAME = 20,
        NAME = 30,
        CODE_TYPE = 7,
        STATE = 0x64
    };
    uint64_t words[128] = {
        [CODE + 1] = CODE_TYPE,
        [CODE + 14] = sizeof(*words) * FILE_NAME,
        [CODE + 16] = sizeof(*words) * NAME,
        [FILE_NAME + 2] = 1,
        [FILE_NAME + 4] = STATE,
        [FILE_NAME + 5] = 'j',
        [NAME + 2] = UINT32_MAX,
        [NAME + 4] = STATE,
    };
    KpWholeBytes memory = kp_whole_bytes(words, sizeof(words));
    KpPython python = {
        &memory.bytes, kp_runtime_names_new(&records), {.ascii_text = 40}, .code_type = CODE_TYPE};
    g_autofree char *kept = g_strnfill(512, 'f');

    memset(words + NAME + 5, 'f', 600);
    /* The check sums the strings' addresses, the length of the file's name, and the first text. */
    KpListNode frame = {.item = sizeof(*words) * CODE,
                        .check = sizeof(*words) * (FILE_NAME + NAME) + 1 + words[NAME + 5]};
    cr_assert_neq(kp_python_function(&python, &frame), KP_UNKNOWN_PROGRAM_ADDRESS);
    cr_assert_str_eq(((KpRecord *)capture.records->pdata[1])->symbol->name,
                     kp_temporary(g_strconcat("py::", kept, ":j", NULL)));
    kp_runtime_names_free(python.names);
}

/* One word is the method, its class and their pool. The next is the name of both. */
Limit(program_limits, the_name_of_a_java_class_or_method)
{
    enum {
        METHOD = 8,
        NAME = 32
    };
    uint64_t words[256] = {0, METHOD, NAME};
    KpWholeBytes memory = kp_whole_bytes(words, sizeof(words));
    KpHotSpot jvm = {&memory.bytes,
                     kp_runtime_names_new(&records),
                     {.method_name_index = 16, .class_name = 8, .pool_bytes = 8, .symbol_text = 8}};

    memset(words + 5, 'f', 2000);
    for (unsigned past = 0; past < 2; past++) {
        words[NAME / 8] = 1024 + past;
        kp_runtime_names_start_batch(jvm.names);
        cr_assert_eq(kp_hotspot_method(&jvm, METHOD) != 0, !past);
    }
    kp_runtime_names_free(jvm.names);
}
