/* base/address.h: a type for each kind of guest address, so that mixing them does not compile. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t gpa;
} KpGuestPhys;

typedef struct {
    uint64_t gva;
} KpGuestVirt;
