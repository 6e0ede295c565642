#include "src/profile/rows.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/interner.h"
#include "base/text.h"
#include "base/units.h"
#include "src/profile/namesakes.h"

bool kp_sort_keys_parse(const char *text, KpSortKeys *keys, GError **error)
{
    /* perf's own spellings work too. */
    static const GDebugKey names[] = {
        {"vm", 0},
        {"vcpu", KP_SORT_VCPU},
        {"task", KP_SORT_TASK | KP_SORT_ANY_PID},
        {"comm", KP_SORT_TASK | KP_SORT_ANY_PID},
        {"pid", KP_SORT_TASK},
        {"mode", KP_SORT_MODE},
        {"module", KP_SORT_MODE | KP_SORT_MODULE},
        {"dso", KP_SORT_MODE | KP_SORT_MODULE},
        {"symbol", KP_SORT_DEFAULT},
        {"sym", KP_SORT_DEFAULT},
        {"srcline", KP_SORT_DEFAULT | KP_SORT_SRCLINE},
    };
    g_auto(GStrv) words = g_strsplit(!text ? "symbol" : *text ? text : ",", ",", -1);
    bool by_pid = false;

    *keys = 0;
    for (char **word = words; *word; word++) {
        size_t i = 0;

        g_strstrip(*word);
        while (i < G_N_ELEMENTS(names) && g_ascii_strcasecmp(*word, names[i].key) != 0)
            i++;
        if (i == G_N_ELEMENTS(names))
            return kp_fail(error, KP_ERROR_USAGE,
                           "there is no sort key '%s'\n"
                           "Give some of vm, vcpu, task, pid, mode, module, symbol and srcline.",
                           kp_shown(*word));
        *keys |= names[i].value;
        by_pid |= names[i].value == KP_SORT_TASK;
    }
    *keys &= by_pid ? ~KP_SORT_ANY_PID : ~0;
    return true;
}

KpDetail kp_sort_keys_detail(KpSortKeys keys)
{
    return (keys & KP_SORT_VCPU ? KP_DETAIL_THREADS : 0) |
           (keys & (KP_SORT_SRCLINE | KP_SORT_OFFSET) ? KP_DETAIL_ADDRESSES : 0);
}

static uint64_t vcpu_number(const KpThreadRecord *thread)
{
    return thread->role == KP_ROLE__VCPU && thread->vcpu != KP_NO_VCPU ? thread->vcpu : KP_UNKNOWN;
}

static void add_source_line(const KpNamedProfile *named, const KpFrame *frame, KpRowKey *key)
{
    KpSourceLine lines[KP_MAX_INLINE_DEPTH];
    size_t n_lines = frame->address
                         ? kp_resolver_source(named->resolver, frame->space, frame->address, lines)
                         : 0;
    g_autoptr(GString) text = g_string_new(NULL);

    for (size_t i = 0; i + 1 < n_lines; i++)
        g_string_append_printf(text, "%s%s", i ? " < " : "",
                               lines[i].function ? lines[i].function : "?");
    key->inlined = kp_named_intern(named, text->str);
    if (n_lines && lines[0].file)
        key->srcline =
            kp_named_intern(named, kp_format("%s:%u", lines[0].file, (unsigned)lines[0].line));
}

static void add_place_in_function(const KpNamedProfile *named, const KpFrame *frame,
                                  KpSortKeys keys, const GArray *namesakes, KpRowKey *key)
{
    if (keys & KP_SORT_SRCLINE)
        add_source_line(named, frame, key);
    /* Where there is no line, the offset is the next best thing. */
    if (!(keys & KP_SORT_OFFSET) || key->srcline || !frame->name.symbol)
        return;

    uint64_t offset = frame->address - frame->name.start;
    key->offset =
        kp_named_intern(named, namesakes ? kp_format("+0x%" PRIx64 " #%u", offset,
                                                     kp_namesake_number(namesakes, named, frame))
                                         : kp_format("+0x%" PRIx64, offset));
}

static KpRowKey key_of(const KpNamedProfile *named, const KpStack *stack, KpSortKeys keys,
                       const GArray *namesakes)
{
    const KpFrame *frame = kp_stack_leaf(named, stack);
    KpRowKey key = {.vcpu = KP_UNKNOWN, .tid = KP_UNKNOWN, .guest_pid = KP_UNKNOWN};

    if (keys & KP_SORT_VCPU) {
        /* The totals know the thread that took its place in the VM's last process. */
        const KpThreadTotals *totals = kp_totals_thread(named->totals, stack->thread);
        const KpThreadRecord *thread =
            totals ? totals->record : kp_record_index_thread(named->record_index, stack->thread);

        key.role = kp_role_name(thread->role);
        key.vcpu = vcpu_number(thread);
        key.tid = thread->role == KP_ROLE__VCPU ? (uint32_t)thread->tid : KP_UNKNOWN;
    }
    if (keys & KP_SORT_TASK && stack->context && *stack->context->guest_comm) {
        key.comm = kp_named_intern(named, stack->context->guest_comm);
        key.guest_pid = (uint32_t)stack->context->guest_pid;
    }
    if (keys & KP_SORT_MODE)
        key.mode = kp_mode_name(stack->mode);
    if (keys & KP_SORT_MODULE)
        key.module = frame->name.module;
    if (keys & KP_SORT_SYMBOL)
        key.symbol = frame->name.symbol;
    add_place_in_function(named, frame, keys, namesakes, &key);
    return key;
}

/* Equal shares keep one order from run to run. */
static int largest_first(const void *left, const void *right)
{
    const KpRow *a = left;
    const KpRow *b = right;

    return KP_COMPARE(b->weight, a->weight) ?: g_strcmp0(a->key.symbol, b->key.symbol) ?: g_strcmp0(a->key.mode, b->key.mode) ?: g_strcmp0(a->key.module, b->key.module) ?: g_strcmp0(a->key.srcline, b->key.srcline) ?: g_strcmp0(a->key.offset, b->key.offset) ?: KP_COMPARE(a->key.guest_pid, b->key.guest_pid) ?: KP_COMPARE(a->key.tid, b->key.tid) ?: g_strcmp0(a->key.inlined, b->key.inlined);
}

GArray *kp_rows(const KpNamedProfile *named, const KpVmProfile *vm, const KpRowQuery *query)
{
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(KpRow));
    g_auto(KpInterner) keys = {0};
    g_autoptr(GArray) namesakes = query->keys & KP_SORT_OFFSET && query->symbol
                                      ? kp_namesakes_new(named, vm, query->symbol)
                                      : NULL;

    for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++) {
        if ((query->guest_only && !kp_mode_is_guest(stack->mode)) ||
            (query->symbol &&
             g_strcmp0(kp_stack_leaf(named, stack)->name.symbol, query->symbol) != 0))
            continue;

        KpRow first = {key_of(named, stack, query->keys, namesakes)};
        uint64_t words[sizeof(KpRowKey) / sizeof(uint64_t)];
        memcpy(words, &first.key, sizeof(words));
        if (query->keys & KP_SORT_ANY_PID)
            words[offsetof(KpRowKey, guest_pid) / sizeof(uint64_t)] = 0;
        uint32_t index = kp_interner_add(&keys, words, G_N_ELEMENTS(words));
        if (index == rows->len) {
            g_array_append_val(rows, first);
            if (query->keys & KP_SORT_SRCLINE && first.key.symbol && !first.key.srcline)
                kp_sink_note(&vm->notes->sink, vm->record->vm,
                             kp_resolver_source_problem(named->resolver,
                                                        kp_stack_leaf(named, stack)->space));
        }

        KpRow *row = &g_array_index(rows, KpRow, index);
        if (row->key.guest_pid != first.key.guest_pid)
            row->key.guest_pid = KP_UNKNOWN;
        row->samples += stack->samples;
        row->weight += stack->weight;
        row->share = kp_share(row->weight, vm->weight);
    }
    g_array_sort(rows, largest_first);
    return rows;
}

static int by_vcpu(const void *left, const void *right)
{
    const KpTimeRow *a = left, *b = right;

    return KP_COMPARE(a->vcpu, b->vcpu) ?: KP_COMPARE(a->tid, b->tid);
}

GArray *kp_time_rows(const KpNamedProfile *named, const KpVmProfile *vm)
{
    KpTimeRow by_role[KP_ROLE__VHOST + 1];
    const KpVmTotals *totals = kp_totals_vm(named->totals, vm->record->vm);
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(KpTimeRow));

    for (size_t role = 0; role < G_N_ELEMENTS(by_role); role++)
        by_role[role] = (KpTimeRow){kp_role_name(role), KP_UNKNOWN, KP_UNKNOWN};

    for (guint i = 0; totals && i < totals->threads->len; i++) {
        const KpThreadRecord *thread = ((KpThreadTotals *)totals->threads->pdata[i])->record;
        KpBudget budget = kp_thread_budget(totals->threads->pdata[i]);

        if (!kp_vcpus_include(named->vcpus, thread) ||
            (size_t)thread->role >= G_N_ELEMENTS(by_role) || !kp_budget_total_ns(&budget))
            continue;
        kp_budget_add(&by_role[thread->role].budget, &budget);
        by_role[thread->role].threads++;
        if (thread->role == KP_ROLE__VCPU)
            KP_APPEND(rows, (KpTimeRow){kp_role_name(thread->role), vcpu_number(thread),
                                        (uint32_t)thread->tid, 1, budget});
    }
    g_array_sort(rows, by_vcpu);
    g_array_prepend_val(rows, by_role[KP_ROLE__VCPU]);
    for (size_t role = KP_ROLE__EMULATOR; role < G_N_ELEMENTS(by_role); role++)
        if (by_role[role].threads)
            g_array_append_val(rows, by_role[role]);
    return rows;
}
