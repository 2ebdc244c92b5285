"""Free text in which each <e> must be followed by a child of the keyword that followed the last one."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import AnyOf, Concat, MaskClient, Text, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

TREE = {
    "animal": {"bird": {"owl": {}, "gull": {}}, "fish": {"cod": {}, "eel": {}}},
    "plant": {"tree": {"oak": {}, "pine": {}}, "flower": {}},
}


def walk(children):
    if not children:
        return Text()
    keywords = AnyOf(*(Concat(keyword, walk(below)) for keyword, below in children.items()))
    return AnyOf(Text(excluding=["<e>"]), Concat(Text(until="<e>"), keywords))


prompt = (
    "An oak is a <e>plant, more exactly a <e>tree, more exactly an <e>oak.\n"
    "A cod is an <e>animal, more exactly a <e>fish, more exactly a <e>cod.\n"
    "An owl is an <e>"
)
result = generate(model, client, prompt, raw=True, guide=walk(TREE), prefix="<e>", stop="\n", max_new_tokens=24)
print("<e>" + result.text.strip())
