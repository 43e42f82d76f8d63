"""Who the coordinator takes this consumer for. A membership writes it, and commits read it."""

from collections.abc import Callable

from ..._config.consumer import ConsumerSettings
from ...errors import BrokerError
from ...types import GroupMetadata


class GroupMember:
    def __init__(self, settings: ConsumerSettings) -> None:
        self.group_id = settings["group_id"] or ""
        self.instance_id = settings["group_instance_id"]
        self.id = ""
        self.generation = -1
        """The generation or, under KIP-848, the member epoch."""
        self._on_refusal: Callable[[BrokerError, int], None] | None = None

    def begin(self, on_refusal: Callable[[BrokerError, int], None]) -> None:
        """Begin a membership, which hears of errors about it and the generation that they meant."""
        self._on_refusal = on_refusal

    def update(self, member_id: str, generation: int) -> None:
        self.id, self.generation = member_id, generation

    def end(self) -> None:
        self.id, self.generation, self._on_refusal = "", -1, None

    def metadata(self) -> GroupMetadata:
        if self._on_refusal is None:
            return GroupMetadata(self.group_id)
        return GroupMetadata(self.group_id, self.generation, self.id, self.instance_id)

    def note_refusal(self, error: BrokerError, sent_as: GroupMetadata) -> None:
        if self._on_refusal is not None and sent_as.member_id == self.id:
            self._on_refusal(error, sent_as.generation_id)
