"""In place of vLLM's GPU worker: transformers' forward pass, the engine's masks, and drafts from repeated tokens.

A step's tokens are packed into one sequence, and only attention tells the requests apart.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import AttentionInterface, AutoModelForCausalLM
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


@dataclass
class Sequence:
    tokens: list[int]
    temperature: float
    logit_bias: dict[int, float]
    unscheduled: int
    """The prompt's tokens that the scheduler has yet to count. All are computed with its last chunk."""
    cached: int = 0
    layers: dict = field(default_factory=dict)
    draft: list[int] = field(default_factory=list)


def attend(module, query, key, value, attention_mask, scaling=None, *, packed, **_):
    outputs, sizes = [], [count for _, count in packed]
    parts = (tensor.split(sizes, dim=2) for tensor in (query, torch.cat([key, value])))
    for (sequence, count), queries, pairs in zip(packed, *parts, strict=True):
        if sequence.cached:
            pairs = torch.cat([sequence.layers[module.layer_idx][:, :, : sequence.cached], pairs], dim=2)
        sequence.layers[module.layer_idx] = pairs
        seen = torch.ones(count, pairs.shape[2], dtype=torch.bool).tril(sequence.cached) if count > 1 else None
        outputs.append(
            torch.nn.functional.scaled_dot_product_attention(
                queries, pairs[:1], pairs[1:], seen, scale=scaling, enable_gqa=True
            )
        )
    return torch.cat(outputs, dim=2).transpose(1, 2), None


class StandInWorker(WorkerBase):
    def init_device(self):
        self.sequences, self.step = {}, None

    def load_model(self, **_):
        AttentionInterface.register("packed", attend)
        self.model = AutoModelForCausalLM.from_pretrained(
            self.model_config.model, dtype=torch.float32, attn_implementation="packed"
        )

    def get_kv_cache_layer_configs(self):
        return {}

    def get_supported_kv_cache_layouts(self):
        return [layout.name for layout in KVCacheLayout]

    def initialize_from_config(self, config):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self):
        return ("generate",)

    def execute_model(self, step):
        for name in step.finished_req_ids:
            self.sequences.pop(name, None)
        for new in step.scheduled_new_reqs:
            prompt = list(new.prefill_token_ids)
            unscheduled = len(prompt) - new.num_computed_tokens
            sampling = new.sampling_params
            self.sequences[new.req_id] = Sequence(prompt, sampling.temperature, sampling.logit_bias or {}, unscheduled)
        self.step = step
        return None if step.total_num_scheduled_tokens else EMPTY_MODEL_RUNNER_OUTPUT

    @torch.inference_mode()
    def sample_tokens(self, grammar):
        masks, drafts = {}, {}
        if grammar is not None:
            guided = grammar.structured_output_request_ids
            masks = dict(zip(guided, np.split(grammar.grammar_bitmask, len(guided)), strict=True))
        for name, count in self.step.num_scheduled_tokens.items():
            sequence = self.sequences[name]
            sequence.unscheduled -= count
            if sequence.unscheduled <= 0:
                drafts[name] = sequence.draft[: len(self.step.scheduled_spec_decode_tokens.get(name, ()))]
        sampled = {
            name: self._sample(self.sequences[name], drafts[name], scores, masks.get(name))
            for name, scores in zip(drafts, self._scores(drafts) if drafts else (), strict=True)
        }
        names = list(self.step.num_scheduled_tokens)
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=[sampled.get(name, []) for name in names])

    def _scores(self, drafts):
        tokens, positions, kept, packed = [], [], [], []
        for name, draft in drafts.items():
            sequence = self.sequences[name]
            fed = sequence.tokens[sequence.cached :] + draft
            tokens += fed
            positions += range(sequence.cached, sequence.cached + len(fed))
            kept += range(len(tokens) - len(draft) - 1, len(tokens))
            packed.append((sequence, len(fed)))
        output = self.model(
            torch.tensor([tokens]),
            position_ids=torch.tensor([positions]),
            logits_to_keep=torch.tensor(kept),
            use_cache=False,
            packed=packed,
        )
        return output.logits[0].split([len(draft) + 1 for draft in drafts.values()])

    def _sample(self, sequence, draft, scores, masks):
        taken = []
        for at, logits in enumerate(scores):
            for token, bias in sequence.logit_bias.items():
                logits[token] += bias
            if masks is not None:
                bits = np.unpackbits(masks[at].view(np.uint8), count=len(logits), bitorder="little")
                logits = logits.masked_fill(torch.from_numpy(bits == 0), -torch.inf)
            heat = sequence.temperature
            taken.append(int(torch.multinomial((logits / heat).softmax(0), 1) if heat else logits.numpy().argmax()))
            if taken[-1:] != draft[at : at + 1]:
                break
        sequence.tokens += taken
        sequence.cached = len(sequence.tokens) - 1
        if self.speculative_config:
            *before, last = sequence.tokens
            start = len(before) - before[::-1].index(last) if last in before else len(sequence.tokens)
            sequence.draft = sequence.tokens[start : start + self.speculative_config.num_speculative_tokens]
        return taken

    def take_draft_token_ids(self):
        return DraftTokenIds(list(self.sequences), [list(sequence.draft) for sequence in self.sequences.values()])
