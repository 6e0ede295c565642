/* kvm/bpf/snapshot-stacks.h: chooses the parts of a guest's stacks that a snapshot copies. */
#pragma once

#include "kvm/bpf/snapshot-memory.h"

/* How much is copied of a task's stack if nothing tells where an exception interrupted it. */
#define BLIND_BYTES 8192
/* This is larger than the frame of any kernel function. */
#define BLANK_BYTES 2048
/* A task switch uses less than this of the next task's stack, below its saved SP. */
#define SWITCH_BYTES 512
/* The bits that count NMIs in the preemption count of any kernel. */
#define IN_NMI 0x10f00000

static __always_inline bool is_on_stack(__u64 address, __u64 top)
{
    return top && top - address - 1 < KP_GUEST_STACK_BYTES;
}

/* Copies the stack from `start` up. If that is an interrupt stack, the task's stack follows. */
static __always_inline void copy_windows(const Cpu *cpu, KpSnapshot *snapshot, __u64 start,
                                         __u64 end, __u64 task_top)
{
    KpStackWindow *windows = snapshot->windows;
    bool on_task_stack = is_on_stack(start, task_top);

    windows[0].address = start & -8ULL;
    windows[0].size_bytes =
        copy_stack(cpu->vm, windows[0].address, on_task_stack ? task_top : end, 0);
    if (on_task_stack || !windows[0].size_bytes)
        return;

    /* x86 keeps the stack pointer from before the switch in an interrupt stack's last word. */
    __u64 link = read_word(cpu->vm, windows[0].address, windows[0].size_bytes - 8) & -8ULL;
    windows[1].address = !task_top || is_on_stack(link, task_top) ? link : task_top - BLIND_BYTES;
    windows[1].size_bytes =
        copy_stack(cpu->vm, windows[1].address, task_top, windows[0].size_bytes);
}

#ifdef __TARGET_ARCH_x86

static __always_inline __u64 page_end(__u64 address)
{
    return (address + PAGE_BYTES - 1) & -PAGE_BYTES;
}

__noinline bool is_blank(__u32 vm, __u64 address)
{
    Scratch *scratch = get_scratch();
    __u64 source = virtual_to_vmm(vm, address);

    if (!scratch || !source || bpf_probe_read_user(scratch->stack, BLANK_BYTES, (void *)source))
        return false;
    for (int i = BLANK_BYTES / sizeof(__u64); i-- > 0;)
        if (((const __u64 *)scratch->stack)[i])
            return false;
    return true;
}

/* A stack starts out as zeros, so its pointer has never been below a long run of them. */
static __always_inline __u64 depth_bytes(const Cpu *cpu, __u64 top)
{
    __u64 size_bytes = BLANK_BYTES;

    while (size_bytes < KP_GUEST_STACK_BYTES && !is_blank(cpu->vm, top - size_bytes - BLANK_BYTES))
        size_bytes += BLANK_BYTES;
    return size_bytes;
}

static __always_inline bool is_on_irq_stack(const Cpu *cpu)
{
    __u64 in_use = READ_PER_CPU(cpu, irq_stack_in_use);

    return cpu->layout->irq_stack_is_counted ? (__s32)in_use != -1 : (__u8)in_use;
}

/* A task switch moves to the next task's stack some time before `top_of_stack` says so. */
static __always_inline void copy_next_stack(const Cpu *cpu, KpSnapshot *snapshot, __u64 task_top)
{
    KpStackWindow *windows = snapshot->windows;
    __u64 next = READ_PER_CPU(cpu, chosen_task);
    __u64 sp = READ_TASK(cpu, next, saved_sp);

    if (!sp)
        return;
    if (!is_on_stack(sp, task_top)) {
        windows[1].address = (sp - SWITCH_BYTES) & -8ULL;
        windows[1].size_bytes =
            copy_stack(cpu->vm, windows[1].address,
                       READ_TASK(cpu, next, stack) + KP_GUEST_STACK_BYTES, windows[0].size_bytes);
        if (!windows[1].size_bytes)
            return;
    }
    snapshot->flags |= KP_SNAPSHOT_HAS_CHOSEN_STACK;
}

static __always_inline __u64 task_stack_top(const Cpu *cpu)
{
    return READ_PER_CPU(cpu, top_of_stack);
}

static __always_inline void copy_stacks(const Cpu *cpu, KpSnapshot *snapshot)
{
    __u64 task_top = page_end(task_stack_top(cpu));

    if (snapshot->flags & KP_SNAPSHOT_HAS_SP) {
        copy_windows(cpu, snapshot, snapshot->registers[KP_REGISTER_SP], 0, task_top);
        return;
    }
    /* An NMI handler in the guest has a stack of its own, so only RBP can lead anywhere then. */
    if (!task_top || cpu->layout->per_cpu.preempt_count == KP_NO_OFFSET ||
        cpu->layout->per_cpu.irq_stack_in_use == KP_NO_OFFSET ||
        READ_PER_CPU(cpu, preempt_count) & IN_NMI) {
        copy_windows(cpu, snapshot, snapshot->registers[KP_REGISTER_FP], 0, task_top);
        return;
    }

    __u64 top = is_on_irq_stack(cpu) ? page_end(READ_PER_CPU(cpu, irq_stack)) : task_top;
    __u64 size_bytes = depth_bytes(cpu, top);

    copy_windows(cpu, snapshot, top - size_bytes, top, task_top);
    if (snapshot->windows[0].size_bytes == size_bytes)
        snapshot->flags |= KP_SNAPSHOT_SP_IN_WINDOW;
    if (top == task_top)
        copy_next_stack(cpu, snapshot, task_top);
}

#else

static __always_inline __u64 task_stack_top(const Cpu *cpu)
{
    __u64 bottom = READ_TASK(cpu, READ_PER_CPU(cpu, current_task), stack);
    /* A stack is at least one page. */
    __u64 size_bytes = cpu->layout->paging.page_shift == 16 ? 1 << 16 : KP_GUEST_STACK_BYTES;

    return bottom ? bottom + size_bytes : 0;
}

static __always_inline void copy_stacks(const Cpu *cpu, KpSnapshot *snapshot)
{
    copy_windows(cpu, snapshot, snapshot->registers[KP_REGISTER_FP], 0, task_stack_top(cpu));
}

#endif
