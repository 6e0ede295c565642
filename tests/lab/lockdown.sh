#!/bin/bash
# Inside a lab that was started with --append lockdown=integrity: fails unless kvmprof names lockdown
# as the cause, makes the kernel log it only once a run, and goes on with all that still works.
set -euxo pipefail
cd "$(mktemp -d)"

attempts() {
    busybox dmesg | grep -c 'Lockdown: kvmprof' || true
}

guest load vm3 exits
before=$(attempts)
if kvmprof exits -d vm3 --by counter --duration 1 2>stderr; then exit 1; fi
grep lockdown stderr
(($(attempts) == before + 1))

kvmprof why vm3 --no-guest-memory --duration 3 --format json | jq -e '.budget.guest + .budget.exits > 0.3'
(($(attempts) <= before + 2))
kvmprof exits -d vm3 --duration 1 --format json | jq -e '.vms[0].exits[0] | .reason == "cpuid" and .total_s > 0'
