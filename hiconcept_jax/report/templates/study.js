"use strict";
const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").dataset.study);
const total = study.questions.length;

let sheet = null; // One participant's answers, and the seconds spent on the open question.
let runningSince = null; // Null while the timer is paused.

function load(name) {
  try {
    return JSON.parse(localStorage.getItem(`${study.id}/${name}`));
  } catch {
    return null;
  }
}

function store(name, value) {
  try {
    localStorage.setItem(`${study.id}/${name}`, JSON.stringify(value));
  } catch {
    byId("unsaved").hidden = false;
  }
}

// Each participant has an order of their own, which a reload must not change.
function orderOf(participant) {
  const order = [...study.questions.keys()];
  let state = participant;
  for (let last = total - 1; last > 0; last--) {
    state = (Math.imul(state ^ (state >>> 15), 1664525) + 1013904223) >>> 0;
    const other = Math.floor((state / 2 ** 32) * (last + 1));
    [order[last], order[other]] = [order[other], order[last]];
  }
  return order;
}

// The same Latin square as condition_of in evidence/simulation.py.
function current() {
  const item = orderOf(sheet.participant)[sheet.answers.length];
  return { item, condition: (sheet.participant + item) % study.questions[item].length };
}

function tick() {
  if (runningSince === null) return;
  const now = performance.now();
  sheet.seconds += (now - runningSince) / 1000;
  runningSince = now;
  byId("timer").textContent = `${Math.floor(sheet.seconds)} s`;
  store(sheet.participant, sheet);
}

// A paused question is hidden, so that nobody can think about it off the clock.
function show(running) {
  tick();
  const open = sheet !== null && sheet.answers.length < total;
  runningSince = open && running ? performance.now() : null;
  byId("welcome").hidden = sheet !== null;
  byId("actions").hidden = sheet === null;
  byId("status").hidden = !open;
  byId("question").hidden = runningSince === null;
  byId("done").hidden = sheet === null || open;
  if (!open) return byId("done").focus();
  byId("pause").textContent = running ? "Pause" : "Resume";
  byId("progress").textContent = `Text ${sheet.answers.length + 1} of ${total}`;
  byId("timer").textContent = `${Math.floor(sheet.seconds)} s`;
  const { item, condition } = current();
  const view = study.questions[item][condition];
  byId("text").replaceChildren(...view.segments.map(highlighted));
  byId("keywords").textContent = view.keywords.map((words) => `Keywords: ${words}`).join("\n");
  if (running) byId("prompt").focus();
}

function highlighted([text, level]) {
  if (!level) return text;
  const properties = { className: `level-${level}`, textContent: text };
  return Object.assign(document.createElement("mark"), properties);
}

function enter(participant, running) {
  show(false);
  byId("question").reset();
  store("participant", participant);
  sheet = participant && (load(participant) ?? { participant, answers: [], seconds: 0 });
  show(running);
}

byId("welcome").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(byId("participant").valueAsNumber, true);
});

byId("question").addEventListener("submit", (event) => {
  event.preventDefault();
  tick();
  const form = new FormData(event.target);
  sheet.answers.push({
    ...current(),
    choice: Number(form.get("choice")),
    confidence: Number(form.get("confidence")),
    seconds: Math.round(sheet.seconds * 100) / 100,
  });
  sheet.seconds = 0;
  event.target.reset();
  show(true);
});

byId("download").addEventListener("click", () => {
  const { participant, answers } = sheet;
  const content = JSON.stringify({ format_version: 1, study: study.id, participant, answers });
  const href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  const download = `answers-${participant}.json`;
  Object.assign(document.createElement("a"), { href, download }).click();
});

byId("pause").addEventListener("click", () => show(runningSince === null));
byId("leave").addEventListener("click", () => enter(null, false));
document.addEventListener("visibilitychange", () => document.hidden && show(false));
setInterval(tick, 500);
enter(load("participant"), false);
