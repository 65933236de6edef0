"""A strong-scaling study: one problem on 1 to 6 ranks over two nodes, as one sweep, one table and one plot.

    mpicc -O2 -o heat heat.c
    python study.py [SIZE [STEPS]]

The pilot goes to the scheduler that is found here, or to the one that the default profile names.
"""

import sys

from matplotlib.figure import Figure

import sweepery
import sweepery.hpc

size, steps = (int(each) for each in [*sys.argv[1:], *["3000", "500"][len(sys.argv) - 1 :]])

# One point at a time, or they would share memory bandwidth and spoil each other's times.
heat = sweepery.App().command("./heat {size} {steps}", ranks="{n}", max_running=1)
batch = heat.sweep(n=range(1, 7), size=size, steps=steps)
if batch.counts()["pending"]:
    sweepery.hpc.spawn(1, nodes=2, cores=3, time="30m", idle="10s")

table = batch.wait().to_pandas().sort_values("n")
table["nodes"] = [len(batch[index].history[-1].nodes) for index in table["_index"]]
table["speedup"] = table["seconds"].iloc[0] / table["seconds"]
table["efficiency"] = table["speedup"] / table["n"]
print(table[["n", "nodes", "seconds", "speedup", "efficiency", "mean"]].to_string(index=False))

figure = Figure(figsize=(5, 4), layout="constrained")
axes = figure.subplots()
axes.plot(table["n"], table["n"], ":", color="grey", label="ideal")
for nodes, part in table.groupby("nodes"):
    axes.plot(part["n"], part["speedup"], "o-", label="one node" if nodes == 1 else f"{nodes} nodes")
axes.set(xlabel="ranks", ylabel="speed-up", title=f"Heat on {size} x {size} cells")
axes.legend()
figure.savefig("scaling.png", dpi=150)
