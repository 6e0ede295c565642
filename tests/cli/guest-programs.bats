load common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    "${KVMPROF%/*}/make-recording" kvmprof.data vm db task redis \
        program redis-server stack 30 main keysCommand . stack 10 main '?' . \
        program libc.so.6 stack 5 memcpy .
}

@test "a guest's user code has its functions and callers in every report" {
    run -0 --separate-stderr kvmprof report --format folded
    [[ $output == *'db;redis;main;keysCommand 30'* && $output == *'db;redis;main;redis-server+0xc0 10'* ]]
    kvmprof report --format json | jq -e '.vms[0] | (.notes | any(test("--debug-dir")))
        and (.symbols[0] | .symbol == "keysCommand" and .module == "redis-server" and .mode == "guest_user")'
    kvmprof report --format pprof | gunzip | grep -a keysCommand >/dev/null
    kvmprof report --format html | grep keysCommand >/dev/null
}

@test "symbols lists a recording's programs, and says how to name the rest" {
    kvmprof symbols -i kvmprof.data --format json | jq -e '.files
        | map([.vm, .file, .samples, .named_share]) == [["db", "redis-server", 40, 0.875], ["db", "libc.so.6", 5, 1]]
        and .[0].build_id == "72656469732d736572766572" and (.[0].problem | test("--debug-dir")) and .[1].problem == null'
    fails 2 "--dump" symbols -i kvmprof.data --dump
    fails 2 "--time" symbols --time 1,2
}

@test "perf finds a guest's user code in its file" {
    need perf
    kvmprof report --format perf -o perf.data
    run -0 --separate-stderr perf script -i perf.data -f --guest-code -F ip,dso
    [[ $(grep -c 'redis-server' <<<"$output") == 80 && $(grep -c libc.so.6 <<<"$output") == 5 ]]
}

@test "a redacted report has neither the programs nor their functions" {
    run -0 kvmprof report --redact --format json
    [[ $output == *function-2* && $output != *redis* && $output != *keysCommand* ]]
}

make_recording() {
    "${KVMPROF%/*}/make-recording" kvmprof.data "$@"
}

@test "perf keeps a guest's files of one name apart, and the first with a build id keeps the name" {
    need perf
    make_recording vm db task redis program libc.so.6 id '' stack 1 a . program libc.so.6 id AAAA stack 2 b . \
        program libc.so.6 id BBBB stack 3 c . program libc.so.6 id AAAA stack 4 b . \
        vm web task nginx program libc.so.6 id BBBB stack 10 c .
    kvmprof report --format perf -o perf.data
    run -0 --separate-stderr perf script -i perf.data -f --guest-code -F ip,dso
    [[ $(grep -o 'libc[^)]*' <<<"$output" | LC_ALL=C sort | uniq -c | xargs) == \
        '16 libc.so.6 1 libc.so.6@1 3 libc.so.6@42424242' ]]
}

@test "each cause of unnamed user code has its note, unless its share is negligible" {
    make_recording vm stripped task a program a stack 98 f . stack 2 '?' . \
        vm evicted task a program a id '' unread stack 98 f . stack 2 '?' . \
        vm compiled task a mode guest_user stack 2 . program a stack 98 f . \
        vm nearly task a mode guest_user stack 1 . program a stack 198 f . stack 1 '?' . \
        vm unasked mode guest_user stack 9 .
    kvmprof report --format json | jq -e '[.vms[] | {key: .name, value: .notes}] | from_entries
        | map_values(map(match("are stripped|no build id|no known file").string))
        == {stripped: ["are stripped"], evicted: ["no build id"], compiled: ["no known file"], nearly: [], unasked: []}'
}

@test "source lines bring no note on names for a program that has them all" {
    make_recording vm db task redis program redis-server stack 30 main .
    run -0 kvmprof report --sort srcline
    [[ $output == *'no source lines'* && $output != *'no names'* ]]
}

@test "the user stacks that entered the kernel count among user stacks" {
    make_recording user-stacks vm db task redis stack 50 idle . entered whole stack 20 read . \
        entered short stack 25 write . program redis-server stack 55 main .
    kvmprof report --format json | jq -e '.vms[0] | .complete_user_stacks == 0.75 and .complete_stacks == 1'
    kvmprof report --redact | grep -F "75.0% of the guest programs' stacks"
}

@test "a note says why user stacks stop short, where many do" {
    make_recording user-stacks vm many task a entered short stack 30 write . program a stack 70 main . \
        vm few task a entered short stack 10 write . program a stack 90 main .
    kvmprof report --format json | jq -e '[.vms[] | {key: .name, value: any(.notes[]; test("stop short"))}]
        | from_entries == {many: true, few: false}'
}

# Prints what the report's notes on unnamed functions blame, and then what symbols does.
causes() {
    local pattern='dropped|linked without|--redact uses|was not read|in /opt|stripped, or'

    kvmprof report --format json "$@" | jq -r '.vms[].notes[]' | grep -oE -- "$pattern" | paste -sd,
    [[ $* == --redact ]] ||
        kvmprof symbols -i kvmprof.data --format json "$@" | jq -r '.files[].problem' | grep -oE -- "$pattern"
}

@test "dropped pages are blamed only where nothing else explains a missing build id" {
    make_recording vm db task a program a id '' unread stack 9 '?' .
    [[ $(causes | xargs) == 'dropped dropped' && $(causes --redact) == dropped ]]
    make_recording vm db task a program a id '' stack 9 '?' .
    [[ $(causes | xargs) == 'linked without linked without' ]]
    make_recording vm db task a program a stack 9 '?' .
    [[ $(causes --redact) == '--redact uses' ]]
    for word in forbids-programs gives-up-programs; do
        make_recording vm db $word task a program a id '' unread stack 9 '?' .
        [[ $(causes | xargs) == 'was not read' && $(causes --redact) == '' ]]
    done
}

@test "symbols tells a file's own samples from those that it only called" {
    make_recording vm db task a program a stack 7 main f . mode guest_kernel stack 2 main read .
    kvmprof symbols -i kvmprof.data --format json | jq -e '.files | map([.samples, .self_samples]) == [[9, 7]]'
}

@test "a program and its debug file are found by name, and symbols says which gave the names" {
    need cc
    need objcopy
    printf '.text\n.type work, %%function\nwork: .fill 4096\n.size work, 4096\n' >code.s
    cc -nostdlib -static code.s -o server -Wl,--build-id=0x41414141,-Ttext=0,-e0
    objcopy --only-keep-debug server server.debug
    make_recording vm db task a program server id AAAA stack 9 '?' .
    source_with() {
        rm -rf dir && mkdir -p dir/db && install -D "${2##*/}" "dir/$2"
        kvmprof symbols -i kvmprof.data "$1" dir --format json | jq -r '.files[] | "\(.named_share * 100) \(.source)"'
    }

    [[ $(source_with --debug-dir server) == '100 program file' ]]
    [[ $(source_with --debug-dir server.debug) == '100 debug file' ]]
    [[ $(source_with --guestmount db/usr/bin/server.debug) == '100 debug file' ]]
    for place in usr/bin usr/local/sbin usr/local/lib bin sbin lib64; do
        [[ $(source_with --guestmount db/$place/server) == '100 program file' ]]
    done
    [[ $(source_with --guestmount db/opt/server) == '0 guest memory' ]]
    [[ $(causes --guestmount dir | xargs) == 'in /opt in /opt' ]]
    [[ $(causes --debug-dir dir/db/opt | xargs) == '' ]]
    strip server
    [[ $(source_with --guestmount db/bin/server) == '0 guest memory' ]]
    [[ $(causes --guestmount dir | xargs) == 'stripped, or stripped, or' ]]
}

# shellcheck disable=SC2154 # run sets stderr.
@test "a debug directory that cannot be searched gets a warning, and the report goes on" {
    run -0 --separate-stderr kvmprof report --debug-dir missing --debug-dir kvmprof.data --debug-dir .
    [[ $output == *keysCommand* && $(grep -c 'cannot search' <<<"$stderr") == 2 ]]
    [[ $stderr == *'--debug-dir missing: No such file'* && $stderr == *'--debug-dir kvmprof.data: Not a directory'* ]]
}

@test "the offsets of two functions of one name are apart, and those of two copies of one are not" {
    offsets() {
        kvmprof report --symbol "$1" --format json | jq -r '[.vms[0].symbols[] | "\(.offset): \(.samples)"] | join(", ")'
    }

    make_recording vm db task a program a stack 5 over . stack 3 'over(double)' . stack 2 f . program a stack 4 f .
    [[ $(offsets over) == '+0x20 #1: 5, +0x20 #2: 3' && $(offsets f) == '+0x20: 6' ]]
}
