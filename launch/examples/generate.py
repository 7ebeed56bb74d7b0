"""Completes prompts, streams an answer and searches with beams, all in this process.

python3 launch/examples/generate.py [MODEL]
"""

import sys

from baton import LLM, BeamSearchParams, SamplingParams

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

with LLM(model) as llm:
    prompts = ["The capital of France is", "Once upon a time"]
    for result in llm.generate(prompts, SamplingParams(temperature=0.8, seed=1, max_tokens=24)):
        print(f"completion: {result.prompt!r} -> {result.outputs[0].text!r}")

    question = [{"role": "user", "content": "Why is the sky blue?"}]
    print("answer: ", end="")
    for piece in llm.stream(question, SamplingParams(temperature=0, max_tokens=48)):
        print(piece, end="", flush=True)
    print()

    for beam in llm.beam_search(prompts[0], BeamSearchParams(beam_width=3, max_tokens=8))[0].sequences:
        print(f"beam: {beam.cum_logprob:.2f} {beam.text!r}")
