/* kvm/events/event-vendor.h: the CPU vendor's names for this host's events, from libpfm4. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    uint32_t type;
    uint64_t config;
    uint64_t config1;
} KpVendorCode;

/* A KpVendorCode from each of libpfm4's tables for this CPU that has the name; the best first. */
GArray *kp_vendor_event_find(const char *name);
/* Adds a new string for each name, such as inst_retired.any_p. */
void kp_vendor_events_list(GPtrArray *names);
