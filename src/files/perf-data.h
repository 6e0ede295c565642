/* src/files/perf-data.h: reads what perf record and perf kvm record write. */
#pragma once

#include "base/record.h"
#include "src/files/stream.h"

/* See kp_input_read(). */
bool kp_perf_data_read(KpStream *stream, KpSink *sink, GError **error);
