#!/bin/bash
# kvmprof monitor in the lab, while 300 VMs start and stop.
set -euo pipefail

"$(dirname "$0")/../lab/run" --build "$(dirname "$KVMPROF")" --timeout 900 -- \
    bash /src/tests/lab/soak.sh 50
