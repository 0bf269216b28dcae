"""
Figure 4: the risk during training
==================================

The paper follows a network over its epochs. Here a round solves both stages exactly and then refits
the router, and round 0 trains the stages separately. Every round lowers the training objective. The
population risk is within about 0.01 of the Bayes risk from the start: kernel stages that are
flexible enough for all rows gain little from specialising, and can overfit the rows that they are
given.
"""

import matplotlib.pyplot as plt

from sklearn_twostage import TwoStageClassifier, cost_path
from sklearn_twostage.oracles import SlantedSigmoidTask

task, costs, rounds = SlantedSigmoidTask(n_classes=5), [0.03, 0.05, 0.07], range(3)
X, Z, y = task.sample(10_000, random_state=0)
hinge = TwoStageClassifier(kernel="rbf", gamma=10, router="surrogate", random_state=0)
paths = [cost_path(hinge.set_params(max_rounds=n), X, y, Z=Z, cs=costs) for n in rounds]

fig, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for c, models in zip(costs, zip(*paths, strict=True), strict=True):
    (line,) = left.plot(models[-1].objective_history_, "o-", label=f"c = {c}")
    risks = [task.risk(model, c, n_points=4096) for model in models]
    right.plot(rounds, risks, "o-", color=line.get_color())
    right.axhline(task.bayes_risk(c), linestyle="--", color=line.get_color())
left.set(xlabel="round", xticks=rounds, title="Penalised hinge_c risk on the training rows")
right.set(xlabel="round", xticks=rounds, title="Population 0-1-c risk; dashed: Bayes risk")
fig.legend(loc="outside upper center", ncols=3)
plt.show()
