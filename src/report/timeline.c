#include "src/report/timeline.h"

/* The steps of all VMs together, and the fewest and the most for one VM. */
#define ALL_STEPS 12000
#define MIN_STEPS 6
#define MAX_STEPS 120
G_STATIC_ASSERT(MAX_STEPS <= KP_MAX_STEPS);

typedef struct {
    KpSink sink;
    const char *time_range;
    KpTimeRange range;
    GArray *ends; /* The first interval's start, then the end of each. */
    KpTimeRange samples;
    uint32_t n_vms;
    uint32_t next_vm;
} Survey;

static void note_interval(Survey *survey, const KpInterval *interval)
{
    GArray *ends = survey->ends;

    if (interval->end_ns <= interval->start_ns ||
        !kp_time_range_holds(survey->range, interval->start_ns, interval->end_ns))
        return;
    if (!ends->len)
        g_array_append_val(ends, interval->start_ns);
    if (interval->end_ns > g_array_index(ends, uint64_t, ends->len - 1))
        g_array_append_val(ends, interval->end_ns);
}

static void survey_record(KpSink *sink, const KpRecord *record)
{
    Survey *survey = (Survey *)sink;

    /* The reading that follows reports a wrong range. */
    if (record->kind_case == KP_RECORD__KIND_RUN)
        kp_time_range_parse(survey->time_range, record->run, &survey->range, NULL);
    if (record->kind_case == KP_RECORD__KIND_INTERVAL)
        note_interval(survey, record->interval);
    /* A VM's record comes again when its state changes. */
    if (record->kind_case == KP_RECORD__KIND_VM && record->vm->vm >= survey->next_vm) {
        survey->next_vm = record->vm->vm + 1;
        survey->n_vms += record->vm->selected;
    }
}

static void survey_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    Survey *survey = (Survey *)sink;

    for (const KpSample *sample = samples; sample < samples + n_samples; sample++) {
        if (!sample->time_ns ||
            !kp_time_range_holds(survey->range, sample->time_ns, sample->time_ns))
            continue;
        survey->samples.from_ns = MIN(survey->samples.from_ns, sample->time_ns);
        survey->samples.to_ns = MAX(survey->samples.to_ns, sample->time_ns);
    }
}

/* A file without intervals, as perf's are, gets steps of equal length. */
static void cut_evenly(GArray *bounds, KpTimeRange all, size_t n_steps)
{
    uint64_t step_ns = all.from_ns < all.to_ns ? (all.to_ns - all.from_ns) / n_steps : 0;

    for (size_t i = 0; step_ns && i <= n_steps; i++)
        KP_APPEND(bounds, i < n_steps ? all.from_ns + i * step_ns : all.to_ns);
}

/*
 * All steps are drawn equally wide, so one of less than half the usual length joins its neighbour.
 * The end of a run and a capture's start leave such scraps, which are also too short to judge.
 */
static void join_intervals(GArray *bounds, const GArray *ends, size_t max_steps)
{
    const uint64_t *end_ns = (const uint64_t *)ends->data;
    size_t n_intervals = ends->len - 1;
    size_t in_step = (n_intervals + max_steps - 1) / max_steps;
    uint64_t least_ns = (end_ns[n_intervals] - end_ns[0]) / n_intervals * in_step / 2;
    size_t start = 0;

    KP_APPEND(bounds, end_ns[0]);
    for (size_t i = in_step; i < n_intervals; i += in_step) {
        if (end_ns[i] - end_ns[start] >= least_ns && end_ns[n_intervals] - end_ns[i] >= least_ns) {
            KP_APPEND(bounds, end_ns[i]);
            start = i;
        }
    }
    KP_APPEND(bounds, end_ns[n_intervals]);
}

GArray *kp_timeline_bounds(KpInput *input, const KpProfileFilter *filter, GError **error)
{
    g_autoptr(GArray) ends = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    Survey survey = {{survey_record, survey_samples},
                     filter->totals.time_range,
                     .range = {0, UINT64_MAX},
                     .ends = ends,
                     .samples = {UINT64_MAX, 0}};

    if (!kp_input_send(input, &survey.sink, error))
        return NULL;
    size_t n_vms = filter->domains ? g_strv_length(filter->domains) : survey.n_vms;
    size_t max_steps = CLAMP(ALL_STEPS / MAX(n_vms, 1), MIN_STEPS, MAX_STEPS);
    GArray *bounds = g_array_new(FALSE, FALSE, sizeof(uint64_t));

    if (ends->len)
        join_intervals(bounds, ends, max_steps);
    else
        cut_evenly(bounds, survey.samples, max_steps / 2);
    return bounds;
}

void kp_timeline_end_step(KpTimeline *timeline)
{
    if (!timeline->totals->sum.duration_ns)
        return;
    KpHostDiagnosis *host = kp_diagnose(timeline->totals, NULL);
    if (!host)
        return;
    kp_steady_verdicts_update(timeline->verdicts, host);
    KP_EACH_POINTER (KpDiagnosis, vm, host->vms)
        if (kp_profile_wants_vm(timeline->profile, vm->record))
            timeline->on_step(timeline->data, timeline->step, vm);
    kp_host_diagnosis_free(host);
    kp_totals_reset(timeline->totals);
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpTimeline *timeline = (KpTimeline *)sink;

    if (record->kind_case == KP_RECORD__KIND_INTERVAL) {
        size_t step = kp_step_at(timeline->profile->filter.step_bounds,
                                 record->interval->start_ns / 2 + record->interval->end_ns / 2);

        if (step > timeline->step) {
            kp_timeline_end_step(timeline);
            timeline->step = step;
        }
    }
    kp_sink_record(&timeline->totals->sink, record);
}

KpTimeline *kp_timeline_new(const KpProfile *profile, KpStepFunc on_step, void *data)
{
    return KP_NEW((KpTimeline){
        .sink = {take_record},
        .profile = profile,
        .totals = kp_totals_new(profile->totals->options),
        .verdicts = kp_steady_verdicts_new(),
        .on_step = on_step,
        .data = data,
    });
}

void kp_timeline_free(KpTimeline *timeline)
{
    kp_totals_free(timeline->totals);
    kp_steady_verdicts_free(timeline->verdicts);
    g_free(timeline);
}
