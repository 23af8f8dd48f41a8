"""Trains a small network with NumPy and exposes its metrics to Prometheus on two ports.

    python examples/train.py --port 8001 --loader-port 8002

The trainer's port serves the loss, the step and the step time. The loader's serves the length of
its queues. See docs/custom-metrics.md for how to register it as a task.
"""

import argparse
import queue
import threading
import time

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

FEATURES, HIDDEN, CLASSES, BATCH = 32, 64, 10, 128
LEARNING_RATE = 0.05
VALIDATE_EVERY = 20

Batch = tuple[np.ndarray, np.ndarray]


class Network:
    """Two layers, trained by gradient descent on the cross-entropy."""

    def __init__(self, random: np.random.Generator) -> None:
        self.first = random.normal(0, FEATURES**-0.5, (FEATURES, HIDDEN))
        self.second = random.normal(0, HIDDEN**-0.5, (HIDDEN, CLASSES))

    def loss(self, batch: Batch, *, learn: bool) -> float:
        inputs, classes = batch
        hidden = np.maximum(inputs @ self.first, 0)
        logits = hidden @ self.second
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        if learn:
            error = (chances - np.eye(CLASSES)[classes]) / len(classes)
            self.first -= LEARNING_RATE * inputs.T @ (error @ self.second.T * (hidden > 0))
            self.second -= LEARNING_RATE * hidden.T @ error
        return float(-np.log(chances[np.arange(len(classes)), classes]).mean())


def load(batches: queue.Queue[Batch], rule: np.ndarray, random: np.random.Generator) -> None:
    """Keep the queue full of points whose class follows a rule that the network has to find."""
    while True:
        inputs = random.normal(size=(BATCH, FEATURES))
        batches.put((inputs, (inputs @ rule).argmax(axis=1)))


def start_loaders(random: np.random.Generator, host: str, port: int) -> dict[str, queue.Queue]:
    registry = CollectorRegistry()
    length = Gauge("loader_queue_length", "Batches ready to use", ["queue"], registry=registry)
    rule = random.normal(size=(FEATURES, CLASSES))
    queues: dict[str, queue.Queue] = {"train": queue.Queue(16), "validation": queue.Queue(4)}
    for name, batches in queues.items():
        length.labels(name).set_function(batches.qsize)
        threading.Thread(target=load, args=(batches, rule, *random.spawn(1)), daemon=True).start()
    start_http_server(port, host, registry)
    return queues


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--host", default="127.0.0.1", help="in a pod, 0.0.0.0")
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--loader-port", type=int, default=8002)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--pause", type=float, default=0.1, help="seconds added to each step")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    # A labelled gauge has no sample until it is first set, so the loss never starts at zero.
    loss = Gauge("train_loss", "Cross-entropy of the last batch", ["split"])
    step = Gauge("train_step", "Optimizer steps done")
    samples = Counter("train_samples", "Examples trained on")
    # Percentiles are only as fine as the buckets: these are a quarter apart, from 1 ms to 6 s.
    buckets = [round(0.001 * 1.25**power, 5) for power in range(40)]
    step_seconds = Histogram("train_step_seconds", "Time for one step", buckets=buckets)
    start_http_server(options.port, options.host)

    random = np.random.default_rng(options.seed)
    queues = start_loaders(random, options.host, options.loader_port)
    network = Network(random)
    for done in range(options.steps):
        with step_seconds.time():
            loss.labels("train").set(network.loss(queues["train"].get(), learn=True))
            time.sleep(options.pause)
        step.set(done + 1)
        samples.inc(BATCH)
        if done % VALIDATE_EVERY == 0:
            held_out = network.loss(queues["validation"].get(), learn=False)
            loss.labels("validation").set(held_out)
            print(f"step {done + 1}: validation loss {held_out:.3f}", flush=True)


if __name__ == "__main__":
    main()
