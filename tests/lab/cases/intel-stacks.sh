# shellcheck shell=bash
# hosts: intel-6.1
# Guest stacks under VMX, which hides the stack pointer. The truth is the emulator's own VMCS.

forks='cd /tmp; rm -f stop; while [ ! -e stop ]; do busybox true; done >/dev/null 2>&1 &'

# expect_right_stacks VM SAMPLES: for /dev/urandom, naps, and fork with exec, in turn.
expect_right_stacks() {
    modprobe msr
    guest pin "$1" 1
    taskset -c 0 check-stacks "$1" "$2" 50021 "guest load $1 kernel" 10007 "guest load $1 naps" \
        50021 "guest load $1 idle; guest sh $1 '$forks'" | tee stacks.json
    guest sh "$1" 'touch /tmp/stop'
    check stacks.json --slurp "length == 3 and all(.stacks > 0.7 * $2 and .wrong == 0
        and .complete > 0.97 * .stacks and .worst_caller_miss < 0.03 * .stacks)"
}

# The user load is one loop, so every tick must have registers that the VMCS had at some sample.
expect_right_ticks() {
    modprobe msr
    check-stacks "$1" 1000 200003 "guest load $1 user" | tee ticks.json
    check ticks.json '.ticks > 100 and .right_ticks >= 0.99 * .ticks'
}

test_kernel_stacks_are_complete_and_none_is_wrong() {
    expect_right_stacks vm3 2000
}

test_ticks_give_the_registers_of_user_mode() { # slow
    expect_right_ticks vm3
}

test_host_samples_have_their_exit() { # slow
    guest load vm3 exits
    kvmprof record -d vm3 -g --host-only -F 2000 --duration 1500ms
    guest load vm3 idle
    kvmprof report --format folded >exits.folded
    (borrow guest-stacks most exits.folded 97 ';vmx_vcpu_run' ';.exit CPUID.;')
}
