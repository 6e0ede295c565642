/* src/output/report.h: the flat report of report and top, as text, JSON or CSV. */
#pragma once

#include "src/output/table.h"
#include "src/profile/rows.h"

/* The run, then each VM's heading and rows. */
void kp_report_write_text(const KpNamedProfile *named, const KpRowQuery *query, FILE *out);

uint64_t kp_total_samples(const KpVmProfile *vm);
/* The shares of the budget's parts. */
json_object *kp_json_budget(const KpBudget *budget);
/* Adds the budget's sums as "time_s" and "on_cpu_s", and the shares of its parts as "budget". */
void kp_json_add_budget(json_object *object, const KpBudget *budget);
/* Adds "exits_estimated" and "blame_estimated". */
void kp_json_add_estimates(json_object *object, const KpTotals *totals);
/* Adds to the document, and frees it. Its "vms" are in the order of `named`. */
void kp_report_write_json(const KpNamedProfile *named, const KpRowQuery *query,
                          json_object *document, FILE *out);
void kp_report_write_csv(const KpNamedProfile *named, const KpRowQuery *query, bool with_heading,
                         FILE *out);

/* Writes each note to standard error, unless it is in `shown`, and adds it there. */
void kp_report_warn(const KpNamedProfile *named, KpNotes *shown);
