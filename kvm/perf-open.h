/* kvm/perf-open.h: the one place that opens perf events, and says why one did not open. */
#pragma once

#include <glib.h>
#include <linux/perf_event.h>
#include <sys/types.h>

/*
 * A close-on-exec descriptor, or -1 with errno kept and the error set to the cause and the fix.
 * Its code is KP_ERROR_UNSUPPORTED if this host lacks the event, and KP_ERROR_NOT_FOUND if the
 * thread has exited or the CPU is offline.
 */
int kp_perf_open(const struct perf_event_attr *attr, const char *name, pid_t tid, int cpu,
                 int group_fd, GError **error);
