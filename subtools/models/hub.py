"""Loading models through the transformers library."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from subtools.errors import SubtoolsError
from subtools.files.fetching import offline_switch
from subtools.system.installation import require


@contextmanager
def from_hub(name: str) -> Iterator[Any]:
    """Gives the transformers library, to load `name`: a folder, or a model of the Hugging Face hub."""
    require(f"loading {name}", "transformers")
    import transformers
    from huggingface_hub import constants

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    switch, usual = offline_switch(), constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = usual or bool(switch)
    try:
        yield transformers
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        remedy = f"{switch} is set, so give a folder" if switch else "check the name and the network, or give a folder"
        raise SubtoolsError(f"cannot load {name}; {remedy} ({cause})") from error
    finally:
        constants.HF_HUB_OFFLINE = usual
