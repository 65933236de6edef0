"""A convergence study in three stages: solve on each mesh, measure each error, and fit each scheme's order.

    gfortran -O2 -g -o advect advect.f90
    python study.py                         # on this machine
    python study.py --pilots 4 --detach     # on a cluster; later, `sweepery results order`

Run it again after any change, such as an edit of analysis.py or `--nx 64 128 256 512`: only what that affects runs.
"""

import argparse

import analysis

import sweepery
import sweepery.hpc

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--nx", type=int, nargs="+", default=[64, 128, 256], help="the meshes, in cells")
parser.add_argument("--pilots", type=int, metavar="N", help="use up to N jobs of the scheduler")
parser.add_argument("--detach", action="store_true", help="submit, and do not wait")
args = parser.parse_args()

app = sweepery.App()
solve = app.command(
    "./advect case.nml", templates=["case.in:case.nml"], parse=analysis.summary, name="solve", if_changed="rerun"
)
error = app.task(analysis.error, if_changed="rerun")
order = app.task(analysis.order, if_changed="rerun")

cases = sweepery.grid(scheme=["upwind", "lax-wendroff"], nx=args.nx).derive(dt=lambda nx: 0.5 / nx)
runs = solve.sweep(cases)
errors = error.sweep(run=sweepery.folder_of(runs), solved=sweepery.result_of(runs))
orders = order.sweep(rows=sweepery.table_of(errors, by=["scheme"]))

if args.pilots and orders.counts()["pending"]:
    sweepery.hpc.spawn(args.pilots, auto=True, time="30m")
if not args.detach:
    table = orders.wait(workers=0 if args.pilots else 2).to_pandas()
    print(table[["scheme", "order", "meshes", "least_error"]].to_string(index=False))
