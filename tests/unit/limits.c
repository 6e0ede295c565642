/* Input that passes a limit of docs/limits.md is cut off there, within a cap on memory and time. */
#include "tests/unit/limit.h"

#include <sys/wait.h>

#include "base/cpu-list.h"
#include "base/notes.h"
#include "base/perf-sample.h"
#include "base/text.h"
#include "kvm/events/ring.h"
#include "kvm/net/interface-list.h"
#include "kvm/vms/description.h"
#include "kvm/vms/process.h"
#include "kvm/vms/proxmox.h"
#include "kvm/vms/vms.h"
#include "src/files/recording.h"
#include "src/names/symbol-emitter.h"
#include "src/names/vmm-maps.h"
#include "src/totals/totals.h"
#include "tests/unit/directory.h"
#include "tests/unit/streams.h"

static KpTotals *totals;

static void set_up(void)
{
    kp_test_enter_directory();
    totals = kp_totals_new((KpTotalsOptions){.slow_exit_ns = 1});
    kp_send_test_run(&totals->sink);
}

static void tear_down(void)
{
    kp_totals_free(totals);
    kp_test_leave_directory();
}

TestSuite(limits, .init = set_up, .fini = tear_down);

/* Each # in `part` becomes the number of its copy, counted from 1. */
static char *repeated(const char *start, const char *part, size_t n_copies, const char *end)
{
    g_auto(GStrv) pieces = g_strsplit(part, "#", -1);
    GString *text = g_string_new(start);

    for (size_t i = 1; i <= n_copies; i++) {
        g_autofree char *copy = g_strjoinv(KP_DECIMAL(i), pieces);

        g_string_append(text, copy);
    }
    return g_string_free(g_string_append(text, end), FALSE);
}

Limit(limits, cpus_and_vcpus)
{
    g_autoptr(GArray) cpus = kp_cpu_list_parse("0-8191");
    g_autofree char *xml = repeated("<domstatus pid='1'><vcpus>", "<vcpu id='#' pid='#'/>", 20000,
                                    "</vcpus><domain><name>a</name></domain></domstatus>");
    g_autoptr(KpDescription) vm = kp_description_from_xml(xml, strlen(xml));

    cr_assert_eq(cpus->len, 8192);
    cr_assert_null(kp_cpu_list_parse("0-8192"));
    cr_assert_null(kp_cpu_list_parse("0-4000000000"));
    cr_assert_eq(vm->vcpus->len, 8191);
}

Limit(limits, the_xml_of_a_domain)
{
    g_autofree char *part = g_strdup_printf("<title>%1000s</title>", "x");

    for (size_t n_parts = 8000; n_parts <= 9000; n_parts += 1000) {
        g_autofree char *xml = repeated("<domain><name>a</name>", part, n_parts, "</domain>");
        g_autoptr(KpDescription) vm = kp_description_from_xml(xml, strlen(xml));

        cr_assert_eq(vm != NULL, n_parts == 8000);
    }
}

Limit(limits, the_command_line_of_a_vmm)
{
    g_autofree char *word = g_strnfill(100 << 10, 'x');
    char *command[] = {"sh", "-c", "echo; read line", word, word, word, NULL};
    int input = -1, output = -1;
    GPid pid = 0;

    cr_assert(g_spawn_async_with_pipes(NULL, command, NULL,
                                       G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL,
                                       &pid, &input, &output, NULL, NULL));
    cr_assert_eq(read(output, &(char){0}, 1), 1);
    g_auto(GStrv) words = kp_process_arguments(pid);
    g_autofree char *line = g_strjoinv(" ", words);
    close(input);
    close(output);
    waitpid(pid, NULL, 0);
    cr_assert_eq(strlen(line), (128 << 10) - 1);
}

Limit(limits, interfaces)
{
    g_autofree char *xml =
        repeated("<domain><devices>", "<interface type='bridge'><target dev='vnet#'/></interface>",
                 10000, "</devices></domain>");
    g_autoptr(GPtrArray) interfaces = kp_interfaces_of_domain(xml);

    cr_assert_eq(interfaces->len, 256);
}

Limit(limits, executable_mappings)
{
    g_autofree char *text = repeated("", "#000-#fff r-xp 00000000 00:00 0 \n", 100000, "");
    FILE *maps = fmemopen(text, strlen(text), "r");
    g_autoptr(GArray) mappings = kp_vmm_maps_read(maps);

    fclose(maps);
    cr_assert_eq(mappings->len, 4096);
}

Limit(limits, a_chunk_that_claims_gigabytes)
{
    g_autofree char *bytes = NULL;
    size_t size_bytes = 0;
    KpChunkHeader sound;

    cr_assert(g_file_get_contents(KP_SOURCE_DIR "/tests/cli/recordings/version-2.data", &bytes,
                                  &size_bytes, NULL));
    memcpy(&sound, bytes + sizeof(KpRecordingHeader), sizeof(sound));
    for (int is_stored = 0; is_stored < 2; is_stored++) {
        g_auto(KpCapture) read = kp_capture();
        KpChunkHeader header = sound;

        *(is_stored ? &header.stored_bytes : &header.content_bytes) = UINT32_MAX / 2;
        header.crc = kp_header_crc(&header);
        memcpy(bytes + sizeof(KpRecordingHeader), &header, sizeof(header));
        cr_assert(kp_read_bytes(bytes, size_bytes, &read.sink, NULL));
        cr_assert_not_null(strstr(read.notes->str, "the recording is damaged"));
        cr_assert_gt(read.samples->len, 0);
    }
}

Limit(limits, jobs_and_disks)
{
    KpJob job = KP_JOB__INIT;
    KpVmJobs jobs = {.n_jobs = 1, .jobs = (KpJob *[]){&job}, .problem = ""};
    KpDiskSettings disk = KP_DISK_SETTINGS__INIT;
    KpDiskList list = {.n_disks = 1, .disks = (KpDiskSettings *[]){&disk}};
    KpVmDisks disks = {.list = &list, .problem = ""};
    KpVmTotals *vm = kp_totals_vm(totals, 0);

    for (disk.disk = 0; disk.disk < 10000; disk.disk++) {
        job.disk = disk.name = (char *)kp_format("vd%u", disk.disk);
        kp_job_totals_add(&vm->sum.jobs, &jobs, 1);
        kp_disk_totals_add(&vm->disks, &disks, true);
    }
    cr_assert_eq(vm->sum.jobs.list->len, 256);
    cr_assert_eq(vm->disks.list->len, 256);
}

Limit(limits, host_tasks)
{
    KpHostTask task = KP_HOST_TASK__INIT;
    KpInterval interval = KP_INTERVAL__INIT;

    interval.tasks = (KpHostTask *[]){&task};
    interval.n_tasks = 1;
    for (unsigned i = 0; i < 50000; i++) {
        task.comm = (char *)kp_format("task%u", i);
        interval.start_ns = KP_TEST_START_NS + i;
        interval.end_ns = interval.start_ns + 1;
        KP_SINK_SEND(&totals->sink, INTERVAL, interval, &interval);
    }
    cr_assert_eq(g_hash_table_size(totals->tasks), 16384);
}

Limit(limits, slow_exits_and_counters_of_kvm)
{
    KpExitSite site = KP_EXIT_SITE__INIT;
    KpSlowExit slow = KP_SLOW_EXIT__INIT;
    KpKvmCounter counter = KP_KVM_COUNTER__INIT;
    KpSlowExit *slow_list[100];
    KpVmExits vm = {.n_slow = G_N_ELEMENTS(slow_list),
                    .slow = slow_list,
                    .n_counters = 1,
                    .counters = (KpKvmCounter *[]){&counter}};
    KpExitsRecord record = {.n_vms = 1, .vms = (KpVmExits *[]){&vm}};

    site.handling_ns = 1;
    slow.site = &site;
    for (size_t i = 0; i < G_N_ELEMENTS(slow_list); i++)
        slow_list[i] = &slow;
    for (unsigned i = 0; i < 2500; i++) {
        counter.name = (char *)kp_format("counter%u", i);
        KP_SINK_SEND(&totals->sink, EXITS, exits, &record);
    }
    cr_assert_eq(kp_totals_vm(totals, 0)->sum.exits->slow->len, 200000);
    cr_assert_eq(totals->sum.exits.lost_slow, 50000);
    cr_assert_eq(kp_totals_vm(totals, 0)->sum.exits->counters->len, 1024);
}

Limit(limits, the_files_of_proxmox)
{
    g_autofree char *long_text = repeated("name: old\n", "#\n", 20000, "last: 1\n");
    g_autoptr(GPtrArray) list = g_ptr_array_new();
    KpProxmoxFiles files = {.root = kp_test_directory};
    KpVm vms[40];

    for (uint32_t i = 0; i < G_N_ELEMENTS(vms); i++) {
        vms[i] = (KpVm){{.vm = i, .platform = "proxmox", .platform_id = "100"}};
        g_ptr_array_add(list, &vms[i]);
    }
    for (unsigned refresh = 0; refresh < 4; refresh++) {
        unsigned n_new = 0;

        kp_test_write("etc/pve/qemu-server/100.conf", refresh ? "name: new\n" : long_text);
        kp_proxmox_files_refresh(&files, list, 60 * KP_NS_PER_S);
        KP_EACH_POINTER (const KpVm, vm, list) {
            n_new += g_str_has_prefix(vm->proxmox_config, "name: new");
            cr_assert(refresh || strlen(vm->proxmox_config) == (64 << 10) - 1);
        }
        cr_assert_eq(n_new, MIN(16 * refresh, list->len));
    }
    KP_EACH_POINTER (KpVm, vm, list)
        g_free(vm->proxmox_config);
    kp_proxmox_files_clear(&files);
}

Limit(limits, memory_that_rings_lock)
{
    uint64_t most_bytes = (uint64_t)MAX(128, 3 * sysconf(_SC_NPROCESSORS_ONLN)) << 20;
    size_t page_bytes = getpagesize();

    for (size_t n_rings = 1; n_rings <= most_bytes / (2 * page_bytes); n_rings *= 2)
        cr_assert_leq(n_rings * (kp_ring_size(1 << 30, n_rings) + page_bytes), most_bytes);
}

Limit(limits, callers_of_a_sample)
{
    KpPerfLayout layout =
        kp_perf_layout(&(struct perf_event_attr){.sample_type = PERF_SAMPLE_CALLCHAIN});
    uint64_t body[8001] = {8000, PERF_CONTEXT_KERNEL, [4000] = PERF_CONTEXT_USER};
    KpSample sample = {.address = 1, .mode = KP_MODE_HOST_KERNEL};

    cr_assert_eq(kp_perf_sample_read_callers(&layout, body, G_N_ELEMENTS(body), &sample),
                 G_N_ELEMENTS(body));
    cr_assert(sample.n_kernel_callers == 255 && sample.n_user_callers == 255);
}

Limit(limits, addresses_that_wait_for_names)
{
    g_autoptr(GHashTable) pending = g_hash_table_new(NULL, NULL);

    for (uint64_t address = 1; address < 100000; address++)
        kp_pending_add(pending, address);
    cr_assert_eq(g_hash_table_size(pending), 32768);
}

Limit(limits, log_lines_and_processes_in_one_result)
{
    KpGuestLogLine line = KP_GUEST_LOG_LINE__INIT;
    KpGuestLog log = KP_GUEST_LOG__INIT;
    KpGuestTasks tasks = KP_GUEST_TASKS__INIT;
    KpVitalsRecord record = KP_VITALS_RECORD__INIT;
    g_autofree KpGuestProcess *processes = g_new(KpGuestProcess, 70000);
    g_autofree KpGuestProcess **list = tasks.processes = g_new(KpGuestProcess *, 70000);

    for (; tasks.n_processes < 70000; tasks.n_processes++) {
        kp_guest_process__init(list[tasks.n_processes] = &processes[tasks.n_processes]);
        processes[tasks.n_processes].pid = tasks.n_processes;
    }
    log.n_lines = 1;
    log.lines = (KpGuestLogLine *[]){&line};
    record.log = &log;
    for (; line.sequence < 3000; line.sequence++) {
        record.tasks = line.sequence ? NULL : &tasks;
        record.time_ns = KP_TEST_START_NS + line.sequence;
        KP_SINK_SEND(&totals->sink, VITALS, vitals, &record);
    }
    const KpVitalsTotals *vitals = kp_totals_vm(totals, 0)->vitals;
    cr_assert(vitals->log.length == 1000 &&
              ((KpGuestLogLine *)vitals->log.head->data)->sequence == 2000);
    cr_assert_eq(g_hash_table_size(vitals->processes), 65536);
}
