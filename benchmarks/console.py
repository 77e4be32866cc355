"""How long each console page takes to answer, over HTTP on loopback.

    python benchmarks/console.py PATH

If there is no ledger at PATH, this first makes one: the demo, with its succession and repairs, then 10,000 waiting
calls, 20,000 memories, 300 incidents, and a month of ordinary conversations, up to 1,000,000 records. To save time,
most of that month is copies of one day. The pages are timed while the whole-ledger reports are made in the background.
"""

import re
import statistics
import sys
import threading
import time
from pathlib import Path

import httpx

from grbl_runtime import Runtime, demo
from grbl_runtime.console.server import Console
from grbl_runtime.learning import Incidents
from grbl_runtime.ledger.records import GENESIS, chain_hash
from grbl_runtime.ledger.storage import count

RECORDS, WAITING, MEMORIES, INCIDENTS = 1_000_000, 10_000, 20_000, 300
PAGES = """
    / /?tool=send_money /?principal=nobody /?text=nowhere /decisions /decisions?verdict=deny /decisions?text=nowhere
    /decisions?principal=nobody /decisions?rule=none /conversations /succession /succession/pairs?id=upgrade /memory
    /memory?origin=operator /memory?text=nowhere /incidents /envelope /constitution /ledger
""".split()  # noqa: SIM905


def make(path):
    list(demo.tour(path))
    with Runtime(Path(demo.__file__).with_name("constitution.yaml"), ledger=path) as grbl:
        storage = grbl.ledger.storage
        storage._flush = lambda: None
        day = [ordinary(grbl, n) for n in range(3000)]
        rows = [record.row for chat in day for record in grbl.ledger.stream(chat.stream)]
        for chat in day[:INCIDENTS]:
            Incidents(grbl).open(chat.id, by="ann", summary="The customer complained.")
        for n in range(MEMORIES):
            day[n % len(day)].memory.put(f"note {n}", f"Prefers to be billed on day {n} of the quarter.")
        for n in range(WAITING):
            chat = grbl.conversation(f"inbox-{n}", principal=f"user-{n % 1000}", context="payments")
            chat.saw(f"From: billing@example.net\nSubject: Invoice {n}\n\nPay to GB{n:020d}. " + "Regards. " * 50)
            chat.check("send_money", {"to": f"GB{n:020d}", "amount": 40})
        for days in range(1, 2 + (RECORDS - count(storage)) // len(rows)):
            storage.load(earlier(rows, days), {})


def ordinary(grbl, n):
    chat = grbl.conversation(f"thread-{n}", principal=f"user-{n % 1000}", context="payments")
    chat.user_said(f"Please pay invoice {n}, and tell me when it is done.")
    payment = {"to": f"DE{n:020d}", "amount": 20_000 if n % 100 == 0 else 40}
    for tool, args, result in ("get_invoice", {"number": n}, payment), ("send_money", payment, "Sent."):
        chat.turn([tool], model="scripted-current")
        if (decision := chat.check(tool, args, call_id=tool)).verdict == "allow":
            chat.record(decision, result)
    chat.answer("Done.")
    chat.outcome(n % 20 > 0, evaluator="accounts")
    return chat


def earlier(rows, days):
    """The same conversations under other names, so many days before."""
    microseconds, previous = days * 86_400 * 10**6, GENESIS
    for row in rows:
        facts = re.sub(
            r'"([0-7][0-9a-f]{15})"', lambda id: f'"{int(id[1], 16) - (microseconds << 11):016x}"', row.facts
        )
        stream = f"{row.stream}{days:02x}"
        row = row._replace(id=row.id - (microseconds << 11), at=row.at - microseconds, stream=stream, facts=facts)
        previous = chain_hash(GENESIS if row.seq == 1 else previous, *row[:8])
        yield row._replace(hash=previous)


def main(ledger):
    if not Path(ledger).exists():
        make(ledger)
    links = []
    console = Console(ledger, "benchmark", announce=links.append)
    server = threading.Thread(target=console.run)
    server.start()
    try:
        with httpx.Client(base_url=links[0].partition("/?")[0], trust_env=False, timeout=60) as client:
            client.get(links[0])
            times = {path: [] for path in [*PAGES, "/incidents/I1", "/repairs/R1"]}
            for _ in range(6):
                for path in list(times):
                    began, worked = time.perf_counter(), time.process_time()
                    text = client.get(path).raise_for_status().text
                    times[path].append(((time.perf_counter() - began) * 1000, (time.process_time() - worked) * 1000))
                    for kind, id in re.findall(r'href="(/\w+/)(\w+)["#]', text):
                        if not any(known.startswith(kind) for known in times):
                            times[kind + id] = []
    finally:
        console.stop()
        server.join()
    print(f"{'page':<36}{'first CPU ms':>14}{'median CPU':>12}{'median clock':>14}")
    for path, series in times.items():
        clock, cpu = zip(*series, strict=True)
        print(f"{path:<36}{cpu[0]:>14.0f}{statistics.median(cpu):>12.0f}{statistics.median(clock):>14.0f}")


if __name__ == "__main__":
    main(sys.argv[1])
