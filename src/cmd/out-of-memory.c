#include "src/cmd/out-of-memory.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/sudden-end.h"

#define TRIAL_BYTES (64 << 20)

static const char *message_to_show = "out of memory\nRaise the limit on memory.";

void kp_fit_advice_on_memory(const KpCommand *command, const KpOptions *options)
{
    bool reads_file = command->option_sets & KP_OPT_INPUT &&
                      (options->input_path || !(command->option_sets & KP_OPT_HOST));

    if (reads_file)
        message_to_show = "out of memory\nChoose fewer VMs with --domain or less time with --time, "
                          "or raise the limit on memory.";
    else if (command->option_sets & KP_OPT_DOMAIN)
        message_to_show =
            "out of memory\nChoose fewer VMs with --domain, or raise the limit on memory.";
}

/* GLib tells of a failed allocation only by a fatal message, after which it would abort. */
static void on_log_message(const char *domain, GLogLevelFlags level, const char *message,
                           void *data)
{
    if (level & G_LOG_LEVEL_ERROR &&
        (strstr(message, KP_OUT_OF_MEMORY) || strstr(message, "creating thread")))
        kp_end_suddenly(message_to_show);
    g_log_default_handler(domain, level, message, data);
}

/*
 * A library that checks no allocation crashes, and so does a stack that cannot grow. The second
 * sets no errno, and the first can crash long after, so a trial shows whether memory is left.
 */
static void on_crash(int number)
{
    if (errno == ENOMEM || mmap(NULL, TRIAL_BYTES, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        kp_end_suddenly(message_to_show);
    signal(number, SIG_DFL);
    raise(number);
}

void kp_catch_lack_of_memory(void)
{
    static const int crashes[] = {SIGABRT, SIGSEGV, SIGTRAP};
    static char handler_stack[1 << 16];
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK};
    struct sigaction earlier;

    g_log_set_default_handler(on_log_message, NULL);
    /* GLib allocates state for its first message, so that must not be the one about memory. */
    g_debug("catching a lack of memory");
    /* A sanitizer's own handler stays. */
    if (sigaction(SIGSEGV, NULL, &earlier) != 0 || earlier.sa_handler != SIG_DFL)
        return;
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof(handler_stack)}, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(crashes); i++)
        sigaction(crashes[i], &action, NULL);
}
