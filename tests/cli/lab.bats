#!/usr/bin/env bats
# The lab boots a host again only if the emulator lost it, and never after the kernel's own crash.

setup() {
    # shellcheck source=tests/lab/lib/machine.sh
    cache=$BATS_TEST_TMPDIR . "$BATS_TEST_DIRNAME/../lab/lib/machine.sh"
}

# judge LINE...: runs kernel_crashed on a console with these lines.
judge() {
    printf '[  1.5] %s\r\n' "$@" >"$BATS_TEST_TMPDIR/console.log"
    run kernel_crashed "$BATS_TEST_TMPDIR/console.log"
}

@test "a host that hung without a crash is the emulator's loss" {
    judge 'watchdog: BUG: soft lockup - CPU#0 stuck for 26s!'
    [[ $status == 1 && -z $output ]]
}

@test "a trap on an int3 that is not in memory is the emulator's loss, and is shown" {
    local title
    for title in 'Oops: int3: 0000 [#1] SMP' 'int3: 0000 [#1] SMP'; do
        judge "$title" 'Code: 89 c5 0f <1f> 44 00 00' 'Kernel panic - not syncing'
        [[ $status == 1 && ${lines[0]} == '# '*int3* && ${lines[2]} == '# '*panic* ]]
    done
}

@test "a trap on an int3 that is in memory, or without a dump, is the kernel's crash" {
    judge 'Oops: int3: 0000 [#1] SMP' 'Code: 89 c5 cc <1f> 44 00 00' 'Code: 0f 05 <89> c2'
    [[ $status == 0 ]]
    judge 'Oops: int3: 0000 [#1] SMP'
    [[ $status == 0 ]]
}

@test "any other oops is the kernel's crash, even if a stale int3 follows" {
    local title
    for title in 'Oops: 0002' 'invalid opcode: 0000' 'general protection fault, maybe for address 0x0: 0000'; do
        judge "$title [#1] SMP" 'int3: 0000 [#2] SMP' 'Code: 89 c5 0f <1f> 44' 'Kernel panic - not syncing'
        [[ $status == 0 && $output == *"$title"* ]]
    done
}
