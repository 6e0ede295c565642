#include "src/files/input.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/spelling.h"
#include "base/text.h"
#include "src/files/perf-data.h"
#include "src/files/perf-layout.h"
#include "src/files/recording.h"

static bool starts_like(const KpStream *stream, const char *magic)
{
    return memcmp(stream->bytes, magic, MIN(stream->size_bytes, strlen(magic))) == 0;
}

static bool read_any_format(KpStream *stream, KpSink *sink, GError **error)
{
    kp_stream_need(stream, sizeof(KpRecordingHeader));
    if (!stream->size_bytes)
        return kp_fail(error, KP_ERROR_MALFORMED, "it is empty\nMake one with kvmprof record.");
    if (starts_like(stream, KP_RECORDING_MAGIC))
        return kp_recording_read(stream, sink, error);
    if (starts_like(stream, KP_PERF_MAGIC))
        return kp_perf_data_read(stream, sink, error);
    if (starts_like(stream, "2ELIFREP"))
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "it is a perf.data file from a big-endian host\nRead it with perf.");
    if (starts_like(stream, "\x1f\x8b") || starts_like(stream, "\x28\xb5\x2f\xfd") ||
        starts_like(stream, "\xfd"
                            "7zXZ"))
        return kp_fail(error, KP_ERROR_MALFORMED, "it is a compressed file\nUnpack it first.");
    if (kp_recording_has_chunk(stream))
        return kp_recording_read(stream, sink, error);
    return kp_fail(error, KP_ERROR_MALFORMED,
                   "it is neither a recording nor a perf.data file\n"
                   "Give a file that kvmprof record or perf kvm record wrote.");
}

struct KpInput {
    const char *path;
    int fd;
    FILE *copy; /* Of a pipe that will be read again. */
    bool was_read;
};

static void fail_for_absence(const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    g_autoptr(GDir) directory = g_dir_open(folder, 0, NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

    for (const char *each; directory && (each = g_dir_read_name(directory));)
        if (strstr(each, ".data"))
            g_ptr_array_add(names, g_strdup(each));

    const char *nearest = kp_nearest_word(name, names);
    /* A link that leads nowhere is its own nearest name. */
    kp_fail(error, KP_ERROR_NOT_FOUND, "there is no file %s\n%s", kp_shown(path),
            nearest && !g_str_equal(nearest, name)
                ? kp_format("Did you mean '%s'?", kp_shown(nearest))
                : "Make one with kvmprof record, or name another.");
}

KpInput *kp_input_open(const char *path, bool is_read_again, GError **error)
{
    int fd = g_str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 && errno == ENOENT)
        fail_for_absence(path, error);
    else if (fd < 0)
        kp_fail_file(error, "open", path);
    if (fd < 0)
        return NULL;

    g_autoptr(KpInput) input = KP_NEW((KpInput){path, fd});
    if (is_read_again && kp_input_is_pipe(path) && !(input->copy = tmpfile()))
        return kp_fail_file_as(NULL, error, "make a temporary file in", P_tmpdir);
    return g_steal_pointer(&input);
}

bool kp_input_send(KpInput *input, KpSink *sink, GError **error)
{
    g_auto(KpStream) stream = {.fd = input->fd, .copy = input->copy};
    const char *name = g_str_equal(input->path, "-") ? "standard input" : input->path;

    if (input->was_read) {
        stream = (KpStream){.fd = input->copy ? fileno(input->copy) : input->fd};
        lseek(stream.fd, 0, SEEK_SET);
    }
    input->was_read = true;
    bool ok = read_any_format(&stream, sink, error);
    if (stream.read_errno) {
        g_clear_error(error);
        errno = stream.read_errno;
        return kp_fail_file(error, "read", name);
    }
    if (ok && stream.copy && (fflush(stream.copy) != 0 || ferror(stream.copy)))
        return kp_fail_file(error, "keep a copy of the pipe in", P_tmpdir);
    if (!ok)
        g_prefix_error(error, "cannot read %s: ", kp_shown(name));
    return ok;
}

void kp_input_close(KpInput *input)
{
    if (input->copy)
        fclose(input->copy);
    close(input->fd);
    g_free(input);
}

bool kp_input_read(const char *path, KpSink *sink, GError **error)
{
    g_autoptr(KpInput) input = kp_input_open(path, false, error);

    return input && kp_input_send(input, sink, error);
}

bool kp_input_is_pipe(const char *path)
{
    return path && (g_str_equal(path, "-") || !g_file_test(path, G_FILE_TEST_IS_REGULAR));
}
