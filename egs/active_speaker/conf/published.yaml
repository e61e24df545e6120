# LoCoNet and its training, for four GPUs: --gpu-id 0,1,2,3. Its sizes and augmentation are the defaults.
task: active_speaker

loader:
  batch_size: 1

optimizer:
  name: adam
  learn_rate: 5e-5
  weight_decay: 0
  lr_scaling: none
  max_change: 0

scheduler:
  name: step
  step: {factor: 0.95, epochs: 1}

train:
  epochs: 25
  report_times_every_epoch: 1
