"""The one trainer. A task hands it a model, batches, a loss and an evaluation."""
