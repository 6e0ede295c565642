#include "src/report/reading.h"

#include <malloc.h>

#include "src/files/input.h"
#include "src/names/low-kernels.h"
#include "src/profile/spinning.h"

/* Each entry is a VM or, with `are_files`, FILE or VM=FILE. */
static char **with_aliases(KpReading *reading, KpRedactor *redactor, char **list, bool are_files)
{
    char **copy = g_strdupv(list);

    for (char **entry = copy; entry && *entry; entry++) {
        g_autofree char *real = *entry;
        const char *rest = strchrnul(real, are_files ? '=' : '\0');
        g_autofree char *word = g_strndup(real, rest - real);

        if (are_files && (!*rest || strchr(word, '/') || g_file_test(real, G_FILE_TEST_EXISTS)))
            *entry = g_strdup(real);
        else
            *entry = g_strconcat(kp_redactor_vm_word(redactor, word), rest, NULL);
    }
    g_ptr_array_add(reading->redacted_lists, copy);
    return copy;
}

static void use_aliases(KpReading *reading, KpReadingPlan *plan)
{
    KpSymbolFiles *files = &plan->symbol_files;

    plan->filter.domains = with_aliases(reading, plan->redactor, plan->filter.domains, false);
    files->kallsyms = with_aliases(reading, plan->redactor, files->kallsyms, true);
    files->modules = with_aliases(reading, plan->redactor, files->modules, true);
    files->vmlinux = with_aliases(reading, plan->redactor, files->vmlinux, true);
}

typedef struct {
    KpSink sink;
    KpReading *reading;
} Incident;

/* A capture is judged from when its trouble began, while its profile has all of it. */
static void sum_incident(KpSink *sink, const KpRecord *record)
{
    KpReading *reading = ((Incident *)sink)->reading;

    if (record->kind_case == KP_RECORD__KIND_RUN && record->run->incident_ns && !reading->judged &&
        !reading->profile->filter.totals.time_range) {
        KpTotalsOptions options = reading->profile->totals->options;

        options.from_incident = true;
        reading->judged = kp_totals_new(options);
    }
    if (reading->judged)
        kp_sink_record(&reading->judged->sink, record);
}

static bool read_into(KpReading *reading, KpInput *input, const KpReadingPlan *plan, GError **error)
{
    g_autoptr(KpTimeline) timeline =
        plan->on_step ? kp_timeline_new(reading->profile, plan->on_step, plan->step_data) : NULL;
    Incident incident = {{sum_incident}, reading};
    KpTee extras = {0};

    if (plan->with_export) {
        reading->export = kp_perf_export_new(reading->profile, &plan->filter, error);
        if (!reading->export)
            return false;
        extras = kp_tee(kp_perf_export_sink(reading->export), NULL);
    } else if (plan->with_diagnosis) {
        extras = kp_tee(timeline ? &timeline->sink : NULL, &incident.sink);
    }
    KpTee all = kp_tee(&reading->profile->sink, &extras.sink);
    g_auto(KpLowKernels) low = {0};
    KpSink *sink =
        kp_low_kernels_sink(&low, reading->resolver, reading->profile->record_index, &all.sink);

    if (!kp_input_send(input, plan->redactor ? kp_redactor_sink(plan->redactor, sink) : sink,
                       error))
        return false;
    if (timeline)
        kp_timeline_end_step(timeline);
    return true;
}

/* The next event that has samples, if the profile's own has none and was not asked for; or 0. */
static uint8_t better_event(const KpProfile *profile)
{
    if (profile->filter.event || profile->filter.default_event)
        return 0;
    for (unsigned event = profile->event; event <= UINT8_MAX; event++)
        if (profile->event_samples[event])
            return event == profile->event ? 0 : event;
    return 0;
}

KpReading *kp_reading_new(const char *path, const KpReadingPlan *given, GError **error)
{
    g_autoptr(KpReading) reading = g_new0(KpReading, 1);
    KpReadingPlan plan = *given;

    reading->redacted_lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    if (plan.redactor)
        use_aliases(reading, &plan);
    plan.symbol_files.may_download = true;
    plan.symbol_files.is_redacted = plan.redactor != NULL;
    reading->resolver = kp_resolver_new(&plan.symbol_files, error);
    if (!reading->resolver)
        return NULL;
    g_autoptr(KpInput) input = kp_input_open(path, plan.on_step != NULL, error);
    if (!input)
        return NULL;
    if (plan.filter.step_bounds)
        reading->step_bounds = g_array_copy((GArray *)plan.filter.step_bounds);
    else if (plan.on_step &&
             !(reading->step_bounds = kp_timeline_bounds(input, &plan.filter, error)))
        return NULL;
    plan.filter.step_bounds = reading->step_bounds;
    reading->profile = kp_profile_new(&plan.filter, plan.detail, reading->resolver);
    if (!read_into(reading, input, &plan, error))
        return NULL;

    /* The steps have been judged, and another event would not change their verdicts. */
    KpReadingPlan again = *given;
    again.on_step = NULL;
    again.filter.step_bounds = reading->step_bounds;
    again.filter.default_event = better_event(reading->profile);
    if (again.filter.default_event && !kp_input_is_pipe(path))
        return kp_reading_new(path, &again, error);
    reading->named = kp_profile_name_once(reading->profile, error);
    if (!reading->named)
        return NULL;
    /* The resolver's notes have not passed the redactor, and name the user's files. */
    for (guint i = 0; plan.redactor && i < reading->named->vms->len; i++)
        kp_notes_redact(g_array_index(reading->named->vms, KpVmProfile, i).notes);
    if (!plan.with_diagnosis)
        return g_steal_pointer(&reading);

    KpTotals *judged = reading->judged ?: reading->profile->totals;
    kp_note_spinning(reading->named, judged);
    if (!(reading->diagnosis = kp_diagnose(judged, error)))
        return NULL;
    return g_steal_pointer(&reading);
}

void kp_reading_drop_symbols(KpReading *reading)
{
    g_clear_pointer(&reading->resolver, kp_resolver_free);
    reading->profile->resolver = reading->named->resolver = NULL;
    malloc_trim(0);
}

void kp_reading_free(KpReading *reading)
{
    g_clear_pointer(&reading->diagnosis, kp_host_diagnosis_free);
    g_clear_pointer(&reading->judged, kp_totals_free);
    g_clear_pointer(&reading->export, kp_perf_export_free);
    g_clear_pointer(&reading->named, kp_named_profile_free);
    g_clear_pointer(&reading->profile, kp_profile_free);
    g_clear_pointer(&reading->step_bounds, g_array_unref);
    g_clear_pointer(&reading->resolver, kp_resolver_free);
    g_ptr_array_unref(reading->redacted_lists);
    g_free(reading);
}
