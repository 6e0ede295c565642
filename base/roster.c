#include "base/roster.h"

struct KpRoster {
    KpRunRecord *run;
    GPtrArray *vms;
    GPtrArray *threads;
    GPtrArray *contexts;
};

KpRoster *kp_roster_new(void)
{
    KpRoster *roster = g_new0(KpRoster, 1);
    KpRunRecord empty = KP_RUN_RECORD__INIT;

    roster->run = kp_message_copy(&empty);
    roster->vms = g_ptr_array_new_with_free_func(kp_message_free);
    roster->threads = g_ptr_array_new_with_free_func(kp_message_free);
    roster->contexts = g_ptr_array_new_with_free_func(kp_message_free);
    return roster;
}

static void keep(GPtrArray *messages, uint32_t index, const void *message)
{
    if (index >= KP_MAX_INDEX)
        return;
    if (index >= messages->len)
        g_ptr_array_set_size(messages, (int)index + 1);
    kp_message_free(messages->pdata[index]);
    messages->pdata[index] = kp_message_copy(message);
}

static const void *find(const GPtrArray *messages, uint32_t index)
{
    return index < messages->len ? messages->pdata[index] : NULL;
}

void kp_roster_add(KpRoster *roster, const KpRecord *record)
{
    switch (record->kind_case) {
    case KP_RECORD__KIND_RUN:
        kp_message_free(roster->run);
        roster->run = kp_message_copy(record->run);
        break;
    case KP_RECORD__KIND_VM:
        keep(roster->vms, record->vm->vm, record->vm);
        break;
    case KP_RECORD__KIND_THREAD:
        if (find(roster->vms, record->thread->vm))
            keep(roster->threads, record->thread->thread, record->thread);
        break;
    case KP_RECORD__KIND_CONTEXT:
        keep(roster->contexts, record->context->context, record->context);
        break;
    default:
        break;
    }
}

const KpRunRecord *kp_roster_run(const KpRoster *roster)
{
    return roster->run;
}

const KpVmRecord *kp_roster_vm(const KpRoster *roster, uint32_t vm)
{
    return find(roster->vms, vm);
}

const KpThreadRecord *kp_roster_thread(const KpRoster *roster, uint32_t thread)
{
    return find(roster->threads, thread);
}

const KpContextRecord *kp_roster_context(const KpRoster *roster, uint32_t context)
{
    return context ? find(roster->contexts, context) : NULL;
}

uint32_t kp_roster_n_vms(const KpRoster *roster)
{
    return roster->vms->len;
}

uint32_t kp_roster_n_threads(const KpRoster *roster)
{
    return roster->threads->len;
}

void kp_roster_replay(const KpRoster *roster, KpSink *sink)
{
    KP_SINK_SEND(sink, RUN, run, roster->run);
    for (unsigned i = 0; i < roster->vms->len; i++)
        if (roster->vms->pdata[i])
            KP_SINK_SEND(sink, VM, vm, roster->vms->pdata[i]);
    for (unsigned i = 0; i < roster->threads->len; i++)
        if (roster->threads->pdata[i])
            KP_SINK_SEND(sink, THREAD, thread, roster->threads->pdata[i]);
}

void kp_roster_free(KpRoster *roster)
{
    kp_message_free(roster->run);
    g_ptr_array_unref(roster->vms);
    g_ptr_array_unref(roster->threads);
    g_ptr_array_unref(roster->contexts);
    g_free(roster);
}

bool kp_vm_record_matches(const KpVmRecord *vm, const char *word)
{
    gint64 id = 0;

    if (!*word)
        return false;
    return g_str_equal(word, vm->name) || g_str_equal(word, vm->display_name) ||
           g_str_equal(word, vm->platform_id) || g_ascii_strcasecmp(word, vm->uuid) == 0 ||
           (g_ascii_string_to_signed(word, 10, 1, G_MAXINT32, &id, NULL) && id == vm->domain_id);
}
