# shellcheck disable=SC2154 # run sets stderr, and start_domains the rest.
load common
load domains

setup() {
    start_domains
}

teardown() {
    stop_domains
}

names() {
    kvmprof list --connect "$uri" --format json "$@" | jq -r '[.vms[].name] | join(" ")'
}

@test "list shows each VM with its state and its vCPUs" {
    domain vm10
    domain vm9 web
    [[ $(names) == "vm9 vm10" ]]
    kvmprof list --connect "$uri" --format json | jq -e --argjson pid "${pids[1]}" '.version == 1 and
        (.vms[0] | .pid == $pid and .state == "paused" and .vcpus == [{id: 0, tid: $pid}])
        and .vms[1].display_name == null'
    kvmprof list --connect "$uri" | grep -E '^vm9 .* paused \(ioerror\) +openstack .* web +shop$'
    [[ $(kvmprof list --connect "$uri" -d vm9 --threads --format csv) == *$'\n'"vm9,${pids[1]},vcpu,0,"* ]]
}

@test "a VM is found by name, UUID, id, instance name and pid" {
    domain a
    domain b web
    for word in b ABCDEF00-0000-0000-0000-000000000002 2 web; do
        [[ $(names --domain "$word") == b ]]
    done
    [[ $(names --pid "${pids[1]}" --domain a) == "a b" ]]
}

@test "two instances of one name are told apart" {
    domain instance-1 web
    domain instance-2 web
    fails 2 "'web' matches 2 VMs" list --connect "$uri" --domain web
    [[ $stderr == *instance-1*shop* && $stderr == *instance-2* ]]
}

@test "a tenant cannot take a domain's name" {
    domain instance-1 db
    domain db
    [[ $(names --domain db) == db ]]
}

@test "a name stays text" {
    domain '=a&#10;b&#x9b;'
    [[ $(kvmprof list --connect "$uri" | wc -l) == 2 ]]
    [[ $(kvmprof list --connect "$uri" --format csv) == *$'\n'"'=a\\x0ab"* ]]
}

@test "a process that only calls itself QEMU is no VM" {
    cp "$(command -v bash)" "$BATS_TEST_TMPDIR/qemu-kvm"
    mkfifo "$BATS_TEST_TMPDIR/"{ready,never}
    # shellcheck disable=SC2016
    "$BATS_TEST_TMPDIR/qemu-kvm" -c 'echo >"$0/ready"; read -r <"$0/never"' "$BATS_TEST_TMPDIR" \
        -enable-kvm -name guest=db -uuid abcdef00-0000-0000-0000-000000000002 3>&- &
    pids+=($!)
    read -r <"$BATS_TEST_TMPDIR/ready"
    fails 1 "no running VM is called 'db'" list --connect "$uri" --domain db
    domain db
    kvmprof list --connect "$uri" --domain db --format json | jq -e "[.vms[].pid] == [${pids[1]}]"
}

@test "what is not there gets a cause and a fix" {
    fails 1 "no VM is running" list --connect "$uri"
    fails 1 "there is no process" list --pid 2147483647
    fails 1 "runs no VM" list --pid $$
    domain emulated '' qemu
    fails 1 "'emulated' runs without KVM" exits --connect "$uri" --duration 1
}

@test "only a local QEMU driver is accepted" {
    fails 1 "is remote" list --connect qemu+ssh://root@host.invalid/system
    LIBVIRT_DEFAULT_URI=qemu://host.invalid/system fails 1 "is remote" list
    for bad in lxc:///system qemu+ext:///system alias qemu:///embed; do
        fails 1 "not a local QEMU driver" list --connect "$bad"
    done
}

@test "a table shows a name that the locale has no characters for" {
    domain café
    [[ $(LC_ALL=C timeout 20 "$KVMPROF" list --connect "$uri") == *$'\n''caf\u00e9 '* ]]
    [[ $(LC_ALL=C.UTF-8 kvmprof list --connect "$uri") == *$'\n''café '* ]]
}
