"""Which tools there are, and under which topic `subtools help` shows them.

A tool is the function of its name in its module. The first line of its docstring is its summary.
"""

from typing import NamedTuple


class Topic(NamedTuple):
    """A page of `subtools help`."""

    title: str
    tools: dict[str, str]  # by module of subtools.cli, with spaces between
    example: list[str]  # calls, without the word `subtools`


TOPICS = {
    "speakers": Topic(
        "Compare voices, enrol people and name them",
        {"speakers": "verify enroll identify list-store", "scoring.development": "calibrate", "service": "serve"},
        [
            "verify campplus ann1.wav ann2.wav",
            "enroll campplus speakers Ann ann1.wav ann2.wav",
            "enroll campplus speakers Bob bob1.wav",
            "identify campplus speakers call.wav",
        ],
    ),
    "diarization": Topic(
        "Who spoke when",
        {
            "diarization": "diarize score-diarization tune-diarization cluster-speakers cluster-segments "
            "prepare-conversations",
        },
        [
            "diarize campplus meeting.wav meeting.rttm",
            "diarize --store speakers campplus meeting.wav named.rttm",
            "score-diarization reference.rttm meeting.rttm",
        ],
    ),
    "models": Topic(
        "Get a model, test it and run it",
        {
            "models.published": "list-models import-model",
            "models.running": "info test-model extract check-labels export average-checkpoints",
        },
        ["list-models", "test-model campplus recordings exp/tested", "export campplus exp/onnx"],
    ),
    "data": Topic(
        "Corpora and Kaldi data directories",
        {
            "data.corpora": "import-corpus prepare-data make-trials download-corpus generate-corpus",
            "data.directories": "validate-data fix-data summarize-data subset-data combine-data split-data "
            "split-speakers prefix-data relocate-data",
        },
        [
            "import-corpus folder recordings data/all",
            "summarize-data data/all",
            "split-speakers data/all data/train data/test",
            "make-trials data/test data/test/trials",
        ],
    ),
    "features": Topic(
        "Features, speech detection and archives",
        {
            "data.features": "make-features compute-vad normalize-features segment-speech compute-durations "
            "declare-features make-spectrograms",
            "data.archives": "show-archive copy-archive plot-features",
        },
        [
            "make-features --config fbank80.conf data/train",
            "compute-vad data/train",
            "normalize-features data/train data/train_nosil",
            "show-archive --head 3 data/train_nosil/feats.scp",
        ],
    ),
    "training": Topic(
        "Train or adapt a speaker model; `subtools new-recipe` scripts these steps",
        {
            "training.egs": "augment-data filter-data make-egs",
            "training.train": "train",
            "training.adaptation": "cut-pieces choose-adaptation",
        },
        [
            "filter-data data/train_nosil data/train_filtered",
            "make-egs data/train_filtered exp/egs",
            "train --set train.epochs=4 exp/egs exp/model",
        ],
    ),
    "scoring": Topic(
        "From x-vectors to scores and error rates",
        {
            "scoring.backends": "score train-backend rank-speakers adapt-plda train-fusion fuse-scores",
            "scoring.results": "metrics evaluate compare-runs show-results",
            "scoring.development": "calibrate-vectors hold-out-dev degrade-data",
        },
        [
            "extract campplus data/test exp/test",
            "score data/test/trials exp/test exp/test exp/scores",
            "metrics data/test/trials exp/scores",
        ],
    ),
    "recipes": Topic(
        "Recipes, clusters and the installation",
        {"setup": "new-recipe doctor", "recipes": "show-config repeat-run submit"},
        ["new-recipe mine", "show-config --config mine/conf/experiment.yaml"],
    ),
    "asr": Topic(
        "Phoneme recognition and alignment",
        {"further.asr": "transcribe align prepare-asr filter-asr make-asr-egs decode-asr score-asr"},
        ["new-recipe --from asr mine", "transcribe mine/exp/model interview.wav out"],
    ),
    "audio-text": Topic(
        "Search and label sounds with text",
        {
            "further.audio_text": "search-sounds label-sounds import-clap prepare-audio-text filter-audio-text "
            "pack-audio-text make-audio-text-egs embed-audio-text score-audio-text",
        },
        ["import-clap hf:laion/clap-htsat-unfused clap", 'search-sounds clap my_sounds "a dog barks"'],
    ),
    "active-speaker": Topic(
        "Which face in a video is speaking",
        {
            "further.active_speaker": "mark-speakers prepare-faces pack-faces filter-faces make-face-egs "
            "detect-speakers score-faces",
        },
        ["import-model auto loconet_AVA.model loconet", "mark-speakers loconet meeting.mp4 out"],
    ),
    "vision-language": Topic(
        "Ground phrases in images, and find images for captions",
        {
            "further.vision_language": "prepare-regions find-hard-negatives filter-regions make-region-egs "
            "inspect-regions predict-regions score-regions",
        },
        ["new-recipe --from vision_language mine", "score-regions mine/exp/model/val"],
    ),
}

# Recipes and jobs call these. No list shows them.
INTERNAL = {"recipes": "stage was-trained-on run-job"}

# What `subtools` alone shows. It must fit 24 lines.
FIRST_SCREEN = {
    "Everyday": "verify enroll identify diarize serve calibrate",
    "Models": "list-models import-model test-model extract",
    "Data": "import-corpus validate-data make-features",
    "Training": "new-recipe train",
    "Scoring": "score metrics",
    "Set-up": "doctor",
}

MODULES = {
    tool: module
    for tools in (*(topic.tools for topic in TOPICS.values()), INTERNAL)
    for module, names in tools.items()
    for tool in names.split()
}
