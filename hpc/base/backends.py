"""The names of the back ends. Each has a module and a template of that name in `schedulers/`."""

BACKENDS = ("slurm", "sge", "lsf", "pbs", "torque", "condor", "ssh", "local")
