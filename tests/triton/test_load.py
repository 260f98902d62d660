"""10,000 requests from 16 clients, half by HTTP and half by gRPC, while the model is reloaded."""

import itertools
import re
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server import Grpc, Http, Refused, Server, looked_up, np

CLIENTS, REQUESTS, RELOAD_EVERY, BAD_EVERY = 16, 10_000, 500, 250
# A batch fills up before that delay is over, however fast the clients are.
CONFIG = """backend: "netbuild" max_batch_size: 64
    dynamic_batching { preferred_batch_size: [16, 17, 18, 19] max_queue_delay_microseconds: 50000 }
    instance_group { count: 2 }"""


class Load(unittest.TestCase):
    def ask(self, client, number, random):
        ids = random.integers(0, 100, (random.integers(1, 5), 8), np.int32)
        if number % 97 == 0:
            ids = ids[:, : random.integers(1, 8)]
        if number % BAD_EVERY:
            outputs = client.infer("lookup", {"ids": ids})
            for name, expected in looked_up(ids).items():
                self.assertTrue(np.array_equal(outputs[name], expected), (ids, outputs))
            return
        is_long = number // BAD_EVERY % 2
        bad = np.zeros((1, 17), np.int32) if is_long else ids + 100
        with self.assertRaisesRegex(Refused, "axis 1 is 17" if is_long else "gather"):
            client.infer("lookup", {"ids": bad})

    def work(self, client, seed):
        random = np.random.default_rng(seed)
        while (number := next(self.numbers)) <= REQUESTS:
            self.latest = number
            self.ask(client, number, random)

    def reload(self, server, workers):
        """Gives the server's resident kilobytes before each reload."""
        status, resident = Path(f"/proc/{server.process.pid}/status"), []
        for number in range(RELOAD_EVERY, REQUESTS, RELOAD_EVERY):
            while self.latest < number and not all(worker.done() for worker in workers):
                time.sleep(0.01)
            resident.append(int(re.search(r"VmRSS:\s*(\d+)", status.read_text())[1]))
            server.load("lookup")
        return resident

    def test_all_are_right_in_few_runs_with_flat_memory(self):
        self.numbers, self.latest = itertools.count(1), 0
        with Server() as server, ThreadPoolExecutor(CLIENTS) as pool:
            server.put("lookup", "lookup", CONFIG)
            server.load("lookup")
            clients = [server.connect((Http, Grpc)[i % 2]) for i in range(CLIENTS)]
            start = time.monotonic()
            workers = [pool.submit(self.work, client, i) for i, client in enumerate(clients)]
            resident = self.reload(server, workers)
            for worker in workers:
                worker.result()
            seconds = time.monotonic() - start
        served = re.findall(r"has served (\d+) requests in (\d+) runs", server.whole_log)
        requests, runs = np.array(served, int).sum(0)
        print(f"\n{requests} requests, {runs} runs, {len(resident)} reloads, {seconds:.1f} s")
        print("resident kilobytes:", *resident)
        self.assertEqual((requests, len(served)), (REQUESTS, 2 * (len(resident) + 1)))
        self.assertLess(runs, REQUESTS / 3)
        self.assertLess(resident[-1] - resident[len(resident) // 2], 2048)


if __name__ == "__main__":
    unittest.main()
