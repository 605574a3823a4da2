"""A PostgreSQL server and a PgBouncer of the tests' own, on loopback, in a temporary folder."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path
from secrets import token_hex

from tests.support import unavailable

_PLACES = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
_numbers = count(1)


def program(name):
    found = shutil.which(name, path=os.pathsep.join([*map(str, _PLACES), os.environ["PATH"]]))
    return found or unavailable(f"{name} is not installed (Debian: postgresql and pgbouncer)")


def connect(url, **options):
    try:
        import psycopg
    except ImportError:
        unavailable('the postgres extra is not installed: pip install ".[postgres]"')
    return psycopg.connect(url, **{"autocommit": True} | options)


class _Server:
    stop_signal = signal.SIGQUIT

    def __init__(self, password, wrapper=()):
        self.password = password
        self.port = None
        self.process = None
        # Not under pytest's folder, which only its owner can enter.
        self.folder = Path(tempfile.mkdtemp(prefix="goalstate-server-"))
        self.user, self.wrapper = {}, wrapper
        if not wrapper and hasattr(os, "geteuid") and os.geteuid() == 0:  # neither runs as root
            import pwd

            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        try:
            self.prepare()
            for tries_left in reversed(range(3)):  # another process can take the port first
                with socket.create_server(("127.0.0.1", 0)) as free:
                    self.port = free.getsockname()[1]
                try:
                    return self.start()
                except ChildProcessError:
                    if not tries_left:
                        raise
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def url(self, database="postgres", user="postgres", password=None):
        return f"postgresql://{user}:{password or self.password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        # So that the server also ends when the tests are killed.
        tether = ["setpriv", "--pdeathsig", "QUIT"] if shutil.which("setpriv") else []
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, *tether, *self.command()],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self.user,
            )
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                connect(self.url(), connect_timeout=10).close()
                return self
            except Exception:
                time.sleep(0.02)
        raise ChildProcessError((self.folder / "log").read_text()[-3000:])

    def stop(self, how=None):
        if self.process:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(timeout=120)


class Postgres(_Server):
    """`stop()` is a crash, from which `start()` recovers; `stop(signal.SIGINT)` is a shutdown.

    Without `fsync`, commits outlive the server's processes but not the machine.
    `wrapper` is a command that runs the server as some user other than root.
    """

    def __init__(self, *, wrapper=(), **settings):
        self.binary = program("postgres")
        super().__init__(token_hex(8), wrapper)
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "off",
            "shared_buffers": "32MB",
        } | settings

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        # md5, because SCRAM spends milliseconds on every connection.
        options = "-D data -U postgres -A md5 --pwfile password -E UTF8 --no-locale --no-sync"
        ran = subprocess.run(
            [*self.wrapper, program("initdb"), *options.split()],
            cwd=self.folder,
            capture_output=True,
            **self.user,
        )
        assert ran.returncode == 0, ran.stderr

    def command(self):
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        return [self.binary, "-D", "data", f"--port={self.port}", *settings]

    def run(self, sql, database="postgres"):
        with connect(self.url(database)) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_schema(self):
        """The URL of an empty schema, in a form that psql and psycopg take too."""
        schema = f"test_{next(_numbers)}"
        self.run(f"CREATE SCHEMA {schema}")
        return f"{self.url()}?options=-csearch_path%3D{schema}"

    def new_database(self, options=""):
        database = f"test_{next(_numbers)}"
        self.run(f"CREATE DATABASE {database} {options}")
        return database


class PgBouncer(_Server):
    """In transaction mode, with few server connections, so that clients do share them."""

    def __init__(self, postgres, **passwords):
        self.binary = program("pgbouncer")
        super().__init__(postgres.password)
        self.postgres = postgres
        self.passwords = {"postgres": postgres.password} | passwords

    def command(self):
        files = {
            "users": "".join(f'"{user}" "{word}"\n' for user, word in self.passwords.items()),
            "pgbouncer.ini": f"""[databases]
* = host=127.0.0.1 port={self.postgres.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
""",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        return [self.binary, "pgbouncer.ini"]
