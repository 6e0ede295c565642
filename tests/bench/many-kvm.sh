#!/bin/bash
# The system calls that a refresh makes on a KVM host with BPF, for each VM. It boots the lab, where
# small VMMs of two halted vCPUs, each in a cgroup of its own, stand in for VMs.
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    exec "$(dirname "$0")/../lab/run" --build "$(dirname "$KVMPROF")" -- \
        bash /src/tests/bench/many-kvm.sh --inside
fi

n_vms=40 pids=()
cd "$(mktemp -d)"
ln -s "$(command -v vmm)" qemu
mkdir /sys/fs/cgroup/many
trap 'kill "${pids[@]}"; wait; rmdir /sys/fs/cgroup/many/*/ /sys/fs/cgroup/many' EXIT
echo '+cpu +io +memory' >/sys/fs/cgroup/many/cgroup.subtree_control
eval "mkdir /sys/fs/cgroup/many/{1..$n_vms}"
for ((i = 1; i <= n_vms; i++)); do
    (echo 0 >"/sys/fs/cgroup/many/$i/cgroup.procs" && exec ./qemu --names vcpu) >>ready &
    pids+=($!)
done
until (($(wc -l <ready) == n_vms)); do sleep 0.2; done

# calls LABEL ARGUMENT...: those of the last refresh but one, by kind.
calls() {
    strace -o calls kvmprof "${@:2}" -n 7 --interval 200ms >/dev/null
    awk -F '(' -v label="$1" -v vms="$(kvmprof list --format csv | tail -n +2 | wc -l)" '
        /^poll/ { if (!polling) turn++; polling = 1; next }
        { polling = 0; count[turn, $1]++; all[turn]++; kinds[$1] }
        END {
            for (t = turn - 1; all[t] < vms; t--) {}
            printf "%s: %d calls for %d VMs;", label, all[t], vms
            for (kind in kinds) if (count[t, kind] > 1) printf " %s %d", kind, count[t, kind]
            print ""
        }' calls
}

calls top top
calls monitor monitor --textfile metrics
