#include "src/totals/exit-totals.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/units.h"
#include "kvm/exits/exit-names.h"
#include "src/totals/histogram.h"

/* For each VM. A guest chooses its addresses, and a file its names. */
#define MAX_NAMES 1024
#define MAX_SITES 65536

static const char *intern(const char *text)
{
    return kp_intern(text) ?: "";
}

static guint site_hash(const void *key)
{
    const KpExitSite *site = key;

    return kp_hash_bytes(g_direct_hash(site->reason) + site->kind, &site->address,
                         sizeof(site->address));
}

static gboolean site_equal(const void *a, const void *b)
{
    const KpSiteTotal *first = a;
    const KpSiteTotal *second = b;

    return first->site.address == second->site.address && first->site.kind == second->site.kind &&
           first->site.reason == second->site.reason && first->vm == second->vm &&
           first->boot == second->boot;
}

static void clear_logged_exit(void *logged)
{
    kp_message_free(((KpLoggedExit *)logged)->exit);
}

KpVmExitTotals *kp_exit_totals_new(void)
{
    return KP_NEW((KpVmExitTotals){
        .reasons = g_ptr_array_new_with_free_func(g_free),
        .targets = g_ptr_array_new_with_free_func(g_free),
        .callers = g_ptr_array_new_with_free_func(g_free),
        .counters = g_ptr_array_new_with_free_func(g_free),
        .slow = kp_array_new(sizeof(KpLoggedExit), clear_logged_exit),
        .reasons_by_name = g_hash_table_new(NULL, NULL),
        .counters_by_name = g_hash_table_new(NULL, NULL),
        .sites = g_hash_table_new(site_hash, site_equal),
    });
}

void kp_exit_totals_free(KpVmExitTotals *totals)
{
    g_ptr_array_unref(totals->reasons);
    g_ptr_array_unref(totals->targets);
    g_ptr_array_unref(totals->callers);
    g_ptr_array_unref(totals->counters);
    g_array_unref(totals->slow);
    g_hash_table_unref(totals->reasons_by_name);
    g_hash_table_unref(totals->counters_by_name);
    g_hash_table_unref(totals->sites);
    g_free(totals);
}

/* A zeroed one if the name is new. NULL past the limit. */
static void *row_named(GHashTable *index, GPtrArray *rows, const char *name, size_t row_bytes)
{
    void *row = g_hash_table_lookup(index, name);

    if (!row && rows->len < MAX_NAMES) {
        row = g_malloc0(row_bytes);
        g_hash_table_insert(index, (void *)name, row);
        g_ptr_array_add(rows, row);
    }
    return row;
}

static void add_reason(KpVmExitTotals *totals, const KpExitReason *reason,
                       const KpExitsRecord *record)
{
    bool timed = record->timed && !g_str_equal(reason->name, KP_UNTRACED_NAME);
    bool has_sleeps = timed && !record->estimated;
    const char *name = intern(reason->name);
    KpReasonTotal *total =
        row_named(totals->reasons_by_name, totals->reasons, name, sizeof(*total));

    if (!total)
        return;
    total->reason = name;
    total->count += reason->count;
    total->handling_ns = kp_sum(total->handling_ns, timed ? reason->handling_ns : KP_UNKNOWN);
    total->vmm_ns = kp_sum(total->vmm_ns, timed ? reason->vmm_ns : KP_UNKNOWN);
    total->halted_ns = kp_sum(total->halted_ns, has_sleeps ? reason->halted_ns : KP_UNKNOWN);
    total->waiting_ns = kp_sum(total->waiting_ns, has_sleeps ? reason->waiting_ns : KP_UNKNOWN);
    for (size_t i = 0; i < reason->n_buckets; i++)
        total->buckets[MIN(reason->first_bucket + i, KP_EXIT_BUCKETS - 1)] += reason->buckets[i];
}

static void add_site(KpVmExitTotals *totals, const KpExitSite *site, const KpVmExits *of)
{
    bool is_caller = site->kind == KP_EXIT_SITE_KIND__CALLER;
    KpSiteTotal key = {KP_EXIT_SITE__INIT, is_caller ? of->vm : 0, is_caller ? of->boot : 0};

    key.site.reason = (char *)intern(site->reason);
    key.site.kind = site->kind;
    key.site.address = site->address;
    KpSiteTotal *total = g_hash_table_lookup(totals->sites, &key);
    if (!total) {
        if (g_hash_table_size(totals->sites) >= MAX_SITES)
            return;
        total = KP_NEW(key);
        g_hash_table_add(totals->sites, total);
        g_ptr_array_add(is_caller ? totals->callers : totals->targets, total);
    }
    /* A device can get its name later than its first exits. */
    if (*site->device)
        total->site.device = (char *)intern(site->device);
    total->site.count += site->count;
    total->site.handling_ns += site->handling_ns;
}

static void add_counters(KpVmExitTotals *totals, const KpVmExits *exits)
{
    /* A gauge that is left out has fallen to 0. */
    KP_EACH_POINTER (KpKvmCounter, total, totals->counters)
        total->value *= !total->gauge;
    for (size_t i = 0; i < exits->n_counters; i++) {
        const char *name = intern(exits->counters[i]->name);
        KpKvmCounter *total =
            row_named(totals->counters_by_name, totals->counters, name, sizeof(*total));

        if (total) {
            total->name = (char *)name;
            total->gauge = exits->counters[i]->gauge;
            total->value += exits->counters[i]->value;
        }
    }
}

void kp_exit_totals_add(KpVmExitTotals *totals, const KpVmExits *exits, const KpExitsRecord *record)
{
    totals->duration_ns += record->end_ns - record->start_ns;
    totals->count += exits->count;
    for (size_t i = 0; i < exits->n_reasons; i++)
        add_reason(totals, exits->reasons[i], record);
    for (size_t i = 0; i < exits->n_sites; i++)
        add_site(totals, exits->sites[i], exits);
    add_counters(totals, exits);
}

int kp_reasons_by_cost(const void *a, const void *b)
{
    const KpReasonTotal *first = *(void *const *)a;
    const KpReasonTotal *second = *(void *const *)b;

    /* The 1 makes an unknown time the least. */
    return KP_COMPARE(second->handling_ns + 1, first->handling_ns + 1)
               ?: KP_COMPARE(second->count, first->count);
}

static int by_counter_value(const void *a, const void *b)
{
    const KpKvmCounter *first = *(void *const *)a;
    const KpKvmCounter *second = *(void *const *)b;

    return (first->gauge - second->gauge) ?: KP_COMPARE(second->value, first->value);
}

void kp_exit_totals_sort(KpVmExitTotals *totals)
{
    g_ptr_array_sort(totals->reasons, kp_reasons_by_cost);
    g_ptr_array_sort(totals->targets, kp_exit_sites_by_cost);
    g_ptr_array_sort(totals->callers, kp_exit_sites_by_cost);
    g_ptr_array_sort(totals->counters, by_counter_value);
}

const char *kp_reason_device(const KpVmExitTotals *totals, const KpReasonTotal *reason)
{
    const char *costliest = NULL;
    uint64_t count = 0;

    /* A device with several queues has a doorbell for each. */
    KP_EACH_POINTER (const KpExitSite, site, totals->targets) {
        if (site->reason != reason->reason)
            continue;
        costliest = costliest ?: site->device;
        count += site->device == costliest ? site->count : 0;
    }
    return costliest && *costliest && count > reason->count / 3 ? costliest : NULL;
}

uint64_t kp_reason_mean_ns(const KpReasonTotal *reason)
{
    uint64_t count = kp_histogram_count(reason->buckets, KP_EXIT_BUCKETS);

    return count && reason->handling_ns != KP_UNKNOWN ? reason->handling_ns / count : KP_UNKNOWN;
}

static uint64_t bucket_start_ns(size_t bucket)
{
    return kp_exit_bucket_start_ns(bucket);
}

uint64_t kp_reason_quantile_ns(const KpReasonTotal *reason, double quantile)
{
    uint64_t ns = kp_histogram_quantile_ns(reason->buckets, KP_EXIT_BUCKETS, bucket_start_ns,
                                           UINT64_MAX, quantile);

    /* No exit took longer than all of them together. */
    return ns == KP_UNKNOWN || reason->handling_ns == KP_UNKNOWN ? KP_UNKNOWN
                                                                 : MIN(ns, reason->handling_ns);
}
