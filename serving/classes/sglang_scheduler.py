"""The calls that SGLang's scheduler makes for guided requests, around its own GrammarManager."""

import contextlib
import itertools
from array import array
from types import SimpleNamespace

import torch
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.sampling_params import SamplingParams
from transformers import AutoConfig, AutoTokenizer

from gen_client.integrations.sglang.proof import mask_logits
from gen_client.integrations.sglang.scheduler import Req


@contextlib.contextmanager
def server_settings(**fields):
    load_plugins()
    with (
        get_context().override_server_args(grammar_backend="maskwire", **fields),
        get_parallel().override(pp_rank=0, tp_rank=0),
    ):
        yield


class Scheduler:
    def __init__(self, model, group=None, rank=0):
        config, self.tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
        self.tokenizer.additional_stop_token_ids = None
        self.model_config = SimpleNamespace(
            vocab_size=config.vocab_size, hf_eos_token_id=set(config.eos_token_id), think_end_ids=None
        )
        self.server_args, self.dp_tp_cpu_group, self.pp_group = None, group, None
        self.dp_tp_group = SimpleNamespace(world_size=2 if group else 1, first_rank=0, is_first_rank=rank == 0)
        self.manager, self._names = GrammarManager(self), map(str, itertools.count())

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def params(self, **sampling):
        params = SamplingParams(**{"max_new_tokens": 200} | sampling)
        params.normalize(self.tokenizer)
        return params

    def add(self, prompt="Go.", reasons=False, params=None, **sampling):
        params = params or self.params(**sampling)
        eos_ids = self.model_config.hf_eos_token_id
        req = Req(next(self._names), prompt, array("q", self.encode(prompt)), params, eos_token_ids=eos_ids)
        req.tokenizer, req.vocab_size, req.require_reasoning = self.tokenizer, self.model_config.vocab_size, reasons
        if self.manager.process_req_with_grammar(req):
            while not self.manager.get_ready_grammar_requests():
                pass
            if self.manager.has_waiting_grammars():  # From 1.0, the scheduler takes it out.
                from sglang.srt.managers.scheduler_components.request_list import IndexedReqList, ListKind, move

                move([req], IndexedReqList(ListKind.GRAMMAR, abort=print))
        if req.to_finish:
            raise ValueError(req.to_finish.message)
        return req

    def logits(self, *reqs):
        mask_logits([req.grammar for req in reqs], logits := torch.zeros(len(reqs), self.model_config.vocab_size))
        return logits

    def allowed(self, req):
        return torch.nonzero(self.logits(req)[0] == 0).flatten().tolist()

    def take(self, req, token):
        req.output_ids.append(token)
        req.grammar.accept_token(token)
        req.update_finish_state()

    def writes(self, req, text):
        for token in self.encode(text):
            if req.finished() or self.logits(req)[0, token] != 0:
                return False
            self.take(req, token)
        return True
