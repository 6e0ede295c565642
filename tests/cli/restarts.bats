# A VM is one VM through restarts, restores and migration, each of which gives it a new process.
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
