"""Functions that report as they go. Workers load this module, so it imports little."""

import time

import sweepery


def chatter(x: int, steps: int) -> dict[str, float]:
    """Returns what one report cost it."""
    start = time.perf_counter()
    for step in range(1, steps + 1):
        sweepery.report(step, loss=(x * 0.618034) % 1 + 1 / step)
    return {"loss": (x * 0.618034) % 1, "seconds": (time.perf_counter() - start) / steps}


def digits(rate: float, decay: float, width: int, epochs: int, seed: int = 0) -> dict[str, float]:
    """Trains a small neural network on handwritten digits."""
    from sklearn.datasets import load_digits
    from sklearn.metrics import log_loss
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, labels = load_digits(return_X_y=True)
    images, held_images, labels, held_labels = train_test_split(images / 16, labels, random_state=0)
    model = MLPClassifier([width], alpha=decay, learning_rate_init=rate, random_state=seed)
    for epoch in range(1, epochs + 1):
        model.partial_fit(images, labels, classes=range(10))
        loss = float(log_loss(held_labels, model.predict_proba(held_images)))
        sweepery.report(epoch, loss=loss)
    return {"loss": loss}
