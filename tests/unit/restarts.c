/* The totals of a file join the processes of one VM. */
#include "tests/unit/test.h"

#include "src/profile/profile.h"
#include "tests/unit/streams.h"

static KpTotals *totals;
static KpSink *sink;

static void set_up(void)
{
    totals = kp_totals_new((KpTotalsOptions){.joins_restarts = true});
    sink = &totals->sink;
}

static void tear_down(void)
{
    kp_totals_free(totals);
}

TestSuite(restarts, .init = set_up, .fini = tear_down);

static void send_process(uint32_t index, char *uuid, char *state, bool user_named)
{
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpThreadRecord thread = KP_THREAD_RECORD__INIT;

    vm.vm = thread.vm = thread.thread = index;
    vm.pid = thread.tid = 100 + (int)index;
    vm.name = "db";
    vm.uuid = uuid;
    vm.state = state;
    vm.user_named = user_named;
    vm.selected = true;
    KP_SINK_SEND(sink, VM, vm, &vm);
    KP_SINK_SEND(sink, THREAD, thread, &thread);
}

Test(restarts, only_a_process_that_has_ended_is_joined_and_only_by_its_own_vm)
{
    send_process(0, "a", "running", false);
    send_process(1, "a", "running", false);
    send_process(0, "a", "gone", false);
    send_process(2, "b", "running", false);
    send_process(3, "a", "running", true);
    cr_assert_eq(totals->list->len, 4);
    send_process(4, "a", "running", false);
    send_process(5, "a", "running", false);
    cr_assert_eq(totals->list->len, 5);
    cr_assert_eq(kp_totals_vm(totals, 4), kp_totals_vm(totals, 0));
}

Test(restarts, a_vm_keeps_its_index_through_a_reset_and_a_repeated_record)
{
    send_process(7, "", "gone", false);
    kp_totals_reset(totals);
    cr_assert_eq(totals->list->len, 0);
    send_process(8, "", "running", false);
    send_process(7, "", "gone", false);

    const KpVmTotals *vm = totals->list->pdata[0];
    cr_assert(totals->list->len == 1 && vm->record->vm == 7 && vm->record->pid == 108);
    cr_assert(vm->threads->len == 1 && kp_totals_thread(totals, 7)->record->tid == 108);
}

Test(restarts, the_same_address_in_two_processes_is_two_callers)
{
    KpExitSite site = KP_EXIT_SITE__INIT;
    KpVmExits vm = {.n_sites = 1, .sites = (KpExitSite *[]){&site}};
    KpExitsRecord record = {.n_vms = 1, .vms = (KpVmExits *[]){&vm}};

    site.kind = KP_EXIT_SITE_KIND__CALLER;
    for (vm.vm = 0; vm.vm < 2; vm.vm++) {
        send_process(vm.vm, "a", "gone", false);
        KP_SINK_SEND(sink, EXITS, exits, &record);
    }
    const GPtrArray *callers = kp_totals_vm(totals, 0)->sum.exits->callers;
    cr_assert(callers->len == 2 && ((KpSiteTotal *)callers->pdata[1])->vm == 1);
}

Test(restarts, an_interface_keeps_its_sums_under_a_new_name)
{
    KpInterfaceSettings tap = KP_INTERFACE_SETTINGS__INIT;
    KpVmInterfaces settings = KP_VM_INTERFACES__INIT;
    KpVmInterfaceTotals interfaces = {0};

    settings.n_interfaces = 1;
    settings.interfaces = (KpInterfaceSettings *[]){&tap};
    tap.mac = "52:54:00:00:00:01";
    tap.name = "vnet1";
    kp_interface_totals_describe(&interfaces, &settings);
    ((KpInterfaceTotals *)interfaces.list->data)->flows[KP_SENT].dropped = 5;
    tap.name = "vnet2";
    kp_interface_totals_describe(&interfaces, &settings);
    cr_assert_eq(((KpInterfaceTotals *)interfaces.list->data)->flows[KP_SENT].dropped, 5);
    kp_interface_totals_clear(&interfaces);
}

/* Process 1 overlaps the others, so it is the latest with that UUID and yet is not joined. */
Test(restarts, samples_go_to_the_process_that_the_totals_join_them_to)
{
    g_autoptr(KpResolver) resolver = kp_resolver_new(&(KpSymbolFiles){0}, NULL);
    g_autoptr(KpProfile) profile =
        kp_profile_new(&(KpProfileFilter){.totals.joins_restarts = true}, 0, resolver);

    sink = &profile->sink;
    send_process(0, "a", "running", false);
    send_process(1, "a", "running", false);
    send_process(0, "a", "gone", false);
    send_process(2, "a", "running", false);
    kp_sink_samples(sink, (KpSample[]){{1, 100}, {1, 20, .thread = 1}, {1, 3, .thread = 2}}, 3);

    g_autoptr(KpNamedProfile) named = kp_profile_name(profile, NULL);
    const KpVmProfile *vms = (KpVmProfile *)named->vms->data;
    cr_assert_eq(named->vms->len, 2);
    cr_assert(vms[0].record->pid == 102 && vms[0].weight == 103);
    cr_assert(vms[1].record->pid == 101 && vms[1].weight == 20);
}

/* A guest that bonds two interfaces may be given one address for both. */
Test(restarts, interfaces_with_one_address_or_swapped_names_keep_their_own_sums)
{
    static const char *const names[][3] = {
        {"vnet1", "vnet2", "vnet3"},
        {"vnet1", "vnet2", "vnet3"},
        {"vnet4", "vnet5", "vnet6"},
        {"vnet6", "vnet5", "vnet4"},
    };
    KpInterfaceSettings taps[3] = {KP_INTERFACE_SETTINGS__INIT, KP_INTERFACE_SETTINGS__INIT,
                                   KP_INTERFACE_SETTINGS__INIT};
    KpVmInterfaces settings = KP_VM_INTERFACES__INIT;
    KpVmInterfaceTotals interfaces = {0};

    settings.n_interfaces = 3;
    settings.interfaces = (KpInterfaceSettings *[]){&taps[0], &taps[1], &taps[2]};
    taps[0].mac = taps[1].mac = "52:54:00:00:00:01";
    taps[2].mac = "52:54:00:00:00:02";
    for (size_t turn = 0; turn < G_N_ELEMENTS(names); turn++) {
        for (size_t i = 0; i < 3; i++)
            taps[i].name = (char *)names[turn][i];
        kp_interface_totals_describe(&interfaces, &settings);
        for (size_t i = 0; i < 3; i++) {
            KpInterfaceTotals *sum = &g_array_index(interfaces.list, KpInterfaceTotals, i);

            cr_assert_eq(sum->flows[KP_SENT].dropped, turn * (i + 1), "turn %zu", turn);
            sum->flows[KP_SENT].dropped += i + 1;
        }
    }
    kp_interface_totals_clear(&interfaces);
}
