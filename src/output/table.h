/* src/output/table.h: rows of raw values, written as text, JSON or CSV. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "base/error.h"
#include "base/notes.h"
#include "base/units.h"

typedef enum {
    KP_FORMAT_TEXT,
    KP_FORMAT_JSON,
    KP_FORMAT_CSV,
    KP_FORMAT_FOLDED,
    KP_FORMAT_HTML,
    KP_FORMAT_PPROF,
    KP_FORMAT_PERF,
} KpFormat;

typedef enum {
    KP_COLUMN_TEXT,   /* const char *; NULL or empty is unknown. */
    KP_COLUMN_COUNT,  /* uint64_t; KP_UNKNOWN is unknown, here and in the next two. */
    KP_COLUMN_NS,     /* uint64_t; seconds in JSON and CSV. */
    KP_COLUMN_BYTES,  /* uint64_t */
    KP_COLUMN_SHARE,  /* double from 0 to 1; NAN is unknown, here and in the next. */
    KP_COLUMN_NUMBER, /* double */
    KP_COLUMN_FLAG,   /* uint64_t: 0, 1 or KP_UNKNOWN. */
    KP_COLUMN_BITS,   /* uint64_t that is never unknown. */
} KpColumnKind;

/* How a column's values of several times give the value of all of them. */
typedef enum {
    KP_JOIN_LAST,        /* It is a level, such as a size. */
    KP_JOIN_BY_TIME,     /* Their mean, here and in the next. */
    KP_JOIN_BY_REQUESTS, /* The row's first number is its requests a second. */
    KP_JOIN_BY_VIEW,     /* The view gives the weight. */
    KP_JOIN_NONE,
} KpJoin;

typedef struct {
    const char *key;     /* Its name in JSON and CSV; NULL leaves the column out there. */
    const char *heading; /* Its name in text; NULL leaves the column out there. */
    KpColumnKind kind;
    size_t offset;
    KpJoin join; /* Only the columns of views need it. */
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

/* A rate as the value of a column of counts or bytes. NAN becomes unknown. */
uint64_t kp_whole(double rate);
/* One value as people read it, safe for a terminal: "3.0 ms", "41.2%", or "-" if unknown. */
char *kp_cell_text(const KpColumn *column, const void *row);
/* The value of a column that is not text; NAN if it is unknown. */
double kp_cell_number(const KpColumn *column, const void *row);
/* A limit of 0 is all rows. Each line starts with `indent`. */
void kp_table_write_text(KpTable table, size_t limit, const char *indent, FILE *out);

/* A `vm` goes into an extra first column, which `with_vm` adds to the heading. */
void kp_table_write_csv_heading(KpTable table, bool with_vm, FILE *out);
void kp_table_write_csv_rows(KpTable table, size_t limit, const char *vm, FILE *out);

/* json-c leaves out what it has no memory for, so each of its calls that allocate is checked. */
#define json_object_new_object() kp_allocated(json_object_new_object())
#define json_object_new_array() kp_allocated(json_object_new_array())
#define json_object_array_add(...)                                                                 \
    (json_object_array_add(__VA_ARGS__) < 0 ? kp_out_of_memory() : (void)0)
/* Adds a member to an object, which then owns the value. */
#define kp_json_put(...) (json_object_object_add(__VA_ARGS__) < 0 ? kp_out_of_memory() : (void)0)
/* Its text, which lasts as long as the value. */
const char *kp_json_string(json_object *value, int flags);
/* JSON values, with what is unknown as null. */
json_object *kp_json_text(const char *text);
json_object *kp_json_count(uint64_t count);
json_object *kp_json_seconds(uint64_t ns);
json_object *kp_json_number(double number);
/* These return one row as an object, and the rows as an array of objects. */
json_object *kp_table_row_json(KpTable table, size_t row);
json_object *kp_table_json(KpTable table, size_t limit);
/* Returns a new top-level object, which holds only the format's "version". */
json_object *kp_json_document(void);
/* Adds "notes": those that are about the whole run, such as damage. `notes` may be NULL. */
void kp_json_put_run_notes(json_object *document, const KpNotes *notes);
/* Returns an object with the VM's "name", "uuid" and "pid". */
json_object *kp_json_vm(const KpVmRecord *vm);
/* Writes the document on one line, and frees it. */
void kp_json_write(json_object *document, FILE *out);

/* A document's last member, "vms", written a VM at a time so that only one is in memory. */
typedef struct {
    FILE *out;
    bool has_item;
} KpJsonVms;

/* These write and free the document, which must have a member already, and then each VM. */
KpJsonVms kp_json_begin_vms(json_object *document, FILE *out);
void kp_json_add_vm(KpJsonVms *vms, json_object *vm);
void kp_json_end_vms(KpJsonVms *vms);

/* Writes a command's only table to standard output. In JSON it is the document's member `key`. */
void kp_write_one_table(KpTable table, const char *key, KpFormat format);

/* Writes "kvmprof: " and a cause and a fix to standard error. */
void kp_warn(const char *text);
/* The same, after the name of the VM that it is about, unless that is NULL. */
void kp_warn_about(const char *vm, const char *text);
/* The same for each note. With `shown`, only for those that it lacks, which are added to it. */
void kp_warn_of_notes(const KpNotes *notes, const char *vm, KpNotes *shown);
/* Warns of the notes that are about the whole run, unless they are in `shown`, which may be NULL.
 */
void kp_warn_of_run(const KpNotes *notes, KpNotes *shown);
