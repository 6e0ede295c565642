/* kvm/bpf/snapshot-vcpu.h: a vCPU's saved state, as each architecture's KVM keeps it. */
#pragma once

#include "kvm/bpf/exits-maps.h"
#include "kvm/bpf/snapshot-maps.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hlist_node {
    struct hlist_node *next;
};

struct preempt_notifier {
    struct hlist_node link;
};

struct task_struct {
    unsigned int flags;
    struct mm_struct *mm;
    struct hlist_head {
        struct hlist_node *first;
    } preempt_notifiers;
};

struct kvm {
    struct mm_struct *mm;
};

struct kvm_vcpu {
    struct kvm *kvm;
    struct preempt_notifier preempt_notifier;
    int vcpu_id;
    int mode;
    struct kvm_vcpu_arch {
#ifdef __TARGET_ARCH_x86
        unsigned long regs[1];
        unsigned long rip; /* From Linux 7.2. */
        __u32 regs_avail;
        __u32 hflags;
        __u8 handling_intr_from_guest;
#else
        struct kvm_cpu_context {
            struct user_pt_regs {
                __u64 regs[31];
                __u64 pc;
                __u64 pstate;
            } regs;
            __u64 sys_regs[1];
        } ctxt;
#endif
    } arch;
    struct kvm_vcpu_stat {
        __u64 guest_mode;
    } stat;
};

struct kvm_vcpu___bitmap {
    struct kvm_vcpu_arch___bitmap {
        unsigned long regs_avail[1];
    } arch;
};

struct vcpu_svm {
    struct vmcb *vmcb;
};

union vmx_exit_reason {
    __u32 full;
};

struct vcpu_vmx {
    union vmx_exit_reason exit_reason;
    struct vcpu_vt {
        union vmx_exit_reason exit_reason;
    } vt; /* From Linux 6.16. */
};

struct perf_sample_data {
    __u64 sample_flags;
    __u64 time;
};

struct perf_event {
    struct perf_event_attr___own {
        __u64 read_format;
    } attr;
};

struct bpf_perf_event_data_kern {
    struct perf_sample_data *data;
    struct perf_event *event;
};

#pragma clang attribute pop

#ifdef __TARGET_ARCH_x86

enum kvm_reg {
    VCPU_REGS_RIP,
    VCPU_REG_RIP,
};

#define PF_VCPU 1
#define HF_GUEST_MASK (1 << 5)
#define OUTSIDE_GUEST_MODE 0
/* The VMCB's layout is the processor's. */
#define VMCB_EXIT_CODE 0x70
#define VMCB_RIP 0x578

enum {
    AX = 0,
    DX = 2,
    SP = 4,
    BP = 5,
    DI = 7,
    R10 = 10,
    R13 = 13,
    N_GENERAL_REGISTERS = 16
};

static __always_inline bool runs_nested_guest(struct kvm_vcpu *vcpu)
{
    if (bpf_core_field_exists(vcpu->stat.guest_mode))
        return BPF_CORE_READ(vcpu, stat.guest_mode);
    return BPF_CORE_READ(vcpu, arch.hflags) & HF_GUEST_MASK;
}

/* Before Linux 5.17 this may also be true just outside the guest; the sample's own mode decides. */
static __always_inline bool interrupted_guest(struct bpf_perf_event_data_kern *context,
                                              struct task_struct *task, struct kvm_vcpu *vcpu)
{
    if (bpf_core_field_exists(vcpu->arch.handling_intr_from_guest))
        return BPF_CORE_READ(vcpu, arch.handling_intr_from_guest);
    return BPF_CORE_READ(task, flags) & PF_VCPU;
}

/* KVM copies Intel's RIP out of the VMCS only on demand. 0 if it has not since the last exit. */
static __always_inline __u64 saved_ip(struct kvm_vcpu *vcpu)
{
    __u64 available = 0;
    __u64 ip = 0;
    __u32 bit;

    if (bpf_core_enum_value_exists(enum kvm_reg, VCPU_REGS_RIP))
        bit = bpf_core_enum_value(enum kvm_reg, VCPU_REGS_RIP);
    else if (bpf_core_enum_value_exists(enum kvm_reg, VCPU_REG_RIP))
        bit = bpf_core_enum_value(enum kvm_reg, VCPU_REG_RIP);
    else
        return 0;

    struct kvm_vcpu___bitmap *newer = (void *)vcpu;
    if (bpf_core_field_exists(vcpu->arch.regs_avail))
        available = BPF_CORE_READ(vcpu, arch.regs_avail);
    else if (bpf_core_field_exists(newer->arch.regs_avail))
        bpf_core_read(&available, sizeof(available), &newer->arch.regs_avail);
    if (!(available >> bit & 1))
        return 0;

    if (bpf_core_field_exists(vcpu->arch.rip))
        return BPF_CORE_READ(vcpu, arch.rip);
    bpf_probe_read_kernel(&ip, sizeof(ip),
                          (void *)vcpu + bpf_core_field_offset(vcpu->arch.regs) + bit * sizeof(ip));
    return ip;
}

/*
 * Intel's saved RSP is never used, not even where KVM marks it as available: some kernels take the
 * NMI before they clear that mark.
 */
static __always_inline void read_registers(struct kvm_vcpu *vcpu, KpSnapshot *snapshot,
                                           bool with_sp)
{
    __u64 general[N_GENERAL_REGISTERS];

    bpf_core_read(general, sizeof(general), &vcpu->arch.regs);
    snapshot->ip = saved_ip(vcpu);
    snapshot->registers[KP_REGISTER_FP] = general[BP];
    snapshot->registers[KP_REGISTER_AX] = general[AX];
    snapshot->registers[KP_REGISTER_DX] = general[DX];
    snapshot->registers[KP_REGISTER_DI] = general[DI];
    snapshot->registers[KP_REGISTER_R10] = general[R10];
    snapshot->registers[KP_REGISTER_R13] = general[R13];
    if (with_sp) {
        snapshot->registers[KP_REGISTER_SP] = general[SP];
        snapshot->flags |= KP_SNAPSHOT_HAS_SP;
    }
}

static __always_inline __u64 per_cpu_base(struct kvm_vcpu *vcpu, const KpGuestLayout *layout)
{
    __u64 id = (__u32)BPF_CORE_READ(vcpu, vcpu_id);

    barrier_var(id);
    return id < KP_MAX_VCPU_ID ? layout->per_cpu_bases[id] : 0;
}

static __always_inline bool read_svm_exit(struct kvm_vcpu *vcpu, KpSnapshot *snapshot)
{
    struct vcpu_svm *svm = (void *)vcpu;
    __u32 reason = 0;

    if (!bpf_core_field_exists(svm->vmcb))
        return false;
    void *vmcb = BPF_CORE_READ(svm, vmcb);
    if (bpf_probe_read_kernel(&reason, sizeof(reason), vmcb + VMCB_EXIT_CODE))
        return false;
    bpf_probe_read_kernel(&snapshot->ip, sizeof(snapshot->ip), vmcb + VMCB_RIP);
    snapshot->exit_code = KP_EXIT_CODE(KP_ISA_SVM, reason);
    return true;
}

static __always_inline bool read_vmx_exit(struct kvm_vcpu *vcpu, KpSnapshot *snapshot)
{
    struct vcpu_vmx *vmx = (void *)vcpu;
    __u32 reason;

    /* Right after an exit, KVM still holds the reason of the one before. */
    if (BPF_CORE_READ(vcpu, mode) != OUTSIDE_GUEST_MODE)
        return false;
    if (bpf_core_field_exists(vmx->vt.exit_reason.full))
        reason = BPF_CORE_READ(vmx, vt.exit_reason.full);
    else if (bpf_core_field_exists(vmx->exit_reason.full))
        reason = BPF_CORE_READ(vmx, exit_reason.full);
    else
        return false;
    snapshot->exit_code = KP_EXIT_CODE(KP_ISA_VMX, reason);
    snapshot->ip = saved_ip(vcpu);
    return true;
}

static __always_inline bool read_exit(struct kvm_vcpu *vcpu, const KpSnapshotThread *thread,
                                      KpSnapshot *snapshot, bool is_svm)
{
    return is_svm ? read_svm_exit(vcpu, snapshot) : read_vmx_exit(vcpu, snapshot);
}

#else

/* The attribute's bit fields follow `read_format`. */
#define EXCLUDE_HOST (1ULL << 19)
#define PSTATE_EL2 0x8

enum vcpu_sysreg {
    TPIDR_EL1,
};

static __always_inline bool runs_nested_guest(struct kvm_vcpu *vcpu)
{
    return BPF_CORE_READ(vcpu, arch.ctxt.regs.pstate) & PSTATE_EL2;
}

/* Only the event tells the side. */
static __always_inline bool interrupted_guest(struct bpf_perf_event_data_kern *context,
                                              struct task_struct *task, struct kvm_vcpu *vcpu)
{
    struct perf_event *event = BPF_CORE_READ(context, event);
    __u64 words[2];

    bpf_core_read(words, sizeof(words), &event->attr.read_format);
    return words[1] & EXCLUDE_HOST;
}

/* With VHE, the saved SP_EL1 is stale. */
static __always_inline void read_registers(struct kvm_vcpu *vcpu, KpSnapshot *snapshot,
                                           bool with_sp)
{
    snapshot->ip = BPF_CORE_READ(vcpu, arch.ctxt.regs.pc);
    snapshot->registers[KP_REGISTER_FP] = BPF_CORE_READ(vcpu, arch.ctxt.regs.regs[29]);
    snapshot->registers[KP_REGISTER_LR] = BPF_CORE_READ(vcpu, arch.ctxt.regs.regs[30]);
}

/* The saved TPIDR_EL1 is stale too, but a guest sets it only when the CPU starts. */
static __always_inline __u64 per_cpu_base(struct kvm_vcpu *vcpu, const KpGuestLayout *layout)
{
    __u64 offset = bpf_core_field_offset(vcpu->arch.ctxt.sys_regs) +
                   bpf_core_enum_value(enum vcpu_sysreg, TPIDR_EL1) * sizeof(__u64);
    __u64 base = 0;

    bpf_probe_read_kernel(&base, sizeof(base), (void *)vcpu + offset);
    return base;
}

/* The saved syndrome is the last trap's, also after an interrupt, so a tracepoint keeps track. */
static __always_inline bool read_exit(struct kvm_vcpu *vcpu, const KpSnapshotThread *thread,
                                      KpSnapshot *snapshot, bool is_svm)
{
    snapshot->exit_code = thread->exit_code;
    snapshot->ip = thread->exit_address;
    return thread->exit_code != 0;
}

#endif
