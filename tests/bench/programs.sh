#!/bin/bash
# How the functions and stacks of Debian's stripped programs compare with those of the guest's own
# perf. It boots the lab. With a directory as its argument, it keeps the recordings there, or
# compares those that it finds there.
# Settings: HOST (amd64, intel or arm64), LOADS (all), TURN_S (9) and COST_ROUNDS (9).
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# Each load, and the name of the process that does its work.
declare -A tasks=([redis]=redis-server [nginx]=nginx [postgres]=postgres [mariadb]=mariadbd [python]=python3
    [python13]=python3.13 [java]=java [node]=node [go]=gojq [perl]=perl [plugins]=plugins [sqlite]=sqlite3 [rust]=rg)
: "${HOST:=amd64}" "${LOADS=${!tasks[*]}}" "${TURN_S:=9}" "${COST_ROUNDS:=9}"
read -ra loads <<<"$LOADS"

# fetch_programs ARCH
fetch_programs() {
    local library
    with_dependencies bookworm "$1" coreutils dash gojq grep linux-perf mariadb-{client,server}-core nginx nodejs \
        openjdk-17-jre-headless postgresql-15 python3-minimal redis-{server,tools} ripgrep sqlite3 wrk |
        grep -Ev '^(libllvm|libz3|locales)' | unpack bookworm "$1" root
    with_dependencies trixie "$1" python3.13-minimal libpython3.13-stdlib | unpack trixie "$1" root/trixie
    # Files are told apart by their base names.
    for library in libc libm; do
        (cd root/trixie/usr/lib/*-linux-gnu && mv "$library.so.6" "$library-13.so" &&
            ln -s "$library-13.so" "$library.so.6")
    done
    mkdir -p root/{dev,proc,sys,tmp,work}
    printf '%s\n' root:x:0:0::/: nobody:x:65534:65534::/: >root/etc/passwd
    echo nogroup:x:65534: >root/etc/group
}

# Does with the amd64 programs in $1 what would be too slow in the lab. arm64 can use most results.
prepare_work() {
    local as=() java=$1/root/usr/lib/jvm/java-17-openjdk-amd64/bin/java trixie=$1/root/trixie/usr
    mkdir -p root/work/postgres
    # The packages' scripts would compile these.
    "$java" -Xshare:dump >/dev/null
    "$trixie/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" --library-path "$trixie/lib/x86_64-linux-gnu" \
        "$trixie/bin/python3.13" -c 'import json, re'
    "$1/root/usr/bin/python3.11" -c 'import json, re'
    "$java" -m jdk.compiler/com.sun.tools.javac.Main -d root/work "$here/programs/Job.java"
    # initdb refuses to run as root.
    ((UID)) || as=(unshare --user --map-user=65534)
    LD_LIBRARY_PATH=$1/root/usr/lib/x86_64-linux-gnu "${as[@]}" "$1/root/usr/lib/postgresql/15/bin/initdb" \
        -D root/work/postgres -U nobody --no-sync --locale=C --wal-segsize=1 >/dev/null
}

# build_image ARCH ITS-PROGRAMS AMD64-PROGRAMS
build_image() {
    local cc name
    cc=$(compiler "$1")
    prepare_work "$3"
    cp -al "$2/root" .
    cp "$here"/programs/* root/work
    cp "$here/programs/job.py" root/trixie
    (cd root/work && $cc -O2 plugins.c -o plugins && $cc -O2 spin.c -o spin &&
        for name in major minor; do $cc -O2 -shared -fpic -DNAME="in_$name" plugins.c -o "$name.so"; done)
    mke2fs -q -t ext4 -O ^has_journal -d root root.img 1000M
}

guest_perf='chroot /mnt perf record -q -B -N -e cpu-clock --call-graph dwarf,16384'
record=(kvmprof record -d programs -g --guest-tasks --guest-only)

# Each load is stopped once it is ready, so that it does not slow the start of the others.
start_loads() {
    local load script=''
    for load in "${loads[@]}"; do
        script+="{ chroot /mnt /work/load $load & for i in \$(seq 150); do sleep 1
            grep -q ready /tmp/$load.log && break; done; kill -STOP \$(pidof ${tasks[$load]}); } >/dev/null 2>&1 & "
    done
    guest sh programs "$script wait"
}

# The loads run in turn, while both tools record.
record_loads() {
    local recorder load pids=''
    for load in "${loads[@]}"; do pids+=" \"\$(pidof ${tasks[$load]})\""; done
    "${record[@]}" -F 251 -o /out/kvmprof.data &
    recorder=$!
    sleep 5
    guest sh programs "$guest_perf -a -F 99 -o /tmp/perf.data -- sh -c '
        for pids; do kill -CONT \$pids; sleep $TURN_S; kill -STOP \$pids; done; sleep 2' sh $pids" || :
    kill -INT "$recorder"
    wait "$recorder"
    guest sh programs 'cd /tmp; tar -cf /dev/vda perf* ./*.log; rm perf.data; sync'
    tar -C /out --no-same-owner -xf /dev/slow
}

# A line for each round, with the speed of a loop alone, under kvmprof and under the guest's perf.
measure_cost() {
    local spin='chroot /mnt /work/spin' alone outside round
    for ((round = 0; round < COST_ROUNDS; round++)); do
        alone=$(guest sh programs "$spin")
        outside=$("${record[@]}" -F 499 -o /out/cost.data -- guest sh programs "$spin")
        echo "$alone $outside $(guest sh programs "$guest_perf -F 499 -o /tmp/cost.data /work/spin; rm /tmp/cost.data*")"
        # The scheduler's perf hooks stay for a second.
        sleep 1.1
    done >/out/cost
}

record_inside() {
    export GUEST_TIMEOUT=300
    taskset -pc 0 $$ >/dev/null
    guest start programs --memory=$((384 + 80 * ${#loads[@]})) --user=root --device-xml="<disk type='block'>
        <driver name='qemu' type='raw' cache='none'/><source dev='/dev/spare'/><target dev='vdb' bus='virtio'/>
        <readonly/><address type='pci' bus='0' slot='5'/></disk>"
    trap 'guest stop programs' EXIT
    guest pin programs 1
    guest sh programs 'chmod 1777 /tmp; ip link set lo up'
    measure_cost
    [[ $LOADS ]] || return 0
    start_loads
    record_loads
}

# frames FILE [OPTION]...: a line for each user sample, with its task and then its frames, innermost
# first, each as FILE and FUNCTION. Tabs separate all of them.
frames() {
    perf script -f -i "$1" --no-inline --max-stack 255 -F comm,ip,sym,dso "${@:2}" 2>/dev/null |
        awk -v RS= -F '\n' 'split($2, words, " ") && length(words[1]) < 16 {
            line = $1; sub(/ *$/, "", line)
            for (i = 2; i <= NF; i++) {
                name = file = $i
                sub(/^[ \t]*[0-9a-f]+ /, "", name); sub(/ \([^(]*\)$/, "", name); sub(/@@?[A-Z].*/, "", name)
                sub(/.*[(\/]/, "", file); sub(/\)$/, "", file)
                line = line "\t" file "\t" name
            }
            print line }'
}

# perf names kvmprof's own samples from the whole files, and each function's two counts are compared.
# kvmprof's names come from the guest's memory, and from the programs in the directory $1.
compare_names() {
    printf '\n%-24s %8s %14s %14s %8s %8s\n' file samples 'kvmprof names' 'perf names' equal other
    "$KVMPROF" report --debug-dir "$1" --format json 2>/dev/null |
        jq -r '.vms[0].symbols[] | select(.mode == "guest_user") | [.module // "-", .symbol, .samples] | @tsv' |
        awk -F '\t' 'NR == FNR { if ($3 != "[unknown]") { truth[$2, $3]++; by_perf[$2]++ }; next }
            { all[$1] += $3 }
            $2 != "" && $2 !~ /\+0x[0-9a-f]+$/ {
                same = $3 < truth[$1, $2] ? $3 : truth[$1, $2]
                named[$1] += $3; equal[$1] += same
                if (!by_perf[$1] || same == $3) next
                other[$1] += $3 - same
                print $1, $2, $3 - same >"other-names"
            }
            END { for (file in all) printf "%-24s %8d %14d %14d %8d %8d\n", file, all[file], named[file],
                      by_perf[file], equal[file], other[file] }' \
            <(frames export.data --guest-code --symfs files) - | sort -k2 -rn
}

# For each task, the largest gap between the two tools in the share of its user samples, among the
# five functions that have the most for perf and that kvmprof names.
compare_shares() {
    printf '\n%-14s %8s %14s %12s  %s\n' task samples "perf's samples" 'largest gap' in
    "$KVMPROF" report --debug-dir files --sort task,mode,symbol --limit 0 --format json 2>/dev/null |
        jq -r '.vms[0].symbols[] | select(.mode == "guest_user") | [.comm, .symbol, .samples] | @tsv' |
        awk -F '\t' -v OFS='\t' 'NR == FNR { by_perf[$1]++; truth[$1, $2]++; next }
            { all[$1] += $3; own[$1, $2] += $3 }
            END { for (key in truth) if (key in own) {
                      split(key, part, SUBSEP); task = part[1]
                      gap = 100 * (truth[key] / by_perf[task] - own[key] / all[task])
                      print task, all[task], by_perf[task], truth[key], gap < 0 ? -gap : gap, part[2] } }' \
            <(perf script -fG -i perf.data --symfs "$1/root" -F comm,ip,sym 2>/dev/null |
                awk 'length($2) < 16 { task = $1; sub(/^ *[^ ]+ +[^ ]+ /, ""); sub(/@@?[A-Z].*/, ""); print task "\t" $0 }') - | sort -t $'\t' -k1,1 -k4,4rn |
        awk -F '\t' '++rank[$1] <= 5 && $3 >= 100 && $5 >= worst[$1] { worst[$1] = $5
                 line[$1] = sprintf("%-14s %8d %14d %12.1f  %s", $1, $2, $3, $5, $6) }
             END { for (task in line) print line[task] }' | sort
}

# Each second counts for the task that has the most user samples in it. Its clients count too.
count_complete_stacks() {
    local second
    printf '\n%-14s %8s %16s\n' task samples 'complete stacks'
    for ((second = 0; second < (TURN_S + 2) * ${#loads[@]} + 10; second++)); do
        "$KVMPROF" report --time "$second,$((second + 1))" --sort task,mode --format json 2>/dev/null || :
    done | jq -r '.vms[0] | .complete_user_stacks as $complete | [.symbols[]? | select(.mode == "guest_user")]
            | select(length > 0) | [.[0].comm, (map(.samples) | add), $complete] | @tsv' |
        awk '{ all[$1] += $2; complete[$1] += $2 * $3 }
            END { for (task in all) printf "%-14s %8d %15.1f%%\n", task, all[task], 100 * complete[task] / all[task] }' |
        sort
}

count_python_stacks() {
    "$KVMPROF" report --format folded 2>/dev/null |
        awk -F ';' '$2 ~ /^python/ { n = $0; sub(/.* /, "", n); all[$2] += n; if (/;py::<module>:[^;]*job.py;/) own[$2] += n }
            END { for (task in all) printf "%s: %d of %d samples have their Python frames\n", task, own[task], all[task] }'
}

# The machine's other work only ever slows a round, so the fastest of each kind are compared.
compare_cost() {
    awk '{ for (i = 1; i <= 3; i++) if ($i > best[i]) best[i] = $i }
        END { if (NR) printf "A loop with 8 KiB of stack at 499 Hz is slowed %.2f%% by kvmprof and %.2f%% by perf\n",
                  100 * (best[1] / best[2] - 1), 100 * (best[1] / best[3] - 1) }' cost
}

if [[ ${1-} == inside ]]; then
    record_inside
    exit
fi
# shellcheck source=tests/lab/lib/common.sh
. "$here/../lab/lib/common.sh"
# shellcheck source=tests/lab/lib/debian.sh
. "$here/../lab/lib/debian.sh"
arch=${HOST/intel/amd64}
image=$(cached "programs-$arch" "$(cat "$here"/programs/*)" build_image "$arch" \
    "$(cached programs-root '' fetch_programs "$arch")" "$(cached programs-root '' fetch_programs amd64)")
mkdir -p "${results:=${1:-$(mktemp -d)}}"
cd "$results"
build=()
[[ $HOST == arm64 ]] || build=(--build "$(dirname "$KVMPROF")")
[[ -e cost ]] ||
    "$here/../lab/run" --arch "$HOST" "${build[@]}" --spare "$image/root.img" --share . --timeout 3000 -- \
        env LOADS="$LOADS" TURN_S="$TURN_S" COST_ROUNDS="$COST_ROUNDS" bash /src/tests/bench/programs.sh inside
compare_cost
[[ $LOADS ]] || exit 0
mkdir -p files no-files
find "$image"/root/{trixie/usr,usr,work} -type f -print0 | xargs -0 -n 1000 ln -sft files 2>/dev/null || :
"$KVMPROF" report --format perf -o export.data 2>/dev/null
compare_names no-files
compare_names files
compare_shares "$image"
count_complete_stacks
count_python_stacks
stat -c '%n: %s bytes' kvmprof.data perf.data
