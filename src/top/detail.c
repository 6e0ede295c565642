#include "src/top/detail.h"

#include <inttypes.h>

#include "base/units.h"
#include "src/output/report.h"
#include "src/output/vm-tables.h"

#define LEAST_CALLER_SHARE 0.002

void kp_top_detail_clear(KpTopDetail *detail)
{
    g_clear_pointer(&detail->functions, g_array_unref);
    g_clear_pointer(&detail->tasks, g_array_unref);
    g_clear_pointer(&detail->callers, g_array_unref);
    g_clear_pointer(&detail->notes, g_ptr_array_unref);
    g_clear_pointer(&detail->texts, g_string_chunk_free);
    g_clear_pointer(&detail->summary, g_free);
}

void kp_top_detail_fail(KpTopDetail *detail, const GError *error)
{
    kp_top_detail_clear(detail);
    detail->notes = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(detail->notes, g_strdup(error->message));
}

static char *summary_of(const KpNamedProfile *named, const KpVmProfile *vm)
{
    const KpRunRecord *run = named->record_index->run;
    GString *text = g_string_new(NULL);

    g_string_printf(text, "%s of %s", kp_counted(kp_total_samples(vm), "sample"), named->event);
    if (run->guest_only || run->host_only)
        g_string_append(text, run->guest_only ? ", only in the guest" : ", only in the host");
    else if (vm->weight && !vm->samples[KP_MODE_UNKNOWN])
        g_string_append_printf(
            text, ": guest %.0f%%, host %.0f%%",
            100 * kp_share(vm->weights[KP_MODE_GUEST_KERNEL] + vm->weights[KP_MODE_GUEST_USER],
                           vm->weight),
            100 * kp_share(vm->weights[KP_MODE_HOST_KERNEL] + vm->weights[KP_MODE_HOST_USER],
                           vm->weight));
    if (named->totals->sum.lost_samples)
        g_string_append_printf(text, "; %" PRIu64 " lost", named->totals->sum.lost_samples);
    return g_string_free(text, FALSE);
}

/* Copies the names that came from the guest, because they are freed with the profile. */
static GArray *keep_rows(KpTopDetail *detail, GArray *rows)
{
    KP_EACH (KpRow, row, rows) {
        row->key.comm = g_string_chunk_insert(detail->texts, row->key.comm ?: "");
        row->key.module = g_string_chunk_insert(detail->texts, row->key.module ?: "");
    }
    return rows;
}

static void copy_texts(const KpNotes *notes, GPtrArray *texts)
{
    for (size_t i = 0; i < notes->count; i++)
        g_ptr_array_add(texts, g_strdup(notes->all[i]->text));
}

static bool is_of_task(const KpStack *stack, KpTopFocus focus)
{
    return !focus.comm || (stack->context && kp_mode_is_guest(stack->mode) &&
                           (uint64_t)stack->context->guest_pid == focus.guest_pid &&
                           g_str_equal(stack->context->guest_comm, focus.comm));
}

static void take_callers(KpTopDetail *detail, const KpNamedProfile *named, const KpVmProfile *vm)
{
    KpNamedProfile alone = *named;
    g_autoptr(GArray) vms = alone.vms = g_array_new(FALSE, FALSE, sizeof(KpVmProfile));
    KpCallQuery query = {
        .callers = true, .symbol = detail->focus.symbol, .min_share = LEAST_CALLER_SHARE};

    g_array_append_vals(vms, vm, 1);
    g_autoptr(KpPaths) paths = kp_paths_new(&alone, NULL, false);
    detail->callers =
        kp_calls_rows(paths, &g_array_index(paths->vms, KpVmPaths, 0), &query, detail->texts);
}

/* Shares are of the samples of the focus's task. */
static void take_functions(KpTopDetail *detail, const KpNamedProfile *named, const KpVmProfile *vm)
{
    g_autofree KpStack *stacks = g_new(KpStack, vm->n_stacks + 1);
    KpVmProfile task = {vm->record, stacks, .notes = vm->notes};

    for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++) {
        if (!is_of_task(stack, detail->focus))
            continue;
        stacks[task.n_stacks++] = *stack;
        task.samples[stack->mode] += stack->samples;
        task.weights[stack->mode] += stack->weight;
        task.weight += stack->weight;
    }
    detail->functions = keep_rows(detail, kp_rows(named, &task, &(KpRowQuery){KP_SORT_DEFAULT}));
    if (detail->focus.symbol)
        take_callers(detail, named, &task);
}

void kp_top_detail_take(KpTopDetail *detail, const KpNamedProfile *named, const KpVmProfile *vm,
                        KpTopFocus focus)
{
    kp_top_detail_clear(detail);
    detail->texts = g_string_chunk_new(1024);
    detail->summary = summary_of(named, vm);
    detail->focus = focus;
    detail->has_stacks = named->record_index->run->has_stacks;
    take_functions(detail, named, vm);
    if (named->record_index->run->has_tasks)
        detail->tasks =
            keep_rows(detail, kp_rows(named, vm, &(KpRowQuery){KP_SORT_TASK, .guest_only = true}));

    detail->notes = g_ptr_array_new_with_free_func(g_free);
    copy_texts(vm->notes, detail->notes);
    copy_texts(named->notes, detail->notes);
}
