// The page as a file: the result lies in it, and the browser keeps the edits.

const { title, audio, result } = JSON.parse($("data").textContent);
// Named by the result, so that edits never meet the lines of another run.
const digest = [...JSON.stringify([title, result])].reduce((hash, c) => (hash * 131 + c.codePointAt(0)) % 68719476731, 0);
const memory = stored("localStorage", `subtools-edits-${digest}`);
let isKept = true;

editor.onChange = () => (isKept = memory.write(keptEdits()));
window.onbeforeunload = (event) => {
  if (!isKept && !editor.isSaved) event.preventDefault();
};
// The same page in a second tab takes over the edits, and so cannot overwrite them.
window.onstorage = ({ key, newValue }) => {
  if (key !== `subtools-edits-${digest}` || !newValue) return;
  const { edits, saved } = JSON.parse(newValue);
  editor.transcript.edit(() => (editor.transcript.edits = edits));
  editor.saved = saved;
  render();
};
onDrop(([file]) => player.choose(file));
openResult(title, result, memory.read());
player.load(audio, audio ? title + audio.match(/(\.\w+)?$/)[0] : "the recording");
