#include "base/hash.h"

#include "tests/unit/test.h"

#define N_PAIRS 14

/* "aa" and "b@" add the same to GLib's hash, so all texts of as many such pairs collide there. */
Test(hash, spreads_texts_that_collide_without_a_seed)
{
    g_autoptr(GHashTable) unseeded = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) seeded = g_hash_table_new(NULL, NULL);
    char text[2 * N_PAIRS + 1] = "";

    for (unsigned i = 0; i < 1U << N_PAIRS; i++) {
        for (size_t pair = 0; pair < N_PAIRS; pair++) {
            text[2 * pair] = i >> pair & 1 ? 'a' : 'b';
            text[2 * pair + 1] = i >> pair & 1 ? 'a' : '@';
        }
        g_hash_table_add(unseeded, GUINT_TO_POINTER(g_str_hash(text)));
        g_hash_table_add(seeded, GUINT_TO_POINTER(kp_text_hash(text)));
    }
    cr_assert_eq(g_hash_table_size(unseeded), 1);
    cr_assert_gt(g_hash_table_size(seeded), (1U << N_PAIRS) - 16);
}

Test(hash, a_set_keeps_one_copy_of_each_text)
{
    KpTextSet *set = kp_text_set_new();
    char text[] = "postgres";
    const char *kept = kp_text_set_add(set, text);

    text[0] = 'P';
    cr_assert_str_eq(kp_text_set_add(set, text), "Postgres");
    cr_assert_eq(kp_text_set_add(set, "postgres"), kept);
    cr_assert_str_eq(kept, "postgres");
    kp_text_set_free(set);
}
