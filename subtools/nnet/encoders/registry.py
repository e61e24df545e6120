"""The registry of encoders. A new one takes a file in this package and a line in ENCODERS.

Settings are checked without torch, so the registry reads these constants from the file's text. Each is optional, and
must be a literal:

    DEFAULTS        the `model` settings in which the encoder differs from ModelSettings' defaults
    PARAMS          its own settings, `model.encoder_params`, as {name: (default, description)}.
                    A list in place of the default holds the choices, of which the first is the default
    CHANNEL_GROUPS  a number that must divide `model.channels`
"""

import ast
import importlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from subtools.settings import Settings, option


@dataclass
class EncoderEntry:
    """Where an encoder is defined. Calling it with (feat_dim, settings) imports the file and builds the network."""

    module: str
    class_name: str

    def __call__(self, feat_dim: int, settings: Settings) -> Any:
        module = importlib.import_module(f"{__package__}.{self.module}")
        return getattr(module, self.class_name)(feat_dim, settings)

    @cached_property
    def _assignments(self) -> dict[str, ast.expr]:
        body = ast.parse(Path(__file__).with_name(f"{self.module}.py").read_bytes()).body
        return {ast.unparse(line.targets[0]): line.value for line in body if isinstance(line, ast.Assign)}

    def constant(self, name: str, default: Any) -> Any:
        """The literal that the encoder's file assigns to `name`."""
        return ast.literal_eval(self._assignments[name]) if name in self._assignments else default

    @cached_property
    def params(self) -> type[Settings]:
        """The typed settings that PARAMS describes."""
        params = self.constant("PARAMS", {})
        members: dict[str, Any] = {"__annotations__": {name: _type_of(params[name][0]) for name in params}}
        for name, (default, meaning) in params.items():
            limits: dict[str, Any] = {"ge": 0, "lt": 1} if name == "dropout_rate" else {"gt": 0}
            first = default[0] if isinstance(default, list) else default
            members[name] = option(first, meaning, empty=not (default and isinstance(default, tuple)), **limits)
        return type(f"{self.class_name}Params", (Settings,), members)


def _type_of(default: object) -> Any:
    """A parameter's type follows from its default. None and () stand for optional sizes."""
    if isinstance(default, list):
        return Literal[*default]
    if isinstance(default, tuple):
        return tuple[_type_of(default[0]) if default else int, ...]  # type: ignore[misc]
    return int | None if default is None else type(default)


_RESNET = EncoderEntry("resnet", "ResNet")

ENCODERS = {
    "ecapa": EncoderEntry("ecapa", "Ecapa"),
    "ecapa-paper": EncoderEntry("ecapa_paper", "EcapaPaper"),
    "ecapa-speechbrain": EncoderEntry("ecapa_speechbrain", "EcapaSpeechBrain"),
    "ecapa-online": EncoderEntry("ecapa_online", "EcapaOnline"),
    "xvector": EncoderEntry("xvector", "Xvector"),
    "xvector-kaldi": EncoderEntry("xvector_kaldi", "XvectorKaldi"),
    "xvector-transformers": EncoderEntry("xvector_transformers", "XvectorTransformers"),
    "extended-tdnn": EncoderEntry("extended_tdnn", "ExtendedTdnn"),
    "factored-tdnn": EncoderEntry("factored_tdnn", "FactoredTdnn"),
    **dict.fromkeys(_RESNET.constant("DEPTHS", {}), _RESNET),
    "se-resnet": EncoderEntry("se_resnet", "SeResNet"),
    "repvgg": EncoderEntry("repvgg", "RepVgg"),
    "conformer": EncoderEntry("conformer", "Conformer"),
    "campplus": EncoderEntry("campplus", "CamPlusPlus"),
    "eres2netv2": EncoderEntry("eres2netv2", "ERes2NetV2"),
    "redimnet2": EncoderEntry("redimnet2", "ReDimNet2"),
    "blueprint": EncoderEntry("blueprint", "Blueprint"),
}
