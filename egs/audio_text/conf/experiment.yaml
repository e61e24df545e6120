# A small ECAPA and a small transformer, for the generated sounds. `subtools show-config` lists every setting.
task: audio_text

audio:
  seconds: 2
  shift: true

features:
  rate: 16000
  fft_size: 512
  window: 512
  hop: 320
  high_freq: 8000

model:
  embd_dim: 128
  encoder: {encoder: ecapa, channels: 64, embd_dim: 128}
  time_masks: [2, 8]
  frequency_masks: [1, 4]
  text_width: 64
  text_layers: 1

optimizer:
  name: muon
  learn_rate: 0.004
  weight_decay: 0.05

scheduler:
  name: cosine
  warmup_epochs: 1

train:
  epochs: 5
