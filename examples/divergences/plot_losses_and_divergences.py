"""
From a loss to its divergence, and back
=======================================

Each margin loss induces one f-divergence, and each symmetric f-divergence is induced by many
losses (Nguyen, Wainwright and Jordan, 2009).
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_twostage.divergence import get_loss, loss_from_divergence

# %%
# The function ``Psi`` links the two. It is its own inverse, so its graph is symmetric about the
# diagonal, which it crosses at ``phi(0)``.

a, u, b = np.linspace(-2, 3, 200), np.linspace(0, 4, 200), np.linspace(0.01, 4, 200)
fig, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for name in ["hinge", "exponential", "logistic", "least_squares"]:
    loss = get_loss(name)
    axes[0].plot(a, loss.phi(a), label=name)
    axes[1].plot(u, loss.f(u))
    axes[2].plot(b, loss.psi(b))
    axes[2].plot(loss.fixed_point, loss.fixed_point, "k.", zorder=3)
axes[2].axline((0, 0), slope=1, color="gray", linestyle=":")
axes[0].set(xlabel="margin", title="Loss", ylim=(-0.1, 4))
axes[1].set(xlabel="mass ratio u", title="f")
axes[2].set(xlabel="b", title="Psi and its fixed point", xlim=(0, 4), ylim=(-0.1, 4))
axes[1].legend(*axes[0].get_legend_handles_labels(), loc="lower left")
plt.show()

# %%
# On the way back, a function ``g`` sets the loss on negative margins, and ``Psi`` then fixes the
# rest. These three losses all induce the Hellinger divergence: minimising each of them afresh gives
# the same ``f``.

links = {"u": None, "u²": np.square, "exp(u - 1)": lambda u: np.exp(u - 1)}
fig, ax = plt.subplots(figsize=(5, 3.6), layout="constrained")
for label, g in links.items():
    loss = loss_from_divergence(lambda u: -2 * np.sqrt(u), g)
    ax.plot(a, loss.phi(a), label=f"g(u) = {label}")
    print(f"g(u) = {label}: f(1/4), f(4) =", get_loss(loss.phi).f([0.25, 4]).round(8))
ax.set(xlabel="margin", ylabel="loss", ylim=(0, 4), title="Three losses, one divergence")
ax.legend()
plt.show()

# %%
# Not every divergence has a loss. The Kullback-Leibler divergence is refused:

try:
    loss_from_divergence(lambda u: u * np.log(u))
except ValueError as error:
    print(error)
