load common

@test "the version is printed" {
    [[ $(kvmprof --version) == "kvmprof "[0-9]* ]]
}

@test "an unknown command is a wrong command line, and its name stays text" {
    fails 2 "no command 'a\\x1b[2Jb'" $'a\e[2Jb'
}

@test "a result that cannot be written is a failure" {
    run -1 bash -c "'$KVMPROF' --help >/dev/full"
    [[ $output == *"No space left"* ]]
}
