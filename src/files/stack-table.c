#include "src/files/stack-table.h"

/* At these sizes the table starts again, which bounds the memory of its writer and its readers. */
#define MAX_STACKS (1 << 19)
#define MAX_CALLERS (1 << 22)
#define MAX_DEPTH (2 * (size_t)KP_MAX_CALLERS)
/* Sharing only shortens a file, so it stops here and takes no more of the writer's memory. */
#define MAX_TAILS (1 << 19)
/* Of a whole file. A few bytes can claim that many are missing, and each takes time and memory. */
#define MAX_MISSING (4 * (size_t)MAX_CALLERS)

void kp_stack_writer_init(KpStackWriter *writer)
{
    *writer = (KpStackWriter){
        .tail_uses = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
        .leaves = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        .added = g_byte_array_new(),
    };
}

/* Returns how many outer callers an earlier stack has too, and sets `earlier` to that stack. */
static size_t find_shared(KpStackWriter *writer, uint32_t stack, const uint64_t *callers,
                          size_t depth, uint32_t *earlier)
{
    uint64_t key[2] = {0};
    size_t n_shared = 0;

    for (size_t i = depth; i-- > 0 && writer->tails.count < MAX_TAILS;) {
        key[1] = callers[i];
        uint32_t tail = kp_interner_add(&writer->tails, key, G_N_ELEMENTS(key));

        if (tail == writer->tail_uses->len) {
            g_array_append_val(writer->tail_uses, stack);
        } else {
            *earlier = g_array_index(writer->tail_uses, uint32_t, tail);
            n_shared++;
        }
        key[0] = tail + 1;
    }
    return n_shared;
}

static uint8_t *put_address(uint8_t *at, KpStackWriter *writer, uint64_t address)
{
    uint32_t n_known = writer->addresses.count;
    uint32_t index = kp_interner_add(&writer->addresses, &address, 1);

    if (index < n_known)
        return kp_put_number(at, index + 1);
    return kp_put_change(kp_put_number(at, 0), &writer->last_address, address);
}

static void define(KpStackWriter *writer, uint32_t stack, const KpSample *sample,
                   const uint64_t *callers)
{
    size_t depth = (size_t)sample->n_kernel_callers + sample->n_user_callers;
    uint8_t bytes[(MAX_DEPTH + 5) * (KP_MAX_NUMBER_BYTES + 1)];
    uint32_t earlier = 0;
    size_t n_shared = find_shared(writer, stack, callers, depth, &earlier);
    uint8_t *at = kp_put_number(bytes, sample->n_kernel_callers);

    at = kp_put_number(kp_put_number(at, sample->n_user_callers), n_shared);
    if (n_shared)
        at = kp_put_number(at, stack - earlier);
    for (size_t i = depth - n_shared; i-- > 0;)
        at = put_address(at, writer, callers[i]);
    at = kp_put_change(at, &writer->last_address, sample->address);
    g_byte_array_append(writer->added, bytes, at - bytes);
    g_array_append_val(writer->leaves, sample->address);
    writer->n_callers += depth;
}

uint32_t kp_stack_writer_add(KpStackWriter *writer, const KpSample *sample, uint64_t *leaf)
{
    uint64_t key[1 + MAX_DEPTH];
    size_t n_words = 1;

    key[0] = sample->n_kernel_callers;
    for (size_t i = 0; i < sample->n_kernel_callers; i++)
        key[n_words++] = sample->kernel_callers[i];
    for (size_t i = 0; i < sample->n_user_callers; i++)
        key[n_words++] = sample->user_callers[i];

    uint32_t stack = kp_interner_add(&writer->stacks, key, n_words);
    if (stack == writer->leaves->len)
        define(writer, stack, sample, key + 1);
    *leaf = g_array_index(writer->leaves, uint64_t, stack);
    return stack;
}

bool kp_stack_writer_is_full(const KpStackWriter *writer)
{
    return writer->stacks.count == MAX_STACKS || writer->n_callers + MAX_DEPTH > MAX_CALLERS;
}

void kp_stack_writer_end_chunk(KpStackWriter *writer, GByteArray *out)
{
    kp_append_number(out, writer->generation);
    kp_append_number(out, writer->first_stack);
    kp_append_number(out, writer->first_address);
    kp_append_number(out, writer->stacks.count - writer->first_stack);
    g_byte_array_append(out, writer->added->data, writer->added->len);
    if (kp_stack_writer_is_full(writer)) {
        uint64_t generation = writer->generation + 1;

        kp_stack_writer_clear(writer);
        kp_stack_writer_init(writer);
        writer->generation = generation;
    }
    g_byte_array_set_size(writer->added, 0);
    writer->first_stack = writer->stacks.count;
    writer->first_address = writer->addresses.count;
    writer->last_address = 0;
}

void kp_stack_writer_clear(KpStackWriter *writer)
{
    kp_interner_clear(&writer->stacks);
    kp_interner_clear(&writer->addresses);
    kp_interner_clear(&writer->tails);
    g_array_unref(writer->tail_uses);
    g_array_unref(writer->leaves);
    g_byte_array_unref(writer->added);
}

typedef struct {
    uint64_t address;
    bool is_known;
} Address;

void kp_stack_reader_init(KpStackReader *reader)
{
    *reader = (KpStackReader){
        .stacks = g_array_new(FALSE, TRUE, sizeof(KpStoredStack)),
        .callers = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        .addresses = g_array_new(FALSE, TRUE, sizeof(Address)),
    };
}

/* Takes the number that a list's next item has. Those before it that the list lacks are unknown. */
static void take_first(KpStackReader *reader, KpCursor *cursor, GArray *list, size_t max)
{
    size_t first = kp_take_up_to(cursor, MIN(max, list->len + MAX_MISSING - reader->n_missing));

    cursor->malformed |= first < list->len;
    if (cursor->malformed)
        return;
    reader->n_missing += first - list->len;
    g_array_set_size(list, first);
}

static Address take_address(KpStackReader *reader, KpCursor *cursor, uint64_t *last_address)
{
    size_t number = kp_take_up_to(cursor, reader->addresses->len);

    if (number)
        return g_array_index(reader->addresses, Address, number - 1);
    Address address = {kp_take_change(cursor, last_address), true};
    g_array_append_val(reader->addresses, address);
    return address;
}

/* False if the earlier stack is not known. */
static bool take_shared(const KpStackReader *reader, KpCursor *cursor, uint64_t *callers,
                        size_t n_shared)
{
    size_t distance = kp_take_up_to(cursor, reader->stacks->len);

    cursor->malformed |= !distance;
    if (cursor->malformed)
        return false;
    KpStoredStack earlier =
        g_array_index(reader->stacks, KpStoredStack, reader->stacks->len - distance);
    size_t depth = (size_t)earlier.n_kernel_callers + earlier.n_user_callers;

    if (!earlier.is_known || depth < n_shared)
        return false;
    memcpy(callers,
           &g_array_index(reader->callers, uint64_t, earlier.first_caller + depth - n_shared),
           n_shared * sizeof(*callers));
    return true;
}

static void take_stack(KpStackReader *reader, KpCursor *cursor, uint64_t *last_address)
{
    uint64_t callers[MAX_DEPTH];
    KpStoredStack stack = {.first_caller = reader->callers->len};

    stack.n_kernel_callers = kp_take_up_to(cursor, KP_MAX_CALLERS);
    stack.n_user_callers = kp_take_up_to(cursor, KP_MAX_CALLERS);
    size_t depth = (size_t)stack.n_kernel_callers + stack.n_user_callers;
    size_t n_shared = kp_take_up_to(cursor, depth);

    stack.is_known = !n_shared || take_shared(reader, cursor, callers + depth - n_shared, n_shared);
    for (size_t i = depth - n_shared; i-- > 0;) {
        Address caller = take_address(reader, cursor, last_address);

        callers[i] = caller.address;
        stack.is_known &= caller.is_known;
    }
    stack.leaf = kp_take_change(cursor, last_address);
    cursor->malformed |=
        reader->callers->len + depth > MAX_CALLERS || reader->addresses->len > MAX_CALLERS;
    if (cursor->malformed)
        return;
    if (stack.is_known)
        g_array_append_vals(reader->callers, callers, depth);
    g_array_append_val(reader->stacks, stack);
}

void kp_stack_reader_take(KpStackReader *reader, KpCursor *cursor)
{
    uint64_t generation = kp_take_number(cursor);
    uint64_t last_address = 0;

    if (generation != reader->generation) {
        reader->generation = generation;
        g_array_set_size(reader->stacks, 0);
        g_array_set_size(reader->callers, 0);
        g_array_set_size(reader->addresses, 0);
    }
    take_first(reader, cursor, reader->stacks, MAX_STACKS);
    take_first(reader, cursor, reader->addresses, MAX_CALLERS);
    for (size_t n_stacks = kp_take_up_to(cursor, MAX_STACKS - reader->stacks->len);
         n_stacks && !cursor->malformed; n_stacks--)
        take_stack(reader, cursor, &last_address);
}

static void pass_over_stack(KpCursor *cursor)
{
    size_t depth = kp_take_up_to(cursor, KP_MAX_CALLERS);

    depth += kp_take_up_to(cursor, KP_MAX_CALLERS);
    size_t n_shared = kp_take_up_to(cursor, depth);
    if (n_shared)
        kp_take_number(cursor);
    for (size_t i = n_shared; i < depth; i++)
        if (!kp_take_number(cursor))
            kp_take_number(cursor);
    kp_take_number(cursor);
}

bool kp_stacks_pass_over(KpCursor *cursor)
{
    kp_take_number(cursor);
    uint64_t first_stack = kp_take_number(cursor);
    kp_take_number(cursor);
    size_t n_stacks = kp_take_up_to(cursor, MAX_STACKS);

    for (size_t i = 0; i < n_stacks && !cursor->malformed; i++)
        pass_over_stack(cursor);
    return first_stack || n_stacks;
}

void kp_stack_reader_clear(KpStackReader *reader)
{
    g_array_unref(reader->stacks);
    g_array_unref(reader->callers);
    g_array_unref(reader->addresses);
}
