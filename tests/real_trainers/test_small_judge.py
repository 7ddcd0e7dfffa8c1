import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.support.builders import A, B, answer, rollout
from tests.support.processes import Process, Server, free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_real_server_is_understood_and_its_nonsense_is_failed_not_scored():
    snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    port, transformers = free_port(), Path(sys.executable).with_name("transformers")
    command = [
        transformers,
        "serve",
        MODEL,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--device",
        "cpu",
        "--dtype",
        "float32",
    ]
    limits = {"JUDGE_MAX_OUTPUT_TOKENS": 40, "JUDGE_VALIDATION_RETRIES": 1, "JUDGE_MAX_CONCURRENT": 1}
    with Process(command, port) as model:
        variables = {"JUDGE_API_BASE": f"{model.url}/v1", "JUDGE_MODEL": MODEL} | limits
        with Server(**variables) as server:
            (result,) = server.score(rollout(answer(A, B)))["results"]
            usage = server.http.get("/status").json()["usage"]
            assert (result["status"], result["reason"]) == ("failed", "judge_unusable"), server.log
    assert usage["tokens"]["input"] > 1000 and usage["tokens"]["output"] > 0
    assert MODEL in usage["models"][0]
