/* The stacks of a real JVM, CPython and Go program, each of which runs a known chain of calls. */
#include "tests/unit/directory.h"
#include "tests/unit/limit.h"

#ifdef __x86_64__

#include "tests/unit/traced-program.h"

TestSuite(runtimes, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

#define N_WANTED 30
#define MAX_BATCHES 300

/* Leaves those of a stack's functions that match, and its "...". */
static char *own_functions(const char *stack, const char *own)
{
    g_auto(GStrv) names = g_strsplit(stack, " ", -1);
    GString *text = g_string_new(NULL);

    for (char **name = names; *name; name++)
        if (g_str_equal(*name, "...") || g_regex_match_simple(own, *name, 0, 0))
            g_string_append_printf(text, "%s ", *name);
    return g_string_free(text, false);
}

/* A stack may stop short or be taken early in the chain, but it must not skip or add a function. */
static bool is_part_of(const char *stack, const char *const *chains)
{
    for (; *chains; chains++)
        if (g_str_has_prefix(stack, "... ") ? strstr(*chains, stack + strlen("... ")) != NULL
                                            : g_str_has_prefix(*chains, stack))
            return true;
    return false;
}

/* Samples until each chain has been seen whole often enough. */
static void assert_chains(Traced *traced, const char *own, const char *const *chains)
{
    for (const char *const *wanted = chains; *wanted; wanted++) {
        unsigned n_whole = 0;

        for (int batch = 0; n_whole < N_WANTED; batch++) {
            g_autoptr(GPtrArray) stacks = traced_batch(traced);

            KP_EACH_POINTER (const char, stack, stacks) {
                g_autofree char *found = own_functions(stack, own);

                cr_assert(is_part_of(found, chains), "wrong stack: %s", stack);
                cr_assert(batch < MAX_BATCHES, "no \"%s\", but %s", *wanted, stack);
                n_whole += g_str_equal(found, *wanted);
            }
            cr_assert(stacks->len, "no thread could be stopped with ptrace");
        }
    }
}

Test(runtimes, hotspot_has_compiled_and_interpreted_methods_with_no_flag_for_profilers)
{
    kp_need_program("java");
    kp_test_write(
        "Job.java",
        "public class Job {\n"
        "    static volatile int sum;\n"
        "    static void leaf() { for (int i = 0; i < 100; i++) sum += i; }\n"
        "    static void slow(long a, long b) { leaf(); }\n"
        "    static void fast() { slow(1, 2); sum++; }\n"
        "    public static void main(String[] arguments) {\n"
        "        for (long i = 0;; i++) { fast(); if (i == 5000) System.out.print(\"ready\"); }\n"
        "    }\n"
        "}\n");

    g_autoptr(Traced) traced = traced_start(
        "java -Xmx32m -Xbatch -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData "
        "-XX:CompileCommand=quiet '-XX:CompileCommand=dontinline,Job::*' "
        "-XX:CompileCommand=exclude,Job::slow Job.java");
    assert_chains(traced, "^Job\\.",
                  (const char *[]){"Job.main Job.fast Job.slow Job.leaf ", NULL});
}

/* KVMPROF_TEST_PYTHON names another interpreter, such as one of a later version. */
static Traced *start_python(const char *program)
{
    const char *python = g_getenv("KVMPROF_TEST_PYTHON") ?: "/usr/bin/python3";

    kp_need_program(python);
    kp_test_write("j", program);
    return traced_start(kp_format("%s -S - <j", python));
}

#define PY(name) "py::" name ":<stdin> "

/* Until its thread has been found, a stack has only C frames. */
static void wait_for_frames(Traced *traced, const char *name)
{
    for (int batch = 0;; batch++) {
        g_autoptr(GPtrArray) stacks = traced_batch(traced);

        cr_assert(batch < MAX_BATCHES, "no frame of %s", name);
        KP_EACH_POINTER (const char, stack, stacks)
            if (strstr(stack, name))
                return;
    }
}

Test(runtimes, python_frames_lie_between_the_c_frames_of_their_own_thread)
{
    g_autoptr(Traced) traced = start_python("import _thread, os, time\n"
                                            "def key(n):\n"
                                            "    while True: n += 1\n"
                                            "def größe(): [0].sort(key=key)\n"
                                            "class Job:\n"
                                            "    def run(self): größe()\n"
                                            "def 睡():\n"
                                            "    os.write(1, b'ready'); time.sleep(999)\n"
                                            "_thread.start_new_thread(睡, ())\n"
                                            "Job().run()\n");

    wait_for_frames(traced, "py::key");
    wait_for_frames(traced, "py::睡");
    assert_chains(traced, "^py::|^_PyEval_EvalFrameDefault$",
                  (const char *[]){PY("<module>") PY("Job.run")
                                       PY("größe") "_PyEval_EvalFrameDefault " PY(
                                           "key") "_PyEval_EvalFrameDefault ",
                                   PY("睡") "_PyEval_EvalFrameDefault ", NULL});
}

Limit(runtimes, python_frames)
{
    g_autoptr(Traced) traced = start_python("import os, time\n"
                                            "def down(n):\n"
                                            "    if n: down(n - 1)\n"
                                            "    os.write(1, b'ready'); time.sleep(999)\n"
                                            "down(300)\n");

    wait_for_frames(traced, "... " PY("down") PY("down"));
}

Test(runtimes, pythons_version_comes_from_its_files_name_if_the_constants_are_not_cached)
{
    g_autoptr(Traced) traced = start_python("import os, time\n"
                                            "os.write(1, b'ready'); time.sleep(999)\n");

    guest_evict_section(traced->guest, &traced->files[0], ".rodata");
    wait_for_frames(traced, PY("<module>"));
}

Test(runtimes, a_python_function_that_has_been_replaced_since_the_sample_has_no_name)
{
    g_autoptr(Traced) traced = start_python("import os, time\n"
                                            "def nap():\n"
                                            "    os.write(1, b'ready'); time.sleep(999)\n"
                                            "nap()\n");

    wait_for_frames(traced, PY("<module>") PY("nap"));

    g_autofree KpSnapshot *snapshot = traced_sample(traced, traced->pid);
    ((KpListNode *)(snapshot + 1))->check += 16;

    g_autofree char *stack = traced_stack(traced, snapshot);
    cr_assert(strstr(stack, PY("<module>") "? "), "%s", stack);
}

/* The allocator often gives new code and its name the addresses of the old. Here that is forced. */
Test(runtimes, a_python_function_never_has_the_name_of_the_next_at_its_address)
{
    g_autoptr(Traced) traced =
        start_python("import os, sys, time\n"
                     "def new_a():\n"
                     "    os.write(1, b'ready')\n"
                     "    while not os.path.exists('go'): time.sleep(0.001)\n"
                     "    text = id(new_a.__code__.co_qualname) + sys.getsizeof('') - 1\n"
                     "    os.pwrite(os.open('/proc/self/mem', os.O_RDWR), b'new_b', text)\n"
                     "    time.sleep(999)\n"
                     "new_a()\n");

    wait_for_frames(traced, "py::new_a");

    g_autofree KpSnapshot *snapshot = traced_sample(traced, traced->pid);
    kp_test_write("go", "");
    wait_for_frames(traced, "py::new_b");

    g_autofree char *stack = traced_stack(traced, snapshot);
    cr_assert(strstr(stack, PY("<module>") "? "), "%s", stack);
}

Test(runtimes, c_code_has_the_go_functions_that_called_it)
{
    kp_need_program("go");
    kp_test_write("main.go", "package main\n"
                             "// volatile long sum;\n"
                             "// __attribute__((noipa)) void c_leaf(void) { for (;;) sum++; }\n"
                             "// void c_middle(void) { if (!sum) c_leaf(); sum++; }\n"
                             "import \"C\"\n"
                             "//go:noinline\n"
                             "func work() { C.c_middle() }\n"
                             "func main() { println(1); work() }\n");
    kp_test_run("HOME=$PWD go build -o server main.go");

    g_autoptr(Traced) traced = traced_start("./server 2>&1");
    assert_chains(traced, "^main\\.(main|work)$|^c_",
                  (const char *[]){"main.main main.work c_middle c_leaf ", NULL});
}

/* A static program has no index of its unwind tables. */
Test(runtimes, a_signals_handler_has_the_code_that_it_interrupted)
{
    kp_test_write(
        "code.c",
        "#include <signal.h>\n"
        "#include <unistd.h>\n"
        "volatile long sum;\n"
        "__attribute__((noipa)) void own_leaf(void) { write(1, \"\", 1); while (++sum) {} }\n"
        "void own_handler(int n) { own_leaf(); for (;;) sum++; }\n"
        "__attribute__((noipa)) void own_work(void) { while (++sum) {} }\n"
        "int main(void) {\n"
        "    signal(SIGALRM, own_handler); ualarm(50000, 0); own_work(); return 0;\n"
        "}\n");
    kp_test_run("cc -O2 -w -static code.c -o server");

    g_autoptr(Traced) traced = traced_start("./server");
    assert_chains(traced, "^main$|^own_",
                  (const char *[]){"main own_work own_handler own_leaf ", NULL});
}

static uint64_t *find_word_in(const KpSnapshot *snapshot, const char *file, pid_t pid)
{
    g_autofree char *range = kp_test_shell("grep 'r-xp.*%s' /proc/%d/maps", file, pid);
    char *rest;
    uint64_t start = g_ascii_strtoull(range, &rest, 16), end = g_ascii_strtoull(rest + 1, NULL, 16);
    uint64_t *word = (uint64_t *)(snapshot + 1);

    while (*word < start || *word >= end)
        word++;
    return word;
}

Test(runtimes, a_library_whose_frame_does_not_fit_the_stack_is_left_out)
{
    kp_test_write("plugin.c", "void plugin(void (*f)(void)) { f(); f(); }\n");
    kp_test_write("code.c", "#include <unistd.h>\n"
                            "volatile long sum;\n"
                            "void plugin(void (*f)(void));\n"
                            "void work(void) { write(1, \"\", 1); while (++sum) {} }\n"
                            "int main(void) { plugin(work); return 0; }\n");
    kp_test_run(
        "cc -O2 -shared -fpic plugin.c -o plugin.so && cc -O2 -w code.c ./plugin.so -o server");

    g_autoptr(Traced) traced = traced_start("./server");
    assert_chains(traced, "^(main|plugin|work)$", (const char *[]){"main plugin work ", NULL});

    /* Another library had a call at the same address, and a frame of another size. */
    g_autofree KpSnapshot *snapshot = traced_sample(traced, traced->pid);
    memset(find_word_in(snapshot, "plugin.so", traced->pid) + 1, 1, 64);

    g_autofree char *stack = traced_stack(traced, snapshot);
    cr_assert(strstr(stack, "work") && !strstr(stack, "plugin"), "%s", stack);
}

Test(runtimes, a_go_stack_goes_on_from_the_system_stack_to_its_goroutine)
{
    kp_need_program("go");
    kp_test_write("main.go", "package main\n"
                             "import \"runtime\"\n"
                             "var all = make([]byte, 1<<16)\n"
                             "//go:noinline\n"
                             "func dump() { runtime.Stack(all, false) }\n"
                             "//go:noinline\n"
                             "func work() { for { dump() } }\n"
                             "func main() { println(1); work() }\n");
    kp_test_run("HOME=$PWD go build -ldflags=-s -o server main.go");

    g_autoptr(Traced) traced = traced_start("./server 2>&1");
    assert_chains(traced, "^main\\.|^runtime\\.Stack\\.func1$",
                  (const char *[]){"main.main main.work main.dump runtime.Stack.func1 ", NULL});
}

static void unwind_all(Traced *traced, const GPtrArray *snapshots, KpUserCallers *stacks)
{
    g_autoptr(ProgramReader) reader = program_reader_new(traced->guest, true);

    for (unsigned i = 0; i < snapshots->len; i++) {
        if (i % 100 == 0)
            kp_programs_start_batch(reader->programs);
        kp_programs_name(reader->programs, snapshots->pdata[i], &stacks[i]);
    }
}

/* Each reader numbers the files in its own way, so only the addresses within them are compared. */
static bool contradicts(const KpUserCallers *found, const KpUserCallers *truth)
{
    for (uint32_t i = 0; i < MIN(found->n_addresses, truth->n_addresses); i++)
        if ((found->addresses[i] ^ truth->addresses[i]) << (64 - KP_PROGRAM_ADDRESS_BITS))
            return true;
    return found->is_complete && found->n_addresses != truth->n_addresses;
}

/* KVMPROF_TEST_PROGRAM is the command of another busy program, which prints when it is ready. */
Test(runtimes, the_code_alone_gives_the_stacks_that_the_tables_give)
{
    const unsigned n_samples = 3000;
    g_autoptr(Traced) traced =
        traced_start(g_getenv("KVMPROF_TEST_PROGRAM")
                         ?: "bash -c 'echo; f() { [[ $1$n =~ a.*7 ]] || a[n++ % 99]=${1/a/b}; }; "
                            "while :; do f a; done'");
    g_autoptr(GPtrArray) snapshots = g_ptr_array_new_with_free_func(g_free);
    g_autofree KpUserCallers *truth = g_new(KpUserCallers, n_samples);
    g_autofree KpUserCallers *found = g_new(KpUserCallers, n_samples);
    unsigned n_compared = 0, n_whole = 0, n_wrong = 0;

    for (; snapshots->len < n_samples; g_usleep(50)) {
        KpSnapshot *snapshot = traced_sample(traced, traced->pid);

        cr_assert(snapshot, "the program could not be stopped with ptrace");
        g_ptr_array_add(snapshots, snapshot);
    }
    unwind_all(traced, snapshots, truth);
    for (size_t i = 0; i < traced->n_files; i++) {
        guest_evict_section(traced->guest, &traced->files[i], ".eh_frame");
        guest_evict_section(traced->guest, &traced->files[i], ".eh_frame_hdr");
    }
    unwind_all(traced, snapshots, found);
    for (unsigned i = 0; i < n_samples; i++) {
        n_compared += truth[i].is_complete;
        n_whole += truth[i].is_complete && found[i].is_complete;
        n_wrong += truth[i].is_complete && contradicts(&found[i], &truth[i]);
    }
    cr_log_info("%u whole and %u wrong of %u", n_whole, n_wrong, n_compared);
    cr_assert(n_compared > 0.9 * n_samples && n_whole > 0.8 * n_compared &&
                  n_wrong < 0.005 * n_compared,
              "%u whole and %u wrong of %u", n_whole, n_wrong, n_compared);
}

#endif
