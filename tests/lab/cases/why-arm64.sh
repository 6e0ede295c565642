# shellcheck shell=bash
# hosts: arm64-6.1

test_names_a_host_process() {
    guest pin vm1 1 0
    guest load vm1 user 0
    taskset -c 1 sha256sum /dev/zero &
    taskset -c 0 kvmprof why vm1 --duration 2 --format json >why.json
    check why.json '.verdict == "host_task" and .waited_for[0].name == "sha256sum"
        and .vcpus[0].budget.waiting > 0.3 and .vcpus[0].budget.guest > 0.1'
}
