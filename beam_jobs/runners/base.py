"""What Shardmill's pipelines do alike on every runner."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import apache_beam as beam
from apache_beam.pipeline import PipelineVisitor

from beam_jobs.cli.progress import Watcher
from beam_jobs.runners.unused_options import refuse_connector_options
from shardmill.errors import ShardmillError
from shardmill.storage import is_local
from transforms.engine.dataset import BuildDataset
from transforms.engine.write import Launch, launches


class BuildPipeline(beam.Pipeline):
    """Frees its builds' locks when it ends, and raises their errors without Beam's wrapping."""

    def check_locations(self, locations: Mapping[str, str]) -> None:
        """Refuses what the workers could not reach. Each build asks before it touches any.

        `locations` maps absolute paths and URLs to what they are, such as "OUT".
        """
        if not all(map(is_local, locations)):
            refuse_connector_options(self.options.get_all_options(drop_default=True))

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        """As Beam's, without putting the number of an IPython cell into the transform's label.

        For that, Beam imports its interactive runner, which takes seconds and fails with pandas 3.
        """
        relabel = beam.pipeline.alter_label_if_ipython
        beam.pipeline.alter_label_if_ipython = lambda *_: None
        try:
            return super().apply(*args, **kwargs)
        finally:
            beam.pipeline.alter_label_if_ipython = relabel

    def has_only_builds(self) -> bool:
        """Whether every transform that was applied is a `BuildDataset`."""
        return all(isinstance(node.transform, BuildDataset) for node in root_of(self).parts)

    def uses_gpu(self) -> bool:
        """Whether a step does, in a build or on its own."""
        nodes = [root_of(self)]
        while nodes:
            node = nodes.pop()
            nodes += node.parts
            is_build = isinstance(node.transform, BuildDataset)
            steps = node.transform.steps if is_build else [node.transform]
            if any(getattr(step, "uses_gpu", False) for step in steps):
                return True
        return False

    def watcher(self, launch: Launch) -> Watcher | None:
        """What follows a build's progress during `run`, unless `run` shows it itself."""
        return Watcher(launch)

    def job(self) -> dict[str, Any] | None:
        """Facts about the job on a cluster, for the summary."""
        return None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Returns once the pipeline has ended."""
        try:
            with quiet():
                result = super().run(*args, **kwargs)
                result.wait_until_finish()
                return result
        except ShardmillError as error:
            error.args = (re.sub(r" \[while running '.*'\]$", "", str(error)),)
            raise
        except RuntimeError as error:  # Beam's wrapping of all that it cannot rebuild
            if isinstance(error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        finally:
            self.release()

    def __exit__(self, *exception: Any) -> None:
        try:
            super().__exit__(*exception)
        finally:
            self.release()

    def release(self) -> None:
        """Frees the builds' locks."""
        for launch in launches(self):
            launch.release()


def root_of(pipeline: beam.Pipeline) -> Any:
    """The node whose `parts` are the transforms that were applied to the pipeline."""
    nodes = []

    class Visitor(PipelineVisitor):
        def enter_composite_transform(self, node: Any) -> None:
            nodes.append(node)

        visit_transform = enter_composite_transform  # an empty pipeline's root is no composite

    pipeline.visit(Visitor())
    return nodes[0]


@contextmanager
def quiet() -> Iterator[None]:
    """Silences Beam, which logs each error with its traceback and then raises it anyway."""
    logger = logging.getLogger("apache_beam")
    level = logger.level
    logger.setLevel(level or logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
