"""A Kaldi-style recipe toolkit for speaker recognition. The public Python API is what this module exports."""

from subtools.errors import SubtoolsError

__version__ = "0.1.0"
__all__ = ["SubtoolsError", "__version__"]
