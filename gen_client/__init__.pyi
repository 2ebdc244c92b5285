import maskwire_proto.errors as _errors

from .backtracking.rewriting import Ban as Ban
from .backtracking.rewriting import Replace as Replace
from .batch import Batch as Batch
from .batch import BatchResult as BatchResult
from .client import CompiledGuide as CompiledGuide
from .client import MaskClient as MaskClient
from .decoding.api import generate as generate
from .decoding.api import stream as stream
from .decoding.model.prompt_cache import PromptCache as PromptCache
from .decoding.scoring import Score as Score
from .decoding.scoring import score as score
from .decoding.streaming import Delta as Delta
from .guides.base import Guide as Guide
from .guides.grammar import Grammar as Grammar
from .guides.kinds import AnyOf as AnyOf
from .guides.kinds import Choice as Choice
from .guides.kinds import Concat as Concat
from .guides.kinds import Fsm as Fsm
from .guides.kinds import Json as Json
from .guides.kinds import Regex as Regex
from .guides.kinds import Repeat as Repeat
from .guides.kinds import Tag as Tag
from .guides.kinds import Tagged as Tagged
from .guides.kinds import Text as Text
from .guides.quote import Quote as Quote
from .guides.structural_tag import StructuralTag as StructuralTag
from .integrations.llama_cpp import GuidedLlama as GuidedLlama
from .integrations.transformers.continuous import ContinuousGuides as ContinuousGuides
from .integrations.transformers.continuous import generate_batch as generate_batch
from .integrations.transformers.criteria import RegexStoppingCriteria as RegexStoppingCriteria
from .masking.in_place import apply_masks as apply_masks
from .matcher import Matcher as Matcher
from .prompts.file import PromptLine as PromptLine
from .prompts.file import read_prompt_lines as read_prompt_lines
from .results.generation import Generation as Generation
from .results.generation import GenerationInterrupted as GenerationInterrupted
from .results.generation import Overruled as Overruled
from .tokens.spans import Span as Span
from .tokens.spans import find_spans as find_spans
from .tokens.spans import find_token_positions_for_regex as find_token_positions_for_regex
from .tokens.vocabulary import Vocabulary as Vocabulary
from .tokens.vocabulary import vocabulary_of as vocabulary_of
from .tools.formats import ToolFormat as ToolFormat
from .tools.guide import ToolCall as ToolCall
from .tools.guide import Tools as Tools

# lazy_loader reads this file, and takes `from` imports only from within the package.
GuideError = _errors.GuideError
GuideTooLarge = _errors.GuideTooLarge
GuideWarning = _errors.GuideWarning
InvalidOutput = _errors.InvalidOutput
MaskError = _errors.MaskError
ServiceUnavailable = _errors.ServiceUnavailable
TokenRejected = _errors.TokenRejected
VocabularyError = _errors.VocabularyError
