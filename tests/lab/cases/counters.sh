# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: arm64-6.1
# The one place where exclude_host and exclude_guest reach a real PMU driver.

near='def near($want; $tolerance): (. - $want | fabs) <= $tolerance * $want;'

test_sides_add_up_and_agree_with_perf() {
    guest load vm1 kernel
    # perf starts both and ends both, so that they count the same seconds.
    mkfifo control ack
    perf stat -x, -o perf.csv -e cycles:G,cycles:H -p "$(guest pid vm1)" -D -1 \
        --control fifo:control,ack &
    local perf=$!
    echo ping >control && read -r _ <ack
    kvmprof stat -d vm1 -e cycles,cycles:GH --format json -- bash -c \
        'echo enable >control; sleep 6; echo disable >control' >stat.json
    kill -INT "$perf"
    wait "$perf" || true
    cat perf.csv stat.json

    check stat.json "$near"'.vms[0].counters as [$pair, $both]
        | $both.guest == null and $both.host == null and $pair.guest > $pair.host
        and ($pair.guest + $pair.host | near($both.total; 0.02))'
    check stat.json --argjson guest "$(grep cycles:G perf.csv | cut -d, -f1)" \
        --argjson host "$(grep cycles:H perf.csv | cut -d, -f1)" \
        "$near"'.vms[0].counters[0] | (.guest | near($guest; 0.05)) and (.total | near($guest + $host; 0.05))'
}

test_an_idle_guest_has_almost_no_guest_cycles() {
    kvmprof stat -d vm1 --duration 2 --format json >idle.json
    cat idle.json
    check idle.json --slurpfile busy stat.json '
        def rate: .vms[0].counters[0].guest / .duration_s; rate < 0.05 * ($busy[0] | rate)'
    check idle.json '.vms[0].counters | map(.status)[:2] == ["counted", "not_supported"]'
}

test_guest_only_samples_hold_no_host_address() {
    guest load vm1 kernel
    kvmprof record -d vm1 --guest-only -e cycles --duration 2 -o guest.data
    kvmprof report -i guest.data --format json >report.json
    check report.json '.vms[0] | .samples.guest_kernel > 50
        and .samples.host_kernel + .samples.host_user == 0
        and any(.symbols[:3][]; .symbol // "" | test("chacha"))
        and ([.symbols[] | select(.mode == "guest_kernel" and .symbol == null) | .share] | add // 0) < 0.02'
}

test_lists_what_the_driver_counts() {
    kvmprof events --all --format json cycles instructions >events.json
    check events.json '.events | map({(.name): [.supported, .sides]}) | add
        | .cycles == [1, "apart"] and .["armv8_pmuv3/cpu_cycles/"] == [1, "apart"] and .instructions[0] == 0'
    kvmprof stat -d vm1 -e cycles:I --duration 100ms 2>&1 | grep 'Drop the modifier I'
}
