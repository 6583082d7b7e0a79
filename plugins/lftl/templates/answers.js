// The answers so far, which the browser keeps and all tabs of a page share.

const SKIP = -1, OTHER = -2;

class Answers {
  given = {}; // by the picture's number: a class's index, SKIP or OTHER
  history = []; // each change's picture, and the answer that it had before
  areKept = true;

  constructor(batch) {
    this.batch = batch;
    this.load();
  }

  get count() {
    return Object.values(this.given).filter(answer => answer != null).length;
  }

  /** The first unanswered picture from this one on, going round. */
  firstGap(from = 0) {
    const total = this.batch.images.length;
    return this.batch.images.map((_, step) => (from + step) % total).find(at => this.given[at] == null);
  }

  set(at, answer) {
    this.load();
    this.history.push([at, this.given[at] ?? null]);
    this.given[at] = answer;
    this.store();
  }

  /** Takes back the last change, if any, and gives its picture. */
  undo() {
    this.load();
    if (!this.history.length) return undefined;
    const [at, before] = this.history.pop();
    this.given[at] = before;
    this.store();
    return at;
  }

  load() {
    try {
      const stored = this.areKept && JSON.parse(localStorage.getItem(this.batch.key));
      if (stored) [this.given, this.history] = [stored.answers, stored.history];
    } catch {
      this.areKept = false;
    }
  }

  store() {
    try {
      localStorage.setItem(this.batch.key, JSON.stringify({ answers: this.given, history: this.history }));
    } catch {
      this.areKept = false;
    }
  }

  csv() {
    const { images, written, skip, other } = this.batch;
    const cell = text => `"${text.replace(/^'*[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
    const label = answer => ({ [SKIP]: skip, [OTHER]: other })[answer] ?? written[answer] ?? "";
    const rows = images.map((image, at) => [image.id, label(this.given[at]), image.ticket].map(cell));
    return "\ufeff" + [["image", "label", "ticket"], ...rows].join("\r\n") + "\r\n";
  }
}
