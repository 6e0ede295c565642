# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: amd64-6.1

why() {
    kvmprof why "${victim:-vm1}" --duration 2 --no-guest-memory --format json >why.json
}

# qemu_counts VM DISK: prints what QEMU's monitor has counted, as JSON.
qemu_counts() {
    virsh -q domblkstat "$1" "$2" | awk 'NF == 3 { printf "%s\"%s\":%s", n++ ? "," : "{", $2, $3 } END { print "}" }'
}

# agrees_with_qemu VM DISK DEVICE: records a known load, and compares each figure with the monitor's.
agrees_with_qemu() {
    qemu_counts "$1" "$2" >before.json
    kvmprof record -d "$1" --no-guest-memory --guest-only -F 10 -o disk.data -- guest sh "$1" \
        "dd if=$3 of=/dev/null bs=8k count=30 iflag=direct &&
         dd if=/dev/zero of=$3 bs=4k count=20 oflag=direct conv=fsync"
    qemu_counts "$1" "$2" >after.json
    kvmprof why "$1" -i disk.data --format json >why.json
    check why.json --arg name "$2" --slurpfile a before.json --slurpfile b after.json '
        def grew($key): $b[0][$key] - $a[0][$key];
        def near($value): (. / $value - 1 | fabs) < 0.01;
        .disks[] | select(.name == $name) | . as $disk
        | grew("rd_req") == 30 and grew("wr_req") == 20 and grew("flush_operations") == 1
        and (.read_latency_s | near(grew("rd_total_times") / 30e9))
        and (.write_latency_s | near(grew("wr_total_times") / 20e9))
        and (.flush_latency_s | near(grew("flush_total_times") / 1e9))
        and (.bytes_per_s / .requests_per_s | near(80 * 4096 / 51))'
}

# lifts_and_restores CAUSE VM DISK: pastes the advice in why.json, then its undo.
lifts_and_restores() {
    local before command undo
    before=$(limits_of "$2" "$3")
    command=$(jq -r '.advice[0].command' why.json) undo=$(jq -r '.advice[0].undo' why.json)
    eval "$command"
    why
    check why.json --arg cause "$1" '[.cause, .other_causes[].cause] | index($cause) | not'
    eval "$undo"
    diff <(echo "$before") <(limits_of "$2" "$3")
}

limits_of() {
    virsh -q "blkdeviotune $1 $2; blkiotune $1"
    cat /sys/fs/cgroup/machine/*-"$1".*/io.max
}

test_counts_what_qemu_counts() {
    agrees_with_qemu vm1 vda /dev/vda
    # That load can keep the lab's slow disk busy, which would leave it unchecked.
    why
    check why.json --arg disk "$(readlink /dev/slow)" '.disks[0].storage == $disk
        and (.unchecked | all(.resource != "disk"))'
}

test_names_a_throttle_and_lifts_it() {
    plant disk_throttle 5
    why
    check why.json '.verdict == "io" and .cause == "disk_limit" and .side == "settings"
        and (.disks[0].limit | .kind == "total_requests" and .per_s == 5 and .set_by == "qemu")'
    lifts_and_restores disk_limit vm1 vda
}

test_never_calls_a_stopped_server_healthy() { # slow
    plant disk_stopped_nbd
    why
    check why.json '.verdict == "io" and .cause == "disk_slow" and .loss > 0.4
        and (.sentence | test("vdx .* ended no request"))
        and (.disks[] | select(.name == "vdx") | .in_flight == 1 and (.storage | test("^nbd /")))'
}

test_names_a_disk_that_fails_its_reads() { # slow
    plant disk_failing_nbd
    why
    check why.json '.verdict == "io" and .cause == "disk_failing" and (.sentence | test("vdx failed"))'
}
