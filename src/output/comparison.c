#include "src/output/comparison.h"

#include <math.h>

#include "base/hash.h"
#include "base/text.h"
#include "src/output/lines.h"
#include "src/output/why.h"

/* With fewer steps, their spread says too little about the noise. */
#define MIN_POINTS 3

/* The half-width of an interval that holds the true mean about 99 times in 100. */
static double margin(const GArray *points)
{
    double mean = 0;
    double squares = 0;

    if (!points || points->len < MIN_POINTS)
        return NAN;
    KP_EACH (const KpPoint, point, points)
        mean += point->value / points->len;
    KP_EACH (const KpPoint, point, points)
        squares += (point->value - mean) * (point->value - mean);

    /* This follows Student's t, which is 9.9 for three points and tends to 2.6. */
    double freedom = points->len - 1;
    double t = 2.6 + 5 / freedom + 19 / (freedom * freedom);
    bool is_level = g_array_index(points, KpPoint, 0).weight == 0;
    return t * sqrt(squares / freedom / (is_level ? 1 : points->len));
}

static GArray *figures_of(KpDiagnosis *vm)
{
    if (!vm)
        return g_array_new(FALSE, FALSE, sizeof(KpFigure));
    kp_diagnosis_explain(vm);
    return kp_figures_new(vm);
}

KpComparison kp_compare(const KpJudged *baseline, const KpJudged *input, const KpVmPaths *vm)
{
    KpComparison both = {kp_judged_vm(baseline, vm->baseline), kp_judged_vm(input, vm->profile),
                         g_array_new(FALSE, FALSE, sizeof(KpFigureChange))};
    g_autoptr(GArray) before = figures_of(both.before);
    g_autoptr(GArray) after = figures_of(both.after);
    g_autoptr(GHashTable) places = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);

    KP_EACH (const KpFigure, figure, after) {
        KP_APPEND(both.figures, (KpFigureChange){*figure, NAN, figure->value});
        g_hash_table_insert(places, kp_figure_key(figure), GUINT_TO_POINTER(both.figures->len));
    }
    KP_EACH (const KpFigure, figure, before) {
        g_autofree char *key = kp_figure_key(figure);
        guint place = GPOINTER_TO_UINT(g_hash_table_lookup(places, key));

        if (place)
            g_array_index(both.figures, KpFigureChange, place - 1).before = figure->value;
        else
            KP_APPEND(both.figures, (KpFigureChange){*figure, figure->value, NAN});
    }
    for (guint i = both.figures->len; i-- > 0;) {
        KpFigureChange *row = &g_array_index(both.figures, KpFigureChange, i);
        double margins[] = {margin(kp_judged_series(baseline, both.before, &row->figure)),
                            margin(kp_judged_series(input, both.after, &row->figure))};

        /* Trouble comes in bursts, which are no noise when the other side is free of it. */
        if (both.before && both.after &&
            kp_is_unhindered(both.before) != kp_is_unhindered(both.after))
            margins[0] = margins[1] = margins[kp_is_unhindered(both.before) ? 0 : 1];
        row->noise = hypot(margins[0], margins[1]);
        if (!(row->before > 0) && !(row->after > 0))
            g_array_remove_index(both.figures, i);
    }
    return both;
}

void kp_comparison_clear(KpComparison *comparison)
{
    g_clear_pointer(&comparison->figures, g_array_unref);
}

json_object *kp_comparison_figures_json(const KpComparison *comparison)
{
    json_object *list = json_object_new_array();

    KP_EACH (const KpFigureChange, row, comparison->figures) {
        json_object *object = json_object_new_object();

        kp_json_put(object, "resource", kp_json_text(row->figure.resource));
        kp_json_put(object, "item", kp_json_text(row->figure.item));
        kp_json_put(object, "figure", kp_json_text(row->figure.name));
        kp_json_put(object, "before", kp_json_number(row->before));
        kp_json_put(object, "after", kp_json_number(row->after));
        kp_json_put(object, "change", kp_json_number(row->after - row->before));
        kp_json_put(object, "noise", kp_json_number(row->noise));
        json_object_array_add(list, object);
    }
    return list;
}

static json_object *verdict_json(const KpDiagnosis *vm)
{
    if (!vm)
        return NULL;
    json_object *object = json_object_new_object();
    kp_json_put(object, "verdict", kp_json_text(vm->cause->verdict));
    kp_json_put(object, "cause", kp_json_text(vm->cause_name));
    kp_json_put(object, "side", kp_json_text(vm->side));
    kp_json_put(object, "culprit", kp_json_text(vm->culprit ? vm->culprit->name : NULL));
    kp_json_put(object, "sentence", kp_json_text(vm->sentence));
    kp_json_put(object, "unchecked", kp_why_unchecked_json(vm));
    return object;
}

void kp_comparison_add_json(const KpComparison *comparison, json_object *object)
{
    kp_json_put(object, "before", verdict_json(comparison->before));
    kp_json_put(object, "after", verdict_json(comparison->after));
    kp_json_put(object, "figures", kp_comparison_figures_json(comparison));
}

typedef struct {
    const char *title;
    const char *before;
    const char *after;
    const char *change;
    const char *remark;
} Line;

static const KpColumn line_columns[] = {
    {NULL, "FIGURE", KP_COLUMN_TEXT, offsetof(Line, title)},
    {NULL, "   BEFORE", KP_COLUMN_TEXT, offsetof(Line, before)},
    {NULL, "    AFTER", KP_COLUMN_TEXT, offsetof(Line, after)},
    {NULL, "    CHANGE", KP_COLUMN_TEXT, offsetof(Line, change)},
    {NULL, " ", KP_COLUMN_TEXT, offsetof(Line, remark)},
};

static const char *aligned(const KpFigure *figure, double value, const char *sign,
                           GStringChunk *strings)
{
    g_autofree char *text = kp_figure_text(figure, value);
    g_autofree char *whole = g_strconcat(sign ?: "", text, NULL);

    return kp_strings_take(strings, g_strdup_printf("%*s", sign ? 10 : 9, whole));
}

/* The budget, waits and latencies are always shown, and the rest where it changed. */
static bool is_shown(const KpFigureChange *row)
{
    return g_str_equal(row->figure.resource, KP_BUDGET_FIGURES) ||
           row->figure.kind == KP_COLUMN_NS ||
           (row->after != row->before && !(fabs(row->after - row->before) <= row->noise));
}

static void write_verdict(const char *side, const KpDiagnosis *vm, FILE *out)
{
    if (vm)
        kp_write_paragraph(
            kp_format("  %-7s [%s] %s", side, vm->cause->verdict ?: "unknown", vm->sentence), out);
}

void kp_comparison_write_text(const KpComparison *comparison, FILE *out)
{
    g_autoptr(GArray) lines = g_array_new(FALSE, FALSE, sizeof(Line));
    g_autoptr(GStringChunk) strings = g_string_chunk_new(1024);
    bool knows_noise = false;

    write_verdict("Before:", comparison->before, out);
    write_verdict("After:", comparison->after, out);
    KP_EACH (const KpFigureChange, row, comparison->figures) {
        double change = row->after - row->before;
        const char *sign = change > 0 ? "+" : change < 0 ? "-" : "";

        knows_noise |= isfinite(row->noise);
        if (is_shown(row))
            KP_APPEND(lines, (Line){kp_strings_take(strings, kp_figure_title(&row->figure)),
                                    aligned(&row->figure, row->before, NULL, strings),
                                    aligned(&row->figure, row->after, NULL, strings),
                                    aligned(&row->figure, fabs(change), sign, strings),
                                    change != 0 && fabs(change) <= row->noise ? "noise" : " "});
    }
    if (!lines->len)
        return;
    fputc('\n', out);
    kp_table_write_text(KP_TABLE(line_columns, lines), 0, "  ", out);
    if (!knows_noise && comparison->before && comparison->after)
        fprintf(out, "  Their noise is unknown: record both sides for %d intervals or more.\n",
                MIN_POINTS);
    fputc('\n', out);
}
