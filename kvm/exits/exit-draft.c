#include "kvm/exits/exit-draft.h"

#include "kvm/exits/exit-totals.h"

/* For each VM: this many targets, and as many callers. */
#define MAX_SITES 64

typedef struct {
    KpVmExits message;
    GPtrArray *reasons;
    GPtrArray *sites;
    GPtrArray *slow;
    GPtrArray *counters;
} Vm;

struct KpExitDraft {
    GPtrArray *vms;
    GHashTable *by_index;
};

static void vm_free(void *data)
{
    Vm *vm = data;

    g_ptr_array_unref(vm->reasons);
    g_ptr_array_unref(vm->sites);
    g_ptr_array_unref(vm->slow);
    g_ptr_array_unref(vm->counters);
    g_free(vm);
}

KpExitDraft *kp_exit_draft_new(void)
{
    KpExitDraft *draft = g_new0(KpExitDraft, 1);

    draft->vms = g_ptr_array_new_with_free_func(vm_free);
    draft->by_index = g_hash_table_new(NULL, NULL);
    return draft;
}

static Vm *vm_in(KpExitDraft *draft, uint32_t index)
{
    Vm *vm = g_hash_table_lookup(draft->by_index, GUINT_TO_POINTER(index));

    if (!vm) {
        vm = g_new0(Vm, 1);
        kp_vm_exits__init(&vm->message);
        vm->message.vm = index;
        vm->reasons = g_ptr_array_new_with_free_func(g_free);
        vm->sites = g_ptr_array_new_with_free_func(g_free);
        vm->slow = g_ptr_array_new_with_free_func(g_free);
        vm->counters = g_ptr_array_new_with_free_func(g_free);
        g_ptr_array_add(draft->vms, vm);
        g_hash_table_insert(draft->by_index, GUINT_TO_POINTER(index), vm);
    }
    return vm;
}

KpVmExits *kp_exit_draft_vm(KpExitDraft *draft, uint32_t vm)
{
    return &vm_in(draft, vm)->message;
}

/* With `extra_bytes` of zeros after it. */
static void *add_message(GPtrArray *list, const ProtobufCMessageDescriptor *type,
                         size_t extra_bytes)
{
    void *message = g_malloc0(type->sizeof_message + extra_bytes);

    protobuf_c_message_init(type, message);
    g_ptr_array_add(list, message);
    return message;
}

KpExitReason *kp_exit_draft_reason(KpExitDraft *draft, uint32_t vm, const char *name)
{
    GPtrArray *reasons = vm_in(draft, vm)->reasons;

    for (size_t i = 0; i < reasons->len; i++)
        if (g_str_equal(((KpExitReason *)reasons->pdata[i])->name, name))
            return reasons->pdata[i];

    KpExitReason *reason =
        add_message(reasons, &kp_exit_reason__descriptor, KP_EXIT_BUCKETS * sizeof(uint64_t));
    reason->name = (char *)name;
    reason->buckets = (uint64_t *)(reason + 1);
    reason->n_buckets = KP_EXIT_BUCKETS;
    return reason;
}

KpExitSite *kp_exit_draft_site(KpExitDraft *draft, uint32_t vm)
{
    return add_message(vm_in(draft, vm)->sites, &kp_exit_site__descriptor, 0);
}

KpSlowExit *kp_exit_draft_slow(KpExitDraft *draft, uint32_t vm)
{
    KpSlowExit *slow =
        add_message(vm_in(draft, vm)->slow, &kp_slow_exit__descriptor, sizeof(KpExitSite));

    slow->site = (KpExitSite *)(slow + 1);
    kp_exit_site__init(slow->site);
    return slow;
}

KpKvmCounter *kp_exit_draft_counter(KpExitDraft *draft, uint32_t vm)
{
    return add_message(vm_in(draft, vm)->counters, &kp_kvm_counter__descriptor, 0);
}

static void trim_buckets(KpExitReason *reason)
{
    while (reason->n_buckets > 0 && reason->buckets[reason->n_buckets - 1] == 0)
        reason->n_buckets--;
    for (; reason->n_buckets > 0 && reason->buckets[0] == 0; reason->n_buckets--) {
        reason->buckets++;
        reason->first_bucket++;
    }
}

/* Moves those to keep to the front, and returns their number. */
static size_t keep_costliest(GPtrArray *sites)
{
    size_t n_seen[2] = {0};
    size_t n_kept = 0;

    g_ptr_array_sort(sites, kp_exit_sites_by_cost);
    for (size_t i = 0; i < sites->len; i++) {
        KpExitSite *site = sites->pdata[i];

        if (n_seen[site->kind == KP_EXIT_SITE_KIND__CALLER]++ < MAX_SITES) {
            sites->pdata[i] = sites->pdata[n_kept];
            sites->pdata[n_kept++] = site;
        }
    }
    return n_kept;
}

static void finish(Vm *vm)
{
    KpVmExits *message = &vm->message;

    message->n_reasons = vm->reasons->len;
    message->reasons = (KpExitReason **)vm->reasons->pdata;
    message->n_sites = keep_costliest(vm->sites);
    message->sites = (KpExitSite **)vm->sites->pdata;
    message->n_slow = vm->slow->len;
    message->slow = (KpSlowExit **)vm->slow->pdata;
    message->n_counters = vm->counters->len;
    message->counters = (KpKvmCounter **)vm->counters->pdata;
    for (size_t i = 0; i < message->n_reasons; i++) {
        message->count += message->reasons[i]->count;
        trim_buckets(message->reasons[i]);
    }
}

void kp_exit_draft_send(KpExitDraft *draft, KpExitsRecord record, KpSink *sink)
{
    for (size_t i = 0; i < draft->vms->len; i++)
        finish(draft->vms->pdata[i]);
    record.n_vms = draft->vms->len;
    record.vms = (KpVmExits **)draft->vms->pdata;
    KP_SINK_SEND(sink, EXITS, exits, &record);
}

void kp_exit_draft_free(KpExitDraft *draft)
{
    g_ptr_array_unref(draft->vms);
    g_hash_table_unref(draft->by_index);
    g_free(draft);
}
