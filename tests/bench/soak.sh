#!/bin/bash
# kvmprof monitor in the lab, while 480 VMs start and stop.
set -euo pipefail

"$(dirname "$0")/../lab/run" --build "$(dirname "$KVMPROF")" --timeout 900 -- \
    bash /src/tests/lab/soak.sh 12 40
