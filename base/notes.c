#include "base/notes.h"

#include "base/text.h"

#define MAX_NOTES 4096
#define LEFT_OUT "a message is left out, since it may hold names\nRun without --redact to see it."

static const char *wording_of(const char *code, size_t n_args)
{
    static const struct {
        const char *code;
        size_t n_args;
        const char *wording;
    } rows[] = {
#define KP_NOTE_ROW(CODE, n_args, wording) {#CODE, n_args, wording},
#include "base/note-table.h"
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        if (rows[i].n_args == n_args && g_str_equal(rows[i].code, code))
            return rows[i].wording;
    return NULL;
}

/* Appends the wording up to its next placeholder, with one form of each <one|many>. */
static const char *append_words(GString *text, const char *words, bool is_one)
{
    for (; *words && *words != '{'; words++) {
        if (*words != '<') {
            g_string_append_c(text, *words);
            continue;
        }
        const char *form = (is_one ? words : strchr(words, '|')) + 1;
        g_string_append_len(text, form, (gssize)strcspn(form, "|>"));
        words = strchr(words, '>');
    }
    return words;
}

KpNoteRecord *kp_note_new(const char *code, const char *const *args, size_t n_args)
{
    const char *rest = wording_of(code, n_args);
    if (!rest)
        return NULL;

    g_autoptr(GString) text = g_string_new(NULL);
    rest = append_words(text, rest, false);
    for (size_t i = 0; i < n_args; i++) {
        bool has_lines = g_str_has_prefix(rest, "{error}") || g_str_has_prefix(rest, "{private}");
        g_autofree char *shown = has_lines ? g_strdup(args[i]) : kp_printable(args[i]);

        g_string_append(text, shown);
        rest = append_words(text, strchr(rest, '}') + 1, g_str_equal(args[i], "1"));
    }

    KpNoteRecord note = KP_NOTE_RECORD__INIT;
    note.text = text->str;
    note.code = (char *)code;
    note.args = (char **)args;
    note.n_args = n_args;
    return kp_message_copy(&note);
}

void kp_sink_note(KpSink *sink, uint32_t vm, const KpNoteRecord *note)
{
    if (!note)
        return;

    KpNoteRecord addressed = *note;
    addressed.has_vm = vm != KP_NO_VM;
    addressed.vm = addressed.has_vm ? vm : 0;
    KP_SINK_SEND(sink, NOTE, note, &addressed);
}

void kp_sink_note_take(KpSink *sink, uint32_t vm, KpNoteRecord *note)
{
    kp_sink_note(sink, vm, note);
    kp_message_free(note);
}

KpNoteRecord *kp_note_redact(const KpNoteRecord *note,
                             const char *(*vm_alias)(void *data, const char *name), void *data)
{
    const char *at = wording_of(note->code, note->n_args);
    g_autofree const char **args = g_new(const char *, note->n_args + 1);

    for (size_t i = 0; at && i < note->n_args; i++, at++) {
        at = strchr(at, '{');
        if (g_str_has_prefix(at, "{vm}") && vm_alias)
            args[i] = vm_alias(data, note->args[i]);
        else if (g_str_has_prefix(at, "{file}"))
            args[i] = "FILE";
        else
            args[i] = g_str_has_prefix(at, "{private}") ? LEFT_OUT : note->args[i];
    }

    KpNoteRecord *shared =
        at ? kp_note_new(note->code, args, note->n_args) : KP_NOTE_NEW(ERROR, LEFT_OUT);
    shared->has_vm = note->has_vm;
    shared->vm = note->vm;
    return shared;
}

bool kp_notes_add(KpNotes *notes, const KpNoteRecord *note)
{
    if (notes->count == MAX_NOTES)
        return false;

    g_autoptr(KpNoteRecord) copy =
        notes->redacts ? kp_note_redact(note, NULL, NULL) : kp_message_copy(note);
    for (size_t i = 0; i < notes->count; i++)
        if (kp_note_vm(notes->all[i]) == kp_note_vm(copy) &&
            g_str_equal(notes->all[i]->text, copy->text))
            return false;
    KP_SINK_SEND(notes->next, NOTE, note, copy);
    notes->all = g_renew(KpNoteRecord *, notes->all, notes->count + 1);
    notes->all[notes->count++] = g_steal_pointer(&copy);
    return true;
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_NOTE)
        kp_notes_add((KpNotes *)sink, record->note);
}

KpNotes *kp_notes_new(KpSink *next)
{
    return KP_NEW((KpNotes){{take_record}, next});
}

void kp_notes_redact(KpNotes *notes)
{
    notes->redacts = true;
    kp_notes_drain(notes, &notes->sink);
}

void kp_notes_drain(KpNotes *notes, KpSink *sink)
{
    g_autofree KpNoteRecord **all = g_steal_pointer(&notes->all);
    size_t count = notes->count;

    notes->count = 0;
    for (size_t i = 0; i < count; i++)
        kp_sink_note_take(sink, kp_note_vm(all[i]), all[i]);
}

void kp_notes_free(KpNotes *notes)
{
    if (notes)
        kp_notes_drain(notes, NULL);
    g_free(notes);
}
