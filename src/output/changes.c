#include "src/output/vm-tables.h"

#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "src/output/comparison.h"

typedef struct {
    const char *symbol;
    const char *text;
    const char *module;
    const char *mode;
    double before;
    double after;
    double change;
    double noise;
    const char *remark;
    const char *before_text;
    const char *after_text;
    const char *change_text;
} Row;

static const KpColumn columns[] = {
    {NULL, " CHANGE", KP_COLUMN_TEXT, offsetof(Row, change_text)},
    {NULL, " ", KP_COLUMN_TEXT, offsetof(Row, remark)},
    {NULL, " BEFORE", KP_COLUMN_TEXT, offsetof(Row, before_text)},
    {NULL, "  AFTER", KP_COLUMN_TEXT, offsetof(Row, after_text)},
    {"symbol", NULL, KP_COLUMN_TEXT, offsetof(Row, symbol)},
    {"mode", "MODE", KP_COLUMN_TEXT, offsetof(Row, mode)},
    {"module", "MODULE", KP_COLUMN_TEXT, offsetof(Row, module)},
    {NULL, "FUNCTION", KP_COLUMN_TEXT, offsetof(Row, text)},
    {"before", NULL, KP_COLUMN_NUMBER, offsetof(Row, before)},
    {"after", NULL, KP_COLUMN_NUMBER, offsetof(Row, after)},
    {"change", NULL, KP_COLUMN_NUMBER, offsetof(Row, change)},
    {"noise", NULL, KP_COLUMN_NUMBER, offsetof(Row, noise)},
};

typedef struct {
    const char *name;
    const char *meaning;
    const char *suffix;
    double text_scale;
} Unit;

static const Unit shares = {"share", "shares of the VM", "%", 100};
static const Unit cpus = {"cpus", "100% is one CPU", "%", 100};
static const Unit rates = {"events_per_s", "millions of events a second", "M", 1e-6};

static const Unit *unit_of(const KpPaths *paths)
{
    if (paths->compares_shares)
        return &shares;
    return kp_event_is_clock(paths->profile->event) ? &cpus : &rates;
}

static double weight_of_one(const KpPaths *paths, const KpVmPaths *vm)
{
    double duration_ns = (double)kp_rate_time_ns(paths->profile, vm->profile);

    if (paths->compares_shares)
        return MAX(MAX(vm->amount.weight, vm->amount.baseline), 1);
    return unit_of(paths) == &cpus ? duration_ns : duration_ns / KP_NS_PER_S;
}

/* A side without samples has a rate of 0, but no shares. */
static double value_of(const KpPaths *paths, double weight, double whole)
{
    return paths->compares_shares && whole == 0 ? NAN : weight;
}

/* Formats the value to a fixed width, so that the figures line up. */
static const char *figure(double value, bool with_sign, const Unit *unit, GStringChunk *strings)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    double shown = round(value * unit->text_scale * 10) / 10;

    if (isnan(value))
        return "      -";
    g_snprintf(text, sizeof text, with_sign && shown != 0 ? "%+6.1f%s" : "%6.1f%s",
               shown == 0 ? 0 : shown, unit->suffix);
    return g_string_chunk_insert(strings, text);
}

static char *caption(const KpPaths *paths, const KpVmPaths *vm)
{
    const Unit *unit = unit_of(paths);
    double scale = unit->text_scale / weight_of_one(paths, vm);
    GString *text = g_string_new(NULL);

    if (!vm->profile || !vm->baseline)
        g_string_append(text, vm->profile ? "not in the baseline; " : "only in the baseline; ");
    else if (!g_str_equal(vm->baseline->record->name, vm->record->name))
        g_string_append_printf(text, "against %s; ", kp_shown(vm->baseline->record->name));
    if (unit != &shares)
        g_string_append_printf(text, "%.1f%s before, %.1f%s after; ", vm->amount.baseline * scale,
                               unit->suffix, vm->amount.weight * scale, unit->suffix);
    return g_string_free(g_string_append(text, unit->meaning), FALSE);
}

static char *fill(const KpPaths *paths, const KpVmPaths *vm, G_GNUC_UNUSED const void *data,
                  GArray *rows, GStringChunk *strings)
{
    g_autoptr(GArray) functions = kp_functions_new(paths, vm);
    double one = weight_of_one(paths, vm);

    KP_EACH (const KpCallNode, function, functions) {
        const KpLabel *label = kp_labels_get(paths->labels, function->label);
        Row row = {label->symbol, label->text, label->module, kp_label_category(label)};

        row.before = value_of(paths, function->self.baseline, vm->amount.baseline) / one;
        row.after = value_of(paths, function->self.weight, vm->amount.weight) / one;
        row.change = row.after - row.before;
        row.noise = kp_amount_noise(vm, function->self) / one;
        row.remark = row.change != 0 && fabs(row.change) <= row.noise ? "noise" : " ";
        row.before_text = figure(row.before, false, unit_of(paths), strings);
        row.after_text = figure(row.after, false, unit_of(paths), strings);
        row.change_text = figure(row.change, true, unit_of(paths), strings);
        g_array_append_val(rows, row);
    }
    return caption(paths, vm);
}

static void lead(const KpVmPaths *vm, const void *data, json_object *object, FILE *out)
{
    const KpJudged *const *sides = data;
    g_auto(KpComparison) comparison = kp_compare(sides[0], sides[1], vm);

    if (object) {
        kp_comparison_add_json(&comparison, object);
        return;
    }
    fputc('\n', out);
    kp_comparison_write_text(&comparison, out);
    fputs("  Functions", out);
}

void kp_changes_write(const KpPaths *paths, const KpJudged *baseline, const KpJudged *input,
                      size_t limit, KpFormat format, FILE *out)
{
    json_object *document = kp_json_document();
    KpVmTables tables = {
        .layout = {columns, G_N_ELEMENTS(columns), .row_bytes = sizeof(Row)},
        .key = "changes",
        .limit = limit,
        .fill = fill,
        .lead = lead,
        .data = (const KpJudged *[]){baseline, input},
    };

    kp_json_put(document, "unit", kp_json_text(unit_of(paths)->name));
    kp_json_put(document, "baseline_duration_s", kp_json_seconds(paths->baseline->duration_ns));
    kp_json_put(document, "baseline_lost_samples", kp_json_count(paths->baseline->lost_samples));
    kp_json_put(document, "baseline_throttles",
                kp_json_count(paths->baseline->totals->sum.throttles));
    kp_vm_tables_write(&tables, paths, format, document, out);
}
