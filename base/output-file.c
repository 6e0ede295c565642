#include "base/output-file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

#define MAX_LINKS 40

static bool is_trusted(const struct stat *file)
{
    return file->st_uid == geteuid() || file->st_uid == 0;
}

typedef struct {
    const char *path;
    int directory; /* The directory reached so far; -1 after a failure. */
    unsigned n_links;
} Walk;

static void walk_along(Walk *walk, const char *path, GError **error);

/* A link in /proc may lead somewhere other than its text says, so the kernel must follow it. */
static bool is_in_proc(int directory)
{
    struct statfs system;

    return fstatfs(directory, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

static void enter(Walk *walk, const char *name, GError **error)
{
    g_autofree char *target = g_malloc0(PATH_MAX);
    bool is_link = readlinkat(walk->directory, name, target, PATH_MAX - 1) > 0;
    int outer = walk->directory;
    struct stat link;

    if (is_link && (fstatat(outer, name, &link, AT_SYMLINK_NOFOLLOW) != 0 || !is_trusted(&link))) {
        kp_fail(error, KP_ERROR_PERMISSION,
                "%s leads through another user's link, which kvmprof never writes through\n"
                "Give the path of the directory itself.",
                kp_shown(walk->path));
        walk->directory = -1;
    } else if (is_link && !is_in_proc(outer) && ++walk->n_links <= MAX_LINKS) {
        walk_along(walk, target, error);
        return;
    } else {
        walk->directory = openat(outer, name,
                                 O_PATH | O_DIRECTORY | O_CLOEXEC |
                                     (is_link && is_in_proc(outer) ? 0 : O_NOFOLLOW));
        if (walk->directory < 0)
            kp_fail_file(error, "write in", walk->path);
    }
    if (outer != AT_FDCWD)
        close(outer);
}

static void walk_along(Walk *walk, const char *path, GError **error)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);

    enter(walk, *path == '/' ? "/" : ".", error);
    for (char **name = names; *name && walk->directory >= 0; name++)
        if (**name)
            enter(walk, *name, error);
}

int kp_directory_open(const char *path, GError **error)
{
    Walk walk = {path, AT_FDCWD};

    walk_along(&walk, path, error);
    return walk.directory;
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return !slash ? path : slash[1] ? slash + 1 : ".";
}

static bool is_own_stream(const struct stat *file)
{
    return (S_ISCHR(file->st_mode) || S_ISFIFO(file->st_mode)) && is_trusted(file);
}

static int open_stream(int directory, const char *path, const struct stat *expected, GError **error)
{
    g_autofree char *shown = kp_printable(path);
    struct stat opened;

    if (!is_own_stream(expected))
        return kp_fail_as(-1, error, KP_ERROR_FAILED,
                          "%s is %s\nGive the path of a file, or - for standard output.", shown,
                          S_ISLNK(expected->st_mode) ? "a link, which kvmprof never writes through"
                          : S_ISDIR(expected->st_mode) ? "a directory"
                                                       : "not a file of yours");
    int fd = openat(directory, last_name(path), O_WRONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        kp_fail_file(error, "open", path);
    } else if (fstat(fd, &opened) != 0 || !is_own_stream(&opened)) {
        kp_fail(error, KP_ERROR_FAILED, "%s was replaced just now\nGive another path.", shown);
        close(fd);
        fd = -1;
    }
    return fd;
}

/* Returns true if a file must be created in `directory`. Otherwise `fd` is a stream, or -1. */
static bool prepare(KpAtomicFile *file, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    struct stat earlier;

    *file = (KpAtomicFile){.fd = -1, .directory = -1, .path = path};
    if (g_str_equal(path, "-")) {
        file->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        return file->fd < 0 && kp_fail_file(error, "open", path);
    }
    file->directory = kp_directory_open(parent, error);
    if (file->directory < 0)
        return false;
    if (fstatat(file->directory, last_name(path), &earlier, AT_SYMLINK_NOFOLLOW) != 0 ||
        S_ISREG(earlier.st_mode))
        return true;
    file->fd = open_stream(file->directory, path, &earlier, error);
    close(file->directory);
    file->directory = -1;
    return false;
}

static int create(const KpAtomicFile *file, const char *name, GError **error)
{
    int fd = openat(file->directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        kp_fail_file(error, "create", file->path);
    return fd;
}

static bool exists(int directory, const char *path)
{
    return fstatat(directory, last_name(path), &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool move_aside(int directory, const char *path, char **moved_aside, GError **error)
{
    g_autofree char *older = g_strconcat(path, ".old", NULL);

    for (unsigned number = 2; exists(directory, older); number++) {
        g_free(older);
        older = g_strdup_printf("%s.old.%u", path, number);
    }
    if (renameat(directory, last_name(path), directory, last_name(older)) != 0)
        return kp_fail_file(error, "move aside", path);
    *moved_aside = g_steal_pointer(&older);
    return true;
}

static bool put_back(const KpOutputFile *file)
{
    return file->moved_aside && renameat(file->directory, last_name(file->moved_aside),
                                         file->directory, last_name(file->path)) == 0;
}

bool kp_output_file_create(KpOutputFile *file, const char *path, GError **error)
{
    KpAtomicFile place;
    bool is_needed = prepare(&place, path, error);

    *file = (KpOutputFile){place.fd, place.directory, path};
    if (is_needed && (!exists(file->directory, path) ||
                      move_aside(file->directory, path, &file->moved_aside, error)))
        file->fd = create(&place, last_name(path), error);
    if (file->fd >= 0)
        return true;
    if (is_needed && !exists(file->directory, path))
        put_back(file);
    kp_output_file_close(file);
    return false;
}

void kp_output_file_undo(const KpOutputFile *file)
{
    struct stat own, named;

    /* A second recorder may have taken the name since. */
    if (file->directory >= 0 && fstat(file->fd, &own) == 0 &&
        fstatat(file->directory, last_name(file->path), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        own.st_dev == named.st_dev && own.st_ino == named.st_ino && !put_back(file))
        unlinkat(file->directory, last_name(file->path), 0);
}

void kp_output_file_close(KpOutputFile *file)
{
    if (file->fd >= 0)
        close(file->fd);
    if (file->directory >= 0)
        close(file->directory);
    g_free(file->moved_aside);
    *file = (KpOutputFile){.fd = -1, .directory = -1};
}

bool kp_atomic_file_open(KpAtomicFile *file, const char *path, GError **error)
{
    if (!prepare(file, path, error))
        return file->fd >= 0;
    file->fd = openat(file->directory, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    /* NFS and FAT have no unnamed files, so there the contents wait in memory. */
    if (file->fd < 0 && errno == EOPNOTSUPP && (file->fd = memfd_create("draft", MFD_CLOEXEC)) >= 0)
        fchmod(file->fd, 0600);
    if (file->fd >= 0)
        return true;
    kp_fail_file(error, "create", path);
    close(file->directory);
    return false;
}

/* Links the file into its directory, or copies it there if it is in memory. */
static bool give_name(const KpAtomicFile *file, const char *name, GError **error)
{
    g_autofree char *self = g_strdup_printf("/proc/self/fd/%d", file->fd);
    struct stat draft;

    if (linkat(AT_FDCWD, self, file->directory, name, AT_SYMLINK_FOLLOW) == 0)
        return true;
    int copy = create(file, name, error);
    if (copy < 0)
        return false;

    bool ok = fstat(file->fd, &draft) == 0;
    for (off_t done = 0; ok && done < draft.st_size;)
        ok = sendfile(copy, file->fd, &done, draft.st_size - done) > 0;
    if (ok)
        fchmod(copy, draft.st_mode & ACCESSPERMS);
    return (close(copy) == 0 && ok) || kp_fail_file(error, "write to", file->path);
}

/* A link cannot replace a file, so there is a temporary name for a moment, while signals wait. */
static bool put_in_place(const KpAtomicFile *file, GError **error)
{
    g_autofree char *name = g_strdup_printf(".kvmprof-%08x", g_random_int());
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    bool ok = give_name(file, name, error) &&
              (renameat(file->directory, name, file->directory, last_name(file->path)) == 0 ||
               kp_fail_file(error, "replace", file->path));
    if (!ok)
        unlinkat(file->directory, name, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ok;
}

bool kp_atomic_file_finish(KpAtomicFile *file, bool is_complete, GError **error)
{
    bool ok = is_complete && (file->directory < 0 || put_in_place(file, error));

    if (file->directory >= 0)
        close(file->directory);
    close(file->fd);
    return ok;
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
