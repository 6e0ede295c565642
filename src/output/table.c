#include "src/output/table.h"

#include <errno.h>
#include <inttypes.h>
#include <libsmartcols/libsmartcols.h>
#include <math.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "src/output/lines.h"

#define CELL(type, column, row) (*(const type *)((const char *)(row) + (column)->offset))

typedef const char *Text;

static const void *row_at(KpTable table, size_t index)
{
    return (const char *)table.rows + index * table.row_bytes;
}

static size_t rows_within(KpTable table, size_t limit)
{
    return limit ? MIN(limit, table.n_rows) : table.n_rows;
}

static bool is_unknown(const KpColumn *column, const void *row)
{
    switch (column->kind) {
    case KP_COLUMN_TEXT:
        return !CELL(Text, column, row) || !*CELL(Text, column, row);
    case KP_COLUMN_SHARE:
    case KP_COLUMN_NUMBER:
        return !isfinite(CELL(double, column, row));
    case KP_COLUMN_BITS:
        return false;
    default:
        return CELL(uint64_t, column, row) == KP_UNKNOWN;
    }
}

uint64_t kp_whole(double rate)
{
    return isnan(rate) ? KP_UNKNOWN : (uint64_t)llround(CLAMP(rate, 0, 1e18));
}

double kp_cell_number(const KpColumn *column, const void *row)
{
    if (is_unknown(column, row))
        return NAN;
    return column->kind == KP_COLUMN_SHARE || column->kind == KP_COLUMN_NUMBER
               ? CELL(double, column, row)
               : (double)CELL(uint64_t, column, row);
}

char *kp_cell_text(const KpColumn *column, const void *row)
{
    if (is_unknown(column, row))
        return g_strdup("-");
    switch (column->kind) {
    case KP_COLUMN_TEXT:
        return kp_printable(CELL(Text, column, row));
    case KP_COLUMN_COUNT:
    case KP_COLUMN_BITS:
        return g_strdup_printf("%" PRIu64, CELL(uint64_t, column, row));
    case KP_COLUMN_NS:
        return kp_ns_text(CELL(uint64_t, column, row));
    case KP_COLUMN_BYTES:
        return kp_bytes_text(CELL(uint64_t, column, row));
    case KP_COLUMN_FLAG:
        return g_strdup(CELL(uint64_t, column, row) ? "yes" : "no");
    case KP_COLUMN_SHARE:
        return g_strdup_printf("%.1f%%", 100 * CELL(double, column, row));
    default:
        return g_strdup_printf("%.*f", fabs(CELL(double, column, row)) < 100 ? 2 : 0,
                               CELL(double, column, row));
    }
}

/* libsmartcols 2.38 loops for ever on a cell that is not in the locale's encoding. */
static char *cell_in_locale(const KpColumn *column, const void *row)
{
    g_autofree char *text = kp_cell_text(column, row);
    g_autofree wchar_t *characters = kp_displayable(text);

    return g_strdup_printf("%ls", characters);
}

static bool ends_with_text(KpTable table)
{
    for (size_t i = table.n_columns; i-- > 0;)
        if (table.columns[i].heading)
            return table.columns[i].kind == KP_COLUMN_TEXT;
    return false;
}

/* On a terminal, a last column of text is cut to fit if its heading does. No figure is ever cut. */
static void write_indented(KpTable table, char *text, const char *indent, FILE *out)
{
    int width = ends_with_text(table) ? kp_line_width(out) - (int)strlen(indent) : 0;

    for (char *line, *headings = text; (line = strsep(&text, "\n"));) {
        g_strchomp(line);
        if (line == headings && kp_line_columns(line) > width)
            width = 0;
        if (width > 0)
            kp_line_cut(line, width);
        if (*line)
            fprintf(out, "%s%s\n", indent, line);
    }
}

void kp_table_write_text(KpTable table, size_t limit, const char *indent, FILE *out)
{
    struct libscols_table *layout = scols_new_table();
    char *text = NULL;

    /* Cells are escaped already, and the library must neither cut one nor leave one out. */
    scols_table_enable_noencoding(layout, true);
    scols_table_set_termforce(layout, SCOLS_TERMFORCE_NEVER);
    scols_table_set_column_separator(layout, "  ");
    for (const KpColumn *column = table.columns; column < table.columns + table.n_columns; column++)
        if (column->heading)
            scols_table_new_column(layout, column->heading, 0,
                                   column->kind == KP_COLUMN_TEXT ? 0 : SCOLS_FL_RIGHT);

    for (size_t row = 0; row < rows_within(table, limit); row++) {
        struct libscols_line *line = scols_table_new_line(layout, NULL);

        for (size_t i = 0, cell = 0; i < table.n_columns; i++)
            if (table.columns[i].heading)
                scols_line_refer_data(line, cell++,
                                      cell_in_locale(&table.columns[i], row_at(table, row)));
    }
    if (scols_print_table_to_string(layout, &text) == 0)
        write_indented(table, text, indent, out);
    free(text);
    scols_unref_table(layout);
}

/* Nine decimals keep every nanosecond, and never take an exponent. */
static const char *decimal(double number, char buffer[G_ASCII_DTOSTR_BUF_SIZE])
{
    if (fabs(number) >= 1e18)
        return g_ascii_dtostr(buffer, G_ASCII_DTOSTR_BUF_SIZE, number);

    char *end = strchr(g_ascii_formatd(buffer, G_ASCII_DTOSTR_BUF_SIZE, "%.9f", number), '\0');
    while (end[-1] == '0' && end[-2] != '.')
        *--end = '\0';
    return buffer;
}

static void write_csv_text(const char *text, FILE *out)
{
    g_autofree char *shown = kp_printable(text);
    bool quoted = strpbrk(shown, ",\";") != NULL;

    if (quoted)
        fputc('"', out);
    /* A spreadsheet would run a text that starts with one of these as a formula. */
    if (strspn(shown + strspn(shown, " "), "=+-@"))
        fputc('\'', out);
    for (const char *at = shown; *at; at++) {
        if (*at == '"')
            fputc_unlocked('"', out);
        fputc_unlocked(*at, out);
    }
    if (quoted)
        fputc('"', out);
}

static void write_csv_cell(const KpColumn *column, const void *row, FILE *out)
{
    char buffer[G_ASCII_DTOSTR_BUF_SIZE];

    if (is_unknown(column, row))
        return;
    if (column->kind == KP_COLUMN_TEXT)
        write_csv_text(CELL(Text, column, row), out);
    else if (column->kind == KP_COLUMN_NS)
        fputs(decimal((double)CELL(uint64_t, column, row) / KP_NS_PER_S, buffer), out);
    else if (column->kind == KP_COLUMN_SHARE || column->kind == KP_COLUMN_NUMBER)
        fputs(decimal(CELL(double, column, row), buffer), out);
    else
        fprintf(out, "%" PRIu64, CELL(uint64_t, column, row));
}

/* A NULL row stands for the heading. */
static void write_csv_line(KpTable table, const void *row, const char *vm, FILE *out)
{
    const char *separator = vm ? "," : "";

    if (vm)
        write_csv_text(vm, out);
    for (size_t i = 0; i < table.n_columns; i++) {
        if (!table.columns[i].key)
            continue;
        fputs(separator, out);
        separator = ",";
        if (row)
            write_csv_cell(&table.columns[i], row, out);
        else
            write_csv_text(table.columns[i].key, out);
    }
    fputc('\n', out);
}

void kp_table_write_csv_heading(KpTable table, bool with_vm, FILE *out)
{
    write_csv_line(table, NULL, with_vm ? "vm" : NULL, out);
}

void kp_table_write_csv_rows(KpTable table, size_t limit, const char *vm, FILE *out)
{
    for (size_t row = 0; row < rows_within(table, limit); row++)
        write_csv_line(table, row_at(table, row), vm, out);
}

json_object *kp_json_text(const char *text)
{
    if (!text || !*text)
        return NULL;
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return kp_allocated(json_object_new_string(valid));
}

json_object *kp_json_count(uint64_t count)
{
    return count == KP_UNKNOWN ? NULL : kp_allocated(json_object_new_uint64(count));
}

json_object *kp_json_seconds(uint64_t ns)
{
    return kp_json_number(kp_share(ns, KP_NS_PER_S));
}

json_object *kp_json_number(double number)
{
    char buffer[G_ASCII_DTOSTR_BUF_SIZE];

    return isfinite(number)
               ? kp_allocated(json_object_new_double_s(number, decimal(number, buffer)))
               : NULL;
}

static json_object *cell_json(const KpColumn *column, const void *row)
{
    switch (column->kind) {
    case KP_COLUMN_TEXT:
        return kp_json_text(CELL(Text, column, row));
    case KP_COLUMN_NS:
        return kp_json_seconds(CELL(uint64_t, column, row));
    case KP_COLUMN_SHARE:
    case KP_COLUMN_NUMBER:
        return kp_json_number(CELL(double, column, row));
    case KP_COLUMN_FLAG:
        return is_unknown(column, row) ? NULL
                                       : json_object_new_boolean(CELL(uint64_t, column, row) != 0);
    case KP_COLUMN_BITS:
        return kp_allocated(json_object_new_uint64(CELL(uint64_t, column, row)));
    default:
        return kp_json_count(CELL(uint64_t, column, row));
    }
}

json_object *kp_table_row_json(KpTable table, size_t row)
{
    json_object *object = json_object_new_object();

    for (const KpColumn *column = table.columns; column < table.columns + table.n_columns; column++)
        if (column->key)
            kp_json_put(object, column->key, cell_json(column, row_at(table, row)));
    return object;
}

json_object *kp_table_json(KpTable table, size_t limit)
{
    json_object *array = json_object_new_array();

    for (size_t row = 0; row < rows_within(table, limit); row++)
        json_object_array_add(array, kp_table_row_json(table, row));
    return array;
}

json_object *kp_json_document(void)
{
    json_object *document = json_object_new_object();

    kp_json_put(document, "version", json_object_new_int(1));
    return document;
}

void kp_json_put_run_notes(json_object *document, const KpNotes *notes)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; notes && i < notes->count; i++)
        if (!notes->all[i]->has_vm)
            json_object_array_add(list, kp_json_text(notes->all[i]->text));
    kp_json_put(document, "notes", list);
}

json_object *kp_json_vm(const KpVmRecord *vm)
{
    json_object *object = json_object_new_object();

    kp_json_put(object, "name", kp_json_text(vm->name));
    kp_json_put(object, "uuid", kp_json_text(vm->uuid));
    kp_json_put(object, "pid", json_object_new_int(vm->pid));
    return object;
}

const char *kp_json_string(json_object *value, int flags)
{
    int earlier_errno = errno;

    errno = 0;
    const char *text = json_object_to_json_string_ext(value, flags);

    /* It returns a text with holes if its buffer could not grow. */
    if (!text || errno == ENOMEM)
        kp_out_of_memory();
    errno = earlier_errno;
    return text;
}

/* json-c escapes only ASCII's control characters, and terminals obey others too. */
static void write_value(json_object *value, size_t n_cut, FILE *out)
{
    const char *rest = kp_json_string(value, JSON_C_TO_STRING_NOSLASHESCAPE);

    for (const char *at = rest; *at; at++) {
        bool starts_character = (uint8_t)*at == 0x7f || (uint8_t)*at >= 0xc0;

        if (!starts_character || kp_is_harmless(g_utf8_get_char(at)))
            continue;
        g_autofree gunichar2 *units =
            g_utf8_to_utf16(at, g_utf8_next_char(at) - at, NULL, NULL, NULL);

        fwrite(rest, 1, at - rest, out);
        for (const gunichar2 *unit = units; *unit; unit++)
            fprintf(out, "\\u%04x", *unit);
        rest = g_utf8_next_char(at);
    }
    fwrite(rest, 1, strlen(rest) - n_cut, out);
    json_object_put(value);
}

void kp_json_write(json_object *document, FILE *out)
{
    write_value(document, 0, out);
    fputc('\n', out);
}

KpJsonVms kp_json_begin_vms(json_object *document, FILE *out)
{
    write_value(document, strlen("}"), out);
    fputs(",\"vms\":[", out);
    return (KpJsonVms){out};
}

void kp_json_add_vm(KpJsonVms *vms, json_object *vm)
{
    fputs(vms->has_item ? "," : "", vms->out);
    write_value(vm, 0, vms->out);
    vms->has_item = true;
}

void kp_json_end_vms(KpJsonVms *vms)
{
    fputs("]}\n", vms->out);
}

void kp_write_one_table(KpTable table, const char *key, KpFormat format)
{
    if (format == KP_FORMAT_JSON) {
        json_object *document = kp_json_document();

        kp_json_put(document, key, kp_table_json(table, 0));
        kp_json_write(document, stdout);
    } else if (format == KP_FORMAT_CSV) {
        kp_table_write_csv_heading(table, false, stdout);
        kp_table_write_csv_rows(table, 0, NULL, stdout);
    } else {
        kp_table_write_text(table, 0, "", stdout);
    }
}

void kp_warn(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++)
        fprintf(stderr, "%s%s\n", line == lines ? "kvmprof: " : "", kp_shown(*line));
}

void kp_warn_about(const char *vm, const char *text)
{
    kp_warn(vm ? kp_temporary(g_strconcat(kp_shown(vm), ": ", text, NULL)) : text);
}

void kp_warn_of_notes(const KpNotes *notes, const char *vm, KpNotes *shown)
{
    for (size_t i = 0; i < notes->count; i++)
        if (!shown || kp_notes_add(shown, notes->all[i]))
            kp_warn_about(vm, notes->all[i]->text);
}

void kp_warn_of_run(const KpNotes *notes, KpNotes *shown)
{
    for (size_t i = 0; i < notes->count; i++)
        if (!notes->all[i]->has_vm && (!shown || kp_notes_add(shown, notes->all[i])))
            kp_warn(notes->all[i]->text);
}
