#include "config.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/spelling.h"
#include "base/text.h"
#include "src/cmd/command.h"
#include "src/cmd/out-of-memory.h"
#include "src/output/table.h"
#include "src/sandbox/worker.h"

#define EXIT_USAGE 2

static const KpCommand *const commands[] = {
    &kp_cmd_top,  &kp_cmd_why,    &kp_cmd_vitals, &kp_cmd_record,  &kp_cmd_report,  &kp_cmd_exits,
    &kp_cmd_stat, &kp_cmd_events, &kp_cmd_list,   &kp_cmd_symbols, &kp_cmd_monitor, &kp_cmd_doctor,
};

static void print_help(FILE *out)
{
    fputs("Usage: kvmprof COMMAND [OPTION...]\n\n"
          "Profile KVM guests from the hypervisor, with nothing installed in them.\n\n",
          out);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nkvmprof COMMAND --help gives a command's options and examples.\n", out);
}

/* Each sampled thread takes a file or two, and hosts have thousands. */
static void raise_file_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static bool run_command(char **argv, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        g_ptr_array_add(names, (char *)commands[i]->name);
        if (g_str_equal(argv[0], commands[i]->name)) {
            g_auto(KpOptions) options = {0};

            if (!kp_options_parse(&options, commands[i], argv, error))
                return false;
            kp_fit_advice_on_memory(commands[i], &options);
            return commands[i]->run(&options, error);
        }
    }

    const char *nearest = kp_nearest_word(argv[0], names);
    return kp_fail(error, KP_ERROR_USAGE, "there is no command '%s'\n%s", kp_shown(argv[0]),
                   nearest ? kp_format("Did you mean '%s'?", nearest) : "See kvmprof --help.");
}

static bool run(char **argv, GError **error)
{
    if (g_str_equal(argv[0], "help") && argv[1])
        return run_command((char *[]){argv[1], "--help", NULL}, error);
    if (g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[0]))
        print_help(stdout);
    else if (g_str_equal(argv[0], "--version") || g_str_equal(argv[0], "version"))
        puts(PACKAGE_STRING);
    else if (!run_command(argv, error))
        return false;

    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
        return kp_fail_file(error, "write to", "standard output");
    return true;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;

    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (g_str_equal(argv[1], KP_WORKER_COMMAND))
        kp_worker_main(argv + 2);
    /* Characters follow the user's locale; numbers and messages do not. */
    setlocale(LC_CTYPE, "");
    /* A file past its size limit is then an error like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    raise_file_limit();
    kp_catch_lack_of_memory();

    if (run(argv + 1, &error))
        return kp_exit_status;
    kp_warn(error->message);
    return g_error_matches(error, KP_ERROR, KP_ERROR_USAGE) ? EXIT_USAGE : EXIT_FAILURE;
}
