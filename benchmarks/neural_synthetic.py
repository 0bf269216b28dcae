"""Population excess risk of the neural classifier on the paper's synthetic task.

    python benchmarks/neural_synthetic.py [--methods hinge cross_entropy] [--seeds 5]

Five classes and 10,000 rows. The seed draws the rows and seeds the fit.
"""

import argparse
import time
from functools import partial

import numpy as np

from sklearn_twostage import neural
from sklearn_twostage.oracles import SlantedSigmoidTask

COSTS = [0.03, 0.05, 0.07]


def measure(task, method, c, seed):
    data = task.sample(10_000, random_state=seed)
    start = time.process_time()
    model = neural.TwoStageMLPClassifier(c, loss=method, random_state=seed).fit(*data)
    seconds = time.process_time() - start
    report = task.evaluate(model, c)
    return report.excess, report.routing_excess, report.deferral_rate, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    methods = ["hinge", "cross_entropy"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    task = SlantedSigmoidTask(n_classes=5)
    print("method             c  excess      sd   worst  routing  deferred  CPU s")
    for method in args.methods:
        for c in COSTS:
            runs = np.array(list(map(partial(measure, task, method, c), range(args.seeds))))
            excess, routing, deferred, seconds = runs.mean(axis=0)
            print(
                f"{method:<14}{c:>6}{excess:>8.4f}{runs[:, 0].std(ddof=1):>8.4f}"
                f"{runs[:, 0].max():>8.4f}{routing:>9.4f}{deferred:>10.2f}{seconds:>7.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
