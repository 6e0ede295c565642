#!/bin/bash
# Measures what blaming adds to a round of two context switches, beside runqlat, in the lab.
# Settings: ROUNDS (7).
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    exec "$(dirname "$0")/../lab/run" --build "$(dirname "$KVMPROF")" --timeout 900 \
        --guest vm1=idle -- bash /src/tests/bench/switch-cost.sh --inside "${ROUNDS:-7}"
fi

cd "$(mktemp -d)"

# time_switches LABEL: appends the nanoseconds for each round of three bursts.
time_switches() {
    for _ in 1 2 3; do
        taskset -c 1 perf bench sched pipe -l 3000 |
            awk '/usecs\/op/ { print int($1 * 1000) }' >>"$1.ns"
    done
}

# beside LABEL COMMAND...: the command prints something once it is tracing.
beside() {
    rm -f out
    taskset -c 0 "${@:2}" >out &
    until [[ -s out ]]; do
        kill -0 $!
        sleep 0.2
    done
    time_switches "$1"
    kill -TERM $!
    wait $! || :
}

median() {
    sort -n "$1.ns" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}

for ((round = 0; round < $2; round++)); do
    time_switches nothing
    beside why kvmprof why vm1 --watch --interval 1
    beside runqlat stdbuf -oL runqlat
done

base=$(median nothing)
printf '%-12s %8d ns for each round\n' 'not traced' "$base"
for label in runqlat why; do
    added=$(($(median $label) - base))
    printf '%-12s %+8d ns, %d%% of what runqlat adds\n' $label "$added" \
        $((100 * added / ($(median runqlat) - base)))
done
