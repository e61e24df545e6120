# The models that have a name. catalogue.py explains the fields.
# A hash is given only where the file itself, or several independent public records, gave it.
# ModelScope's tags are those that 3D-Speaker's own inference script names.

campplus:
  network: CAM++
  toolkit: 3d-speaker
  address: https://www.modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0
  files: [campplus_cn_en_common.pt]
  sha256: 92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199
  megabytes: 28.0
  parameters: 6.85
  licence: Apache-2.0
  training_data: Chinese and English speech, not listed in full
  unconfirmed: [licence]
  tested_with: real

campplus-zh:
  network: CAM++
  toolkit: 3d-speaker
  address: https://www.modelscope.cn/models/iic/speech_campplus_sv_zh-cn_16k-common/resolve/v1.0.0
  files: [campplus_cn_common.bin]
  sha256: 3388cf5fd3493c9ac9c69851d8e7a8badcfb4f3dc631020c4961371646d5ada8
  megabytes: 28.0
  parameters: 6.85
  licence: Apache-2.0
  training_data: Chinese speech of about 200,000 speakers
  note: Hugging Face has the same file, as hf:funasr/campplus@e4b6ede7ce16997aff4ae69fbca1f0175e2afede.
  unconfirmed: [licence]

campplus-voxceleb:
  network: CAM++
  toolkit: 3d-speaker
  address: https://www.modelscope.cn/models/iic/speech_campplus_sv_en_voxceleb_16k/resolve/v1.0.2
  files: [campplus_voxceleb.bin]
  sha256: 5b1a88b6f8d85826fabef804779c3372b42f3af21457fa48bd5c097c0686b2de
  megabytes: 29.4
  parameters: 7.18
  licence: Apache-2.0
  training_data: VoxCeleb2
  eer: 0.73
  note: The publisher also reports an EER of 0.65% after fine-tuning.
  unconfirmed: [licence]

eres2netv2:
  network: ERes2NetV2
  toolkit: 3d-speaker
  address: https://www.modelscope.cn/models/iic/speech_eres2netv2_sv_zh-cn_16k-common/resolve/v1.0.1
  files: [pretrained_eres2netv2.ckpt]
  sha256: 0eb4057106b2573dd7b132cf0c36273ab29afd192c1610f80baa9c556dbb963c
  megabytes: 71.8
  parameters: 17.8
  licence: Apache-2.0
  training_data: Chinese speech of about 200,000 speakers
  note: The publisher's EER of 0.61% is of other weights, trained on VoxCeleb.
  unconfirmed: [licence]

eres2netv2-large:
  network: ERes2NetV2
  toolkit: 3d-speaker
  address: https://www.modelscope.cn/models/iic/speech_eres2netv2w24s4ep4_sv_zh-cn_16k-common/resolve/v1.0.1
  files: [pretrained_eres2netv2w24s4ep4.ckpt]
  sha256: 740bb6584a99ee4cf910101536acba38c15a8017ea6a3a2813ec668fb62981f1
  megabytes: 214.7
  parameters: 53.5
  licence: Apache-2.0
  training_data: Chinese speech
  unconfirmed: [licence, training_data]

speechbrain-ecapa:
  network: ECAPA-TDNN
  toolkit: speechbrain
  address: hf:speechbrain/spkrec-ecapa-voxceleb@0f99f2d0ebe89ac095bcc5903c4dd8f72b367286
  files: [embedding_model.ckpt]
  sha256: 0575cb64845e6b9a10db9bcb74d5ac32b326b8dc90352671d345e2ee3d0126a2
  megabytes: 83.3
  parameters: 20.8
  licence: Apache-2.0
  training_data: VoxCeleb1 and VoxCeleb2
  eer: 0.90
  note: With score normalisation, the EER is 0.80%.

wespeaker-resnet34:
  network: ResNet34
  toolkit: wespeaker
  address: hf:Wespeaker/wespeaker-voxceleb-resnet34-LM@f0c48c298fd835726c27956a5d617bad7115627e
  files: [avg_model]
  sha256: 9872b375f2c6a3851ca471cbbf59e06efd23a627d78bf5872e1f0269fd298449
  config: {model: ResNet34, model_args: {feat_dim: 80, embed_dim: 256, pooling_func: TSTP, two_emb_layer: false}}
  megabytes: 45.1
  parameters: 6.63
  licence: CC BY 4.0
  training_data: VoxCeleb2
  eer: 0.797
  note: With score normalisation, the EER is 0.723%.

wespeaker-campplus:
  network: CAM++
  toolkit: wespeaker
  address: hf:Wespeaker/wespeaker-voxceleb-campplus-LM@c5e01c6fcffcce160861e7e79782828320192b5c
  files: [avg_model.pt, config.yaml]
  parameters: 7.18
  licence: Apache-2.0 or CC BY 4.0
  training_data: VoxCeleb2
  eer: 0.707
  note: >-
    The model's card says Apache-2.0, and WeSpeaker's documentation CC BY 4.0.
    With score normalisation, the EER is 0.659%.

wespeaker-redimnet2-b6:
  network: ReDimNet2-B6
  toolkit: wespeaker
  address: hf:Wespeaker/wespeaker-voxceleb-redimnet2-B6-LM
  files: [avg_model.pt, config.yaml]
  parameters: 12.3
  licence: Apache-2.0
  training_data: VoxCeleb2
  eer: 0.33
  note: An EER of 0.276% is also reported. No commit or hash is known, so this follows the repository's main branch.
  unconfirmed: [files, licence, training_data, eer]

pyannote-resnet34:
  network: ResNet34
  toolkit: pyannote
  address: hf:pyannote/wespeaker-voxceleb-resnet34-LM@837717ddb9ff5507820346191109dc79c958d614
  files: [pytorch_model.bin]
  sha256: 366edf44f4c80889a3eb7a9d7bdf02c4aede3127f7dd15e274dcdb826b143c56
  megabytes: 26.6
  parameters: 6.63
  licence: CC BY 4.0
  training_data: VoxCeleb2
  eer: 0.797
  note: The weights and the EER are WeSpeaker's.

redimnet2-b0: &redimnet2
  network: ReDimNet2-B0
  toolkit: redimnet2
  address: https://github.com/PalabraAI/redimnet2/releases/download/v1.0.0
  files: [b0-vox2-lm.pt]
  sha256: 4b5a8c00f813ab0d92fc81ea7c504475d8201bed608fb2c6aaba65be723e9c61
  megabytes: 5.6
  parameters: 1.1
  licence: MIT
  training_data: VoxCeleb2
  eer: 1.04

redimnet2-b1:
  <<: *redimnet2
  network: ReDimNet2-B1
  files: [b1-vox2-lm.pt]
  sha256: 9f5b2364524c3ce42f4852b8d9e6c8eb0c14a5a8878dba27f0c93ca500ee37f3
  megabytes: null
  parameters: 2.1
  eer: 0.78

redimnet2-b2:
  <<: *redimnet2
  network: ReDimNet2-B2
  files: [b2-vox2-lm.pt]
  sha256: 0545a29679a87fe1c662d2bbd05e3b3fe0d1b392832729abaa135e4079a2f77a
  megabytes: 15.9
  parameters: 3.6
  eer: 0.57

redimnet2-b3:
  <<: *redimnet2
  network: ReDimNet2-B3
  files: [b3-vox2-lm.pt]
  sha256: 02d14efdc184573873b5c3f62bea847fcdb6919fbba19a8da7af7c1ba36b76a2
  megabytes: 17.9
  parameters: 4.1
  eer: 0.42

redimnet2-b4:
  <<: *redimnet2
  network: ReDimNet2-B4
  files: [b4-vox2-lm.pt]
  sha256: 4f0b1e8bc6bcc10406705996b41a8ed0c71bfcfb7af6fbccd751c2d6a226ef6a
  megabytes: null
  parameters: 6.6
  eer: 0.37

redimnet2-b5:
  <<: *redimnet2
  network: ReDimNet2-B5
  files: [b5-vox2-lm.pt]
  sha256: 65d478edc0ad9c386401a52d80d8a46ee1984625525fdfb2ee82ed069aa67359
  megabytes: null
  parameters: 8.9
  eer: 0.33

redimnet2-b6:
  <<: *redimnet2
  network: ReDimNet2-B6
  files: [b6-vox2-lm.pt]
  sha256: bc45f032099f3c9f0fb6ad756bca23daeeba456d00c515056e388824ef36f41b
  megabytes: 50.9
  parameters: 12.3
  eer: 0.29

redimnet2-b6-voxblink2:
  <<: *redimnet2
  network: ReDimNet2-B6
  files: [b6-vb2+vox2_v0-lm.pt]
  sha256: e0a7d340a92f798720d1208949aa6a6bd0cddcb0ba7d4cec33596a17a484e6a2
  megabytes: null
  parameters: 12.5
  licence: MIT; VoxBlink2 is CC BY-NC-SA 4.0
  training_data: VoxBlink2 and VoxCeleb2
  eer: 0.23
  note: An earlier README of the publisher gave an EER of 0.17%.
  unconfirmed: [eer]

kaldi-voxceleb:
  network: x-vector, PLDA
  toolkit: kaldi
  address: https://kaldi-asr.org/models/7
  files: [0007_voxceleb_v2_1a.tar.gz]
  parameters: 4.2
  licence: unknown
  training_data: VoxCeleb1 and VoxCeleb2
  eer: 3.13
  note: The EER is that of Kaldi's recipe, with PLDA.

kaldi-sre16:
  network: x-vector, PLDA
  toolkit: kaldi
  address: https://kaldi-asr.org/models/3
  files: [0003_sre16_v2_1a.tar.gz]
  parameters: 4.2
  licence: unknown
  training_data: Switchboard, Mixer 6 and NIST SRE, at 8 kHz
  note: Kaldi's recipe reports an EER of 8.57% on SRE16, with its adapted PLDA.
  unconfirmed: [training_data]
