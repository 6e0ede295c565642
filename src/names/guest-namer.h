/* src/names/guest-namer.h: the namer's part for one guest: its boots, and their names. */
#pragma once

#include "src/guest/guest-kernels.h"
#include "src/names/guest-files.h"

typedef struct KpGuestNamer KpGuestNamer;

KpGuestNamer *kp_guest_namer_new(uint32_t vm, KpGuestFiles *files, const KpRoster *roster,
                                 KpSink *sink);

/*
 * A round has these steps. `kernel` is what the guest's memory shows; NULL if that is not read.
 * 1. Where its samples fell, as far as they are in the kernel.
 */
void kp_guest_namer_preview(KpGuestNamer *namer, uint64_t address);
/* 2. Notices a reboot. */
void kp_guest_namer_check(KpGuestNamer *namer, const KpGuestKernel *kernel);
/* 3. The boot of each sample, and the addresses that it needs names for. */
uint16_t kp_guest_namer_boot(KpGuestNamer *namer, uint64_t time_ns);
/* The boot for a sample that must have no names. */
uint16_t kp_guest_namer_unsure_boot(KpGuestNamer *namer);
void kp_guest_namer_add(KpGuestNamer *namer, uint16_t boot, uint64_t address);
/* 4. Sends the names that have become known, or says why there are none. */
void kp_guest_namer_settle(KpGuestNamer *namer, const KpGuestKernel *kernel, bool last);

void kp_guest_namer_free(KpGuestNamer *namer);
