"""The foreman: the process beside a Celery worker that claims work, holds leases and keeps runners."""
