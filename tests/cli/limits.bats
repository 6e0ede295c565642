# What passes a limit of docs/limits.md is refused within a cap on memory and CPU time.
load common

kvmprof() {
    (ulimit -v $((${memory_mib:-1024} << 10)) -t 20 && exec "$KVMPROF" "$@")
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    if grep -q __asan_init "$KVMPROF"; then skip "AddressSanitizer needs more address space"; fi
    recording=$BATS_TEST_DIRNAME/recordings/version-1.data
}

@test "endless symbols and modules are refused" {
    fails 1 "over 4000000 lines" report -i "$recording" --guestkallsyms <(yes 'c0000000 t f')
    fails 1 "over 4000000 lines" report -i "$recording" --guestmodules <(yes 'm 1 0 - Live 0xc0000000')
}

@test "endless text is refused, as one line or as many" {
    fails 1 "64 KiB in one line" report -i "$recording" --guestkallsyms <(yes | tr -d '\n')
    fails 1 "256 MiB" report -i "$recording" --guestkallsyms <(yes "$(printf '#%.0s' {1..1000})")
    fails 1 "not plain text" report -i "$recording" --guestkallsyms /dev/zero
}

@test "a vmlinux that unpacks to 4 GiB of nothing, or claims billions of sections, is refused" {
    need zstd
    head -c 16M /dev/zero | zstd >part.zst
    cat part.zst{,,,}{,,,}{,,,}{,,,} >bomb.zst
    fails 1 "bomb.zst is not an ELF" report -i "$recording" --guestvmlinux bomb.zst
    head -c 4096 "$KVMPROF" | zstd | cat - bomb.zst >elf-bomb.zst
    fails 1 "at most 2 GiB" report -i "$recording" --guestvmlinux elf-bomb.zst

    # With no count in its header, an ELF file has it in the size of its first section.
    put() { printf %b "$2" | dd of=sections bs=1 seek="$1" conv=notrunc status=none; }
    head -c 40 "$KVMPROF" >sections
    put 40 '\x40'
    put 52 '\x40\0\0\0\0\0\x40'
    put 96 '\0\0\0\x7f'
    truncate -s 130G sections
    fails 1 "sections has over 500000 sections" report -i "$recording" --guestvmlinux sections
}

@test "too many events to sample, and an endless certificate, are refused" {
    load domains
    start_domains
    domain a
    # shellcheck disable=SC2154 # start_domains sets uri.
    fails 2 "that is 65 events" record --connect "$uri" --no-guest-memory -o data -e "$(printf 'cs,%.0s' {1..64})cs" -- true
    stop_domains
    truncate -s 100G big.pem
    fails 1 "at most 1 MiB" monitor --listen 0 --tls-cert big.pem --tls-key big.pem
}

@test "an endless input that is no recording is refused" {
    fails 1 "neither a recording nor" report -i /dev/zero
}

@test "more VMs than a report of stacks can show are refused" {
    "${KVMPROF%/*}/make-input" --vms 5001 --functions 10 --samples 20000 recording many.data
    fails 1 "at most 5000 VMs" report -i many.data --format folded
}

@test "600,000 names of exits take little memory, and all the exits count" {
    "${KVMPROF%/*}/make-recording" names.data vm a exits 600000
    (ulimit -v $((256 << 10)) -t 10 && exec "$KVMPROF" exits -i names.data --format json) |
        jq -e '.vms[0] | .count == 600000 and (.exits | length) == 1024'
}

@test "doctor searches the memory of 8 VMs, and counts the others" {
    load domains
    start_domains
    for name in {a..j}; do domain "$name"; done
    run --separate-stderr kvmprof doctor --connect "$uri"
    stop_domains
    [[ $output == *'the memory of 2 of the 10 VMs'* ]]
}

@test "top -i refuses figures of over 1 GiB, unless --time ends them sooner" {
    "${KVMPROF%/*}/make-recording" long.data seconds 9000 vm a vitals unread "$(printf %120000s x)"
    kvmprof top -i long.data --time 0,9 --format csv | grep ^a,
    memory_mib=2048 fails 1 "take over 1 GiB" top -i long.data
}

@test "a damaged recording gets no advice from settings that it has lost" {
    cp "$recording" damaged.data
    printf x | dd of=damaged.data bs=1 seek=1700 conv=notrunc status=none
    run -0 kvmprof why vm2 -i damaged.data
    [[ $output == *'vm3 took'* && $output == *'is not known'* && $output != *virsh* ]]
}

@test "2,000 VMs that wait for each other are reported in 300 MiB" {
    # shellcheck disable=SC2046 # Words for each VM.
    "${KVMPROF%/*}/make-recording" all.data seconds 50 $(printf 'vm v%d waits 50 9999 stack 5 f . ' {1..2000})
    for command in 'why --format json' 'report --format json' 'report --format html --baseline all.data'; do
        # shellcheck disable=SC2086 # A command and its options.
        /usr/bin/time -f %M -o kib "$KVMPROF" $command -i all.data | grep -c v2000
        (($(<kib) < 300 << 10))
    done
}

@test "a vmlinux that cannot be unpacked for lack of memory is not called damaged" {
    need xz
    need zstd
    # From a pipe, each asks for a window of 64 MiB or more.
    xz -9 <"$BATS_TEST_DIRNAME/inputs/unikernel.elf" >elf.xz
    zstd --long=27 <"$BATS_TEST_DIRNAME/inputs/unikernel.elf" >elf.zst
    for file in elf.xz elf.zst; do
        kvmprof report -i "$BATS_TEST_DIRNAME/inputs/unikernel.data" --guestvmlinux $file
        memory_mib=60 fails 1 "out of memory" report -i "$BATS_TEST_DIRNAME/inputs/unikernel.data" --guestvmlinux $file
    done
}

@test "running out of memory is an error that says so, and leaves no file" {
    "${KVMPROF%/*}/make-input" --samples 300000 --depth 12 --flat --functions 90000 recording big.data
    mkdir out
    "$KVMPROF" report -i big.data --format json -o whole.json
    local mib=30 status n_refused=0
    until (ulimit -v $((mib << 10)) && exec "$KVMPROF" --version) &>/dev/null; do ((mib += 5)); done
    for ((mib += 5; mib < 1000; mib += mib / 4)); do
        status=0
        (ulimit -v $((mib << 10)) && exec "$KVMPROF" report -i big.data --format json -o out/page) 2>err || status=$?
        ((status)) || break
        [[ $status == 1 && $(<err) == 'kvmprof: out of memory'* && -z $(ls -A out) ]] ||
            { echo "$mib MiB: status $status: $(<err)" && false; }
        ((++n_refused))
    done
    ((n_refused > 0))
    cmp whole.json out/page
}
