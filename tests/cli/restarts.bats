# A VM is one VM through restarts, restores and migration, each of which gives it a new process.
# shellcheck disable=SC2154 # run sets stderr.
load common
load recordings

# In twice.data db1 is two processes, the second with pid 3000. In once.data it is one with that pid.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    make_recording once.data seconds 6 vm web1 stack 9 g . vm old ends 0 vm db1 waits 50 0 vitals exits 50 stack 600 entry f .
    make_recording twice.data seconds 6 vm web1 stack 9 g . \
        vm db1 waits 70 0 during 0 2 vitals exits 20 stack 200 entry f . ends 2 \
        vm db1 waits 40 0 vitals exits 30 stack 400 entry f .
}

@test "a VM that ran as two processes has the report and the verdict of one" {
    for command in 'report -d db1' 'report --sort vcpu --format csv' 'report --format folded' \
        'report --callers --format csv' why 'why db1 --format csv' 'why db1 --watch --interval 9' \
        'top --interval 6 --format csv' 'report --baseline once.data -d db1 --format folded'; do
        for file in once twice; do
            # shellcheck disable=SC2086 # A command and its options.
            kvmprof $command -i $file.data >$file
        done
        diff once twice
    done
    run -0 kvmprof report -i twice.data
    [[ $output == *'db1: it ran as several processes'* ]]
}

@test "its exits, vitals and timeline are those of one VM" {
    kvmprof exits -i twice.data --format json | check_json '[.vms[] | .name, .pid, .count] == ["db1", 3000, 50]'
    kvmprof vitals -i twice.data --format json | check_json '[.vms[] | .name, .reboots] == ["db1", 1]'
    kvmprof report -i twice.data --baseline once.data -d db1 --format json | check_json \
        '[.vms[].figures[] | select(.figure == "waiting") | .before, .after, .noise > 0] == [0.25, 0.25, true]'
    kvmprof report -i twice.data --format html >page.html
    run -1 grep -F 'db1 (pid' page.html
    [[ $(kvmprof why db1 --watch --interval 1 -i twice.data | wc -l) == 1 ]]
}

@test "a neighbour that ran as two processes is one culprit" {
    make_recording data seconds 4 vm db1 waits 50 9 vm hog ends 1 vm hog
    kvmprof why db1 -i data --format json | check_json '[.waited_for[].name] | map(select(. == "hog")) == ["hog"]'
}

@test "NAME[PID] or a range of time gives one process of a VM" {
    kvmprof why 'db1[2000]' -i twice.data | grep '70% of the time'
    [[ $(kvmprof report -i twice.data -d 'db1[3000]' --format folded) == 'db1;entry;f 400' ]]
    kvmprof report -i twice.data -d db1 --time 0,1 --format json | check_json '[.vms[].pid] == [2000]'
    kvmprof report -i twice.data -d db1 --time 2, --format json | check_json '[.vms[].pid] == [3000]'
}

@test "a vCPU that gets a new thread is still one vCPU, with or without a restart" {
    make_recording restart.data seconds 6 vm db1 waits 50 0 during 0 2 stack 200 f . ends 2 \
        vm db1 waits 50 0 during 2 3 stack 100 f . replugs 3 during 3 4 stack 100 f . ends 4 \
        vm db1 waits 50 0 stack 200 f .
    make_recording replug.data seconds 6 vm db1 waits 50 0 stack 200 f . replugs 3 stack 400 f .
    make_recording plain.data seconds 6 vm db1 waits 50 0 stack 600 f .
    for file in restart replug; do
        kvmprof report -i $file.data --sort vcpu --format json | check_json \
            '.vms[0] | [.vcpus[].id] == [0, 1] and [.symbols[] | .tid, .samples] == [.vcpus[0].tid, 600]'
        kvmprof top -i $file.data --interval 6 --format json | check_json '[.vms[].n_vcpus] == [2]'
        diff <(kvmprof why -i plain.data | grep db1) <(kvmprof why -i $file.data | grep db1)
    done
}

# The old process ends within second 2, and the new one is noticed at the end of second 3.
@test "time that was not observed is named, and is no change" {
    make_recording gap.data seconds 8 vm db1 during 0 3 stack 3000 f . ends 2 \
        vm db1 unseen 4 during 4 8 stack 4000 f .
    make_recording whole.data seconds 4 vm db1 stack 4000 f .
    make_recording half.data seconds 4 vm db1 stack 2000 f .
    run -0 kvmprof report -i gap.data
    [[ $output == *'db1 (pid 2000): times for 6.00 s, samples for 7.00 s'* ]]
    [[ $output == *'db1: its times cover 6.00 s and its samples 7.00 s of the 8.00 s'* ]]
    kvmprof report -i gap.data --format json | check_json '.vms[0] | .observed_s == 6 and (.sampled_s - 7 | fabs) < 0.01'
    kvmprof why db1 -i gap.data --format json | check_json '.observed_s == 6'
    for files in '-i gap.data --baseline whole.data' '-i whole.data --baseline gap.data' \
        '-i gap.data --time 1,6 --baseline whole.data'; do
        # shellcheck disable=SC2086 # Several options.
        kvmprof report $files --format json | check_json '.vms[0].changes[0] | [.before, .after] | all(. - 1 | fabs < 0.01)'
    done
    kvmprof report -i gap.data --baseline half.data --format json | check_json \
        '.vms[0].changes[0] | (.change - 0.5 | fabs) < 0.01 and .noise < 0.1'
}

@test "a VM that ran throughout is compared over all the time, however late its first sample" {
    make_recording late.data seconds 4 vm db1 during 3 4 stack 1000 f .
    kvmprof report -i late.data --baseline late.data --format json | check_json '.vms[0].changes[0].after == 0.25'
    kvmprof report -i late.data --format json | check_json '.vms[0] | .sampled_s == 4 and .notes == []'
}

@test "processes of one VM that ran at once are told apart, and count as one VM" {
    make_recording data seconds 6 vm web1 counter cycles vm db1 waits 50 0 exits 1 stack 9 f . at 2 vm db1 exits 1 stack 9 f .
    for command in why 'why --format csv' 'top --interval 6' stat 'stat --format csv' exits 'report --format csv'; do
        # shellcheck disable=SC2086 # A command and its options.
        run -0 --separate-stderr kvmprof $command -i data
        echo "$command: $output $stderr"
        [[ $output == *'db1[2000]'* && $output == *'db1[3000]'* && $stderr == *'db1 ran as two processes at once'* ]]
    done
    kvmprof why -i data | grep '^1 of 2 VMs'
    kvmprof report -i data 2>&1 | grep -F 'db1[3000]: its times cover'
    kvmprof top -i data --interval 6 | grep ' 2 VMs in'
    for options in '-d web1' '-d db1[3000]' '--time 0,2'; do
        # shellcheck disable=SC2086 # An option and its value.
        run -0 kvmprof why -i data $options
        [[ $output != *'at once'* ]]
    done
}

@test "a VM that was renamed while it was off is one VM, and a clone that runs beside it is not" {
    make_recording renamed.data seconds 4 vm old during 0 2 stack 20 f . ends 2 vm new was old stack 20 f .
    make_recording clones.data seconds 4 vm old stack 20 f . vm new was old stack 20 f .
    for command in report 'report --baseline FILE' why; do
        # shellcheck disable=SC2086 # A command and its options.
        kvmprof ${command/FILE/renamed.data} -i renamed.data --format json | check_json '[.vms[] | .name // .vm] == ["new"]'
        # shellcheck disable=SC2086
        kvmprof ${command/FILE/clones.data} -i clones.data --format json | check_json '[.vms[] | .name // .vm] | sort == ["new", "old"]'
    done
    run -0 kvmprof report -i renamed.data
    [[ $output == *'new: it was called old before'* ]]
    [[ $(kvmprof report -i renamed.data -d old --format folded) == 'old;f 20' ]]
}

@test "a range of time within one process says nothing of the others" {
    for range in 0,2 '2,' 3,5; do
        run -0 kvmprof report -i twice.data -d db1 --time $range
        [[ $output != *'several processes'* && $output != *gone* ]]
    done
    kvmprof why db1 -i twice.data --time 0,2 | grep '70% of the time'
    kvmprof top -i twice.data -d db1 --time 0,2 --interval 9 --format json | check_json '[.vms[].pid] == [2000]'
    run -0 kvmprof report -i twice.data -d db1 --time 1,3
    [[ $output == *'several processes'* ]]
}

@test "stat says for how long it observed a process" {
    make_recording data seconds 6 vm db1 counter cycles ends 2 vm db1
    kvmprof stat -i data | grep -x 'db1: 6.00 s'
    kvmprof stat -i data -d 'db1[1000]' | grep -Fx 'db1[1000]: observed for 2.00 s of 6.00 s'
    kvmprof stat -i data -d 'db1[2000]' --format json | check_json '[.duration_s, .vms[].observed_s] == [6, 4]'
}
