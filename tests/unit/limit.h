/* tests/unit/limit.h: tests of the rows of docs/limits.md, under a cap on memory and CPU time. */
#pragma once

#include <dlfcn.h>
#include <sys/resource.h>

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
