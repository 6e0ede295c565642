/* src/monitor/http.h: /metrics, served from GLib's default main context. */
#pragma once

#include <glib.h>

#define KP_HTTP_DEFAULT_ADDRESS "127.0.0.1:9773"

typedef struct KpHttp KpHttp;

/* A new reference to the page. */
typedef GBytes *(*KpPageFunc)(void *data);

/* `address` is ADDR:PORT, [ADDR]:PORT, or PORT on 127.0.0.1. Port 0 takes any free one. */
KpHttp *kp_http_listen(const char *address, KpPageFunc page, void *data, GError **error);
const char *kp_http_url(const KpHttp *http);
void kp_http_free(KpHttp *http);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpHttp, kp_http_free)
