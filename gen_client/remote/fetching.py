"""The rows of one fetch, as answers put them right or refuse them."""

from collections.abc import Callable, Sequence

from gen_client.remote import _remote
from gen_client.remote.matcher import RemoteGuide
from maskwire_proto import rpc
from maskwire_proto.errors import GuideError, MaskError
from maskwire_proto.v1.mask_service_pb2 import Error


class Fetching:
    def __init__(
        self, guides: Sequence[RemoteGuide], waypoints: list[_remote.Waypoint], drafts: Sequence[Sequence[int]]
    ) -> None:
        self._guides = guides
        self._places: Sequence[int] = range(len(guides))
        self.waypoints = waypoints
        self.drafts = drafts
        self.errors: dict[int, MaskError] = {}
        """Of the rows that are refused for good, by their first place."""
        self.recompiled: set[RemoteGuide] = set()
        """The guides that the replica was given since it last answered a row."""

    def recover(self, question: _remote.Question, failed: dict[int, bytes], compile_: Callable[[bytes], bytes]) -> bool:
        """Give the replica the guides that it lacks, and drop the rows that it refuses. False if that cannot help."""
        if len(failed) < question.row_count:
            self.recompiled.clear()
        refused: dict[int, MaskError] = {}
        lacking: dict[RemoteGuide, list[int]] = {}
        for row, serialized in failed.items():
            error = Error.FromString(serialized)
            if error.kind in (Error.UNKNOWN_GUIDE, Error.OTHER_VERSION):
                lacking.setdefault(self._guides[row], []).append(row)
            elif error.kind not in (Error.RESPONSE_FULL, Error.STATE_FORGOTTEN):
                refused[row] = rpc.to_exception(error)
        if lacking and self.recompiled.issuperset(lacking):
            return False
        for guide, rows in lacking.items():
            try:
                guide.graph.set_guide_id(compile_(guide.request))
            except GuideError as error:
                refused.update(dict.fromkeys(rows, error))
            self.recompiled.add(guide)
        if refused:
            self.errors.update((self._places[row], error) for row, error in refused.items())
            kept = [row for row in range(len(self._guides)) if row not in refused]
            self._guides, self._places = [self._guides[row] for row in kept], [self._places[row] for row in kept]
            self.waypoints = [self.waypoints[row] for row in kept]
            self.drafts = [self.drafts[row] for row in kept] if self.drafts else ()
        return True
