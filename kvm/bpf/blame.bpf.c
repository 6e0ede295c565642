/*
 * Charges each wait of a watched thread to the tasks that held its CPU.
 *
 * Each CPU logs who it switched to. When a wait on that CPU ends, because the thread runs or moves,
 * the log is walked back over it. Both happen under the CPU's run queue lock, so nothing else is
 * locked. The kernel already stamps the start of each wait for schedstat, so wake-ups need no hook,
 * and a switch between unwatched tasks calls no helper.
 */
#include <linux/bpf.h>
#include <linux/errno.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "kvm/bpf/blame-maps.h"
#include "kvm/bpf/duty-cycle-state.h"

#define TASK_UNINTERRUPTIBLE 2
#define PF_KTHREAD 0x00200000
#define LOG_SIZE 64
/* The coarse log has whoever held the CPU at each multiple of 2^18 ns, about 0.26 ms. */
#define GRID_SHIFT 18
#define SCALE_SHIFT 10
#define ON_A_CPU (~0ULL)
/* An estimate of what a watched thread's wait costs, in reads of the clock. */
#define WAIT_COST 24

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct rq {
    __u64 clock;
    int cpu;
};
struct cfs_rq {
    struct rq *rq;
    __u64 throttled_clock_self_time; /* From 6.6. */
    __u64 throttled_clock_pelt_time; /* From 5.19. */
    __u64 throttled_clock_task_time;
};
struct sched_entity {
    struct cfs_rq *cfs_rq;
    unsigned char sched_delayed; /* From 6.12. */
};
struct sched_info {
    unsigned long long run_delay;
    unsigned long long last_arrival;
    unsigned long long last_queued;
};
struct kernfs_node {
    __u64 id;
};
struct cgroup {
    struct kernfs_node *kn;
};
struct css_set {
    struct cgroup *dfl_cgrp;
};
struct hlist_head {
    struct hlist_node *first;
};
struct task_struct {
    unsigned int __state;
    unsigned int flags;
    int pid;
    int tgid;
    char comm[16];
    struct task_struct *group_leader;
    struct css_set *cgroups;
    struct sched_entity se;
    struct sched_info sched_info;
    struct hlist_head preempt_notifiers;
};
struct task_struct___before_5_14 {
    long state;
};
#pragma clang attribute pop

/* One task's turn on a CPU, which lasts until the next stint starts. */
struct stint {
    __u64 start_ns;
    __u32 tgid;
    __u32 tid;
    __u64 comm[2];
    __u64 task; /* It may have been freed by the time that the log is read. */
};

struct log {
    __u64 n_stints;
    struct stint stints[LOG_SIZE];
};

/* The exact log soon wraps in a storm of switches. The coarse one then reaches further back. */
struct cpu_logs {
    __u32 window;   /* Of the duty cycle, when the logs were last written. */
    __u64 since_ns; /* No switch is missing from this time on. */
    struct log exact;
    struct log coarse;
};

/* The loader sizes the maps. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, struct cpu_logs);
} logs SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u32);
    __type(value, struct kp_watched);
} watched SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, struct kp_charge_key);
    __type(value, struct kp_charge);
} charges SEC(".maps");

/* Counts the watched tids by their low bits, which spares most tasks a hash lookup. */
__u8 filter[KP_BLAME_FILTER_SIZE];
struct kp_duty_state duty;
__u32 epoch;
__u64 lost_ns;
/* An insert into a full table walks every CPU's free list, so none is tried until it is emptied. */
__u32 charges_are_full;

static __always_inline struct kp_watched *find_watched(__u32 tid)
{
    __u32 key = tid;

    return filter[tid % KP_BLAME_FILTER_SIZE] ? bpf_map_lookup_elem(&watched, &key) : NULL;
}

/* Forgets what was under way when the program was last attached, since its end was missed. */
static __always_inline void catch_up(struct kp_watched *thread, __u64 delay_ns)
{
    if (thread->window == duty.window)
        return;
    thread->window = duty.window;
    thread->seen_delay_ns = delay_ns;
    thread->seen_throttle_ns = thread->wait_ns = thread->blocked_since_ns = 0;
    thread->is_preempted = thread->delay_is_false = false;
    if (thread->charged_until_ns == ON_A_CPU)
        thread->charged_until_ns = 0;
}

static __always_inline struct stint *stint_before(struct log *log, __u64 age)
{
    __u64 index = log->n_stints - 1 - age;

    barrier_var(index);
    return &log->stints[index % LOG_SIZE];
}

static __always_inline struct stint *add_stint(struct log *log, __u64 start_ns)
{
    log->n_stints++;

    struct stint *stint = stint_before(log, 0);
    stint->start_ns = start_ns;
    return stint;
}

static __always_inline void log_task(struct log *log, struct task_struct *task, __u64 start_ns)
{
    struct stint *stint = add_stint(log, start_ns);
    const __u64 *comm = (const __u64 *)task->group_leader->comm;

    stint->tgid = task->tgid;
    stint->tid = task->pid;
    stint->comm[0] = comm[0];
    stint->comm[1] = comm[1];
    stint->task = (__u64)task;
}

/* Reading the cgroup takes four cache misses, so it is done for a new charge and not a switch. */
static __always_inline void describe(struct kp_holder *holder, const struct stint *stint)
{
    struct task_struct *task = (struct task_struct *)stint->task;

    if (BPF_CORE_READ(task, pid) != stint->tid)
        return;
    holder->cgroup_id = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
    holder->is_kernel_thread = BPF_CORE_READ(task, flags) & PF_KTHREAD;
}

/* Global functions are verified once, whatever calls them, and take only numbers. */
__noinline int charge_stint(__u32 cpu, __u32 is_coarse, __u64 age, __u64 victim, __u64 ns)
{
    struct cpu_logs *both = bpf_map_lookup_elem(&logs, &cpu);
    if (!both)
        return 0;

    struct stint *stint = stint_before(is_coarse ? &both->coarse : &both->exact, age);
    struct kp_charge_key key = {(__u32)victim, stint->tgid,
                                stint->tgid == victim >> 32 ? stint->tid : 0};
    struct kp_charge *charge = bpf_map_lookup_elem(&charges, &key);

    if (charge) {
        charge->ns += ns;
        /* The latest name is kept, because a new process changes its name at exec. */
        charge->holder.comm[0] = stint->comm[0];
        charge->holder.comm[1] = stint->comm[1];
        return 0;
    }

    struct kp_charge first = {ns, {stint->tgid, stint->tid, {stint->comm[0], stint->comm[1]}}};
    describe(&first.holder, stint);
    int status =
        charges_are_full ? -E2BIG : (int)bpf_map_update_elem(&charges, &key, &first, BPF_NOEXIST);
    if (status == -E2BIG)
        charges_are_full = true;
    if (status)
        __sync_fetch_and_add(&lost_ns, ns);
    return 0;
}

/*
 * Charges what one log holds of a span of time. A function takes only five arguments, so `which` is
 * `cpu << 1 | is_coarse` and `victim` is `tgid << 32 | tid`.
 */
__noinline int charge_log(__u32 which, __u64 victim, __u64 from_ns, __u64 to_ns, __u64 scale)
{
    __u32 cpu = which >> 1;
    __u32 is_coarse = which & 1;
    struct cpu_logs *both = bpf_map_lookup_elem(&logs, &cpu);
    if (!both)
        return 0;

    struct log *log = is_coarse ? &both->coarse : &both->exact;
    for (__u64 age = 0; age < LOG_SIZE && age < log->n_stints; age++) {
        __u64 start_ns = stint_before(log, age)->start_ns;

        if (start_ns >= to_ns)
            continue;
        if (start_ns < from_ns)
            start_ns = from_ns;
        charge_stint(cpu, is_coarse, age, victim, (to_ns - start_ns) * scale >> SCALE_SHIFT);
        if (start_ns == from_ns)
            break;
        to_ns = start_ns;
    }
    return 0;
}

static __always_inline void charge(struct cpu_logs *both, __u32 cpu, struct kp_watched *thread,
                                   __u64 victim, __u64 wait_ns, __u64 now_ns)
{
    __u64 from_ns = now_ns - wait_ns;
    __u64 exact_ns = stint_before(&both->exact, LOG_SIZE - 1)->start_ns;
    __u64 coarse_ns = stint_before(&both->coarse, LOG_SIZE - 1)->start_ns;
    __u64 oldest_ns = coarse_ns < exact_ns ? coarse_ns : exact_ns;
    __u64 scale = 1 << SCALE_SHIFT;

    if (from_ns < thread->charged_until_ns)
        from_ns = thread->charged_until_ns;
    if (from_ns < both->since_ns)
        from_ns = both->since_ns;
    if (from_ns >= now_ns || both->window != duty.window)
        return;
    /* Time from before both logs is shared out like the time that they cover. */
    if (from_ns < oldest_ns && oldest_ns < now_ns)
        scale = ((now_ns - from_ns) << SCALE_SHIFT) / (now_ns - oldest_ns);
    charge_log(cpu << 1, victim, from_ns, now_ns, scale);
    if (from_ns < exact_ns)
        charge_log(cpu << 1 | 1, victim, from_ns, exact_ns, scale);
}

/* For how long quotas have stopped the task's cgroup on its CPU. */
static __always_inline __u64 throttle_clock(struct task_struct *task)
{
    struct cfs_rq *queue = task->se.cfs_rq;

    if (bpf_core_field_exists(queue->throttled_clock_self_time))
        return queue->throttled_clock_self_time;
    if (bpf_core_field_exists(queue->throttled_clock_pelt_time))
        return queue->throttled_clock_pelt_time;
    if (bpf_core_field_exists(queue->throttled_clock_task_time))
        return queue->throttled_clock_task_time;
    return 0;
}

/* Ends the task's wait on one CPU. `delay_ns` is its run_delay with that wait in it. */
static __always_inline void end_wait(struct cpu_logs *both, struct rq *queue,
                                     struct task_struct *task, struct kp_watched *thread,
                                     __u64 delay_ns)
{
    __u64 wait_ns = delay_ns > thread->seen_delay_ns ? delay_ns - thread->seen_delay_ns : 0;
    __u64 throttled_ns = 0;

    thread->seen_delay_ns = delay_ns;
    if (thread->delay_is_false) {
        thread->false_delay_ns += wait_ns;
        return;
    }
    /* A quota stops a thread first, and only then does it queue behind others. */
    if (thread->seen_throttle_ns && throttle_clock(task) >= thread->seen_throttle_ns)
        throttled_ns = throttle_clock(task) - (thread->seen_throttle_ns - 1);
    if (throttled_ns > wait_ns)
        throttled_ns = wait_ns;
    thread->throttled_ns += throttled_ns;
    thread->wait_ns += wait_ns;
    charge(both, queue->cpu, thread, (__u64)task->tgid << 32 | (__u32)task->pid,
           wait_ns - throttled_ns, queue->clock);
}

__noinline int bucket_of(__u64 wait_ns)
{
    __u64 us = wait_ns / 1000;
    int bucket = 0;

    for (int bits = 16; bits; bits /= 2)
        if (us >> bits) {
            us >>= bits;
            bucket += bits;
        }
    return bucket < KP_BLAME_BUCKETS ? bucket : KP_BLAME_BUCKETS - 1;
}

static __always_inline void count_wait(struct kp_watched *thread)
{
    __u64 bucket = (__u32)bucket_of(thread->wait_ns);

    barrier_var(bucket);
    if (bucket < KP_BLAME_BUCKETS)
        thread->waits[bucket]++;
    if (thread->epoch != epoch || thread->wait_ns > thread->worst_wait_ns)
        thread->worst_wait_ns = thread->wait_ns;
    thread->epoch = epoch;
}

static __always_inline void arrive(struct cpu_logs *both, struct rq *queue,
                                   struct task_struct *task, struct kp_watched *thread)
{
    __u64 now_ns = queue->clock;
    __u64 queued_ns = task->sched_info.last_queued;

    KP_DUTY_SPEND(duty, WAIT_COST);
    catch_up(thread, task->sched_info.run_delay);
    /* The kernel adds this wait to run_delay just after the tracepoint. */
    end_wait(both, queue, task, thread,
             task->sched_info.run_delay +
                 (queued_ns && queued_ns < now_ns ? now_ns - queued_ns : 0));
    if (!thread->delay_is_false)
        count_wait(thread);
    if (thread->blocked_since_ns && now_ns > thread->blocked_since_ns + thread->wait_ns)
        thread->blocked_ns += now_ns - thread->blocked_since_ns - thread->wait_ns;
    thread->blocked_since_ns = 0;
    thread->wait_ns = 0;
    thread->charged_until_ns = ON_A_CPU;
    thread->is_preempted = false;
    thread->delay_is_false = false;
}

static __always_inline __u32 state_of(struct task_struct *task)
{
    if (bpf_core_field_exists(task->__state))
        return task->__state;
    return ((struct task_struct___before_5_14 *)task)->state;
}

static __always_inline void depart(struct task_struct *task, struct kp_watched *thread,
                                   bool preempt, __u64 now_ns)
{
    __u32 state = state_of(task);

    catch_up(thread, 0);
    /* One more than the clock, so that 0 can mean unknown. */
    thread->seen_throttle_ns = throttle_clock(task) + 1;
    thread->seen_delay_ns = task->sched_info.run_delay;
    thread->charged_until_ns = now_ns;
    thread->is_preempted = preempt || !state;
    if (thread->is_preempted)
        return;

    thread->sleeps++;
    /* A halt sleeps inside KVM_RUN, where the vCPU has a preemption notifier. */
    if (state & TASK_UNINTERRUPTIBLE || !task->preempt_notifiers.first)
        thread->blocked_since_ns = now_ns;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, struct task_struct *prev, struct task_struct *next)
{
    struct rq *queue = prev->se.cfs_rq->rq;
    __u64 now_ns = queue->clock;
    __u32 cpu = queue->cpu;
    struct cpu_logs *both = bpf_map_lookup_elem(&logs, &cpu);
    struct kp_watched *thread;

    if (!both || !KP_DUTY_IS_ON(duty))
        return 0;
    if (both->window != duty.window) {
        both->window = duty.window;
        both->since_ns = prev->sched_info.last_arrival;
        log_task(&both->exact, prev, both->since_ns);
    }

    struct stint *ended = stint_before(&both->exact, 0);
    __u64 grid_ns = ((ended->start_ns >> GRID_SHIFT) + 1) << GRID_SHIFT;
    if (grid_ns <= now_ns) {
        struct stint *sample = add_stint(&both->coarse, grid_ns);

        *sample = *ended;
        sample->start_ns = grid_ns;
    }

    if ((thread = find_watched(prev->pid)))
        depart(prev, thread, preempt, now_ns);
    if ((thread = find_watched(next->pid)))
        arrive(both, queue, next, thread);
    log_task(&both->exact, next, now_ns);
    return 0;
}

/* A queued task has been taken off its old CPU by now, and still points to it. */
SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_migrate, struct task_struct *task, int new_cpu)
{
    struct kp_watched *thread = find_watched(task->pid);
    if (!thread || !KP_DUTY_IS_ON(duty))
        return 0;

    struct rq *queue = task->se.cfs_rq->rq;
    __u32 cpu = queue->cpu;
    struct cpu_logs *both = bpf_map_lookup_elem(&logs, &cpu);
    if (!both || cpu == new_cpu)
        return 0;

    catch_up(thread, task->sched_info.run_delay);
    end_wait(both, queue, task, thread, task->sched_info.run_delay);
    thread->seen_throttle_ns = 0;
    thread->charged_until_ns = queue->clock;
    /* A sleeper that is still queued can be moved, and the rest of its sleep counts as delay. */
    if (bpf_core_field_exists(task->se.sched_delayed) && task->se.sched_delayed)
        thread->delay_is_false = true;
    return 0;
}

/* Run by the loader on the CPU where a thread starves. Takes the victim and the time to charge. */
SEC("raw_tp")
int settle(struct bpf_raw_tracepoint_args *context)
{
    struct task_struct *current = (struct task_struct *)bpf_get_current_task();
    __u64 now_ns = BPF_CORE_READ(current, se.cfs_rq, rq, clock);
    __u64 victim = context->args[0];
    __u64 wait_ns = context->args[1];
    __u32 cpu = bpf_get_smp_processor_id();
    struct cpu_logs *both = bpf_map_lookup_elem(&logs, &cpu);
    struct kp_watched *thread = find_watched((__u32)victim);

    if (!both || !thread || (thread->window == duty.window && thread->charged_until_ns == ON_A_CPU))
        return 0;
    if (thread->charged_until_ns == ON_A_CPU)
        thread->charged_until_ns = 0;
    /* Without a log of this window, only the task that runs now is known. */
    if (both->window != duty.window || !KP_DUTY_IS_ON(duty)) {
        both->window = duty.window;
        both->since_ns = BPF_CORE_READ(current, sched_info.last_arrival);

        struct stint *stint = add_stint(&both->exact, both->since_ns);
        stint->tgid = bpf_get_current_pid_tgid() >> 32;
        stint->tid = bpf_get_current_pid_tgid();
        stint->task = (__u64)current;
        bpf_get_current_comm(stint->comm, sizeof(stint->comm));
    }
    charge(both, cpu, thread, victim, wait_ns, now_ns);
    thread->charged_until_ns = now_ns;
    return 0;
}

SEC("raw_tp/kvm_try_async_get_page")
int on_async_fault(void *context)
{
    struct kp_watched *thread = find_watched((__u32)bpf_get_current_pid_tgid());

    if (thread)
        thread->async_faults++;
    return 0;
}

/* The kernel lends its types only to programs under a licence that is compatible with its own. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
