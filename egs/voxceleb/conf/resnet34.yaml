# ResNet34, trained as in ecapa.yaml.
base: ecapa.yaml

model:
  encoder: resnet34
  channels: 32
