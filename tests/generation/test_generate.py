"""Text generation, from Python and from both programs."""

import itertools
import json
import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onrush
import pytest
from tiny_models import (
    BEGIN,
    CONTEXT,
    END,
    decoder,
    decoder_feed,
    empty_caches,
    fused_decoder,
    merged_decoder,
    parse,
    program,
    reference,
    save,
)

# After "!" come "é€" and the end. After "?" comes one of three letters.
SCRIPT = [ord("!"), *"é€".encode(), END]
ODDS = {"x": 0.6, "y": 0.3, "z": 0.1}


def greedy(prompt, count):
    """By onnxruntime, which sees the whole sequence each time."""
    run, ids = reference(decoder()), list(prompt)
    for _ in range(count):
        ids.append(int(run(decoder_feed(np.array([ids])) | empty_caches(1))["logits"][0, -1].argmax()))
    return ids[len(prompt) :]


def ids_of(generation):
    return [token.id for token in generation]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    follows = {token: {after: 0} for token, after in itertools.pairwise(SCRIPT)}
    follows["\ufffd".encode()[-1]] = {ord("x"): 0}
    follows[ord("?")] = {ord(letter): math.log(odds) for letter, odds in ODDS.items()}
    return onrush.compile(save(decoder(follows=follows), tmp_path_factory.mktemp("scripted")))


@pytest.mark.parametrize("prompt", ["a", "The old mill", "long " * 58], ids=["short", "plain", "two chunks"])
def test_greedy_tokens_are_those_of_the_graph(session, prompt):
    generation = session.generate(prompt, max_tokens=20)
    assert generation.prompt_ids == [BEGIN, *prompt.encode()]
    assert generation.finish is None
    assert ids_of(generation) == greedy(generation.prompt_ids, 20)
    assert generation.finish == "max_tokens"


@pytest.mark.parametrize("command", [["onrush", "generate"], ["onrush-generate"]], ids=" ".join)
def test_the_programs_generate_from_the_artifact_alone(artifact, command):
    arguments = [*command, artifact, "--prompt", "mill", "--max-tokens", 12, "--temperature", 0, "--threads", 2]
    report = json.loads(program(*arguments, "--json").stdout)
    assert report["ids"] == greedy([BEGIN, *b"mill"], 12)
    assert report["text"] == bytes(report["ids"]).decode(errors="replace").rstrip("\ufffd")
    assert report["prefill_tokens_per_s"] > 0 < report["decode_tokens_per_s"]
    assert program(*arguments).stdout == report["text"].replace("\r\n", "\n").replace("\r", "\n") + "\n"


@pytest.mark.parametrize(
    "options",
    [{"disable": "state"}, {"disable": ["simplify", "fusion"]}, {"dim": {"batch": 1, "new": (1, 3), "past": (0, 15)}}],
    ids=str,
)
def test_ports_of_any_name_and_other_options_give_the_same_tokens(tmp_path, options):
    session = onrush.InferenceSession(save(decoder(names="ijlo"), tmp_path), **options)
    generation = session.generate("The mill", max_tokens=10)
    assert ids_of(generation) == greedy(generation.prompt_ids, 6 if "dim" in options else 10)


def test_a_merged_export_generates(tmp_path):
    generation = onrush.InferenceSession(save(merged_decoder(), tmp_path)).generate("The mill", max_tokens=10)
    assert ids_of(generation) == greedy(generation.prompt_ids, 10)


def test_a_cache_inside_a_fused_attention_is_found(tmp_path):
    generation = onrush.InferenceSession(save(fused_decoder(), tmp_path)).generate("The mill", max_tokens=10)
    ids = np.array([generation.prompt_ids + ids_of(generation)])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)} | dict.fromkeys("ab", np.zeros((1, 1, 0, 8), "f"))
    assert reference(fused_decoder())(feed)["logits"][0, -11:-1].argmax(1).tolist() == ids[0, -10:].tolist()


def test_only_the_last_position_reaches_the_head(tmp_path):
    stages = onrush.compile(save(decoder(), tmp_path), tmp_path / "stages", emit="graph")
    products = [line for line in (stages / "generate_optimized.txt").read_text().splitlines() if "= contract" in line]
    assert "float32[1, 1, 258]" in products[-1]


def test_chat_uses_the_template(session, artifact):
    expected = [BEGIN, *b"[USER] Hi", END, *b"\n[ASSISTANT] "]
    assert session.generate(" Hi ", chat=True).prompt_ids == expected
    done = program("onrush-generate", artifact, "--chat", "--prompt", "Hi", "--max-tokens", 0, "--json")
    assert json.loads(done.stdout)["prompt_ids"] == expected
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "Hi"}]
    assert session.generate(messages).prompt_ids == [BEGIN, *b"[SYSTEM] S", END, *b"\n", *expected[1:]]


def test_characters_come_whole_and_a_stop_token_ends_the_text(scripted):
    generation = onrush.InferenceSession(scripted).generate("!")
    pieces = list(zip(SCRIPT[1:], ["", "é", "", "", "€", ""], strict=True))
    assert [(token.id, token.text) for token in generation] == pieces
    assert (generation.finish, list(generation)) == ("stop", [])
    # The prompt's own U+FFFD is not repeated, and a character that it began is completed.
    assert next(onrush.InferenceSession(scripted).generate("\ufffd", max_tokens=1)).text == "x"
    assert next(onrush.InferenceSession(scripted).generate(SCRIPT[:2])).text == "é"
    for count, text in (4, "é\n"), (9, "é€\n"):
        assert program("onrush-generate", scripted, "--prompt", "!", "--max-tokens", count).stdout == text


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [6, 3, 1]),
        ({"temperature": 0.5}, [36, 9, 1]),
        ({"top_k": 2}, [6, 3, 0]),
        ({"top_p": 0.8}, [6, 3, 0]),
        ({"top_k": 2, "top_p": 0.65}, [1, 0, 0]),
    ],
    ids=str,
)
def test_samples_follow_the_logits(scripted, options, weights):
    session, draws = onrush.InferenceSession(scripted), 2000
    counts = Counter(next(session.generate("?", seed=seed, **options)).text for seed in range(draws))
    for letter, weight in zip(ODDS, weights, strict=True):
        share = weight / sum(weights)
        assert abs(counts[letter] - draws * share) <= 4 * math.sqrt(draws * share * (1 - share))


def test_a_seed_repeats_a_generation(session, artifact):
    first, again, other = (ids_of(session.generate("a", max_tokens=30, seed=seed)) for seed in (5, 5, 6))
    assert first == again != other
    done = program("onrush-generate", artifact, "--prompt", "a", "--max-tokens", 30, "--seed", 5, "--json")
    assert json.loads(done.stdout)["ids"] == first


def test_the_end_of_the_context_stops_cleanly(session, artifact):
    for room in 0, 1, 5:
        generation = session.generate([7] * (CONTEXT - room), max_tokens=100)
        assert (len(list(generation)), generation.finish) == (room, "context")
    done = program("onrush-generate", artifact, "--prompt", "a")
    assert (done.returncode, done.stderr) == (0, "stopped: the model's context of 320 tokens is full\n")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--prompt", ""], 1, "the prompt is empty"),
        (["--prompt", "", "--chat"], 1, "the prompt is empty"),
        (["--prompt", "a" * CONTEXT], 1, "the prompt has 321 tokens, which is longer than the model's context of 320"),
        (["--prompt", "a", "--temperature", "-1"], 2, "the temperature must be 0 or more"),
        (["--prompt", "a", "--top-p", "nan"], 2, "top-p must be from 0 to 1"),
    ],
)
def test_the_command_line_refuses_bad_prompts_and_options(artifact, arguments, status, message):
    done = program("onrush", "generate", artifact, *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_python_refuses_bad_prompts_and_options(session):
    for prompt, options in ([], {}), (b"a", {}), ([-1], {}), ([{"role": "user"}], {}), ("a", {"max_tokens": -1}):
        with pytest.raises(onrush.InvalidArgument):
            session.generate(prompt, **options)
    generation = session.generate([1000])
    with pytest.raises(onrush.InvalidArgument, match="index 1000 is out of range"):
        next(generation)
    assert (list(generation), generation.finish) == ([], None)


def test_the_files_beside_a_model_are_part_of_its_cache_key(tmp_path):
    def generate(*arguments, **files):
        model = save(decoder(), tmp_path / "repository", **files)
        (model.parent / "onnx").mkdir(exist_ok=True)
        moved = model.replace(model.parent / "onnx" / model.name)
        return program("onrush", "generate", moved, "--prompt", "mill", "--json", *arguments)

    assert "put its tokenizer.json beside the ONNX file" in generate(tokenizer=None).stderr
    assert "the model's tokenizer.json cannot be used" in generate(tokenizer={"model": 1}).stderr
    expected = greedy([BEGIN, *b"mill"], 3)
    files = {"tokenizer_config": {}, "generation_config": {"eos_token_id": [END, expected[-1]]}}
    assert json.loads(generate(**files).stdout)["ids"] == expected[: expected.index(expected[-1]) + 1]
    assert "the model has no chat template" in generate("--chat", **files).stderr


def test_a_model_that_is_no_decoder_is_refused():
    session = onrush.InferenceSession(parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString())
    with pytest.raises(onrush.UnsupportedModel, match="cannot generate text: it has no cache"):
        session.generate("a")


def test_only_the_generator_reads_the_tokenizer(artifact, tmp_path):
    damaged = tmp_path / "damaged.rush"
    damaged.write_bytes(artifact.read_bytes().replace(b"TemplateProcessing", b"TemplateProcessinG"))
    session = onrush.InferenceSession(damaged)
    with pytest.raises(onrush.InvalidModel, match=r"the checksum of its tokenizer\.json does not match"):
        session.generate("a")


def test_generations_do_not_disturb_each_other(session):
    prompts = [f"prompt {number}" for number in range(6)]
    alone = [ids_of(session.generate(prompt, max_tokens=40)) for prompt in prompts]
    in_turns = zip(*(session.generate(prompt, max_tokens=40) for prompt in prompts), strict=True)
    assert [ids_of(tokens) for tokens in zip(*in_turns, strict=True)] == alone
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda prompt: ids_of(session.generate(prompt, max_tokens=40)), prompts)) == alone


def test_memory_stays_flat_over_a_thousand_generations(session):
    def resident_after(count):
        for seed in range(count):
            list(session.generate(f"prompt {seed} " * (1 + seed % 9), max_tokens=8, seed=seed))
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_after(100)
    assert resident_after(1000) - before < 1 << 20
