/* A VM's flame graph and functions, for the HTML report. */
#include "src/output/html-parts.h"

#include <math.h>

#include "src/profile/call-tree.h"

/* Frames narrower than one part in this many are left out. Several VMs divide the number. */
#define FLAME_PARTS 50000
#define MIN_FLAME_PARTS 1000
#define MAX_FUNCTIONS 200
/* The same for a step. All steps of all VMs divide the first number. */
#define STEP_PARTS 800000
#define MIN_STEP_PARTS 30
#define MAX_STEP_FUNCTIONS 50
#define MAX_FIELDS 7

static uint32_t shown_index(KpHtmlLabels *page, uint32_t number)
{
    if (!page->shown_indexes[number]) {
        const KpLabel *label = kp_labels_get(page->paths->labels, number);
        json_object *entry = json_object_new_array_ext(3);

        json_object_array_add(entry, kp_html_text(label->text));
        json_object_array_add(entry, kp_html_text(kp_label_category(label)));
        json_object_array_add(entry, kp_html_text(label->module));
        if (page->n_shown)
            g_string_append_c(page->labels, ',');
        g_string_append(page->labels, kp_json_string(entry, JSON_C_TO_STRING_PLAIN));
        json_object_put(entry);
        page->shown_indexes[number] = ++page->n_shown;
    }
    return page->shown_indexes[number] - 1;
}

/* A large page has tens of millions of numbers, for which printf would take a third of the time. */
static void add_line(GString *lines, const int64_t *fields, size_t n_fields)
{
    char line[MAX_FIELDS * sizeof("-9223372036854775808")];
    char *end = line + sizeof line, *at = end;

    for (size_t i = n_fields; i-- > 0;) {
        uint64_t rest = fields[i] < 0 ? -(uint64_t)fields[i] : (uint64_t)fields[i];

        *--at = i + 1 == n_fields ? ';' : ' ';
        do
            *--at = (char)('0' + rest % 10);
        while (rest /= 10);
        if (fields[i] < 0)
            *--at = '-';
    }
    g_string_append_len(lines, at, end - at);
}

/* A line of numbers for each node takes a fifth of the space of a JSON object, and is faster to
 * write and to parse. */
static json_object *flame_json(KpHtmlLabels *page, const KpVmPaths *vm)
{
    KpCallQuery query = {
        .by_name = true,
        .min_share = 1.0 / MAX(FLAME_PARTS / page->paths->vms->len, MIN_FLAME_PARTS),
    };
    g_autoptr(GArray) nodes = kp_call_tree_new(page->paths, vm, &query);
    g_autoptr(GString) lines = g_string_new(NULL);

    KP_EACH (const KpCallNode, node, nodes) {
        const int64_t fields[] = {node->depth,
                                  shown_index(page, node->label),
                                  (int64_t)node->total.samples,
                                  llround(node->total.weight),
                                  llround(node->self.weight),
                                  llround(node->total.baseline),
                                  llround(node->self.baseline)};

        add_line(lines, fields, G_N_ELEMENTS(fields));
    }
    return json_object_new_string_len(lines->str, (int)lines->len);
}

static void put_amount(json_object *object, KpAmount amount)
{
    kp_json_put(object, "samples", kp_json_count(amount.samples));
    kp_json_put(object, "weight", kp_json_number(round(amount.weight)));
    kp_json_put(object, "baseline", kp_json_number(round(amount.baseline)));
}

static json_object *functions_json(KpHtmlLabels *page, const KpVmPaths *vm)
{
    g_autoptr(GArray) functions = kp_functions_new(page->paths, vm);
    json_object *list = json_object_new_array();

    for (guint i = 0; i < MIN(functions->len, MAX_FUNCTIONS); i++) {
        const KpCallNode *function = &g_array_index(functions, KpCallNode, i);
        json_object *row = json_object_new_object();

        put_amount(row, function->self);
        if (page->paths->baseline)
            kp_json_put(row, "noise", kp_json_number(round(kp_amount_noise(vm, function->self))));
        kp_json_put(row, "label", kp_json_count(shown_index(page, function->label)));
        kp_json_put(row, "total", kp_json_number(round(function->total.weight)));
        json_object_array_add(list, row);
    }
    return list;
}

/* The steps of a VM share one table of nodes, each a parent's number and a label. Node 0 is the VM.
 */
typedef struct {
    KpHtmlLabels *page;
    KpInterner nodes;
    GString *node_lines;
    double unit; /* The weight that counts as 1. */
    double min_share;
} Steps;

static uint32_t node_number(Steps *steps, uint32_t parent, uint32_t label)
{
    uint32_t n_known = steps->nodes.count;
    uint32_t index = kp_interner_add(&steps->nodes, (uint64_t[]){parent, label}, 2);

    if (index == n_known)
        add_line(steps->node_lines, (int64_t[]){parent, shown_index(steps->page, label)}, 2);
    return index + 1;
}

static void add_weight(const Steps *steps, GString *lines, uint32_t number, double weight)
{
    long long count = llround(weight / steps->unit);

    if (count > 0)
        add_line(lines, (int64_t[]){number, count}, 2);
}

/* Each node has the weight that none of its listed children has, so most need no line. */
static json_object *step_flame_json(Steps *steps, const KpVmPaths *step)
{
    KpCallQuery query = {.by_name = true, .min_share = steps->min_share};
    g_autoptr(GArray) nodes = kp_call_tree_new(steps->page->paths, step, &query);
    g_autoptr(GString) lines = g_string_new(NULL);
    struct {
        uint32_t number;
        double rest;
    } open[KP_MAX_PATH_LABELS + 1] = {{0, step->amount.weight}};
    uint32_t n_open = 1;

    KP_EACH (const KpCallNode, node, nodes) {
        for (; n_open > node->depth + 1; n_open--)
            add_weight(steps, lines, open[n_open - 1].number, open[n_open - 1].rest);
        open[node->depth].rest -= node->total.weight;
        open[n_open].number = node_number(steps, open[node->depth].number, node->label);
        open[n_open++].rest = node->total.weight;
    }
    while (n_open-- > 0)
        add_weight(steps, lines, open[n_open].number, open[n_open].rest);
    return json_object_new_string_len(lines->str, (int)lines->len);
}

static json_object *step_functions_json(Steps *steps, const KpVmPaths *step)
{
    g_autoptr(GArray) functions = kp_functions_new(steps->page->paths, step);
    g_autoptr(GString) lines = g_string_new(NULL);

    for (guint i = 0; i < MIN(functions->len, MAX_STEP_FUNCTIONS); i++) {
        const KpCallNode *function = &g_array_index(functions, KpCallNode, i);

        if (function->self.weight >= step->amount.weight * steps->min_share / 4)
            add_weight(steps, lines, shown_index(steps->page, function->label),
                       function->self.weight);
    }
    return json_object_new_string_len(lines->str, (int)lines->len);
}

static json_object *steps_json(Steps *steps, const KpVmPaths *vm)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < steps->page->n_steps; i++) {
        KpVmPaths step = kp_vm_in_step(vm, i);
        uint64_t weights[KP_N_MODES] = {0};
        json_object *object = json_object_new_object(), *modes = json_object_new_array();

        KP_EACH (const KpStackPart, part, step.parts)
            weights[vm->profile->stacks[part->stack].mode] += part->weight;
        for (KpMode mode = 0; mode < KP_N_MODES; mode++)
            json_object_array_add(modes, kp_json_count(weights[mode]));
        kp_json_put(object, "samples", kp_json_count(step.amount.samples));
        kp_json_put(object, "modes", modes);
        kp_json_put(object, "flame", step_flame_json(steps, &step));
        kp_json_put(object, "functions", step_functions_json(steps, &step));
        json_object_array_add(list, object);
    }
    return list;
}

void kp_html_add_samples(KpHtmlLabels *page, const KpVmPaths *vm, json_object *object)
{
    put_amount(object, vm->amount);
    kp_json_put(object, "sampled_s",
                kp_json_seconds(kp_rate_time_ns(page->paths->profile, vm->profile)));
    kp_json_put(object, "flame", flame_json(page, vm));
    kp_json_put(object, "functions", functions_json(page, vm));
    if (!vm->amount.samples || !vm->profile->steps || !page->n_steps)
        return;

    size_t n_parts = MAX(STEP_PARTS / page->paths->vms->len / page->n_steps, MIN_STEP_PARTS);
    g_autoptr(GString) node_lines = g_string_new(NULL);
    Steps steps = {page, .node_lines = node_lines,
                   .unit = MAX(vm->amount.weight / (double)vm->amount.samples, 1),
                   .min_share = 1.0 / (double)n_parts};

    kp_json_put(object, "sample_steps", steps_json(&steps, vm));
    kp_json_put(object, "nodes", json_object_new_string(node_lines->str));
    kp_json_put(object, "unit", kp_json_number(steps.unit));
    kp_json_put(object, "least_share", kp_json_number(steps.min_share));
    kp_interner_clear(&steps.nodes);
}
