/* The smallest x86 VMM, whose exits are known to the last one.
 *
 *   vmm [--names PREFIX] [--cpuids N] [--ports N] [WORD]...
 *
 * It has two halted vCPUs, and holds their statistics open as QEMU 8.1 does. On SIGUSR1 the first
 * runs cpuid and writes to port 0x80 that many times, then once to port 0x71, which takes the VMM
 * 50 ms. It prints "ready", and after each burst "done" and the vCPU's CPU time in nanoseconds.
 * Other words only show in its command line. */
#include <err.h>

#ifdef __x86_64__
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define N_VCPUS 2
#define PAGE_BYTES 4096

typedef struct {
    int fd;
    volatile struct kvm_run *run;
    char name[16];
    pthread_t thread;
} Vcpu;

static Vcpu vcpus[N_VCPUS];
static uint32_t n_cpuids = 1;
static uint32_t n_ports = 1;

#define BURST 3
static const uint8_t code[] = {
    0xf4, 0xeb, 0xfd,                   /* idle: hlt; jmp idle */
    0x0f, 0xa2, 0x66, 0x4e, 0x75, 0xfa, /* 1: cpuid; dec esi; jnz 1 */
    0xe6, 0x80, 0x66, 0x4f, 0x75, 0xfa, /* 2: out 0x80; dec edi; jnz 2 */
    0xe6, 0x71, 0xeb, 0xed,             /* out 0x71; jmp idle */
};

static int must(int result, const char *action)
{
    if (result < 0)
        err(1, "%s", action);
    return result;
}

static void jump(int fd, uint64_t address)
{
    struct kvm_regs registers = {.rip = address, .rsi = n_cpuids, .rdi = n_ports, .rflags = 2};
    struct kvm_sregs segments;

    must(ioctl(fd, KVM_GET_SREGS, &segments), "KVM_GET_SREGS");
    segments.cs.base = segments.cs.selector = 0;
    must(ioctl(fd, KVM_SET_SREGS, &segments), "KVM_SET_SREGS");
    must(ioctl(fd, KVM_SET_REGS, &registers), "KVM_SET_REGS");
    must(ioctl(fd, KVM_SET_MP_STATE, &(struct kvm_mp_state){KVM_MP_STATE_RUNNABLE}), "MP_STATE");
}

/* This also ends a KVM_RUN that has yet to start. */
static void on_signal(int number)
{
    (void)number;
    vcpus[0].run->immediate_exit = 1;
}

static long long cpu_time_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *run_vcpu(void *data)
{
    const Vcpu *vcpu = data;
    volatile struct kvm_run *run = vcpu->run;
    long long start_ns = 0;

    if (*vcpu->name)
        prctl(PR_SET_NAME, vcpu->name);
    jump(vcpu->fd, 0);
    for (;;) {
        if (run->immediate_exit) {
            run->immediate_exit = 0;
            jump(vcpu->fd, BURST);
            start_ns = cpu_time_ns();
        }
        if (ioctl(vcpu->fd, KVM_RUN, 0) == 0 && run->exit_reason == KVM_EXIT_IO &&
            run->io.port == 0x71) {
            long long took_ns = cpu_time_ns() - start_ns;

            usleep(50000);
            printf("done %lld\n", took_ns);
        }
    }
    return NULL;
}

static int make_vm(void)
{
    static _Alignas(PAGE_BYTES) uint8_t memory[PAGE_BYTES];
    int vm = must(ioctl(must(open("/dev/kvm", O_RDWR), "/dev/kvm"), KVM_CREATE_VM, 0), "CREATE_VM");
    struct kvm_userspace_memory_region region = {.memory_size = sizeof(memory),
                                                 .userspace_addr = (uintptr_t)memory};

    memcpy(memory, code, sizeof(code));
    must(ioctl(vm, KVM_SET_TSS_ADDR, 0xfffbd000UL), "KVM_SET_TSS_ADDR");
    must(ioctl(vm, KVM_CREATE_IRQCHIP, 0), "KVM_CREATE_IRQCHIP");
    must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region), "KVM_SET_USER_MEMORY_REGION");
    return vm;
}

int main(int argc, char **argv)
{
    const char *prefix = NULL;
    int vm = make_vm();
    sigset_t start;

    for (int i = 1; i + 1 < argc; i++) {
        if (strcmp(argv[i], "--names") == 0)
            prefix = argv[i + 1];
        if (strcmp(argv[i], "--cpuids") == 0)
            n_cpuids = strtoul(argv[i + 1], NULL, 10);
        if (strcmp(argv[i], "--ports") == 0)
            n_ports = strtoul(argv[i + 1], NULL, 10);
    }
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal}, NULL);
    setlinebuf(stdout);
    for (int i = 0; i < N_VCPUS; i++) {
        vcpus[i].fd = must(ioctl(vm, KVM_CREATE_VCPU, i), "KVM_CREATE_VCPU");
        vcpus[i].run = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, vcpus[i].fd, 0);
        ioctl(vcpus[i].fd, KVM_GET_STATS_FD, NULL);
        if (prefix)
            snprintf(vcpus[i].name, sizeof(vcpus[i].name), "%s%d", prefix, i);
        pthread_create(&vcpus[i].thread, NULL, run_vcpu, &vcpus[i]);
    }
    puts("ready");
    for (int number = 0; sigwait(&start, &number) == 0;)
        pthread_kill(vcpus[0].thread, SIGUSR2);
    return 1;
}
#else
int main(void)
{
    errx(1, "this VMM is for x86");
}
#endif
