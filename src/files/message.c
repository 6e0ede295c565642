#include "src/files/message.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/notes.h"
#include "src/files/version-1.h"

#define MAX_UNPACKED_RECORD_BYTES ((size_t)256 << 20)

void **kp_message_values(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                         size_t *n_values)
{
    void **values = G_STRUCT_MEMBER_P(message, field->offset);

    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *n_values = G_STRUCT_MEMBER(size_t, message, field->quantifier_offset);
        return *values;
    }
    *n_values = !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) == field->id;
    return values;
}

/* protobuf-c accepts some unknown fields that it cannot read back, so a copy would fail. */
static void drop_unknown_fields(ProtobufCMessage *message)
{
    while (message->n_unknown_fields)
        free(message->unknown_fields[--message->n_unknown_fields].data);
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t n_values = 0;
        void **values = field->type == PROTOBUF_C_TYPE_MESSAGE
                            ? kp_message_values(message, field, &n_values)
                            : NULL;

        for (size_t j = 0; j < n_values; j++)
            if (values[j])
                drop_unknown_fields(values[j]);
    }
}

/* Two packed bytes can unpack to a message of hundreds, so the memory is limited. */
static void *allocate_within(void *left_bytes, size_t size_bytes)
{
    size_t *left = left_bytes;

    if (size_bytes > *left)
        return NULL;
    *left -= size_bytes;
    return kp_allocated(malloc(size_bytes));
}

static void release(G_GNUC_UNUSED void *left_bytes, void *memory)
{
    free(memory);
}

static bool has_valid_index(const KpRecord *record)
{
    switch (record->kind_case) {
    case KP_RECORD__KIND_VM:
        return record->vm->vm < KP_MAX_INDEX;
    case KP_RECORD__KIND_THREAD:
        return record->thread->thread < KP_MAX_INDEX;
    case KP_RECORD__KIND_CONTEXT:
        return record->context->context < KP_MAX_INDEX;
    default:
        return true;
    }
}

KpRecord *kp_record_read(const uint8_t *packed, size_t size_bytes)
{
    ProtobufCAllocator allocator = {allocate_within, release, &(size_t){MAX_UNPACKED_RECORD_BYTES}};
    KpRecord *record = kp_record__unpack(&allocator, size_bytes, packed);

    if (!record || !has_valid_index(record)) {
        kp_message_free(record);
        return NULL;
    }
    drop_unknown_fields(&record->base);
    if (record->kind_case == KP_RECORD__KIND_NOTE && !*record->note->code) {
        g_autoptr(KpNoteRecord) old = record->note;

        record->note = kp_note_from_version_1(old);
    }
    return record;
}
