#!/usr/bin/env bash
# The loop as separate processes, with the pool's class folders playing the labeller.
#   benchmarks/shell_loop.sh CHECKPOINT LABELLED_POOL OUT ROUNDS BATCH [options for score and adapt]
set -euo pipefail
cur=$1 pool=$2 out=$3 rounds=$4 batch=$5
shift 5
mkdir -p "$out"
accuracy() { lftl evaluate --cur "$cur" --data "$pool" --json | grep '"accuracy' | tr -d '\n'; }

echo "round 0: $(accuracy)"
for round in $(seq "$rounds"); do
    if [ ! -e "$out/ckpt_r$round" ]; then
        lftl score --cur "$cur" --pool "$pool" --budget "$batch" "$@" |
            awk -F/ 'NR == 1 { print; next } { print $0 $1 }' > "$out/round$round.csv"
        lftl adapt --cur "$cur" --pool "$pool" --labels "$out/round$round.csv" --out "$out/ckpt_r$round" "$@"
    fi
    cur=$out/ckpt_r$round
    echo "round $round: $(accuracy) $SECONDS s"
done
