/* What a compromised worker could send for samples. The first byte chooses their number and modes.
 */
#include "src/guest/unwind-reply.h"

#include "base/program-address.h"
#include "src/guest/program-names.h"

static volatile uint64_t last_word;

static void on_loaded(G_GNUC_UNUSED void *names, const KpGuestLayout *layout)
{
    last_word = layout->per_cpu_bases[KP_MAX_VCPU_ID - 1];
}

static bool on_described(void *names, const uint8_t *record, size_t size_bytes)
{
    return kp_program_names_pass_on(names, record, size_bytes, NULL);
}

static void on_unwound(G_GNUC_UNUSED void *names, const KpUnwoundSample *samples, size_t n_samples)
{
    for (const KpUnwoundSample *each = samples; each < samples + n_samples; each++) {
        for (size_t i = 0; i < each->sample.n_kernel_callers; i++)
            last_word = each->sample.kernel_callers[i];
        for (size_t i = 0; i < each->sample.n_user_callers; i++)
            g_assert(kp_is_program_address(kp_caller_site(each->sample.user_callers[i])));
    }
}

static void on_planned(G_GNUC_UNUSED void *names, const KpListWalks *walks)
{
    last_word = walks->sets[G_N_ELEMENTS(walks->sets) - 1][KP_WALKS_PER_SET - 1].root;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;

    KpProgramNames names = {0};
    KpStacksClient client = {on_loaded, on_described, on_unwound, on_planned, &names};
    KpUnwoundSample samples[3] = {0};
    g_autoptr(GBytes) message = g_bytes_new(data + 1, size - 1);

    for (size_t i = 0; i < G_N_ELEMENTS(samples); i++)
        samples[i].sample.mode = *data >> (2 + 2 * i) & 3;
    kp_unwind_reply_read(message, &(KpStacksSetup){1, true, true}, samples, *data & 3, &client);
    return 0;
}
