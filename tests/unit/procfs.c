#include "kvm/maps.h"
#include "tests/unit/test.h"

#include "base/cpu-list.h"
#include "base/units.h"
#include "kvm/procfs.h"
#include "src/report/heap.h"

Test(procfs, a_task_name_may_hold_anything)
{
    KpTaskStat stat;

    cr_assert(
        kp_task_stat_parse("7 (a) S (b\n) R 4 5 6 7 -1 9 10 11 12 13 14 15 16 17 -18 19 20 21 "
                           "22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44\n",
                           &stat));
    cr_assert_str_eq(stat.comm, "a) S (b\n");
    cr_assert(stat.state == 'R' && stat.major_faults == 12 && stat.user_ticks == 14 &&
              stat.start_ticks == 22 && stat.last_cpu == 39 && stat.guest_ticks == 43);
    cr_assert_not(kp_task_stat_parse("7 (a) R 4 5", &stat));
}

Test(procfs, a_key_is_a_whole_word_at_a_line_start)
{
    const char *text = "nr_throttled 1\nthrottled_usec 2\nthrottled:\t3\n";

    cr_assert_eq(kp_keyed_number(text, "throttled"), 3);
    cr_assert_eq(kp_keyed_number(text, "usec"), KP_UNKNOWN);
}

Test(procfs, a_line_of_maps)
{
    KpMapsLine line;

    cr_assert(kp_maps_line_parse("1000-3000 r-xp 0000a000 fe:01 77    /a b (deleted)", &line));
    cr_assert(line.start == 0x1000 && line.end == 0x3000 && line.file_offset == 0xa000);
    cr_assert(line.device == 0xfe01 && line.inode == 77);
    cr_assert_str_eq(line.access, "r-xp");
    cr_assert_str_eq(line.path, "/a b (deleted)");
    cr_assert(kp_maps_line_parse("1000-3000 rw-p 00000000 00:00 0", &line) && !*line.path);
    cr_assert_not(kp_maps_line_parse("3000-3000 rw-p 00000000 00:00 0", &line));
    cr_assert_not(kp_maps_line_parse("1000-3000 rw-p 00000000", &line));
}

Test(procfs, cpu_lists)
{
    static const char *const junk[] = {"3-1", "1,1", "0-99999999999", "1;2", "-1", "x"};
    g_autoptr(GArray) cpus = kp_cpu_list_parse("0-2,8\n");

    cr_assert_eq(cpus->len, 4);
    cr_assert_arr_eq(cpus->data, ((uint32_t[]){0, 1, 2, 8}), 4 * sizeof(uint32_t));
    for (size_t i = 0; i < G_N_ELEMENTS(junk); i++)
        cr_assert_null(kp_cpu_list_parse(junk[i]), "%s", junk[i]);
}

#define DMA "Node 0, zone    DMA32      3  4  4  2  0  2  0  2  3  2  752 \n"
#define ROOMY "Node 0, zone   Normal  16036 61 34 47 25 13  7  3  1 32   32 \n"

Test(procfs, huge_pages_are_spare_only_if_every_node_has_them)
{
    cr_assert(kp_has_spare_huge_pages(DMA ROOMY));
    cr_assert_not(kp_has_spare_huge_pages(DMA));
    cr_assert_not(
        kp_has_spare_huge_pages(ROOMY "Node 1, zone Normal 9999 9 9 9 9 9 9 9 999 31 32\n"));
}
