"""Search for a good neural network on scikit-learn's handwritten digits, and end poor ones early.

    python examples/digits_search.py

On a cluster nothing of yours has to keep running. A trial that meets its pilot's walltime goes on from its checkpoint:

    sweepery run examples/digits_search.py:train 'rate=loguniform(1e-4,1)' 'width=integer(8,128)' --search 60 --detach
    hpc-spawn --auto -n 4
    sweepery results train --best

It needs `pip install 'sweepery[search]' scikit-learn`. Ask for more trials and run it again: the search goes on.
"""

import os
import pickle

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import sweepery

app = sweepery.App()


@app.task(minimize="loss", prune="asha")
def train(rate, width, epochs=25):
    images, labels = load_digits(return_X_y=True)
    images, held_images, labels, held_labels = train_test_split(images / 16, labels, random_state=0)
    saved = sweepery.current().checkpoint / "model"
    done, model = 0, MLPClassifier([width], learning_rate_init=rate, random_state=0)
    if saved.exists():
        done, model = pickle.loads(saved.read_bytes())
    for epoch in range(done + 1, epochs + 1):
        model.partial_fit(images, labels, classes=range(10))
        sweepery.report(epoch, loss=log_loss(held_labels, model.predict_proba(held_images)))
        saved.with_suffix(".new").write_bytes(pickle.dumps((epoch, model)))
        saved.with_suffix(".new").replace(saved)
    loss = log_loss(held_labels, model.predict_proba(held_images))
    return {"loss": loss, "accuracy": model.score(held_images, held_labels)}


if __name__ == "__main__":
    ranges = {"rate": sweepery.loguniform(1e-4, 1), "width": sweepery.integer(8, 128)}
    batch = train.sweep(sweepery.search(ranges, 60)).wait(workers=os.cpu_count())
    best = batch.best()
    print(f"{best.params} gives {best.value}, found in {len(batch.curves())} epochs of {60 * 25}")
