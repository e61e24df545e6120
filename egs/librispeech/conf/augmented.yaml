# Used with --noise or --rirs. The examples are harder then, and the model gains from more epochs.
base: experiment.yaml

train:
  epochs: 28
