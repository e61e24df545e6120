"""Loading models through the transformers library."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from subtools.errors import SubtoolsError
from subtools.system.installation import require


@contextmanager
def from_hub(name: str) -> Iterator[Any]:
    """Gives the transformers library, to load `name`: a folder, or a model of the Hugging Face hub."""
    require(f"loading {name}", "transformers")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise SubtoolsError(
            f"cannot load {name}; check the name and the network, or give a folder ({cause})"
        ) from error
