// The transcript on the page, and the ways to correct it. Names and words enter the page only as textContent.

const editor = {
  transcript: null,
  title: "",
  rows: [], // an element for each line
  chosen: 0, // the line that the keys act on
  current: -1, // the line that is being heard
  saved: "", // the edits as they were when last saved to a file, as JSON
  onChange() {},
  onRename() {},
  get isSaved() {
    return !this.transcript || this.saved === JSON.stringify(this.transcript.edits);
  },
};

/** Show a result. `kept` is what `keptEdits` gave on an earlier visit. */
function openResult(title, result, kept) {
  const transcript = new Transcript(result);
  Object.assign(editor, { transcript, title, chosen: 0, current: -1, saved: JSON.stringify(transcript.edits) });
  editor.rows = transcript.lines.map((line, at) => {
    const row = fromTemplate("line-row");
    row.dataset.line = at;
    row.querySelector("time").textContent = clock(line.start);
    row.querySelector("p").textContent = line.text;
    row.querySelector("p").dataset.length = `speaks for ${(line.end - line.start).toFixed(1)} s`;
    return row;
  });
  editor.rows[0]?.setAttribute("tabindex", 0);
  $("lines").lang = result.language ?? "";
  $("lines").replaceChildren(...editor.rows);
  $("notices").replaceChildren();
  const warnings = result.warnings?.length || editor.rows.length ? (result.warnings ?? []) : ["no speech was found"];
  warnings.forEach((warning) => notice(sentence(warning)));
  $("title").textContent = document.title = title;
  document.body.classList.add("open");
  player.setLength(transcript.seconds);
  player.show(0, false);
  if (kept && JSON.stringify(kept.edits) !== editor.saved) {
    transcript.edit(() => (transcript.edits = kept.edits));
    editor.saved = kept.saved;
    toast("Your earlier edits are back. Undo drops them.");
  }
  render();
}

function keptEdits() {
  return { edits: editor.transcript.edits, saved: editor.saved };
}

function edit(change, message) {
  editor.transcript.edit(change);
  changed(message);
}

function changed(message) {
  render();
  toast(message);
  editor.onChange();
}

function render() {
  const { transcript, rows } = editor;
  rows.forEach((row, at) => {
    const speaker = transcript.speakerOf(at);
    const who = row.querySelector(".who");
    if (who.textContent !== transcript.name(speaker)) who.textContent = transcript.name(speaker);
    row.classList.toggle("first", speaker !== transcript.speakerOf(at - 1));
    colour(row, speaker);
  });
  const speakers = transcript.speakers();
  const talk = speakers.map((speaker) => sum(transcript.spans(speaker).map(([start, end]) => end - start)));
  const focused = [...$("speakers").querySelectorAll("button")].indexOf(document.activeElement);
  $("speakers").replaceChildren(...speakers.map((speaker, at) => speakerRow(speaker, talk[at], sum(talk))));
  const buttons = [...$("speakers").querySelectorAll("button")];
  if (focused >= 0) (buttons[focused] ?? buttons.at(-1)).focus();
  const facts = [clock(transcript.seconds), counted(speakers.length, "speaker")];
  $("facts").textContent = [...facts, ...(editor.isSaved ? [] : ["edited, not yet saved"])].join(" · ");
  $("undo").disabled = !transcript.past.length;
  $("redo").disabled = !transcript.future.length;
  player.draw(transcript);
}

function speakerRow(speaker, seconds, total) {
  const [row, name] = [fromTemplate("speaker-row"), editor.transcript.name(speaker)];
  const share = `${Math.round((100 * seconds) / (total || 1))}%`;
  colour(row, speaker);
  row.style.setProperty("--share", share);
  row.querySelector("bdi").textContent = name;
  row.querySelector(".talk").textContent = `${clock(Math.round(seconds))} · ${share}`;
  Object.assign(row.querySelector(".name"), { ariaLabel: `Rename ${name}`, onclick: () => askName(speaker) });
  const hearing = `Hear ${name}`;
  Object.assign(row.querySelector(".hear"), { ariaLabel: hearing, title: hearing, onclick: () => hearSpeaker(speaker) });
  return row;
}

// Listening

function choose(line) {
  if (!editor.rows[line]) return;
  editor.rows[editor.chosen].tabIndex = -1;
  editor.chosen = line;
  editor.rows[line].tabIndex = 0;
  editor.rows[line].focus();
}

function hear(line) {
  choose(line);
  player.seek(editor.transcript.lines[line].start);
  player.play();
}

/** Play a speaker's longest line, which shows best who they are. */
function hearSpeaker(speaker) {
  const { transcript } = editor;
  const length = (at) => transcript.lines[at].end - transcript.lines[at].start;
  const own = [...transcript.lines.keys()].filter((at) => transcript.speakerOf(at) === speaker);
  if (own.length) hear(own.reduce((best, at) => (length(at) > length(best) ? at : best)));
  else toast(`${transcript.name(speaker)} has no lines.`);
}

player.onTime = (time, hasJumped) => {
  const { transcript, rows } = editor;
  const hasBegun = (line) => line.start <= time + 0.01;
  const isHeard = (line) => line && hasBegun(line) && time < line.end;
  // Where lines overlap, the one that the reader chose goes first.
  let line = isHeard(transcript.lines[editor.chosen]) ? editor.chosen : transcript.lines.findLastIndex(isHeard);
  if (line < 0) line = transcript.lines.findLastIndex(hasBegun);
  const [before, row] = [rows[editor.current], rows[line]];
  before?.classList.toggle("current", before === row);
  row?.classList.add("current");
  // The page follows the sound, but leaves a reader who has scrolled elsewhere in peace.
  const follows = hasJumped || (before !== row && before && isInView(before, 0));
  if (follows && row && !isInView(row, 60)) row.scrollIntoView({ block: "center" });
  editor.current = line;
  underlineWord(line, time);
};

function isInView(row, margin) {
  const { top, bottom } = row.getBoundingClientRect();
  return bottom > 1.5 * margin && top < $("dock").querySelector("footer").getBoundingClientRect().top - margin;
}

function underlineWord(line, time) {
  const word = line >= 0 && placedWords(editor.transcript.lines[line]).find((one) => one.start <= time && time < one.end);
  CSS.highlights?.delete("word");
  if (!word || word.from < 0) return;
  const [range, text] = [new Range(), editor.rows[line].querySelector("p").firstChild];
  range.setStart(text, word.from);
  range.setEnd(text, word.to);
  CSS.highlights?.set("word", new Highlight(range));
}

// Correcting

function askName(speaker) {
  const { transcript } = editor;
  const old = transcript.name(speaker);
  const others = transcript.speakers().filter((other) => other !== speaker);
  const merge = (into) => edit(() => transcript.merge(speaker, into), `Merged ${old} with ${transcript.name(into)}.`);
  $("merge-choices").replaceChildren(...others.map((other) => speakerChoice(other, () => merge(other))));
  $("merging").hidden = !others.length;
  $("name").value = old;
  $("rename").querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    $("rename").close();
    const name = $("name").value.normalize().trim().replace(/\s+/g, " ");
    let named;
    edit(() => (named = transcript.rename(speaker, name)), name === old ? "" : `${old} is now ${name}.`);
    editor.onRename(named);
  };
  $("rename").showModal();
  $("name").select();
}

function askSpeaker(line) {
  const { transcript } = editor;
  const choices = transcript.speakers().map((speaker, at) => {
    const choice = speakerChoice(speaker, () => moveLine(line, speaker));
    if (at < 9) choice.prepend(element("kbd", at + 1, { ariaHidden: true }));
    choice.disabled = speaker === transcript.speakerOf(line);
    return choice;
  });
  const addSpeaker = () => {
    $("move").close();
    edit(() => transcript.move(line, transcript.addSpeaker()), "");
    askName(transcript.speakerOf(line));
  };
  $("move-choices").replaceChildren(...choices, element("button", "Someone else…", { onclick: addSpeaker }));
  $("moved-text").textContent = transcript.lines[line].text;
  $("move").onkeydown = ({ key }) => /^[1-9]$/.test(key) && choices[key - 1]?.click();
  $("move").showModal();
}

function moveLine(line, speaker) {
  edit(() => editor.transcript.move(line, speaker), `Moved the line to ${editor.transcript.name(speaker)}.`);
}

function speakerChoice(speaker, act) {
  const button = element("button", editor.transcript.name(speaker), { className: "voice" });
  colour(button, speaker);
  button.onclick = () => {
    button.closest("dialog").close();
    act();
  };
  return button;
}

function travel(direction) {
  if ($(direction).disabled) return;
  editor.transcript[direction]();
  changed(direction === "undo" ? "Undone." : "Redone.");
}

function save(format) {
  const text = FORMATS[format](editor.transcript, editor.title);
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  element("a", "", { href, download: `${editor.title}.${format}` }).click();
  editor.saved = JSON.stringify(editor.transcript.edits);
  $("save").close();
  changed(`Saved ${editor.title}.${format}.`);
}

$("lines").onclick = ({ target }) => {
  const line = Number(target.closest("li")?.dataset.line);
  if (Number.isNaN(line)) return;
  const isSelecting = !getSelection().isCollapsed && target.contains(getSelection().focusNode);
  choose(line);
  if (target.closest(".who")) askName(editor.transcript.speakerOf(line));
  else if (target.closest(".move")) askSpeaker(line);
  else if (!isSelecting) hear(line);
};
$("undo").onclick = () => travel("undo");
$("redo").onclick = () => travel("redo");
$("show-save").onclick = () => $("save").showModal();
for (const button of document.querySelectorAll("[data-format]")) button.onclick = () => save(button.dataset.format);
for (const button of document.querySelectorAll(".close")) button.onclick = () => button.closest("dialog").close();

document.onkeydown = (event) => {
  const action = editor.transcript && !document.querySelector("dialog[open]") && !event.altKey && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
};

function actionOf({ key, target, ctrlKey, metaKey, shiftKey }) {
  const { transcript, chosen, rows } = editor;
  if (ctrlKey || metaKey) {
    const z = () => travel(shiftKey ? "redo" : "undo");
    return { z, y: () => travel("redo"), s: () => $("save").showModal() }[key.toLowerCase()];
  }
  if (target.matches("select") || (target.matches("button, summary") && [" ", "Enter"].includes(key))) return null;
  const isOnLine = target === rows[chosen];
  const nearest = editor.current < 0 ? chosen : editor.current;
  const anywhere = {
    " ": () => player.toggle(),
    ArrowLeft: () => player.seek(player.time - 5),
    ArrowRight: () => player.seek(player.time + 5),
    ArrowUp: () => choose(isOnLine ? chosen - 1 : nearest),
    ArrowDown: () => choose(isOnLine ? chosen + 1 : nearest),
  };
  if (!isOnLine) return anywhere[key];
  const onLine = {
    enter: () => hear(chosen),
    home: () => choose(0),
    end: () => choose(rows.length - 1),
    m: () => askSpeaker(chosen),
    r: () => askName(transcript.speakerOf(chosen)),
  };
  transcript.speakers().forEach((speaker, at) => (onLine[at + 1] = () => moveLine(chosen, speaker)));
  return anywhere[key] ?? onLine[key.toLowerCase()];
}

// Small parts

function element(tag, text, properties) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function fromTemplate(id) {
  return document.importNode($(id).content.firstElementChild, true);
}

function notice(text) {
  $("notices").append(element("p", text, { className: "notice" }));
}

function toast(text) {
  $("toast").textContent = text;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => ($("toast").textContent = ""), 2500 + 50 * text.length);
}

function sentence(message) {
  return `${message[0].toUpperCase()}${message.slice(1)}.`;
}

function counted(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** A value in the browser's "localStorage" or "sessionStorage", which may be full or forbidden. */
function stored(area, key) {
  return {
    read() {
      try {
        return JSON.parse(window[area].getItem(key));
      } catch {
        return null;
      }
    },
    /** Returns whether it is kept. */
    write(value) {
      try {
        window[area].removeItem(key); // an older value must not outlive a failure
        window[area].setItem(key, JSON.stringify(value));
        return true;
      } catch {
        return false;
      }
    },
  };
}
