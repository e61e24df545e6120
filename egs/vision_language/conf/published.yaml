# ViLBERT, whose sizes are the defaults. Batch sizes and rates come from the task file.
task: vision_language

text:
  pretrained: google-bert/bert-base-uncased

optimizer:
  name: adamW
  learn_rate: 2e-5
  weight_decay: 0.01
  rate_factors: {pair_head: 5, region_head: 5}
  lr_scaling: none
  max_change: 0

scheduler:
  name: cosine
  warmup_epochs: 2
  final_lr: 1e-7

train:
  epochs: 20
  save_every: 5
  report_times_every_epoch: 1
