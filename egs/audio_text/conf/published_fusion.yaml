# The same, with the whole of a long clip seen through feature fusion.
base: published.yaml

audio:
  truncation: fusion

features:
  filters: htk

train:
  sync_batchnorm: false
