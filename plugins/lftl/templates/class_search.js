// Finding classes by a few typed letters.

// Unicode does not decompose these, but people type them this way.
const PLAIN_LETTERS = { ß: "ss", œ: "oe", æ: "ae", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", ı: "i" };

const lowered = text => text.normalize("NFC").toLowerCase().replace(/[_\s]+/g, " ").replace(/[’‘ʼ`´]/g, "'").trim();
const folded = text => lowered(text).normalize("NFKD").replace(/\p{M}/gu, "").replace(/./gu, letter => PLAIN_LETTERS[letter] ?? letter);

class ClassSearch {
  constructor(names) {
    this.names = names.map(name => ({ exact: name.normalize("NFC"), lowered: lowered(name), folded: folded(name) }));
  }

  /** The indices of the classes that fit, best first, and whether the text singles out the first. */
  find(text) {
    const query = { exact: text.normalize("NFC").trim(), lowered: lowered(text), folded: folded(text) };
    const all = [...this.names.keys()], words = query.folded.split(" ");
    if (!query.folded) return { matches: all, isClear: false };
    const ranked = all
      .filter(index => words.every(word => this.names[index].folded.includes(word)))
      .map(index => ({ index, rank: rank(this.names[index], query) }))
      .sort((a, b) => a.rank - b.rank);
    // "pate" is all of both Pâte and Pâté, so Enter must not choose between them.
    const isTied = ranked[1]?.rank === ranked[0]?.rank && this.names[ranked[1]?.index]?.folded === query.folded;
    return { matches: ranked.map(match => match.index), isClear: ranked.length > 0 && !isTied };
  }
}

function rank(name, query) {
  return [
    name.exact === query.exact,
    name.lowered === query.lowered,
    name.folded === query.folded,
    name.lowered.startsWith(query.lowered),
    name.folded.startsWith(query.folded),
    name.folded.includes(" " + query.folded),
    true,
  ].indexOf(true);
}
