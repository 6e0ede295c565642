#include "src/names/announcer.h"

static bool was_sent(const KpAnnouncer *announcer, uint32_t function)
{
    return announcer->sent[function / 8] >> function % 8 & 1;
}

static void mark_sent(KpAnnouncer *announcer, uint32_t function)
{
    announcer->sent[function / 8] |= (uint8_t)(1U << function % 8);
}

void kp_announcer_list_sent(const KpAnnouncer *announcer, GArray *symbols)
{
    uint32_t n_functions = announcer->symtab ? kp_symtab_n_functions(announcer->symtab) : 0;

    for (uint32_t i = 0; i < n_functions; i++) {
        if (was_sent(announcer, i)) {
            KpSymbol symbol = kp_symtab_function(announcer->symtab, i);

            g_array_append_val(symbols, symbol);
        }
    }
}

void kp_announcer_set(KpAnnouncer *announcer, const KpSymtab *symtab, uint64_t offset)
{
    g_autoptr(GArray) sent = g_array_new(false, false, sizeof(KpSymbol));
    g_autoptr(KpSymtab) old = announcer->symtab;

    if (symtab)
        kp_announcer_list_sent(announcer, sent);
    g_free(announcer->sent);
    announcer->symtab = symtab ? kp_symtab_slide(symtab, (int64_t)offset) : NULL;
    announcer->sent = symtab ? g_malloc0(kp_symtab_n_functions(symtab) / 8 + 1) : NULL;
    for (unsigned i = 0; symtab && i < sent->len; i++) {
        const KpSymbol *before = &g_array_index(sent, KpSymbol, i);
        uint32_t function = kp_symtab_locate(announcer->symtab, before->address);

        if (function == KP_NO_FUNCTION)
            continue;
        KpSymbol now = kp_symtab_function(announcer->symtab, function);
        if (now.address == before->address && now.size_bytes <= before->size_bytes &&
            g_str_equal(now.name, before->name))
            mark_sent(announcer, function);
    }
}

bool kp_announce(KpAnnouncer *announcer, uint64_t address)
{
    uint32_t function =
        announcer->symtab ? kp_symtab_locate(announcer->symtab, address) : KP_NO_FUNCTION;

    if (function == KP_NO_FUNCTION)
        return false;
    if (was_sent(announcer, function))
        return true;

    KpSymbol symbol = kp_symtab_function(announcer->symtab, function);
    if (announcer->which == (symbol.module ? KP_ANNOUNCE_KERNEL : KP_ANNOUNCE_MODULES))
        return false;
    mark_sent(announcer, function);
    if (!symbol.module)
        symbol.module = announcer->module;
    kp_send_symbol(announcer->sink, announcer->space, &symbol);
    return true;
}

static char *or_empty(const char *text)
{
    return (char *)(text ? text : "");
}

void kp_send_symbol(KpSink *sink, KpSpace space, const KpSymbol *symbol)
{
    KpSymbolRecord record = KP_SYMBOL_RECORD__INIT;

    record.vm = space.vm;
    record.boot = space.boot;
    record.mode = space.mode;
    record.start = symbol->address;
    record.size = symbol->size_bytes;
    record.name = or_empty(symbol->name);
    record.module = or_empty(symbol->module);
    KP_SINK_SEND(sink, SYMBOL, symbol, &record);
}

void kp_send_kernel(KpSink *sink, KpSpace space, const char *source, const char *release,
                    GBytes *build_id, const KpSymbol *anchor)
{
    KpKernelRecord record = KP_KERNEL_RECORD__INIT;

    record.vm = space.vm;
    record.boot = space.boot;
    record.mode = space.mode;
    record.source = or_empty(source);
    record.release = or_empty(release);
    if (build_id)
        record.build_id.data = (uint8_t *)g_bytes_get_data(build_id, &record.build_id.len);
    if (anchor) {
        record.anchor_symbol = or_empty(anchor->name);
        record.anchor_address = anchor->address;
    }
    KP_SINK_SEND(sink, KERNEL, kernel, &record);
}

void kp_pending_add(GHashTable *pending, uint64_t address)
{
    if (address && g_hash_table_size(pending) < KP_MAX_PENDING)
        g_hash_table_add(pending, GSIZE_TO_POINTER(address));
}
