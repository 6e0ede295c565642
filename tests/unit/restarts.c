/* The totals of a file join the processes of one VM. */
#include "tests/unit/test.h"

#include "src/totals/totals.h"
#include "tests/unit/streams.h"

static KpTotals *totals;

static void set_up(void)
{
    totals = kp_totals_new((KpTotalsOptions){.joins_restarts = true});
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
    KP_SINK_SEND(&totals->sink, VM, vm, &vm);
    KP_SINK_SEND(&totals->sink, THREAD, thread, &thread);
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
        KP_SINK_SEND(&totals->sink, EXITS, exits, &record);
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
