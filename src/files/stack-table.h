/* src/files/stack-table.h: a recording's stacks, each written once and then referred to by number.
 */
#pragma once

#include "base/interner.h"
#include "base/record.h"
#include "src/files/numbers.h"

typedef struct {
    uint64_t generation; /* It grows each time that the table is emptied. */
    KpInterner stacks;   /* The number of kernel callers, then all callers. */
    KpInterner addresses;
    KpInterner
        tails; /* An outer part of a stack: a shorter tail's number plus one, and a caller. */
    GArray *tail_uses; /* uint32_t by tail: a stack that ends in it. */
    GArray *leaves;    /* uint64_t by stack: the address of its first sample. */
    size_t n_callers;

    /* What the current chunk adds. */
    GByteArray *added;
    uint32_t first_stack;
    uint32_t first_address;
    uint64_t last_address;
} KpStackWriter;

void kp_stack_writer_init(KpStackWriter *writer);
/* Returns the number of the sample's stack. `leaf` gets what its address is a change from. */
uint32_t kp_stack_writer_add(KpStackWriter *writer, const KpSample *sample, uint64_t *leaf);
/* If so, the chunk must end before the next sample. */
bool kp_stack_writer_is_full(const KpStackWriter *writer);
/* Appends the stacks that the chunk added. */
void kp_stack_writer_end_chunk(KpStackWriter *writer, GByteArray *out);
void kp_stack_writer_clear(KpStackWriter *writer);

typedef struct {
    uint64_t leaf;
    uint32_t first_caller;
    uint8_t n_kernel_callers;
    uint8_t n_user_callers;
    bool is_known; /* False if damage took its definition, or one that it builds on. */
} KpStoredStack;

typedef struct {
    uint64_t generation;
    GArray *stacks;  /* KpStoredStack */
    GArray *callers; /* uint64_t */
    GArray *addresses;
    size_t n_missing;
} KpStackReader;

void kp_stack_reader_init(KpStackReader *reader);
/* Takes the stacks that a chunk adds. That may move all callers in memory. */
void kp_stack_reader_take(KpStackReader *reader, KpCursor *cursor);
/* Passes over those stacks instead. Returns whether the table has any by then. */
bool kp_stacks_pass_over(KpCursor *cursor);
void kp_stack_reader_clear(KpStackReader *reader);
