/* Runs at each sample of a vCPU thread, and copies what names the guest's stack, task or exit. */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "kvm/bpf/snapshot-stacks.h"
#include "kvm/bpf/snapshot-user.h"
#include "kvm/bpf/snapshot-vcpu.h"

#define KEEP_SAMPLE 1

const volatile bool want_stacks;
const volatile bool want_tasks;
const volatile bool want_programs;
const volatile bool want_user_stacks;
const volatile bool want_exits;
const volatile bool is_svm;
const volatile bool reads_take_a_lock;
const volatile bool has_sp;
const volatile __u64 wakeup_bytes;

__u64 n_dropped;
__u64 n_discarded;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u32);
    __type(value, KpSnapshotThread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

/* Each CPU's event has PERF_SAMPLE_IP. Nothing reads what it gets. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, __u32);
    __type(value, __u32);
} ip_events SEC(".maps");

/*
 * Before Linux 6.3, KVM has not fetched Intel's RIP when this program runs. Any sample that needs
 * an address makes it do so. The address saves copying both stacks for a sample in user mode.
 */
static __always_inline void fetch_ip(void *context, struct kvm_vcpu *vcpu, KpSnapshot *snapshot)
{
#ifdef __TARGET_ARCH_x86
    if (snapshot->ip)
        return;
    bpf_perf_event_output(context, &ip_events, BPF_F_CURRENT_CPU, &snapshot->ip, sizeof(__u32));
    snapshot->ip = saved_ip(vcpu);
#endif
}

static __always_inline void read_process(const Cpu *cpu, KpSnapshot *snapshot)
{
    snapshot->task = READ_PER_CPU(cpu, current_task);

    __u64 leader = READ_TASK(cpu, snapshot->task, group_leader);
    __s32 pid = READ_TASK(cpu, snapshot->task, tgid);

    snapshot->mm = READ_TASK(cpu, snapshot->task, mm);
    /* A real task's group leader leads itself, which rules out a pointer to anything else. */
    if (!leader || (leader != snapshot->task && (READ_TASK(cpu, leader, group_leader) != leader ||
                                                 (__s32)READ_TASK(cpu, leader, tgid) != pid)))
        return;

    __u64 *comm = (__u64 *)snapshot->guest_comm;
    comm[0] = READ_TASK(cpu, leader, comm);
    comm[1] = READ_TASK(cpu, leader + sizeof(*comm), comm);
    snapshot->guest_pid = pid;
    if (comm[0])
        snapshot->flags |= KP_SNAPSHOT_HAS_TASK;
}

static __always_inline void read_guest(__u32 vm, struct kvm_vcpu *vcpu, Scratch *scratch)
{
    KpSnapshot *snapshot = &scratch->snapshot;
    const KpSnapshotGuest *guest = bpf_map_lookup_elem(&guests, &vm);

    if (!guest)
        return;
    Cpu cpu = {vm, &guest->layout, per_cpu_base(vcpu, &guest->layout)};

    scratch->paging = guest->layout.paging;
    if (want_tasks)
        read_process(&cpu, snapshot);
    /* Kernel addresses are negative. An address of 0 is unknown, and may be in the kernel too. */
    if (want_stacks && snapshot->flags & KP_SNAPSHOT_IN_GUEST && (__s64)snapshot->ip <= 0)
        copy_stacks(&cpu, snapshot);
    if (want_programs)
        read_user_mode(&cpu, snapshot, want_user_stacks);
}

/* Throughout KVM_RUN, the vCPU is the only thing on its thread's list of preemption notifiers. */
static __always_inline struct kvm_vcpu *loaded_vcpu(struct task_struct *task)
{
    void *link = BPF_CORE_READ(task, preempt_notifiers.first);
    struct kvm_vcpu *vcpu = link - bpf_core_field_offset(struct kvm_vcpu, preempt_notifier.link);

    return link && BPF_CORE_READ(vcpu, kvm, mm) == BPF_CORE_READ(task, mm) ? vcpu : NULL;
}

static __always_inline void output(KpSnapshot *snapshot)
{
    bool is_filling = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > wakeup_bytes;
    __u64 size_bytes = kp_snapshot_bytes(snapshot);

    barrier_var(size_bytes);
    if (size_bytes > sizeof(*snapshot) + KP_SNAPSHOT_STACK_BYTES ||
        bpf_ringbuf_output(&ring, snapshot, size_bytes,
                           is_filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
        __sync_fetch_and_add(&n_dropped, 1);
}

static __always_inline void take(struct bpf_perf_event_data_kern *context, __u32 tid,
                                 KpSnapshotThread *thread, Scratch *scratch)
{
    KpSnapshot *snapshot = &scratch->snapshot;
    struct task_struct *task = (void *)bpf_get_current_task();
    struct kvm_vcpu *loaded = loaded_vcpu(task);

    /* The vCPU is remembered for samples in the VMM, where it is not loaded. */
    if (loaded)
        thread->vcpu = (__u64)loaded;
    struct kvm_vcpu *vcpu = (void *)thread->vcpu;
    if (!vcpu || runs_nested_guest(vcpu))
        return;

    if (loaded && interrupted_guest(BPF_CORE_READ(context, event), task, vcpu)) {
        snapshot->flags = KP_SNAPSHOT_IN_GUEST;
        read_registers(vcpu, snapshot, has_sp);
        fetch_ip(context, vcpu, snapshot);
    } else if (want_exits && read_exit(vcpu, thread, snapshot, is_svm)) {
        snapshot->flags = KP_SNAPSHOT_HAS_EXIT;
    } else {
        return;
    }
    /* A host sample may have interrupted the holder of the lock that a read would take. */
    if (!reads_take_a_lock || snapshot->flags & KP_SNAPSHOT_IN_GUEST)
        read_guest(thread->vm, vcpu, scratch);
    snapshot->tid = tid;
    snapshot->time_ns = sample_time(context);
    output(snapshot);
}

SEC("perf_event")
int on_sample(struct bpf_perf_event_data_kern *context)
{
    __u32 tid = bpf_get_current_pid_tgid();
    KpSnapshotThread *thread = bpf_map_lookup_elem(&threads, &tid);
    Scratch *scratch = scratch_at(0);
    struct perf_event *event = BPF_CORE_READ(context, event);
    __u64 discarded = 0;

    /* A CPU's event samples all tasks. Its discards count if a vCPU has the next sample. */
    if (scratch && BPF_CORE_READ(event, cpu) >= 0)
        discarded = count_discarded(event, scratch->schedules);
    else if (thread)
        discarded = count_discarded(event, thread->schedules);
    if (!thread || !scratch)
        return KEEP_SAMPLE;
    if (discarded)
        __sync_fetch_and_add(&n_discarded, discarded);

    bool interrupted_tick = scratch->is_in_tick;
    scratch->is_in_tick = false;
    reset_scratch(scratch);
    take(context, tid, thread, scratch);
    scratch->is_in_tick = interrupted_tick;
    return KEEP_SAMPLE;
}

#ifdef __TARGET_ARCH_x86

#define MSR_TSC_DEADLINE 0x6e0
#define APIC_TIMER_COUNT 0x380
/* Ticks cost the guest as much as samples do, and a guest can pretend any number of them. */
#define MIN_TICK_NS 3200000

/*
 * The guest is setting its timer, which exits even with APICv. If it does so in the interrupt of a
 * scheduler tick, the registers of what that interrupted are in its memory, RSP among them. Other
 * timers are left out, since they come in step with the tasks that set them.
 */
static __always_inline void take_at_tick(Scratch *scratch)
{
    __u32 tid = bpf_get_current_pid_tgid();
    KpSnapshotThread *thread = bpf_map_lookup_elem(&threads, &tid);
    const KpSnapshotGuest *guest = thread ? bpf_map_lookup_elem(&guests, &thread->vm) : NULL;
    struct kvm_vcpu *vcpu = guest ? loaded_vcpu((void *)bpf_get_current_task()) : NULL;
    KpSnapshot *snapshot = &scratch->snapshot;

    if (!thread || !guest || !vcpu || runs_nested_guest(vcpu))
        return;
    Cpu cpu = {thread->vm, &guest->layout, per_cpu_base(vcpu, &guest->layout)};

    reset_scratch(scratch);
    scratch->paging = guest->layout.paging;
    __u64 tick = READ_PER_CPU(&cpu, tick_count);
    if (tick == thread->last_tick)
        return;
    thread->last_tick = tick;
    snapshot->time_ns = bpf_ktime_get_ns();
    if (snapshot->time_ns - thread->last_tick_ns < MIN_TICK_NS)
        return;
    thread->last_tick_ns = snapshot->time_ns;
    if (!read_saved_registers(&cpu, READ_PER_CPU(&cpu, irq_registers), &snapshot->user))
        return;

    snapshot->tid = tid;
    snapshot->flags = KP_SNAPSHOT_IN_GUEST | KP_SNAPSHOT_HAS_SP | KP_SNAPSHOT_AT_TICK;
    snapshot->ip = snapshot->user.ip;
    snapshot->registers[KP_REGISTER_SP] = snapshot->user.sp;
    snapshot->registers[KP_REGISTER_FP] = snapshot->user.fp;
    if (want_tasks)
        read_process(&cpu, snapshot);
    if (want_programs)
        read_user_mode(&cpu, snapshot, want_user_stacks);
    output(snapshot);
}

static __always_inline int on_timer_set(void)
{
    Scratch *first = scratch_at(0);
    Scratch *own = scratch_at(1);

    if (!first || !own)
        return 0;
    first->is_in_tick = true;
    take_at_tick(own);
    first->is_in_tick = false;
    return 0;
}

/* Both tracepoints start with whether it is a write, and to which register. */

SEC("raw_tp/kvm_msr")
int on_msr(struct bpf_raw_tracepoint_args *context)
{
    return (__u32)context->args[0] && (__u32)context->args[1] == MSR_TSC_DEADLINE ? on_timer_set()
                                                                                  : 0;
}

SEC("raw_tp/kvm_apic")
int on_apic(struct bpf_raw_tracepoint_args *context)
{
    return (__u32)context->args[0] && (__u32)context->args[1] == APIC_TIMER_COUNT ? on_timer_set()
                                                                                  : 0;
}

#else

SEC("raw_tp/kvm_exit")
int on_exit(struct bpf_raw_tracepoint_args *context)
{
    __u32 tid = bpf_get_current_pid_tgid();
    KpSnapshotThread *thread = bpf_map_lookup_elem(&threads, &tid);

    if (thread) {
        thread->exit_code = KP_ARM64_EXIT_CODE((int)context->args[0], context->args[1]);
        thread->exit_address = context->args[2];
    }
    return 0;
}

#endif

/* The kernel offers the helpers that read memory only to programs with such a licence. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
