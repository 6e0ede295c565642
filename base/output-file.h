/* base/output-file.h: creates files safely, even as root in a directory that others share. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Returns an O_PATH descriptor, or -1. It follows only symlinks that root or the user owns. */
int kp_directory_open(const char *path, GError **error);

/* A file that has its name from the start, and grows. */
typedef struct {
    int fd;        /* -1 until it is created. */
    int directory; /* -1 if the file is written in place, as a pipe is. */
    const char *path;
    char *moved_aside; /* The earlier file's new path, or NULL. */
} KpOutputFile;

/* Creates a file with mode 0600. It never follows a symlink. An existing file is renamed. "-" is
 * standard output, and the user's own pipe or a device such as /dev/null is opened as it is. */
bool kp_output_file_create(KpOutputFile *file, const char *path, GError **error);
/* Removes the file and gives the earlier one its name back. It is safe in a signal handler. */
void kp_output_file_undo(const KpOutputFile *file);
void kp_output_file_close(KpOutputFile *file);

/* A file that has no name until it is complete, so that no signal or crash can leave a part. */
typedef struct {
    int fd;
    int directory; /* -1 if the file is written in place, as a pipe is. */
    const char *path;
} KpAtomicFile;

/* Accepts the same paths as kp_output_file_create(). On success, call kp_atomic_file_finish(). */
bool kp_atomic_file_open(KpAtomicFile *file, const char *path, GError **error);
/* Closes the file. A complete one replaces what is at its path. Returns whether it is in place. */
bool kp_atomic_file_finish(KpAtomicFile *file, bool is_complete, GError **error);

/* On false, errno says why. */
bool kp_write_all(int fd, const void *bytes, size_t size_bytes);
