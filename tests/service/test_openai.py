"""OpenAI's own client, which checks every answer against its types."""

import base64

import pytest

from tests.service.client import TOKEN
from tests.support import needs


def transcriber(client, token=TOKEN):
    needs("openai")
    import openai

    own = openai.DefaultHttpxClient(trust_env=False)  # no proxy
    official = openai.OpenAI(
        base_url=f"{client.url}v1", api_key=token, http_client=own, _strict_response_validation=True
    )
    return lambda file, **options: official.audio.transcriptions.create(file=file, model="any", **options)


def test_segments_have_letters_enrolled_names_or_known_names(serve, talk, readers):
    client, file = serve(), talk("talk.wav", 0, 3)
    transcribe = transcriber(client)

    def speakers(**options):
        result = transcribe(file, response_format="diarized_json", chunking_strategy="auto", **options)
        assert result.duration == 8
        return list(dict.fromkeys(segment.speaker for segment in result.segments))

    assert speakers() == ["A", "B"]
    client.post("/speakers/A", readers[3][3])
    assert speakers() == ["B", "A"]
    reference = "data:audio/flac;base64," + base64.b64encode(readers[0][3].read_bytes()).decode()
    assert speakers(known_speaker_names=["agent"], known_speaker_references=[reference]) == ["agent", "A"]
    assert client.speakers() == {"A": 1}


def test_refusals_reach_the_client_as_its_own_errors(serve, readers):
    client = serve()
    transcribe = transcriber(client)
    import openai

    with pytest.raises(openai.AuthenticationError):
        transcriber(client, "wrong")(readers[0][-1])
    with pytest.raises(openai.BadRequestError, match="start it with --asr"):
        transcribe(readers[0][-1])
    with pytest.raises(openai.BadRequestError, match="for each of known_speaker_names"):
        transcribe(readers[0][-1], known_speaker_names=["Ann"])
    with pytest.raises(openai.BadRequestError) as caught:
        transcribe(("a.wav", b""), response_format="diarized_json")
    assert caught.value.body["message"] == "the recording is refused: it is empty"


@pytest.mark.slow
def test_words_come_from_the_recogniser(serve, talk, readers, monkeypatch):
    needs("faster_whisper", "transformers")
    with monkeypatch.context() as patch:
        patch.delenv("SUBTOOLS_OFFLINE")
        transcribe = transcriber(serve(asr="whisper-base"))
    *segments, done = transcribe(talk("talk.wav", 0, 3), response_format="diarized_json", language="en", stream=True)
    assert done.text == " ".join(segment.text for segment in segments)
    for letter, file in zip("AB", (readers[0][0], readers[3][1]), strict=True):
        truth = next(file.parent.glob("*.trans.txt")).read_text().partition(file.stem)[2].split()[:6]
        heard = " ".join(segment.text for segment in segments if segment.speaker == letter).upper()
        assert sum(word in heard for word in truth) >= 4
    assert transcribe(readers[0][-1], response_format="srt", language="en").split("\n")[2].startswith("A: ")
