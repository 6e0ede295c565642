#!/usr/bin/env bats

load common
load recordings

@test "why refuses options that do not go together" {
    fails 2 "needs a recording" why vm1 --time 0,5
    fails 2 "for the live host" why -i some.data --duration 5
    fails 2 "need --watch" why --interval 1
}

@test "why says when a file is missing or is not a recording" {
    fails 1 "missing.data" why -i "$BATS_TEST_TMPDIR/missing.data"
    fails 1 "why.bats" why -i "$BATS_TEST_FILENAME"
}

@test "why says that a perf.data file has no time budget" {
    "${KVMPROF%/*}/make-input" --functions 10 perf "$BATS_TEST_TMPDIR/perf.data"
    run -1 kvmprof why -i "$BATS_TEST_TMPDIR/perf.data"
    [[ $output == *"no time budget"* ]]
}

@test "why says when a VM is not here" {
    fails 1 "no-such-vm" why no-such-vm
}

# shellcheck disable=SC2154 # run sets stderr.
@test "why and exits say that a recording is cut off, whether or not enough is left" {
    local whole=$BATS_TEST_DIRNAME/recordings/version-1.data
    for command in why "why --watch" exits; do
        read -ra words <<<"$command"
        run -1 --separate-stderr kvmprof "${words[@]}" -i <(head -c 3000 "$whole")
        [[ $stderr == *"cut off"* ]]
        run -0 --separate-stderr kvmprof "${words[@]}" -i <(head -c -1 "$whole")
        [[ $stderr == *"cut off"* ]]
    done
}

@test "why: the only recorded VM is not the culprit for what it cost its unrecorded neighbour" {
    run -0 kvmprof why -i "$BATS_TEST_DIRNAME/recordings/version-1.data"
    [[ ${lines[0]} == '1 of 1 VM is held up. vm3 took the most.' ]]
}

@test "why rules nothing out for a VM that was held up in a part of a recording" {
    cd "$BATS_TEST_TMPDIR"
    "${KVMPROF%/*}/make-recording" part.data seconds 120 vm web during 80 100 waits 30 1 vm hog
    run -0 kvmprof why web -i part.data
    [[ $output == *'with --time 80,100 its verdict is neighbour'* && $output != *'Ruled out'* ]]
    kvmprof why web -i part.data --format json | check_json '.cause == null
        and .unchecked[-1] == {resource: "time", reason: "with --time 80,100 its verdict is neighbour"}'
    run -0 kvmprof why web -i part.data --format csv
    [[ ${lines[1]} == *' time,'*'; with --time 80,100 '* ]]
    run -0 kvmprof why -i part.data
    [[ $output == *', time.'* ]]
    run -0 kvmprof why web -i part.data --time 80,100
    [[ $output == *'hog took 100%'* ]]
    run -0 kvmprof why web -i part.data --time 0,80
    [[ $output == *'Ruled out: a shortage of CPU'* ]]
}

@test "why gives the cause, its side and what was not checked, in JSON and CSV" {
    local file=$BATS_TEST_DIRNAME/recordings/version-1.data
    kvmprof why vm2 -i "$file" --format json | check_json '.cause == "cpu_neighbour"
        and .side == "neighbour" and .other_causes == []
        and (.unchecked | map(.resource) == ["disk", "network", "memory", "migration", "guest"] and all(.reason))'
    run -0 kvmprof why vm2 -i "$file" --format csv
    [[ ${lines[0]} == *,cause,side,other_causes,unchecked,unchecked_reasons* ]]
    [[ ${lines[1]} == *',cpu_neighbour,neighbour,,disk network memory migration guest,'*'not measured'* ]]
}

@test "no format calls a VM healthy while a resource is unchecked" {
    cd "$BATS_TEST_TMPDIR"
    make_two_vms two.data
    kvmprof why web1 -i two.data --format json |
        check_json '.verdict == "guest" and .cause == null and .side == null and .unchecked != []'
    run -0 kvmprof why web1 -i two.data
    [[ $output == *'Ruled out: '*'Not fully checked: network, since '* ]]
    [[ $output != *healthy* && $output != *'cause is in the guest'* ]]
    run -0 kvmprof why -i two.data
    [[ $output == *'Not fully checked: disk, network, memory, migration, guest.'* ]]
    run -0 kvmprof report -i two.data --format html
    [[ $output == *'Not fully checked: network, since '* && $output != *'"healthy":true'* ]]
}
