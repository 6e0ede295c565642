#include "symbols/guest/linux/programs/program-records.h"

enum {
    NOT_SENT,
    SENT_BOUNDS,
    SENT_NAME
};

void kp_program_records_init(KpProgramRecords *records, KpSink *sink, uint32_t first_file)
{
    *records = (KpProgramRecords){sink, first_file, g_hash_table_new(NULL, NULL)};
}

void kp_program_records_clear(KpProgramRecords *records)
{
    g_clear_pointer(&records->sent, g_hash_table_unref);
}

static void send_mapping(const KpProgramRecords *records, const char *name, GBytes *build_id,
                         const Elf64_Phdr *segment)
{
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;

    mapping.mode = KP_MODE_GUEST_USER;
    mapping.start = kp_program_address(records->next_file, segment->p_vaddr);
    mapping.size = segment->p_filesz;
    mapping.file_offset = segment->p_offset;
    mapping.path = (char *)name;
    if (build_id)
        mapping.build_id.data = (uint8_t *)g_bytes_get_data(build_id, &mapping.build_id.len);
    KP_SINK_SEND(records->sink, MAPPING, mapping, &mapping);
}

uint32_t kp_program_records_add_file(KpProgramRecords *records, const char *name,
                                     const KpElfImage *image)
{
    if (records->next_file >= KP_MAX_PROGRAM_FILES)
        return 0;
    if (!image) {
        send_mapping(records, name, NULL, &(Elf64_Phdr){.p_filesz = KP_UNREAD_FILE_BYTES});
        return records->next_file++;
    }
    KP_EACH_SEGMENT (segment, image)
        if (kp_is_code_segment(segment))
            send_mapping(records, name, image->build_id, segment);
    return records->next_file++;
}

void kp_program_records_add_function(KpProgramRecords *records, uint32_t file,
                                     const KpFunction *function)
{
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;
    unsigned detail = function->name ? SENT_NAME : SENT_BOUNDS;

    symbol.mode = KP_MODE_GUEST_USER;
    symbol.start = kp_program_address(file, function->start);
    symbol.size = function->size_bytes;
    symbol.name = function->name ?: "";
    if (!file || GPOINTER_TO_UINT(
                     g_hash_table_lookup(records->sent, GSIZE_TO_POINTER(symbol.start))) >= detail)
        return;
    g_hash_table_insert(records->sent, GSIZE_TO_POINTER(symbol.start), GUINT_TO_POINTER(detail));
    KP_SINK_SEND(records->sink, SYMBOL, symbol, &symbol);
}
