"""What every engine does, and what the engines share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from intarsia.classes import Array
from intarsia.inference.preprocess import as_batch


class Engine(Protocol):
    """Runs one network. Several threads may call it at once.

    Attributes:
        name: What `--engine` calls it.
    """

    name: str

    def infer(self, batch: Array, shared: bool) -> Array:
        """Run the network.

        Args:
            batch: (images, bands, height, width) raw pixels of any type. The network normalises them itself.
            shared: Whether other threads are running images too, so that this call should take only its own cores.

        Returns:
            (images, classes, rows, columns) logits at the network's stride.
        """
        ...


class BatchingEngine(ABC):
    """An engine that gathers its callers' images into batches, and can turn logits into masks where it runs.

    Attributes:
        largest_batch: The most images that it runs at once. With 1 it gains nothing from either ability.
    """

    largest_batch: int

    @abstractmethod
    def likeliest_classes(self, image: Array, shape: tuple[int, int], shared: bool) -> Array:
        """Run the network, upsample its logits bilinearly, and take their argmax as uint8.

        Args:
            image: (height, width, bands), of a size that the network takes.
            shape: The height and width of the result.
            shared: Whether other threads are running images too.
        """


def largest_batch(engine: Engine) -> int:
    """How many calls an engine can run as one batch.

    Args:
        engine: Any engine.
    """
    return engine.largest_batch if isinstance(engine, BatchingEngine) else 1


def infer_image(engine: Engine, image: Array, shared: bool) -> Array:
    """The (rows, columns, classes) logits of one image.

    Args:
        engine: Runs the network.
        image: (height, width, bands), of a size that the network takes.
        shared: Whether other threads are running images too.
    """
    logits = engine.infer(as_batch(image), shared)
    return logits[0].transpose(1, 2, 0)


@contextmanager
def as_memory_error(*errors: type[Exception]) -> Iterator[None]:
    """Turn an engine's errors into `MemoryError`.

    Neither ONNX engine has a type for a failed allocation, but that is how a verified graph for any input size fails.

    Args:
        *errors: The types that the engine raises while it runs.
    """
    try:
        yield
    except errors as error:
        raise MemoryError(str(error)) from error
