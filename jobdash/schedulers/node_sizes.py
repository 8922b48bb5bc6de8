"""Comparing what a job needs on one node with what the nodes have, for any scheduler."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jobdash.model.text import list_some, plural
from jobdash.model.units import MIB, format_size


class NodeSize(NamedTuple):
    """What some alike nodes each have, whether busy, asleep or down."""

    cpus: int
    memory_bytes: int | None
    """None where the site does not schedule memory."""
    gpus: Mapping[str, int]
    """The number of GPUs of each model. The key is empty where the model is not named."""
    number: int = 1


class Need(NamedTuple):
    """The least that a job needs on one node."""

    cpus: int = 1
    memory_bytes: int = 0
    gpus: int = 0
    gpu_model: str | None = None

    def gpus_on(self, node: NodeSize) -> int:
        """Return how many of the node's GPUs are of the right model."""
        return sum(count for model, count in node.gpus.items() if self.gpu_model in (None, model))

    def fits(self, node: NodeSize) -> bool:
        has_memory = node.memory_bytes is None or self.memory_bytes <= node.memory_bytes
        return has_memory and self.cpus <= node.cpus and self.gpus <= self.gpus_on(node)

    def gpu_words(self, count: int) -> str:
        return plural(count, f"{self.gpu_model or ''} GPU".lstrip())


def describe_shortfall(need: Need, nodes: Sequence[NodeSize], noun: str) -> str | None:
    """Say what the job asks for that none of the nodes has; None if one of them fits.

    `noun` names one of them, such as `node of partition gpu`.
    """
    if not nodes or any(map(need.fits, nodes)):
        return None
    if need.gpus and not any(map(need.gpus_on, nodes)):
        models = list_some(gpu_models(nodes), 12)
        others = f" The GPU models there are: {models}." if models else ""
        return f"It asks for {need.gpu_words(need.gpus)}, and no {noun} has any.{others}"
    amounts: list[tuple[int, Callable[[NodeSize], int], Callable[[int], str]]] = [
        (need.gpus, need.gpus_on, need.gpu_words),
        (need.memory_bytes, lambda node: node.memory_bytes or need.memory_bytes, _memory_words),
        (need.cpus, lambda node: node.cpus, lambda count: plural(count, "CPU")),
    ]
    # Each amount narrows the nodes down, so one of them is the first that cannot be met.
    met: list[str] = []
    for asked, has, words in amounts:
        enough = [node for node in nodes if has(node) >= asked]
        if not enough:
            among = f" with {' and '.join(met)}" if met else ""
            most = max(map(has, nodes))
            # Two amounts of memory may round to the same words.
            largest = words(most) if words(most) != words(asked) else f"{most // MIB:,} MB"
            return f"It asks for {words(asked)}, and the largest {noun}{among} has {largest}."
        if len(enough) < len(nodes):
            met.append(words(asked))
        nodes = enough
    return None


def gpu_models(nodes: Sequence[NodeSize]) -> list[str]:
    return sorted({model for node in nodes for model in node.gpus if model})


def _memory_words(size: int) -> str:
    return f"{format_size(size)} of memory"
