#include "src/totals/interfaces.h"

#include "base/units.h"

#define MAX_INTERFACES 256
/* Shares of a limit: a rate is at it from the first, or from the second while packets queue. */
#define AT_LIMIT 0.85
#define AT_LIMIT_WITH_BACKLOG 0.5
/* Traffic that exceeds a limit by more than this and a burst must be taking another way. */
#define BEYOND_LIMIT 1.5
#define LARGEST_PACKET_BYTES 65536
/* A limit that drops this share is reached, though TCP or bursts stay far below it on average. */
#define DROPPED 0.01

const KpFlowSettings *kp_flow_settings(const KpInterfaceSettings *settings, KpDirection direction)
{
    static const KpFlowSettings none = KP_FLOW_SETTINGS__INIT;

    return (direction == KP_RECEIVED ? settings->received : settings->sent) ?: &none;
}

bool kp_interface_totals_count_some(const KpVmInterfaceTotals *interfaces)
{
    KP_EACH (const KpInterfaceTotals, interface, interfaces->list)
        if (interface->settings->is_counted)
            return true;
    return false;
}

/* A VM's next process gets other names for its devices, and bonded ones may share an address. */
typedef enum {
    BY_NAME = 1,
    BY_ADDRESS = 2,
    BY_BOTH = BY_NAME | BY_ADDRESS,
} Match;

static bool is_same(const KpInterfaceSettings *earlier, const KpInterfaceSettings *now, Match match)
{
    return (!(match & BY_NAME) || g_str_equal(earlier->name, now->name)) &&
           (!(match & BY_ADDRESS) || (*now->mac && g_str_equal(earlier->mac, now->mac)));
}

/* Moves earlier sums to those interfaces that have none yet, and so no settings either. */
static void take_over(KpVmInterfaceTotals *interfaces, GArray *before, Match match)
{
    for (guint i = 0; i < interfaces->list->len; i++) {
        KpInterfaceTotals *sum = &g_array_index(interfaces->list, KpInterfaceTotals, i);

        KP_EACH (KpInterfaceTotals, earlier, before) {
            if (!sum->settings && earlier->settings &&
                is_same(earlier->settings, interfaces->settings->interfaces[i], match)) {
                *sum = *earlier;
                earlier->settings = NULL;
            }
        }
    }
}

void kp_interface_totals_describe(KpVmInterfaceTotals *interfaces, const KpVmInterfaces *settings)
{
    KpVmInterfaceTotals before = *interfaces;

    interfaces->settings = kp_message_copy(settings);
    interfaces->list = g_array_new(FALSE, TRUE, sizeof(KpInterfaceTotals));
    g_array_set_size(interfaces->list, MIN(settings->n_interfaces, MAX_INTERFACES));
    take_over(interfaces, before.list, BY_BOTH);
    take_over(interfaces, before.list, BY_ADDRESS);
    take_over(interfaces, before.list, BY_NAME);
    for (guint i = 0; i < interfaces->list->len; i++)
        g_array_index(interfaces->list, KpInterfaceTotals, i).settings =
            interfaces->settings->interfaces[i];
    before.problem = NULL;
    kp_interface_totals_clear(&before);
}

static bool is_at_limit(const KpFlowLoad *load, const KpRateLimit *limit, uint64_t offered_packets,
                        const KpInterfacesRecord *record)
{
    double allowed_bytes =
        (double)limit->bytes_per_s * (double)(record->end_ns - record->start_ns) / KP_NS_PER_S;
    double bytes = (double)load->bytes;

    if ((limit->drops || load->held_back) && kp_share(load->tc_dropped, offered_packets) >= DROPPED)
        return true;
    if (limit->drops || (!load->held_back && !record->tc_is_late))
        return false;
    return bytes >= (load->has_backlog ? AT_LIMIT_WITH_BACKLOG : AT_LIMIT) * allowed_bytes &&
           bytes <= BEYOND_LIMIT * allowed_bytes + (double)limit->burst_bytes +
                        (double)limit->assured_burst_bytes + LARGEST_PACKET_BYTES;
}

static void add_flow(KpInterfaceTotals *interface, KpDirection direction, const KpFlowLoad *load,
                     const KpInterfacesRecord *record)
{
    if (!load)
        return;

    KpFlowTotals *sum = &interface->flows[direction];
    const KpRateLimit *limit = kp_flow_settings(interface->settings, direction)->limit;
    uint64_t dropped = load->dropped + load->tc_dropped;
    /* A device counts a packet that enters it before any drop, and one that leaves it after. */
    bool enters = g_str_equal(interface->settings->kind, "macvtap") == (direction == KP_RECEIVED);
    uint64_t offered = enters ? MAX(load->packets, dropped) : load->packets + dropped;

    sum->bytes += load->bytes;
    sum->packets += load->packets;
    sum->errors += load->errors;
    sum->dropped += load->dropped;
    sum->tc_dropped += load->tc_dropped;
    sum->offered_packets += offered;
    sum->passed_bytes +=
        enters && offered ? load->bytes / offered * (offered - dropped) : load->bytes;
    sum->held_back_ns += load->held_back ? record->end_ns - record->start_ns : 0;
    if (limit && limit->bytes_per_s && is_at_limit(load, limit, offered, record)) {
        sum->limited_ns += record->end_ns - record->start_ns;
        sum->limit_dropped += load->tc_dropped;
        sum->reached_limit = limit->bytes_per_s;
    }
}

void kp_interface_totals_add(KpVmInterfaceTotals *interfaces, const KpInterfaceLoad *load,
                             const KpInterfacesRecord *record)
{
    if (!interfaces->list || load->interface >= interfaces->list->len)
        return;

    KpInterfaceTotals *sum = &g_array_index(interfaces->list, KpInterfaceTotals, load->interface);
    add_flow(sum, KP_RECEIVED, load->received, record);
    add_flow(sum, KP_SENT, load->sent, record);
}

void kp_interface_totals_add_time(KpVmInterfaceTotals *interfaces, uint64_t duration_ns)
{
    if (!interfaces->settings || !*interfaces->settings->problem)
        return;
    g_free(interfaces->problem);
    interfaces->problem = g_strdup(interfaces->settings->problem);
    interfaces->problem_ns += duration_ns;
}

void kp_interface_totals_reset(KpVmInterfaceTotals *interfaces)
{
    g_clear_pointer(&interfaces->problem, g_free);
    interfaces->problem_ns = 0;
    KP_EACH (KpInterfaceTotals, interface, interfaces->list)
        *interface = (KpInterfaceTotals){interface->settings};
}

void kp_interface_totals_clear(KpVmInterfaceTotals *interfaces)
{
    g_clear_pointer(&interfaces->settings, kp_message_free);
    g_clear_pointer(&interfaces->list, g_array_unref);
    g_clear_pointer(&interfaces->problem, g_free);
}
