"""Tune a support vector classifier on scikit-learn's handwritten digits.

    python examples/digits.py
    sweepery run examples/digits.py:accuracy C=0.1,1,10 gamma=0.0001,0.001,0.01 -j 4

Add a value to either axis and run it again: only the new points are computed.
"""

import os

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import sweepery

app = sweepery.App()


@app.task
def accuracy(C, gamma):
    images, labels = load_digits(return_X_y=True)
    scores = cross_val_score(SVC(C=C, gamma=gamma), images, labels, cv=3)
    return {"mean": scores.mean(), "std": scores.std()}


if __name__ == "__main__":
    batch = accuracy.sweep(C=[0.1, 1.0, 10.0], gamma=[0.0001, 0.001, 0.01])
    table = batch.wait(workers=os.cpu_count()).to_pandas()
    print(table.sort_values("mean", ascending=False)[["C", "gamma", "mean", "std"]].to_string(index=False))
