#!/bin/bash
# A real Prometheus scrapes two monitors in the lab, where vm3 keeps vm2 from its CPU. It must load
# the rules, see the planted neighbour, and give data for each panel of the dashboard.
# The arguments are the command that runs the lab; the default is tests/lab/run.
set -euo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$scratch"' EXIT
(($#)) || set -- "$top/tests/lab/run"

cat >"$scratch/prometheus.yml" <<END
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: ["$top/packaging/monitor/alerts.yml"]
scrape_configs:
  - job_name: kvmprof
    static_configs: [{targets: ["127.0.0.1:19771", "127.0.0.1:19772"]}]
END
prometheus --config.file "$scratch/prometheus.yml" --storage.tsdb.path "$scratch/data" \
    --web.listen-address 127.0.0.1:19770 2>"$scratch/log" &

"$@" --forward 19771 --forward 19772 -- bash -c '
    guest load vm2 exits; guest load vm3 user; guest pin vm2 0; guest pin vm3 0
    kvmprof monitor --listen 0.0.0.0:19771 -d vm2 --duration 22 &
    kvmprof monitor --listen 0.0.0.0:19772 -d vm1 -d vm3 --no-exit-reasons --duration 22
    wait'

# expect QUERY: it had a result at some time in the last minute.
expect() {
    curl -sf --noproxy '*' http://127.0.0.1:19770/api/v1/query \
        --data-urlencode "query=last_over_time(($1)[1m:1s])" | jq -e '.data.result[0]' >/dev/null ||
        { echo "not ok - $1" && exit 1; }
    echo "ok - $1"
}

expect 'sum(up) == 2 and count(kvmprof_vm_info) == 3'
expect 'domain_part:kvmprof_vcpu_seconds:ratio_rate5m{domain="vm2", part="waiting"} > 0.3'
expect 'ALERTS{alertname="KvmGuestWaitsForCpu", domain="vm2"}'
expect 'rate(kvmprof_waited_for_seconds_total{domain="vm2", culprit="vm3"}[10s]) > 0.2'
expect 'sum(resets(kvmprof_vcpu_seconds_total[1m])) == 0'
# This lab has no PMU, so that panel need only be a query that Prometheus takes.
# shellcheck disable=SC2016 # These are Grafana's variables.
jq -r '.panels[].targets[].expr | gsub("\\$(host|vm)"; ".*") | gsub("\\$__rate_interval"; "10s")
    | if test("events_total") then . + " or vector(0)" else . end' \
    "$top/packaging/monitor/dashboard.json" | while read -r query; do expect "$query"; done
