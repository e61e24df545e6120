# For an hour or less of English, on a CPU.
base: experiment.yaml

text:
  units: english

model:
  hidden_dim: 96
  dropout: 0.2

train:
  epochs: 30
