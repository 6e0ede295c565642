# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: arm64-6.1

test_names_reasons_and_agrees_with_kvm() {
    guest load vm1 vmm 0
    kvmprof exits -d vm1 --by counter --slower-than 1h --no-guest-memory --duration 2 --format json >exits.json
    check exits.json '.vms[0] | (.counters[] | select(.name == "exits") | .count) as $kvm
        | (([.exits[].count] | add) - $kvm | fabs) <= $kvm / 100
        and (.exits[0] | .reason == "DABT_LOW" and .vmm_s > 0) and any(.exits[]; .reason == "IRQ")'
}

test_finds_the_address_and_the_function() {
    guest load vm1 vmm 0
    kvmprof exits -d vm1 --by target --duration 1 --format json >targets.json
    check targets.json '.vms[0].targets[0].target | startswith("read MMIO")'
    kvmprof exits -d vm1 --by function --duration 2 --format json >functions.json
    check functions.json '.vms[0].functions[0].symbol == "pci_generic_config_read"'
}
