
// The page around the chart. The user's text only ever becomes text nodes.

const PALETTE = ["#6ea3f0", "#f2ab5c", "#6cc79a", "#b99af0", "#e8cf62", "#62c6d8", "#ee9cc4", "#a9c66a", "#c9a487", "#9aa6f2"];
const COLOURS = { task: "#b4bcc9", copy: "#cdd2da", send: "#8f9db5", receive: "#a9b6cc", upload: "#8fb0ad", download: "#abc6c3" };
const MOST_ROWS = 200;

const report = JSON.parse(byId("data").textContent);
const chart = new Chart();
let chosenKind = null, matches = [], lastMatch = -1;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const shortLine = (line) => line.slice(line.lastIndexOf("/") + 1);

/** Turns a stage's lists of numbers into objects, and adds up its times. */
function prepare(stage) {
  const { kinds, views } = stage;
  for (const kind of kinds) {
    Object.assign(kind, { count: 0, times: views.map(() => 0), critical: 0, colour: COLOURS[kind.class] });
    kind.text = `${kind.name} ${kind.line} ${kind.code}`.toLowerCase();
  }
  stage.items = stage.items.map(([kind, task, partner, note]) => ({ kind: kinds[kind], task, partner, note, bars: [] }));
  for (const item of stage.items) item.kind.count += 1;
  stage.allocated = 0;
  views.forEach((view, index) => {
    const critical = new Set(view.critical);
    view.end = 0;
    for (const lane of view.lanes) {
      const numbers = lane.bars;
      lane.bars = [];
      for (let at = 0; at < numbers.length; at += 3) {
        const item = stage.items[numbers[at]];
        const bar = { item, lane, start: numbers[at + 1], end: numbers[at + 2], critical: critical.has(numbers[at]) };
        lane.bars.push((item.bars[index] = bar));
        item.kind.times[index] += bar.end - bar.start;
        if (bar.critical && index === views.length - 1) item.kind.critical += bar.end - bar.start;
        view.end = Math.max(view.end, bar.end);
      }
    }
    for (const curve of view.memory) stage.allocated = Math.max(stage.allocated, curve.allocated);
  });
  stage.end = Math.max(1, ...views.map((view) => view.end));
  // Transfers overlap each other and the tasks, so their sums come last.
  const order = (kind) => (kind.class === "task" ? 0 : kind.class === "copy" ? 1 : 2);
  stage.ranked = kinds.toSorted((a, b) => order(a) - order(b) || b.times.at(-1) - a.times.at(-1) || b.times[0] - a.times[0]);
  const tasks = stage.ranked.filter((kind) => kind.class === "task");
  tasks.slice(0, PALETTE.length).forEach((kind, index) => (kind.colour = PALETTE[index]));
  stage.tasks = tasks.reduce((sum, kind) => sum + kind.count, 0);
}

function showFigures() {
  const total = (field) => report.stages.reduce((sum, stage) => sum + stage[field], 0);
  const round = report.stages.some((stage) => stage.looped) ? ", one round" : "";
  const figures = [
    [`Predicted${round}`, time(report.predicted)],
    [round ? "Measured, all rounds" : "Measured", report.measured === null ? "not run" : time(report.measured)],
    [`Lower bound${round}`, time(report.bound)],
    ["Tasks", total("tasks").toLocaleString("en")],
    [`Sent${round}`, size(total("sent"))],
    ["Memory of a rank", size(report.memory)],
  ];
  byId("figures").append(...figures.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
}

function showStage(stage) {
  report.stages.forEach((other, index) => byId("stages").children[index]?.setAttribute("aria-pressed", other === stage));
  const verdict = [];
  if (stage.looped && stage.rounds === 0) verdict.push("This stage did not run. ");
  if (stage.looped && stage.rounds) {
    verdict.push(`${counted(stage.rounds, "round")} took ${time(stage.total)}; the last is shown. `);
  }
  const bottleneck = stage.plans[0].explanation.find(([label]) => label === "Bottleneck");
  if (bottleneck && stage.plans.length === 1) verdict.push(element("b", "", "Planned bottleneck: "), `${bottleneck[1]}.`);
  byId("verdict").replaceChildren(...verdict);
  byId("explanation").replaceChildren(...stage.plans.flatMap(({ rank, explanation }) => [
    ...(stage.plans.length > 1 ? [element("h2", "", `Rank ${rank}`)] : []),
    element("dl", "", ...explanation.flatMap(([label, text]) => [element("dt", "", label), element("dd", "", text)])),
  ]));
  chosenKind = null;
  chart.show(stage);
  showKinds(stage);
  filter();
}

function showKinds({ ranked, views }) {
  const names = ["Operations", "Source", "Count", ...views.map((view) => view.name), "On the critical path"];
  const rows = ranked.slice(0, MOST_ROWS).map((kind) => {
    const swatch = element("i", "swatch"), line = element("span", "line", shortLine(kind.line));
    swatch.style.background = kind.colour;
    line.title = kind.line;
    const cells = [[swatch, kind.name], [line, element("code", "", kind.code)], [kind.count.toLocaleString("en")],
      ...kind.times.map((total) => [time(total)]), [kind.critical ? time(kind.critical) : "–"]];
    const row = element("tr", "", ...cells.map((cell) => element("td", "", ...cell)));
    row.onclick = () => {
      chosenKind = chosenKind === kind ? null : kind;
      for (const other of rows) other.classList.toggle("chosen", other === row && chosenKind === kind);
      filter();
    };
    return row;
  });
  const more = ranked.length - rows.length;
  byId("kinds").replaceChildren(
    element("thead", "", element("tr", "", ...names.map((name) => element("th", "", name)))),
    element("tbody", "", ...rows),
    ...(more ? [element("tfoot", "", element("tr", "", element("td", "faint", `and ${more} that take less`)))] : []),
  );
}

/** Dims every bar that the search, the chosen row or the checkbox leaves out. */
function filter() {
  const query = byId("search").value.trim().toLowerCase(), onlyCritical = byId("critical").checked;
  const { kinds, views } = chart.stage;
  for (const kind of kinds) kind.matches = kind.text.includes(query);
  matches = [];
  const found = new Set();
  for (const lane of views.flatMap((view) => view.lanes)) {
    const laneMatches = `${lane.rank} ${lane.name} `.includes(`${query} `);
    for (const bar of lane.bars) {
      const { kind, task } = bar.item;
      bar.lit = (kind.matches || laneMatches || query === `t${task}`) && (!chosenKind || kind === chosenKind) && (!onlyCritical || bar.critical);
      if (bar.lit && !found.has(bar.item)) matches.push(bar);
      if (bar.lit) found.add(bar.item);
    }
  }
  matches.sort((a, b) => a.start - b.start);
  lastMatch = -1;
  byId("found").value = query || chosenKind || onlyCritical ? `${matches.length.toLocaleString("en")} found` : "";
  chart.redraw();
}

function describe({ item, lane, critical }) {
  const { kind, task, note, bars } = item;
  const times = chart.stage.views.flatMap((view, index) => {
    const bar = bars[index];
    return bar ? [element("span", "", `${view.name} ${time(bar.end - bar.start)}, from ${time(bar.start)}`)] : [];
  });
  const facts = [task === null ? "" : `t${task}`, `${lane.rank} ${lane.name}`, critical ? "on the critical path" : ""];
  return [element("b", "", kind.name), element("span", "line", kind.line), element("code", "", kind.code), ...times,
    element("span", "faint", note), element("span", "faint", facts.filter(Boolean).join(" · "))];
}

function describeMemory(moment) {
  return chart.stage.views.filter((view) => moment >= 0 && moment <= view.end).flatMap((view) => {
    const levels = view.memory.map(({ name, steps, allocated }) => {
      let at = 0;
      while (at + 2 < steps.length && steps[at + 2] <= moment) at += 2;
      return { name, used: steps[at + 1], allocated };
    });
    const largest = levels.sort((a, b) => b.used - a.used).slice(0, 4);
    return [element("b", "", `${view.name}, at ${time(moment)}`),
      ...largest.map(({ name, used, allocated }) => element("span", "", `${name}: ${size(used)} of ${size(allocated)}`))];
  });
}

function showTip(lines, event) {
  const tip = byId("tip");
  tip.hidden = !lines.length;
  tip.replaceChildren(...lines);
  if (tip.hidden) return;
  tip.style.left = "0";
  const below = event.clientY + 16;
  tip.style.left = `${clamp(event.clientX + 12, 0, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
}

function listen() {
  const area = byId("chart"), scroller = byId("scroller");
  const xOf = (event) => event.clientX - area.getBoundingClientRect().left;
  const barAt = (event) => chart.barAt(xOf(event), event.clientY - scroller.getBoundingClientRect().top);
  const pan = (pixels) => chart.look(chart.start + pixels / chart.scale, chart.length);
  let dragged = null;
  area.onpointerdown = (event) => (dragged = event.button === 0 && event.target !== scroller ? event : null);
  onpointerup = onpointercancel = () => (dragged = null);
  onpointermove = (event) => {
    if (dragged && event.buttons) {
      pan(dragged.clientX - event.clientX);
      scroller.scrollTop += dragged.clientY - event.clientY;
      dragged = event;
      return showTip([]);
    }
    const bar = event.target.id === "lanes" ? barAt(event) : null;
    if (bar !== chart.hovered) chart.redraw();
    chart.hovered = bar;
    showTip(bar ? describe(bar) : event.target.id === "memory" ? describeMemory(chart.moment(xOf(event))) : [], event);
  };
  area.onpointerleave = () => showTip([]);
  area.ondblclick = (event) => {
    const bar = event.target.id === "lanes" && barAt(event);
    bar ? chart.goTo(bar) : chart.zoom(Infinity);
  };
  area.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) chart.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), chart.moment(xOf(event)));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
    else return;
    event.preventDefault();
  }, { passive: false });
  const keys = { "+": () => chart.zoom(0.5), "-": () => chart.zoom(2), 0: () => chart.zoom(Infinity), ArrowLeft: () => pan(-80), ArrowRight: () => pan(80) };
  area.onkeydown = (event) => void (event.ctrlKey || event.metaKey || keys[event.key]?.());
  [byId("in").onclick, byId("out").onclick, byId("fit").onclick] = [keys["+"], keys["-"], keys[0]];
  byId("search").oninput = byId("critical").onchange = filter;
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter" && matches.length) chart.goTo(matches[(lastMatch = (lastMatch + 1) % matches.length)]);
  };
  const dark = matchMedia("(prefers-color-scheme: dark)"), root = document.documentElement.dataset;
  byId("theme").onclick = () => {
    root.theme = (root.theme ? root.theme === "dark" : dark.matches) ? "light" : "dark";
    chart.redraw();
  };
  scroller.onscroll = dark.onchange = () => chart.redraw();
  new ResizeObserver(() => chart.redraw()).observe(scroller);
}

document.title = `${report.title} · Partita`;
byId("title").textContent = report.title;
report.stages.forEach(prepare);
showFigures();
if (report.stages.length > 1) {
  for (const stage of report.stages) {
    const button = element("button", "", stage.title.replace(/ at .*\//, " at "));
    button.onclick = () => showStage(stage);
    byId("stages").append(button);
  }
}
listen();
const weight = (stage) => stage.total ?? stage.end * (stage.looped ? 1e9 : 1);
showStage(report.stages.reduce((a, b) => (weight(b) > weight(a) ? b : a)));
chart.draw();
