# shellcheck disable=SC2154 # start_domains sets uri.
load common
load domains

setup() {
    start_domains
    need_perf_events
}

teardown() {
    stop_domains
}

record_during() {
    kvmprof record --connect "$uri" --no-guest-memory -o /dev/null -- sh -c "$1"
}

@test "record fails if its command does, also by a signal" {
    domain a
    record_during true
    run -1 record_during 'exit 3'
    run -1 record_during 'kill -KILL $$'
    run -0 record_during 'kill -TERM $$'
}

@test "a bare word is a VM or a file, unless it is a program or follows --" {
    cd "$BATS_TEST_TMPDIR"
    domain vm1
    fails 1 "no running VM is called 'mv1'" record --connect "$uri" mv1
    kvmprof stat --connect "$uri" touch ran
    [[ -e ran ]]
    run -1 kvmprof stat --connect "$uri" -- vm1
    [[ $output == *'Check the command'* ]]
    kvmprof stat --connect "$uri" vm1 --duration 10ms | grep '^vm1'
    fails 1 'no counters' stat "$BATS_TEST_DIRNAME/recordings/version-1.data"
}

@test "a command may start the first VM that uses KVM" {
    domain emulated "" qemu
    record_during true
    fails 1 "runs without KVM" record --connect "$uri" -d emulated -o /dev/null -- true
}

@test "a name means in a recording what it means live" {
    local file=$BATS_TEST_TMPDIR/data
    domain instance-1 web
    domain instance-2 web
    domain instance-3 db
    domain db
    kvmprof record --connect "$uri" --no-guest-memory -o "$file" --duration 1
    [[ $(kvmprof why db -i "$file" --format json | jq -r .vm) == db ]]
    fails 2 "'web' matches 2 VMs" why web -i "$file"
    fails 2 "'web' matches 2 VMs" report -d web -i "$file"
    echo "ffffffff81000000 T _text" >"$file.map"
    fails 2 "'web' matches 2 VMs" report --guestkallsyms "web=$file.map" -i "$file"
}

@test "a recorder that is killed at any moment leaves all that it had written" {
    local file=$BATS_TEST_TMPDIR/data delay before_s
    domain a
    RANDOM=1
    for delay in 0 0.00$RANDOM 0.0$RANDOM 0.$RANDOM 0.$RANDOM; do
        rm -f "$file"
        "$KVMPROF" record --connect "$uri" --no-guest-memory -o "$file" 3>&- &
        until kvmprof why a -i "$file" &>/dev/null; do kill -0 $!; done
        sleep "$delay"
        before_s=$(kvmprof why a -i "$file" --format json 2>/dev/null | jq .duration_s)
        kill -KILL $!
        wait $! || :
        kvmprof why a -i "$file" --format json | jq -e ".vm == \"a\" and .duration_s >= $before_s"
        run kvmprof report -i "$file"
        # The status is 1 if the VM, which sleeps, has no samples.
        ((status <= 1))
        [[ $output == *"cut off"* ]]
    done
}

@test "a VM that restarts during a live why or stat is one VM" {
    cd "$BATS_TEST_TMPDIR"
    domain a
    "$KVMPROF" why --connect "$uri" --duration 4 --format json >why.json 3>&- &
    local why=$!
    "$KVMPROF" stat --connect "$uri" --duration 4 --format json >stat.json 3>&- &
    local stat=$!
    sleep 1.5
    kill "${pids[0]}"
    wait "${pids[0]}" || :
    pids=()
    domain a
    wait $why $stat
    for file in why.json stat.json; do
        jq -e "[.vms[].pid] == [${pids[0]}]" $file
    done
}
