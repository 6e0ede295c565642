#include "src/profile/call-tree.h"

#include "base/units.h"

#include <math.h>

/* A path, and how far the tree has followed it. */
typedef struct {
    const KpPath *path;
    uint32_t label;
    uint16_t at;
    bool from_leaf;
} Cursor;

/* The cursors that stand on one label. */
typedef struct {
    KpCallNode node;
    Cursor *cursors;
    size_t n_cursors;
} Group;

typedef struct {
    const KpCallQuery *query;
    KpAmount least;
    GArray *nodes;
    GArray *groups; /* Those of each level that is open, outermost first. */
} Builder;

static int by_label(const void *left, const void *right)
{
    const Cursor *a = left, *b = right;

    return KP_COMPARE(a->label, b->label);
}

static int heaviest_first(double a, double b)
{
    return KP_COMPARE(b, a);
}

static int by_total(const void *left, const void *right)
{
    const KpCallNode *a = &((const Group *)left)->node, *b = &((const Group *)right)->node;

    return heaviest_first(a->total.weight, b->total.weight) ?: KP_COMPARE(a->label, b->label);
}

static int by_self(const void *left, const void *right)
{
    return heaviest_first(((const Group *)left)->node.self.weight,
                          ((const Group *)right)->node.self.weight)
               ?: by_total(left, right);
}

static bool on_leaf(const Cursor *cursor)
{
    return cursor->at + 1U == cursor->path->n_labels;
}

static void group_by_label(const Builder *builder, Cursor *cursors, size_t n_cursors)
{
    if (!n_cursors)
        return;
    qsort(cursors, n_cursors, sizeof(Cursor), by_label);
    for (Cursor *at = cursors, *end = cursors + n_cursors; at < end;) {
        Group group = {.node.label = at->label, .cursors = at};

        for (; at < end && at->label == group.node.label; at++, group.n_cursors++) {
            kp_amount_add(&group.node.total, at->path->amount);
            if (builder->query->callers ? at->from_leaf : on_leaf(at))
                kp_amount_add(&group.node.self, at->path->amount);
        }
        if (group.node.total.weight >= builder->least.weight ||
            group.node.total.baseline >= builder->least.baseline)
            g_array_append_val(builder->groups, group);
    }
}

/* Moves the group's cursors one step on, and returns how many have not run off their path. */
static size_t advance(const Group *group, bool outwards)
{
    size_t kept = 0;

    for (size_t i = 0; i < group->n_cursors; i++) {
        Cursor cursor = group->cursors[i];

        if (outwards ? cursor.at == 0 : on_leaf(&cursor))
            continue;
        cursor.at += outwards ? -1 : 1;
        cursor.label = cursor.path->labels[cursor.at];
        group->cursors[kept++] = cursor;
    }
    return kept;
}

static void add_level(Builder *builder, Cursor *cursors, size_t n_cursors, uint32_t depth)
{
    const KpCallQuery *query = builder->query;
    GArray *groups = builder->groups;
    guint first = groups->len;

    group_by_label(builder, cursors, n_cursors);

    guint n_groups = groups->len - first;
    if (!query->by_name && n_groups > 1)
        qsort(&g_array_index(groups, Group, first), n_groups, sizeof(Group),
              query->callers && depth == 0 ? by_self : by_total);
    if (depth == 0 && query->max_roots)
        n_groups = MIN(n_groups, query->max_roots);

    for (guint i = 0; i < n_groups; i++) {
        Group group = g_array_index(groups, Group, first + i);

        group.node.depth = depth;
        group.node.has_siblings = n_groups > 1;
        group.node.last_sibling = i + 1 == n_groups;
        g_array_append_val(builder->nodes, group.node);
        add_level(builder, group.cursors, advance(&group, query->callers), depth + 1);
    }
    g_array_set_size(groups, first);
}

static bool is_root(const KpLabel *label, const KpCallQuery *query)
{
    return query->symbol ? g_str_equal(label->text, query->symbol) : label->kind == KP_LABEL_CODE;
}

/* A recursive root is taken where the tree then shows all of the recursion. */
static void add_roots(const KpPaths *paths, const KpPath *path, const KpCallQuery *query,
                      GArray *cursors)
{
    bool outermost_only = !query->callers && !query->symbol;
    uint32_t n_steps = outermost_only ? 1 : path->n_labels;
    uint32_t *is_seen = paths->by_label;

    for (uint32_t step = 0; step < n_steps; step++) {
        uint32_t at = query->callers ? path->n_labels - 1 - step : step;
        Cursor cursor = {path, path->labels[at], at, at + 1 == path->n_labels};

        if (!is_seen[cursor.label] &&
            (outermost_only || is_root(kp_labels_get(paths->labels, cursor.label), query)))
            g_array_append_val(cursors, cursor);
        is_seen[cursor.label] = true;
    }
    for (uint32_t at = 0; at < n_steps; at++)
        is_seen[path->labels[at]] = false;
}

GArray *kp_call_tree_new(const KpPaths *paths, const KpVmPaths *vm, const KpCallQuery *query)
{
    g_autoptr(GArray) cursors = g_array_new(FALSE, FALSE, sizeof(Cursor));
    g_autoptr(GArray) groups = g_array_new(FALSE, FALSE, sizeof(Group));
    const GArray *all = kp_paths_of(paths, vm);
    Builder builder = {
        .query = query,
        .least = {.weight = MAX(vm->amount.weight * query->min_share, DBL_MIN),
                  .baseline = MAX(vm->amount.baseline * query->min_share, DBL_MIN)},
        .nodes = g_array_new(FALSE, FALSE, sizeof(KpCallNode)),
        .groups = groups,
    };

    KP_EACH (const KpPath, path, all)
        add_roots(paths, path, query, cursors);
    add_level(&builder, (Cursor *)cursors->data, cursors->len, 0);
    return builder.nodes;
}

static int by_change(const void *left, const void *right)
{
    const KpCallNode *a = left, *b = right;

    return heaviest_first(fabs(a->self.weight - a->self.baseline),
                          fabs(b->self.weight - b->self.baseline))
               ?: heaviest_first(a->total.weight, b->total.weight) ?: KP_COMPARE(a->label, b->label);
}

GArray *kp_functions_new(const KpPaths *paths, const KpVmPaths *vm)
{
    const GArray *all = kp_paths_of(paths, vm);
    uint32_t *places = paths->by_label; /* One more than a function's index, or 0. */
    GArray *functions = g_array_new(FALSE, FALSE, sizeof(KpCallNode));

    KP_EACH (const KpPath, path, all) {
        uint32_t label = path->labels[path->n_labels - 1];

        if (!path->amount.samples && path->amount.baseline == 0)
            continue;
        if (!places[label]) {
            KP_APPEND(functions, (KpCallNode){label});
            places[label] = functions->len;
        }
        kp_amount_add(&g_array_index(functions, KpCallNode, places[label] - 1).self, path->amount);
    }

    g_autofree const KpPath **last_seen_in = g_new0(const KpPath *, functions->len + 1);
    KP_EACH (const KpPath, path, all) {
        for (uint32_t at = 0; at < path->n_labels; at++) {
            uint32_t place = places[path->labels[at]];

            if (place && last_seen_in[place] != path)
                kp_amount_add(&g_array_index(functions, KpCallNode, place - 1).total, path->amount);
            last_seen_in[place] = path;
        }
    }
    KP_EACH (const KpCallNode, function, functions)
        places[function->label] = 0;
    g_array_sort(functions, by_change);
    return functions;
}
