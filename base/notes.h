/*
 * base/notes.h: what the reader of a report should know, as a code and arguments. To add a note,
 * add a row to note-table.h and call KP_NOTE().
 */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "base/record.h"

/* Sends a note about a VM, or about the run with KP_NO_VM. The arguments are strings. */
#define KP_NOTE(sink, vm, CODE, ...) kp_sink_note_take(sink, vm, KP_NOTE_NEW(CODE, __VA_ARGS__))

/* A note to send later. The wrong number of arguments does not compile. */
#define KP_NOTE_NEW(CODE, ...)                                                                     \
    ({                                                                                             \
        const char *note_words[] = {#CODE, __VA_ARGS__};                                           \
        G_STATIC_ASSERT(G_N_ELEMENTS(note_words) == 1 + KP_NOTE_ARGS_##CODE);                      \
        kp_note_new(#CODE, note_words + 1, KP_NOTE_ARGS_##CODE);                                   \
    })

#define KP_NOTE_IS(note, CODE) (KP_NOTE_ARGS_##CODE >= 0 && g_str_equal((note)->code, #CODE))

/* The first argument of NO_SNAPSHOTS where no guest's programs are read. Reports look for it. */
#define KP_PROGRAM_FUNCTIONS "functions of the guests' programs"

/* A number as an argument. */
#define KP_DECIMAL(number) kp_decimal((char[24]){""}, number)

static inline const char *kp_decimal(char text[24], uint64_t number)
{
    (void)snprintf(text, 24, "%" PRIu64, number);
    return text;
}

enum {
#define KP_NOTE_ROW(CODE, n_args, wording) KP_NOTE_ARGS_##CODE = (n_args),
#include "base/note-table.h"
#undef KP_NOTE_ROW
};

/* NULL if the table has no such code, or gives it another number of arguments. */
KpNoteRecord *kp_note_new(const char *code, const char *const *args, size_t n_args);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpNoteRecord, kp_message_free)

/* Sends the note, unless it is NULL, as one about `vm`. The second function also frees it. */
void kp_sink_note(KpSink *sink, uint32_t vm, const KpNoteRecord *note);
void kp_sink_note_take(KpSink *sink, uint32_t vm, KpNoteRecord *note);

/* KP_NO_VM for a note about the run. */
static inline uint32_t kp_note_vm(const KpNoteRecord *note)
{
    return note->has_vm ? note->vm : KP_NO_VM;
}

/*
 * A copy that may be shared. `vm_alias` is NULL if the names of VMs are aliases already. Nothing is
 * kept of a note whose code is unknown.
 */
KpNoteRecord *kp_note_redact(const KpNoteRecord *note,
                             const char *(*vm_alias)(void *data, const char *name), void *data);

/* Distinct notes, in the order of their arrival, up to a limit. */
typedef struct {
    KpSink sink;  /* Takes notes, and ignores other records. */
    KpSink *next; /* Gets each note once; may be NULL. */
    KpNoteRecord **all;
    size_t count;
    bool redacts;
} KpNotes;

KpNotes *kp_notes_new(KpSink *next);
/* Keeps a copy. False if the note is not new, which is how to warn only once. */
bool kp_notes_add(KpNotes *notes, const KpNoteRecord *note);
/* For notes that were made from redacted records: hides the user's files, now and from now on. */
void kp_notes_redact(KpNotes *notes);
/* Sends them all to `sink`, which may be NULL, and forgets them. */
void kp_notes_drain(KpNotes *notes, KpSink *sink);
void kp_notes_free(KpNotes *notes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpNotes, kp_notes_free)
