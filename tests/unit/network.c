#include <criterion/criterion.h>

#include "kvm/background-read.h"
#include "kvm/net/interface-list.h"
#include "kvm/net/links.h"
#include "kvm/net/taps.h"
#include "src/diagnose/interfaces.h"
#include "tests/unit/directory.h"
#include "tests/unit/scene.h"

/* The VM "db", with one vCPU and the tap vnet0. It points into itself. */
typedef struct {
    Scene *scene;
    SceneThread *vcpu;
    KpInterfaceSettings settings;
    KpFlowSettings flow_settings[KP_N_DIRECTIONS];
    KpRateLimit limit;
    KpFlowLoad in, out;
    bool tc_is_late;
    char *problem;
    bool keeps_sums;
} Net;

static Net net;

static void set_up(void)
{
    net = (Net){scene_new(4, NULL),
                .settings = KP_INTERFACE_SETTINGS__INIT,
                .flow_settings = {KP_FLOW_SETTINGS__INIT, KP_FLOW_SETTINGS__INIT},
                .limit = KP_RATE_LIMIT__INIT,
                .in = KP_FLOW_LOAD__INIT,
                .out = KP_FLOW_LOAD__INIT};
    net.vcpu = scene_guest(net.scene, "db", "0", 20);
    net.settings.name = "vnet0";
    net.settings.kind = "tap";
    net.settings.is_counted = true;
    net.settings.queue_packets = 1000;
    net.settings.received = &net.flow_settings[KP_RECEIVED];
    net.settings.sent = &net.flow_settings[KP_SENT];
}

static void tear_down(void)
{
    scene_free(net.scene);
}

TestSuite(network, .init = set_up, .fini = tear_down);

/* Forgets the earlier seconds unless it keeps its sums, plays one more, and judges it. */
static KpDiagnosis *play(void)
{
    KpInterfacesRecord record = KP_INTERFACES_RECORD__INIT;
    KpVmInterfaces all = KP_VM_INTERFACES__INIT;
    KpInterfaceLoad load = KP_INTERFACE_LOAD__INIT;

    if (!net.keeps_sums)
        kp_totals_reset(net.scene->totals);
    scene_play(net.scene);
    all.n_interfaces = *net.settings.name != '\0';
    all.interfaces = (KpInterfaceSettings *[]){&net.settings};
    all.problem = net.problem ?: "";
    load.received = &net.in;
    load.sent = &net.out;
    record.start_ns = net.scene->interval.start_ns;
    record.end_ns = net.scene->interval.end_ns;
    record.n_settings = record.n_loads = 1;
    record.settings = (KpVmInterfaces *[]){&all};
    record.loads = (KpInterfaceLoad *[]){&load};
    record.tc_is_late = net.tc_is_late;
    KP_SINK_SEND(&net.scene->totals->sink, INTERFACES, interfaces, &record);
    return scene_judge(net.scene, 0);
}

static bool is_verdict(void)
{
    return g_str_equal(play()->cause->verdict, "network");
}

static void limit(KpDirection direction, KpRateLimit__Kind kind, uint64_t bytes_per_s)
{
    net.limit.kind = kind;
    net.limit.bytes_per_s = bytes_per_s;
    net.limit.drops = kind == KP_RATE_LIMIT__KIND__POLICE;
    net.flow_settings[direction].limit = &net.limit;
}

Test(network, needs_both_a_share_and_a_rate_of_drops)
{
    static const struct {
        uint64_t packets, dropped;
        bool is_verdict;
    } cases[] = {{1000000, 5000, false}, {1000000, 20000, true}, {10, 10, false},
                 {100, 25, true},        {0, 200, false},        {0, 5000, true}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        net.in.packets = cases[i].packets;
        net.in.dropped = cases[i].dropped;
        cr_assert_eq(is_verdict(), cases[i].is_verdict, "case %zu", i);
    }
}

Test(network, says_why_packets_were_dropped)
{
    net.in.packets = 400;
    net.in.dropped = 9600;
    play();
    scene_expect(
        net.scene, "network", NULL,
        "dropped 96% of the packets to db on vnet0, 9600 a second. The guest did not keep");
    scene_expect_cause(net.scene, "network_drops", "guest");

    net.settings.queue_packets = 8;
    play();
    scene_expect_cause(net.scene, "network_drops", "settings");
    scene_expect_advice(net.scene, "ip link set dev vnet0 txqueuelen 1000",
                        "ip link set dev vnet0 txqueuelen 8");

    net.settings.queue_packets = 1000;
    scene_thread(net.scene, &net.scene->vms[0], KP_ROLE__VHOST, "1", 99);
    play();
    scene_expect(net.scene, "network", NULL, "Its vhost thread vhost-1000 was full.");
    scene_expect_words(net.scene, "more queues");

    scene_waits_for(net.vcpu, scene_guest(net.scene, "batch", "0", 60), 60);
    play();
    scene_expect(net.scene, "network", "batch", "Its vCPU 0 waited for a CPU.");
    scene_expect_cause(net.scene, "network_drops", "neighbour");
}

Test(network, blames_a_blocked_vcpu_for_drops_but_not_the_exits_that_a_guest_asks_for)
{
    net.in.packets = 400;
    net.in.dropped = 9600;
    net.vcpu->time.exits_us = 60 * PERCENT_US;
    play();
    scene_expect(net.scene, "network", NULL, "The guest did not keep up.");

    net.vcpu->time.exits_us = 0;
    net.vcpu->time.blocked_us = 60 * PERCENT_US;
    play();
    scene_expect(net.scene, "network", NULL, "Its vCPU 0 was blocked in the host.");
}

Test(network, counts_the_drops_of_a_macvtap_among_its_packets)
{
    net.settings.kind = "macvtap";
    net.in.packets = 1000;
    net.in.dropped = 500;
    play();
    scene_expect(net.scene, "network", NULL, "dropped 50%");
}

Test(network, blames_a_limit_only_if_the_rate_sits_at_it)
{
    static const struct {
        uint64_t bytes;
        bool held_back, is_verdict;
    } cases[] = {{990000, true, true},
                 {990000, false, false},
                 {300000, true, false},
                 {9000000, true, false}};

    limit(KP_RECEIVED, KP_RATE_LIMIT__KIND__HTB, 1000000);
    net.in.packets = 1000;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        net.in.bytes = cases[i].bytes;
        net.in.held_back = cases[i].held_back;
        cr_assert_eq(is_verdict(), cases[i].is_verdict, "case %zu", i);
    }
}

Test(network, lifts_a_limit_where_it_was_set)
{
    KpVmRecord *record = &net.scene->vms[0].record;

    limit(KP_SENT, KP_RATE_LIMIT__KIND__POLICE, 1 << 20);
    net.limit.id = 3;
    net.limit.burst_bytes = 1000;
    net.limit.size_bytes = 65536;
    net.out.packets = 1000;
    net.out.tc_dropped = 300;
    cr_assert_eq(play()->others->len, 0);
    scene_expect(net.scene, "network", NULL,
                 "db's outbound traffic on vnet0 was held to its limit of 8.4 Mbit/s");
    scene_expect_advice(
        net.scene,
        "tc actions replace action police rate 10485760bps burst 10000 mtu 65536 drop index 3",
        "tc actions replace action police rate 1048576bps burst 1000 mtu 65536 drop index 3");

    net.flow_settings[KP_SENT].n_libvirt_limit = 4;
    net.flow_settings[KP_SENT].libvirt_limit = (uint64_t[]){1024, 2048, 64, 0};
    play();
    scene_expect_advice(net.scene, "virsh domiftune db vnet0 --live --outbound 0",
                        "virsh domiftune db vnet0 --live --outbound 1024,2048,64");

    net.flow_settings[KP_SENT].n_libvirt_limit = 0;
    net.settings.proxmox_key = "net0";
    net.settings.proxmox_value = "virtio=BC:24:11:00:00:01,bridge=vmbr0,rate=1,trunks=2;3";
    record->platform = "proxmox";
    record->platform_id = "100";
    play();
    scene_expect_advice(
        net.scene, "qm set 100 --net0 'virtio=BC:24:11:00:00:01,bridge=vmbr0,trunks=2;3'",
        "qm set 100 --net0 'virtio=BC:24:11:00:00:01,bridge=vmbr0,rate=1,trunks=2;3'");
}

Test(network, is_unchecked_where_something_could_hide)
{
    cr_assert_not_null(kp_network_gap(scene_judge(net.scene, 0)));
    cr_assert_null(kp_network_gap(play()));
    net.tc_is_late = true;
    cr_assert(strstr(kp_network_gap(play()), "RTNL"));
    net.tc_is_late = false;
    net.flow_settings[KP_RECEIVED].qdisc = "cake";
    net.in.held_back = true;
    cr_assert(strstr(kp_network_gap(play()), "cake"));
    net.settings.kind = "vhost-user";
    net.settings.is_counted = false;
    cr_assert(strstr(kp_network_gap(play()), "vnet0 is vhost-user"));
    net.settings.name = "";
    net.tc_is_late = true;
    cr_assert_null(kp_network_gap(play()));
}

Test(network, a_lasting_problem_is_no_all_clear_once_it_has_ended)
{
    for (int seconds = 1; seconds <= 3; seconds += 2) {
        net.keeps_sums = true;
        net.problem = "its tap is down";
        for (int i = 0; i < seconds; i++)
            cr_assert_str_eq(kp_network_gap(play()), "its tap is down");
        net.problem = NULL;
        cr_assert_str_eq(kp_network_gap(play()) ?: "none",
                         seconds == 1 ? "none" : "for 3 s that have passed, its tap is down");
        net.keeps_sums = false;
        cr_assert_null(kp_network_gap(play()));
    }
}

Test(links, tell_a_tap_that_is_cut_off_from_one_that_needs_no_bridge,
     .init = kp_test_enter_directory, .fini = kp_test_leave_directory)
{
    static const struct {
        char *name, *kind, *bridge;
        const char *xml, *problem;
    } cases[] = {
        {"joined", "tap", "br0", "", NULL},
        {"loose", "tap", "br0", "",
         "not in its bridge br0, which ip link set dev loose master br0 mends"},
        {"joined", "tap", "br1", "", "ip link set dev joined master br1"},
        {"loose", "tap", "br0", "<vlan>", "unplugging"},
        {"loose", "tap", "br0", "<port isolated='yes'/>", "unplugging"},
        {"loose", "tap", "br9", "", "the bridge br9 of its tap loose is gone"},
        {"a;b", "tap", "", "", "its tap a;b is down, which ip link set dev 'a;b' up mends"},
        {"stranded", "tap", "br1", "",
         "its bridge br1 is down, which ip link set dev br1 up mends"},
        {"stranded", "tap", "", NULL, "its bridge br1 is down"},
        /* These are routed, on Open vSwitch with either data path, and on another switch. */
        {"loose", "tap", "", "", NULL},
        {"switched", "tap", "br-int", "", NULL},
        {"loose", "tap", "br-int", "", NULL},
        {"loose", "tap", "br9", "<virtualport type='midonet'>", NULL},
        {"a;b", "macvtap", "", "", NULL},
        {"a;b", "user", "", "", NULL},
        {"missing", "tap", "br0", "", NULL},
        /* These are Proxmox's, whose firewall has a bridge of its own. */
        {"guarded", "tap", "br0", NULL, NULL},
        {"guarded", "tap", "br1", NULL, "its bridge br1 is down"},
        {"loose", "tap", "br0", NULL, "unplugging"},
    };

    kp_test_run("mkdir -p sys/class/net && cd sys/class/net && mkdir -p br0/bridge br1/bridge "
                "fwbr/bridge && "
                "for up in br0 fwbr joined loose stranded switched guarded; do mkdir -p $up; echo "
                "0x1003 >$up/flags; done && "
                "for down in br1 br-int ovs-system 'a;b'; do mkdir -p $down; echo 0x1002 "
                ">$down/flags; done && "
                "ln -s ../br0 joined/master && ln -s ../br1 stranded/master && "
                "ln -s ../ovs-system switched/master && ln -s ../fwbr guarded/master");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        KpInterfaceSettings interface = KP_INTERFACE_SETTINGS__INIT;

        interface.name = cases[i].name;
        interface.kind = cases[i].kind;
        interface.bridge = cases[i].bridge;
        g_autofree char *problem = kp_link_problem(".", &interface, cases[i].xml);
        cr_assert(cases[i].problem ? problem && strstr(problem, cases[i].problem) : !problem,
                  "case %zu: %s", i, problem ?: "none");
    }
}

/* Frees the list, and compares it with "NAME:KIND NAME:KIND ". */
static void expect_interfaces(GPtrArray *interfaces, const char *wanted)
{
    g_autoptr(GString) text = g_string_new(NULL);

    KP_EACH_POINTER (const KpInterfaceSettings, interface, interfaces)
        g_string_append_printf(text, "%s:%s ", interface->name, interface->kind);
    g_ptr_array_unref(interfaces);
    cr_assert_str_eq(text->str, wanted);
}

Test(interface_list, reads_a_domain)
{
    GPtrArray *interfaces = kp_interfaces_of_domain(
        "<domain><devices>"
        "<interface type='network'><target dev='macvtap0'/><model type='e1000'/>"
        "<actual type='direct'><bandwidth><inbound average='7' burst='9'/></bandwidth></actual>"
        "</interface>"
        "<interface type='bridge'><target dev='vnet1'/></interface>"
        "<interface type='vhostuser'><alias name='net2'/></interface>"
        "<interface type='hostdev'><alias name='hostdev0'/></interface>"
        "<interface type='user'><alias name='net4'/></interface>"
        "<hostdev type='usb'/>"
        "<hostdev type='pci'><source><address domain='0xfffe' bus='0x3b' slot='0x2' "
        "function='0x1'/>"
        "</source></hostdev></devices></domain>");
    const KpInterfaceSettings *first = interfaces->pdata[0];

    cr_assert(first->no_vhost && !first->sent->n_libvirt_limit);
    cr_assert(first->received->libvirt_limit[0] == 7 && first->received->libvirt_limit[2] == 9);
    expect_interfaces(interfaces, "macvtap0:macvtap vnet1:tap net2:vhost-user hostdev0:pci "
                                  "net4:user fffe:3b:02.1:pci ");
    expect_interfaces(kp_interfaces_of_domain("<domain"), "");
}

Test(interface_list, reads_a_command_line)
{
    static const char *const cases[][2] = {
        {"qemu", "user:user "},
        {"qemu -nodefaults", ""},
        {"qemu -nic none", ""},
        {"qemu -netdev type=tap,id=a -net nic", ""},
        {"qemu -nic model=e1000", "user:user "},
        {"qemu -netdev {\"type\":\"vhost-user\",\"id\":\"b\"}", "b:vhost-user "},
        {"qemu -nodefaults -device vfio-pci,host=fffe:3b:02.1", "fffe:3b:02.1:pci "},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(GStrv) words = g_strsplit(cases[i][0], " ", -1);

        expect_interfaces(kp_interfaces_of_process(NULL, words, true, NULL), cases[i][1]);
    }
}

Test(interface_list, finds_the_proxmox_option_of_a_tap)
{
    g_autoptr(GArray) taps = g_array_new(FALSE, FALSE, sizeof(KpTap));

    KP_APPEND(taps, (KpTap){"tap100i1"});
    g_autoptr(GPtrArray) interfaces =
        kp_interfaces_of_process(taps, (char *[]){"kvm", "-nodefaults", NULL}, true,
                                 "net10: e1000=00:00:00:00:00:01,rate=2\nnet1: "
                                 "virtio=BC:24:11:00:00:01,bridge=vmbr0,rate=1.5\n");
    const KpInterfaceSettings *tap = interfaces->pdata[0];
    cr_assert_str_eq(tap->proxmox_key, "net1");
    cr_assert_str_eq(tap->mac, "BC:24:11:00:00:01");
    cr_assert_str_eq(tap->bridge, "vmbr0");
}

static void wait_for_an_item(void *queue)
{
    g_async_queue_pop(queue);
}

Test(background_read, is_left_to_hang_and_taken_later)
{
    g_autoptr(GAsyncQueue) queue = g_async_queue_new();
    KpBackgroundRead *read = kp_background_read_start(wait_for_an_item, queue, NULL);

    cr_assert(!kp_background_read_take(&read, KP_NS_PER_MS) && read);
    g_async_queue_push(queue, queue);
    cr_assert(kp_background_read_take(&read, 60 * KP_NS_PER_S) == queue && !read);
}
