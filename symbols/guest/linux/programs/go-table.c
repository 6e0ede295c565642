#include "symbols/guest/linux/programs/go-table.h"

#include <string.h>

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define MAX_SEARCHED_BYTES (256 * KP_MIB)
#define MAX_VALUES_BYTES 8192

#define FLAG_OUTERMOST 1
#define FLAG_SWITCHES_STACKS 2

typedef struct {
    uint32_t magic;
    uint16_t zero;
    uint8_t instruction_bytes, pointer_bytes;
    uint64_t n_functions, n_files, text;
    uint64_t names, units, files, values, functions; /* Offsets from this header. */
} Header;

/* The start of what the table has about a function. */
typedef struct {
    int32_t start;
    int32_t name;
    uint32_t unused[2];
    uint32_t frame_sizes;
} Details;

/* The runtime's `moduledata`, from its second word on. Each array is a Go slice. */
typedef struct {
    uint64_t names[3], units[3], files[3], values[3], details[3], functions[3];
    uint64_t buckets, first_pc, last_pc, text;
} Module;

typedef bool (*WordTest)(KpGoTable *table, KpElfImage *image, uint64_t address, uint64_t word);

/* Go's linker writes a note of its own near the ELF header. */
static bool is_go(const KpElfImage *image)
{
    static const char note[] = {4, 0, 0, 0, 'G', 'o', 0, 0};
    uint8_t page[KP_PAGE_BYTES];

    return memmem(page, kp_sparse_read_some(image->file, 0, page, sizeof(page)), note,
                  sizeof(note));
}

/* The table follows the constants, so the search goes backwards. */
static bool search_segment(KpElfImage *image, const Elf64_Phdr *segment, WordTest is_wanted,
                           KpGoTable *table)
{
    uint64_t words[KP_PAGE_BYTES / sizeof(uint64_t)];
    uint64_t end = segment->p_vaddr + MIN(segment->p_filesz, MAX_SEARCHED_BYTES);

    for (uint64_t start; end > segment->p_vaddr; end = start) {
        start = MAX((end - 1) / KP_PAGE_BYTES * KP_PAGE_BYTES, segment->p_vaddr);
        if (!kp_sparse_read(&image->loaded, start, words, end - start))
            continue;
        for (size_t i = (end - start) / sizeof(*words); i-- > 0;)
            if (is_wanted(table, image, start + i * sizeof(*words), words[i]))
                return true;
    }
    return false;
}

/* Searches the segments whose flags, but for the right to read, are these. */
static bool search(KpGoTable *table, KpElfImage *image, uint32_t flags, WordTest is_wanted)
{
    KP_EACH_SEGMENT (segment, image)
        if (segment->p_type == PT_LOAD && (segment->p_flags & ~PF_R) == flags &&
            search_segment(image, segment, is_wanted, table))
            return true;
    return false;
}

/* The runtime's `moduledata` points to the table's parts, and tells where the code starts. */
static bool take_module(KpGoTable *table, KpElfImage *image, uint64_t address, uint64_t word)
{
    Module module;

    if (word != table->names || !kp_sparse_read(&image->loaded, address, &module, sizeof(module)) ||
        module.values[0] != table->values || module.functions[0] != table->functions)
        return false;
    table->text = module.text;
    return true;
}

static bool read_header(KpGoTable *table, KpElfImage *image, uint64_t address)
{
    Header header;

    if (!kp_sparse_read(&image->loaded, address, &header, sizeof(header)) || header.zero ||
        header.pointer_bytes != sizeof(uint64_t) || header.n_functions >= INT32_MAX ||
        header.names - sizeof(header) > 64 || header.units < header.names ||
        header.files < header.units || header.values < header.files ||
        header.functions < header.values)
        return false;
    *table = (KpGoTable){header.text,
                         address + header.names,
                         address + header.values,
                         address + header.functions,
                         (uint32_t)header.n_functions,
                         header.instruction_bytes,
                         header.magic == MAGIC_1_18 ? 37 : 41};
    /* From Go 1.26 the header leaves out where the code starts. */
    return (table->text || search(table, image, PF_W, take_module)) &&
           kp_elf_image_code_left(image, table->text);
}

/* Returns the address of the details, or 0. */
static uint64_t find_details(const KpGoTable *table, KpElfImage *image, uint64_t address,
                             Details *details, int32_t *end)
{
    KpTableEntry entry;

    /* One more entry marks the end of the last function. */
    if (!table->n_functions ||
        !kp_sparse_search(&image->loaded, table->functions, table->n_functions + 1,
                          (int64_t)(address - table->text), &entry, end) ||
        *end == INT32_MAX)
        return 0;

    uint64_t place = table->functions + (uint32_t)entry.details;
    return kp_sparse_read(&image->loaded, place, details, sizeof(*details)) &&
                   details->start == entry.start && entry.start >= 0
               ? place
               : 0;
}

/* A program can hold another Go program among its data. That one's functions start elsewhere. */
static bool is_own(const KpGoTable *table, KpElfImage *image)
{
    uint64_t entry_point = image->header.e_entry;
    KpTableEntry last;
    Details details;
    int32_t end;

    if (kp_sparse_read(&image->loaded, table->functions + table->n_functions * sizeof(last), &last,
                       sizeof(last)) &&
        (uint32_t)last.start > kp_elf_image_code_left(image, table->text))
        return false;
    return !find_details(table, image, entry_point, &details, &end) ||
           table->text + (uint32_t)details.start == entry_point;
}

static bool take_header(KpGoTable *table, KpElfImage *image, uint64_t address, uint64_t word)
{
    return ((uint32_t)word == MAGIC_1_18 || (uint32_t)word == MAGIC_1_20) &&
           read_header(table, image, address) && is_own(table, image);
}

/* A position-independent program has the table among its data, and GNU ld can put it after code. */
bool kp_go_table_read(KpGoTable *table, KpElfImage *image)
{
    if (!is_go(image) || search(table, image, 0, take_header) ||
        search(table, image, PF_W, take_header) || search(table, image, PF_X, take_header))
        return true;
    *table = (KpGoTable){0};
    return false;
}

bool kp_go_table_find(const KpGoTable *table, KpElfImage *image, uint64_t address,
                      KpFunction *function)
{
    Details details;
    int32_t end;

    if (!find_details(table, image, address, &details, &end))
        return false;
    *function =
        (KpFunction){table->text + (uint32_t)details.start, (uint32_t)(end - details.start),
                     kp_sparse_string(&image->loaded, table->names + (uint32_t)details.name)};
    return true;
}

static bool take_number(const uint8_t **at, const uint8_t *end, uint32_t *number)
{
    *number = 0;
    for (unsigned shift = 0; shift < 32 && *at < end; shift += 7) {
        *number |= (uint32_t)(**at & 0x7f) << shift;
        if (*(*at)++ < 0x80)
            return true;
    }
    return false;
}

/* The table has pairs: a change of the size, and the number of instructions for which it holds. */
static bool find_frame_size(const KpGoTable *table, KpElfImage *image, const Details *details,
                            uint64_t offset, uint32_t *size_bytes)
{
    uint8_t bytes[MAX_VALUES_BYTES];
    const uint8_t *at = bytes;
    const uint8_t *end =
        at + kp_sparse_read_some(&image->loaded, table->values + details->frame_sizes, bytes,
                                 sizeof(bytes));
    uint64_t reached = 0;

    *size_bytes = UINT32_MAX;
    for (uint32_t change, length; details->frame_sizes && take_number(&at, end, &change) &&
                                  change && take_number(&at, end, &length);) {
        *size_bytes += change >> 1 ^ -(change & 1);
        reached += (uint64_t)length * table->instruction_bytes;
        if (offset < reached)
            return true;
    }
    return false;
}

static KpFrameRules rules_for(uint64_t frame_bytes)
{
#ifdef __aarch64__
    return (KpFrameRules){.cfa = kp_rule(KP_CFI_SP, frame_bytes, KP_RULE_VALUE),
                          .return_address = frame_bytes ? kp_rule(KP_CFI_SP, 0, KP_RULE_LOADED)
                                                        : kp_rule(KP_CFI_RETURN, 0, KP_RULE_VALUE)};
#else
    return (KpFrameRules){.cfa = kp_rule(KP_CFI_SP, frame_bytes + sizeof(uint64_t), KP_RULE_VALUE),
                          .return_address = kp_rule(KP_CFI_SP, frame_bytes, KP_RULE_LOADED)};
#endif
}

typedef struct {
    Details details;
    uint8_t flags;
    bool has_size;
    uint32_t size_bytes;
} Frame;

static bool find_frame(const KpGoTable *table, KpElfImage *image, uint64_t address, Frame *frame)
{
    int32_t end;
    uint64_t place = find_details(table, image, address, &frame->details, &end);

    if (!place || !kp_sparse_read(&image->loaded, place + table->flags_offset, &frame->flags, 1))
        return false;
    frame->has_size =
        find_frame_size(table, image, &frame->details,
                        address - table->text - (uint32_t)frame->details.start, &frame->size_bytes);
    return true;
}

bool kp_go_table_switches(const KpGoTable *table, KpElfImage *image, uint64_t address,
                          bool *has_frame)
{
    Frame frame;

    if (!find_frame(table, image, address, &frame) || !frame.has_size)
        return false;
    *has_frame = frame.size_bytes != 0;
    return frame.flags & FLAG_SWITCHES_STACKS;
}

/* These leave their goroutine, start the scheduler's stack anew, and never return. */
static bool enters_scheduler(const KpGoTable *table, KpElfImage *image, const Frame *frame)
{
    g_autofree char *name =
        kp_sparse_string(&image->loaded, table->names + (uint32_t)frame->details.name);

    return g_strcmp0(name, "runtime.mcall") == 0 || g_strcmp0(name, "runtime.morestack") == 0;
}

bool kp_go_table_rules(const KpGoTable *table, KpElfImage *image, uint64_t address,
                       KpFrameRules *rules)
{
    Frame frame;

    if (!find_frame(table, image, address, &frame))
        return false;
    *rules = (KpFrameRules){.is_outermost = frame.flags & FLAG_OUTERMOST ||
                                            (frame.flags & FLAG_SWITCHES_STACKS &&
                                             enters_scheduler(table, image, &frame))};
    if (!(frame.flags & (FLAG_OUTERMOST | FLAG_SWITCHES_STACKS)) && frame.has_size)
        *rules = rules_for(frame.size_bytes);
    return true;
}
