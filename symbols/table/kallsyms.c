#include "symbols/table/kallsyms.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"

#define CHUNK_BYTES ((size_t)64 << 10)
#define MAX_MODULE_NAME 64
#define MAX_FIELDS 7
#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

typedef struct {
    char *text;
    size_t length;
} Field;

typedef struct Reader Reader;

typedef struct {
    /* False if the fields are not a line of this format. */
    bool (*take)(Reader *reader, Field *fields, size_t n_fields);
    const char *path;
    const char *example;
} Format;

struct Reader {
    const Format *format;
    KpSymtab *symtab;
    size_t line;
    size_t n_taken;
    size_t stray_line; /* The first malformed line after the list began, or 0. */
    uint64_t address_bits;
};

/* Parses eight hex digits at once, since this is most of the work of reading a table. */
static inline bool parse_eight_digits(const char *text, uint64_t *value)
{
    uint64_t word = 0;

    memcpy(&word, text, sizeof word);
    word = GUINT64_FROM_BE(word);

    uint64_t lower = word | EACH_BYTE(0x20);
    uint64_t digits = (word + EACH_BYTE(0x80 - '0')) & ~(word + EACH_BYTE(0x7f - '9'));
    uint64_t letters = (lower + EACH_BYTE(0x80 - 'a')) & ~(lower + EACH_BYTE(0x7f - 'f'));
    if (((digits | letters) & ~word & EACH_BYTE(0x80)) != EACH_BYTE(0x80))
        return false;

    word = (word & EACH_BYTE(0x0f)) + (letters >> 7 & EACH_BYTE(1)) * 9;
    word = (word | word >> 4) & UINT64_C(0x00ff00ff00ff00ff);
    word = (word | word >> 8) & UINT64_C(0x0000ffff0000ffff);
    *value = *value << 32 | (uint32_t)(word | word >> 16);
    return true;
}

/* Kernels print every digit, so an address of another length has been damaged. */
static inline bool parse_address(Field field, uint64_t *address)
{
    *address = 0;
    if (field.length > 2 && field.text[0] == '0' && (field.text[1] | 0x20) == 'x') {
        field.text += 2;
        field.length -= 2;
    }
    if (field.length == 16)
        return parse_eight_digits(field.text, address) &&
               parse_eight_digits(field.text + 8, address);
    if (field.length == 8)
        return parse_eight_digits(field.text, address);
    return strcmp(field.text, "(null)") == 0; /* Zero, before Linux 4.15. */
}

static bool take_symbol(Reader *reader, Field *fields, size_t n_fields)
{
    KpSymbol symbol = {0};

    if (n_fields == 2 && fields[0].length == 1 && strchr("Uwv", fields[0].text[0]))
        return true; /* nm lists an undefined symbol without an address. */
    if (n_fields < 3 || n_fields > 4 || fields[1].length != 1 ||
        !parse_address(fields[0], &symbol.address))
        return false;
    if (n_fields == 4) {
        Field module = fields[3];

        if (module.length < 3 || module.length > MAX_MODULE_NAME + 2 || module.text[0] != '[' ||
            module.text[module.length - 1] != ']')
            return false;
        module.text[module.length - 1] = '\0';
        symbol.module = module.text + 1;
    }
    symbol.type = fields[1].text[0];
    symbol.name = fields[2].text;
    kp_symtab_add_counted(reader->symtab, &symbol, fields[2].length);
    reader->address_bits |= symbol.address;
    return true;
}

static bool take_module(Reader *reader, Field *fields, size_t n_fields)
{
    guint64 size_bytes = 0;
    uint64_t start = 0;

    if (n_fields < 6 || fields[0].length > MAX_MODULE_NAME ||
        !g_ascii_string_to_unsigned(fields[1].text, 10, 0, UINT32_MAX, &size_bytes, NULL) ||
        !parse_address(fields[5], &start))
        return false;
    kp_symtab_add_module(reader->symtab, fields[0].text, start, size_bytes);
    reader->address_bits |= start;
    return true;
}

/* Finds the next space or control character. The caller ensures that there is one, followed by 8
 * readable bytes. */
static char *field_end(char *text)
{
    for (;; text += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, text, sizeof word);
        word = GUINT64_FROM_LE(word);

        uint64_t low = (word - EACH_BYTE(' ' + 1)) & ~word & EACH_BYTE(0x80);
        if (low)
            return text + __builtin_ctzll(low) / 8;
    }
}

static bool ends_line(char c)
{
    return c == '\n' || c == '\r';
}

/* Ends each field with a NUL, and returns the start of the next line. */
static char *split_line(char *text, Field *fields, size_t *n_fields)
{
    for (*n_fields = 0;;) {
        char *end = field_end(text);
        char separator = *end;

        if (end > text && *n_fields < MAX_FIELDS)
            fields[(*n_fields)++] = (Field){text, (size_t)(end - text)};
        *end = '\0';
        text = end + 1;
        if (ends_line(separator))
            return text + (separator == '\r' && *text == '\n');
    }
}

/* A damaged line inside the list is an error, since skipping it would give its function's samples
 * to the function before. */
static bool take_lines(Reader *reader, char *text, const char *end, GError **error)
{
    while (text < end) {
        Field fields[MAX_FIELDS];
        size_t n_fields = 0;

        text = split_line(text, fields, &n_fields);
        reader->line++;
        if (n_fields == 0 || fields[0].text[0] == '#')
            continue;
        if (!reader->format->take(reader, fields, n_fields)) {
            if (reader->n_taken && !reader->stray_line)
                reader->stray_line = reader->line;
        } else if (reader->stray_line) {
            return kp_fail(error, KP_ERROR_MALFORMED,
                           "line %zu is not of the form '%s'\nCopy %s again, or remove that line.",
                           reader->stray_line, reader->format->example, reader->format->path);
        } else {
            reader->n_taken++;
        }
    }
    return true;
}

static bool check_start(char *text, size_t size_bytes, GError **error)
{
    if (size_bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        memset(text, ' ', 3);
    if (size_bytes >= 4 && memcmp(text, "\177ELF", 4) == 0)
        return kp_fail(error, KP_ERROR_MALFORMED,
                       "it is an ELF file, not text\nGive a kernel with --guestvmlinux.");
    if (memchr(text, '\0', size_bytes))
        return kp_fail(error, KP_ERROR_MALFORMED,
                       "it is not plain text\n"
                       "Unpack it if it is compressed, or save it as UTF-8 if it is UTF-16.");
    if (strstr(text, "The real System.map is in"))
        return kp_fail(error, KP_ERROR_MALFORMED,
                       "it is only Debian's placeholder for a System.map\n"
                       "The real one is in the kernel's -dbg package, under /usr/lib/debug/boot.");
    return true;
}

/*
 * Whether the last line, which has no newline, may lack a part of its function's name or module.
 * A whole list ends with a module, with data, or with a label such as _etext.
 */
static bool may_be_cut(const char *line)
{
    char type = 0;
    int name_at = 0;

    line += strspn(line, " \t");
    return strspn(line, "0123456789abcdefABCDEFx") >= 8 &&
           sscanf(line, "%*s %c %n", &type, &name_at) == 1 && strchr("tTwW", type) &&
           !strpbrk(line, "]\r") &&
           !g_regex_match_simple("^_\\w*text\\b", line + name_at, G_REGEX_RAW, 0);
}

/* The length of the whole lines. A CR at the very end may be half of a CRLF. */
static size_t whole_lines(const char *text, size_t size_bytes)
{
    if (size_bytes && text[size_bytes - 1] == '\r')
        size_bytes--;
    while (size_bytes && !ends_line(text[size_bytes - 1]))
        size_bytes--;
    return size_bytes;
}

static bool read_lines(Reader *reader, FILE *file, GError **error)
{
    g_autofree char *buffer = g_malloc0(CHUNK_BYTES + 2 * sizeof(uint64_t));
    size_t held = 0;

    for (size_t total = 0; !feof(file);) {
        size_t got = fread(buffer + held, 1, CHUNK_BYTES - held, file);

        if (ferror(file))
            return kp_fail(error, KP_ERROR_FAILED, "%s\nCheck that it is a readable file.",
                           g_strerror(errno));
        if (total == 0 && !check_start(buffer, got, error))
            return false;
        total += got;
        held += got;
        buffer[held] = '\0';
        bool is_cut = feof(file) && may_be_cut(buffer + whole_lines(buffer, held));
        if (feof(file))
            buffer[held++] = '\n';

        size_t whole = whole_lines(buffer, held);
        if (!take_lines(reader, buffer, buffer + whole, error))
            return false;
        if (is_cut)
            return kp_fail(error, KP_ERROR_MALFORMED,
                           "it is cut off in line %zu\n"
                           "Copy %s again. If that line is whole, end it with a newline.",
                           reader->line, reader->format->path);
        if (!whole || total > KP_MAX_SYMBOL_TEXT_BYTES || reader->n_taken > KP_MAX_TEXT_SYMBOLS)
            return kp_fail(error, KP_ERROR_LIMIT,
                           "it has over %d lines, %zu MiB, or %zu KiB in one line\n"
                           "Check that it is a copy of %s.",
                           KP_MAX_TEXT_SYMBOLS, KP_MAX_SYMBOL_TEXT_BYTES >> 20, CHUNK_BYTES >> 10,
                           reader->format->path);
        held -= whole;
        memmove(buffer, buffer + whole, held);
    }
    return true;
}

static KpSymtab *read_table(const Format *format, FILE *file, GError **error)
{
    g_autoptr(KpSymtab) symtab = kp_symtab_new();
    Reader reader = {.format = format, .symtab = symtab};

    if (!read_lines(&reader, file, error))
        return NULL;
    /* A kernel with no modules has an empty list of them. */
    if (reader.n_taken == 0 && (format->take != take_module || reader.line > 1))
        return kp_fail_as(NULL, error, KP_ERROR_MALFORMED,
                          "it has no line of the form '%s'\n"
                          "Copy %s with cat, as root: scp and rsync can give an empty file.",
                          format->example, format->path);
    if (reader.n_taken && !reader.address_bits)
        return kp_fail_as(NULL, error, KP_ERROR_PERMISSION,
                          "every address is zero: the kernel hid them from a reader without root\n"
                          "Read %s again as root, with kernel.kptr_restrict below 2.",
                          format->path);
    kp_symtab_finish(symtab);
    return g_steal_pointer(&symtab);
}

KpSymtab *kp_kallsyms_read(FILE *file, GError **error)
{
    static const Format format = {take_symbol, "/proc/kallsyms", "ADDRESS TYPE NAME [MODULE]"};
    g_autoptr(KpSymtab) symtab = read_table(&format, file, error);

    if (symtab && kp_symtab_n_functions(symtab) == 0)
        return kp_fail_as(NULL, error, KP_ERROR_MALFORMED,
                          "it lists no function\nCopy the guest's /proc/kallsyms as root.");
    return g_steal_pointer(&symtab);
}

KpSymtab *kp_modules_read(FILE *file, GError **error)
{
    static const Format format = {take_module, "/proc/modules",
                                  "NAME SIZE USES USERS STATE ADDRESS"};

    return read_table(&format, file, error);
}
