#include "kvm/guest/policy.h"

#include "base/error.h"

#define GROUP "[guest-memory]"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    unsigned allowed; /* KpReadPurpose */
    bool tasks_by_default;
    bool has_allow; /* A key may be given only once. */
    bool has_guest_tasks;
} Policy;

/* In the order of KpReadPurpose's bits. */
static const char *const purpose_names[] = {"names",     "stacks", "tasks",   "vitals",
                                            "processes", "log",    "programs"};
G_STATIC_ASSERT(KP_READ_ALL + 1 == 1 << G_N_ELEMENTS(purpose_names));

char *kp_purposes_text(KpReadPurpose purposes)
{
    GString *text = g_string_new(NULL);

    for (size_t bit = 0; bit < G_N_ELEMENTS(purpose_names); bit++)
        if (purposes & 1U << bit)
            g_string_append_printf(text, "%s%s", text->len ? ", " : "", purpose_names[bit]);
    return g_string_free(text, false);
}

static bool parse_purposes(const char *list, unsigned *allowed)
{
    g_auto(GStrv) words = g_strsplit_set(list, ",; \t\"'", -1);

    *allowed = 0;
    for (char **word = words; *word; word++) {
        unsigned named = g_str_equal(*word, "all") ? KP_READ_ALL : 0;

        for (size_t bit = 0; bit < G_N_ELEMENTS(purpose_names); bit++)
            named |= (unsigned)g_str_equal(*word, purpose_names[bit]) << bit;
        if (!named && **word && !g_str_equal(*word, "none"))
            return false;
        *allowed |= named;
    }
    return !*allowed || !g_strv_contains((const char *const *)words, "none");
}

static bool parse_setting(const char *key, const char *value, Policy *policy)
{
    if (g_str_equal(key, "allow") && !policy->has_allow) {
        policy->has_allow = true;
        return parse_purposes(value, &policy->allowed);
    }
    if (g_str_equal(key, "guest-tasks") && !policy->has_guest_tasks) {
        policy->has_guest_tasks = true;
        policy->tasks_by_default = g_str_equal(value, "yes");
        return policy->tasks_by_default || g_str_equal(value, "no");
    }
    return false;
}

/*
 * Returns the number of the first line that is not understood, or 0. A misspelt group or key must
 * not pass for a file that forbids nothing.
 */
static unsigned parse(const char *text, size_t size_bytes, Policy *policy)
{
    g_autofree char *lower = g_ascii_strdown(
        text + (g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0), -1);
    g_auto(GStrv) lines = g_regex_split_simple("\r\n?|\n", lower, G_REGEX_RAW, 0);
    bool in_group = false;

    for (unsigned i = 0; lines[i]; i++) {
        *strchrnul(lines[i], '#') = '\0';
        g_auto(GStrv) sides = g_strsplit(g_strstrip(lines[i]), "=", 2);

        if (g_str_equal(lines[i], GROUP))
            in_group = true;
        else if (*lines[i] && !(in_group && sides[1] &&
                                parse_setting(g_strstrip(sides[0]), g_strstrip(sides[1]), policy)))
            return i + 1;
    }
    return size_bytes == strlen(text) ? 0 : MAX(g_strv_length(lines), 1);
}

static bool read_policy(const char *path, Policy *policy, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) cause = NULL;
    size_t size_bytes = 0;

    *policy = (Policy){KP_READ_ALL};
    if (!g_file_get_contents(path, &text, &size_bytes, &cause))
        return g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT) ||
               kp_fail_file(error, "read", path);

    unsigned bad_line = parse(text, size_bytes, policy);
    g_autofree char *words = kp_purposes_text(KP_READ_ALL);
    return !bad_line || kp_fail(error, KP_ERROR_PERMISSION,
                                "line %u of %s is not understood, so no guest's memory is read\n"
                                "It takes the line " GROUP ", then allow = none, all, or any of "
                                "%s; and guest-tasks = yes or no.",
                                bad_line, path, words);
}

bool kp_policy_allows(const char *path, KpReadPurpose purposes, GError **error)
{
    Policy policy;

    if (!read_policy(path, &policy, error))
        return false;

    g_autofree char *refused = kp_purposes_text(purposes & ~policy.allowed);
    return !*refused || kp_fail(error, KP_ERROR_PERMISSION,
                                "%s forbids reading guest memory for %s\n"
                                "Ask the host's operator to allow it; see kvmprof.conf(5).",
                                path, refused);
}

KpReadPurpose kp_policy_forbidden_part(const char *path, KpReadPurpose purposes, GError **refusal)
{
    Policy policy;

    if (!read_policy(path, &policy, NULL) || !(purposes & policy.allowed) ||
        kp_policy_allows(path, purposes, refusal))
        return 0;
    return purposes & ~policy.allowed;
}

bool kp_policy_has_tasks_by_default(const char *path)
{
    Policy policy;

    return read_policy(path, &policy, NULL) && policy.tasks_by_default;
}
