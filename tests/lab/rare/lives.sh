# shellcheck shell=bash disable=SC2016,SC2154 # jq expands its variables, and the causes set `other_uri`.
# hosts: amd64-6.1
# A VM is one VM, and keeps its stacks, through a reboot, a restore and two migrations.

# shellcheck source=tests/bench/causes/jobs.sh
. /src/tests/bench/causes/jobs.sh

# run_as NAME: runs a reader of /dev/urandom under that name, until the recording has its stack.
run_as() {
    guest sh mover "cd /tmp; [ ! -e pid ] || kill \$(cat pid); printf '#!/bin/sh\nwhile :; do read -r _; done' >$1
        chmod +x $1; ./$1 </dev/urandom >/dev/null 2>&1 & echo \$! >pid"
    wait_for 60 has_stack_of "$1"
    wait_for 30 scrape_series >"$1.metrics"
}

scrape_series() {
    curl -sf http://127.0.0.1:9773/metrics | grep -o '^kvmprof_vcpu_seconds_total.*domain="mover".*}'
}

has_stack_of() {
    sleep 1
    kvmprof report --format folded 2>/dev/null | grep "^mover;$1;.*entry_SYSCALL_64.*;vfs_read;" >/dev/null
}

migrate_away_and_back() {
    local options=(--live --unsafe --migrateuri unix:///tmp/migration)
    virsh -q migrate mover "$other_uri" "${options[@]}" --dname arrived
    sleep 2
    virsh -q -c "$other_uri" migrate arrived qemu:///system "${options[@]}" --dname mover
}

test_a_vm_is_one_vm_in_reports_comparisons_and_metrics() {
    local recorder life
    start_other_host
    guest start mover --disk=none --memory=128
    kvmprof monitor 2>/dev/null &
    kvmprof record -d mover -g --guest-tasks --guest-only -F 99 &
    recorder=$!
    run_as booted
    cp kvmprof.data before.data
    guest reboot mover
    run_as rebooted
    virsh -q 'save mover /tmp/mover.saved; restore /tmp/mover.saved'
    run_as restored
    migrate_away_and_back
    run_as migrated
    kill $recorder && wait $recorder

    kvmprof report --format json >report.json
    check report.json --arg uuid "$(virsh -q domuuid mover)" '.vms | map(select(.uuid == $uuid))
        | length == 1 and (.[0] | .name == "mover" and .state == "running"
            and ["booted", "rebooted", "restored", "migrated"] - [.tasks[].comm] == [])'
    kvmprof report --baseline before.data --format json >changes.json
    check changes.json '[.vms[].name] == ["mover"]'
    for life in rebooted restored migrated; do diff booted.metrics $life.metrics; done
}

teardown() {
    rm -f /tmp/mover.saved
    stop_other_host
}
