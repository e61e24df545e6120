# Large-margin fine-tuning, as in ecapa_lm.yaml, from the model of resnet34.yaml.
base: ecapa_lm.yaml

model:
  encoder: resnet34
  channels: 32
