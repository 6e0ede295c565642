/* kvm/net/links.h: whether a VM's tap is up and in its bridge. It takes no RTNL lock. */
#pragma once

#include "base/record.h"

/*
 * What cuts the interface off and what mends that, or NULL. Free it with g_free(). `root` precedes
 * /sys, and `domain_xml` is NULL for a VM that libvirt does not describe.
 */
char *kp_link_problem(const char *root, const KpInterfaceSettings *interface,
                      const char *domain_xml);
