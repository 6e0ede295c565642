/*
 * slow-tracepoint ID COMMAND [ARG]...
 *
 * Runs COMMAND while a slow BPF program is on the classic tracepoint with that id. The kernel
 * discards any sample that interrupts such a program and has a program of its own.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define N_CLOCK_READS 1000

int main(int argc, char **argv)
{
    static struct bpf_insn program[N_CLOCK_READS + 2];

    if (argc < 3)
        errx(2, "usage: slow-tracepoint ID COMMAND [ARG]...");
    for (int i = 0; i < N_CLOCK_READS; i++)
        program[i] = (struct bpf_insn){BPF_JMP | BPF_CALL, .imm = BPF_FUNC_ktime_get_ns};
    program[N_CLOCK_READS] = (struct bpf_insn){BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, .imm = 1};
    program[N_CLOCK_READS + 1] = (struct bpf_insn){BPF_JMP | BPF_EXIT};

    struct perf_event_attr attr = {PERF_TYPE_TRACEPOINT, sizeof(attr), strtoul(argv[1], NULL, 10)};
    int event_fd = (int)syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0);
    int program_fd =
        bpf_prog_load(BPF_PROG_TYPE_TRACEPOINT, "slow", "MIT", program, N_CLOCK_READS + 2, NULL);
    if (event_fd < 0 || program_fd < 0 || ioctl(event_fd, PERF_EVENT_IOC_SET_BPF, program_fd))
        err(1, "tracepoint %s", argv[1]);
    execvp(argv[2], argv + 2);
    err(1, "%s", argv[2]);
}
