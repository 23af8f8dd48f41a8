"""A real Slurm on loopback: two nodes with four stand-in GPUs each, and accounting.

with Slurm("22.05") as slurm:
    job = slurm.submit("--gres=gpu:2")
    slurm.wait_for(job, "RUNNING")
"""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.rigs import debian
from tests.rigs.processes import Server, clean_environment, free_port, unavailable, wait_until

VERSIONS = ("22.05", "24.11")
JOB_MAP = Path(__file__).parents[2] / "deploy/slurm/dcgm-job-map.sh"
_SLURM = [
    "slurmctld",
    "slurmd",
    "slurm-client",
    "slurmdbd",
    "slurm-wlm-basic-plugins",
    "slurm-wlm-mysql-plugin",
]
_STAND_INS = ("null", "zero", "full", "urandom")


def _services():
    packages = [
        "munge",
        "libmunge2",
        "mariadb-server",
        "mariadb-server-core",
        "mariadb-client-core",
    ]
    return debian.unpack("slurm-services", packages, dependencies=True)


def _slurm(version):
    if version == "22.05":
        packages = [*_SLURM, "libmunge2", "libmariadb3", "libjson-c5"]
        return debian.unpack(f"slurm-{version}", packages, dependencies=True)
    patchelf = debian.unpack("patchelf", ["patchelf"]) / "usr/bin/patchelf"

    def use_own_libraries(root):
        """It is built for a newer C library than this system may have."""
        libraries = debian.libraries(root)
        loader = next(libraries.glob("ld-linux*"))
        for program in [*root.glob("usr/sbin/slurm*"), *root.glob("usr/bin/s*")]:
            if not program.is_symlink() and program.read_bytes()[:4] == b"\x7fELF":
                paths = f"{libraries}:{libraries}/slurm-wlm"
                flags = ["--set-interpreter", loader, "--force-rpath", "--set-rpath", paths]
                subprocess.run([patchelf, *flags, program], check=True)

    packages = [*_SLURM, "libc6", "libmunge2", "libmariadb3", "libjson-c5", "libgcc-s1", "zlib1g"]
    packages += ["libssl3t64", "libzstd1", "liblz4-1", "libpam0g", "libaudit1", "libcap-ng0"]
    packages += ["libreadline8t64", "libtinfo6", "libhwloc15", "libudev1", "libcap2", "libnuma1"]
    packages += ["libdbus-1-3", "libsystemd0", "liblua5.1-0", "libyaml-0-2"]
    return debian.unpack(f"slurm-{version}", packages, "trixie", prepare=use_own_libraries)


def _on_loopback():
    """Slurm listens where the host's name points. Return the name, and how to run under it."""
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode == 0:
        rename = 'echo localhost > /proc/sys/kernel/hostname && exec "$@"'
        prefix = ["unshare", "--uts", "sh", "-c", rename, "-"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return "localhost", prefix
    name = socket.gethostname()
    if not ipaddress.ip_address(socket.gethostbyname(name)).is_loopback:
        unavailable("Slurm would listen beyond loopback here.", optional=True)
    return name.partition(".")[0], []


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Slurm:
    def __init__(self, version="22.05"):
        self.version, self._root, self._services = version, _slurm(version), _services()
        self._host, self._prefix = _on_loopback()
        # Short, for the Unix sockets in it.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.job_map = self.folder / "job-map"
        self._ports = {name: free_port() for name in ("db", "dbd", "ctld", "n1", "n2")}
        self._libraries = debian.libraries(self._root)
        self._stack = ExitStack()
        # What a login node's shell has.
        self.env = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PATH": f"{self._root}/usr/bin:{os.environ['PATH']}",
        }
        if version == "22.05":
            self.env["LD_LIBRARY_PATH"] = f"{self._libraries}:{self._libraries}/slurm-wlm"

    def __enter__(self):
        try:
            self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._configure()
            self._start_services()
            self._start_slurm()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self.controller.running:
                self.run("scancel", f"--user={getpass.getuser()}")
                wait_until(lambda: not self.run("squeue", "--noheader"), "the jobs to end", 30)
        finally:
            self._stack.close()

    def _configure(self):
        folder, ports, user = self.folder, self._ports, getpass.getuser()
        for name in ("state", "spool/n1", "spool/n2", "dev"):
            (folder / name).mkdir(parents=True)
        # Slurm gives a job its GPUs' numbers only if they are character devices.
        for number, device in enumerate(_STAND_INS):
            (folder / f"dev/nvidia{number}").symlink_to(f"/dev/{device}")
        # Both nodes are this machine, so each gets a folder of its own.
        hook = folder / "hook"
        hook.write_text(
            f"#!/bin/sh\nDCGM_HPC_JOB_MAPPING_DIR={self.job_map}/$SLURMD_NODENAME exec {JOB_MAP}\n"
        )
        hook.chmod(0o755)
        common = f"""
            AuthType=auth/munge
            AuthInfo=socket={folder}/munge.sock
            SlurmUser={user}
            PluginDir={self._libraries}/slurm-wlm
        """
        nodes = "\n".join(
            f"NodeName={name} NodeHostname={self._host} NodeAddr=127.0.0.1 Port={ports[name]} "
            "CPUs=8 RealMemory=8000 Gres=gpu:h100:4"
            for name in ("n1", "n2")
        )
        files = {
            "slurm.conf": f"""{common}
                ClusterName=rig
                SlurmctldHost={self._host}(127.0.0.1)
                SlurmctldPort={ports["ctld"]}
                CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
                MessageTimeout=4
                SlurmdUser={user}
                PlugStackConfig={folder}/plugstack.conf
                StateSaveLocation={folder}/state
                SlurmdSpoolDir={folder}/spool/%n
                SlurmctldPidFile={folder}/ctld.pid
                SlurmdPidFile={folder}/%n.pid
                SlurmdLogFile={folder}/%n-steps.log
                ProctrackType=proctrack/pgid
                TaskPlugin=task/none
                JobAcctGatherType=jobacct_gather/none
                MpiDefault=none
                MailProg=/bin/true
                SelectType=select/cons_tres
                SelectTypeParameters=CR_Core_Memory
                DefMemPerCPU=100
                SlurmdParameters=config_overrides
                SchedulerParameters=batch_sched_delay=0,sched_interval=1
                ReturnToService=2
                Prolog={hook}
                Epilog={hook}
                PrologFlags=Alloc
                GresTypes=gpu
                AccountingStorageType=accounting_storage/slurmdbd
                AccountingStorageHost=127.0.0.1
                AccountingStoragePort={ports["dbd"]}
                AccountingStoragePass={folder}/munge.sock
                AccountingStorageTRES=gres/gpu
                {nodes}
                PartitionName=gpu Nodes=ALL Default=YES State=UP
            """,
            "slurmdbd.conf": f"""{common}
                DbdHost=localhost
                DbdAddr=127.0.0.1
                DbdPort={ports["dbd"]}
                CommunicationParameters=NoInAddrAny
                PidFile={folder}/dbd.pid
                StorageType=accounting_storage/mysql
                StorageHost=127.0.0.1
                StoragePort={ports["db"]}
                StorageUser=root
            """,
            "gres.conf": f"NodeName=n[1-2] Name=gpu Type=h100 File={folder}/dev/nvidia[0-3]",
        }
        if self.version != "22.05":
            files["cgroup.conf"] = "CgroupPlugin=disabled"
        for name, text in files.items():
            (folder / name).write_text("".join(f"{line.strip()}\n" for line in text.splitlines()))
            (folder / name).chmod(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)

    def _start(self, name, command, env, ready=None):
        server = Server(name, command, self.folder / f"{name}.log", env, self.folder, ready)
        self._stack.callback(server.kill)
        return server.start()

    def _start_services(self):
        folder, usr = self.folder, self._services / "usr"
        libraries = debian.libraries(self._services)
        env = clean_environment(
            LD_LIBRARY_PATH=f"{libraries}:{self._services}/lib/{libraries.name}"
        )
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = [usr / "sbin/munged", "--foreground", "--force", f"--socket={folder}/munge.sock"]
        self._start("munged", [*munge, *files], env, (folder / "munge.sock").exists)
        # Without grant tables it needs no installing, and the data is the test's alone.
        (folder / "db").mkdir()
        database = [
            usr / "sbin/mariadbd",
            "--no-defaults",
            f"--basedir={usr}",
            f"--datadir={folder}/db",
        ]
        database += [
            "--skip-grant-tables",
            f"--user={getpass.getuser()}",
            f"--socket={folder}/db.sock",
        ]
        database += ["--bind-address=127.0.0.1", f"--port={self._ports['db']}"]
        database += ["--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M"]
        self._start("mariadbd", database, env, lambda: _listens(self._ports["db"]))

    def _daemon(self, program, port, *flags):
        command = [*self._prefix, self.folder / program, "-D", *flags]
        return self._start(
            port, command, clean_environment(**self.env), lambda: _listens(self._ports[port])
        )

    def _start_slurm(self):
        # Debian's names end in -wlm, and a daemon looks at its own name to learn what it is.
        for program in (self._root / "usr/sbin").glob("slurm*"):
            (self.folder / program.name.removesuffix("-wlm")).symlink_to(program)
        self._daemon("slurmdbd", "dbd")
        self.controller = self._daemon("slurmctld", "ctld")
        for node in ("n1", "n2"):
            self._daemon("slurmd", node, "-N", node, "-d", self.folder / "slurmstepd")
        wait_until(lambda: self.run("sinfo", "-hN", "-o%T").split() == ["idle"] * 2, "idle nodes")

    def run(self, *command):
        done = subprocess.run(
            command,
            env=clean_environment(**self.env),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, *options):
        """Submit a job that runs until `finish`, and return its id."""
        wait = "until [ -s $end -o ! -e hook ]; do sleep 0.2; done"
        script = f"end=end-$SLURM_JOB_ID; {wait}; exit $(cat $end)"
        return self.run("sbatch", "--parsable", *options, "--wrap", script)

    def finish(self, job, exit_code=0):
        (self.folder / f"end-{job}").write_text(str(exit_code))

    def wait_for(self, job, state):
        ask = ("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")
        wait_until(lambda: state in self.run(*ask).split(), f"job {job} to be {state}", every=0.2)
