"""The settings of egs, of their loading and of their augmentation."""

from typing import ClassVar, Literal

from subtools.settings import Settings, option


class EgsSettings(Settings):
    """How training examples are cut from the data."""

    type: Literal["feats", "wav", "shards"] = option(
        "feats", "Examples are stored frames (feats), stretches of audio files (wav) or tar files (shards)."
    )
    chunk_size: int = option(200, "The length of an example in frames; the filter drops shorter utterances.", ge=2)
    limit_utts: int = option(8, "The filter drops speakers with fewer utterances than this; 0 or less keeps all.")
    sample_type: Literal["sequential", "speaker_balance"] = option(
        "sequential", "Take every chunk on a grid (sequential), or equally many of each speaker (speaker_balance)."
    )
    overlap: float = option(0.1, "The share of a chunk that overlaps the next on the grid.", ge=0, lt=1)
    chunk_num: int = option(
        -1, "Chunks per speaker for speaker_balance; -1 is the mean times scale, and 0 the largest count.", ge=-1
    )
    scale: float = option(1.5, "The factor on the speakers' mean number of chunks, when chunk_num is -1.", gt=0)
    valid_utts: int = option(5000, "The number of utterances that are kept out of training, for validation.", ge=0)
    # The launcher writes these with two dashes before them.
    valid_split_type: Literal["default", "total-spk", "per-spk"] = option(
        "total-spk",
        "Draw valid_utts at random (default), evenly over speakers (total-spk) or from each (per-spk).",
        parse=lambda name: str(name).removeprefix("--"),
    )
    valid_chunk_num_every_utt: int = option(2, "The number of chunks from each validation utterance.", ge=1)
    decode: Literal["lossy", "all", "none"] = option(
        "lossy",
        "What wav egs store as 16-bit WAV, for fast reads: lossy files and commands, all audio, or none. "
        "With all, shards hold WAV in place of FLAC.",
    )
    shard_size: int = option(1000, "The number of samples in a shard.", ge=1)
    max_chunks_per_sample: int = option(
        10, "In shards, an utterance longer than this many chunks is cut into several samples.", ge=2
    )
    teacher: str | None = option(
        None, "A model, by name or directory, towards whose x-vectors training draws the network's.", later=True
    )

    def __post_init__(self) -> None:
        if self.type == "shards" and self.sample_type != "sequential":
            raise ValueError("shards give one chunk of each sample an epoch; speaker_balance needs feats or wav egs")

    @property
    def from_audio(self) -> bool:
        return self.type != "feats"


class BatchSettings(Settings):
    """How examples are gathered into batches, in any task."""

    batch_size: int = option(32, "The examples in a batch of each process.", ge=1)
    shuffle: bool = option(True, "Give each epoch its own random order.")
    drop_last: bool = option(True, "Leave out an epoch's last batch if it is not full.")
    num_workers: int | None = option(
        None, "Processes that load batches; null chooses by the cores and the device.", ge=0, le=1024
    )
    pin_memory: bool | None = option(
        None, "Put batches in page-locked memory for faster copies to a GPU; null does so on a GPU."
    )
    use_fast_loader: bool = option(True, "Load max_prefetch batches ahead, and not just one for each worker.")
    max_prefetch: int = option(10, "The batches that the workers together load ahead.", ge=1, le=10_000)
    shuffle_buffer: int = option(4096, "The samples of shards that each process holds in memory to shuffle.", ge=1)
    whole_step: ClassVar[bool] = False  # whether batch_size is that of all processes and accumulated batches together


class LoaderSettings(BatchSettings):
    """How chunks of speech are gathered into batches."""

    batch_size: int = option(128, "The chunks in a batch of each process.", ge=2)
    random_offset: bool = option(False, "Move each chunk to a new place in its utterance, every epoch.")
    on_device: bool | None = option(
        None, "Augment audio and compute its features on the training device, in batches; null does so on a GPU."
    )


class MaskSettings(Settings):
    """The masks of SpecAugment and cutout."""

    frequency: float = option(0.1, "The widest mask, as a share of the bins.", ge=0, le=1)
    frame: float = option(0.1, "The longest mask, as a share of the frames.", ge=0, le=1)
    rows: int = option(4, "The number of SpecAugment's frequency masks.", ge=0, le=10_000)
    cols: int = option(4, "The number of SpecAugment's time masks.", ge=0, le=10_000)
    random_rows: bool = option(True, "Draw the number of frequency masks from 1 to rows.")
    random_cols: bool = option(True, "Draw the number of time masks from 1 to cols.")
    num_cut: int = option(1, "The number of rectangles that cutout zeroes.", ge=1, le=10_000)
    random_cut: bool = option(False, "Draw the number of rectangles from 1 to num_cut.")


class ChannelSettings(Settings):
    """Recording conditions that are simulated on log filterbanks."""

    reverb_prob: float = option(0.3, "The share of examples that get a room's echo.", ge=0, le=1)
    noise_prob: float = option(0.5, "The share of examples that get steady noise of a random colour.", ge=0, le=1)
    noise_snr: tuple[float, float] = option((8, 35), "The lowest and highest signal-to-noise ratio, in dB.")
    equalizer_db: float = option(4.5, "The RMS of each example's random frequency response, in dB.", ge=0, le=30)

    def __post_init__(self) -> None:
        if self.noise_snr[0] > self.noise_snr[1]:
            raise ValueError("noise_snr must be [lowest, highest]")


class AugmentSettings(Settings):
    """What is done to each training chunk. All but the masks, channel and mixup need wav egs or shards."""

    aug: Literal["specaugment", "cutout"] | None = option(
        None, "The kind of masks on the features; null is none.", parse=lambda name: name or None
    )
    aug_params: MaskSettings = MaskSettings()
    speeds: tuple[float, ...] = option(
        (1.0,), "Speed factors, of which each example draws one; each factor but 1 makes new speakers.", ge=0.5, le=2
    )
    rirs: tuple[str, ...] = option((), "Folders or data directories of room impulse responses.")
    reverb_prob: float = option(0.3, "The share of examples that get reverberation, if rirs is given.", ge=0, le=1)
    noise: tuple[str, ...] = option((), "Folders or data directories of noise or music.")
    noise_prob: float = option(0.4, "The share of examples that get noise, if noise is given.", ge=0, le=1)
    noise_snr: tuple[float, float] = option((0, 15), "The lowest and highest signal-to-noise ratio for noise, in dB.")
    babble: tuple[str, ...] = option(
        (), "Folders or data directories of speech for babble; without any, other training chunks are used."
    )
    babble_prob: float = option(0.0, "The share of examples that get babble.", ge=0, le=1)
    babble_snr: tuple[float, float] = option(
        (13, 20), "The lowest and highest signal-to-noise ratio for babble, in dB."
    )
    babble_voices: tuple[int, int] = option((3, 7), "The fewest and most voices in babble.")
    telephone_prob: float = option(
        0.0,
        "The share of examples that then pass through an 8 kHz mu-law line. With 1, added sounds do not "
        "fill the band that telephone recordings lack.",
        ge=0,
        le=1,
        later=True,
    )
    channel: ChannelSettings | None = option(
        None, "Simulated rooms, noise and microphones, which need no files; {} takes the defaults.", later=True
    )
    mixup: bool = option(False, "Whether each chunk is blended with another of its batch, labels too.", later=True)
    mixup_alpha: float = option(1.0, "The blend's weight is drawn from Beta(alpha, alpha).", gt=0, later=True)

    def __post_init__(self) -> None:
        if not self.speeds or len(set(self.speeds)) < len(self.speeds):
            raise ValueError("speeds must be distinct factors, such as [0.9, 1.0, 1.1]")
        if self.babble and not self.babble_prob:
            raise ValueError("babble is given but babble_prob is 0; set it to a share such as 0.2")
        for name in ("noise_snr", "babble_snr", "babble_voices"):
            if getattr(self, name)[0] > getattr(self, name)[1]:
                raise ValueError(f"{name} must be [lowest, highest]")
        if self.babble_voices[0] < 1 or self.babble_voices[1] > 1000:
            raise ValueError("babble_voices must be 1 or more, and at most 1,000")

    @property
    def changes_audio(self) -> bool:
        return bool(self.speeds != (1.0,) or self.rirs or self.noise or self.babble_prob or self.telephone_prob)

    @property
    def class_speeds(self) -> list[float]:
        """Each speed has its own block of classes. The true speakers come first, as validation needs them."""
        return [1.0, *(speed for speed in self.speeds if speed != 1)]
