# shellcheck shell=bash
# Option parsing and messages for recipes.

say() { echo "$*" >&2; }

fail() {
  say "run.sh: error: $*"
  exit 2
}

# absolute PATH: recipes never change directory, but what they record must hold from anywhere.
absolute() {
  local path=${1/#\~\//$HOME/}
  while [[ $path == ?*/ ]]; do path=${path%/}; done
  if [[ -d $path ]]; then
    (CDPATH='' cd -- "$path" && pwd)
  elif [[ $path == /* ]]; then
    printf '%s\n' "$path"
  else
    printf '%s\n' "$(absolute "$(dirname -- "$path")")/${path##*/}"
  fi
}

option_names=" "
option_help=

# option NAME DEFAULT PATTERN HELP: declares --NAME, whose value goes to the variable of that name, with _ for -.
# PATTERN is bool, int, count, seconds, path or text.
option() {
  local variable=${1//-/_}
  printf -v "$variable" %s "$2"
  printf -v "option_kind_$variable" %s "$3"
  option_names+="$1 "
  option_help+=$(printf '  --%-20s %s%s' "$1" "$4" "${2:+ (default: $2)}")$'\n'
}

# parse_options ARGUMENT...: as in Kaldi, --a-b x, --a_b x and --a-b=x are one option. Each --set joins `overrides`.
parse_options() {
  local name value kind
  overrides=()
  while (($#)); do
    case $1 in
      -h | --help)
        sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
        printf '\noptions:\n%s' "$option_help"
        exit
        ;;
      --*=*) name=${1%%=*} value=${1#*=} ;;
      --*) name=$1 value=${2-} ;;
      *) fail "unexpected argument '$1'; options look like --name value. See --help" ;;
    esac
    name=${name#--}
    name=${name//_/-}
    [[ $name == endstage ]] && name=stop-stage
    [[ $name != *" "* && $option_names == *" $name "* ]] || fail "unknown option --$name; the options are:${option_names% }"
    if [[ $1 != *=* ]]; then
      (($# > 1)) || fail "--$name needs a value"
      shift
    fi
    shift
    kind=option_kind_${name//-/_}
    case ${!kind} in
      bool) [[ $value =~ ^(true|false)$ ]] || fail "--$name must be true or false, not '$value'" ;;
      int) [[ $value =~ ^-?(0|[1-9][0-9]*)$ ]] || fail "--$name must be a whole number, not '$value'" ;;
      seconds) [[ $value =~ ^[0-9]+$ ]] || fail "--$name must be a whole number of seconds, not '$value'" ;;
      path) [[ -n $value ]] || fail "--$name is empty" ;;
      count) [[ $value =~ ^[1-9][0-9]*$ ]] || fail "--$name must be a whole number from 1, not '$value'" ;;
    esac
    if [[ $name == set ]]; then overrides+=("--set=$value"); else printf -v "${name//-/_}" %s "$value"; fi
  done
}
