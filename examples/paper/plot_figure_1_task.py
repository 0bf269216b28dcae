"""
Figure 1: the synthetic task
============================

Five classes depend on a cheap feature x and a costly feature z. The likeliest class changes along
slanted lines, and z is worth buying in a strip around each line: there it often changes the answer.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap

from sklearn_twostage.oracles import SlantedSigmoidTask

task, c = SlantedSigmoidTask(n_classes=5), 0.03
grid = np.linspace(-1, 1, 400)
xx, zz = np.meshgrid(grid, grid)
likeliest = task.bayes_predict(xx.reshape(-1, 1), zz.reshape(-1, 1)).reshape(xx.shape)
X, Z, y = task.sample(3000, random_state=0)

colors = {"cmap": ListedColormap(plt.get_cmap("tab10").colors[:5]), "vmin": -0.5, "vmax": 4.5}
ticks = np.linspace(-1, 1, 5)
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
left.imshow(likeliest, extent=(-1, 1, -1, 1), origin="lower", aspect="auto", **colors)
deferred = task.bayes_defer(grid[:, None], c)
left.fill_between(grid, -1, 1, where=deferred, color="black", alpha=0.35, linewidth=0)
left.set(xlabel="x", xticks=ticks, ylabel="z", title=f"Likeliest class; shaded: defer at c = {c}")
points = right.scatter(X, Z, c=y, s=6, **colors)
right.set(xlabel="x", xticks=ticks, xlim=(-1, 1), ylim=(-1, 1), title="A sample")
fig.colorbar(points, ticks=range(5), label="class")
plt.show()
