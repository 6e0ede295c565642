#include "src/monitor/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/output-file.h"

#define NAME_PATTERN "capture-????????T??????Z-*.data"
#define MAX_VM_NAME_BYTES 100

static bool make_directory(const char *path, GError **error)
{
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *outer =
        g_strndup(path, g_strrstr(path, name) ? g_strrstr(path, name) - path : 0);
    int parent = kp_directory_open(outer, error);

    if (parent < 0)
        return false;
    bool ok = mkdirat(parent, name, 0700) == 0 || errno == EEXIST ||
              kp_fail_file(error, "make the directory", path);
    close(parent);
    return ok;
}

bool kp_spool_prepare(const char *directory, GError **error)
{
    int fd = make_directory(directory, error) ? kp_directory_open(directory, error) : -1;

    if (fd < 0)
        return false;
    bool ok = faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) == 0 ||
              kp_fail_file(error, "write in", directory);
    close(fd);
    return ok;
}

static int is_capture(const struct dirent *entry)
{
    return g_pattern_match_simple(NAME_PATTERN, entry->d_name);
}

bool kp_spool_trim(const char *directory, uint64_t size_bytes, GError **error)
{
    g_autofree struct dirent **entries = NULL;
    int n_entries = scandir(directory, &entries, is_capture, alphasort);
    bool ok = n_entries >= 0 || kp_fail_file(error, "read", directory);
    uint64_t newer_bytes = 0;

    /* Names sort by time. */
    for (int i = n_entries - 1; i >= 0; i--) {
        g_autofree char *path = g_build_filename(directory, entries[i]->d_name, NULL);
        struct stat file;

        free(entries[i]);
        if (!ok || lstat(path, &file) != 0 || !S_ISREG(file.st_mode))
            continue;
        newer_bytes += (uint64_t)file.st_size;
        if (newer_bytes > size_bytes && unlink(path) != 0)
            ok = kp_fail_file(error, "remove", path);
    }
    return ok;
}

char *kp_spool_path(const char *directory, const char *vm_name)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");
    g_autofree char *name = g_strndup(vm_name, MAX_VM_NAME_BYTES);

    g_strcanon(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-.", '_');
    return g_strdup_printf("%s/capture-%s-%s.data", directory, time, name);
}
