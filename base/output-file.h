/* base/output-file.h: files made so that root can write them in a directory that others share. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * A new file with mode 0600, or -1. It never follows a link, nor writes into an earlier file: that
 * is moved aside if `moved_aside` is given, which then gets the new path, and else it is replaced.
 * "-" is standard output, and the user's own pipe or a device such as /dev/null is opened as it is.
 */
int kp_output_file_create(const char *path, char **moved_aside, GError **error);

/* On false, errno says why. */
bool kp_write_all(int fd, const void *bytes, size_t size_bytes);
