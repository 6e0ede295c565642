#include "src/guest/unwind-reply.h"

#include "base/program-address.h"
#include "base/units.h"
#include "src/guest/restarts.h"
#include "tests/unit/test.h"

#define KERNEL UINT64_C(0xffffffff81000000)
#define PROGRAM (KP_PROGRAM_ADDRESS_TAG + 0x100)
/* The second word of a KpUnwound. */
#define COUNTS(n_kernel, n_user, kernel_is_complete, user_is_complete)                             \
    ((n_kernel) | (n_user) << 8 | (kernel_is_complete) << 16 | (user_is_complete) << 24)
#define WORDS(...) {__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__})

static bool on_described(void *text, const uint8_t *record, size_t size_bytes)
{
    g_string_append_printf(text, "record of %zu; ", size_bytes);
    return *record == 1;
}

static void on_unwound(void *text, const KpUnwoundSample *samples, size_t n_samples)
{
    cr_assert(n_samples == 1 && samples->was_answered);
    g_string_append_printf(text, "%u+%u callers, complete %d, user %d",
                           samples->sample.n_kernel_callers, samples->sample.n_user_callers,
                           samples->sample.stack_complete, samples->user_stack_is_complete);
}

Test(unwind_reply, gives_samples_only_if_all_of_it_fits)
{
    static const struct {
        KpMode mode;
        uint64_t words[8];
        size_t size_bytes;
        const char *want;
    } cases[] = {
        {KP_MODE_GUEST_USER, {0}, 0, "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, PROGRAM), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_LOAD, PROGRAM, 0), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND_WITH_WALKS, PROGRAM, 0), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, KERNEL, 0), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, 0, COUNTS(0, 2, 0, 0), PROGRAM), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, 0, COUNTS(0, 1, 0, 0), KERNEL), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, 0, COUNTS(0, 1, 0, 0), 0x400000), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, 0, COUNTS(1, 0, 0, 0), KERNEL), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, PROGRAM, 0, UINT64_MAX, 1), "refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, PROGRAM, 0, 3, 2), "record of 3; refused"},
        {KP_MODE_GUEST_USER, WORDS(KP_STACKS_UNWIND, PROGRAM, COUNTS(0, 1, 0, 1), PROGRAM, 3, 1),
         "record of 3; 0+1 callers, complete 1, user 1"},
        {KP_MODE_GUEST_KERNEL,
         WORDS(KP_STACKS_UNWIND, 0, COUNTS(1, 1, 1, 0), KERNEL, KP_UNKNOWN_PROGRAM_ADDRESS + 1),
         "1+1 callers, complete 1, user 0"},
        {KP_MODE_HOST_KERNEL, WORDS(KP_STACKS_UNWIND, PROGRAM, COUNTS(0, 1, 1, 1), PROGRAM),
         "0+0 callers, complete 0, user 0"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) got = g_string_new(NULL);
        g_autoptr(GBytes) message = g_bytes_new(cases[i].words, cases[i].size_bytes);
        KpStacksClient client = {NULL, on_described, on_unwound, NULL, got};
        KpUnwoundSample sample = {{.mode = cases[i].mode}};

        if (!kp_unwind_reply_read(message, &(KpStacksSetup){1, true, true}, &sample, 1, &client))
            g_string_append(got, "refused");
        cr_assert_str_eq(got->str, cases[i].want, "case %zu: %s", i, got->str);
    }
}

Test(restarts, come_ever_more_rarely_and_without_programs_after_a_second_failure)
{
    static const uint64_t pauses_s[] = {1, 2, 4, 8, 16, 32, 64, 64};
    KpRestarts restarts = {0};

    for (size_t i = 0; i < G_N_ELEMENTS(pauses_s); i++) {
        cr_assert_eq(kp_restarts_allow_programs(&restarts), i < 2);
        kp_restarts_add_failure(&restarts, 5);
        cr_assert_eq(restarts.next_start_ns, 5 + pauses_s[i] * KP_NS_PER_S);
    }
}
