#include "src/monitor/accounts.h"

#include "base/hash.h"
#include "base/text.h"
#include "base/units.h"
#include "base/vm-state.h"
#include "kvm/counter-growth.h"

#define OTHER_EXITS "other"

static void open_account(KpAccount *account, const KpVmTotals *vm)
{
    *account = (KpAccount){vm, .exits = g_array_new(FALSE, FALSE, sizeof(KpReasonCounter)),
                           .events = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    kp_culprits_init(&account->culprits);
}

static void close_account(KpAccount *account)
{
    g_free(account->uuid);
    kp_culprits_clear(&account->culprits);
    g_array_unref(account->exits);
    g_array_unref(account->events);
    kp_resource_counters_clear(&account->resources);
}

static void free_account(void *account)
{
    close_account(account);
    g_free(account);
}

/* A new identity has new series, whose counters start at 0. */
static void set_identity(KpAccount *account, const char *uuid)
{
    if (g_strcmp0(account->uuid, uuid) == 0)
        return;
    if (account->uuid) {
        close_account(account);
        open_account(account, account->vm);
    }
    account->uuid = g_strdup(uuid);
}

/*
 * Two processes of one VM can overlap, as when it is restored. The second goes by its pid until the
 * first has ended, so those that have their own identity already claim it first.
 */
static void give_identities(const GPtrArray *accounts)
{
    g_autoptr(GHashTable) taken = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);

    for (int has_own = 1; has_own >= 0; has_own--) {
        KP_EACH_POINTER (KpAccount, account, accounts) {
            const KpVmRecord *vm = account->vm->record;
            g_autofree char *own =
                *vm->uuid ? g_strdup(vm->uuid) : g_strconcat("name-", vm->name, NULL);

            if (has_own != (g_strcmp0(account->uuid, own) == 0))
                continue;
            bool is_free = g_hash_table_add(taken, g_strconcat(own, "/", vm->name, NULL));
            set_identity(account, is_free ? own : kp_format("pid-%d", vm->pid));
        }
    }
}

static void follow_vms(KpAccounts *accounts)
{
    g_ptr_array_set_size(accounts->list, 0);
    KP_EACH_POINTER (KpVmTotals, vm, accounts->totals->list) {
        KpAccount *account = g_hash_table_lookup(accounts->by_vm, vm);

        if (kp_vm_state_is_gone(vm->record->state)) {
            g_hash_table_remove(accounts->by_vm, vm);
            continue;
        }
        if (!account) {
            g_hash_table_insert(accounts->by_vm, vm, account = g_new(KpAccount, 1));
            open_account(account, vm);
        }
        g_ptr_array_add(accounts->list, account);
    }
    give_identities(accounts->list);
}

static void add_blame(const KpAccounts *accounts, KpAccount *victim, const KpThreadTotals *vcpu)
{
    kp_culprits_charge(&victim->culprits, NULL, NULL,
                       vcpu->sum.other_vms_ns + vcpu->sum.other_tasks_ns);
    KP_EACH_VALUE (const KpCharge, charge, vcpu->sum.waited_for) {
        const KpAccount *vm = g_hash_table_lookup(accounts->by_vm, charge->vm);
        const char *task = charge->task ? charge->task->record->comm : NULL;

        kp_culprits_charge(&victim->culprits, vm ? vm->vm->record->name : task,
                           vm ? vm->uuid : NULL, charge->ns);
    }
}

static void add_threads(const KpAccounts *accounts, KpAccount *account)
{
    uint64_t duration_ns = account->vm->sum.duration_ns;

    account->worst_waiting = 0;
    memset(account->n_threads, 0, sizeof(account->n_threads));
    KP_EACH_POINTER (KpThreadTotals, thread, account->vm->threads) {
        const KpBudget *budget = &thread->sum.budget;
        KpRole role = thread->record->role;

        /* An interval lists every vCPU that is online, except in a VM's first one. */
        if ((size_t)role >= KP_N_ROLES ||
            (role == KP_ROLE__VCPU && duration_ns && !kp_budget_total_ns(budget)))
            continue;
        account->n_threads[role]++;
        kp_budget_add(&account->budgets[role], budget);
        if (role != KP_ROLE__VCPU || !duration_ns)
            continue;
        account->worst_waiting =
            MAX(account->worst_waiting,
                kp_share(budget->ns[KP_PART_WAITING] + budget->ns[KP_PART_THROTTLED], duration_ns));
        kp_waits_add(&account->waits, &thread->sum.waits);
        add_blame(accounts, account, thread);
    }
}

static void add_reason(GArray *counters, const char *reason, uint64_t count, uint64_t ns)
{
    KP_EACH (KpReasonCounter, counter, counters) {
        if (g_str_equal(counter->reason, reason)) {
            counter->count += count;
            counter->ns += ns;
            return;
        }
    }
    if (counters->len < KP_MAX_EXIT_REASONS || g_str_equal(reason, OTHER_EXITS))
        KP_APPEND(counters, (KpReasonCounter){reason, count, ns});
    else
        add_reason(counters, OTHER_EXITS, count, ns);
}

static void add_exits(KpAccount *account, const KpVmExitTotals *exits)
{
    if (exits->count && !exits->reasons->len)
        add_reason(account->exits, OTHER_EXITS, exits->count, 0);
    KP_EACH_POINTER (KpReasonTotal, reason, exits->reasons)
        add_reason(account->exits, reason->reason, reason->count,
                   kp_growth(0, reason->handling_ns));
}

/* Each interval is scaled by itself, since a new scale for the whole could lower the total. */
static void add_events(KpAccount *account, size_t n_counters)
{
    while (account->events->len < n_counters * KP_N_SIDES)
        KP_APPEND(account->events, (uint64_t){KP_UNKNOWN});
    for (size_t i = 0; i < n_counters; i++) {
        KpCount count = {0};

        KP_EACH_POINTER (KpThreadTotals, thread, account->vm->threads)
            kp_thread_add_count(thread, i, &count);
        for (KpSide side = 0; side < KP_N_SIDES; side++) {
            uint64_t value = kp_count_value(&count, side);
            uint64_t *total = &g_array_index(account->events, uint64_t, i * KP_N_SIDES + side);

            if (count.sides[side].opened && value != KP_UNKNOWN)
                *total = *total == KP_UNKNOWN ? value : *total + value;
        }
    }
}

static void give_diagnoses(const KpAccounts *accounts)
{
    KP_EACH_POINTER (KpAccount, account, accounts->list)
        account->diagnosis = NULL;
    KP_EACH_POINTER (KpDiagnosis, vm, accounts->host->vms) {
        KpAccount *account = g_hash_table_lookup(accounts->by_vm, vm->totals);

        if (account)
            account->diagnosis = vm;
    }
}

void kp_accounts_add(KpAccounts *accounts)
{
    KpTotals *totals = accounts->totals;
    bool vms_changed = totals->vms_changed;

    g_clear_pointer(&accounts->host, kp_host_diagnosis_free);
    accounts->host = kp_diagnose(totals, NULL);
    kp_steady_verdicts_update(accounts->verdicts, accounts->host);
    if (vms_changed)
        follow_vms(accounts);
    give_diagnoses(accounts);
    accounts->lost_blame_ns += totals->sum.lost_blame_ns;
    KP_EACH_POINTER (KpAccount, account, accounts->list) {
        if (!account->vm->record->selected)
            continue;
        add_threads(accounts, account);
        kp_resource_counters_add(&account->resources, account->vm);
        if (totals->sum.duration_ns)
            kp_culprits_settle(&account->culprits, totals->sum.start_ns,
                               totals->sum.start_ns + totals->sum.duration_ns);
        if (account->vm->sum.exits)
            add_exits(account, account->vm->sum.exits);
        add_events(account, totals->counters->n_counters);
    }
}

KpAccounts *kp_accounts_new(void)
{
    return KP_NEW((KpAccounts){kp_totals_new((KpTotalsOptions){0}), g_ptr_array_new(),
                               g_hash_table_new_full(NULL, NULL, NULL, free_account),
                               kp_steady_verdicts_new()});
}

void kp_accounts_free(KpAccounts *accounts)
{
    g_ptr_array_unref(accounts->list);
    g_hash_table_unref(accounts->by_vm);
    g_clear_pointer(&accounts->host, kp_host_diagnosis_free);
    kp_steady_verdicts_free(accounts->verdicts);
    kp_totals_free(accounts->totals);
    g_free(accounts);
}
