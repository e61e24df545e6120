#!/usr/bin/env bash
# Calibrates a model for short, noisy, reverberant and telephone speech, on degraded copies of a corpus whose
# speakers it was not trained on. Nothing is trained, so there are no stages 1 to 3.
# shellcheck disable=SC2034,SC2154  # `option` sets model, and recipe.sh reads trains
set -euo pipefail
corpus_help="a folder of <speaker>/<session>/<audio>, a CSV or TSV manifest, or a Kaldi data directory"
# shellcheck source=utils/recipe.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/../../utils/recipe.sh"
option model campplus text "a model directory, or a published model's name"
option noise "" path "a folder of noises (default: generated ones)"
option rirs "" path "a folder of room impulse responses (default: generated ones)"
start_recipe "$@"
trains=
[[ $model_dir == "$exp/model" ]] || fail "name the model with --model; this recipe leaves it as it is"
plan=$(subtools show-config "${settings[@]}" --get seed --get score.backends.cosine.degrade)
{ read -r seed && read -r copies; } <<<"$plan"

if stage -1 "data and trials" --settings seed --reads ${corpus:+"$corpus"} --ignore "$data" "$exp" \
  --writes "$data"/dev/{wav.scp,trials} --made-by-hand "$data/dev/trials"; then
  [[ -n $corpus ]] || fail "give --corpus $corpus_help"
  subtools import-corpus auto "$corpus" "$data/dev"
  # An impostor is likely to be of the speaker's gender, and other pairs would make the thresholds too loose.
  if [[ -f $data/dev/spk2gender ]]; then same_gender=true; else same_gender=false; fi
  [[ -f $corpus/trials ]] || subtools make-trials --seed "$seed" --same-gender $same_gender "$data"/dev{,/trials}
fi

if stage 0 "degraded copies" --settings seed score.backends.cosine.degrade --writes "$data"/degraded/{wav.scp,trials} \
  --reads "$data"/dev/{wav.scp,segments,trials} ${noise:+"$noise"} ${rirs:+"$rirs"}; then
  subtools degrade-data --seed "$seed" --copies "$copies" ${noise:+"--noise=$noise"} ${rirs:+"--rirs=$rirs"} \
    "${cpu_jobs[@]}" "$data/dev" "$data/degraded"
fi

mkdir -p "$exp" && echo "$model" >"$exp/model_name" # so that another published model makes stage 4 stale
if stage 4 "x-vectors" --reads "$exp/model_name" "$model"/{final.params,model.onnx} \
  --writes "$exp"/xvectors{,_dev}/xvector.scp; then
  subtools extract "${extraction[@]}" --source audio "$model" "$data/dev" "$exp/xvectors_dev"
  subtools extract "${extraction[@]}" "$model" "$data/degraded" "$exp/xvectors"
fi

if stage 5 "calibration" --settings score --writes "$exp/backend/backend.json"; then
  subtools calibrate-vectors "${settings[@]}" "$model" "$data/dev" "$exp/xvectors_dev" \
    "$data/degraded" "$exp/xvectors" "$exp/backend"
fi

finish_stage
if ((stop_stage >= 5)); then printf 'To use it: subtools verify --backend %q %q a.wav b.wav\n' "$exp/backend" "$model"; fi
