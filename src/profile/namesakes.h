/* src/profile/namesakes.h: tells apart a VM's functions of one name, such as C++ overloads. */
#pragma once

#include "src/profile/profile.h"

/* The sampled functions of this name. It is NULL unless a module has had two of them at once. */
GArray *kp_namesakes_new(const KpNamedProfile *named, const KpVmProfile *vm, const char *symbol);
/* Which of them has this innermost frame, counted from 1 in the order of their addresses. */
unsigned kp_namesake_number(const GArray *namesakes, const KpNamedProfile *named,
                            const KpFrame *frame);
