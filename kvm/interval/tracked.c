#include "kvm/interval/tracked.h"

#include <time.h>

#include "base/units.h"
#include "base/vm-state.h"
#include "kvm/counter-growth.h"

#define TICKS_THAT_MAY_POLL 2
#define LONG_WAIT_US 20000
#define PER_MILLE 1000
#define SLEEPERS_WORTH_A_CALL 3
/* What a thread runs between its last read and its end, if it only wakes to end. */
#define ENDING_NS (500 * KP_NS_PER_US)

KpTrackedVm *kp_tracked_vm_new(const KpVm *known, GHashTable *threads_by_tid)
{
    KpTrackedVm *vm = g_new0(KpTrackedVm, 1);

    vm->index = known->record.vm;
    vm->pid = known->record.pid;
    vm->has_cpu_clock = clock_getcpuclockid(vm->pid, &vm->cpu_clock) == 0;
    vm->threads = g_ptr_array_new();
    vm->threads_by_tid = threads_by_tid;
    vm->threads_version = known->threads_version - 1;
    vm->awake = g_ptr_array_new();
    vm->polled_ns = vm->unlisted_run_ns = KP_UNKNOWN;
    vm->unpolled_ticks = TICKS_THAT_MAY_POLL;
    return vm;
}

static void ask_for_placement(KpTrackedThread *thread)
{
    if (!thread->cpus)
        thread->needs_placement = thread->vm->has_unplaced_threads = true;
}

static KpTrackedThread *thread_new(const KpThread *known, KpTrackedVm *vm)
{
    KpTrackedThread *thread = g_new0(KpTrackedThread, 1);

    thread->index = known->record.thread;
    thread->tgid = known->tgid;
    thread->tid = known->record.tid;
    thread->vm = vm;
    thread->quotas = g_ptr_array_new();
    kp_thread_times_init(&thread->clock, thread->tgid, thread->tid,
                         known->record.role == KP_ROLE__VCPU, vm->known->uses_kvm);
    g_hash_table_insert(vm->threads_by_tid, GINT_TO_POINTER(thread->tid), thread);
    if (known->record.role != KP_ROLE__EMULATOR)
        ask_for_placement(thread);
    return thread;
}

static void thread_free(KpTrackedThread *thread)
{
    void *tid = GINT_TO_POINTER(thread->tid);

    /* A newer thread may have been given the same tid. */
    if (g_hash_table_lookup(thread->vm->threads_by_tid, tid) == thread)
        g_hash_table_remove(thread->vm->threads_by_tid, tid);
    if (thread->blamer)
        kp_blamer_unwatch(thread->blamer, thread->tid);
    kp_thread_times_clear(&thread->clock);
    g_ptr_array_unref(thread->quotas);
    g_free(thread->cpus);
    g_free(thread);
}

void kp_tracked_vm_wake(KpTrackedVm *vm)
{
    g_ptr_array_set_size(vm->awake, 0);
    g_ptr_array_extend(vm->awake, vm->threads, NULL, NULL);
    vm->resting_run_ns = 0;
}

void kp_tracked_vm_follow(KpTrackedVm *vm, const KpVm *known)
{
    vm->known = known;
    if (vm->threads_version == known->threads_version)
        return;

    g_autoptr(GPtrArray) earlier = vm->threads;
    vm->threads_version = known->threads_version;
    vm->threads = g_ptr_array_sized_new(known->threads->len);
    KP_EACH_POINTER (KpTrackedThread, thread, earlier)
        thread->is_listed = false;
    KP_EACH_POINTER (const KpThread, each, known->threads) {
        KpTrackedThread *thread =
            g_hash_table_lookup(vm->threads_by_tid, GINT_TO_POINTER(each->record.tid));

        if (!thread || thread->vm != vm || thread->index != each->record.thread)
            thread = thread_new(each, vm);
        thread->is_listed = true;
        g_ptr_array_add(vm->threads, thread);
    }
    KP_EACH_POINTER (KpTrackedThread, thread, earlier) {
        if (thread->is_listed)
            continue;
        if (thread->tgid == vm->pid) {
            vm->unlisted_run_ns = kp_sum(vm->unlisted_run_ns, thread->clock.now.run_ns);
            vm->ending_ns += ENDING_NS;
        }
        thread_free(thread);
    }
    kp_tracked_vm_wake(vm);
}

void kp_tracked_vm_free(void *data)
{
    KpTrackedVm *vm = data;

    KP_EACH_POINTER (KpTrackedThread, thread, vm->threads)
        thread_free(thread);
    g_ptr_array_unref(vm->threads);
    g_ptr_array_unref(vm->awake);
    g_clear_pointer(&vm->reader, kp_vm_reader_free);
    g_clear_pointer(&vm->memory_reader, kp_vm_memory_free);
    kp_message_free(vm->hardware);
    kp_message_free(vm->settings);
    g_free(vm);
}

static uint64_t delay_ns_of(const KpTrackedThread *thread)
{
    return thread->is_timed ? kp_growth(thread->clock.before.delay_ns, thread->clock.now.delay_ns)
                            : 0;
}

static void read_thread(KpTrackedThread *thread, KpBlamer *blamer, bool some_cpu_is_full)
{
    bool is_first = !thread->clock.is_started;
    bool is_alive = kp_thread_times_read(&thread->clock, some_cpu_is_full || thread->quotas->len);

    thread->is_timed = is_alive && !is_first;
    /* A full table has room again when other threads end. */
    if (is_alive && !thread->blamer && blamer &&
        kp_blamer_watch(blamer, thread->tid, thread->clock.now.delay_ns))
        thread->blamer = blamer;
    kp_quotas_claim(thread->quotas, delay_ns_of(thread));
    kp_thread_time__init(&thread->time);
    thread->time.thread = thread->index;
    thread->facts = (KpThreadFacts){.blocked_ns = KP_UNKNOWN};
}

static bool is_sleeper(const KpTrackedThread *thread)
{
    return thread->clock.still_reads && thread->clock.now.run_ns == thread->clock.before.run_ns &&
           thread->tgid == thread->vm->pid;
}

/* A quota that no thread claims is not read, and a thread that is runnable may be starving. */
static bool may_rest(const KpTrackedThread *thread)
{
    const KpThreadTime *time = &thread->time;

    return is_sleeper(thread) && !thread->clock.is_vcpu && !thread->quotas->len &&
           thread->clock.now.state != 'R' && !time->vmm_us && !time->waiting_us;
}

static void let_sleepers_rest(KpTrackedVm *vm)
{
    guint n_awake = 0;

    KP_EACH_POINTER (KpTrackedThread, thread, vm->awake) {
        thread->clock.has_not_run = is_sleeper(thread);
        if (may_rest(thread)) {
            thread->is_timed = false;
            vm->resting_run_ns += thread->clock.now.run_ns;
        } else {
            vm->awake->pdata[n_awake++] = thread;
        }
    }
    g_ptr_array_set_size(vm->awake, (int)n_awake);
}

/* A process's CPU clock is the exact sum of its threads' run times, and takes one call to read. */
static uint64_t unlisted_run_ns(const KpTrackedVm *vm)
{
    struct timespec total;

    if (!vm->has_cpu_clock || clock_gettime(vm->cpu_clock, &total) != 0)
        return KP_UNKNOWN;

    uint64_t ns = total.tv_sec * KP_NS_PER_S + total.tv_nsec - vm->resting_run_ns;
    KP_EACH_POINTER (const KpTrackedThread, thread, vm->awake)
        ns -= thread->tgid == vm->pid ? thread->clock.now.run_ns : 0;
    return ns;
}

/* If the threads that ran last time explain all of the process's time, the rest have not run. */
void kp_tracked_vm_read_threads(KpTrackedVm *vm, KpBlamer *blamer, bool some_cpu_is_full)
{
    guint n_sleepers = vm->threads->len;

    let_sleepers_rest(vm);
    KP_EACH_POINTER (KpTrackedThread, thread, vm->awake) {
        if (thread->clock.has_not_run)
            continue;
        read_thread(thread, blamer, some_cpu_is_full);
        n_sleepers--;
    }

    uint64_t before_ns = vm->unlisted_run_ns;
    vm->unlisted_run_ns = n_sleepers >= SLEEPERS_WORTH_A_CALL ? unlisted_run_ns(vm) : KP_UNKNOWN;
    bool none_ran = vm->unlisted_run_ns != KP_UNKNOWN && before_ns != KP_UNKNOWN &&
                    vm->unlisted_run_ns - before_ns <= vm->ending_ns;
    vm->ending_ns = 0;
    if (!none_ran)
        kp_tracked_vm_wake(vm);
    KP_EACH_POINTER (KpTrackedThread, thread, vm->awake) {
        KpThreadTimes *clock = &thread->clock;
        if (!clock->has_not_run)
            continue;

        clock->has_not_run = none_ran;
        read_thread(thread, blamer, some_cpu_is_full);
        if (vm->unlisted_run_ns != KP_UNKNOWN)
            vm->unlisted_run_ns -= clock->now.run_ns - clock->before.run_ns;
    }
}

static void take_waits(KpTrackedThread *thread, const struct kp_watched *sums)
{
    KpThreadTime *time = &thread->time;

    for (uint32_t bucket = 0; bucket < KP_BLAME_BUCKETS; bucket++) {
        thread->waits[bucket] = sums->waits[bucket] - thread->sums.waits[bucket];
        if (!thread->waits[bucket])
            continue;
        if (!time->n_waits)
            time->first_wait_bucket = bucket;
        time->n_waits = bucket - time->first_wait_bucket + 1;
    }
    time->waits = &thread->waits[time->first_wait_bucket];
    time->worst_wait_us = time->n_waits ? sums->worst_wait_ns / KP_NS_PER_US : 0;
}

/* The kernel counts each time that a thread gets a CPU, and the program has seen a sample of them.
 */
static void scale_up(KpTrackedThread *thread)
{
    uint64_t n_runs = kp_growth(thread->clock.before.runs, thread->clock.now.runs);
    KpThreadFacts *facts = &thread->facts;
    uint64_t n_seen = 0;

    for (size_t i = 0; i < KP_BLAME_BUCKETS; i++)
        n_seen += thread->waits[i];

    double factor = n_seen && n_runs > n_seen ? (double)n_runs / (double)n_seen : 1;
    for (size_t i = 0; i < KP_BLAME_BUCKETS; i++)
        thread->waits[i] = (uint32_t)(thread->waits[i] * factor + 0.5);
    if (facts->blocked_ns && facts->blocked_ns != KP_UNKNOWN)
        facts->blocked_ns = (uint64_t)((double)facts->blocked_ns * factor);
    else
        facts->blocked_ns = KP_UNKNOWN;
    facts->stayed_runnable = false;
}

void kp_tracked_thread_take_sums(KpTrackedThread *thread, const struct kp_watched *sums,
                                 bool are_sampled)
{
    const struct kp_watched *before = &thread->sums;
    KpThreadFacts *facts = &thread->facts;

    facts->throttled_ns = sums->throttled_ns - before->throttled_ns;
    facts->false_delay_ns = sums->false_delay_ns - before->false_delay_ns;
    facts->stayed_runnable = sums->is_preempted && sums->sleeps == before->sleeps;
    /* An emulator's halts are sleeps outside KVM. */
    if (thread->vm->known->uses_kvm)
        facts->blocked_ns = sums->blocked_ns - before->blocked_ns;
    thread->time.async_faults = sums->async_faults - before->async_faults;
    take_waits(thread, sums);
    thread->sums = *sums;
    thread->is_sampled = are_sampled;
    if (are_sampled)
        scale_up(thread);
}

static uint64_t system_ticks_of(const KpTrackedThread *thread)
{
    const KpThreadTimes *clock = &thread->clock;

    return thread->is_timed && clock->is_vcpu
               ? kp_growth(clock->before.system_ticks, clock->now.system_ticks)
               : 0;
}

/* Polling is system time. KVM sums it over a VM's vCPUs, which share it by their system time. */
void kp_tracked_vm_read_polling(KpTrackedVm *vm, KpStatistics *statistics)
{
    static const char *const names[] = {"halt_poll_success_ns", "halt_poll_fail_ns", NULL};
    uint64_t ticks = 0;
    uint64_t polled_ns = 0;

    KP_EACH_POINTER (const KpTrackedThread, thread, vm->awake)
        ticks += system_ticks_of(thread);
    vm->unpolled_ticks += ticks;
    if (vm->unpolled_ticks < TICKS_THAT_MAY_POLL || !vm->known->uses_kvm)
        return;
    vm->unpolled_ticks = 0;

    g_autoptr(GArray) values = kp_statistics_read(statistics, vm->known, names, NULL);
    if (!values || !values->len)
        return;
    for (guint i = 0; i < values->len; i++)
        polled_ns += g_array_index(values, KpStatistic, i).value;
    polled_ns = kp_advance(&vm->polled_ns, polled_ns);
    for (guint i = 0; ticks && i < vm->awake->len; i++) {
        KpTrackedThread *thread = vm->awake->pdata[i];

        thread->facts.halt_polling_ns = polled_ns / ticks * system_ticks_of(thread);
    }
}

/*
 * A wait is charged when it ends. That is soon enough unless the thread's waits are long, or so few
 * that none ended while the program was attached. Then the wait in progress is charged now.
 */
static void settle(const KpTrackedThread *thread)
{
    const KpThreadTimes *clock = &thread->clock;
    uint64_t runs = kp_growth(clock->before.runs, clock->now.runs);
    bool waits_long = clock->is_starving && thread->time.waiting_us / (runs + 1) >= LONG_WAIT_US;
    bool was_missed = thread->is_sampled && !thread->time.n_waits && clock->now.state == 'R' &&
                      thread->time.waiting_us >= LONG_WAIT_US;

    if (thread->blamer && (waits_long || was_missed))
        kp_blamer_settle(thread->blamer, thread->tgid, thread->tid, clock->now.cpu,
                         thread->facts.wall_ns);
}

void kp_tracked_thread_split(KpTrackedThread *thread, const KpVmReading *reading)
{
    const KpQuota *quota = kp_quotas_binding(thread->quotas);
    const char *state = thread->vm->known->record.state;
    const KpHostLoad *host = reading->host;
    KpThreadFacts *facts = &thread->facts;
    uint32_t cpu = thread->clock.now.cpu;

    facts->wall_ns = reading->wall_ns;
    facts->paused = kp_vm_state_is_stopped(state);
    facts->quota_throttles = quota && quota->is_throttling;
    /*
     * Both sources miss some throttling: the cgroup's count where threads share a CPU, and the
     * scheduler program after the thread has moved.
     */
    facts->throttled_ns =
        MAX(facts->throttled_ns, kp_quotas_throttled_ns(thread->quotas, delay_ns_of(thread)));
    facts->is_tickless = kp_cpu_is_tickless(cpu);
    facts->interrupts_apart = reading->hints.interrupts_apart;
    /*
     * A kernel that times interrupts apart leaves them out of the thread's run time, so they are a
     * share of all time. Otherwise they are a share of the CPU's busy time.
     */
    if (cpu < host->n_busy && host->busy[cpu])
        facts->interrupt_share =
            kp_share(host->interrupts[cpu], facts->interrupts_apart ? PER_MILLE : host->busy[cpu]);
    kp_thread_times_split(&thread->clock, facts, &thread->time);
    thread->time.worst_wait_us =
        MAX(thread->time.worst_wait_us, thread->clock.starving_ns / KP_NS_PER_US);
    settle(thread);
    if (thread->time.vmm_us || thread->time.waiting_us || thread->time.throttled_us)
        ask_for_placement(thread);
}
