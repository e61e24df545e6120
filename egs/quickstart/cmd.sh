# shellcheck shell=bash
# What runs the jobs: `local`, or a program with the convention of Kaldi's run.pl, such as "queue.pl --mem 4G".
export cpu_cmd=local
export train_cmd=local
export extract_cmd=local
