# A very small LoCoNet, for the drawn scenes. `subtools show-config` lists every setting.
task: active_speaker

faces:
  size: 24

loader:
  batch_size: 8

augment:
  mix_prob: 0

model:
  width: 24
  audio_channels: 4
  video_channels: 8
  video_blocks: 1
  temporal_blocks: 1
  context_blocks: 2
  heads: 2
  dropout: 0

optimizer:
  name: muon
  learn_rate: 0.006
  weight_decay: 0.05

scheduler:
  name: cosine
  warmup_epochs: 0.3

train:
  epochs: 3
