/* base/snapshot.h: a vCPU at the instant of a sample. Shared with the BPF program that takes it. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

/* A Linux task's kernel stack, and an interrupt stack, on both architectures. */
#define KP_GUEST_STACK_BYTES 16384
/* All stacks of a snapshot together. A BPF program has 32 KiB for each CPU. */
#define KP_SNAPSHOT_STACK_BYTES 31744
#define KP_GUEST_COMM_BYTES 16
/* An x86 vCPU's id is its APIC id. */
#define KP_MAX_VCPU_ID 1024
/* An offset that the guest's kernel does not have or does not tell. */
#define KP_NO_OFFSET (~0ULL)

typedef struct {
    __u64 root; /* The kernel's own tables, so that CR3 and TTBR1 are never needed. */
    __u64 address_mask;
    __u16 levels;
    __u16 page_shift;
    __u32 address_bits;
} KpGuestPaging;

/*
 * Where a guest's kernel keeps what a snapshot needs. `per_cpu` has offsets from a CPU's base, and
 * `task` and `mm` have offsets in those structures. All of it comes from the guest: never trust it.
 */
typedef struct {
    KpGuestPaging paging;
    __u64 irq_stack_is_counted; /* `irq_stack_in_use` is an int that rests at -1, not a bool. */
    struct {
        __u64 current_task;
        __u64 top_of_stack;
        __u64 irq_stack;
        __u64 irq_stack_in_use;
        __u64 preempt_count;
        __u64 chosen_task; /* The scheduler's choice, which `current_task` follows in a switch. */
        __u64 tick_count;
        __u64 irq_registers; /* Points at what the running interrupt handler has saved. */
    } per_cpu;
    struct {
        __u64 stack;
        __u64 saved_sp;
        __u64 mm;
        __u64 tgid;
        __u64 group_leader;
        __u64 comm;
    } task;
    struct {
        __u64 page_tables;
        __u64 stack_start; /* Where the first thread's stack ends, below its arguments. */
    } mm;
    __u64 saved_registers_bytes;         /* The size of struct pt_regs. */
    __u64 per_cpu_bases[KP_MAX_VCPU_ID]; /* On x86, by vCPU id; 0 if unknown. */
} KpGuestLayout;

/* Whether the layout tells which task runs on a CPU, which on x86 needs CONFIG_KALLSYMS_ALL. */
static inline bool kp_guest_layout_has_cpus(const KpGuestLayout *layout)
{
    return layout->per_cpu.current_task != KP_NO_OFFSET;
}

/* Whether the layout tells a task's name and pid, which needs BTF. */
static inline bool kp_guest_layout_has_tasks(const KpGuestLayout *layout)
{
    return layout->task.tgid != KP_NO_OFFSET && layout->task.group_leader != KP_NO_OFFSET &&
           layout->task.comm != KP_NO_OFFSET;
}

/* The registers that unwinding can need, other than the instruction pointer. */
typedef enum {
    KP_REGISTER_SP,
    KP_REGISTER_FP,
    KP_REGISTER_LR, /* arm64; those below are x86's. */
    KP_REGISTER_AX,
    KP_REGISTER_DX,
    KP_REGISTER_DI,
    KP_REGISTER_R10,
    KP_REGISTER_R13,
    KP_REGISTER_BX,
    KP_REGISTER_R12,
    KP_REGISTER_R14,
    KP_REGISTER_R15,
    KP_N_REGISTERS,
} KpRegister;

/* Offsets in x86's struct pt_regs, whose part from the IP on is what the processor pushes. */
#define KP_X86_SAVED_FP 32
#define KP_X86_SAVED_IP 128
#define KP_X86_SAVED_CS 136
#define KP_X86_SAVED_SP 152

typedef enum {
    KP_SNAPSHOT_IN_GUEST = 1 << 0,
    KP_SNAPSHOT_HAS_SP = 1 << 1, /* Without this flag, the value of SP must not be used. */
    /* The first window holds every used part of the running stack, so SP is somewhere in it. */
    KP_SNAPSHOT_SP_IN_WINDOW = 1 << 2,
    KP_SNAPSHOT_HAS_TASK = 1 << 3,
    KP_SNAPSHOT_HAS_EXIT = 1 << 4,
    /* The last window that is not empty is the stack of the task that the scheduler has chosen. */
    KP_SNAPSHOT_HAS_CHOSEN_STACK = 1 << 5,
    /* It belongs to no sample, and has the IP, SP and FP of user mode at a tick of the guest. */
    KP_SNAPSHOT_AT_TICK = 1 << 6,
    /* `user` has the registers with which the task last entered its kernel. */
    KP_SNAPSHOT_USER_IS_SAVED = 1 << 7,
} KpSnapshotFlags;

/* A copied part of a stack. */
typedef struct {
    __u64 address;
    __u64 size_bytes;
} KpStackWindow;

#define KP_WALK_CHECKS 3

/*
 * A list in a task's user memory that is followed at each of its samples, such as an interpreter's
 * frames. The numbers of 16 bits are offsets, or -1 for none. A worker chooses them: never trust
 * it.
 */
typedef struct {
    __u64 task;
    __u64 root; /* The address of the list's head. If it is 0, the head is the frame pointer. */
    __s32 pid;
    __s16 first; /* From the head to a pointer to the first node; none if the head is that. */
    __s16 next;  /* In a node, like the next two. */
    __s16 item;
    __s16 tag;
    /* Of a pointer in what the item points to, and of a word in what that pointer leads to. */
    __s16 checks[KP_WALK_CHECKS][2];
} KpListWalk;

#define KP_WALK_SET_BITS 6
#define KP_WALKS_PER_SET 4

/* A guest's walks. A task's is in the set that kp_list_walk_set() gives. */
typedef struct {
    KpListWalk sets[1 << KP_WALK_SET_BITS][KP_WALKS_PER_SET];
} KpListWalks;

static inline __u64 kp_list_walk_set(__u64 task)
{
    return task * 0x9e3779b97f4a7c15ULL >> (64 - KP_WALK_SET_BITS);
}

#define KP_MAX_LINKS 200

/* What a walk has read of one node. */
typedef struct {
    __u64 node;
    __u64 item;
    __u64 tag;
    __u64 check; /* The sum of those pointers and words. */
} KpListNode;

/* The task's user mode. What is unknown is 0. */
typedef struct {
    __u64 ip;
    __u64 sp;
    __u64 fp;
    __u64 lr;
    /* These two tell later which code ran, even if the process has since unmapped it or ended. */
    __u64 physical_ip;
    __u64 code_word; /* The aligned word that holds the byte at `ip`. */
    KpStackWindow stack;
    __u64 list_head; /* What the root of its KpListWalk held. */
    __u64 n_links;
} KpUserState;

/* In memory, this structure is followed by the bytes of each window, the links, and the user stack.
 */
typedef struct {
    __u64 time_ns; /* The sample's own time or, before Linux 6.3, just before it. */
    __u32 tid;
    __u32 flags; /* KpSnapshotFlags */
    __u64 ip;    /* 0 if unknown. */
    __u64 registers[KP_N_REGISTERS];
    __u64 task;
    __u64 mm;
    __s32 guest_pid;
    __u32 exit_code; /* As kp_exit_name() takes it. */
    char guest_comm[KP_GUEST_COMM_BYTES];
    KpStackWindow windows[2];
    KpUserState user;
} KpSnapshot;

static inline __u64 kp_snapshot_kernel_stack_bytes(const KpSnapshot *snapshot)
{
    return snapshot->windows[0].size_bytes + snapshot->windows[1].size_bytes;
}

static inline const KpListNode *kp_snapshot_links(const KpSnapshot *snapshot)
{
    return (const KpListNode *)((const __u8 *)(snapshot + 1) +
                                kp_snapshot_kernel_stack_bytes(snapshot));
}

static inline __u64 kp_snapshot_bytes(const KpSnapshot *snapshot)
{
    return sizeof(*snapshot) + kp_snapshot_kernel_stack_bytes(snapshot) +
           snapshot->user.n_links * sizeof(KpListNode) + snapshot->user.stack.size_bytes;
}
