#include "tests/unit/counting-kernel.h"

#include <bpf/btf.h>

#include "base/containers.h"
#include "base/text.h"

#define IMAGE UINT64_C(0xffffffff80000000)
#define SECOND UINT64_C(1000000000)
#define LOG_TEXT_BITS (kernel->spec.is_roomy ? 16 : 8)
#define LOG_COUNT_BITS (kernel->spec.is_roomy ? 9 : 3)
#define ROOMY_RAM_BYTES (64 << 20)

#define ADD 0x91002021              /* add x1, x1, #8 */
#define LOAD_32 0xb9400820          /* ldr w0, [x1, #8] */
#define LOAD_64 0xf9400420          /* ldr x0, [x1, #8] */
#define STORE_64 0xf9000420         /* str x0, [x1, #8] */
#define COMPARE_AND_SWAP 0x88e4fc22 /* casal w4, w2, [x1] */

/* Where the parts of the image end. */
enum {
    TEXT_END = 0x1000,
    EXPORTS_END = 0x2000,
    PER_CPU_END = 0x4000,
    DATA_END = 0x18000,
    PAGE_TABLES = 0x20000,
};

/*
 * A line is an enum, or a structure with MEMBER[:TYPE][*COUNT]. A type is a size in bytes, which is
 * 8 unless given, or an earlier structure, or bN for the top N bits of a byte. A line that starts
 * with < is only for the old kernel, and one with > only for the new.
 */
static const char *const type_lines[] = {
    "enum SYSTEM_BOOTING SYSTEM_RUNNING SYSTEM_RESTART",
    ("enum CPUTIME_USER CPUTIME_NICE CPUTIME_SYSTEM CPUTIME_SOFTIRQ CPUTIME_IRQ CPUTIME_IDLE "
     "CPUTIME_IOWAIT CPUTIME_STEAL"),
    "<enum PSI_IO_SOME PSI_IO_FULL PSI_MEM_SOME PSI_MEM_FULL PSI_CPU_SOME PSI_NONIDLE",
    ">enum PSI_IO_SOME PSI_IO_FULL PSI_MEM_SOME PSI_MEM_FULL PSI_CPU_SOME PSI_CPU_FULL PSI_NONIDLE",
    ("enum NR_INACTIVE_FILE NR_ACTIVE_FILE NR_SLAB_RECLAIMABLE_B NR_KERNEL_MISC_RECLAIMABLE "
     "NR_FILE_PAGES WORKINGSET_REFAULT_FILE"),
    "enum NR_FREE_PAGES",
    "enum WMARK_MIN WMARK_LOW",
    "enum PSWPIN PSWPOUT OOM_KILL BALLOON_INFLATE BALLOON_DEFLATE",
    "enum STAT_READ STAT_WRITE STAT_DISCARD STAT_FLUSH",
    "enum TCP_MIB_OUTSEGS TCP_MIB_RETRANSSEGS",
    "enum MM_FILEPAGES MM_ANONPAGES MM_SWAPENTS MM_SHMEMPAGES",
    "enum cpu_cgrp_id",
    "=list_head next prev",
    "=seqcount sequence:4",
    "=kernel_symbol value_offset:4 name_offset:4 namespace_offset:4",
    "<kernel_cpustat cpustat*10",
    ">kernel_cpustat idle_elapse:1 idle_entrytime cpustat*10",
    "<tick_sched idle_active:b1 idle_entrytime idle_sleeptime iowait_sleeptime",
    ">tick_sched flags idle_entrytime",
    "rq nr_running:4 nr_iowait:4 nr_switches curr idle clock clock_task",
    "clocksource name",
    "tk_read_base clock shift:4 xtime_nsec base",
    "timekeeper tkr_mono:tk_read_base xtime_sec offs_boot",
    ">tk_data seq:4 timekeeper:timekeeper",
    "psi_group_cpu state_mask:4 times:4*7 state_start times_prev:4*14",
    "psi_group pcpu avg_next_update total*12 avg*18",
    "zone _watermark*2 watermark_boost",
    "pglist_data node_zones:zone*2",
    "netns_mib tcp_statistics",
    "net mib:netns_mib",
    "kset list:list_head",
    "kobject entry:list_head kset sd",
    "class name",
    "device_type name",
    "device kobj:kobject parent class type",
    "disk_stats nsecs*4 sectors*4 ios*4 in_flight*2",
    "percpu_ref_data count",
    "percpu_ref percpu_count_ptr data",
    "request_queue mq_ops q_usage_counter:percpu_ref",
    "<hd_struct nr_sects dkstats __dev:device",
    "<gendisk disk_name:1*32 part0:hd_struct queue",
    ">block_device bd_nr_sectors bd_disk bd_stats bd_device:device",
    ">gendisk disk_name:1*32 queue",
    "net_device_stats rx_dropped tx_dropped",
    "<net_device stats:net_device_stats rx_dropped tx_dropped dev:device",
    ">net_device_core_stats rx_dropped tx_dropped",
    ">net_device stats:net_device_stats core_stats dev:device",
    "<kernfs_node parent name",
    ">kernfs_node __parent name",
    "cgroup kn root",
    "cgroup_subsys_state cgroup sibling:list_head children:list_head serial_nr",
    "cfs_bandwidth period quota nr_periods:4 nr_throttled:4 throttled_time",
    "=task_group css:cgroup_subsys_state cfs_bandwidth:cfs_bandwidth",
    "css_set subsys*1 dfl_cgrp",
    "<mm_rss_stat count*4",
    "<mm_struct total_vm rss_stat:mm_rss_stat",
    ">percpu_counter lock count counters",
    ">mm_struct total_vm rss_stat:percpu_counter*4",
    "sched_entity exec_start sum_exec_runtime",
    "signal_struct thread_head:list_head sum_sched_runtime maj_flt",
    ("task_struct __state:4 exit_state:4 pid:4 tgid:4 static_prio:4 cpu:4 comm:1*16 "
     "tasks:list_head thread_node:list_head se:sched_entity signal mm maj_flt real_parent cgroups "
     "sched_task_group"),
    "prb_data_blk_lpos begin next",
    "prb_desc state_var text_blk_lpos:prb_data_blk_lpos",
    "printk_info seq ts_nsec text_len:2 level:b3",
    "prb_desc_ring count_bits:4 descs infos head_id",
    "prb_data_ring size_bits:4 data head_lpos",
    "printk_ringbuffer desc_ring:prb_desc_ring text_data_ring:prb_data_ring",
};

static bool lacks(const KpCountingKernel *kernel, const char *name)
{
    return g_strcmp0(kernel->spec.lacks, name) == 0;
}

typedef struct {
    char name[32];
    int type;
    uint32_t first_bit;
    uint32_t n_bits;
} Member;

/* Adds the member's type, and moves `offset_bytes` past the member. */
static Member lay_out(struct btf *btf, const char *word, uint32_t *offset_bytes)
{
    const char *type = strchr(word, ':') ? strchr(word, ':') + 1 : "8";
    g_autofree char *inner = g_strndup(type, strcspn(type, "*"));
    bool is_bits = *type == 'b' && g_ascii_isdigit(type[1]);
    Member member = {.n_bits = is_bits ? type[1] - '0' : 0};

    g_strlcpy(member.name, word, strcspn(word, ":*") + 1);
    member.type = is_bits || g_ascii_isdigit(*type)
                      ? btf__add_int(btf, "number", is_bits ? 1 : *type - '0', 0)
                      : btf__find_by_name(btf, inner);
    if (strchr(word, '*'))
        member.type =
            btf__add_array(btf, 1, member.type, g_ascii_strtoull(strchr(word, '*') + 1, NULL, 10));

    uint32_t size_bytes = btf__resolve_size(btf, member.type);
    uint32_t alignment = MIN(size_bytes & -size_bytes, 8);
    *offset_bytes = (*offset_bytes + alignment - 1) / alignment * alignment;
    member.first_bit = *offset_bytes * 8 + (is_bits ? 8 - member.n_bits : 0);
    *offset_bytes += size_bytes;
    return member;
}

/* A structure whose name starts with = gets no padding, since the kernel relies on its start. */
static void add_type(KpCountingKernel *kernel, struct btf *btf, const char *line)
{
    bool is_fixed = *line == '=';
    g_auto(GStrv) words = g_strsplit(line + is_fixed, " ", -1);
    uint32_t offset_bytes = is_fixed ? 0 : kernel->spec.padding * 8;
    Member members[32];

    if (g_str_equal(words[0], "enum")) {
        btf__add_enum(btf, NULL, 4);
        for (int i = 1; words[i]; i++)
            btf__add_enum_value(btf, lacks(kernel, words[i]) ? "other" : words[i], i - 1);
        return;
    }
    for (int i = 1; words[i]; i++)
        members[i] = lay_out(btf, words[i], &offset_bytes);
    btf__add_struct(btf, words[0], is_fixed ? offset_bytes : (offset_bytes + 7) / 8 * 8);
    for (int i = 1; words[i]; i++)
        btf__add_field(btf, lacks(kernel, members[i].name) ? "other" : members[i].name,
                       members[i].type, members[i].first_bit, members[i].n_bits);
}

static KpBtf *make_btf(KpCountingKernel *kernel)
{
    struct btf *btf = btf__new_empty();
    uint32_t size_bytes = 0;

    btf__add_int(btf, "index", 4, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(type_lines); i++)
        if (*type_lines[i] != (kernel->spec.is_old ? '>' : '<'))
            add_type(kernel, btf, type_lines[i] + (strchr("<>", *type_lines[i]) != NULL));

    const void *raw = btf__raw_data(btf, &size_bytes);
    kernel->btf = memcpy(g_malloc(size_bytes), raw, size_bytes);
    kernel->btf_bytes = size_bytes;
    btf__free(btf);

    g_autoptr(GBytes) bytes = g_bytes_new_static(kernel->btf, size_bytes);
    return kp_btf_parse(bytes);
}

static uint8_t *at(const KpCountingKernel *kernel, uint64_t address)
{
    return kernel->ram->bytes + (address - IMAGE);
}

static KpMember member(const KpCountingKernel *kernel, const char *path)
{
    KpMember *found = path ? g_hash_table_lookup(kernel->members, path) : &(KpMember){0, 8};

    if (!found) {
        g_hash_table_insert(kernel->members, (void *)path, found = g_new0(KpMember, 1));
        kp_btf_member(kernel->linux_kernel->btf, path, found);
    }
    return *found;
}

static uint64_t place(const KpCountingKernel *kernel, uint64_t base, const char *path)
{
    return base + member(kernel, path).offset_bytes;
}

void kp_counting_put(KpCountingKernel *kernel, uint64_t base, const char *path, uint64_t value)
{
    KpMember found = member(kernel, path);

    value <<= found.first_bit;
    if (base)
        memcpy(at(kernel, base + found.offset_bytes), &value, MIN(found.size_bytes, sizeof(value)));
}

static uint64_t get(const KpCountingKernel *kernel, uint64_t base, const char *path)
{
    return kp_linux_read_member(kernel->linux_kernel, (KpGuestVirt){base}, member(kernel, path));
}

#define PUT(base, path, value) kp_counting_put(kernel, base, path, value)
#define PUT_WORDS(address, ...)                                                                    \
    memcpy(at(kernel, address), (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))

static uint64_t allocate(KpCountingKernel *kernel, size_t size_bytes)
{
    if (kernel->used_bytes + size_bytes > DATA_END)
        kernel->used_bytes = MAX(kernel->used_bytes, KP_COUNTING_RAM_BYTES);
    kernel->used_bytes += (size_bytes + 7) / 8 * 8;
    g_assert(kernel->used_bytes <= kernel->ram->range.size_bytes);
    return IMAGE + kernel->used_bytes - (size_bytes + 7) / 8 * 8;
}

static uint64_t make(KpCountingKernel *kernel, const char *type)
{
    return allocate(kernel, member(kernel, type).size_bytes);
}

static uint64_t text(KpCountingKernel *kernel, const char *words)
{
    uint64_t address = allocate(kernel, strlen(words) + 1);

    memcpy(at(kernel, address), words, strlen(words) + 1);
    return address;
}

static uint64_t name(KpCountingKernel *kernel, const char *variable, uint64_t address)
{
    g_hash_table_insert(kernel->variables, (void *)variable, GSIZE_TO_POINTER(address));
    return address;
}

static uint64_t word(KpCountingKernel *kernel, const char *variable, uint64_t value)
{
    uint64_t address = name(kernel, variable, allocate(kernel, sizeof(value)));

    PUT(address, NULL, value);
    return address;
}

uint64_t kp_counting_variable(const KpCountingKernel *kernel, const char *variable)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(kernel->variables, variable));
}

static uint64_t start_list(KpCountingKernel *kernel, uint64_t head)
{
    PUT_WORDS(head, head, head);
    return head;
}

static void link_last(KpCountingKernel *kernel, uint64_t head, uint64_t link)
{
    uint64_t last = get(kernel, head + 8, NULL);

    PUT_WORDS(link, head, last);
    PUT(last, NULL, link);
    PUT(head + 8, NULL, link);
}

/* Each per-CPU thing has a slot of 512 bytes. */
static uint64_t per_cpu(unsigned slot)
{
    return IMAGE + EXPORTS_END + UINT64_C(512) * slot;
}

/* CPU 0 runs a task. CPU 1 has been idle for 2 s, while a task of its own waits for a disk. */
static void add_cpu(KpCountingKernel *kernel, unsigned cpu)
{
    uint64_t base = kernel->cpu_bases[cpu];
    uint64_t queue = name(kernel, "runqueues", per_cpu(9)) + base;
    uint64_t times = name(kernel, "kernel_cpustat", per_cpu(1)) + base;
    uint64_t tick = name(kernel, "tick_cpu_sched", per_cpu(2)) + base;
    uint64_t idle_task = cpu ? kernel->tasks[2] : kp_counting_variable(kernel, "init_task");
    bool is_old = kernel->spec.is_old;

    PUT(queue, "rq.nr_running", cpu ? 0 : 3);
    PUT(queue, "rq.nr_iowait", cpu);
    PUT(queue, "rq.nr_switches", 500);
    PUT(queue, "rq.idle", idle_task);
    PUT(queue, "rq.curr", cpu ? idle_task : kernel->tasks[0]);
    PUT(queue, "rq.clock", (cpu ? 98 : 100) * SECOND);
    PUT(queue, "rq.clock_task", (cpu ? 97 : 99) * SECOND);
    PUT_WORDS(place(kernel, times, "kernel_cpustat.cpustat"), 1 * SECOND, 2 * SECOND, 3 * SECOND,
              4 * SECOND, 5 * SECOND, is_old ? 1 : 60 * SECOND, is_old ? 1 : 7 * SECOND,
              8 * SECOND);
    PUT(times, "kernel_cpustat.idle_elapse", cpu);
    PUT(times, "kernel_cpustat.idle_entrytime", 98 * SECOND);
    PUT(tick, "tick_sched.idle_active", cpu);
    PUT(tick, "tick_sched.idle_entrytime", 98 * SECOND);
    PUT(tick, "tick_sched.idle_sleeptime", 60 * SECOND);
    PUT(tick, "tick_sched.iowait_sleeptime", 7 * SECOND);
    PUT_WORDS(name(kernel, "vm_event_states", per_cpu(3)) + base, 10, 20, cpu, cpu ? 0 : 9,
              cpu ? 4 : 0);
    PUT_WORDS(per_cpu(4) + base, 100, 3);
}

static void add_clock(KpCountingKernel *kernel)
{
    uint64_t core =
        name(kernel, kernel->spec.is_old ? "tk_core" : "timekeeper_data", allocate(kernel, 512));
    uint64_t keeper = kernel->spec.is_old ? core + 8 : place(kernel, core, "tk_data.timekeeper");
    uint64_t source = make(kernel, "clocksource");

    name(kernel, "timekeeper", keeper);
    name(kernel, "seconds", place(kernel, keeper, "timekeeper.xtime_sec"));
    PUT(source, "clocksource.name", text(kernel, "kvm-clock"));
    PUT(keeper, "timekeeper.tkr_mono.clock", source);
    PUT(keeper, "timekeeper.tkr_mono.base", 99 * SECOND);
    PUT(keeper, "timekeeper.tkr_mono.shift", 23);
    PUT(keeper, "timekeeper.tkr_mono.xtime_nsec", SECOND << 23);
    PUT(keeper, "timekeeper.offs_boot", 5 * SECOND);
    word(kernel, "jiffies_64", 0x100000000);
    PUT_WORDS(name(kernel, "avenrun", allocate(kernel, 24)), 2048 * 3 / 2, 1024, 2047);
}

/* Both CPUs have been busy for 2 s since the last sum. CPU 1 has stalled on I/O for all of it. */
static void add_pressure(KpCountingKernel *kernel)
{
    uint64_t group = name(kernel, "psi_system", make(kernel, "psi_group"));
    unsigned not_idle = kernel->spec.is_old ? 5 : 6;

    PUT(group, "psi_group.pcpu", per_cpu(5));
    PUT(group, "psi_group.avg_next_update", 1);
    PUT_WORDS(place(kernel, group, "psi_group.total"), 10 * SECOND, 4 * SECOND, 0, 0, 6 * SECOND);
    PUT(group, "psi_group.avg", 2048 * 25);
    for (unsigned cpu = 0; cpu < 2; cpu++) {
        uint64_t own = per_cpu(5) + kernel->cpu_bases[cpu];

        PUT(own, "psi_group_cpu.state_mask", 1 << not_idle | cpu);
        PUT(own, "psi_group_cpu.state_start", 98 * SECOND);
        PUT(own, "psi_group_cpu.times", UINT32_MAX);
        PUT(own, "psi_group_cpu.times_prev", UINT32_MAX);
    }
}

static void add_memory(KpCountingKernel *kernel)
{
    uint64_t node = make(kernel, "pglist_data");
    uint64_t zone = place(kernel, node, "pglist_data.node_zones");

    word(kernel, "_totalram_pages", 10000);
    word(kernel, "vm_zone_stat", 1000);
    word(kernel, "totalreserve_pages", 300);
    word(kernel, "total_swap_pages", 800);
    word(kernel, "nr_swap_pages", 700);
    PUT_WORDS(name(kernel, "vm_node_stat", allocate(kernel, 48)), 1500, 500, 90, 10, 2200, 77);
    word(kernel, "node_data", node);
    word(kernel, "nr_node_ids", 1);
    PUT_WORDS(place(kernel, zone, "zone._watermark"), 1, 100);
    PUT(zone + member(kernel, "zone").size_bytes, "zone.watermark_boost", 20);
}

static void add_device(KpCountingKernel *kernel, uint64_t device, uint64_t head, const char *class)
{
    PUT(device, "device.class", make(kernel, "class"));
    PUT(get(kernel, device, "device.class"), "class.name", text(kernel, class));
    PUT(device, "device.type", make(kernel, "device_type"));
    PUT(get(kernel, device, "device.type"), "device_type.name", text(kernel, "disk"));
    PUT(device, "device.kobj.sd", 1);
    PUT(device, "device.parent", device);
    link_last(kernel, head, place(kernel, device, "device.kobj.entry"));
}

static void add_disk(KpCountingKernel *kernel, uint64_t head)
{
    bool is_old = kernel->spec.is_old;
    uint64_t disk = make(kernel, "gendisk");
    uint64_t whole = is_old ? place(kernel, disk, "gendisk.part0") : make(kernel, "block_device");
    uint64_t queue = make(kernel, "request_queue");
    uint64_t shared = make(kernel, "percpu_ref_data");

    kernel->disk_device =
        place(kernel, whole, is_old ? "hd_struct.__dev" : "block_device.bd_device");
    add_device(kernel, kernel->disk_device, head, "block");
    memcpy(at(kernel, place(kernel, disk, "gendisk.disk_name")), "vda", 4);
    PUT(whole, is_old ? "hd_struct.nr_sects" : "block_device.bd_nr_sectors", 2048);
    PUT(whole, is_old ? "hd_struct.dkstats" : "block_device.bd_stats", per_cpu(6));
    PUT(whole, "block_device.bd_disk", disk);
    PUT(disk, "gendisk.queue", queue);
    PUT(queue, "request_queue.mq_ops", 1);
    PUT(queue, "request_queue.q_usage_counter.percpu_count_ptr", per_cpu(7));
    PUT(queue, "request_queue.q_usage_counter.data", shared);
    PUT(shared, "percpu_ref_data.count", (UINT64_C(1) << 63) + 1);
    for (unsigned cpu = 0; cpu < 2; cpu++) {
        PUT_WORDS(place(kernel, per_cpu(6) + kernel->cpu_bases[cpu], "disk_stats.nsecs"), 1000,
                  2000, 9, 3000, 8, 16, 9, 0, 1, 2, 9, 3);
        PUT(per_cpu(7) + kernel->cpu_bases[cpu], NULL, cpu ? (uint64_t)-5 : 7);
    }
}

static void add_interface(KpCountingKernel *kernel, uint64_t head)
{
    uint64_t interface = make(kernel, "net_device");

    add_device(kernel, place(kernel, interface, "net_device.dev"), head, "net");
    PUT(interface, "net_device.stats.rx_dropped", 1);
    PUT(interface, "net_device.rx_dropped", 40);
    PUT(interface, "net_device.core_stats", per_cpu(8));
    PUT(per_cpu(8) + kernel->cpu_bases[1], "net_device_core_stats.rx_dropped", 40);
}

static void add_devices(KpCountingKernel *kernel)
{
    uint64_t set = make(kernel, "kset");
    uint64_t head = start_list(kernel, place(kernel, set, "kset.list"));

    PUT(name(kernel, "platform_bus", make(kernel, "device")), "device.kobj.kset", set);
    add_disk(kernel, head);
    add_interface(kernel, head);
    PUT(name(kernel, "init_net", make(kernel, "net")), "net.mib.tcp_statistics", per_cpu(4));
}

static uint64_t add_group(KpCountingKernel *kernel, uint64_t parent, const char *directory)
{
    uint64_t group = make(kernel, "task_group");
    uint64_t cgroup = make(kernel, "cgroup");
    uint64_t node = make(kernel, "kernfs_node");

    PUT(group, "task_group.css.cgroup", cgroup);
    PUT(group, "task_group.css.serial_nr", group - IMAGE);
    PUT(group, "task_group.cfs_bandwidth.quota", UINT64_MAX);
    PUT(cgroup, "cgroup.kn", node);
    PUT(node, "kernfs_node.name", text(kernel, directory));
    start_list(kernel, place(kernel, group, "task_group.css.children"));
    if (parent) {
        PUT(node, kernel->spec.is_old ? "kernfs_node.parent" : "kernfs_node.__parent",
            get(kernel, get(kernel, parent, "task_group.css.cgroup"), "cgroup.kn"));
        link_last(kernel, place(kernel, parent, "task_group.css.children"),
                  place(kernel, group, "task_group.css.sibling"));
    }
    return group;
}

static uint64_t add_task(KpCountingKernel *kernel, uint32_t pid, const char *comm, uint64_t leader)
{
    uint64_t task = make(kernel, "task_struct");
    uint64_t shared =
        leader ? get(kernel, leader, "task_struct.signal") : make(kernel, "signal_struct");
    uint64_t threads = place(kernel, shared, "signal_struct.thread_head");

    if (!leader)
        start_list(kernel, threads);
    link_last(kernel, threads, place(kernel, task, "task_struct.thread_node"));
    memcpy(at(kernel, place(kernel, task, "task_struct.comm")), comm, strlen(comm) + 1);
    PUT(shared, "signal_struct.sum_sched_runtime", SECOND);
    PUT(task, "task_struct.signal", shared);
    PUT(task, "task_struct.pid", pid);
    PUT(task, "task_struct.tgid", leader ? get(kernel, leader, "task_struct.pid") : pid);
    PUT(task, "task_struct.static_prio", 115);
    PUT(task, "task_struct.se.sum_exec_runtime", 2 * SECOND);
    PUT(task, "task_struct.se.exec_start", 90 * SECOND);
    return task;
}

static void add_tasks(KpCountingKernel *kernel)
{
    uint64_t first = name(kernel, "init_task", add_task(kernel, 0, "swapper", 0));
    uint64_t head = start_list(kernel, place(kernel, first, "task_struct.tasks"));
    uint64_t root = add_group(kernel, 0, "");
    uint64_t web = kernel->web_group = add_group(kernel, add_group(kernel, root, "pods"), "web");
    uint64_t server = kernel->tasks[1] = add_task(kernel, 20, "server\033[2J", 0);
    uint64_t set = make(kernel, "css_set");
    uint64_t mm = make(kernel, "mm_struct");
    uint64_t stride = kernel->spec.is_old ? 8 : member(kernel, "percpu_counter").size_bytes;

    kernel->tasks[0] = add_task(kernel, 1, "init", 0);
    kernel->tasks[2] = add_task(kernel, 21, "writer", server);
    link_last(kernel, head, place(kernel, kernel->tasks[0], "task_struct.tasks"));
    link_last(kernel, head, place(kernel, server, "task_struct.tasks"));
    PUT(first, "task_struct.sched_task_group", root);
    PUT(web, "task_group.cfs_bandwidth.quota", 20000000);
    PUT(web, "task_group.cfs_bandwidth.nr_throttled", 12);
    PUT(set, "css_set.subsys", web);
    PUT(set, "css_set.dfl_cgrp", get(kernel, web, "task_group.css.cgroup"));
    PUT(server, "task_struct.cgroups", set);
    PUT(server, "task_struct.real_parent", kernel->tasks[0]);
    PUT(server, "task_struct.__state", 1);
    PUT(kernel->tasks[2], "task_struct.__state", 2);
    PUT(server, "task_struct.mm", mm);
    for (uint64_t kind = 0; kind < 4; kind++)
        PUT(mm + kind * stride, "mm_struct.rss_stat.count",
            kind ? UINT64_C(1) << kind : UINT64_MAX);
}

static void add_process(KpCountingKernel *kernel, uint32_t pid)
{
    uint64_t task = add_task(kernel, pid, "many", 0), set = make(kernel, "css_set");
    uint64_t group = add_group(kernel, 0, kp_format("%300u", pid));
    uint64_t cgroup = get(kernel, group, "task_group.css.cgroup");

    PUT(get(kernel, cgroup, "cgroup.kn"), "kernfs_node.__parent", make(kernel, "kernfs_node"));
    PUT(set, "css_set.dfl_cgrp", cgroup);
    PUT(task, "task_struct.cgroups", set);
    link_last(kernel, place(kernel, kp_counting_variable(kernel, "init_task"), "task_struct.tasks"),
              place(kernel, task, "task_struct.tasks"));
}

void kp_counting_add(KpCountingKernel *kernel, KpCountingKind kind, unsigned count)
{
    uint64_t set = get(kernel, kp_counting_variable(kernel, "platform_bus"), "device.kobj.kset");
    uint64_t devices = place(kernel, set, "kset.list");

    while (count--) {
        uint32_t unused_id = kernel->used_bytes / 8;

        if (kind == KP_COUNTING_DISKS)
            add_disk(kernel, devices);
        else if (kind == KP_COUNTING_INTERFACES)
            add_interface(kernel, devices);
        else if (kind == KP_COUNTING_OTHER_DEVICES)
            add_device(kernel, make(kernel, "device"), devices, "tty");
        else if (kind == KP_COUNTING_CPU_CGROUPS)
            add_group(kernel, kernel->web_group, "many");
        else if (kind == KP_COUNTING_PROCESSES)
            add_process(kernel, unused_id);
        else
            PUT(add_task(kernel, unused_id, "many", kernel->tasks[1]), "task_struct.__state", 2);
    }
}

static void add_log(KpCountingKernel *kernel)
{
    uint64_t ring = make(kernel, "printk_ringbuffer");

    word(kernel, "prb", ring);
    PUT(ring, "printk_ringbuffer.desc_ring.count_bits", LOG_COUNT_BITS);
    PUT(ring, "printk_ringbuffer.desc_ring.descs",
        allocate(kernel, member(kernel, "prb_desc").size_bytes << LOG_COUNT_BITS));
    PUT(ring, "printk_ringbuffer.desc_ring.infos",
        allocate(kernel, member(kernel, "printk_info").size_bytes << LOG_COUNT_BITS));
    PUT(ring, "printk_ringbuffer.text_data_ring.size_bits", LOG_TEXT_BITS);
    PUT(ring, "printk_ringbuffer.text_data_ring.data", allocate(kernel, 1 << LOG_TEXT_BITS));
    kp_counting_log(kernel, "booted");
}

void kp_counting_log(KpCountingKernel *kernel, const char *line)
{
    uint64_t ring = get(kernel, kp_counting_variable(kernel, "prb"), NULL);
    uint64_t id = get(kernel, ring, "printk_ringbuffer.desc_ring.head_id") + 1;
    uint64_t index = id % (1 << LOG_COUNT_BITS);
    uint64_t descriptor = get(kernel, ring, "printk_ringbuffer.desc_ring.descs") +
                          index * member(kernel, "prb_desc").size_bytes;
    uint64_t info = get(kernel, ring, "printk_ringbuffer.desc_ring.infos") +
                    index * member(kernel, "printk_info").size_bytes;
    uint64_t data = get(kernel, ring, "printk_ringbuffer.text_data_ring.data");
    uint64_t begin = get(kernel, ring, "printk_ringbuffer.text_data_ring.head_lpos");
    uint64_t size_bytes = (8 + strlen(line) + 7) / 8 * 8;
    uint64_t left_bytes = (1 << LOG_TEXT_BITS) - begin % (1 << LOG_TEXT_BITS);
    uint64_t start = size_bytes > left_bytes ? begin + left_bytes : begin;

    PUT(data + start % (1 << LOG_TEXT_BITS), NULL, id);
    memcpy(at(kernel, data + start % (1 << LOG_TEXT_BITS) + 8), line, strnlen(line, size_bytes));
    PUT(descriptor, "prb_desc.state_var", UINT64_C(2) << 62 | id);
    PUT(descriptor, "prb_desc.text_blk_lpos.begin", begin);
    PUT(descriptor, "prb_desc.text_blk_lpos.next", start + size_bytes);
    PUT(info, "printk_info.seq", id - 1);
    PUT(info, "printk_info.text_len", strlen(line));
    PUT(info, "printk_info.level", 6);
    PUT(ring, "printk_ringbuffer.desc_ring.head_id", id);
    PUT(ring, "printk_ringbuffer.text_data_ring.head_lpos", start + size_bytes);
}

static void list_symbol(KpCountingKernel *kernel, const char *symbol, uint64_t address, char type)
{
    if (!lacks(kernel, symbol))
        kp_symtab_add(kernel->linux_kernel->symbols,
                      &(KpSymbol){address, type == 'T' ? 64 : 0, symbol, NULL, type});
}

/* Each function reaches its variable from 8 bytes before it, as from the start of a block. */
static void add_functions(KpCountingKernel *kernel)
{
    static const struct {
        const char *function;
        const char *variable;
        uint32_t code[2];
    } functions[] = {
        {"cpu_idle_poll_ctrl", "cpu_idle_force_poll", {LOAD_32}},
        {"nmi_panic", "panic_cpu", {ADD, COMPARE_AND_SWAP}},
        {"kmsg_dump_rewind", "prb", {LOAD_64}},
        {"devkmsg_poll", "prb", {LOAD_64}},
        {"psi_io_show", "psi_system", {ADD}},
        {"nr_iowait_cpu", "runqueues", {ADD}},
        {"get_taint", "tainted_mask", {LOAD_64}},
        {"tick_get_tick_sched", "tick_cpu_sched", {ADD}},
        {"si_swapinfo", "total_swap_pages", {LOAD_64, LOAD_64 + 0x400}},
        {"vm_commit_limit", "total_swap_pages", {LOAD_64, LOAD_64 - 0x400}},
        {"si_mem_available", "totalreserve_pages", {LOAD_64, LOAD_64 + 0x400}},
        {"calculate_totalreserve_pages", "totalreserve_pages", {STORE_64}},
        {"ktime_get_real_seconds", "seconds", {LOAD_64}},
    };

    for (uint64_t i = 0; i < G_N_ELEMENTS(functions); i++) {
        uint32_t block = kp_counting_variable(kernel, functions[i].variable) - IMAGE - 8;
        uint32_t code[] = {0x90000001 | (block >> 12 & 3) << 29 | block >> 14 << 5,
                           0x91000021 | (block & 0xfff) << 10, functions[i].code[0],
                           functions[i].code[1]};

        memcpy(at(kernel, IMAGE + 64 * (i + 1)), code, sizeof(code));
        list_symbol(kernel, functions[i].function, IMAGE + 64 * (i + 1), 'T');
    }
}

static void add_exports(KpCountingKernel *kernel)
{
    static const char *const exports[] = {
        "__cpu_online_mask", "__per_cpu_offset", "_totalram_pages", "avenrun",   "init_net",
        "init_task",         "jiffies_64",       "kernel_cpustat",  "node_data", "nr_cpu_ids",
        "nr_node_ids",       "nr_swap_pages",    "platform_bus",    "schedule",  "system_state",
        "vm_event_states",   "vm_node_stat",     "vm_zone_stat"};

    list_symbol(kernel, "schedule", name(kernel, "schedule", IMAGE), 'T');
    for (uint64_t i = 0; i < G_N_ELEMENTS(exports); i++) {
        uint64_t entry = IMAGE + TEXT_END + 100 + 12 * i;
        uint64_t label = IMAGE + TEXT_END + 1024 + 32 * i;

        g_strlcpy((char *)at(kernel, label), lacks(kernel, exports[i]) ? "other" : exports[i], 32);
        PUT(entry, "kernel_symbol.value_offset", kp_counting_variable(kernel, exports[i]) - entry);
        PUT(entry, "kernel_symbol.name_offset", label - (entry + 4));
    }
}

static void add_symbols(KpCountingKernel *kernel)
{
    GHashTableIter each;
    void *variable = NULL;
    void *address = NULL;

    list_symbol(kernel, "_stext", IMAGE, 'T');
    list_symbol(kernel, "_etext", IMAGE + TEXT_END, 'T');
    if (kernel->spec.no_data_symbols) {
        add_functions(kernel);
        add_exports(kernel);
    } else {
        list_symbol(kernel, "_sdata", IMAGE + PER_CPU_END, 'D');
        for (g_hash_table_iter_init(&each, kernel->variables);
             g_hash_table_iter_next(&each, &variable, &address);)
            list_symbol(kernel, variable, GPOINTER_TO_SIZE(address), 'D');
    }
    kp_symtab_finish(kernel->linux_kernel->symbols);
}

/* One block of 1 GiB maps the image to physical address 0, in the format of either machine. */
static KpLinux *new_image(KpTestRam *ram)
{
    kp_test_ram_put(ram, PAGE_TABLES + 8 * 511, (PAGE_TABLES + KP_PAGE_BYTES) | 3);
    kp_test_ram_put(ram, PAGE_TABLES + KP_PAGE_BYTES + UINT64_C(8) * 510, 0x81);
    return KP_NEW((KpLinux){.memory = &ram->memory,
                            .paging = {{PAGE_TABLES}, 4, 12, 48},
                            .symbols = kp_symtab_new(),
                            .text_start = {IMAGE},
                            .text_end = {IMAGE + TEXT_END},
                            .image_offset = IMAGE,
                            .data_start = {PER_CPU_END},
                            .data_end = {DATA_END},
                            .tables = {TEXT_END},
                            .release = "1.test"});
}

KpCountingKernel *kp_counting_kernel_new(KpCountingSpec spec)
{
    KpTestRam *ram = kp_test_ram_new(spec.no_data_symbols ? KP_MACHINE_ARM64 : KP_MACHINE_X86_64,
                                     spec.is_roomy ? ROOMY_RAM_BYTES : KP_COUNTING_RAM_BYTES, -1);
    KpCountingKernel *kernel =
        KP_NEW((KpCountingKernel){ram,
                                  new_image(ram),
                                  spec,
                                  PER_CPU_END + 64,
                                  g_hash_table_new(g_str_hash, g_str_equal),
                                  g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
                                  {0x24000, 0x2c000, 0x34000}});

    kernel->linux_kernel->btf = make_btf(kernel);
    PUT_WORDS(name(kernel, "__per_cpu_offset", allocate(kernel, 24)), kernel->cpu_bases[0],
              kernel->cpu_bases[1], kernel->cpu_bases[2]);
    word(kernel, "nr_cpu_ids", 3);
    word(kernel, "__cpu_online_mask", 3);
    word(kernel, "system_state", 1);
    word(kernel, "panic_cpu", UINT32_MAX);
    word(kernel, "tainted_mask", 1 << 14);
    word(kernel, "cpu_idle_force_poll", 0);
    add_tasks(kernel);
    add_cpu(kernel, 0);
    add_cpu(kernel, 1);
    add_clock(kernel);
    add_pressure(kernel);
    add_memory(kernel);
    add_devices(kernel);
    add_log(kernel);
    add_symbols(kernel);
    return kernel;
}

bool kp_counting_read(void *kernel, KpGuestPhys start, void *buffer, size_t size_bytes)
{
    return kp_memory_read(&((KpCountingKernel *)kernel)->ram->memory, start.gpa, buffer,
                          size_bytes);
}

void kp_counting_kernel_free(KpCountingKernel *kernel)
{
    kp_linux_free(kernel->linux_kernel);
    kp_test_ram_free(kernel->ram);
    g_hash_table_unref(kernel->variables);
    g_hash_table_unref(kernel->members);
    g_free(kernel->btf);
    g_free(kernel);
}
