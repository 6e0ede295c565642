#include "src/profile/processes.h"

#include "base/text.h"
#include "base/units.h"

/* Where damage took the record of a process's end, its successor only seems to be its twin. */
static bool overlaps_original(const KpTotals *totals, const KpVmTotals *vm)
{
    const KpVmTotals *original = kp_totals_vm(totals, vm->original);

    return !original || !original->latest || !vm->latest || original == vm ||
           vm->latest->timed.from_ns < original->latest->timed.to_ns;
}

bool kp_profile_finish(KpProfile *profile, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    if (!kp_totals_finish(profile->totals, error))
        return false;
    KP_EACH_POINTER (const KpVmTotals, vm, profile->totals->list)
        if (vm->has_namesake && vm->sum.duration_ns && !profile->filter.joins_overlaps &&
            kp_profile_wants_vm(profile, vm->record) && overlaps_original(profile->totals, vm) &&
            !g_hash_table_add(seen, GUINT_TO_POINTER(vm->original)))
            KP_NOTE(&profile->notes->sink, KP_NO_VM, PROCESSES_OVERLAP, vm->record->name);
    return true;
}

/* From each process's first sample to just after its last, by its index. */
static KpTimeRange *sampled_spans(const KpProfile *profile)
{
    KpTimeRange *spans = g_new0(KpTimeRange, profile->record_index->vms->len + 1);

    for (guint i = 0; i < profile->sampled->len; i++) {
        const KpThreadRecord *thread = kp_record_index_thread(profile->record_index, i);

        if (thread)
            kp_time_range_widen(&spans[thread->vm],
                                g_array_index(profile->sampled, KpTimeRange, i));
    }
    return spans;
}

/*
 * A process is sampled from when it is noticed until it ends, and no record has either time. Its
 * first and last samples are off by about one sample's worth of its load, however light that is.
 */
static KpTimeRange span_of(const KpTotals *totals, uint32_t index, KpTimeRange sampled)
{
    const KpVmmTotals *process = g_hash_table_lookup(totals->processes, GUINT_TO_POINTER(index));
    KpTimeRange whole = kp_totals_span(totals);
    KpTimeRange span = sampled;

    if (!totals->has_intervals || !totals->options.joins_restarts)
        return whole;
    if (!process)
        return (KpTimeRange){0};
    kp_time_range_widen(&span, process->timed);
    if (!span.to_ns)
        return span;

    /* Damage can take the record of its end. */
    bool has_ended = process->has_ended ||
                     (process->timed.to_ns &&
                      process->timed.to_ns < totals->sum.start_ns + totals->sum.duration_ns);
    return (KpTimeRange){process->predates_run ? whole.from_ns : MAX(span.from_ns, whole.from_ns),
                         has_ended ? MIN(span.to_ns, whole.to_ns) : whole.to_ns};
}

typedef struct {
    unsigned n_processes;
    uint64_t end_ns;
} Tally;

static void add_process(KpVmProfile *vm, Tally *tally, const KpVmRecord *process, KpTimeRange span)
{
    if (++tally->n_processes == 2)
        KP_NOTE(&vm->notes->sink, vm->record->vm, RESTARTS_JOINED);
    if (!g_str_equal(process->name, vm->record->name))
        KP_NOTE(&vm->notes->sink, vm->record->vm, RENAMED, process->name);
    /* Where processes overlap, that time counts once. */
    vm->sampled_ns += span.to_ns - MIN(MAX(span.from_ns, tally->end_ns), span.to_ns);
    tally->end_ns = MAX(tally->end_ns, span.to_ns);
}

static void note_unobserved(const KpNamedProfile *named, KpVmProfile *vm)
{
    /* The times of the VM that stands for lost ones are lost too. */
    const KpVmTotals *totals = !vm->record->pid && g_str_equal(vm->record->name, KP_UNKNOWN_VM_NAME)
                                   ? NULL
                                   : kp_totals_vm(named->totals, vm->record->vm);

    vm->observed_ns = totals && named->totals->has_intervals ? totals->sum.duration_ns : KP_UNKNOWN;
    if (named->duration_ns == KP_UNKNOWN)
        vm->sampled_ns = KP_UNKNOWN;
    else if (totals && vm->sampled_ns && named->totals->options.joins_restarts)
        vm->is_partial = kp_vm_was_missed(named->totals, totals);
    if (vm->is_partial)
        KP_NOTE(&vm->notes->sink, vm->record->vm, PARTLY_OBSERVED,
                kp_temporary(kp_ns_text(vm->observed_ns)), kp_temporary(kp_ns_text(vm->sampled_ns)),
                kp_temporary(kp_ns_text(named->duration_ns)));
}

void kp_sum_processes(const KpProfile *profile, KpNamedProfile *named, const uint32_t *places)
{
    g_autofree KpTimeRange *sampled = sampled_spans(profile);
    g_autofree Tally *tallies = g_new0(Tally, named->vms->len + 1);

    for (uint32_t i = 0; i < profile->record_index->vms->len; i++) {
        const KpVmRecord *process = kp_record_index_vm(profile->record_index, i);
        KpTimeRange span = span_of(profile->totals, i, sampled[i]);

        if (process && span.from_ns < span.to_ns && kp_profile_wants_vm(profile, process))
            add_process(&g_array_index(named->vms, KpVmProfile, places[i]), &tallies[places[i]],
                        process, span);
    }
    KP_EACH (KpVmProfile, vm, named->vms)
        note_unobserved(named, vm);
}
