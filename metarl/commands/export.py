"""`metarl export`."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from metarl.core.errors import UsageError, located, unknown
from metarl.core.options import convert
from metarl.rl.single_step import SingleStep
from metarl.rl.trained import TrainedAgent
from metarl.run.files import PathLike, write_atomically
from metarl.run.run_dir import RunDir, Which

from .load import load

EXPORTERS = ("torch.onnx", "onnxscript", "onnx_ir")


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    checkpoint: Which | None = None,
    features: Sequence[float] = (),
    group: str = "",
) -> Path:
    """Write one step of the policy as ONNX. `features` and `group` fix the task, for an oracle."""
    path = RunDir.open(run).path / "policy.onnx" if out is None else Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"out cannot be {str(path)!r}: name an .onnx file")
    trained = load(run, checkpoint)
    if not (isinstance(trained, TrainedAgent) and trained.agent.trainable):
        raise UsageError(f"{run} has no trained policy to export")
    if group and group not in trained.problem.groups:
        raise unknown("class", group, set(trained.problem.groups) - {""})
    trained.reset(convert("features", features, tuple[float, ...]), group)
    step = SingleStep(trained.agent.policy, trained.problem, trained.state).eval()
    try:
        with _quiet_exporter(), torch.no_grad():
            program = torch.onnx.export(
                step,
                tuple(step.blank.values()),
                input_names=list(step.blank),
                output_names=step.output_names,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = located(error.__cause__ or error)
        raise UsageError(f"this policy cannot be written as ONNX: {reason}") from error
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node):  # these name files on this machine
        part.ClearField("metadata_props")
    write_atomically(path, model.SerializeToString())
    return path


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It mentions optional packages and its own deprecations, which no user can act on."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, EXPORTERS)}
    with warnings.catch_warnings(action="ignore"):
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)
