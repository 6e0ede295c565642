/* User stacks: a real program writes down its own state, and that is put in a made-up guest. */
#include <capstone/capstone.h>
#include <dlfcn.h>
#include <inttypes.h>

#include "base/units.h"
#include "symbols/guest/linux/programs/code-reader.h"
#include "symbols/guest/linux/programs/eh-frame.h"
#include "tests/unit/directory.h"
#include "tests/unit/program-reader.h"
#include "tests/unit/test.h"

TestSuite(user_stacks, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

/* It writes its IP, SP and FP, and its stack. The filler gives .eh_frame_hdr a page of its own. */
static const char code[] =
    "#define _GNU_SOURCE\n"
    "#include <alloca.h>\n"
    "#include <pthread.h>\n"
    "#include <stdlib.h>\n"
    "#include <ucontext.h>\n"
    "#include <unistd.h>\n"
    "#include <fcntl.h>\n"
    "#define APART __attribute__((noipa))\n"
    "const char filler[9000] = {1};\n"
    "volatile int sum; ucontext_t now; char maps[9000];\n"
    "APART void leaf(void) {\n"
    "    getcontext(&now);\n"
    "#ifdef __x86_64__\n"
    "    greg_t *r = now.uc_mcontext.gregs; long s[] = {r[REG_RIP], r[REG_RSP], r[REG_RBP]};\n"
    "#else\n"
    "    mcontext_t *r = &now.uc_mcontext; long s[] = {r->pc, r->sp, r->regs[29]};\n"
    "#endif\n"
    "    sum += write(1, s, sizeof s);\n"
    "    for (long at = s[1]; at < s[1] + 8000 && write(1, (void *)at, 8) == 8;) at += 8;\n"
    "    sum += write(2, maps, read(open(\"/proc/self/maps\", 0), maps, sizeof maps));\n"
    "    if (sum) _exit(0);\n"
    "}\n"
    "APART void grows(int n) { volatile char *p = alloca(n); *p = 1; leaf(); sum += *p; }\n"
    "APART static int unnamed(int n) { volatile int a[40]; a[n % 40] = n; grows(n); return a[1]; "
    "}\n"
    "APART void serve(int n) { for (;;) sum += unnamed(n++); }\n"
    "APART void *thread(void *n) { sum += unnamed(99); return n; }\n"
    "APART static int evaluate(int n) {\n"
    "    static void *volatile steps[] = {&&done, &&grow};\n"
    "    goto *steps[n % 2];\n"
    "done: return n;\n"
    "grow: grows(n); goto *steps[n++ % 2];\n"
    "}\n"
    "int (*volatile evaluator)(int) = evaluate;\n"
    "int main(int n, char **arguments) {\n"
    "    pthread_t t;\n"
    "    if (n == 1) serve(99);\n"
    "    if (n == 3) sum += evaluator(99);\n"
    "    return pthread_create(&t, 0, thread, 0) || pthread_join(t, 0);\n"
    "}\n";

typedef struct {
    Guest *guest;
    ProgramReader *reader;
    GuestProcess process;
    GuestFile program, library;
    struct {
        KpSnapshot header;
        uint8_t stack[8192];
    } snapshot;
} Run;

static void map_code(Run *run)
{
    g_autofree char *maps = kp_test_shell("grep -E 'r-xp.*(server|libc\\.so.*)$' maps");
    g_auto(GStrv) lines = g_strsplit(maps, "\n", -1);

    for (char **line = lines; *line; line++) {
        GuestFile *file = g_str_has_suffix(*line, "server") ? &run->program : &run->library;
        char *rest = *line;
        uint64_t start = g_ascii_strtoull(rest, &rest, 16);
        uint64_t end = g_ascii_strtoull(rest + 1, &rest, 16);

        *file = guest_load_file(run->guest, strchr(rest, '/'), 1);
        guest_map(run->guest, &run->process, file, start,
                  g_ascii_strtoull(rest + strlen(" r-xp"), NULL, 16), end - start);
    }
}

static Run *run_new(const char *arguments)
{
    Run *run = KP_NEW((Run){guest_new(32 * KP_MIB, false)});
    g_autofree uint64_t *state = NULL;
    size_t size_bytes = 0;

    kp_test_write("code.c", code);
    kp_test_run("cc -O2 -pthread -rdynamic -s code.c -o server && ./server %s >state 2>maps",
                arguments);
    cr_assert(g_file_get_contents("state", (char **)&state, &size_bytes, NULL));
    run->reader = program_reader_new(run->guest, true);
    run->process = guest_add_process(run->guest, 77);
    map_code(run);

    KpUserState *user = &run->snapshot.header.user;
    run->snapshot.header = guest_sample(run->guest, &run->process, state[0]);
    user->sp = state[1];
    user->fp = state[2];
    user->stack = (KpStackWindow){user->sp, size_bytes - 3 * sizeof(*state)};
    memcpy(run->snapshot.stack, state + 3, user->stack.size_bytes);
    return run;
}

static void run_free(Run *run)
{
    program_reader_free(run->reader);
    guest_free(run->guest);
    g_free(run);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Run, run_free)

/* Innermost first. Unnamed code is "?", and the C library's frames are one "libc". */
static void assert_callers(const Run *run, const KpUserCallers *callers, const char *want)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (uint32_t i = 0; i < callers->n_addresses; i++) {
        KpName name = kp_resolver_lookup(run->reader->resolver, PROGRAM_SPACE,
                                         kp_caller_site(callers->addresses[i]));

        if (!g_str_has_prefix(name.module, "libc"))
            g_string_append_printf(text, "%s ",
                                   name.symbol && !strchr(name.symbol, '+') ? name.symbol : "?");
        else if (!g_str_has_suffix(text->str, "libc "))
            g_string_append(text, "libc ");
    }
    g_string_append(text, callers->is_complete ? "." : "...");
    cr_assert_str_eq(text->str, want, "got \"%s\"", text->str);
}

static void assert_stack(const Run *run, const KpSnapshot *snapshot, const char *want)
{
    KpUserCallers callers;

    kp_programs_start_batch(run->reader->programs);
    cr_assert(kp_programs_name(run->reader->programs, snapshot, &callers));
    assert_callers(run, &callers, want);
}

#define MAIN_STACK "grows ? serve main libc _start ."

Test(user_stacks, are_whole_by_tables_and_by_reading_the_code)
{
    for (int round = 0; round < 4; round++) {
        bool in_thread = round & 1;
        g_autoptr(Run) run = run_new(in_thread ? "thread" : "");

        if (round & 2) {
            guest_evict_section(run->guest, &run->program, ".eh_frame");
            guest_evict_section(run->guest, &run->library, ".eh_frame");
        }
        assert_stack(run, &run->snapshot.header, in_thread ? "grows ? thread libc ." : MAIN_STACK);
    }
}

#ifdef __x86_64__
Test(user_stacks, pass_an_unnamed_function_with_computed_jumps_that_is_called_through_a_pointer)
{
    g_autoptr(Run) run = run_new("by jumps");

    guest_evict_section(run->guest, &run->program, ".eh_frame");
    guest_evict_section(run->guest, &run->program, ".eh_frame_hdr");
    assert_stack(run, &run->snapshot.header, "grows ? main libc _start .");
}
#endif

static uint64_t *find_return_to(Run *run, const char *function)
{
    g_autofree char *line = kp_test_shell("nm -DS server | grep ' %s$'", function);
    char *rest;
    uint64_t start = g_ascii_strtoull(line, &rest, 16),
             size_bytes = g_ascii_strtoull(rest, NULL, 16);
    g_autofree char *first = kp_test_shell("grep -m1 server maps");
    uint64_t *word = (uint64_t *)run->snapshot.stack;

    while (*word - g_ascii_strtoull(first, NULL, 16) - start - 1 >= size_bytes)
        word++;
    return word;
}

Test(user_stacks, stop_short_where_nothing_is_proved)
{
    g_autoptr(Run) run = run_new("");
    KpSnapshot *snapshot = &run->snapshot.header;
    uint64_t *return_address = find_return_to(run, "serve");
    uint64_t whole_bytes = snapshot->user.stack.size_bytes;

    snapshot->user.stack.size_bytes = (uint64_t)((uint8_t *)return_address - run->snapshot.stack);
    assert_stack(run, snapshot, "grows ? ...");
    snapshot->user.stack.size_bytes = whole_bytes;
    *return_address -= 4;
    assert_stack(run, snapshot, "grows ? ...");
    *return_address += 4;
    assert_stack(run, snapshot, MAIN_STACK);
    *guest_member(run->guest, snapshot->task, "task_struct.mm") = 0;
    assert_stack(run, snapshot, "...");
}

Test(user_stacks, outlast_their_thread_while_its_process_runs)
{
    g_autoptr(Run) run = run_new("");
    KpSnapshot *snapshot = &run->snapshot.header;

    *guest_member(run->guest, snapshot->mm, "mm_struct.owner") = snapshot->task;
    snapshot->task = guest_allocate(run->guest, 64);
    assert_stack(run, snapshot, MAIN_STACK);
    snapshot->guest_pid++;
    assert_stack(run, snapshot, "...");
}

Test(user_stacks, end_at_a_library_that_has_been_replaced)
{
    g_autoptr(Run) run = run_new("");
    uint64_t *area = guest_word(run->guest, run->process.areas[1]);

    assert_stack(run, &run->snapshot.header, MAIN_STACK);

    GuestFile twin =
        guest_add_file(run->guest, "libc-twin.so", guest_word(run->guest, run->library.contents),
                       run->library.size_bytes, 1);
    guest_map(run->guest, &run->process, &twin, area[0], area[4] * KP_PAGE_BYTES,
              area[1] - area[0]);
    for (int batch = 0; batch < 5; batch++)
        assert_stack(run, &run->snapshot.header, "grows ? serve main ...");
    assert_stack(run, &run->snapshot.header, MAIN_STACK);

    /* A range that keeps changing may also have changed between two readings. */
    guest_map(run->guest, &run->process, &run->library, area[0], area[4] * KP_PAGE_BYTES,
              area[1] - area[0]);
    for (int batch = 0; batch < 60; batch++)
        assert_stack(run, &run->snapshot.header, "grows ? serve main ...");
}

Test(user_stacks, a_kernel_sample_has_the_stack_that_entered_the_kernel)
{
    g_autoptr(Run) run = run_new("");
    KpUserCallers callers;

    run->snapshot.header.ip = 0xffffffff81000000;
    run->snapshot.header.flags |= KP_SNAPSHOT_USER_IS_SAVED;
    kp_programs_unwind_entry(run->reader->programs, &run->snapshot.header, &callers);
    assert_callers(run, &callers, "leaf " MAIN_STACK);

    /* In exec, the new program maps neither the old one's code nor its stack. */
    KpSnapshot in_exec = run->snapshot.header;
    in_exec.user.physical_ip = in_exec.user.stack.size_bytes = 0;
    kp_programs_unwind_entry(run->reader->programs, &in_exec, &callers);
    assert_callers(run, &callers, "...");

    /* On Intel a user sample can come with the registers of an earlier entry. */
    run->snapshot.header.ip = run->snapshot.header.user.ip;
    assert_stack(run, &run->snapshot.header, "...");
}

Test(user_stacks, a_sample_without_its_stack_pointer_has_a_ticks_callers_in_the_same_function)
{
    g_autoptr(Run) run = run_new("");
    KpSnapshot sample = guest_sample(run->guest, &run->process, run->snapshot.header.ip + 8);
    KpSnapshot elsewhere = guest_sample(run->guest, &run->process, *find_return_to(run, "grows"));

    assert_stack(run, &sample, "...");
    run->snapshot.header.flags |= KP_SNAPSHOT_AT_TICK;
    assert_stack(run, &run->snapshot.header, MAIN_STACK);
    assert_stack(run, &sample, MAIN_STACK);
    assert_stack(run, &elsewhere, "...");
    sample.time_ns = 11 * KP_NS_PER_S;
    assert_stack(run, &sample, "...");
    sample.time_ns = 0;
    sample.guest_pid++;
    assert_stack(run, &sample, "...");
}

#ifdef __x86_64__

typedef struct {
    unsigned n_compared, n_equal, n_wrong, n_own_returns, n_other_returns;
} Tally;

static void compare_function(KpElfImage *image, KpCodeReader *reader, KpFunction function,
                             Tally *tally)
{
    g_autofree uint8_t *bytes = g_malloc(function.size_bytes);
    cs_insn *all = NULL;
    csh decoder;

    cr_assert(kp_sparse_read(&image->loaded, function.start, bytes, function.size_bytes));
    cs_open(CS_ARCH_X86, CS_MODE_64, &decoder);

    size_t n = cs_disasm(decoder, bytes, function.size_bytes, function.start, 0, &all);
    for (size_t i = 1; i < n; i++) {
        KpResumePoint point = {&image->loaded, all[i].address, all[i - 1].id == X86_INS_CALL};
        KpFrameRules truth, found;

        if (all[i].id == X86_INS_NOP ||
            !kp_eh_frame_rules(image, point.address - point.is_return_address, &truth))
            continue;
        tally->n_compared++;
        kp_code_reader_start_batch(reader);

        uint64_t end = kp_code_reader_find_return(reader, &point);
        if (end)
            ++*(end - function.start <= function.size_bytes ? &tally->n_own_returns
                                                            : &tally->n_other_returns);
        if (kp_code_reader_rules(reader, &point, &found) && found.cfa.base == truth.cfa.base)
            ++*(found.cfa.offset == truth.cfa.offset ? &tally->n_equal : &tally->n_wrong);
    }
    cs_free(all, n);
    cs_close(&decoder);
}

/* The stack itself later refutes most of the wrong rules, since they lead to no return address. */
Test(user_stacks, the_code_gives_the_rules_that_the_c_librarys_tables_have)
{
    Dl_info library;

    cr_assert(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library));

    g_autoptr(GMappedFile) file = g_mapped_file_new(library.dli_fname, false, NULL);
    KpWholeBytes bytes =
        kp_whole_bytes(g_mapped_file_get_contents(file), g_mapped_file_get_length(file));
    g_autoptr(KpElfImage) image = kp_elf_image_new(&bytes.bytes);
    g_autoptr(KpCodeReader) reader = kp_code_reader_new();
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    Tally tally = {0};

    while (tally.n_compared < 5000) {
        KpFunction function;

        if (kp_eh_frame_find(image, (uint64_t)g_rand_int_range(random, 0, (int)bytes.size_bytes),
                             &function) &&
            function.size_bytes < 1000)
            compare_function(image, reader, function, &tally);
    }
    cr_assert(tally.n_equal > 0.8 * tally.n_compared && tally.n_wrong < 0.01 * tally.n_compared,
              "%u equal and %u wrong of %u", tally.n_equal, tally.n_wrong, tally.n_compared);
    cr_log_info("%u own and %u other returns", tally.n_own_returns, tally.n_other_returns);
    cr_assert(tally.n_own_returns > 0.7 * tally.n_compared &&
                  tally.n_other_returns < 0.01 * tally.n_compared,
              "%u own and %u other returns", tally.n_own_returns, tally.n_other_returns);
}

#endif
