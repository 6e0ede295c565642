# tc's limits on a real device, in a network namespace of the test's own. A veth stands in for a tap.
# shellcheck disable=SC2154 # start_domains sets $uri.
load common
load domains

setup() {
    unshare --net ip link add near type veth 2>/dev/null || skip "no veth can be made in a new namespace"
    start_domains
    cd "$BATS_TEST_TMPDIR" || return
    unshare --net sleep 60 3>&- &
    pids+=($!)
    namespace=/proc/$!/ns/net
    while [[ $(readlink "$namespace") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.05; done
    echo "<domstatus state='running' pid='$!'><vcpus><vcpu id='0' pid='$!'/></vcpus><domain type='kvm'>
        <name>db</name><devices><interface type='bridge'><source bridge='br0'/><target dev='near'/></interface></devices>
        </domain></domstatus>" >run/qemu/db.xml
    inside ip -batch - <<<'link add near up type veth peer name far
        link set far up
        address add 192.168.100.1/24 dev near
        neighbour add 192.168.100.2 lladdr 52:54:00:00:00:02 dev near'
    nsenter --net="$namespace" "${KVMPROF%/*}/flood" 192.168.100.2 100 10000 3>&- &
    pids+=($!)
}

teardown() {
    stop_domains
}

inside() {
    nsenter --net="$namespace" "$@"
}

tc_settings() {
    inside sh -c 'tc qdisc show dev near && tc -d class show dev near'
}

why() {
    inside "$KVMPROF" why db --connect "$uri" --duration 500ms --no-guest-memory --format json >"$1"
}

# The limit is 30,000 bytes a second, and the advice raises it and then restores it.
raises_and_restores() {
    local before
    before=$(tc_settings)
    why why.json
    jq -e '.cause == "network_limit" and .interfaces[0].dropped_per_s > 0
        and (.interfaces[0].limit | .kind == "received_bytes" and .per_s == 30000 and .set_by == "tc")' why.json
    inside sh -c "$(jq -r '.advice[0].command' why.json)"
    why after.json
    jq -e '.interfaces[0].limit.per_s == 300000' after.json
    inside sh -c "$(jq -r '.advice[0].undo' why.json)"
    [[ $(tc_settings) == "$before" ]]
}

@test "why names the limit of a tbf, and its undo restores it" {
    inside tc qdisc add dev near root tbf rate 30kbps burst 3000 limit 9000 || skip "the kernel has no tbf"
    raises_and_restores
}

@test "why names the limit of an htb class, and its undo restores it" {
    inside tc qdisc add dev near root handle 1: htb default 7 || skip "the kernel has no htb"
    inside tc class add dev near parent 1: classid 1:7 htb rate 30kbps burst 3000 prio 2 quantum 2000
    inside tc qdisc add dev near parent 1:7 pfifo limit 60
    raises_and_restores
}

# Prints why the network is unchecked. A namespace's devices show only in a sysfs of its own.
network_gap() {
    inside unshare --mount sh -c 'mount -t sysfs none /sys && exec "$@"' - \
        "$KVMPROF" why db --connect "$uri" --duration 300ms --no-guest-memory --format json >why.json
    jq -r '.unchecked[] | select(.resource == "network").reason' why.json
}

@test "why does not clear a network that is cut off, and its commands mend it" {
    local command
    inside unshare --mount mount -t sysfs none /sys || skip "no sysfs can be mounted"
    inside ip link add br0 type bridge || skip "the kernel has no bridge"
    inside ip link set near down
    for command in 'near master br0' 'near up' 'br0 up'; do
        run -0 network_gap
        [[ $output =~ which\ (ip\ link\ set\ dev\ $command)\ mends ]]
        inside sh -c "${BASH_REMATCH[1]}"
    done
    run -0 network_gap
    [[ $output == '' ]]
}
