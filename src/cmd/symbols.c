/* kvmprof symbols: each guest's kernel, and the names that are known for it. */
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "src/cmd/command.h"
#include "src/output/table.h"
#include "src/profile/guest-kernels.h"
#include "symbols/kallsyms-tables.h"

static gboolean dump;

typedef struct {
    KpVmRecord record;
    uint64_t pid;
    const char *release;
    char *build_id;
    const char *source;
    uint64_t n_symbols;
    uint64_t n_modules;
    const char *problem;
    const KpSymtab *tables[2];
} Row;

static const KpColumn columns[] = {
    {"name", "NAME", KP_COLUMN_TEXT, offsetof(Row, record.name)},
    {"uuid", NULL, KP_COLUMN_TEXT, offsetof(Row, record.uuid)},
    {"pid", NULL, KP_COLUMN_COUNT, offsetof(Row, pid)},
    {"release", "KERNEL", KP_COLUMN_TEXT, offsetof(Row, release)},
    {"source", "SOURCE", KP_COLUMN_TEXT, offsetof(Row, source)},
    {"symbol_count", "SYMBOLS", KP_COLUMN_COUNT, offsetof(Row, n_symbols)},
    {"module_count", "MODULES", KP_COLUMN_COUNT, offsetof(Row, n_modules)},
    {"build_id", "BUILD ID", KP_COLUMN_TEXT, offsetof(Row, build_id)},
    {"problem", NULL, KP_COLUMN_TEXT, offsetof(Row, problem)},
};

static char *hex_text(GBytes *bytes)
{
    size_t size_bytes = 0;
    const uint8_t *data = bytes ? g_bytes_get_data(bytes, &size_bytes) : NULL;
    GString *text = g_string_new(NULL);

    for (size_t i = 0; i < size_bytes; i++)
        g_string_append_printf(text, "%02x", data[i]);
    return g_string_free(text, false);
}

static Row row_of(const KpVm *vm, const KpGuestKernel *kernel)
{
    Row row = {vm->record, vm->record.pid, .n_symbols = KP_UNKNOWN, .n_modules = KP_UNKNOWN};

    if (!kernel || !kernel->symbols) {
        row.problem = kernel ? kernel->problem
                             : "--no-guest-memory leaves no names\nGive --guestkallsyms with it.";
        return row;
    }
    row.release = kernel->release;
    row.build_id = hex_text(kernel->build_id);
    row.source = "guest memory";
    row.tables[0] = kernel->symbols;
    row.tables[1] = kernel->module_symbols;
    row.n_symbols = kp_symtab_count(kernel->symbols) + kp_symtab_count(kernel->module_symbols);
    if (kernel->has_btf)
        row.n_modules = kernel->modules->len;
    else
        row.problem = KP_NO_BTF_PROBLEM;
    return row;
}

static void clear_row(void *row)
{
    g_free(((Row *)row)->build_id);
}

static char *problem_text(const Row *row)
{
    g_autofree char *name = kp_printable(row->record.name);

    return g_strdup_printf("%s: %s", name, row->problem);
}

static void write_kallsyms(const KpSymtab *symtab)
{
    for (size_t i = 0; symtab && i < kp_symtab_count(symtab); i++) {
        KpSymbol symbol = kp_symtab_get(symtab, i);
        g_autofree char *escaped =
            kp_is_kernel_name(symbol.name, strlen(symbol.name)) ? NULL : kp_printable(symbol.name);
        g_autofree char *module = symbol.module ? kp_printable(symbol.module) : NULL;

        printf("%016" PRIx64 " %c %s", symbol.address, symbol.type, escaped ? escaped : symbol.name);
        if (module)
            printf("\t[%s]", module);
        putchar('\n');
    }
}

static bool write_rows(GArray *rows, KpFormat format, GError **error)
{
    KpTable table = KP_TABLE(columns, rows);
    const Row *all = (const Row *)rows->data;

    if (dump && !all[0].source) {
        g_autofree char *text = problem_text(&all[0]);
        return kp_fail(error, KP_ERROR_NOT_FOUND, "%s", text);
    }
    if (dump) {
        write_kallsyms(all[0].tables[0]);
        write_kallsyms(all[0].tables[1]);
    } else if (format == KP_FORMAT_JSON) {
        json_object *document = kp_json_document();

        json_object_object_add(document, "vms", kp_table_json(table, 0));
        kp_json_write(document, stdout);
    } else if (format == KP_FORMAT_CSV) {
        kp_table_write_csv_heading(table, false, stdout);
        kp_table_write_csv_rows(table, 0, NULL, stdout);
    } else {
        kp_table_write_text(table, 0, "", stdout);
    }
    for (guint i = 0; i < rows->len && format == KP_FORMAT_TEXT; i++) {
        g_autofree char *text = all[i].problem ? problem_text(&all[i]) : NULL;

        if (text)
            kp_warn(text);
    }
    return true;
}

static bool run(const KpOptions *options, GError **error)
{
    if (dump && options->format != KP_FORMAT_TEXT)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--dump prints kallsyms lines and no other format\nLeave out --format.");

    g_autoptr(KpVms) vms = kp_vms_open(&options->target, error);
    if (!vms)
        return false;

    const GPtrArray *list = kp_vms_list(vms);
    if (dump && list->len != 1)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--dump prints the symbols of one VM, and there are %u\n"
                       "Choose one with --domain or --pid.",
                       list->len);

    g_autoptr(KpGuestKernels) kernels =
        options->live.no_guest_memory ? NULL : kp_guest_kernels_new(vms, KP_READ_NAMES);
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(Row));
    g_array_set_clear_func(rows, clear_row);
    if (kernels)
        kp_guest_kernels_wait(kernels, UINT64_MAX);
    for (guint i = 0; i < list->len; i++) {
        const KpVm *vm = list->pdata[i];
        Row row = row_of(vm, kernels ? kp_guest_kernels_get(kernels, vm->record.vm) : NULL);

        g_array_append_val(rows, row);
    }
    return write_rows(rows, options->format, error);
}

const KpCommand kp_cmd_symbols = {
    .name = "symbols",
    .summary = "Show each guest's kernel and where its names come from",
    .examples = "  kvmprof symbols\n"
                "  kvmprof symbols --domain vm1 --dump >vm1.kallsyms\n",
    .option_sets = KP_OPT_TARGET | KP_OPT_FORMAT | KP_OPT_GUEST_MEMORY,
    .entries = (const GOptionEntry[]){{"dump", 0, 0, G_OPTION_ARG_NONE, &dump,
                                       "Print one VM's symbols as /proc/kallsyms lines", NULL},
                                      {NULL}},
    .run = run,
};
