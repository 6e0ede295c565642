#include "src/output/exits.h"

#include "base/text.h"
#include "base/units.h"
#include "kvm/exits/exit-devices.h"
#include "kvm/exits/exit-names.h"

#define OUTSIDE_KERNEL "[outside the kernel]"
#define NOT_LISTED "[not listed]"

typedef struct {
    const char *reason; /* Or the counter's name. */
    const char *target;
    const char *device;
    const char *symbol;
    const char *module;
    const char *time;
    uint64_t offset_ns;
    uint64_t vcpu;
    uint64_t count;
    uint64_t value;
    double rate;
    double share;
    uint64_t handling_ns;
    uint64_t mean_ns;
    uint64_t p99_ns;
    uint64_t vmm_ns;
    uint64_t halted_ns;
    uint64_t waiting_ns;
} Row;

#define COLUMN(key, heading, kind, field)                                                          \
    {                                                                                              \
        key, heading, KP_COLUMN_##kind, offsetof(Row, field)                                       \
    }
#define REASON COLUMN("reason", "REASON", TEXT, reason)
#define COST                                                                                       \
    COLUMN("count", "COUNT", COUNT, count), COLUMN("per_second", "PER SEC", NUMBER, rate),         \
        COLUMN("total_s", "TIME", NS, handling_ns), COLUMN("share", "SHARE", SHARE, share),        \
        COLUMN("mean_s", "MEAN", NS, mean_ns)
#define TARGET COLUMN("target", "TARGET", TEXT, target), COLUMN("device", "DEVICE", TEXT, device)

static const KpColumn reason_columns[] = {
    REASON,
    COST,
    COLUMN("p99_s", "P99", NS, p99_ns),
    COLUMN("vmm_s", "IN VMM", NS, vmm_ns),
    COLUMN("halted_s", "HALTED", NS, halted_ns),
    COLUMN("waiting_s", NULL, NS, waiting_ns),
    COLUMN(NULL, "MOSTLY", TEXT, target),
};

static const KpColumn target_columns[] = {REASON, COST, TARGET};

static const KpColumn function_columns[] = {
    REASON,
    COST,
    COLUMN("symbol", "FUNCTION", TEXT, symbol),
    COLUMN("module", "MODULE", TEXT, module),
};

static const KpColumn counter_columns[] = {
    COLUMN("name", "COUNTER", TEXT, reason),
    COLUMN("count", "COUNT", COUNT, count),
    COLUMN("per_second", "PER SEC", NUMBER, rate),
    COLUMN("value", "NOW", COUNT, value),
};

static const KpColumn slow_columns[] = {
    COLUMN("time", "SLOW EXIT AT", TEXT, time),
    COLUMN("offset_s", NULL, NS, offset_ns),
    COLUMN("vcpu", "VCPU", COUNT, vcpu),
    REASON,
    COLUMN("total_s", "TIME", NS, handling_ns),
    COLUMN("vmm_s", "IN VMM", NS, vmm_ns),
    TARGET,
    COLUMN("symbol", "FUNCTION", TEXT, symbol),
    COLUMN("module", NULL, TEXT, module),
};

#define TABLE_NEW(key, columns) table_new(key, columns, G_N_ELEMENTS(columns))

static KpExitsTable table_new(const char *key, const KpColumn *columns, size_t n_columns)
{
    return (KpExitsTable){{columns, n_columns, .row_bytes = sizeof(Row)},
                          key,
                          g_array_new(FALSE, FALSE, sizeof(Row)),
                          g_string_chunk_new(1024)};
}

static KpExitsTable finished(KpExitsTable table)
{
    table.table.rows = table.rows->data;
    table.table.n_rows = table.rows->len;
    return table;
}

KpReasonTotal kp_exits_sum(const KpVmExitTotals *totals)
{
    KpReasonTotal sum = {.count = totals->count};
    bool timed = totals->reasons->len == 0;

    KP_EACH_POINTER (const KpReasonTotal, reason, totals->reasons) {
        if (reason->handling_ns == KP_UNKNOWN)
            continue;
        timed = true;
        sum.handling_ns += reason->handling_ns;
        sum.vmm_ns += reason->vmm_ns;
        sum.halted_ns = kp_sum(sum.halted_ns, reason->halted_ns);
        sum.waiting_ns = kp_sum(sum.waiting_ns, reason->waiting_ns);
    }
    if (!timed)
        sum.handling_ns = sum.vmm_ns = sum.halted_ns = sum.waiting_ns = KP_UNKNOWN;
    return sum;
}

double kp_exits_rate(uint64_t count, const KpVmExitTotals *totals)
{
    return kp_share(count, totals->duration_ns) * KP_NS_PER_S;
}

const char *kp_exits_main_target(const KpVmExitTotals *totals, const KpReasonTotal *reason,
                                 GStringChunk *texts)
{
    const KpExitSite *top = NULL;
    uint64_t count = 0;

    KP_EACH_POINTER (const KpExitSite, site, totals->targets) {
        if (site->reason != reason->reason)
            continue;
        top = top ? top : site;
        if (site == top || (*top->device && site->device == top->device))
            count += site->count;
    }
    if (!top || count <= reason->count / 2)
        return NULL;
    return *top->device ? top->device : kp_strings_take(texts, kp_exit_site_text(top));
}

static void add_reasons(KpExitsTable *table, const KpVmExitTotals *totals)
{
    KP_EACH_POINTER (const KpReasonTotal, reason, totals->reasons)
        KP_APPEND(table->rows, (Row){
                                   .reason = reason->reason,
                                   .target = kp_exits_main_target(totals, reason, table->texts),
                                   .count = reason->count,
                                   .handling_ns = reason->handling_ns,
                                   .mean_ns = kp_reason_mean_ns(reason),
                                   .p99_ns = kp_reason_quantile_ns(reason, 0.99),
                                   .vmm_ns = reason->vmm_ns,
                                   .halted_ns = reason->halted_ns,
                                   .waiting_ns = reason->waiting_ns,
                               });
}

static Row site_row(const KpExitSite *site)
{
    bool timed = !g_str_equal(site->reason, KP_UNTRACED_NAME);

    return (Row){.reason = site->reason,
                 .device = site->device,
                 .count = site->count,
                 .handling_ns = timed ? site->handling_ns : KP_UNKNOWN};
}

static void add_targets(KpExitsTable *table, const KpVmExitTotals *totals)
{
    for (size_t i = 0; i < totals->targets->len; i++) {
        Row row = site_row(totals->targets->pdata[i]);

        row.target = kp_strings_take(table->texts, kp_exit_site_text(totals->targets->pdata[i]));
        g_array_append_val(table->rows, row);
    }
}

static void name_caller(Row *row, KpResolver *resolver, uint32_t vm, uint32_t boot,
                        uint64_t address)
{
    KpName name = {.module = OUTSIDE_KERNEL};

    if (address)
        name = kp_resolver_lookup(resolver, (KpSpace){vm, boot, KP_MODE_GUEST_KERNEL}, address);
    row->symbol = name.symbol;
    row->module = name.module;
}

static bool share_a_kernel(const KpSiteTotal *a, const KpSiteTotal *b)
{
    return a->vm == b->vm && a->boot == b->boot;
}

/* The resolver needs to see the addresses to work out how the user's symbol file is offset. */
static void fit_to_callers(const GPtrArray *callers, KpResolver *resolver)
{
    for (size_t i = 0; i < callers->len; i++) {
        const KpSiteTotal *own = callers->pdata[i];
        KpSpace space = {own->vm, own->boot, KP_MODE_GUEST_KERNEL};
        g_autoptr(GArray) addresses = NULL;
        bool is_first = true;

        for (size_t j = i; is_first && j-- > 0;)
            is_first = !share_a_kernel(callers->pdata[j], own);
        if (!is_first || !kp_resolver_needs_samples(resolver, space))
            continue;
        addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
        for (size_t j = i; j < callers->len; j++) {
            const KpSiteTotal *caller = callers->pdata[j];

            if (share_a_kernel(caller, own) && caller->site.address)
                g_array_append_val(addresses, caller->site.address);
        }
        kp_resolver_fit_to_samples(resolver, space, (const uint64_t *)addresses->data,
                                   addresses->len);
    }
}

static int by_function(const void *a, const void *b)
{
    const Row *first = a;
    const Row *second = b;

    return g_strcmp0(first->reason, second->reason)   ?: g_strcmp0(first->symbol, second->symbol)
           ?: g_strcmp0(first->module, second->module);
}

static int by_time(const void *a, const void *b)
{
    const Row *first = a;
    const Row *second = b;

    return KP_COMPARE(second->handling_ns, first->handling_ns);
}

static void merge_equal_functions(GArray *array)
{
    Row *rows = (Row *)array->data;
    size_t n_merged = 0;

    g_array_sort(array, by_function);
    for (size_t i = 0; i < array->len; i++) {
        if (n_merged > 0 && by_function(&rows[n_merged - 1], &rows[i]) == 0) {
            rows[n_merged - 1].count += rows[i].count;
            rows[n_merged - 1].handling_ns += rows[i].handling_ns;
        } else {
            rows[n_merged++] = rows[i];
        }
    }
    g_array_set_size(array, n_merged);
}

/* Adds a row for the remaining exits, since an interval lists only its costliest addresses and
 * interrupts land on very many. */
static void add_unlisted(KpExitsTable *table, const KpReasonTotal *reason)
{
    Row rest = {.reason = reason->reason, .module = NOT_LISTED, .handling_ns = reason->handling_ns};

    /* Callers are counted when an exit ends, as the histogram is, so the totals match. */
    for (size_t i = 0; i < KP_EXIT_BUCKETS; i++)
        rest.count += reason->buckets[i];
    KP_EACH (const Row, row, table->rows) {
        if (row->reason == reason->reason) {
            rest.count -= MIN(rest.count, row->count);
            rest.handling_ns -= MIN(rest.handling_ns, row->handling_ns);
        }
    }
    if (rest.count > reason->count / 100)
        g_array_append_val(table->rows, rest);
}

static void add_functions(KpExitsTable *table, const KpVmExitTotals *totals, KpResolver *resolver)
{
    fit_to_callers(totals->callers, resolver);
    KP_EACH_POINTER (const KpSiteTotal, caller, totals->callers) {
        Row row = site_row(&caller->site);

        name_caller(&row, resolver, caller->vm, caller->boot, caller->site.address);
        g_array_append_val(table->rows, row);
    }
    merge_equal_functions(table->rows);
    for (size_t i = 0; i < totals->reasons->len; i++)
        add_unlisted(table, totals->reasons->pdata[i]);
    g_array_sort(table->rows, by_time);
}

static void add_counters(KpExitsTable *table, const KpVmExitTotals *totals)
{
    KP_EACH_POINTER (const KpKvmCounter, counter, totals->counters)
        KP_APPEND(table->rows, (Row){.reason = counter->name,
                                     .count = counter->gauge ? KP_UNKNOWN : counter->value,
                                     .value = counter->gauge ? counter->value : KP_UNKNOWN});
}

/* Shares are of the handling time, and of the count where that is unknown. */
static void derive_columns(KpExitsTable *table, KpExitsView view, const KpVmExitTotals *totals)
{
    KpReasonTotal sum = kp_exits_sum(totals);

    KP_EACH (Row, row, table->rows) {
        row->rate = kp_exits_rate(row->count, totals);
        row->share = sum.handling_ns == KP_UNKNOWN ? kp_share(row->count, sum.count)
                                                   : kp_share(row->handling_ns, sum.handling_ns);
        if (view != KP_EXITS_BY_REASON)
            row->mean_ns = row->count && row->handling_ns != KP_UNKNOWN
                               ? row->handling_ns / row->count
                               : KP_UNKNOWN;
    }
}

KpExitsTable kp_exits_table(KpExitsView view, const KpVmExitTotals *totals, KpResolver *resolver)
{
    KpExitsTable table = view == KP_EXITS_BY_REASON     ? TABLE_NEW("exits", reason_columns)
                         : view == KP_EXITS_BY_TARGET   ? TABLE_NEW("targets", target_columns)
                         : view == KP_EXITS_BY_FUNCTION ? TABLE_NEW("functions", function_columns)
                                                        : TABLE_NEW("counters", counter_columns);
    if (!totals)
        return table;

    if (view == KP_EXITS_BY_REASON)
        add_reasons(&table, totals);
    else if (view == KP_EXITS_BY_TARGET)
        add_targets(&table, totals);
    else if (view == KP_EXITS_BY_FUNCTION)
        add_functions(&table, totals, resolver);
    else
        add_counters(&table, totals);
    derive_columns(&table, view, totals);
    return finished(table);
}

static char *local_time(const KpRunRecord *run, uint64_t offset_ns)
{
    uint64_t unix_ns = (uint64_t)run->start_unix_ns + offset_ns;
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_local((gint64)(unix_ns / KP_NS_PER_S));
    g_autofree char *seconds = time ? g_date_time_format(time, "%F %T") : NULL;

    if (!seconds || !run->start_unix_ns)
        return NULL;
    return g_strdup_printf("%s.%06u", seconds, (unsigned)(unix_ns % KP_NS_PER_S / KP_NS_PER_US));
}

static int by_start(const void *a, const void *b)
{
    return KP_COMPARE(((const KpLoggedExit *)a)->exit->time_ns,
                      ((const KpLoggedExit *)b)->exit->time_ns);
}

KpExitsTable kp_slow_exits_table(GArray *log, const KpRunRecord *run, KpResolver *resolver)
{
    KpExitsTable table = TABLE_NEW("slow_exits", slow_columns);
    if (!log)
        return table;
    g_array_sort(log, by_start);
    KP_EACH (const KpLoggedExit, logged, log) {
        const KpSlowExit *exit = logged->exit;
        Row row = site_row(exit->site);

        row.offset_ns = exit->time_ns - MIN(exit->time_ns, run->start_ns);
        row.time = kp_strings_take(table.texts, local_time(run, row.offset_ns));
        row.vcpu = exit->vcpu;
        row.vmm_ns = exit->vmm_ns;
        row.target = kp_strings_take(table.texts, kp_exit_site_text(exit->site));
        name_caller(&row, resolver, logged->vm, logged->boot, exit->caller);
        g_array_append_val(table.rows, row);
    }
    return finished(table);
}

void kp_exits_table_clear(KpExitsTable *table)
{
    g_array_unref(table->rows);
    g_string_chunk_free(table->texts);
}
