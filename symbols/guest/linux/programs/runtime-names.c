#include "symbols/guest/linux/programs/runtime-names.h"

#include <string.h>

#include "base/hash.h"

#define N_KNOWN_BITS 12
/* Past this, the names are forgotten, and those that come again get new addresses. */
#define MAX_NAMES_BYTES (16 * KP_MIB)
/* What the table and the allocator add to a name. */
#define ENTRY_BYTES 48

typedef struct {
    KpRuntimeObject object;
    uint64_t batch;
    uint64_t program_address;
} Known;

struct KpRuntimeNames {
    KpProgramRecords *records;
    GHashTable *addresses; /* By the file and the name, joined. */
    size_t size_bytes;
    GHashTable *next_addresses; /* By the file. */
    uint64_t batch;
    Known known[1 << N_KNOWN_BITS];
};

KpRuntimeNames *kp_runtime_names_new(KpProgramRecords *records)
{
    KpRuntimeNames *names = g_new0(KpRuntimeNames, 1);

    names->records = records;
    names->addresses = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);
    names->next_addresses = g_hash_table_new(kp_text_hash, g_str_equal);
    return names;
}

void kp_runtime_names_start_batch(KpRuntimeNames *names)
{
    names->batch++;
}

static size_t place_of(KpRuntimeObject object)
{
    return object.address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - N_KNOWN_BITS);
}

uint64_t kp_runtime_names_recall(const KpRuntimeNames *names, KpRuntimeObject object)
{
    const Known *known = &names->known[place_of(object)];

    return known->batch == names->batch && memcmp(&known->object, &object, sizeof(object)) == 0
               ? known->program_address
               : 0;
}

/* In the records, each function is one byte long. */
static uint64_t send_name(KpRuntimeNames *names, const char *file, const char *name)
{
    uint64_t address = GPOINTER_TO_SIZE(g_hash_table_lookup(names->next_addresses, file));

    if (!address || kp_address_in_file(address) == UINT32_MAX)
        address = kp_program_address(kp_program_records_add_file(names->records, file, NULL), 0);
    g_hash_table_insert(names->next_addresses, (void *)file, GSIZE_TO_POINTER(address + 1));
    kp_program_records_add_function(names->records, kp_program_file_number(address),
                                    &(KpFunction){kp_address_in_file(address), 1, (char *)name});
    return address;
}

uint64_t kp_runtime_names_add(KpRuntimeNames *names, KpRuntimeObject object, const char *file,
                              const char *name)
{
    g_autofree char *key = g_strconcat(file, name, NULL);
    uint64_t address = GPOINTER_TO_SIZE(g_hash_table_lookup(names->addresses, key));

    if (names->size_bytes > MAX_NAMES_BYTES) {
        g_hash_table_remove_all(names->addresses);
        g_hash_table_remove_all(names->records->sent);
        names->size_bytes = 0;
    }
    if (!address) {
        address = send_name(names, file, name);
        names->size_bytes += ENTRY_BYTES + strlen(key);
        g_hash_table_insert(names->addresses, g_steal_pointer(&key), GSIZE_TO_POINTER(address));
    }
    names->known[place_of(object)] = (Known){object, names->batch, address};
    return address;
}

void kp_runtime_names_free(KpRuntimeNames *names)
{
    g_hash_table_unref(names->addresses);
    g_hash_table_unref(names->next_addresses);
    g_free(names);
}

uint64_t kp_runtime_symbol(const KpRuntime *runtime, const char *name)
{
    uint64_t address = kp_elf_symbols_exported(runtime->symbols, name);

    return address ? runtime->bias + address : 0;
}
