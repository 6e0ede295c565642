# The rules of docs/architecture.md.
bats_require_minimum_version 1.5.0

# The folders of src/ whose headers each folder may include. A row names only rows below it.
may_include="
cmd:      top output monitor doctor report live diagnose profile totals files names guest sandbox
top:      output report diagnose profile totals names
output:   monitor doctor report diagnose profile totals files names
monitor:  live diagnose profile totals files names guest
doctor:   live totals files names guest sandbox
report:   diagnose profile totals files names
live:     diagnose profile totals files names guest
diagnose: totals
profile:  totals files names
totals:
files:    names
names:    guest sandbox
guest:    sandbox
sandbox:
"

setup() {
    cd "$BATS_TEST_DIRNAME/../.." || return
}

# includes DIRECTORY: the top directories of the project's headers that it includes.
includes() {
    grep -rhoP --include='*.[ch]' '^#include "\K\w+(?=/)' "$1" | sort -u | xargs
}

# callers FUNCTIONS: the source files that call one of them.
callers() {
    grep -rlP --include='*.[ch]' "^\\s+[^/*\"]*(?<![\\w.>])($1)" base kvm symbols src | sort
}

# calls: a line "A B" wherever the object of source file A uses a symbol that B's defines.
calls() (
    set -o pipefail
    mapfile -t sources < <(find base kvm symbols src -name '*.c' ! -name '*.bpf.c' ! -name '*.pb-c.c')
    cd "${KVMPROF%/*}" || exit
    nm -APg "${sources[@]/%.c/.o}" | sed 's/\.o:/.c/' | awk '
        $3 ~ /^[Uvw]$/ { used[$1, $2]; next }
        { home[$2] = $1 }
        END {
            for (use in used) {
                split(use, part, SUBSEP)
                if (part[2] in home) print part[1], home[part[2]]
            }
        }' | sort -u
)

@test "base uses nothing, and kvm and symbols use only base" {
    [[ $(includes base) == base ]]
    [[ $(includes kvm) == "base kvm" ]]
    [[ $(includes symbols) == "base symbols" ]]
}

@test "the folders of src include each other only as the table allows" {
    local folder used allowed wrong=""

    for folder in src/*/; do
        folder=$(basename "$folder")
        allowed=$(grep "^$folder:" <<<"$may_include") || wrong+="$folder has no row"$'\n'
        while read -r used; do
            [[ $used == "$folder" || "$allowed " == *" $used "* ]] ||
                wrong+="$folder includes $used"$'\n'
        done < <(grep -rhoP --include='*.[ch]' '^#include "src/\K\w+(?=/)' "src/$folder" | sort -u)
    done
    echo "$wrong"
    [[ -z $wrong ]]
}

@test "the table of folders allows no circle" {
    awk -F '[: ]+' '{ for (i = 2; i <= NF; i++) if ($i) print $1, $i }' <<<"$may_include" | tsort
}

@test "no files call each other in a circle" {
    run -0 calls
    [[ $output == *"src/main.c src/cmd/list.c"* ]]
    tsort <<<"$output" >/dev/null
}

@test "only the sandbox calls the code that parses a guest's memory" {
    run -0 calls
    run -0 grep -P '^(?!symbols/guest/)\S+ symbols/guest/' <<<"$output"
    [[ $output == *src/sandbox/* ]]
    run -1 grep -v ^src/sandbox/ <<<"$output"
}

@test "only commands and outputs print" {
    run callers '(printf|puts|putchar|perror|g_print|g_printerr)\(|std(out|err)\b'
    [[ $output == *src/cmd/record.c* ]]
    [[ $(grep -Ev '^src/(cmd|output|top)/' <<<"$output") == src/main.c ]]
}

@test "only the worker's entry point exits" {
    [[ $(callers '_?exit\(') == src/sandbox/worker-main.c ]]
}

# The two exceptions hash only the host's own names.
@test "text from a guest or a file is hashed with a seed" {
    run -0 grep -rlP --include='*.[ch]' '\bg_(str|string|bytes)_hash\b|chunk_insert_const' base symbols src
    [[ $(sort <<<"$output" | xargs) == "src/monitor/resource-counters.c src/names/host-kernel.c" ]]
}

@test "every file of unit tests is built" {
    cd "$BATS_TEST_DIRNAME/.." || return
    for file in unit/*.c; do
        grep -qF "/$file" files.am || { echo "tests/files.am lacks $file" && false; }
    done
}

@test "the large libraries are not loaded at the start" {
    run -0 readelf -d "$KVMPROF"
    [[ $output == *libglib* ]]
    run -1 grep -E 'lib(capstone|gnutls|microhttpd|pfm|xml2)' <<<"$output"
}

@test "the worker that finds stacks loads Capstone before it is confined" {
    LD_DEBUG=libs "$KVMPROF" sandboxed-worker stacks 1 2>&1 3</dev/null | grep -q libcapstone
}
