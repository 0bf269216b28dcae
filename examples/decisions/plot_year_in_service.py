"""
A year in service
=================

A clinic's model orders a blood test, a scan, both or neither. In February and March older patients
come, and every test works as before. In September the blood analyser reads 30% low. Diagnoses are
confirmed months later, so the monitor has to tell the two events apart without them. See
:doc:`/guide/monitoring`.
"""

import calendar

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sklearn_twostage import MultiStageClassifier
from sklearn_twostage.inspection import Monitor

rng = np.random.default_rng(0)


def patients(n, mean_age=50):
    age = rng.normal(mean_age, 12, n).round()
    ill = rng.random(n) < expit((age - 65) / 10)
    marker, size = rng.lognormal(1 + 0.7 * ill, 0.4), rng.normal(20 + 9 * ill, 3)
    return pd.DataFrame({"age": age, "marker": marker, "size": size}), ill


model = MultiStageClassifier(
    {"blood test": 10, "scan": 60},
    costly_features={"blood test": ["marker"], "scan": ["size"]},
    cost_matrix=[[0, 300], [900, 0]],
    stage=LogisticRegression(solver="newton-cholesky"),
    random_state=0,
).fit(*patients(3000))
monitor = Monitor(model).fit(*patients(3000))

# %%
# Seen from the end of December, the labels are in up to August, and half of September's.
labelled = {"Sep": 0.5, "Oct": 0, "Nov": 0, "Dec": 0}
reports = {}
for month in calendar.month_abbr[1:]:
    table, ill = patients(1000, mean_age=60 if month in ("Feb", "Mar") else 50)
    if month == "Sep":
        table["marker"] *= 0.7
    done = model.acquire(table[["age"]], lambda group, rows, table=table: table.iloc[rows])
    labels = np.where(rng.random(len(ill)) < labelled.get(month, 1), ill, None)
    reports[month] = monitor.check(done, labels)

for month, report in reports.items():
    for alarm in report.alarms:
        print(f"{month}: {alarm}")

# %%
# The older patients cost more, and the estimate without labels follows them. The broken analyser
# makes patients look well, so the spend and the estimate *fall* while the true risk rises. Only
# the alarm shows it in time.
monitor.plot(reports)
plt.show()

# %%
print(reports["Sep"])
