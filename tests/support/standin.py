"""Stand-ins for the commands of LSF, PBS and Torque: `standin.py BACKEND STATE_FOLDER COMMAND ARGUMENTS...`.

They answer with the transcripts' replies, ids and names replaced, and really run the job script, with the variables,
starting folder and signals that each scheduler was seen to give. Every job starts at once: there is no capacity.
"""

import contextlib
import getopt
import itertools
import json
import os
import pwd
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from transcripts import recorded

BACKEND, STATE = sys.argv[1], Path(sys.argv[2])
USER = pwd.getpwuid(os.getuid())
KILL_DELAY_SECONDS = {"lsf": 20, "pbs": 10, "torque": 2}[BACKEND]


def replay(command, replacements=None, occurrence=0):
    out, err, status = recorded(BACKEND, command, occurrence)
    for old, new in (replacements or {}).items():
        out, err = out.replace(old, str(new)), err.replace(old, str(new))
    print(out, end="")
    print(err, end="", file=sys.stderr)
    return status


def refuse_if(condition, command):
    if condition:
        sys.exit(replay(command))


def save(job, **changes):
    job.update(changes)
    draft = STATE / f"{job['id']}.new"
    draft.write_text(json.dumps(job))
    draft.rename(STATE / f"{job['id']}.json")


def jobs(id=None):
    """All jobs, or those that an id names. PBS knows an array only by its brackets."""
    every = [json.loads(path.read_text()) for path in sorted(STATE.glob("*.json"))]
    short = id and id.partition(".")[0]
    return [job for job in every if id is None or short in (job["id"], job["whole"])]


def read_options(arguments, letters, prefix):
    """The script's directives, then the command line, which wins."""
    given, rest = getopt.getopt(arguments, letters)
    script = Path(rest[0]).read_text() if rest else sys.stdin.read()
    directives = [word for line in re.findall(rf"^{prefix} (.*)", script, re.M) for word in shlex.split(line)]
    return script, getopt.getopt(directives, letters)[0] + given


def enqueue(script, indices, variables, **fields):
    for number in itertools.count(101):
        with contextlib.suppress(FileExistsError), open(STATE / f"{number}.sh", "x") as file:
            file.write(script)
            break
    for index in indices or [0]:
        job = {"id": f"{number}[{index}]" if indices else str(number), "index": index, **fields}
        save(job, whole=f"{number}[]" if indices and BACKEND != "lsf" else str(number), state="waiting")
        if os.fork() == 0:
            os.setsid()
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            supervise(job, STATE / f"{number}.sh", variables(number, index))
            os._exit(0)
    return number


def supervise(job, script, environment):
    def cancelled():
        return (STATE / f"{job['id']}.cancel").exists() or not STATE.exists()

    while job["held"] or (job["after"] and any(other["state"] != "ended" for other in jobs(job["after"]))):
        if cancelled():
            return save(job, state="ended", status=None)
        time.sleep(0.1)
    folder = None if BACKEND == "lsf" else STATE
    process = subprocess.Popen(["bash", script], env=environment, cwd=folder, start_new_session=True)
    save(job, state="running")
    deadline, kill_at, overran = time.monotonic() + (job["seconds"] or 1e9), None, False
    while process.poll() is None:
        if kill_at is None and (cancelled() or (overran := time.monotonic() > deadline)):
            lsf_signal = signal.SIGUSR2 if overran else signal.SIGINT
            os.killpg(process.pid, lsf_signal if BACKEND == "lsf" else signal.SIGTERM)
            kill_at = time.monotonic() + KILL_DELAY_SECONDS
        if kill_at and time.monotonic() > kill_at:
            os.killpg(process.pid, signal.SIGKILL)
        time.sleep(0.1)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    status = process.returncode if process.returncode >= 0 else 256 - process.returncode
    if BACKEND == "lsf":
        append_report(job, script, status)
    return save(job, state="ended", status={"pbs": -29, "torque": -11}.get(BACKEND, 140) if overran else status)


def append_report(job, script, status):
    report = recorded("lsf", "cat job.101.0.out").out
    head, _, rest = report.partition("# LSBATCH: User input\n")
    rest = rest[rest.index("\n------") : rest.index("pwd=/home")]
    if status:
        rest = rest.replace("Successfully completed.", f"Exited with exit code {status}.")
    with contextlib.suppress(OSError), open(job["output"].replace("%I", str(job["index"])), "a") as file:
        file.write(f"{head}# LSBATCH: User input\n{script.read_text()}{rest}")


def delete(ids, unknown, finished, accepted=None):
    status = 0
    for id in ids:
        live = [job for job in jobs(id) if job["state"] != "ended"]
        if not live:
            command, example = finished if jobs(id) else unknown
            status = replay(command, {example: id})
        for job in live:
            (STATE / f"{job['id']}.cancel").touch()
            if accepted:
                replay(accepted[0], {accepted[1]: job["id"]})
    return status


def bsub(arguments):
    if arguments == ["-V"]:
        return print(recorded("lsf", "lsid").out.splitlines()[0], file=sys.stderr)
    script, pairs = read_options(arguments, "HJ:o:n:R:M:W:q:P:w:", "#BSUB")
    options = dict(pairs)
    name, size = re.fullmatch(r"(.*?)(?:\[1-(\d+)\])?", options["-J"]).groups()
    after = "".join(re.findall(r"ended\((.*)\)", options.get("-w", "")))
    probe = "bsub -H -o /dev/null {} true".format
    refuse_if(options.get("-q", "normal") != "normal", probe("-q nope"))
    refuse_if(not re.fullmatch(r"(\d+:)?\d+", options.get("-W", "1")), probe("-W 1h"))
    refuse_if(not options.get("-M", "1").isdigit(), probe("-M 4G"))
    refuse_if(re.search(r"mem=\d+[A-Z]", options.get("-R", "")), probe("-R 'rusage[mem=1GB]'"))
    refuse_if(int(size or 0) > 1000, probe("-J 'a[1-1001]'"))
    refuse_if(after and not jobs(after), probe("-w 'done(99999)'"))

    def variables(number, index):
        cores = options.get("-n", "1")
        own = {"LSB_JOBID": str(number), "LSB_JOBINDEX": str(index), "LSB_DJOB_NUMPROC": cores}
        each = int("".join(re.findall(r"ptile=(\d+)", options.get("-R", ""))) or cores)
        own["LSB_MCPU_HOSTS"] = "".join(f"host{at} {each} " for at in range(int(cores) // each))
        return {**os.environ, **own}

    seconds = int(options.get("-W", 0)) * 60
    indices = range(1, int(size or 0) + 1)
    fields = {"name": name, "after": after, "held": "-H" in options, "seconds": seconds, "output": options["-o"]}
    number = enqueue(script, indices, variables, **fields)
    return replay("FOO=bar bsub < job.sh", {"101": number})


def bjobs(arguments):
    flags, ids = getopt.getopt(arguments, "wapl")
    header, row = recorded("lsf", "bjobs -w '117[1]'").out.splitlines()
    listed = [job for id in ids or [None] for job in jobs(id) if job["state"] != "ended" or ("-a", "") in flags]
    refuse_if(not ids and not listed, "bjobs")
    if listed:
        print(header)
    for job in listed:
        waiting, ended = "PSUSP" if job["held"] else "PEND", "DONE" if job.get("status") == 0 else "EXIT"
        word = {"waiting": waiting, "running": "RUN", "ended": ended}[job["state"]]
        name = job["name"] + (f"[{job['index']}]" if job["index"] else "")
        print(row.replace("117", job["whole"]).replace("RUN", word).replace("pilots-long-name[1]", name))
    return max((replay("bjobs 99999", {"99999": id}) for id in ids if not jobs(id)), default=0)


def bkill(ids):
    return delete(ids, ("bkill 99999", "99999"), ("bkill 101", "101"), ("bkill '117[1]'", "117[1]"))


def qsub(arguments):
    refuse_if(arguments == ["--version"], "qsub --version")
    script, pairs = read_options(arguments, "hN:J:t:j:o:l:q:A:W:r:", "#PBS")
    options = dict(pairs)
    resources = dict(re.findall(r"(\w+)=(\d+:\d+:\d+|[^:,]+)", ",".join(v for flag, v in pairs if flag == "-l")))
    array_flag, foreign = ("-J", "-t") if BACKEND == "pbs" else ("-t", "-J")
    probe = "qsub -h {} sleep.sh".format
    refuse_if(foreign in options, probe(f"{foreign} 0-3"))
    refuse_if(options.get("-J") == "1-1", probe("-J 1-1"))
    refuse_if(options.get("-q", "workq") not in ("workq", "batch"), probe("-q nope"))
    refuse_if(not re.fullmatch(r"[\d:]+", resources.get("walltime", "1")), probe("-l walltime=1h"))
    refuse_if(not re.fullmatch(r"\d+[kmg]?b?", resources.get("mem", "1")), probe("-l mem=1.5gb"))
    clock = reversed(resources.get("walltime", "0").split(":"))
    seconds = sum(int(part) * 60**place for place, part in enumerate(clock))

    def variables(number, index):
        id = f"{number}[{index}]" if index else number
        common = {"HOME": USER.pw_dir, "PATH": "/bin:/usr/bin", "PBS_JOBID": f"{id}.pbshost"}
        if BACKEND == "pbs":
            own = {"NCPUS": resources["ncpus"], "OMP_NUM_THREADS": resources["ncpus"], "PBS_ARRAY_INDEX": index}
        else:
            own = {"PBS_NUM_PPN": resources["ppn"], "PBS_WALLTIME": seconds, "PBS_ARRAYID": index}
        nodes = int(resources.get("select") or resources.get("nodes") or 1)
        each = int(resources.get("mpiprocs") or resources.get("ppn") or 1)
        (listing := STATE / f"{id}.nodes").write_text("".join(f"host{at}\n" * each for at in range(nodes)))
        if nodes > 1:
            own |= {"PBS_NODEFILE": listing, "PATH": f"{STATE.parent / 'bin'}:{common['PATH']}"}
        return common | {name: str(value) for name, value in own.items() if value}

    indices = range(1, int(options.get(array_flag, "0").rpartition("-")[2]) + 1)
    after = options.get("-W", "").partition(":")[2]
    number = enqueue(script, indices, variables, name=options["-N"], after=after, held="-h" in options, seconds=seconds)
    return replay("FOO=bar qsub job.sh", {"0": f"{number}[]" if indices else number})


def qstat(arguments):
    pairs, ids = getopt.getopt(arguments, "tfxB")
    flags = dict(pairs)
    status, listed = 0, []
    for id in ids or [None]:
        found = jobs(id)
        if id and not found:
            status = replay("qstat 99999", {"99999.pbshost": id})
        elif BACKEND == "pbs" and "-x" not in flags and all(job["state"] == "ended" for job in found):
            status = replay("qstat 2.pbshost", {"2.pbshost": id}) if id else 0
        else:
            listed += found
    *header, row = recorded(
        BACKEND, "qstat 20.pbshost 99999" if BACKEND == "pbs" else "qstat 2.pbshost"
    ).out.splitlines()
    if listed and "-f" not in flags:
        print(*header, sep="\n")
    for job in listed:
        ended = "C" if BACKEND == "torque" else "X" if job["index"] else "F"
        letter = {"waiting": "H" if job["held"] or job["after"] else "Q", "running": "R", "ended": ended}[job["state"]]
        if BACKEND == "pbs" and job["index"] and letter == "H":
            # OpenPBS shows the hold on the array's own row alone.
            letter = "Q"
            if "-f" not in flags:
                print(f"{job['whole']}.pbshost  {job['name'][:15]}*  {USER.pw_name[:15]}  0 H workq  ")
        name = job["name"] + (f"-{job['index']}" if job["index"] and BACKEND == "torque" else "")
        if "-f" in flags:
            fields = {
                "Job_Name": name,
                "job_state": letter,
                "depend": f"afterany:{job['after']}" if job["after"] else None,
                "Exit_status" if BACKEND == "pbs" else "exit_status": job.get("status"),
            }
            print(f"Job Id: {job['id']}.pbshost")
            print(*(f"    {key} = {value}" for key, value in fields.items() if value is not None), "", sep="\n")
        else:
            cut = f"{name[:15]}*" if BACKEND == "pbs" else f"...{name[-13:]}"
            print(f"{job['id']}.pbshost  {cut}  {USER.pw_name[:15]}  {row.split()[3]} {letter} {row.split()[5]}  ")
    return status


def qdel(ids):
    unknown = ("qdel 99999", "99999.pbshost" if BACKEND == "pbs" else "99999")
    return delete(ids, unknown, ("qdel 2.pbshost", "2.pbshost"))


def blaunch(arguments):
    """Like the next two, after its manual: no transcript has them. The other host is this one."""
    os.execlp("sh", "sh", "-c", " ".join(arguments[1:]))


def pbs_tmrsh(arguments):
    os.chdir(STATE)
    os.execve(arguments[1], arguments[1:], {"HOME": USER.pw_dir, "PATH": "/bin:/usr/bin"})


def pbsdsh(arguments):
    pairs, command = getopt.getopt(arguments, "h:")
    return pbs_tmrsh([dict(pairs)["-h"], *command])


def lsid(arguments):
    return replay("lsid")


if __name__ == "__main__":
    known = (bsub, bjobs, bkill, blaunch, lsid, qsub, qstat, qdel, pbs_tmrsh, pbsdsh)
    commands = {command.__name__: command for command in known}
    sys.exit(commands[sys.argv[3]](sys.argv[4:]))
