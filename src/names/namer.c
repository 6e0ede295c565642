#include "src/names/namer.h"

#include "base/units.h"
#include "src/names/guest-namer.h"
#include "src/names/host-namer.h"

/* With more than this kept back, samples go on without waiting for the next flush. */
#define MAX_HELD_SAMPLES 131072
#define MAX_HELD_CALLERS (1U << 20)
#define LAST_WAIT_NS (15 * KP_NS_PER_S)
/* Any boot that has no names. */
#define NO_BOOT UINT16_MAX

struct KpNamer {
    KpSink sink;
    KpSink *next;
    KpRoster *roster;       /* Without contexts. */
    GArray *exit_addresses; /* By context. */
    KpGuestKernels *kernels;
    KpGuestFiles *files;
    GHashTable *guests; /* KpGuestNamer by the VM's index. */
    KpHostNamer *host;
    GArray *held;
    GArray *held_callers; /* Each held sample's kernel callers, then its user callers. */
    GPtrArray *held_exits;
    GArray *gone; /* VMs to forget after the next flush. */
};

static const KpVmRecord *vm_of(const KpNamer *namer, const KpSample *sample)
{
    const KpThreadRecord *thread = kp_roster_thread(namer->roster, sample->thread);

    return thread ? kp_roster_vm(namer->roster, thread->vm) : NULL;
}

static KpGuestNamer *guest_of(KpNamer *namer, const KpVmRecord *vm)
{
    KpGuestNamer *guest = vm ? g_hash_table_lookup(namer->guests, GUINT_TO_POINTER(vm->vm)) : NULL;

    if (!guest && vm && !g_str_equal(vm->state, "gone")) {
        guest = kp_guest_namer_new(vm->vm, namer->files, namer->roster, namer->next);
        g_hash_table_insert(namer->guests, GUINT_TO_POINTER(vm->vm), guest);
    }
    return guest;
}

static const KpGuestKernel *kernel_of(const KpNamer *namer, uint32_t vm)
{
    return namer->kernels ? kp_guest_kernels_get(namer->kernels, vm) : NULL;
}

static void add_guest_addresses(KpNamer *namer, KpSample *sample)
{
    KpGuestNamer *guest = guest_of(namer, vm_of(namer, sample));
    uint64_t exit_address = sample->context < namer->exit_addresses->len
                                ? g_array_index(namer->exit_addresses, uint64_t, sample->context)
                                : 0;

    sample->boot = guest ? kp_guest_namer_boot(guest, sample->time_ns) : NO_BOOT;
    if (!guest)
        return;
    if (sample->mode == KP_MODE_GUEST_KERNEL)
        kp_guest_namer_add(guest, sample->boot, sample->address);
    for (size_t i = 0; kp_mode_is_guest(sample->mode) && i < sample->n_kernel_callers; i++)
        kp_guest_namer_add(guest, sample->boot, kp_caller_site(sample->kernel_callers[i]));
    if (kp_guest_mode(exit_address, false) == KP_MODE_GUEST_KERNEL)
        kp_guest_namer_add(guest, sample->boot, exit_address);
}

static void add_exit_callers(KpNamer *namer, uint64_t start_ns, KpVmExits *exits)
{
    KpGuestNamer *guest = guest_of(namer, kp_roster_vm(namer->roster, exits->vm));
    uint16_t boot = NO_BOOT;

    if (guest) {
        boot = kp_guest_namer_boot(guest, start_ns);
        for (size_t i = 0; i < exits->n_sites; i++)
            if (exits->sites[i]->kind == KP_EXIT_SITE_KIND__CALLER && exits->sites[i]->address)
                kp_guest_namer_add(guest, boot, exits->sites[i]->address);
        for (size_t i = 0; i < exits->n_slow; i++)
            if (exits->slow[i]->caller)
                kp_guest_namer_add(guest, boot, exits->slow[i]->caller);
    }
    exits->boot = boot;
}

static void release_exits(KpNamer *namer)
{
    for (unsigned i = 0; i < namer->held_exits->len; i++) {
        KpExitsRecord *record = namer->held_exits->pdata[i];

        for (size_t j = 0; j < record->n_vms; j++)
            add_exit_callers(namer, record->start_ns, record->vms[j]);
        KP_SINK_SEND(namer->next, EXITS, exits, record);
    }
    g_ptr_array_set_size(namer->held_exits, 0);
}

static void release(KpNamer *namer, bool last)
{
    const uint64_t *callers = (const uint64_t *)namer->held_callers->data;
    GHashTableIter guests;
    void *vm = NULL;
    void *guest = NULL;

    g_hash_table_iter_init(&guests, namer->guests);
    while (g_hash_table_iter_next(&guests, &vm, &guest))
        kp_guest_namer_check(guest, kernel_of(namer, GPOINTER_TO_UINT(vm)));
    for (unsigned i = 0; i < namer->held->len; i++) {
        KpSample *sample = &g_array_index(namer->held, KpSample, i);

        sample->kernel_callers = callers;
        sample->user_callers = callers + sample->n_kernel_callers;
        callers = sample->user_callers + sample->n_user_callers;
        add_guest_addresses(namer, sample);
    }
    release_exits(namer);
    g_hash_table_iter_init(&guests, namer->guests);
    while (g_hash_table_iter_next(&guests, &vm, &guest))
        kp_guest_namer_settle(guest, kernel_of(namer, GPOINTER_TO_UINT(vm)), last);
    if (namer->held->len)
        kp_sink_samples(namer->next, (KpSample *)namer->held->data, namer->held->len);
    g_array_set_size(namer->held, 0);
    g_array_set_size(namer->held_callers, 0);
}

/* At once, while the VMM and its files are still there. */
static void add_host_addresses(KpNamer *namer, const KpVmRecord *vm, const KpSample *sample)
{
    if (sample->address && sample->mode == KP_MODE_HOST_KERNEL)
        kp_host_namer_kernel(namer->host, sample->address);
    else if (sample->address)
        kp_host_namer_user(namer->host, vm, sample->address);
    for (size_t i = 0; i < sample->n_kernel_callers; i++)
        kp_host_namer_kernel(namer->host, kp_caller_site(sample->kernel_callers[i]));
    for (size_t i = 0; i < sample->n_user_callers; i++)
        kp_host_namer_user(namer->host, vm, kp_caller_site(sample->user_callers[i]));
}

static void take_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    KpNamer *namer = (KpNamer *)sink;

    for (const KpSample *sample = samples; sample < samples + n_samples; sample++) {
        const KpVmRecord *vm = vm_of(namer, sample);
        KpGuestNamer *guest = guest_of(namer, vm);

        if (guest && sample->mode == KP_MODE_GUEST_KERNEL)
            kp_guest_namer_preview(guest, sample->address);
        if (vm && (sample->mode == KP_MODE_HOST_KERNEL || sample->mode == KP_MODE_HOST_USER))
            add_host_addresses(namer, vm, sample);
        g_array_append_vals(namer->held, sample, 1);
        g_array_append_vals(namer->held_callers, sample->kernel_callers, sample->n_kernel_callers);
        g_array_append_vals(namer->held_callers, sample->user_callers, sample->n_user_callers);
        if (namer->held->len >= MAX_HELD_SAMPLES || namer->held_callers->len >= MAX_HELD_CALLERS)
            release(namer, false);
    }
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpNamer *namer = (KpNamer *)sink;

    if (record->kind_case != KP_RECORD__KIND_CONTEXT) {
        kp_roster_add(namer->roster, record);
    } else if (record->context->exit_address && record->context->context < KP_MAX_INDEX) {
        GArray *addresses = namer->exit_addresses;

        g_array_set_size(addresses, MAX(addresses->len, record->context->context + 1));
        g_array_index(addresses, uint64_t, record->context->context) =
            record->context->exit_address;
    }
    if (record->kind_case == KP_RECORD__KIND_VM && g_str_equal(record->vm->state, "gone"))
        g_array_append_val(namer->gone, record->vm->vm);
    if (record->kind_case == KP_RECORD__KIND_EXITS)
        g_ptr_array_add(namer->held_exits, kp_message_copy(record->exits));
    else
        kp_sink_record(namer->next, record);
}

KpNamer *kp_namer_new(const KpVms *vms, KpGuestKernels *guests, const KpSymbolFiles *files,
                      KpSink *next, GError **error)
{
    g_autoptr(KpNamer) namer = g_new0(KpNamer, 1);
    const GPtrArray *list = vms ? kp_vms_list(vms) : NULL;

    namer->sink = (KpSink){take_record, take_samples};
    namer->next = next;
    namer->kernels = guests;
    namer->roster = kp_roster_new();
    namer->exit_addresses = g_array_new(false, true, sizeof(uint64_t));
    namer->guests = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)kp_guest_namer_free);
    namer->host = kp_host_namer_new(next, files ? files->debug_dirs : NULL);
    namer->held = g_array_new(false, false, sizeof(KpSample));
    namer->held_callers = g_array_sized_new(false, false, sizeof(uint64_t), KP_MAX_CALLERS);
    namer->held_exits = g_ptr_array_new_with_free_func(kp_message_free);
    namer->gone = g_array_new(false, false, sizeof(uint32_t));
    namer->files = kp_guest_files_new(files, error);
    for (unsigned i = 0; list && i < list->len; i++)
        kp_roster_add(namer->roster, &(KpRecord){.kind_case = KP_RECORD__KIND_VM,
                                                 .vm = &((KpVm *)list->pdata[i])->record});
    if (!namer->files || (vms && !kp_guest_files_check(namer->files, namer->roster, error)))
        return NULL;
    return g_steal_pointer(&namer);
}

KpSink *kp_namer_sink(KpNamer *namer)
{
    return &namer->sink;
}

static void forget_gone_vms(KpNamer *namer)
{
    for (unsigned i = 0; i < namer->gone->len; i++) {
        uint32_t vm = g_array_index(namer->gone, uint32_t, i);

        g_hash_table_remove(namer->guests, GUINT_TO_POINTER(vm));
        kp_guest_files_forget_mount(namer->files, vm);
        kp_host_namer_forget(namer->host, vm);
    }
    g_array_set_size(namer->gone, 0);
}

void kp_namer_flush(KpNamer *namer, bool last)
{
    if (last && namer->kernels)
        kp_guest_kernels_wait(namer->kernels, LAST_WAIT_NS);
    release(namer, last);
    kp_host_namer_flush(namer->host, last ? kp_now_ns() + LAST_WAIT_NS : 0);
    forget_gone_vms(namer);
}

void kp_namer_free(KpNamer *namer)
{
    if (!namer)
        return;
    g_hash_table_unref(namer->guests);
    kp_host_namer_free(namer->host);
    kp_guest_files_free(namer->files);
    kp_roster_free(namer->roster);
    g_array_unref(namer->exit_addresses);
    g_array_unref(namer->held);
    g_array_unref(namer->held_callers);
    g_ptr_array_unref(namer->held_exits);
    g_array_unref(namer->gone);
    g_free(namer);
}
