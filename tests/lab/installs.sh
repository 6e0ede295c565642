# shellcheck shell=bash
# For scripts/check-install, which puts what it built in /out. vm3 reads /dev/urandom.

# names_the_guest_function COMMAND...: the main job, with this command as kvmprof.
names_the_guest_function() {
    "$@" record --domain vm3 --guest-only --duration 3 --output /tmp/installed.data
    "$@" report --input /tmp/installed.data --format json >report.json
    check report.json '.vms[0] | .name == "vm3" and .symbols[0].symbol == "chacha_permute"'
}

try_installed_tree() {
    tar -C / --keep-directory-symlink --no-overwrite-dir -xf "$1"
    names_the_guest_function /usr/local/bin/kvmprof
    rm /usr/local/bin/kvmprof
}

test_dist_tarball() {
    try_installed_tree /out/tarball.tar
}

test_git_clone() {
    [[ -e /out/clone.tar ]] || skip "this tree is not a git checkout"
    try_installed_tree /out/clone.tar
}

# The lab's packages are unpacked, so dpkg knows none of them.
test_debian_package() {
    dpkg --force-depends --install /out/kvmprof.deb
    names_the_guest_function /usr/bin/kvmprof
    dpkg --purge kvmprof
    [[ ! -e /usr/bin/kvmprof ]]
}

in_empty_root() {
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'for dir in dev proc run sys; do mount --mkdir --rbind "/$dir" "empty/$dir"; done
        exec chroot empty "$@"' - "$@"
}

test_static_build_on_an_empty_root() {
    mkdir -p empty/tmp
    cp /out/kvmprof-static empty/kvmprof
    names_the_guest_function in_empty_root /kvmprof
    in_empty_root /kvmprof why vm3 --duration 2 --format json >why.json
    check why.json '.budget.guest > 0.5'
}
