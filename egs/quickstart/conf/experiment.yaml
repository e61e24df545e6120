# A very small ECAPA, for a first result. `subtools show-config` lists every setting.
features:
  config: fbank80.conf

egs:
  chunk_size: 100
  limit_utts: 2
  valid_utts: 80

loader:
  batch_size: 64
  random_offset: true

model:
  encoder: ecapa
  channels: 0.125  # an eighth of the encoder's usual width: 64 for ecapa
  embd_dim: 128

loss:
  method: aam
  m: 0.2

step_params:
  m_epochs: [1, 4]

optimizer:
  name: muon
  learn_rate: 0.008
  weight_decay: 0.1

scheduler:
  name: cosine
  warmup_epochs: 0.5

train:
  epochs: 5

score:
  p_targets: [0.01]
  backends:
    cosine: {transforms: submean}
    asnorm: {transforms: submean, score_norm: asnorm, top_n: 50}
    plda: {transforms: submean-norm, scorer: plda}
