#!/bin/bash
# What a reading of a guest's counters costs, beside node_exporter with the matching collectors.
# One emulated guest runs, and 200 stand-ins for a VMM map its RAM. Needs root.
set -euo pipefail

lab=$(cd "$(dirname "$0")/../lab" && pwd)
for part in common debian kernels images; do
    # shellcheck disable=SC1090
    . "$lab/lib/$part.sh"
done
# shellcheck source=tests/bench/cpu-time.bash
. "$lab/../bench/cpu-time.bash"
export KVMPROF_NO_BPF=1
n_guests=${VMS:-200} rounds=10 memory_mib=256 port=19100
collectors=$(echo --collector.{disable-defaults,cpu,stat,loadavg,meminfo,vmstat,pressure,diskstats,netdev,netstat})

build_exporter() {
    unpack bookworm amd64 root <<<$'prometheus-node-exporter\nlibc6'
    rm -r root/usr/lib/*/gconv
    (cd root && find usr lib64 lib | cpio --quiet -o -H newc -R 0:0) >initrd
}

# The guest scrapes its own exporter, prints what that took of it, and then idles.
write_init() {
    cat >measure <<END
#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
for module in \$(grep virtio /modules/order); do insmod /modules/\$module.ko; done
ip link set lo up
/usr/bin/prometheus-node-exporter $collectors 2>/dev/null &
scrape() { wget -qO /dev/null http://127.0.0.1:9100/metrics 2>/dev/null; }
cpu_ns() { cat /proc/\$!/task/*/schedstat | awk '{ ns += \$1 } END { printf "%.0f", ns }'; }
until scrape; do sleep 1; done
before=\$(cpu_ns)
for round in \$(seq $rounds); do scrape; done
echo "took \$(((\$(cpu_ns) - before) / 1000)) \$(awk '/VmRSS/ { print \$2 }' /proc/\$!/status)"
kill \$!
while :; do sleep 0.2; done
END
    chmod +x measure
}

resident_kib() {
    local pids
    pids=$(pgrep -d , -P "$1" || :)
    ps -o rss= -p "$1${pids:+,$pids}" | awk '{ kib += $1 } END { print kib }'
}

# row LABEL MICROSECONDS READINGS KIB
row() {
    printf '%-58s %8.3f ms of CPU %6d MiB\n' "$1" "$(($2 * 1000 / $3))e-6" $(($4 / 1024))
}

# watch USER PID...: sets the CPU time of $rounds refreshes after the searches, the memory then, and
# the most memory that kvmprof and its workers held before.
watch() {
    local pids=("${@:2}") quiet=0 deadline=$((SECONDS + 200))
    most_kib=0
    setpriv --reuid "$1" ./kvmprof vitals "${pids[@]/#/--pid=}" --duration 1h --format json \
        >vitals.json 2>/dev/null &
    while ((quiet < 6)); do
        ((SECONDS < deadline)) || die "the searches do not end"
        sleep 0.3
        kib=$(resident_kib $!)
        most_kib=$((kib > most_kib ? kib : most_kib))
        if pgrep -P $! >/dev/null; then quiet=0; else quiet=$((quiet + 1)); fi
    done
    us=$(cpu_us $!)
    sleep $rounds
    us=$(($(cpu_us $!) - us)) kib=$(resident_kib $!)
    kill $!
    wait $! || [[ $1 != root ]]
}

# A user who may not read the guests pays only for following the VMs.
kvmprof_rows() {
    local following_us
    watch nobody "$@"
    following_us=$us
    watch root "$@"
    jq -e --argjson n $# '[.vms[] | select(.memory_total_bytes)] | length == $n' vitals.json >/dev/null ||
        die "a guest was not read"
    row "kvmprof, a refresh of each of $# guests" "$us" $((rounds * $#)) "$kib"
    row '  without following the VMs; with the first searches' $((us - following_us)) $((rounds * $#)) "$most_kib"
}

native_row() {
    local get=(curl -sf --noproxy '*' -o /dev/null "http://127.0.0.1:$port/metrics") before_us i
    # shellcheck disable=SC2086
    "$exporter/root/usr/bin/prometheus-node-exporter" $collectors \
        --web.listen-address "127.0.0.1:$port" 2>/dev/null &
    "${get[@]}" --retry 20 --retry-delay 1 --retry-connrefused
    before_us=$(cpu_us $!)
    for ((i = 0; i < rounds; i++)); do sleep 1 && "${get[@]}"; done
    row 'node_exporter, a scrape, on this machine itself' $(($(cpu_us $!) - before_us)) $rounds "$(resident_kib $!)"
    kill $!
}

exporter=$(cached node-exporter "" build_exporter)
boot=$(initramfs amd64 6.12 guest)
scratch=$(mktemp -d -p /dev/shm)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT
cd "$scratch"
write_init
{ cat "$boot/initrd" "$exporter/initrd" && cpio --quiet -o -H newc <<<measure; } >initrd
: >console
qemu-system-x86_64 -accel tcg,thread=single -M pc,memory-backend=ram -smp 2 -m $memory_mib -nodefaults \
    -object "memory-backend-file,id=ram,size=${memory_mib}M,mem-path=ram,share=on" -display none \
    -drive if=virtio,driver=null-co -nic user,restrict=on,model=virtio-net-pci -serial file:console \
    -kernel "$boot/vmlinuz" -initrd initrd -append 'console=ttyS0 quiet cryptomgr.notests rdinit=/measure' &
guest=$!
read -r _ us kib < <(timeout 300 grep -m 1 ^took <(tail -f --pid $guest console) | tr -d '\r')
row 'node_exporter, a scrape, in the emulated guest' "$us" $rounds "$kib"
native_row
cp "$KVMPROF" kvmprof
chmod a+rx .
kvmprof_rows $guest

cp "$(dirname "$KVMPROF")/stand-in-vmm" qemu-system-x86_64
stand_ins=()
for ((i = 0; i < n_guests; i++)); do
    ./qemu-system-x86_64 -m $memory_mib 0<>ram &
    stand_ins+=($!)
done
sleep 3
kvmprof_rows "${stand_ins[@]}"
