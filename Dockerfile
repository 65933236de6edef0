# The image of the workers and the monitor in docker-compose.yml.
# A worker takes only batches that were submitted with its own minor version of Python.
ARG PYTHON_VERSION=3.13
FROM python:${PYTHON_VERSION}-slim

COPY . /source
RUN pip install --no-cache-dir /source

# What your functions import, beyond Sweepery's own dependencies.
ARG PACKAGES=""
RUN if [ -n "$PACKAGES" ]; then pip install --no-cache-dir $PACKAGES; fi

RUN useradd --create-home sweepery
USER sweepery
WORKDIR /home/sweepery
CMD ["sweepery", "worker"]
