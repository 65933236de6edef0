"""A unit mass on a damped spring gets a random kick. How long until it is still?

This file has a fault on purpose: docs/tutorial.md finds and fixes it.
"""

import math
import random

import numpy as np


def settle(damping, stiffness):
    kick = random.uniform(0.5, 1.5)
    frequency = math.sqrt(stiffness - damping**2 / 4)
    time = np.arange(2000) / 100
    swing = abs(kick * np.exp(-damping * time / 2) * np.sin(frequency * time) / frequency)
    return {"seconds": time[swing > 0.005].max()}


def quickest(rows, stiffness):
    damping = rows.groupby("damping")["seconds"].mean().idxmin()
    return {"damping": damping, "of_critical": round(damping / (2 * stiffness**0.5), 2)}
