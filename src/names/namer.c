#include "src/names/namer.h"

#include "base/units.h"
#include "src/names/guest-namer.h"
#include "src/names/host-namer.h"

/* With more than this kept back, samples go on without waiting for the next flush. */
#define MAX_HELD_SAMPLES 131072
#define MAX_HELD_CALLERS (1U << 20)
#define LAST_WAIT_NS (15 * KP_NS_PER_S)
/* A sample whose kernel is not seen to run within this time gets no names. */
#define PROOF_WAIT_NS (10 * KP_NS_PER_S)
/* A running guest's clock ticks within this time, which spares it a search. */
#define LAST_TICK_US 20000
#define MAX_GUEST_ADDRESSES (KP_MAX_CALLERS + 2)
/* Any boot that has no names. */
#define NO_BOOT UINT16_MAX

typedef struct {
    KpSample sample; /* Its pointers are stale. */
    unsigned first_caller;
    KpNameTrust trust;
    bool must_wait;
} Held;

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

static void start_holding(KpNamer *namer)
{
    namer->held = g_array_new(false, false, sizeof(Held));
    namer->held_callers = g_array_sized_new(false, false, sizeof(uint64_t), KP_MAX_CALLERS);
}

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

/* Returns how many guest kernel addresses the sample needs names for. */
static size_t guest_addresses(const KpNamer *namer, const Held *held,
                              uint64_t addresses[MAX_GUEST_ADDRESSES])
{
    const KpSample *sample = &held->sample;
    const uint64_t *callers = (const uint64_t *)namer->held_callers->data + held->first_caller;
    uint64_t exit_address = sample->context < namer->exit_addresses->len
                                ? g_array_index(namer->exit_addresses, uint64_t, sample->context)
                                : 0;
    size_t n = 0;

    if (sample->mode == KP_MODE_GUEST_KERNEL)
        addresses[n++] = sample->address;
    for (size_t i = 0; kp_mode_is_guest(sample->mode) && i < sample->n_kernel_callers; i++)
        addresses[n++] = kp_caller_site(callers[i]);
    if (kp_guest_mode(exit_address, false) == KP_MODE_GUEST_KERNEL)
        addresses[n++] = exit_address;
    return n;
}

/* Returns whether a sample waits for proof. */
static bool judge_samples(KpNamer *namer)
{
    bool waits = false;

    for (unsigned i = 0; namer->kernels && i < namer->held->len; i++) {
        Held *held = &g_array_index(namer->held, Held, i);
        const KpVmRecord *vm = vm_of(namer, &held->sample);
        uint64_t addresses[MAX_GUEST_ADDRESSES];
        size_t n = guest_addresses(namer, held, addresses);

        if (!vm || !n || held->trust == KP_NAMES_STALE)
            continue;
        if (kernel_of(namer, vm->vm))
            held->trust =
                kp_guest_kernels_judge(namer->kernels, vm->vm, held->sample.time_ns, addresses, n);
        else if (held->trust == KP_NAMES_UNPROVEN)
            held->trust = KP_NAMES_STALE;
        waits |= held->trust == KP_NAMES_UNPROVEN;
    }
    return waits;
}

static GArray *exit_callers(const KpVmExits *exits)
{
    GArray *callers = g_array_new(false, false, sizeof(uint64_t));

    for (size_t i = 0; i < exits->n_sites; i++)
        if (exits->sites[i]->kind == KP_EXIT_SITE_KIND__CALLER && exits->sites[i]->address)
            g_array_append_val(callers, exits->sites[i]->address);
    for (size_t i = 0; i < exits->n_slow; i++)
        if (exits->slow[i]->caller)
            g_array_append_val(callers, exits->slow[i]->caller);
    return callers;
}

/* Exits have no times of their own, so the kernel must only have run in their interval. */
static KpNameTrust judge_exits(KpNamer *namer, uint64_t start_ns, const KpVmExits *exits)
{
    g_autoptr(GArray) callers = exit_callers(exits);

    return namer->kernels ? kp_guest_kernels_judge(namer->kernels, exits->vm, start_ns,
                                                   (uint64_t *)callers->data, callers->len)
                          : KP_NAMES_TRUE;
}

static bool waits_for_proof(KpNamer *namer)
{
    bool waits = judge_samples(namer);

    for (unsigned i = 0; i < namer->held_exits->len; i++) {
        const KpExitsRecord *record = namer->held_exits->pdata[i];

        for (size_t j = 0; j < record->n_vms; j++)
            waits |= judge_exits(namer, record->start_ns, record->vms[j]) == KP_NAMES_UNPROVEN;
    }
    return waits;
}

/* Returns the boot whose names the addresses get. */
static uint16_t name_addresses(KpNamer *namer, const KpVmRecord *vm, KpNameTrust trust,
                               uint64_t time_ns, const uint64_t *addresses, size_t n_addresses)
{
    KpGuestNamer *guest = guest_of(namer, vm);

    if (!guest)
        return NO_BOOT;
    if (trust != KP_NAMES_TRUE)
        return kp_guest_namer_unsure_boot(guest);

    uint16_t boot = kp_guest_namer_boot(guest, time_ns);
    for (size_t i = 0; i < n_addresses; i++)
        kp_guest_namer_add(guest, boot, addresses[i]);
    return boot;
}

static void release_exits(KpNamer *namer)
{
    for (unsigned i = 0; i < namer->held_exits->len; i++) {
        KpExitsRecord *record = namer->held_exits->pdata[i];

        for (size_t j = 0; j < record->n_vms; j++) {
            KpVmExits *exits = record->vms[j];
            g_autoptr(GArray) callers = exit_callers(exits);

            exits->boot = name_addresses(namer, kp_roster_vm(namer->roster, exits->vm),
                                         judge_exits(namer, record->start_ns, exits),
                                         record->start_ns, (uint64_t *)callers->data, callers->len);
        }
        KP_SINK_SEND(namer->next, EXITS, exits, record);
    }
    g_ptr_array_set_size(namer->held_exits, 0);
}

static void hold(KpNamer *namer, const KpSample *sample, KpNameTrust trust)
{
    Held held = {*sample, namer->held_callers->len, trust};

    g_array_append_val(namer->held, held);
    g_array_append_vals(namer->held_callers, sample->kernel_callers, sample->n_kernel_callers);
    g_array_append_vals(namer->held_callers, sample->user_callers, sample->n_user_callers);
}

static bool holds_over(const KpNamer *namer, unsigned divisor)
{
    return namer->held->len >= MAX_HELD_SAMPLES / divisor ||
           namer->held_callers->len >= MAX_HELD_CALLERS / divisor;
}

/* Gives each sample its boot, or NO_BOOT and `must_wait`. */
static void name_samples(KpNamer *namer, bool last)
{
    uint64_t now_ns = kp_now_ns();

    for (unsigned i = 0; i < namer->held->len; i++) {
        Held *held = &g_array_index(namer->held, Held, i);
        KpSample *sample = &held->sample;
        uint64_t addresses[MAX_GUEST_ADDRESSES];

        held->must_wait =
            held->trust == KP_NAMES_UNPROVEN && !last && now_ns < sample->time_ns + PROOF_WAIT_NS;
        sample->boot = held->must_wait ? NO_BOOT
                                       : name_addresses(namer, vm_of(namer, sample), held->trust,
                                                        sample->time_ns, addresses,
                                                        guest_addresses(namer, held, addresses));
    }
}

static void send_samples(KpNamer *namer)
{
    g_autoptr(GArray) all = namer->held;
    g_autoptr(GArray) callers = namer->held_callers;
    KpBatch batch = {namer->next};

    start_holding(namer);
    for (unsigned i = 0; i < all->len; i++) {
        const Held *held = &g_array_index(all, Held, i);
        KpSample *sample = kp_batch_next(&batch);

        *sample = held->sample;
        sample->kernel_callers = (const uint64_t *)callers->data + held->first_caller;
        sample->user_callers = sample->kernel_callers + sample->n_kernel_callers;
        if (held->must_wait && !holds_over(namer, 2))
            hold(namer, sample, held->trust);
        else
            kp_batch_commit(&batch);
    }
    kp_batch_flush(&batch);
}

static void release(KpNamer *namer, bool last)
{
    GHashTableIter guests;
    void *vm = NULL;
    void *guest = NULL;

    g_hash_table_iter_init(&guests, namer->guests);
    while (g_hash_table_iter_next(&guests, &vm, &guest))
        kp_guest_namer_check(guest, kernel_of(namer, GPOINTER_TO_UINT(vm)));
    judge_samples(namer);
    name_samples(namer, last);
    release_exits(namer);
    g_hash_table_iter_init(&guests, namer->guests);
    while (g_hash_table_iter_next(&guests, &vm, &guest))
        kp_guest_namer_settle(guest, kernel_of(namer, GPOINTER_TO_UINT(vm)), last);
    send_samples(namer);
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
        hold(namer, sample, KP_NAMES_TRUE);
        if (holds_over(namer, 1))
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
    start_holding(namer);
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

static void await_guests(KpNamer *namer)
{
    /* The first round is for names that are on their way, the second for proof of those. */
    for (int round = 0; round < 2; round++) {
        bool waits = waits_for_proof(namer);

        if (waits)
            g_usleep(LAST_TICK_US);
        if (waits || round == 0)
            kp_guest_kernels_wait(namer->kernels, LAST_WAIT_NS);
    }
}

void kp_namer_flush(KpNamer *namer, bool last)
{
    if (last && namer->kernels)
        await_guests(namer);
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
