# A narrow ECAPA that a CPU trains on an hour or two of speech. With more speech, lower train.epochs or use a GPU.
features:
  config: fbank80.conf
  options: {frame_shift: 20} # half the frames, and so twice the epochs in the same time
  cmn_options: {cmn_window: 0, level_only: true} # a voice's long-term spectrum stays; augment.channel disguises the rest

egs:
  type: wav # so that every epoch hears other chunks, speeds, rooms and noises
  chunk_size: 50 # one second
  overlap: 0
  limit_utts: 1
  valid_utts: 10

loader:
  batch_size: 48
  random_offset: true

augment:
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2] # five times the speakers
  channel: {} # most speakers have one recording, and must not be told by its room, noise or microphone
  reverb_prob: 0.3 # with --rirs
  noise_prob: 0.4 # with --noise

model:
  encoder: ecapa
  channels: 128
  fc2_params:
    bn_params: {momentum: 0.1} # the statistics of a few small batches would be noisy

loss:
  method: aam
  m: 0.2
  s: 12 # for a few hundred speakers; thousands need 30

step_params:
  m_epochs: [3, 15]

optimizer:
  name: muon # gets further than AdamW in the same few steps
  learn_rate: 0.008
  weight_decay: 0.1

scheduler:
  name: cosine
  warmup_epochs: 1

train:
  epochs: 24

score:
  p_targets: [0.01]
  backends:
    asnorm: {transforms: submean, score_norm: asnorm, top_n: 100}
    cosine: {transforms: submean}
    raw: {transforms: none}
    snorm: {transforms: submean, score_norm: snorm}
    whiten: {transforms: submean-whiten}
    lda: {transforms: norm-lda, lda_dim: 100}
    plda: {transforms: submean-norm, scorer: plda}
