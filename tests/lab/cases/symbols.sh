# shellcheck shell=bash
# hosts: amd64-6.1 amd64-6.12 arm64-6.1
# Names from guest memory, against what each guest says of itself.

equals_kallsyms() {
    kvmprof symbols -d "$1" --dump >"$1.dump"
    # The guest sums its own list, which is much faster than sending it.
    [[ $(md5sum <"$1.dump") == "$(guest sh "$1" 'md5sum </proc/kallsyms')" ]] ||
        fail "the dump of $1 differs from its /proc/kallsyms"
}

test_the_dump_equals_the_guests_kallsyms() {
    local vm=vm1
    [[ $(uname -r) != 6.12.* ]] || vm=vm2
    equals_kallsyms "$vm"
    grep -q '\[virtio_pci\]\|\[virtio_console\]' "$vm.dump"

    kvmprof symbols -d "$vm" --format json >symbols.json
    check symbols.json --arg release "$(guest sh "$vm" 'uname -r')" \
        --arg notes "$(guest sh "$vm" 'xxd -p /sys/kernel/notes' | tr -d '\n')" \
        --argjson count "$(wc -l <"$vm.dump")" \
        '.vms[0] | .release == $release and .symbol_count == $count and .source == "guest memory"
            and (.build_id | length == 40 and inside($notes))'
}

test_memory_in_numa_nodes_is_mapped_from_kvms_slots() {
    [[ $HOSTTYPE == x86_64 && $(uname -r) == 6.12.* ]] || skip "once is enough"
    local pid
    # The node at address 0 is made second, and QEMU has no known name.
    cp "$(command -v qemu-system-x86_64)" vmm
    ./vmm -L /usr/share/qemu -L /usr/share/seabios -enable-kvm -cpu host -nodefaults -display none -m 192 \
        -object memory-backend-memfd,id=b,size=96M -object memory-backend-ram,id=a,size=96M \
        -numa node,memdev=a -numa node,memdev=b -kernel /boot/guest/6.1/vmlinuz -append quiet &
    pid=$!
    wait_for 100 kvmprof symbols -p "$pid" --dump >vmm.dump
    grep -q ' T vfs_read$' vmm.dump
}
