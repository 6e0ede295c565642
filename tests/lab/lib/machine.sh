# shellcheck shell=bash disable=SC2154
# The emulated host: starts it, talks to it and stops it. Its files are in $state.

state=$cache/machine
host_arguments='loglevel=5 mitigations=off panic=-1 cryptomgr.notests tsc=reliable'

machine_pid() {
    local pid
    pid=$(cat "$state/pid" 2>/dev/null) && grep -qsF "$state/pid" "/proc/$pid/cmdline" && echo "$pid"
}

# machine_monitor COMMAND: sends a line to the emulator's monitor.
machine_monitor() {
    echo "$1" 1<>"$state/monitor.in"
}

# machine_call SECONDS COMMAND [INPUT]: runs a shell command in the machine.
machine_call() {
    "$channel" call "$state/control" "$@"
}

# A CPU that is stopped just after it injected an interrupt can deliver it twice, which hangs or
# resets that guest. Idle guests take few interrupts.
machine_pause() {
    # shellcheck disable=SC2016
    machine_call 10 'cd /run/lab && for name in *; do
        [ ! -e "$name/loaded" ] || guest restore "$name"; done' &>/dev/null || :
    machine_monitor stop
}

machine_stop() {
    local pid
    pid=$(machine_pid) || return 0
    kill -KILL "$pid"
    # shellcheck disable=SC2016
    timeout 20 sh -c 'while grep -qs . "/proc/$0/cmdline"; do sleep 0.1; done' "$pid"
    rm -f "$state"/{pid,identity,*.img}
}

# kernel_crashed LOG: prints a console's crash as TAP comments, and succeeds if the kernel is at fault.
# A soft lockup is left out: that is how a stuck emulator looks from inside.
kernel_crashed() {
    local crash
    crash=$(grep -aE -m 1 -A 40 'Oops| \[#[0-9]+\]|kernel BUG|BUG: (kernel|unable)|Kernel panic' "$1") || return
    echo "# ${crash//$'\n'/$'\n'# }"
    ! ran_stale_breakpoint "$crash"
}

# The kernel puts an int3 (cc) into its code while it switches a tracepoint. If the dump has
# another byte before the marked one, QEMU is taken to have run that int3 after its removal.
ran_stale_breakpoint() {
    [[ ${1%%$'\n'*} == *'int3: '*'[#1]'* && $(grep -m 1 'Code: ' <<<"$1") =~ ([0-9a-f]{2})\ \< ]] &&
        [[ ${BASH_REMATCH[1]} != cc ]]
}

machine_clear() {
    cat "$state"/{console,emulator}.log >"$cache/previous.log" 2>/dev/null || :
    rm -rf "$state"
    mkdir -p "$state/shared"
}

# machine_start ARCH BOOT-DIR ROOT-DIR KERNEL-ARGUMENTS CPU-FLAGS CPUS
machine_start() {
    local console disk qemu=("$emulator/loader" --library-path "$emulator/libraries")
    case $1 in
    amd64)
        qemu+=("$emulator/bin/qemu-system-x86_64" -cpu "EPYC,+svm,+npt,check=off${5:+,$5}")
        console=ttyS0
        ;;
    arm64)
        qemu+=("$emulator/bin/qemu-system-aarch64" -cpu neoverse-n1
            -M "virt,virtualization=on,gic-version=3")
        console=ttyAMA0
        ;;
    esac
    machine_clear
    mkfifo "$state"/{control.in,control.out,monitor.in}
    touch "$state/monitor.out"
    truncate -s 1G "$state"/{spare,slow}.img
    for disk in "$3/root.img,snapshot=on" "$state/spare.img" \
        "$state/slow.img,throttling.iops-total=100" "$3/root.img,readonly=on"; do
        qemu+=(-drive "if=none,id=disk${#qemu[@]},format=raw,cache=unsafe,file=$disk"
            -device "virtio-blk-pci,drive=disk${#qemu[@]}")
    done
    # The code cache is large because flushing it stops the CPUs: see machine_pause.
    TMPDIR=$state QEMU_MODULE_DIR=$emulator/libraries/qemu "${qemu[@]}" \
        -L "$emulator/usr/share/qemu" -L "$emulator/usr/share/seabios" \
        -accel "tcg,thread=multi,tb-size=1280" -smp "$6" -m 2560M \
        -nodefaults -display none -no-reboot -daemonize -pidfile "$state/pid" \
        -D "$state/emulator.log" -d cpu_reset \
        -kernel "$2/vmlinuz" -initrd "$2/initrd" \
        -append "console=$console $host_arguments $4" \
        -serial "file:$state/console.log" -monitor "pipe:$state/monitor" \
        -chardev "pipe,id=control,path=$state/control" \
        -device virtio-serial-pci -device virtserialport,chardev=control \
        -netdev user,id=net,restrict=on -device virtio-net-pci,netdev=net,romfile= \
        -virtfs "local,path=$state/shared,mount_tag=lab,security_model=none" \
        -virtfs "local,path=$cache/images,mount_tag=images,security_model=none,readonly=on" \
        </dev/null 9>&- || die "QEMU did not start."
}
