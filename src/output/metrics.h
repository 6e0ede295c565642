/* src/output/metrics.h: the totals in Prometheus's text format. */
#pragma once

#include "src/monitor/monitor.h"

GBytes *kp_metrics_page(const KpMonitorStatus *status);
/* Replaces the file in one step, so that node_exporter never reads half of it. */
bool kp_metrics_write_file(const char *path, GBytes *page, GError **error);
