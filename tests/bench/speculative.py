"""Measures speculative decoding against the plain server: decode speed, acceptance and first-token time.

    PYTHONPATH=tests/e2e python3 tests/bench/speculative.py [OPTIONS] [FLAGS OF baton serve]

Both servers run at once and take turns, so a machine whose speed drifts treats them alike. It fails if any
token differs. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from server import Server

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DRAFTERS: dict[str, dict[str, object]] = {
    "none": {"method": "none"},  # shows the noise
    "ngram": {"method": "ngram"},
    "135M": {"method": "draft_model", "model": SMALL},
    "135M-wint8": {"method": "draft_model", "model": SMALL, "quantization": "wint8"},
    "135M-wint4": {"method": "draft_model", "model": SMALL, "quantization": "wint4"},
}
PASSAGE = (
    "The ferry left the harbour at six, an hour before the fog lifted. On deck, a retired surveyor named "
    "Olga counted the buoys and wrote each number in a green notebook. Her brother had sold the family "
    "orchard in March, and she meant to see the island once more before the new owners cut down the pear "
    "trees. At the landing she bought bread, two boiled eggs and a map that was forty years out of date. "
    "The road climbed past a chapel, a quarry and a field of goats, and ended at a gate that nobody had "
    "painted since the war."
)
CODE = """def summarise(orders, rate):
    totals = {}
    for order in orders:
        if order.cancelled or not order.items:
            continue
        amount = sum(item.price * item.count for item in order.items)
        if order.currency != "EUR":
            amount = round(amount * rate[order.currency], 2)
        totals[order.customer] = totals.get(order.customer, 0) + amount
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    return [(customer, amount) for customer, amount in ranked if amount > 0]
"""
TOPICS = ["tides", "vaccines", "inflation", "volcanoes", "chess", "bread", "radios", "glaciers"]
QUESTIONS = [
    form.format(topic) for form in ("Explain how {} work.", "Write a story about {}.") for topic in TOPICS
]


@dataclass(frozen=True)
class Workload:
    prompts: list[str]  # each round takes the next `streams` of them
    opening: str = ""  # of the answer, which keeps a small model to its task
    streams: int = 1
    temperature: float = 0


WORKLOADS = {
    "copy": Workload([f"Repeat this text word for word.\n\n{PASSAGE}"], "The ferry left"),
    "edit": Workload([f"Rename the function to report.\n\n```python\n{CODE}```"], "```python\ndef report("),
    "chat": Workload(QUESTIONS),
    "sampled": Workload(QUESTIONS, temperature=0.8),
    "16-streams": Workload(QUESTIONS, streams=16),
}


@dataclass(frozen=True)
class Answer:
    ids: list[int]
    sent: float
    first: float
    last: float


def ask(server: Server, workload: Workload, prompt: str, tokens: int) -> Answer:
    messages = [{"role": "user", "content": prompt}]
    body: dict[str, object] = {
        "model": server.model,
        "messages": messages,
        "max_tokens": tokens,
        "stream": True,
    }
    body |= {"temperature": workload.temperature, "seed": 1, "return_token_ids": True}
    if workload.opening:
        messages.append({"role": "assistant", "content": workload.opening})
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    ids: list[int] = []
    times = []
    with contextlib.closing(server.connect()) as connection:
        sent = time.perf_counter()
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"}
        )
        for line in connection.getresponse():
            if line.startswith(b"data: {") and (new := json.loads(line[6:])["choices"][0].get("token_ids")):
                ids += new
                times.append(time.perf_counter())
    return Answer(ids, sent, times[0], times[-1])


def run_round(server: Server, workload: Workload, number: int, tokens: int) -> list[Answer]:
    first = number * workload.streams
    prompts = [workload.prompts[(first + i) % len(workload.prompts)] for i in range(workload.streams)]
    with ThreadPoolExecutor(workload.streams) as pool:
        return list(pool.map(lambda prompt: ask(server, workload, prompt, tokens), prompts))


def speed(answers: list[Answer]) -> float:
    return sum(len(a.ids) - 1 for a in answers) / (
        max(a.last for a in answers) - min(a.first for a in answers)
    )


def first_token_ms(rounds: list[list[Answer]]) -> float:
    return 1000 * statistics.median(a.first - a.sent for answers in rounds for a in answers)


def drafts_so_far(server: Server) -> list[float]:
    return [server.metric(f"vllm:spec_decode_num_{kind}_tokens_total") for kind in ("accepted", "draft")]


def compare(plain: Server, drafting: Server, workload: Workload, rounds: int, tokens: int) -> str:
    before = drafts_so_far(drafting)
    results: dict[Server, list[list[Answer]]] = {plain: [], drafting: []}
    for number in range(rounds):
        for server in (plain, drafting)[:: 1 if number % 2 else -1]:
            results[server].append(run_round(server, workload, number, tokens))
        if [a.ids for a in results[plain][-1]] != [a.ids for a in results[drafting][-1]]:
            raise SystemExit("the two servers' tokens differ")
    accepted, drafted = (now - then for now, then in zip(drafts_so_far(drafting), before, strict=True))
    gains = [speed(ours) / speed(theirs) for theirs, ours in zip(*results.values(), strict=True)]
    return (
        f"{statistics.median(map(speed, results[plain])):.1f} | {statistics.median(gains):.2f} "
        f"({min(gains):.2f} to {max(gains):.2f}) | {accepted:.0f} of {drafted:.0f} | "
        f"{first_token_ms(results[plain]):.0f}, {first_token_ms(results[drafting]):.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--drafters", nargs="+", choices=DRAFTERS, default=list(DRAFTERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument(
        "--keys", type=json.loads, default={}, help="more keys of --speculative-config, as JSON"
    )
    arguments, flags = parser.parse_known_args()
    flags.append("--no-enable-prefix-caching")  # so that every round computes its prompt
    print(
        "| drafter | workload | plain tokens/s | gain | drafts accepted | first token, ms: plain, drafting |"
    )
    print("|---|---|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        plain = Server(arguments.model, *flags)
        stack.callback(plain.stop)
        for drafter in arguments.drafters:
            config = json.dumps(DRAFTERS[drafter] | arguments.keys)
            drafting = Server(arguments.model, *flags, "--speculative-config", config)
            stack.callback(drafting.stop)
            for name in arguments.workloads:
                figures = compare(plain, drafting, WORKLOADS[name], arguments.rounds, arguments.tokens)
                print(f"| {drafter} | {name} | {figures} |", flush=True)
            drafting.stop()


if __name__ == "__main__":
    main()
