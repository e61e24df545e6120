# For --set transfer.exist_model=ALIGNER, an imported model. The features, sizes and symbols are that model's.
base: published.yaml

loader:
  batch_size: 16

optimizer:
  learn_rate: 2e-4

scheduler:
  one_cycle: {pct_start: 0.1}

train:
  epochs: 10
  save_every: 1
