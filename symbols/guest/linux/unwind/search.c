/*
 * The search for the stack pointer, which an Intel host cannot read. A stack also holds the remains
 * of calls that have returned, so several of its words can start a chain of calls that looks right.
 * The search finds all such chains, rules out those that the evidence is against, and gives an
 * answer only if the rest go through the same functions.
 */
#include "symbols/guest/linux/unwind/walk.h"

#include <string.h>

#define WORD_BYTES sizeof(uint64_t)
#define MAX_CHAINS 32
#define LONGEST_PROLOGUE_BYTES 256

/* The callers that the sampled function has if the stack pointer is `sp`. */
typedef struct {
    uint64_t sp;
    bool was_seen;    /* The innermost call is known to have led to the sampled function before. */
    bool is_attested; /* That, or the code shows that the call leads there. */
    bool is_ruled_out;
    KpCallers callers;
} Chain;

typedef struct {
    const KpWalk *start;
    KpOrcRule rule;
    unsigned n_pushes;       /* Those of the sampled function. */
    bool may_be_in_epilogue; /* Then its registers can point at the locals that it has freed. */
    unsigned n_chains;
    Chain chains[MAX_CHAINS]; /* The deepest first. */
} Search;

static const KpRegister callee_saved[] = {KP_REGISTER_BX,  KP_REGISTER_FP,  KP_REGISTER_R12,
                                          KP_REGISTER_R13, KP_REGISTER_R14, KP_REGISTER_R15};

static bool returns_into(uint64_t address, const KpSymbol *function)
{
    return address - 1 - function->address < function->size_bytes;
}

/* A callee-saved register has its value from a live frame, so it points at no dead one. */
static bool registers_point_below(const KpWalk *walk, uint64_t sp)
{
    for (size_t i = 0; i < G_N_ELEMENTS(callee_saved); i++)
        if (sp - walk->registers[callee_saved[i]] - 1 < KP_PAGE_BYTES)
            return true;
    return false;
}

/* Recursion is rare, so it is not believed if it needs a pointer never seen to lead there. */
static bool has_doubtful_recursion(const KpWalk *start, const KpCallers *callers)
{
    KpUnwinder *unwinder = start->unwinder;
    KpSymbol callee = start->function;
    bool has_unknown_call = false;

    for (uint32_t i = 0; i < callers->n_addresses; i++) {
        uint64_t address = callers->addresses[i];

        has_unknown_call |= kp_calls_link(unwinder->calls, address, &callee) == KP_LINK_INDIRECT &&
                            !kp_calls_were_seen(unwinder->calls, address, &callee);
        if (returns_into(address, &start->function))
            return has_unknown_call;
        kp_guest_code_function(&unwinder->code, address - 1, &callee);
    }
    return false;
}

static void try_stack_pointer(Search *search, uint64_t sp)
{
    const KpSymbol *sampled = &search->start->function;
    const KpOrcRule *rule = &search->rule;
    KpCalls *calls = search->start->unwinder->calls;
    Chain *chain = &search->chains[search->n_chains];
    KpWalk walk = *search->start;
    uint64_t word = 0;

    /* This spares most words a walk. */
    if (rule->type == KP_ORC_CALL && !rule->is_indirect &&
        (!kp_walk_read(&walk, sp + (uint64_t)rule->offset - WORD_BYTES, &word) ||
         word < KP_X86_TEXT_START))
        return;
    /* After an entry from user mode this may run on the entry stack, which no snapshot has. */
    if (word && kp_walk_in_entry_text(&walk) && !kp_calls_names(calls, word, sampled->address))
        return;
    if (!search->may_be_in_epilogue && registers_point_below(&walk, sp))
        return;
    chain->callers.n_addresses = 0;
    walk.callers = &chain->callers;
    walk.checks_links = true;
    kp_walk_set(&walk, KP_REGISTER_SP, sp);
    if (kp_walk_finish(&walk) == KP_STEP_BROKEN ||
        has_doubtful_recursion(search->start, &chain->callers))
        return;

    chain->sp = sp;
    /* An earlier stack can show it, or the remains of a call that the function made from here. */
    chain->was_seen =
        (kp_walk_read(&walk, sp - WORD_BYTES, &word) && returns_into(word, sampled)) ||
        (chain->callers.n_addresses &&
         kp_calls_were_seen(calls, chain->callers.addresses[0], sampled));
    chain->is_attested =
        chain->was_seen || !chain->callers.n_addresses || rule->type != KP_ORC_CALL ||
        kp_calls_link(calls, chain->callers.addresses[0], sampled) == KP_LINK_DIRECT;
    chain->is_ruled_out = false;
    search->n_chains++;
}

static void try_window(Search *search, const KpStackWindow *window)
{
    /* The sampled function may not have written to the lowest part of its frame yet. */
    uint64_t below_bytes = (uint64_t)MAX(search->rule.offset, 0) / WORD_BYTES * WORD_BYTES;

    for (uint64_t offset = 0;
         offset < below_bytes + window->size_bytes && search->n_chains < MAX_CHAINS;
         offset += WORD_BYTES)
        try_stack_pointer(search, window->address - below_bytes + offset);
}

/* How many callee-saved registers a function pushes. ORC tells a push from a byte like one. */
static unsigned count_pushes(KpUnwinder *unwinder, const KpSymbol *function)
{
    uint8_t bytes[LONGEST_PROLOGUE_BYTES];
    size_t size_bytes = MIN(function->size_bytes, sizeof(bytes));
    unsigned n_pushes = 0;
    KpOrcRule before;
    KpOrcRule after;

    if (!kp_guest_code_read(&unwinder->code, function->address, bytes, size_bytes))
        return 0;
    for (size_t i = 1; i < size_bytes && n_pushes < G_N_ELEMENTS(callee_saved); i++) {
        uint8_t last = bytes[i - 1];

        n_pushes += (last == 0x53 || last == 0x55 ||
                     (i > 1 && bytes[i - 2] == 0x41 && (last & 0xfc) == 0x54)) &&
                    kp_orc_find(unwinder->orc, function->address + i - 1, &before) &&
                    kp_orc_find(unwinder->orc, function->address + i, &after) &&
                    before.offset == (int)((n_pushes + 1) * WORD_BYTES) &&
                    after.offset == before.offset + (int)WORD_BYTES;
    }
    return n_pushes;
}

static bool is_in_a_callee_saved_register(const KpWalk *walk, uint64_t value)
{
    for (size_t i = 0; i < G_N_ELEMENTS(callee_saved); i++)
        if (walk->registers[callee_saved[i]] == value)
            return true;
    return false;
}

/*
 * A function pops what it pushed before it ends in a jump, so the registers then hold those words.
 * Returns how many words show that, or -1 if one shows that it has not popped them.
 */
static int count_popped(const KpWalk *walk, const KpSymbol *function, uint64_t place)
{
    unsigned n_pushes = count_pushes(walk->unwinder, function);
    int n_popped = 0;
    uint64_t word;

    /* From a return address on, the words are those of a function that it jumped to. */
    for (unsigned i = 1; i <= n_pushes && kp_walk_read(walk, place - i * WORD_BYTES, &word) &&
                         !kp_calls_is_return_address(walk->unwinder->calls, word);
         i++) {
        if (!is_in_a_callee_saved_register(walk, word))
            return -1;
        n_popped += word != 0;
    }
    return n_popped;
}

/*
 * `deep` has all the callers of `shallow`, and `n_more` further in. So where `shallow` has the
 * sampled function, `deep` has a rival: which of the two is running in that frame?
 */
static void compare_nested(const Search *search, Chain *deep, Chain *shallow, uint32_t n_more)
{
    const KpWalk *start = search->start;
    const KpSymbol *sampled = &start->function;
    KpUnwinder *unwinder = start->unwinder;
    uint64_t place = shallow->callers.places[0];
    uint64_t inner = deep->callers.addresses[n_more - 1];
    unsigned n_pushes = search->n_pushes;
    KpSymbol rival;

    kp_guest_code_function(&unwinder->code, inner - 1, &rival);
    if (rival.address == sampled->address)
        return;
    if (deep->callers.places[n_more - 1] >= MAX(place - n_pushes * WORD_BYTES, shallow->sp)) {
        /* The sampled function's pushes would have overwritten the rival's call. */
        shallow->is_ruled_out = true;
    } else if (kp_calls_names(unwinder->calls, shallow->callers.addresses[0], sampled->address)) {
        deep->is_ruled_out = true;
    } else if (deep->is_attested && kp_calls_jump(unwinder->calls, &rival, sampled)) {
        /* The rival may have called the sampled function, and then ended in a jump to it. */
        bool has_no_frame = !n_pushes && search->rule.offset == WORD_BYTES;
        int n_popped = has_no_frame ? count_popped(start, &rival, place) : 0;

        shallow->is_ruled_out |=
            n_popped < (shallow->is_attested ? 0 : 1) ||
            (!shallow->was_seen && kp_calls_end_in_return(unwinder->calls, inner));
    } else {
        /* A pointer that has led to the sampled function can also lead to a wrapper of it. */
        deep->is_ruled_out |=
            !deep->is_attested && kp_calls_link(unwinder->calls, shallow->callers.addresses[0],
                                                sampled) == KP_LINK_DIRECT;
        shallow->is_ruled_out |= deep->is_attested && !shallow->is_attested;
    }
}

/* What runs on the way back from an exception stays on the stack until the next one. */
static bool is_leaving_exception(KpUnwinder *unwinder, const KpCallers *callers, uint32_t n_inner)
{
    KpSymbol function;

    for (uint32_t i = 0; i < n_inner; i++)
        if (kp_guest_code_function(&unwinder->code, callers->addresses[i] - 1, &function) &&
            (strstr(function.name, "exit_to_user_mode") || strstr(function.name, "irqentry_exit")))
            return true;
    return false;
}

static void compare(const Search *search, Chain *deep, Chain *shallow)
{
    uint32_t n_shallow = shallow->callers.n_addresses;
    uint32_t n_more = deep->callers.n_addresses - MIN(n_shallow, deep->callers.n_addresses);
    bool is_nested =
        n_more && (!n_shallow || deep->callers.places[n_more] == shallow->callers.places[0]);

    if (is_nested && search->rule.type != KP_ORC_CALL) {
        /* Entry code fits the frame of every exception that is under way, and runs the latest. */
        shallow->is_ruled_out |=
            !is_leaving_exception(search->start->unwinder, &deep->callers, n_more);
    } else if (is_nested && n_shallow) {
        compare_nested(search, deep, shallow, n_more);
    } else {
        deep->is_ruled_out |= shallow->is_attested && !deep->is_attested;
        shallow->is_ruled_out |= deep->is_attested && !shallow->is_attested;
    }
}

/*
 * Whether the scheduler has called the function that changes stacks. Its next call overwrites the
 * return address, so no earlier switch can have left it.
 */
static bool has_called_task_switch(const KpWalk *walk)
{
    const KpStackWindow *window = &walk->snapshot->windows[0];
    uint64_t word;

    for (uint64_t offset = 0; offset < window->size_bytes; offset += WORD_BYTES)
        if (kp_walk_read(walk, window->address + offset, &word) && word >= KP_X86_TEXT_START &&
            kp_calls_names(walk->unwinder->calls, word, walk->unwinder->task_switch))
            return true;
    return false;
}

static bool is_on_next_stack(const KpWalk *walk)
{
    static const uint8_t load_rsp[] = {0x48, 0x8b, 0xa6}; /* mov OFFSET(%rsi), %rsp */
    uint8_t bytes[LONGEST_PROLOGUE_BYTES];
    size_t size_bytes = MIN(walk->ip - walk->function.address, sizeof(bytes));

    if (walk->function.address != walk->unwinder->task_switch)
        return has_called_task_switch(walk);
    return kp_guest_code_read(&walk->unwinder->code, walk->function.address, bytes, size_bytes) &&
           memmem(bytes, size_bytes, load_rsp, sizeof(load_rsp));
}

/* These can run on stacks that no snapshot has, and then the task's stack holds only old calls. */
static bool may_be_on_another_stack(const KpSymbol *function)
{
    static const char *const prefixes[] = {"sync_regs", "fixup_bad_iret",    "exc_nmi",
                                           "exc_debug", "exc_machine_check", "irqentry_nmi_"};

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(function->name, prefixes[i]))
            return true;
    return false;
}

/* NULL if the snapshot lacks the stack in use. */
static const KpStackWindow *choose_window(const KpWalk *walk)
{
    const KpStackWindow *windows = walk->snapshot->windows;

    if (may_be_on_another_stack(&walk->function))
        return NULL;
    if (!is_on_next_stack(walk))
        return &windows[0];
    return walk->snapshot->flags & KP_SNAPSHOT_HAS_CHOSEN_STACK
               ? &windows[windows[1].size_bytes != 0]
               : NULL;
}

/* Two chains through the same functions tell those functions, but not the places in them. */
static bool merge(const KpUnwinder *unwinder, KpCallers *kept, const KpCallers *other)
{
    KpSymbol function;

    if (!other->is_complete || kept->n_addresses != other->n_addresses)
        return false;
    for (uint32_t i = 0; i < kept->n_addresses; i++) {
        if (kept->addresses[i] == other->addresses[i])
            continue;
        if (!kp_guest_code_function(&unwinder->code, kept->addresses[i] - 1, &function) ||
            !returns_into(other->addresses[i], &function))
            return false;
        kept->addresses[i] = function.address + 1;
    }
    return true;
}

void kp_walk_search(const KpWalk *start)
{
    const KpStackWindow *window = choose_window(start);
    g_autofree Search *search = g_new(Search, 1);
    KpCallers *found = NULL;

    search->start = start;
    search->rule = kp_walk_orc_rule(start);
    search->n_pushes = count_pushes(start->unwinder, &start->function);
    search->may_be_in_epilogue =
        search->n_pushes && search->rule.offset <= (int)((search->n_pushes + 1) * WORD_BYTES);
    search->n_chains = 0;
    if (window)
        try_window(search, window);
    if (search->n_chains == MAX_CHAINS)
        return;
    for (unsigned deep = 0; deep < search->n_chains; deep++)
        for (unsigned shallow = deep + 1; shallow < search->n_chains; shallow++)
            compare(search, &search->chains[deep], &search->chains[shallow]);
    for (unsigned i = 0; i < search->n_chains; i++) {
        Chain *chain = &search->chains[i];

        if (chain->is_ruled_out)
            continue;
        found = found ? found : &chain->callers;
        if (!merge(start->unwinder, found, &chain->callers))
            return;
    }
    if (found)
        *start->callers = *found;
}
