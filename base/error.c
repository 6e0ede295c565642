#include "base/error.h"

#include <errno.h>

#include "base/text.h"

G_DEFINE_QUARK(kvmprof_error, kp_error)

void kp_set_file_error(GError **error, const char *action, const char *path)
{
    int cause = errno;
    KpErrorCode code = KP_ERROR_FAILED;
    bool is_output = g_str_equal(path, "-") && g_str_has_prefix(action, "write");
    const char *fix = "Check the path, and that it names a regular file.";

    if (cause == EACCES || cause == EPERM) {
        code = KP_ERROR_PERMISSION;
        fix = "Run kvmprof as root, or as a user who has access to it.";
    } else if (cause == ENOENT) {
        code = KP_ERROR_NOT_FOUND;
        fix = "Check the path.";
    } else if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG) {
        fix = "Free some space, or write to another disk.";
    } else if (cause == EMFILE || cause == ENFILE) {
        code = KP_ERROR_LIMIT;
        fix = "Raise the hard limit on open files (ulimit -Hn).";
    }
    kp_fail(error, code, "cannot %s %s: %s\n%s", action,
            is_output ? "standard output" : kp_shown(path), g_strerror(cause), fix);
}

bool kp_pass_on(const GError *problem, GError **error)
{
    if (problem)
        g_propagate_error(error, g_error_copy(problem));
    return !problem;
}

void kp_out_of_memory(void)
{
    g_error(KP_OUT_OF_MEMORY);
}
