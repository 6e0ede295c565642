/*
 * base/hash.h: hashes for keys that a guest or a file chooses. GLib's own have no seed, so such
 * keys can be made to collide. These differ in each run, so no output may follow a table's order.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

/* `earlier` is the hash of a key's other parts, or 0. */
guint kp_hash_bytes(guint earlier, const void *bytes, size_t size_bytes);
/* These two stand in for GLib's hashes of a string and of a GBytes. */
guint kp_text_hash(const void *text);
guint kp_bytes_hash(const void *bytes);

typedef struct KpTextSet KpTextSet;

KpTextSet *kp_text_set_new(void);
/* A copy that lasts as long as the set. Equal texts give equal pointers. */
const char *kp_text_set_add(KpTextSet *set, const char *text);
void kp_text_set_free(KpTextSet *set);
