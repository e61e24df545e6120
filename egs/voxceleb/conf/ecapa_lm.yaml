# Large-margin fine-tuning: a short run on long chunks with a wide margin, from the model of ecapa.yaml.
# Give --model-dir and --set transfer.exist_model=DIR.
base: ecapa.yaml

egs:
  chunk_size: 600
  limit_utts: 1
  valid_utts: 500

loader:
  batch_size: 128

augment:
  speeds: [1.0]

loss:
  m: 0.5

step_params:
  m: false # the whole margin from the first step

optimizer:
  learn_rate: 1e-4

scheduler:
  warmup_epochs: 0.5
  final_lr: 2.5e-5

train:
  epochs: 5
  average_last: 1

transfer:
  head: keep
