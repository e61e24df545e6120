# A small experiment for 8 kHz speech: `bash run.sh --config telephone.yaml --corpus calls.csv`.
features:
  config: fbank40_8k.conf

egs:
  chunk_size: 200
  limit_utts: 2
  valid_utts: 100

loader:
  batch_size: 64
  random_offset: true

model:
  channels: 128

loss:
  method: aam

step_params:
  m_epochs: [1, 6]

optimizer:
  name: muon
  learn_rate: 0.008
  weight_decay: 0.1

scheduler:
  name: cosine
  warmup_epochs: 1

train:
  epochs: 15
