# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154 # jq expands its variables, and the causes set `tap` and `address`.
# hosts: amd64-6.1
# shellcheck source=tests/lab/cases/network.sh
. /src/tests/lab/cases/network.sh

tc_settings() {
    tc qdisc show dev "$tap" && tc class show dev "$tap" && tc filter show dev "$tap" ingress
}

# cures CAUSE: the advice in why.json ends that cause, and its undo brings back tc's settings.
cures() {
    local before
    before=$(tc_settings && cat "/sys/class/net/$tap/tx_queue_len")
    has_cause why.json "$1"
    follow command
    why vm1 --duration 1 >after.json
    lacks_cause after.json "$1"
    follow undo
    diff <(echo "$before") <(tc_settings && cat "/sys/class/net/$tap/tx_queue_len")
}

teardown() {
    rm -rf /etc/pve /run/qemu-server
    ip link del near 2>/dev/null
    [[ ! ${tap-} ]] || tc qdisc del dev "$tap" ingress 2>/dev/null
    [[ ! ${tap-} ]] || tc qdisc replace dev "$tap" root noqueue
}

test_lengthens_a_short_queue() {
    plant short_queue 2
    why vm1 >why.json
    check why.json '.cause == "network_drops" and .side == "settings" and (.sentence | test("only 2 packets"))'
    cures network_drops
}

test_lifts_an_outbound_limit() {
    plant outbound_limit 250
    why vm1 >why.json
    check why.json '.interfaces[0].limit | .kind == "sent_bytes" and .per_s == 250000 and .set_by == "libvirt"'
    follow command
    why vm1 --duration 1 >after.json
    lacks_cause after.json network_limit
    follow undo
    virsh domiftune vm1 "$tap" | tr -d ' \n' | grep -q outbound.average:250outbound.peak:0outbound.burst:100
}

# The flood is of 1000 packets of 142 bytes a second at most, so ten times each limit is enough.
test_raises_limits_that_tc_alone_has() {
    plant flood 50,50000
    tc qdisc replace dev "$tap" root tbf rate 30kbps burst 3000 limit 9000
    why vm1 --duration 1 >why.json
    check why.json '.interfaces[0].limit | .per_s == 30000 and .set_by == "tc"'
    cures network_limit
    tc -batch - <<<"qdisc replace dev $tap root handle 1: htb default 7
        class add dev $tap parent 1: classid 1:7 htb rate 30kbps burst 3000 prio 2 quantum 2000
        qdisc add dev $tap parent 1:7 pfifo limit 60"
    why vm1 --duration 1 >why.json
    cures network_limit
}

test_raises_a_policer() {
    plant flood 1,1000000
    tc -batch - <<<"qdisc add dev $tap ingress
        filter add dev $tap parent ffff: prio 50 basic police rate 20kbps burst 20000 mtu 64kb drop"
    plant guest_flood 50,50000
    why vm1 >why.json
    cures network_limit
}

test_counts_the_drops_of_a_qdisc() {
    plant lossy_qdisc 50
    why vm1 >why.json
    check why.json '.cause == "network_drops" and .side == "host" and (.sentence | test("netem"))
        and (.interfaces[0].dropped_share - 0.5 | fabs) < 0.1'
    follow command | grep -q 'netem.*loss 50%'
}

test_names_a_full_vhost_thread() {
    plant full_vhost 2000
    why vm1 >why.json
    has_cause why.json helper_saturated
    check why.json '.interfaces[0].thread_busy >= 0.9'
}

test_blames_the_network_for_no_healthy_stream() {
    plant stream in
    plant stream out
    why vm1 >why.json
    lacks_cause why.json network_drops
    check why.json '.verdict != "network" and (.interfaces[0] | .received_bytes_per_s > 1e5 and .sent_bytes_per_s > 1e5)'
}

# bare_vm NAME ARGUMENT...: a halted QEMU that libvirt does not know. It ends with the test.
bare_vm() {
    head -c 65536 /dev/zero | tr '\0' '\364' >halt.rom
    qemu-system-x86_64 -name "$1,debug-threads=on" -accel kvm -M pc -m 8 -bios halt.rom -nodefaults \
        -display none "${@:2}" &
    wait_for 30 sh -c "kvmprof list | grep -q $1"
}

test_follows_a_proxmox_vm_and_waits_for_no_lock() {
    mkdir -p /etc/pve/qemu-server /run/qemu-server
    echo 'net0: virtio=BC:24:11:00:00:01,bridge=br0,rate=0.03' >/etc/pve/qemu-server/100.conf
    # Only Proxmox's QEMU has -id, so this one takes the two words for a log file and a disk.
    truncate -s 1M 100
    bare_vm shop -D -id 100 -pidfile /run/qemu-server/100.pid -netdev user,id=spare \
        -netdev type=tap,id=net0,ifname=tap100i0,script=no,downscript=no
    ip -batch - <<<'link set tap100i0 up master br0
        neighbour replace 192.168.100.254 lladdr bc:24:11:00:00:01 dev br0'
    bridge fdb replace bc:24:11:00:00:01 dev tap100i0 master static
    tc -batch - <<<'qdisc add dev tap100i0 root handle 1: htb default 1
        class add dev tap100i0 parent 1: classid 1:1 htb rate 31457bps burst 1000b'
    flood 192.168.100.254 200 20000 &
    why shop >why.json
    check why.json '.cause == "network_limit"
        and .advice[0].command == "qm set 100 --net0 virtio=BC:24:11:00:00:01,bridge=br0"
        and (.interfaces | map([.name, .kind, .packets_per_s == null])) == [["tap100i0", "tap", false], ["spare", "user", true]]
        and any(.unchecked[]; .resource == "network" and (.reason | test("spare has user-mode")))
        and .jobs == [] and all(.unchecked[]; .resource != "migration")'

    # Each request to tc hangs for 4 s, as it would behind the RTNL lock.
    strace -f --seccomp-bpf -o /dev/null -e trace=sendto -e inject=sendto:delay_enter=4s \
        env KVMPROF_NO_BPF=1 kvmprof why vm1 --duration 1 --no-guest-memory --format json >hung.json
    check hung.json '.duration_s < 1.5 and .interfaces[0].bytes_per_s != null
        and any(.unchecked[]; .resource == "network" and (.reason | test("RTNL")))'
}

test_counts_a_macvtap() {
    local index
    modprobe -a macvtap veth
    ip -batch - <<<'link add near up type veth peer name far
        link set far up
        link add link far name macvtap9 txqueuelen 16 address 52:54:00:00:00:09 up type macvtap
        address add 192.168.101.1/24 dev near
        neighbour add 192.168.101.9 lladdr 52:54:00:00:00:09 dev near'
    index=$(</sys/class/net/macvtap9/ifindex)
    # The guest has no driver, so it takes no packets.
    bare_vm direct -netdev tap,id=net0,fd=9 -device virtio-net-pci,netdev=net0,romfile= 9<>"/dev/tap$index"
    flood 192.168.101.9 1000 100000 &
    why direct >why.json
    check why.json '.cause == "network_drops" and (.sentence | test("packets to direct on macvtap9"))
        and (.interfaces[0] | .kind == "macvtap" and .dropped_share > 0.9 and .sent_bytes_per_s == 0)'
}

test_gives_no_all_clear_while_a_link_is_down() {
    plant flood 1,1000000
    virsh -q domif-setlink vm1 "$tap" down
    why vm1 --duration 1 >why.json
    virsh -q domif-setlink vm1 "$tap" up
    check why.json 'any(.unchecked[]; .resource == "network" and (.reason | test("set down")))'
}

test_does_not_clear_a_tap_that_left_its_bridge() { # slow
    tap=$(virsh -q domiflist vm1 | awk '{ print $1; exit }')
    ip link set dev "$tap" nomaster
    why vm1 >why.json || :
    ip link set dev "$tap" master br0
    check why.json --arg mend "ip link set dev $tap master br0" \
        'any(.unchecked[]; .resource == "network" and (.reason | contains($mend)))'
    why vm1 >after.json
    check after.json 'all(.unchecked[]; .resource != "network")'
}
