#include "base/record-index.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/vm-state.h"

#define MAX_MATCHES_SHOWN 8

static void on_record(KpSink *sink, const KpRecord *record)
{
    kp_record_index_add((KpRecordIndex *)sink, record);
}

KpRecordIndex *kp_record_index_new(void)
{
    KpRecordIndex *index = g_new0(KpRecordIndex, 1);
    KpRunRecord empty = KP_RUN_RECORD__INIT;

    index->run = kp_message_copy(&empty);
    index->vms = g_ptr_array_new_with_free_func(kp_message_free);
    index->threads = g_ptr_array_new_with_free_func(kp_message_free);
    index->contexts = g_ptr_array_new_with_free_func(kp_message_free);
    index->sink.record = on_record;
    for (KpWordKind kind = 0; kind < KP_N_WORD_KINDS; kind++)
        index->first_matches[kind] = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
    return index;
}

static void keep(GPtrArray *messages, uint32_t number, const void *message)
{
    if (number >= KP_MAX_INDEX)
        return;
    if (number >= messages->len)
        g_ptr_array_set_size(messages, (int)number + 1);
    kp_message_free(messages->pdata[number]);
    messages->pdata[number] = kp_message_copy(message);
}

static const void *find(const GPtrArray *messages, uint32_t number)
{
    return number < messages->len ? messages->pdata[number] : NULL;
}

void kp_record_index_add(KpRecordIndex *index, const KpRecord *record)
{
    switch (record->kind_case) {
    case KP_RECORD__KIND_RUN:
        kp_message_free(index->run);
        index->run = kp_message_copy(record->run);
        break;
    case KP_RECORD__KIND_VM:
        keep(index->vms, record->vm->vm, record->vm);
        for (KpWordKind kind = 0; kind < KP_N_WORD_KINDS; kind++)
            g_hash_table_remove_all(index->first_matches[kind]);
        break;
    case KP_RECORD__KIND_THREAD:
        if (find(index->vms, record->thread->vm))
            keep(index->threads, record->thread->thread, record->thread);
        break;
    case KP_RECORD__KIND_CONTEXT:
        keep(index->contexts, record->context->context, record->context);
        break;
    default:
        break;
    }
}

const KpVmRecord *kp_record_index_vm(const KpRecordIndex *index, uint32_t vm)
{
    return find(index->vms, vm);
}

const KpThreadRecord *kp_record_index_thread(const KpRecordIndex *index, uint32_t thread)
{
    return find(index->threads, thread);
}

const KpContextRecord *kp_record_index_context(const KpRecordIndex *index, uint32_t context)
{
    return context ? find(index->contexts, context) : NULL;
}

void kp_record_index_replay(const KpRecordIndex *index, KpSink *sink)
{
    KP_SINK_SEND(sink, RUN, run, index->run);
    for (unsigned i = 0; i < index->vms->len; i++)
        if (index->vms->pdata[i])
            KP_SINK_SEND(sink, VM, vm, index->vms->pdata[i]);
    for (unsigned i = 0; i < index->threads->len; i++)
        if (index->threads->pdata[i])
            KP_SINK_SEND(sink, THREAD, thread, index->threads->pdata[i]);
}

void kp_record_index_free(KpRecordIndex *index)
{
    kp_message_free(index->run);
    g_ptr_array_unref(index->vms);
    g_ptr_array_unref(index->threads);
    g_ptr_array_unref(index->contexts);
    for (KpWordKind kind = 0; kind < KP_N_WORD_KINDS; kind++)
        g_hash_table_unref(index->first_matches[kind]);
    g_free(index);
}

static bool is_number(const char *word, int32_t number)
{
    gint64 value = 0;

    return g_ascii_isdigit(*word) &&
           g_ascii_string_to_signed(word, 10, 1, G_MAXINT32, &value, NULL) && value == number;
}

static bool is_name_and_pid(const KpVmRecord *vm, const char *word)
{
    char mark[16];

    if (!g_str_has_prefix(word, vm->name) || word[strlen(vm->name)] != '[')
        return false;
    g_snprintf(mark, sizeof(mark), "[%d]", vm->pid);
    return g_str_equal(word + strlen(vm->name), mark);
}

static bool is_own_word(const KpVmRecord *vm, const char *word)
{
    return g_str_equal(word, vm->name) || g_str_equal(word, vm->platform_id) ||
           g_ascii_strcasecmp(word, vm->uuid) == 0 || is_number(word, vm->domain_id) ||
           is_name_and_pid(vm, word);
}

char *kp_vm_known_name(const KpVmRecord *vm)
{
    return *vm->display_name ? vm->display_name : vm->name;
}

bool kp_vm_record_matches(const KpVmRecord *vm, const char *word)
{
    return *word && (is_own_word(vm, word) || g_str_equal(word, vm->display_name));
}

typedef enum {
    RANK_NONE,
    RANK_USERS_DISPLAY_NAME,
    RANK_USERS_NAME,
    RANK_DISPLAY_NAME,
    RANK_NAME,
} Rank;

static Rank rank_of(const KpVmRecord *vm, const char *word, KpWordKind kind)
{
    if (vm && kind == KP_WORD_NAME_OR_PID && is_number(word, vm->pid))
        return RANK_NAME;
    if (!vm || !kp_vm_record_matches(vm, word))
        return RANK_NONE;
    if (is_own_word(vm, word))
        return vm->user_named ? RANK_USERS_NAME : RANK_NAME;
    return vm->user_named ? RANK_USERS_DISPLAY_NAME : RANK_DISPLAY_NAME;
}

GPtrArray *kp_record_index_matches(const KpRecordIndex *index, const char *word, KpWordKind kind)
{
    GPtrArray *matches = g_ptr_array_new();
    Rank best = RANK_USERS_DISPLAY_NAME;

    for (unsigned i = 0; i < index->vms->len; i++) {
        Rank rank = rank_of(index->vms->pdata[i], word, kind);

        if (rank > best)
            g_ptr_array_set_size(matches, 0);
        best = MAX(best, rank);
        if (rank == best)
            g_ptr_array_add(matches, index->vms->pdata[i]);
    }
    return matches;
}

char *kp_vm_identity(const KpVmRecord *vm)
{
    return *vm->uuid ? vm->uuid : vm->name;
}

bool kp_vm_is_restart(const KpVmRecord *earlier, const KpVmRecord *later)
{
    return g_str_equal(earlier->uuid, later->uuid) &&
           (*earlier->uuid ||
            (g_str_equal(earlier->name, later->name) && kp_vm_state_is_gone(earlier->state)));
}

bool kp_vm_is_twin(const KpVmRecord *earlier, const KpVmRecord *later)
{
    return kp_vm_is_restart(earlier, later) && g_str_equal(earlier->name, later->name);
}

bool kp_record_index_means(const KpRecordIndex *index, const char *word, KpWordKind kind,
                           const KpVmRecord *vm)
{
    Rank rank = rank_of(vm, word, kind);
    if (rank == RANK_NONE)
        return false;

    const KpVmRecord *first = g_hash_table_lookup(index->first_matches[kind], word);
    if (!first) {
        g_autoptr(GPtrArray) matches = kp_record_index_matches(index, word, kind);

        if (!matches->len)
            return false;
        first = matches->pdata[0];
        g_hash_table_insert(index->first_matches[kind], g_strdup(word), matches->pdata[0]);
    }
    return rank == rank_of(first, word, kind) &&
           (first->vm == vm->vm || kp_vm_is_restart(first, vm));
}

bool kp_record_index_any_means(const KpRecordIndex *index, char *const *words, const KpVmRecord *vm)
{
    for (; words && *words; words++)
        if (kp_record_index_means(index, *words, KP_WORD_NAME, vm))
            return true;
    return false;
}

const char *kp_record_index_suggest(const KpRecordIndex *index, const char *word)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    KP_EACH_POINTER (const KpVmRecord, vm, index->vms) {
        if (vm) {
            g_ptr_array_add(names, vm->name);
            g_ptr_array_add(names, vm->display_name);
        }
    }
    return kp_nearest_word(word, names);
}

bool kp_fail_for_ambiguity(const char *word, const GPtrArray *matches, GError **error)
{
    g_autoptr(GString) list = g_string_new(NULL);

    for (size_t i = 0; i < MIN(matches->len, MAX_MATCHES_SHOWN); i++) {
        const KpVmRecord *vm = matches->pdata[i];
        const char *id = *vm->platform_id && !g_str_equal(vm->platform_id, vm->name)
                             ? vm->platform_id
                             : vm->uuid;

        g_string_append_printf(list, "%s%s (%s%s%s%spid %d)", i ? ", " : "", vm->name, id,
                               *id ? ", " : "", vm->project, *vm->project ? ", " : "", vm->pid);
    }
    return kp_fail(error, KP_ERROR_USAGE,
                   "'%s' matches %u VMs: %s%s\nGive the UUID or id of one, or NAME[PID].",
                   kp_shown(word), matches->len, kp_shown(list->str),
                   matches->len > MAX_MATCHES_SHOWN ? ", ..." : "");
}

bool kp_record_index_check_word(const KpRecordIndex *index, const char *word, KpWordKind kind,
                                GError **error)
{
    g_autoptr(GPtrArray) matches = kp_record_index_matches(index, word, kind);

    for (unsigned i = 1; i < matches->len; i++)
        if (!kp_vm_is_restart(matches->pdata[i - 1], matches->pdata[i]))
            return kp_fail_for_ambiguity(word, matches, error);
    return true;
}
