/* The sums of memory-totals.h. */
#include "base/text.h"
#include "src/totals/add.h"

#define MAX_CACHE_USES 4096
/* Later steps are left out. These are enough to compare two VMs. */
#define MAX_CACHE_STEPS 1024
#define MAX_GOVERNOR_BYTES 31

static uint64_t rise(uint64_t before, uint64_t now)
{
    return now != KP_UNKNOWN && now > before ? now - before : 0;
}

static void add_sizes(KpVmTotals *vm, const KpVmMemory *now)
{
    KpVmMemoryTotals *sum = &vm->sum.memory;
    const KpVmMemory *before = &vm->memory;

    /* Before the VM's first interval in the range, its sizes are only followed. */
    if (vm->sum.duration_ns) {
        sum->balloon_moved_bytes += rise(before->ballooned_bytes, now->ballooned_bytes) +
                                    rise(now->ballooned_bytes, before->ballooned_bytes);
        sum->resident_growth_bytes += rise(before->resident_bytes, now->resident_bytes);
        sum->most_merged_bytes = MAX(sum->most_merged_bytes, rise(0, before->merged_bytes));
    }
    vm->memory = *now;
    vm->memory.base = kp_unknown_memory().base;
}

static void add_cache_use(KpHostMemoryTotals *sum, const KpCacheUse *use)
{
    if (!sum->caches)
        sum->caches = g_ptr_array_new_with_free_func(kp_message_free);
    KP_EACH_POINTER (KpCacheUse, earlier, sum->caches) {
        if (earlier->cache == use->cache && g_str_equal(earlier->group, use->group)) {
            earlier->occupied_bytes = use->occupied_bytes;
            earlier->traffic_bytes += use->traffic_bytes;
            earlier->span_us += use->span_us;
            return;
        }
    }
    if (sum->caches->len < MAX_CACHE_USES)
        g_ptr_array_add(sum->caches, kp_message_copy(use));
}

void kp_totals_add_memory(KpTotals *totals, const KpMemoryRecord *record)
{
    if (record->host) {
        kp_message_free(totals->memory);
        totals->memory = kp_message_copy(record->host);
    }
    for (size_t i = 0; i < record->n_vms; i++) {
        KpVmTotals *vm = kp_totals_vm(totals, record->vms[i]->vm);

        if (vm)
            add_sizes(vm, record->vms[i]);
    }
    for (size_t i = 0; totals->sum.duration_ns && i < MIN(record->n_caches, MAX_CACHE_USES); i++)
        add_cache_use(&totals->sum.memory, record->caches[i]);
}

static void add_speed(KpSpeedTotals *sum, const KpCpuSpeed *speed)
{
    g_autofree char *governor = g_strndup(speed->governor, MAX_GOVERNOR_BYTES);

    sum->n_readings++;
    sum->khz += speed->khz;
    sum->last = *speed;
    sum->last.base = ((KpCpuSpeed)KP_CPU_SPEED__INIT).base;
    sum->last.governor = (char *)(kp_intern(governor) ?: "");
}

void kp_totals_add_host_memory(KpTotals *totals, const KpHostLoad *load)
{
    KpHostMemoryTotals *sum = &totals->sum.memory;

    sum->unshared_pages += load->unshared_pages;
    sum->compactions += load->compactions;
    sum->compaction_scans += load->compaction_scans;
    sum->reclaim_scans += load->reclaim_scans;
    for (size_t i = 0; i < load->n_speeds; i++)
        if (load->speeds[i]->cpu < totals->cpus->len)
            add_speed(&g_array_index(totals->cpus, KpCpuTotals, load->speeds[i]->cpu).speed,
                      load->speeds[i]);
}

/* NULL once the VM has all the steps that are kept. */
static KpCacheStep *step_of(KpVmTotals *vm, const KpCountsRecord *record)
{
    GArray **steps = &vm->sum.memory.cache_steps;

    if (!*steps)
        *steps = g_array_new(FALSE, FALSE, sizeof(KpCacheStep));

    KpCacheStep *last =
        (*steps)->len ? &g_array_index(*steps, KpCacheStep, (*steps)->len - 1) : NULL;
    if (last && last->end_ns == record->end_ns)
        return last;
    if ((*steps)->len >= MAX_CACHE_STEPS)
        return NULL;
    KP_APPEND(*steps, (KpCacheStep){record->end_ns, record->end_ns - record->start_ns});
    return &g_array_index(*steps, KpCacheStep, (*steps)->len - 1);
}

void kp_totals_add_cache_steps(KpTotals *totals, const KpCountsRecord *record)
{
    bool counts_misses = false;

    for (size_t i = 0; i < record->n_counters; i++)
        counts_misses |= kp_counter_is(record->counters[i], PERF_COUNT_HW_CACHE_MISSES);
    for (size_t i = 0; counts_misses && i < record->n_counts; i++) {
        const KpSideCount *count = record->counts[i];
        const KpThreadTotals *thread = kp_totals_thread(totals, count->thread);
        if (!thread || count->counter >= record->n_counters || count->side != KP_SIDE_GUEST ||
            !(count->value > 0))
            continue;

        const KpCounter *counter = record->counters[count->counter];
        KpCacheStep *step = step_of(thread->vm, record);
        if (step && kp_counter_is(counter, PERF_COUNT_HW_CPU_CYCLES))
            step->cycles += count->value;
        else if (step && kp_counter_is(counter, PERF_COUNT_HW_INSTRUCTIONS))
            step->instructions += count->value;
        else if (step && kp_counter_is(counter, PERF_COUNT_HW_CACHE_MISSES))
            step->misses += count->value;
    }
}
