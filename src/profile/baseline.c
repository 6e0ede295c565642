#include "src/profile/baseline.h"

#include <math.h>

#include "base/error.h"
#include "base/units.h"
#include "src/profile/checks.h"

bool kp_vms_have_same_uuid(const KpVmRecord *a, const KpVmRecord *b)
{
    return *a->uuid && g_str_equal(a->uuid, b->uuid);
}

bool kp_vms_have_same_name(const KpVmRecord *a, const KpVmRecord *b)
{
    return g_str_equal(a->name, b->name);
}

bool kp_baseline_differs_in_tasks(const KpNamedProfile *baseline, const KpNamedProfile *named)
{
    return baseline->record_index->run->has_tasks != named->record_index->run->has_tasks;
}

bool kp_baseline_differs_in_callers(const KpNamedProfile *baseline, const KpNamedProfile *named)
{
    return baseline->record_index->run->has_stacks != named->record_index->run->has_stacks;
}

static const KpVmRecord *record_at(const KpNamedProfile *named, guint index)
{
    return g_array_index(named->vms, KpVmProfile, index).record;
}

static bool has_match(const KpNamedProfile *named, const KpVmRecord *vm)
{
    KP_EACH (const KpVmProfile, each, named->vms)
        if (kp_vms_have_same_uuid(each->record, vm) || kp_vms_have_same_name(each->record, vm))
            return true;
    return false;
}

static bool recorded_one_vm(const KpNamedProfile *named)
{
    size_t n_recorded = 0;

    KP_EACH_POINTER (const KpVmRecord, vm, named->record_index->vms)
        n_recorded += vm && vm->selected;
    return n_recorded == 1;
}

static void quote_notes(const KpNamedProfile *baseline, KpSink *sink)
{
    for (size_t i = 0; i < baseline->notes->count; i++)
        KP_NOTE(sink, KP_NO_VM, BASELINE_NOTE, baseline->notes->all[i]->text);
    KP_EACH (const KpVmProfile, vm, baseline->vms)
        for (size_t j = 0; j < vm->notes->count; j++)
            KP_NOTE(sink, KP_NO_VM, BASELINE_VM_NOTE, vm->record->name, vm->notes->all[j]->text);
}

/* Whether it was throttled, or lost more samples than chance would take from their count. */
static bool lacks_samples(const KpNamedProfile *named)
{
    double n_samples = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(named->event_samples); i++)
        n_samples += (double)named->event_samples[i];
    return named->totals->sum.throttles ||
           (double)named->totals->sum.lost_samples > sqrt(n_samples);
}

/* Why its samples give no rate, or NULL. A capture has samples for only its last part. */
static KpNoteRecord *why_no_rate(const KpNamedProfile *named, const char *which)
{
    const KpTotals *totals = named->totals;

    if (named->lost_samples == KP_UNKNOWN)
        return KP_NOTE_NEW(COMPARISON_HAS_GAP, which);
    if (lacks_samples(named))
        return KP_NOTE_NEW(COMPARISON_LACKS_SAMPLES, which, KP_DECIMAL(totals->sum.lost_samples),
                           KP_DECIMAL(totals->sum.throttles));
    if (!named->duration_ns || named->duration_ns == KP_UNKNOWN ||
        named->record_index->run->incident_ns)
        return KP_NOTE_NEW(COMPARISON_HAS_NO_RATE, which);
    return NULL;
}

bool kp_baseline_compares_shares(const KpNamedProfile *baseline, const KpNamedProfile *named)
{
    KpNoteRecord *reasons[] = {
        why_no_rate(named, "recording"),
        why_no_rate(baseline, "baseline"),
        g_strcmp0(named->event, baseline->event) ? KP_NOTE_NEW(BASELINE_OTHER_EVENT) : NULL,
    };
    bool has_reason = false;

    for (size_t i = 0; i < G_N_ELEMENTS(reasons); i++) {
        has_reason |= reasons[i] != NULL;
        kp_sink_note_take(&named->notes->sink, KP_NO_VM, reasons[i]);
    }
    return has_reason;
}

static void note_differences(const KpNamedProfile *baseline, const KpNamedProfile *named,
                             const KpProfileFilter *filter)
{
    const KpRunRecord *now = named->record_index->run, *then = baseline->record_index->run;

    if (!filter->guest_only && !filter->host_only &&
        (now->guest_only != then->guest_only || now->host_only != then->host_only))
        KP_NOTE(&named->notes->sink, KP_NO_VM, BASELINE_OTHER_SIDES);
    if (kp_baseline_differs_in_tasks(baseline, named))
        KP_NOTE(&named->notes->sink, KP_NO_VM, BASELINE_OTHER_TASKS);
    if (kp_baseline_differs_in_callers(baseline, named))
        KP_NOTE(&named->notes->sink, KP_NO_VM, BASELINE_OTHER_STACKS);
    if (named->vms->len == 1 && baseline->vms->len == 1 &&
        !has_match(named, record_at(baseline, 0)))
        KP_NOTE(&named->notes->sink, KP_NO_VM, BASELINE_OTHER_VM, record_at(baseline, 0)->name);
}

bool kp_baseline_fit(KpNamedProfile *baseline, const KpNamedProfile *named,
                     const KpProfileFilter *filter, GError **error)
{
    if (baseline->duration_ns == KP_UNKNOWN && !kp_check_samples(baseline, NULL))
        return kp_fail(error, KP_ERROR_NOT_FOUND,
                       "it has neither samples nor time to compare with\n"
                       "Check --baseline-time and the other filters.");

    bool is_narrowed = filter->domains && !(recorded_one_vm(named) && recorded_one_vm(baseline));
    for (guint i = baseline->vms->len; is_narrowed && i-- > 0;)
        if (!has_match(named, record_at(baseline, i)))
            g_array_remove_index(baseline->vms, i);

    note_differences(baseline, named, filter);
    quote_notes(baseline, &named->notes->sink);
    return true;
}
