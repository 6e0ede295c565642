#include "src/cmd/one-table.h"

void kp_write_one_table(KpTable table, const char *key, KpFormat format)
{
    if (format == KP_FORMAT_JSON) {
        json_object *document = kp_json_document();

        json_object_object_add(document, key, kp_table_json(table, 0));
        kp_json_write(document, stdout);
    } else if (format == KP_FORMAT_CSV) {
        kp_table_write_csv_heading(table, false, stdout);
        kp_table_write_csv_rows(table, 0, NULL, stdout);
    } else {
        kp_table_write_text(table, 0, "", stdout);
    }
}
