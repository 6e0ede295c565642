/* Hands each part of a record of jobs to the sums of its VM. */
#include "src/totals/add.h"

void kp_totals_add_jobs(KpTotals *totals, const KpJobsRecord *record)
{
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);

    totals->sum.has_jobs = true;
    for (size_t i = 0; i < record->n_vms; i++)
        g_hash_table_insert(listed, GUINT_TO_POINTER(record->vms[i]->vm), record->vms[i]);
    KP_EACH_POINTER (KpVmTotals, vm, totals->list)
        kp_job_totals_add(&vm->sum.jobs, g_hash_table_lookup(listed, GUINT_TO_POINTER(vm->process)),
                          record->end_ns - record->start_ns);
}
