# shellcheck shell=bash

# cpu_us PID...: their CPU time so far. Unlike the files in /proc/PID/task, a process's clock includes
# the threads that have ended. Its id is what clock_getcpuclockid() makes.
cpu_us() {
    perl -MTime::HiRes=clock_gettime -e '$s += clock_gettime(2 - 8 * ($_ + 1)) for @ARGV; printf "%.0f", $s * 1e6' "$@"
}
