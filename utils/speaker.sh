# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with recipe.sh and the recipes
# What the speaker recipes share: where each stage's results lie, and the loops over data sets and systems.

corpus_help="a folder of <speaker>/<audio>, a CSV or TSV manifest, or a Kaldi data directory"
# shellcheck source=utils/recipe.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/recipe.sh"

option noise "" text "a folder of noises to add while training; needs wav egs"
option rirs "" text "a folder of room impulse responses, likewise"
option test-sets test text "the directories in data/ to extract and score, with spaces between"

train_set=train   # what stage 0 prepares for training
backend_set=train # whose x-vectors train the back ends
augmented_config= # an experiment in the recipe's conf/ to use with --noise or --rirs, if it has its own

# start_speaker_recipe ARGUMENT...: also checks the experiment, and reads from it what the stages loop over.
start_speaker_recipe() {
  local plan
  parse_options "$@"
  [[ -z $noise$rirs ]] || config=${config:-$augmented_config}
  start_recipe "$@"
  settings+=(${noise:+"--set=augment.noise=$noise"} ${rirs:+"--set=augment.rirs=$rirs"})
  plan=$(subtools show-config "${settings[@]}" --get egs.type --get systems --get backends)
  { read -r egs_type && read -ra systems && read -ra backends; } <<<"$plan"
  read -ra tests <<<"$test_sets"
  if ((stage >= 4)) && is_foreign; then test_foreign_model; fi
  if [[ $egs_type != feats ]]; then extraction+=(--source=audio); fi
}

# is_foreign: whether the model is a finished one that this work directory has not trained.
is_foreign() {
  local record
  record=$(stage_record 3)
  [[ -f $model_dir/final.params || -f $model_dir/model.onnx ]] || return 1
  [[ ! -e $record && ! -e ${record%.json}.running ]] && ! subtools was-trained-on "$exp/egs" "$model_dir"
}

# test_foreign_model: runs stages 4 and 5 for such a model, and exits. Nothing is split, trained or fitted.
test_foreign_model() {
  local set sources=() out
  for set in "${tests[@]}"; do sources+=("$data/$set"); done
  [[ -z $corpus ]] || sources=("$corpus")
  [[ -e ${sources[0]} ]] || fail "$model_dir was not trained here, so it can only be tested; give --corpus $corpus_help"
  say "== Stages 4 and 5: testing $model_dir as it is, as it was not trained here"
  for set in "${sources[@]}"; do
    out=$exp
    # The results of a model that was trained here stay.
    if [[ -d $exp/stages ]] || ((${#sources[@]} > 1)); then out=$exp/tested/${model_dir##*/}/${set##*/}; fi
    subtools test-model "${settings[@]}" "${extraction[@]}" "$model_dir" "$set" "$out"
  done
  exit
}

# find_sets: sets `dev` if there are development trials, `sets` to all that stage 4 embeds, and `prepared` to the
# training set as stage 0 leaves it.
find_sets() {
  dev=
  [[ ! -f $data/dev/trials ]] || dev=dev
  sets=("$backend_set" ${dev:+"$dev"} "${tests[@]}")
  prepared=$data/$train_set
  [[ $egs_type != feats ]] || prepared+=_nosil
}

# front_end SET: features and VAD. Wav egs and shards compute those in the loader, so there the audio is only checked.
front_end() {
  if [[ $egs_type != feats ]]; then
    subtools compute-durations "${settings[@]}" "${cpu_jobs[@]}" "$data/$1"
  elif [[ -f $data/$1/wav.scp || ! -f $data/$1/feats.scp ]]; then
    subtools make-features "${settings[@]}" "${cpu_jobs[@]}" "$data/$1"
  elif [[ ! -f $data/$1/vad.scp ]]; then # features that came without their audio
    subtools compute-vad "${settings[@]}" "${cpu_jobs[@]}" "$data/$1"
  fi
}

# training_front_end SET OUT: as front_end. For feature egs it also makes OUT, after CMN and without unvoiced frames.
training_front_end() {
  if [[ $egs_type == feats && -f $data/$1/wav.scp ]]; then
    subtools make-features "${settings[@]}" "${cpu_jobs[@]}" "--normalized=$2" "$data/$1"
  else
    front_end "$1"
    [[ $egs_type != feats ]] || subtools normalize-features "${settings[@]}" "${cpu_jobs[@]}" "$data/$1" "$2"
  fi
}

# stage_contract N: sets `contract` to the settings that stage N uses, and the files that it reads and writes.
stage_contract() {
  local set system
  find_sets
  case $1 in
    -1)
      contract=(--settings seed corpus --reads ${corpus:+"$corpus"} --ignore "$data" "$exp" "$model_dir")
      contract+=(--writes "$data"/{train,dev,test}/{utt2spk,wav.scp,trials} --made-by-hand "$data/train/utt2spk")
      ;;
    0)
      contract=(--settings features egs.type --writes "$prepared"/{utt2spk,utt2dur})
      [[ $egs_type != feats ]] || contract+=(--writes "$prepared/feats.scp")
      for set in "${sets[@]}"; do
        contract+=(--reads "$data/$set"/{wav.scp,segments,utt2spk,utt2channel} --writes "$data/$set/utt2dur")
        [[ $egs_type != feats ]] || contract+=(--writes "$data/$set"/{feats,vad}.scp)
      done
      ;;
    1)
      contract=(--settings egs.chunk_size egs.limit_utts --reads "$prepared"/{utt2spk,utt2dur,feats.scp})
      contract+=(--writes "$data/train_filtered/utt2spk")
      ;;
    2) contract=(--settings seed egs --reads "$data/train_filtered" --writes "$exp"/egs/{train,valid}.{egs.csv,shards}) ;;
    3)
      contract=(--settings seed loader augment model loss step_params optimizer scheduler train transfer)
      contract+=(--reads "$exp"/egs/{train,valid}.{egs.csv,shards} --writes "$model_dir/final.params")
      ;;
    4)
      contract=(--settings extract --reads "$model_dir/final.params")
      for set in "${sets[@]}"; do
        contract+=(--reads "$data/$set"/{wav.scp,segments,utt2spk,feats.scp,vad.scp})
        for system in "${systems[@]}"; do contract+=(--writes "$model_dir/$system/$set/xvector.scp"); done
      done
      ;;
    5)
      contract=(--settings score --writes "$exp"/{results.json,report.html} "$model_dir/backend/backend.json")
      for set in "${sets[@]}"; do
        contract+=(--reads "$data/$set"/{trials*,enroll.map} "$model_dir/${systems[0]}/$set/xvector.scp")
      done
      ;;
  esac
  if (($1 == 0 || $1 == 5)); then
    for set in train ${dev:+"$dev"} "${tests[@]}"; do contract+=(--apart "$data/$set"); done
  fi
}

# extract_system SYSTEM SET: SYSTEM is <position>_epoch_<epoch>.
extract_system() {
  subtools extract "${settings[@]}" "${extraction[@]}" --position "${1%_epoch_*}" --epoch "${1##*_}" \
    "$model_dir" "$data/$2" "$model_dir/$1/$2"
}
