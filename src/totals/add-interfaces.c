/* Hands each part of a record of interfaces to the sums of its VM. */
#include "base/vm-state.h"
#include "src/totals/add.h"

void kp_totals_add_interfaces(KpTotals *totals, const KpInterfacesRecord *record, bool is_in_range)
{
    for (size_t i = 0; i < record->n_settings; i++) {
        KpVmTotals *vm = kp_totals_vm(totals, record->settings[i]->vm);

        if (vm)
            kp_interface_totals_describe(&vm->interfaces, record->settings[i]);
    }
    if (!is_in_range || record->end_ns == record->start_ns)
        return;
    totals->sum.tc_late_ns =
        record->tc_is_late ? totals->sum.tc_late_ns + (record->end_ns - record->start_ns) : 0;
    KP_EACH_POINTER (KpVmTotals, vm, totals->list)
        if (!kp_vm_state_is_gone(vm->record->state))
            kp_interface_totals_add_time(&vm->interfaces, record->end_ns - record->start_ns);
    for (size_t i = 0; i < record->n_loads; i++) {
        const KpInterfaceLoad *load = record->loads[i];
        KpVmTotals *vm = kp_totals_vm(totals, load->vm);
        if (!vm)
            continue;

        kp_interface_totals_add(&vm->interfaces, load, record);
        vm->sum.load.received_bytes += load->received ? load->received->bytes : 0;
        vm->sum.load.sent_bytes += load->sent ? load->sent->bytes : 0;
    }
}
