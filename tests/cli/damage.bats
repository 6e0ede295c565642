# What reports say of damaged recordings, and what a recorder that fails leaves behind.
# shellcheck disable=SC2154 # start_domains sets uri, and run sets stderr.
load common
load domains
load recordings

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    start_domains
    record=(record --connect "$uri" --no-guest-memory)
}

teardown() {
    stop_domains
}

# zero FILE OFFSET COUNT: makes FILE a copy of whole.data, with zeros there.
zero() {
    cp whole.data "$1"
    dd if=/dev/zero of="$1" bs=1 seek="$2" count="$3" conv=notrunc status=none
}

@test "a recording that lost samples to damage says so, and is compared by share" {
    "${KVMPROF%/*}/make-input" --samples 100000 recording whole.data
    zero damaged.data $(($(stat -c %s whole.data) / 2)) 8192
    kvmprof report -i damaged.data | grep '^[0-9]* samples .* s, an unknown number lost to damage$'
    kvmprof report -i damaged.data --baseline whole.data --format json | check_json '.unit == "share"
        and .lost_samples == null and .baseline_lost_samples == 0
        and any(.notes[]; test("the recording lost samples to damage"))'
    kvmprof report -i whole.data --baseline damaged.data --format json |
        check_json '.unit == "share" and .baseline_lost_samples == null'

    zero header.data 0 16
    kvmprof report -i header.data --baseline whole.data --format json |
        check_json '.unit != "share" and .lost_samples == 0'
}

# shellcheck disable=SC2016 # The variable is jq's.
@test "samples whose VM is lost for good are counted under one that is called unknown" {
    "${KVMPROF%/*}/make-input" --samples 100000 recording whole.data
    local -a copies
    mapfile -t copies < <(grep -abo KPcc whole.data | cut -d: -f1)
    # This leaves out the start, both its copies, and the records that the end repeats.
    head -c "${copies[4]}" whole.data | tail -c +$((copies[1] + 2)) >damaged.data
    for option in --limit=1 --redact; do
        kvmprof report -i damaged.data $option --format json | check_json '.vms[0].total_samples as $n
            | $n == 24000 and [.vms[].name] == ["[unknown]"] and any(.notes[]; test("VM of \($n) samples"))
            and .vms[0].observed_s == null'
    done
}

@test "a process whose end is not recorded ends with its times, and overlaps no successor" {
    make_recording data seconds 8 vm db during 0 2 stack 20 f . vanishes 2 at 4 vm db during 4 8 stack 40 f .
    kvmprof report -i data --format json | check_json '([.vms[].sampled_s | round] | sort) == [2, 4]
        and all(.notes[]; test("at once") | not)'
}

@test "a file with no samples gets no advice about filters" {
    make_recording none.data vm db1
    fails 1 "no samples" report -i none.data
    [[ $stderr != *filters* ]]
    make_recording one.data vm db1 stack 1 f . lost 0 1
    fails 1 "no samples" report -i one.data --host-only
    [[ $stderr == *filters* ]]
    kvmprof report -i one.data | grep '^1 sample of .* throttled 1 time by'
}

@test "a recorder that fails before it has measured leaves things as they were" {
    need_perf_events
    domain a
    mkdir out
    echo earlier >out/data
    for file in out/data out/new; do
        run -1 sh -c 'ulimit -f 0 && exec "$@"' - "$KVMPROF" "${record[@]}" -o $file --duration 1
        [[ $output == *"File too large"* ]]
        run -1 kvmprof "${record[@]}" -o $file -- ./no-such-command
        [[ $(ls -A out) == data && $(<out/data) == earlier ]]
    done
    run -1 sh -c 'exec "$@" >/dev/full' - "$KVMPROF" "${record[@]}" -o - --duration 1
    [[ $output == *"cannot write to standard output"* ]]
}

@test "a recorder that runs out of memory names the file that it keeps, or keeps none" {
    need_perf_events
    if grep -q __asan_init "$KVMPROF"; then skip "AddressSanitizer needs more address space"; fi
    domain a
    local mib=30
    until (ulimit -v $((mib << 10)) && exec "$KVMPROF" --version) &>/dev/null; do ((mib += 5)); done
    for (( ; mib < 1000; mib += mib / 8)); do
        rm -rf out && mkdir out && echo earlier >out/data
        run sh -c "ulimit -v $((mib << 10))"' && exec "$@"' - "$KVMPROF" "${record[@]}" -g -o out/data --duration 1.2
        echo "$mib MiB: $output"
        ((status)) || break
        [[ $status == 1 && $output != *--time* ]]
        if [[ $output == *"until then is in out/data"* ]]; then
            kvmprof why a -i out/data
        else
            [[ $(ls -A out) == data && $(<out/data) == earlier ]]
        fi
    done
}

@test "a recorder that runs out of space later names the file that it keeps" {
    need_perf_events
    domain a
    run -1 bash -c 'ulimit -f 2 && exec "$@"' - "$KVMPROF" "${record[@]}" -o data --duration 50
    [[ $output == *"File too large"*"until then is in data."* ]]
    kvmprof why a -i data
}

@test "a library that cannot be loaded ends a command at its start, but never in mid-run" {
    need_perf_events
    mkdir lib
    : >"lib/$(grep -aom1 'libxml2\.so\.[0-9]*' "$KVMPROF" | sed -n 1p)"
    domain a
    LD_LIBRARY_PATH=lib fails 1 libxml2 list --connect "$uri"

    mv run/qemu/1.xml later.xml
    LD_LIBRARY_PATH=lib run -0 kvmprof "${record[@]}" -o data -- sh -c 'mv later.xml run/qemu/1.xml && sleep 2.5'
    [[ $(grep -c 'may be missing: .*libxml2' <<<"$output") == 1 && $output == *"Wrote data"* ]]
}
