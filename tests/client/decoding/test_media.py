import base64
import io
import json
import pickle

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

from gen_client import Choice, MaskClient, PromptCache, Regex, generate, score, stream
from gen_client.cli.main import main

VISION, SPEECH = "HuggingFaceTB/SmolVLM-256M-Instruct", "openai/whisper-tiny"
WORDS = Regex(r" It is a (red|blue) square of \d\.")
RED, BLUE = (Image.new("RGB", (40, 30), colour) for colour in ("red", "blue"))
TONE = np.sin(np.arange(8000, dtype=np.float32) / 5)


def chat(*parts, role="user"):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return [{"role": role, "content": content}]


def image(source):
    return {"type": "image", "image": source}


@pytest.fixture(scope="module")
def seeing():
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 64}, "image_seq_len": 1}
    return MaskClient(transformers.AutoProcessor.from_pretrained(VISION, do_image_splitting=False, **sizes))


@pytest.fixture(scope="module")
def vision_model():
    config = transformers.AutoConfig.from_pretrained(VISION)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config.text_config.update(sizes | {"num_key_value_heads": 2, "head_dim": 8})
    config.vision_config.update(sizes | {"image_size": 64})
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


@torch.no_grad()
def own_logprobs(model, processor, prompt, token_ids):
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(prompt, **options)
    ids = torch.cat([inputs["input_ids"], torch.tensor([token_ids])], dim=1)
    logits = model(input_ids=ids, pixel_values=inputs.get("pixel_values")).logits[0, -len(token_ids) - 1 : -1]
    return logits.log_softmax(dim=-1)[range(len(token_ids)), token_ids].tolist()


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"do_sample": True, "num_return_sequences": 2}], ids=str)
def test_each_row_sees_its_own_images(vision_model, seeing, options):
    chats = [chat(image(RED), "What?"), chat("And", image(BLUE), "or", image(RED), "these?"), chat("No image")]
    results = generate(vision_model, seeing, chats, guide=WORDS, **options)
    prompts = [each for each in chats for _ in range(options.get("num_return_sequences", 1))]
    for prompt, result in zip(prompts, results, strict=True):
        expected = own_logprobs(vision_model, seeing.processor, prompt, result.token_ids)
        assert result.logprobs == pytest.approx(expected, abs=1e-3)


def test_scores_see_the_image(vision_model, seeing):
    chats, options = [chat(image(RED), "What?"), chat(image(BLUE), "What?")], [" Red", " Dark blue"]
    for prompt, scores in zip(chats, score(vision_model, seeing, chats, options), strict=True):
        encoded = [seeing.tokenizer.encode(option, add_special_tokens=False) for option in options]
        expected = [sum(own_logprobs(vision_model, seeing.processor, prompt, ids)) for ids in encoded]
        assert [item.logprob for item in scores] == pytest.approx(expected, abs=1e-3)


def test_every_spelling_gives_the_same(vision_model, seeing, tmp_path):
    RED.save(path := tmp_path / "red.png")
    url = "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "input_image", "image_url": url}]
    parts += [{"type": "image", "path": path}, image(path.read_bytes())]
    expected = generate(vision_model, seeing, chat(image(RED), "What?"), guide=WORDS, stop="square")
    for part in parts:
        pieces = stream(vision_model, seeing, chat(part, "What?"), guide=WORDS, stop="square")
        assert "".join(pieces) == expected.text and pieces.generation == expected
    as_parts = generate(vision_model, seeing, chat("What?"), guide=WORDS)
    assert generate(vision_model, pickle.loads(pickle.dumps(seeing)), "What?", guide=WORDS) == as_parts


def test_text_parts_reach_a_text_model(tiny_model, embedded):
    expected = generate(tiny_model, embedded, "One two", max_new_tokens=2)
    assert generate(tiny_model, embedded, chat("One", " two"), max_new_tokens=2) == expected
    with pytest.raises(ValueError, match=r"MaskClient\(processor\)"):
        generate(tiny_model, embedded, chat(image(RED), "What?"))


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (chat({"type": "audio", "audio": TONE}), "cannot reach the model"),
        (chat({"type": "video", "url": "a.mp4"}), "cannot reach the model"),
        (chat({"type": "image"}), "needs one source"),
        (chat(image("missing.png")), "missing.png"),
        ([{"role": "user", "content": "What?", "images": [RED]}], "would not reach"),
    ],
)
def test_what_cannot_reach_the_model_is_refused(vision_model, seeing, prompt, message):
    with pytest.raises(ValueError, match=message):
        generate(vision_model, seeing, prompt)


def test_an_image_that_the_template_drops_is_refused(vision_model, seeing):
    template = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    with pytest.raises(ValueError, match="no place for an image"):
        generate(vision_model, seeing, chat(image(RED), "What?"), chat_template_kwargs={"chat_template": template})


def test_a_real_model_tells_colours_apart():
    model = transformers.AutoModelForImageTextToText.from_pretrained(VISION, dtype=torch.float32)
    client = MaskClient(transformers.AutoProcessor.from_pretrained(VISION, do_image_splitting=False))
    chats = [chat(image(RED), "What colour is this?"), chat(image(BLUE), "Name the colour.")]
    results = generate(model, client, chats, guide=Regex(r" The colour is (red|blue)\."))
    assert [result.spans("red|blue")[0].text for result in results] == ["red", "blue"]


def test_speech_reaches_a_recogniser():
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(
        transformers.AutoConfig.from_pretrained(SPEECH, **sizes)
    ).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.generation_config = transformers.GenerationConfig.from_pretrained(SPEECH)
    client = MaskClient(processor := transformers.AutoProcessor.from_pretrained(SPEECH))
    soundfile.write(wav := io.BytesIO(), TONE[::2], 16000, format="WAV", subtype="FLOAT")
    spoken = {
        "type": "input_audio",
        "input_audio": {"data": base64.b64encode(wav.getvalue()).decode(), "format": "wav"},
    }
    chats, guide = [chat({"type": "audio", "audio": TONE}), chat(spoken)], Choice(["yes please", "no"])
    start = client.tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    for options in ({}, {"num_beams": 2}):
        results = generate(model, client, chats, guide=guide, language="de", **options)
        for clip, result in zip([TONE, TONE[::2]], results, strict=True):
            features, ids = processor(clip, sampling_rate=16000, return_tensors="pt"), result.token_ids
            logits = model(**features, decoder_input_ids=torch.tensor([start + ids])).logits[0, 3:-1]
            assert result.value in guide.options
            assert result.logprobs == pytest.approx(logits.log_softmax(-1)[range(len(ids)), ids].tolist(), abs=1e-3)
    for parts, message in [
        ([spoken, "Say it"], "reads no text"),
        ([{"type": "audio", "audio": np.tile(TONE, 70)}], "hears 30 s"),
        ([{"type": "audio", "audio": {"array": TONE, "sampling_rate": 8000}}], "8000 Hz"),
    ]:
        with pytest.raises(ValueError, match=message):
            generate(model, client, chat(*parts))


def test_the_command_line_passes_images_on(vision_model, seeing, tmp_path, capsys):
    vision_model.save_pretrained(tmp_path)
    seeing.processor.save_pretrained(tmp_path)
    RED.save(tmp_path / "red.png")
    prompt = chat({"type": "image_url", "image_url": {"url": str(tmp_path / "red.png")}}, "Colour?")
    (tmp_path / "chats.jsonl").write_text(json.dumps(prompt))
    files = ["--model", str(tmp_path), "--prompts", str(tmp_path / "chats.jsonl")]
    assert main(["generate", *files, "--regex", "[a-z]{4}", "--spans", ".+", "--fetch-media"]) == 0
    (span,) = json.loads(capsys.readouterr().out)["spans"]
    expected = generate(vision_model, seeing, prompt, guide=Regex("[a-z]{4}"), fetch_media=True).spans(".+")[0]
    assert span["logprob"] == pytest.approx(expected.logprob, abs=1e-3)


def test_text_beside_an_image_stays_text(vision_model, seeing):
    seen, text = [], "<image><end_of_utterance>"
    watch = [lambda ids, scores: seen.append(ids.tolist()) or scores]
    chats = [chat(image(RED), text), chat(image(RED), "What?")]
    results = generate(vision_model, seeing, chats, logits_processor=watch, max_new_tokens=1)
    special = seeing.vocabulary.special_ids - {seeing.tokenizer.pad_token_id}
    forged, plain = ([token for token in row if token in special] for row in seen[0])
    assert forged == plain and text in seeing.tokenizer.decode(seen[0][0])
    expected = own_logprobs(vision_model, seeing.processor, chats[1], results[1].token_ids)
    assert results[1].logprobs == pytest.approx(expected, abs=1e-3)


def test_a_string_is_opened_or_fetched_only_if_the_caller_says_so(vision_model, seeing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("red.png", "redd"):  # The second is also base64.
        RED.save(name, format="png")
    expected = generate(vision_model, seeing, chat(image(RED), "What?"), guide=WORDS)
    for source in ("red.png", "redd", base64.b64decode("redd"), "http://127.0.0.1:1/red.png"):
        message = "fetch_media=True" if source[-4:] == ".png" else "cannot use"
        with pytest.raises(ValueError, match=message):
            generate(vision_model, seeing, chat(image(source), "What?"), guide=WORDS)
        with pytest.raises(ValueError, match=message):
            score(vision_model, seeing, chat(image(source), "What?"), ["a", "b"])
    assert generate(vision_model, seeing, chat(image("red.png"), "What?"), guide=WORDS, fetch_media=True) == expected


def test_a_cache_is_never_used_across_images(vision_model, seeing):
    cache = PromptCache()
    for prompt in (chat("What?"), chat(image(RED), "What?"), chat(image(BLUE), "What?"), chat("What?")):
        result = generate(vision_model, seeing, prompt, guide=WORDS, cache=cache)
        expected = own_logprobs(vision_model, seeing.processor, prompt, result.token_ids)
        assert result.logprobs == pytest.approx(expected, abs=1e-3)


def test_a_processor_is_given_no_option_that_its_template_lacks(vision_model, monkeypatch):
    warnings = []
    monkeypatch.setattr(transformers.processing_utils.logger, "warning", warnings.append)
    client = MaskClient(transformers.AutoProcessor.from_pretrained(VISION))
    generate(vision_model, client, "Hello", guide=WORDS, max_new_tokens=1)
    assert not warnings
