// A diarized recording and the reader's corrections. Nothing here touches the page. Times are in seconds.

/** Speakers are numbers. `edits` holds all that can change, as plain data, so a copy of it is a step to undo. */
class Transcript {
  constructor(result) {
    const segments = result.segments ?? result.turns;
    const labels = [...result.speakers, ...result.turns, ...segments].map((item) => item.speaker);
    const names = [...new Set(labels)];
    const numbered = (item) => ({ text: "", words: [], ...item, speaker: names.indexOf(item.speaker) });
    this.lines = segments.map(numbered);
    this.pieces = result.turns.map(numbered).flatMap((turn) => piecesOf(turn, this.lines));
    this.seconds = [...result.turns, ...segments].reduce((most, { end }) => Math.max(most, end), result.duration ?? 0);
    this.edits = {
      names,
      mergedInto: names.map((_, speaker) => speaker),
      speakerOfLine: this.lines.map((line) => line.speaker),
    };
    this.past = [];
    this.future = [];
  }

  /** Make the changes of `change` one step. */
  edit(change) {
    const before = structuredClone(this.edits);
    change();
    if (JSON.stringify(before) === JSON.stringify(this.edits)) return;
    this.past.push(before);
    this.future = [];
  }

  undo() {
    if (!this.past.length) return;
    this.future.push(this.edits);
    this.edits = this.past.pop();
  }

  redo() {
    if (!this.future.length) return;
    this.past.push(this.edits);
    this.edits = this.future.pop();
  }

  /** Two speakers of one name are one person. Returns the speaker who has the name. */
  rename(speaker, name) {
    const namesake = this.speakers().find((other) => other !== speaker && this.name(other) === name);
    if (namesake === undefined) this.edits.names[speaker] = name;
    else this.merge(speaker, namesake);
    return namesake ?? speaker;
  }

  merge(speaker, into) {
    const replaced = (speakers) => speakers.map((one) => (one === speaker ? into : one));
    this.edits.mergedInto = replaced(this.edits.mergedInto);
    this.edits.speakerOfLine = replaced(this.edits.speakerOfLine);
  }

  move(line, speaker) {
    this.edits.speakerOfLine[line] = speaker;
  }

  addSpeaker() {
    const { names, mergedInto } = this.edits;
    let number = names.length + 1;
    while (names.includes(`speaker${number}`)) number++;
    mergedInto.push(names.length);
    return names.push(`speaker${number}`) - 1;
  }

  speakers() {
    return this.edits.mergedInto.filter((into, speaker) => into === speaker);
  }

  name(speaker) {
    return this.edits.names[speaker];
  }

  speakerOf(line) {
    return this.edits.speakerOfLine[line];
  }

  /** The corrected lines, with names. */
  segments() {
    return this.lines.map((line, at) => ({ ...line, speaker: this.name(this.speakerOf(at)) }));
  }

  /** One speaker's corrected turns, as sorted [start, end] that lie apart. */
  spans(speaker) {
    const { mergedInto } = this.edits;
    const owner = (piece) => (piece.line === undefined ? mergedInto[piece.speaker] : this.speakerOf(piece.line));
    const inTurns = new Set(this.pieces.map((piece) => piece.line));
    const movedHere = this.lines.filter(
      (line, at) => !inTurns.has(at) && this.speakerOf(at) === speaker && mergedInto[line.speaker] !== speaker,
    );
    const own = [...this.pieces.filter((piece) => owner(piece) === speaker), ...movedHere];
    const spans = [];
    for (const { start, end } of own.filter((one) => one.end > one.start).sort((a, b) => a.start - b.start)) {
      const last = spans.at(-1);
      if (last && start <= last[1]) last[1] = Math.max(last[1], end);
      else spans.push([start, end]);
    }
    return spans;
  }

  /** Everyone's corrected turns, with names. */
  turns() {
    return this.speakers()
      .flatMap((speaker) => this.spans(speaker).map(([start, end]) => ({ start, end, speaker: this.name(speaker) })))
      .sort((a, b) => a.start - b.start || a.end - b.end);
  }
}

/** A turn, cut midway between its lines, so that each piece can follow its line to another speaker. */
function piecesOf(turn, lines) {
  const isInside = (line) => line.speaker === turn.speaker && line.start < turn.end && line.end > turn.start;
  const inside = lines.flatMap((line, at) => (isInside(line) ? [at] : []));
  if (!inside.length) return [turn];
  let end = turn.start;
  return inside.map((line, place) => {
    const [start, next] = [end, lines[inside[place + 1]]];
    const middle = next ? Math.round((lines[line].end + next.start) * 500) / 1000 : turn.end;
    end = Math.min(Math.max(start, middle), turn.end);
    return { start, end, line };
  });
}

/** Each word of a line, with its place in the text: `from` and `to`. */
function placedWords({ text, words }) {
  let to = 0;
  return words.map((word) => {
    const from = text.indexOf(word.word, to);
    to = from + word.word.length;
    return { ...word, from, to };
  });
}
