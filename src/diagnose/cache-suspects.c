#include "src/diagnose/cache-suspects.h"

#include <math.h>

#include "src/diagnose/wording.h"

#define LISTED_SUSPECTS 3
/* These rates are about 3% of what one core can draw from memory. */
#define MISSES_PER_S 5e6
#define TRAFFIC_BYTES_PER_S 3e8
#define OCCUPIED_BYTES (UINT64_C(8) << 20)
/* A vCPU that ran less than this share of the time says little about where its VM runs. */
#define RUNS 0.05
/*
 * Bursts coincide with falls in IPC if the two correlate this well over this many intervals, and
 * the IPC's standard deviation is this share of its mean. Of 10 intervals that are unrelated, about
 * 3 in 1,000 correlate so.
 */
#define CORRELATION (-0.8)
#define LEAST_STEPS 8
#define IPC_SPREAD 0.05

typedef struct {
    double weight;
    const char *text;
} Suspect;

static bool runs_in_cache(const KpDiagnosis *vm, uint32_t cache)
{
    const KpHostSettings *host = vm->host->totals->settings;

    for (guint i = 0; host->n_caches == host->n_cpus && i < vm->n_vcpus; i++) {
        const KpThreadDiagnosis *vcpu = &g_array_index(vm->threads, KpThreadDiagnosis, i);

        if (kp_time_share(vm, kp_budget_run_ns(&vcpu->budget)) < RUNS)
            continue;
        for (size_t j = 0; j < host->n_cpus; j++)
            if (host->cpus[j] == vcpu->cpu && host->caches[j] == cache)
                return true;
    }
    return false;
}

/* The ids of the last-level caches in which its vCPUs were last seen to run. */
static GArray *caches_of(const KpDiagnosis *vm)
{
    const KpHostSettings *host = vm->host->totals->settings;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GArray *caches = g_array_new(FALSE, FALSE, sizeof(uint32_t));

    for (size_t i = 0; i < host->n_caches; i++)
        if (g_hash_table_add(seen, GUINT_TO_POINTER(host->caches[i])) &&
            runs_in_cache(vm, host->caches[i]))
            g_array_append_val(caches, host->caches[i]);
    return caches;
}

static bool runs_in_any(const KpDiagnosis *vm, const GArray *caches)
{
    KP_EACH (const uint32_t, cache, caches)
        if (runs_in_cache(vm, *cache))
            return true;
    return false;
}

/* An interval in which a VM has no step is one in which it did not run. */
static double miss_rate_at(const GArray *steps, guint *next, uint64_t end_ns)
{
    while (*next < steps->len && g_array_index(steps, KpCacheStep, *next).end_ns < end_ns)
        ++*next;

    const KpCacheStep *step = *next < steps->len ? &g_array_index(steps, KpCacheStep, *next) : NULL;
    return step && step->end_ns == end_ns ? step->misses / (double)MAX(step->duration_ns, 1) : 0;
}

static bool bursts_coincide(const GArray *victim, const GArray *other)
{
    double n = 0;
    double ipc = 0, ipc_squared = 0, misses = 0, misses_squared = 0, product = 0;
    guint next = 0;

    KP_EACH (const KpCacheStep, step, victim) {
        if (!(step->cycles > 0 && step->instructions > 0))
            continue;

        double x = step->instructions / step->cycles;
        double y = miss_rate_at(other, &next, step->end_ns);
        n++;
        ipc += x;
        ipc_squared += x * x;
        misses += y;
        misses_squared += y * y;
        product += x * y;
    }

    double ipc_spread = sqrt(n * ipc_squared - ipc * ipc);
    double miss_spread = sqrt(n * misses_squared - misses * misses);
    return n >= LEAST_STEPS && ipc_spread >= IPC_SPREAD * ipc &&
           miss_spread >= IPC_SPREAD * misses &&
           n * product - ipc * misses < CORRELATION * ipc_spread * miss_spread;
}

static int heaviest_first(const void *a, const void *b)
{
    return KP_COMPARE(((const Suspect *)b)->weight, ((const Suspect *)a)->weight);
}

static const char *say_suspects(const KpDiagnosis *vm, GArray *suspects)
{
    g_autoptr(GPtrArray) texts = g_ptr_array_new();

    g_array_sort(suspects, heaviest_first);
    for (guint i = 0; i < MIN(suspects->len, LISTED_SUSPECTS); i++)
        g_ptr_array_add(texts, (char *)g_array_index(suspects, Suspect, i).text);
    return kp_say_list(vm, texts);
}

static void add_misses(KpDiagnosis *vm, const GArray *caches)
{
    g_autoptr(GArray) suspects = g_array_new(FALSE, FALSE, sizeof(Suspect));
    g_autoptr(GArray) coinciding = g_array_new(FALSE, FALSE, sizeof(Suspect));

    KP_EACH_POINTER (const KpDiagnosis, other, vm->host->vms) {
        const GArray *steps = other->totals->sum.memory.cache_steps;
        if (other == vm || !steps || !runs_in_any(other, caches))
            continue;

        uint64_t misses = kp_vm_event_count(vm->host->totals, other->totals,
                                            PERF_COUNT_HW_CACHE_MISSES, KP_SIDE_GUEST);
        double rate = kp_rate(misses, other->duration_ns);
        if (misses == KP_UNKNOWN || rate < MISSES_PER_S)
            continue;
        KP_APPEND(suspects,
                  (Suspect){rate, kp_say(vm, "%s %.0f million", other->name, rate / 1e6)});
        if (bursts_coincide(vm->totals->sum.memory.cache_steps, steps))
            KP_APPEND(coinciding, (Suspect){rate, other->name});
    }
    if (suspects->len)
        kp_add_evidence(vm, "Suspects that share its last-level cache, by misses a second: %s.",
                        say_suspects(vm, suspects));
    if (coinciding->len)
        kp_add_evidence(vm, "Its instructions per cycle fell during the bursts of %s.",
                        say_suspects(vm, coinciding));
}

static const char *say_group(const KpDiagnosis *vm, const KpCacheUse *use, double bytes_per_s)
{
    const KpDiagnosis *owner = use->has_vm ? kp_host_diagnosis_find(vm->host, use->vm) : NULL;
    g_autoptr(GPtrArray) figures = g_ptr_array_new();

    if (use->span_us)
        g_ptr_array_add(figures,
                        (char *)kp_say(vm, "moves %s a second",
                                       kp_say_bytes(vm, (uint64_t)MIN(bytes_per_s, 1e18))));
    if (use->occupied_bytes != KP_UNKNOWN)
        g_ptr_array_add(figures,
                        (char *)kp_say(vm, "holds %s", kp_say_bytes(vm, use->occupied_bytes)));
    return kp_say(vm, "%s (%s)",
                  owner ? owner->name : kp_say(vm, "group %s", kp_say_name(vm, use->group)),
                  kp_say_list(vm, figures));
}

static void add_groups(KpDiagnosis *vm, const GArray *caches)
{
    g_autoptr(GArray) suspects = g_array_new(FALSE, FALSE, sizeof(Suspect));

    KP_EACH_POINTER (const KpCacheUse, use, vm->host->totals->sum.memory.caches) {
        double bytes_per_s = kp_rate(use->traffic_bytes, use->span_us * KP_NS_PER_US);
        /* An idle group can fill a cache that nobody else wants, so its traffic says more. */
        bool is_heavy = use->span_us ? bytes_per_s >= TRAFFIC_BYTES_PER_S
                                     : kp_share(use->occupied_bytes, OCCUPIED_BYTES) >= 1;
        bool is_own = use->has_vm && kp_totals_vm(vm->host->totals, use->vm) == vm->totals;

        KP_EACH (const uint32_t, cache, caches)
            if (*cache == use->cache && is_heavy && !is_own)
                KP_APPEND(suspects,
                          (Suspect){use->span_us ? bytes_per_s : (double)use->occupied_bytes,
                                    say_group(vm, use, bytes_per_s)});
    }
    if (suspects->len)
        kp_add_evidence(vm, "Suspects that share its last-level cache, by resctrl: %s.",
                        say_suspects(vm, suspects));
}

void kp_add_cache_suspects(KpDiagnosis *vm)
{
    if (vm->cause->condition == KP_IDLE)
        return;

    g_autoptr(GArray) caches = caches_of(vm);
    add_misses(vm, caches);
    add_groups(vm, caches);
}
