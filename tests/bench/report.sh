#!/bin/bash
# Times report in each format, beside perf on the same perf.data.
set -euo pipefail

# shellcheck source=tests/bench/timing.bash
. "$(dirname "$0")/timing.bash"
"$make_input" kallsyms kallsyms

# against LABEL FORMAT INPUT-OPTION...
against() {
    local host=
    [[ $2 == folded ]] && host=--host
    "$make_input" "${@:3}" perf input
    row "perf.data, $1" "report -i input --guestkallsyms kallsyms --format $2" \
        "$host --guest --guestkallsyms=kallsyms report --stdio -i input"
}

# recording LABEL FORMATS --samples N INPUT-OPTION...
recording() {
    rm -f input
    "$make_input" "${@:3}" recording input
    printf 'recording, %s: %.1f bytes a sample\n' "$1" "$(jq -n "$(stat -c %s input) / $4")"
    for format in $2; do
        row "  $format" "report -i input --format $format"
    done
}

against '10 k samples' text --samples 10000
against '5 M samples' text --samples 5000000
against '5 M samples, flat over a million addresses' text --samples 5000000 --flat --functions 4400
against '500 k samples, 12 deep, folded' folded --samples 500000 --depth 12
against '500 k samples, 12 deep, in 50 functions, folded' folded --samples 500000 --depth 12 --functions 50

all='text json csv folded html pprof perf'
recording '20 k samples, 12 deep' "$all" --samples 20000 --depth 12 --functions 500
recording '5 M samples, 12 deep' "$all" --samples 5000000 --depth 12
recording '100 k samples, 120 deep' folded --samples 100000 --depth 120 --functions 500
recording 'an hour of 4 busy vCPUs' 'text json' --samples 7200000 --tuned-period
recording '10 s of 200 VMs with different kernels' "$all" --samples 4000000 --vms 200 --functions 1000
recording 'ten hours of 4 busy vCPUs' text --samples 72000000 --tuned-period
for samples in 500000 2000000; do
    recording "2,000 VMs, $samples samples, 12 deep" "$all" --samples $samples --depth 12 --vms 2000 --functions 100
    row '  text, by source line' 'report -i input --sort srcline'
    row '  folded, against itself' 'report -i input --baseline input --format folded'
    row '  html, against itself' 'report -i input --baseline input --format html'
done
