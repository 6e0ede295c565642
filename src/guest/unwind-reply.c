#include "src/guest/unwind-reply.h"

#include "base/program-address.h"

/* The part of a reply that is still to be read. */
typedef struct {
    const uint64_t *words;
    size_t n_words;
} Reply;

static const uint64_t *take_words(Reply *reply, size_t n_words)
{
    if (n_words > reply->n_words)
        return NULL;
    reply->n_words -= n_words;
    reply->words += n_words;
    return reply->words - n_words;
}

#define TAKE(reply, type) ((const type *)take_words(reply, sizeof(type) / sizeof(uint64_t)))

static bool read_unwound(Reply *reply, KpUnwoundSample *result)
{
    const KpUnwound *unwound = TAKE(reply, KpUnwound);
    const uint64_t *kernel = unwound ? take_words(reply, unwound->n_kernel_callers) : NULL;
    const uint64_t *user = kernel ? take_words(reply, unwound->n_user_callers) : NULL;
    KpSample *sample = &result->sample;
    bool in_kernel = sample->mode == KP_MODE_GUEST_KERNEL;

    if (!user || (unwound->program_address && !kp_is_program_address(unwound->program_address)) ||
        (unwound->n_kernel_callers && !in_kernel))
        return false;
    for (size_t i = 0; i < unwound->n_user_callers; i++)
        if (!kp_is_program_address(kp_caller_site(user[i])))
            return false;
    result->program_address = unwound->program_address;
    result->was_answered = true;
    /* The callers of a host sample are the host's. */
    if (!kp_mode_is_guest(sample->mode))
        return true;
    sample->kernel_callers = kernel;
    sample->n_kernel_callers = unwound->n_kernel_callers;
    sample->user_callers = user;
    sample->n_user_callers = unwound->n_user_callers;
    sample->stack_complete = in_kernel ? unwound->kernel_is_complete : unwound->user_is_complete;
    result->user_stack_is_complete = unwound->user_is_complete;
    return true;
}

static bool read_records(Reply *reply, const KpStacksClient *client)
{
    for (const uint64_t *size_bytes; (size_bytes = take_words(reply, 1));) {
        const uint64_t *record = take_words(reply, *size_bytes / sizeof(uint64_t) +
                                                       (*size_bytes % sizeof(uint64_t) != 0));

        if (!record || !client->described(client->data, (const uint8_t *)record, *size_bytes))
            return false;
    }
    return true;
}

/* It takes all or none: a file whose record is refused leaves its number to the next worker. */
static bool read_samples(Reply *reply, const KpUnwoundSample *samples, size_t n_samples,
                         const KpStacksClient *client)
{
    g_autofree KpUnwoundSample *results = g_new(KpUnwoundSample, n_samples);

    for (size_t i = 0; i < n_samples; i++) {
        results[i] = samples[i];
        if (!read_unwound(reply, &results[i]))
            return false;
    }
    if (!read_records(reply, client))
        return false;
    client->unwound(client->data, results, n_samples);
    return true;
}

bool kp_unwind_reply_read(GBytes *message, const KpStacksSetup *setup,
                          const KpUnwoundSample *samples, size_t n_samples,
                          const KpStacksClient *client)
{
    size_t size_bytes;
    const uint64_t *words = g_bytes_get_data(message, &size_bytes);
    Reply reply = {words, size_bytes / sizeof(uint64_t)};
    const uint64_t *kind = take_words(&reply, 1);

    if (!kind)
        return false;
    if (!n_samples) {
        const KpGuestLayout *layout = *kind == KP_STACKS_LOAD ? TAKE(&reply, KpGuestLayout) : NULL;

        if (layout)
            client->loaded(client->data, layout);
        return layout != NULL;
    }

    const KpListWalks *walks =
        *kind == KP_STACKS_UNWIND_WITH_WALKS && setup->unwinds ? TAKE(&reply, KpListWalks) : NULL;
    if (walks)
        client->planned(client->data, walks);
    return (walks || *kind == KP_STACKS_UNWIND) && read_samples(&reply, samples, n_samples, client);
}
