"""Four processes of eight threads append while they are killed and replaced."""

import random
import subprocess
import sys
import time
from collections import Counter

from support.platforms import KILLED

WRITER = """
import eventstore, os, sys, threading

store = eventstore.open(sys.argv[1])
told = os.open(f"{sys.argv[2]}-{os.getpid()}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def write():
    while True:
        token, version = os.urandom(8).hex(), store.version("contended")
        own = store.append("own", "T", token)
        os.write(told, f"{own.offset} {token} {own.version}\\n".encode())
        try:
            won = store.append("contended", "T", token, expected_version=version)
        except eventstore.VersionConflictError:
            continue
        os.write(told, f"{won.offset} {token} {version + 1}\\n".encode())

for _ in range(8):
    threading.Thread(target=write).start()
"""


def test_every_acknowledged_event_is_there_once_with_one_winner_a_version(store, tmp_path):
    rng, told = random.Random(1), tmp_path / "told"

    def start():
        return subprocess.Popen([sys.executable, "-c", WRITER, store.location, told])

    writers = [start() for _ in range(4)]
    try:
        for _ in range(12):
            assert store.wait(store.head + 300, timeout=120)
            time.sleep(rng.random() / 20)
            victim = writers.pop(0)
            victim.kill()
            assert victim.wait() == KILLED
            writers.append(start())
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    events = list(store.read())
    texts = [file.read_text() for file in tmp_path.glob("told-*")]
    acknowledged = [line.split() for text in texts for line in text.split("\n")[:-1]]
    assert len(acknowledged) > 3000
    for offset, token, version in acknowledged:
        event = events[int(offset) - 1]
        assert (event.data, event.version) == (token, int(version))
    assert max(Counter((event.stream, event.data) for event in events).values()) == 1
    versions = [event.version for event in events if event.stream == "contended"]
    assert versions == list(range(1, len(versions) + 1)) != []
