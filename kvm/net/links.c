#include "kvm/net/links.h"

#include <net/if.h>
#include <stdlib.h>

#include "base/text.h"
#include "kvm/procfs.h"

#define PLAIN_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_-."

static const char *quoted(const char *name)
{
    return name[strspn(name, PLAIN_CHARACTERS)] ? kp_temporary(g_shell_quote(name)) : name;
}

static bool has_file(const char *root, const char *device, const char *file)
{
    return *device &&
           g_file_test(kp_format("%s/sys/class/net/%s/%s", root, device, file), G_FILE_TEST_EXISTS);
}

static bool is_down(const char *root, const char *device)
{
    char flags[32];

    return kp_read_path(flags, sizeof(flags), "%s/sys/class/net/%s/flags", root, device) &&
           !(strtoul(flags, NULL, 16) & IFF_UP);
}

static char *say_down(const char *kind, const char *device)
{
    return g_strdup_printf("its %s %s is down, which ip link set dev %s up mends", kind, device,
                           quoted(device));
}

/* By hand it would join without its VLAN or its isolation, or around Proxmox's firewall. */
static const char *way_back(const char *tap, const char *bridge, const char *domain_xml)
{
    if (!domain_xml || strstr(domain_xml, "<vlan") || strstr(domain_xml, "<port "))
        return "unplugging that interface and plugging it in again";
    return kp_format("ip link set dev %s master %s", quoted(tap), quoted(bridge));
}

char *kp_link_problem(const char *root, const KpInterfaceSettings *interface,
                      const char *domain_xml)
{
    const char *tap = interface->name;
    const char *bridge = interface->bridge;

    /* A macvtap has no bridge, and libvirt keeps it down while its VM is paused or arriving. */
    if (!g_str_equal(interface->kind, "tap") || !has_file(root, tap, "flags"))
        return NULL;

    g_autofree char *link =
        g_file_read_link(kp_format("%s/sys/class/net/%s/master", root, tap), NULL);
    const char *master = link && strrchr(link, '/') ? strrchr(link, '/') + 1 : "";
    /* Open vSwitch's bridges lack this directory, and work while they are down. */
    bool is_linux_bridge = has_file(root, bridge, "bridge");

    /* Proxmox's firewall and VLANs put a bridge of their own before the one that is named. */
    if (is_linux_bridge && (domain_xml ? !g_str_equal(master, bridge) : !*master))
        return g_strdup_printf("its tap %s is not in its bridge %s, which %s mends", tap, bridge,
                               way_back(tap, bridge, domain_xml));
    /* The switch behind a virtual port need not have a device. */
    if (*bridge && !*master && !has_file(root, bridge, "flags") &&
        !strstr(domain_xml ?: "", "<virtualport"))
        return g_strdup_printf(
            "the bridge %s of its tap %s is gone, which making it and then %s mends", bridge, tap,
            way_back(tap, bridge, domain_xml));
    if (is_down(root, tap))
        return say_down("tap", tap);
    if (is_linux_bridge && is_down(root, bridge))
        return say_down("bridge", bridge);
    if (!g_str_equal(master, bridge) && has_file(root, master, "bridge") && is_down(root, master))
        return say_down("bridge", master);
    return NULL;
}
