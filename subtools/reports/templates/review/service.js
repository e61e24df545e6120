// The page at the service's root. The service keeps no upload, so the tab keeps the result, and sends the file again
// to enrol a voice.

const TRANSCRIPT_FILE = /\.(srt|vtt|ctm|json|txt)$/i;
const tokenMemory = stored("sessionStorage", "subtools-token");
const workMemory = stored("sessionStorage", "subtools-work");
let token = tokenMemory.read();
let work = null; // the open recording: its title, result, file's name and size, and the voices first enrolled from it
let upload = null; // the request that is being diarized
let enrolling = 0; // requests
let limits = null;

/** Send a request, and give its text. `watch` gets the XMLHttpRequest, which unlike fetch shows an upload's progress. */
function send(method, path, body, watch) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.onerror = () => reject(new Error("the service cannot be reached"));
    request.onabort = () => reject(new Error("cancelled"));
    request.onload = () => {
      if (request.status === 200) return resolve(request.responseText);
      if (request.status === 401) askToken(token ? "That token is not this service's." : "");
      const isOurs = request.getResponseHeader("Content-Type") === "application/json";
      reject(new Error(isOurs ? JSON.parse(request.responseText).error : `the answer was ${request.status}`));
    };
    watch?.(request);
    request.send(body);
  });
}

function askToken(complaint) {
  $("login-hint").textContent = `${complaint} It is SUBTOOLS_TOKEN, or else the one that “subtools serve” has printed.`;
  if (!$("login").open) $("login").showModal();
}

// Diarizing

async function diarize(files) {
  const recordings = files.filter((file) => !TRANSCRIPT_FILE.test(file.name));
  const transcripts = files.filter((file) => TRANSCRIPT_FILE.test(file.name));
  const [file] = recordings;
  if (upload || !closeWork()) return;
  if (recordings.length !== 1 || transcripts.length > 1) return refuse("give one recording, and at most one transcript");
  if (file.size > limits?.megabytes * 1e6) return refuse(`${file.name} is larger than the limit of ${limits.megabytes} MB`);
  const form = new FormData();
  form.set("stream", true);
  if ($("count").value) form.set("num_speakers", $("count").value);
  if (transcripts.length) form.set("transcript", transcripts[0]);
  form.set("file", file);
  $("working-on").textContent = file.name;
  showStep("uploading", 0);
  showWorking(true);
  try {
    const last = lastEvent(await send("POST", "diarize", form, watchDiarizing));
    if (!last?.result) throw new Error(last?.error ?? "the service has stopped");
    const title = file.name.replace(/(?<=.)\.\w+$/, "");
    openWork({ title, result: last.result, name: file.name, size: file.size, added: {} }, file);
  } catch (error) {
    refuse(error.message);
  } finally {
    upload = null;
    showWorking(false);
  }
}

function watchDiarizing(request) {
  upload = request;
  request.upload.onprogress = ({ loaded, total }) => showStep("uploading", loaded / total);
  request.onprogress = () => {
    const event = lastEvent(request.responseText);
    if (event?.step) showStep(event.step, event.fraction);
  };
}

/** The last whole one of the server-sent events so far. */
function lastEvent(text) {
  const event = text.split("\n\n").at(-2);
  return event?.startsWith("data:") ? JSON.parse(event.slice(5)) : null;
}

function showStep(step, fraction) {
  const text = `${sentence(step).slice(0, -1)}…`;
  if ($("step").textContent !== text) $("step").textContent = text;
  if (fraction) $("progress").value = fraction;
  else $("progress").removeAttribute("value");
}

function showWorking(isWorking) {
  $("drop").hidden = isWorking;
  $("working").hidden = !isWorking;
  if (isWorking) $("refusal").hidden = true;
}

function refuse(message) {
  Object.assign($("refusal"), { textContent: sentence(message), hidden: false });
}

function openWork(opened, file) {
  work = opened;
  $("start").hidden = true;
  openResult(work.title, work.result, work.kept);
  player.size = work.size;
  player.load(file, work.name);
  editor.onChange();
}

/** Go back to the start, unless the reader wants to keep unsaved edits. Returns whether it did. */
function closeWork() {
  if (!editor.isSaved && !confirm(`Your edits of ${editor.title} are not saved. Drop them?`)) return false;
  work = editor.transcript = null;
  workMemory.write(null);
  player.load(null, "");
  document.body.classList.remove("open");
  $("title").textContent = document.title = "subtools";
  $("facts").textContent = "Who said what";
  $("start").hidden = false;
  return true;
}

// Voices

const voicePath = (name) => `speakers/${encodeURIComponent(name)}`;

/** Show who is enrolled, and give each name's number of recordings. */
async function listVoices() {
  const voices = new Map(Object.entries(JSON.parse(await send("GET", "speakers")).speakers));
  const rows = [...voices.keys()].map((name) => {
    const row = element("li", "");
    const onclick = () => confirm(`Forget the voice of ${name}? This cannot be undone.`) && forget(name).catch(complain);
    row.append(element("bdi", name), element("button", "Forget", { ariaLabel: `Forget ${name}`, onclick }));
    return row;
  });
  $("voice-list").replaceChildren(...rows);
  $("known").replaceChildren(...[...voices.keys()].map((name) => new Option(name)));
  return voices;
}

async function forget(name) {
  await send("DELETE", voicePath(name));
  await listVoices();
}

/** Enrol a speaker from the turns as they are now, so that the reader's corrections count. */
async function enrol(speaker) {
  const [{ added }, { file }, name] = [work, player, editor.transcript.name(speaker)];
  if (/^speaker\d+$/.test(name)) return; // a label, which every recording has
  const form = new FormData();
  form.set("turns", JSON.stringify(editor.transcript.turns()));
  form.set("label", name);
  toast(`Remembering the voice of ${name}…`);
  enrolling++;
  try {
    if (!file) throw new Error("choose the recording first, as the service keeps no copy");
    form.set("file", file);
    const [voices, earlier] = [await listVoices(), added[speaker]];
    // A misspelt name goes again, if all its recordings are those that this page has just added.
    if (earlier && earlier.name !== name && voices.get(earlier.name) === earlier.recordings) await forget(earlier.name);
    const { recordings } = JSON.parse(await send("POST", voicePath(name), form));
    if (!voices.has(name)) added[speaker] = { name, recordings };
    await listVoices();
    if (work) editor.onChange();
    toast(`${name} will be named in later recordings. Undo does not take that back: see Voices.`);
  } catch (error) {
    toast("The voice was not remembered.");
    notice(`The voice of ${name} was not remembered: ${error.message}.`);
    $("notices").lastChild.scrollIntoView({ block: "nearest" });
  } finally {
    enrolling--;
  }
}

function complain(error) {
  if (!$("login").open) toast(sentence(error.message));
}

// Starting

async function connect() {
  token = location.hash.match(/^#token=([!-~]+)$/)?.[1] ?? token;
  history.replaceState(null, "", location.pathname); // takes the token out of the address bar
  tokenMemory.write(token);
  $("login").close();
  const health = JSON.parse(await send("GET", "health"));
  limits = health.limits;
  const words = health.asr ? `Words by ${health.asr}.` : "For words without a transcript, start the service with --asr.";
  $("limits").textContent = `Up to ${limits.megabytes} MB and ${limits.minutes} minutes. The service keeps no copy. ${words}`;
  await listVoices();
}

editor.onChange = () => workMemory.write({ ...work, kept: keptEdits() });
editor.onRename = (speaker) => $("remember").checked && enrol(speaker);
window.onbeforeunload = (event) => {
  if (upload || enrolling || !editor.isSaved) event.preventDefault();
};
window.onhashchange = () => connect().catch(complain); // the link of a service that has started again
$("login").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  connect().catch(complain);
};
$("choose").onclick = () => $("upload").click();
$("upload").onchange = ({ target }) => {
  diarize([...target.files]);
  target.value = "";
};
$("cancel").onclick = () => upload.abort();
$("another").onclick = () => closeWork() && $("choose").focus();
$("show-voices").onclick = () => listVoices().then(() => $("voices").showModal(), complain);
onDrop((files) => (work && !player.file && files[0].size === work.size ? player.choose(files[0]) : diarize(files)));

for (const part of document.querySelectorAll(".service")) part.hidden = false;
if (workMemory.read()) openWork(workMemory.read(), null);
connect().catch(complain);
