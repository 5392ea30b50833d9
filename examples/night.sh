#!/bin/sh
# Hands a backlog to another host for the night. Run it in your clone, on the branch that the work is to start from:
#
#     night.sh shop@mini backlog.txt --model opus,codex --review codex --onto night
#
# Each line of the file is a task. One that starts with "then " comes after the line above it.
# The options go to `natsbus send`. docs/overnight.md has what the other host needs first.
set -eu

project=${1:?name the project, such as shop@mini}
backlog=${2:?name the file with the tasks}
shift 2

bom=$(printf '\357\273\277')
lines=$(tr -d '\r' < "$backlog")

previous=
printf '%s\n' "${lines#"$bom"}" | while read -r line; do
    case $line in
        "" | "#"*) continue ;;
        [Tt][Hh][Ee][Nn]" "*) after=${previous:?no task comes before \"$line\"} ;;
        *) after= ;;
    esac
    sent=$(printf %s "${line#[Tt][Hh][Ee][Nn] }" | natsbus send --to "$project" --type request ${after:+--after "$after"} "$@" -)
    previous=$(echo "$sent" | sed -n 's/.*(task \(.*\))$/\1/p')
    echo "$previous $line"
done
echo "In the morning: natsbus report"
