// The recording's data, and its sums over a stretch of steps.
const dataOf = (name) => [...document.querySelectorAll(`script.${name}`)].map((node) => JSON.parse(node.textContent));
const [report] = dataOf("run");
// A short incident can vanish in the verdict on the whole recording, so the steps count too.
const worstLoss = (vm) => Math.max(vm.diagnosis?.loss ?? 0, sum(vm.steps.map((step) => step?.loss ?? 0)) / (vm.steps.length || 1));
const vms = dataOf("vm").map((vm) => ({ ...vm, rank: worstLoss(vm) })).sort((a, b) => b.rank - a.rank);
const vmsByIndex = new Map(vms.map((vm) => [vm.vm, vm]));
const PARTS = ["guest", "exits", "vmm", "undivided", "halt_polling", "waiting", "throttled", "blocked", "idle"];
const MODES = ["guest_kernel", "guest_user", "host_kernel", "host_user", "unknown"];
const STEPS = Math.max(report.bounds_s.length - 1, 0);

// Bulky data is lines of numbers, each ended by ";".
const numberLines = (text) => text.split(";").slice(0, -1).map((line) => line.split(" ").map(Number));

// A stretch is the steps from `from` up to, and without, `to`. No stretch is the whole recording.
const ALL_STEPS = { from: 0, to: STEPS };
const stepsIn = ({ from, to }) => Array.from({ length: to - from }, (_, i) => from + i);
const lengthOf = ({ from, to }) => report.bounds_s[to] - report.bounds_s[from];
const oneStep = (step) => ({ from: step, to: step + 1 });

const dateText = (unixTime) => new Date(1000 * unixTime).toISOString().slice(0, 19).replace("T", " ");

// The time of day needs steps that are long enough to tell apart by whole seconds.
function timeText(step) {
  const offset = report.bounds_s[step];
  const isCoarse = report.start_unix_s && lengthOf(ALL_STEPS) >= 0.9 * STEPS;
  return isCoarse ? dateText(report.start_unix_s + offset).slice(11) : seconds(offset);
}

const stretchText = ({ from, to }) => `${timeText(from)} to ${timeText(to)}`;

const isSameVerdict = (a, b) => ["verdict", "cause", "culprit"].every((field) => a[field] === b[field]);

const joined = (runs) => {
  const [time, lost] = ["time", "lost"].map((field) => sum(runs.map((run) => run[field])));
  return { ...runs[0], to: runs.at(-1).to, time, lost, loss: lost / time };
};

// The runs of steps that each have the same cause and culprit by themselves.
function runsOf(vm, stretch) {
  const runs = [];
  for (const step of stepsIn(stretch).filter((each) => vm.steps[each])) {
    const { verdict, cause, culprit, healthy, goes_on, loss } = vm.steps[step];
    const time = lengthOf(oneStep(step)), last = runs.at(-1);
    const run = { ...oneStep(step), verdict, cause, culprit, healthy, goes_on, time, loss, lost: loss * time };
    runs.push(last?.to === step && isSameVerdict(last, run) ? joined([runs.pop(), run]) : run);
  }
  return runs;
}

// An episode is a run with the gaps through which the steady verdict held, as top shows it.
// With hindsight it starts and ends exactly, and trouble never vanishes in an episode without any.
function episodesOf(vm, stretch) {
  const episodes = [];
  for (const run of runsOf(vm, stretch)) {
    const first = run.goes_on ? episodes.map((earlier) => isSameVerdict(earlier, run)).lastIndexOf(true) : -1;
    const resumes = first >= 0 && (run.lost > 0 || episodes.slice(first).every((gap) => !gap.lost));
    episodes.push(resumes ? joined([...episodes.splice(first), run]) : run);
  }
  return episodes;
}

function sumHolders(steps, waiting) {
  const holders = new Map();
  for (const { name, vm, time_s } of steps.flatMap((step) => step.waited_for)) {
    const id = `${vm} ${name}`;
    holders.set(id, { name, vm, time_s: time_s + (holders.get(id)?.time_s ?? 0) });
  }
  return [...holders.values()].sort((a, b) => b.time_s - a.time_s)
    .map((holder) => ({ ...holder, share: Math.min(holder.time_s / waiting, 1) }));
}

// Verdicts cannot be added up, so a stretch has the one that cost most in it or, failing that, lasted longest.
function diagnosisOf(vm, stretch) {
  if (!stretch) return vm.diagnosis;
  const numbers = stepsIn(stretch).filter((step) => vm.steps[step]);
  if (!numbers.length) return null;
  const steps = numbers.map((step) => vm.steps[step]);
  const whole = sum(steps.map((step) => step.vcpu_s));
  const times = PARTS.map((_, i) => steps.some((step) => step.budget[i] !== null)
    ? sum(steps.map((step) => step.budget[i] * step.vcpu_s)) : NaN);
  const runs = runsOf(vm, stretch);
  const total = (field, { verdict }) => sum(runs.filter((each) => each.verdict === verdict).map((each) => each[field]));
  const [main] = [...runs].sort((a, b) =>
    total("lost", b) - total("lost", a) || total("time", b) - total("time", a) || b.lost - a.lost);
  const [worst] = numbers.filter((step) => isSameVerdict(vm.steps[step], main))
    .sort((a, b) => vm.steps[b].loss - vm.steps[a].loss);
  return {
    verdict: main.verdict, cause: main.cause, culprit: main.culprit, worst,
    healthy: steps.every((step) => step.healthy),
    loss: joined(runs).loss,
    budget: times.map((time) => time / whole),
    waited_for: sumHolders(steps, times[PARTS.indexOf("waiting")]),
  };
}

// Of a level, whose weights are 0, the last value holds.
// A figure without weights, as a percentile is, has no value for more than one step.
function figureValue(figure, stretch) {
  if (!stretch) return figure.value ?? NaN;
  let weight = NaN;
  const points = numberLines(figure.points)
    .map(([step, value, newWeight]) => ({ step, value, weight: (weight = newWeight ?? weight) }))
    .filter(({ step }) => step >= stretch.from && step < stretch.to);
  if (points.length === 1 || points[0]?.weight === 0) return points.at(-1).value;
  return sum(points.map((point) => point.value * point.weight)) / sum(points.map((point) => point.weight));
}

const newFrame = (label, parent) => ({ label, parent, depth: parent ? parent.depth + 1 : 0, children: [], weight: 0 });

// A label is [text, category, module]. Each line is a node, and its subtree follows it.
function wholeFlame(vm) {
  const open = [Object.assign(newFrame([vm.name, "thread"]), { samples: vm.samples, weight: vm.weight, self: 0, baseline: vm.baseline })];
  for (const [depth, label, samples, weight, self, baseline] of numberLines(vm.flame)) {
    open[depth + 1] = Object.assign(newFrame(report.labels[label], open[depth]), { samples, weight, self, baseline });
    open[depth].children.push(open[depth + 1]);
  }
  return open[0];
}

function stretchFlame(vm, steps) {
  const frames = [newFrame([vm.name, "thread"])];
  for (const [parent, label] of numberLines(vm.nodes)) frames.push(newFrame(report.labels[label], frames[parent]));
  for (const [node, weight] of steps.flatMap((step) => numberLines(step.flame))) frames[node].weight += weight * vm.unit;
  // A parent comes before its children, so going backwards finds each total complete.
  for (const frame of frames.slice(1).reverse()) {
    frame.parent.weight += frame.weight;
    if (frame.weight) frame.parent.children.push(frame);
  }
  for (const frame of frames) frame.children.sort((a, b) => (a.label[0] < b.label[0] ? -1 : 1));
  return frames[0];
}

function samplesOf(vm, stretch) {
  if (!stretch) {
    const { samples, weight, baseline, functions } = vm;
    return { samples, weight, baseline, functions, time: vm.sampled_s, compares: report.compares, root: wholeFlame(vm) };
  }
  if (!vm.sample_steps) return { samples: 0, weight: 0, baseline: 0 };
  const steps = vm.sample_steps.slice(stretch.from, stretch.to);
  const weights = new Map();
  for (const [label, weight] of steps.flatMap((step) => numberLines(step.functions))) {
    weights.set(label, (weights.get(label) ?? 0) + weight * vm.unit);
  }
  return {
    samples: sum(steps.map((step) => step.samples)), weight: sum(steps.flatMap((step) => step.modes)), baseline: 0,
    functions: [...weights].map(([label, weight]) => ({ label, weight })).sort((a, b) => b.weight - a.weight),
    time: lengthOf(stretch), root: stretchFlame(vm, steps), isStretch: true,
  };
}
