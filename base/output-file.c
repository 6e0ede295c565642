#include "base/output-file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

static bool move_aside(const char *path, char **moved_aside, GError **error)
{
    g_autofree char *older = g_strconcat(path, ".old", NULL);
    struct stat taken;

    for (unsigned number = 2; lstat(older, &taken) == 0; number++) {
        g_free(older);
        older = g_strdup_printf("%s.old.%u", path, number);
    }
    if (rename(path, older) != 0)
        return kp_fail_file(error, "move aside", path);
    *moved_aside = g_steal_pointer(&older);
    return true;
}

static bool is_own_stream(const struct stat *file)
{
    return (S_ISCHR(file->st_mode) || S_ISFIFO(file->st_mode)) &&
           (file->st_uid == geteuid() || file->st_uid == 0);
}

static int open_stream(const char *path, const struct stat *expected, GError **error)
{
    g_autofree char *shown = kp_printable(path);
    struct stat opened;

    if (!is_own_stream(expected)) {
        kp_fail(error, KP_ERROR_FAILED,
                "%s is %s\nGive the path of a file, or - for standard output.", shown,
                S_ISLNK(expected->st_mode)   ? "a link, which kvmprof never writes through"
                : S_ISDIR(expected->st_mode) ? "a directory"
                                             : "not a file of yours");
        return -1;
    }
    int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        kp_fail_file(error, "open", path);
    } else if (fstat(fd, &opened) != 0 || !is_own_stream(&opened)) {
        kp_fail(error, KP_ERROR_FAILED, "%s was replaced just now\nGive another path.", shown);
        close(fd);
        fd = -1;
    }
    return fd;
}

int kp_output_file_create(const char *path, char **moved_aside, GError **error)
{
    struct stat earlier;
    int fd = -1;

    if (g_str_equal(path, "-")) {
        fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    } else {
        if (lstat(path, &earlier) == 0) {
            if (!S_ISREG(earlier.st_mode))
                return open_stream(path, &earlier, error);
            if (moved_aside ? !move_aside(path, moved_aside, error)
                            : unlink(path) != 0 && !kp_fail_file(error, "replace", path))
                return -1;
        }
        fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    if (fd < 0)
        kp_fail_file(error, "create", path);
    return fd;
}

bool kp_write_all(int fd, const void *bytes, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t written = write(fd, (const char *)bytes + done, size_bytes - done);

        if (written < 0 && errno != EINTR)
            return false;
        done += MAX(written, 0);
    }
    return true;
}
