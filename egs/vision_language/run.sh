#!/usr/bin/env bash
# Finding the region that a phrase describes and the image that a caption does, with one model for all tasks.
# Without --corpus it generates its scenes. Real tasks want --config published.yaml and GPUs; see README.md.
set -euo pipefail
export SUBTOOLS_EXTRAS=vision-language
corpus_help="a task file with entries TASK<n>, or the folder of one"
# shellcheck source=utils/recipe.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/../../utils/recipe.sh"
option tasks "" text "the tasks' numbers, as in 7-9 for TASK7 and TASK9 (default: all of grounding and retrieval)"
option test-set val text "the split to score: val, train, trans, captions, or one of RefCOCO's such as testA"
start_recipe "$@"
test_set=${test_set:-val}
settings+=(${tasks:+"--set=corpus.tasks=$tasks"})

if stage -1 "regions and sentences" --settings seed synthetic corpus --reads ${corpus:+"$corpus"} \
  --ignore "$data" "$exp" "$model_dir" --writes "$data/tasks.yaml" --made-by-hand "$data/tasks.yaml"; then
  subtools prepare-regions "${settings[@]}" "${cpu_jobs[@]}" ${corpus:+"--corpus=$corpus"} "$data"
fi

if stage 0 "hard negatives" --reads "$data"/TASK*/train/feats.scp --writes "$data"/TASK*/train/spk2nearest; then
  subtools find-hard-negatives "${settings[@]}" "$data"
fi

if stage 1 "clean sets" --reads "$data"/TASK*/train --writes "$data"/TASK*/train_filtered/text; then
  subtools filter-regions "${settings[@]}" "$data"
fi

if stage 2 "egs" --settings text --reads "$data"/{tasks.yaml,TASK*/train_filtered,TASK*/val} --writes "$exp/egs/egs.json"; then
  subtools make-region-egs "${settings[@]}" "$data" "$exp/egs"
fi

if stage 3 "train" "${training_contract[@]}"; then
  subtools train "${settings[@]}" "${training[@]}" "$exp/egs" "$model_dir"
fi

if stage 4 "predict" --reads "$model_dir/final.params" "$data"/TASK*/"$test_set" --writes "$model_dir/$test_set"; then
  subtools predict-regions "${extraction[@]}" "--split=$test_set" "$model_dir" "$data" "$model_dir/$test_set"
fi

if stage 5 "score" --reads "$model_dir/$test_set"/TASK*/origin.json --writes "$exp/results.json"; then
  subtools score-regions --results "$exp/results.json" "$model_dir/$test_set"
fi

finish_recipe
