"""How near `qe-ray score --model mqm:NAME` comes to the rate that a server's latency allows.

    python -m benchmarks.llm --data wmt23_zhen_dasqm.parquet

The server is a mock in this process, which waits and then lists one error. The possible rate is the number of
requests in flight divided by that wait.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import reporting
from benchmarks.mock_llm import MockServer, Request, Response, completion
from benchmarks.timing import process, seconds


def measure(table: Path, latency: float, in_flight: int) -> dict[str, Any]:
    arrivals: list[float] = []

    def respond(request: Request) -> Response:
        arrivals.append(time.perf_counter())
        time.sleep(latency)
        return completion({"errors": [{"span": request.translation[:12], "category": "style", "severity": "minor"}]})

    with MockServer(respond) as server, tempfile.TemporaryDirectory() as output:
        options = ["--model", "mqm:mock", "--llm-url", server.url, "--llm-concurrency", in_flight, "-o", output]
        command_seconds = seconds(lambda: process(sys.executable, "-m", "qe_ray", "score", table, *options))
    least_seconds = len(arrivals) * latency / in_flight
    sending_seconds = max(arrivals) + latency - min(arrivals)
    return {
        "table": table.stem,
        "in flight": in_flight,
        "requests": len(arrivals),
        "requests/s": len(arrivals) / sending_seconds,
        "% of possible": 100 * least_seconds / sending_seconds,
        "command, s": command_seconds,
        "% over the command": 100 * least_seconds / command_seconds,
    }


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--latency", type=float, default=0.2, help="in seconds")
    parser.add_argument("--in-flight", type=int, nargs="+", default=[64])
    arguments = parser.parse_args()
    rows = [measure(table, arguments.latency, count) for table in arguments.data for count in arguments.in_flight]
    reporting.publish(rows, arguments.json)


if __name__ == "__main__":
    main()
