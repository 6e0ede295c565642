#!/usr/bin/env bats
load common
load domains

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    [[ -z ${monitor-} ]] || kill "$monitor"
    [[ -z ${uri-} ]] || stop_domains
}

# start_monitor [OPTION...]: sets $monitor, $url and $port.
start_monitor() {
    need curl
    touch log
    "$KVMPROF" monitor --listen 0 "$@" 2>log 3>&- &
    monitor=$!
    for _ in {1..300}; do
        url=$(sed -n 's/^Serving //p' log)
        [[ -z $url ]] || break
        sleep 0.1
    done
    [[ $url =~ ^https?://127.0.0.1:([0-9]+)/metrics$ ]]
    port=${BASH_REMATCH[1]}
}

get() {
    curl -s --noproxy '*' --max-time 20 "$@"
}

@test "monitor: serves /metrics and nothing else, and says what it lacks" {
    start_monitor
    get "$url" | grep -Fx 'kvmprof_source_up{source="blame"} 0'
    grep 'BPF is turned off' log
    [[ $(get -o /dev/null -w '%{http_code}' "${url%metrics}") == 404 ]]
    [[ $(get -o /dev/null -w '%{http_code}' -d x "$url") == 405 ]]
    [[ $(get -o /dev/null -o /dev/null -w '%{num_connects}' "$url" "$url") == 10 ]]
    fails 1 'in use' monitor --listen "$port"
}

# certify NAME [ISSUER [OPENSSL-OPTION...]]: makes NAME.pem and NAME.key. With no issuer, it is an authority.
certify() {
    need openssl
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -days 1 \
        -keyout "$1.key" -out "$1.pem" ${2:+-CA "$2.pem" -CAkey "$2.key" -addext basicConstraints=CA:FALSE} \
        "${@:3}" 2>/dev/null
}

status_as() {
    get -o body -w '%{http_code}' --cacert ca.pem ${1:+--cert "$1.pem" --key "$1.key"} "$url"
}

@test "monitor: a VM that starts again keeps its series" {
    start_domains
    domain a first
    # shellcheck disable=SC2154 # start_domains sets uri.
    start_monitor --connect "$uri" --interval 50ms
    series_once() {
        for _ in {1..300}; do
            get "$url" >page
            ! grep -q "display_name=\"$1\"" page || break
            sleep 0.1
        done
        grep "display_name=\"$1\"" page >&2 && grep -E '^kvmprof_vm_vcpus' page
    }
    before=$(series_once first)
    stop_domains
    # shellcheck disable=SC2154 # domain sets pids.
    wait "${pids[@]}" || true
    start_domains
    domain a second
    [[ $(series_once second) == "$before" && $before == *'uuid="abcdef00'* ]]
}

@test "monitor: serves over TLS 1.2 and later, and not without" {
    certify ca
    certify server ca -addext subjectAltName=IP:127.0.0.1
    start_monitor --tls-cert server.pem --tls-key server.key
    [[ $url == https:* ]]
    get --cacert ca.pem "$url" | grep kvmprof_build_info
    get --cacert ca.pem --tls-max 1.2 "$url" | grep kvmprof_build_info
    run ! get --cacert ca.pem --tlsv1.0 --tls-max 1.1 --ciphers DEFAULT@SECLEVEL=0 "$url"
    run ! get --fail "${url/https/http}"
}

@test "monitor: with --tls-client-ca, it answers only clients of that authority" {
    certify ca
    certify server ca -addext subjectAltName=IP:127.0.0.1 -addext extendedKeyUsage=serverAuth
    certify client ca -addext extendedKeyUsage=clientAuth
    certify other
    certify stranger other
    openssl req -new -key client.key -subj /CN=expired |
        openssl x509 -req -CA ca.pem -CAkey ca.key -days -1 -out expired.pem
    cp client.key expired.key
    start_monitor --tls-cert server.pem --tls-key server.key --tls-client-ca ca.pem
    [[ $(status_as client) == 200 ]]
    grep kvmprof_build_info body
    for name in '' stranger other server expired; do
        [[ $(status_as "$name") == 403 ]]
        run -1 grep kvmprof_ body
    done
}

@test "monitor: a bad certificate or key gets the cause and the fix" {
    certify one
    certify two
    openssl pkey -in one.key -aes128 -passout pass:secret -out locked.key
    head -c 300 one.pem >cut.pem
    fails 2 'needs the server' monitor --tls-cert one.pem
    fails 2 'needs the server' monitor --tls-client-ca one.pem
    fails 2 'serves nothing' monitor --tls-cert one.pem --tls-key one.key --textfile kvm.prom
    fails 1 'missing.pem: No such file' monitor --tls-cert missing.pem --tls-key one.key
    fails 1 'not a plain file' monitor --tls-cert one.pem --tls-key .
    fails 1 'one.key holds no valid certificate' monitor --tls-cert one.key --tls-key one.pem
    fails 1 'cut.pem holds no valid certificate' monitor --tls-cert cut.pem --tls-key one.key
    fails 1 'two.key is not the key' monitor --tls-cert one.pem --tls-key two.key
    fails 1 'locked.key holds no usable' monitor --tls-cert one.pem --tls-key locked.key
    fails 1 'two.key holds no valid' monitor --tls-cert one.pem --tls-key one.key --tls-client-ca two.key
}

@test "monitor: no thread keeps a capability that the others have dropped" {
    start_domains
    domain vm1
    start_monitor --connect "$uri"
    get "$url" | grep '^kvmprof_vm_verdict{domain="vm1",.*verdict="paused"'
    [[ $(grep -h CapPrm "/proc/$monitor"/task/*/status | sort -u | wc -l) == 1 ]]
}

@test "monitor: clients that stall do not lock others out" {
    start_monitor
    local client files
    files=$(find "/proc/$monitor/fd" | wc -l)
    for _ in {1..150}; do
        exec {client}<>"/dev/tcp/127.0.0.1/$port"
        (printf 'GET /met' >&"$client") || true
    done
    get "$url" | grep kvmprof_build_info
    (($(find "/proc/$monitor/fd" | wc -l) < files + 70))
}

@test "monitor: writes a file for node_exporter, and follows no link" {
    umask 077
    mkdir text
    kvmprof monitor --textfile text/kvm.prom --interval 10ms -n 2
    [[ $(stat -c '%n %a' text/*) == 'text/kvm.prom 644' ]]
    grep -q '^kvmprof_refresh_timestamp_seconds [0-9]' text/kvm.prom

    ln -s victim link.prom
    run -1 kvmprof monitor --textfile link.prom -n 1
    [[ $output == *'cannot replace link.prom'* && ! -e victim ]]
    run -1 kvmprof monitor --textfile missing/kvm.prom -n 1
}

@test "monitor: promtool accepts the metrics, and the alerts fire as they should" {
    need promtool
    kvmprof monitor --textfile kvm.prom --capture captures --guest-vitals --duration 10ms
    promtool check metrics <kvm.prom
    promtool test rules "$BATS_TEST_DIRNAME/alerts.test.yml"
}

@test "monitor: promtool can parse each query of the dashboard" {
    need promtool
    jq '{groups: [{name: "panels", rules: [.panels[] | {record: "panel_\(.id)",
        expr: .targets[0].expr | gsub("\\$__rate_interval"; "5m")}]}]}' \
        "$BATS_TEST_DIRNAME/../../packaging/monitor/dashboard.json" >panels.yml
    promtool check rules panels.yml
}

@test "monitor: the rules, dashboard and manual name the metrics that there are" {
    local top=$BATS_TEST_DIRNAME/../..
    kvmprof monitor --textfile kvm.prom --capture captures --guest-vitals --duration 10ms
    sed -n 's/^# TYPE \([^ ]*\).*/\1/p' kvm.prom | sort >served
    grep -ho '[^:_a-z]kvmprof_[a-z0-9_]*' "$top"/packaging/monitor/{alerts.yml,dashboard.json} "$top/docs/monitoring.md" |
        cut -c2- | sed 's/_bucket$//' | sort -u | comm -13 served - | diff /dev/null -
    sed -n 's/^\.BR\? \(kvmprof_[a-z0-9_]*\).*/\1/p' "$top/man/kvmprof-monitor.1.in" | sort | diff served -
}

@test "monitor: a wrong command line gets the cause and the fix" {
    for address in 65536 ::1 127.0.0.1 1.2.3:x '[::1' ''; do
        fails 2 'not an address' monitor --listen "$address"
    done
    fails 2 'out of range' monitor --capture . --capture-threshold 100
    fails 2 'too small' monitor --capture . --capture-budget 0
    fails 2 'same name' monitor -e cs,cs
    fails 2 'forbids' monitor --guest-vitals --no-guest-memory
    fails 2 'rules out' monitor -e cs --no-counters
    fails 1 'cannot write in missing' monitor --textfile kvm.prom --capture missing/captures
}
