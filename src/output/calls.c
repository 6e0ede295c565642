#include "src/output/vm-tables.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"

typedef struct {
    uint64_t depth;
    const char *symbol;
    const char *drawn; /* With the tree's branches before it. */
    const char *module;
    const char *mode;
    uint64_t samples;
    double total;
    double self;
} Row;

static const KpColumn columns[] = {
    {"depth", NULL, KP_COLUMN_COUNT, offsetof(Row, depth)},
    {"symbol", NULL, KP_COLUMN_TEXT, offsetof(Row, symbol)},
    {"module", NULL, KP_COLUMN_TEXT, offsetof(Row, module)},
    {"samples", NULL, KP_COLUMN_COUNT, offsetof(Row, samples)},
    {"total", "TOTAL", KP_COLUMN_SHARE, offsetof(Row, total)},
    {"self", "SELF", KP_COLUMN_SHARE, offsetof(Row, self)},
    {"mode", "MODE", KP_COLUMN_TEXT, offsetof(Row, mode)},
    {NULL, "FUNCTION", KP_COLUMN_TEXT, offsetof(Row, drawn)},
};

/* Kernel stacks are deep, so the text is indented only where the tree branches. `margins` holds,
 * for each depth, the length of the part of `margin` that starts its lines. */
static const char *draw(const KpCallNode *node, const char *text, GString *margin, GArray *margins,
                        GStringChunk *strings)
{
    bool forks = node->depth > 0 && node->has_siblings;

    g_array_set_size(margins, node->depth + 2);
    g_string_truncate(margin, g_array_index(margins, size_t, node->depth));
    g_autofree char *line = g_strconcat(margin->str,
                                        !forks               ? ""
                                        : node->last_sibling ? "`- "
                                                             : "|- ",
                                        text, NULL);

    if (node->depth == 0)
        g_string_append(margin, "  ");
    else if (forks)
        g_string_append(margin, node->last_sibling ? "   " : "|  ");
    g_array_index(margins, size_t, node->depth + 1) = margin->len;
    return g_string_chunk_insert(strings, line);
}

static char *fill(const KpPaths *paths, const KpVmPaths *vm, const void *data, GArray *rows,
                  GStringChunk *strings)
{
    const KpCallQuery *query = data;
    g_autoptr(GArray) nodes = kp_call_tree_new(paths, vm, query);
    g_autoptr(GString) margin = g_string_new(NULL);
    g_autoptr(GArray) margins = g_array_new(FALSE, TRUE, sizeof(size_t));

    KP_EACH (const KpCallNode, node, nodes) {
        const KpLabel *label = kp_labels_get(paths->labels, node->label);
        KP_APPEND(rows, (Row){
                            .depth = node->depth,
                            .symbol = label->symbol,
                            .drawn = draw(node, label->text, margin, margins, strings),
                            .module = label->module,
                            .mode = kp_label_category(label),
                            .samples = node->total.samples,
                            .total = node->total.weight / vm->amount.weight,
                            .self = node->self.weight / vm->amount.weight,
                        });
    }
    if (!nodes->len)
        return g_strdup_printf("%s, and nothing to show", kp_counted(vm->amount.samples, "sample"));
    return g_strdup_printf("%s; under each function are its %s, down to %g%%",
                           kp_counted(vm->amount.samples, "sample"),
                           query->callers ? "callers" : "callees", 100 * query->min_share);
}

GArray *kp_calls_rows(const KpPaths *paths, const KpVmPaths *vm, const KpCallQuery *query,
                      GStringChunk *strings)
{
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(Row));

    g_free(fill(paths, vm, query, rows, strings));
    return rows;
}

KpTable kp_calls_table(GArray *rows)
{
    return KP_TABLE(columns, rows);
}

static bool has_label(const KpLabels *labels, const char *text)
{
    for (uint32_t i = 0; i < kp_labels_count(labels); i++)
        if (g_str_equal(kp_labels_get(labels, i)->text, text))
            return true;
    return false;
}

bool kp_calls_write(const KpPaths *paths, const KpCallQuery *query, KpFormat format, FILE *out,
                    GError **error)
{
    KpVmTables tables = {
        .layout = {columns, G_N_ELEMENTS(columns), .row_bytes = sizeof(Row)},
        .key = query->callers ? "callers" : "callees",
        .fill = fill,
        .data = query,
    };

    if (query->symbol && !has_label(paths->labels, query->symbol))
        return kp_fail(
            error, KP_ERROR_NOT_FOUND,
            "no stack has '%s'\nGive a whole name, as kvmprof report --callees shows it.",
            kp_shown(query->symbol));
    kp_vm_tables_write(&tables, paths, format, kp_json_document(), out);
    return true;
}
