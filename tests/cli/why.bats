#!/usr/bin/env bats

load common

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
    need_shared
    # shellcheck disable=SC2154 # need_shared sets it.
    fails 1 "no time budget" why -i "$shared/data/perf/lost_samples-4.4.perf.data"
}

@test "why says when a VM is not here" {
    fails 1 "no-such-vm" why no-such-vm
}
