/*
 * tests/cli/make-recording.c: writes a recording whose right reports are known.
 *
 *     make-recording FILE [host NAME] [event NAME] [seconds N] [scrap] [slide N] [guest-only]
 *         [capture SECOND] [no-tasks] [no-stacks] [user-stacks] [vm ...]...
 *     vm NAME [was NAME] [waits PERCENT VM_INDEX [every SECONDS]] [busy]
 *         [SETTING... stack COUNT FRAME... .]...
 *     SETTING: vcpu N | period N | mode MODE | task NAME | pid N | exit REASON | note TEXT |
 *         entered whole|short | program FILE [id TEXT] [unread] | forbids-programs |
 *         gives-up-programs | exits COUNT | lost SAMPLES THROTTLES | during FROM TO |
 *         ends SECOND | vanishes SECOND | at SECOND | replugs SECOND | unseen SECOND |
 *         counter NAME | vitals [processes NAME] [log TEXT] [panics SECOND] [unread PROBLEM]
 *
 * `scrap` adds a last interval of 5 ms, with no threads in it.
 * With a VM_INDEX that no VM has, it waits for another VM each second.
 * Frames go outermost first. `slide` moves every address, as another boot does. FILE.kallsyms gets
 * the guest kernel's symbols. `during` puts the VM's later waits and stacks into those seconds.
 * A VM that `ends` is gone from that second, and those that follow it start then.
 * After `at` they start at that second too. A VM has the UUID of the name that it `was`.
 * Its first vCPU gets a new thread when it `replugs`. No interval lists it while it is `unseen`.
 * After `program`, frames are functions of that guest file, and one called ? has no name.
 * There f(int) is another function with the name f.
 * A guest with `vitals` reads 1 MiB in its first second, 2 MiB in the next, and so on.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/notes.h"
#include "base/program-address.h"
#include "base/units.h"
#include "kvm/events/count.h"
#include "src/files/recorder.h"
#include "tests/unit/made-up-vitals.h"

#define TEXT_START UINT64_C(0xffffffff81000000)
#define USER_ADDRESS 0x400000
#define FUNCTION_BYTES 64
#define START_NS KP_NS_PER_S
#define VCPUS 2
#define MAX_VMS 2048

static struct {
    char **word;
    KpSink *sink;
    KpRunRecord run;
    KpVmRecord vm;   /* The latest. */
    uint64_t second; /* The next that gets an interval. */
    bool is_gone[MAX_VMS];
    uint64_t untimed_until[MAX_VMS];   /* A second. */
    uint32_t threads[VCPUS * MAX_VMS]; /* The index that each vCPU has now. */
    uint64_t seconds, scrap_ns, text, from, to;
    GPtrArray *functions;
    uint32_t n_vms, n_contexts, n_programs;
    uint64_t program; /* Where the frames' file starts; or 0. */
    struct {
        uint32_t percent, holder, period;
        uint64_t from, to;
    } waits[MAX_VMS];
    bool is_busy[MAX_VMS];
    MadeUpVitals *guests[MAX_VMS];
    uint64_t panic_seconds[MAX_VMS];
    KpSample sample;
    KpContextRecord context;
} made = {.run = KP_RUN_RECORD__INIT, .seconds = 1, .text = TEXT_START};

static bool takes(const char *keyword)
{
    bool found = g_strcmp0(*made.word, keyword) == 0;

    made.word += found;
    return found;
}

static char *text(void)
{
    if (!*made.word)
        g_error("a word is missing");
    return *made.word++;
}

static uint64_t number(void)
{
    return g_ascii_strtoull(text(), NULL, 0);
}

static void add_vcpu(uint32_t index, uint32_t vcpu, int tid)
{
    KpThreadRecord thread = KP_THREAD_RECORD__INIT;

    thread.thread = made.threads[VCPUS * made.vm.vm + vcpu] = index;
    thread.vm = made.vm.vm;
    thread.tid = tid;
    thread.vcpu = vcpu;
    thread.comm = made.vm.name;
    KP_SINK_SEND(made.sink, THREAD, thread, &thread);
}

static void add_vm(char *name)
{
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpKernelRecord kernel = KP_KERNEL_RECORD__INIT;
    static char uuid[40];

    g_snprintf(uuid, sizeof uuid, "c0ffee00-0000-4000-8000-%012x",
               g_str_hash(takes("was") ? text() : name));
    vm.vm = kernel.vm = made.n_vms++;
    vm.name = vm.platform_id = name;
    vm.uuid = uuid;
    vm.pid = 1000 * (int)made.n_vms;
    vm.state = "running";
    vm.platform = "libvirt";
    vm.selected = true;
    made.vm = vm;
    KP_SINK_SEND(made.sink, VM, vm, &vm);
    for (uint32_t vcpu = 0; vcpu < VCPUS; vcpu++)
        add_vcpu(VCPUS * vm.vm + vcpu, vcpu, vm.pid + 1 + (int)vcpu);
    kernel.anchor_symbol = "_text";
    kernel.anchor_address = made.text;
    KP_SINK_SEND(made.sink, KERNEL, kernel, &kernel);
    made.program = 0;
    made.from = made.second;
    made.to = made.seconds;
    made.sample = (KpSample){.thread = VCPUS * vm.vm, .period = KP_NS_PER_MS};
    made.context = (KpContextRecord)KP_CONTEXT_RECORD__INIT;
}

static void add_program(char *name)
{
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;
    char *id = takes("id") ? text() : name;

    mapping.vm = made.n_vms - 1;
    mapping.mode = made.sample.mode = KP_MODE_GUEST_USER;
    mapping.start = made.program = kp_program_address(++made.n_programs, 0);
    mapping.size = takes("unread") ? KP_UNREAD_FILE_BYTES : INT32_MAX;
    mapping.path = name;
    mapping.build_id = (ProtobufCBinaryData){strlen(id), (uint8_t *)id};
    KP_SINK_SEND(made.sink, MAPPING, mapping, &mapping);
}

static uint64_t address_of(char *function)
{
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;
    g_autofree char *name = g_strndup(function, strcspn(function, "("));
    guint index = made.functions->len;

    if (!g_ptr_array_find_with_equal_func(made.functions, function, g_str_equal, &index))
        g_ptr_array_add(made.functions, function);
    symbol.vm = made.n_vms - 1;
    symbol.mode = made.sample.mode;
    symbol.start = (made.program ?: made.text) + FUNCTION_BYTES * (uint64_t)index;
    symbol.size = FUNCTION_BYTES;
    symbol.name = g_str_equal(function, "?") ? "" : function;
    if (made.program && g_str_has_suffix(function, ")"))
        symbol.name = name;
    KP_SINK_SEND(made.sink, SYMBOL, symbol, &symbol);
    return symbol.start + FUNCTION_BYTES / 2;
}

static void add_stack(uint64_t count)
{
    uint64_t frames[KP_MAX_CALLERS + 1], *leaf = frames + G_N_ELEMENTS(frames);
    KpSample sample = made.sample;

    while (!takes(".") && leaf > frames)
        *--leaf = address_of(text());
    if (made.program && leaf < frames + G_N_ELEMENTS(frames)) {
        sample.address = *leaf;
        sample.user_callers = leaf + 1;
        sample.n_user_callers = frames + KP_MAX_CALLERS - leaf;
    } else if (leaf < frames + G_N_ELEMENTS(frames)) {
        sample.address = sample.mode == KP_MODE_GUEST_USER ? USER_ADDRESS : *leaf;
        sample.kernel_callers = leaf + 1;
        sample.n_kernel_callers = frames + KP_MAX_CALLERS - leaf;
    }
    if (*made.context.guest_comm || *made.context.exit_reason) {
        sample.context = made.context.context = ++made.n_contexts;
        KP_SINK_SEND(made.sink, CONTEXT, context, &made.context);
    }
    sample.stack_complete = true;
    for (uint64_t i = 0; i < count; i++) {
        sample.time_ns =
            START_NS + made.from * KP_NS_PER_S + (made.to - made.from) * KP_NS_PER_S / count * i;
        kp_sink_samples(made.sink, &sample, 1);
    }
}

/* Each exit has a reason of its own. */
static void add_exits(uint64_t count)
{
    char name[24];
    KpExitReason reason = KP_EXIT_REASON__INIT, *reasons = &reason;
    KpVmExits vm = KP_VM_EXITS__INIT, *vms = &vm;
    KpExitsRecord exits = KP_EXITS_RECORD__INIT;

    reason.name = name;
    vm.vm = made.n_vms - 1;
    vm.reasons = &reasons;
    exits.vms = &vms;
    exits.n_vms = vm.n_reasons = vm.count = reason.count = 1;
    for (uint64_t i = 0; i < count; i++) {
        g_snprintf(name, sizeof name, "%" PRIu64, i);
        exits.start_ns = START_NS + made.from * KP_NS_PER_S + i;
        exits.end_ns = exits.start_ns + 1;
        KP_SINK_SEND(made.sink, EXITS, exits, &exits);
    }
}

static void add_counter(char *name)
{
    KpCounter counter = KP_COUNTER__INIT;
    KpCountsRecord counts = KP_COUNTS_RECORD__INIT;

    counter.name = name;
    counts.counters = (KpCounter *[]){&counter};
    counts.n_counters = 1;
    counts.start_ns = counts.end_ns = START_NS;
    KP_SINK_SEND(made.sink, COUNTS, counts, &counts);
}

static void add_loss(void)
{
    KpLossRecord loss = KP_LOSS_RECORD__INIT;

    loss.time_ns = START_NS + 1;
    loss.lost_samples = number();
    loss.throttles = number();
    KP_SINK_SEND(made.sink, LOSS, loss, &loss);
}

static KpMode mode_named(const char *name)
{
    KpMode mode = 0;

    while (mode < KP_MODE_UNKNOWN && !g_str_equal(name, kp_mode_name(mode)))
        mode++;
    return mode;
}

static bool read_vitals(uint32_t vm)
{
    if (takes("vitals"))
        made.guests[vm] = made_up_vitals_new(vm, VCPUS, START_NS + made.second * KP_NS_PER_S);
    else if (takes("processes")) {
        char *name = text();

        made_up_vitals_add_tasks(made.guests[vm], name, name);
    } else if (takes("log"))
        made_up_vitals_log(made.guests[vm], text());
    else if (takes("panics"))
        made.panic_seconds[vm] = number();
    else if (takes("unread"))
        made.guests[vm]->record.problem = text();
    else
        return false;
    return true;
}

static void add_vitals(uint64_t second)
{
    KpClockRecord clock = KP_CLOCK_RECORD__INIT;
    bool has_vitals = false;

    for (uint32_t vm = 0; vm < made.n_vms; vm++) {
        MadeUpVitals *guest = made.guests[vm];

        if (!guest || made.is_gone[vm])
            continue;
        if (!guest->disk.reads)
            made_up_vitals_send(guest, made.sink);
        guest->user_percent[0] = 100;
        guest->record.runnable_tasks = 1;
        guest->record.panicked |= second == made.panic_seconds[vm];
        guest->disk.reads += 10;
        guest->disk.read_ns += 20 * KP_NS_PER_MS;
        guest->disk.read_bytes += second * MADE_UP_MIB;
        made_up_vitals_run(guest);
        made_up_vitals_send(guest, made.sink);
        has_vitals = true;
    }
    clock.time_ns = START_NS + second * KP_NS_PER_S;
    if (has_vitals)
        KP_SINK_SEND(made.sink, CLOCK, clock, &clock);
}

/* Each VM's first vCPU runs whenever it does not wait, and the second is idle unless `busy`. */
static void add_interval(uint64_t second, uint64_t length_ns)
{
    KpInterval interval = KP_INTERVAL__INIT;
    KpThreadTime times[VCPUS * MAX_VMS], *time_list[VCPUS * MAX_VMS];
    KpBlame blames[MAX_VMS], *blame_list[MAX_VMS];

    for (uint32_t thread = 0; thread < VCPUS * made.n_vms; thread++) {
        KpThreadTime *time = &times[thread];
        uint32_t vm = thread / VCPUS;

        if (made.is_gone[vm] || second < made.untimed_until[vm])
            continue;
        time_list[interval.n_threads++] = time;
        kp_thread_time__init(time);
        time->thread = made.threads[thread];
        time->guest_us = made.is_busy[vm] ? 1000000 : 0;
        if (thread % VCPUS)
            continue;
        kp_blame__init(blame_list[vm] = &blames[vm]);
        blames[vm].holder_case = KP_BLAME__HOLDER_VM;
        blames[vm].vm = made.waits[vm].holder < made.n_vms ? made.waits[vm].holder
                                                           : (vm + 1 + second) % made.n_vms;
        if (second >= made.waits[vm].from && second < made.waits[vm].to &&
            (second - made.waits[vm].from) % made.waits[vm].period == 0)
            blames[vm].time_us = time->waiting_us = UINT64_C(10000) * made.waits[vm].percent;
        time->guest_us = 1000000 - time->waiting_us;
        time->blame = &blame_list[vm];
        time->n_blame = time->waiting_us > 0;
    }
    interval.start_ns = START_NS + second * KP_NS_PER_S;
    interval.end_ns = interval.start_ns + length_ns;
    interval.threads = time_list;
    interval.n_threads = length_ns < KP_NS_PER_S ? 0 : interval.n_threads;
    interval.has_blame = true;
    KP_SINK_SEND(made.sink, INTERVAL, interval, &interval);

    KpCycles cycles = {0};
    for (uint32_t vm = 0; vm < made.n_vms; vm++)
        if (!made.is_gone[vm])
            kp_cycles_add(&cycles, made.threads[VCPUS * vm], 1, 0);
    kp_cycles_send(&cycles, made.sink);
}

static void run_until(uint64_t second)
{
    for (; made.second < second; made.second++) {
        add_interval(made.second, KP_NS_PER_S);
        add_vitals(made.second + 1);
    }
}

/* As where damage has taken the record of the VM's end. */
static void drop_vm(uint64_t second)
{
    run_until(second);
    made.is_gone[made.vm.vm] = true;
}

static void end_vm(uint64_t second)
{
    drop_vm(second);
    made.vm.state = "gone";
    KP_SINK_SEND(made.sink, VM, vm, &made.vm);
}

static void replace_vcpu(uint64_t second)
{
    run_until(second);
    made.sample.thread = VCPUS * MAX_VMS + made.vm.vm;
    add_vcpu(made.sample.thread, 0, made.vm.pid + 1 + VCPUS);
}

static void read_vms(void)
{
    while (*made.word) {
        if (made.n_vms < MAX_VMS && takes("vm"))
            add_vm(text());
        else if (takes("waits")) {
            made.waits[made.n_vms - 1].percent = number();
            made.waits[made.n_vms - 1].holder = number();
            made.waits[made.n_vms - 1].from = made.from;
            made.waits[made.n_vms - 1].to = made.to;
            made.waits[made.n_vms - 1].period = takes("every") ? number() : 1;
        } else if (takes("during")) {
            made.from = number();
            made.to = number();
        } else if (takes("busy"))
            made.is_busy[made.n_vms - 1] = true;
        else if (takes("vcpu"))
            made.sample.thread = VCPUS * (made.n_vms - 1) + number();
        else if (takes("period"))
            made.sample.period = number();
        else if (takes("mode"))
            made.sample.mode = mode_named(text());
        else if (takes("program"))
            add_program(text());
        else if (takes("task"))
            made.context.guest_comm = text();
        else if (takes("entered")) {
            made.context.has_user_stack = true;
            made.context.user_stack_is_short = g_str_equal(text(), "short");
        } else if (takes("pid"))
            made.context.guest_pid = (int32_t)number();
        else if (takes("exit"))
            made.context.exit_reason = text();
        else if (takes("note"))
            KP_NOTE(made.sink, made.n_vms - 1, PRIVATE_ERROR, text());
        else if (takes("forbids-programs"))
            KP_NOTE(made.sink, KP_NO_VM, NO_SNAPSHOTS, KP_PROGRAM_FUNCTIONS, "forbidden\nAsk.");
        else if (takes("gives-up-programs"))
            KP_NOTE(made.sink, made.n_vms - 1, PROGRAMS_GIVEN_UP);
        else if (takes("exits"))
            add_exits(number());
        else if (takes("ends"))
            end_vm(number());
        else if (takes("vanishes"))
            drop_vm(number());
        else if (takes("replugs"))
            replace_vcpu(number());
        else if (takes("at"))
            run_until(number());
        else if (takes("unseen"))
            made.untimed_until[made.vm.vm] = number();
        else if (takes("counter"))
            add_counter(text());
        else if (takes("lost"))
            add_loss();
        else if (takes("stack"))
            add_stack(number());
        else if (!read_vitals(made.n_vms - 1))
            g_error("unknown word %s", *made.word);
    }
}

static void read_run(void)
{
    char *event = "cpu-clock";

    if (takes("host"))
        made.run.host_name = text();
    if (takes("event"))
        event = text();
    if (takes("seconds"))
        made.seconds = number();
    if (takes("scrap"))
        made.scrap_ns = 5 * KP_NS_PER_MS;
    if (takes("slide"))
        made.text += number();
    made.run.guest_only = takes("guest-only");
    made.run.incident_ns = takes("capture") ? START_NS + number() * KP_NS_PER_S : 0;
    made.run.start_ns = START_NS;
    made.run.machine = "x86_64";
    made.run.has_tasks = !takes("no-tasks");
    made.run.has_stacks = made.run.has_guest_stacks = !takes("no-stacks");
    made.run.has_user_stacks = takes("user-stacks");
    made.run.events = &event;
    made.run.n_events = 1;
    KP_SINK_SEND(made.sink, RUN, run, &made.run);
    made.run.events = NULL;
}

static bool write_kallsyms(const char *recording)
{
    g_autofree char *path = g_strconcat(recording, ".kallsyms", NULL);
    g_autoptr(GString) lines = g_string_new(NULL);

    g_ptr_array_add(made.functions, "_etext");
    for (guint i = 0; i < made.functions->len; i++)
        g_string_append_printf(lines, "%" PRIx64 " T %s\n",
                               made.text + FUNCTION_BYTES * (uint64_t)i,
                               (char *)made.functions->pdata[i]);
    return g_file_set_contents(path, lines->str, -1, NULL);
}

int main(G_GNUC_UNUSED int argc, char **argv)
{
    KpClockRecord clock = KP_CLOCK_RECORD__INIT;

    made.word = argv + 1;
    const char *path = text();
    g_autoptr(KpRecorder) recorder = kp_recorder_new(path);
    made.sink = &recorder->sink;
    made.functions = g_ptr_array_new();
    g_ptr_array_add(made.functions, "_text");
    read_run();
    read_vms();
    run_until(made.seconds);
    if (made.scrap_ns)
        add_interval(made.seconds, made.scrap_ns);
    clock.time_ns = START_NS + made.seconds * KP_NS_PER_S + made.scrap_ns;
    clock.last = true;
    KP_SINK_SEND(made.sink, CLOCK, clock, &clock);
    return !(kp_recorder_flush(recorder, NULL) && write_kallsyms(path));
}
