/* src/report/heap.h: suits malloc to a short run that builds large tables. */
#pragma once

#include <stdbool.h>

/* Whether each node has spare huge pages, by the text of /proc/buddyinfo. */
bool kp_has_spare_huge_pages(const char *buddyinfo);
void kp_report_prepare_heap(void);
