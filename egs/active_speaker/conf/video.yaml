# For a few minutes of real video, on a CPU. AVA needs published.yaml and GPUs.
base: experiment.yaml

scenes: {train: 300, val: 30, test: 100}

faces:
  size: 32

augment:
  faces: false # with it, so short a run hardly learns to read lips

train:
  epochs: 4
