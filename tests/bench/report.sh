#!/bin/bash
# Times report in each format, beside perf on the same perf.data. Needs hyperfine, jq, time and perf.
set -euo pipefail

make_input=$(dirname "$KVMPROF")/make-input
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$make_input" kallsyms kallsyms

# measure COMMAND: prints the median time in milliseconds and the peak memory in MiB. A command
# that takes over two seconds runs once.
measure() {
    local seconds kib
    # shellcheck disable=SC2086 # The command is split into words, as hyperfine does.
    /usr/bin/time -f '%e %M' -o first $1 >/dev/null 2>&1 || return
    read -r seconds kib <first
    if ((${seconds%.*} < 2)); then
        hyperfine -N --runs 5 --export-json times.json "$1" >/dev/null 2>&1
        seconds=$(jq '.results[0].median' times.json)
    fi
    echo "$(jq -n "$seconds * 1000") $((kib / 1024))"
}

# row LABEL ARGUMENTS [PERF-ARGUMENTS]
row() {
    local ms mib peer_ms peer_mib
    read -r ms mib < <(measure "$KVMPROF report -i input $2")
    printf '%-58s %8.1f ms %5d MiB' "$1" "$ms" "$mib"
    if [[ -n ${3-} ]]; then
        read -r peer_ms peer_mib < <(measure "perf kvm $3")
        printf ' %8.0f ms %5d MiB %6.1fx' "$peer_ms" "$peer_mib" "$(jq -n "$peer_ms / $ms")"
    fi
    echo
}

# against LABEL FORMAT INPUT-OPTION...
against() {
    local host=
    [[ $2 == folded ]] && host=--host
    "$make_input" "${@:3}" perf input
    row "perf.data, $1" "--guestkallsyms kallsyms --format $2" \
        "$host --guest --guestkallsyms=kallsyms report --stdio -i input"
}

# recording LABEL FORMATS --samples N INPUT-OPTION...
recording() {
    rm -f input
    "$make_input" "${@:3}" recording input
    printf 'recording, %s: %.1f bytes a sample\n' "$1" "$(jq -n "$(stat -c %s input) / $4")"
    for format in $2; do
        row "  $format" "--format $format"
    done
}

printf '%-58s %21s %21s\n' '' kvmprof "$(perf --version)"
against '10 k samples' text --samples 10000
against '5 M samples' text --samples 5000000
against '5 M samples, flat over a million addresses' text --samples 5000000 --flat --functions 4400
against '500 k samples, 12 deep, folded' folded --samples 500000 --depth 12

all='text json csv folded html pprof perf'
recording '20 k samples, 12 deep' "$all" --samples 20000 --depth 12 --functions 500
recording '5 M samples, 12 deep' "$all" --samples 5000000 --depth 12
recording '100 k samples, 120 deep' folded --samples 100000 --depth 120 --functions 500
recording 'an hour of 4 busy vCPUs' 'text json' --samples 7200000 --tuned-period
recording 'ten hours of 4 busy vCPUs' text --samples 72000000 --tuned-period
recording '10 s of 200 VMs' 'text json csv' --samples 4000000 --vms 200 --functions 1000
