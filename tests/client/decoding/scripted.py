"""A model that writes what a script says, on top of a real architecture, so that caches and masks are real."""

import torch

from gen_client.tokens.spelling import token_index


class Scripted(torch.nn.Module):
    """Put in as the model's head. After each end of its text that is a key, it wants that key's value, and then EOS.

    The longest key counts, with as much of its value as is written. A value may be a dict of texts and probabilities.
    It reads each position's text from the attention mask and the tokens that it was fed, as attention would.
    """

    def __init__(self, model, client, script):
        super().__init__()
        self._vocabulary, self._index, self._width = (
            client.vocabulary,
            token_index(client.vocabulary),
            model.config.vocab_size,
        )
        values = {key: value if isinstance(value, dict) else {value: 1.0} for key, value in script.items()}
        self._rules = [(key.encode(), text.encode(), p) for key, texts in values.items() for text, p in texts.items()]
        self._texts = []
        self.passes = 0
        model.lm_head = self
        model.model.register_forward_hook(self._read, with_kwargs=True)
        # The last layer's values carry the token ids, so that they are cropped, hidden and moved as the cache is.
        self._layer = model.config.num_hidden_layers - 1

    def _read(self, _, __, inputs, output):
        ids, mask = inputs["input_ids"], inputs.get("attention_mask")
        values = inputs["cache"].layers[self._layer].values
        values[:, 0, -ids.shape[1] :, 0] = ids
        columns = values[:, 0, :, 0].long()
        sees = torch.ones(ids.shape[1], columns.shape[1]).tril(columns.shape[1] - ids.shape[1]).bool()
        if mask is not None:
            sees = mask[:, 0] == 0 if mask.ndim == 4 else sees & mask[:, None].bool()
        sees = sees.expand(len(ids), -1, -1)
        self._texts = [[row[each].tolist() for each in seen] for row, seen in zip(columns, sees, strict=True)]
        self.passes += 1

    def forward(self, hidden):
        return torch.stack(
            [torch.stack(list(map(self._chances, row[-hidden.shape[1] :]))) for row in self._texts]
        ).log()

    def _chances(self, token_ids):
        text = b"".join(self._vocabulary.tokens[token_id] for token_id in token_ids)
        fitting = [
            (len(key) + size, value[size:], p)
            for key, value, p in self._rules
            for size in range(len(value) + 1)
            if text.endswith(key + value[:size])
        ]
        longest = max((length for length, _, _ in fitting), default=0)
        if any(rest for length, rest, _ in fitting if length == longest):
            fitting = [each for each in fitting if each[1] or each[2] < 1]  # A key that goes on outranks one that ends.
        row = torch.full([self._width], 1e-9)
        row[self._vocabulary.eos_ids[0]] = 1e-8 if fitting else 1
        row[self._index.first_token(b"0")] = 1e-7  # What masks alone would leave a model that is done with a number.
        for length, rest, p in fitting:
            if length == longest:
                row[self._index.first_token(rest) if rest else self._vocabulary.eos_ids[0]] += p
        return row / row.sum()
