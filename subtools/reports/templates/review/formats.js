// The files that the page saves. They equal those of `subtools diarize`, which a test checks.

const CUE_CHARACTERS = 84;
const SRT_MARKUP = /(<(?=[/A-Za-z])|\{(?=\\)|--(?=>))/g; // SRT has no escapes, so a word joiner follows these
const UNSPACED = /[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\u{20000}-\u{3ffff}]/u;

const FORMATS = {
  srt(transcript) {
    const cues = transcript.segments().flatMap(cuesOf).sort((a, b) => a.start - b.start);
    const blocks = cues.map(({ start, end, speaker, text }, at) => {
      const times = `${timestamp(start)} --> ${timestamp(Math.max(end, start + 0.01))}`.replaceAll(".", ",");
      return `${at + 1}\n${times}\n${said(speaker, text).replace(SRT_MARKUP, "$1\u2060")}\n\n`;
    });
    return blocks.join("");
  },

  txt(transcript) {
    const paragraphs = [];
    for (const segment of transcript.segments()) {
      const last = paragraphs.at(-1);
      if (last?.speaker !== segment.speaker) paragraphs.push(segment);
      else Object.assign(last, { end: segment.end, text: joined(last.text, segment.text) });
    }
    const lines = paragraphs.map(({ start, end, speaker, text }) => {
      const [from, to] = [start, end].map((seconds) => timestamp(seconds).slice(0, -4));
      return `[${from} - ${to}] ${said(speaker, text.trim())}\n`;
    });
    return lines.join("");
  },

  rttm(transcript, title) {
    const field = (text) => text.trim().replace(/\s+/g, "_");
    const lines = transcript.turns().map(({ start, end, speaker }) => {
      const times = `${start.toFixed(3)} ${(end - start).toFixed(3)}`;
      return `SPEAKER ${field(title)} 1 ${times} <NA> <NA> ${field(speaker)} <NA> <NA>\n`;
    });
    return lines.join("");
  },
};

/** A segment in parts of about equal length that fit a screen, cut between words. */
function cuesOf(segment) {
  const [{ text, speaker }, words, cues] = [segment, placedWords(segment), []];
  let [parts, start, first] = [Math.ceil(text.length / CUE_CHARACTERS), segment.start, 0];
  words.slice(0, -1).forEach((word, at) => {
    if (parts <= 1 || word.to - first < (text.length - first) / parts) return;
    cues.push({ start, end: word.end, speaker, text: text.slice(first, word.to).trim() });
    [parts, start, first] = [parts - 1, words[at + 1].start, word.to];
  });
  return [...cues, { start, end: segment.end, speaker, text: text.slice(first).trim() }];
}

function joined(before, after) {
  const meeting = [...before.slice(-2)].slice(-1).concat([...after].slice(0, 1));
  return before + (UNSPACED.test(meeting.join("")) ? "" : " ") + after;
}

function said(speaker, text) {
  return (text ? `${speaker}: ${text}` : speaker).replace(/\r\n|[\n\r\u2028\u2029]/g, " ");
}

/** 01:02:03.456 */
function timestamp(seconds) {
  return new Date(Math.round(seconds * 1000)).toISOString().slice(11, 23);
}

/** 2:03, or 1:02:03 */
function clock(seconds) {
  return timestamp(Math.floor(seconds)).slice(0, -4).replace(/^(00:0?|0)/, "");
}
