"""
Train your own networks on hinge_c
==================================

:class:`~sklearn_twostage.neural.HingeCLoss` fits into an ordinary PyTorch loop. Here two linear
stages and a small router learn the synthetic task with two classes, where the best policy is to
buy Z only near x = 0.
"""

# %%
# Each stage ends in a layer whose scores sum to zero. The router is the paper's and sees X
# alone. Its last normalisation keeps the sigmoid from saturating on one route early on.
import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

from sklearn_twostage.neural import HingeCLoss, SumToZeroLinear
from sklearn_twostage.oracles import SlantedSigmoidTask

c = 0.03
task = SlantedSigmoidTask(n_classes=2)
X, Z, y = task.sample(20_000, random_state=0)
x, xz, y = torch.tensor(X).float(), torch.tensor(np.hstack([X, Z])).float(), torch.tensor(y)

torch.manual_seed(0)
first, second = SumToZeroLinear(1, 2), SumToZeroLinear(2, 2)
router = nn.Sequential(
    nn.Linear(1, 32),
    nn.BatchNorm1d(32),
    nn.ReLU(),
    nn.Linear(32, 1),
    nn.BatchNorm1d(1),
    nn.Sigmoid(),
)

# %%
# A stage that the router ignores gets no gradient. So warm both up with the router's weight
# held at one half, and only then let it learn.
loss = HingeCLoss(c)
optimiser = torch.optim.Adam(nn.ModuleList([first, second, router]).parameters(), lr=0.02)
for step in range(800):
    rows = torch.randint(len(y), (2048,))
    r = torch.full((len(rows),), 0.5) if step < 300 else router(x[rows])
    optimiser.zero_grad()
    loss(first(x[rows]), second(xz[rows]), r, y[rows]).backward()
    optimiser.step()

# %%
# The surrogate is consistent over all functions. Linear stages cannot reach its minimum, so
# expect the router to approximate the best policy rather than match it.
grid = np.linspace(-1, 1, 400)[:, None]
with torch.no_grad():
    weight = router.eval()(torch.tensor(grid).float()).numpy()

fig, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
ax.fill_between(grid[:, 0], task.bayes_defer(grid, c), fc="0.85", label="Bayes policy defers")
ax.plot(grid, weight, label="Learned router")
ax.set(xlabel="x", ylabel="Weight on the second stage", title=f"Where to buy Z at c = {c}")
ax.legend(loc="center")
plt.show()
