#include "src/output/vm-tables.h"

#include "base/text.h"

void kp_vm_tables_write(const KpVmTables *tables, const KpPaths *paths, KpFormat format,
                        json_object *document, FILE *out)
{
    KpJsonVms vms = {0};
    KpTable table = tables->layout;

    kp_json_put(document, "duration_s", kp_json_seconds(paths->profile->duration_ns));
    kp_json_put(document, "event", kp_json_text(paths->profile->event));
    kp_json_put(document, "lost_samples", kp_json_count(paths->profile->lost_samples));
    kp_json_put(document, "throttles", kp_json_count(paths->profile->totals->sum.throttles));
    kp_json_put_run_notes(document, paths->profile->notes);
    if (format == KP_FORMAT_JSON)
        vms = kp_json_begin_vms(document, out);
    else
        json_object_put(document);
    if (format == KP_FORMAT_CSV)
        kp_table_write_csv_heading(table, true, out);

    for (guint i = 0; i < paths->vms->len; i++) {
        const KpVmPaths *vm = &g_array_index(paths->vms, KpVmPaths, i);
        g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, table.row_bytes);
        g_autoptr(GStringChunk) strings = g_string_chunk_new(4096);
        g_autofree char *caption = tables->fill(paths, vm, tables->data, rows, strings);

        table.rows = rows->data;
        table.n_rows = rows->len;
        if (format == KP_FORMAT_JSON) {
            json_object *object = kp_json_vm(vm->record);

            if (tables->lead)
                tables->lead(vm, tables->data, object, NULL);
            kp_json_put(object, tables->key, kp_table_json(table, tables->limit));
            kp_json_add_vm(&vms, object);
        } else if (format == KP_FORMAT_CSV) {
            kp_table_write_csv_rows(table, tables->limit, vm->title, out);
        } else {
            fprintf(out, "%s%s", i ? "\n" : "", kp_shown(vm->title));
            if (tables->lead)
                tables->lead(vm, tables->data, NULL, out);
            fprintf(out, ": %s\n", caption);
            if (rows->len)
                kp_table_write_text(table, tables->limit, "  ", out);
        }
    }
    if (format == KP_FORMAT_JSON)
        kp_json_end_vms(&vms);
}
