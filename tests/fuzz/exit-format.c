/* The format file of the kvm_exit tracepoint. */
#include "kvm/exits/exit-names.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    g_autofree char *text = g_strndup((const char *)data, size_bytes);
    g_autoptr(KpExitFormat) format = kp_exit_format_parse(text);

    kp_exit_format_offset(format, "isa");
    return 0;
}
