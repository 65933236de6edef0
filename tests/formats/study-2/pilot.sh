#!/bin/bash
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --mem=1024M

export SWEEPERY_JOB_ID="$SLURM_JOB_ID" SWEEPERY_JOB_NAME="sweepery-5f559c7e-1.1"
export SWEEPERY_JOB_CORES=1 SWEEPERY_JOB_MEMORY=1073741824 SWEEPERY_JOB_GPUS=0
export SWEEPERY_JOB_SECONDS= SWEEPERY_JOB_STARTED=$(($(date +%s) - SECONDS))
export PATH HOME="${HOME:-$(echo ~)}"
sweepery_fail() { echo "sweepery: job $SWEEPERY_JOB_ID on $HOSTNAME: $2" >&2; exit "$1"; }

sweepery_log=/srv/fixture/.sweepery/logs/pilots/$SWEEPERY_JOB_NAME.log
true >>"$sweepery_log" || sweepery_fail 73 "cannot write $sweepery_log. Is its folder shared with this node?"
exec >>"$sweepery_log" 2>&1
cd /srv/fixture || sweepery_fail 72 "cannot enter the job's folder. Is it shared with this node?"
unset SWEEPERY_URL
export SWEEPERY_BIND=127.0.0.1
export SWEEPERY_HOME=/srv/fixture/.sweepery
export SWEEPERY_NAMESPACE=default
export SWEEPERY_HAND_OFF=embedded

# Without exec, this shell would take the scheduler's warning signal in the command's place.
exec -- /srv/python/bin/python -P -m sweepery.hpc.pilot '{"backend": "slurm", "home": "335b06aedcdd84e3", "python": "3.11", "version": "0.1.1", "idle_seconds": 1.0, "replaceable": false, "server_seconds": 300.0}' </dev/null
