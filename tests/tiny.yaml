synthetic: {train_speakers: 8, dev_speakers: 4, test_speakers: 4, utts_per_speaker: 4, seconds: 1.5}
features: {options: {num_mel_bins: 24, window_type: hamming}}
egs: {chunk_size: 50, limit_utts: 2, valid_utts: 4}
loader: {batch_size: 16, num_workers: 0}
model: {channels: 16, embd_dim: 12}
optimizer: {name: adamW, learn_rate: 0.01}
scheduler: {name: cosine}
train: {epochs: 2, precision: fp32} # on every processor
score: {bootstrap: 50, audio_seconds: 0}
