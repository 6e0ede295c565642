# shellcheck shell=bash disable=SC2034
# Times commands in a scratch directory, on the file "input". Needs hyperfine, jq, time and perf.

make_input=$(dirname "$KVMPROF")/make-input
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

# measure COMMAND: prints the median time and the mean CPU time in milliseconds, and the peak memory
# in MiB. A command that takes over a second of CPU runs once, and none gets over a minute.
measure() {
    local seconds user system kib
    # shellcheck disable=SC2086 # The command is split into words, as hyperfine does.
    timeout 60 /usr/bin/time -f '%e %U %S %M' -o first $1 >/dev/null 2>&1 || return
    read -r seconds user system kib <first
    if jq -ne "$user + $system < 1" >/dev/null; then
        hyperfine -N --runs 5 --export-json times.json "$1" >/dev/null 2>&1
        read -r seconds user system < <(jq -r '.results[0] | "\(.median) \(.user) \(.system)"' times.json)
    fi
    echo "$(jq -n "$seconds * 1000") $(jq -n "($user + $system) * 1000") $((kib / 1024))"
}

# row LABEL ARGUMENTS [PERF-ARGUMENTS]
row() {
    local ms cpu_ms mib peer_ms peer_cpu_ms peer_mib
    read -r ms cpu_ms mib < <(measure "$KVMPROF $2")
    printf '%-58s %8.1f ms %8.1f ms of CPU %5d MiB' "$1" "$ms" "$cpu_ms" "$mib"
    if [[ -n ${3-} ]] && read -r peer_ms peer_cpu_ms peer_mib < <(measure "perf kvm $3"); then
        printf ' %8.0f ms %8.0f ms of CPU %5d MiB %6.1fx, %.1fx in CPU' "$peer_ms" "$peer_cpu_ms" "$peer_mib" \
            "$(jq -n "$peer_ms / $ms")" "$(jq -n "$peer_cpu_ms / $cpu_ms")"
    elif [[ -n ${3-} ]]; then
        printf '   failed, or took over a minute'
    fi
    echo
}

printf '%-58s %40s %40s\n' '' kvmprof "$(perf --version)"
