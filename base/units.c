#include "base/units.h"

#include <math.h>
#include <time.h>

#include "base/error.h"
#include "base/text.h"

double kp_share(uint64_t part, uint64_t whole)
{
    if (part == KP_UNKNOWN || whole == KP_UNKNOWN || whole == 0)
        return NAN;
    return (double)part / (double)whole;
}

uint64_t kp_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * KP_NS_PER_S + now.tv_nsec;
}

bool kp_duration_parse(const char *text, uint64_t *duration_ns, GError **error)
{
    static const struct {
        const char *name;
        double ns;
    } units[] = {{"", 1e9}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}};
    const double ten_years_ns = 10 * 366 * 24 * 3600e9;
    const char *unit = text + strspn(text, "0123456789.");
    char *end = NULL;
    double number = g_ascii_strtod(text, &end);

    for (size_t i = 0; end == unit && end != text && i < G_N_ELEMENTS(units); i++) {
        if (g_ascii_strcasecmp(unit, units[i].name) == 0 && number * units[i].ns < ten_years_ns) {
            *duration_ns = (uint64_t)llround(number * units[i].ns);
            return true;
        }
    }
    return kp_fail(error, KP_ERROR_USAGE,
                   "'%s' is not a length of time under ten years\n"
                   "Give seconds, or a number with a unit: 10, 500ms, 5m, 2h.",
                   kp_shown(text));
}

char *kp_bytes_text(uint64_t bytes)
{
    g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);

    /* GLib puts a no-break space before the unit, which only a UTF-8 terminal can show. */
    return g_utf8_normalize(size, -1, G_NORMALIZE_NFKC);
}

char *kp_ns_text(uint64_t ns)
{
    if (ns == KP_UNKNOWN)
        return g_strdup("-");
    if (ns == 0 || ns >= KP_NS_PER_S)
        return g_strdup_printf("%.2f s", (double)ns / KP_NS_PER_S);
    if (ns >= KP_NS_PER_MS)
        return g_strdup_printf("%.1f ms", (double)ns / KP_NS_PER_MS);
    return g_strdup_printf("%.1f us", (double)ns / KP_NS_PER_US);
}
