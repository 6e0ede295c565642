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

@test "why and top use the names that admins know, and tell namesakes apart" {
    domain instance-1 web
    domain instance-2 web
    domain instance-3 db
    kvmprof why db --connect "$uri" --duration 200ms --format json |
        jq -e '.vm == "instance-3" and .display_name == "db" and .project == "shop"
            and (.sentence | startswith("db is paused"))'
    for command in 'why --duration 200ms' 'top -n 1'; do
        # shellcheck disable=SC2086
        run -0 kvmprof $command --connect "$uri"
        [[ $output == *'web (instance-1) '* && $output == *'web (instance-2) '* ]]
        [[ $output == *'db '* && $output != *instance-3* ]]
    done
}

@test "top's rows say when they were made" {
    domain a
    kvmprof top --connect "$uri" -n 1 --format json | jq -e '(now - .vms[0].unix_time_s | fabs) < 100'
}
