/* tests/unit/guest-image.h: small made-up kernels in a guest's RAM, laid out as real ones are. */
#pragma once

#include "symbols/guest/memory.h"

#define KP_IMAGE_BYTES (6 * KP_MIB)
#define KP_IMAGE_N_FUNCTIONS 700
#define KP_IMAGE_MODULE_TEXT UINT64_C(0xffffffffc0400000)
#define KP_IMAGE_BPF_TEXT UINT64_C(0xffffffffc0800000)

/* Where things are, from the start of an image. */
enum {
    KP_AT_TEXT_END = 0x20000,
    KP_AT_BANNER = 0x100000,
    KP_AT_TABLES = 0x110000,
    KP_AT_BTF = 0x180000,
    KP_AT_DATA = 0x200000,
    KP_AT_JIFFIES = 0x204000,
    KP_AT_EMPTY_LIST = 0x204040,
    KP_AT_MODULES = 0x204100,
    KP_AT_PROGRAMS = 0x204110,
    KP_AT_STATE = 0x204120,
    KP_AT_INFO_POINTER = 0x204128,
    KP_AT_PANIC_CPU = 0x204130,
    KP_AT_ROOT = 0x210000,
    KP_AT_END = 0x400000,
    /* These are outside the image, in memory that the kernel allocated. */
    KP_AT_INFO = 0x400000,
    KP_AT_PROGRAM = 0x401000,
    KP_AT_MODULE = 0x402000, /* A page for each. */
};

typedef struct {
    int version; /* The Linux version whose layout it has: 418, 510, 602, 604, 615 or 700. */
    KpMachine machine;
    unsigned page_shift; /* 0 for 4 KiB. */
    unsigned va_bits;    /* 0 for 48. */
    bool no_data_symbols;
    bool no_vmcoreinfo;
    bool no_btf;
    uint64_t gpa;
    uint64_t kaslr_offset;
    uint64_t heap_bytes; /* Mapped from KP_AT_INFO; 0 for 64 KiB. */
} KpImageSpec;

typedef struct {
    KpGuestMemory memory;
    KpMemoryRange range;
    uint8_t *bytes;
    uint64_t ticking_gpa; /* The address of a word that grows with each wait, or 0. */
    uint64_t n_read_bytes;
} KpTestRam;

/* With an `fd` of -1 the RAM is anonymous memory. */
KpTestRam *kp_test_ram_new(KpMachine machine, uint64_t size_bytes, int fd);
void kp_test_ram_free(KpTestRam *ram);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpTestRam, kp_test_ram_free)
void kp_test_ram_put(KpTestRam *ram, uint64_t gpa, uint64_t word);

/* Writes a kernel with function_0 and so on, 64 bytes apart, one BPF program, and no module. */
void kp_image_write(KpTestRam *ram, const KpImageSpec *spec);
uint64_t kp_image_text(const KpImageSpec *spec);
/* Loads a module into the slot `place`, counted from 0. The module has NAME_open, which is
 * exported, and NAME_close. */
void kp_image_load_module(KpTestRam *ram, const KpImageSpec *spec, const char *name,
                          unsigned place);
/* Gives that module this many symbols, all NAME_close, whose tables it writes from `at` on. */
void kp_image_fill_module(KpTestRam *ram, const KpImageSpec *spec, unsigned place, uint64_t at,
                          uint32_t n_symbols);
/* Loads more BPF programs, whose entries it writes from KP_AT_MODULE on. */
void kp_image_load_programs(KpTestRam *ram, const KpImageSpec *spec, unsigned count);
