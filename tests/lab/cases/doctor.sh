# shellcheck shell=bash
# hosts: amd64-6.1

test_root_gets_all_but_the_pmu() {
    kvmprof doctor -d vm3 --format json >root.json
    check root.json '[.checks[] | select(.status != "ok") | .check] == ["pmu"]'
    check root.json '.checks[-1] | .vm == "vm3" and (.detail | test("Linux 6.1.* symbols"))'
}

test_a_user_is_told_which_capability_adds_what() {
    local status=0
    setpriv --reuid admin --regid admin --clear-groups kvmprof doctor --format json >user.json ||
        status=$?
    ((status == 1))
    check user.json 'all(.checks[]; (.status == "ok") == (.fix == null))'
    check user.json 'INDEX(.checks[]; .check) | .schedstats.status == "ok"
        and .sampling.status == "failed" and (.permissions.fix | test("CAP_SYS_ADMIN .samples"))
        and (.bpf_blame.fix | test("CAP_BPF")) and (.symbols.fix | test("CAP_SYS_PTRACE"))'
}

test_the_capabilities_that_it_names_are_enough() {
    local capabilities=+sys_admin,+sys_ptrace,+dac_read_search,+syslog
    setpriv --reuid admin --regid admin --clear-groups --inh-caps $capabilities \
        --ambient-caps $capabilities kvmprof doctor -d vm3 --format json >capable.json
    check capable.json '[.checks[] | select(.status != "ok") | .check] == ["pmu"]'
}
