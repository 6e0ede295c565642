/*
 * base/program-address.h: how the stream tells where a guest's user code is. Processes reuse
 * addresses, so each of a VM's files gets a number, and a range of addresses that no process has.
 * Mapping and symbol records then describe those ranges, as they do for any other code.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define KP_PROGRAM_ADDRESS_TAG (UINT64_C(1) << 62)
#define KP_PROGRAM_ADDRESS_BITS 40
#define KP_MAX_PROGRAM_FILES (UINT32_C(1) << (62 - KP_PROGRAM_ADDRESS_BITS))
/* A frame whose file is unknown. Files are numbered from 1. */
#define KP_UNKNOWN_PROGRAM_ADDRESS KP_PROGRAM_ADDRESS_TAG
/* The size of the mapping of a file whose ELF header was not read. */
#define KP_UNREAD_FILE_BYTES UINT32_MAX

/* `address` is the link-time one, or an offset in a file whose ELF header was not read. */
static inline uint64_t kp_program_address(uint32_t file, uint64_t address)
{
    return KP_PROGRAM_ADDRESS_TAG | (uint64_t)file << KP_PROGRAM_ADDRESS_BITS | address;
}

static inline bool kp_is_program_address(uint64_t address)
{
    return address >> 62 == 1;
}

static inline uint32_t kp_program_file_number(uint64_t program_address)
{
    return (program_address >> KP_PROGRAM_ADDRESS_BITS) % KP_MAX_PROGRAM_FILES;
}

static inline uint64_t kp_address_in_file(uint64_t program_address)
{
    return program_address % (UINT64_C(1) << KP_PROGRAM_ADDRESS_BITS);
}
