# A small model, for the synthetic speech. `subtools show-config` lists every setting.
task: asr

text:
  units: phones

features:
  rate: 16000
  fft_size: 512
  window: 400
  hop: 160
  bins: 64

loader:
  batch_size: 16

model:
  cepstra: 32
  hidden_dim: 64
  blocks: 1
  token_embedding_dim: 32
  location_filters: 8
  location_kernel: 15
  dropout: 0.1
  output_dropout: 0.1

optimizer:
  name: muon
  learn_rate: 0.005
  weight_decay: 0.05
  clip_value: 5
  max_change: 0
  rate_factors: {decoder: 5} # or its attention would not form in so few steps

scheduler:
  name: cosine
  warmup_epochs: 0.5

train:
  epochs: 16
