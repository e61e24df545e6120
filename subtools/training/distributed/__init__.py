"""Training in several processes, by DDP or Horovod."""
