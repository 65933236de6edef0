"""What runs inside a runner, the process for user code. It imports neither Celery nor Redis unless the user does."""
