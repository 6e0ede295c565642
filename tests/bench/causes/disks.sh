# shellcheck shell=bash
# shellcheck disable=SC2034 # The scorecard reads `victim`.
# Causes in disks. Each standard guest's vda is on /dev/slow. Those guests have no free slot, so other
# storage is plugged into vm4 and vm5, as vdx.

# disk_load VM DEVICE COUNT DD-ARG...: starts that many dd, in which DISK stands for the device.
disk_load() {
    local arguments="${*:4}"
    # shellcheck disable=SC2016 # The guest's shell expands these.
    guest sh "$1" "for i in \$(seq $3); do dd ${arguments//DISK/$2} &>/dev/null </dev/null &"'
        echo $! >>/tmp/disk-loads; done'
    disk_loaded+=("$1")
}

disk_reads() {
    disk_load "$1" "$2" "${3:-1}" if=DISK of=/dev/null "bs=${4:-4k}" iflag=direct
}

# Requests of 4 KiB, one at a time, which give the disk a usual time.
disk_warm_up() {
    guest sh "$1" "dd if=$2 of=/dev/null bs=4k count=60 iflag=direct 2>/dev/null"
}

end_disk_loads() {
    local vm
    # shellcheck disable=SC2016
    for vm in "${disk_loaded[@]}"; do
        guest sh "$vm" 'kill $(cat /tmp/disk-loads) 2>/dev/null; : >/tmp/disk-loads'
    done
    disk_loaded=()
}

# plug_disk VM TYPE DRIVER-ATTRIBUTES SOURCE-XML: sets `plugged` to the guest's name for the disk.
plug_disk() {
    [[ -e /run/libvirt/qemu/$1.xml ]] || guest start "$1" --machine=pc --disk=none >/dev/null
    [[ $1 != vm4 ]] || victim=vm4
    echo "<disk type='$2'><driver name='qemu' type='raw' $3/>$4<target dev='vdx' bus='virtio'/>" \
        "<serial>plugged</serial></disk>" >"/tmp/$1-disk.xml"
    virsh -q attach-device "$1" "/tmp/$1-disk.xml" >/dev/null
    disk_plugged+=("$1")
    plugged=$(guest sh "$1" 'until grep -ls plugged /sys/block/*/serial; do sleep 0.1; done')
    plugged=/dev/$(cut -d / -f 4 <<<"$plugged")
}

plug_nbd() {
    plug_disk "$1" network "cache='none'" \
        "<source protocol='nbd'><host transport='unix' socket='/run/lab/nbd.socket'/></source>"
}

# serve_nbd NBDKIT-ARG...: a disk of zeros, behind the filters that the arguments name.
serve_nbd() {
    rm -f /run/lab/nbd.{socket,pid}
    nbdkit --unix /run/lab/nbd.socket --pidfile /run/lab/nbd.pid null 64G "$@"
    wait_for 10 test -s /run/lab/nbd.pid
    chmod 666 /run/lab/nbd.socket
}

# map_spare: makes /dev/mapper/target from the device mapper's table on standard input.
map_spare() {
    modprobe dm-delay
    dmsetup create target --noudevsync
    dmsetup mknodes target
    chmod 666 /dev/mapper/target
    # libvirt looks for the link that udev would have made.
    mkdir -p /dev/block
    ln -sf /dev/spare "/dev/block/$(stat -Lc %Hr:%Lr /dev/spare)"
}

unmap_spare() {
    [[ ! -e /dev/mapper/target ]] || dmsetup remove --noudevsync --retry target
    rm -f /dev/mapper/target
}

is_unplugged() {
    ! grep -q "dev='vdx'" "/run/libvirt/qemu/$1.xml"
}

unplant_disks() {
    local vm
    [[ ! -s /run/lab/nbd.pid ]] || kill -CONT "$(</run/lab/nbd.pid)"
    end_disk_loads
    for vm in "${disk_plugged[@]}"; do virsh -q detach-disk "$vm" vdx >/dev/null; done
    for vm in "${disk_plugged[@]}"; do wait_for 30 is_unplugged "$vm"; done
    disk_plugged=()
    unmap_spare
    [[ ! -s /run/lab/nbd.pid ]] || kill "$(</run/lab/nbd.pid)"
    rm -f /run/lab/nbd.{socket,pid} /run/lab/disk.img
    for vm in vm1 vm3; do
        ! grep -q '<iotune>' "/run/libvirt/qemu/$vm.xml" ||
            virsh -q blkdeviotune "$vm" vda --live --{total,read,write}-{iops,bytes}-sec{,-max,-max-length}=0
    done
    ! grep -q '_iops_sec>.*</blkiotune>' <(tr -d '\n' </run/libvirt/qemu/vm1.xml) ||
        virsh -q blkiotune vm1 --live --device-read-iops-sec /dev/slow,0
}

# The strength is the requests a second.
plant_disk_throttle() {
    virsh -q blkdeviotune vm1 vda --live --total-iops-sec "$@"
    disk_reads vm1 /dev/vda
}

# The strength is the KiB that it may write a second.
plant_disk_throttle_bytes() {
    virsh -q blkdeviotune vm1 vda --live --write-bytes-sec "$(($1 << 10))"
    disk_load vm1 /dev/vda 1 if=/dev/zero of=DISK bs=16k oflag=direct
}

plant_disk_io_max() {
    virsh -q blkiotune vm1 --live --device-read-iops-sec "/dev/slow,$1"
    disk_reads vm1 /dev/vda
}

# The strength is the requests that the neighbour keeps in flight, here and in the next three.
plant_disk_neighbour() {
    disk_reads vm3 /dev/vda "$1"
    disk_reads vm1 /dev/vda
}

plant_disk_neighbour_of_busy() {
    virsh -q 'vcpupin vm1 0 0; vcpupin vm1 1 1; emulatorpin vm1 0; vcpupin vm3 0 0; emulatorpin vm3 0'
    guest load vm1 user 1
    plant_disk_neighbour "$1"
}

# As on Proxmox, neither pressure nor io.stat shows anything.
plant_disk_neighbour_uring() {
    local vm file
    for vm in vm5 vm4; do
        plug_disk "$vm" block "cache='none' io='io_uring'" "<source dev='/dev/slow'/><shareable/>"
        disk_reads "$vm" "$plugged" "$([[ $vm == vm5 ]] && echo "$1" || echo 1)"
    done
    mapfile -t io_controllers < <(find /sys/fs/cgroup/machine -depth -name cgroup.subtree_control \
        -exec grep -lw io {} + | awk -F / '{ print NF, $0 }' | sort -rn | cut -d ' ' -f 2-)
    for file in "${io_controllers[@]}"; do echo -io >"$file"; done
}

unplant_disk_neighbour_uring() {
    local i
    for ((i = ${#io_controllers[@]}; i-- > 0; )); do echo +io >"${io_controllers[i]}"; done
    unplant_disks
}

# The server has one queue for both VMs, and ends 50 requests a second.
plant_disk_neighbour_nbd() {
    local own
    qemu-nbd --fork --persistent --shared=2 --socket=/run/lab/nbd.socket --pid-file=/run/lab/nbd.pid \
        --object throttle-group,id=slow,x-iops-total=50 \
        --image-opts driver=throttle,throttle-group=slow,file.driver=null-co,file.size=64G
    chmod 666 /run/lab/nbd.socket
    plug_nbd vm4
    own=$plugged
    plug_nbd vm5
    disk_warm_up vm4 "$own"
    disk_reads vm5 "$plugged" "$1"
    disk_reads vm4 "$own"
}

# The strength is the process's block size, in KiB.
plant_disk_host_process() {
    local i
    for i in 1 2 3 4; do dd if=/dev/slow of=/dev/null "bs=$1k" iflag=direct & done
    disk_reads vm1 /dev/vda
}

# The strength is the milliseconds that a read takes.
plant_disk_slow_nbd() {
    serve_nbd --filter=delay "rdelay=$1ms"
    plug_nbd vm4
    disk_reads vm4 "$plugged"
}

# The server is as slow for one VM as for two, so the heavier one is not to blame.
plant_disk_slow_shared_nbd() {
    plant_disk_slow_nbd "$1"
    plug_nbd vm5
    disk_reads vm5 "$plugged" 4
}

plant_disk_stopped_nbd() {
    plant_disk_slow_nbd 1
    kill -STOP "$(</run/lab/nbd.pid)"
}

# Reads fail only once the guest has found the disk.
plant_disk_failing_nbd() {
    rm -f /run/lab/nbd.fails
    serve_nbd --filter=error error-pread-rate=100% error-pread-file=/run/lab/nbd.fails
    plug_nbd vm4
    touch /run/lab/nbd.fails
    guest sh vm4 'dmesg -n 1'
    disk_load vm4 "$plugged" 1 if=DISK of=/dev/null bs=4k iflag=direct conv=noerror
}

# plug_mapped: the disk of map_spare, in vm4, with a CPU for its vCPU and one for QEMU.
plug_mapped() {
    plug_disk vm4 block "cache='none' io='native'" "<source dev='/dev/mapper/target'/>"
    virsh -q 'vcpupin vm4 0 1; emulatorpin vm4 0'
}

# With its write cache off, each write is followed by a flush. The strength is its milliseconds.
plant_disk_flushes() {
    map_spare <<<"0 $((1 << 21)) delay /dev/spare 0 0 /dev/spare 0 0 /dev/spare 0 $1"
    plug_mapped
    guest sh vm4 "echo 'write through' >/sys/block/${plugged##*/}/cache_type"
    disk_load vm4 "$plugged" 1 if=/dev/zero of=DISK bs=4k oflag=direct
}

# The strength is the requests in flight. They are large, since an exit takes so long under
# emulation that small ones at full speed really do cost a quarter of the time.
plant_disk_fast() {
    local gib
    for gib in {0..199}; do echo "$((gib << 21)) $((1 << 21)) linear /dev/spare 0"; done | map_spare
    plug_mapped
    disk_reads vm4 "$plugged" "$1" 1M
}

# The limit is far above the rate.
plant_disk_fast_with_limit() {
    plant_disk_fast "$1"
    virsh -q blkdeviotune vm4 vdx --live --total-iops-sec 1000000
}

for name in throttle{,_bytes} io_max neighbour{,_of_busy,_nbd} host_process slow{,_shared}_nbd \
    {stopped,failing}_nbd flushes fast{,_with_limit}; do
    eval "unplant_disk_$name() { unplant_disks; }"
done
disk_loaded=() disk_plugged=()

row disk_limit - disk_throttle:20
row disk_limit - disk_throttle:60
row disk_limit - disk_throttle_bytes:256
row disk_limit - disk_io_max:20
row disk_neighbour vm3 disk_neighbour:4
row disk_neighbour vm3 disk_neighbour_of_busy:8
row disk_neighbour vm5 disk_neighbour_uring:4
row disk_neighbour vm5 disk_neighbour_nbd:8
row disk_neighbour dd disk_host_process:64
row disk_slow - disk_slow_nbd:10
row disk_slow - disk_slow_nbd:200
row disk_slow - disk_slow_shared_nbd:40
row disk_slow - disk_stopped_nbd:
row disk_slow - disk_flushes:20
row none - disk_fast:1
row none - disk_fast_with_limit:2
