"""Running a trained model: with torch or ONNX Runtime, in batches, and in jobs over a data directory."""
