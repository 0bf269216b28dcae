"""
Figure 7: every method during training
======================================

Small networks learn the synthetic task with five classes, and each method's test risk is taken
after every epoch. The three confidence rules share two stages that are trained on cross-entropy.
Learning to defer (L2D) has the second of these as its expert, with alpha set to the expert's
accuracy. hinge_c trains two stages and a router together. :ref:`baselines` defines the methods.

In the paper, hinge_c converges fastest and ends lowest. It does not here, where the networks are
half as wide and train for half as many epochs: from a random start, it ends above the confidence
thresholds. :class:`~sklearn_twostage.neural.TwoStageMLPClassifier` does better by training its
stages separately first; see :doc:`/benchmarks/neural`.

The paper's caption says c = 0.3, at which buying never pays on this task. Here c is 0.03, as in
the paper's table 1. This example needs PyTorch.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from sklearn_twostage.neural import HingeCLoss, SumToZeroLinear
from sklearn_twostage.oracles import SlantedSigmoidTask

K, c = 5, 0.03
task = SlantedSigmoidTask(K)


def sample(n_rows, seed):
    X, Z, y = task.sample(n_rows, random_state=seed)
    return torch.tensor(X).float(), torch.tensor(np.hstack([X, Z])).float(), torch.tensor(y)


def network(n_columns, *last):
    layers = [nn.Linear(n_columns, 32), nn.BatchNorm1d(32), nn.ReLU()]
    layers += [nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU()]
    return nn.Sequential(*layers, *last)


torch.manual_seed(0)
train, held_out, test = sample(10_000, 0), sample(2000, 1), sample(20_000, 2)
first, second = network(1, nn.Linear(32, K)), network(2, nn.Linear(32, K))
l2d = network(1, nn.Linear(32, K + 1))  # the last output means "defer"
t, v = network(1, SumToZeroLinear(32, K)), network(2, SumToZeroLinear(32, K))
router = network(1, nn.Linear(32, 1), nn.BatchNorm1d(1), nn.Sigmoid())
networks = nn.ModuleList([first, second, l2d, t, v, router])


# %%
# The methods share no weights, so one optimiser can minimise the sum of their losses.
def loss(x, xz, y):
    expert, log_p = second(xz), l2d(x).log_softmax(dim=1)
    right = (expert.argmax(dim=1) == y).float()
    weight = 1 - (1 - right.mean()) * right  # alpha where the expert is right, and 1 elsewhere
    to_defer = -(weight * log_p[range(len(y)), y] + right * log_p[:, K]).mean()
    separate = cross_entropy(first(x), y) + cross_entropy(expert, y)
    return separate + to_defer + HingeCLoss(c)(t(x), v(xz), router(x), y)


def risk(defer, kept, bought, y):
    return (
        torch.where(defer, c + (bought.argmax(1) != y), 1.0 * (kept.argmax(1) != y)).mean().item()
    )


def test_risks():
    x, xz, y = held_out  # these rows set the thresholds
    proba, expert = first(x).softmax(dim=1), second(xz)
    accuracy = (expert.argmax(dim=1) == y).float().mean()
    tuned = min(np.linspace(0, 1, 51), key=lambda cut: risk(proba.amax(1) < cut, proba, expert, y))

    x, xz, y = test
    proba, expert, p = first(x).softmax(dim=1), second(xz), l2d(x).softmax(dim=1)
    confidence = proba.amax(dim=1)
    # This is the rule of LearningToDefer: the lead of "defer", as a probability, against c.
    lead = (p[:, K] - p[:, :K].amax(dim=1)) / (1 - accuracy * p[:, K])
    return {
        "CT": risk(confidence < tuned, proba, expert, y),
        "CT-c": risk(confidence < accuracy - c, proba, expert, y),
        "Soft deferral": risk(confidence < torch.rand(len(y)), proba, expert, y),
        "L2D": risk(lead > c, p[:, :K], expert, y),
        "hinge_c": risk(router(x)[:, 0] >= 0.5, t(x), v(xz), y),
    }


epochs, history = range(1, 26), []
optimiser = torch.optim.Adam(networks.parameters(), lr=0.02)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(epochs))
for _ in epochs:
    networks.train()
    for rows in torch.randperm(10_000).split(500):
        optimiser.zero_grad()
        loss(*(part[rows] for part in train)).backward()
        optimiser.step()
    schedule.step()
    networks.eval()
    with torch.no_grad():
        history.append(test_risks())

# %%
# The dashed line is the risk of the best possible policy on the same test rows.
x, xz, y = (part.numpy() for part in test)
defer = task.bayes_defer(x, c)
answers = np.where(defer, task.bayes_predict(x, xz[:, 1:]), task.bayes_predict(x))

curves = pd.DataFrame(history, index=epochs)
print(curves.iloc[-1].round(3).to_string())
styles = {"CT": "o-"}  # CT-c often coincides with it
_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
curves.plot(ax=ax, xlabel="Epoch", ylabel="Test risk", title=f"K = {K}, c = {c}", style=styles)
ax.axhline(np.mean(answers != y) + c * defer.mean(), color="0.3", linestyle="--", label="Optimal")
ax.legend()
plt.show()
