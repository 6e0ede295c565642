/* src/cmd/report-heap.h: suits malloc to a short run that builds large tables. */
#pragma once

void kp_report_prepare_heap(void);
