// The labelling page: what it shows, and what keys and clicks do. file_page.js or app.js starts it.

const $ = id => document.getElementById(id);
const SKIP = -1, OTHER = -2;

/** The answers so far. A subclass keeps them somewhere, and says what ends the labelling. */
class Answers {
  given = {}; // by the picture's number: a class's index, SKIP or OTHER
  history = []; // each change's picture, and the answer that it had before

  get count() {
    return Object.values(this.given).filter(answer => answer != null).length;
  }

  /** The first unanswered picture from this one on, going round. */
  firstGap(from = 0) {
    const total = batch.images.length;
    return batch.images.map((_, step) => (from + step) % total).find(picture => this.given[picture] == null);
  }

  set(picture, answer) {
    this.history.push([picture, this.given[picture] ?? null]);
    this.change(picture, answer);
  }

  /** Takes back the last change, if any, and gives its picture. */
  undo() {
    const [picture, before] = this.history.pop() ?? [];
    if (picture !== undefined) this.change(picture, before);
    return picture;
  }
}

let answers, classSearch, hasDigitKeys;
let at; // the picture on show, or undefined for the overview
let matches = [], active = -1;
let hasTyped = false; // for this picture, so that Ctrl+Z is the search box's own

function go(picture, notice = "") {
  at = picture;
  hasTyped = false;
  $("search").value = "";
  $("frame").classList.remove("zoomed");
  show(notice);
}

function answer(value) {
  if (at === undefined) return;
  answers.set(at, value);
  go(answers.firstGap(at));
}

const undo = () => go(answers.undo() ?? at);

/** The overview comes after the last picture. */
function move(step) {
  const to = Math.max(0, (at ?? batch.images.length) + step);
  go(to < batch.images.length ? to : undefined);
}

function useClasses(classes) {
  batch.classes = classes;
  classSearch = new ClassSearch(classes);
  // Digits are shortcuts only where nobody would type one to find a class.
  hasDigitKeys = !classes.some(name => /\d/.test(name));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The second half of a double click would answer for a picture that nobody has looked at. */
function onPress(button, action) {
  button.onclick = event => void (event.detail < 2 && action());
  return button;
}

const wording = value => ({ [SKIP]: "Cannot tell", [OTHER]: "No class fits" })[value] ?? batch.classes[value] ?? "Not answered yet";
const thumbnail = src => element("img", { src, alt: "", loading: "lazy" });
const summary = picture => [thumbnail(batch.images[picture].picture), element("span", {}, wording(answers.given[picture]))];

function show(notice = "") {
  const isOverview = at === undefined, last = answers.history.at(-1)?.[0];
  $("place").textContent = isOverview ? "All pictures" : answers.place(at);
  $("count").textContent = `${answers.count} done`;
  Object.assign($("progress"), { max: batch.images.length, value: answers.count });
  $("frame").hidden = $("choices").hidden = isOverview;
  $("summary").hidden = !isOverview;
  for (const id of ["all", "next", "other", "skip"]) $(id).disabled = isOverview;
  $("undo").disabled = last === undefined;
  $("last").hidden = isOverview || last === undefined;
  if (last !== undefined) onPress($("last"), () => go(last)).replaceChildren(...summary(last));
  showNote(notice);
  if (isOverview) return $("overview").replaceChildren(...batch.images.map((_, picture) => overviewButton(picture)));
  $("picture").src = batch.images[at].picture;
  listClasses();
}

function showNote(notice) {
  $("note").textContent = `${notice || usualNote()} ${answers.remark}`;
}

function usualNote() {
  if (at !== undefined) return answers.given[at] == null ? "Not answered yet." : `Answer: ${wording(answers.given[at])}.`;
  const isDone = answers.count === batch.images.length;
  return isDone ? `Choose a picture to correct it, or press ${$("save").textContent}.` : "Choose a picture to answer it.";
}

function overviewButton(picture) {
  const className = answers.given[picture] == null ? "gap" : "";
  return onPress(element("button", { className }, ...summary(picture)), () => go(picture));
}

function listClasses() {
  const found = classSearch.find($("search").value);
  matches = found.matches;
  $("classes").replaceChildren(...matches.map(classButton), answers.belowClasses($("search").value));
  highlight(found.isClear ? 0 : -1);
}

function classButton(index, place) {
  const key = hasDigitKeys && !$("search").value && place < 9 ? place + 1 : "\u00a0";
  const parts = [element("kbd", {}, key), element("span", {}, batch.classes[index])];
  if (batch.examples[index]) parts.push(thumbnail(batch.examples[index]));
  const className = answers.given[at] === index ? "chosen" : "";
  return onPress(element("button", { className }, ...parts), () => answer(index));
}

function highlight(place) {
  active = Math.max(-1, Math.min(matches.length - 1, place));
  const buttons = [...$("classes").children];
  buttons.forEach((button, position) => button.classList.toggle("active", position === active));
  buttons[Math.max(0, active)]?.scrollIntoView({ block: "nearest" });
}

function zoom(event) {
  const frame = $("frame"), box = frame.getBoundingClientRect();
  frame.classList.toggle("zoomed");
  frame.scrollTo(
    ((event.clientX - box.left) / box.width) * (frame.scrollWidth - frame.clientWidth),
    ((event.clientY - box.top) / box.height) * (frame.scrollHeight - frame.clientHeight),
  );
}

function keyActions(isCommand) {
  if (isCommand) return { s: () => answers.end(), z: hasTyped ? undefined : undo };
  const actions = {
    Enter: () => active >= 0 && answer(matches[active]),
    ArrowDown: () => highlight(active + 1),
    ArrowUp: () => highlight(active - 1),
    Escape: () => go(at),
  };
  if ($("search").value) return actions;
  if (hasDigitKeys) matches.slice(0, 9).forEach((index, place) => (actions[place + 1] = () => answer(index)));
  return { ...actions, ArrowLeft: () => move(-1), ArrowRight: () => move(1), " ": () => answer(SKIP), Delete: () => answer(OTHER) };
}

addEventListener("keydown", event => {
  if (event.isComposing || (event.target.tagName === "BUTTON" && ["Enter", " "].includes(event.key))) return;
  const isCommand = event.ctrlKey || event.metaKey, action = keyActions(isCommand)[event.key];
  if (action) {
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action(); // a held key answers once
  } else if (!isCommand && event.key.length === 1) $("search").focus();
});
// A clicked button that kept the focus would be pressed again by Space or Enter.
addEventListener("click", event => event.detail && event.target.closest("button")?.blur());
$("search").oninput = () => {
  hasTyped = true;
  listClasses();
};
$("frame").onclick = zoom;
$("back").onclick = () => move(-1);
$("next").onclick = () => move(1);
onPress($("all"), () => go(undefined));
onPress($("skip"), () => answer(SKIP));
onPress($("other"), () => answer(OTHER));
onPress($("undo"), undo);
onPress($("save"), () => answers.end());

function start(keptAnswers) {
  answers = keptAnswers;
  useClasses(batch.classes);
  go(answers.firstGap());
  if (matchMedia("(pointer: fine)").matches) $("search").focus(); // elsewhere a keyboard would cover the page
}
