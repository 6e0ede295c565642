/* Lists the memory slots of the KVM VM that a process has open. It only reads. */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "kvm/bpf/memory-slots.h"

#define N_BUCKETS 128
#define MAX_CHAIN 8

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct {
    int tgid;
};
struct qstr {
    const char *name;
};
struct dentry {
    struct qstr d_name;
};
struct path {
    struct dentry *dentry;
};
struct super_block {
    unsigned long s_magic;
};
struct inode {
    struct super_block *i_sb;
};
struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};
struct hlist_node {
    struct hlist_node *next;
};
struct hlist_head {
    struct hlist_node *first;
};
struct kvm_memory_slot {
    struct hlist_node id_node[2];
    __u64 base_gfn;
    unsigned long npages;
    unsigned long userspace_addr;
    __u32 flags;
};
struct kvm_memslots {
    struct hlist_head id_hash[N_BUCKETS];
    int node_idx;
};
/* Before Linux 5.17 */
struct kvm_memslots___array {
    int used_slots;
    struct kvm_memory_slot memslots[];
};
struct kvm {
    struct kvm_memslots *memslots[1];
};
struct bpf_iter_meta {
    struct seq_file *seq;
};
struct bpf_iter__task_file {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    struct file *file;
};
#pragma clang attribute pop

#define ANON_INODE_FS_MAGIC 0x09041934

int vmm_pid;

static __always_inline int is_vm(struct file *file)
{
    union {
        char text[8];
        __u64 word;
    } name = {}, wanted = {"kvm-vm"};

    bpf_probe_read_kernel_str(name.text, sizeof(name),
                              BPF_CORE_READ(file, f_path.dentry, d_name.name));
    return name.word == wanted.word &&
           BPF_CORE_READ(file, f_inode, i_sb, s_magic) == ANON_INODE_FS_MAGIC;
}

static __always_inline void write_slot(struct seq_file *out, struct kvm_memory_slot *slot)
{
    struct kp_memory_slot record = {
        .first_page = BPF_CORE_READ(slot, base_gfn),
        .n_pages = BPF_CORE_READ(slot, npages),
        .vmm_address = BPF_CORE_READ(slot, userspace_addr),
        .flags = BPF_CORE_READ(slot, flags),
    };

    bpf_seq_write(out, &record, sizeof(record));
}

static __always_inline void write_hashed(struct seq_file *out, struct kvm_memslots *slots)
{
    struct hlist_head *buckets = __builtin_preserve_access_index(&slots->id_hash[0]);
    long node_offset = bpf_core_field_offset(struct kvm_memory_slot, id_node) +
                       (BPF_CORE_READ(slots, node_idx) & 1) * bpf_core_type_size(struct hlist_node);

    for (int bucket = 0; bucket < N_BUCKETS; bucket++) {
        struct hlist_node *node = NULL;

        bpf_probe_read_kernel(&node, sizeof(node), (void **)buckets + bucket);
        for (int i = 0; i < MAX_CHAIN && node; i++, node = BPF_CORE_READ(node, next))
            write_slot(out, (void *)node - node_offset);
    }
}

static __always_inline void write_array(struct seq_file *out, struct kvm_memslots___array *slots)
{
    void *first = (void *)slots + bpf_core_field_offset(struct kvm_memslots___array, memslots);
    int n_slots = BPF_CORE_READ(slots, used_slots);

    for (int i = 0; i < KP_MAX_MEMORY_SLOTS && i < n_slots; i++)
        write_slot(out, first + i * bpf_core_type_size(struct kvm_memory_slot));
}

SEC("iter/task_file")
int list_slots(struct bpf_iter__task_file *context)
{
    struct task_struct *task = context->task;
    struct file *file = context->file;

    if (!task || !file || task->tgid != vmm_pid || !is_vm(file))
        return 0;

    struct kvm *kvm = BPF_CORE_READ(file, private_data);
    struct kvm_memslots *slots = BPF_CORE_READ(kvm, memslots[0]);
    if (bpf_core_field_exists(slots->id_hash))
        write_hashed(context->meta->seq, slots);
    else
        write_array(context->meta->seq, (void *)slots);
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
