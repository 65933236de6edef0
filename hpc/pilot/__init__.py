"""What runs inside a pilot's job. Thousands may start at once, so none of it imports Celery, NumPy or Jinja."""
