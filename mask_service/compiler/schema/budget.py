"""The allowance of work for one schema. It counts steps and not time, so that every machine gives the same answer."""

from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge

STATES_PER_STEP = 4


class Budget:
    def __init__(self, limits: Limits) -> None:
        self._steps = limits.max_schema_steps
        self._left = self._steps

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise GuideTooLarge(
                f"the schema's conditions and patterns multiply out to more than {self._steps} steps; tell branches "
                "apart by a required property with a `const`, simplify patterns, or raise max_schema_steps"
            )
