# shellcheck disable=SC2154 # start_domains sets uri.
load common
load domains

setup() {
    start_domains
}

teardown() {
    stop_domains
}

@test "two instances of one name keep their own series, with that name and their project" {
    domain instance-1 web
    domain instance-2 web
    kvmprof monitor --connect "$uri" --textfile "$BATS_TEST_TMPDIR/page" --interval 100ms -n 1
    for n in 1 2; do
        grep -E "^kvmprof_vm_info\{domain=\"instance-$n\",uuid=\"[^\"]*$n\",platform=\"openstack\",display_name=\"web\",project=\"shop\"" \
            "$BATS_TEST_TMPDIR/page"
    done
}
