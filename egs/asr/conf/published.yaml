# AuxiliaryASR's model, of 7.63 million parameters, and its training. Its features and sizes are the defaults.
task: asr

loader:
  batch_size: 64

optimizer:
  name: adamW
  learn_rate: 5e-4
  beta2: 0.98
  epsilon: 1e-9
  weight_decay: 5e-4
  clip_value: 5
  max_change: 0

scheduler:
  name: one-cycle
  one_cycle: {pct_start: 0, div_factor: 25, final_div_factor: 5, beta1: [0.85, 0.95]}

train:
  epochs: 200
  save_every: 10
  log_grad_norm: true
