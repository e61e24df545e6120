"""Training a speaker network."""

from subtools.tasks.speaker.training.run import TaskRun

__all__ = ["TaskRun"]
