# shellcheck shell=bash
# hosts: amd64-6.1
# The functions and stacks of Debian's stripped programs, which run in a guest's chroot.

most() {
    (borrow guest-stacks most "$@")
}

# start VM COMMAND: runs one of the lab host's programs in the guest.
start() {
    guest sh "$1" "chroot /mnt $2 >/dev/null 2>&1 & echo \$! >>/tmp/pids"
}

test_stacks_run_from_main_through_the_kernel() {
    start vm1 "bash -c 'while :; do ((n++)); done'"
    start vm1 '/usr/bin/dd if=/dev/urandom of=/dev/null bs=64k'
    wait_for 30 guest sh vm1 'pidof bash && pidof dd' >/dev/null
    kvmprof record -d vm1 -g --guest-tasks --guest-only -F 250 --duration 3
    kvmprof report --format folded >all.folded
    most all.folded 90 '^vm1;bash;.*evalexp' '^vm1;bash;_start;__libc_start_main;[^;]*;main;.*;execute_command_internal;'
    most all.folded 90 'chacha_permute ' '^vm1;dd;[^;]*;__libc_start_main;.*;(__)?read;entry_SYSCALL_64.*;vfs_read;'
    kvmprof report --format json >report.json
    check report.json '.vms[0] | .complete_user_stacks > 0.8
        and any(.symbols[]; .module == "bash" and (.symbol // "" | test("^bash[+]0x[0-9a-f]+$")))'
    kvmprof symbols -i kvmprof.data --format json >files.json
    # shellcheck disable=SC2016
    check files.json --arg id "$(perf buildid-list -i /bin/bash)" '.files[] | select(.file == "bash")
        | .build_id == $id and .named_share < 1 and (.problem | test("--debug-dir"))'
}

test_a_run_keeps_what_the_operator_allows() { # slow
    start vm1 '/usr/bin/dd if=/dev/urandom of=/dev/null bs=64k'
    wait_for 30 guest sh vm1 'pidof dd' >/dev/null
    printf '[guest-memory]\nallow = names, tasks, programs\n' >/etc/kvmprof.conf
    kvmprof record -d vm1 -g --guest-tasks --guest-only -F 250 --duration 3
    kvmprof report --format folded >all.folded 2>notes
    most all.folded 90 'chacha_permute ' '^vm1;dd;chacha_permute '
    grep 'no guest stacks:' notes
    printf '[guest-memory]\nallow = names, stacks, programs\n' >/etc/kvmprof.conf
    kvmprof record -d vm1 -g --guest-tasks --guest-only -F 250 --duration 3
    kvmprof report --format folded >all.folded 2>notes
    most all.folded 90 'chacha_permute ' '^vm1;entry_SYSCALL_64.*;vfs_read;'
    grep 'no guest tasks:' notes
    refused 1 'tasks' kvmprof report --sort task
}

teardown() {
    rm -f /etc/kvmprof.conf
    # shellcheck disable=SC2016
    guest sh vm1 'kill $(cat /tmp/pids); rm /tmp/pids'
}
