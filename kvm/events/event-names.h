/* kvm/events/event-names.h: the names of events that are the same on every host. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    const char *other_name; /* Or NULL. */
    uint32_t type;
    uint64_t config;
} KpGenericEvent;

/* Hardware events, then software events. The last has no name. */
extern const KpGenericEvent kp_generic_events[];
const KpGenericEvent *kp_generic_event_find(const char *name);

typedef enum {
    KP_CACHE_UNKNOWN,
    KP_CACHE_VALID,
    KP_CACHE_LACKS_OPERATION,
} KpCacheName;

/* Reads CACHE[-OP][-RESULT]. */
KpCacheName kp_cache_event_parse(const char *name, uint64_t *config);
/* Adds a new string for each cache event, in its usual spelling. */
void kp_cache_events_list(GPtrArray *names);
