#include "src/output/exports.h"

#include <math.h>

#include "base/error.h"
#include "src/output/comparison.h"
#include "src/output/html-parts.h"
#include "src/output/report.h"
#include "src/output/vitals.h"
#include "src/profile/complete-stacks.h"

#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"src/output/assets/" file "\"\n"            \
            ".byte 0\n.popsection");                                                               \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_start, "report.html");
EMBED(page_style, "report.css");
EMBED(elements_script, "elements.js");
EMBED(data_script, "data.js");
EMBED(address_script, "address.js");
EMBED(flame_script, "flame.js");
EMBED(timeline_script, "timeline.js");
EMBED(samples_script, "samples.js");
EMBED(vm_script, "vm-page.js");
EMBED(host_script, "host-page.js");
EMBED(page_script, "report.js");

static json_object *notes_json(const KpNotes *notes)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < notes->count; i++)
        json_object_array_add(list, kp_html_lines(notes->all[i]->text));
    return list;
}

static void put_figure(json_object *object, const KpFigure *figure)
{
    static const char *const units[] = {[KP_COLUMN_COUNT] = "count",
                                        [KP_COLUMN_NS] = "seconds",
                                        [KP_COLUMN_BYTES] = "bytes",
                                        [KP_COLUMN_SHARE] = "share"};
    g_autofree char *title = kp_figure_title(&(KpFigure){.name = figure->name});

    kp_json_put(object, "resource", kp_html_text(figure->resource));
    kp_json_put(object, "item", kp_html_text(figure->item));
    kp_json_put(object, "title", kp_html_text(title));
    kp_json_put(object, "unit",
                kp_json_text(figure->kind < G_N_ELEMENTS(units) ? units[figure->kind] : NULL));
}

/* Each line is a step and its value, then its weight unless that is the one before. */
static json_object *points_json(const GArray *points)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    char number[G_ASCII_DTOSTR_BUF_SIZE];
    double weight = NAN;

    KP_EACH (const KpPoint, point, points) {
        g_string_append_printf(lines, "%zu %s", point->step,
                               g_ascii_formatd(number, sizeof number, "%.5g", point->value));
        if (isfinite(point->weight) && !(fabs(point->weight - weight) <= weight / 1000)) {
            weight = point->weight;
            g_string_append_printf(lines, " %s",
                                   g_ascii_formatd(number, sizeof number, "%.4g", weight));
        }
        g_string_append_c(lines, ';');
    }
    return json_object_new_string_len(lines->str, (int)lines->len);
}

static json_object *figures_json(const KpJudged *input, const KpDiagnosis *vm)
{
    g_autoptr(GArray) figures = vm ? kp_figures_new(vm) : NULL;
    json_object *list = json_object_new_array();

    KP_EACH (const KpFigure, figure, figures) {
        if (g_str_equal(figure->resource, KP_BUDGET_FIGURES) || !isfinite(figure->value))
            continue;
        json_object *row = json_object_new_object();

        put_figure(row, figure);
        kp_json_put(row, "value", kp_json_number(figure->value));
        kp_json_put(row, "points", points_json(kp_judged_series(input, vm, figure)));
        json_object_array_add(list, row);
    }
    return list;
}

/* A text that is JSON already takes far less memory than its objects. It must outlive the result.
 */
static json_object *verbatim(char *json)
{
    json_object *object = json_object_new_object();

    json_object_set_serializer(object, json_object_userdata_to_json_string, json, NULL);
    return object;
}

static json_object *verdicts_json(const KpVmSteps *steps)
{
    json_object *list = json_object_new_array();

    KP_EACH_POINTER (char, verdict, steps ? steps->verdicts : NULL)
        json_object_array_add(list, verdict ? verbatim(verdict) : NULL);
    return list;
}

static void put_comparison(json_object *object, const KpHtmlReport *report, const KpVmPaths *vm)
{
    g_auto(KpComparison) comparison = kp_compare(report->baseline, report->input, vm);
    json_object *changes = kp_comparison_figures_json(&comparison);

    for (guint i = 0; i < comparison.figures->len; i++)
        put_figure(json_object_array_get_idx(changes, i),
                   &g_array_index(comparison.figures, KpFigureChange, i).figure);
    kp_json_put(object, "in_baseline", json_object_new_boolean(vm->baseline != NULL));
    kp_json_put(object, "before", kp_html_diagnosis(comparison.before, false));
    kp_json_put(object, "changes", changes);
}

static json_object *vm_json(const KpHtmlReport *report, KpHtmlLabels *labels, const KpVmPaths *vm)
{
    json_object *object = json_object_new_object();
    KpDiagnosis *diagnosis = kp_judged_vm(report->input, vm->profile);

    kp_json_put(object, "name", kp_html_text(vm->title));
    kp_json_put(object, "display_name", kp_html_text(vm->record->display_name));
    kp_json_put(object, "project", kp_html_text(vm->record->project));
    kp_json_put(object, "uuid", kp_html_text(vm->record->uuid));
    kp_json_put(object, "diagnosis", kp_html_diagnosis(diagnosis, false));
    kp_json_put(object, "steps", verdicts_json(kp_judged_steps(report->input, diagnosis)));
    kp_json_put(object, "figures", figures_json(report->input, diagnosis));
    kp_json_put(object, "vitals", diagnosis ? kp_vitals_page_json(diagnosis->totals) : NULL);
    kp_html_add_samples(labels, vm, object);
    if (report->baseline)
        put_comparison(object, report, vm);
    if (vm->profile) {
        kp_json_put(object, "vm", kp_json_count((diagnosis ? diagnosis->record : vm->record)->vm));
        kp_json_put(object, "notes", notes_json(vm->profile->notes));
        kp_json_put(object, "complete",
                    kp_json_number(kp_complete_share(report->paths->profile, vm->profile,
                                                     KP_MODE_GUEST_KERNEL)));
        kp_json_put(object, "complete_user",
                    kp_json_number(kp_complete_share(report->paths->profile, vm->profile,
                                                     KP_MODE_GUEST_USER)));
    }
    return object;
}

static json_object *offset_json(const KpRunRecord *run, const GArray *bounds, uint64_t time_ns)
{
    uint64_t start_ns = run->start_ns || !bounds->len ? run->start_ns : *(uint64_t *)bounds->data;

    return kp_json_seconds(time_ns - MIN(time_ns, start_ns));
}

static json_object *run_json(const KpReading *reading)
{
    const KpNamedProfile *named = reading->named;
    const KpRunRecord *run = named->record_index->run;
    json_object *object = json_object_new_object(), *bounds = json_object_new_array();

    KP_EACH (const uint64_t, bound_ns, reading->step_bounds)
        json_object_array_add(bounds, offset_json(run, reading->step_bounds, *bound_ns));
    kp_json_put(object, "bounds_s", bounds);
    kp_json_put(object, "host", kp_html_text(run->host_name));
    kp_json_put(object, "release", kp_html_text(run->host_release));
    kp_json_put(object, "start_unix_s", kp_json_seconds(MAX(run->start_unix_ns, 0)));
    kp_json_put(object, "duration_s", kp_json_seconds(named->duration_ns));
    kp_json_put(object, "event", kp_html_text(named->event));
    kp_json_put(object, "clock", json_object_new_boolean(kp_event_is_clock(named->event)));
    kp_json_put(object, "stacks", json_object_new_boolean(run->has_stacks));
    kp_json_put(object, "lost_samples", kp_json_count(named->lost_samples));
    kp_json_add_estimates(object, named->totals);
    return object;
}

static json_object *filters_json(const KpProfileFilter *filter)
{
    const char *const texts[] = {
        filter->domains ? "some VMs" : NULL,
        filter->totals.time_range ? "a part of the time" : NULL,
        filter->vcpus ? "the samples of some vCPUs" : NULL,
        filter->guest_only ? "the guests' samples" : NULL,
        filter->host_only ? "the host's samples" : NULL,
        filter->no_user_callers ? "kernel callers" : NULL,
        filter->no_kernel_callers ? "user callers" : NULL,
    };
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (texts[i])
            json_object_array_add(list, kp_json_text(texts[i]));
    return list;
}

static json_object *page_json(const KpHtmlReport *report, json_object *labels)
{
    const KpReading *reading = report->input->reading;
    json_object *page = run_json(reading);

    kp_json_put(page, "filters", filters_json(&reading->profile->filter));
    kp_json_put(page, "notes", notes_json(reading->named->notes));
    kp_json_put(page, "no_blame",
                reading->diagnosis->no_blame ? kp_html_lines(reading->diagnosis->no_blame) : NULL);
    kp_json_put(page, "labels", labels);
    if (report->baseline) {
        json_object *baseline = run_json(report->baseline->reading);

        kp_json_put(baseline, "file", kp_html_text(report->baseline_file));
        kp_json_put(page, "baseline", baseline);
        kp_json_put(page, "compares",
                    kp_json_text(report->paths->compares_shares ? "shares" : "rates"));
    }
    return page;
}

/* Escapes "<", which JSON has only inside strings, so that no name can end the script element. */
static void write_data(const char *class, json_object *data, FILE *out)
{
    const char *json = kp_json_string(data, JSON_C_TO_STRING_PLAIN);

    fprintf(out, "<script class=\"%s\" type=\"application/json\">", class);
    for (size_t length; length = strcspn(json, "<"), json[length]; json += length + 1) {
        fwrite(json, 1, length, out);
        fputs("\\u003c", out);
    }
    fprintf(out, "%s</script>\n", json);
    json_object_put(data);
}

void kp_html_write(const KpHtmlReport *report, FILE *out)
{
    const char *const scripts[] = {elements_script, data_script,     address_script,
                                   flame_script,    timeline_script, samples_script,
                                   vm_script,       host_script,     page_script};
    const KpPaths *paths = report->paths;
    g_autofree uint32_t *shown_indexes = g_new0(uint32_t, kp_labels_count(paths->labels) + 1);
    g_autoptr(GString) shown = g_string_new("[");
    KpHtmlLabels labels = {paths, MAX(report->input->reading->step_bounds->len, 1) - 1, shown,
                           .shown_indexes = shown_indexes};

    fprintf(out, "%s<style>\n%s</style>\n", page_start, page_style);
    /* Each VM is written by itself, so that only one is in memory. */
    KP_EACH (const KpVmPaths, vm, paths->vms)
        write_data("vm", vm_json(report, &labels, vm), out);
    write_data("run", page_json(report, verbatim(g_string_append_c(shown, ']')->str)), out);
    fputs("<body>\n<noscript>This report needs JavaScript.</noscript>\n<script>\n", out);
    for (size_t i = 0; i < G_N_ELEMENTS(scripts); i++)
        fputs(scripts[i], out);
    fputs("</script>\n", out);
}
