# shellcheck disable=SC2154 # start_domains sets uri.
load common
load domains

setup() {
    start_domains
}

teardown() {
    stop_domains
}

record_during() {
    kvmprof record --connect "$uri" --no-guest-memory -o /dev/null -- sh -c "$1"
}

@test "record fails if its command does, also by a signal" {
    domain a
    run record_during true
    [[ $output != *"cannot open cpu-clock"* ]] || skip "no perf events"
    ((status == 0))
    run -1 record_during 'exit 3'
    run -1 record_during 'kill -KILL $$'
    run -0 record_during 'kill -TERM $$'
}
