// The sound and the time line. Without sound, the time line still leads through the transcript.

const $ = (id) => document.getElementById(id);
const HUES = [255, 45, 160, 325, 95, 205, 10, 290, 130, 70];

function colour(element, speaker) {
  element.style.setProperty("--hue", HUES[speaker % HUES.length] + 17 * Math.floor(speaker / HUES.length));
}

const player = {
  audio: $("audio"),
  file: null, // the recording, if the reader has chosen it
  size: null, // in bytes, where no other file may stand for the recording
  seconds: 0,
  time: 0,
  onTime() {},

  /** `source` is a URL, a File, or null for none. `name` is what to ask the reader for. */
  load(source, name) {
    URL.revokeObjectURL(this.audio.src);
    this.file = source instanceof File ? source : null;
    this.name = name;
    this.audio.pause();
    $("no-sound").hidden = true;
    $("play").disabled = false;
    if (source) this.audio.src = this.file ? URL.createObjectURL(source) : source;
    else this.mute(`To hear it, show this page where ${name} is.`);
  },

  mute(reason) {
    this.audio.removeAttribute("src");
    this.audio.load();
    $("why-no-sound").textContent = reason;
    $("no-sound").hidden = false;
    $("play").disabled = true;
  },

  choose(file) {
    if (this.size && file.size !== this.size) this.mute(`${file.name} is not the recording ${this.name}.`);
    else this.load(file, this.name);
  },

  setLength(seconds) {
    this.seconds = $("seek").max = seconds;
    $("length").textContent = clock(seconds);
    $("lanes").viewBox.baseVal.width = seconds;
  },

  /** A lane for each speaker. */
  draw(transcript) {
    const speakers = transcript.speakers();
    const least = this.seconds / 1500; // so that a short turn shows in a long recording
    const lanes = speakers.map((speaker, row) => {
      const path = document.createElementNS($("lanes").namespaceURI, "path");
      const box = ([start, end]) => `M${start} ${row + 0.12}h${Math.max(end - start, least)}v0.76H${start}z`;
      path.setAttribute("d", transcript.spans(speaker).map(box).join(""));
      colour(path, speaker);
      return path;
    });
    $("lanes").setAttribute("viewBox", `0 0 ${this.seconds || 1} ${speakers.length || 1}`);
    $("lanes").replaceChildren(...lanes);
  },

  seek(seconds) {
    const time = Math.min(Math.max(seconds, 0), this.seconds);
    if (this.audio.src) this.audio.currentTime = time;
    this.show(time, true);
  },

  play() {
    // A failure also fires the element's error event, unless a pause merely came first.
    if (this.audio.src) this.audio.play().catch(() => {});
  },

  toggle() {
    if (this.audio.paused) this.play();
    else this.audio.pause();
  },

  show(time, hasJumped) {
    this.time = $("seek").value = time;
    $("seek").ariaValueText = $("now").textContent = clock(time);
    $("playhead").style.left = `${(100 * time) / (this.seconds || 1)}%`;
    this.onTime(time, hasJumped);
  },
};

function followSound() {
  const { paused, currentTime } = player.audio;
  $("play").ariaLabel = paused ? "Play" : "Pause";
  $("play").querySelector("use").setAttribute("href", paused ? "#icon-play" : "#icon-pause");
  clearTimeout(followSound.timer);
  if (paused) return;
  player.show(currentTime, false);
  followSound.timer = setTimeout(followSound, 80); // the element's own timeupdate is too rare for words
}

player.audio.onplay = player.audio.onpause = player.audio.onemptied = followSound;
player.audio.onloadedmetadata = () => {
  const { duration } = player.audio; // infinite for a browser's own recording
  if (Number.isFinite(duration) && duration > player.seconds) player.setLength(duration);
  player.audio.currentTime = player.time;
};
player.audio.onerror = () =>
  player.mute(player.file ? `This browser cannot play ${player.file.name}.` : `${player.name} was not found, or cannot be played.`);
$("play").onclick = () => player.toggle();
$("seek").oninput = () => player.seek($("seek").valueAsNumber);
$("speed").onchange = () => (player.audio.playbackRate = player.audio.defaultPlaybackRate = Number($("speed").value));
$("find-sound").onclick = () => $("sound-file").click();
$("sound-file").onchange = ({ target }) => {
  player.choose(target.files[0]);
  target.value = "";
};

/** Call `take` with the files that are dropped anywhere on the page. */
function onDrop(take) {
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    if (event.dataTransfer.files.length) take([...event.dataTransfer.files]);
  };
}
