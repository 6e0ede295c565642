# shellcheck shell=bash disable=SC2016
# hosts: amd64-6.1
# A sample is named by what its process had mapped at that moment. The programs "first" and "other"
# have the same code at the same addresses, and differ only in the names of their functions.

vm=vm2

most() {
    (borrow guest-stacks most "$@")
}

# start COMMAND: runs it in the guest, in a process group that teardown ends.
start() {
    guest sh "$vm" "cd /tmp; cp /bin/turn first; sed s/er_first/er_other/g first >other; chmod +x other
        setsid sh -c '$1' >log 2>&1 & echo \$! >group"
}

record() {
    kvmprof record -d "$vm" -g --guest-tasks --guest-only -F 250 --duration 3
    guest sh "$vm" 'cat /tmp/log'
    kvmprof report --format folded >all.folded
}

each_has_only_its_own_names() {
    most all.folded 90 "^$vm;first;.*inner_" 'inner_first'
    most all.folded 90 "^$vm;other;.*inner_" 'inner_other'
    ! grep -E "^$vm;(first;.*er_other|other;.*er_first)" all.folded || fail 'these names are wrong'
    kvmprof report --sort mode,symbol --limit 0 --format json >report.json
    check report.json '.vms[0] | .samples.guest_user * 0.9
        < (.symbols | map(select(.mode == "guest_user" and .symbol).samples) | add)'
}

test_a_process_that_calls_exec() {
    start 'exec ./first 150 exec ./other 100'
    record
    each_has_only_its_own_names
}

test_processes_that_end_and_leave_their_pid_to_the_next() {
    start 'while :; do for name in first other; do echo 4999 >/proc/sys/kernel/ns_last_pid; ./$name 150; done; done'
    record
    each_has_only_its_own_names
    check report.json '[.vms[0].tasks[] | select(.comm | IN("first", "other")) | .pid] == [5000, 5000]'
}

# Each has ended when the guest is read. Only the shell that starts them stays, and it rarely runs.
test_processes_that_live_for_milliseconds() { # slow
    start 'while :; do ./first 10; done'
    kvmprof record -d "$vm" --guest-tasks --guest-only -F 250 --duration 2
    kvmprof report --sort comm,mode,symbol --limit 0 --format json >report.json
    check report.json '.vms[0].symbols | map(select(.comm == "first" and .mode == "guest_user"))
        | (map(.samples) | add) as $all | $all > 50 and (map(select(.symbol).samples) | add) > 0.97 * $all
        and max_by(.samples).symbol == "inner_first"'
}

test_code_that_is_replaced_at_its_address() {
    start 'exec ./first 150 map ./other 50'
    record
    most all.folded 65 "^$vm;first;" 'inner_first'
    most all.folded 18 "^$vm;first;" 'inner_other'
    ! grep -E 'er_first;.*er_other|er_other;.*er_first' all.folded || fail 'these stacks never ran'
}

# Each runs as /server with pid 1, from an overlay.
test_containers_with_the_same_path_and_pid() {
    guest modprobe "$vm" overlay
    start 'for name in first other; do
        mkdir -p $name.d/image $name.d/empty $name.d/root; cp $name $name.d/image/server
        unshare -mpf sh -c "mount -t overlay -o lowerdir=$name.d/image:$name.d/empty none $name.d/root &&
            exec chroot $name.d/root /server 100000" &
        sleep 0.5; [ $name = other ] || pidof server >first.pid
        done; wait'
    wait_for 30 guest sh "$vm" '[ $(pidof server | wc -w) = 2 ]'
    record
    most all.folded 40 "^$vm;server;" ';main;outer_first;inner_first'
    most all.folded 40 "^$vm;server;" ';main;outer_other;inner_other'
    kvmprof report --sort pid,symbol --format json >report.json
    check report.json --argjson first "$(guest sh "$vm" 'cat /tmp/first.pid')" \
        '[.vms[0].symbols[] | select(.symbol // "" | test("^inner_"))]
        | length == 2 and all((.pid == $first) == (.symbol == "inner_first"))'
}

# The guest's copy has lost its section headers, and so its symbols.
test_debuginfod_names_a_stripped_program() {
    local id
    id=$(perf buildid-list -i "$(command -v turn)")
    start 'cp first bare; dd if=/dev/zero of=bare bs=1 seek=60 count=4 conv=notrunc; exec ./bare 100000'
    record
    # Every user frame must be unnamed. The kernel frames of an interrupt, from asm_ on, may follow.
    most all.folded 90 "^$vm;bare;" "^$vm;bare;((bare[^;]*|.bare.)[; ])+([0-9]+\$|asm_)"
    ! grep er_first all.folded || fail 'the guest has no table with these names'
    install -D "$(command -v turn)" "site/buildid/$id/debuginfo"
    busybox httpd -f -p 127.0.0.1:8002 -h site &
    wait_for 10 curl -so /dev/null http://127.0.0.1:8002/
    DEBUGINFOD_URLS=http://127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$PWD/cache kvmprof report --format folded >all.folded
    most all.folded 90 "^$vm;bare;" ';main;outer_first;inner_first'
}

test_top_takes_names_from_a_debug_directory_and_a_mount() { # slow
    local option
    start 'cp first bare; dd if=/dev/zero of=bare bs=1 seek=60 count=4 conv=notrunc; exec ./bare 100000'
    install -D "$(command -v turn)" dbg/bare.debug
    install -D "$(command -v turn)" "mount/$vm/sbin/bare"
    for option in --debug-dir=dbg --guestmount=mount; do
        kvmprof top -d "$vm" --guest-tasks "$option" -n 3 --format json >top.json
        check top.json --slurp 'last | .vms[0].symbols | map(select(.mode == "guest_user"))[0].symbol == "inner_first"'
    done
}

test_top_and_every_export_have_the_function() {
    local format
    start 'exec ./first 100000'
    kvmprof top -d "$vm" --guest-tasks -n 2 --format json >top.json
    check top.json --slurp 'last | .vms[0].symbols | map(select(.mode == "guest_user"))[0]
        | .symbol == "inner_first" and .module == "first"'
    record
    for format in text json csv folded html pprof; do
        kvmprof report --format $format -o "report.$format"
        gzip -dcf "report.$format" | grep -a inner_first >/dev/null || fail "$format lacks the function"
    done
    kvmprof report --format perf -o export.data
    guest sh "$vm" 'cat /tmp/first' >first
    perf script -i export.data --guest-code --symfs . -F ip,sym | grep -A1 inner_first | grep outer_first >/dev/null
}

stacks_worker_of() {
    pgrep -P "$1" -f ' stacks '
}

has_stack() {
    sleep 1
    kvmprof report --format folded 2>/dev/null | grep "$1" >/dev/null
}

test_a_worker_that_fails_is_replaced() { # slow
    local recorder
    start 'exec ./first 1000000'
    kvmprof record -d "$vm" -g --guest-tasks --guest-only -F 99 2>log &
    recorder=$!
    wait_for 30 has_stack ';outer_first;inner_first '
    kill -KILL "$(stacks_worker_of $recorder)"
    guest sh "$vm" 'kill $(cat /tmp/group)'
    start 'exec ./other 1000000'
    wait_for 30 has_stack ';outer_other;inner_other '
    kill -KILL "$(stacks_worker_of $recorder)"
    guest load "$vm" kernel
    wait_for 30 has_stack ';load-kernel;entry_SYSCALL_64.*;vfs_read;'
    kill $recorder && wait $recorder
    grep 'its worker failed twice' log
}

teardown() {
    guest sh "$vm" 'cd /tmp; kill -KILL -$(cat group); rm -rf group first* other* bare'
}
