#include <math.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/units.h"
#include "src/diagnose/disk-users.h"
#include "src/diagnose/unchecked.h"
#include "src/output/lines.h"
#include "src/output/views.h"
#include "src/output/why.h"

#define MATRIX_HOLDERS 5
/* A VM that lost, or a holder that took, less than this share of the time is left out. */
#define LEAST_SHARE 0.01

typedef struct {
    const char *name;
    const char *verdict;
    double loss;
    const char *culprit;
    const char *cause;
    const char *side;
    uint64_t taken_ns[MATRIX_HOLDERS];
    uint64_t others_ns;
} Row;

static const KpColumn victim_columns[] = {
    {NULL, "VM", KP_COLUMN_TEXT, offsetof(Row, name)},
    {NULL, "VERDICT", KP_COLUMN_TEXT, offsetof(Row, verdict)},
    {NULL, "LOST", KP_COLUMN_SHARE, offsetof(Row, loss)},
    {NULL, "CULPRIT", KP_COLUMN_TEXT, offsetof(Row, culprit)},
    {NULL, "CAUSE", KP_COLUMN_TEXT, offsetof(Row, cause)},
    {NULL, "SIDE", KP_COLUMN_TEXT, offsetof(Row, side)},
};

typedef struct {
    const char *name;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t requests;
} DiskRow;

static const KpColumn disk_columns[] = {
    {NULL, "BY", KP_COLUMN_TEXT, offsetof(DiskRow, name)},
    {NULL, "READ", KP_COLUMN_BYTES, offsetof(DiskRow, read_bytes)},
    {NULL, "WRITTEN", KP_COLUMN_BYTES, offsetof(DiskRow, written_bytes)},
    {NULL, "REQUESTS", KP_COLUMN_COUNT, offsetof(DiskRow, requests)},
};

typedef struct {
    const char *name;
    const char *kind;
    const char *disk;
    double throttle;
} JobRow;

static const KpColumn job_columns[] = {
    {NULL, "VM", KP_COLUMN_TEXT, offsetof(JobRow, name)},
    {NULL, "JOB", KP_COLUMN_TEXT, offsetof(JobRow, kind)},
    {NULL, "DISK", KP_COLUMN_TEXT, offsetof(JobRow, disk)},
    {NULL, "THROTTLE", KP_COLUMN_SHARE, offsetof(JobRow, throttle)},
};

static bool has_verdict(const KpDiagnosis *vm, const char *verdict)
{
    return vm->loss > 0 && g_strcmp0(vm->cause->verdict, verdict) == 0;
}

static uint64_t blank_if_none(uint64_t number)
{
    return number ?: KP_UNKNOWN;
}

static Row row_of(const KpDiagnosis *vm)
{
    return (Row){vm->totals->label,
                 vm->cause->verdict,
                 vm->cause->condition == KP_UNJUDGED ? NAN : vm->loss,
                 vm->culprit ? vm->culprit->label : NULL,
                 vm->cause_name,
                 vm->side};
}

static uint64_t taken_by_others_ns(const KpDiagnosis *vm)
{
    uint64_t ns = 0;

    KP_EACH (const KpThreadDiagnosis, thread, vm->threads)
        ns += kp_held_ns(vm, thread, KP_ANYBODY & ~KP_OWN_THREADS);
    return ns;
}

static GArray *matrix_rows(const GPtrArray *vms, const GArray *holders)
{
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(Row));

    KP_EACH_POINTER (const KpDiagnosis, vm, vms) {
        Row row = row_of(vm);
        uint64_t left_ns = taken_by_others_ns(vm);
        if (kp_share(left_ns, vm->duration_ns) < LEAST_SHARE)
            continue;

        for (guint i = 0; i < holders->len; i++) {
            const KpHolder *holder = &g_array_index(holders, KpHolder, i);
            uint64_t ns = holder->vm == vm->record ? 0 : kp_taken_from(vm, holder);

            row.taken_ns[i] = blank_if_none(ns);
            left_ns -= ns;
        }
        row.others_ns = blank_if_none(left_ns);
        g_array_append_val(rows, row);
    }
    return rows;
}

static void write_matrix(const GPtrArray *vms, const KpHostDiagnosis *host, size_t limit, FILE *out)
{
    g_autoptr(GArray) holders = kp_host_holders(host);
    g_autoptr(GPtrArray) headings = g_ptr_array_new_with_free_func(g_free);
    KpColumn columns[MATRIX_HOLDERS + 2] = {
        {NULL, "FROM \\ BY", KP_COLUMN_TEXT, offsetof(Row, name)}};
    size_t n_columns = 1;

    KP_EACH (const KpHolder, holder, holders)
        if (headings->len < MATRIX_HOLDERS &&
            kp_share(holder->ns, host->duration_ns) >= LEAST_SHARE) {
            size_t offset = offsetof(Row, taken_ns) + headings->len * sizeof(uint64_t);
            char *heading = kp_printable(holder->label);

            columns[n_columns++] = (KpColumn){NULL, heading, KP_COLUMN_NS, offset};
            g_ptr_array_add(headings, heading);
        }
    columns[n_columns++] = (KpColumn){NULL, "OTHERS", KP_COLUMN_NS, offsetof(Row, others_ns)};
    g_array_set_size(holders, headings->len);

    g_autoptr(GArray) rows = matrix_rows(vms, holders);
    if (!rows->len)
        return;
    fprintf(out, "\nCPU time taken in %s:\n", kp_temporary(kp_ns_text(host->duration_ns)));
    kp_table_write_text((KpTable){columns, n_columns, rows->data, rows->len, sizeof(Row)}, limit,
                        "  ", out);
}

static void write_users(const KpHostDiagnosis *host, const char *storage, const GArray *users,
                        size_t limit, FILE *out)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(DiskRow));
    g_autofree char *name = kp_printable(storage);
    g_autofree char *duration = kp_ns_text(host->duration_ns);

    KP_EACH (const KpDiskUser, user, users) {
        DiskRow row = {user->vm ? user->vm->totals->label : user->task->comm, user->read_bytes,
                       user->written_bytes, blank_if_none(user->requests)};

        g_array_append_val(rows, row);
    }
    fprintf(out, "\nUse of the disk %s in %s:\n", name, duration);
    kp_table_write_text(KP_TABLE(disk_columns, rows), limit, "  ", out);
}

static const KpDiskTotals *busiest_disk(const KpDiagnosis *vm)
{
    const KpDiskTotals *busiest = NULL;

    KP_EACH_POINTER (const KpDiskTotals, disk, vm->totals->disks.list)
        if (*disk->settings->storage && disk->sum.busy_ns > (busiest ? busiest->sum.busy_ns : 0))
            busiest = disk;
    return busiest;
}

/* Who else uses a disk does not matter to a VM that its own limit holds. */
static void write_storages(const GPtrArray *vms, const KpHostDiagnosis *host, size_t limit,
                           FILE *out)
{
    g_autoptr(GHashTable) shown = g_hash_table_new(kp_text_hash, g_str_equal);

    KP_EACH_POINTER (const KpDiagnosis, vm, vms) {
        if (!has_verdict(vm, "io") || g_strcmp0(vm->side, "settings") == 0)
            continue;

        const KpDiskTotals *own = busiest_disk(vm);
        const KpDiskLoad *hosts = kp_disk_of(vm);
        char *storage = own ? own->settings->storage : hosts ? hosts->name : NULL;
        if (!storage || !g_hash_table_add(shown, storage))
            continue;

        g_autoptr(GArray) users = own ? kp_storage_users(host, own) : kp_disk_users(host, hosts);
        write_users(host, storage, users, limit, out);
    }
}

static void write_victims(const KpView *view, const GPtrArray *vms, size_t limit, FILE *out)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, view->row_bytes);

    KP_EACH_POINTER (const KpDiagnosis, vm, vms)
        if (view->verdict && has_verdict(vm, view->verdict))
            kp_view_add_rows(view, vm, rows);
    if (!rows->len)
        return;
    fprintf(out, "\n%s of the VMs with the verdict %s:\n", view->title, view->verdict);
    kp_view_write_figures(view, rows, limit, out);
}

static void write_jobs(const GPtrArray *vms, size_t limit, FILE *out)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(JobRow));

    KP_EACH_POINTER (const KpDiagnosis, vm, vms) {
        const KpVmJobTotals *jobs = &vm->totals->sum.jobs;

        KP_EACH (const KpJobTotals, job, jobs->list)
            KP_APPEND(rows, (JobRow){vm->totals->label, kp_job_kind_name(job->record->kind),
                                     job->record->disk,
                                     jobs->has_throttle ? jobs->throttle_percent / 100.0 : NAN});
    }
    if (!rows->len)
        return;
    fputs("\nJobs:\n", out);
    kp_table_write_text(KP_TABLE(job_columns, rows), limit, "  ", out);
}

static void write_unchecked(const GPtrArray *vms, FILE *out)
{
    g_autoptr(GHashTable) shown = g_hash_table_new(kp_text_hash, g_str_equal);

    KP_EACH_POINTER (const KpDiagnosis, vm, vms) {
        g_autoptr(GArray) rows = kp_unchecked_rows(vm);

        KP_EACH (const KpUnchecked, unchecked, rows)
            if (g_hash_table_add(shown, (char *)unchecked->resource))
                fprintf(out, "%s%s", g_hash_table_size(shown) > 1 ? ", " : "Not fully checked: ",
                        unchecked->resource);
    }
    if (g_hash_table_size(shown))
        fputs(". Name a VM for the reasons.\n", out);
}

static void write_headline(const GPtrArray *vms, const KpHostDiagnosis *host, FILE *out)
{
    g_autoptr(GArray) culprits = kp_host_culprits(host);
    g_autoptr(GHashTable) all = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) victims = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) unjudged = g_hash_table_new(NULL, NULL);
    unsigned n_vms = 0;
    unsigned n_victims = 0;
    unsigned n_unjudged = 0;

    /* Processes of one VM that ran at once have a row each, and count as one. */
    KP_EACH_POINTER (const KpDiagnosis, vm, vms) {
        void *original = GUINT_TO_POINTER(vm->totals->original);

        n_vms += g_hash_table_add(all, original);
        n_victims += vm->loss > 0 && g_hash_table_add(victims, original);
        n_unjudged += vm->cause->condition == KP_UNJUDGED && g_hash_table_add(unjudged, original);
    }
    if (n_victims)
        fprintf(out, "%u of %s %s held up.", n_victims, kp_counted(n_vms, "VM"),
                n_victims > 1 ? "are" : "is");
    else if (n_unjudged)
        fprintf(out, "%u of %s cannot be judged.", n_unjudged, kp_counted(n_vms, "VM"));
    else
        fputs("Nothing that was checked holds a VM up.", out);
    if (culprits->len)
        fprintf(out, " %s took the most.", kp_shown(g_array_index(culprits, KpHolder, 0).label));
    KP_EACH_POINTER (const KpDiagnosis, vm, vms) {
        if (has_verdict(vm, "io") && vm->culprit) {
            fprintf(out, " %s filled a shared disk.", kp_shown(vm->culprit->label));
            break;
        }
    }
    fputs("\n\n", out);
}

void kp_why_write_ranking(const GPtrArray *vms, const KpHostDiagnosis *host, size_t limit,
                          FILE *out)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(Row));
    const KpDiagnosis *worst = vms->pdata[0];

    KP_EACH_POINTER (const KpDiagnosis, vm, vms)
        KP_APPEND(rows, row_of(vm));
    write_headline(vms, host, out);
    kp_table_write_text(KP_TABLE(victim_columns, rows), limit, "  ", out);
    if (limit && rows->len > limit)
        fprintf(out, "  and %zu more\n", rows->len - limit);
    write_matrix(vms, host, limit, out);
    for (const KpView *const *view = kp_views; *view; view++)
        write_victims(*view, vms, limit, out);
    write_storages(vms, host, limit, out);
    write_jobs(vms, limit, out);
    fputc('\n', out);
    if (worst->loss > 0)
        kp_write_paragraph(worst->sentence, out);
    write_unchecked(vms, out);
    kp_why_write_no_blame(host, out);
    if (worst->loss > 0)
        kp_why_write_advice(worst, out);
}
