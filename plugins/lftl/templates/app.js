// The page as the app. The server keeps its answers, and hands out pictures without end.

const PICTURES_AHEAD = 2, MILLISECONDS_BETWEEN_LOOKS = 1000;

class Refusal extends Error {}

async function ask(address, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, body && post);
  if (response.status === 422) throw new Refusal((await response.json()).error);
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

class ServerAnswers extends Answers {
  unsent = []; // the changes that the server has not acknowledged, oldest first
  state = {};
  trouble = "";
  isWaiting = true; // for a picture, as opposed to looking at the overview

  constructor() {
    super();
    batch.images.forEach((image, picture) => this.remember(picture, image.answer));
  }

  get remark() {
    return this.trouble || this.state.problem || this.state.activity || (this.state.stop ? "You can stop: see the overview." : "");
  }

  place = picture => `Picture ${picture + 1}`;

  belowClasses(name) {
    if (!name.trim() || batch.classes.some(known => lowered(known) === lowered(name))) return "";
    return onPress(element("button", {}, `Add the class “${name}”`), () => this.addClass(name));
  }

  remember(picture, answer) {
    this.given[picture] = answer;
    if (answer != null && answer >= 0) batch.examples[answer] ??= batch.images[picture].picture;
  }

  change(picture, answer) {
    for (const [index, example] of Object.entries(batch.examples)) if (example === batch.images[picture].picture) delete batch.examples[index];
    this.remember(picture, answer);
    this.unsent.push({ picture, answer });
    this.isWaiting = this.firstGap() === undefined;
    this.synchronise();
  }

  /** Only one exchange runs at a time, so that changes arrive in their order. */
  async synchronise() {
    if (this.isBusy) return;
    this.isBusy = true;
    try {
      do await this.send();
      while ((await this.fetchPicture()) || this.unsent.length);
      this.setTrouble("");
    } catch (error) {
      const cause = error instanceof Refusal ? error.message : "lftl label does not respond.";
      this.setTrouble(`${cause} Answers not yet saved: ${this.unsent.length}.`);
    }
    this.isBusy = false;
  }

  setTrouble(text) {
    if (text === this.trouble) return;
    this.trouble = text;
    showNote();
  }

  async send() {
    while (this.unsent.length) {
      const { picture, answer } = this.unsent[0];
      const stored = await ask("answer", { ticket: batch.images[picture].ticket, answer });
      this.unsent.shift();
      if (stored.answer === answer || this.given[picture] !== answer) continue;
      this.remember(picture, stored.answer);
      show("The earlier answer stays. Choose another class to correct it.");
    }
  }

  async fetchPicture() {
    const held = batch.images.filter((_, picture) => this.given[picture] == null).map(image => image.ticket);
    const { image } = held.length < PICTURES_AHEAD ? await ask("next", { held }) : {};
    if (!image) return false;
    new Image().src = image.picture;
    batch.images.push(image);
    if (this.isWaiting && at === undefined) go(this.firstGap());
    this.isWaiting = false;
    return true;
  }

  async addClass(name) {
    try {
      this.adopt(await ask("classes", { name }));
    } catch (error) {
      showNote(error.message);
    }
  }

  async end() {
    this.isWaiting = false;
    this.shouldFinish = true;
    go(undefined);
    await this.look();
  }

  async look() {
    await this.synchronise();
    const finishes = this.shouldFinish && !this.unsent.length;
    if (finishes) this.shouldFinish = false;
    await (finishes ? ask("finish", {}) : ask("state")).then(state => this.adopt(state), () => {});
  }

  adopt(state) {
    if (JSON.stringify(state) === JSON.stringify(this.state)) return;
    this.state = state;
    if (state.classes.length !== batch.classes.length) {
      useClasses(state.classes);
      listClasses();
    }
    showNote();
    $("panel").replaceChildren(...panel(state));
  }
}

function panel({ results, folder, audit, advice, classes, counts, suspects }) {
  const section = (title, ...content) => [element("h2", {}, title), ...content];
  const links = results.flatMap(name => [" ", element("a", { href: `results/${encodeURIComponent(name)}`, target: "_blank" }, name)]);
  const labelled = classes.map((name, index) => `${name}: ${counts[index]}`).filter((_, index) => counts[index]);
  const without = classes.filter((_, index) => !counts[index]);
  const missing = without.length ? `\nNo label yet: ${without.slice(0, 30).join(", ")}${without.length > 30 ? " and more" : ""}.` : "";
  return [
    ...(results.length ? section("Finished", element("p", {}, `These are in ${folder}:`, ...links)) : []),
    ...section("Accuracy", element("p", {}, audit || "It is measured after the first round, if there is an audit."), element("p", {}, advice)),
    ...section("Labels by class", element("p", {}, labelled.join(" · ") + missing)),
    ...(suspects.length ? section("Labels that look mistaken", element("div", { className: "pictures" }, ...suspects.map(suspectButton))) : []),
    ...section("Answers"),
  ];
}

function suspectButton(image) {
  const caption = element("span", {}, `${wording(image.answer)}, or ${wording(image.alternative)}?`);
  return onPress(element("button", {}, thumbnail(image.picture), caption), () => {
    let picture = batch.images.findIndex(known => known.ticket === image.ticket);
    if (picture < 0) answers.remember((picture = batch.images.push(image) - 1), image.answer); // from another tab
    go(picture);
  });
}

addEventListener("beforeunload", event => answers.unsent.length && event.preventDefault());
$("progress").style.visibility = "hidden"; // there is no last picture
start(new ServerAnswers());
answers.look();
setInterval(() => answers.look(), MILLISECONDS_BETWEEN_LOOKS);
