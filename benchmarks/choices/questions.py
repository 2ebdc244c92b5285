"""Each question is a prompt, its options and the right one. The texts are model-written and model-labelled."""

from itertools import product

from PIL import Image, ImageDraw

_TEXTS = {
    "What is the sentiment of this review?": {
        "positive": ["Best kettle I have owned.", "The staff were lovely.", "Five stars, works like a charm."],
        "negative": ["It broke after two days.", "Cold food and rude waiters.", "A waste of money."],
        "neutral": ["It is a box, as pictured.", "The parcel came on Tuesday.", "Neither good nor bad."],
    },
    "What is the topic of this headline?": {
        "Sports": ["United win the cup in extra time", "Sprinter breaks the 200 m record", "Coach quits after defeat"],
        "Business": ["Shares fall as profits shrink", "Two airlines agree to merge", "Bank raises its rates"],
        "Science and technology": ["Probe lands on a comet", "New chip halves power use", "Gene for sleep found"],
        "Politics": ["Senate passes the budget", "Prime minister calls an election", "Mayor loses a key vote"],
    },
    "What does this customer want?": {
        "refund": ["Give me my money back.", "I was charged twice, please repay one.", "I returned it. Pay me back."],
        "cancel subscription": ["Please end my plan.", "Stop renewing my membership.", "I want to unsubscribe."],
        "track order": ["Where is my parcel?", "Has it shipped yet?", "When will my shoes arrive?"],
        "reset password": ["I forgot my password.", "I cannot log in.", "Send me a new login link."],
    },
    "Which language is this?": {
        "French": ["Je ne sais pas où il habite.", "Il pleut depuis ce matin.", "Nous partons demain."],
        "German": ["Ich habe keinen Hunger.", "Der Zug kommt zu spät.", "Wir fahren morgen ab."],
        "Portuguese": ["Não sei onde ele mora.", "Obrigado pela ajuda.", "Nós vamos amanhã."],
        "Spanish": ["No sé dónde vive.", "Gracias por la ayuda.", "Nos vamos mañana."],
    },
    "How does the writer feel?": {
        "Happy.": ["I got the job!", "What a wonderful day.", "We are having a baby!"],
        "Sad.": ["My old dog died today.", "I miss her so much.", "Nobody came to my party."],
        "Angry.": ["How dare you touch my things!", "That driver cut me off again!", "I am sick of your lies."],
        "Afraid.": ["Someone is following me.", "I hear steps downstairs.", "The plane is shaking badly."],
    },
}
_COLOURS, _SHAPES = ("red", "green", "blue", "yellow"), ("circle", "square", "triangle")


def text_questions():
    for question, labelled in _TEXTS.items():
        for label, texts in labelled.items():
            yield from ((f"{question}\n\n{text}", list(labelled), label) for text in texts)


def image_questions():
    for colour, shape in product(_COLOURS, _SHAPES):
        image = Image.new("RGB", (128, 128), "white")
        sides = {"circle": 64, "square": 4, "triangle": 3}[shape]
        ImageDraw.Draw(image).regular_polygon((64, 64, 48), sides, fill=colour)
        for noun, names, right in (("colour", _COLOURS, colour), ("shape", _SHAPES, shape)):
            content = [{"type": "image", "image": image}, {"type": "text", "text": f"What {noun} is this?"}]
            options = {name: f" {name.title()}." for name in names}
            yield [{"role": "user", "content": content}], list(options.values()), options[right]
