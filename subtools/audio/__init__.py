"""Decoding, resampling and augmentation. Samples are float32 on Kaldi's scale of +-32768."""
