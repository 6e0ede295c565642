# shellcheck shell=bash
# Debian's kernels, each as vmlinuz, config and the modules that the lab can use.

# kernel ARCH VERSION host|guest: prints its directory.
kernel() {
    local suite=bookworm package=linux-image
    case $2 in
    5.10) suite=bullseye ;;
    6.1) ;;
    6.12) package+=-6.12 ;;
    trixie | sid) suite=$2 ;;
    *) die "no kernel '$2'. Use 5.10, 6.1, 6.12, trixie or sid." ;;
    esac
    [[ $3 == host ]] || package+=-cloud
    cached "kernel-$1-$2-$3" "" build_kernel "$suite" "$1" "$package-$1"
}

build_kernel() {
    with_dependencies "$@" | grep -E '^linux-(image|binary|modules|base)-' | unpack "$1" "$2" all
    local tree=(all/lib/modules/*)
    local release=${tree[0]##*/}
    cp "$(find all -type f -name 'vmlinuz*' -print -quit)" vmlinuz
    cp "$(find all -type f \( -name 'config-*' -o -name config \) -print -quit)" config
    echo "$release" >release

    # depmod reads every module, and most are for hardware that the lab lacks.
    local useful='arch|virt|lib|block|crypto|fs/(ext4|jbd2|mbcache|9p|netfs|fscache|fuse|nfs|lockd|overlayfs)'
    useful+='|net/(9p|bridge|802|llc|core|sched|sunrpc)'
    useful+='|drivers/(virtio|vhost|block|char|crypto/ccp|md/dm-(mod|delay)|net/[^/]*$)'
    useful+='|drivers/(ata/(libata|ata_piix)|scsi/(scsi_(mod|common)|sd_mod))\.'
    mkdir -p "lib/modules/$release"
    (cd "${tree[0]}" && find . -type f | grep -E "^./(modules\.|kernel/($useful))" |
        cpio --quiet -pdl "$OLDPWD/lib/modules/$release")
    rm -r all
    depmod -b . "$release"
}

# module_files KERNEL-DIR MODULE...: prints their files, each after those that it needs.
module_files() {
    modprobe -C /dev/null -d "$1" -S "$(<"$1/release")" --show-depends -a "${@:2}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}
