"""A real Slurm on the namespace hosts. The laptop is its controller and login node."""

import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import Result, plain_env, wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=laptop({controller})
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
TopologyPlugin=topology/tree
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PropagateResourceLimits=NONE
ReturnToService=2
GresTypes=gpu
{more}
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""
TOPOLOGY = "SwitchName=leaf.1 Nodes=n[1-2]\nSwitchName=leaf2 Nodes=n[3-4]\nSwitchName=top Switches=leaf.1,leaf2\n"


class Slurm:
    @staticmethod
    def why_not():
        programs = ("srun", *(f"/usr/sbin/{daemon}" for daemon in ("munged", "slurmd", "slurmctld")))
        return None if all(map(shutil.which, programs)) else "Slurm is not installed"

    def __init__(self, hosts):
        self.hosts = hosts
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=hosts.folder))
        self.env = plain_env() | {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def start(self, more=""):
        hosts, folder = self.hosts, self.folder
        nodes = "\n".join(f"NodeName={name} NodeAddr={hosts.addresses[name]} CPUs=2 Gres=gpu:2" for name in hosts.names)
        config = CONFIG.format(controller=hosts.laptop.address, folder=folder, nodes=nodes, more=more)
        (folder / "slurm.conf").write_text(config)
        (folder / "topology.conf").write_text(TOPOLOGY)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (folder / "key").write_text(secrets.token_hex(64))
        files = f"--key-file={folder}/key --socket={folder}/munge --pid-file={folder}/munge.pid"
        hosts.laptop.shell(f"/usr/sbin/munged --force {files} --log-file={folder}/munge.log --seed-file={folder}/seed")
        hosts.laptop.shell(f"SLURM_CONF={folder}/slurm.conf /usr/sbin/slurmctld")
        for name in hosts.names:
            hosts.hosts[name].shell(f"ulimit -Sn 1024; SLURM_CONF={folder}/slurm.conf /usr/sbin/slurmd")
        wait_until(lambda: set(self.states().values()) == {"idle"})

    def run(self, *command, cwd=None, env=None):
        argv = self.hosts.laptop.argv(*command, cwd=cwd)
        return subprocess.run(argv, env=self.env | (env or {}), capture_output=True, text=True, timeout=600)

    def states(self):
        return dict(map(str.split, self.run("sinfo", "--noheader", "--Node", "--format=%N %T").stdout.splitlines()))

    def sbatch(self, *arguments, cwd, env=None):
        """Returns the job's id."""
        submitted = self.run("sbatch", "--parsable", "--output=slurm-%j.out", *arguments, cwd=cwd, env=env)
        assert submitted.returncode == 0, submitted.stderr
        return submitted.stdout.strip()

    def has_ended(self, job):
        return not self.run("squeue", "--noheader", "--jobs", job).stdout

    def result_of(self, job, cwd, folder):
        wait_until(lambda: self.has_ended(job))
        status = self.run("scontrol", "show", "job", job).stdout.partition(" ExitCode=")[2].partition(":")[0]
        return Result(int(status), "", (cwd / f"slurm-{job}.out").read_text(), folder)

    def close(self):
        self.hosts.stop_ray(["laptop"])
        for name in self.hosts.names:
            self.hosts.boot(name)
