/* src/output/vm-tables.h: reports that are one table for each VM: call trees and changes. */
#pragma once

#include "src/output/table.h"
#include "src/profile/call-tree.h"

typedef enum {
    KP_TABLES_TEXT,
    KP_TABLES_JSON,
    KP_TABLES_CSV,
} KpTablesFormat;

typedef struct {
    KpTable layout;  /* Without rows. */
    const char *key; /* Of the rows in JSON. */
    size_t limit;
    /* Fills `rows`. Returns the line above them in text, to be freed; `strings` holds others. */
    char *(*fill)(const KpPaths *paths, const KpVmPaths *vm, const void *data, GArray *rows,
                  GStringChunk *strings);
    const void *data;
} KpVmTables;

/* `document` is what JSON starts from, and is released. */
void kp_vm_tables_write(const KpVmTables *tables, const KpPaths *paths, KpTablesFormat format,
                        json_object *document, FILE *out);

/* Callers or callees, with self and total shares. Fails if no stack has the query's symbol. */
bool kp_calls_write(const KpPaths *paths, const KpCallQuery *query, KpTablesFormat format,
                    FILE *out, GError **error);
/* What grew and shrank since the baseline, largest change first. */
void kp_changes_write(const KpPaths *paths, size_t limit, KpTablesFormat format, FILE *out);
