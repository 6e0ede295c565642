#include "src/files/perf-header.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "src/files/perf-layout.h"

#define MAX_ATTRS 4096
#define MAX_IDS (1024 * 1024)
#define MAX_SECTION_BYTES (16 * 1024 * 1024)
#define PIPE_HEADER_BYTES 16

/* Bytes of the file. Reading past their end gives zeros. */
typedef struct {
    const uint8_t *at;
    size_t size_bytes;
} Cursor;

static Cursor take(Cursor *cursor, uint64_t size_bytes)
{
    Cursor part = {cursor->at, MIN(size_bytes, cursor->size_bytes)};

    cursor->at += part.size_bytes;
    cursor->size_bytes -= part.size_bytes;
    return part;
}

static uint64_t take_number(Cursor *cursor, size_t size_bytes)
{
    Cursor part = take(cursor, size_bytes);
    uint64_t number = 0;

    memcpy(&number, part.at, part.size_bytes);
    return number;
}

static char *text_of(Cursor part)
{
    return g_strndup((const char *)part.at, MIN(part.size_bytes, PATH_MAX));
}

static void take_text(Cursor *cursor, char **text)
{
    g_free(*text);
    *text = text_of(take(cursor, take_number(cursor, sizeof(uint32_t))));
}

static void add_attr(KpPerfHeader *header, Cursor attr_bytes, Cursor ids)
{
    if (header->attrs->len >= MAX_ATTRS)
        return;

    KpPerfAttr *attr = g_new0(KpPerfAttr, 1);
    memcpy(&attr->attr, attr_bytes.at, MIN(attr_bytes.size_bytes, sizeof(attr->attr)));
    attr->layout = kp_perf_layout(&attr->attr);
    g_ptr_array_add(header->attrs, attr);
    while (ids.size_bytes && g_hash_table_size(header->attr_by_id) < MAX_IDS)
        g_hash_table_insert(header->attr_by_id, GSIZE_TO_POINTER(take_number(&ids, 8)), attr);
}

static void add_build_id(KpPerfHeader *header, uint16_t misc, Cursor entry)
{
    enum {
        HAS_SIZE = 1 << 15,
        LONGEST_ID = 20,
        ID_FIELD = 24
    };

    take(&entry, sizeof(uint32_t));
    Cursor id = take(&entry, ID_FIELD);
    if (id.size_bytes == ID_FIELD) {
        size_t id_bytes = misc & HAS_SIZE ? MIN(id.at[LONGEST_ID], LONGEST_ID) : LONGEST_ID;

        g_hash_table_insert(header->build_ids, text_of(entry), g_bytes_new(id.at, id_bytes));
    }
}

static void add_build_ids(KpPerfHeader *header, Cursor entries)
{
    while (entries.size_bytes) {
        take(&entries, sizeof(uint32_t));
        uint16_t misc = take_number(&entries, sizeof(uint16_t));
        uint16_t size_bytes = take_number(&entries, sizeof(uint16_t));

        if (size_bytes < sizeof(struct perf_event_header))
            return;
        add_build_id(header, misc, take(&entries, size_bytes - sizeof(struct perf_event_header)));
    }
}

static void add_event_names(KpPerfHeader *header, Cursor events)
{
    uint32_t n_events = take_number(&events, sizeof(uint32_t));
    uint32_t attr_bytes = take_number(&events, sizeof(uint32_t));

    for (uint32_t i = 0; i < MIN(n_events, header->attrs->len); i++) {
        take(&events, attr_bytes);
        uint64_t n_ids = take_number(&events, sizeof(uint32_t));
        take_text(&events, &((KpPerfAttr *)header->attrs->pdata[i])->name);
        take(&events, n_ids * sizeof(uint64_t));
    }
}

static void add_feature(KpPerfHeader *header, uint64_t feature, Cursor bytes)
{
    if (feature == KP_PERF_FEATURE_BUILD_ID) {
        add_build_ids(header, bytes);
    } else if (feature == KP_PERF_FEATURE_HOST_NAME) {
        take_text(&bytes, &header->host_name);
    } else if (feature == KP_PERF_FEATURE_RELEASE) {
        take_text(&bytes, &header->host_release);
    } else if (feature == KP_PERF_FEATURE_MACHINE) {
        take_text(&bytes, &header->machine);
    } else if (feature == KP_PERF_FEATURE_EVENT_NAMES) {
        add_event_names(header, bytes);
    } else if (feature == KP_PERF_FEATURE_SAMPLE_TIME) {
        header->first_sample_ns = take_number(&bytes, sizeof(uint64_t));
    } else if (feature == KP_PERF_FEATURE_CLOCK) {
        take(&bytes, 2 * sizeof(uint32_t));
        uint64_t unix_ns = take_number(&bytes, sizeof(uint64_t));
        header->unix_minus_run_ns = (int64_t)(unix_ns - take_number(&bytes, sizeof(uint64_t)));
    }
}

void kp_perf_header_add(KpPerfHeader *header, const struct perf_event_header *record,
                        const uint8_t *body)
{
    Cursor bytes = {body, record->size - sizeof(*record)};

    if (record->type == KP_PERF_RECORD_ATTR) {
        Cursor peek = bytes;
        Cursor attr = take(&bytes, take_number(&peek, sizeof(uint64_t)) >> 32);

        add_attr(header, attr, bytes);
    } else if (record->type == KP_PERF_RECORD_BUILD_ID) {
        add_build_id(header, record->misc, bytes);
    } else if (record->type == KP_PERF_RECORD_FEATURE) {
        uint64_t feature = take_number(&bytes, sizeof(uint64_t));

        add_feature(header, feature, bytes);
    }
}

/* Empty if it is not all in the file. The bytes last until the buffer is used again. */
static Cursor read_section(int fd, KpPerfSection section, GByteArray *buffer)
{
    if (section.size_bytes > MAX_SECTION_BYTES || section.offset > INT64_MAX)
        return (Cursor){buffer->data, 0};
    g_byte_array_set_size(buffer, section.size_bytes);
    bool whole =
        pread(fd, buffer->data, buffer->len, (off_t)section.offset) == (ssize_t)buffer->len;
    return (Cursor){buffer->data, whole ? buffer->len : 0};
}

static KpPerfSection take_section(Cursor *cursor)
{
    uint64_t offset = take_number(cursor, sizeof(uint64_t));

    return (KpPerfSection){offset, take_number(cursor, sizeof(uint64_t))};
}

/* Returns where the last section ends. */
static uint64_t read_sections(KpPerfHeader *header, const KpPerfFileHeader *file, int fd)
{
    g_autoptr(GByteArray) table = g_byte_array_sized_new(4096);
    g_autoptr(GByteArray) contents = g_byte_array_sized_new(4096);
    Cursor entries = read_section(fd, file->attrs, table);
    uint64_t ids_bytes = 0;
    struct stat status;

    while (file->attr_bytes > sizeof(KpPerfSection) && entries.size_bytes >= file->attr_bytes &&
           ids_bytes <= MAX_SECTION_BYTES) {
        Cursor attr = take(&entries, file->attr_bytes - sizeof(KpPerfSection));

        add_attr(header, attr, read_section(fd, take_section(&entries), contents));
        ids_bytes += contents->len;
    }
    if (header->unfinished)
        return 0;

    uint64_t features = file->features[0];
    KpPerfSection list = {header->data_end, __builtin_popcountll(features) * sizeof(KpPerfSection)};
    entries = read_section(fd, list, table);
    uint64_t file_bytes = fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    uint64_t end = list.offset + list.size_bytes;

    header->lacks_features = features && !entries.size_bytes;
    for (; features && entries.size_bytes; features &= features - 1) {
        KpPerfSection section = take_section(&entries);

        end = MAX(end, section.offset + section.size_bytes);
        header->lacks_features |= end > file_bytes;
        add_feature(header, __builtin_ctzll(features), read_section(fd, section, contents));
    }
    return end;
}

/* perf may leave a few unused bytes at the end of a file. */
static bool starts_another_file(int fd, uint64_t offset)
{
    char bytes[256];
    ssize_t size_bytes = offset ? pread(fd, bytes, sizeof bytes, (off_t)offset) : 0;

    return size_bytes > 0 && memmem(bytes, size_bytes, KP_PERF_MAGIC, strlen(KP_PERF_MAGIC));
}

static void free_attr(void *attr)
{
    g_free(((KpPerfAttr *)attr)->name);
    g_free(attr);
}

bool kp_perf_header_read(KpPerfHeader *header, KpStream *stream, GError **error)
{
    KpPerfFileHeader file = {0};

    *header = (KpPerfHeader){
        .attrs = g_ptr_array_new_with_free_func(free_attr),
        .attr_by_id = g_hash_table_new(NULL, NULL),
        .build_ids =
            g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref),
        .data_end = UINT64_MAX,
    };
    kp_stream_need(stream, sizeof(file));
    memcpy(&file, stream->bytes, MIN(stream->size_bytes, sizeof(file)));
    if (file.size_bytes == PIPE_HEADER_BYTES)
        return kp_stream_skip(stream, PIPE_HEADER_BYTES) ||
               kp_fail(error, KP_ERROR_MALFORMED, "it is cut off\nCopy the file again.");
    if (lseek(stream->fd, 0, SEEK_CUR) < 0)
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "this perf.data file cannot be read from a pipe\nName the file with -i.");
    if (file.features[0] & UINT64_C(1) << KP_PERF_FEATURE_DIRECTORY)
        return kp_fail(error, KP_ERROR_UNSUPPORTED,
                       "its samples are in other files\nRecord without perf's --threads.");

    header->unfinished = file.data.size_bytes == 0;
    if (!header->unfinished)
        header->data_end = file.data.offset + file.data.size_bytes;
    if (starts_another_file(stream->fd, read_sections(header, &file, stream->fd)))
        return kp_fail(error, KP_ERROR_MALFORMED, KP_PERF_JOINED);
    if (!header->attrs->len || !kp_stream_skip(stream, file.data.offset))
        return kp_fail(error, KP_ERROR_MALFORMED,
                       "its perf.data header is cut off or damaged\n"
                       "Copy the file again, or record again.");
    return true;
}

static char *name_of(const KpPerfAttr *attr)
{
    if (attr->name && *attr->name)
        return g_strdup(attr->name);
    if (attr->attr.type <= PERF_TYPE_SOFTWARE && (uint32_t)attr->attr.config == 0)
        return g_strdup(attr->attr.type == PERF_TYPE_HARDWARE ? "cycles" : "cpu-clock");
    return g_strdup_printf("type %u config 0x%" PRIx64, attr->attr.type,
                           (uint64_t)attr->attr.config);
}

GPtrArray *kp_perf_header_number_events(KpPerfHeader *header)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    KpPerfAttr **attrs = (KpPerfAttr **)header->attrs->pdata;
    g_autofree KpNumberedEvent *numbered = g_new(KpNumberedEvent, header->attrs->len);

    for (unsigned i = 0; i < header->attrs->len; i++) {
        g_autofree char *name = name_of(attrs[i]);

        numbered[i].attr = &attrs[i]->attr;
        attrs[i]->event = kp_event_number(numbered, i, names, name);
    }
    return names;
}

void kp_perf_header_clear(KpPerfHeader *header)
{
    g_ptr_array_unref(header->attrs);
    g_hash_table_unref(header->attr_by_id);
    g_hash_table_unref(header->build_ids);
    g_free(header->host_name);
    g_free(header->host_release);
    g_free(header->machine);
}
