#include "tests/unit/test.h"

#include "base/notes.h"
#include "src/files/message.h"

Test(notes, every_wording_has_its_arguments_and_a_fix)
{
    static const struct {
        const char *code;
        guint n_args;
        const char *wording;
    } rows[] = {
#define KP_NOTE_ROW(CODE, n_args, wording) {#CODE, n_args, wording},
#include "base/note-table.h"
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autofree char *form =
            g_strdup_printf("^[^{}]*(\\{(|error|vm|file|private)\\}[^{}]*){%u}$", rows[i].n_args);

        cr_assert(g_regex_match_simple("^([^<>]|<[^<>|{}]*\\|[^<>|{}]*>)*$", rows[i].wording, 0, 0),
                  "%s", rows[i].code);
        cr_assert(g_regex_match_simple(form, rows[i].wording, 0, 0), "%s", rows[i].code);
        cr_assert(g_regex_match_simple("\n.+\\.$|\\{(error|private)\\}$", rows[i].wording, 0, 0),
                  "%s", rows[i].code);
    }
}

Test(notes, count_one_thing_in_the_singular)
{
    g_autoptr(KpNoteRecord) one = KP_NOTE_NEW(RECORDING_LACKS_CHUNKS, "1");
    g_autoptr(KpNoteRecord) mixed = KP_NOTE_NEW(COMPARISON_LACKS_SAMPLES, "<a|b>", "11", "1");

    cr_assert(
        g_str_has_prefix(one->text, "1 chunk is missing from within the recording, and its "));
    cr_assert(g_str_has_prefix(mixed->text, "the <a|b> lost 11 samples and was throttled 1 time,"));
}

Test(notes, a_name_adds_neither_a_line_nor_a_placeholder)
{
    g_autoptr(KpNoteRecord) note = KP_NOTE_NEW(FILE_REFUSED, "a\n{error}", "old\nCopy it.");

    cr_assert_str_eq(note->text, "a\\x0a{error} is refused: old\nCopy it.");
}

Test(notes, are_kept_and_passed_on_once_for_each_vm)
{
    g_autoptr(KpNotes) next = kp_notes_new(NULL);
    g_autoptr(KpNotes) notes = kp_notes_new(&next->sink);

    KP_NOTE(&notes->sink, 0, NO_KVM);
    KP_NOTE(&notes->sink, KP_NO_VM, NO_KVM);
    cr_assert_eq(next->count, 2);
    kp_notes_drain(next, NULL);
    KP_NOTE(&notes->sink, 0, NO_KVM);
    cr_assert(notes->count == 2 && next->count == 0);
}

static KpRecord *written_and_read(KpNoteRecord *note)
{
    KpRecord record = KP_RECORD__INIT;
    uint8_t packed[512];

    record.kind_case = KP_RECORD__KIND_NOTE;
    record.note = note;
    return kp_record_read(packed, kp_record__pack(&record, packed));
}

Test(notes, of_version_1_keep_their_text_and_are_redacted)
{
    static const char *const cases[][3] = {
        /* The text, its code, and how it starts once redacted. */
        {"the guest kernel's functions have no names: its memory was not read\nRun without it.",
         "NO_GUEST_NAMES", "the guest kernel's functions have no names: its memory was not read"},
        {"no guest stacks or tasks: BPF is turned off\nUnset KVMPROF_NO_BPF.", "NO_SNAPSHOTS",
         "no guest stacks or tasks: BPF is turned off\nUnset"},
        {"it runs without KVM, so all its time is the host's\nStart it with KVM to see its guest.",
         "ERROR", "it runs without KVM"},
        {"/a is refused: acme \xff is refused: it may be of another boot or VM\nCopy it.",
         "FILE_REFUSED", "FILE is refused: it may be"},
        {"acme has no directory for this VM\nMount the guest's root file system at acme/7.",
         "PRIVATE_ERROR", "a message is left out"},
        {"", "PRIVATE_ERROR", "a message is left out"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        KpNoteRecord old = KP_NOTE_RECORD__INIT;

        old.text = (char *)cases[i][0];
        old.has_vm = true;
        old.vm = 3;
        KpRecord *read = written_and_read(&old);
        g_autoptr(KpNoteRecord) shared = kp_note_redact(read->note, NULL, NULL);

        cr_assert(strchr(old.text, '\xff') || g_str_equal(read->note->text, old.text));
        cr_assert_str_eq(read->note->code, cases[i][1]);
        cr_assert(g_str_has_prefix(shared->text, cases[i][2]), "%s", shared->text);
        cr_assert(!strstr(shared->text, "acme") && kp_note_vm(shared) == 3);
        kp_message_free(read);
    }
}

Test(notes, of_a_later_release_are_shown_but_not_shared)
{
    static const char *const codes[] = {"NOT_YET_KNOWN", "NO_KVM"};

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        KpNoteRecord later = KP_NOTE_RECORD__INIT;

        later.code = (char *)codes[i];
        later.text = "acme is slow";
        later.args = (char *[]){"acme"};
        later.n_args = 1;
        KpRecord *read = written_and_read(&later);
        g_autoptr(KpNoteRecord) shared = kp_note_redact(read->note, NULL, NULL);

        cr_assert_str_eq(read->note->text, "acme is slow");
        cr_assert(!strstr(shared->text, "acme") && !strstr(shared->args[0], "acme"));
        kp_message_free(read);
    }
}
