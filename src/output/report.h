/* src/output/report.h: the flat report of report and top, as text, JSON or CSV. */
#pragma once

#include "src/output/table.h"
#include "src/profile/rows.h"

typedef struct {
    KpRowQuery query;
    size_t limit; /* Rows for each VM; 0 for all. */
} KpReportView;

/* The run, then each VM's heading and rows. */
void kp_report_write_text(const KpNamedProfile *named, const KpReportView *view, FILE *out);

/* Of the guest kernel's samples. NAN if no stacks were taken. */
double kp_complete_share(const KpNamedProfile *named, const KpVmProfile *vm);
/* A "time_s" object. */
json_object *kp_split_json(const KpBudget *budget);
/* Its "vms" are in the order of `named`. */
json_object *kp_report_json(const KpNamedProfile *named, const KpReportView *view);
void kp_report_write_csv(const KpNamedProfile *named, const KpReportView *view, bool with_heading,
                         FILE *out);

/* Each note, with its VM's name, on standard error. Those in `shown`, a set of strings, are not. */
void kp_report_warn(const KpNamedProfile *named, GHashTable *shown);
