#include "src/profile/namesakes.h"

#include <stdlib.h>

#include "base/program-address.h"
#include "base/units.h"

typedef struct {
    const char *module;
    KpSpace space;
    GBytes *build_id; /* Only for a guest's program. */
    uint64_t start;
} Function;

/* Copies of a guest's program have addresses of their own, and are still the same code. */
static Function function_of(const KpNamedProfile *named, const KpFrame *frame)
{
    KpProgramFacts facts = {0};

    kp_resolver_program(named->resolver, frame->space, frame->address, &facts);
    return (Function){frame->name.module, frame->space, facts.build_id,
                      facts.build_id ? kp_address_in_file(frame->name.start) : frame->name.start};
}

static int by_place(const Function *a, const Function *b)
{
    return g_strcmp0(a->module, b->module) ?: KP_COMPARE(a->space.mode, b->space.mode) ?: KP_COMPARE(a->space.vm, b->space.vm) ?: KP_COMPARE(a->space.boot, b->space.boot);
}

static int by_address(const void *left, const void *right)
{
    const Function *a = left, *b = right;
    int by_build = a->build_id && b->build_id ? g_bytes_compare(a->build_id, b->build_id)
                                              : !b->build_id - !a->build_id;

    return by_place(a, b) ?: by_build ?: KP_COMPARE(a->start, b->start);
}

GArray *kp_namesakes_new(const KpNamedProfile *named, const KpVmProfile *vm, const char *symbol)
{
    g_autoptr(GArray) list = g_array_new(false, false, sizeof(Function));
    bool has_namesakes = false;
    guint n_distinct = 0;

    for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++)
        if (g_strcmp0(kp_stack_leaf(named, stack)->name.symbol, symbol) == 0)
            KP_APPEND(list, function_of(named, kp_stack_leaf(named, stack)));
    g_array_sort(list, by_address);

    Function *all = (Function *)list->data;
    for (guint i = 0; i < list->len; i++) {
        if (n_distinct && by_address(&all[n_distinct - 1], &all[i]) == 0)
            continue;
        /* A function that only moved, in a reboot or a restart, is no namesake of itself. */
        has_namesakes |= n_distinct && by_place(&all[n_distinct - 1], &all[i]) == 0;
        all[n_distinct++] = all[i];
    }
    g_array_set_size(list, n_distinct);
    return has_namesakes ? g_steal_pointer(&list) : NULL;
}

unsigned kp_namesake_number(const GArray *namesakes, const KpNamedProfile *named,
                            const KpFrame *frame)
{
    Function wanted = function_of(named, frame);
    const Function *all = (const Function *)namesakes->data;
    const Function *found = bsearch(&wanted, all, namesakes->len, sizeof(wanted), by_address);

    return (unsigned)(found - all) + 1;
}
