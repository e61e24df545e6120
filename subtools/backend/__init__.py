"""From vectors to calibrated scores: transforms, PLDA, score normalisation, calibration and fusion."""
