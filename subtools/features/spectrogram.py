"""Goes when make-spectrograms imports the extractor itself."""

from subtools.features.extractors.spectrogram import SpectrogramOptions

SpectrogramSettings = SpectrogramOptions
