load common
load recordings

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    make_two_vms kvmprof.data
}

pprof() {
    go tool pprof "$@"
}

@test "folded stacks go from the VM through its process and kernel to the host" {
    kvmprof report --format folded >got
    diff - got <<'END'
db1;cron;[exit CPUID];vcpu_run;handle_cpuid 50
db1;cron;[guest user] 200
db1;postgres;entry;vfs_read 100
db1;postgres;entry;vfs_read;copy_page 500
db1;postgres;entry;vfs_write;copy_page 150
web1;[host];vcpu_run;copy_page 100
web1;nginx;entry;tcp_send 400
END
}

@test "folded counts follow the periods, and sum to the samples" {
    make_recording pair.data event cycles vm a period 900 stack 100 guest . period 100 stack 100 host .
    [[ $(kvmprof report -i pair.data --format folded) == $'a;guest 180\na;host 20' ]]
}

@test "folded counts of a VM with short periods sum to its own samples" {
    make_recording two.data event cycles vm a period 3000000 stack 5000 f . \
        vm quiet period 1000 stack 300 g . stack 200 h .
    [[ $(kvmprof report -i two.data --format folded) == $'a;f 5000\nquiet;g 300\nquiet;h 200' ]]
    kvmprof report --baseline two.data --format folded | grep -Fx 'quiet;g 300 0'
}

@test "a sample with no callers or no name stays under its VM" {
    make_recording bare.data vm a stack 3 . stack 2 f .
    [[ $(kvmprof report -i bare.data --format folded) == $'a;[guest kernel] 3\na;f 2' ]]
}

@test "callers have total and self shares, with the guest's function apart from the host's" {
    kvmprof report -d db1 --callers --limit 1 >got
    diff - got <<'END'
db1: 1000 samples; under each function are its callers, down to 0.5%
  TOTAL   SELF  MODE          FUNCTION
  65.0%  65.0%  guest_kernel  copy_page
  50.0%  50.0%  guest_kernel    |- vfs_read
  50.0%  50.0%  guest_kernel    |  entry
  50.0%  50.0%  task            |  postgres
  15.0%  15.0%  guest_kernel    `- vfs_write
  15.0%  15.0%  guest_kernel       entry
  15.0%  15.0%  task               postgres
END
}

@test "callees of one function" {
    kvmprof report -d db1 --callees --symbol vfs_read --format json | check_json \
        '.vms[0].callees | map([.depth, .symbol, .total, .self])
            == [[0, "vfs_read", 0.6, 0.1], [1, "copy_page", 0.5, 0.5]]'
    fails 1 "no stack has 'vfs'" report --callees --symbol vfs
}

@test "--min-percent leaves out lighter branches, and keeps one that is just heavy enough" {
    callees() {
        kvmprof report -d db1 --callees --symbol entry --min-percent "$1" --format json
    }
    callees 15 | check_json '.vms[0].callees | map(.samples) == [750, 600, 500, 150, 150]'
    callees 15.1 | check_json '.vms[0].callees | map(.samples) == [750, 600, 500]'
    for share in -1 101 nan; do
        fails 2 "not a percentage" report --callees --min-percent=$share
    done
}

@test "an unknown function, and tasks that were not recorded, are errors" {
    fails 1 "no sample fell in 'nothing'" report -d web1 --symbol nothing
    fails 1 "no stack has 'nothing'" report -d web1 --callers --symbol nothing
    fails 1 "no stack has 'vfs_read'" report -d web1 --callees --symbol vfs_read
    "${KVMPROF%/*}/make-input" --functions 10 recording flat.data
    fails 1 "tasks were not recorded" report -i flat.data --sort task
}

@test "a recursive function counts once in its total" {
    make_recording deep.data vm a stack 10 f g f g f . stack 10 h .
    for tree in callers callees; do
        kvmprof report -i deep.data --$tree --symbol f --format json |
            check_json ".vms[0].$tree | .[0].total == 0.5 and length == 5"
    done
}

@test "a symbol file may be for a VM that only the baseline lacks" {
    make_recording old.data vm web1 stack 5 f .
    kvmprof report --baseline old.data --guestkallsyms db1=kvmprof.data.kallsyms | grep copy_page
    fails 1 'none of the VMs' report --baseline old.data --guestkallsyms db9=kvmprof.data.kallsyms
}

@test "--sort task adds up the processes of one name, and pid keeps them apart" {
    make_recording forks.data vm a task sh pid 1 stack 47 f . pid 2 stack 46 f . task cron pid 3 stack 7 f .
    kvmprof report forks.data --sort task --format csv | grep -E ',sh,,93,0.93,'
    kvmprof report forks.data --sort task --format csv | grep -E ',cron,3,7,'
    kvmprof report forks.data --sort task,pid --format csv | grep -E ',sh,1,47,'
}

@test "a baseline is matched by name across boots, and scaled to the same duration" {
    make_recording old.data seconds 4 slide 0x200000 vm gone stack 4 f . \
        vm db1 task postgres stack 1000 entry vfs_read copy_page . stack 1200 entry fsync .
    kvmprof report --baseline old.data --format json | check_json '.unit == "cpus"
        and (.vms | map(.name)) == ["db1", "web1", "gone"]
        and (.vms[0].changes | .[0].symbol == "fsync" and .[0].change == -0.3
            and any(.symbol == "copy_page" and .before == 0.25 and .after == 0.325))'
    kvmprof report --baseline old.data | grep -E '^ +-30.0% +30.0% +0.0% .* fsync$'
    kvmprof report --baseline old.data --format folded |
        grep -Fx 'db1;postgres;entry;vfs_read;copy_page 500 500'
}

@test "a VM that ran as two processes is one VM in a comparison, on either side" {
    make_recording once.data vm db1 stack 1000 f . vm web1 stack 10 f .
    make_recording twice.data vm db1 stack 500 f . vm web1 stack 10 f . vm db1 stack 500 f .
    for files in '-i once.data --baseline twice.data' '-i twice.data --baseline once.data'; do
        # shellcheck disable=SC2086
        set -- report $files
        [[ $(kvmprof "$@" --format folded) == $'db1;f 1000 1000\nweb1;f 10 10' ]]
        [[ $(kvmprof "$@" -d db1 --format folded) == 'db1;f 1000 1000' ]]
        kvmprof "$@" --format html | grep 'it ran as several processes'
    done
}

@test "--domain finds a VM in the baseline as the input knows it, and need not find it" {
    make_recording old.data seconds 2 vm other stack 9 g . note 'not about it' \
        vm db1 task a stack 7 f . note 'its own note'
    run -0 kvmprof report --baseline old.data -d 'db1[1000]' --format folded
    [[ $output == *'db1;a;f 7 0'* && $output != *other* && $output != *'not about it'* ]]
    [[ $output == *'the baseline: db1: its own note'* ]]
    kvmprof report --baseline old.data --format html | grep -F 'the baseline: db1: its own note'
    kvmprof report --baseline old.data -d web1 --format folded | grep -Fx 'web1;nginx;entry;tcp_send 0 400'
}

@test "one VM in each recording is compared with the other, with a word if their names differ" {
    make_recording old.data vm before stack 7 f .
    make_recording new.data vm after stack 9 f .
    run -0 kvmprof report -i new.data --baseline old.data --format folded
    kvmprof report -i new.data --baseline old.data -d after --format folded | grep -Fx 'after;f 7 9'
    [[ $output == *'after;f 7 9'* && $output == *"the baseline's VM is called before"* ]]
}

@test "tasks and callers that only one recording has are left out of a comparison" {
    make_recording old.data seconds 2 no-tasks vm db1 stack 500 entry vfs_read copy_page .
    kvmprof report --baseline old.data --format folded | grep -Fx 'db1;entry;vfs_read;copy_page 500 500'
    make_recording old.data seconds 2 no-stacks vm db1 task postgres stack 650 copy_page .
    kvmprof report --baseline old.data --format folded | grep -Fx 'db1;postgres;copy_page 650 650'
    kvmprof report --baseline old.data --format folded | grep -Fx 'db1;cron;[exit CPUID];handle_cpuid 0 50'
}

@test "--baseline-time cuts the baseline, and --time only the input" {
    # The one sample of `start` is at 0 s.
    make_recording run.data seconds 4 vm a stack 1 start . stack 400 f .
    compare=(report -i run.data --baseline run.data --format json)
    kvmprof "${compare[@]}" --time 2, --baseline-time ,1 | check_json '.baseline_duration_s == 1
        and .duration_s == 2 and any(.vms[0].changes[]; .symbol == "start" and .change == -0.001)'
    kvmprof "${compare[@]}" --time 2, | check_json '.baseline_duration_s == 4'
    fails 1 "the baseline: it has neither" "${compare[@]}" --baseline-time 1h,
    fails 2 "the baseline: 'soon'" "${compare[@]}" --baseline-time soon
    fails 2 "needs a baseline" report --baseline-time ,1
}

@test "a baseline that lacks the host's side gets a word on that" {
    make_recording old.data guest-only vm db1 stack 10 copy_page .
    kvmprof report --baseline old.data 2>&1 >/dev/null | grep -F -- --guest-only
    kvmprof report --baseline old.data --guest-only 2>notes >/dev/null
    [[ $(wc -l <notes) == 2 && $(<notes) == *'db1: some of its user code is in no known file'* ]]
}

@test "a comparison says which side lost samples or was throttled" {
    make_recording lost.data vm db1 stack 280 f . lost 670 0
    make_recording throttled.data vm db1 stack 950 f . lost 0 3
    compare=(report -i lost.data --baseline throttled.data)
    for format in text json csv folded html; do
        kvmprof "${compare[@]}" --format $format 2>notes >"got.$format"
        grep 'the recording lost 670 samples' notes
        grep 'the baseline .* throttled 3 times' notes
    done
    grep 'lost 670 samples' got.html
    check_json '[.lost_samples, .throttles, .baseline_lost_samples, .baseline_throttles]
        == [670, 0, 0, 3]' <got.json
    # The load is the same, though far fewer samples show it.
    kvmprof "${compare[@]}" --format json 2>/dev/null | check_json '.unit == "share"
        and .vms[0].changes[0].change == 0 and (.vms[0].figures | all(.change == 0))'
}

@test "a capture says from when it is judged, and its few seconds of samples pass for no fall in load" {
    make_recording capture.data seconds 10 capture 8 vm db1 during 8 10 waits 50 1 stack 1000 f . exits 1 vm web1
    kvmprof why db1 -i capture.data | grep 'judged from when its trouble began'
    kvmprof report -i capture.data --format html | grep -c 'judged from when its trouble began'
    kvmprof report -i capture.data --baseline kvmprof.data --format json |
        check_json '.unit == "share" and (.notes[1] | test("the recording is a capture"))'
    kvmprof exits -i "$BATS_TEST_DIRNAME/recordings/version-2.data" --by target | grep 'unknown: the file has no targets'
}

@test "a comparison leads with the verdicts and the budget" {
    make_recording old.data seconds 4 vm db1 waits 53 1 stack 1880 f . vm web1
    make_recording new.data seconds 4 vm db1 stack 4000 f . vm web1
    run -0 kvmprof report -i new.data --baseline old.data -d db1
    [[ $output =~ Before:\ \[neighbour\].*After:\ +\[guest\].*waiting\ +26.5%\ +0.0%\ +-26.5%.*Functions: ]]
    kvmprof report -i new.data --baseline old.data -d db1 --format json | check_json '.vms[0]
        | .before.culprit == "web1" and .after.verdict == "guest"
        and (.figures[] | select(.figure == "waiting") | .change == -0.265 and .noise == 0)'
}

@test "a comparison does not call the end of a brief stall noise" {
    "${KVMPROF%/*}/make-recording" old.data seconds 10 vm web during 0 4 waits 90 1 vm hog
    "${KVMPROF%/*}/make-recording" new.data seconds 10 vm web vm hog
    kvmprof report -i new.data --baseline old.data | grep -E 'waiting .* -18.0% *$'
}

@test "a comparison calls a difference within the noise so" {
    make_recording old.data seconds 6 vm db1 during 0 2 waits 40 1 stack 100 f . stack 100 g . vm web1
    make_recording new.data seconds 6 vm db1 during 0 3 waits 40 1 stack 110 f . stack 200 g . vm web1
    kvmprof report -i new.data --baseline old.data -d db1 >out
    grep -E 'waiting .*\+3.3% +noise' out
    grep -E '\+0.2% +noise .* f$' out
    grep -E '\+1.7% +1.7% +3.3% .* g$' out
    kvmprof report -i new.data --baseline old.data --time ,2 | grep 'noise is unknown'
}

@test "HTML and comparisons, which read a file twice, take it from a pipe too" {
    kvmprof report --format html -i - < <(cat kvmprof.data) | cmp - <(kvmprof report --format html)
    kvmprof report --baseline <(cat kvmprof.data) | cmp - <(kvmprof report --baseline kvmprof.data)
}

@test "neither one heavy sample nor the shares of no samples pass for a change" {
    make_recording old.data event cycles vm db1 stack 49 f . stack 1 g . vm web1
    make_recording new.data vm db1 stack 5000 f . vm web1 stack 500 f .
    kvmprof report new.data --baseline old.data >out
    grep -E -- '-2.0% +noise .* g$' out
    grep -E '^ +- +- +100.0% .* f$' out
}

@test "a baseline of another event is compared by shares, with a word on that" {
    make_recording old.data event cycles vm db1 period 77 stack 10 copy_page .
    kvmprof report -d db1 --baseline old.data --format json 2>note |
        check_json '.unit == "share" and .vms[0].changes[0].change == -0.35'
    grep -q shares note
}

@test "options that do not go together are refused" {
    fails 2 "--baseline" report --baseline kvmprof.data --format pprof
    fails 2 "--callers" report --callers --format html
    fails 2 "--symbol" report --symbol f --format folded
    fails 1 "no sample fell in 'entry'" report -d web1 --symbol entry
    fails 1 "nothing.data" report --baseline nothing.data
}

@test "pprof reads the export, with the same totals and with labels" {
    need go
    kvmprof report --format pprof -o profile.pb.gz
    pprof -sample_index=samples -top profile.pb.gz >top
    grep -F 'of 1500 total' top
    grep -E '^ +650 .* copy_page$' top
    grep -E '^ +100 .* copy_page \[host]$' top
    grep -E '^ +100 .* 600 .* vfs_read$' top
    pprof -top profile.pb.gz | grep -F 'of 1500ms total'
    pprof -sample_index=samples -tagfocus=vm=db1 -tagignore='vcpu=^[^1]' -top profile.pb.gz |
        grep -F 'accounting for 250,'
    pprof -sample_index=samples -tagfocus=mode=host_kernel -top profile.pb.gz |
        grep -F 'accounting for 150,'
}

perf_report() {
    perf kvm --host --guest "$@" report -i export.data --stdio -n -q --no-children -g none \
        --sort comm,sym | awk 'NF { print $2, $3, $4, $NF }'
}

@test "perf names one VM's functions and callers from its kallsyms" {
    need perf
    kvmprof report -d db1 --format perf | cat >export.data
    perf_report --guestkallsyms=kvmprof.data.kallsyms >rows
    grep -Fx '650 db1 [g] copy_page' rows
    [[ $(awk '{ sum += $1 } END { print sum }' rows) == 1000 ]]
    perf kvm --host --guest --guestkallsyms=kvmprof.data.kallsyms report -i export.data --stdio \
        --no-children -g folded,0,caller,count | grep -F '500 entry;vfs_read;copy_page'
}

@test "perf names several VMs' functions and callers from the export alone" {
    need perf
    kvmprof report --guest-only --format perf -o export.data
    perf_report >rows
    grep -Fx '650 db1 [g] copy_page' rows
    grep -Fx '400 web1 [g] tcp_send' rows
    [[ $(awk '{ sum += $1 } END { print sum }' rows) == 1350 ]]
    perf kvm --host --guest report -i export.data --stdio --no-children -g folded,0,caller,count |
        grep -F '500 entry;vfs_read;copy_page'
}

@test "kvmprof reads its own perf export, cut to a range of time" {
    kvmprof report -d web1 --time 0,1 --format perf -o export.data
    kvmprof report -i export.data --guestkallsyms kvmprof.data.kallsyms --format json |
        check_json '.vms[0].symbols[0] | .symbol == "tcp_send" and .samples == 200'
}

@test "a perf.data file that is cut after its samples says what it lacks" {
    kvmprof report -d web1 --format perf -o export.data
    run -0 kvmprof report -i export.data
    [[ $output != *'cut off'* ]]
    truncate -s -8 export.data
    run -0 kvmprof report -i export.data
    [[ $output == *'cut off after its samples'* ]]
}

@test "the perf export keeps only the callers that were asked for" {
    exported() {
        kvmprof report -d web1 --guest-only --format perf "$1" -o export.data
        kvmprof report -i export.data --guestkallsyms kvmprof.data.kallsyms --format folded
    }
    [[ $(exported --kernel-callchains | cut -d ';' -f 2-) == 'entry;tcp_send 400' ]]
    [[ $(exported --user-callchains | cut -d ';' -f 2-) == 'tcp_send 400' ]]
}

# every_output ARGUMENT...: every format that report can write, and its standard error.
every_output() {
    local view
    for view in --format={text,json,csv,folded,html} --{callers,callees} \
        {--callers,--baseline=kvmprof.data}\ --format={text,json,csv} \
        --baseline=kvmprof.data\ --format={folded,html}; do
        # shellcheck disable=SC2086
        kvmprof report $view "$@" 2>&1
    done
    kvmprof report --format pprof "$@" 2>/dev/null | gzip -d | tr -d '\0-\37'
}

@test "only the perf export has a guest's addresses" {
    every_output >all
    run -1 grep -aEi 'ffffffff81|18446744071' all
}

@test "--redact leaves no VM, task or host name in any format" {
    make_recording kvmprof.data host rack7 vm db1 waits 50 1 task postgres stack 9 copy_page . \
        note 'db1 on rack7 does not fit /home/alice/syms' vm web1 stack 1 f .
    names='db1|web1|rack7|postgres|c0ffee|alice'
    [[ $(every_output | grep -aEo "$names" | sort -u | wc -l) == 6 ]]
    every_output --redact >all
    kvmprof report --format perf --redact >>all
    run -1 grep -aEo "$names" all
    grep -aFx 'vm-1;task-1;copy_page 9' all
}

@test "--redact still takes real names in its options" {
    sed s/tcp_send/from_file/ kvmprof.data.kallsyms >web1.kallsyms
    kvmprof report --redact -d web1 --guestkallsyms web1=web1.kallsyms --guest-only --format folded |
        grep -Ex 'vm-1;task-[0-9];entry;from_file 400'
    kvmprof report --redact --guestkallsyms 2000=web1.kallsyms --guest-only --format folded |
        grep -F ';entry;from_file 400'
}

@test "--redact says which VM it cannot find in the user's own words" {
    run -1 kvmprof report --redact -d typo
    [[ $output == *"no VM 'typo' was recorded"*'db1, web1.' ]]
}

@test "--redact leaves no name of the user's files in notes" {
    mkdir 'a acme b'
    printf 'ffffffff91000000 T f\nffffffff91000100 T g\n' | tee acme.syms >'a acme b/syms'
    for file in acme.syms "$PWD/a acme b/syms"; do
        for view in --format={json,html} --sort=srcline '--sort=srcline --format=json'; do
            # shellcheck disable=SC2086
            run -0 kvmprof report --redact --guestkallsyms "$file" $view
            [[ $output == *'FILE is refused'* && $output != *acme* ]]
        done
    done
}

@test "--redact leaves the words of a note alone when a VM or the host is called by one" {
    make_recording kvmprof.data host kernel vm guest stack 1 f .
    printf 'ffffffff91000000 T f\nffffffff91000100 T g\n' >other.syms
    run -0 kvmprof report --redact --guestkallsyms other.syms
    [[ $output == *'vm-1: FILE is refused: '*'another boot or kernel'*'from the guest as root'* ]]
}

@test "a symbol file is read once, so one pipe serves a recording and its baseline" {
    kvmprof report --baseline kvmprof.data --format json \
        --guestkallsyms <(sed s/tcp_send/from_file/ kvmprof.data.kallsyms) | grep -F from_file
}

@test "no format has a raw control or format character, and JSON keeps their values" {
    unseen=($'\x7f' $'\xc2\x9b' $'\xe2\x80\xae' $'\xe2\x80\xa8' $'\xf3\xa0\x80\x81')
    name=$(printf 'é%s' "${unseen[@]}")
    make_recording kvmprof.data host "$name" vm "$name" note "$name" task "$name" stack 7 "$name" .
    kvmprof report --format json | jq -r '.vms[0].name' | grep -Fx "$name"
    { every_output && kvmprof why -i kvmprof.data --format json; } >all
    grep -F 'é\u009bé\u202eé\u2028é\udb40\udc01' all
    LC_ALL=C run -1 grep -aF -f <(printf 'é%s\n' "${unseen[@]}") all
}

@test "hostile names stay text" {
    make_hostile kvmprof.data
    every_output >all
    run -1 grep -a $'\e' all

    kvmprof report --format folded >lines
    [[ $(wc -l <lines) == 2 ]]
    awk -F ';' 'NR == 1 && !(NF == 4 && /x2012 7$/) { exit 1 }' lines
    kvmprof report --callers --format csv >rows
    run -1 grep -E '(^|,)"?=' rows
    kvmprof report --callees --format json | check_json '.vms[0].callees[0].symbol[:6] == "=a;b,\""'
    kvmprof report --format html >page
    # There is one for each VM, one for the run, and one for the code.
    [[ $(grep -o '</script>\|<img' page | wc -l) == 4 ]]
    for format in perf pprof; do
        kvmprof report --format $format | gzip -df >bytes
        grep -aF '\x1b[2J\x0a' bytes
        run -1 grep -aF $'\e[2J' bytes
    done
}

@test "a report never replaces a recording that it reads" {
    cp kvmprof.data old.data
    fails 2 "would replace" report -o kvmprof.data
    fails 2 "would replace" report -i old.data --format perf -o ./old.data
    fails 2 "would replace" report --baseline old.data -o old.data
    cmp kvmprof.data old.data
}

@test "a report replaces no other recording, and none of its symbol files" {
    cp kvmprof.data monday.data
    cp kvmprof.data.kallsyms symbols
    fails 2 "monday.data is a recording" report -o monday.data
    fails 2 "would replace" report -d db1 --guestkallsyms symbols -o symbols
    fails 2 "would replace" report --guestkallsyms db1=symbols -o symbols
    cmp kvmprof.data monday.data
    cmp kvmprof.data.kallsyms symbols
    kvmprof report --format perf -o perf.data
    kvmprof report --format perf -o perf.data
    # As perf writes it: with the host's name among its features.
    printf '\x4c' | dd of=perf.data bs=1 seek=72 conv=notrunc status=none
    fails 2 "perf.data is a recording" report --format perf -o perf.data
    chmod 0 monday.data
    ((EUID)) || kvmprof() { setpriv --bounding-set=-dac_override,-dac_read_search "$KVMPROF" "$@"; }
    fails 2 "cannot be read and may be a recording" report -o monday.data
}

@test "a report replaces no file that it finds in a directory, or that comes through a pipe" {
    mkdir -p mount/db1/proc debug
    cp kvmprof.data.kallsyms mount/db1/proc/kallsyms
    echo 'ext4 4096 1 - Live 0xffffffffc0000000' >mount/db1/proc/modules
    cp "$BATS_TEST_DIRNAME/inputs/unikernel.elf" debug/vmlinux
    gzip <debug/vmlinux >debug/ext4.ko.gz
    xz <debug/vmlinux >debug/ext4.ko.xz
    for file in mount/db1/proc/* debug/*; do
        fails 2 "would replace" report --guestmount mount --debug-dir debug -o "$file"
    done
    kvmprof report --format perf -o export.data
    gzip -k kvmprof.data
    { printf x && tail -c +2 kvmprof.data; } >damaged.data
    for file in *.data*; do
        fails 2 "would replace" report -i - -o "$file" < <(gzip -dcf "$file")
    done
    for format in text json csv html folded pprof text; do
        kvmprof report -i <(cat kvmprof.data) --debug-dir debug --format $format -o debug/report
    done
}

@test "a report that fails leaves the earlier one" {
    echo precious >page
    fails 1 "no stack has" report --callers --symbol nothing -o page
    (ulimit -f 1 && fails 1 "page" report --format html -o page)
    [[ $(<page) == precious && $(find . -name ".kvmprof*") == "" ]]
    kvmprof report -o page
    [[ $(<page) == *copy_page* && $(stat -c %a page) == 600 ]]
}

@test "nothing is written through another user's link to a directory" {
    mkdir victim
    ln -s victim link
    kvmprof report -o link/own
    chown -h 1 link || skip "this needs root"
    fails 1 "another user's link" report -o link/page
    ln -s link mine
    fails 1 "another user's link" report -o mine/page
    for options in '--textfile link/page' '--textfile page --capture '{link,link/new/}; do
        # shellcheck disable=SC2086
        run -1 kvmprof monitor $options -n 1
        [[ $output == *"another user's link"* ]]
    done
    [[ $(ls victim) == own ]]
}

@test "an export refuses a planted link, and does not follow it" {
    echo precious >target
    ln -s target page.html
    fails 1 "page.html is a link" report --format html -o page.html
    [[ $(<target) == precious ]]
    fails 1 "No space left" report --format pprof -o /dev/full
}

@test "a signal while a report is written ends it at once, and leaves only the earlier one" {
    need strace
    mkdir out && echo precious >out/page
    # A sanitizer would catch the SEGV, and write its own report.
    export ASAN_OPTIONS=${ASAN_OPTIONS-}:handle_segv=0 UBSAN_OPTIONS=${UBSAN_OPTIONS-}:handle_segv=0
    for signal in TERM KILL SEGV; do
        run strace -o calls -e trace=write -e inject=write:signal=$signal \
            "$KVMPROF" report --format html -o out/page
        [[ $(grep -c ^write calls) == 1 && $(ls -A out) == page && $(<out/page) == precious ]]
    done
}
