# shellcheck shell=bash
# `. ./path.sh` puts the tools on PATH: those of the active environment if it has them, else those of .venv,
# which is made on first use. SUBTOOLS_EXTRAS names extras that are needed too, such as `test`.

subtools_bin=$(bash "$(dirname -- "${BASH_SOURCE[0]:-$0}")/utils/setup.sh" "${SUBTOOLS_EXTRAS:-}") || return
case :$PATH in
  ":$subtools_bin":*) ;;
  *) export PATH=$subtools_bin:$PATH ;;
esac
unset subtools_bin
