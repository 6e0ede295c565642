/*
 * base/note-table.h: every note's code, number of arguments and wording: a line with the cause,
 * then a line with the fix. Recordings hold the codes, so a code keeps its name and its arguments.
 *
 * A placeholder says what its argument is, and so what --redact does with it:
 *   {}         a number, or a name that may be shared, such as an event's; kept
 *   {error}    an error's cause and fix that name no VM, task or file of the user's; kept
 *   {vm}       a VM's name; replaced by its alias
 *   {file}     a path that the user chose; replaced by FILE
 *   {private}  an error that may hold any name; left out
 *
 * Words such as <sample is|samples are> take the first form if the argument before them is 1.
 */
KP_NOTE_ROW(ERROR, 1, "{error}")
KP_NOTE_ROW(PRIVATE_ERROR, 1, "{private}")

/* Sampling */
KP_NOTE_ROW(NO_KVM, 0,
            "it runs without KVM, so all its time is the host's\n"
            "Start it with KVM to see its guest.")
KP_NOTE_ROW(NO_KVM_EXITS, 0, "it runs without KVM, so it has no exits\nStart it with KVM.")
KP_NOTE_ROW(THREADS_NOT_SAMPLED, 1, "not all of its threads are sampled: {error}")
KP_NOTE_ROW(CPUS_NOT_SAMPLED, 1, "not all CPUs are sampled: {error}")
KP_NOTE_ROW(CPUS_SAMPLED_LATE, 0,
            "a VM was allowed onto more CPUs, or a CPU came online, and its first samples there "
            "may be missing\nSample again.")
KP_NOTE_ROW(
    SAMPLED_IN_WINDOWS, 0,
    "CPUs with an exit storm were sampled in short windows, so brief events may be missing\n"
    "Give -F to sample them all the time, which slows those guests more.")
KP_NOTE_ROW(PMU_SHARED, 1,
            "the PMU had too few counters, so samples were taken only {}% of the time\n"
            "Stop other profilers, or sample fewer events. The missing samples count as lost.")
KP_NOTE_ROW(EVENT_HAS_NO_SIDES, 1,
            "{} cannot tell the guest from the host on arm64, so a running vCPU's samples have no "
            "mode and no name\nUse a hardware event such as cycles.")
KP_NOTE_ROW(NO_VMM_CALLERS, 0,
            "no callers within the VMMs: there is no room to copy the stacks of so many threads at "
            "this rate\nName fewer VMs, or lower -F.")

/* Limits on what kvmprof costs the VMs */
KP_NOTE_ROW(EXITS_ESTIMATED, 0,
            "the reasons and times of exits are estimates, since timing them all would slow a VM\n"
            "Run kvmprof exits to time every exit.")
KP_NOTE_ROW(BLAME_ESTIMATED, 0,
            "blame is an estimate, since tracing every context switch would slow a VM\n"
            "Measure for longer to make it more certain.")

/* Guest stacks and tasks */
KP_NOTE_ROW(NO_SNAPSHOTS, 2, "no {}: {error}")
KP_NOTE_ROW(NO_SNAPSHOTS_YET, 2, "no {} until its kernel is found: {error}")
KP_NOTE_ROW(NO_TASK_LAYOUT, 0,
            "no guest tasks: its kernel has no BTF to tell their layout\n"
            "Use a guest kernel that is built with CONFIG_DEBUG_INFO_BTF.")
KP_NOTE_ROW(NO_KERNEL_VARIABLES, 0,
            "guest stacks and tasks may be missing: its kernel does not name its variables\n"
            "Use a guest kernel that is built with CONFIG_KALLSYMS_ALL.")
KP_NOTE_ROW(SNAPSHOTS_DROPPED, 1,
            "{} <sample lacks its|samples lack their> guest stack, task or exit: those came too "
            "fast, or at the same "
            "instant\nLower -F, or name fewer VMs.")
KP_NOTE_ROW(
    STACKS_INFERRED, 0,
    "guest stacks are inferred, since an Intel host cannot read a guest's stack pointer\n"
    "Take an incomplete stack as unknown: a sample that fits two chains of calls gets neither.")
KP_NOTE_ROW(USER_STACKS_FROM_TICKS, 0,
            "a guest's user sample has the callers that the guest's nearest timer tick saw in the "
            "same function\nTake the shares of callers as estimates. A task that no tick finds "
            "running has none.")
KP_NOTE_ROW(TOO_MANY_FUNCTIONS, 0,
            "its programs ran too many functions, and later ones have no names\n"
            "Record for a shorter time.")
KP_NOTE_ROW(
    UNNAMED_GUEST_CODE, 0,
    "some functions of its programs have no names: those are stripped, or the guest had not "
    "read their symbols, or a name is over 4 KiB long\n"
    "Give a report their debug files with --debug-dir. kvmprof symbols -i FILE lists them.")
KP_NOTE_ROW(GUEST_CODE_NOT_MOUNTED, 0,
            "some functions of its programs have no names, and --guestmount has no file with their "
            "build id in the usual places\nFor a file that is elsewhere, as in /opt, give its "
            "directory with --debug-dir. kvmprof symbols -i FILE lists them.")
KP_NOTE_ROW(GUEST_CODE_WITHOUT_ID, 0,
            "some functions of its programs have no names, and their files no build id, as when "
            "the guest has dropped their pages\nRead the files in the guest, as with cat, and "
            "record again. That does not help a 32-bit program or a file on DAX.")
KP_NOTE_ROW(GUEST_CODE_LINKED_WITHOUT_ID, 0,
            "some functions of its programs have no names, and their files were linked without a "
            "build id, so no debug file can name them\n"
            "Link them with --build-id, or run them unstripped.")
KP_NOTE_ROW(GUEST_CODE_REDACTED, 0,
            "some functions of its programs have no names, and --redact uses no debug files for "
            "them\nSee the report without --redact for the cause.")
KP_NOTE_ROW(GUEST_CODE_WITHOUT_FILE, 0,
            "some of its user code is in no known file: a runtime compiled it, or it was gone "
            "before it could be read\n"
            "Have the runtime write a perf map, as node --perf-basic-prof does, or lower -F.")
KP_NOTE_ROW(
    TOO_MANY_BUILD_IDS, 1,
    "some functions of its programs have no names: only {} of their files <is|are> looked for\n"
    "Narrow the report with --time, or give a .build-id tree with --debug-dir.")
KP_NOTE_ROW(
    SHORT_USER_STACKS, 0,
    "many of its user stacks stop short. That happens in a run's first seconds, where a "
    "process ends or swaps a library within a second, past 31 KiB of stack, and in code "
    "that needs unwind tables which the guest has not cached\n"
    "Record for longer, after reading the program and its libraries in the guest, as with cat.")
KP_NOTE_ROW(TOO_MANY_TASKS, 0,
            "too many guest processes ran, and later ones have no names\n"
            "Record for a shorter time.")
KP_NOTE_ROW(SAMPLES_NOT_UNWOUND, 1,
            "{} <sample lacks its|samples lack their> guest stack or <its|their> program's "
            "function: the worker that finds "
            "those fell behind or ended\nLower -F, or name fewer VMs.")
KP_NOTE_ROW(WORKER_RESTARTED, 2, "some samples have no {}, until a new worker starts: {error}")
KP_NOTE_ROW(PROGRAMS_GIVEN_UP, 0,
            "its worker failed twice, so later user samples have only their file\n"
            "Start kvmprof again to have its programs read again.")

/* Function names and source lines */
KP_NOTE_ROW(NO_GUEST_NAMES, 1, "the guest kernel's functions have no names: {error}")
KP_NOTE_ROW(NO_MODULE_NAMES, 0,
            "the guest's kernel has no BTF, so its modules have no names\n"
            "Give --guestkallsyms, or use a kernel that is built with CONFIG_DEBUG_INFO_BTF.")
KP_NOTE_ROW(GUEST_CODE_CHANGED, 0,
            "some of its kernel's samples have no names: their code then changed, as in a reboot, "
            "or its clock stopped before that could be ruled out\n"
            "Use --time to look before or after that moment.")
KP_NOTE_ROW(GUEST_PANICKED, 0,
            "the guest's kernel has panicked, and some samples and exits since then have no names\n"
            "Read its last words with kvmprof vitals --log.")
KP_NOTE_ROW(HOST_NAMES_HIDDEN, 0,
            "the host kernel's functions have no names: /proc/kallsyms hides them\n"
            "Run kvmprof as root, with kernel.kptr_restrict below 2.")
KP_NOTE_ROW(HOST_NAMES_NOT_RECORDED, 0,
            "the host kernel's functions have no names: the file holds none, and they are only "
            "taken from the boot that wrote it\n"
            "Report on that host as root, or use kvmprof record.")
KP_NOTE_ROW(VMM_NAMES_HIDDEN, 0,
            "a VMM's functions have no names: its /proc/PID/maps cannot be read\n"
            "Run kvmprof as root, or with CAP_SYS_PTRACE.")
KP_NOTE_ROW(NO_BUILD_IDS, 0,
            "some host programs' functions have no names: the file lacks their build ids, as after "
            "perf record -z or -o -\nRecord with perf's --buildid-mmap too.")
KP_NOTE_ROW(PROGRAMS_NOT_FOUND, 0,
            "some host programs' functions have no names: no file here has their build ids\n"
            "Report on the host that recorded them, or give their debug files with --debug-dir.")
KP_NOTE_ROW(FILE_REFUSED, 2, "{file} is refused: {error}")
KP_NOTE_ROW(FILE_CUT_OFF, 1,
            "{file} is cut off before _etext, the end of the kernel's code, so names are missing\n"
            "Copy the whole file again.")
KP_NOTE_ROW(OTHER_BUILD_ID, 3,
            "{file} is refused: its build id is {}, and that of the code that ran is {}\n"
            "Give the file from the debug package of exactly that version.")
KP_NOTE_ROW(NOT_MOUNTED, 3,
            "{file} has no directory for this VM\nMount the guest's root file system at {file}/{}.")
KP_NOTE_ROW(NO_VMLINUX, 0,
            "no source lines for the kernel: no vmlinux with DWARF was given\n"
            "Give the one in its debug package with --guestvmlinux.")
KP_NOTE_ROW(NO_VMM_DWARF, 2,
            "no source lines for the host's file {file}: found no file with its DWARF and the "
            "build id {}\n"
            "Unpack its debug package and give that with --debug-dir, or set DEBUGINFOD_URLS.")
KP_NOTE_ROW(NO_DWARF, 4,
            "no source lines for the {}'s {} {}: found no file with its DWARF{}\n"
            "Unpack its debug package and give that with --debug-dir, or set DEBUGINFOD_URLS.")

/* Reading and writing files */
KP_NOTE_ROW(
    RECORDING_DAMAGED, 2,
    "the recording is damaged: {} <byte was|bytes were> left out, the first at offset {}\n"
    "All that is whole is shown, but names, stacks and settings that only those bytes had are "
    "unknown from there on. Copy the file again if you have the original.")
KP_NOTE_ROW(RECORDING_LACKS_CHUNKS, 1,
            "{} <chunk is|chunks are> missing from within the recording, and <its|their> samples "
            "with <it|them>\n"
            "Copy the file again.")
KP_NOTE_ROW(RECORDING_CUT_OFF, 0,
            "the recording is cut off: its recorder is still running, was killed or ran out of "
            "space, or the copy is short\nWhat came before the cut was read, but its last seconds "
            "may lack guest samples.")
KP_NOTE_ROW(PERF_DATA_ENDS_EARLY, 2, "the file is {} at offset {}\nAll up to that point is shown.")
KP_NOTE_ROW(PERF_DATA_LACKS_FEATURES, 0,
            "the file is cut off after its samples, where it names its events, programs and kind "
            "of host\nCopy it again: names may be missing, and an arm64 host's sides wrong.")
KP_NOTE_ROW(SAMPLES_OF_NO_EVENT, 1,
            "{} <sample fits|samples fit> none of the file's events\n<It is|They are> left out.")
KP_NOTE_ROW(SAMPLES_OF_NO_THREAD, 1,
            "{} <sample is of a thread|samples are of threads> that the file does not "
            "describe\n<It is|They are> left out.")
KP_NOTE_ROW(SAMPLES_OF_UNKNOWN_VM, 1,
            "the damage took the records that tell the VM of {} <sample|samples>\n<It counts|They "
            "count> under the VM [unknown], which may stand for several VMs.")
KP_NOTE_ROW(SAMPLES_OF_OTHER_EVENT, 2,
            "the file also has {} <sample|samples> of {}\nEvents do not add up; report --event "
            "shows another.")
KP_NOTE_ROW(SAMPLES_OF_HOST_PROCESSES, 0,
            "the file also has samples of host processes, which are left out\n"
            "Name one with --domain, as COMMAND-PID, or read them with perf.")
KP_NOTE_ROW(NO_GUEST_SAMPLES, 0,
            "the file has no guest samples, so each host process stands for a VM\n"
            "Record with kvmprof record, or with perf kvm --guest record.")
KP_NOTE_ROW(EXPORT_SPANS_BOOTS, 1,
            "{vm} may have rebooted, so some samples have no address\n"
            "perf knows one kernel for each guest: export each boot apart, with --time.")

/* Comparing with a baseline. Its own notes have been redacted before they are quoted. */
KP_NOTE_ROW(BASELINE_NOTE, 1, "the baseline: {error}")
KP_NOTE_ROW(BASELINE_VM_NOTE, 2, "the baseline: {vm}: {error}")
KP_NOTE_ROW(COMPARISON_LACKS_SAMPLES, 3,
            "the {} lost {} <sample|samples> and was throttled {} <time|times>, so functions are "
            "compared by share\n"
            "The budget still shows how the load changed. Record again with a lower -F.")
KP_NOTE_ROW(
    COMPARISON_HAS_GAP, 1,
    "the {} lost samples to damage, so functions are compared by share\n"
    "The budget still shows how the load changed. Copy the file again if you have the original.")
KP_NOTE_ROW(RESTARTS_JOINED, 0,
            "it ran as several processes, which are added up\n"
            "Give --domain 'NAME[PID]' for one of them.")
KP_NOTE_ROW(RENAMED, 1,
            "it was called {vm} before\n"
            "Give --domain a name for the time that it had that name, or its UUID for all.")
KP_NOTE_ROW(PARTLY_OBSERVED, 3,
            "its times cover {} and its samples {} of the {}; in the rest it was off, or starting "
            "or ending unobserved\n"
            "Take its shares and rates as those of the time that is covered.")
KP_NOTE_ROW(PROCESSES_OVERLAP, 1,
            "{vm} ran as two processes at once, as in a migration within the host, so each is "
            "shown by its pid\n"
            "Their times cannot be added up. Give --domain 'NAME[PID]' for one of them.")
KP_NOTE_ROW(COMPARISON_HAS_NO_RATE, 1,
            "the {} is a capture or has no times, so functions are compared by their shares\n"
            "To see how much their load changed, compare two files from kvmprof record.")
KP_NOTE_ROW(BASELINE_OTHER_EVENT, 0,
            "the recordings have different events, so functions are compared by their shares\n"
            "Record both with the same -e to see how much their load changed.")
KP_NOTE_ROW(BASELINE_OTHER_SIDES, 0,
            "the baseline was recorded with another --guest-only or --host-only\n"
            "Compare only the side that both have, with that option.")
KP_NOTE_ROW(BASELINE_OTHER_TASKS, 0,
            "only one recording has guest tasks, so they are left out\n"
            "Record both with --guest-tasks.")
KP_NOTE_ROW(BASELINE_OTHER_STACKS, 0,
            "only one recording has stacks, so callers are left out\nRecord both with -g.")
KP_NOTE_ROW(BASELINE_OTHER_VM, 1,
            "the baseline's VM is called {vm}\nIf it is the wrong one, give another baseline.")
