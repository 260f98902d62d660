"""Starts the real server on loopback, and asks it by HTTP and gRPC.

BACKEND is the library, and WRITE_ENGINES the program that writes the tests' engines.
"""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRITON = Path(__file__).resolve().parents[2] / ".tools/triton"
PROGRAM = TRITON / "pytriton/tritonserver/bin/tritonserver"
if not PROGRAM.exists():
    print("skipped: there is no Triton; scripts/setup --ci installs it")
    sys.exit(77)

import numpy as np  # noqa: E402
import tritonclient.grpc as grpc  # noqa: E402
from tritonclient.utils import (  # noqa: E402
    InferenceServerException,
    np_to_triton_dtype,
    triton_to_np_dtype,
)

HOST = "127.0.0.1"
# No proxy, and none of the variables with which the server opens a cloud's endpoints.
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "AWS_EC2_METADATA_DISABLED": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_WAIT_POLICY": "passive",
}


class Refused(Exception):
    pass


def free_ports():
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextlib.contextmanager
def running(command, log, **options):
    """The process also ends if this one is killed."""
    with log.open("w") as file:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *command], stdout=file, stderr=file, **options
        )
    try:
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(60)
        finally:
            process.kill()
            process.wait()


class Http:
    def __init__(self, port):
        self.connection = http.client.HTTPConnection(HOST, port, timeout=120)

    def close(self):
        self.connection.close()

    def call(self, path, body=None):
        text = None if body is None else json.dumps(body).encode()
        self.connection.request("GET" if body is None else "POST", "/v2/" + path, text)
        response = self.connection.getresponse()
        answer = json.loads(response.read() or "{}")
        if response.status != 200:
            raise Refused(f"{response.status}: {answer.get('error')}")
        return answer

    def infer(self, model, inputs, **parameters):
        tensors = [
            {
                "name": name,
                "shape": x.shape,
                "datatype": np_to_triton_dtype(x.dtype),
                "data": x.ravel().tolist(),
            }
            for name, x in inputs.items()
        ]
        answer = self.call(f"models/{model}/infer", {"inputs": tensors, "parameters": parameters})
        return {
            y["name"]: np.array(y["data"], triton_to_np_dtype(y["datatype"])).reshape(y["shape"])
            for y in answer["outputs"]
        }

    def wait_for(self, process, log):
        deadline = time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            # Until the log says so, the port might be another program's.
            if "Started HTTPService" in log.read_text():
                with contextlib.suppress(ConnectionError, Refused):
                    return self.call("health/ready")
                self.close()
            time.sleep(0.05)
        raise AssertionError("the server did not start:\n" + log.read_text())


class Grpc:
    def __init__(self, port):
        options = [("grpc.enable_http_proxy", 0)]
        self.client = grpc.InferenceServerClient(f"{HOST}:{port}", channel_args=options)

    def close(self):
        self.client.close()

    def infer(self, model, inputs, **parameters):
        tensors = [
            grpc.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in inputs.items()
        ]
        try:
            result = self.client.infer(model, tensors, client_timeout=120, **parameters)
        except InferenceServerException as error:
            raise Refused(str(error)) from None
        return {y.name: result.as_numpy(y.name) for y in result.get_response().outputs}


class Server(contextlib.ExitStack):
    """Leaving it checks that the server has lived until then, and ends cleanly."""

    def __init__(self, *flags):
        super().__init__()
        self.has_failed_a_load, self.clock = False, time.time() + 3600
        with contextlib.ExitStack() as stack:
            self.start(stack, flags)
            self.push(stack.pop_all())

    def start(self, stack, flags):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.log = self.folder / "log"
        subprocess.run([os.environ["WRITE_ENGINES"]], cwd=self.folder, check=True)
        (self.folder / "models").mkdir()
        for name in ("netbuild", "tensorrt"):
            (self.folder / name).mkdir()
            (self.folder / name / f"libtriton_{name}.so").symlink_to(os.environ["BACKEND"])
        self.ports = free_ports()
        command = [
            PROGRAM,
            f"--model-repository={self.folder}/models",
            f"--backend-directory={self.folder}",
            *(f"--http-address={HOST}", f"--http-port={self.ports[0]}"),
            *(f"--grpc-address={HOST}", f"--grpc-port={self.ports[1]}"),
            *("--allow-metrics=false", "--allow-sagemaker=false", "--allow-vertex-ai=false"),
            *("--model-control-mode=explicit", "--pinned-memory-pool-byte-size=0"),
            *flags,
        ]
        stack.callback(self.check_end)
        self.process = stack.enter_context(running(command, self.log, env=ENVIRONMENT))
        stack.callback(self.stop)
        self.http, self.grpc = self.connect(Http, stack), self.connect(Grpc, stack)
        self.http.wait_for(self.process, self.log)

    def stop(self):
        """After a reload that failed, Triton 2.51 would wait in vain for that version to end."""
        self.has_lived = self.process.poll() is None
        if self.has_failed_a_load:
            self.process.kill()

    def check_end(self):
        self.whole_log = self.log.read_text()
        status = -signal.SIGKILL if self.has_failed_a_load else 0
        assert self.has_lived and self.process.returncode == status, self.whole_log[-4000:]

    def connect(self, kind, stack=None):
        client = kind(self.ports[kind is Grpc])
        return (stack or self).enter_context(contextlib.closing(client))

    def put(self, name, engine, config, file="model.engine"):
        """Gives the path of the model's engine."""
        path = self.folder / "models" / name / "1" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.folder / f"{engine}.engine", path)
        (path.parents[1] / "config.pbtxt").write_text(config)
        return path

    def load(self, name):
        """The server reads a model anew only if a file's time has changed, so all get a new one."""
        self.clock += 1
        for path in (self.folder / "models" / name).rglob("*"):
            os.utime(path, (self.clock, self.clock))
        try:
            self.http.call(f"repository/models/{name}/load", {})
        except Refused:
            self.has_failed_a_load = True
            raise
        return self.http.call(f"models/{name}/config")

    def statistics(self, name):
        return self.http.call(f"models/{name}/stats")["model_stats"][0]


def looked_up(ids):
    """What the engine `lookup` gives."""
    rows = (ids[..., None] * 4 + np.arange(4)).astype(np.float32)
    return {"rows": rows, "sums": rows.sum((1, 2))[:, None]}
