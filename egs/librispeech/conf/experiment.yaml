features:
  config: fbank80.conf

egs:
  type: wav
  chunk_size: 100
  overlap: 0
  limit_utts: 1
  valid_utts: 20

loader:
  batch_size: 64
  random_offset: true

augment:
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2]
  reverb_prob: 0.3
  noise_prob: 0.4

model:
  encoder: ecapa
  channels: 128

loss:
  method: aam
  m: 0.2

step_params:
  m_epochs: [2, 8]

optimizer:
  name: adamW
  learn_rate: 0.004
  weight_decay: 0.1

scheduler:
  name: cosine
  warmup_epochs: 1

train:
  epochs: 20
