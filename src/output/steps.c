#include "src/output/steps.h"

#include <math.h>

#include "base/hash.h"
#include "base/record-index.h"
#include "src/output/html-parts.h"

static void free_steps(void *data)
{
    KpVmSteps *steps = data;

    g_hash_table_unref(steps->series);
    g_ptr_array_unref(steps->verdicts);
    g_free(steps);
}

static void add_point(KpVmSteps *steps, size_t step, const KpFigure *figure)
{
    g_autofree char *key = kp_figure_key(figure);
    GArray *points = g_hash_table_lookup(steps->series, key);

    if (!points) {
        points = g_array_new(FALSE, FALSE, sizeof(KpPoint));
        g_hash_table_insert(steps->series, g_steal_pointer(&key), points);
    }
    KP_APPEND(points, (KpPoint){step, figure->value, figure->weight});
}

static void add_step(void *data, size_t step, KpDiagnosis *vm)
{
    KpJudged *judged = data;
    void *index = GUINT_TO_POINTER(vm->record->vm);
    KpVmSteps *steps = g_hash_table_lookup(judged->vms, index);
    g_autoptr(GArray) figures = kp_figures_new(vm);

    if (!steps) {
        steps = KP_NEW((KpVmSteps){
            g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref),
            g_ptr_array_new_with_free_func(g_free),
        });
        g_hash_table_insert(judged->vms, index, steps);
    }
    KP_EACH (const KpFigure, figure, figures)
        if (isfinite(figure->value))
            add_point(steps, step, figure);
    if (judged->with_verdicts) {
        json_object *verdict = kp_html_diagnosis(vm, true);

        g_ptr_array_set_size(steps->verdicts, (int)step);
        g_ptr_array_add(steps->verdicts, g_strdup(kp_json_string(verdict, JSON_C_TO_STRING_PLAIN)));
        json_object_put(verdict);
    }
}

static void index_diagnoses(KpJudged *judged, const KpHostDiagnosis *host)
{
    KP_EACH_POINTER (KpDiagnosis, vm, host ? host->vms : NULL) {
        GPtrArray *namesakes = g_hash_table_lookup(judged->diagnoses, kp_vm_identity(vm->record));

        if (!namesakes)
            g_hash_table_insert(judged->diagnoses, kp_vm_identity(vm->record),
                                namesakes = g_ptr_array_new());
        g_ptr_array_add(namesakes, vm);
    }
}

KpJudged *kp_judged_new(const char *path, KpReadingPlan plan, bool with_verdicts, GError **error)
{
    g_autoptr(KpJudged) judged = KP_NEW((KpJudged){
        .with_verdicts = with_verdicts,
        .vms = g_hash_table_new_full(NULL, NULL, NULL, free_steps),
        .diagnoses = g_hash_table_new_full(kp_text_hash, g_str_equal, NULL,
                                           (GDestroyNotify)g_ptr_array_unref),
    });

    plan.on_step = plan.with_diagnosis ? add_step : NULL;
    plan.step_data = judged;
    judged->reading = kp_reading_new(path, &plan, error);
    if (!judged->reading)
        return NULL;
    /* A comparison goes on to read another file, which needs the memory. */
    if (plan.with_diagnosis)
        kp_reading_drop_symbols(judged->reading);
    index_diagnoses(judged, judged->reading->diagnosis);
    return g_steal_pointer(&judged);
}

void kp_judged_free(KpJudged *judged)
{
    g_clear_pointer(&judged->reading, kp_reading_free);
    g_hash_table_unref(judged->vms);
    g_hash_table_unref(judged->diagnoses);
    g_free(judged);
}

KpDiagnosis *kp_judged_vm(const KpJudged *judged, const KpVmProfile *vm)
{
    GPtrArray *namesakes =
        vm ? g_hash_table_lookup(judged->diagnoses, kp_vm_identity(vm->record)) : NULL;
    bool joins = judged->reading->profile->filter.joins_overlaps;
    KpDiagnosis *longest = NULL;

    KP_EACH_POINTER (KpDiagnosis, other, namesakes)
        if ((other->record->vm == vm->record->vm ||
             (joins && kp_vm_is_twin(other->record, vm->record))) &&
            (!longest || other->duration_ns > longest->duration_ns))
            longest = other;
    return longest;
}

const KpVmSteps *kp_judged_steps(const KpJudged *judged, const KpDiagnosis *vm)
{
    return vm ? g_hash_table_lookup(judged->vms, GUINT_TO_POINTER(vm->record->vm)) : NULL;
}

const GArray *kp_judged_series(const KpJudged *judged, const KpDiagnosis *vm,
                               const KpFigure *figure)
{
    const KpVmSteps *steps = kp_judged_steps(judged, vm);
    g_autofree char *key = kp_figure_key(figure);

    return steps ? g_hash_table_lookup(steps->series, key) : NULL;
}
