import json
import sys

how, n = sys.argv[1], int(sys.argv[2])
if how == "raise":
    raise ValueError(f"diverged at step {n}")
if how == "lines":
    raise ValueError(f"bad mesh {n}\nSee the manual.")
if how == "library":
    json.loads("x" * n)
if how == "other-library":
    json.loads("y" * n)
if how == "chained":
    try:
        {}[f"key{n}"]
    except KeyError as error:
        raise RuntimeError("no such setting") from error
if how == "group":
    raise ExceptionGroup("some failed", [OSError(f"disk {n}")])
if how == "syntax":
    compile("x = (", "model.py", "exec")
sys.exit(f"nothing to do for {n}")
