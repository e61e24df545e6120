# A very small two-stream model, for the generated scenes. `subtools show-config` lists every setting.
task: vision_language

loader:
  cache: true
  hard_pool: 40

model:
  text_width: 48
  text_heads: 4
  text_hidden: 96
  text_layers: 3
  image_width: 48
  image_heads: 4
  image_hidden: 96
  cross_layers: 2
  dropout: 0
  task_embedding: true

optimizer:
  name: muon
  learn_rate: 0.003
  weight_decay: 0.01
  max_change: 1

scheduler:
  name: cosine
  warmup_epochs: 1

train:
  epochs: 14
