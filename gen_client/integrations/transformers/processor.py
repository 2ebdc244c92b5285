"""The logits processor for a `model.generate()` call of your own."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from transformers import LogitsProcessor, StoppingCriteria

from gen_client.integrations.transformers.generate_call import GenerateCall, current_call
from gen_client.integrations.transformers.row_tracker import RowTracker
from gen_client.masking.follower import GuideFollower, extra_eos_ids, listed_ids
from gen_client.masking.masker import Masker, MaskSource
from gen_client.matcher import Matcher
from maskwire_proto.errors import TokenRejected


class MatcherSource(Protocol):
    """What the processor needs of a CompiledGuide."""

    def matcher(self, prefix: str, max_tokens: int | None) -> Matcher: ...


class GuideLogitsProcessor(LogitsProcessor):
    """Masks each row by its prompt's guide: one guide for all prompts, or one (or None) for each.

    It serves one `generate()` call at a time, and starts afresh for the next. Given `call`, it serves that one only,
    and adds its criteria to the call's at once.
    """

    def __init__(
        self,
        client: MaskSource,
        guides: Sequence[MatcherSource | None],
        *,
        prefix: str | Sequence[str] = "",
        max_tokens: int | None = None,
        call: GenerateCall | None = None,
    ) -> None:
        if not guides:
            raise ValueError("give one guide, or one for each prompt")
        prefixes = [prefix] * len(guides) if isinstance(prefix, str) else list(prefix)
        if len(guides) == 1:
            guides = list(guides) * len(prefixes)
        if len(prefixes) != len(guides):
            raise ValueError(f"there are {len(guides)} guides but {len(prefixes)} prefixes")
        self._client = client
        self._starts = [
            None if guide is None else guide.matcher(prefix=text, max_tokens=max_tokens)
            for guide, text in zip(guides, prefixes, strict=True)
        ]
        self._masker = Masker(client)
        self._rows: RowTracker[GuideFollower] | None = None
        self._call_config: Any = None
        self._requested_length = -1
        self._given_call = call
        if call is not None:
            self._add_criteria(call)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.dim() != 2:
            raise ValueError(
                "continuous batching shows a processor only the last token of each request, which is not enough: "
                "use model.generate(), or client.batch() in a loop of your own"
            )
        call = self._given_call or current_call()
        if call is not None and self._moves_last(call):
            return scores
        rows = self._rows
        is_same_call = (None if call is None else call.config) is self._call_config
        if not is_same_call or rows is None:
            rows = self._begin(input_ids, call)
        elif input_ids.shape[1] != self._requested_length:
            if not rows.follow(input_ids):
                rows = self._begin(input_ids, call)
            self._masker.request(rows.followers)
        self._requested_length = -1
        # A batch goes on for its live rows. If it has none, the tokens did not come through this processor.
        if all(row.rejected is not None for row in rows.followers):
            raise TokenRejected(
                f"the guide does not allow token {rows.followers[0].rejected}. Was the mask undone, "
                "or is this another generation? Outside model.generate(), make a processor for each."
            )
        return self._masker.apply(rows.followers, scores)

    def _moves_last(self, call: GenerateCall) -> bool:
        """Goes behind the caller's other processors, any of which could undo the mask, and says whether it had to.

        transformers is walking the list, so it reaches the new place within this step.
        """
        if call.config is self._call_config or self not in call.processors:
            return False
        others = [each for each in call.given_processors if not isinstance(each, GuideLogitsProcessor)]
        own = call.processors.index(self)
        last = max((at for at, each in enumerate(call.processors) if each in others), default=own)
        if last > own:
            if call.has_assistant:  # It has copied the list already.
                raise ValueError("with an assistant_model, put the guide's processor last among your processors")
            call.processors[own] = lambda input_ids, scores: scores
            call.processors.insert(last + 1, self)
        return last > own

    def _begin(self, input_ids: torch.Tensor, call: GenerateCall | None) -> RowTracker[GuideFollower]:
        if call is not None and call.has_foreign_assistant:
            raise ValueError("an assistant with another tokenizer cannot follow a guide: use one with the same")
        vocabulary = self._client.vocabulary
        extra_eos = extra_eos_ids(vocabulary, None if call is None else call.config.eos_token_id)

        def start(group: int) -> GuideFollower:
            matcher = self._starts[group]
            return GuideFollower(None if matcher is None else matcher.fork(), vocabulary, extra_eos)

        self._masker.wait()
        self._masker = Masker(self._client, extra_eos)
        prompt_length = input_ids.shape[1] if call is None else call.prompt_length
        self._rows = rows = RowTracker(start, len(self._starts), input_ids[:, :prompt_length])
        self._call_config = None if call is None else call.config
        rows.follow(input_ids)
        self._masker.request(rows.followers)
        if call is not None and call is not self._given_call:
            self._add_criteria(call)
        return rows

    def _add_criteria(self, call: GenerateCall) -> None:
        if unknown_eos := set(self._client.vocabulary.eos_ids) - set(listed_ids(call.config.eos_token_id)):
            call.criteria.append(_EndAtGuideEos(unknown_eos))
        if call.config.num_beams == 1:
            call.criteria.append(_RequestMasks(self))

    def _request(self, input_ids: torch.Tensor) -> None:
        if self._rows is not None and self._rows.follow(input_ids):
            self._masker.request(self._rows.followers)
            self._requested_length = input_ids.shape[1]


class _RequestMasks(StoppingCriteria):
    """Stops nothing. Criteria are the only hook between sampling a token and the forward pass that follows it."""

    def __init__(self, processor: GuideLogitsProcessor) -> None:
        self._processor = processor

    def __call__(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> Any:
        self._processor._request(input_ids)
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


class _EndAtGuideEos(StoppingCriteria):
    """Ends a row at an EOS of the client's that the generation config lacks."""

    def __init__(self, eos_ids: set[int]) -> None:
        self._eos_ids = torch.tensor(sorted(eos_ids))

    def __call__(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> Any:
        self._eos_ids = self._eos_ids.to(input_ids.device)
        return torch.isin(input_ids[:, -1], self._eos_ids)
