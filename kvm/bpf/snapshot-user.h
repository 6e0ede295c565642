/* kvm/bpf/snapshot-user.h: what a snapshot takes of the user mode of a guest's task. */
#pragma once

#include "kvm/bpf/snapshot-stacks.h"

#define READ_MM(cpu, address, member) read_word((cpu)->vm, address, (cpu)->layout->mm.member)

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u32);
    __type(value, KpListWalks);
} walks SEC(".maps");

#ifdef __TARGET_ARCH_x86

#define USER_64_CS 0x33

/* Reads a struct pt_regs. False unless it was saved on entry from 64-bit user mode. */
static __always_inline bool read_saved_registers(const Cpu *cpu, __u64 saved, KpUserState *user)
{
    if ((__u16)read_word(cpu->vm, saved, KP_X86_SAVED_CS) != USER_64_CS)
        return false;
    user->ip = read_word(cpu->vm, saved, KP_X86_SAVED_IP);
    user->sp = read_word(cpu->vm, saved, KP_X86_SAVED_SP);
    user->fp = read_word(cpu->vm, saved, KP_X86_SAVED_FP);
    return true;
}

#else

#define SAVED(word) ((word) * sizeof(__u64))
#define PSTATE_MODE 0x1f

static __always_inline bool read_saved_registers(const Cpu *cpu, __u64 saved, KpUserState *user)
{
    if (read_word(cpu->vm, saved, SAVED(33)) & PSTATE_MODE)
        return false;
    user->fp = read_word(cpu->vm, saved, SAVED(29));
    user->lr = read_word(cpu->vm, saved, SAVED(30));
    user->sp = read_word(cpu->vm, saved, SAVED(31));
    user->ip = read_word(cpu->vm, saved, SAVED(32));
    return true;
}

#endif

/* Copies up to `end`, to the first absent page, or until the snapshot is full. Returns the size. */
__noinline __u64 copy_user_stack(__u32 vm, __u64 start, __u64 end, __u64 used_bytes)
{
    __u64 size_bytes = 0;

    for (int i = 0; i <= KP_SNAPSHOT_STACK_BYTES / PAGE_BYTES; i++) {
        __u64 copied = copy_page(vm, start + size_bytes, end, used_bytes + size_bytes);

        size_bytes += copied;
        if (!copied || start + size_bytes == end)
            break;
    }
    return size_bytes;
}

/* Appends a node's link to the `used_bytes` of the copy. False if there is no room. */
__noinline bool copy_link(__u32 vm, __u64 node, __u64 used_bytes)
{
    Scratch *scratch = get_scratch();

    if (!scratch || used_bytes > KP_SNAPSHOT_STACK_BYTES - sizeof(KpListNode))
        return false;

    KpListNode *link = (KpListNode *)(scratch->stack + used_bytes);
    link->node = node;
    link->item = read_word(vm, node, scratch->walk.item);
    link->tag = read_word(vm, node, scratch->walk.tag);
    /* The next node is read now, since the item is in another page. */
    scratch->next_node = read_word(vm, node, scratch->walk.next);
    link->check = 0;
    for (int i = 0; i < KP_WALK_CHECKS; i++) {
        __u64 pointer = read_word(vm, link->item, scratch->walk.checks[i][0]);

        link->check += pointer + read_word(vm, pointer, scratch->walk.checks[i][1]);
    }
    return true;
}

/* Puts the walk of the snapshot's task in the scratch space. */
__noinline bool find_walk(__u32 vm)
{
    const KpListWalks *all = bpf_map_lookup_elem(&walks, &vm);
    Scratch *scratch = get_scratch();

    if (!all || !scratch)
        return false;

    const KpListWalk *set = all->sets[kp_list_walk_set(scratch->snapshot.task)];
    for (int i = 0; i < KP_WALKS_PER_SET; i++) {
        if (set[i].task == scratch->snapshot.task && set[i].pid == scratch->snapshot.guest_pid) {
            scratch->walk = set[i];
            return true;
        }
    }
    return false;
}

/* Returns the number of links. */
__noinline __u64 copy_links(__u32 vm, __u64 used_bytes)
{
    Scratch *scratch = get_scratch();
    __u64 n_links = 0;

    if (!scratch || !find_walk(vm))
        return 0;

    KpUserState *user = &scratch->snapshot.user;
    user->list_head = read_word(vm, scratch->walk.root, 0);
    scratch->next_node = scratch->walk.root ? user->list_head : user->fp;
    if (scratch->walk.first >= 0)
        scratch->next_node = read_word(vm, scratch->next_node, scratch->walk.first);
    while (n_links < KP_MAX_LINKS && (__s64)scratch->next_node > 0 &&
           copy_link(vm, scratch->next_node, used_bytes + n_links * sizeof(KpListNode)))
        n_links++;
    return n_links;
}

static __always_inline void read_user_registers(const Cpu *cpu, KpSnapshot *snapshot,
                                                bool with_stack)
{
    KpUserState *user = &snapshot->user;

    if ((__s64)snapshot->ip > 0) {
        user->ip = snapshot->ip;
        user->sp = snapshot->flags & KP_SNAPSHOT_HAS_SP ? snapshot->registers[KP_REGISTER_SP] : 0;
        user->fp = snapshot->registers[KP_REGISTER_FP];
        user->lr = snapshot->registers[KP_REGISTER_LR];
    } else if (with_stack && snapshot->flags & KP_SNAPSHOT_IN_GUEST &&
               read_saved_registers(cpu, task_stack_top(cpu) - cpu->layout->saved_registers_bytes,
                                    user)) {
        snapshot->flags |= KP_SNAPSHOT_USER_IS_SAVED;
    }
}

/* It follows the reads of the task and of the kernel's stacks. */
static __always_inline void read_user_mode(const Cpu *cpu, KpSnapshot *snapshot, bool with_stack)
{
    Scratch *scratch = get_scratch();
    KpUserState *user = &snapshot->user;

    if (!scratch || !(snapshot->flags & KP_SNAPSHOT_HAS_TASK) || !snapshot->mm)
        return;
    read_user_registers(cpu, snapshot, with_stack);
    if ((__s64)user->ip <= 0)
        return;
    scratch->user_page_tables =
        virtual_to_physical(cpu->vm, READ_MM(cpu, snapshot->mm, page_tables));
    user->physical_ip = virtual_to_physical(cpu->vm, user->ip);
    user->code_word = read_word(cpu->vm, user->ip & -8ULL, 0);
    if (!with_stack || (__s64)user->sp <= 0)
        return;
    user->n_links = copy_links(cpu->vm, kp_snapshot_kernel_stack_bytes(snapshot));
    /* Another thread's stack lies below the first one's or, if above, gives a distance that wraps.
     */
    user->stack.address = user->sp & -8ULL;
    user->stack.size_bytes = copy_user_stack(cpu->vm, user->stack.address,
                                             READ_MM(cpu, snapshot->mm, stack_start) & -8ULL,
                                             kp_snapshot_bytes(snapshot) - sizeof(*snapshot));
}
