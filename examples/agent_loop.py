"""Let a model call Python functions, give it their results, and go on until it answers."""

from typing import Literal

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import MaskClient, Tools, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))


def get_temperature(city: Literal["Lisbon", "Oslo"]) -> str:
    """The temperature in a city now.

    Args:
        city: Where to measure.
    """
    return {"Lisbon": "It is 24 degrees in Lisbon.", "Oslo": "It is 9 degrees in Oslo."}[city]


functions = {function.__name__: function for function in [get_temperature]}
chat = [{"role": "user", "content": "How warm is it in Oslo?"}]
# A capable model needs only "auto". A small one is made to start with a call, and the last turn allows none.
for choice in ("required", "auto", "none"):
    guide = Tools(functions.values(), choice=choice, parallel=False)
    result = generate(model, client, chat, guide=guide, fit=True, max_new_tokens=48)
    chat.append(result.message)
    if not result.tool_calls:
        break
    for call in result.tool_calls:
        output = functions[call.name](**call.arguments)
        print(f"{call.name}({call.arguments}) -> {output}")
        chat.append({"role": "tool", "tool_call_id": call.id, "content": output})
print("Answer:", chat[-1]["content"])
