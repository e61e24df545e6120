# LAION's CLAP: HTS-AT tiny and RoBERTa-base. Its audio and feature settings are the defaults.
task: audio_text

text:
  pretrained: FacebookAI/roberta-base

features:
  filters: slaney

loader:
  batch_size: 96
  shuffle_buffer: 5000

model:
  htsat:
    # HTS-AT base has patch_embeds_hidden_size 128, depths [2, 2, 12, 2] and hidden_size 1024.
    patch_embeds_hidden_size: 96
    depths: [2, 2, 6, 2]
    hidden_size: 768
    drop_path_rate: 0.1

optimizer:
  name: adam
  learn_rate: 1e-4
  weight_decay: 0
  lr_scaling: none
  max_change: 0

scheduler:
  name: cosine
  warmup_steps: 3200
  final_lr: 1e-8

train:
  epochs: 45
  save_every: 5
