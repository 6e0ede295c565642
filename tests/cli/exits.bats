load common

@test "exits refuses a wrong command line" {
    fails 2 "--by cannot be 'colour'" exits --by colour
    fails 2 "soon" exits --slower-than soon
    fails 2 "every exit" exits --slower-than 0
    fails 2 "part of a recording" exits --time 1,2
    fails 2 "are for running VMs" exits -i file --duration 1
}

@test "exits of a file that has none is a failure" {
    fails 1 "no file" exits -i "$BATS_TEST_TMPDIR/missing"
    need_shared
    # shellcheck disable=SC2154 # need_shared sets it.
    run -1 kvmprof exits -i "$shared/data/perf/group_desc-4.14.perf.data"
    [[ $output == *"has no exits"* ]]
}
