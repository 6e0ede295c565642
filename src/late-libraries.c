/*
 * src/late-libraries.c: loads five large libraries at the first call of one of their functions.
 * Together they would take three quarters of the time to start, and most runs need none of them.
 * A function that is missing here still works, but makes its library load at the start.
 */
#include "config.h"

#include <capstone/capstone.h>
#include <dlfcn.h>
#include <gnutls/gnutls.h>
#include <libxml/parser.h>
#include <microhttpd.h>
#include <perfmon/pfmlib.h>

#include "base/sudden-end.h"
#include "base/text.h"
#include "src/cmd/ticker.h"
#include "src/output/table.h"

static const char *why_not_loaded(const char *soname)
{
    return kp_format("%s\nInstall %s, or raise the limits on memory and open files.",
                     kp_shown(dlerror() ?: soname), soname);
}

static void *find(const char *soname, const char *name, void **known)
{
    void *function = g_atomic_pointer_get(known);

    if (function)
        return function;

    void *library = dlopen(soname, RTLD_LAZY);
    if (!library || !(function = dlsym(library, name)))
        kp_end_suddenly(why_not_loaded(soname));
    g_atomic_pointer_set(known, function);
    return function;
}

typedef struct {
    gboolean is_loaded;
    gboolean has_warned;
} Attempts;

/* A run that has begun goes on without the library, and each call tries to load it again. */
static bool must_do_without(const char *soname, Attempts *attempts)
{
    if (g_atomic_int_get(&attempts->is_loaded) || !kp_ticker_has_begun())
        return false;
    if (dlopen(soname, RTLD_LAZY)) {
        g_atomic_int_set(&attempts->is_loaded, TRUE);
        return false;
    }
    if (g_atomic_int_compare_and_exchange(&attempts->has_warned, FALSE, TRUE))
        kp_warn(kp_format("some names and settings may be missing: %s", why_not_loaded(soname)));
    return true;
}

static Attempts attempts_CAPSTONE, attempts_PFM, attempts_XML2;

#define FIND(library, name)                                                                        \
    __extension__({                                                                                \
        static void *known;                                                                        \
        (__typeof__(&(name)))find(SONAME_##library, #name, &known);                                \
    })

/* The compiler checks each definition against the library's header. */
#define LATE(library, type, name, parameters, ...)                                                 \
    type name parameters                                                                           \
    {                                                                                              \
        return FIND(library, name)(__VA_ARGS__);                                                   \
    }

/*
 * The same for a function that a run can call before any other of its library. The web server and
 * TLS need none of these, since they start before the run.
 */
#define FIRST(library, failure, type, name, parameters, ...)                                       \
    type name parameters                                                                           \
    {                                                                                              \
        return must_do_without(SONAME_##library, &attempts_##library)                              \
                   ? (failure)                                                                     \
                   : FIND(library, name)(__VA_ARGS__);                                             \
    }

#if MHD_VERSION >= 0x00097701
typedef const void PageByte;
#else
typedef void PageByte;
#endif

/* clang-format off */
LATE(CAPSTONE, unsigned, cs_version, (int *a, int *b), a, b)
FIRST(CAPSTONE, CS_ERR_MEM, cs_err, cs_open, (cs_arch a, cs_mode b, csh *c), a, b, c)
LATE(CAPSTONE, cs_err, cs_option, (csh a, cs_opt_type b, size_t c), a, b, c)
LATE(CAPSTONE, cs_insn *, cs_malloc, (csh a), a)
LATE(CAPSTONE, bool, cs_disasm_iter, (csh a, const uint8_t **b, size_t *c, uint64_t *d, cs_insn *e),
     a, b, c, d, e)
LATE(CAPSTONE, bool, cs_insn_group, (csh a, const cs_insn *b, unsigned c), a, b, c)
LATE(CAPSTONE, cs_err, cs_regs_access,
     (csh a, const cs_insn *b, cs_regs c, uint8_t *d, cs_regs e, uint8_t *f), a, b, c, d, e, f)
LATE(CAPSTONE, void, cs_free, (cs_insn *a, size_t b), a, b)
LATE(CAPSTONE, cs_err, cs_close, (csh *a), a)

FIRST(PFM, PFM_ERR_NOMEM, pfm_err_t, pfm_initialize, (void))
LATE(PFM, pfm_err_t, pfm_get_pmu_info, (pfm_pmu_t a, pfm_pmu_info_t *b), a, b)
LATE(PFM, int, pfm_get_event_next, (int a), a)
LATE(PFM, pfm_err_t, pfm_get_event_info, (int a, pfm_os_t b, pfm_event_info_t *c), a, b, c)
LATE(PFM, pfm_err_t, pfm_get_event_attr_info, (int a, int b, pfm_os_t c, pfm_event_attr_info_t *d),
     a, b, c, d)
LATE(PFM, pfm_err_t, pfm_get_os_event_encoding, (const char *a, int b, pfm_os_t c, void *d),
     a, b, c, d)

FIRST(XML2, NULL, xmlDoc *, xmlReadMemory,
      (const char *a, int b, const char *c, const char *d, int e), a, b, c, d, e)
FIRST(XML2, NULL, xmlNode *, xmlDocGetRootElement, (const xmlDoc *a), a)
LATE(XML2, xmlAttr *, xmlHasProp, (const xmlNode *a, const xmlChar *b), a, b)
LATE(XML2, void, xmlFreeDoc, (xmlDoc *a), a)
LATE(XML2, xmlBuffer *, xmlBufferCreate, (void))
LATE(XML2, int, xmlNodeDump, (xmlBuffer *a, xmlDoc *b, xmlNode *c, int d, int e), a, b, c, d, e)
LATE(XML2, const xmlChar *, xmlBufferContent, (const xmlBuffer *a), a)
LATE(XML2, void, xmlBufferFree, (xmlBuffer *a), a)

LATE(GNUTLS, int, gnutls_certificate_allocate_credentials, (gnutls_certificate_credentials_t *a), a)
LATE(GNUTLS, int, gnutls_certificate_set_x509_trust_mem,
     (gnutls_certificate_credentials_t a, const gnutls_datum_t *b, gnutls_x509_crt_fmt_t c), a, b, c)
LATE(GNUTLS, int, gnutls_certificate_set_x509_key_mem,
     (gnutls_certificate_credentials_t a, const gnutls_datum_t *b, const gnutls_datum_t *c,
      gnutls_x509_crt_fmt_t d), a, b, c, d)
LATE(GNUTLS, int, gnutls_certificate_verify_peers,
     (gnutls_session_t a, gnutls_typed_vdata_st *b, unsigned c, unsigned *d), a, b, c, d)
LATE(GNUTLS, void, gnutls_certificate_free_credentials, (gnutls_certificate_credentials_t a), a)
LATE(GNUTLS, const char *, gnutls_strerror, (int a), a)

LATE(MICROHTTPD, struct MHD_Response *, MHD_create_response_from_buffer_with_free_callback_cls,
     (size_t a, PageByte *b, MHD_ContentReaderFreeCallback c, void *d), a, b, c, d)
LATE(MICROHTTPD, enum MHD_Result, MHD_add_response_header,
     (struct MHD_Response *a, const char *b, const char *c), a, b, c)
LATE(MICROHTTPD, enum MHD_Result, MHD_queue_response,
     (struct MHD_Connection *a, unsigned b, struct MHD_Response *c), a, b, c)
LATE(MICROHTTPD, void, MHD_destroy_response, (struct MHD_Response *a), a)
LATE(MICROHTTPD, const union MHD_ConnectionInfo *, MHD_get_connection_info,
     (struct MHD_Connection *a, enum MHD_ConnectionInfoType b, ...), a, b)
LATE(MICROHTTPD, void, MHD_stop_daemon, (struct MHD_Daemon *a), a)
/* clang-format on */

void xmlInitParser(void)
{
    if (!must_do_without(SONAME_XML2, &attempts_XML2))
        FIND(XML2, xmlInitParser)();
}

struct MHD_Daemon *MHD_start_daemon(unsigned flags, uint16_t port, MHD_AcceptPolicyCallback policy,
                                    void *policy_data, MHD_AccessHandlerCallback handler,
                                    void *handler_data, ...)
{
    va_list options;

    va_start(options, handler_data);
    struct MHD_Daemon *daemon = FIND(MICROHTTPD, MHD_start_daemon_va)(
        flags, port, policy, policy_data, handler, handler_data, options);
    va_end(options);
    return daemon;
}
