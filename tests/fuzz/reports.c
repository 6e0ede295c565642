/* Puts the input into a valid recording as a chunk's contents, and passes that through the redactor
 * to each output of report and exits. */
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include "base/output-file.h"
#include "src/files/input.h"
#include "src/files/recording.h"
#include "src/output/exits-report.h"
#include "src/output/exports.h"
#include "src/output/vm-tables.h"
#include "src/profile/baseline.h"
#include "src/report/reading.h"

static int make_recording(const uint8_t *contents, size_t size_bytes)
{
    KpRecordingHeader file = {KP_RECORDING_MAGIC, 1};
    KpChunkHeader chunk = {KP_CHUNK_MAGIC, KP_CHUNK_OF_VERSION_1, .content_bytes = size_bytes};
    g_autofree void *frame = g_malloc(ZSTD_compressBound(size_bytes));
    int fd = memfd_create("recording", 0);

    chunk.stored_bytes =
        ZSTD_compress(frame, ZSTD_compressBound(size_bytes), contents, size_bytes, 1);
    file.crc = kp_header_crc(&file);
    chunk.crc = kp_header_crc(&chunk);
    kp_write_all(fd, &file, sizeof file);
    kp_write_all(fd, &chunk, sizeof chunk);
    kp_write_all(fd, frame, chunk.stored_bytes);
    return fd;
}

static void write_stacks_and_changes(const char *path, KpRedactor *redactor, FILE *out)
{
    KpReadingPlan plan = {.filter.totals.joins_restarts = true,
                          .detail = KP_DETAIL_STACKS | KP_DETAIL_STEPS,
                          .redactor = redactor,
                          .with_diagnosis = true};
    g_autoptr(KpJudged) input = kp_judged_new(path, plan, true, NULL);
    g_autoptr(KpJudged) baseline =
        kp_judged_new(path, (KpReadingPlan){.with_diagnosis = true}, false, NULL);

    if (!input)
        return;
    const KpNamedProfile *named = input->reading->named;
    g_autoptr(KpPaths) paths = kp_paths_new(named, NULL, false);
    kp_folded_write(paths, out);
    kp_html_write(&(KpHtmlReport){paths, input}, out);
    kp_calls_write(paths, &(KpCallQuery){.callers = true}, KP_FORMAT_TEXT, out, NULL);
    kp_pprof_write(named, out);
    if (!baseline || !kp_baseline_fit(baseline->reading->named, named, &plan.filter, NULL))
        return;

    g_autoptr(KpPaths) both = kp_paths_new(named, baseline->reading->named, false);
    kp_changes_write(both, baseline, input, 0, KP_FORMAT_TEXT, out);
    kp_html_write(&(KpHtmlReport){both, input, baseline}, out);
}

static void write_export(const char *path, KpRedactor *redactor, FILE *out)
{
    KpReadingPlan plan = {.redactor = redactor, .with_export = true};
    g_autoptr(KpReading) input = kp_reading_new(path, &plan, NULL);

    if (input)
        kp_perf_export_write(input->export, input->named, out, NULL);
}

static void write_exits(const char *path, FILE *out)
{
    g_autoptr(KpResolver) names = kp_resolver_new(&(KpSymbolFiles){0}, NULL);
    g_autoptr(KpProfile) profile = kp_profile_new(
        &(KpProfileFilter){.totals = {.slow_exit_ns = 1, .joins_restarts = true}}, 0, names);
    KpTotals *totals = profile->totals;

    if (!kp_input_read(path, &profile->sink, NULL) || !kp_totals_finish(totals, NULL))
        return;
    for (KpExitsView view = 0; view <= KP_EXITS_BY_COUNTER; view++) {
        kp_exits_report_write_text(&(KpExitsReport){profile, totals, names, view}, out);
        kp_exits_report_write_json(&(KpExitsReport){profile, totals, names, view}, out);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = make_recording(data, size);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(KpRedactor) redactor = size % 2 ? kp_redactor_new() : NULL;
    FILE *out = fopen("/dev/null", "w");

    write_stacks_and_changes(path, redactor, out);
    write_export(path, redactor, out);
    write_exits(path, out);
    fclose(out);
    close(fd);
    return 0;
}
