#include "src/guest/program-names.h"

#include <limits.h>

#include "base/notes.h"
#include "base/program-address.h"

#define MAX_RECORD_BYTES 8192
#define MAX_BUILD_ID_BYTES 64
/* Names are never freed, so a guest that keeps running new programs must not add to them for ever.
 */
#define MAX_BYTES_PER_VM ((size_t)16 << 20)

/* Each record is made anew, so that it has no field that was not checked. */

static void send_mapping(KpProgramNames *names, const KpMappingRecord *told, KpSink *sink)
{
    KpMappingRecord mapping = KP_MAPPING_RECORD__INIT;
    /* perf opens the files that an export names, so a forged name must not be a host's path. */
    g_autofree char *name = g_strdelimit(g_strndup(told->path, NAME_MAX), "/", '_');

    mapping.vm = names->vm;
    mapping.mode = KP_MODE_GUEST_USER;
    mapping.start = told->start;
    mapping.size = told->size;
    mapping.file_offset = told->file_offset;
    mapping.path = name;
    if (told->build_id.len <= MAX_BUILD_ID_BYTES)
        mapping.build_id = told->build_id;
    names->last_file = MAX(names->last_file, kp_program_file_number(told->start));
    KP_SINK_SEND(sink, MAPPING, mapping, &mapping);
}

static void send_symbol(const KpProgramNames *names, const KpSymbolRecord *told, KpSink *sink)
{
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;

    symbol.vm = names->vm;
    symbol.mode = KP_MODE_GUEST_USER;
    symbol.start = told->start;
    symbol.size = told->size;
    symbol.name = told->name;
    KP_SINK_SEND(sink, SYMBOL, symbol, &symbol);
}

static bool is_of_programs(const KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_MAPPING)
        return kp_is_program_address(record->mapping->start);
    return record->kind_case == KP_RECORD__KIND_SYMBOL &&
           kp_is_program_address(record->symbol->start);
}

bool kp_program_names_pass_on(KpProgramNames *names, const uint8_t *packed, size_t size_bytes,
                              KpSink *sink)
{
    if (names->size_bytes > MAX_BYTES_PER_VM)
        return true;

    KpRecord *record =
        size_bytes <= MAX_RECORD_BYTES ? kp_record__unpack(NULL, size_bytes, packed) : NULL;
    bool is_good = record && is_of_programs(record);
    if (is_good && record->kind_case == KP_RECORD__KIND_MAPPING)
        send_mapping(names, record->mapping, sink);
    else if (is_good)
        send_symbol(names, record->symbol, sink);
    kp_message_free(record);
    names->size_bytes += size_bytes;
    if (names->size_bytes > MAX_BYTES_PER_VM)
        KP_NOTE(sink, names->vm, TOO_MANY_FUNCTIONS);
    return is_good;
}
