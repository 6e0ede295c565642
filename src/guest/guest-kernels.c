#include "src/guest/guest-kernels.h"

#include "base/error.h"
#include "kvm/vms/process.h"
#include "src/guest/followed-guest.h"

/* How often each guest's clock is read: less than any guest takes to reboot. */
#define POLL_MS 100
/* Searches that only prove that a kernel still runs are this many times their length apart. */
#define PROOF_PAUSE_FACTOR 3

struct KpGuestKernels {
    const KpVms *vms;
    KpReadPurpose purposes;
    GHashTable *guests; /* KpFollowedGuest by the VM's index. */
    GPtrArray *busy;    /* The guests that have a worker. */
    /* Searches are due as of this time, which stands still during a wait so that none repeats. */
    uint64_t refresh_ns;
    guint poll_timer;
};

static KpFollowedGuest *guest_of(const KpGuestKernels *kernels, uint32_t vm)
{
    return g_hash_table_lookup(kernels->guests, GUINT_TO_POINTER(vm));
}

static void stop_worker(KpFollowedGuest *guest)
{
    g_clear_pointer(&guest->worker, kp_worker_free);
    g_ptr_array_remove(guest->owner->busy, guest);
}

static void free_guest(void *data)
{
    KpFollowedGuest *guest = data;

    stop_worker(guest);
    kp_guest_ram_free(guest->ram);
    kp_validity_free(guest->validity);
    kp_kernel_answer_free(guest->answer);
    g_bytes_unref(guest->message);
    g_clear_error(&guest->problem);
    g_clear_error(&guest->failure);
    g_free(guest);
}

static bool is_due(const KpFollowedGuest *guest)
{
    return guest->wants_search && !guest->worker && !kp_guest_has_result(guest) &&
           !(guest->awaits_start && guest->problem) &&
           guest->search_ns + guest->pause_ns <= guest->owner->refresh_ns;
}

static bool has_run(const KpVm *vm)
{
    KpTaskStat stat;

    return !vm->uses_kvm || !kp_process_stat(vm->record.pid, &stat) || stat.guest_ticks;
}

/* A VM that is restored or migrates in has only a part of its memory until it runs. */
static void notice_start(KpFollowedGuest *guest, const KpVm *vm)
{
    if (!guest->awaits_start || !guest->problem || !guest->wants_search || !has_run(vm))
        return;
    guest->awaits_start = false;
    guest->pause_ns = 0;
    g_clear_error(&guest->problem);
}

static void on_worker(void *data);

static void start_search(KpFollowedGuest *guest, const KpVm *vm)
{
    uint64_t now_ns = kp_now_ns();

    guest->pause_ns = guest->reboot_until_ns
                          ? KP_MIN_SEARCH_PAUSE_NS
                          : kp_search_pause(guest->pause_ns, now_ns - guest->search_ns);
    guest->search_ns = now_ns;
    guest->wants_search = guest->code_changed = false;
    guest->awaits_start = !guest->answer && !has_run(vm);
    /* The RAM is opened anew, since more may have been plugged in, or the policy changed. */
    kp_guest_ram_free(guest->ram);
    guest->ram = kp_guest_ram_open(vm, guest->owner->purposes, &guest->failure);
    /* A policy that forbids reading stacks or tasks may still allow names. */
    if (!guest->ram && guest->owner->purposes != KP_READ_NAMES) {
        g_clear_error(&guest->failure);
        guest->ram = kp_guest_ram_open(vm, KP_READ_NAMES, &guest->failure);
    }
    if (guest->ram)
        guest->worker = kp_worker_start(guest->ram, "names", KP_SEARCH_CPU_S, &guest->failure);
    if (guest->worker) {
        kp_worker_set_notify(guest->worker, on_worker, guest);
        g_ptr_array_add(guest->owner->busy, guest);
    }
}

static void start_searches(KpGuestKernels *kernels)
{
    const GPtrArray *vms = kp_vms_list(kernels->vms);

    for (guint i = 0; i < vms->len && kernels->busy->len < KP_MAX_SEARCHES; i++) {
        const KpVm *vm = vms->pdata[i];
        KpFollowedGuest *guest = guest_of(kernels, vm->record.vm);

        if (guest && is_due(guest))
            start_search(guest, vm);
    }
}

static void collect(KpFollowedGuest *guest)
{
    guest->message = kp_worker_receive(guest->worker, &guest->failure);
    if (!kp_guest_has_result(guest) && kp_now_ns() - guest->search_ns > KP_SEARCH_WALL_NS)
        kp_fail(&guest->failure, KP_ERROR_LIMIT,
                "the search of the guest's memory took too long\nGive --guestkallsyms.");
    if (kp_guest_has_result(guest)) {
        guest->searched_ns = kp_now_ns() - guest->search_ns;
        stop_worker(guest);
    }
}

static bool holds_too_much(const KpGuestKernels *kernels)
{
    size_t total_bytes = 0;

    KP_EACH_VALUE (KpFollowedGuest, guest, kernels->guests)
        total_bytes += guest->message ? g_bytes_get_size(guest->message) : 0;
    return total_bytes > KP_MAX_MESSAGE_BYTES;
}

/* Callers hold pointers into the old answer, so the new one is kept until the next refresh. */
static void on_worker(void *data)
{
    KpFollowedGuest *guest = data;

    collect(guest);
    if (!holds_too_much(guest->owner))
        start_searches(guest->owner);
}

static void take_result(KpFollowedGuest *guest)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    g_autoptr(GBytes) message = g_steal_pointer(&guest->message);

    KP_EACH_VALUE (KpFollowedGuest, other, guest->owner->guests)
        if (other->answer)
            g_ptr_array_add(known, other->answer);

    g_clear_error(&guest->problem);
    guest->problem = g_steal_pointer(&guest->failure);

    KpKernelAnswer *answer =
        message ? kp_kernel_answer_read(message, known, &guest->problem) : NULL;
    /* A kernel that is seen to run keeps its names when, say, its tables have been swapped out. */
    if (answer || !guest->clock_has_moved || !guest->ram)
        kp_guest_replace_answer(guest, answer);
    guest->wants_search |= answer ? guest->reboot_until_ns || !answer->code.watched
                                  : kp_search_may_help(guest->problem);
}

static void poll_guest(KpFollowedGuest *guest)
{
    if (guest->validity && guest->ram)
        kp_validity_poll(guest->validity, guest->ram);
}

static gboolean poll_all(void *data)
{
    KP_EACH_VALUE (KpFollowedGuest, guest, ((KpGuestKernels *)data)->guests)
        poll_guest(guest);
    return G_SOURCE_CONTINUE;
}

static bool awaits_proof(const KpFollowedGuest *guest)
{
    return guest->validity && kp_validity_awaits_proof(guest->validity);
}

static void *new_guest(G_GNUC_UNUSED const KpVm *vm, void *kernels)
{
    return KP_NEW((KpFollowedGuest){kernels, .wants_search = true});
}

static void update(KpGuestKernels *kernels, bool with_checks)
{
    const GPtrArray *vms = kp_vms_list(kernels->vms);

    KP_EACH_POINTER (const KpVm, vm, vms) {
        KpFollowedGuest *guest = guest_of(kernels, vm->record.vm);

        if (!guest)
            continue;
        if (guest->worker)
            collect(guest);
        if (kp_guest_has_result(guest))
            take_result(guest);
        notice_start(guest, vm);
        if (guest->answer && with_checks)
            kp_guest_check_watched_words(guest, vm);
        poll_guest(guest);
        if (awaits_proof(guest) && !guest->worker) {
            guest->wants_search = true;
            guest->pause_ns = MIN(guest->pause_ns, PROOF_PAUSE_FACTOR * guest->searched_ns);
        }
        kp_guest_show(guest);
    }
    start_searches(kernels);
}

KpGuestKernels *kp_guest_kernels_new(const KpVms *vms, KpReadPurpose purposes)
{
    KpGuestKernels *kernels = KP_NEW(
        (KpGuestKernels){vms, purposes | KP_READ_NAMES,
                         g_hash_table_new_full(NULL, NULL, NULL, free_guest), g_ptr_array_new()});
    kernels->poll_timer = g_timeout_add(POLL_MS, poll_all, kernels);
    kp_guest_kernels_refresh(kernels);
    return kernels;
}

void kp_guest_kernels_refresh(KpGuestKernels *kernels)
{
    kernels->refresh_ns = kp_now_ns();
    kp_vms_fill_table(kernels->vms, kernels->guests, kp_vm_is_sampled, new_guest, kernels);
    update(kernels, true);
}

static gboolean is_pending(G_GNUC_UNUSED void *vm, void *guest, G_GNUC_UNUSED void *data)
{
    return ((KpFollowedGuest *)guest)->worker || kp_guest_has_result(guest);
}

void kp_guest_kernels_wait(KpGuestKernels *kernels, uint64_t timeout_ns)
{
    uint64_t start_ns = kp_now_ns();

    kernels->refresh_ns = start_ns;
    kp_vms_fill_table(kernels->vms, kernels->guests, kp_vm_is_sampled, new_guest, kernels);
    /* A guest that is known to have changed is searched now, whatever its pause. */
    KP_EACH_VALUE (KpFollowedGuest, guest, kernels->guests)
        if (guest->code_changed || guest->reboot_until_ns || awaits_proof(guest))
            guest->pause_ns = 0;
    update(kernels, false);
    while (g_hash_table_find(kernels->guests, is_pending, NULL) &&
           kp_now_ns() - start_ns < timeout_ns) {
        if (kernels->busy->len > 0)
            kp_worker_wait(((KpFollowedGuest *)kernels->busy->pdata[0])->worker, KP_SEARCH_POLL_NS);
        update(kernels, false);
    }
}

const KpGuestKernel *kp_guest_kernels_get(const KpGuestKernels *kernels, uint32_t vm)
{
    const KpFollowedGuest *guest = guest_of(kernels, vm);

    return guest ? &guest->shown : NULL;
}

KpNameTrust kp_guest_kernels_check_names(KpGuestKernels *kernels, uint32_t vm, uint64_t time_ns,
                                         const uint64_t *addresses, size_t n_addresses)
{
    KpFollowedGuest *guest = guest_of(kernels, vm);

    if (!guest || !guest->shown.symbols || !guest->ram)
        return KP_NAMES_VALID;

    KpNameTrust trust =
        kp_validity_check(guest->validity, guest->ram, time_ns, addresses, n_addresses);
    if (trust == KP_NAMES_STALE && !guest->worker)
        guest->wants_search = guest->code_changed = true;
    return trust;
}

void kp_guest_kernels_free(KpGuestKernels *kernels)
{
    if (!kernels)
        return;
    g_source_remove(kernels->poll_timer);
    g_hash_table_unref(kernels->guests);
    g_ptr_array_unref(kernels->busy);
    g_free(kernels);
}
