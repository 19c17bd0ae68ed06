"""The Redis server, on a Unix socket. It trains on one random mix of commands, and is measured on another.

The client sends fixed batches and waits for each, so that the server does the same work in every run.
"""

import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .bench import Bench, Command, run
from .clang import ClangBuilder

BUNDLED_LIBRARIES = {
    "hiredis": "hiredis/libhiredis.a",
    "lua": "lua/src/liblua.a",
    "hdr_histogram": "hdr_histogram/libhdrhistogram.a",
}
COMMANDS = [
    "SET string:{key} value:{value}",
    "GET string:{key}",
    "INCR counter:{key}",
    "LPUSH list:{group} {value}",
    "LPOP list:{group}",
    "SADD set:{group} member:{key}",
    "HSET hash:{group} field:{key} {value}",
    "ZADD ranks:{group} {value} member:{key}",
]
BATCH = 100
START_SECONDS = 120


@dataclass(frozen=True)
class Load:
    seed: int
    batches: int
    keys: int
    # One for each of the commands.
    weights: tuple[int, ...]


TRAINING = Load(seed=1, batches=30_000, keys=20_000, weights=(1, 1, 1, 1, 1, 1, 1, 1))
MEASURED = Load(seed=2, batches=2_000, keys=50_000, weights=(4, 10, 2, 1, 1, 1, 2, 1))


def encode(command: str) -> bytes:
    words = command.split()
    return (f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode()


@cache
def batches_of(load: Load) -> list[bytes]:
    """Each ends with a PING, whose reply marks the end of the batch's replies."""
    chance = random.Random(load.seed)
    batches = []
    for _ in range(load.batches):
        batch = b""
        for command in chance.choices(COMMANDS, load.weights, k=BATCH):
            key = chance.randrange(load.keys)
            batch += encode(command.format(key=key, group=key % 16, value=chance.randrange(1_000_000)))
        batches.append(batch + encode("PING"))
    return batches


def connect(server: subprocess.Popen[bytes], address: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    deadline = time.monotonic() + START_SECONDS
    while connection.connect_ex(str(address)) != 0:
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"error: Redis did not start: {server.args!r}")
        time.sleep(0.005)
    return connection


def exchange(connection: socket.socket, batch: bytes) -> bytes:
    connection.sendall(batch)
    replies = b""
    while not replies.endswith(b"+PONG\r\n"):
        received = connection.recv(1 << 16)
        if not received:
            sys.exit("error: Redis closed the connection")
        replies += received
    return replies


def serve(command: Command, batches: Sequence[bytes]) -> bytes:
    """Starts a server, and returns its replies."""
    with tempfile.TemporaryDirectory() as folder:
        address = Path(folder, "socket")
        # Timers do more work in a slower run, so they are rare and do not rehash.
        options = ["--port", "0", "--unixsocket", str(address), "--save", "", "--hz", "1", "--activerehashing", "no"]
        with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL) as server:
            try:
                with connect(server, address) as connection:
                    replies = b"".join(exchange(connection, batch) for batch in batches)
                    connection.sendall(encode("SHUTDOWN NOSAVE"))
                    server.wait()
            finally:
                server.terminate()
    return replies


@dataclass(frozen=True)
class Redis:
    bench: Bench

    def fetch(self) -> Path:
        """Unpacks Debian's source package. apt gets lists of its own, since few systems have those of sources."""
        folder = self.bench.subfolder("fetch-redis")
        if not any(folder.glob("redis-*")):
            repositories = run("apt-get", "indextargets", "--format=$(REPO_URI)", "Codename: bookworm").split()
            if not repositories:
                sys.exit("error: Redis's source is that of Debian 12; use that system, and run apt-get update")
            (folder / "sources.list").write_text(f"deb-src {repositories[0].decode()} bookworm main\n")
            (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
            settings = [
                f"Dir::State::Lists={folder}/lists",
                f"Dir::Cache={folder}",
                f"Dir::Etc::SourceList={folder}/sources.list",
                "Dir::Etc::SourceParts=/dev/null",
            ]
            apt = ["apt-get", *(f"--option={setting}" for setting in settings)]
            run(*apt, "update")
            run(*apt, "source", "--download-only", "redis", folder=folder)
            run("tar", "--extract", "--file", next(folder.glob("redis_*.orig.tar.gz")), folder=folder)
        return next(folder.glob("redis-*"))

    def builder(self) -> ClangBuilder:
        root = self.fetch()
        # These hardly run under the workloads, so all builds share them.
        run("make", f"CC={self.bench.clang}", *BUNDLED_LIBRARIES, folder=root / "deps")
        libraries = [root / "deps" / library for library in BUNDLED_LIBRARIES.values()]
        run("sh", "mkreleasehdr.sh", folder=root / "src", variables={"SOURCE_DATE_EPOCH": "0"})
        objects = re.findall(r"^REDIS_SERVER_OBJ=(.*)", (root / "src/Makefile").read_text(), re.MULTILINE)[0]
        sources = [(root / "src" / name).with_suffix(".c") for name in objects.split()]
        flags = ["-std=c11", "-DREDIS_STATIC=", "-pthread", *(f"-I{library.parent}" for library in libraries)]
        return ClangBuilder(self.bench, "redis", sources, flags, [*libraries, "-lm"], self.train)

    def builds(self) -> dict[str, Path]:
        return self.builder().compared_builds()

    def train(self, command: Command) -> None:
        serve(command, batches_of(TRAINING))

    def measure(self, command: Command) -> bytes:
        return serve(command, batches_of(MEASURED))
