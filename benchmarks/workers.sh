#!/usr/bin/env bash
# Two workers in two network namespaces, joined by a veth pair, on simulated Criteo-shaped rows in uneven files.
# Prints the bytes that a step sends, then kills a worker, resumes, and compares the model with an unbroken run's.
# It needs Linux, root and iproute2.
set -euo pipefail
ROWS=${1:-300000} BATCH=8192
work=$(mktemp -d)
trap 'ip netns del deepcross0; ip netns del deepcross1; rm -rf "$work"' EXIT
cd "$work"
for n in 0 1; do ip netns add deepcross$n; done
ip link add wire netns deepcross0 type veth peer name wire netns deepcross1
for n in 0 1; do
    ip -n deepcross$n address add 10.77.0.$((n + 1))/24 dev wire
    ip -n deepcross$n link set wire up
    ip -n deepcross$n link set lo up
    python -m deepcross simulate --shape criteo --rows $((ROWS * (n + 1) / 3)) --seed $n --out log/part$n.csv
done

start() {
    for n in 0 1; do
        ip netns exec deepcross$n env GLOO_SOCKET_IFNAME=wire OMP_NUM_THREADS=1 \
            torchrun --nnodes 2 --node-rank $n --master-addr 10.77.0.1 -m deepcross train log --label label \
            --holdout 0 --batch-size $BATCH --cache cache$n "$@" >out$n 2>&1 &
        pids[n]=$!
    done
}
train() { start "$@"; wait "${pids[0]}" && wait "${pids[1]}" || { cat out0 out1; exit 1; }; }
sent() { ip netns exec deepcross0 cat /sys/class/net/wire/statistics/{t,r}x_bytes | awk '{s += $1} END {printf "%.0f", s / 2}'; }

train --epochs 1 --out first; a=$(sent)
train --epochs 1 --out first; b=$(sent)
train --epochs 2 --out whole; c=$(sent)
epoch=$((c - b - (b - a)))
echo "Each worker sends $((epoch * BATCH / ROWS)) bytes in a step of $BATCH rows, or $((epoch / ROWS)) for each row."
echo "Preparing the log sent $(((a - (b - a)) / ROWS)) bytes for each row."

start --epochs 2 --out resumed --checkpoint-seconds 0
until [ -e resumed.checkpoint/model.json ]; do sleep 0.1; done
pkill -KILL -P "${pids[1]}"
wait || true
grep -h '^error' out0
train --epochs 2 --out resumed --resume
grep -h resuming out0
cmp whole/*.safetensors resumed/*.safetensors && echo "The resumed model's tensors equal the unbroken run's."
