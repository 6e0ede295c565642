#include "src/profile/paths.h"

#include <math.h>

#include "base/units.h"
#include "src/profile/baseline.h"

/* A stack without callers: an exit, its guest function, and where the sample fell. */
#define BARE_FRAMES 3
/* Standard deviations. A list has hundreds of functions, so two would let chance through. */
#define NOISE_WIDTH 3
/* Standard deviations say little about very few samples, which one side may weigh far more. */
#define NOISE_SAMPLES 2.5

/* The paths of the VM that was last asked for. */
typedef struct KpOpenVm {
    const KpVmRecord *record;
    GArray *numbers;
    GArray *of_stacks; /* A KpPath for each of its stacks, and then for each of its baseline's. */
    GArray *merged;
    GArray *of_step;
} OpenVm;

bool kp_event_is_clock(const char *event)
{
    return event && (g_str_has_prefix(event, "cpu-clock") || g_str_has_prefix(event, "task-clock"));
}

/* Gives each VM that has none yet the first of `unmatched` that is the same. */
static void match(GArray *vms, GPtrArray *unmatched,
                  bool (*same)(const KpVmRecord *, const KpVmRecord *))
{
    KP_EACH (KpVmPaths, vm, vms)
        for (guint j = 0; j < unmatched->len && !vm->baseline; j++)
            if (same(vm->record, ((const KpVmProfile *)unmatched->pdata[j])->record))
                vm->baseline = g_ptr_array_remove_index(unmatched, j);
}

static void add_baseline_vms(GArray *vms, const KpNamedProfile *baseline)
{
    g_autoptr(GPtrArray) unmatched = g_ptr_array_new();

    KP_EACH (KpVmProfile, vm, baseline->vms)
        g_ptr_array_add(unmatched, vm);
    /* One VM in each can only be meant to be compared, whatever they are called. */
    if (vms->len == 1 && unmatched->len == 1)
        g_array_index(vms, KpVmPaths, 0).baseline = g_ptr_array_remove_index(unmatched, 0);
    match(vms, unmatched, kp_vms_have_same_uuid);
    match(vms, unmatched, kp_vms_have_same_name);
    KP_EACH_POINTER (const KpVmProfile, gone, unmatched)
        KP_APPEND(vms, (KpVmPaths){.record = gone->record, .baseline = gone});
}

static char *title_of(const GArray *vms, const KpVmRecord *record)
{
    const char *name = *record->name ? record->name : "[unknown]";

    KP_EACH (const KpVmPaths, other, vms)
        if (other->record != record && kp_vms_have_same_name(other->record, record))
            return g_strdup_printf("%s (pid %d)", name, record->pid);
    return g_strdup(name);
}

static double baseline_scale(const KpPaths *paths, const KpVmPaths *vm)
{
    if (!paths->compares_shares)
        return kp_share(kp_rate_time_ns(paths->profile, vm->profile),
                        kp_rate_time_ns(paths->baseline, vm->baseline));
    if (!vm->profile || !vm->profile->weight || !vm->baseline->weight)
        return 1;
    return kp_share(vm->profile->weight, vm->baseline->weight);
}

/* What only one side has would make every stack differ. The result may point into `kept`. */
static KpStack comparable(const KpPaths *paths, const KpNamedProfile *named, KpStack stack,
                          uint32_t kept[BARE_FRAMES])
{
    if (paths->baseline && kp_baseline_differs_in_tasks(paths->baseline, paths->profile))
        stack.context = NULL;
    if (paths->baseline && kp_baseline_differs_in_callers(paths->baseline, paths->profile)) {
        uint32_t n_kept = 0;

        for (uint32_t i = 0; i + 1 < MIN(stack.n_frames, BARE_FRAMES); i++) {
            kept[i] = stack.frames[i];
            n_kept = kp_stack_frame(named, &stack, i)->kind == KP_FRAME_EXIT ? i + 1 : n_kept;
        }
        kept[n_kept] = stack.frames[stack.n_frames - 1];
        stack.frames = kept;
        stack.n_frames = n_kept + 1;
    }
    return stack;
}

/* Until all are added, `numbers` may move, so a path does not yet point there. */
static void add_stacks(const KpPaths *paths, const KpVmPaths *vm, bool of_baseline)
{
    const KpNamedProfile *named = of_baseline ? paths->baseline : paths->profile;
    const KpVmProfile *source = of_baseline ? vm->baseline : vm->profile;
    double scale = source && of_baseline ? baseline_scale(paths, vm) : 0;
    GArray *numbers = paths->open->numbers;

    for (size_t i = 0; source && i < source->n_stacks; i++) {
        uint32_t kept[BARE_FRAMES];
        KpStack stack = comparable(paths, named, source->stacks[i], kept);
        guint first = numbers->len;

        kp_labels_add_stack(paths->labels, named, &stack, numbers);
        KpPath path = {.n_labels = numbers->len - first};
        path.amount = of_baseline ? (KpAmount){.baseline = (double)stack.weight * scale}
                                  : (KpAmount){stack.samples, (double)stack.weight};
        g_array_append_val(paths->open->of_stacks, path);
    }
}

static void label_stacks(const KpPaths *paths, const KpVmPaths *vm)
{
    g_array_set_size(paths->open->numbers, 0);
    g_array_set_size(paths->open->of_stacks, 0);
    add_stacks(paths, vm, false);
    add_stacks(paths, vm, true);
}

static int by_labels(const void *left, const void *right)
{
    const KpPath *a = left, *b = right;

    for (uint32_t i = 0; i < MIN(a->n_labels, b->n_labels); i++)
        if (a->labels[i] != b->labels[i])
            return a->labels[i] < b->labels[i] ? -1 : 1;
    return (int)a->n_labels - (int)b->n_labels;
}

static void sort_and_merge(GArray *array)
{
    KpPath *paths = (KpPath *)array->data;
    guint kept = 0;

    g_array_sort(array, by_labels);
    for (guint i = 0; i < array->len; i++) {
        if (kept && by_labels(&paths[kept - 1], &paths[i]) == 0)
            kp_amount_add(&paths[kept - 1].amount, paths[i].amount);
        else
            paths[kept++] = paths[i];
    }
    g_array_set_size(array, kept);
}

static void open_vm(const KpPaths *paths, const KpVmPaths *vm)
{
    OpenVm *open = paths->open;
    guint first = 0;

    open->record = vm->record;
    label_stacks(paths, vm);
    KP_EACH (KpPath, path, open->of_stacks) {
        path->labels = &g_array_index(open->numbers, uint32_t, first);
        first += path->n_labels;
    }
    g_array_set_size(open->merged, 0);
    g_array_append_vals(open->merged, open->of_stacks->data, open->of_stacks->len);
    sort_and_merge(open->merged);
}

static KpAmount amount_of(const KpStackPart *part)
{
    return (KpAmount){part->samples, (double)part->weight};
}

const GArray *kp_paths_of(const KpPaths *paths, const KpVmPaths *vm)
{
    OpenVm *open = paths->open;

    if (open->record != vm->record)
        open_vm(paths, vm);
    if (!vm->is_step)
        return open->merged;
    g_array_set_size(open->of_step, 0);
    KP_EACH (const KpStackPart, part, vm->parts) {
        KpPath path = g_array_index(open->of_stacks, KpPath, part->stack);

        path.amount = amount_of(part);
        g_array_append_val(open->of_step, path);
    }
    return open->of_step;
}

KpVmPaths kp_vm_in_step(const KpVmPaths *vm, size_t step)
{
    const GPtrArray *steps = vm->profile->steps;
    KpVmPaths narrowed = {vm->record,      vm->profile,
                          vm->baseline,    vm->title,
                          .is_step = true, .parts = step < steps->len ? steps->pdata[step] : NULL};

    KP_EACH (const KpStackPart, part, narrowed.parts)
        kp_amount_add(&narrowed.amount, amount_of(part));
    return narrowed;
}

static void clear_vm(void *vm)
{
    g_free(((KpVmPaths *)vm)->title);
}

/* It also shows the labels every stack, which they need before they are sorted. */
static void sum_vm(const KpPaths *paths, KpVmPaths *vm)
{
    uint64_t n_before = 0;

    label_stacks(paths, vm);
    KP_EACH (const KpPath, path, paths->open->of_stacks)
        kp_amount_add(&vm->amount, path->amount);
    for (KpMode mode = 0; vm->baseline && mode < KP_N_MODES; mode++)
        n_before += vm->baseline->samples[mode];
    if (n_before)
        vm->baseline_period = vm->amount.baseline / (double)n_before;
}

static void list_vms(KpPaths *paths)
{
    KP_EACH (const KpVmProfile, vm, paths->profile->vms)
        KP_APPEND(paths->vms, (KpVmPaths){.record = vm->record, .profile = vm});
    if (paths->baseline)
        add_baseline_vms(paths->vms, paths->baseline);
    KP_EACH (KpVmPaths, vm, paths->vms) {
        vm->title = title_of(paths->vms, vm->record);
        sum_vm(paths, vm);
    }
}

KpPaths *kp_paths_new(const KpNamedProfile *profile, const KpNamedProfile *baseline, bool by_text)
{
    KpPaths *paths = KP_NEW((KpPaths){
        .profile = profile,
        .baseline = baseline,
        .compares_shares = baseline && kp_baseline_compares_shares(baseline, profile),
        .labels = kp_labels_new(by_text),
        .vms = kp_array_new(sizeof(KpVmPaths), clear_vm),
        .open = g_new0(OpenVm, 1),
    });

    paths->open->numbers = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    paths->open->of_stacks = g_array_new(FALSE, FALSE, sizeof(KpPath));
    paths->open->merged = g_array_new(FALSE, FALSE, sizeof(KpPath));
    paths->open->of_step = g_array_new(FALSE, FALSE, sizeof(KpPath));
    list_vms(paths);
    kp_labels_sort(paths->labels);
    paths->by_label = g_new0(uint32_t, kp_labels_count(paths->labels) + 1);
    return paths;
}

/* If nothing changed, both sides sampled one rate, which their pooled counts estimate. */
double kp_amount_noise(const KpVmPaths *vm, KpAmount amount)
{
    double after = vm->amount.samples ? vm->amount.weight / (double)vm->amount.samples : 0;
    double before = vm->baseline_period ?: after;

    after = after ?: before;
    return MAX(NOISE_WIDTH * sqrt(amount.weight * before + amount.baseline * after),
               NOISE_SAMPLES * MAX(before, after));
}

void kp_paths_free(KpPaths *paths)
{
    kp_labels_free(paths->labels);
    g_array_unref(paths->vms);
    g_array_unref(paths->open->numbers);
    g_array_unref(paths->open->of_stacks);
    g_array_unref(paths->open->merged);
    g_array_unref(paths->open->of_step);
    g_free(paths->open);
    g_free(paths->by_label);
    g_free(paths);
}
