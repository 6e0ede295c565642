# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: amd64-6.1

test_counts_the_rest_where_there_is_no_pmu() {
    guest load vm1 exits 0
    kvmprof stat -d vm1 --per-vcpu --duration 2 --format json >stat.json 2>stderr
    grep 'no PMU' stderr
    check stat.json '.vms[0] | (.counters | INDEX(.event)) as $counters
        | ($counters.cycles | .status == "not_supported" and .guest == null and .total == null)
        and ($counters.exits | .total > 1000 and .guest == null and .host == null)
        and $counters["context-switches"].total > 0'
    check stat.json '.vms[0] | [.vcpus[].counters[-1].total] as $exits
        | ($exits | add) == .counters[-1].total and $exits[0] > 5 * $exits[1]'
}

test_cpu_time_agrees_with_the_task_clock() {
    guest load vm2 user
    kvmprof stat -d vm2 -e task-clock --interval 1 -n 2 --format json | jq -s . >stat.json
    check stat.json 'length == 2 and all(.[].vms[0];
        .metrics[0] as $time | $time.guest > $time.host
        and ($time.total - .counters[0].total / 1e9 | fabs) < 0.1)'
}

test_needs_the_right_to_count() {
    refused 1 'as root' setpriv --reuid=admin --clear-groups kvmprof stat -p "$(guest pid vm1)" --duration 1
}
