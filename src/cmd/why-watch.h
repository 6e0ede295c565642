/* src/cmd/why-watch.h: why --watch, which prints a line whenever a verdict changes. */
#pragma once

#include "src/cmd/command.h"
#include "src/profile/inquiry.h"

/* An inquiry of the live host must have been started. */
bool kp_why_watch(KpInquiry *inquiry, const KpOptions *options, GError **error);
