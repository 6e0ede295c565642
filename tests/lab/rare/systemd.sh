# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: amd64-6.1+systemd amd64-6.1+systemd+cgroup1
# libvirt's cgroups as systemd lays them out, and the monitor's unit.

unit=kvmprof-monitor.service

# start_unit OPTION...
start_unit() {
    sed 's|@bindir@|/usr/local/bin|' "/src/packaging/monitor/$unit.in" >"/run/systemd/system/$unit"
    echo "OPTIONS=\"$*\"" >/etc/default/kvmprof-monitor
    systemctl daemon-reload
    systemctl start "$unit"
    wait_for 30 curl -sfo /dev/null http://127.0.0.1:9773/metrics
}

teardown() { stop_unit; }

stop_unit() {
    [[ -e /run/systemd/system/$unit ]] || return 0
    journalctl -qu "$unit" -o cat -n 8
    systemctl stop "$unit"
    rm -rf /var/lib/kvmprof
    sysctl -q kernel.perf_event_paranoid=3
}

test_the_host_is_what_it_claims() {
    local version=2
    [[ $(</proc/cmdline) != *unified_cgroup_hierarchy=0* ]] || version=1
    [[ $(</proc/1/comm) == systemd ]]
    [[ $(readlink "/proc/$(guest pid vm2)/ns/mnt") != "$(readlink /proc/1/ns/mnt)" ]]
    grep -E "^$( ((version == 1)) && echo '[0-9]+:cpu,cpuacct' || echo 0:):/machine.slice/machine-qemu" \
        "/proc/$(guest pid vm2)/cgroup"
}

test_doctor() { borrow doctor test_root_gets_all_but_the_pmu; }
test_threads() { borrow vms test_each_thread_belongs_to_one_vm; }
test_why_neighbour() { borrow why test_names_a_vm_on_the_same_cpu; }
test_why_quota() { borrow why test_blames_a_quota_on_nobody; }

test_a_quota_of_systemd_is_seen() {
    local scope
    scope=$(grep -om 1 'machine-qemu[^/]*scope' "/proc/$(guest pid vm2)/cgroup")
    guest load vm2 user
    systemctl set-property --runtime "$scope" CPUQuota=20%
    kvmprof why vm2 --duration 2 --no-guest-memory --format json >why.json || :
    systemctl set-property --runtime "$scope" CPUQuota=
    check why.json '.verdict == "own_quota" and .culprit == null and .budget.throttled > 0.6'
    jq .advice why.json
}

test_the_unit_serves_blame_and_exits_and_captures() {
    # shellcheck source=tests/lab/cases/monitor.sh
    . /src/tests/lab/cases/monitor.sh
    # That case has replaced the teardown, which would leave the unit running for the next test.
    # shellcheck disable=SC2317
    teardown() { stop_unit; }
    start_monitor() {
        start_unit "${@/#captures//var/lib/kvmprof}"
        ln -s /var/lib/kvmprof captures
    }
    test_blames_a_neighbour_and_captures_the_victim
    check report.json 'all(.notes[]; test("(is an|are) estimate"))
        and any(.vms[].symbols[]; .mode == "host_kernel" and .symbol)'
}

test_the_unit_writes_for_node_exporter() {
    install -d -o nobody /var/lib/prometheus/node-exporter
    start_unit --listen 127.0.0.1:9773 --textfile /var/lib/prometheus/node-exporter/kvmprof.prom
    setpriv --reuid nobody --clear-groups --regid nogroup \
        grep 'kvmprof_vm_info{domain="vm1"' /var/lib/prometheus/node-exporter/kvmprof.prom
}

# Other distributions' paranoid level lets the monitor drop CAP_SYS_ADMIN.
test_a_capture_without_cap_sys_admin_knows_the_memory_slots() {
    local pid
    sysctl -q kernel.perf_event_paranoid=2
    start_unit --capture /var/lib/kvmprof --capture-duration 3
    pid=$(systemctl show -P MainPID "$unit")
    if getpcaps "$pid" | grep sys_admin; then fail "it kept CAP_SYS_ADMIN"; fi
    # No guess finds this guest's kernel, which spins once it has found no root disk.
    (exec -a vmm qemu-system-x86_64 -enable-kvm -cpu host -nodefaults -display none -m 192 \
        -object memory-backend-memfd,id=b,size=96M -object memory-backend-ram,id=a,size=96M \
        -numa node,memdev=a -numa node,memdev=b -serial file:console \
        -kernel /boot/guest/6.1/vmlinuz -append 'console=ttyS0 quiet cryptomgr.notests') &
    wait_for 100 grep -qs 'end Kernel panic' console
    taskset -apc 1 $! >/dev/null
    taskset -c 1 sha256sum /dev/zero &
    wait_for 60 sh -c 'curl -s http://127.0.0.1:9773/metrics | grep -q "result=.written.} 1"'
    kvmprof report -i /var/lib/kvmprof/capture-*.data --format json >report.json
    check report.json '[.vms[].symbols[] | select(.mode == "guest_kernel")][0].symbol | test("delay")'
}

test_systemd_finds_no_fault_in_the_unit() {
    [[ ! $(systemd-analyze verify --man=no "$unit" 2>&1) ]]
    systemd-analyze security --threshold=50 "$unit" | tail -n 1
}
