"""How often greedy search picks the right option of a `Choice`, with and without `weigh`."""

from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

from benchmarks.choices.questions import image_questions, text_questions
from gen_client import Choice, MaskClient, generate
from harness.tables import table


def right(model, client, questions, weigh):
    prompts, options, answers = zip(*questions, strict=True)
    results = generate(model, client, prompts, guide=list(map(Choice, options)), weigh=weigh)
    return f"{sum(result.text == answer for result, answer in zip(results, answers, strict=True))} of {len(answers)}"


def main():
    rows = []
    for name in ("SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct", "SmolVLM-256M-Instruct"):
        path, sees = f"HuggingFaceTB/{name}", "VLM" in name
        model = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_pretrained(path, dtype="bfloat16")
        reader = (
            AutoProcessor.from_pretrained(path, do_image_splitting=False)
            if sees
            else AutoTokenizer.from_pretrained(path)
        )
        client, questions = MaskClient(reader), list(image_questions() if sees else text_questions())
        rows.append((name, *(right(model, client, questions, weigh) for weigh in (True, False))))
    table(["Right", "the defaults", "weigh=False"], rows)


if __name__ == "__main__":
    main()
