/* src/output/table.h: rows of raw values, written as text, JSON or CSV. */
#pragma once

#include <glib.h>
#include <json-c/json.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef enum {
    KP_COLUMN_TEXT,   /* const char *; NULL or empty is unknown. */
    KP_COLUMN_COUNT,  /* uint64_t; KP_UNKNOWN, as for the next two. */
    KP_COLUMN_NS,     /* uint64_t; seconds in JSON and CSV. */
    KP_COLUMN_BYTES,  /* uint64_t */
    KP_COLUMN_SHARE,  /* double from 0 to 1; NAN is unknown, as for the next. */
    KP_COLUMN_NUMBER, /* double */
    KP_COLUMN_BITS,   /* uint64_t that is never unknown. */
} KpColumnKind;

typedef struct {
    const char *key;     /* In JSON and CSV; NULL to leave it out there. */
    const char *heading; /* In text; NULL to leave it out there. */
    KpColumnKind kind;
    size_t offset;
} KpColumn;

typedef struct {
    const KpColumn *columns;
    size_t n_columns;
    const void *rows;
    size_t n_rows;
    size_t row_bytes;
} KpTable;

/* A view of a GArray of rows through a static array of columns. */
#define KP_TABLE(columns, array)                                                                   \
    ((KpTable){columns, G_N_ELEMENTS(columns), (array)->data, (array)->len,                        \
               g_array_get_element_size(array)})

/* One value as people read it, safe for a terminal: "3.0 ms", "41.2%", or "-" if unknown. */
char *kp_cell_text(const KpColumn *column, const void *row);
char *kp_ns_text(uint64_t ns);
/* A limit of 0 is all rows. Each line starts with `indent`. */
void kp_table_write_text(KpTable table, size_t limit, const char *indent, FILE *out);

/* CSV. With a `vm`, it is the first column; the heading's is then "vm". */
void kp_table_write_csv_heading(KpTable table, bool with_vm, FILE *out);
void kp_table_write_csv_rows(KpTable table, size_t limit, const char *vm, FILE *out);

/* JSON values, with what is unknown as null. */
json_object *kp_json_text(const char *text);
json_object *kp_json_count(uint64_t count);
json_object *kp_json_seconds(uint64_t ns);
json_object *kp_json_number(double number);
/* An object of one row, and an array of them. */
json_object *kp_table_row_json(KpTable table, size_t row);
json_object *kp_table_json(KpTable table, size_t limit);
/* An object that has its "version". */
json_object *kp_json_document(void);
/* Writes it on one line, and releases it. */
void kp_json_write(json_object *document, FILE *out);

/* Writes "kvmprof: " and a cause and a fix to standard error. */
void kp_warn(const char *text);
/* The same, after the name of the VM that it is about, unless that is NULL. */
void kp_warn_about(const char *vm, const char *text);
