// The page as one file. The browser keeps its answers, and all tabs share them.

class BrowserAnswers extends Answers {
  remark = "";

  constructor() {
    super();
    this.load();
  }

  place = picture => `Picture ${picture + 1} of ${batch.images.length}`;
  belowClasses = () => (matches.length ? "" : "No class matches.");

  set(picture, answer) {
    this.load();
    super.set(picture, answer);
  }

  undo() {
    this.load();
    return super.undo();
  }

  change(picture, answer) {
    this.given[picture] = answer;
    this.withStorage(() => localStorage.setItem(batch.key, JSON.stringify({ answers: this.given, history: this.history })));
  }

  load() {
    this.withStorage(() => {
      const stored = JSON.parse(localStorage.getItem(batch.key));
      if (stored) [this.given, this.history] = [stored.answers, stored.history];
    });
  }

  withStorage(action) {
    try {
      if (!this.remark) action();
    } catch {
      this.remark = "This browser cannot keep your progress, so save before you close it.";
    }
  }

  end() {
    this.load();
    const href = URL.createObjectURL(new Blob([this.csv()], { type: "text/csv" }));
    element("a", { href, download: batch.download }).click();
    const gaps = batch.images.length - this.count;
    go(undefined, gaps ? `Saved, but without an answer for ${gaps} of the pictures. Answer those, and save again.` : "Saved. Send the file back.");
  }

  csv() {
    const cell = text => `"${text.replace(/^'*[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
    const label = answer => ({ [SKIP]: batch.skip, [OTHER]: batch.other })[answer] ?? batch.written[answer] ?? "";
    const rows = batch.images.map((image, picture) => [image.id, label(this.given[picture]), image.ticket].map(cell));
    return "\ufeff" + [["image", "label", "ticket"], ...rows].join("\r\n") + "\r\n";
  }
}

addEventListener("storage", event => {
  if (event.key !== batch.key) return;
  answers.load();
  go(answers.firstGap(at)); // another tab has answered, perhaps for this very picture
});
start(new BrowserAnswers());
