#include "src/cmd/report-output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "src/files/recording.h"

#define PERF_MAGIC "PERFILE2"

static bool is_file(const char *path, const struct stat *file)
{
    struct stat other;

    return path &&
           (g_str_equal(path, "-") ? fstat(STDIN_FILENO, &other) : stat(path, &other)) == 0 &&
           file->st_dev == other.st_dev && file->st_ino == other.st_ino;
}

/* Each entry is FILE or VM=FILE. */
static bool lists_file(char **entries, const struct stat *file)
{
    for (char **entry = entries; entry && *entry; entry++)
        if (is_file(*entry, file) ||
            (strchr(*entry, '=') && is_file(strchr(*entry, '=') + 1, file)))
            return true;
    return false;
}

/* An export to perf.data may replace an earlier one. */
static bool is_recording(const char *path, KpFormat format)
{
    char magic[sizeof PERF_MAGIC] = "";
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return false;
    bool is_read = read(fd, magic, sizeof magic - 1) > 0;
    close(fd);
    return is_read && (g_str_equal(magic, KP_RECORDING_MAGIC) ||
                       (g_str_equal(magic, PERF_MAGIC) && format != KP_FORMAT_PERF));
}

bool kp_check_report_output(const KpOptions *options, const char *baseline_path, GError **error)
{
    const KpSymbolFiles *files = &options->live.symbol_files;
    const char *path = options->output_path;
    struct stat output;

    if (!path || g_str_equal(path, "-") || lstat(path, &output) != 0 || !S_ISREG(output.st_mode))
        return true;
    if (is_file(options->input_path ?: KP_DEFAULT_RECORDING, &output) ||
        is_file(baseline_path, &output) || lists_file(files->kallsyms, &output) ||
        lists_file(files->modules, &output) || lists_file(files->vmlinux, &output))
        return kp_fail(error, KP_ERROR_USAGE,
                       "-o would replace a file that the report reads\n"
                       "Name another file; -i names the one to read.");

    g_autofree char *shown = kp_printable(path);
    return !is_recording(path, options->format) ||
           kp_fail(error, KP_ERROR_USAGE,
                   "%s is a recording, which -o would replace\n"
                   "Name another file; -i names the one to read.",
                   shown);
}
