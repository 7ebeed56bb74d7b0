"""Other people's tools, unchanged, against a server of a real model. `.ci/full harnesses` runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from checkpoints import REAL_MODEL
from server import Server

# Each is a sentence's start, its true ending, and three others.
CHOICES = """
The capital of France is | Paris | Madrid | Lisbon | Vienna
The capital of Australia is | Canberra | Sydney | Melbourne | Perth
The capital of Canada is | Ottawa | Toronto | Montreal | Vancouver
The largest planet of the solar system is | Jupiter | Saturn | Earth | Neptune
The planet nearest to the Sun is | Mercury | Venus | Mars | Earth
Water freezes at | zero degrees Celsius | ten degrees Celsius | fifty degrees Celsius | one kelvin
The chemical symbol of gold is | Au | Ag | Go | Fe
The chemical symbol of sodium is | Na | So | K | Sn
A spider has | eight legs | six legs | four legs | ten legs
A hexagon has | six sides | five sides | eight sides | seven sides
Seven times eight is | 56 | 54 | 48 | 63
Twelve plus thirty is | 42 | 32 | 52 | 24
The square root of 81 is | 9 | 8 | 7 | 18
Hamlet was written by | William Shakespeare | Charles Dickens | Jane Austen | Leo Tolstoy
Don Quixote was written by | Miguel de Cervantes | Gabriel García Márquez | Molière | Dante Alighieri
The largest ocean is the | Pacific | Atlantic | Indian | Arctic
The Nile flows into the | Mediterranean Sea | Red Sea | Indian Ocean | Black Sea
Bees make | honey | milk | silk | cheese
Plants take this gas from the air to grow: | carbon dioxide | helium | methane | neon
The opposite of ancient is | modern | old | heavy | distant
The plural of mouse is | mice | mouses | meese | mousen
The German word for street is | Straße | Brücke | Küche | Tür
The French word for summer is | été | hiver | automne | printemps
In Python, a function is defined with the keyword | def | func | function | lambda
A byte has | eight bits | four bits | ten bits | sixteen bits
The organ that pumps blood is the | heart | liver | lung | kidney
Sound cannot travel through | a vacuum | water | steel | air
The Second World War ended in | 1945 | 1939 | 1918 | 1950
The currency of Japan is the | yen | won | yuan | rupee
Blue and yellow paint together make | green | purple | orange | brown
Ann is taller than Bo, and Bo is taller than Cy. The shortest is | Cy | Ann | Bo | nobody
The day before Monday is | Sunday | Tuesday | Friday | Saturday
"""
QUESTIONS = {
    "What is the capital of Italy?": "Rome",
    "What is the capital of Japan?": "Tokyo",
    "What colour is a ripe banana?": "Yellow",
    "How many days has a week?": "7",
    "What is 6 + 7?": "13",
    "Which planet is called the red planet?": "Mars",
    "What is frozen water called?": "Ice",
    "Which metal is liquid at room temperature?": "Mercury",
}


def run(folder, *command):
    """With nothing to reach but the server: the model is in the cache."""
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_DATASETS_CACHE": str(folder / "datasets"),
    }
    env = {**os.environ, **offline, "no_proxy": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-m", *map(str, command)], cwd=folder, env=env, check=True, timeout=1800)


def write_task(folder, name, items, **settings):
    data = folder / f"{name}.jsonl"
    data.write_text("".join(json.dumps(item) + "\n" for item in items))
    source = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
    }
    (folder / f"{name}.yaml").write_text(json.dumps({"task": name, **source, **settings}))


@pytest.fixture(scope="module")
def server():
    with Server(REAL_MODEL, "--dtype", "float32", plain=False) as server:
        yield server


@pytest.fixture
def tasks(tmp_path):
    rows = [line.split(" | ") for line in CHOICES.strip().splitlines()]
    items = [
        {"text": text, "endings": sorted(endings), "true": sorted(endings).index(endings[0])}
        for text, *endings in rows
    ]
    write_task(
        tmp_path,
        "endings",
        items,
        output_type="multiple_choice",
        doc_to_text="text",
        doc_to_choice="endings",
        doc_to_target="true",
        metric_list=[{"metric": "acc"}, {"metric": "acc_norm"}],
    )
    write_task(
        tmp_path,
        "answers",
        [{"question": question, "answer": answer} for question, answer in QUESTIONS.items()],
        output_type="generate_until",
        doc_to_text="Q: What is the capital of Spain?\nA: Madrid\nQ: {{question}}\nA:",
        doc_to_target="answer",
        generation_kwargs={"until": ["\n", "."], "max_gen_toks": 12, "do_sample": False},
        filter_list=[
            {"name": "bare", "filter": [{"function": "remove_whitespace"}, {"function": "take_first"}]}
        ],
        metric_list=[{"metric": "exact_match", "ignore_case": True}],
    )
    return tmp_path


def evaluate(tasks: Path, back_end, arguments, *flags):
    """The scores, each ending's (logprob, is greedy), and each answer."""
    out = tasks / back_end
    run(
        tasks,
        "lm_eval",
        "--model",
        back_end,
        "--model_args",
        arguments,
        "--include_path",
        tasks,
        "--tasks",
        "endings,answers",
        "--batch_size",
        8,
        "--log_samples",
        "--output_path",
        out,
        *flags,
    )

    def replies(task):
        lines = next(out.rglob(f"samples_{task}_*.jsonl")).read_text().splitlines()
        samples = sorted(map(json.loads, lines), key=lambda sample: sample["doc_id"])
        return [reply for sample in samples for (reply,) in sample["resps"]]

    results = json.loads(next(out.rglob("results_*.json")).read_text())["results"]
    scores = {
        key: results[task][key]
        for task, key in [
            ("endings", "acc,none"),
            ("endings", "acc_norm,none"),
            ("answers", "exact_match,bare"),
        ]
    }
    return scores, [(float(logprob), greedy) for logprob, greedy in replies("endings")], replies("answers")


def test_lm_eval_scores_the_server_as_it_scores_transformers(server, tasks):
    scores, endings, answers = evaluate(
        tasks, "local-completions", f"model={REAL_MODEL},base_url={server.url}/v1/completions"
    )
    wanted_scores, wanted_endings, wanted_answers = evaluate(
        tasks, "hf", f"pretrained={REAL_MODEL},dtype=float32", "--device", "cpu"
    )
    gap = max(abs(ours[0] - theirs[0]) for ours, theirs in zip(endings, wanted_endings, strict=True))
    print(f"baton {scores}\nhf    {wanted_scores}\nthe largest gap in {len(endings)} logprobs is {gap:.1e}")
    assert scores == wanted_scores and all(0 < score < 1 for score in scores.values())
    assert gap < 1e-3 and len(endings) == 128
    assert [greedy for _, greedy in endings] == [greedy for _, greedy in wanted_endings]
    assert answers == wanted_answers


def test_guidellm_completes_a_run(server, tmp_path):
    before = server.metric("vllm:generation_tokens_total")
    run(
        tmp_path,
        "guidellm",
        "run",
        "--backend",
        f"kind=openai_http,target={server.url}",
        "--profile",
        "kind=concurrent,streams=4",
        "--constraint",
        "kind=max_requests,count=12",
        "--data",
        "kind=synthetic_text,prompt_tokens=32,output_tokens=16",
        "--output",
        f"kind=json,path={tmp_path / 'report.json'}",
    )
    (benchmark,) = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    print(f"guidellm {totals}")
    assert (totals["successful"], totals["errored"]) == (12, 0)
    assert benchmark["metrics"]["output_token_count"]["successful"]["mean"] == 16
    assert server.metric("vllm:generation_tokens_total") - before >= 12 * 16
