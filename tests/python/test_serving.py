"""`wootz serve`, and the example on batches, with pretrained SmolLM2."""

import json
import re
import runpy
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import transformers
from huggingface_hub import snapshot_download

import wootz.torch
from wootz._cli import main

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
# It prints which attention runs, which no answer would show. A model's own process imports it too.
SERVER = """
import sys
import wootz.torch
from wootz._cli import main
from wootz._torch.hugging_face import paged

def noting(module, *arguments, attend=paged.attention, **options):
    if module.layer_idx == 0:
        print("Pages are read after", type(module.q_proj).__name__, flush=True)
    return attend(module, *arguments, **options)

paged.attention = noting
if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def smollm2():
    files = ["*.json", "merges.txt", "model.safetensors"]
    try:
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def fetch(port, path, body=None):
    data = body and json.dumps(body).encode()
    request = Request(f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=300) as response:
        return json.load(response)


@contextmanager
def serving(model, device, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --device {device} --continuous-batching"
    options += " --cb-num-blocks 16 --cb-max-batch-tokens 64"
    (script := log.with_name("noting_server.py")).write_text(SERVER)
    with log.open("w") as output:
        command = [sys.executable, script, "serve", model, *options.split()]
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        for _ in range(600):
            assert server.poll() is None, log.read_text()
            try:
                fetch(port, "/health")
                break
            except OSError:
                time.sleep(0.5)
        yield port
    finally:
        server.kill()
        server.wait()


def ask(port, model, country):
    question = [{"role": "user", "content": f"What is the capital of {country}?"}]
    body = {"model": model, "messages": question, "max_tokens": 12, "temperature": 0}
    return fetch(port, "/v1/chat/completions", body)["choices"][0]["message"]["content"]


@pytest.mark.parametrize("bits", [16, 8])
def test_concurrent_requests_get_right_answers(smollm2, device, bits, tmp_path):
    folder, log = smollm2, tmp_path / "log"
    if bits == 8:
        folder = str(tmp_path / "model")
        model = transformers.AutoModelForCausalLM.from_pretrained(smollm2)
        wootz.torch.quantize(model, bits=bits).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(smollm2).save_pretrained(folder)
    with serving(folder, device, log) as port, ThreadPoolExecutor(len(CAPITALS)) as clients:
        answers = list(clients.map(partial(ask, port, folder), CAPITALS))
    for answer, capital in zip(answers, CAPITALS.values(), strict=True):
        assert capital in answer
    layers = set(re.findall(r"Pages are read after (\w+)", log.read_text()))
    assert layers
    assert (layers == {"Linear"}) == (bits == 16)


def test_only_serve_passes_unknown_options_on(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["info", "--port", "1"])
    assert "unrecognized arguments: --port 1" in capsys.readouterr().err


def test_one_prompt_has_one_answer_in_every_batch(smollm2, device, monkeypatch, capsys):
    arguments = ["--model", smollm2, "--device", device, "--batches", "3", "--tokens", "6"]
    monkeypatch.setattr(sys, "argv", ["same_answers", *arguments])
    assert (
        runpy.run_path(str(Path(__file__).parents[2] / "examples/same_answers.py"))["main"]() == 0
    )
    assert re.search(r"batch_invariant +1 +1\n", capsys.readouterr().out)
