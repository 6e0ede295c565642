/* tests/unit/limit.h: tests of the rows of docs/limits.md, under a cap on memory and CPU time. */
#pragma once

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "tests/unit/test.h"

static inline bool kp_test_is_sanitized(void)
{
    return dlsym(RTLD_DEFAULT, "__asan_init") != NULL;
}

/* The caps are no timings: they catch growth of another order. AddressSanitizer's own memory would
 * count, so there only the time is capped. */
static inline void kp_test_cap(void)
{
    rlim_t cpu_s = kp_test_is_sanitized() ? 100 : 20;

    if (!kp_test_is_sanitized())
        cr_assert_eq(setrlimit(RLIMIT_DATA, &(struct rlimit){512 << 20, 512 << 20}), 0);
    cr_assert_eq(setrlimit(RLIMIT_CPU, &(struct rlimit){cpu_s, cpu_s}), 0);
}

/* A test called limit_NAME. Each test has a process of its own, so the caps end with it. */
#define Limit(suite, name) Test(suite, limit_##name, .init = kp_test_cap)

static inline void kp_test_exit_by_message(G_GNUC_UNUSED const char *domain,
                                           G_GNUC_UNUSED GLogLevelFlags level, const char *message,
                                           G_GNUC_UNUSED void *data)
{
    _Exit(strstr(message, KP_OUT_OF_MEMORY) ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* Whether `work` ends by saying that memory ran out, in a child that can get `spare_bytes` more. */
static inline bool kp_test_runs_out_of_memory(void (*work)(void *data), void *data,
                                              size_t spare_bytes)
{
    int status = 0;

    if (kp_test_is_sanitized())
        cr_skip_test("AddressSanitizer needs memory of its own");
    pid_t child = fork();
    if (child == 0) {
        g_autofree char *sizes = NULL;

        g_log_set_default_handler(kp_test_exit_by_message, NULL);
        g_file_get_contents("/proc/self/status", &sizes, NULL, NULL);
        rlim_t used_kib = g_ascii_strtoull(strstr(sizes, "VmData:") + strlen("VmData:"), NULL, 10);
        rlim_t most_bytes = (used_kib << 10) + spare_bytes;
        setrlimit(RLIMIT_DATA, &(struct rlimit){most_bytes, most_bytes});
        work(data);
        _Exit(EXIT_FAILURE);
    }
    return waitpid(child, &status, 0) == child && status == 0;
}
