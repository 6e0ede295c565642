#include "src/guest/contexts.h"

#include <string.h>

#include "base/hash.h"
#include "base/notes.h"

#define MAX_PER_VM (1U << 19)
/* Once half of the indexes are gone, the rest are kept for the VMs that have few. */
#define MAX_PER_VM_WHEN_SCARCE 4096

typedef struct {
    uint32_t n_contexts; /* Those that its samples were the first to need. */
    bool was_noted;
} Account;

struct KpContexts {
    KpSink *sink;
    GHashTable *records; /* KpContextRecord, as a set. */
    GArray *accounts;    /* By VM. */
};

static guint hash_record(const void *key)
{
    const KpContextRecord *record = key;
    uint64_t rest[] = {kp_text_hash(record->exit_reason), (uint32_t)record->guest_pid,
                       record->exit_address, record->has_user_stack + record->user_stack_is_short};

    return kp_hash_bytes(kp_text_hash(record->guest_comm), rest, sizeof(rest));
}

static gboolean records_are_equal(const void *first, const void *second)
{
    const KpContextRecord *a = first;
    const KpContextRecord *b = second;

    return a->guest_pid == b->guest_pid && a->exit_address == b->exit_address &&
           a->has_user_stack == b->has_user_stack &&
           a->user_stack_is_short == b->user_stack_is_short &&
           strcmp(a->guest_comm, b->guest_comm) == 0 && strcmp(a->exit_reason, b->exit_reason) == 0;
}

KpContexts *kp_contexts_new(KpSink *sink)
{
    return KP_NEW((KpContexts){
        sink, g_hash_table_new_full(hash_record, records_are_equal, kp_message_free, NULL),
        g_array_new(false, true, sizeof(Account))});
}

static bool is_empty(const KpContextRecord *record)
{
    return !*record->guest_comm && !*record->exit_reason && !record->has_user_stack;
}

uint32_t kp_contexts_number(KpContexts *contexts, uint32_t vm, const KpContextRecord *fields)
{
    if (is_empty(fields))
        return 0;
    if (vm >= contexts->accounts->len)
        g_array_set_size(contexts->accounts, vm + 1);

    KpContextRecord record = *fields;
    Account *account = &g_array_index(contexts->accounts, Account, vm);
    unsigned n_records = g_hash_table_size(contexts->records);
    unsigned quota = n_records < KP_MAX_INDEX / 2 ? MAX_PER_VM : MAX_PER_VM_WHEN_SCARCE;
    bool has_index = n_records < KP_MAX_INDEX - 1;
    const KpContextRecord *known = g_hash_table_lookup(contexts->records, &record);

    if (!known && account->n_contexts >= quota / 2) {
        record.exit_address = 0;
        known = g_hash_table_lookup(contexts->records, &record);
    }
    /* What is left without the task has few values, so it needs no quota. */
    if (!known && (account->n_contexts >= quota || !has_index)) {
        if (!account->was_noted && *record.guest_comm) {
            account->was_noted = true;
            KP_NOTE(contexts->sink, vm, TOO_MANY_TASKS);
        }
        record.guest_comm = "";
        record.guest_pid = 0;
        known = g_hash_table_lookup(contexts->records, &record);
    }
    if (known || !has_index || is_empty(&record))
        return known ? known->context : 0;
    account->n_contexts++;
    record.context = n_records + 1;
    g_hash_table_add(contexts->records, kp_message_copy(&record));
    KP_SINK_SEND(contexts->sink, CONTEXT, context, &record);
    return record.context;
}

void kp_contexts_free(KpContexts *contexts)
{
    if (!contexts)
        return;
    g_hash_table_unref(contexts->records);
    g_array_unref(contexts->accounts);
    g_free(contexts);
}
