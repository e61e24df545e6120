# Fine-tunes a LoCoNet that `subtools import-model` has read. Give it with --set transfer.exist_model=DIR.
base: published.yaml

faces:
  antialias: false

model:
  original: true

optimizer:
  learn_rate: 1.4e-5 # where the published training ends

train:
  epochs: 5
