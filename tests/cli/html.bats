# shellcheck disable=SC2016 # jq expands some variables.
# The HTML report in a real browser, driven over WebDriver.
load common
load recordings

# driver PATH [JSON]: prints the answer's value.
driver() {
    curl -sS --fail-with-body --noproxy '*' --max-time 60 "$DRIVER_URL$1" ${2:+--json "$2"} | jq -c .value
}

setup_file() {
    command -v chromedriver >/dev/null || return 0
    cd "$BATS_FILE_TMPDIR" || return
    # The loop below can read the log before the background shell has created it.
    : >driver.log
    setsid chromedriver --port=0 >driver.log 2>&1 3>&- &
    export DRIVER_PID=$!
    local port flags=(--headless --disable-{gpu,quic,sync,background-networking,component-update}
        --no-first-run --disable-dev-shm-usage "--window-size=1300,1000" "--user-data-dir=$PWD/browser")
    ((EUID)) || flags+=(--no-sandbox)
    for _ in {1..300}; do
        port=$(sed -n 's/.*successfully on port \([0-9]*\).*/\1/p' driver.log)
        [[ -z $port ]] || break
        sleep 0.1
    done
    export DRIVER_URL=http://127.0.0.1:$port/session
    DRIVER_URL+=/$(driver "" "$(jq -n --args '{capabilities: {alwaysMatch: {
        "goog:loggingPrefs": {browser: "ALL"}, "goog:chromeOptions": {args: $ARGS.positional}}}}' \
        -- "${flags[@]}")" | jq -r .sessionId)
}

teardown_file() {
    [[ -n ${DRIVER_PID-} ]] || return 0
    curl -s --noproxy '*' --max-time 20 -X DELETE "$DRIVER_URL" >/dev/null || true
    kill -- "-$DRIVER_PID"
}

setup() {
    need chromedriver
    cd "$BATS_TEST_TMPDIR" || return
    make_two_vms kvmprof.data
}

open_report() {
    kvmprof report --format html -o page.html "$@"
    driver /url "{\"url\": \"file://$PWD/page.html\"}"
}

# visit VIEW: as the part of an address after "#".
visit() {
    driver /url "{\"url\": \"file://$PWD/page.html#$1\"}"
}

# page EXPRESSION: its value, once the page has settled. all(SELECTOR) gives elements' texts.
page() {
    driver /execute/async "$(jq -n --arg code "$1" '{args: [], script: "
        const all = (what) => [...document.querySelectorAll(what)].map((node) => node.textContent);
        requestAnimationFrame(() => setTimeout(() => arguments[0](\($code))));"}')"
}

# press KEYS: as a JSON string has them, so that WebDriver's special keys can be named.
press() {
    driver /actions "$(jq -n --argjson keys "\"$1\"" '{actions: [{type: "key", id: "keys", actions:
        [$keys | split("")[] | {type: ("keyDown", "keyUp"), value: .}]}]}')"
}
ENTER='\uE007' ESCAPE='\uE00C' RIGHT='\uE014' DOWN='\uE015'

# drag FROM TO: along the timeline, between these parts of its width.
drag() {
    page '(steps.scrollIntoView(), steps.getBoundingClientRect())' >box.json
    driver /actions "$(jq --argjson from "$1" --argjson to "$2" 'def at(part): {type: "pointerMove",
        x: (.left + part * .width | round), y: (.top + 9 | round)};
        {actions: [{type: "pointer", id: "mouse", actions:
            [at($from), {type: "pointerDown", button: 0}, at($to), {type: "pointerUp", button: 0}]}]}' box.json)"
}

# Of ten seconds, db1 waits for web1 from 4 to 7, and runs `spin` only then.
make_incident() {
    make_recording kvmprof.data host rack7 seconds 10 \
        vm db1 stack 1000 entry work . during 4 7 waits 60 1 stack 900 entry spin . vm web1 stack 50 f .
}

# A script that fails and a load that the page's policy refuses are both logged.
nothing_logged() {
    driver /se/log '{"type": "browser"}' | check_json '. == []'
}

@test "the page has the verdict, the budget, the blame, a timeline and a flame graph" {
    open_report
    visit vm=db1
    page 'all("h2, main .badge, .holder a")' | check_json '. == ["db1", "neighbour", "web1"]'
    page 'all(".legend > span")' | check_json 'index("waiting 25.0%") and index("idle 50.0%")'
    page 'all(".steps > div").length' | check_json '. == 2'
    page 'all(".frame")' | check_json 'index("postgres") and index("[guest user]")'
    page 'performance.getEntriesByType("resource")' | check_json '. == []'
    nothing_logged
}

@test "the keyboard zooms, searches and changes the VM" {
    open_report
    press j
    press "f$DOWN$DOWN$DOWN$RIGHT$ENTER"
    page 'all(".frame").sort()' |
        check_json '. == ["copy_page", "db1", "entry", "postgres", "vfs_write"]'
    page 'all(".flame + .readout")[0]' | check_json 'contains("total 15.0%, self 0.0%, 150 samples")'
    press "$ESCAPE"
    press "/COPY$ENTER"
    page 'all(".match, #matched")' | check_json '. == ["65.0% matched", "copy_page", "copy_page"]'
    press j
    page 'all("h2")' | check_json '. == ["web1"]'
    nothing_logged
}

@test "the page follows the system's theme, and a key changes it" {
    open_report
    driver /goog/cdp/execute '{"cmd": "Emulation.setEmulatedMedia",
        "params": {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}}'
    driver /refresh '{}'
    brightness='+getComputedStyle(document.body).backgroundColor.match(/\d+/)'
    page "$brightness" | check_json '. < 50'
    press t
    page "$brightness" | check_json '. > 200'
}

@test "a baseline gives a differential flame graph, which can show what is gone" {
    make_recording old.data seconds 2 vm db1 task postgres stack 600 entry fsync .
    open_report -d db1 --baseline old.data
    page 'all("#functions tbody tr:nth-child(2) td").slice(0, 4)' |
        check_json '. == ["\u221230.0%", "30.0%", "0.0%", "fsync"]'
    page 'all(".frame")' | check_json 'index("fsync") | not'
    page '[...document.querySelectorAll("button")].find((b) => /Widths/.test(b.textContent)).click()'
    page 'all(".frame")' | check_json 'index("fsync")'
    nothing_logged
}

@test "hostile names stay text in the browser" {
    make_hostile kvmprof.data
    open_report
    page '[all("img").length, ...all("#vms a, #takings a")]' |
        check_json '.[0] == 0 and length == 5 and (.[1:] | all(contains("<img src=x")))'
    press j
    page '[all("img").length, document.title, ...all("h2, .frame, .holder a, .note")]' |
        check_json '.[0] == 0 and length == 9 and (.[1:] | all(contains("<img src=x")))'
    nothing_logged
}

@test "the first page has every VM's verdict, and who took what from whom" {
    make_incident
    open_report
    page 'all("#vms td")' | check_json '. == ["db1", "neighbour", "18.0%", "web1", "3 s", "",
        "web1", "guest", "0.0%", "", "", ""]'
    page 'all("#takings td")' | check_json '. == ["web1 VM", "CPU", "db1", "1.8 s"]'
    drag 0.05 0.25
    page 'all("#vms .badge, #takings td")' | check_json '. == ["guest", "guest"]'
    nothing_logged
}

@test "a stretch of the timeline narrows the verdict, the blame, the functions and the flame graph" {
    make_incident
    open_report -d db1
    page 'all(".episodes a")' | check_json '. == ["guest", "neighbour", "guest"]'
    drag 0.65 0.45
    page 'location.hash' | check_json '. == "#from=4&to=7"'
    # The figures are those that the other commands give for that time.
    kvmprof why db1 -i kvmprof.data --time 4,7 --format json >why.json
    page 'all(".verdict")[0]' | check_json '. == $why[0].sentence' --slurpfile why why.json
    page 'all(".legend > span, .holder .end")' | check_json 'index("waiting 30.0%") and index("1.8 s · 100.0%")'
    page 'all("#functions td.number, #functions .symbol")' | check_json '. == ["75.0%", "spin", "25.0%", "work"]'
    page 'document.querySelector(".frame:last-child").style.width' | check_json '. == "25%"'
    press "$ESCAPE"
    press "$RIGHT$ENTER"
    page 'all("main .badge, .frame")' | check_json '. == ["guest", "guest", "db1", "entry", "work"]'
    nothing_logged
}

@test "a fault that comes and goes is one episode, a single one is kept, and a scrap is no step" {
    make_recording kvmprof.data seconds 20 scrap vm db1 during 2 13 waits 60 1 every 2 vm web1 during 9 10 waits 60 0
    open_report
    visit vm=db1
    page 'all("#episodes a, #episodes .badge")' | check_json '. == ["0 s to 2 s", "guest", "2 s to 3 s", "neighbour",
        "3 s to 4 s", "guest", "4 s to 13 s", "neighbour", "13 s to 20 s", "guest"]'
    page 'all(".steps > div").length' | check_json '. == 20'
    visit 'vm=db1&from=5&to=6'
    page 'all("main .badge")' | check_json '. == ["guest", "guest"]'
    visit vm=web1
    page 'all(".episodes a")' | check_json '. == ["guest", "neighbour", "guest"]'
    nothing_logged
}

@test "the address restores the view, and Back undoes each step" {
    make_incident
    open_report
    press j
    drag 0.45 0.65
    press "f$DOWN$DOWN$ENTER"
    press "/spi"
    view='all("h2, .banner b, .frame, #matched")'
    page "$view" | check_json '. == ["db1", "Only 4 s to 7 s", "75.0% matched", "entry", "db1", "spin"]'
    page "$view" >before.json
    driver /refresh '{}'
    page "$view" | cmp - before.json
    driver /back '{}'
    page 'all(".frame")' | check_json 'index("work")'
    driver /back '{}'
    page 'all("h2, .banner")' | check_json '. == ["db1"]'
    driver /back '{}'
    page 'all("h2")' | check_json '. == ["rack7"]'
    visit 'vm=gone&from=x&zoom=y'
    page 'all(".note")' | check_json '.[0] | test("no VM called gone")'
    nothing_logged
}

@test "a click on a function finds that function, and not the host's of the same name" {
    make_recording kvmprof.data vm db1 stack 60 copy_page . stack 10 copy_pages . mode host_kernel stack 30 copy_page .
    open_report
    page 'document.querySelector("#functions .symbol").click()'
    page 'all("#matched")' | check_json '. == ["60.0% matched"]'
}

@test "the figures of a headline about one thread are in a table" {
    open_report -d db1
    page 'all(".verdict")[0]' | check_json 'test("vCPU 0 waited for a CPU 50% .*web1 took 100%")'
    page 'all(".verdict ~ .table tbody tr:first-child td")' | check_json '. == ["vCPU 0", "50.0%", "50.0%", "0.0%", "web1 100.0%"]'
}

@test "a comparison opens on what changed, and names its baseline and its filters" {
    make_recording old.data host old7 seconds 4 vm db1 waits 80 1 stack 600 fsync . vm web1
    open_report -d db1 --guest-only --baseline "$PWD/old.data"
    page 'all("#baseline, #filters")' | check_json '(.[0] | test("old.data · old7")) and (.[1] | test("some VMs.*guests"))'
    page 'all("main > section:first-of-type .badge")' | check_json '. == ["neighbour", "neighbour"]'
    page 'all("#comparison tr")' | check_json 'index("waiting40.0%25.0%\u221215.0%")'
    kvmprof report --format html --redact --baseline old.data >redacted.html
    run -1 grep old.data redacted.html
}

@test "on a phone nothing is wider than the screen, and the readout leaves the search box free" {
    make_recording kvmprof.data seconds 3 vm "customer-$(printf 'x%.0s' {1..60})" waits 50 1 stack 9 f{1..60} . vm web1
    open_report
    driver /goog/cdp/execute '{"cmd": "Emulation.setDeviceMetricsOverride",
        "params": {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": false}}'
    page '[document.documentElement.scrollWidth, document.querySelector(".strip").getBoundingClientRect().right]' |
        jq max >widths
    press j
    page 'document.documentElement.scrollWidth' >>widths
    page '((box) => (box.scrollIntoView({block: "end"}), (({x, y}) => document.elementFromPoint(x + 9, y + 9) === box)(
        box.getBoundingClientRect())))(document.querySelector("main input"))' >is_free
    driver /goog/cdp/execute '{"cmd": "Emulation.clearDeviceMetricsOverride", "params": {}}'
    check_json 'length == 2 and all(. <= 360)' --slurp <widths
    check_json . <is_free
}

@test "a stretch narrows the guest's vitals to what the vitals command gives for it" {
    make_recording kvmprof.data seconds 6 vm db1 vitals stack 9 f .
    open_report
    page 'all("#vitals h3, #guest")' | check_json '. == ["Vitals"]'
    visit 'from=2&to=5'
    kvmprof vitals -i kvmprof.data --time 2,5 --format json | check_json '.vms[0].runnable_tasks == 1'
    page 'all("#vitals, #guest tr")' | check_json 'index("runnable tasks1") and (any(test("Vitals")) | not)'
    nothing_logged
}

@test "a recording without samples still gives its verdicts" {
    make_recording kvmprof.data seconds 3 vm db1 waits 50 1 vm web1
    open_report -d db1
    page 'all("main .badge")' | check_json '. == ["neighbour"]'
    nothing_logged
}
