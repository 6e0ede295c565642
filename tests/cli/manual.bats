#!/usr/bin/env bats
# --help, the man pages and the parser agree, for every command.

setup() {
    man_dir=$(dirname "$KVMPROF")/man
    mapfile -t commands < <("$KVMPROF" --help | sed -nE 's/^  ([a-z]+) .*/\1/p')
    ((${#commands[@]} > 0))
}

option_words() {
    grep -oE '(^|[ ,"])--?[A-Za-z][a-z0-9-]*' | tr -d ' ,"' | sort -u
}

# GLib prints the help from the table that it parses with.
help_options() {
    "$KVMPROF" "$1" --help | grep -oE '^  (-., )?--[a-z0-9-]+' | grep -v -e --help | option_words
}

plain_page() {
    sed -E 's/\\-/-/g; s/\\f[BIRP]|\\&//g' "$man_dir/$1.1"
}

# The options that have a paragraph of their own.
man_options() {
    plain_page "kvmprof-$1" | sed -nE '/^\.T[PQ]/ { n; /^\.[BIR]+ +"?-/p }' | option_words
}

@test "each man page describes exactly its command's options" {
    wrong=0
    for command in "${commands[@]}"; do
        diff --label "kvmprof $command --help" --label "kvmprof-$command(1)" -U0 \
            <(help_options "$command") <(man_options "$command") || wrong=1
    done
    ((wrong == 0))
}

@test "each --help has examples" {
    for command in "${commands[@]}"; do
        echo "$command"
        "$KVMPROF" "$command" --help | grep -E "^  (.* )?kvmprof $command"
    done
}

@test "examples use only options that exist" {
    for command in "${commands[@]}"; do
        "$KVMPROF" "$command" --help
        plain_page "kvmprof-$command" | sed -n '/^\.EX/,/^\.EE/p'
    done | grep -oE 'kvmprof [a-z]+ [^|;&#]*' | sed 's/ -- .*//' >"$BATS_TEST_TMPDIR/examples"
    [ -s "$BATS_TEST_TMPDIR/examples" ]
    while read -r _ command arguments; do
        echo "kvmprof $command $arguments"
        [ -z "$(comm -23 <(option_words <<<"$arguments") <(help_options "$command"))" ]
    done <"$BATS_TEST_TMPDIR/examples"
}

@test "kvmprof(1) names every command" {
    for command in "${commands[@]}"; do
        echo "$command"
        plain_page kvmprof | grep -E "kvmprof-$command\b"
    done
}

@test "man pages format without a warning" {
    for page in "$man_dir"/*.[15]; do
        groff -man -t -k -ww -Tutf8 -z "$page" 2>&1
    done | diff /dev/null -
}
