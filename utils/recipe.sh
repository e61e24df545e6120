# shellcheck shell=bash disable=SC2034,SC2154  # `option` sets variables, and recipes use those set here
# What every recipe shares: its options, the set-up, and the handling of stages.

utils=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
recipe=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
command_line=(bash "$recipe/${0##*/}" "$@") # the recipe's own arguments, as it gives none to `.`
trains=true                                 # a recipe that only uses a model empties this
# shellcheck source=utils/options.sh
. "$utils/options.sh"

option stage -1 int "the first stage; earlier ones run only if they never have"
option stop-stage 5 int "the last stage; also --endstage"
option corpus "" path "${corpus_help:-your data; the README of the recipe lists the forms}"
option config "" path "the experiment (default: the recipe's conf/experiment.yaml)"
option set "" text "a.b=c changes one setting of the experiment; repeatable"
option work-dir "" path "where data/ and exp/ go (default: the recipe's folder)"
option model-dir "" path "the model directory (default: exp/model)"
option nj "" count "number of parallel jobs (default: one per core)"
option cmd "" text "what runs the jobs: local, slurm or sge with options, or Kaldi's run.pl (default: as the recipe's cmd.sh says)"
option train-stage -1 int "-1 resumes training, 0 restarts it, N goes on after epoch N"
option force-clear false bool "redo the stages asked for; an old model is moved aside"
option run-lr-finder false bool "sweep the learning rate in stage 3, and stop there"
option use-gpu "" bool "true or false (default: a GPU if there is one)"
option gpu-id "" text "the GPUs to use, as in 0,1 (default: the one with the most free memory)"
option nproc "" count "training processes on each machine (default: one for each GPU named)"
option multi-gpu-solution ddp text "ddp or horovod, for several processes"
option benchmark false bool "let cuDNN time its algorithms"
option allow-pipes "" bool "true runs any command in wav.scp, and false none (default: the usual decoders)"
option sleep 0 seconds "seconds to wait before starting"

# start_recipe ARGUMENT...: parses the options and installs if need be. Sets the paths data, exp and model_dir.
start_recipe() {
  parse_options "$@"
  check_options

  work_dir=$(absolute "${work_dir:-$recipe}")
  data=$work_dir/data
  exp=$work_dir/exp
  model_dir=$(absolute "${model_dir:-$exp/model}")
  if [[ $corpus ]]; then corpus=$(absolute "$corpus"); fi
  config=${config:-$recipe/conf/experiment.yaml}
  if [[ ! -e $config && -e $recipe/conf/$config ]]; then config=$recipe/conf/$config; fi

  # shellcheck source=path.sh
  . "$utils/../path.sh"
  # shellcheck source=egs/quickstart/cmd.sh
  . "$recipe/cmd.sh"
  export SUBTOOLS_RECIPE_PID=$$ # the tools end when this shell does, however it ends
  if [[ $allow_pipes ]]; then export SUBTOOLS_ALLOW_PIPES=$allow_pipes; fi
  sleep "$sleep"
  gather_tool_options
}

check_options() {
  ((-1 <= stage && stage <= 5)) || fail "--stage must be from -1 to 5"
  ((stage <= stop_stage)) || fail "--stop-stage $stop_stage comes before --stage $stage"
  [[ $multi_gpu_solution =~ ^(ddp|horovod)$ ]] || fail "--multi-gpu-solution must be ddp or horovod"
  [[ $gpu_id =~ ^[0-9,\ ]*$ ]] || fail "--gpu-id must be numbers with commas between, as in 0,1"
  [[ -z $corpus || -e $corpus ]] || fail "the corpus $corpus does not exist. Give --corpus ${corpus_help:-your data}"
  if [[ $run_lr_finder == true ]]; then
    ((stage <= 3)) || fail "the LR finder is stage 3; give --stage 3 or an earlier one"
    if ((stop_stage > 3)); then stop_stage=3; fi
  fi
}

# gather_tool_options: sets the arrays that a recipe hands to its tools.
#   settings           the experiment, for any tool
#   cpu_jobs           for tools that run jobs on CPUs
#   training           for `train`
#   extraction         for tools that run a model
#   training_contract  for `stage 3`: what training usually reads and writes
gather_tool_options() {
  local device=(${use_gpu:+"--use-gpu=$use_gpu"} "--gpu-id=$gpu_id")
  settings=("--config=$config" ${overrides[@]+"${overrides[@]}"})
  cpu_jobs=("--cmd=${cmd:-$cpu_cmd}" ${nj:+"--nj=$nj"})
  extraction=("--cmd=${cmd:-$extract_cmd}" ${nj:+"--nj=$nj"} "${device[@]}")
  training=("--cmd=${cmd:-$train_cmd}" "${device[@]}" "--benchmark=$benchmark")
  training+=("--multi-gpu-solution=$multi_gpu_solution" ${nproc:+"--nproc=$nproc"})
  if ((stage <= 3)); then
    training+=("--train-stage=$train_stage" "--force-clear=$force_clear" "--run-lr-finder=$run_lr_finder")
  fi
  training_contract=(--settings seed loader model optimizer scheduler train transfer)
  training_contract+=(--reads "$exp/egs/egs.json" --writes "$model_dir/final.params")

  # From these, `subtools stage` checks and records the whole run.
  run_record=$exp/runs/$(date -u +%Y-%m-%d_%H%M%S)_$$.json
  run_plan=("--run-record=$run_record" "--last=$stop_stage" "--model-dir=$model_dir" ${corpus:+"--corpus=$corpus"})
  run_plan+=("--cmd=${cmd:-$train_cmd}" "${device[@]}" "${command_line[@]/#/--word=}")
}

running_record= # of the stage that has begun and not finished
previous_record=
stage_contract() { :; }

# stage_record N: prints the path of a stage's record. Each model directory has its own for stages 3 and 4,
# so that going back to a model repeats no work.
stage_record() {
  local model=
  if (($1 == 3 || $1 == 4)); then model=.$(cksum <<<"$model_dir" | cut -d' ' -f1); fi
  printf '%s\n' "$exp/stages/$1$model.json"
}

# if stage N TITLE [OPTION...]; then ...; fi
# True if the stage must run. The options say what it reads and writes (see `subtools stage --help`); a function
# `stage_contract N` may add more, in the array `contract`. A stage counts as finished when the next one, or
# `finish_stage`, is reached: under `set -e` that means that all its commands succeeded.
stage() {
  local number=$1 title=$2 record asked=true force=$force_clear status=0 contract=()
  shift 2
  finish_stage || exit
  ((number <= stop_stage)) || return 1
  ((number >= stage)) || asked=false
  record=$(stage_record "$number")
  if ((number == 3 && train_stage >= 0)); then force=true; fi
  if ((number == 3)) && [[ $run_lr_finder == true ]]; then
    say "== Stage 3 (LR finder)"
    return 0
  fi
  stage_contract "$number"
  [[ $trains ]] || contract+=(--trains=false)
  subtools stage begin "$record" "--title=$number ($title)" "--asked=$asked" "--force=$force" "${settings[@]}" \
    "--script=${BASH_SOURCE[1]}" "--line=${BASH_LINENO[0]}" ${previous_record:+"--after=$previous_record"} \
    "--number=$number" "${run_plan[@]}" ${contract[@]+"${contract[@]}"} "$@" || status=$?
  previous_record=$record
  case $status in
    0) running_record=$record running_number=$number ;;
    10) return 1 ;; # nothing to do
    *) exit "$status" ;;
  esac
}

finish_stage() {
  [[ $running_record ]] || return 0
  subtools stage finish "$running_record" "--run-record=$run_record" "--number=$running_number" || return
  running_record=
}

finish_recipe() {
  finish_stage
  if ((stop_stage >= 5)); then subtools show-results "$exp/results.json"; fi
}
