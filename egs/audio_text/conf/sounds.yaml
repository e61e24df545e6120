# For a few hundred real sounds, on a CPU.
base: experiment.yaml

audio:
  seconds: 5

model:
  encoder: {channels: 96}
  time_masks: [2, 32]
  frequency_masks: [2, 8]

train:
  epochs: 40
  save_every: 10
