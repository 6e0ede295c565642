/* tests/unit/test.h: what every unit test needs. */
#pragma once

#include <criterion/criterion.h>

#include "base/error.h"

/* The path of a file of outside test data. Skips the test where there is none. */
static inline char *kp_test_data(const char *name)
{
    char *path = g_build_filename(KP_SOURCE_DIR, "../shared/data", name, NULL);

    if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
        g_free(path);
        path = NULL;
        cr_skip_test("no test data");
    }
    return path;
}

/* The error has this code, names `cause`, and gives a fix on a second line. */
static inline void kp_assert_error(const GError *error, KpErrorCode code, const char *cause)
{
    cr_assert(g_error_matches(error, KP_ERROR, (int)code), "got: %s",
              error ? error->message : "no error");
    const char *message = error ? error->message : "";
    cr_assert(strstr(message, cause) != NULL, "no '%s' in: %s", cause, message);
    cr_assert(strchr(message, '\n') != NULL, "no fix in: %s", message);
}
