# A text aligner for StyleTTS 1 and 2, from scratch, with their symbols, features and sizes. `subtools export` writes it.
base: published.yaml

text:
  units: ipa

features:
  filter_rate: 16000

model:
  token_embedding_dim: 512
