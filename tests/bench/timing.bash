# shellcheck shell=bash disable=SC2034
# Times commands in a scratch directory, on the file "input". Needs hyperfine, jq, time and perf.

make_input=$(dirname "$KVMPROF")/make-input
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

# measure COMMAND: prints the median time in milliseconds and the peak memory in MiB. A command
# that takes over two seconds runs once, and none for over a minute.
measure() {
    local seconds kib
    # shellcheck disable=SC2086 # The command is split into words, as hyperfine does.
    timeout 60 /usr/bin/time -f '%e %M' -o first $1 >/dev/null 2>&1 || return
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
    read -r ms mib < <(measure "$KVMPROF $2")
    printf '%-58s %8.1f ms %5d MiB' "$1" "$ms" "$mib"
    if [[ -n ${3-} ]] && read -r peer_ms peer_mib < <(measure "perf kvm $3"); then
        printf ' %8.0f ms %5d MiB %6.1fx' "$peer_ms" "$peer_mib" "$(jq -n "$peer_ms / $ms")"
    elif [[ -n ${3-} ]]; then
        printf '   failed, or took over a minute'
    fi
    echo
}

printf '%-58s %21s %21s\n' '' kvmprof "$(perf --version)"
