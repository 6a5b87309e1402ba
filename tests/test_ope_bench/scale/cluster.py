"""A real SLURM of one node, on loopback, that lives in a scratch folder."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.test_ope_bench.scale.tiny import is_alive, wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
CONFIG = """
ClusterName=tiny
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=tiny Nodes=ALL Default=YES State=UP
"""


def why_not():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"{missing[0]} is not installed"
    return "SLURM's daemons need root" if os.getuid() else None


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@contextmanager
def cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a socket's path must be short
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder, ports=_free_ports()))
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        files = {"socket": "munge.socket", "key-file": "munge.key", "pid-file": "munged.pid"}
        files |= {"log-file": "munged.log", "seed-file": "munge.seed"}
        munged = ["munged", "--force", *(f"--{flag}={folder / name}" for flag, name in files.items())]
        for command in (munged, ["slurmctld"], ["slurmd"]):
            subprocess.run(command, check=True)
            pid_file = folder / f"{command[0]}.pid"
            wait_until(lambda pid_file=pid_file: pid_file.exists() and pid_file.read_text(), patience=60)
            stack.callback(_stop, int(pid_file.read_text()))
        stack.callback(_drain)
        wait_until(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle", patience=60)
        yield


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _drain():
    ask("scancel", "--quiet", "--partition=tiny")
    wait_until(lambda: not ask("squeue", "--noheader"), patience=60)


def _stop(pid):
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_alive(pid), patience=60)
