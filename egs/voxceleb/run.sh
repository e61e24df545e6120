#!/usr/bin/env bash
# Trains on VoxCeleb2 and tests on VoxCeleb1-O, E and H. --corpus is a folder with voxceleb1/, voxceleb2/, musan/
# and RIRS_NOISES/ (links will do). conf/ has the experiments; see README.md.
set -euo pipefail
# shellcheck source=utils/speaker.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/../../utils/speaker.sh"
option musan "" text "MUSAN (default: musan/ in the corpus)"
option rirs-noises "" text "RIRS_NOISES (default: that folder in the corpus)"
start_speaker_recipe "$@"
# Audio is augmented as it is loaded. Features cannot be, so for those stage 0 stores augmented copies.
if [[ $egs_type != feats ]]; then
  sounds=("--set=augment.noise=$data/musan_sounds" "--set=augment.babble=$data/musan_speech" "--set=augment.rirs=$data/rirs")
  settings=("${sounds[@]}" "${settings[@]}")
else
  train_set=train_aug
fi

if stage -1 "data and trials" --reads ${musan:+"$musan"} ${rirs_noises:+"$rirs_noises"}; then
  [[ -n $corpus ]] || fail "give --corpus; this recipe downloads nothing"
  if [[ -d $corpus/voxceleb2 ]]; then
    subtools import-corpus voxceleb --part dev "$corpus/voxceleb2" "$data/train"
    subtools import-corpus voxceleb "$corpus/voxceleb1" "$data/test"
    [[ -n $(find "$data/test" -maxdepth 1 -name 'trials*') ]] || fail "put veri_test2.txt and the other lists in $corpus/voxceleb1"
    subtools hold-out-dev "${settings[@]}" "$data/train" "$data"
  else
    subtools prepare-data "${settings[@]}" --ignore "$exp" "$corpus" "$data"
  fi
  for part in noise music speech; do
    subtools import-corpus musan --part "$part" "${musan:-$corpus/musan}" "$data/musan_$part"
  done
  subtools combine-data "$data"/musan_{sounds,noise,music}
  subtools import-corpus rirs --part smallroom,mediumroom "${rirs_noises:-$corpus/RIRS_NOISES}" "$data/rirs"
fi

if stage 0 "augmentation, features, VAD and CMN"; then
  training_front_end train "$data/train_nosil"
  for set in "${sets[@]}"; do [[ $set == train ]] || front_end "$set"; done
  if [[ $egs_type == feats ]]; then
    copy() {
      subtools augment-data "${cpu_jobs[@]}" --prefix "$1-" "${@:2}" "$data/train" "$data/train_$1"
      training_front_end "train_$1" "$data/train_$1_nosil"
    }
    copy reverb --rirs "$data/rirs"
    copy noise --noise "$data/musan_noise" --noise-snr 0 15
    copy music --noise "$data/musan_music" --noise-snr 5 15
    copy babble --babble "$data/musan_speech"
    copy far --rirs "$data/rirs" --noise "$data/musan_sounds" --noise-snr 5 20
    subtools combine-data "$data"/train{_aug,,_reverb,_noise,_music,_babble,_far}
    subtools combine-data "$data"/train{_aug,,_reverb,_noise,_music,_babble,_far}_nosil
  fi
fi

if stage 1 "filter"; then
  subtools filter-data "${settings[@]}" "$prepared" "$data/train_filtered"
fi

if stage 2 "egs"; then
  subtools make-egs "${settings[@]}" "${cpu_jobs[@]}" "$data/train_filtered" "$exp/egs"
fi

if stage 3 "train"; then
  subtools train ${dev:+"--set=dev.data=$data/dev"} "${settings[@]}" "${training[@]}" "$exp/egs" "$model_dir"
fi

if stage 4 "x-vectors"; then
  for system in "${systems[@]}"; do
    for set in "${sets[@]}"; do extract_system "$system" "$set"; done
  done
fi

if stage 5 "score"; then
  subtools evaluate "${settings[@]}" --backend-set "$backend_set" --test-sets "$test_sets" "$model_dir" "$data" "$exp"
fi

finish_recipe
