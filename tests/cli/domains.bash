# Sleeping processes stand in for QEMUs, and a directory for libvirt's.
# shellcheck disable=SC2034 # Tests use $uri.

start_domains() {
    mkdir -p "$BATS_TEST_TMPDIR/run/qemu"
    uri="qemu:///embed?root=$BATS_TEST_TMPDIR"
    pids=()
}

stop_domains() {
    ((${#pids[@]} == 0)) || kill "${pids[@]}"
}

# domain NAME [INSTANCE-NAME [TYPE]]
domain() {
    sleep 60 3>&- &
    pids+=($!)
    local id=${#pids[@]}
    local file=$BATS_TEST_TMPDIR/run/qemu/$id.xml
    cat >"$file.new" <<END
<domstatus state='paused' reason='ioerror' pid='$!'><vcpus><vcpu id='0' pid='$!'/></vcpus>
<domain type='${3:-kvm}' id='$id'><name>$1</name><uuid>abcdef00-0000-0000-0000-00000000000$id</uuid>
<metadata>${2:+<n:instance xmlns:n=\"http://openstack.org/xmlns/libvirt/nova/1.1\"><n:name>$2</n:name>
<n:owner><n:project>shop</n:project></n:owner></n:instance>}</metadata></domain></domstatus>
END
    # libvirt replaces a file by renaming, and only that changes the directory's time.
    mv "$file.new" "$file"
}
