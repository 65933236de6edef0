"""The parts of Celery's interface that Sweepery adapts: its internals, plain tasks' code and `AsyncResult`."""
