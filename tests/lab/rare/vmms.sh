# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: amd64-6.1+runsc
# VMs that the system's libvirtd does not run, each profiled beside a planted neighbour.

home=/run/lab/other
as_admin=(setpriv --reuid=admin --regid=admin --groups=kvm
    env HOME=/tmp/admin XDG_RUNTIME_DIR=/tmp/admin/run)

# The files by which `guest` talks to the guest "other".
make_home() {
    mkdir -m 777 "$home"
    mkfifo -m 666 "$home"/control.{in,out}
}

teardown() {
    [[ ! ${vmm_pid-} ]] || kill -KILL "$vmm_pid"
    rm -rf "$home"
}

# crowd PID: puts all its threads on vm3's CPU.
crowd() {
    guest pin vm3 1
    guest load vm3 user
    taskset -apc 1 "$1" >/dev/null
}

# finds_its_function_and_neighbour KVMPROF...
finds_its_function_and_neighbour() {
    "$@" record -d other -g --duration 2 -o other.data
    "$@" report -i other.data --format json >report.json
    check report.json '.vms[] | select(.name == "other") | .symbols[0].symbol == "chacha_permute"
        and any(.symbols[]; .mode == "host_kernel" and .symbol)'
    "$@" report -i other.data --format folded | grep ';vfs_read;.*;chacha_permute ' >/dev/null
    "$@" why other --duration 2 --format json >why.json
    check why.json '.verdict == "neighbour" and .culprit.name == "vm3"'
}

test_a_session_domain() {
    make_home
    install -d -o admin -m 700 /tmp/admin{,/run,/.config,/.config/libvirt}
    echo 'stdio_handler="file"' >/tmp/admin/.config/libvirt/qemu.conf
    guest-xml other --disk=none >/tmp/admin/other.xml
    "${as_admin[@]}" virsh -qc qemu:///session create /tmp/admin/other.xml
    vmm_pid=$(</tmp/admin/run/libvirt/qemu/run/other.pid)
    guest wait other
    guest load other kernel

    "${as_admin[@]}" kvmprof list --connect qemu:///session --format json >list.json
    check list.json --argjson pid "$vmm_pid" \
        '.vms[] | select(.name == "other") | .pid == $pid and .platform == "libvirt" and (.vcpus | length) == 1'
    "${as_admin[@]}" kvmprof why other --connect qemu:///session --duration 1 --format json >own.json
    # Without BPF or a PMU, nothing tells the guest's time from the host's.
    check own.json '.budget.undivided > 0.5 and .budget.guest == null and .verdict == null'
    crowd "$vmm_pid"
    finds_its_function_and_neighbour kvmprof
}

# A mount namespace where libvirt has neither a library nor any files.
without_libvirt() {
    unshare --mount sh -ec 'for file in /usr/lib/*/libvirt.so.0.*; do mount --bind /dev/null "$file"; done
        for dir in /run/libvirt /etc/libvirt; do mount -t tmpfs none "$dir"; done
        exec "$@"' - "$@"
}

# Its program is at a path that only its own mount namespace has.
test_a_qemu_in_a_container_on_a_host_without_libvirt() {
    make_home
    unshare --pid --mount-proc --fork --kill-child sh -ec \
        'mount --mkdir -t tmpfs none box; cp /usr/bin/qemu-system-x86_64 box; exec box/qemu-system-x86_64 "$@"' - \
        -name other -accel kvm -cpu host -M q35 -m 192 -nodefaults -display none -L /usr/share/qemu \
        -L /usr/share/seabios -kernel /boot/guest/6.1/vmlinuz -initrd /boot/guest/6.1/initrd \
        -append 'quiet cryptomgr.notests no_timer_check' -chardev "pipe,id=lab,path=$home/control" \
        -device virtio-serial-pci -device virtserialport,chardev=lab &
    wait_for 30 guest wait other
    vmm_pid=$(pgrep -P $!)
    guest load other kernel
    crowd "$vmm_pid"
    finds_its_function_and_neighbour without_libvirt kvmprof
    check why.json 'all(.advice[].command // ""; test("virsh") | not)'

    guest load other vmm
    without_libvirt kvmprof record -d other --duration 2 -o vmm.data
    kvmprof report -i vmm.data --format json >report.json
    check report.json 'any(.vms[].symbols[]; .module == "qemu-system-x86_64" and .symbol)'
    without_libvirt kvmprof exits -d other --duration 1 --format json >exits.json
    check exits.json '.vms[0].exits[0] | .reason == "io" and .vmm_s > 0'
    without_libvirt kvmprof doctor -d other --format json >doctor.json
    check doctor.json 'all(.checks[]; .status != "failed")'
}

# Debian's only user of KVM beside QEMU. It runs a process, and no kernel, as its guest.
test_gvisor() {
    taskset -c 1 runsc --platform=kvm --network=none --ignore-cgroups "do" \
        sh -c 'echo started; while :; do :; done' >started &
    wait_for 60 test -s started
    vmm_pid=$(pgrep -f '^runsc-sandbox')
    crowd "$vmm_pid"
    kvmprof record --pid "$vmm_pid" --duration 3 -o gvisor.data
    kvmprof report -i gvisor.data --format json >report.json
    check report.json '.vms[] | select(.total_samples > 0) | (.name | startswith("gvisor-"))
        and .shares.guest_kernel + .shares.guest_user > 0.7'
    kvmprof why --pid "$vmm_pid" --duration 2 --format json >why.json
    check why.json '.verdict == "neighbour" and .culprit.name == "vm3"'
}
