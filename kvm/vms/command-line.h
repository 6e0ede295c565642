/* kvm/vms/command-line.h: a process's arguments, which a stuck process cannot make us wait for. */
#pragma once

#include <sys/types.h>

/* To be freed with g_strfreev(). A process that is gone, hidden or stuck has none. */
char **kp_process_arguments(pid_t pid);
/* The same, but NULL if a read of its memory or its maps would hang. That takes a second, once. */
char **kp_process_arguments_unless_stuck(pid_t pid);
/* The same, for a caller that is itself a timed read. It hangs while the process is stuck. */
char **kp_process_read_arguments(pid_t pid);
