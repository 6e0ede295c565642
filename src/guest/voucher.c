#include "src/guest/voucher.h"

#include "base/units.h"
#include "symbols/ranges.h"

/* A read that races with a tick can mix the low bytes of two values. */
#define MAX_TORN_STEP 65536
#define MAX_CLOCK_STEP (UINT64_C(1) << 28)
/* A running clock stands for up to 10 ms, and no guest reboots in twice that. */
#define TICK_NS (20 * KP_NS_PER_MS)

typedef struct {
    const KpCodeSpan *span;
    uint64_t glance; /* The one after which it was last looked at. */
    bool is_gone;
} Code;

struct KpVoucher {
    const KpKernelAnswer *answer;
    KpRangeMap *code;
    KpWitness clock;
    uint64_t n_glances;
    uint64_t proven_ns; /* No other kernel ran before this. */
    uint64_t owed_ns;   /* The time of the first sample that had to wait. */
};

uint64_t kp_witness_read(KpGuestRam *ram, const KpWitness *witness)
{
    uint64_t value = 0;

    return witness->address.gpa && kp_guest_ram_read(ram, witness->address, &value, sizeof(value))
               ? value
               : witness->value;
}

bool kp_clock_step_is_plausible(uint64_t step)
{
    return step <= MAX_CLOCK_STEP || -step <= MAX_TORN_STEP;
}

KpVoucher *kp_voucher_new(const KpKernelAnswer *answer, uint64_t search_ns)
{
    KpVoucher *voucher = g_new(KpVoucher, 1);

    *voucher = (KpVoucher){answer, kp_range_map_new(sizeof(Code)), answer->clock, 1, search_ns};
    for (guint i = 0; i < answer->code.spans->len; i++) {
        const KpCodeSpan *span = &g_array_index(answer->code.spans, KpCodeSpan, i);

        kp_range_map_add(voucher->code, span->start.gva, span->size_bytes, &(Code){span});
    }
    return voucher;
}

void kp_voucher_glance(KpVoucher *voucher, KpGuestRam *ram)
{
    uint64_t step = kp_witness_read(ram, &voucher->clock) - voucher->clock.value;

    voucher->n_glances++;
    if (step && kp_clock_step_is_plausible(step)) {
        voucher->clock.value += step;
        voucher->proven_ns = kp_now_ns() + TICK_NS;
    }
}

/* Only code that is sampled is looked at, since a guest can have thousands of BPF programs. */
static bool is_gone(const KpVoucher *voucher, KpGuestRam *ram, Code *code)
{
    const KpWitness *witnesses = code->span->witnesses;

    for (size_t i = 0; i < KP_SPAN_WITNESSES && code->glance != voucher->n_glances; i++)
        code->is_gone |= kp_witness_read(ram, &witnesses[i]) != witnesses[i].value;
    code->glance = voucher->n_glances;
    return code->is_gone;
}

KpNameTrust kp_voucher_judge(KpVoucher *voucher, KpGuestRam *ram, uint64_t time_ns,
                             const uint64_t *addresses, size_t n_addresses)
{
    bool must_wait = false;

    for (size_t i = 0; i < n_addresses; i++) {
        Code *code = kp_range_map_find(voucher->code, addresses[i]);

        if (code && is_gone(voucher, ram, code))
            return KP_NAMES_STALE;
        must_wait |=
            time_ns > voucher->proven_ns &&
            (code || kp_symtab_locate(voucher->answer->symbols, addresses[i]) != KP_NO_FUNCTION);
    }
    if (must_wait && !kp_voucher_owes_proof(voucher))
        voucher->owed_ns = time_ns;
    return must_wait ? KP_NAMES_UNPROVEN : KP_NAMES_TRUE;
}

bool kp_voucher_owes_proof(const KpVoucher *voucher)
{
    return voucher->owed_ns > voucher->proven_ns;
}

void kp_voucher_free(KpVoucher *voucher)
{
    if (!voucher)
        return;
    kp_range_map_free(voucher->code);
    g_free(voucher);
}
