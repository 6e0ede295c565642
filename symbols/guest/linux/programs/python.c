#include "symbols/guest/linux/programs/python.h"

#include <string.h>

#define MAX_INTERPRETERS 16
#define MAX_THREADS 4096
#define MAX_DEPTH 1024
/* The thread has run on since its sample, and may be this much deeper in its stack. */
#define DEEPER_BYTES 16384
#define MAX_CHARACTERS 512

/* These offsets are the same in all known versions. */
#define OBJECT_TYPE 8
#define NEXT_THREAD 8
#define CODE_FILE 112
#define CODE_NAME 120
#define CODE_FULL_NAME 128
#define STRING_LENGTH 16
#define STRING_HASH 24

static const KpPythonLayout layouts[] = {
    {11, 40, 0, 16, .current = 56, 8, 16, .code = 32, 48, .mark = 68, 1, .ascii_text = 48, 72},
    {12, 40, 0, 72, .current = 56, 0, 8, .code = 0, 8, .mark = 70, 3, .ascii_text = 40, 56},
    {13, .current = 72, -1, 8, .code = 0, 8, .mark = 70, 3, .ascii_text = 40, 56},
};

/* From 3.13 the runtime starts with the offsets of its own members. */
static bool read_own_offsets(KpPython *python)
{
    struct {
        char cookie[8];
        uint64_t version, is_free_threaded;
        uint64_t unused[2], first_interpreter;
        uint64_t more_unused[2], next_interpreter, first_thread;
    } told;

    if (!kp_sparse_read(python->memory, python->runtime, &told, sizeof(told)) ||
        memcmp(told.cookie, "xdebugpy", sizeof(told.cookie)) != 0 || told.is_free_threaded)
        return false;
    python->layout.first_interpreter = told.first_interpreter;
    python->layout.next_interpreter = told.next_interpreter;
    python->layout.first_thread = told.first_thread;
    return true;
}

/* Nothing reads Py_Version, so a guest often lacks its page. The file's name then has to do. */
static uint64_t find_minor_version(const KpRuntime *runtime)
{
    uint64_t version = kp_sparse_word(runtime->memory, kp_runtime_symbol(runtime, "Py_Version"), 0);
    const char *named = strstr(runtime->file_name, "python3.");

    if (version)
        return version >> 24 == 3 ? version >> 16 & 0xff : 0;
    return named ? g_ascii_strtoull(named + strlen("python3."), NULL, 10) : 0;
}

KpPython *kp_python_new(const KpRuntime *runtime)
{
    uint64_t minor_version = find_minor_version(runtime);

    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        if (minor_version != layouts[i].minor_version)
            continue;

        KpPython python = {runtime->memory,
                           runtime->names,
                           layouts[i],
                           kp_runtime_symbol(runtime, "_PyRuntime"),
                           kp_runtime_symbol(runtime, "PyCode_Type"),
                           kp_runtime_symbol(runtime, "_PyEval_EvalFrameDefault")};
        if (python.runtime && python.code_type &&
            (python.layout.first_interpreter || read_own_offsets(&python)))
            return KP_NEW(python);
    }
    return NULL;
}

/* Freed code and its strings soon leave their addresses to others, so the check has their content.
 */
static KpListWalk frames_walk(const KpPythonLayout *layout)
{
    return (KpListWalk){.first = layout->first,
                        .next = layout->previous,
                        .item = layout->code,
                        .tag = layout->mark,
                        .checks = {{CODE_FILE, STRING_LENGTH},
                                   {CODE_NAME, STRING_HASH},
                                   {CODE_FULL_NAME, layout->ascii_text}}};
}

static bool is_unchanged(const KpPython *python, KpRuntimeObject code)
{
    KpListWalk walk = frames_walk(&python->layout);
    uint64_t check = 0;

    for (size_t i = 0; i < KP_WALK_CHECKS; i++) {
        uint64_t string = kp_sparse_word(python->memory, code.address, (uint64_t)walk.checks[i][0]);

        check += string + kp_sparse_word(python->memory, string, (uint64_t)walk.checks[i][1]);
    }
    return check == code.check &&
           kp_sparse_word(python->memory, code.address, OBJECT_TYPE) == python->code_type;
}

static uint64_t follow(const KpPython *python, uint64_t base, uint64_t offset,
                       unsigned *n_reads_left)
{
    if (!*n_reads_left)
        return 0;
    --*n_reads_left;
    return kp_sparse_word(python->memory, base, offset);
}

static bool has_stack(const KpPython *python, uint64_t thread, KpStackWindow stack,
                      unsigned *n_reads_left)
{
    uint64_t node = follow(python, thread, (uint64_t)python->layout.current, n_reads_left);

    for (int depth = 0; node && depth < MAX_DEPTH; depth++) {
        if (node - (stack.address - DEEPER_BYTES) < stack.size_bytes + DEEPER_BYTES)
            return true;
        node = follow(python, node, (uint64_t)python->layout.previous_run, n_reads_left);
    }
    return false;
}

bool kp_python_find_thread(const KpPython *python, KpStackWindow stack, unsigned *n_reads_left,
                           KpListWalk *walk)
{
    const KpPythonLayout *layout = &python->layout;
    uint64_t interpreter = follow(python, python->runtime, layout->first_interpreter, n_reads_left);

    for (int i = 0; interpreter && i < MAX_INTERPRETERS; i++) {
        uint64_t thread = follow(python, interpreter, layout->first_thread, n_reads_left);

        for (int j = 0; thread && j < MAX_THREADS; j++) {
            if (has_stack(python, thread, stack, n_reads_left)) {
                *walk = frames_walk(layout);
                walk->root = thread + (uint64_t)layout->current;
                return true;
            }
            thread = follow(python, thread, NEXT_THREAD, n_reads_left);
        }
        interpreter = follow(python, interpreter, layout->next_interpreter, n_reads_left);
    }
    return false;
}

/* A longer string is cut off. */
static bool append_string(const KpPython *python, uint64_t string, GString *text)
{
    struct {
        uint64_t references, type, length, hash, state;
    } header;
    uint8_t units[MAX_CHARACTERS * sizeof(gunichar)];

    if (!kp_sparse_read(python->memory, string, &header, sizeof(header)))
        return false;

    size_t unit_bytes = header.state >> 2 & 7;
    bool is_compact = header.state >> 5 & 1, is_ascii = header.state >> 6 & 1;
    size_t size_bytes = MIN(header.length, MAX_CHARACTERS) * unit_bytes;
    uint64_t start = string + (is_ascii ? python->layout.ascii_text : python->layout.other_text);
    if (!is_compact || !size_bytes || unit_bytes > sizeof(gunichar) ||
        !kp_sparse_read(python->memory, start, units, size_bytes))
        return false;
    for (size_t at = 0; at < size_bytes; at += unit_bytes) {
        gunichar character = 0;

        memcpy(&character, units + at, unit_bytes);
        g_string_append_unichar(text, character && g_unichar_validate(character) ? character : '?');
    }
    return true;
}

uint64_t kp_python_function(const KpPython *python, const KpListNode *frame)
{
    KpRuntimeObject code = {python->memory, frame->item, frame->check};
    uint64_t known = kp_runtime_names_recall(python->names, code);

    if (known)
        return known;
    if (!is_unchanged(python, code))
        return KP_UNKNOWN_PROGRAM_ADDRESS;

    uint64_t file = kp_sparse_word(python->memory, code.address, CODE_FILE);
    uint64_t name = kp_sparse_word(python->memory, code.address, CODE_FULL_NAME);
    /* 3.13 puts such a frame under each __init__. */
    if (file == name)
        return 0;

    /* The guest runs on while the strings are read. */
    g_autoptr(GString) text = g_string_new("py::");
    return append_string(python, name, text) &&
                   append_string(python, file, g_string_append_c(text, ':')) &&
                   is_unchanged(python, code)
               ? kp_runtime_names_add(python->names, code, "[python]", text->str)
               : KP_UNKNOWN_PROGRAM_ADDRESS;
}
