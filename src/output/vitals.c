#include "src/output/vitals.h"

#include "base/text.h"

#define LABEL_COLUMNS 9
#define PAGE_ROWS 50

/* When the latest of the readings was taken; NULL if that is not known. */
static char *time_text(const KpTotals *totals, const GPtrArray *vms)
{
    uint64_t end_ns = 0;

    KP_EACH_POINTER (const KpVmTotals, vm, vms)
        if (vm->vitals && vm->vitals->last)
            end_ns = MAX(end_ns, vm->vitals->last->time_ns);
    return kp_run_time_text(totals->run, end_ns ?: totals->clock.to_ns, KP_ISO_8601);
}

static void write_text(const KpVitalsOutput *output, const KpVmTotals *vm,
                       const KpVitalsSheet *sheet)
{
    g_autofree wchar_t *name = kp_displayable(vm->label);

    printf("%ls%s\n", name, sheet->lines->len ? "" : ": unknown");
    KP_EACH (const KpVitalsLine, line, sheet->lines) {
        g_autofree wchar_t *text = kp_displayable(line->text);

        printf("  %-*s %ls\n", LABEL_COLUMNS, line->label, text);
    }
    for (KpVitalsTable which = 0; which < KP_N_VITALS_TABLES; which++) {
        KpTable table = kp_vitals_table(sheet, which,
                                        which == KP_VITALS_LOG ? output->log_limit : output->limit);

        if (table.n_rows) {
            putchar('\n');
            kp_table_write_text(table, 0, "  ", stdout);
        }
    }
}

static json_object *vm_json(const KpVitalsOutput *output, const KpVmTotals *vm,
                            const KpVitalsSheet *sheet)
{
    json_object *object = kp_json_vm(vm->record);
    json_object *figures = kp_table_row_json(kp_vitals_figures(&sheet->figures), 0);
    json_object *notes = json_object_new_array();

    kp_json_put(object, "problem", kp_json_text(sheet->problem));
    json_object_object_foreach(figures, key, value)
        kp_json_put(object, key, json_object_get(value));
    json_object_put(figures);
    for (KpVitalsTable which = 0; which < KP_N_VITALS_TABLES; which++)
        kp_json_put(object, kp_vitals_table_name(which),
                    sheet->rows[which]
                        ? kp_table_json(kp_vitals_table(sheet, which, output->limit), 0)
                        : NULL);
    KP_EACH_POINTER (const char, note, sheet->notes)
        json_object_array_add(notes, kp_json_text(note));
    kp_json_put(object, "notes", notes);
    return object;
}

static KpTable csv_table(const KpVitalsOutput *output, const KpVitalsSheet *sheet)
{
    if (output->csv_table == KP_N_VITALS_TABLES)
        return kp_vitals_figures(sheet ? &sheet->figures : NULL);
    return kp_vitals_table(sheet, output->csv_table, output->limit);
}

static void write_csv(KpTable table, const char *time, const char *vm)
{
    for (size_t i = 0; i < table.n_rows; i++) {
        KpTable row = table;

        row.rows = (const char *)table.rows + i * table.row_bytes;
        printf("%s,", time ?: "");
        kp_table_write_csv_rows(row, 1, vm, stdout);
    }
}

static void warn_once(KpVitalsOutput *output, const KpVmTotals *vm, const KpVitalsSheet *sheet)
{
    fflush(stdout);
    KP_EACH_POINTER (const char, note, sheet->notes)
        if (g_hash_table_add(output->warned, g_strdup_printf("%u %s", vm->record->vm, note)))
            kp_warn_about(vm->label, note);
}

void kp_vitals_write(KpVitalsOutput *output, const KpTotals *totals, const KpNotes *notes,
                     const GPtrArray *vms)
{
    g_autofree char *time = time_text(totals, vms);
    json_object *list = output->format == KP_FORMAT_JSON ? json_object_new_array() : NULL;

    if (output->format == KP_FORMAT_CSV && !output->n_results) {
        fputs("time,", stdout);
        kp_table_write_csv_heading(csv_table(output, NULL), true, stdout);
    }
    KP_EACH_POINTER (const KpVmTotals, vm, vms) {
        g_autoptr(KpVitalsSheet) sheet = kp_vitals_sheet_new(vm, output->parts);

        if (list) {
            json_object_array_add(list, vm_json(output, vm, sheet));
        } else if (output->format == KP_FORMAT_CSV) {
            write_csv(csv_table(output, sheet), time, vm->name);
        } else {
            fputs(output->n_results || vm != vms->pdata[0] ? "\n" : "", stdout);
            write_text(output, vm, sheet);
        }
        warn_once(output, vm, sheet);
    }
    if (list) {
        json_object *document = kp_json_document();

        kp_json_put(document, "time", kp_json_text(time));
        kp_json_put_run_notes(document, notes);
        kp_json_put(document, "vms", list);
        kp_json_write(document, stdout);
    }
    fflush(stdout);
    output->n_results++;
}

/* The headings and then each row, as arrays of texts. A heading with "#" is that of numbers. */
static json_object *cells_json(KpTable table)
{
    json_object *rows = json_object_new_array();

    for (size_t row = 0; row <= table.n_rows; row++) {
        json_object *cells = json_object_new_array();

        for (const KpColumn *column = table.columns; column < table.columns + table.n_columns;
             column++) {
            g_autofree char *text =
                row ? kp_cell_text(column, (const char *)table.rows + (row - 1) * table.row_bytes)
                    : g_strconcat(column->kind == KP_COLUMN_TEXT ? "" : "#", column->heading, NULL);

            if (column->heading)
                json_object_array_add(cells, kp_json_text(text));
        }
        json_object_array_add(rows, cells);
    }
    return rows;
}

static json_object *pair_json(const char *first, const char *second)
{
    json_object *pair = json_object_new_array();

    json_object_array_add(pair, json_object_new_string(kp_shown(first)));
    json_object_array_add(pair, json_object_new_string(kp_shown(second)));
    return pair;
}

json_object *kp_vitals_page_json(const KpVmTotals *vm)
{
    if (!vm->vitals)
        return NULL;

    g_autoptr(KpVitalsSheet) sheet = kp_vitals_sheet_new(vm, KP_SHEET_ALL_READ);
    json_object *object = json_object_new_object();
    json_object *lines = json_object_new_array();
    json_object *tables = json_object_new_array();
    json_object *notes = json_object_new_array();

    KP_EACH (const KpVitalsLine, line, sheet->lines)
        json_object_array_add(lines, pair_json(line->label, line->text));
    for (KpVitalsTable which = 0; which < KP_N_VITALS_TABLES; which++)
        if (sheet->rows[which] && sheet->rows[which]->len)
            json_object_array_add(tables, cells_json(kp_vitals_table(sheet, which, PAGE_ROWS)));
    KP_EACH_POINTER (const char, note, sheet->notes) {
        g_auto(GStrv) halves = g_strsplit(note, "\n", 2);

        json_object_array_add(notes, pair_json(halves[0], halves[1] ?: ""));
    }
    kp_json_put(object, "lines", lines);
    kp_json_put(object, "tables", tables);
    kp_json_put(object, "notes", notes);
    return object;
}
