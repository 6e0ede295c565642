# Loaded by every command-line test.
bats_require_minimum_version 1.5.0

export KVMPROF_NO_BPF=1

kvmprof() {
    "$KVMPROF" "$@"
}

# Sets $shared to the directory of outside test data and tools, or skips the test.
need_shared() {
    shared=$BATS_TEST_DIRNAME/../../../shared
    [[ -d $shared/data ]] || skip "no test data"
}

# fails STATUS CAUSE ARGUMENT...: kvmprof prints no result, one line with the cause and one with a fix.
# shellcheck disable=SC2154 # run sets stderr and stderr_lines.
fails() {
    run "-$1" --separate-stderr kvmprof "${@:3}"
    echo "$stderr"
    [[ -z $output && ${#stderr_lines[@]} == 2 && ${stderr_lines[0]} == *"$2"* ]]
}
