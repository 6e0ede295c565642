// The frame around the pages: the header, the list of VMs and the keys.
let shown = null;

// A zoom or a search redraws only the flame graph, so that the focus and the scroll position stay.
function show() {
  const vm = addressedVm(), stretch = addressedStretch();
  const id = JSON.stringify([address().get("vm"), stretch]);
  if (id !== shown?.id) {
    const hadFocus = document.activeElement?.id === "steps";
    const timelineTop = () => document.getElementById("steps")?.getBoundingClientRect().top;
    const top = timelineTop(), isSamePage = shown?.vm === vm;
    shown = { id, vm, ...(vm ? vmPage(vm, stretch) : hostPage(stretch)) };
    main.replaceChildren(...shown.nodes.filter(Boolean));
    if (hadFocus) document.getElementById("steps")?.focus({ preventScroll: true });
    // The sections above the timeline change their height, and it should stay under the pointer.
    if (hadFocus && isSamePage) scrollBy(0, timelineTop() - top);
    else if (!isSamePage) scrollTo(0, 0);
    for (const entry of entries) entry.ariaCurrent = String(entry.vm === vm);
  }
  for (const entry of entries) entry.href = addressWith(vmChanges(entry.vm));
  shown.graph?.follow();
}

function toggleTheme() {
  document.documentElement.classList.toggle("dark");
}

function press(event) {
  if (event.target.tagName === "INPUT" || event.ctrlKey || event.metaKey || event.altKey) return;
  const listed = entries.filter((entry) => !entry.hidden);
  const next = listed[listed.findIndex((entry) => entry.vm === addressedVm()) + { j: 1, k: -1 }[event.key]];
  if (next) go(vmChanges(next.vm));
  else if (event.key === "/") (shown.graph?.search ?? filter).focus();
  else if (event.key === "f") shown.graph?.flame.graph.focus();
  else if (event.key === "s") document.getElementById("steps")?.focus();
  else if (event.key === "t") toggleTheme();
  else return;
  event.preventDefault();
}

function runText(run) {
  return facts([run.file, run.host, run.release, run.start_unix_s && `${dateText(run.start_unix_s + (run.bounds_s[0] ?? 0))} UTC`,
    run.duration_s && seconds(run.duration_s), run.event, run.lost_samples && `${count(run.lost_samples, "sample")} lost`]);
}

function pageHeader() {
  const hint = (keys, text) => span("muted", element("kbd", {}, keys), ` ${text}`);
  return element("header", {},
    div("row", element("h1", {}, "kvmprof"), span("muted", runText(report)),
      span("row end", span("row legend", hint("j k", "VM"), hint("s", "timeline"), hint("f", "flame graph"),
        hint("\u2190\u2191\u2193\u2192", "move"), hint("Enter", "select"), hint("Esc", "reset")),
      button("Theme", toggleTheme))),
    report.baseline && element("div", { id: "baseline" }, "Baseline: ", span("muted", runText(report.baseline))),
    report.filters.length > 0 && element("div", { id: "filters" }, `This report is filtered. It has only ${report.filters.join(", and only ")}.`));
}

const heaviest = Math.max(...vms.map((vm) => vm.weight));
const entries = [
  ...(vms.length > 1 ? [element("a", {}, element("b", {}, "Whole host"))] : []),
  ...vms.map((vm) => element("a", { vm }, div("row", element("b", {}, vm.name), span("end", badge(vm.diagnosis))),
    vm.diagnosis ? bar(PARTS, vm.diagnosis.budget) : bar(["guest"], [vm.weight / heaviest]))),
];
const filter = element("input", {
  type: "search", placeholder: "Find a VM or verdict", ariaLabel: "Find a VM or verdict", hidden: vms.length < 10,
  oninput: () => {
    const wanted = filter.value.trim().toLowerCase();
    for (const entry of entries) {
      entry.hidden = entry.vm && !facts([entry.textContent, entry.vm.display_name, entry.vm.project]).toLowerCase().includes(wanted);
    }
  },
});
const main = element("main", {});
const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => document.documentElement.classList.toggle("dark", dark.matches);

dark.onchange = followTheme;
followTheme();
if (report.host) document.title = `kvmprof: ${report.host}`;
document.body.append(pageHeader(), element("nav", { ariaLabel: "VMs", hidden: vms.length === 1 }, filter, entries), main);
addEventListener("hashchange", show);
addEventListener("keydown", press);
addEventListener("resize", () => shown.graph?.flame.draw());
show();
